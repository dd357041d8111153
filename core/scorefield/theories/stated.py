"""The couplings of φ⁴ theory as other programs' files state them. A small difference would slip past the identities."""

import math
import re

from scorefield.errors import InputError
from scorefield.theories.base import StatedCouplings

COUPLING_NAMES = {
    "kappa": re.compile("kappa0?|kap|κ|hoppingparameter"),
    "beta": re.compile("beta|β"),
    "lambda": re.compile("(lambda|lambd|lamb|lam|lamda|lmbda|lmbd|lmda|λ)0?"),
    "g": re.compile("g0?"),
    "mass_squared": re.compile("(bare)?(m|mass)0?(2|sq|sqr|square|squared)"),
    "mass": re.compile("(bare)?(m|mass)0?"),
    "external_field": re.compile("(ext|external|mag|magnetic|h)field|hext|exth"),
    "h": re.compile("h0?"),
    "temperature": re.compile("temp|temperature"),
}
"""The usual names of each kind of coupling, in lower case and without separators."""
ALWAYS_COUPLINGS, OFTEN_MEASURED = ("kappa", "lambda"), ("mass", "h", "temperature")
"""The kinds under whose names nobody stores a measurement, and those under which many do."""
_SIMILAR = 1.25
"""Values within this ratio are meant to be the same coupling. Beyond it the identities see the difference."""
TYPED, _ROUNDED = 1e-6, 2e-4
"""Relative differences that do not count: between numbers as they were typed, and where one is a conversion."""


def check_stated(
    stated: StatedCouplings, name: str, dimensions: int, kappa: float, lambda_: float, field: float
) -> None:
    """Refuse the file called `name` if what it states is none of the usual spellings of these couplings."""
    g = lambda_ / kappa**2 if kappa > 1e-100 else math.nan
    mass_squared = (1 - 2 * lambda_) / kappa - 2 * dimensions if kappa > 1e-100 else math.nan
    quartics = [g, g / 4, 6 * g, lambda_]  # of χ⁴/4 or ψ⁴, of χ⁴, of χ⁴/4!, and of φ⁴
    has_quartic = bool(stated.keys() & {"lambda", "g"})

    def check(kind: str, meanings: list[float], others: list[float], ratio: float = _SIMILAR, gap: float = 0) -> bool:
        """Refuse a value that is near one of its usual `meanings`, and equals neither those nor the rarer `others`.

        Gives whether it has the first meaning.
        """
        if kind not in stated:
            return False
        label, values = stated[kind]
        scale = 2 * dimensions if kind == "mass_squared" else 0
        if any(_is_same(theirs, ours, scale) for theirs in values for ours in meanings + others):
            return any(_is_same(theirs, meanings[0], scale) for theirs in values)
        for ours in meanings:
            if len(values) == 1 and (gap == math.inf or _is_near(values[0], ours, ratio, gap)):
                raise InputError(
                    f"{name} says that its {label} is {values[0]:.7g}, and not {ours:.7g}: give its own theory"
                )
        return False

    is_our_convention = check("kappa", [kappa], [2 * kappa], 1.5) or (
        "kappa" not in stated and check("beta", [2 * kappa], [kappa, 1])
    )
    if lambda_ == math.inf:
        check("lambda", [lambda_], [], gap=math.inf)
        if kappa > 1e-100 and stated.keys().isdisjoint({"kappa", "beta"}):
            check("temperature", [1 / (2 * kappa)], [1])
        over_temperature = [field / (2 * kappa)] if kappa > 1e-100 else []
        for kind in ("external_field", "h"):
            check(kind, [field], [-field, *over_temperature], gap=math.inf if kind == "external_field" else 0)
        return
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
    of_other_fields = [field / math.sqrt(scale * kappa) for scale in (1, 2) if kappa > 1e-100]
    check("external_field", [field], [-field, *of_other_fields], gap=math.inf)
    if field:  # a bare h is as often a step size
        check("h", [field], [-field, *of_other_fields])


def _is_near(theirs: float, ours: float, ratio: float, gap: float) -> bool:
    return abs(theirs - ours) < gap or bool(ours and 1 / ratio < theirs / ours < ratio)


def _is_same(theirs: float, ours: float, scale: float) -> bool:
    """Whether two couplings agree. `scale` is the size of the terms whose difference they are."""
    tolerance = TYPED if is_typed(theirs) and is_typed(ours) else _ROUNDED
    return math.isclose(theirs, ours, rel_tol=tolerance, abs_tol=tolerance * scale)


def is_typed(value: float) -> bool:
    """Whether a number has so few digits that a person has typed it."""
    return math.isclose(value, float(f"{value:.5g}"), rel_tol=2e-7, abs_tol=1e-12)
