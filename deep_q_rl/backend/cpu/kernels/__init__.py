"""Numba kernels and their SIMD intrinsics. jit.py defines the calling convention.

Arrays are raw pointers to row-major data. Sizes, strides and offsets are in elements, and scratch
sizes are in float32 elements.
"""
