"""Measures training throughput on real frames, interleaved with baselines in other libraries."""
