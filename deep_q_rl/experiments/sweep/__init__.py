"""Trains a grid of runs from one command, locally or on a SLURM cluster."""
