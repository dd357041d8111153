"""The checks of Markov chains: that they are in equilibrium, and long against their memory."""

import math

import numpy as np

from scorefield.analysis.chains import SHORTEST_SERIES, autocorrelation_time, chain_indices, split_r_hat
from scorefield.analysis.checks import Checks
from scorefield.ensemble import Ensemble, Floats
from scorefield.specs.records import HmcRecord, MetropolisRecord, SamplerRecord

LENGTH_IN_TAU = 50
WARMUP_IN_TAU = 10
LARGEST_R_HAT = 1.05
LARGEST_DIVERGENT_SHARE = 1e-3
_ERRORS_OF_AN_ECHO = 7
_LEAST_LIKENESS = 0.25


def check_chains(ensemble: Ensemble) -> Checks:
    """Chains are told apart by the number that each configuration carries, however they are interleaved."""
    theory, record, summary = ensemble.header.theory, ensemble.header.sampler, ensemble.summary
    checks, indices = Checks(_remedy(record)), chain_indices(summary["chain"])
    shortest = min(map(len, indices))

    def by_chain(values: Floats) -> list[Floats]:
        return [values[chain] for chain in indices]

    if (invalid := np.flatnonzero(~np.isfinite(sum(summary[name] for name in theory.measurements)))).size:
        checks.problems.append(f"Configuration {invalid[0]} has a measurement that is NaN or infinite: run again.")
        return checks
    if shortest < SHORTEST_SERIES:
        checks.problems.append(
            f"A chain has {shortest} configurations, too few to measure its autocorrelation: take more samples."
        )
        return checks
    size = np.abs(theory.mean_field(summary) - theory.mirror)
    monitored = {"|m|": by_chain(size), "S": by_chain(summary["action_density"])}
    if "action_density" in theory.constants:
        del monitored["S"]
    has_moved = any if theory.is_discrete else all  # deep in the ordered phase, spins may rest throughout one chain
    if constant := [name for name, series in monitored.items() if not has_moved(map(np.ptp, series))]:
        where = "in every chain, as no spin has turned" if theory.is_discrete else "along a chain, which has not moved"
        checks.problems.append(f"{constant[0]} is constant {where}: {checks.remedy}.")
        return checks

    tau = max(map(autocorrelation_time, monitored.values()))
    r_hat = max(map(split_r_hat, monitored.values()))
    checks.effective_samples = len(ensemble) / (2 * tau)
    checks.diagnostics |= {"tau_int": tau, "r_hat": r_hat if math.isfinite(r_hat) else None}
    if shortest < (needed := math.ceil(LENGTH_IN_TAU * tau)):
        checks.problems.append(
            f"Chains of {shortest:,} configurations are too short for τ_int = {tau:.1f}, which needs at least "
            f"{needed:,} in each and {needed * len(indices):,} in all: {checks.remedy}."
        )
    if r_hat > LARGEST_R_HAT:
        checks.problems.append(
            f"The chains drift or disagree (split R̂ = {r_hat:.3f}, above {LARGEST_R_HAT}): {checks.remedy}."
        )
    if isinstance(record, HmcRecord | MetropolisRecord):
        _check_run(checks, record, tau)
    else:
        tables = (np.stack([chain[:shortest] for chain in series]) for series in monitored.values())
        signs = (_sign_of_other_chains(table, tau, theory.is_discrete) for table in tables if np.ptp(table))
        if cause := next(filter(None, signs), None):
            checks.problems.append(
                f"{cause}, and errors would come out too small: check the number of chains and the sample axis."
            )
    return checks


def _remedy(record: SamplerRecord) -> str:
    if isinstance(record, HmcRecord):
        return "take more samples, or run HMC alone with more thinning"
    if isinstance(record, MetropolisRecord):
        return "take more samples" if record.hmc else "let the chain alternate with HMC, or train for longer"
    return "take longer chains, and discard their start if it is not in equilibrium"


def _check_run(checks: Checks, record: HmcRecord | MetropolisRecord, tau: float) -> None:
    if record.divergences > LARGEST_DIVERGENT_SHARE * record.trajectories:
        checks.problems.append(
            f"{record.divergences:,} of {record.trajectories:,} trajectories diverged, so the tails may be missed: "
            "run more chains, with which warm-up finds a safer step size."
        )
    if not record.warmup_converged and record.warmup_trajectories < WARMUP_IN_TAU * tau * record.thinning:
        checks.problems.append(
            f"The chains had not settled after {record.warmup_trajectories:,} trajectories of warm-up: "
            + ("use accelerated HMC." if record.plain else "use a smaller lattice.")
        )
    if isinstance(record, MetropolisRecord) and not record.converged:
        checks.problems.append(
            f"The flow has not converged in {record.steps} steps, where ln q forward and backward differ by "
            f"{record.log_density_mismatch:.1g}: leave `steps` to be chosen if you gave it, or else use HMC."
        )


def _sign_of_other_chains(table: Floats, tau: float, is_discrete: bool) -> str | None:
    """A sign, in values (chains, length), that chains were told apart wrongly: their memory then still shows.

    With too few, the autocorrelation jumps up at a lag. With too many, or across the wrong axis, they move together.
    Where a discrete field seldom changes, a few of its changes may lie equally far apart by chance.
    """
    (count, length), scaled = table.shape, (table - table.mean()) / table.std()
    correlation = np.fft.irfft(np.square(np.abs(np.fft.rfft(scaled, 2 * length))).sum(0))[1 : length // 2] / table.size
    noise = max(math.sqrt(4 * tau / table.size), float(np.square(scaled).max()) / table.size if is_discrete else 0)
    if (jumps := np.diff(np.abs(correlation))).max() > _ERRORS_OF_AN_ECHO * noise:
        return f"Configurations {jumps.argmax() + 2} apart are more alike than nearer ones, as in interleaved chains"
    steps = np.diff(scaled)  # whose memory is so short that their variance is known to √(3/length)
    if count * steps.mean(0).var() / steps.var() - 1 > max(_LEAST_LIKENESS, 5 * math.sqrt(3 / length)):
        return "The chains move together, as if they were parts of fewer"
    return None
