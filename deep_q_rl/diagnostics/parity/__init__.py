"""Compares the learner on a device with the results of independent implementations."""
