"""The symmetry φ → −φ, for other people's ensembles that do not show it."""

from dataclasses import replace

import numpy as np

from scorefield.analysis.averages import Averages
from scorefield.analysis.chains import SHORTEST_SERIES
from scorefield.analysis.findings import LARGEST_Z
from scorefield.analysis.of_chains import LENGTH_IN_TAU
from scorefield.ensemble import Ensemble


def with_both_signs(ensemble: Ensemble) -> Ensemble:
    """The ensemble itself if it visits both wells freely, and otherwise a copy with a random sign on each m.

    A local update seldom or never tunnels in the broken phase, and a flow can collapse onto one well. Every even
    observable is right all the same, but ⟨m⟩ and the histogram of m are not, and their errors do not show it. A random
    change of sign is an exact update, and the one that our own samplers make.
    """
    if ensemble.header.method != "imported" or not _is_lopsided(ensemble):
        return ensemble
    summary = ensemble.summary.copy()
    seed = np.frombuffer(summary["magnetization"][:SHORTEST_SERIES].astype("<f4").tobytes(), "<u4")
    summary["magnetization"] *= np.where(np.random.default_rng(seed).random(len(summary)) < 0.5, -1, 1)
    return replace(ensemble, summary=summary)


def _is_lopsided(ensemble: Ensemble) -> bool:
    """Whether ⟨m⟩ is clearly not 0, or the sign of m is too slow for its error to be known."""
    mean = Averages.of(ensemble.summary)
    if (shortest := min(map(len, mean.replicas))) < SHORTEST_SERIES:
        return False
    if not (measured := mean.measured(magnetization := mean(ensemble.summary["magnetization"]))).error:
        return False
    is_slow = not mean.independent and shortest < LENGTH_IN_TAU * max(magnetization.e_tauint.values())
    return is_slow or abs(measured.value) > LARGEST_Z * measured.error
