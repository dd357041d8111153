"""Pickles as inert data. Nothing that one names is imported or called: a `Call` notes what it asked for."""

import pickle
import re
from typing import IO, Any, ClassVar, Literal, Self

import numpy as np

_PLAIN_TYPE = re.compile("[<>|=][biufcSU][0-9]+")


class Call:
    """What a pickle would have made by calling the class or function `target` with `arguments`, and then filling it."""

    target: ClassVar[str]
    arguments: tuple[Any, ...]
    members: dict[Any, Any]
    state: Any = None

    def __new__(cls, *arguments: Any, **_: Any) -> Self:
        call = super().__new__(cls)
        call.arguments, call.members = arguments, {}
        return call

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.members[key] = value

    def append(self, value: Any) -> None:
        self.members[len(self.members)] = value


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[Call]:
        return type("Call", (Call,), {"target": name})

    def persistent_load(self, identity: Any) -> Any:
        return identity


def load_inert(file: IO[bytes]) -> Any:
    return _InertUnpickler(file, encoding="latin1").load()


def as_numpy(call: Call) -> Any:
    """The array or scalar that NumPy has pickled so, a list for an array of objects, and None for anything else."""
    order: Literal["C", "F"]
    match call.target, call.arguments, call.state:
        case "scalar", (Call() as dtype, data), _:
            shape, order = (), "C"
        case "_frombuffer", (data, Call() as dtype, shape, order), _:
            pass
        case "_reconstruct", _, (_, shape, Call() as dtype, in_fortran_order, data):
            order = "F" if in_fortran_order else "C"
        case _:
            return None
    if isinstance(data, list):
        return data if shape else data[0]
    if isinstance(data, Call):  # up to protocol 2, bytes are pickled as a call that encodes a text
        data = data.arguments[0] if data.arguments else b""
    # Bytes must never become an array of objects, whose values are addresses. A code such as `f8,O` asks for that.
    if not _PLAIN_TYPE.fullmatch(code := dtype.state[1] + dtype.arguments[0]):
        return None
    content = data.encode("latin1") if isinstance(data, str) else data
    return np.ndarray(shape, code, content, order=order)
