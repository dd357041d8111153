"""The time of a draw against the lattice's size, and memory against the number of draws. Prints Markdown."""

import math
import time

import psutil
import typer

import scorefield
from benchmarks.peers.outcome import critical

EXTENTS = (8, 16, 32, 64, 128)
STEPS = 24
SITES = 2**19
ROUNDS = 5


def seconds_per_draw(model: scorefield.Model) -> float:
    """Between the first batch and the last, which leaves out the pilot."""
    ends, sizes = [], []

    def note(batch: scorefield.Batch) -> None:
        ends.append(time.perf_counter())
        sizes.append(len(batch))

    samples = max(SITES // model.theory.volume, 16 * model.diffusion.flow_batch_size)
    scorefield.sample(model, samples, steps=STEPS, seed=1, on_batch=note)
    return (ends[-1] - ends[0]) / sum(sizes[1:])


def peak_megabytes(model: scorefield.Model, samples: int) -> float:
    seen, process = [], psutil.Process()
    scorefield.sample(model, samples, steps=STEPS, seed=1, on_batch=lambda _: seen.append(process.memory_info().rss))
    return max(seen) / 1e6


def main(device: str | None = None) -> None:
    """The sizes take turns, and each keeps its best round. A step costs the same however little a model is trained."""
    models = [scorefield.train(critical(extent), updates=2, seed=1, device=device) for extent in EXTENTS]
    rounds = [[seconds_per_draw(model) for model in models] for _ in range(ROUNDS)]
    print(f"| L | Time of a draw in {STEPS} steps | Over V log₂ V |\n| --- | --- | --- |")
    for extent, seconds in zip(EXTENTS, map(min, zip(*rounds, strict=True)), strict=True):
        print(f"| {extent} | {1e3 * seconds:.3f} ms | {1e9 * seconds / (extent**2 * math.log2(extent**2)):.0f} ns |")
    few, many = (peak_megabytes(models[EXTENTS.index(16)], samples) for samples in (10_000, 100_000))
    print(f"\nAt 16² the host's memory peaks at {few:.0f} MB for 10,000 draws, and at {many:.0f} MB for 100,000.")


if __name__ == "__main__":
    typer.run(main)
