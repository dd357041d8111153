"""What can be asked for: training, sampling, HMC, a study of all three, or thermodynamic integration."""

import secrets
from typing import Annotated, Any, Self

from pydantic import Field, StrictBool, model_validator

from scorefield.errors import InputError, validating
from scorefield.specs.base import NOT_BOOLEAN, Spec
from scorefield.specs.parts import DEFAULT_SCHEDULE, Eta, Grid, ScheduleName, Scheme, Solver, mode_needed
from scorefield.specs.recipe import Recipe
from scorefield.specs.records import MODES, Weights, WeightsKind
from scorefield.theories.base import FieldName, LatticeTheory
from scorefield.theories.registry import AnyTheory

DEFAULT_SAMPLES = 10_000
DEFAULT_ERROR = 1e-4
MAX_SAMPLES = 10_000_000
MAX_SEED = 2**53 - 1  # the largest integer that every JSON reader keeps exactly

_MOST_SITES_AT_ONCE = 2**26

Seed = Annotated[int, Field(ge=0, le=MAX_SEED), NOT_BOOLEAN]
Samples = Annotated[int, Field(ge=1, le=MAX_SAMPLES), NOT_BOOLEAN]
FlowSteps = Annotated[int, Field(ge=1, le=4096), NOT_BOOLEAN]


