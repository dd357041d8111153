"""The runs. Each leaves one JSON file when it ends, and is skipped if that is there."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, cast

import numpy as np
import torch
from pydantic import BaseModel

from scorefield.actions.registry import action_of
from scorefield.analysis.estimates import estimate
from scorefield.analysis.weights import effective_share, relative_weights
from scorefield.calls import free_energy, run_hmc, sample
from scorefield.ensemble import Ensemble, Floats
from scorefield.errors import NumericalError
from scorefield.experiments.paper.plan import Plan, Point, Trial
from scorefield.files.atomic import atomic_path
from scorefield.files.ensemble_file import read_configurations
from scorefield.files.unfinished import Unfinished
from scorefield.models.matching import data_variance
from scorefield.models.model import Model
from scorefield.models.score import architecture_for
from scorefield.models.target import score_target
from scorefield.models.training import Training
from scorefield.runs.checkpoint import Checkpoint
from scorefield.runs.driver import Watcher, collect, drive
from scorefield.runtime import State, derive_seed, seeded_generator
from scorefield.specs.recipe import Recipe, Target
from scorefield.specs.records import TrainingRecord
from scorefield.specs.results import Estimate, Measured, Progress
from scorefield.specs.settings import SampleSettings, TrainSettings

BIN_EDGES = np.linspace(-3, 3, 61)
_SNAPSHOTS = 15
_MOST_FLOW_STEPS = 128
_PATH_STEPS = 128
"""The steps of path weights, which are exact however rough the model still is."""

Result = TypeVar("Result", bound=BaseModel)


class Reference(BaseModel):
    """What HMC says of a theory."""

    estimate: Estimate
    histogram: list[float]


class Variances(BaseModel):
    """Tr Cov of each target against the time t, in the paper's variables."""

    times: list[float]
    by_target: dict[Target, list[float]]


class Snapshot(BaseModel):
    """A model in the middle of its training, by fresh draws."""

    round: int
    ess: float
    raw: list[float]
    reweighted: list[float]


class Outcome(BaseModel):
    """How a trial went. One that diverged has only its cause and its snapshots until then."""

    snapshots: list[Snapshot] = []
    training: TrainingRecord | None = None
    estimate: Estimate | None = None
    ess: Measured | None = None
    diverged: str | None = None


@dataclass
class _WatchedTraining:
    """A training as a Run, which adds to `snapshots` after each of the `watched` numbers of updates."""

    training: Training
    watched: set[float]
    take_snapshot: Callable[[Model], Snapshot]
    snapshots: list[Snapshot]

    @property
    def done(self) -> bool:
        return self.training.done

    @property
    def progress(self) -> Progress:
        return self.training.progress

    def advance(self) -> None:
        self.training.advance()
        if self.progress.completed in self.watched:
            self.snapshots.append(self.take_snapshot(self.training.model_so_far()))

    def state(self) -> State:
        return {"training": self.training.state(), "snapshots": [each.model_dump() for each in self.snapshots]}

    def restore(self, state: State) -> None:
        self.training.restore(state["training"])
        self.snapshots.extend(map(Snapshot.model_validate, state["snapshots"]))

    def finish(self) -> Model:
        return self.training.finish()


