"""Draws that probe a flow during training. No fields are kept."""

import torch
from torch import Tensor

from scorefield.diffusion.flow import Flow
from scorefield.diffusion.noise import noise_with, stratified_normal
from scorefield.diffusion.score import Diffusion
from scorefield.diffusion.step_control import StepControl
from scorefield.specs.parts import Scheme

_AS_FOR_SAMPLES = 1000
_MOST_STEPS = 128


def converged_steps(diffusion: Diffusion) -> int:
    """The steps at which the integrator's error is far below the scatter of ln w, so that the ESS is the flow's own."""
    return StepControl(diffusion).choose(Scheme(mode="ode"), _AS_FOR_SAMPLES, most=_MOST_STEPS).count


def probe(
    diffusion: Diffusion, draws: int, width: float, generator: torch.Generator, steps: int
) -> tuple[Tensor, Tensor]:
    """The zero mode's noise, of the given width, and ln w of the flow's draws from there."""
    flow, normal = Flow(diffusion, steps), width * stratified_normal(draws, generator)
    batches = (noise_with(batch, flow.lattice, generator) for batch in normal.split(diffusion.flow_batch_size))
    return normal, torch.cat([flow.weigh(noise)[1] for noise in batches])
