"""The library's calls that compute. Each makes the settings of one kind of work, and carries it out in this process."""

from collections.abc import Callable, Mapping, Sequence
from inspect import cleandoc, signature
from textwrap import fill
from types import MappingProxyType
from typing import Any, TypeVar, cast

from scorefield.ensemble import Ensemble
from scorefield.files.atomic import FilePath
from scorefield.models.model import Model
from scorefield.runs.kinds import KINDS
from scorefield.runs.local import execute
from scorefield.runs.plans import OnBatch
from scorefield.runtime import Device
from scorefield.samplers.proposal import Proposal
from scorefield.specs.parts import Grid, ScheduleName, Solver
from scorefield.specs.records import Weights
from scorefield.specs.results import Estimate, OnProgress, Study
from scorefield.specs.scan import Scan, ScanMethod
from scorefield.specs.settings import DEFAULT_ERROR, DEFAULT_SAMPLES, Observable
from scorefield.theories.base import LatticeTheory

Call = TypeVar("Call", bound=Callable[..., Any])

_NONE: Mapping[Any, float] = MappingProxyType({})
_BESIDE_THE_SETTINGS = {
    "model": "A model, the path of its file, or a `Proposal` of your own.",
    "ensemble": "The data of a `d-` target: an ensemble that has a file, or that file's path.",
    "init": "A model to start from, or its path: best one of a smaller lattice or a nearby theory.",
    "device": "`cpu`, `cuda` or `cuda:N`. By default that of a given model, or else CUDA if there is one.",
    "out": "Where to keep the result. While the work runs, checkpoints are kept beside it.",
    "overwrite": "Whether files that are already there may be replaced.",
    "resume": "Go on from what the same call has left at `out`, finished or not. With nothing there, it starts.",
    "on_progress": "A function that gets a `Progress` a few times a second.",
    "on_batch": "A function that gets each `Batch` of configurations, so that they need neither memory nor disk.",
}
_RAISES = """

Raises:
    pydantic.ValidationError: If a setting is impossible.
    InputError: If a file or the device cannot be used, or the work would not fit into memory or onto the disk.
    NumericalError: If training or a model's flow diverges.

Example:"""


def _documented(name: str) -> Callable[[Call], Call]:
    """Add to a call's docstring its errors, and its arguments as the settings of that kind describe them."""

    def document(call: Call) -> Call:
        known = {each: field.description for each, field in KINDS[name].settings.model_fields.items()}
        known |= _BESIDE_THE_SETTINGS | {"theory": "The `Theory` or `CustomTheory`."}
        arguments = [
            fill(f"{each}: {known[each]}", 116, initial_indent=" " * 4, subsequent_indent=" " * 8)
            for each in signature(call).parameters
            if each in known
        ]
        text = cleandoc(call.__doc__ or "").replace("\n\nExample:", _RAISES)
        call.__doc__ = text.replace("Returns:", "\n".join(["Args:", *arguments, "", "Returns:"]))
        return call

    return document


def _call(name: str, arguments: dict[str, Any]) -> Any:
    given = arguments | arguments.get("choices", {})
    beside = {each: given.pop(each) for each in _BESIDE_THE_SETTINGS if each in arguments}
    given.pop("choices", None)
    return execute(KINDS[name], KINDS[name].settings(**given), **beside)


@_documented("study")
def run_study(
    theory: LatticeTheory,
    samples: int = DEFAULT_SAMPLES,
    *,
    until: Mapping[Observable, float] = _NONE,
    updates: int | None = None,
    max_seconds: float | None = None,
    ensemble: Ensemble | FilePath | None = None,
    init: Model | FilePath | None = None,
    seed: int | None = None,
    device: Device = None,
    out: FilePath | None = None,
    overwrite: bool = False,
    resume: bool = False,
    on_progress: OnProgress | None = None,
    **choices: Any,
) -> Study:
    """Train, sample, run HMC and compare. `out` is a folder, for the model, the ensembles, the result and plots.

    `choices` are those of `train`, and `sample`'s `weights`, `steps`, `solver`, `grid` and `eta`.

    Returns:
        Each sampler's estimate, their differences, and whether all checks passed.

    Example:
        >>> study = scorefield.run_study(theory, 2000, updates=50, seed=1)
        >>> study.reliable, abs(study.z["binder_cumulant"]) < 4
        (True, True)
    """
    return cast(Study, _call("study", locals()))


@_documented("train")
def train(
    theory: LatticeTheory,
    *,
    kappa: tuple[float, float] | None = None,
    updates: int | None = None,
    max_seconds: float | None = None,
    ensemble: Ensemble | FilePath | None = None,
    init: Model | FilePath | None = None,
    seed: int | None = None,
    device: Device = None,
    out: FilePath | None = None,
    overwrite: bool = False,
    resume: bool = False,
    on_progress: OnProgress | None = None,
    **choices: Any,
) -> Model:
    """Train a diffusion sampler, by default from the action alone. `out` is a safetensors file.

    `choices` are `preset`, `network`, `target` and the other fields of `scorefield.specs.recipe.Recipe`.

    Returns:
        The best model that the training has passed through. Its `training` has its ESS.

    Example:
        >>> scorefield.train(theory, updates=50, seed=1).training.updates
        50
    """
    return cast(Model, _call("train", locals()))


