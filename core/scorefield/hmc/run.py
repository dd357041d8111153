"""An HMC run as an iteration: warm-up, then batches of configurations."""

import time

import numpy as np
import torch

from scorefield.ensemble import Batch
from scorefield.hmc.kernel import Chains, Outcome
from scorefield.hmc.warmup import Warmup, initial_chains, initial_kernel
from scorefield.memory import check_fits
from scorefield.physics.action import Action
from scorefield.physics.batches import chain_batch
from scorefield.runtime import (
    State,
    derive_seed,
    full_precision,
    generator_state,
    restore_generator,
    seeded_generator,
    threads_for,
)
from scorefield.specs.records import EnsembleHeader, HmcRecord
from scorefield.specs.results import Progress
from scorefield.specs.settings import HmcSettings

_SITES_PER_BATCH = {"cpu": 2**17, "cuda": 2**22}
_SHORTEST_CHAIN = 200
"""Stored configurations in a chain, where `samples` allows: four times what the checks ask at τ_int = 1."""
_FEWEST_CHAINS = 4
_MOST_CHAINS = 1024
_MOST_THINNING = 256


class HmcRun:
    """Call `advance` until `done`. Configurations come interleaved: one from each chain in turn."""

    _BYTES_PER_SITE = 56
    """Of each chain, at the peak of a trajectory or of storing its end."""

    def __init__(self, settings: HmcSettings, device: torch.device) -> None:
        self.theory, self.samples = settings.theory, settings.samples
        self._settings = settings
        self.action = Action(settings.theory, device)
        # Runs that differ in any setting must share no noise, or their results would be correlated.
        seed = derive_seed(settings.seed, settings.model_dump_json(include=set(HmcSettings.model_fields)))
        self._generator = seeded_generator(seed, "hmc", device)
        self._jitter = np.random.default_rng(derive_seed(seed, "jitter"))

        fitting = min(_SITES_PER_BATCH[device.type] // self.theory.volume, _MOST_CHAINS)
        wanted = max(_FEWEST_CHAINS, min(fitting, self.samples // _SHORTEST_CHAIN))
        self._chain_count = settings.chains or min(wanted, self.samples)
        # Tuning is steadier with more chains, and on a small lattice they cost nothing.
        warming = max(self._chain_count, _FEWEST_CHAINS, min(fitting, 16))
        work = f"running {warming:,} chains of {self.theory.volume:,} sites"
        check_fits(self._BYTES_PER_SITE * warming * self.theory.volume, device, work, "run fewer chains")
        with full_precision():
            self._chains = initial_chains(self.action, warming, self._generator)
        self._warmup = Warmup(initial_kernel(self.action, settings.plain), accelerate=not settings.plain)

        self._stored = 0
        self._trajectories = 0
        self._accepted = torch.zeros((), dtype=torch.float64, device=device)
        self._divergences = torch.zeros((), dtype=torch.int64, device=device)
        self._seconds = self._warmup_seconds = 0.0

    @property
    def done(self) -> bool:
        return self._stored == self.samples

    @full_precision()
    def advance(self) -> Batch | None:
        """Run one trajectory in every chain, and give the configurations if they are due to be stored."""
        started = time.perf_counter()
        if self._warmup.done:
            batch = self._produce()
        else:
            batch = None
            self._warm_up()
            self._warmup_seconds += time.perf_counter() - started
        self._seconds += time.perf_counter() - started
        return batch

    @property
    def modes(self) -> torch.Tensor:
        """Of each chain's latest configuration, (chains, *shape)."""
        return self._chains.modes

    @property
    def progress(self) -> Progress:
        if not self._warmup.done:
            return Progress(stage="warm-up", completed=self._warmup.trajectories)
        return Progress(stage="hmc", completed=self._stored, total=self.samples)

    def state(self) -> State:
        return {
            "chains": self._chains,
            "warmup": self._warmup.state(),
            "generator": generator_state(self._generator),
            "jitter": self._jitter.bit_generator.state,
            "counts": [self._chain_count, self._stored, self._trajectories, self._accepted, self._divergences],
            "seconds": [self._seconds, self._warmup_seconds],
        }

    def restore(self, state: State) -> None:
        """Go on from the `state` of a run with the same settings. It keeps its number of chains on any device."""
        self._chains = Chains(*state["chains"])
        self._warmup.restore(state["warmup"])
        restore_generator(self._generator, state["generator"])
        self._jitter.bit_generator.state = state["jitter"]
        self._chain_count, self._stored, self._trajectories, self._accepted, self._divergences = state["counts"]
        self._seconds, self._warmup_seconds = state["seconds"]

    @property
    def header(self) -> EnsembleHeader:
        """How the ensemble was made, once the run is done."""
        trajectories = self._trajectories * self._chain_count
        record = HmcRecord(
            plain=self._settings.plain,
            chains=self._chain_count,
            thinning=self._thinning,
            step_size=self._warmup.kernel.step_size,
            trajectory_length=self._warmup.kernel.length,
            clusters=bool(self._warmup.kernel.clusters),
            warmup_trajectories=self._warmup.trajectories,
            warmup_converged=self._warmup.converged,
            trajectories=trajectories,
            acceptance=float(self._accepted) / max(1, trajectories),
            divergences=int(self._divergences),
            warmup_seconds=self._warmup_seconds,
            seconds=self._seconds,
        )
        return EnsembleHeader(theory=self.theory, seed=self._settings.seed, sampler=record)

    @property
    def _thinning(self) -> int:
        """About τ_int, which leaves τ_int ≈ 1 in what is stored; more where chains have to be short."""
        shortfall = min(4.0, max(1.0, _SHORTEST_CHAIN * self._chain_count / self.samples))
        wanted = round(self._warmup.autocorrelation_time * shortfall)
        return self._settings.thinning or min(max(1, wanted), _MOST_THINNING)

    def _trajectory(self) -> Outcome:
        self._chains, outcome = self._warmup.kernel(self._chains, self._jitter.random(), self._generator)
        return outcome

    def _warm_up(self) -> None:
        outcome = self._trajectory()
        with threads_for(1):
            self._warmup.observe(self._chains, outcome)
        if self._warmup.done:
            self._chains = Chains(*(values[: self._chain_count] for values in self._chains))

    def _produce(self) -> Batch | None:
        outcome = self._trajectory()
        self._trajectories += 1
        self._accepted += outcome.acceptance.sum()
        self._divergences += outcome.divergent.sum()
        return None if self._trajectories % self._thinning else self._store()

    def _store(self) -> Batch:
        with threads_for(1):  # torch's other threads would go on spinning, on the cores that are needed next
            fields = self.action.lattice.transform(self._chains.modes[: self.samples - self._stored])
        self._stored += len(fields)
        return chain_batch(self.theory, fields)
