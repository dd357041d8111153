"""Noise whose zero modes are spread evenly over their range, so that a few draws stand for many."""

import torch
from torch import Tensor

from scorefield.lattice import Lattice


def stratified_normal(count: int, generator: torch.Generator) -> Tensor:
    """|u| for a standard normal u, once from each of `count` equally likely intervals. The sign never matters."""
    within = torch.rand(count, generator=generator, device=generator.device, dtype=torch.float64)
    negative: Tensor = torch.special.ndtri((torch.arange(count, device=generator.device) + 1 - within) / (2 * count))
    return -negative.float()


def noise_with(zero_modes: Tensor, lattice: Lattice, generator: torch.Generator) -> Tensor:
    """Standard normal modes (N, *shape), but for the given zero modes (N,)."""
    noise = torch.randn((len(zero_modes), *lattice.shape), generator=generator, device=generator.device)
    lattice.zero_mode(noise).copy_(zero_modes)
    return noise
