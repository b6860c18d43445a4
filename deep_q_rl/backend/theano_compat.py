"""Theano-PyMC 1.1.2 and Lasagne 0.1, patched at import for current Python and NumPy.

Import both from here. The stubs and patches apply only while the two libraries load; NumPy, the
standard library and the environment variables are restored afterwards. Only `theano.scan`,
`T.nnet.conv2d` and the constructor of Theano's `RandomStream` stay replaced.
"""

import importlib
import importlib.metadata
import logging
import os
import shutil
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np

from deep_q_rl.backend.cache import get_cache_dir
from deep_q_rl.errors import UserError

__all__ = ["RANDOM_STREAMS_CLASS", "T", "lasagne", "theano"]

RANDOM_STREAMS_CLASS = "deep_q_rl.backend.random_streams.RandomStreams"


class _CastTable:
    """Replaces `np.cast`: maps a dtype to a function that casts to it."""

    def __getitem__(self, dtype: Any) -> Any:
        return lambda value: np.asarray(value).astype(str(getattr(dtype, "dtype", dtype)))


_REMOVED_NUMPY_ATTRIBUTES = {
    "cast": _CastTable(),
    "complex": complex,
    "int": int,
    "product": np.prod,
    "MAXDIMS": 32,
    "AxisError": np.exceptions.AxisError,
    "ComplexWarning": np.exceptions.ComplexWarning,
    "sctype2char": lambda scalar_type: np.dtype(scalar_type).char,
}


def _make_module(name: str, /, **attributes: Any) -> ModuleType:
    module = ModuleType(name)
    vars(module).update(attributes)
    return module


@contextmanager
def _stub_module(name: str, **attributes: Any) -> Iterator[None]:
    """Temporarily register a stub module. mock.patch.dict would also undo real imports."""
    original_module = sys.modules.get(name)
    sys.modules[name] = _make_module(name, **attributes)
    try:
        yield
    finally:
        del sys.modules[name]
        if original_module is not None:
            sys.modules[name] = original_module


def _load_theano() -> Any:
    # Theano reads its configuration once. Even a failed `import theano` leaves this module loaded.
    if "theano.configparser" in sys.modules:
        raise UserError(
            "theano was imported before deep_q_rl configured it: restart Python, and put "
            "`from deep_q_rl import lasagne` above any import of theano or lasagne"
        )
    # Override the user's THEANO_FLAGS. The backends execute the graphs, so cxx= disables C++.
    flags = "cxx=,floatX=float32,blas__ldflags=,optimizer=None,linker=py,traceback__limit=0"
    flags += f',compiledir="{get_cache_dir() / "theano"}"'
    spawn_stub = SimpleNamespace(find_executable=shutil.which)
    with ExitStack() as patches:
        for patch in (
            mock.patch.dict(os.environ, THEANO_FLAGS=flags, THEANORC=os.devnull),
            mock.patch.multiple(np, int=int, complex=complex, create=True),
            mock.patch.object(logging.getLogger("theano.tensor.blas"), "disabled", True),
            mock.patch.object(sys, "excepthook", sys.excepthook),
            _stub_module("distutils", spawn=spawn_stub, sysconfig=sysconfig),
            _stub_module("distutils.spawn"),
            _stub_module("distutils.sysconfig"),
            _stub_module("numpy.distutils"),
        ):
            patches.enter_context(patch)
        importlib.import_module("theano.tensor.nnet")
        importlib.import_module("theano.tensor.signal.pool")

    # Theano also uses the removed attributes after import, so its modules get a NumPy shim.
    numpy_shim = _make_module("numpy", **{**vars(np), **_REMOVED_NUMPY_ATTRIBUTES})
    for name, module in list(sys.modules.items()):
        if name.startswith("theano.") and vars(module).get("np") is np:
            vars(module)["np"] = numpy_shim
    return sys.modules["theano"]


def _conv2d(*arguments: Any, image_shape: Any = None, **options: Any) -> Any:
    """Theano's conv2d, without the deprecation warning for `image_shape`."""
    if image_shape is not None:
        options["input_shape"] = image_shape
    return theano.tensor.nnet.abstract_conv2d(*arguments, **options)


def _max_pool_2d(
    images: Any, ds: Any, st: Any, ignore_border: bool, padding: Any, mode: str = "max"
) -> Any:
    """Theano's pool_2d, with the deprecated parameter names that Lasagne uses."""
    return theano.tensor.signal.pool.pool_2d(images, ds, ignore_border, st, padding, mode)


def _reject_scan(*_: Any, **__: Any) -> None:
    raise NotImplementedError("theano.scan is not supported: unroll the loop (unroll_scan=True)")


def _reject_random_stream(*_: Any, **__: Any) -> None:
    raise NotImplementedError(
        f"Theano's RandomStream cannot be checkpointed: use {RANDOM_STREAMS_CLASS}"
    )


def _create_random_streams(seed: int) -> Any:
    from deep_q_rl.backend.random_streams import RandomStreams  # It imports this module.

    return RandomStreams(seed)


def _load_lasagne() -> Any:
    theano.gof = theano.graph.basic
    theano.tensor.nnet.conv2d, theano.scan = _conv2d, _reject_scan
    random_utils: Any = importlib.import_module("theano.tensor.random.utils")
    random_utils.RandomStream.__init__ = _reject_random_stream
    with (
        _stub_module("theano.tensor.signal.downsample", max_pool_2d=_max_pool_2d),
        _stub_module("theano.sandbox.rng_mrg", MRG_RandomStreams=_create_random_streams),
        _stub_module("pkg_resources", get_distribution=importlib.metadata.distribution),
    ):
        return importlib.import_module("lasagne")


with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    theano: Any = _load_theano()
    lasagne: Any = _load_lasagne()
T: Any = theano.tensor
