"""The balance between the two vacua, for other people's ensembles and samplers that do not show it."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from scorefield.analysis.averages import Averages
from scorefield.analysis.chains import SHORTEST_SERIES
from scorefield.analysis.checks import LARGEST_Z, Checks
from scorefield.analysis.of_chains import LENGTH_IN_TAU
from scorefield.analysis.weights import relative_weights
from scorefield.ensemble import Ensemble

if TYPE_CHECKING:
    from pyerrors import Obs


def with_both_vacua(ensemble: Ensemble) -> Ensemble:
    """A copy of a lopsided ensemble in which both vacua have their right weights. Any reweighting must come first.

    A local update seldom or never tunnels in the broken phase, and a flow can collapse onto one vacuum. Then ⟨m⟩ and
    the histogram of m are wrong, and their errors do not show it. In a symmetric theory each m gets a random sign,
    which is an exact update. In any other, only the configurations on the fuller side of the mirror count, and each
    stands for itself and its image, with the weight 1 + e^(−ΔS) of the two.
    """
    theory, summary = ensemble.header.theory, ensemble.summary.copy()
    if theory.is_symmetric:
        seed = np.frombuffer(summary["magnetization"][:SHORTEST_SERIES].astype("<f4").tobytes(), "<u4")
        summary["magnetization"] *= np.where(np.random.default_rng(seed).random(len(summary)) < 0.5, -1, 1)
    else:
        sides = np.sign(summary["magnetization"] - theory.mirror)
        is_kept = sides == np.copysign(1, relative_weights(summary["log_weight"]) @ sides)
        summary["log_weight"] += np.where(
            is_kept, np.logaddexp(0, -theory.volume * summary["reflection_cost"]), -np.inf
        )
    return replace(ensemble, summary=summary)


def is_lopsided(ensemble: Ensemble) -> bool:
    """Whether reflections would clearly move an import's m one way more than the other, or it is too slow to tell."""
    if ensemble.header.method != "imported":
        return False
    mean = Averages.of(ensemble)
    if (shortest := min(map(len, mean.replicas))) < SHORTEST_SERIES:
        return False
    if not (measured := mean.measured(flux := _flux(mean))).error:
        return False
    is_slow = not mean.independent and shortest < LENGTH_IN_TAU * max(flux.e_tauint.values())
    return is_slow or abs(measured.value) > LARGEST_Z * measured.error


def check_balance(checks: Checks, ensemble: Ensemble) -> None:
    """A user's sampler may have collapsed onto one vacuum, which no other check sees, and which shifts ln Z."""
    mean = Averages.of(ensemble)
    balances = map(
        mean.measured, [_flux(mean), *(mean(mean.summary[each]) for each in mean.theory.balanced_measurements)]
    )
    if (z := max((abs(each.value) / each.error for each in balances if each.error), default=0)) > LARGEST_Z:
        checks.problems.append(
            f"The draws favour one side or direction of m by {z:.1f}σ, so they miss part of the theory: give the "
            "sampler the symmetry of the action, or run a Markov chain from it."
        )


def _flux(mean: Averages) -> "Obs":
    """How far reflections would move m. In equilibrium that is 0."""
    shares = mean.image_shares if mean.images else 0.5
    return mean(shares * (mean.summary["magnetization"] - mean.theory.mirror))
