"""Control variates: functions c of a draw's noise, whose means are exactly 0, take the scatter out of other means.

The mean of y is that of y_i − β·c_i, where β is fitted by least squares to all draws but the i-th. So it has no bias,
however few the draws. It is linear in y, and amounts to one factor on each draw, the same for every observable.
"""

import math
from itertools import product
from typing import Self

import numpy as np
from numpy.typing import NDArray

from scorefield.ensemble import (
    BAND_CONTROLS,
    CUBIC_CONTROL,
    EVEN_CONTROLS,
    QUARTIC_CONTROL,
    SIGNED_CONTROL,
    SITE_CONTROLS,
    SQUARE_CONTROL,
    Ensemble,
    Floats,
)

_DRAWS_PER_CONTROL = 20
_FEWEST_DRAWS = 300
"""With half as many, one estimate in 250 was over 5σ off."""
_RIDGE = 1.0
"""Every coefficient is held toward 0 as if by so many draws. A control whose variance lies in a tail that the draws
have hardly reached would otherwise be fitted to a few of them."""
_ERROR_OF_THE_ERROR = 3.5
"""What the fit leaves lies mostly in the tails, with a kurtosis near 50. So its size is known only to this over √N,
and a run that has missed the tails finds it too small."""
_ROWS_AT_ONCE = 2**12

_EVEN, _BANDS = EVEN_CONTROLS, BAND_CONTROLS
_MAIN = (SQUARE_CONTROL, CUBIC_CONTROL, _BANDS[0], QUARTIC_CONTROL, _BANDS[1])
_PRODUCTS = [
    *((each,) for each in (*_EVEN[:4], *SITE_CONTROLS, SIGNED_CONTROL, *_MAIN, *_BANDS[2:])),
    *product(SITE_CONTROLS[:1], _EVEN[:4]),
    *product(_MAIN, _EVEN[:1]),
    *product(SITE_CONTROLS[1:], _EVEN[:1]),
    *((each,) for each in _EVEN[4:]),
    *product(_MAIN, _EVEN[1:2]),
    *product(_BANDS[2:], _EVEN[:1]),
    *product(_MAIN[:3], _EVEN[2:6]),
]
"""The stored columns whose products are fitted, the most useful first. The factors of each are uncorrelated."""
BYTES_PER_DRAW = 8 * (1 + len(_PRODUCTS))


class Controls:
    """The fit to one ensemble's controls.

    Attributes:
        factors: What each draw counts for in a mean, (N,). They average to 1, and a few may be negative.
        count: How many controls are fitted.
    """

    def __init__(self, stored: NDArray[np.float32], most: int) -> None:
        is_used = set(np.flatnonzero(stored.any(0)).tolist())
        count = len(products := [factors for factors in _PRODUCTS if is_used.issuperset(factors)][:most])
        basis = np.ones((draws := len(stored), 1 + count), order="F")
        parts = [slice(start, start + _ROWS_AT_ONCE) for start in range(0, draws, _ROWS_AT_ONCE)]
        for part in parts:
            columns = stored[part].T.astype(np.float64, order="C")
            for number, factors in enumerate(products, 1):
                basis[part, number] = columns[list(factors)].prod(0)
        whitening = np.linalg.inv(np.linalg.cholesky(basis.T @ basis + np.diag([0] + [_RIDGE] * count))).T
        for part in parts:
            basis[part] = basis[part] @ whitening
        self._basis, self.count, self._unfitted = basis, count, 1 - np.einsum("ij,ij->i", basis, basis)

        in_sample = draws * self._basis @ whitening[0]
        correction = (1 - in_sample / draws) / self._unfitted
        self.factors: Floats = in_sample + correction - self._fitted(correction)

    @classmethod
    def of(cls, ensemble: Ensemble) -> Self | None:
        """There are none for an ensemble that has stored none, or has too few draws to fit them."""
        is_usable = ensemble.header.has_controls and len(ensemble) >= _FEWEST_DRAWS
        return cls(ensemble.summary["controls"], len(ensemble) // _DRAWS_PER_CONTROL) if is_usable else None

    def fluctuations(self, values: Floats, kept: float) -> Floats:
        """The share of each draw in the error of a mean, from what the fit to all other draws leaves of its value.

        The share `kept` of what the fit explains counts as an error too: at 1, the error is about that of no controls.
        """
        fitted = self._fitted(values)
        shares: Floats = self.factors * (values - fitted) / self._unfitted
        shares = (1 + _ERROR_OF_THE_ERROR / math.sqrt(len(values))) * shares + kept * fitted
        return shares - float(shares.mean())

    def _fitted(self, values: Floats) -> Floats:
        return self._basis @ (values @ self._basis)


def largest_offset(stored: NDArray[np.float32]) -> float:
    """How far from 0 the mean of any stored control is, in errors. Each has a variance of at most 1."""
    means, squares = stored.mean(0, dtype=np.float64), np.einsum("ij,ij->j", stored, stored, dtype=np.float64)
    return float(np.abs(means * len(stored) / np.sqrt(np.maximum(squares, len(stored)))).max())
