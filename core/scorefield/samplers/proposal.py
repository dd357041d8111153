"""The Proposal interface."""

import hashlib
from functools import cached_property

import torch
from torch import Tensor

from scorefield.errors import InputError, NumericalError
from scorefield.models.step_control import ROUNDING_PER_SITE, Steps
from scorefield.runtime import Device, Noise, State, noise_from, resolve_device, seeded_generator
from scorefield.specs.records import ProposalRecord
from scorefield.theories.base import LatticeTheory

_SITES_PER_BATCH = 2**16
_NAMING_DRAWS, _SEEDING_NUMBERS, _TRIAL_DRAWS = 4, 4, 64
_LARGEST_MISMATCH = 1e-3
"""By so much may the ln q of `sample` and of `log_density` differ in a Markov chain."""


class NoDensityError(InputError):
    """A proposal knows the ln q of its own draws alone."""


class Proposal:
    """A source of independent fields with importance weights. Subclass it for a sampler of your own.

    Give `sample`, and `scorefield.sample` reweights and checks its draws. With `log_density` too, `run_chain` makes a
    Markov chain of them. `compare_with_hmc` holds them against HMC.

    Args:
        theory: What the draws are reweighted to.
        device: Where its tensors are; by default the CPU.

    Example:
        >>> class Noise(scorefield.Proposal):
        ...     def sample(self, count, generator):
        ...         fields = torch.randn((count, *self.theory.shape), generator=generator)
        ...         return fields, torch.distributions.Normal(0, 1).log_prob(fields).flatten(1).sum(1)
        >>> len(scorefield.sample(Noise(theory), 100, seed=1))
        100
    """

    is_thread_safe = False
    """Whether several threads may draw at once."""

    def __init__(self, theory: LatticeTheory, device: Device = "cpu") -> None:
        self.theory, self.device = theory, resolve_device(device)

    def sample(self, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Independent fields (count, *field_shape) and their normalised ln q, (count,).

        A run can be repeated and resumed if all randomness comes from the `generator`.
        """
        raise InputError(f"{type(self).__name__} needs a method sample(count, generator), which gives fields and ln q")

    @cached_property
    def fingerprint(self) -> str:
        """Tells this distribution from any other, so that two proposals share neither noise nor checkpoints."""
        fields, others = (
            self._checked_sample(_NAMING_DRAWS, seeded_generator(each, "name", self.device))[0] for each in (0, 1)
        )
        if torch.equal(fields, others) and not self.theory.is_discrete:
            raise InputError(f"sample of {type(self).__name__} repeats its fields: take new noise from its generator")
        content = self.theory.model_dump_json().encode() + fields.numpy(force=True).tobytes()
        return hashlib.sha256(content).hexdigest()[:16]

    def draw(self, noise: Noise) -> tuple[Tensor, Tensor]:
        """Fields (N, *shape) in float32, and their ln w, (N,) in float64. All randomness must come from `noise`.

        The mean of w·O must be Z⟨O⟩ for every observable O. With a normalised density q, that is w = e^(−S)/q.
        """
        rows = noise("seed", (_SEEDING_NUMBERS,))
        generator = seeded_generator(0, rows[0].numpy(force=True).tobytes().hex(), self.device)
        fields, log_density = self._checked_sample(len(rows), generator)
        log_weights = -self.theory.action(fields.double(), torch) - log_density
        if not log_weights.isfinite().all():
            raise NumericalError(f"the action is not finite at some draws of {type(self).__name__}")
        return fields.float(), log_weights

    def prepare(self) -> None:
        """Do what is left to do before the first `draw`."""

    def draw_with_controls(self, noise: Noise) -> tuple[Tensor, Tensor, Tensor | None]:
        """As `draw`, with the `controls` of each draw's summary if the proposal has any."""
        return *self.draw(noise), None

    def record(self, seconds: float) -> ProposalRecord:
        """What an ensemble's file says of how its draws were made, in that many seconds."""
        return ProposalRecord(
            method="proposal", log_weight_bias=ROUNDING_PER_SITE * self.theory.field_size, seconds=seconds
        )

    def log_density(self, fields: Tensor) -> Tensor:
        """The normalised ln q of any fields (N, *shape), as (N,) in float64. Only a Markov chain needs it."""
        raise NoDensityError(f"a Markov chain needs the density of any field: give {type(self).__name__} a log_density")

    def log_weights(self, fields: Tensor, noise: Noise) -> Tensor:
        """ln w of any fields. A proposal whose weight depends on hidden variables draws those, given the fields."""
        with torch.no_grad():
            log_density = self._checked(self.log_density(fields.clone()), (len(fields),), "the ln q of log_density")
        return -self.theory.action(fields.double(), torch) - log_density  # type: ignore[no-any-return]

    def check_reversible(self) -> None:
        """Refuse a proposal whose draws have other weights than `log_weights` gives: a chain would be biased."""
        noise = noise_from(seeded_generator(0, "trial", self.device), min(_TRIAL_DRAWS, self.batch_size))
        fields, log_weights = self.draw(noise)
        mismatch = float((self.log_weights(fields, noise) - log_weights).square().mean().sqrt())
        if not mismatch <= max(_LARGEST_MISMATCH, ROUNDING_PER_SITE * self.theory.field_size):
            raise InputError(
                f"sample and log_density of {type(self).__name__} differ in ln q by {mismatch:.2g}, and a Markov chain "
                "needs them to agree"
            )

    @property
    def batch_size(self) -> int:
        """How many fields to draw at once."""
        return max(1, _SITES_PER_BATCH // self.theory.field_size)

    @property
    def steps(self) -> Steps:
        """How the weights were discretised, and the error that this leaves. By default they are exact."""
        return Steps(count=0, bias=0.0, converged=True)

    def state(self) -> State:
        """What the proposal has chosen for itself, and must keep when its run is resumed."""
        return {}

    def restore(self, state: State) -> None:
        """Take over those choices."""

    def _checked_sample(self, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            drawn = self.sample(count, generator)
        if not isinstance(drawn, tuple | list) or len(drawn) != 2:
            raise InputError(f"sample of {type(self).__name__} must give the fields and their ln q, as a pair")
        fields = self._checked(drawn[0], (count, *self.theory.field_shape), "the fields of sample")
        log_density = self._checked(drawn[1], (count,), "the ln q of sample")
        if not (fields.isfinite().all() and log_density.isfinite().all()):
            raise NumericalError(f"sample of {type(self).__name__} gives fields or an ln q that are not finite")
        lengths = fields.reshape(-1, self.theory.site_size).norm(dim=1)
        if self.theory.is_constrained and not torch.allclose(lengths, lengths.new_ones(()), atol=1e-4):
            raise InputError(f"the fields of {self.theory} are ±1 or unit vectors, and sample gives other values")
        return fields, log_density

    def _checked(self, values: Tensor, shape: tuple[int, ...], what: str) -> Tensor:
        if not isinstance(values, Tensor) or values.shape != shape or values.is_complex():
            found = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
            raise InputError(
                f"in {type(self).__name__}, {what} must be a real tensor of shape {shape}, and not {found}"
            )
        return values.detach().to(self.device, torch.float64)
