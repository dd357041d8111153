"""The time and the memory of a draw against the lattice's size. Prints a Markdown table."""

import math
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil
import torch
import typer

import scorefield
from benchmarks.peers.outcome import critical
from scorefield.actions.registry import learned_action
from scorefield.models.score import Diffusion, copy_parameters
from scorefield.models.step_control import Steps
from scorefield.samplers.diffusion import DiffusionProposal
from scorefield.samplers.draws import DrawRun
from scorefield.specs.parts import Scheme
from scorefield.specs.settings import SampleSettings

EXTENTS = (8, 16, 32, 64, 128, 256, 512)
STEPS = Steps(count=24, bias=0.0, converged=True)
FEWEST_BATCHES, SECONDS = 3, 5


def resized(small: scorefield.Model, extent: int) -> scorefield.Model:
    """A step costs the same however poor a model is, so the weights of a small lattice serve untrained."""
    action = learned_action(critical(extent), small.device, "field")
    diffusion = Diffusion(action, small.diffusion.architecture, torch.Generator()).requires_grad_(False)
    for ours, theirs in diffusion.flow.counterparts(small.diffusion.flow):
        copy_parameters(theirs, ours)
    return scorefield.Model(small.header.model_copy(update={"theory": action.theory}), diffusion)


def cost(file: Path, extent: int, device: str | None) -> tuple[float, float]:
    """The seconds of a draw in the fastest batch, and the growth of the host's memory over the draws of a batch."""
    scorefield.sample(small := scorefield.load_model(file, device), 16, steps=2, seed=1)
    before, times = psutil.Process().memory_info().rss, []
    proposal = DiffusionProposal(resized(small, extent), Scheme(mode="ode"), lambda: STEPS)
    run = DrawRun(proposal, SampleSettings(samples=10**7, seed=1))
    while len(times) < FEWEST_BATCHES or sum(times) < SECONDS:
        started, draws = time.perf_counter(), len(run.advance())
        times.append(time.perf_counter() - started)
    return min(times) / draws, (1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / draws


def main(device: str | None = None) -> None:
    """Each size has a process of its own."""
    print(f"| L | Time of a draw in {STEPS.count} steps | Over V log₂ V | Memory of a draw | Over V |")
    print("| --- " * 5 + "|")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        scorefield.train(critical(16), updates=60, seed=1, device=device, out=(file := Path(folder, "m.safetensors")))
        for extent in EXTENTS:
            (seconds, size), volume = pool.submit(cost, file, extent, device).result(), extent**2
            cells = f"{1e3 * seconds:.3g} ms | {1e9 * seconds / (volume * math.log2(volume)):.0f} ns"
            print(f"| {extent} | {cells} | {size / 1e6:.2g} MB | {size / volume:.0f} bytes |", flush=True)


if __name__ == "__main__":
    typer.run(main)
