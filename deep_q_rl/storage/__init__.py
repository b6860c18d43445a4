"""Reads and writes a run's files, whose formats are in docs/files.md. Does not import Theano."""
