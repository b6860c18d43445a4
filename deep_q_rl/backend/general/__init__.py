"""The general path on the CPU: runs, with NumPy and BLAS, what the Numba kernels cannot."""
