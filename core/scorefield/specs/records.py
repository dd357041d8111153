"""How a model or an ensemble was made. These records are stored in its file."""

from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, Tag

from scorefield.specs.base import Spec
from scorefield.specs.parts import Grid, Mode, PreconditioningName, ScheduleName, Solver
from scorefield.specs.recipe import Network, Recipe, Variable
from scorefield.theories.registry import AnyTheory

Sampler = Literal["diffusion", "hmc"]
Weights = Literal["flow", "path"]
WeightsKind = Literal["weights", "log_weights", "log_q"]
StoppedBy = Literal["target", "cap", "updates", "max_seconds"]

METHOD_NAMES = {
    "diffusion": "Diffusion",
    "hmc": "HMC",
    "metropolis": "Markov chain",
    "proposal": "Proposal",
    "imported": "Imported",
    "integration": "Integration",
}
MODES: dict[Weights, Mode] = {"flow": "ode", "path": "sde"}
WEIGHTS: dict[Mode, Weights] = {mode: weights for weights, mode in MODES.items()}
HARMLESS_REPEATS = 0.02
"""The `scattered_repeats` of an import up to which its errors are right to 1%."""


class LevelSizes(Spec):
    """The size of each level of a polished flow."""

    channels: int = Field(ge=1, le=512)
    units: int = Field(ge=1, le=4096)
    times: int = Field(ge=1, le=64)
    """How many cosines in time its weights are made of."""


class Architecture(Spec):
    """The score network and the range of noise that it covers."""

    network: Network = "spectral"
    variable: Variable = "field"
    channels: int = Field(default=6, ge=1, le=256)
    """Filtered copies of the field that the spectral network reads and writes, or the UNet's finest width."""
    units: int = Field(default=16, ge=1, le=4096)
    """Width of the spectral network's site-wise layer."""
    preconditioning: PreconditioningName = "score"
    sigma_min: float = Field(gt=0)
    sigma_max: float = Field(gt=0)
    polished_from: float | None = Field(default=None, gt=0)
    """In format version 3, the σ at which the flow starts, if it has a polished copy of the network to itself."""
    levels: LevelSizes | None = None
    """Present if the flow is a polished one, by levels."""
    kappa: tuple[float, float] | None = None
    """The range of κ, if the model serves more than one."""


class TrainingRecord(Spec):
    """The outcome of training."""

    ess: float
    """Effective share of the draws, measured on `ess_draws` fresh ones."""
    ess_draws: int
    seconds: float
    updates: int
    """How many updates it made on its own lattice. With `seed` and `recipe`, that repeats this training."""
    seed: int
    stopped_by: StoppedBy
    loss: float
    recipe: Recipe
    init: AnyTheory | None = None
    """The theory of the model that it started from, if any."""
    kappa: tuple[float, float] | None = None
    """The range of κ, if the model serves more than one. `ess` is then the lowest at five points of it."""


class ModelHeader(Spec):
    """All of a model but its weights."""

    theory: AnyTheory
    architecture: Architecture
    training: TrainingRecord
    history: list[tuple[int, float, float]] = Field(default_factory=list)
    """The updates, the ESS and the loss at points along the training. It is empty in format version 3."""
    request: str | None = None
    """A digest of the settings and inputs that made it, by which `resume` knows its own work."""


class _TrajectoryRecord(Spec):
    """What warm-up chose, and how the trajectories after it went."""

    plain: bool
    chains: int
    thinning: int
    step_size: float
    trajectory_length: float
    clusters: bool
    """Whether a cluster update followed each trajectory."""
    warmup_trajectories: int
    """How many trajectories each chain ran in warm-up."""
    warmup_converged: bool
    trajectories: int
    """How many trajectories all chains together ran after warm-up."""
    acceptance: float
    divergences: int
    warmup_seconds: float
    seconds: float
    """Computing time, warm-up included."""


ErrorReached = Annotated[
    bool | None,
    Field(exclude_if=lambda value: value is None, description="Whether it has the errors that `until` asked for."),
]


class HmcRecord(_TrajectoryRecord):
    """A run of HMC."""

    method: Literal["hmc"] = "hmc"
    error_reached: ErrorReached = None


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
    """How many configurations were dropped from the start of each chain."""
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


class ProposalRecord(Spec):
    """Independent draws from any proposal, with weights whose mean is Z."""

    method: str
    log_weight_bias: float = 0.0
    """Bound on the bias of ln Z. For a flow it is found by step doubling, and it always includes rounding."""
    seconds: float
    error_reached: ErrorReached = None


class DrawRecord(ProposalRecord):
    """Draws from a diffusion model."""

    method: Literal["diffusion"] = "diffusion"
    model: str | None = None
    """The model's fingerprint. It is absent up to format version 4, where a seed gave every model the same noise."""
    weights: Weights
    solver: Solver
    schedule: ScheduleName
    grid: Grid
    eta: float | None = None
    steps: int
    converged: bool
    """Whether the bias came under its bound before the cap on steps."""
    observable_bias: float = 0.0
    """Bound on the integrator's bias of an observable, over its scatter from one configuration to the next."""
    has_controls: bool = False
    """Whether each draw is stored with functions of its noise, which serve as control variates."""


SamplerRecord = HmcRecord | MetropolisRecord | ImportRecord | ProposalRecord


def _tag_of(record: Any) -> str:
    method = record.get("method") if isinstance(record, dict) else getattr(record, "method", None)
    return method if method in ("hmc", "metropolis", "imported", "diffusion") else "proposal"


class EnsembleHeader(Spec):
    """All of an ensemble but its arrays."""

    theory: AnyTheory
    seed: int | None
    """Absent for an import."""
    sampler: Annotated[
        Annotated[HmcRecord, Tag("hmc")]
        | Annotated[MetropolisRecord, Tag("metropolis")]
        | Annotated[ImportRecord, Tag("imported")]
        | Annotated[DrawRecord, Tag("diffusion")]
        | Annotated[ProposalRecord, Tag("proposal")],
        Discriminator(_tag_of),
    ]
    request: str | None = None
    """A digest of the settings and inputs that made it, by which `resume` knows its own work."""

    @property
    def method(self) -> str:
        return self.sampler.method

    @property
    def has_controls(self) -> bool:
        return isinstance(self.sampler, DrawRecord) and self.sampler.has_controls
