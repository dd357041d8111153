"""How each built-in kind starts its Run."""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from scorefield.ensemble import Ensemble
from scorefield.models.ladder import Ladder
from scorefield.models.model import Model
from scorefield.models.step_control import Steps
from scorefield.runs.driver import Watcher, collect, drive
from scorefield.runs.until import Goals, Until, check_reachable, review
from scorefield.runtime import derive_seed
from scorefield.samplers.diffusion import DiffusionProposal
from scorefield.samplers.draws import DrawRun
from scorefield.samplers.hmc.sampler import SHORTEST_CHAIN, Hmc
from scorefield.samplers.integration import Integration
from scorefield.samplers.markov import MarkovRun
from scorefield.samplers.metropolis import Metropolis
from scorefield.samplers.proposal import Proposal
from scorefield.specs.parts import Scheme
from scorefield.specs.settings import (
    MAX_SAMPLES,
    ChainSettings,
    FreeEnergySettings,
    HmcSettings,
    SampleSettings,
    Sized,
    StudyTraining,
    TrainSettings,
)
from scorefield.theories.base import LatticeTheory

_PILOT_SAMPLES, _FEWEST_PILOT_DRAWS, _PILOT_SITES = 2000, 500, 2**21
_STEPS_IN_TRAINING = 20
_FAIR_ESS = 0.5
_MOST_GAIN_FROM_TRAINING = 1000
"""No training divides the draws that a fair model needs by more."""


@dataclass(frozen=True)
class Inputs:
    """What a run is given beside its settings: a device, and whatever its kind `reads`."""

    device: torch.device
    model: Model | None = None
    ensemble: Path | None = None
    init: Model | None = None
    proposal: Proposal | None = None
    """A user's own sampler, in place of a model."""
    most_samples: int = MAX_SAMPLES
    """How many configurations there is room for, where the run itself decides on their number."""

    @property
    def theory(self) -> LatticeTheory | None:
        """That of what it draws from."""
        return source.theory if (source := self.model or self.proposal) else None


def training(settings: TrainSettings, inputs: Inputs) -> Ladder:
    until = settings.until if isinstance(settings, StudyTraining) else None
    needed = partial(_draws_needed, until, settings.seed, inputs.most_samples) if until else None
    return Ladder(settings, inputs.device, inputs.ensemble, inputs.init, needed)


def draws(settings: SampleSettings, inputs: Inputs) -> DrawRun | Until:
    def start(samples: int, seed: int) -> DrawRun:
        return DrawRun(inputs.proposal or _from_model(settings, inputs, samples), Sized(samples=samples, seed=seed))

    if not settings.until:
        return start(settings.samples, settings.seed)
    assert inputs.theory
    pilot = min(max(_FEWEST_PILOT_DRAWS, _PILOT_SITES // inputs.theory.field_size), _PILOT_SAMPLES)
    return Until(start, settings, pilot, inputs.most_samples)


def hmc(settings: HmcSettings, inputs: Inputs) -> MarkovRun | Until:
    def start(samples: int, seed: int) -> MarkovRun:
        own = settings.model_copy(update={"samples": samples, "seed": seed})
        return MarkovRun(Hmc(own, inputs.device), own, "hmc")

    if not settings.until:
        return start(settings.samples, settings.seed)
    return Until(start, settings, max(_PILOT_SAMPLES, SHORTEST_CHAIN * (settings.chains or 0)), inputs.most_samples)


def chain(settings: ChainSettings, inputs: Inputs) -> MarkovRun:
    if inputs.proposal:
        inputs.proposal.check_reversible()
        return MarkovRun(Metropolis(inputs.proposal, settings), settings, "chain")
    assert inputs.model
    model = inputs.model.at(settings.kappa)
    choose_steps = partial(model.step_control.choose_reversible, settings.samples, settings.steps)
    proposal = DiffusionProposal(model, Scheme(mode="ode"), choose_steps)
    return MarkovRun(Metropolis(proposal, settings), settings, "chain")


def integration(settings: FreeEnergySettings, inputs: Inputs) -> Integration:
    return Integration(settings, inputs.device)


def _from_model(settings: SampleSettings, inputs: Inputs, samples: int) -> DiffusionProposal:
    assert inputs.model
    scheme = (model := inputs.model.at(settings.kappa)).scheme(settings)
    choose_steps = partial(model.step_control.choose, scheme, samples, settings.steps, controlled=True)
    return DiffusionProposal(model, scheme, choose_steps)


def _draws_needed(until: Goals, seed: int, most: int, model: Model, count: int) -> float:
    """For a model in training, whose flow is not worth a choice of steps. Too many for the room count as ∞."""
    proposal = DiffusionProposal(model, Scheme(), lambda: Steps(_STEPS_IN_TRAINING, 0.0, converged=True))
    run = DrawRun(proposal, Sized(samples=count, seed=derive_seed(seed, "review")))
    ensemble = collect(run, drive(run, Watcher()))
    assert isinstance(ensemble, Ensemble)
    needed = review(ensemble, until).without_bias
    if model.training.ess < _FAIR_ESS:
        return needed or math.inf
    check_reachable(needed / _MOST_GAIN_FROM_TRAINING, most, "even after long training, ")
    return needed if needed <= most else math.inf
