"""A sampler in one file: independent normal numbers at every site, reweighted to any theory."""

import math

import torch
from pydantic import Field

from scorefield.runs.kinds import Kind
from scorefield.samplers.draws import DrawRun
from scorefield.samplers.proposal import Proposal
from scorefield.specs.records import ProposalRecord
from scorefield.specs.settings import Sized
from scorefield.theories.registry import AnyTheory


class WhiteSettings(Sized):
    theory: AnyTheory
    width: float = Field(default=1, gt=0)
    """The width of the noise at each site."""


class WhiteNoise(Proposal):
    def __init__(self, settings, device):
        super().__init__(settings.theory, device)
        self._width = settings.width

    def sample(self, count, generator):
        fields = self._width * torch.randn((count, *self.theory.field_shape), generator=generator, device=self.device)
        return fields, self.log_density(fields)

    def log_density(self, fields):
        squares = (fields.double() / self._width).square().flatten(1).sum(1)
        return -squares / 2 - self.theory.volume * math.log(math.sqrt(2 * math.pi) * self._width)

    def record(self, seconds):
        return ProposalRecord(method="white", seconds=seconds)


def start(settings, inputs):
    return DrawRun(WhiteNoise(settings, inputs.device), settings)


WHITE = Kind("white", "Reweight white noise.", WhiteSettings, f"{__name__}:start", makes="ensemble", method="white")
