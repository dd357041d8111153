"""The runs. Each leaves one JSON file when it ends, and is skipped if that is there."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from pydantic import BaseModel

from scorefield.analysis.estimates import estimate
from scorefield.analysis.weights import effective_share, relative_weights
from scorefield.checkpoint import encode_checkpoint, read_checkpoint
from scorefield.diffusion.matching import data_variance
from scorefield.diffusion.model import Model
from scorefield.diffusion.score import architecture_for
from scorefield.diffusion.target import score_target
from scorefield.diffusion.training import Training
from scorefield.ensemble import Ensemble, Floats
from scorefield.errors import NumericalError
from scorefield.files.atomic import atomic_path
from scorefield.files.ensemble_file import read_configurations
from scorefield.paper.plan import Plan, Point, Trial
from scorefield.physics.action import Action
from scorefield.runtime import derive_seed, seeded_generator, threads_for
from scorefield.specs.recipe import Recipe, Target
from scorefield.specs.records import TrainingRecord
from scorefield.specs.results import Estimate, Measured
from scorefield.specs.settings import SampleSettings, TrainSettings
from scorefield.tasks import free_energy, run_hmc, sample

BIN_EDGES = np.linspace(-3, 3, 61)
_SNAPSHOTS = 15
_SECONDS_BETWEEN_CHECKPOINTS = 30
_MOST_FLOW_STEPS = 128
_PATH_STEPS = 128
"""Of path weights, which are exact however rough the model still is."""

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
            action, generator = Action(point.theory, torch.device("cpu")), seeded_generator(seed, "noise")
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
        checkpoint = self._folder / f"{trial}.checkpoint"

        def run(seed: int) -> Outcome:
            outcome = Outcome()
            try:
                model = self._train(trial, seed, checkpoint, outcome.snapshots)
                outcome.training, ensemble = model.training, self._draw(model, self.plan.draws(trial), seed)
                outcome.estimate, outcome.ess = (
                    estimate(ensemble, with_curves=False),
                    _ess(ensemble.summary["log_weight"], seed),
                )
            except NumericalError as error:
                outcome.diverged = str(error)
            return outcome

        outcome = self._once(str(trial), Outcome, run)
        checkpoint.unlink(missing_ok=True)
        return outcome

    def _train(self, trial: Trial, seed: int, checkpoint: Path, snapshots: list[Snapshot]) -> Model:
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
        if checkpoint.exists():
            state = read_checkpoint(checkpoint, self._device)
            training.restore(state["training"])
            snapshots.extend(map(Snapshot.model_validate, state["snapshots"] if training.progress.completed else []))

        rounds = np.geomspace(1, max(1, updates // settings.updates_per_round), _SNAPSHOTS).round()
        watched = set(rounds * settings.updates_per_round) if trial in self.plan.watched else set()
        due = time.monotonic() + _SECONDS_BETWEEN_CHECKPOINTS
        with threads_for(training.sites_per_update):
            while not training.done:
                training.advance()
                if (completed := training.progress.completed) in watched:
                    snapshots.append(self._snapshot(training.model_so_far(), completed // settings.updates_per_round))
                if time.monotonic() > due:
                    state = {"training": training.state(), "snapshots": [each.model_dump() for each in snapshots]}
                    _write(checkpoint, encode_checkpoint(state))
                    due = time.monotonic() + _SECONDS_BETWEEN_CHECKPOINTS
            return training.finish()

    def _snapshot(self, model: Model, number: int) -> Snapshot:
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
    """With a bootstrap error."""
    generator = np.random.default_rng(seed)
    resampled = [effective_share(generator.choice(log_weights, len(log_weights))) for _ in range(200)]
    return Measured(value=effective_share(log_weights), error=float(np.std(resampled)))
