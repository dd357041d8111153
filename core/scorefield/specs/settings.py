"""What can be asked for: training, sampling, HMC, a study of all three, or thermodynamic integration."""

import math
import secrets
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, TypeAdapter, model_validator

from scorefield.errors import InputError, validating
from scorefield.specs.base import NOT_BOOLEAN, Spec
from scorefield.specs.parts import DEFAULT_SCHEDULE, Eta, Grid, ScheduleName, Scheme, Solver, mode_needed
from scorefield.specs.recipe import SCORE_UPDATES, Recipe
from scorefield.specs.records import MODES, TrainingRecord, Weights, WeightsKind
from scorefield.theories.base import FieldName, LatticeTheory
from scorefield.theories.registry import AnyTheory

DEFAULT_SAMPLES = 10_000
DEFAULT_ERROR = 1e-4
MAX_SAMPLES = 10_000_000
MAX_SEED = 2**53 - 1  # the largest integer that every JSON reader keeps exactly

_MOST_SITES_AT_ONCE = 2**26
_NARROWEST_RANGE = 1e-9

Seed = Annotated[int, Field(ge=0, le=MAX_SEED), NOT_BOOLEAN]
Samples = Annotated[int, Field(ge=1, le=MAX_SAMPLES), NOT_BOOLEAN]
CouplingValue = Annotated[float, Field(ge=0, le=1e6), NOT_BOOLEAN]
Observable = Literal[
    "magnetization",
    "abs_magnetization",
    "susceptibility",
    "abs_susceptibility",
    "binder_cumulant",
    "action_density",
    "phi_squared",
    "correlation_length",
    "helicity_modulus",
    "free_energy_density",
]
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


class Targeted(Seeded):
    """Settings that can name errors to reach."""

    until: dict[Observable, Annotated[float, Field(gt=0), NOT_BOOLEAN]] = Field(default_factory=dict)
    """The errors to reach, by the names of their observables, in place of `samples`."""

    @model_validator(mode="after")
    def _check_until(self) -> Self:
        if self.until and getattr(self, "samples", DEFAULT_SAMPLES) != DEFAULT_SAMPLES:
            raise ValueError("samples and until both set the size of the ensemble: give one of them")
        if theory := getattr(self, "theory", None):
            self.check_goals(theory)
        return self

    def check_goals(self, theory: LatticeTheory) -> None:
        """Refuse an error of something that does not vary in that theory."""
        if names := [name for name in theory.constants if name in self.until]:
            raise InputError(f"until: {names[0]} is a constant at {theory}, and has no error: name another observable")
        if "helicity_modulus" in self.until and "helicity_modulus" not in theory.own_observables:
            raise InputError("until: helicity_modulus takes several components, kappa > 0 and no external field")


class FromModel(Spec):
    """Settings of something that reads a model."""

    kappa: CouplingValue | None = None
    """Where to draw from a model of a range of κ."""

    def check_model(self, theory: LatticeTheory, record: TrainingRecord) -> None:
        check_coupling(self.kappa, theory, record.kappa)


def check_coupling(value: float | None, theory: LatticeTheory, ends: tuple[float, float] | None) -> None:
    """Refuse a coupling that a model of that theory, and perhaps of a range, does not serve."""
    symbol, own = theory.coupling.symbol, theory.coupling_value
    if ends and (value is None or not ends[0] <= value <= ends[1]):
        raise InputError(f"the model serves {symbol} from {ends[0]} to {ends[1]}: give a kappa in that range")
    if not ends and value is not None and not math.isclose(value, own, rel_tol=1e-12):
        raise InputError(
            f"the model serves {symbol} = {own} alone: train one for a range, or reweight its draws to {value}"
        )


class _Drawing(Targeted, Sized):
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


class SampleSettings(FromModel, _Drawing):
    """Weighted draws from a trained model."""

    def check_model(self, theory: LatticeTheory, record: TrainingRecord) -> None:
        super().check_model(theory, record)
        self.check_goals(theory)


class _Chained(Sized):
    chains: Annotated[int, Field(ge=1, le=4096), NOT_BOOLEAN] | None = None
    """Number of chains; by default as many as can each be long enough."""

    @model_validator(mode="after")
    def _check_chains(self) -> Self:
        if self.chains is not None and self.chains > self.samples:
            raise ValueError(f"{self.chains} chains cannot share {self.samples} samples")
        return self


