"""blackjax's HMC with jittered lengths, at the chains, integrator, step size and length that a search finds best."""

import math
import time

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from blackjax.mcmc import hmc as blackjax_hmc
from blackjax.mcmc import integrators

from benchmarks.peers.in_jax import Compiler, action, measure
from benchmarks.peers.outcome import Outcome, critical, worst_z
from scorefield import Measured
from scorefield.analysis.chains import autocorrelation_time

INTEGRATORS = {"velocity_verlet": 0.75, "mclachlan": 0.85}
"""And the acceptance that each is tuned to."""
LENGTHS_OVER_EXTENT = (0.13, 0.2, 0.3, 0.45, 0.65)
TRAJECTORIES = 20
"""In one compiled call."""


class Chains:
    """Jitted chains that go on from where they are. All share each trajectory's length, so none waits for another."""

    def __init__(self, extent: int, count: int, integrator: str, seed: int, compiler: Compiler) -> None:
        theory, kernel = critical(extent), blackjax_hmc.build_kernel(getattr(integrators, integrator))

        def log_density(flat):
            return -action(theory, flat.reshape(theory.shape))

        def advance(states, key, step_size, length):
            def trajectory(states, key):
                jitter, *keys = jax.random.split(key, 1 + count)
                steps = jnp.ceil(length / step_size * jax.random.uniform(jitter, minval=0.5, maxval=1.5)).astype(int)
                states, info = jax.vmap(
                    lambda key, state: kernel(key, state, log_density, step_size, jnp.ones(theory.volume), steps)
                )(jnp.stack(keys), states)
                return states, (info.acceptance_rate, measure(theory, states.position.reshape(-1, *theory.shape)))

            return jax.lax.scan(trajectory, states, jax.random.split(key, TRAJECTORIES))

        self._key, start = jax.random.split(jax.random.key(seed))
        fields = 0.5 + 0.7 * jax.random.normal(start, (count, theory.volume))
        self._states = jax.vmap(lambda flat: blackjax.hmc.init(flat, log_density))(fields)
        self._advance = compiler(advance, self._states, self._key, 0.1, 1.0)

    def run(self, calls: int, step_size: float, length: float) -> tuple[float, dict[str, np.ndarray], float]:
        """The acceptance, each measurement as (chains, trajectories), and the seconds."""
        started, seen = time.perf_counter(), []
        for _ in range(calls):
            self._key, key = jax.random.split(self._key)
            self._states, values = jax.block_until_ready(self._advance(self._states, key, step_size, length))
            seen.append(values)
        seconds = time.perf_counter() - started
        acceptance, series = jax.tree.map(lambda *parts: np.concatenate(parts, dtype=float).T, *seen)
        return float(acceptance.mean()), series, seconds

    def tuned_step_size(self, target: float, length: float) -> float:
        step_size = 0.1
        for attempt in range(14):
            step_size *= math.exp(4 / (2 + attempt / 2) * (self.run(1, step_size, length)[0] - target))
        return step_size


def effective_samples(series: dict[str, np.ndarray]) -> float:
    """As scorefield counts them: by the worse τ_int of |m| and S."""
    worse = max(autocorrelation_time(list(series[name])) for name in ("abs_magnetization", "action_density"))
    return series["action_density"].size / (2 * worse)


def hmc(extent: int, samples: int, seed: int, counts: tuple[int, ...], trial_length: int) -> Outcome:
    """Trials of `trial_length` trajectories must be long against τ_int, or they favour short trajectories."""
    compiler, started, trials = Compiler(), time.perf_counter(), []

    def seconds_per_chain(count):
        chains = Chains(extent, count, "mclachlan", seed, compiler)
        return min(chains.run(1, 0.1, 2.0)[2] for _ in range(5)) / count

    count = min(counts, key=seconds_per_chain)
    for integrator, target in INTEGRATORS.items():
        chains = Chains(extent, count, integrator, seed, compiler)
        step_size = chains.tuned_step_size(target, extent * LENGTHS_OVER_EXTENT[1])
        for length in (extent * share for share in LENGTHS_OVER_EXTENT):
            _, series, seconds = chains.run(math.ceil(trial_length / TRAJECTORIES), step_size, length)
            trials.append((effective_samples(series) / seconds, integrator, step_size, length, chains))
    _, integrator, step_size, length, chains = max(trials, key=lambda trial: trial[0])
    preparing = time.perf_counter() - started - compiler.seconds

    _, series, seconds = chains.run(math.ceil(samples / count / TRAJECTORIES), step_size, length)
    found = {
        name: Measured(
            value=values.mean(), error=values.std() * math.sqrt(2 * autocorrelation_time(list(values)) / values.size)
        )
        for name, values in series.items()
    }
    settings = f"{count} chains, {integrator}, length {length:.1f} in steps of {step_size:.2f}"
    size, z = series["action_density"].size, worst_z(critical(extent), found)
    return Outcome(settings, compiler.seconds, preparing, seconds, size, effective_samples(series), z)
