"""The checks of independent, weighted draws, and the free energy that their weights give."""

import math

from scorefield.analysis.averages import Averages
from scorefield.analysis.chains import SHORTEST_SERIES
from scorefield.analysis.checks import FEWEST_EFFECTIVE, Checks
from scorefield.analysis.controls import Controls, largest_offset
from scorefield.analysis.weights import effective_share, pareto_shape, tail_of, upper_width
from scorefield.ensemble import Ensemble, Floats
from scorefield.specs.records import DrawRecord
from scorefield.specs.results import Estimate, Measured

LARGEST_PARETO_SHAPE = 0.7
LARGEST_HARMLESS_TAIL = 1.5
"""Mean weight in the tail over the mean of all, below which a large k̂ only describes a ripple on equal weights."""
_LARGEST_ADVICE = 1000
_LARGEST_OFFSET = 6.0
_FEWEST_MISSED, _SHARE_OF_ERROR = 2, 0.25
BETTER_MODEL = "train for longer, or run a Markov chain from the model"


def check_draws(ensemble: Ensemble) -> Checks:
    record, samples, ess = ensemble.header.sampler, len(ensemble), effective_share(ensemble.summary["log_weight"])
    checks = Checks("take more samples" if ess > 0.5 else f"take more samples, {BETTER_MODEL}")
    if isinstance(record, DrawRecord) and not record.converged:
        checks.problems.append(
            f"The flow has not converged in {record.steps} steps, and may bias ln Z by {record.log_weight_bias:.1g}: "
            "leave `steps` to be chosen if you gave it, or else take fewer samples, train for longer, or use HMC."
        )
    if samples < SHORTEST_SERIES:
        checks.problems.append(f"{samples} draws are too few for an error: take more samples.")
    else:
        checks.effective_samples = ess * samples
    if checks.effective_samples >= FEWEST_EFFECTIVE and (controls := Controls.of(ensemble)):
        if (offset := largest_offset(ensemble.summary["controls"])) > _LARGEST_OFFSET:
            checks.problems.append(
                f"The noise of the draws is {offset:.1f}σ from its known mean, so they are not a fair sample: use them "
                "all, or choose among them by their numbers alone."
            )
        else:
            checks.controls, checks.diagnostics["controls"] = controls, controls.count
    return checks


def check_weights(checks: Checks, weights: Floats, independent_samples: float, remedy: str) -> None:
    """The second check rests on the bulk of the weights, and so judges all runs of one model alike.

    A stricter cut on the tail would do harm: it passes just the runs that have missed the tail, and err the most.
    """
    shape, width = pareto_shape(weights), upper_width(weights)
    tail_weight = float(tail_of(weights).mean() / weights.mean())
    checks.diagnostics |= {"pareto_k": shape, "tail_weight": tail_weight, "weight_width": width}
    if shape is not None and shape > LARGEST_PARETO_SHAPE and tail_weight > LARGEST_HARMLESS_TAIL:
        checks.problems.append(
            f"The weights have a heavy tail (Pareto k̂ = {shape:.2f}, above {LARGEST_PARETO_SHAPE}), so the samples "
            f"miss part of the theory: {remedy}."
        )
    # For log-normal weights of that width, an error is as well known as if it came from N·exp(−4σ²) equal ones.
    if FEWEST_EFFECTIVE <= independent_samples < (needed := FEWEST_EFFECTIVE * math.exp(4 * width**2)):
        factor = math.ceil(1.5 * needed / independent_samples)
        more = f"take {factor} times the samples, or else " if factor <= _LARGEST_ADVICE else ""
        checks.problems.append(
            f"The weights are too uneven to trust their errors (ln w has a width of {width:.2f}): {more}{remedy}."
        )


def missed_share(draws: Estimate, log_weights: Floats) -> float:
    """The share of the theory that the draws miss, if that matters, from ln w of configurations of the theory itself.

    A region where w exceeds N⟨w⟩ has less than one of N draws, whatever its weight. Without it, an observable is off by
    about that weight times its scatter.
    """
    log_z = -draws.theory.volume * draws.numbers["free_energy_density"].value
    missed = int((log_weights > log_z + math.log(draws.samples)).sum())
    harmless = _SHARE_OF_ERROR / math.sqrt(draws.equivalent_samples or draws.effective_samples)
    return missed / len(log_weights) if missed >= max(_FEWEST_MISSED, harmless * len(log_weights)) else 0.0


def free_energy_density(ensemble: Ensemble, mean: Averages, bias: float) -> Measured:
    """f = −ln⟨w⟩/V. For a nearly perfect model, the integrator and rounding are all of its error."""
    log_weights, volume = ensemble.summary["log_weight"], ensemble.header.theory.volume
    statistical = mean.fluctuations(mean.weights - 1).std(ddof=1) / math.sqrt(len(log_weights))
    log_z = log_weights.max() + math.log(mean.mean_weight / mean.weights.max())
    return Measured(value=-log_z / volume, error=math.hypot(statistical, bias) / volume)
