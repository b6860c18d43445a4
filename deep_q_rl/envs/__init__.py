"""Atari environments and their preprocessing: section 6.1 of the report."""
