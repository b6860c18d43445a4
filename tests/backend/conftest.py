import jax
import pytest


@pytest.fixture
def unoptimized_xla():
    """Compile faster, for tests that run each XLA program once on tiny arrays."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
