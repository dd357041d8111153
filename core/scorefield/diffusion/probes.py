"""Draws that probe a flow, whose zero modes are spread evenly over their range."""

import torch
from torch import Tensor

from scorefield.diffusion.flow import Flow
from scorefield.diffusion.score import Diffusion
from scorefield.physics.lattice import Lattice

PROBE_STEPS = 32
"""An estimate may need more, but a bias here costs only ESS."""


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


def probe(diffusion: Diffusion, draws: int, width: float, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """The zero mode's noise, of the given width, and ln w of the flow's draws from there; no fields are kept."""
    flow, normal = Flow(diffusion, PROBE_STEPS), width * stratified_normal(draws, generator)
    batches = (noise_with(batch, flow.lattice, generator) for batch in normal.split(diffusion.flow_batch_size))
    return normal, torch.cat([flow.weigh(noise)[1] for noise in batches])