class HmcSettings(Targeted, _Chained):
    """A reference ensemble by Hamiltonian Monte Carlo or, at λ = ∞, by heat-bath sweeps and cluster updates."""

    theory: AnyTheory
    plain: bool = False
    """Textbook HMC (unit mass, leapfrog, length 1) in place of Fourier acceleration."""
    thinning: Annotated[int, Field(ge=1, le=100_000), NOT_BOOLEAN] | None = None
    """Trajectories per stored configuration; by default the autocorrelation time seen in warm-up."""

    @model_validator(mode="after")
    def _check_possible(self) -> Self:
        if self.plain and self.theory.is_constrained:
            raise ValueError("plain HMC needs a continuous field, and no trajectory moves spins: leave out plain")
        if "free_energy_density" in self.until:
            raise ValueError("HMC does not give the free energy: use draws, or thermodynamic integration")
        return self


class ChainSettings(FromModel, _Chained):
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


class TrainingChoices(Recipe, TrainingLength, Seeded):
    """What a training shares with a study."""

    theory: AnyTheory

    @model_validator(mode="after")
    def _check_fits_the_lattice(self) -> Self:
        if self.network == "unet" and self.theory.dimensions > 3:
            raise ValueError("the UNet's convolutions have at most three dimensions: use the spectral network")
        if self.network == "unet" and self.theory.has_vectors:
            raise ValueError("the UNet has one component: use the spectral network")
        for name in ("buffer_size", "batch_size"):
            if (getattr(self, name) or 0) * self.theory.field_size > _MOST_SITES_AT_ONCE:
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
        if theory.is_resizable != self.theory.is_resizable or not (
            theory.is_resizable or theory.dimensions == self.theory.dimensions
        ):
            raise InputError(
                f"the initial model is of {theory}, and a custom action starts only from one of its own dimension"
            )
        if self.network == "unet" and theory.shape != self.theory.shape:
            raise InputError(f"the initial model is of {theory}, and a UNet fits only its own shape")

    @property
    def recipe(self) -> Recipe:
        return self.part(Recipe)


class TrainSettings(TrainingChoices):
    """Training of a diffusion sampler."""

    kappa: tuple[CouplingValue, CouplingValue] | None = None
    """The lowest and the highest κ that one model is to serve, in place of the theory's own."""

    @model_validator(mode="before")
    @classmethod
    def _centre_the_theory(cls, given: Any) -> Any:
        """The range may stand in the theory too. The theory that is kept is that of its middle."""
        if not isinstance(given, dict):
            return given
        theory, ends = given.get("theory"), given.get("kappa")
        if isinstance(theory, dict) and isinstance(theory.get("kappa"), list | tuple) and ends is None:
            ends = theory["kappa"]
        if ends is None:
            return given
        with validating("kappa"):
            low, high = ends = check_range(_RANGE.validate_python(ends))
        middle = float(f"{(low + high) / 2:.15g}")
        if isinstance(theory, LatticeTheory):
            with validating():
                theory = theory.at_coupling(middle)
        elif isinstance(theory, dict) and "family" not in theory:
            theory = theory | {"kappa": middle}
        return given | {"theory": theory, "kappa": ends}

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.kappa and (not self.polish or self.target.startswith("d-")):
            raise ValueError("a range of kappa is learned in polishing, and from the action alone")
        if (
            self.kappa
            and self.updates
            and self.updates <= (2 if self.score_updates == SCORE_UPDATES else self.score_updates)
        ):
            raise ValueError("a range of kappa is learned in polishing, for which these updates leave none: give more")
        with validating():
            for end in self.kappa or ():
                self.theory.at_coupling(end).check_resolvable()
        return self


class StudySettings(TrainingChoices, _Drawing):
    """Train, sample, run HMC, and compare. Each sampler stores `samples` configurations; `until` is for the draws."""


class StudyTraining(Targeted, TrainSettings):
    """The training of a study, which is as long as pays for the draws that its errors need."""


_RANGE = TypeAdapter(tuple[CouplingValue, CouplingValue])


def check_range(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] + _NARROWEST_RANGE > ends[1]:
        raise ValueError(f"kappa must go from a lower value to a higher one, and not {ends}")
    return ends
