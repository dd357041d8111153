"""The benchmark's targets, its findings, and its stored results."""

import math

import pytest
import torch

import scorefield
from scorefield import InputError, NumericalError
from scorefield.experiments.benchmark import categorical, ising, lattice, learned, oracle
from scorefield.experiments.benchmark.metrics import excess_denoising_error, sliced_wasserstein, total_variation
from scorefield.experiments.benchmark.targets import target
from scorefield.specs.benchmark import CaseResult
from scorefield.specs.parts import Scheme
from tests.theories import CPU, normal


def test_the_phases_have_the_studys_cases():
    counts = [len({str(case) for case in phase.CASES}) for phase in (oracle, learned, categorical)]
    assert counts == [128, 78, 32]


@pytest.mark.parametrize(("name", "eigenvalues"), [("gaussian", [0.25, 1.75]), ("mixture", [4.25, 4.25])])
def test_a_targets_score_is_the_gradient_of_its_noised_density(name, eigenvalues):
    mixture, points = target(name, CPU), (3 * normal(20, 2)).requires_grad_()
    noised = torch.distributions.MultivariateNormal(mixture.centres, mixture.within + 0.49 * torch.eye(2).double())
    (expected,) = torch.autograd.grad(noised.log_prob(points[:, None]).logsumexp(1).sum(), points)
    torch.testing.assert_close(mixture.score(0.7, points), expected)
    draws = mixture.draw(100_000, torch.Generator().manual_seed(1))
    assert torch.linalg.eigvalsh(draws.T.cov()).tolist() == pytest.approx(eigenvalues, rel=0.02)


def test_the_metrics_on_known_differences():
    points, mixture = normal(100, 2), target("mixture", CPU)
    assert sliced_wasserstein(points, points.flip(0) + torch.tensor([3, 4])) == pytest.approx(5 / math.sqrt(2))
    assert total_variation(torch.tensor([0, 0, 0, 1]), torch.tensor([0.25, 0.25, 0.5])) == 0.5
    shifted = excess_denoising_error(lambda sigma, x: mixture.score(sigma, x) + 1 / sigma**2, mixture, 1)
    assert shifted == pytest.approx(1 / 4.25)


def test_coarse_ve_euler_has_a_covariance_error_that_second_order_removes(device):
    case = {"target": "mixture", "mode": "ode", "points": 32, "schedule": "ve"}
    euler, heun, adams = (
        oracle.run(case | {"solver": name}, 1, device) for name in ("euler", "heun", "adams-bashforth")
    )
    assert euler["covariance_error"] > 0.4
    assert max(heun["covariance_error"], adams["covariance_error"]) < 3 * euler["covariance_error_floor"]


def test_the_three_predictions_learn_the_same_model(device):
    case = {"schedule": "vp", "times": "uniform", "replica": 0}
    first, *others = (learned.run(case | {"prediction": name}, 1, device) for name in ("x0", "epsilon", "v"))
    mixture = target("mixture", device)
    assert first["excess_denoising_error"] < excess_denoising_error(lambda sigma, x: -x / (4.25 + sigma**2), mixture, 1)
    for figures in others:
        for name in ("sliced_wasserstein", "excess_denoising_error", "last_loss"):
            assert figures[name] == pytest.approx(first[name], rel=1e-3)


def test_categorical_diffusion_learns_the_ising_model_from_chains(monkeypatch):
    for name, value in {"_EXAMPLES": 2000, "_UPDATES": 200, "_DRAWS": 512}.items():
        monkeypatch.setattr(ising, name, value)
    case = {"extent": 4, "network": "local", "steps": 32}
    figures = ising.run(case, 1, CPU)
    # Independent spins would be off by 100% in the action, and by 77% in |m|.
    assert max(abs(figures[f"{name}_error"]) for name in ("action_density", "abs_magnetization")) < 0.25
    assert "| 4 | local | 32 |" in ising.summary([CaseResult(case=case, figures=figures)])[0]


def test_a_lattice_case_counts_only_within_the_bound_on_bias(model, monkeypatch):
    monkeypatch.setattr(lattice, "_trained", lambda *_: model)
    cases = [
        {"extent": 8, "schedule": "mixed", "grid": "log"} | choice
        for choice in (
            {"mode": "ode", "solver": "euler"},
            {"mode": "ode", "solver": "rk4"},
            {"mode": "sde", "solver": "ancestral"},
        )
    ]
    results = [CaseResult(case=case, figures=lattice.run(case, 1, CPU)) for case in cases]
    euler, rk4, path = (result.figures for result in lattice.with_rates(results))
    assert euler["effective_per_second"] == 0 < min(rk4["effective_per_second"], path["effective_per_second"])
    assert euler["bias"] > rk4["bias"]
    assert rk4["steps"] == model.step_control.choose(Scheme(solver="rk4", schedule="mixed", grid="log"), 10_000).count
    assert "Biased at 256 steps: euler/mixed/log." in lattice.summary(results)


@pytest.mark.parametrize("phase", ["oracle", "learned", "categorical"])
def test_a_resumed_phase_has_the_results_of_a_whole_one(phase, tmp_path, device):
    def figures(report):
        return [
            {name: value for name, value in each.figures.items() if "seconds" not in name} for each in report.results
        ]

    seed = scorefield.run_benchmark(phase, tmp_path, limit=1, device=device).seed
    resumed = scorefield.run_benchmark(phase, tmp_path, limit=1, resume=True, device=device)
    assert scorefield.load_benchmark(phase, tmp_path) == resumed
    assert scorefield.summarise_benchmark(resumed).startswith(f"2 of {resumed.cases} {phase} cases")
    assert figures(resumed) == figures(
        scorefield.run_benchmark(phase, tmp_path, limit=2, seed=seed, overwrite=True, device=device)
    )


def test_results_survive_refusals_and_a_failing_case(tmp_path, monkeypatch):
    kept = scorefield.run_benchmark("oracle", tmp_path, limit=1, seed=1)
    for options, reason in (
        ({}, "already holds results"),
        ({"resume": True, "seed": 2}, "run with seed 1"),
        ({"resume": True, "overwrite": True}, "choose one"),
        ({"limit": 0}, "at least 1"),
    ):
        with pytest.raises(InputError, match=reason):
            scorefield.run_benchmark("oracle", tmp_path, **options)
    monkeypatch.setattr(oracle, "run", lambda *_: {"covariance_error": math.nan})
    with pytest.raises(NumericalError, match="finite"):
        scorefield.run_benchmark("oracle", tmp_path, resume=True)
    assert scorefield.load_benchmark("oracle", tmp_path) == kept
    hollow = kept.model_copy(update={"phase": "learned", "results": [CaseResult(case=learned.CASES[0], figures={})]})
    with pytest.raises(InputError, match="lack the figure"):
        scorefield.summarise_benchmark(hollow)
    (tmp_path / "learned.json").write_text("{")
    for phase, reason in (("learned", "damaged"), ("lattice", "run the phase first")):
        with pytest.raises(InputError, match=reason):
            scorefield.load_benchmark(phase, tmp_path)
