"""Evaluates a policy over full games."""
