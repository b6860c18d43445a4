"""An object in a subprocess, whose methods are called over pipes."""

import contextlib
import errno
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from deep_q_rl.errors import UserError


class WorkerDiedError(UserError):
    """A worker process exited before it returned a result."""


@contextlib.contextmanager
def _suppress_broken_pipe() -> Iterator[None]:
    """Ignore a write to a pipe whose reader has exited, which Windows reports as EINVAL."""
    try:
        yield
    except OSError as error:
        is_windows_pipe_error = sys.platform == "win32" and error.errno == errno.EINVAL
        if not isinstance(error, BrokenPipeError) and not is_windows_pipe_error:
            raise


class SubprocessWorker:
    """Runs method calls in a subprocess, between `call_async` and `call_wait`.

    The subprocess exits when its pipe closes, so it does not outlive even a killed parent.
    This uses subprocess because multiprocessing would re-import the user's main script.
    """

    def __init__(self, name: str, factory: Callable[[], Any], pass_fds: Sequence[int] = ()) -> None:
        """Start a subprocess that inherits `pass_fds` and calls the picklable `factory`.

        `name` identifies the worker in error messages.
        """
        if pass_fds and sys.platform == "win32":
            raise UserError(
                f"{name} processes are not supported on Windows, where a subprocess cannot "
                "inherit a file descriptor; use WSL"
            )
        script = (
            f"import sys; sys.path = {sys.path!r}; "
            f"from {__name__} import run_worker_loop; run_worker_loop()"
        )
        self._name = name
        self._process: Any = subprocess.Popen(
            [sys.executable, "-c", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=pass_fds,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            # Ctrl-C must reach only the parent, which checkpoints first. Windows ignores
            # start_new_session, and disables Ctrl-C in a new process group.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._send_message(factory)

    def call_async(self, method_name: str, *arguments: Any) -> None:
        """Send a call to a method of the object that `factory` returned."""
        self._send_message((method_name, arguments))

    def call_wait(self) -> Any:
        """Block until the oldest pending call returns, and return its result."""
        process = self._process
        try:
            return pickle.load(process.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise WorkerDiedError(
                f"the {self._name} process {process.pid} died with status {process.wait()}"
            ) from None

    def close(self) -> None:
        """Kill the subprocess, close its pipes and wait for it to exit."""
        self._process.kill()
        with _suppress_broken_pipe(), self._process:
            pass

    def _send_message(self, message: Any) -> None:
        with _suppress_broken_pipe():  # `call_wait` reports the dead worker.
            pickle.dump(message, self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()


def run_worker_loop() -> None:
    """The subprocess's entry point: build the object, then serve calls until a pipe closes."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Job schedulers signal every process of a job.
    response_pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Redirect stdout to stderr, so that library output cannot corrupt responses.
    with contextlib.suppress(EOFError, pickle.UnpicklingError), _suppress_broken_pipe():
        instance = pickle.load(sys.stdin.buffer)()
        while True:
            method_name, arguments = pickle.load(sys.stdin.buffer)
            response_pipe.write(pickle.dumps(getattr(instance, method_name)(*arguments), 5))
            response_pipe.flush()
    os._exit(0)
