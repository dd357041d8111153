"""A default study at each of the paper's nine points, against independent values. Prints a Markdown table."""

import typer

import scorefield
from benchmarks.reference import REFERENCE

LONGEST_TRAINING = 120
ESS_GOALS = {(16, 0.2705): 0.93, (16, 0.28): 0.85}
"""Where scorefield promises more than the paper, by L and κ."""


def main(samples: int = 50_000, seed: int = 1, device: str | None = None) -> None:
    """Exit with 1 if a point trains too long, misses its ESS, is unreliable, or is over 4σ from the reference."""
    print("| L | κ | Training | ESS | From HMC | Paper | Steps | Draws/s | f | Worst z, diffusion | Worst z, HMC |")
    print("| --- " * 11 + "|")
    misses = []
    for theory, point in REFERENCE.items():
        if point.paper_ess is None:
            continue
        study = scorefield.run_study(theory, samples, seed=seed, device=device)
        draws, extent = study.diffusion, theory.shape[0]
        worst = [max(map(abs, point.z_scores(side).values())) for side in (draws, study.hmc)]
        cells = [
            extent,
            theory.kappa,
            f"{study.training.seconds:.0f} s",
            f"{draws.ess:.2%}",
            f"{study.ess_from_hmc:.2%}",
            f"{point.paper_ess:.1%}",
            draws.diagnostics["steps"],
            f"{samples / float(draws.diagnostics['seconds'] or 0):,.0f}",
            draws.numbers["free_energy_density"],
            *(f"{z:.1f}" for z in worst),
        ]
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
        goal = ESS_GOALS.get((extent, theory.kappa), point.paper_ess)
        if study.training.seconds > LONGEST_TRAINING or draws.ess < goal or max(worst) > 4 or not study.reliable:
            misses.append(f"Missed at {theory}. {' '.join(study.problems)}")
    if misses:
        raise SystemExit("\n".join(misses))


if __name__ == "__main__":
    typer.run(main)
