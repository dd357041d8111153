"""An estimate from an ensemble, and a comparison of two estimates."""

import math

import numpy as np

from scorefield.analysis.averages import Averages
from scorefield.analysis.checks import LARGEST_Z, Checks
from scorefield.analysis.identities import check_identities
from scorefield.analysis.observables import curves
from scorefield.analysis.of_chains import check_chains
from scorefield.analysis.of_draws import BETTER_MODEL, check_draws, check_weights, free_energy_density, missed_share
from scorefield.analysis.reweighting import Reweighting, reweighted
from scorefield.analysis.symmetry import check_balance, is_lopsided, with_both_vacua
from scorefield.analysis.weights import effective_share, effective_share_from_target
from scorefield.ensemble import INDEPENDENT, Ensemble, Floats
from scorefield.files.atomic import FilePath
from scorefield.files.ensemble_file import as_ensemble
from scorefield.specs.records import (
    HARMLESS_REPEATS,
    METHOD_NAMES,
    HmcRecord,
    ImportRecord,
    MetropolisRecord,
    ProposalRecord,
)
from scorefield.specs.results import Comparison, Estimate, Measured


def estimate(ensemble: Ensemble | FilePath, *, reweight_to: float | None = None, with_curves: bool = True) -> Estimate:
    """Estimate the observables with their errors, and check whether they can be trusted.

    Args:
        ensemble: An ensemble, or the path of its file.
        reweight_to: A nearby κ to give the observables at.
        with_curves: Whether to give the two-point function and the histogram of m, which take most of the time.

    Returns:
        The estimate. If a check fails, it is not `reliable`, its `problems` say why, and its numbers are `unchecked`.

    Raises:
        InputError: If the file cannot be read, or there is no theory at `reweight_to`.

    Example:
        >>> result = scorefield.estimate("hmc.h5")
        >>> result.reliable, 0.4 < result.observables["binder_cumulant"].value < 0.5
        (True, True)
    """
    return analyse(as_ensemble(ensemble), reweight_to, with_curves)[0]


def analyse(ensemble: Ensemble, reweight_to: float | None, with_curves: bool) -> tuple[Estimate, Averages | None]:
    """The estimate and, unless the ensemble is in no state to be measured, the averages behind its numbers."""
    header, checks, shifted = ensemble.header, check_ensemble(ensemble), reweighted(ensemble, reweight_to)
    mean = drawn = worth = None
    if is_lopsided(ensemble):
        ensemble, shifted = with_both_vacua(ensemble), with_both_vacua(shifted)
        checks.diagnostics["signs_randomised" if header.theory.is_symmetric else "vacua_reweighted"] = True
    if checks.effective_samples:
        _check_overlap(checks, ensemble, shifted.header.theory.coupling_value)
        checks.measure(mean := check_weighted(checks, shifted, is_reweighted=reweight_to is not None))
        if isinstance(header.sampler, ProposalRecord):  # other weights have no known normalisation
            checks.values["free_energy_density"] = free_energy_density(shifted, mean, header.sampler.log_weight_bias)
        worth = round(mean.worth(checks.values)) if mean.controls else None
        drawn = curves(mean) if with_curves else None
    reliable = not checks.problems
    result = Estimate(
        theory=shifted.header.theory,
        method=header.method,
        seed=header.seed,
        samples=len(ensemble),
        effective_samples=round(checks.effective_samples),
        ess=checks.effective_samples / len(ensemble),
        equivalent_samples=worth,
        reliable=reliable,
        problems=checks.problems,
        diagnostics=checks.diagnostics | header.sampler.model_dump(exclude={"method"}),
        observables=checks.values if reliable else {},
        unchecked={} if reliable else checks.values,
        curves=drawn if reliable else None,
        unchecked_curves=None if reliable else drawn,
    )
    return result, mean


def check_ensemble(ensemble: Ensemble) -> Checks:
    """The checks of how an ensemble was sampled, which hold whichever coupling it is then reweighted to."""
    checks = check_draws(ensemble) if ensemble.summary["chain"][0] == INDEPENDENT else check_chains(ensemble)
    if isinstance(record := ensemble.header.sampler, ImportRecord) and record.scattered_repeats > HARMLESS_REPEATS:
        checks.problems.append(
            "Configurations repeat at scattered places, so errors would come out too small. For resampled draws, give "
            "the original ones with their weights; for interleaved chains, their number; for shuffled ones, the order."
        )
    if checks.effective_samples:
        check_identities(checks, ensemble)
        if ensemble.header.method == "proposal":
            check_balance(checks, ensemble)
    return checks


def check_weighted(checks: Checks, ensemble: Ensemble, is_reweighted: bool) -> Averages:
    """Add to what `check_ensemble` found the checks that depend on the coupling, and give the averages."""
    mean, share = Averages.of(ensemble, checks.controls), effective_share(ensemble.summary["log_weight"])
    unweighted = len(ensemble) if mean.independent else checks.effective_samples
    checks.effective_samples = share * unweighted
    if mean.independent or share < 1:
        remedy = f"sample nearer to that {mean.theory.coupling.symbol}" if is_reweighted else BETTER_MODEL
        check_weights(checks, mean.weights, unweighted, remedy)
    has_tried_every_well = isinstance(ensemble.header.sampler, HmcRecord | MetropolisRecord)
    return checks.check_coverage(mean, has_tried_every_well)


def _check_overlap(checks: Checks, ensemble: Ensemble, value: float) -> None:
    reweighting, theory = Reweighting(ensemble), ensemble.header.theory
    (lowest, highest), (name, symbol), own = reweighting.supported_range(), theory.coupling, theory.coupling_value
    checks.diagnostics |= {f"lowest_{name}": lowest, f"highest_{name}": highest}
    if value != own:
        checks.diagnostics |= {"reweighted_from": own, "overlap": reweighting.overlap(value)}
    if not lowest <= value <= highest:
        checks.problems.append(
            f"The ensemble at {symbol} = {own} overlaps too little with {symbol} = {value}, and supports only "
            f"{lowest:.6g} to {highest:.6g}: sample nearer to it."
        )


def z_score(first: Measured, second: Measured) -> float:
    """The difference of two independent measurements, in units of their combined error."""
    return (first.value - second.value) / math.hypot(first.error, second.error)


def compare(draws: Estimate, hmc: Estimate, log_weights: Floats | None) -> Comparison:
    """It is reliable if both of its sides are, they agree on every observable, and the draws miss no region.

    `log_weights` are those that the sampler gives to some of HMC's configurations, if it gives them any.
    """
    z = {name: z_score(value, hmc.numbers[name]) for name, value in draws.numbers.items() if name in hmc.numbers}
    problems = [
        f"{METHOD_NAMES.get(side.method, side.method)}: {each}" for side in (draws, hmc) for each in side.problems
    ]
    if apart := [f"{name} ({abs(score):.1f}σ)" for name, score in z.items() if abs(score) > LARGEST_Z]:
        problems.append(f"The samplers disagree on {', '.join(apart)}: train for longer, and take more samples.")
    if log_weights is not None and draws.reliable and (missed := missed_share(draws, log_weights)):
        problems.append(f"The draws cannot reach {missed:.1%} of HMC's configurations: {BETTER_MODEL}.")
    is_covered = log_weights is not None and bool(np.isfinite(log_weights).all())
    ess = None if log_weights is None else effective_share_from_target(log_weights) if is_covered else 0.0
    return Comparison(draws=draws, hmc=hmc, z=z, ess_from_hmc=ess, reliable=not problems, problems=problems)
