"""The sum tree, against a cumulative sum."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from deep_q_rl.replay.sum_tree import SumTree


@given(size=st.sampled_from([1, 31, 32, 33, 1025, 40_000]), seed=st.integers(0, 1000))
def test_query_matches_search_in_cumulative_sum(size, seed):
    tree, values, rng = SumTree(size), np.zeros(size), np.random.default_rng(seed)
    for _ in range(4):
        indices = np.unique(rng.integers(size, size=20))
        values[indices] = rng.integers(4, size=len(indices))
        values[indices[0]] += 1  # Keeps the total above 0.
        tree.set(indices, values[indices])
        prefix_sums = np.arange(values.sum())
        expected_indices = values.cumsum().searchsorted(prefix_sums, "right")
        assert tree.total == values.sum()
        assert np.array_equal(tree.query(prefix_sums), expected_indices)
        assert values[tree.query(np.array([tree.total]))] > 0
