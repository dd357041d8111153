"""What lets one model serve a range of the coupling: the weights of its flow are polynomials in that coupling."""

import numpy as np
import torch
from numpy.polynomial.chebyshev import chebvander
from torch import Tensor, nn

from scorefield.models.levels import Levels

_DEGREE = 4


class Span(nn.Module):
    """At each coupling this gives an ordinary flow, so that nothing else needs to know of ranges.

    Attributes:
        shifts: What each term of the `basis` adds to each parameter of the flow.
    """

    def __init__(self, ends: tuple[float, float], flow: Levels) -> None:
        super().__init__()
        self._ends, self._names = ends, [name for name, _ in flow.named_parameters()]
        self.shifts = nn.ParameterList([each.new_zeros((_DEGREE, *each.shape)) for each in flow.parameters()])

    def basis(self, coupling: float) -> Tensor:
        """Chebyshev's polynomials on the range, from the first on. Higher ones are scaled down to learn more slowly."""
        low, high = self._ends
        terms = chebvander((2 * coupling - low - high) / (high - low), _DEGREE)[0, 1:] / np.arange(1, _DEGREE + 1)
        basis: Tensor = self.shifts[0].new_tensor(terms)
        return basis

    def weights(self, flow: Levels, basis: Tensor) -> dict[str, Tensor]:
        """The parameters of the flow at the coupling that has this `basis`, by their names."""
        parts = zip(self._names, flow.parameters(), self.shifts, strict=True)
        return {name: own + (basis @ shift.flatten(1)).view_as(own) for name, own, shift in parts}

    def shift_of(self, flow: Levels, parameter: Tensor) -> Tensor:
        shift: Tensor = next(
            shift for own, shift in zip(flow.parameters(), self.shifts, strict=True) if own is parameter
        )
        return shift

    @torch.no_grad()
    def fit(self, flow: Levels, parameter: Tensor, couplings: list[float], values: Tensor) -> None:
        """Let a parameter of the flow pass near these values, (len(couplings), n), by least squares."""
        design = nn.functional.pad(torch.stack([self.basis(each) for each in couplings]), (1, 0), value=1)
        fitted = design.pinverse() @ values
        parameter.copy_(fitted[0])
        self.shift_of(flow, parameter).copy_(fitted[1:])
