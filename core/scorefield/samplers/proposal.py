"""The Proposal interface."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from scorefield.errors import InputError
from scorefield.models.step_control import Steps
from scorefield.runtime import Noise, State
from scorefield.specs.records import ProposalRecord
from scorefield.theories.base import LatticeTheory

_SITES_PER_BATCH = 2**16


class Proposal(ABC):
    """A source of independent fields with importance weights. `DrawRun` reweights any, and `Metropolis` any with ln q.

    Attributes:
        name: Tells this distribution from any other, so that two proposals never share noise.
    """

    def __init__(self, theory: LatticeTheory, device: torch.device, name: str) -> None:
        self.theory, self.device, self.name = theory, device, name

    @abstractmethod
    def draw(self, noise: Noise) -> tuple[Tensor, Tensor]:
        """Fields (N, *shape) in float32, and their ln w, (N,) in float64. All randomness must come from `noise`.

        The mean of w·O must be Z⟨O⟩ for every observable O. With a normalised density q, that is w = e^(−S)/q.
        """

    def prepare(self) -> None:  # noqa: B027 (most need nothing)
        """Do what is left to do before the first `draw`. After this, several threads may call that at once."""

    def draw_with_controls(self, noise: Noise) -> tuple[Tensor, Tensor, Tensor | None]:
        """As `draw`, with the `controls` of each draw's summary if the proposal has any."""
        return *self.draw(noise), None

    @abstractmethod
    def record(self, seconds: float) -> ProposalRecord:
        """What an ensemble's file says of how its draws were made, in that many seconds."""

    def log_density(self, fields: Tensor) -> Tensor:
        """The normalised ln q of any fields (N, *shape), as (N,) in float64. Only a Markov chain needs it."""
        raise InputError("a Markov chain needs the density of its proposals, and these have none")

    def log_weights(self, fields: Tensor, noise: Noise) -> Tensor:
        """ln w of any fields. A proposal whose weight depends on hidden variables draws those, given the fields."""
        return -self.theory.action(fields.double(), torch) - self.log_density(fields)  # type: ignore[no-any-return]

    @property
    def batch_size(self) -> int:
        """How many fields to draw at once."""
        return max(1, _SITES_PER_BATCH // self.theory.volume)

    @property
    def steps(self) -> Steps:
        """How the weights were discretised, and the error that this leaves. By default they are exact."""
        return Steps(count=0, bias=0.0, converged=True)

    def state(self) -> State:
        """What the proposal has chosen for itself, and must keep when its run is resumed."""
        return {}

    def restore(self, state: State) -> None:  # noqa: B027 (most have no state)
        """Take over those choices."""
