"""scorefield with its defaults."""

import time

import scorefield
from benchmarks.peers.outcome import Outcome, critical
from benchmarks.reference import REFERENCE


def _outcome(
    ensemble: scorefield.Ensemble, settings: str, compiling: float, preparing: float, sampling: float
) -> Outcome:
    estimate = scorefield.estimate(ensemble, with_curves=False)
    if not estimate.reliable:
        raise SystemExit(" ".join(estimate.problems))
    z = max(map(abs, REFERENCE[estimate.theory].z_scores(estimate).values()))
    return Outcome(settings, compiling, preparing, sampling, len(ensemble), estimate.effective_samples, z)


def flow(extent: int, samples: int, seed: int, device: str) -> Outcome:
    """Choosing the steps counts as sampling. The shortest of trainings compiles all that a long one needs."""
    started = time.perf_counter()
    scorefield.train(critical(extent), updates=2, seed=seed, device=device)
    compiling = time.perf_counter() - started
    model = scorefield.train(critical(extent), seed=seed, device=device)
    ensemble = scorefield.sample(model, samples, seed=seed)
    record = ensemble.header.sampler
    return _outcome(ensemble, f"{record.steps} Adams steps", compiling, model.training.seconds, record.seconds)


def hmc(extent: int, samples: int, seed: int, device: str) -> Outcome:
    ensemble = scorefield.run_hmc(critical(extent), samples, seed=seed, device=device)
    record = ensemble.header.sampler
    settings = f"{record.chains} chains, thinning {record.thinning}"
    return _outcome(ensemble, settings, 0, record.warmup_seconds, record.seconds - record.warmup_seconds)
