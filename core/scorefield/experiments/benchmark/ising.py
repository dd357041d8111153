"""Categorical diffusion, trained on chains of the critical Ising model and held against chains that it never saw."""

import math
import time
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor, nn

from scorefield.analysis.averages import Averages
from scorefield.analysis.estimates import z_score
from scorefield.calls import run_hmc
from scorefield.categorical import CategoricalDiffusion, TokenPerceptron, fit
from scorefield.ensemble import INDEPENDENT, Ensemble, summarise
from scorefield.experiments.benchmark.metrics import timed
from scorefield.experiments.benchmark.tables import Cell, combinations, mean, table
from scorefield.files.ensemble_file import read_configurations
from scorefield.parts.learning import perceptron
from scorefield.runtime import derive_seed, seeded_generator
from scorefield.specs.benchmark import Case, CaseResult, Figures
from scorefield.specs.records import EnsembleHeader, ProposalRecord
from scorefield.specs.results import Measured
from scorefield.theories.phi4 import Theory

_KAPPA = 0.22
_EXAMPLES, _DRAWS = 20_000, 2048
_UPDATES, _BATCH_SIZE, _LEARNING_RATE = 4000, 32, 5e-3
_PERCEPTRON_WIDTH, _LOCAL_WIDTH, _REACH = 256, 48, 2
_SQUARES = 2
_SCORED = {"action_density": "S/V", "abs_magnetization": "⟨∣m∣⟩", "binder_cumulant": "U"}

CASES = combinations(extent=(4, 8, 16), network=("perceptron", "local"), steps=(32, 128))


class LocalNetwork(nn.Module):
    """One perceptron for every site of a plane. It sees the spins nearby, sums over wider squares, and the noise."""

    def __init__(self, generator: torch.Generator) -> None:
        """`generator` is on the CPU."""
        super().__init__()
        steps = range(-_REACH, _REACH + 1)
        self._shifts = [(down, across) for down in steps for across in steps if down or across]
        self.layers = perceptron(len(self._shifts) + _SQUARES + 3, _LOCAL_WIDTH, 2, 0.1, generator, gain=math.sqrt(6))

    def forward(self, encoded: Tensor, noise: Tensor) -> Tensor:
        spins = encoded[..., 1]
        nearby = [spins.roll(shift, (1, 2)) for shift in self._shifts]
        sums = [spins]
        for step in (3**level for level in range(_SQUARES)):
            rows = sums[-1] + sums[-1].roll(step, 1) + sums[-1].roll(-step, 1)
            sums.append(rows + rows.roll(step, 2) + rows.roll(-step, 2))
        # In strong noise only sums of many spins say anything, and they count as they are, not as means.
        total = spins.sum((1, 2))
        overall = [each[:, None, None].expand_as(spins) for each in (total.tanh(), total.asinh(), noise)]
        logits: Tensor = self.layers(torch.stack([*nearby, *(each.asinh() for each in sums[1:]), *overall], -1))
        return logits


def run(case: Case, seed: int, device: torch.device) -> Figures:
    """The draws have no weights, so their error is a bias, which no number of them removes."""
    theory = Theory(shape=(case["extent"],) * 2, kappa=_KAPPA, lambda_=math.inf)
    model, training_seconds = _trained(theory, case["network"], seed, device)
    generator = seeded_generator(seed, "draws", device)
    tokens, seconds = timed(
        lambda: torch.cat([model.sample(_DRAWS // 16, theory.shape, generator, case["steps"]) for _ in range(16)])
    )
    summary = summarise(theory, (2 * tokens - 1).numpy(force=True).astype(np.float32))
    summary["chain"] = INDEPENDENT
    record = ProposalRecord(method="categorical", seconds=seconds)
    drawn = _scored(Ensemble(EnsembleHeader(theory=theory, seed=seed, sampler=record), summary))
    reference = _scored(run_hmc(theory, _EXAMPLES, seed=derive_seed(seed, "reference"), device=device))
    figures = {"training_seconds": training_seconds, "draws_per_second": _DRAWS / seconds}
    for name in _SCORED:
        figures[f"{name}_error"] = drawn[name].value / reference[name].value - 1
        figures[f"{name}_z"] = z_score(drawn[name], reference[name])
    return figures


def _scored(ensemble: Ensemble) -> dict[str, Measured]:
    averages = Averages.of(ensemble)
    found = averages.theory.observables(averages.expectation)
    return {name: averages.measured(found[name]) for name in _SCORED}


@lru_cache(1)
def _trained(theory: Theory, network_name: str, seed: int, device: torch.device) -> tuple[CategoricalDiffusion, float]:
    """The model, and the seconds that its chains and its training took."""
    started, weights = time.perf_counter(), seeded_generator(seed, "weights")
    with TemporaryDirectory() as folder:
        chains = run_hmc(theory, _EXAMPLES, seed=seed, device=device, out=Path(folder, "chains.h5"))
        tokens = torch.from_numpy(read_configurations(chains)["field"] > 0).long().to(device)
    network: nn.Module = (
        LocalNetwork(weights)
        if network_name == "local"
        else TokenPerceptron(theory.shape, 2, _PERCEPTRON_WIDTH, weights)
    ).to(device)
    model, generator = (
        CategoricalDiffusion(network, classes=2, schedule="cosine"),
        seeded_generator(seed, "fit", device),
    )
    choices: Case = {"updates": _UPDATES, "batch_size": _BATCH_SIZE, "learning_rate": _LEARNING_RATE, "anneal": True}
    fit(network, model.loss, tokens, generator, **choices)
    return model, time.perf_counter() - started


def summary(results: list[CaseResult]) -> list[str]:
    columns: dict[str, Cell] = {}
    for name, symbol in _SCORED.items():
        columns |= {symbol: mean(f"{name}_error", "+.1%"), f"z of {symbol}": mean(f"{name}_z", "+.1f")}
    columns |= {"Training s": mean("training_seconds", ".0f"), "Draws/s": mean("draws_per_second", ",.0f")}
    title = f"Relative errors of {_DRAWS:,} draws at κ = {_KAPPA}, against {_EXAMPLES:,} of other chains."
    return [table(title, results, ("extent", "network", "steps"), columns)]
