"""A sum tree, for sampling indices in proportion to their values."""

import numpy as np

_BRANCHING_FACTOR = 32  # Few levels, because each costs several NumPy calls.


class SumTree:
    """Holds at least `size` non-negative float64 `leaves`.

    Each sum is recomputed from its children, so a query depends only on the leaves.
    """

    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []  # From the leaves up. A row is one node's children.
        while not self._levels or size > 1:
            size = -(-size // _BRANCHING_FACTOR)
            self._levels.append(np.zeros((size, _BRANCHING_FACTOR)))
        self.leaves = self._levels[0].reshape(-1)

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def set(self, indices: np.ndarray, values: np.ndarray) -> None:
        """Set the leaves at `indices`, and update their ancestors."""
        self.leaves[indices] = values
        for children, parents in zip(self._levels, self._levels[1:], strict=False):
            indices = indices // _BRANCHING_FACTOR
            parents.reshape(-1)[indices] = children[indices].sum(1)

    def set_all(self, leaves: np.ndarray) -> None:
        """Replace every leaf, and update every sum."""
        self.leaves[:] = leaves
        first_children = np.arange(0, len(leaves), _BRANCHING_FACTOR)
        self.set(first_children, leaves[first_children])

    def query(self, prefix_sums: np.ndarray) -> np.ndarray:
        """For each value in [0, total], return the leaf at which the cumulative sum exceeds it."""
        rows, nodes = np.arange(len(prefix_sums)), np.zeros(len(prefix_sums), np.int64)
        for level in reversed(self._levels):
            children = level[nodes]
            cumulative_sums = children.cumsum(1)
            # Rounding must not carry a value past the last nonzero child.
            prefix_sums = np.clip(prefix_sums, 0, np.nextafter(cumulative_sums[:, -1], 0))
            child = (cumulative_sums > prefix_sums[:, None]).argmax(1)
            prefix_sums = prefix_sums - (cumulative_sums[rows, child] - children[rows, child])
            nodes = nodes * _BRANCHING_FACTOR + child
        return nodes
