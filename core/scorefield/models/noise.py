"""Noise whose zero modes are spread evenly over their range, so that a few draws stand for many."""

import numpy as np
import torch
from scipy.special import gammainccinv
from torch import Tensor

from scorefield.lattice import Lattice


def stratified_normal(count: int, generator: torch.Generator, components: int = 1) -> Tensor:
    """|u| for a standard normal u, once from each of `count` equally likely intervals. Its direction never matters."""
    within = torch.rand(count, generator=generator, device=generator.device, dtype=torch.float64).cpu().numpy()
    squares = 2 * gammainccinv(components / 2, (np.arange(count) + 1 - within) / count)
    return torch.from_numpy(squares).sqrt().float().to(generator.device)


def widening(width: float, components: int) -> float:
    """The factor on a vector u that reaches about as far into its tails as `width` does for a number."""
    return float(width ** (components**-0.5))


def noise_with(zero_modes: Tensor, lattice: Lattice, generator: torch.Generator) -> Tensor:
    """Standard normal modes (N, *shape), but for the given zero modes (N,), which lie along the first axis."""
    noise = torch.randn((len(zero_modes), *lattice.shape), generator=generator, device=generator.device)
    lattice.zero_modes(noise).zero_()[:, 0] = zero_modes
    return noise
