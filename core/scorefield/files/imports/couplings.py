"""The couplings that a file states, against those that were given. A small difference would slip past the checks."""

import json
import math
import re
from collections import defaultdict
from contextlib import suppress

import numpy as np

from scorefield.ensemble import Floats
from scorefield.errors import InputError
from scorefield.files.imports.arrays import Array
from scorefield.files.imports.names import COUPLINGS, PARAMETERS, folder_of, plain
from scorefield.files.imports.series import Series
from scorefield.specs.theory import Theory

_DECIMAL = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_STATEMENT = re.compile(rf"""(?<![\w^.])([\w^]{{1,20}})["']?\s*[=:]\s*["']?({_DECIMAL})(?![\w.]|,\d|\s*[*/^])""")
_LONGEST_TEXT = 2**16
_LONGEST_LIST = 1000
_LONGEST_SCAN = 20
"""Up to this many round values are a coupling's, even under a name that a measurement may have too."""
_SIMILAR = 1.25
"""Values within this ratio are meant to be the same coupling. Beyond it the checks see the difference."""
_TYPED, _ROUNDED = 1e-6, 2e-4
"""Relative differences that do not count: between numbers as they were typed, and where one is a conversion."""

Stated = dict[str, tuple[str, Floats]]
"""By the kind of coupling: its name in the file, and its distinct values."""


def check_couplings(arrays: dict[str, Array], key: str, samples: int, theory: Theory, name: str) -> None:
    """Refuse a file whose couplings differ from the theory's. For each, the statement nearest to `key` counts."""
    stated = _find(arrays, key, samples, name)
    kappa, lambda_ = theory.kappa, theory.lambda_
    g = lambda_ / kappa**2 if kappa > 1e-100 else math.nan
    mass_squared = (1 - 2 * lambda_) / kappa - 2 * theory.dimensions if kappa > 1e-100 else math.nan
    quartics = [g, g / 4, 6 * g, lambda_]  # of χ⁴/4 or ψ⁴, of χ⁴, of χ⁴/4!, and of φ⁴
    has_quartic = bool(stated.keys() & {"lambda", "g"})

    def check(kind: str, meanings: list[float], others: list[float], ratio: float = _SIMILAR, gap: float = 0) -> bool:
        """Refuse a value that is near one of its usual `meanings`, and equals neither those nor the rarer `others`.

        Gives whether it has the first meaning.
        """
        if kind not in stated:
            return False
        label, values = stated[kind]
        scale = 2 * theory.dimensions if kind == "mass_squared" else 0
        if any(_is_same(theirs, ours, scale) for theirs in values for ours in meanings + others):
            return any(_is_same(theirs, meanings[0], scale) for theirs in values)
        for ours in meanings:
            if len(values) == 1 and (abs(values[0] - ours) < gap or (ours and 1 / ratio < values[0] / ours < ratio)):
                raise InputError(
                    f"{name} says that its {label} is {values[0]:.7g}, and not {ours:.7g}: give its own theory"
                )
        return False

    is_our_convention = check("kappa", [kappa], [2 * kappa], 1.5) or (
        "kappa" not in stated and check("beta", [2 * kappa], [kappa, 1])
    )
    if "kappa" not in stated:  # beside it, m2 is more likely the measured ⟨m²⟩
        check("mass_squared", [mass_squared], [-mass_squared, mass_squared / 2], gap=1 if has_quartic else 0.05)
    if has_quartic and stated.keys().isdisjoint({"kappa", "beta", "mass_squared"}) and mass_squared > 0:
        check("mass", [math.sqrt(mass_squared)], [mass_squared])
    rarer = [g / 2, 24 * g]
    if is_our_convention:
        check("lambda", [lambda_], [g, 6 * g, 24 * lambda_], gap=math.inf)
    elif stated.keys() & {"mass_squared", "mass"}:
        check("lambda", quartics, rarer, 2, gap=1e-3)
    else:
        check("lambda", [lambda_, g], quartics + rarer, 2, gap=1e-3)
    if "lambda" not in stated:
        check("g", quartics, rarer, 2 if "mass_squared" in stated else _SIMILAR)


def _is_same(theirs: float, ours: float, scale: float) -> bool:
    """`scale` is the size of the terms whose difference they are."""
    tolerance = _TYPED if _is_typed(theirs) and _is_typed(ours) else _ROUNDED
    return math.isclose(theirs, ours, rel_tol=tolerance, abs_tol=tolerance * scale)


def _is_typed(value: float) -> bool:
    return math.isclose(value, float(f"{value:.5g}"), rel_tol=2e-7, abs_tol=1e-12)


def _find(arrays: dict[str, Array], key: str, samples: int, name: str) -> Stated:
    """Couplings lie on the array, in a group above it, or in a group of parameters within one of those."""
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
                if kind := next((kind for kind, names in COUPLINGS.items() if names.fullmatch(plain(label))), None):
                    # Such a list gives the value of each configuration, or of each numbered group of them.
                    is_of_each = len(values) == samples or (isinstance(array, Series) and "*" in place)
                    found[kind].append((distances[place], label, values, is_of_each))
    stated: Stated = {}
    for kind, statements in found.items():
        nearest = min(distance for distance, *_ in statements)
        labels, lists, of_each = zip(*(each[1:] for each in statements if each[0] == nearest), strict=True)
        values = np.unique(np.concatenate(lists))
        if len(values := values[np.isfinite(values) & ((values != 0) | (len(values) == 1))]) > 1:
            is_scan = kind != "mass" and len(values) <= _LONGEST_SCAN and all(map(_is_typed, values))
            if any(of_each) and (kind in ("kappa", "lambda") or is_scan) and np.ptp(values) > _TYPED * abs(values[-1]):
                raise InputError(
                    f"{name} has configurations at several values of {labels[0]}, from {values[0]:.7g} to "
                    f"{values[-1]:.7g}: save those of each theory apart"
                )
            if len(values) > _LONGEST_LIST or any(of_each):  # a measurement, such as m²
                continue
        stated[kind] = (labels[0].rpartition("/")[2], values)
    return stated


def _statements(key: str, array: Array, samples: int) -> list[tuple[str, Floats]]:
    """The named numbers in an array: itself, or those in its text, such as `kappa = 0.25` or JSON."""
    is_coupling = any(names.fullmatch(plain(key)) for names in COUPLINGS.values())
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
