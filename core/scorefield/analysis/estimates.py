"""An estimate from an ensemble, and a study from two estimates."""

import math

from scorefield.analysis.averages import Averages
from scorefield.analysis.findings import LARGEST_Z, Findings
from scorefield.analysis.identities import check_identities
from scorefield.analysis.observables import curves
from scorefield.analysis.of_chains import check_chains
from scorefield.analysis.of_draws import BETTER_MODEL, check_draws, check_weights, free_energy_density
from scorefield.analysis.reweighting import Reweighting, reweighted
from scorefield.analysis.symmetry import with_both_signs
from scorefield.analysis.weights import effective_share
from scorefield.ensemble import INDEPENDENT, Ensemble
from scorefield.specs.records import HARMLESS_REPEATS, DrawRecord, ImportRecord, TrainingRecord
from scorefield.specs.results import Estimate, Measured, Study


def estimate(ensemble: Ensemble, *, reweight_to: float | None = None, with_curves: bool = True) -> Estimate:
    """Observables with errors, if the ensemble passes every check; otherwise the problems and `unchecked` numbers.

    `reweight_to` is a nearby κ to give them at. The curves take most of the time.
    """
    header, symmetric = ensemble.header, with_both_signs(ensemble)
    findings, target = check_ensemble(symmetric), reweighted(symmetric, reweight_to)
    drawn = None
    if symmetric is not ensemble:
        findings.diagnostics["signs_randomised"] = True
    if findings.effective_samples:
        _check_overlap(findings, ensemble, target.header.theory.kappa)
        findings.measure(target, mean := check_target(findings, target, is_reweighted=reweight_to is not None))
        if isinstance(header.sampler, DrawRecord):  # other weights have no known normalisation
            findings.values["free_energy_density"] = free_energy_density(target, header.sampler.log_weight_bias)
        drawn = curves(target.summary, mean) if with_curves else None
    reliable = not findings.problems
    return Estimate(
        theory=target.header.theory,
        method=header.method,
        seed=header.seed,
        samples=len(ensemble),
        effective_samples=round(findings.effective_samples),
        ess=findings.effective_samples / len(ensemble),
        reliable=reliable,
        problems=findings.problems,
        diagnostics=findings.diagnostics | header.sampler.model_dump(exclude={"method"}),
        observables=findings.values if reliable else {},
        unchecked={} if reliable else findings.values,
        curves=drawn if reliable else None,
        unchecked_curves=None if reliable else drawn,
    )


def check_ensemble(ensemble: Ensemble) -> Findings:
    """The checks of how an ensemble was sampled, which hold whichever κ it is then reweighted to."""
    findings = check_draws(ensemble) if ensemble.summary["chain"][0] == INDEPENDENT else check_chains(ensemble)
    if isinstance(record := ensemble.header.sampler, ImportRecord) and record.scattered_repeats > HARMLESS_REPEATS:
        findings.problems.append(
            "Configurations repeat at scattered places, so errors would come out too small. For resampled draws, give "
            "the original ones with their weights; for interleaved chains, their number; for shuffled ones, the order."
        )
    if findings.effective_samples:
        check_identities(findings, ensemble)
    return findings


def check_target(findings: Findings, target: Ensemble, is_reweighted: bool) -> Averages:
    """Add to what `check_ensemble` found the checks at the κ of `target`, and give the averages there."""
    mean, share = Averages.of(target.summary), effective_share(target.summary["log_weight"])
    unweighted = len(target) if mean.independent else findings.effective_samples
    findings.effective_samples = share * unweighted
    if mean.independent or share < 1:
        check_weights(findings, mean.weights, unweighted, "sample nearer to that κ" if is_reweighted else BETTER_MODEL)
    findings.check_coverage(target, mean)
    return mean


def _check_overlap(findings: Findings, ensemble: Ensemble, kappa: float) -> None:
    reweighting, own = Reweighting(ensemble), ensemble.header.theory.kappa
    lowest, highest = reweighting.supported_range()
    findings.diagnostics |= {"lowest_kappa": lowest, "highest_kappa": highest}
    if kappa != own:
        findings.diagnostics |= {"reweighted_from": own, "overlap": reweighting.overlap(kappa)}
    if not lowest <= kappa <= highest:
        findings.problems.append(
            f"The ensemble at κ = {own} overlaps too little with κ = {kappa}, and supports only {lowest:.6g} to "
            f"{highest:.6g}: sample nearer to it."
        )


def z_score(first: Measured, second: Measured) -> float:
    """The difference of two independent measurements, in units of their combined error."""
    return (first.value - second.value) / math.hypot(first.error, second.error)


def compare(training: TrainingRecord, diffusion: Estimate, hmc: Estimate, ess_from_hmc: float | None) -> Study:
    """A study is reliable if both of its sides are, and they agree on every observable."""
    z = {name: z_score(value, hmc.numbers[name]) for name, value in diffusion.numbers.items() if name in hmc.numbers}
    problems = [f"Diffusion: {problem}" for problem in diffusion.problems]
    problems += [f"HMC: {problem}" for problem in hmc.problems]
    if apart := [f"{name} ({abs(score):.1f}σ)" for name, score in z.items() if abs(score) > LARGEST_Z]:
        problems.append(f"The samplers disagree on {', '.join(apart)}: train for longer, and take more samples.")
    return Study(
        training=training,
        diffusion=diffusion,
        hmc=hmc,
        z=z,
        ess_from_hmc=ess_from_hmc,
        reliable=not problems,
        problems=problems,
    )
