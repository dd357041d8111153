"""What lets one model serve a range of the coupling: some of its numbers are polynomials in that coupling."""

import numpy as np
import torch
from numpy.polynomial.chebyshev import chebvander
from torch import Tensor, nn

from scorefield.models.spectral import SpectralNetwork

_DEGREE = 4
_SHIFTED = ("filters.0.bias", "site_weights.0.bias")
"""Shifting the biases of a first layer is the same as giving that layer further inputs."""


class Span(nn.Module):
    """At each coupling this gives an ordinary network and prior, so that nothing else needs to know of ranges.

    Attributes:
        humps: The centre and the log width of the zero mode's `TwoHumps`, for each term of the `basis`.
        shifts: What each term adds to the biases of the network's two first layers.
    """

    def __init__(self, ends: tuple[float, float], network: SpectralNetwork) -> None:
        super().__init__()
        self.ends, self._widths = ends, [len(network.get_parameter(name)) for name in _SHIFTED]
        self.humps = nn.Parameter(network.variances.new_zeros((1 + _DEGREE, 2)))
        self.shifts = nn.Parameter(network.variances.new_zeros((1 + _DEGREE, sum(self._widths))))

    def points(self, count: int) -> list[float]:
        """Evenly spaced couplings, from one end to the other."""
        couplings: list[float] = np.linspace(*self.ends, count).tolist()
        return couplings

    def basis(self, coupling: float) -> Tensor:
        """Chebyshev's polynomials on the range. The higher ones are scaled down, and so learn more slowly."""
        low, high = self.ends
        terms = chebvander((2 * coupling - low - high) / (high - low), _DEGREE)[0] / np.arange(_DEGREE + 1).clip(1)
        return self.humps.new_tensor(terms)

    def biases(self, network: nn.Module, coupling: float) -> dict[str, Tensor]:
        """The parameters of the network that differ at that coupling, by their names."""
        shifts = (self.basis(coupling) @ self.shifts).split(self._widths)
        return {name: network.get_parameter(name) + shift for name, shift in zip(_SHIFTED, shifts, strict=True)}

    @torch.no_grad()
    def fit_humps(self, couplings: list[float], humps: Tensor) -> None:
        """Set `humps` by least squares, from their values (len(couplings), 2) at those couplings."""
        self.humps.copy_(torch.stack([self.basis(each) for each in couplings]).pinverse() @ humps)
