"""Which of a file's arrays is the configurations, and what lies beside it: weights, chain numbers and couplings."""

import math
import re
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scorefield.ensemble import Floats
from scorefield.errors import InputError
from scorefield.files.containers import COUPLING_NAMES, Array, check_in_file
from scorefield.files.layout import possible_layouts
from scorefield.specs.theory import Theory

_CONFIGURATIONS = ("cfgs", "configs", "configurations", "field", "fields", "phi", "samples")
_LOG_WEIGHTS = ("logw", "lnw", "logweight", "logweights")
_WEIGHTS = ("w", "weight", "weights")
_LOG_DENSITIES = ("logq", "lnq")
_KEYS_SHOWN = 8
_SAME, _SIMILAR = 1e-6, 0.2


def choose_key(arrays: dict[str, Array], name: str, key: str | None, theory: Theory) -> str:
    """The one that was asked for, or else the only one with a usual name, that fits the lattice, or at all."""
    keys = [each for each, array in arrays.items() if array.shape]
    if key is not None:
        candidates = [each for each in keys if each == key.lstrip("/")]
    else:
        fitting = [each for each in keys if possible_layouts(arrays[each].shape, theory.shape)]
        candidates = [each for each in fitting or keys if _plain(each) in _CONFIGURATIONS] or fitting or keys
    if len(candidates) == 1:
        return candidates[0]
    if not keys:
        raise InputError(f"{name} holds no plain array")
    listed = candidates or keys
    shown = [f"{each} {arrays[each].shape}" for each in listed[:_KEYS_SHOWN]] + ["…"] * (len(listed) > _KEYS_SHOWN)
    raise InputError(
        f"{name} {'has several arrays' if key is None else f'has no array {key}'}: give the key of the one with all "
        f"the configurations, or stack them into one. It has {', '.join(shown)}"
    )


class Companions:
    """What lies in the same group as the configurations, which have that key and number."""

    def __init__(self, arrays: dict[str, Array], name: str, key: str, samples: int) -> None:
        self._arrays, self._name, self._key, self._samples = arrays, name, PurePosixPath(key), samples
        self._lists = [
            each
            for each, array in arrays.items()
            if each != key and array.shape and PurePosixPath(each).parent == self._key.parent
        ]

    def chains(self) -> NDArray[np.integer] | None:
        return next((self._read(key, "iu") for key in self._lists if _plain(key) == "chain"), None)

    def log_weights(self, key: str | None, actions: Floats) -> Floats | None:
        """Dropping weights gives wrong numbers, and so does weighing a chain by its proposals' ln q. So ask."""
        if key is None:
            known = [each for each in self._lists if _plain(each) in (*_LOG_WEIGHTS, *_WEIGHTS)]
            likely = known or [each for each in self._lists if re.search("weight|^(log|ln)[wq]", _plain(each))]
            if likely and len(known) != 1:
                raise InputError(
                    f"{self._name} has {', '.join(likely[:_KEYS_SHOWN])} beside its configurations: give that key as "
                    "the weights if they need reweighting, and otherwise none"
                )
            key = known[0] if known else "none"
        if key == "none":
            return None
        values: Floats = self._read(key.lstrip("/"), "f").astype(np.float64)
        if _plain(key) not in _WEIGHTS:
            return -actions - values if _plain(key) in _LOG_DENSITIES else values
        if (values <= 0).any():
            raise InputError(f"{key} in {self._name} is not all positive: if it holds logarithms, call it log_weight")
        return np.log(values)

    def check_couplings(self, theory: Theory) -> None:
        """A small difference would slip past the checks. A large one may be a convention, and cannot slip past."""
        for place in (self._key, *self._key.parents):
            stated = {
                COUPLING_NAMES[_plain(key)]: float(np.ravel(array[...])[0])
                for key, array in self._arrays.items()
                if PurePosixPath(key).parent == place and _plain(key) in COUPLING_NAMES and _is_number(array)
            }
            if "kappa" not in stated:
                continue
            for coupling, theirs in stated.items():
                ours = theory.model_dump()[coupling]
                if math.isclose(theirs, ours, rel_tol=_SIMILAR) and not math.isclose(theirs, ours, rel_tol=_SAME):
                    raise InputError(
                        f"{self._name} says that its {coupling} is {theirs:.7g}, and not {ours}: give its own theory"
                    )
            return

    def _read(self, key: str, kinds: str) -> NDArray[Any]:
        if (array := self._arrays.get(key)) is None:
            raise InputError(f"{self._name} has no array {key}")
        if array.size != self._samples or self._samples not in array.shape or array.dtype.kind not in kinds:
            raise InputError(
                f"{key} in {self._name} is not a list of one {'number' if kinds == 'f' else 'whole number'} for each "
                f"of {self._samples:,} configurations"
            )
        check_in_file(array, self._name)
        if not np.isfinite(values := np.ravel(array[...])).all():
            raise InputError(f"{key} in {self._name} holds values that are not finite")
        return values


def _plain(key: str) -> str:
    return re.sub("[-_ ]", "", PurePosixPath(key).name.lower())


def _is_number(array: Array) -> bool:
    """A single number, which the file holds itself."""
    is_elsewhere = getattr(array, "is_virtual", False) or getattr(array, "external", None)
    return array.size == 1 and array.dtype.kind == "f" and not is_elsewhere
