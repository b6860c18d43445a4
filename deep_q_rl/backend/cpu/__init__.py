"""Executes Theano graphs on the CPU with Numba kernels. docs/speed.md describes the design."""
