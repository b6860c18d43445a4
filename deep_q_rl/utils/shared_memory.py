"""Memory that a process shares with its subprocesses, and that is freed when they all exit.

multiprocessing.shared_memory would start a tracker process, and leak if that is killed too.
"""

import contextlib
import mmap
import os
import sys
import tempfile
import uuid
from collections.abc import Iterator
from typing import NamedTuple


class SharedMemoryHandle(NamedTuple):
    """Identifies `size` bytes: by `name` on Windows, and elsewhere by the one of `pass_fds`."""

    size: int
    name: str = ""
    pass_fds: tuple[int, ...] = ()

    def map_memory(self) -> mmap.mmap:
        """Map the memory. A subprocess must have inherited `pass_fds`."""
        if sys.platform == "win32":
            return mmap.mmap(-1, self.size, tagname=self.name)
        return mmap.mmap(self.pass_fds[0], self.size)


@contextlib.contextmanager
def create_shared_memory(size: int) -> Iterator[SharedMemoryHandle]:
    """Yield a handle to `size` zero bytes. Map it and start the subprocesses inside the context."""
    if sys.platform == "win32":
        yield SharedMemoryHandle(size, name=uuid.uuid4().hex)
        return
    has_memfd = hasattr(os, "memfd_create")  # Unlike a temporary file, it is never written back.
    with (
        open(os.memfd_create("deep_q_rl"), "r+b") if has_memfd else tempfile.TemporaryFile() as file
    ):
        file.truncate(size)
        yield SharedMemoryHandle(size, pass_fds=(file.fileno(),))
