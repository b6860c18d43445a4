"""Compiles kernels with Numba and caches them on disk.

A kernel is a function (task_index, scratch, ...) of integers and pointers. `task_index` selects
its partition of the work, and `scratch` is memory private to the calling thread.
"""

import functools
import hashlib
import importlib.util
import inspect
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, Self
from unittest import mock

import numba
from filelock import FileLock
from numba import types

from deep_q_rl.backend.cache import get_cache_dir
from deep_q_rl.errors import UserError

_SOURCE_DIR = Path(__file__).parent


Kernel = Callable[..., None]


class Pointer(Protocol):
    """A C pointer: `pointer[i]` is an element, and `pointer + i` advances by i elements."""

    def __getitem__(self, index: Any) -> Any: ...
    def __setitem__(self, index: Any, value: Any) -> None: ...
    def __add__(self, offset: Any) -> Self: ...


class Float32Ptr(Pointer, Protocol): ...


class Int32Ptr(Pointer, Protocol): ...


class Int64Ptr(Pointer, Protocol): ...


_NUMBA_TYPES = {
    int: types.int64,
    Float32Ptr: types.CPointer(types.float32),
    Int32Ptr: types.CPointer(types.int32),
    Int64Ptr: types.CPointer(types.int64),
}


@functools.cache
def _get_kernel_cache_dir() -> Path:
    """Return a directory named by the hash of all sources of this package and its subpackages.

    Numba checks only a kernel's own file, so it would miss a change in a callee's file.
    """
    sources = b"".join(path.read_bytes() for path in sorted(_SOURCE_DIR.rglob("*.py")))
    cache_dir = get_cache_dir() / f"kernels-{hashlib.sha256(sources).hexdigest()[:16]}"
    cache_dir.mkdir(exist_ok=True)
    return cache_dir


def _create_cache_lock() -> FileLock:
    """Return the lock that lets one process compile while concurrent ones wait and then load."""
    return FileLock(_get_kernel_cache_dir() / "lock")


@functools.cache
def compile_kernel(function: Callable[..., None]) -> Any:
    """Compile `function`, typed by its annotations, to a Numba cfunc with an `address`.

    Raises UserError if its cache files are corrupt.
    """
    parameters = inspect.signature(function).parameters.values()
    signature = types.void(*(_NUMBA_TYPES[parameter.annotation] for parameter in parameters))
    cache_dir = _get_kernel_cache_dir()
    with _create_cache_lock(), mock.patch.object(numba.config, "CACHE_DIR", str(cache_dir)):
        try:
            return numba.cfunc(signature, cache=True, error_model="numpy")(function)
        except (EOFError, pickle.UnpicklingError) as error:
            raise UserError(f"the kernel cache is corrupt: delete {cache_dir}") from error


def specialize(make_kernel: Callable[..., Kernel]) -> Callable[..., Kernel]:
    """Decorate a function that returns a kernel, in which its int arguments are constants.

    Each kernel is created once and gets its own name, which Numba uses for its cache and symbol.
    """

    @functools.cache
    def get_kernel(*constants: int) -> Kernel:
        kernel = make_kernel(*constants)
        kernel.__qualname__ = "_".join([kernel.__name__, *map(str, constants)])
        return kernel

    return get_kernel


@functools.cache
def load_generated_kernel(source: str) -> Callable[..., None]:
    """Import generated `source` and return its function `kernel`.

    The source is written to a file, because Numba caches only functions defined in one.
    """
    module_name = f"deep_q_rl_loop_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    path = _get_kernel_cache_dir() / f"{module_name}.py"
    with _create_cache_lock():
        if not path.exists() or path.read_text() != source:
            path.write_text(source)
    module_spec: Any = importlib.util.spec_from_file_location(module_name, path)
    module = sys.modules[module_name] = importlib.util.module_from_spec(module_spec)
    module_spec.loader.exec_module(module)
    kernel: Callable[..., None] = module.kernel
    return kernel
