"""A study by `--preset paper` at κ = 0.2705, with each kind of weights on its one model. Prints a Markdown table."""

import tempfile
from pathlib import Path

import typer

import scorefield
from benchmarks.reference import REFERENCE

GOALS = {4: (0.95, 10), 8: (0.85, 30)}
"""ESS, and minutes of training, by L."""


def main(extent: int = 4, samples: int = 2000, seed: int = 1, device: str | None = None) -> None:
    """Exit with 1 if training misses its ESS or its time, or a free energy is over 4σ from the reference."""
    theory = scorefield.Theory(shape=(extent, extent), kappa=0.2705, lambda_=0.022)
    with tempfile.TemporaryDirectory() as folder:
        study = scorefield.run_study(theory, samples, preset="paper", seed=seed, device=device, out=folder)
        model = scorefield.load_model(Path(folder, "model.safetensors"), device)
    others = [{"weights": "path", "steps": 8}] + ([{"solver": "rk4", "grid": "shifted-log"}] if extent == 4 else [])
    estimates = [study.diffusion]
    estimates += [scorefield.estimate(scorefield.sample(model, samples, seed=seed + 1, **each)) for each in others]

    print(f"L = {extent}: {study.training.seconds:.0f} s of training; ESS from HMC {study.ess_from_hmc:.1%}\n")
    print("| Weights | Steps | Draws/s | ESS | f | z of f | Worst z | Reliable |\n" + "| --- " * 8 + "|")
    scores = [REFERENCE[theory].z_scores(estimate) for estimate in estimates]
    for estimate, z in zip(estimates, scores, strict=True):
        cells = [
            estimate.diagnostics["weights"],
            estimate.diagnostics["steps"],
            f"{samples / float(estimate.diagnostics['seconds'] or 0):,.0f}",
            f"{estimate.ess:.1%}",
            estimate.numbers["free_energy_density"],
            f"{z['free_energy_density']:+.1f}",
            f"{max(map(abs, z.values())):.1f}",
            estimate.reliable,
        ]
        print("| " + " | ".join(map(str, cells)) + " |")
    ess, minutes = GOALS[extent]
    if study.diffusion.ess < ess or study.training.seconds > 60 * minutes or not study.reliable:
        raise SystemExit(f"Missed ESS {ess:.0%} within {minutes} minutes. {' '.join(study.problems)}")
    if max(abs(z["free_energy_density"]) for z in scores) > 4:
        raise SystemExit("A free energy is over 4σ from the reference.")


if __name__ == "__main__":
    typer.run(main)
