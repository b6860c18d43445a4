import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from deep_q_rl.backend import create_backend

from helpers.devices import XLA

# The test workers already fill the cores, where spinning BLAS threads slow each other 20-fold.
# OpenBLAS reads this when NumPy is first imported, which none of the imports above does.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

# Resuming recompiles the same XLA programs. On a GPU, tests check that doing so is deterministic.
if XLA == "xla-cpu":
    _XLA_CACHE_DIR = tempfile.TemporaryDirectory()
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _XLA_CACHE_DIR.name
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.fixture
def cpu():
    return create_backend("cpu", 2)


@pytest.fixture(params=["cpu", XLA])
def backend(request):
    return create_backend(request.param, 2)
