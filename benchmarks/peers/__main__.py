"""Runs each contestant in turn, in a process of its own, on the same action and cores. Prints a Markdown table."""

import os
from typing import Annotated

import typer

from benchmarks.peers.isolation import apart

CONTESTS = {
    "flow": ("flow", "bijx", 16, 20_000, 4, {"seconds": 240}),
    "hmc-16": ("hmc", "blackjax", 16, 400_000, 1, {"counts": (16, 64, 256), "trial_length": 400}),
    "hmc-64": ("hmc", "blackjax", 64, 15_000, 2, {"counts": (8, 16), "trial_length": 600}),
}
"""The sampler, the peer, L, the samples, the least ratio that is promised, and what only the peer is told."""
COLUMNS = (
    "L",
    "Sampler",
    "Settings",
    "Compiling",
    "Preparing",
    "ESS",
    "Worst z",
    "Peak memory",
    "Effective/s",
    "Ratio",
)


def main(
    contest: Annotated[list[str] | None, typer.Option(help=f"Any of {', '.join(CONTESTS)}; by default all.")] = None,
    rounds: Annotated[int, typer.Option(help="The two take turns, and each keeps its best.")] = 2,
    seed: int = 1,
    device: Annotated[str, typer.Option(help="cpu, or cuda with JAX's CUDA plugin installed.")] = "cpu",
) -> None:
    """Exit with 1 if a ratio is below its floor, or if scorefield is over 4σ from the reference."""
    os.environ["JAX_PLATFORMS"] = device.partition(":")[0]
    print(f"| {' | '.join(COLUMNS)} |\n" + "| --- " * len(COLUMNS) + "|")
    misses = []
    for name in contest or CONTESTS:
        sampler, peer, extent, samples, floor, told = CONTESTS[name]
        shared = {"extent": extent, "samples": samples, "seed": seed}
        turns = [
            (apart(f"with_{peer}", sampler, **shared, **told), apart("ours", sampler, **shared, device=device))
            for _ in range(rounds)
        ]
        theirs, ours = (max(side, key=lambda turn: turn[0].rate) for side in zip(*turns, strict=True))
        for label, (outcome, megabytes) in ((peer, theirs), (f"scorefield {sampler}", ours)):
            cells = [
                extent,
                label,
                outcome.settings,
                f"{outcome.compile_seconds:.1f} s",
                f"{outcome.prepare_seconds:.1f} s",
                f"{outcome.effective_samples / outcome.samples:.1%}",
                f"{outcome.worst_z:.1f}",
                f"{megabytes:,.0f} MB",
                f"{outcome.rate:,.0f}",
                f"{outcome.rate / theirs[0].rate:.1f}×",
            ]
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)
        if ours[0].rate < floor * theirs[0].rate or ours[0].worst_z > 4:
            misses.append(name)
    if misses:
        raise SystemExit(f"Missed: {', '.join(misses)}.")


if __name__ == "__main__":
    typer.run(main)
