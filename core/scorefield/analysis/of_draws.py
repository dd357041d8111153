"""The analysis of independent, weighted draws: reweighting, the free energy, and the checks of the weights."""

import math

from scorefield.analysis.chains import SHORTEST_SERIES, mean_of
from scorefield.analysis.findings import Findings
from scorefield.analysis.weights import effective_share, pareto_shape, relative_weights, tail_of
from scorefield.ensemble import Ensemble, Floats
from scorefield.specs.records import DrawRecord
from scorefield.specs.results import Measured

LARGEST_PARETO_SHAPE = 0.7
LARGEST_HARMLESS_TAIL = 1.5
"""Mean weight in the tail over the mean of all, below which a large k̂ only describes a ripple on equal weights."""
_BETTER_MODEL = "train for longer, or use HMC"


def analyse_draws(ensemble: Ensemble, record: DrawRecord) -> Findings:
    """⟨O⟩ = Σ wO / Σ w, and f = −ln⟨w⟩/V."""
    log_weights, samples = ensemble.summary["log_weight"], len(ensemble)
    weights, ess = relative_weights(log_weights), effective_share(log_weights)
    findings = Findings(effective_samples=ess * samples)
    if not record.converged:
        findings.problems.append(
            f"The flow has not converged in {record.steps} steps, and may bias ln Z by {record.log_weight_bias:.1g}: "
            f"leave `steps` to be chosen if you gave it, or else take fewer samples, {_BETTER_MODEL}."
        )
    if samples < SHORTEST_SERIES:
        findings.problems.append(f"{samples} draws are too few for an error: take more samples.")
        return findings

    _check_tail(findings, weights)
    normalisation = mean_of([weights])
    findings.measure(
        ensemble,
        lambda values: mean_of([weights * values]) / normalisation,
        independent=True,
        remedy="take more samples" if ess > 0.5 else f"take more samples, {_BETTER_MODEL}",
    )

    volume, mean_weight = ensemble.header.theory.volume, weights.mean()
    statistical = weights.std(ddof=1) / mean_weight / math.sqrt(samples)
    findings.values["free_energy_density"] = Measured(
        value=-(log_weights.max() + math.log(mean_weight)) / volume,
        # For a nearly perfect model, the integrator and rounding are all of the error.
        error=math.hypot(statistical, record.log_weight_bias) / volume,
    )
    return findings


def _check_tail(findings: Findings, weights: Floats) -> None:
    shape = pareto_shape(weights)
    tail_weight = float(tail_of(weights).mean() / weights.mean())
    findings.diagnostics |= {"pareto_k": shape, "tail_weight": tail_weight}
    if shape is not None and shape > LARGEST_PARETO_SHAPE and tail_weight > LARGEST_HARMLESS_TAIL:
        findings.problems.append(
            f"The weights have a heavy tail (Pareto k̂ = {shape:.2f}, above {LARGEST_PARETO_SHAPE}), so the model "
            f"misses part of the theory: {_BETTER_MODEL}."
        )
