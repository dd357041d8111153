"""The Gaussians that are closest to an action of which only values and gradients are known."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from scorefield.lattice import Lattice
from scorefield.runtime import seeded_generator

MOST_DENSE_SITES = 2048
"""Up to here the whole matrix of second derivatives is found. Beyond it, a few of its rows stand for all."""
_SITES_IN_ROWS, _FEWEST_ROWS = 2**22, 4
_PROBING_SITES, _ITERATIONS, _FULL_STEPS = 2**14, 60, 25
_NUDGE, _ROUGHNESS = 1e-4, 1e-6
_FLAT = 1e-6
_SOFTEST = 0.01
"""A mode's kinetic term is at least this share of the lowest p̂²."""


class Gaussian(NamedTuple):
    """Around a uniform field, with the variances 1/(mass + slope·kinetic) of its modes."""

    centre: float
    mass: float
    slope: float


def lattice_without_symmetries(shape: tuple[int, ...], device: torch.device) -> Lattice:
    """Its shells hold the momenta that differ in their signs alone, in the order of p̂²."""
    turns = torch.stack(torch.meshgrid(*(torch.fft.fftfreq(each).abs() for each in shape), indexing="ij"), -1)
    momenta = (math.pi * turns).sin().square().sum(-1, keepdim=True)
    return Lattice(shape, device, torch.cat([momenta, turns], -1).flatten(0, -2).unique(dim=0, return_inverse=True)[1])


class Landscape:
    """All is in float64 on the CPU, and from fixed noise. `vacuum` is a uniform field near which S is least."""

    def __init__(
        self,
        action: Callable[[Tensor], Tensor],
        gradient: Callable[[Tensor], Tensor],
        shape: tuple[int, ...],
        vacuum: float,
    ) -> None:
        self.action, self.gradient, self.lattice = (
            action,
            gradient,
            lattice_without_symmetries(shape, torch.device("cpu")),
        )
        count, self._generator = max(1, _PROBING_SITES // self.lattice.volume), seeded_generator(0, "landscape")
        self._noise = torch.randn((count, *shape), generator=self._generator, dtype=torch.float64)
        self.background = vacuum + _ROUGHNESS * self._noise[0]
        """The vacuum, moved off any kink that S has at a uniform field."""

    @cached_property
    def hessian(self) -> tuple[Tensor, Tensor]:
        """Some or all sites x (n,), and ∂²S/∂φ_x∂φ_y at the vacuum for each, (n, *shape)."""
        volume, sites = self.lattice.volume, torch.arange(self.lattice.volume)
        if volume > MOST_DENSE_SITES:
            sites = torch.randperm(volume, generator=self._generator)[: max(_FEWEST_ROWS, _SITES_IN_ROWS // volume)]
        nudges = _NUDGE * torch.nn.functional.one_hot(sites, volume).double().view(-1, *self.lattice.shape)
        return sites, (self.gradient(self.background + nudges) - self.gradient(self.background - nudges)) / (2 * _NUDGE)

    @cached_property
    def curvatures(self) -> Tensor:
        """Of each mode at the vacuum, on average over translations and reflections, (*shape)."""
        lattice, (sites, rows) = self.lattice, self.hessian
        places = np.transpose(np.unravel_index(sites.numpy(), lattice.shape))
        stencil = torch.stack(
            [row.roll((-place).tolist(), lattice.axes) for row, place in zip(rows, places, strict=True)]
        )
        return lattice.shell_mean(torch.fft.fftn(stencil.mean(0)).real)[lattice.shell]

    @cached_property
    def kinetic(self) -> Tensor:
        """The `curvatures` above their least, on the scale of p̂²; or p̂² itself if they are all alike."""
        above, momenta = self.curvatures - self.curvatures.min(), self.lattice.momentum_squared
        if above.mean() <= _FLAT * self.curvatures.abs().max():
            return momenta
        scaled = above * momenta.mean() / above.mean()
        return torch.where(momenta > 0, scaled.clamp(min=_SOFTEST * float(momenta.flatten()[1:].min())), scaled)

    def variances(self, gaussian: Gaussian) -> Tensor:
        return 1 / (gaussian.mass + gaussian.slope * self.kinetic)

    def fluctuations(self, gaussian: Gaussian) -> Tensor:
        """Draws from a Gaussian less its centre, and their opposites: (2, n, *shape)."""
        fields = self.lattice.transform(self._noise * self.variances(gaussian).sqrt())
        return torch.stack([fields, -fields])

    def free_energy(self, gaussian: Gaussian, profile: Tensor | None = None) -> float:
        """Its bound on −ln Z, up to a constant, perhaps around another mean field than its centre."""
        fields = (gaussian.centre if profile is None else profile) + self.fluctuations(gaussian)
        return float(self.action(fields.flatten(0, 1)).mean() - self.variances(gaussian).log().sum() / 2)

    def fit(self, centre: float, moves: bool) -> Gaussian:
        """Iterate to where the mean curvature is the Gaussian's own and, if the centre `moves`, the mean force is 0."""
        lattice, kinetic = self.lattice, self.kinetic.flatten()
        scale = float(self.curvatures.abs().mean().clamp(min=_FLAT))
        gaussian, basis = Gaussian(centre, scale, scale / float(kinetic.mean())), torch.stack([kinetic**0, kinetic])
        for iteration in range(_ITERATIONS):
            share, variances = 0.5 * 0.9 ** max(0, iteration - _FULL_STEPS), self.variances(gaussian).flatten()
            fields = gaussian.centre + self.fluctuations(gaussian)
            there, opposite = self.gradient(fields.flatten(0, 1)).view(fields.shape)
            work = (self._noise * lattice.transform(there - opposite)).mean(0).flatten() * variances.sqrt() / 2
            design = (basis * variances * self._noise.square().mean(0).flatten()).T
            wanted = torch.linalg.solve((basis * variances) @ design, (basis * variances) @ work)
            factors = (wanted / wanted.new_tensor(gaussian[1:])).nan_to_num(16).clamp(1 / 4, 16).pow(share).tolist()
            width, force = float(variances.mean().sqrt()), float((there + opposite).mean().nan_to_num() / 2)
            step = float(np.clip(force * float(variances[0]) / max(1, factors[0] ** 2), -width, width)) * share * moves
            gaussian = Gaussian(gaussian.centre - step, gaussian.mass * factors[0], gaussian.slope * factors[1])
        return gaussian
