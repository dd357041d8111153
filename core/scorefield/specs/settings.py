"""What can be asked for: training, sampling, HMC, or a study of all three."""

import secrets
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from scorefield.specs.base import NOT_BOOLEAN, Spec
from scorefield.specs.theory import Theory

DEFAULT_SAMPLES = 10_000
MAX_SAMPLES = 10_000_000
MAX_SEED = 2**53 - 1  # the largest integer that every JSON reader keeps exactly

Seed = Annotated[int, Field(ge=0, le=MAX_SEED), NOT_BOOLEAN]
Samples = Annotated[int, Field(ge=1, le=MAX_SAMPLES), NOT_BOOLEAN]


class Seeded(Spec):
    """Settings of something random."""

    seed: Seed = Field(default_factory=lambda: secrets.randbits(32))
    """Seed of all random numbers; drawn and recorded if absent."""

    @model_validator(mode="before")
    @classmethod
    def _treat_none_as_absent(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("seed", 0) is None:
            return {name: value for name, value in given.items() if name != "seed"}
        return given


class SampleSettings(Seeded):
    """Weighted draws from a trained model."""

    samples: Samples = DEFAULT_SAMPLES
    """How many configurations to store."""


class HmcSettings(SampleSettings):
    """A reference ensemble by Hamiltonian Monte Carlo."""

    theory: Theory
    plain: bool = False
    """Textbook HMC (unit mass, leapfrog, length 1) in place of Fourier acceleration."""
    chains: Annotated[int, Field(ge=1, le=4096), NOT_BOOLEAN] | None = None
    """Number of chains; by default as many as can each be long enough."""
    thinning: Annotated[int, Field(ge=1, le=100_000), NOT_BOOLEAN] | None = None
    """Trajectories per stored configuration; by default the autocorrelation time seen in warm-up."""

    @model_validator(mode="after")
    def _check_chains(self) -> Self:
        if self.chains is not None and self.chains > self.samples:
            raise ValueError(f"{self.chains} chains cannot share {self.samples} samples")
        return self


class TrainSettings(Seeded):
    """Training of a diffusion sampler from the action alone."""

    theory: Theory
    updates: Annotated[int, Field(ge=1, le=100_000_000), NOT_BOOLEAN] | None = None
    """Train for exactly this many updates. The same seed and updates give the same model."""
    max_seconds: Annotated[float, Field(gt=0, le=30 * 86_400), NOT_BOOLEAN] | None = None
    """Train for about this long at most, in place of the default target and cap."""

    @model_validator(mode="after")
    def _check_one_length(self) -> Self:
        if self.updates is not None and self.max_seconds is not None:
            raise ValueError("updates and max_seconds both set the length of training: give one of them")
        return self


class StudySettings(TrainSettings, SampleSettings):
    """Train, sample, run HMC, and compare. Each sampler stores `samples` configurations."""
