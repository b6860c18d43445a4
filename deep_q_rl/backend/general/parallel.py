"""The threads of the general path. NumPy releases the GIL in its loops and in BLAS."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any

from threadpoolctl import ThreadpoolController


class ChunkExecutor:
    """Runs a function on chunks of an axis, on `num_threads` threads."""

    def __init__(self, num_threads: int) -> None:
        self._threads = ThreadPoolExecutor(num_threads) if num_threads > 1 else None
        self._blas = ThreadpoolController().select(user_api="blas")

    def limit_blas_threads(self) -> AbstractContextManager[Any]:
        """Return a context in which BLAS starts no threads of its own."""
        context: AbstractContextManager[Any] = self._blas.limit(limits=1)
        return context

    def map_chunks(self, function: Callable[[slice], Any], size: int, chunk_size: int) -> list[Any]:
        """Return `function(chunk)` for consecutive slices of range(size), in order.

        The chunks do not depend on the number of threads, and so neither do the results.
        """
        chunk_size = max(1, chunk_size)
        chunks = [slice(start, start + chunk_size) for start in range(0, size, chunk_size)]
        map_fn: Any = self._threads.map if self._threads and len(chunks) > 1 else map
        return list(map_fn(function, chunks))


get_shared_executor = functools.cache(ChunkExecutor)
"""Return the process-wide executor for a number of threads."""