@_documented("sample")
def sample(
    model: Model | Proposal | FilePath,
    samples: int = DEFAULT_SAMPLES,
    *,
    until: Mapping[Observable, float] = _NONE,
    kappa: float | None = None,
    weights: Weights | None = None,
    steps: int | None = None,
    solver: Solver | None = None,
    grid: Grid | None = None,
    schedule: ScheduleName | None = None,
    eta: float | None = None,
    seed: int | None = None,
    device: Device = None,
    out: FilePath | None = None,
    overwrite: bool = False,
    resume: bool = False,
    on_progress: OnProgress | None = None,
    on_batch: OnBatch | None = None,
) -> Ensemble:
    """Draw weighted configurations from a model. `out` is an HDF5 file; without it, fields are measured and dropped.

    Returns:
        Independent draws, which follow the theory only with their weights. `estimate` turns them into observables.

    Example:
        >>> draws = scorefield.sample("model.safetensors", 1000, seed=1)
        >>> draws.summary["log_weight"].shape
        (1000,)
    """
    return cast(Ensemble, _call("sample", locals()))


@_documented("hmc")
def run_hmc(
    theory: LatticeTheory,
    samples: int = DEFAULT_SAMPLES,
    *,
    until: Mapping[Observable, float] = _NONE,
    plain: bool = False,
    chains: int | None = None,
    thinning: int | None = None,
    seed: int | None = None,
    device: Device = None,
    out: FilePath | None = None,
    overwrite: bool = False,
    resume: bool = False,
    on_progress: OnProgress | None = None,
    on_batch: OnBatch | None = None,
) -> Ensemble:
    """Make a reference ensemble by self-tuning HMC. `out` is an HDF5 file; without it, fields are measured and dropped.

    Returns:
        Interleaved Markov chains. `estimate` turns them into observables.

    Example:
        >>> scorefield.run_hmc(theory, 1000, chains=4, seed=1).summary["chain"][:6].tolist()
        [0, 1, 2, 3, 0, 1]
    """
    return cast(Ensemble, _call("hmc", locals()))


@_documented("chain")
def run_chain(
    model: Model | Proposal | FilePath,
    samples: int = DEFAULT_SAMPLES,
    *,
    kappa: float | None = None,
    hmc: bool = True,
    chains: int | None = None,
    steps: int | None = None,
    seed: int | None = None,
    device: Device = None,
    out: FilePath | None = None,
    overwrite: bool = False,
    resume: bool = False,
    on_progress: OnProgress | None = None,
    on_batch: OnBatch | None = None,
) -> Ensemble:
    """Make unweighted configurations by independence Metropolis on a model's draws. `out` is an HDF5 file.

    Returns:
        Interleaved Markov chains. `estimate` turns them into observables.

    Example:
        >>> scorefield.run_chain("model.safetensors", 40, seed=1).header.method
        'metropolis'
    """
    return cast(Ensemble, _call("chain", locals()))


@_documented("free_energy")
def free_energy(
    theory: LatticeTheory,
    error: float = DEFAULT_ERROR,
    *,
    seed: int | None = None,
    device: Device = None,
    out: FilePath | None = None,
    overwrite: bool = False,
    resume: bool = False,
    on_progress: OnProgress | None = None,
) -> Estimate:
    """Find the free energy by thermodynamic integration with HMC, from κ = 0. `out` is a JSON file.

    Returns:
        An estimate whose one observable is `free_energy_density`, −ln Z/V.

    Example:
        >>> sites = scorefield.Theory(shape=(4, 4), kappa=0, lambda_=0)
        >>> print(scorefield.free_energy(sites).observables["free_energy_density"])
        -0.57236494(10)
    """
    return cast(Estimate, _call("free_energy", locals()))


@_documented("scan")
def run_scan(
    sizes: Sequence[int],
    kappa: tuple[float, float],
    lambda_: float,
    samples: int = DEFAULT_SAMPLES,
    *,
    external_field: float = 0.0,
    terms: Mapping[int, float] = _NONE,
    components: int = 1,
    method: ScanMethod = "hmc",
    dimensions: int = 2,
    points: int | None = None,
    updates: int | None = None,
    max_seconds: float | None = None,
    seed: int | None = None,
    device: Device = None,
    out: FilePath | None = None,
    overwrite: bool = False,
    resume: bool = False,
    on_progress: OnProgress | None = None,
) -> Scan:
    """Find curves over a range of κ for each size, and their Binder crossings. Budgets are those of each step.

    `out` is a folder, for every ensemble and model, and for the result as JSON, CSV and a plot. With `resume`, the
    sizes are added to those of a finished scan there.

    Returns:
        The curves, their crossings, and whether all checks passed.

    Example:
        >>> scan = scorefield.run_scan([4], (0.26, 0.265), 0.022, 2000, seed=1)
        >>> scan.reliable, len(scan.kappa)
        (True, 41)
    """
    return cast(Scan, _call("scan", locals()))
