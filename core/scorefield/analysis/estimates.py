"""An estimate from an ensemble, and a study from two estimates."""

import math

from scorefield.analysis.findings import LARGEST_Z
from scorefield.analysis.of_chains import analyse_chains
from scorefield.analysis.of_draws import analyse_draws
from scorefield.ensemble import Ensemble
from scorefield.specs.records import HmcRecord, TrainingRecord
from scorefield.specs.results import Estimate, Measured, Study


def estimate(ensemble: Ensemble) -> Estimate:
    """Observables with errors, if the ensemble passes every check; otherwise the problems and `unchecked` numbers."""
    header, record = ensemble.header, ensemble.header.sampler
    findings = analyse_chains(ensemble, record) if isinstance(record, HmcRecord) else analyse_draws(ensemble, record)
    reliable = not findings.problems
    return Estimate(
        theory=header.theory,
        method=header.method,
        seed=header.seed,
        samples=len(ensemble),
        effective_samples=round(findings.effective_samples),
        ess=findings.effective_samples / len(ensemble),
        reliable=reliable,
        problems=findings.problems,
        diagnostics=findings.diagnostics | record.model_dump(exclude={"method"}),
        observables=findings.values if reliable else {},
        unchecked={} if reliable else findings.values,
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
