"""Finding the couplings that a file states, which the theory then holds against its own."""

import json
import re
from collections import defaultdict
from contextlib import suppress

import numpy as np

from scorefield.ensemble import Floats
from scorefield.errors import InputError
from scorefield.files.imports.arrays import Array
from scorefield.files.imports.names import PARAMETERS, folder_of, plain
from scorefield.files.imports.series import Series
from scorefield.theories.base import StatedCouplings
from scorefield.theories.stated import ALWAYS_COUPLINGS, COUPLING_NAMES, OFTEN_MEASURED, TYPED, is_typed

_DECIMAL = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_STATEMENT = re.compile(rf"""(?<![\w^.])([\w^]{{1,20}})["']?\s*[=:]\s*["']?({_DECIMAL})(?![\w.]|,\d|\s*[*/^])""")
_LONGEST_TEXT = 2**16
_LONGEST_LIST = 1000
_LONGEST_SCAN = 20
"""Up to this many round values are a coupling's, even under a name that a measurement may have too."""


def find_couplings(arrays: dict[str, Array], key: str, samples: int, name: str) -> StatedCouplings:
    """For each coupling, the statement nearest to the array `key`.

    Couplings lie on the array, in a group above it, or in a group of parameters within one of those.
    """
    places = [key]
    while places[-1]:
        places.append(folder_of(places[-1]))
    distances = {place: distance for distance, place in enumerate(places)}
    found = defaultdict(list)
    for each, array in arrays.items():
        place = folder_of(each)
        while place not in distances and PARAMETERS.fullmatch(plain(place)):
            place = folder_of(place)
        if place in distances and each != key:
            for label, values in _statements(each, array, samples):
                if kind := next(
                    (kind for kind, names in COUPLING_NAMES.items() if names.fullmatch(plain(label))), None
                ):
                    # Such a list gives the value of each configuration, or of each numbered group of them.
                    is_of_each = len(values) == samples or (isinstance(array, Series) and "*" in place)
                    found[kind].append((distances[place], label, values, is_of_each))
    stated = {}
    for kind, statements in found.items():
        nearest = min(distance for distance, *_ in statements)
        labels, lists, of_each = zip(*(each[1:] for each in statements if each[0] == nearest), strict=True)
        values = np.unique(np.concatenate(lists))
        if len(values := values[np.isfinite(values) & ((values != 0) | (len(values) == 1))]) > 1:
            is_scan = kind not in OFTEN_MEASURED and len(values) <= _LONGEST_SCAN and all(map(is_typed, values))
            if any(of_each) and (kind in ALWAYS_COUPLINGS or is_scan) and np.ptp(values) > TYPED * abs(values[-1]):
                raise InputError(
                    f"{name} has configurations at several values of {labels[0]}, from {values[0]:.7g} to "
                    f"{values[-1]:.7g}: save those of each theory apart"
                )
            if len(values) > _LONGEST_LIST or any(of_each):  # a measurement, such as m²
                continue
        stated[kind] = (labels[0].rpartition("/")[2], values.tolist())
    return stated


def _statements(key: str, array: Array, samples: int) -> list[tuple[str, Floats]]:
    """The named numbers in an array: itself, or those in its text, such as `kappa = 0.25` or JSON."""
    is_coupling = any(names.fullmatch(plain(key)) for names in COUPLING_NAMES.values())
    if array.dtype.kind in "iuf":
        if not is_coupling or array.size > max(samples, _LONGEST_LIST):
            return []
        values = array.read().ravel()
        return [(key, (values.astype(str) if array.dtype == np.float16 else values).astype(float))]
    if array.dtype.kind not in "OSU" or array.size != 1 or not (is_coupling or PARAMETERS.fullmatch(plain(key))):
        return []
    if isinstance(text := array.read().item(), bytes):
        text = text.decode(errors="replace")
    text = str(text)[:_LONGEST_TEXT].replace("−", "-")
    with suppress(ValueError, RecursionError):
        text = json.dumps(json.loads(text), ensure_ascii=False)  # which spells κ out, where JSON may escape it
    pairs = _STATEMENT.findall(f"value={text}" if is_coupling else text)
    return [(key if is_coupling else label, np.array([float(number)])) for label, number in pairs]
