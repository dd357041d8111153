"""How a model or an ensemble was made. These records are stored in its file."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from scorefield.specs.base import Spec
from scorefield.specs.parts import Grid, Mode, PreconditioningName, ScheduleName, Solver
from scorefield.specs.recipe import Network, Recipe
from scorefield.specs.theory import Theory

Sampler = Literal["diffusion", "hmc"]
Method = Literal[Sampler, "metropolis", "imported"]
Weights = Literal["flow", "path"]
WeightsKind = Literal["weights", "log_weights", "log_q"]
StoppedBy = Literal["target", "cap", "updates", "max_seconds"]

METHOD_NAMES = {
    "diffusion": "Diffusion",
    "hmc": "HMC",
    "metropolis": "Markov chain",
    "imported": "Imported",
    "integration": "Integration",
}
MODES: dict[Weights, Mode] = {"flow": "ode", "path": "sde"}
WEIGHTS: dict[Mode, Weights] = {mode: weights for weights, mode in MODES.items()}
HARMLESS_REPEATS = 0.02
"""The `scattered_repeats` of an import up to which its errors are right to 1%."""


class Architecture(Spec):
    """The score network and the range of noise that it covers."""

    network: Network = "spectral"
    channels: int = Field(default=6, ge=1, le=256)
    """Filtered copies of the field that the spectral network reads and writes, or the UNet's finest width."""
    units: int = Field(default=16, ge=1, le=4096)
    """Width of the spectral network's site-wise layer."""
    preconditioning: PreconditioningName = "score"
    sigma_min: float = Field(gt=0)
    sigma_max: float = Field(gt=0)
    polished_from: float | None = Field(default=None, gt=0)
    """The σ at which the flow starts, if it has a polished copy of the network to itself."""


class TrainingRecord(Spec):
    """The outcome of training."""

    ess: float
    """Effective share of the draws, measured on `ess_draws` fresh ones."""
    ess_draws: int
    seconds: float
    updates: int
    """With `seed` and `recipe`, what repeats this training."""
    seed: int
    stopped_by: StoppedBy
    loss: float
    recipe: Recipe = Recipe(polish=False)
    init: Theory | None = None
    """The theory of the model that it started from, if any."""

    @field_validator("recipe", mode="before")
    @classmethod
    def _fill_for_older_files(cls, given: Any) -> Any:
        """Up to format version 2 nothing was polished."""
        return {"polish": False} | given if isinstance(given, dict) else given


class ModelHeader(Spec):
    """All of a model but its weights."""

    theory: Theory
    architecture: Architecture
    training: TrainingRecord


class _TrajectoryRecord(Spec):
    """What warm-up chose, and how the trajectories after it went."""

    plain: bool
    chains: int
    thinning: int
    step_size: float
    trajectory_length: float
    clusters: bool = False
    """Whether a cluster update followed each trajectory."""
    warmup_trajectories: int
    """Per chain."""
    warmup_converged: bool
    trajectories: int
    """After warm-up, over all chains."""
    acceptance: float
    divergences: int
    warmup_seconds: float
    seconds: float
    """Computing time, warm-up included."""


class HmcRecord(_TrajectoryRecord):
    """A run of HMC."""

    method: Literal["hmc"] = "hmc"


class MetropolisRecord(_TrajectoryRecord):
    """Markov chains with a model's draws as proposals."""

    method: Literal["metropolis"] = "metropolis"
    hmc: bool
    """Whether `thinning` trajectories followed each proposal."""
    proposal_acceptance: float
    steps: int
    log_density_mismatch: float
    """Root mean square of ln q by the flow less ln q by the flow run backwards."""
    converged: bool


class ImportRecord(Spec):
    """How someone else's array was read."""

    method: Literal["imported"] = "imported"
    layout: str
    """The array's axes, such as `(8, 8, N)`."""
    chains: int
    """0 for independent draws."""
    weighted: bool
    discarded: int
    """From the start of each chain."""
    scale: float
    """The factor that turned its values into φ."""
    files: int = 1
    weights_kind: WeightsKind | None = None
    """What its stored weights were taken for."""
    reordered: bool = False
    """Whether its configuration numbers were out of order."""
    unfilled: int = 0
    """Rows that were skipped, as they were never filled."""
    copies: int = 0
    """Configurations that were dropped, as they repeat an earlier stretch."""
    scattered_repeats: float = 0.0
    """The share by which other repeats, which are no rejections, raise the variance of a mean beyond its error."""
    origin: str | None = None
    """Names the run by its first configurations, discarded ones included. It is absent up to format version 4."""


class DrawRecord(Spec):
    """How draws were weighed, and the bias that remains."""

    method: Literal["diffusion"] = "diffusion"
    model: str | None = None
    """The model's fingerprint. It is absent up to format version 4, where a seed gave every model the same noise."""
    weights: Weights = "flow"
    solver: Solver
    schedule: ScheduleName = "mixed"
    grid: Grid
    eta: float | None = None
    steps: int
    log_weight_bias: float
    """Bound on the bias of ln Z, by step doubling and with rounding included. Path weights have only the rounding."""
    converged: bool
    """Whether the bias came under its bound before the cap on steps."""
    seconds: float

    @model_validator(mode="before")
    @classmethod
    def _fill_for_older_files(cls, given: Any) -> Any:
        """Up to format version 2 each kind of weights had one solver and one grid, which went unrecorded."""
        if not isinstance(given, dict):
            return given
        solver, grid = ("ancestral", "linear-log") if given.get("weights") == "path" else ("rk4", "shifted-log")
        return {"solver": solver, "grid": grid} | given


SamplerRecord = HmcRecord | DrawRecord | MetropolisRecord | ImportRecord


class EnsembleHeader(Spec):
    """All of an ensemble but its arrays."""

    theory: Theory
    seed: int | None
    """Absent for an import."""
    sampler: Annotated[SamplerRecord, Field(discriminator="method")]

    @property
    def method(self) -> Method:
        return self.sampler.method
