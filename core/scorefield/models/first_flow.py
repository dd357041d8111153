"""The flow from which polishing sets out: one that stands still, or that of an earlier model."""

import math
from contextlib import suppress

import torch
from torch import Tensor

from scorefield.errors import NumericalError
from scorefield.models.flow import Flow
from scorefield.models.matching import ROUND_STEPS
from scorefield.models.noise import noise_with, stratified_normal
from scorefield.models.probes import probe
from scorefield.models.score import Diffusion, copy_parameters
from scorefield.models.start import Start

_POINTS_OF_A_RANGE, _DRAWS = 9, 64
_MOST_REFITS, _REFIT_WIDTH = 6, 1.6
_SETTLED = 0.3
"""Refitting ends once it moves the humps by less than this share of their width."""
_PARTED, _DRAWS_FOR_THE_GAP = 6, 32
"""Where |m| is under so many of its own widths, the gap between the vacua has weight. The weights of a flow from
another lattice are poor there, so refitting thins it out, and training would not find it again."""


def start_from_score(model: Diffusion, modes: Tensor, generator: torch.Generator) -> None:
    """Give the flow the spectrum and the humps that score matching has found. `modes` are its draws, (N, *shape)."""
    lattice, drawn, starts = model.action.lattice, [], []
    noise = noise_with(stratified_normal(_DRAWS, generator, lattice.components), lattice, generator)
    for coupling in model.couplings(_POINTS_OF_A_RANGE):
        drawn.append(lattice.transform(Flow(model.at(coupling, polished=False), ROUND_STEPS).draw(noise)[0]))
    for each in drawn or [modes]:
        starts.append(Start(model.action).to(modes))
        starts[-1].match(each)
    _set_starts(model, starts)


@torch.no_grad()
def start_from_model(model: Diffusion, earlier: Diffusion, generator: torch.Generator, is_resized: bool) -> None:
    """Take over the polished flow of another size, or else of another theory, and fit its humps to this one."""
    assert model.flow
    assert earlier.flow
    model.flow.unit.copy_(earlier.flow.unit)
    for ours, theirs in model.flow.counterparts(earlier.flow):
        copy_parameters(theirs, ours)
        if model.span and earlier.span:
            for own, other in zip(ours.parameters(), theirs.parameters(), strict=True):
                model.span.shift_of(model.flow, own).copy_(earlier.span.shift_of(earlier.flow, other))
    starts, points = [], model.across(_POINTS_OF_A_RANGE)
    for point, before in zip(points, earlier.across(len(points)) * len(points), strict=False):
        assert point.flow
        assert before.flow
        point.flow.start.continue_from(before.flow.start)
        with suppress(NumericalError):
            _refit_humps(point, point.flow.start, before.flow.start if is_resized else None, generator)
        starts.append(point.flow.start)
    # A range is bridged as a whole or not at all, since its start must be smooth in the coupling.
    if all(_has_weight_in_gap(point, start, generator) for point, start in zip(points, starts, strict=True)):
        for start in starts:
            start.bridge_gap()
    _set_starts(model, starts)


def _refit_humps(model: Diffusion, start: Start, other_size: Start | None, generator: torch.Generator) -> None:
    for _ in range(_MOST_REFITS):
        model.prior.become(start.law)
        normal, log_weights = probe(model, _DRAWS, _REFIT_WIDTH, generator, ROUND_STEPS)
        before = start.humps
        start.refit_humps(model.prior(normal)[0], log_weights)
        if other_size:
            start.limit_growth(other_size)
        if math.dist(before, start.humps) < _SETTLED * before[1]:
            break


def _has_weight_in_gap(model: Diffusion, start: Start, generator: torch.Generator) -> bool:
    model.prior.become(start.law)
    lattice = model.action.lattice
    noise = noise_with(stratified_normal(_DRAWS_FOR_THE_GAP, generator, lattice.components), lattice, generator)
    sizes = lattice.by_site(Flow(model, ROUND_STEPS).draw(noise)[0]).mean(1).norm(dim=1)
    return bool(sizes.mean() < _PARTED * sizes.std())


@torch.no_grad()
def _set_starts(model: Diffusion, starts: list[Start]) -> None:
    """Take one start, or one for each point of the range."""
    assert model.flow
    unit, own = max(float(start.zero_unit) for start in starts), model.flow.start
    shapes = torch.stack([start.shape_in(unit) for start in starts])
    own.zero_unit.fill_(unit)
    if model.span:
        model.span.fit(model.flow, own.shape, model.couplings(len(starts)), shapes)
    else:
        own.shape.copy_(shapes[0])
