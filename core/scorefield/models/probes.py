"""Draws that probe a model during training. No fields are kept."""

import torch
from torch import Tensor

from scorefield.ensemble import Floats
from scorefield.models.flow import Flow
from scorefield.models.noise import noise_with, stratified_normal, widening
from scorefield.models.path import ReversePath, noises_from
from scorefield.models.score import Diffusion
from scorefield.models.step_control import StepControl
from scorefield.specs.parts import Scheme

_AS_FOR_SAMPLES = 1000
_MOST_STEPS = 128


def fresh_log_weights(diffusion: Diffusion, draws: int, generator: torch.Generator, path_steps: int) -> Floats:
    """ln w of new draws, by the model's default weights.

    A flow takes the steps at which the integrator's error is far below the scatter of ln w. Paths are exact with any.
    """
    if diffusion.default_weights == "flow":
        steps = StepControl(diffusion).choose(Scheme(mode="ode"), _AS_FOR_SAMPLES, most=_MOST_STEPS).count
        return probe(diffusion, draws, 1.0, generator, steps)[1].numpy(force=True)
    path, shape = ReversePath(diffusion, path_steps), diffusion.action.lattice.shape
    sizes = map(len, torch.arange(draws).split(diffusion.batch_size))
    return torch.cat([path.weigh(noises_from(generator, (size, *shape)))[1] for size in sizes]).numpy(force=True)


def probe(
    diffusion: Diffusion, draws: int, width: float, generator: torch.Generator, steps: int
) -> tuple[Tensor, Tensor]:
    """The zero mode's noise, of the given width, and ln w of the flow's draws from there."""
    flow, count = Flow(diffusion, steps), diffusion.action.lattice.components
    normal = widening(width, count) * stratified_normal(draws, generator, count)
    batches = (noise_with(batch, flow.lattice, generator) for batch in normal.split(diffusion.flow_batch_size))
    return normal, torch.cat([flow.weigh(noise)[1] for noise in batches])
