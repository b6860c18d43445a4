"""Checks the throughput and the numerical accuracy of an installation."""
