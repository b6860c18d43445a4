"""TEST_XLA_DEVICE=gpu runs the tests of the GPU backend on a real GPU."""

import os

XLA = os.getenv("TEST_XLA_DEVICE", "xla-cpu")
