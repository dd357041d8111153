"""How each built-in kind starts its Run."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from scorefield.models.model import Model
from scorefield.models.training import Training
from scorefield.samplers.diffusion import DiffusionProposal
from scorefield.samplers.draws import DrawRun
from scorefield.samplers.hmc.sampler import Hmc
from scorefield.samplers.integration import Integration
from scorefield.samplers.markov import MarkovRun
from scorefield.samplers.metropolis import Metropolis
from scorefield.specs.parts import Scheme
from scorefield.specs.settings import ChainSettings, FreeEnergySettings, HmcSettings, SampleSettings, TrainSettings


@dataclass(frozen=True)
class Inputs:
    """What a run is given beside its settings: a device, and whatever its kind `reads`."""

    device: torch.device
    model: Model | None = None
    ensemble: Path | None = None
    init: Model | None = None


def training(settings: TrainSettings, inputs: Inputs) -> Training:
    return Training(settings, inputs.device, inputs.ensemble, inputs.init)


def draws(settings: SampleSettings, inputs: Inputs) -> DrawRun:
    assert inputs.model
    scheme = inputs.model.scheme(settings)
    choose_steps = partial(inputs.model.step_control.choose, scheme, settings.samples, settings.steps, controlled=True)
    return DrawRun(DiffusionProposal(inputs.model, scheme, choose_steps), settings)


def hmc(settings: HmcSettings, inputs: Inputs) -> MarkovRun:
    return MarkovRun(Hmc(settings, inputs.device), settings, "hmc")


def chain(settings: ChainSettings, inputs: Inputs) -> MarkovRun:
    assert inputs.model
    choose_steps = partial(inputs.model.step_control.choose_reversible, settings.samples, settings.steps)
    proposal = DiffusionProposal(inputs.model, Scheme(mode="ode"), choose_steps)
    return MarkovRun(Metropolis(proposal, settings), settings, "chain")


def integration(settings: FreeEnergySettings, inputs: Inputs) -> Integration:
    return Integration(settings, inputs.device)
