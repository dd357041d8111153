"""The controls of a flow's draws: functions of their noise that have the mean 0 and the variance 1.

The magnetization is nearly a function of the zero mode's start z_0 and of the power in a few bands of the other modes.
`scorefield.analysis.controls` fits that function.
"""

import math

import torch
from scipy.special import gammaincinv
from torch import Tensor

from scorefield.actions.spheres import unit
from scorefield.ensemble import BAND_CONTROLS, EVEN_CONTROLS
from scorefield.models.score import Diffusion

_KINKS = (0.5, 0.25, 0.1, 0.85, 0.04, 0.7, 0.96, 0.38, 0.16)
"""The quantiles of |z_0| at the knots of quadratic splines. m bends most near 0, where the flow parts the vacua."""
_POWERS = len(EVEN_CONTROLS) - len(_KINKS)
_SMOOTHING = 8
"""ψ is the Gaussian's estimate of φ under noise of so many times the variance of the median mode."""


class NoiseControls:
    """In order, and each scaled:

    - z_0, and orthonormal functions of |z_0|.
    - Σ (z_k² − 1) over each band. The first is the lowest shell, and the others are evenly spaced in ln p̂².
    - Σ G_k (z_k² − 1) over all modes but the zero mode.
    - sign(z_0) Σ_x (ψ³ − 3ψ) and Σ_x (ψ⁴ − 6ψ² + 3), for a smooth field ψ of unit variance from those same modes.

    One that a tiny lattice does not have is 0. For vectors of N components, z_0 gives its first, and the last two are
    Σ_x ψ·ẑ_0 (ψ² − N − 2) and Σ_x (ψ⁴ − 2(N + 2)ψ² + N(N + 2)).
    """

    def __init__(self, diffusion: Diffusion) -> None:
        self._prior, self._lattice = diffusion.prior, diffusion.action.lattice
        count = self._lattice.components
        normal = torch.from_numpy(2 * gammaincinv(count / 2, _KINKS)).sqrt()
        self._kinks = self._prior(normal.to(self._lattice.device))[0]
        sizes, shares = self._prior.quadrature(self._kinks)
        self._width = (shares @ sizes.square() / count).sqrt()
        self._means = shares @ (values := self._functions(sizes))
        self._triangle = torch.linalg.qr(shares.sqrt()[:, None] * (values - self._means)).R

        shell, momenta = self._lattice.shell.flatten(), self._lattice.momentum_squared.flatten()
        is_further, band = shell > 1, torch.zeros_like(shell)
        if is_further.any():
            logs = (momenta[is_further] / momenta[is_further].min()).log()
            band[is_further] = 1 + (logs * (len(BAND_CONTROLS) - 1) / (logs.max() + 1e-6)).long()
        weights = torch.nn.functional.one_hot(band, len(BAND_CONTROLS) + 1).double()
        weights[:, -1], weights[:count] = (variances := diffusion.start_variances.detach()).flatten(), 0
        self._weights = torch.nn.functional.normalize(weights, dim=0) / math.sqrt(2)

        smoothed = variances.double().square() / (variances + _SMOOTHING * variances.median())
        self._lattice.zero_modes(smoothed).zero_()
        self._filter = (spectrum := smoothed / smoothed.mean()).sqrt().to(diffusion.variances.dtype)
        correlation = self._lattice.transform(spectrum) / math.sqrt(self._lattice.volume)
        of_sums = torch.stack([2 * correlation.pow(3).sum() / count, 8 * correlation.pow(4).sum()]) * (count + 2)
        self._hermite_scales = torch.where(of_sums > 1e-6, (self._lattice.volume * of_sums).rsqrt(), 0)

    def __call__(self, noise: Tensor) -> Tensor:
        """Standard normal modes (N, *shape) → (N, 24) in float64."""
        start, count = self._prior.move(self._lattice.zero_modes(noise))[0], self._lattice.components
        centred = self._functions(start.norm(dim=1)) - self._means
        even = torch.linalg.solve_triangular(self._triangle, centred, upper=True, left=False)
        bands = (noise.flatten(1).square() - 1).double() @ self._weights
        sites = self._lattice.by_site(self._lattice.transform(noise * self._filter))
        squares = sites.square().sum(2, keepdim=True)
        cubic = ((sites * (squares - (count + 2))).sum(1) * unit(start)).sum(1)
        quartic = (squares * (squares - 2 * (count + 2)) + count * (count + 2)).sum((1, 2))
        hermite = torch.stack([cubic, quartic], 1) * self._hermite_scales
        return torch.cat([start[:, :1] / self._width, even, bands, hermite], 1)

    def _functions(self, sizes: Tensor) -> Tensor:
        powers = (sizes - self._kinks[0])[:, None] ** torch.arange(1, 1 + _POWERS, device=sizes.device)
        return torch.cat([powers, (self._kinks - sizes[:, None]).clamp(min=0).square()], 1)
