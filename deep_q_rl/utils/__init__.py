"""General helpers that import no other package of deep_q_rl."""
