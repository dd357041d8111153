"""The arrays, numbers and texts in the nested objects of a torch file, a pickle or a MATLAB file."""

import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import IO, Any

import numpy as np

from scorefield.errors import InputError
from scorefield.files.imports.arrays import BYTES_PER_SLICE, MOST_ARRAYS, Values, join, most_bytes
from scorefield.files.imports.pickles import Call, as_numpy, load_inert

_TORCH_TYPES = {"Double": "f8", "Float": "f4", "Half": "f2", "BFloat16": "f4", "Bool": "?", "Byte": "u1", "Char": "i1"}
_TORCH_TYPES |= {"Short": "i2", "Int": "i4", "Long": "i8", "ComplexFloat": "c8", "ComplexDouble": "c16"}
_OLD_TORCH_MARK = 0x1950A86A20F9469CFC6C
_ALIGNMENT = 16


class Collection:
    """Copies arrays into a file. `places` has the type, shape, offset and strides of each, by its path of keys."""

    def __init__(self, copy: IO[bytes], source_size: int) -> None:
        self.places: dict[str, tuple[str, tuple[int, ...], int, tuple[int, ...] | None]] = {}
        self._copy, self._most_bytes = copy, most_bytes(source_size)
        self._storages: dict[str, int] = {}
        self._entered: set[int] = set()
        self._write(bytes(_ALIGNMENT))  # since an empty file cannot be mapped

    def reader(self, kind: str) -> Callable[[IO[bytes]], Any]:
        """The function that parses a file of this kind."""
        if kind == "matlab":
            from scipy.io import loadmat

            return partial(loadmat, appendmat=False)
        return self._read_torch if kind == "torch" else _read_pickle

    def add(self, key: str, value: Any) -> None:
        if len(self.places) > MOST_ARRAYS:
            raise InputError(f"holds over {MOST_ARRAYS:,} arrays: stack the configurations into one")
        if id(value) not in self._entered:  # an object may hold itself
            self._entered.add(id(value))
            for name, member in self._take(key, value).items():
                self.add(key if name is None else join(key, name), member)
            self._entered.remove(id(value))

    def _take(self, key: str, value: Any) -> dict[Any, Any]:
        """Copy the value if it is plain, and give its members if not. The member None stands for the value itself."""
        match value:
            case Call(target="_rebuild_tensor_v2"):
                self._add_tensor(key, *value.arguments[:4])
            case Call(target="_rebuild_from_type_v2", arguments=(rebuild, _, arguments, _)):
                return {None: rebuild(*arguments)}
            case Call(target="_rebuild_parameter" | "_rebuild_parameter_with_state"):
                return {None: value.arguments[0]}
            case Call() if (array := as_numpy(value)) is not None:
                return {None: array}
            case Call():
                return value.members or {None: value.arguments if value.state is None else value.state}
            case dict():
                return {name: member for name, member in value.items() if isinstance(name, str | int)}
            case list() | tuple():
                return {None: numbers} if (numbers := _as_numbers(value)) is not None else dict(enumerate(value))
            case int() | float() | str():
                return {None: np.array(value)} if not isinstance(value, int) or abs(value) < 2**63 else {}
            case np.ndarray() if value.dtype.names:
                return {field: value[field] for field in value.dtype.names}
            case np.ndarray() if value.dtype.hasobject:
                return {None: value.item()} if value.size == 1 else dict(enumerate(value.ravel("F")))
            case np.ndarray():
                self._add_array(key, value)
        return {}

    def _add_array(self, key: str, values: Values) -> None:
        values = values if values.flags.f_contiguous else np.ascontiguousarray(values)
        self.places[key or "array"] = (values.dtype.str, values.shape, self._align(), values.strides)
        if values.nbytes:
            self._write(values.ravel("K").view(np.uint8).data)

    def _read_torch(self, file: IO[bytes]) -> Any:
        self._archive = archive = zipfile.ZipFile(file)
        self._root = next(name for name in archive.namelist() if name.endswith("/data.pkl")).removesuffix("data.pkl")
        self._byte_order = "<"
        with suppress(KeyError):
            self._byte_order = ">" if archive.read(f"{self._root}byteorder") == b"big" else "<"
        with archive.open(f"{self._root}data.pkl") as pickled:
            return load_inert(pickled)

    def _add_tensor(self, key: str, storage: Any, first: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> None:
        """A tensor is a view of a storage, which is a member of the archive and may serve several."""
        _, storage_type, member, *_ = storage
        if (kind := storage_type.target.removesuffix("Storage")) not in _TORCH_TYPES:
            return
        dtype = np.dtype(self._byte_order + _TORCH_TYPES[kind])
        if member not in self._storages:
            self._storages[member] = self._align()
            with self._archive.open(f"{self._root}data/{member}") as stored:
                while data := stored.read(BYTES_PER_SLICE):
                    if kind == "BFloat16":  # the upper half of a float32
                        halves = np.frombuffer(data, f"{self._byte_order}u2")
                        data = (halves.astype(np.uint32) << 16).astype(f"{self._byte_order}u4").tobytes()
                    self._write(data)
        offset = self._storages[member] + first * dtype.itemsize
        self.places[key or "array"] = (dtype.str, shape, offset, tuple(dtype.itemsize * each for each in strides))

    def _align(self) -> int:
        self._write(bytes(-self._copy.tell() % _ALIGNMENT))
        return self._copy.tell()

    def _write(self, data: bytes | memoryview) -> None:
        if self._copy.tell() + len(data) > self._most_bytes:
            raise InputError(f"unpacks to over {self._most_bytes:,} bytes: save it without compression")
        self._copy.write(data)


def _read_pickle(file: IO[bytes]) -> Any:
    if (value := load_inert(file)) == _OLD_TORCH_MARK:
        raise InputError("is in the format of torch before 1.6: load it and save it again")
    return value


def _as_numbers(values: list[Any] | tuple[Any, ...]) -> Values | None:
    """The array that lists of Python's numbers make, if they are evenly nested."""
    with suppress(ValueError):
        if (array := np.array(values)).dtype.kind in "iuf":
            return array
    return None
