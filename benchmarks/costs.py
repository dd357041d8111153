"""Diffusion against scorefield's own HMC, training included. Prints a Markdown table."""

import typer

import scorefield
from benchmarks.peers.outcome import critical, worst_z

CASES = (
    (critical(16), None, 20_000),
    (scorefield.Theory(shape=(16, 16), kappa=0.3307, lambda_=0.5), None, 20_000),
    (critical(32), None, 5000),
    (critical(64), 120, 2000),
)
"""A theory, the seconds of training if not the default, and the draws. HMC stores five times as many."""
COLUMNS = ("Theory", "Training", "ESS", "Effective/s", "HMC's warm-up", "HMC's effective/s", "Worst z", "Error of f")


def main(seed: int = 1, device: str | None = None) -> None:
    """Choosing the flow's steps counts as sampling."""
    print(f"| {' | '.join(COLUMNS)} |\n" + "| --- " * len(COLUMNS) + "|")
    for theory, seconds, samples in CASES:
        model = scorefield.train(theory, max_seconds=seconds, seed=seed, device=device)
        ensembles = (
            scorefield.sample(model, samples, seed=seed),
            scorefield.run_hmc(theory, 5 * samples, seed=seed, device=device),
        )
        (draws, chains), (flow, hmc) = map(scorefield.estimate, ensembles), (each.header.sampler for each in ensembles)
        if problems := draws.problems + chains.problems:
            raise SystemExit(f"At {theory}: {' '.join(problems)}")
        cells = [
            theory,
            f"{model.training.seconds:.0f} s",
            f"{draws.ess:.1%}",
            f"{draws.effective_samples / flow.seconds:,.0f}",
            f"{hmc.warmup_seconds:.1f} s",
            f"{chains.effective_samples / (hmc.seconds - hmc.warmup_seconds):,.0f}",
            f"{max(worst_z(theory, side.observables) for side in (draws, chains)):.1f}",
            f"{draws.observables['free_energy_density'].error:.0e}",
        ]
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


if __name__ == "__main__":
    typer.run(main)
