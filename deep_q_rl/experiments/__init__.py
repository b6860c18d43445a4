"""Experiments of several runs: sweeps and the equal-time comparison."""
