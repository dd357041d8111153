"""Checks that need no reference: means that are exactly 1, by integration by parts or its counterpart for spins."""

import math
from typing import TYPE_CHECKING

import numpy as np

from scorefield.analysis.averages import Averages
from scorefield.analysis.checks import LARGEST_Z, Checks
from scorefield.ensemble import Ensemble

if TYPE_CHECKING:
    from pyerrors import Obs

_WIDER_WINDOWS = {"virial": 2}
"""Factors on the Γ-method's window. φ·∇S is mostly fast noise, which would close the usual window before the slow tail
that the zero mode gives it."""


def check_identities(checks: Checks, ensemble: Ensemble) -> None:
    """Note each identity's z among the diagnostics, and a problem if it is past the limit.

    Where spins seldom turn, the errors know nothing of the turns that never came. To miss n of them has the chance
    e^(−n), so a deviation that n would make up counts for at most z = √n.
    """
    mean, cause = Averages.of(ensemble, checks.controls), f"the ensemble is not yet the theory's: {checks.remedy}"
    if ensemble.header.method == "imported":
        cause = (
            "the fields were made at other couplings or in another convention, lack their weights, or are not in "
            f"equilibrium: {mean.theory.advice_on_imports}"
        )
    for name, (formula, jump) in mean.theory.identities.items():
        column = ensemble.summary[name]
        if np.ptp(column) and (value := mean.measured(observable := mean(column))).error:
            widening = _WIDER_WINDOWS.get(name, 1)
            z = normal_score(observable - 1, widening * mean.window_factor)
            if jump:
                z = math.copysign(min(abs(z), math.sqrt(abs(value.value - 1) * checks.effective_samples / jump)), z)
            checks.diagnostics[f"{name}_z"] = z
            if abs(z) > LARGEST_Z:
                checks.problems.append(f"{formula} is {value} where it must be 1, so {cause}.")


def normal_score(deviation: "Obs", window_factor: int) -> float:
    """The distance of a mean from 0, as a z that is standard normal where the truth is 0.

    The plain t = value/error is not. A skewed series that has missed its tail has a low mean and a small error at once,
    which t + γt²/3 + γ/6 makes up for, with γ the skewness of the mean (Hall, 1992). The form used here agrees with
    that for small γt, and keeps growing for large ones. The error is itself known only to 1/√(2ν), so the result
    follows Student's law with ν degrees of freedom, which √((ν − ½) ln(1 + t²/ν)) turns into the normal one.
    """
    deviation.gamma_method(S=window_factor)
    deltas, t = np.concatenate(list(deviation.deltas.values())), deviation.value / deviation.dvalue
    memory = 1.5 - 0.5 / (2 * max(deviation.e_tauint.values())) ** 2  # exact for the square of a Gaussian AR(1) series
    skewness = memory * np.mean((deltas / deltas.std()) ** 3) * deviation.dvalue / deltas.std()
    t = t * math.exp(math.asinh(2 * skewness * t / 3) / 2) + skewness / 6
    freedom = (deviation.dvalue / deviation.ddvalue) ** 2 / 2
    return math.copysign(math.sqrt((freedom - 0.5) * math.log1p(t * t / freedom)), t)
