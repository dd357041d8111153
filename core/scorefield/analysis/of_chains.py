"""The analysis of Markov chains: errors with autocorrelation, and the checks of equilibrium."""

import math

import numpy as np

from scorefield.analysis.chains import SHORTEST_SERIES, autocorrelation_time, chain_indices, mean_of, split_r_hat
from scorefield.analysis.findings import Findings
from scorefield.ensemble import MEASUREMENTS, Ensemble, Floats
from scorefield.specs.records import HmcRecord

LENGTH_IN_TAU = 50
WARMUP_IN_TAU = 10
LARGEST_R_HAT = 1.05
LARGEST_DIVERGENT_SHARE = 1e-3
_LONGER = "take more samples, or run HMC alone with more thinning"


def analyse_chains(ensemble: Ensemble, record: HmcRecord) -> Findings:
    """Chains are told apart by the number that each configuration carries, however they are interleaved."""
    findings, summary = Findings(), ensemble.summary
    indices = chain_indices(summary["chain"])
    shortest = min(map(len, indices))
    _check_divergences(findings, record)

    def by_chain(values: Floats) -> list[Floats]:
        return [values[chain] for chain in indices]

    if (invalid := np.flatnonzero(~np.isfinite(sum(summary[name] for name in MEASUREMENTS)))).size:
        findings.problems.append(f"Configuration {invalid[0]} has a measurement that is NaN or infinite: run again.")
        return findings
    if shortest < SHORTEST_SERIES:
        findings.problems.append(
            f"A chain has {shortest} configurations, too few to measure its autocorrelation: take more samples."
        )
        return findings
    monitored = {"|m|": by_chain(np.abs(summary["magnetization"])), "S": by_chain(summary["action_density"])}
    if constant := [name for name, series in monitored.items() if not all(map(np.ptp, series))]:
        findings.problems.append(f"{constant[0]} is constant along a chain, which has not moved: {_LONGER}.")
        return findings

    tau = max(map(autocorrelation_time, monitored.values()))
    r_hat = max(map(split_r_hat, monitored.values()))
    findings.effective_samples = len(ensemble) / (2 * tau)
    findings.diagnostics |= {"tau_int": tau, "r_hat": r_hat if math.isfinite(r_hat) else None}
    if shortest < (needed := math.ceil(LENGTH_IN_TAU * tau)):
        findings.problems.append(
            f"Chains of {shortest:,} configurations are too short for τ_int = {tau:.1f}, which needs at least "
            f"{needed:,} in each and {needed * len(indices):,} in all: {_LONGER}."
        )
    if not record.warmup_converged and record.warmup_trajectories < WARMUP_IN_TAU * tau * record.thinning:
        findings.problems.append(
            f"The chains had not settled after {record.warmup_trajectories:,} trajectories of warm-up: "
            + ("use accelerated HMC." if record.plain else "use a smaller lattice.")
        )
    if r_hat > LARGEST_R_HAT:
        findings.problems.append(
            f"The chains drift or disagree (split R̂ = {r_hat:.3f}, above {LARGEST_R_HAT}): {_LONGER}."
        )
    findings.measure(ensemble, lambda values: mean_of(by_chain(values)), independent=False, remedy=_LONGER)
    return findings


def _check_divergences(findings: Findings, record: HmcRecord) -> None:
    if record.divergences > LARGEST_DIVERGENT_SHARE * record.trajectories:
        findings.problems.append(
            f"{record.divergences:,} of {record.trajectories:,} trajectories diverged, so the tails may be missed: "
            "run more chains, with which warm-up finds a safer step size."
        )
