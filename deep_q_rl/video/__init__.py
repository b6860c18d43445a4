"""Renders a saved network's games and outputs, to a window or a video file."""
