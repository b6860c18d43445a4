"""Compares DQN, A3C, PPO and the fast preset on one game, with equal wall time."""
