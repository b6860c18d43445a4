"""Executes Theano graphs through JAX's XLA compiler, on a GPU or on the CPU."""

import os

# By default JAX preallocates most of the GPU memory, which prevents runs from sharing a GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