class Seeded(Spec):
    """Settings of something random."""

    seed: Seed = Field(default_factory=lambda: secrets.randbits(32), json_schema_extra={"type": ["integer", "null"]})
    """Seed of all random numbers; drawn and recorded if absent."""

    @model_validator(mode="before")
    @classmethod
    def _treat_none_as_absent(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("seed", 0) is None:
            return {name: value for name, value in given.items() if name != "seed"}
        return given

    def with_default_seed(self, seed: int | None) -> Self:
        """These settings with that seed in place of a drawn one. A seed that was given stays."""
        return self if seed is None or "seed" in self.model_fields_set else self.model_copy(update={"seed": seed})


class Sized(Seeded):
    """Settings of something that makes an ensemble."""

    samples: Samples = DEFAULT_SAMPLES
    """How many configurations to store."""


class SampleSettings(Sized):
    """Weighted draws from a trained model."""

    weights: Weights | None = None
    """`flow` or `path`; by default the cheaper, which is `flow` for the spectral network and `path` for the UNet."""
    steps: FlowSteps | None = None
    """Steps of the flow or the path; by default a pilot batch chooses them."""
    solver: Solver | None = None
    """By default `adams-moulton` for the flow and `ancestral` for a path. One that has only one of them implies it."""
    grid: Grid | None = None
    """Where the steps lie; by default the best that the benchmark has found for the schedule and the weights."""
    schedule: ScheduleName | None = None
    """The time and the variable in which the solver steps; by default those that the model was trained with."""
    eta: Eta | None = None
    """The share of fresh noise in a step of `ddim`: 0 is the flow, and a path has 1 by default."""

    @model_validator(mode="after")
    def _check_scheme(self) -> Self:
        with validating():
            self.scheme("flow", DEFAULT_SCHEDULE)
        return self

    def scheme(self, default_weights: Weights, default_schedule: ScheduleName) -> Scheme:
        """These choices, with a model's defaults for those that are open."""
        mode = MODES[self.weights] if self.weights else mode_needed(self.solver, self.eta) or MODES[default_weights]
        chosen = self.model_dump(include={"solver", "grid", "eta"})
        return Scheme(mode=mode, schedule=self.schedule or default_schedule, **chosen)


class _Chained(Sized):
    chains: Annotated[int, Field(ge=1, le=4096), NOT_BOOLEAN] | None = None
    """Number of chains; by default as many as can each be long enough."""

    @model_validator(mode="after")
    def _check_chains(self) -> Self:
        if self.chains is not None and self.chains > self.samples:
            raise ValueError(f"{self.chains} chains cannot share {self.samples} samples")
        return self


class HmcSettings(_Chained):
    """A reference ensemble by Hamiltonian Monte Carlo."""

    theory: AnyTheory
    plain: bool = False
    """Textbook HMC (unit mass, leapfrog, length 1) in place of Fourier acceleration."""
    thinning: Annotated[int, Field(ge=1, le=100_000), NOT_BOOLEAN] | None = None
    """Trajectories per stored configuration; by default the autocorrelation time seen in warm-up."""


class ChainSettings(_Chained):
    """Markov chains with a model's draws as proposals."""

    hmc: StrictBool = True
    """Alternate with HMC trajectories, which reach the tails that a weak model misses."""
    steps: FlowSteps | None = None
    """Steps of the flow; by default a pilot batch chooses them."""


class FileLayout(Spec):
    """How another program has laid out its configurations."""

    key: Annotated[str, Field(min_length=1, max_length=1000)] | None = None
    """The name of the array or its group, if more than one could be meant."""
    sample_axis: Annotated[int, Field(ge=-32, le=32), NOT_BOOLEAN] | None = None
    """The axis along which configurations follow each other, if the shape leaves that open."""
    chains: Annotated[int, Field(ge=1, le=4096), NOT_BOOLEAN] | None = None
    """How many chains the array holds, interleaved or one after another; by default one."""
    weights: Annotated[str, Field(min_length=1, max_length=1000)] | None = None
    """The key of the log-weights, of the weights or of logq, or `none`; by default one with a usual name."""
    weights_kind: WeightsKind | None = None
    """Whether those are w, ln w or ln q; by default their name and their values decide."""
    order: Annotated[str, Field(min_length=1, max_length=1000)] | None = None
    """The key of the configurations' numbers, or `none` for the file's order; by default one with a usual name."""
    skip_unfilled: bool = False
    """Leave out rows that were never filled, in place of refusing the file."""
    discard: Annotated[int, Field(ge=0, le=MAX_SAMPLES), NOT_BOOLEAN] = 0
    """How many configurations to drop from the start of each chain."""
    field: FieldName | None = None
    """Whether the values are φ, χ = √(2κ) φ or ψ = √κ φ; by default the field in which the theory is spelled."""


class ImportSettings(FileLayout):
    """How to read configurations that another program has saved."""

    theory: AnyTheory | None = None

    @property
    def scale(self) -> float:
        """The stored field over φ."""
        return self.theory.scale_of(self.field or self.theory.own_field) if self.theory else 1.0

    @model_validator(mode="after")
    def _check_field(self) -> Self:
        if not self.scale:
            raise ValueError(f"the field {self.field or 'psi'} is a multiple of √κ φ, and needs kappa > 0")
        return self


class FreeEnergySettings(Seeded):
    """The free energy by thermodynamic integration with HMC."""

    theory: AnyTheory
    error: Annotated[float, Field(ge=1e-6, le=1), NOT_BOOLEAN] = DEFAULT_ERROR
    """The error of the free energy density at which to stop."""


class TrainingLength(Spec):
    """For how long a model trains."""

    updates: Annotated[int, Field(ge=1, le=100_000_000), NOT_BOOLEAN] | None = None
    """Train for exactly this many updates. The same seed and updates give the same model."""
    max_seconds: Annotated[float, Field(gt=0, le=30 * 86_400), NOT_BOOLEAN] | None = None
    """Train for about this long at most, in place of the default target and cap."""

    @model_validator(mode="after")
    def _check_one_length(self) -> Self:
        if self.updates is not None and self.max_seconds is not None:
            raise ValueError("updates and max_seconds both set the length of training: give one of them")
        return self


class TrainSettings(Recipe, TrainingLength, Seeded):
    """Training of a diffusion sampler."""

    theory: AnyTheory

    @model_validator(mode="after")
    def _check_fits_the_lattice(self) -> Self:
        if self.network == "unet" and self.theory.dimensions > 3:
            raise ValueError("the UNet's convolutions have at most three dimensions: use the spectral network")
        for name in ("buffer_size", "batch_size"):
            if (getattr(self, name) or 0) * self.theory.volume > _MOST_SITES_AT_ONCE:
                raise ValueError(f"{name} times the lattice's sites is past the limit of {_MOST_SITES_AT_ONCE:,}")
        return self

    def check_theory_of_data(self, theory: LatticeTheory) -> None:
        if not theory.matches(self.theory):
            raise InputError(f"the ensemble is of {theory}, and cannot train a model of {self.theory}")

    def check_init(self, theory: LatticeTheory, recipe: Recipe) -> None:
        """The spectral network's weights fit any theory, and the UNet's any of the same shape."""
        for name in ("network", "channels", "preconditioning"):
            if (theirs := getattr(recipe, name)) != (ours := getattr(self, name)):
                raise InputError(f"the initial model has {name} = {theirs}, and this training has {ours}")
        if self.network == "unet" and theory.shape != self.theory.shape:
            raise InputError(f"the initial model is of {theory}, and a UNet fits only its own shape")

    @property
    def recipe(self) -> Recipe:
        return self.part(Recipe)


class StudySettings(TrainSettings, SampleSettings):
    """Train, sample, run HMC, and compare. Each sampler stores `samples` configurations."""
