"""What default training, draws and HMC give on one device. Prints a Markdown table."""

import time
from typing import Annotated

import typer

import scorefield
from benchmarks.peers.outcome import critical
from benchmarks.reference import REFERENCE

COLUMNS = ("L", "Training", "ESS", "Samples", "Steps", "Effective draws/s", "With analysis", "HMC", "Worst z")


def main(
    extent: Annotated[list[int] | None, typer.Option(help="By default 16 and 64.")] = None,
    sites: Annotated[int, typer.Option(help="How many each sampler stores in all.")] = 2**28,
    seed: int = 1,
    device: str | None = None,
) -> None:
    """Exit with 1 if an estimate is unreliable, or over 4σ from the reference. Nothing pays for compiling."""
    print(f"| {' | '.join(COLUMNS)} |\n" + "| --- " * len(COLUMNS) + "|")
    scorefield.run_study(critical(4), 1000, updates=20, seed=seed, device=device)
    misses = []
    for theory in map(critical, extent or (16, 64)):
        model, samples = scorefield.train(theory, seed=seed, device=device), sites // theory.volume
        started = time.perf_counter()
        of_draws = scorefield.estimate(draws := scorefield.sample(model, samples, seed=seed))
        in_all = time.perf_counter() - started
        of_chains = scorefield.estimate(chains := scorefield.run_hmc(theory, samples, seed=seed, device=device))
        times = [
            (of_draws, draws.header.sampler.seconds),
            (of_draws, in_all),
            (of_chains, chains.header.sampler.seconds),
        ]
        worst = max(abs(z) for each in (of_draws, of_chains) for z in REFERENCE[theory].z_scores(each).values())
        cells = [theory.shape[0], f"{model.training.seconds:.0f} s", f"{of_draws.ess:.2%}", f"{samples:,}"]
        cells += [draws.header.sampler.steps, *(f"{each.effective_samples / seconds:,.0f}" for each, seconds in times)]
        print(f"| {' | '.join(map(str, cells))} | {worst:.1f} |", flush=True)
        if worst > 4 or not (of_draws.reliable and of_chains.reliable):
            misses.append(f"Missed at {theory}. {' '.join([*of_draws.problems, *of_chains.problems])}")
    if misses:
        raise SystemExit("\n".join(misses))


if __name__ == "__main__":
    typer.run(main)