class Runs:
    """The runs of one plan in one folder."""

    def __init__(self, plan: Plan, folder: Path, device: torch.device) -> None:
        self.plan, self._folder, self._device = plan, folder, device

    def reference(self, point: Point) -> Reference:
        def run(seed: int) -> Reference:
            samples, file = self.plan.scaled(100_000, least=200), self._ensemble_file(point)
            ensemble = run_hmc(point.theory, samples, seed=seed, device=self._device, out=file, overwrite=True)
            return Reference(estimate=estimate(ensemble, with_curves=False), histogram=_histogram(ensemble))

        return self._once(f"{point}-hmc", Reference, run)

    def integration(self, point: Point) -> Estimate:
        error = self.plan.integration_error(point)
        return self._once(
            f"{point}-integration",
            Estimate,
            lambda seed: free_energy(point.theory, error, seed=seed, device=self._device),
        )

    def variances(self, point: Point) -> Variances:
        def run(seed: int) -> Variances:
            action, generator = action_of(point.theory, torch.device("cpu")), seeded_generator(seed, "noise")
            fields = torch.from_numpy(read_configurations(self._ensemble_file(point), stop=20_000)["field"].copy())
            modes, noise = action.lattice.transform(fields), torch.randn(fields.shape, generator=generator)
            gradient, fisher = action.mode_gradient(modes), 1 / data_variance(fields, rounds_done=10**6)
            times, ends = np.linspace(0, 1, 41), architecture_for(action, Recipe(preset="paper"))

            def variance(target: Target, sigma: float) -> float:
                recipe, level = Recipe(target=target), torch.tensor(sigma, dtype=modes.dtype)
                scores = score_target(action, recipe, modes, gradient, noise, level, fisher, generator)
                return float(scores.var(0).sum() * (1 + sigma**2))

            sigmas = ends.sigma_min * (ends.sigma_max / ends.sigma_min) ** times
            targets: tuple[Target, ...] = ("d-dsi", "tsi", "cvsi")
            by_target = {target: [variance(target, sigma) for sigma in sigmas] for target in targets}
            return Variances(times=times.tolist(), by_target=by_target)

        return self._once(f"{point}-variances", Variances, run)

    def trial(self, trial: Trial) -> Outcome:
        workspace = Unfinished(self._folder / f"{trial}.unfinished", trial.point.theory)

        def run(seed: int) -> Outcome:
            outcome = Outcome()
            try:
                model = self._train(trial, seed, workspace, outcome.snapshots)
                outcome.training, ensemble = model.training, self._draw(model, self.plan.draws(trial), seed)
                outcome.estimate, outcome.ess = (
                    estimate(ensemble, with_curves=False),
                    _ess(ensemble.summary["log_weight"], seed),
                )
            except NumericalError as error:
                outcome.diverged = str(error)
            return outcome

        outcome = self._once(str(trial), Outcome, run)
        workspace.remove()
        return outcome

    def _train(self, trial: Trial, seed: int, workspace: Unfinished, snapshots: list[Snapshot]) -> Model:
        updates, data = self.plan.updates(trial), trial.target.startswith("d-")
        settings = TrainSettings(
            theory=trial.point.theory,
            preset="paper",
            network=trial.network,
            target=trial.target,
            updates=updates,
            seed=seed,
        )
        training = Training(settings, self._device, self._ensemble_file(trial.point) if data else None, select=False)
        rounds = np.geomspace(1, max(1, updates // settings.updates_per_round), _SNAPSHOTS).round()
        watched = set(rounds * settings.updates_per_round) if trial in self.plan.watched else set()
        run = _WatchedTraining(training, watched, self._snapshot, snapshots)
        (staging := workspace.folder / "staging").mkdir(parents=True, exist_ok=True)
        checkpoint = Checkpoint(workspace, staging, f"delete {workspace.folder}")
        checkpoint.restore(run, self._device)
        return cast(Model, collect(run, drive(run, Watcher(), checkpoint)))

    def _snapshot(self, model: Model) -> Snapshot:
        number = model.training.updates // model.training.recipe.updates_per_round
        seed = derive_seed(model.training.seed, str(number))
        ensemble = sample(model, self.plan.scaled(5000, least=50), weights="path", steps=_PATH_STEPS, seed=seed)
        log_weights = ensemble.summary["log_weight"]
        reweighted = _histogram(ensemble, relative_weights(log_weights))
        return Snapshot(round=number, ess=effective_share(log_weights), raw=_histogram(ensemble), reweighted=reweighted)

    def _draw(self, model: Model, draws: int, seed: int) -> Ensemble:
        """A poor model's flow can need hundreds of steps, where its paths are exact with few."""
        if model.diffusion.default_weights == "path":
            return sample(model, draws, seed=seed)
        with suppress(NumericalError):
            if model.step_control.choose(model.scheme(SampleSettings()), draws, most=_MOST_FLOW_STEPS).converged:
                return sample(model, draws, seed=seed)
        return sample(model, draws, weights="path", steps=_PATH_STEPS, seed=seed)

    def _ensemble_file(self, point: Point) -> Path:
        return self._folder / f"{point}-hmc.h5"

    def _once(self, name: str, kind: type[Result], run: Callable[[int], Result]) -> Result:
        file = self._folder / f"{name}.json"
        if not file.exists():
            _write(file, run(derive_seed(self.plan.seed, name)).model_dump_json(indent=2).encode())
        return kind.model_validate_json(file.read_bytes())


def _write(file: Path, content: bytes) -> None:
    with atomic_path(file, overwrite=True) as partial:
        partial.write_bytes(content)


def _histogram(ensemble: Ensemble, weights: Floats | None = None) -> list[float]:
    """The density of m, normalised with what falls outside the bins."""
    weights = np.ones(len(ensemble)) if weights is None else weights
    counts, _ = np.histogram(ensemble.summary["magnetization"], BIN_EDGES, weights=weights)
    return list(counts / weights.sum() / np.diff(BIN_EDGES))


def _ess(log_weights: Floats, seed: int) -> Measured:
    """The ESS, with a bootstrap error."""
    generator = np.random.default_rng(seed)
    resampled = [effective_share(generator.choice(log_weights, len(log_weights))) for _ in range(200)]
    return Measured(value=effective_share(log_weights), error=float(np.std(resampled)))
