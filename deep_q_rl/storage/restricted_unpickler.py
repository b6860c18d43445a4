"""Reads a Python 2 pickle as inert data, without importing or calling any global that it names."""

import io
import pickle
import pickletools
from typing import Any, ClassVar, Self

import numpy as np

MAX_OPCODES = 5_000_000
MAX_GLOBALS = 10_000
# The EXT opcodes are excluded because they can load a class without calling find_class.
_PYTHON_2_OPCODES = {
    opcode.code.encode("latin1"): opcode
    for opcode in pickletools.opcodes
    if opcode.proto <= 2 and not opcode.name.startswith("EXT")
}


class PickleStub:
    """Replaces a pickled object, recording its class or factory's name, arguments and state."""

    qualified_name: ClassVar[str] = ""
    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any) -> Self:
        stub = super().__new__(cls)
        stub.arguments = arguments
        return stub

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __call__(self, *arguments: Any) -> "PickleStub":
        return PickleStub(*arguments)

    def _discard_items(self, *_: Any) -> None:
        """Ignore the items of containers such as OrderedDict, which no reader needs."""

    __setitem__ = append = extend = _discard_items


def get_qualified_name(stub: Any) -> str:
    """Return the dotted name of a pickled class or function, or of the one that built an object."""
    qualified_name: str = getattr(stub, "qualified_name", type(stub).__name__)
    if qualified_name == "copy_reg._reconstructor":  # New-style objects in protocols 0 and 1.
        return get_qualified_name(stub.arguments[0])
    return qualified_name


class _RestrictedUnpickler(pickle.Unpickler):
    """Resolves every global to a PickleStub subclass."""

    def __init__(self, data: bytes) -> None:
        # Latin-1 preserves every byte of a Python 2 str, which is how array data is stored.
        super().__init__(io.BytesIO(data), encoding="latin1")
        self._stub_classes: dict[str, type[PickleStub]] = {}

    def find_class(self, module: str, name: str) -> type[PickleStub]:
        if (qualified_name := f"{module}.{name}") not in self._stub_classes:
            if len(self._stub_classes) == MAX_GLOBALS:
                raise ValueError(
                    f"the pickle exceeds the limit of {MAX_GLOBALS:,} classes and functions"
                )
            self._stub_classes[qualified_name] = type(
                "PickleStub", (PickleStub,), {"qualified_name": qualified_name}
            )
        return self._stub_classes[qualified_name]


def load_stubs(data: bytes) -> Any:
    """Unpickle `data` into built-in values and PickleStubs."""
    _validate_opcodes(data)
    return _RestrictedUnpickler(data).load()


def _validate_opcodes(data: bytes) -> None:
    """Scan `data` first: the unpickler trusts sizes, so one corrupt byte can allocate gigabytes."""
    stream = io.BytesIO(data)
    for opcode_count in range(1, MAX_OPCODES + 1):
        if not (code := stream.read(1)):
            raise EOFError("the pickle ends before its STOP opcode")
        if (opcode := _PYTHON_2_OPCODES.get(code)) is None:
            raise ValueError(f"byte {stream.tell():,} is not a Python 2 pickle opcode")
        if opcode.name == "STOP":
            return
        if opcode.name == "STRING":  # The pickletools reader accepts only ASCII.
            stream.readline()
        elif opcode.arg:
            argument = opcode.arg.reader(stream)
            if opcode.name.endswith("PUT") and argument > opcode_count:
                raise ValueError(
                    f"memo index {argument:,} exceeds the opcode count {opcode_count:,}"
                )
    raise ValueError(f"the pickle exceeds the limit of {MAX_OPCODES:,} opcodes")


def decode_array(stub: PickleStub) -> np.ndarray:
    """Return the read-only float array of a pickled ndarray, or of a GPU array that wraps one."""
    if get_qualified_name(stub).endswith(("CudaNdarray_unpickler", "GpuArray_unpickler")):
        stub = stub.arguments[0]
    _, shape, dtype, is_fortran, data = stub.state
    type_code, byte_order = dtype.arguments[0], dtype.state[1]
    if type_code not in ("f2", "f4", "f8") or byte_order not in ("<", ">"):
        raise ValueError(
            f"weight dtype must be f2, f4 or f8 with byte order < or >, got {byte_order}{type_code}"
        )
    flat_array = np.frombuffer(data.encode("latin1"), byte_order + type_code)
    return flat_array.reshape(shape, order="F" if is_fortran else "C")
