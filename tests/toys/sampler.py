"""A sampler in one file: independent normal numbers at every site, reweighted to any theory."""

import math

from pydantic import Field

from scorefield.actions.registry import action_of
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
        super().__init__(settings.theory, device, name=settings.model_dump_json(include={"theory", "width"}))
        self._action, self._width = action_of(settings.theory, device), settings.width

    def draw(self, noise):
        fields = self._width * noise("sites", self.theory.field_shape)
        return fields, -self._action(fields) - self.log_density(fields)

    def log_density(self, fields):
        squares = (fields.double() / self._width).square().flatten(1).sum(1)
        return -squares / 2 - self.theory.volume * math.log(math.sqrt(2 * math.pi) * self._width)

    def record(self, seconds):
        return ProposalRecord(method="white", seconds=seconds)


def start(settings, inputs):
    return DrawRun(WhiteNoise(settings, inputs.device), settings)


WHITE = Kind("white", "Reweight white noise.", WhiteSettings, f"{__name__}:start", makes="ensemble", method="white")
