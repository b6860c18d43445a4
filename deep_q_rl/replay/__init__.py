"""Experience replay (section 4.3 of the report), and the rollout buffer of A3C and PPO."""
