import os
import subprocess
import sys

# A bare `import theano` succeeds or fails depending on the versions of Python and setuptools.
SCRIPT = """
try:
    import theano
except Exception:
    pass
import deep_q_rl
try:
    import deep_q_rl.backend.theano_compat
except deep_q_rl.UserError as error:
    print(error)
"""


def test_importing_theano_first_raises_one_line_with_the_remedy(tmp_path):
    environ = os.environ | {"THEANO_FLAGS": f"cxx=,blas__ldflags=,compiledir={tmp_path}"}
    (line,) = subprocess.check_output(
        [sys.executable, "-c", SCRIPT], env=environ, text=True
    ).splitlines()
    assert "put `from deep_q_rl import lasagne` above" in line
