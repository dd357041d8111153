"""The controls of a flow's draws: functions of their noise that have the mean 0 and the variance 1.

The magnetization is nearly a function of the zero mode's start z_0 and of the power in a few bands of the other modes.
`scorefield.analysis.controls` fits that function.
"""

import math

import torch
from torch import Tensor

from scorefield.ensemble import CONTROL_BANDS, CONTROLS
from scorefield.models.score import Diffusion

_POWERS = 4
_KINKS = (0.5, 0.15, 0.85, 0.03, 0.97, 0.32, 0.68)[: CONTROLS - CONTROL_BANDS - 1 - _POWERS]
"""The quantiles of |z_0| at which the functions after the powers bend."""


class NoiseControls:
    """In order: z_0; orthonormal functions of |z_0|; Σ (z_k² − 1) over each band; and Σ G_k (z_k² − 1) over all.

    The first band is the lowest shell, and the others are evenly spaced in ln p̂². An empty one is 0.
    """

    def __init__(self, diffusion: Diffusion) -> None:
        self._prior, self._lattice = diffusion.prior, diffusion.action.lattice
        quantiles = torch.tensor(_KINKS, dtype=torch.float64, device=self._lattice.device)
        self._kinks = self._prior(torch.special.ndtri((1 + quantiles) / 2))[0]
        sizes, shares = self._prior.quadrature(self._kinks)
        self._width = (shares @ sizes.square()).sqrt()
        self._means = shares @ (values := self._functions(sizes))
        self._triangle = torch.linalg.qr(shares.sqrt()[:, None] * (values - self._means)).R

        shell, momenta = self._lattice.shell.flatten(), self._lattice.momentum_squared.flatten()
        is_further, band = shell > 1, torch.zeros_like(shell)
        if is_further.any():
            logs = (momenta[is_further] / momenta[is_further].min()).log()
            band[is_further] = 1 + (logs * (CONTROL_BANDS - 2) / (logs.max() + 1e-6)).long()
        weights = torch.nn.functional.one_hot(band, CONTROL_BANDS).double()
        weights[:, -1], weights[0] = diffusion.variances.flatten(), 0
        self._weights = torch.nn.functional.normalize(weights, dim=0) / math.sqrt(2)

    def __call__(self, noise: Tensor) -> Tensor:
        """Standard normal modes (N, *shape) → (N, CONTROLS) in float64."""
        start = self._prior(self._lattice.zero_mode(noise))[0]
        centred = self._functions(start.abs()) - self._means
        even = torch.linalg.solve_triangular(self._triangle, centred, upper=True, left=False)
        bands = (noise.flatten(1).double().square() - 1) @ self._weights
        return torch.cat([start[:, None] / self._width, even, bands], 1)

    def _functions(self, sizes: Tensor) -> Tensor:
        powers = (sizes - self._kinks[0])[:, None] ** torch.arange(1, 1 + _POWERS, device=sizes.device)
        return torch.cat([powers, (sizes[:, None] - self._kinks).clamp(min=0)], 1)
