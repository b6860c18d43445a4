"""Runs an agent: the training loop, epochs, evaluation, logs and checkpoints."""
