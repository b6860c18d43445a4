"""Matplotlib figures of runs and networks."""
