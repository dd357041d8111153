"""Self-tuning HMC as a MarkovSampler."""

import numpy as np
import torch

from scorefield.actions.registry import action_of
from scorefield.memory import check_fits
from scorefield.runtime import (
    State,
    derive_seed,
    full_precision,
    generator_state,
    restore_generator,
    seeded_generator,
    threads_for,
)
from scorefield.samplers.hmc.transition import Chains
from scorefield.samplers.hmc.warmup import Warmup, initial_transition
from scorefield.specs.records import HmcRecord
from scorefield.specs.settings import HmcSettings

_SITES_PER_BATCH = {"cpu": 2**17, "cuda": 2**22}
SHORTEST_CHAIN = 200
"""Stored configurations in a chain, where `samples` allows: four times what the checks ask at τ_int = 1."""
_FEWEST_CHAINS = 4
_MOST_CHAINS = {"cpu": 1024, "cuda": 4096}
_MOST_THINNING = 256
_BYTES_PER_SITE = 56
"""What each chain takes at the peak of a trajectory, or of storing its end."""


class Hmc:
    """Each step is one trajectory in every chain or, for spins, one sweep and one cluster update.

    Attributes:
        chains: Their present state, which another exact update may replace between two steps.
        generator: The source of the chains' randomness, on their device.
    """

    def __init__(self, settings: HmcSettings, device: torch.device, bytes_per_site: int = _BYTES_PER_SITE) -> None:
        self._settings, self.action, volume = settings, action_of(settings.theory, device), settings.theory.field_size
        # Runs that differ in any setting must share no noise, or their results would be correlated.
        seed = derive_seed(settings.seed, settings.model_dump_json())
        self.generator = seeded_generator(seed, "hmc", device)
        self._jitter = np.random.default_rng(derive_seed(seed, "jitter"))

        fitting = min(_SITES_PER_BATCH[device.type] // volume, _MOST_CHAINS[device.type])
        wanted = max(_FEWEST_CHAINS, min(fitting, settings.samples // SHORTEST_CHAIN))
        self.chain_count = settings.chains or min(wanted, settings.samples)
        # Tuning is steadier with more chains, and on a small lattice they cost nothing.
        warming = max(self.chain_count, _FEWEST_CHAINS, min(fitting, 16))
        work = f"running {warming:,} chains of {volume:,} sites"
        check_fits(bytes_per_site * warming * volume, device, work, "run fewer chains")
        with full_precision():
            self.chains = Chains.at(self.action, self.action.initial_modes(warming, self.generator))
        self._warmup = Warmup(initial_transition(self.action, settings.plain), accelerate=not settings.plain)

        self._trajectories = 0
        self._accepted = torch.zeros((), dtype=torch.float64, device=device)
        self._divergences = torch.zeros((), dtype=torch.int64, device=device)

    @property
    def modes(self) -> torch.Tensor:
        return self.chains.modes

    @property
    def warm_up_steps(self) -> int | None:
        return None if self._warmup.done else self._warmup.trajectories

    @property
    def is_between_samples(self) -> bool:
        """Whether no trajectory has run since warm-up ended, or since configurations were last due."""
        return self._trajectories % self._thinning == 0

    def step(self) -> bool:
        self.chains, outcome = self._warmup.transition(self.chains, self._jitter.random(), self.generator)
        if self._warmup.done:
            self._trajectories += 1
            self._accepted += outcome.acceptance.sum()
            self._divergences += outcome.divergent.sum()
            return self.is_between_samples
        with threads_for(1):
            self._warmup.observe(self.chains, outcome)
        if self.warm_up_steps is None:
            self.chains = Chains(*(values[: self.chain_count] for values in self.chains))
        return False

    def record(self, seconds: float, warmup_seconds: float) -> HmcRecord:
        trajectories, transition = self._trajectories * self.chain_count, self._warmup.transition
        return HmcRecord(
            plain=self._settings.plain,
            chains=self.chain_count,
            thinning=self._thinning,
            step_size=transition.step_size,
            trajectory_length=transition.length,
            clusters=transition.clusters,
            warmup_trajectories=self._warmup.trajectories,
            warmup_converged=self._warmup.converged,
            trajectories=trajectories,
            acceptance=float(self._accepted) / max(1, trajectories),
            divergences=int(self._divergences),
            warmup_seconds=warmup_seconds,
            seconds=seconds,
        )

    def state(self) -> State:
        return {
            "chains": self.chains,
            "warmup": self._warmup.state(),
            "generator": generator_state(self.generator),
            "jitter": self._jitter.bit_generator.state,
            "counts": [self.chain_count, self._trajectories, self._accepted, self._divergences],
        }

    def restore(self, state: State) -> None:
        """The number of chains is kept, although another device would have chosen another."""
        self.chains = Chains(*state["chains"])
        self._warmup.restore(state["warmup"])
        restore_generator(self.generator, state["generator"])
        self._jitter.bit_generator.state = state["jitter"]
        self.chain_count, self._trajectories, self._accepted, self._divergences = state["counts"]

    @property
    def _thinning(self) -> int:
        """Thinning by about τ_int leaves τ_int ≈ 1 in what is stored. Chains that have to be short get more."""
        shortfall = min(4.0, max(1.0, SHORTEST_CHAIN * self.chain_count / self._settings.samples))
        wanted = round(self._warmup.autocorrelation_time * shortfall)
        return self._settings.thinning or min(max(1, wanted), _MOST_THINNING)
