"""The exception that the command line reports without a traceback."""


class UserError(Exception):
    """An error that the user can correct. The message is one line that names the cause."""
