"""The commands that reproduce the paper, and that compare the choices of a diffusion."""

from pathlib import Path
from typing import Annotated

import typer

import scorefield
from scorefield.specs.benchmark import Phase
from scorefield_service.cli import options
from scorefield_service.cli.progress import show_progress
from scorefield_service.cli.report import UNRELIABLE

app = typer.Typer()


@app.command()
def reproduce(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder, or one from an earlier run to go on with.")],
    unet: Annotated[bool, typer.Option("--unet", help="Use the paper's UNet throughout, which needs a GPU.")] = False,
    effort: Annotated[float | None, typer.Option(help="Scales all updates and samples; by default 1.")] = None,
    extent: Annotated[list[int] | None, typer.Option(help="A lattice size L; by default 4, 8 and 16.")] = None,
    seed: options.Seed = None,
    device: options.Device = None,
    as_json: options.AsJson = False,
) -> None:
    """Redraw Table I and Figures 1 to 8 of arXiv:2610.18863 from fresh runs."""
    choices = {"unet": unet or None, "effort": effort, "extents": extent or None}
    with show_progress() as on_progress:
        rows = scorefield.reproduce(out, device=device, on_progress=on_progress, seed=seed, **choices)
    print((out / ("table-1.json" if as_json else "table-1.md")).read_text(encoding="utf-8"))
    if any(row.problems for row in rows):
        raise typer.Exit(UNRELIABLE)


@app.command()
def benchmark(
    phase: Annotated[Phase, typer.Option(help="Exact scores, learned ones, tokens, or φ⁴ theory.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where PHASE.json is kept.")] = Path("scorefield-benchmark"),
    resume: Annotated[bool, typer.Option("--resume", help="Run only the cases that have no result yet.")] = False,
    summary: Annotated[bool, typer.Option("--summary", help="Print the stored results, and run nothing.")] = False,
    limit: Annotated[int | None, typer.Option(help="Run at most this many cases.")] = None,
    overwrite: options.Overwrite = False,
    seed: options.Seed = None,
    device: options.Device = None,
    as_json: options.AsJson = False,
) -> None:
    """Compare schedules, solvers and training choices."""
    if summary:
        report = scorefield.load_benchmark(phase, out)
    else:
        with show_progress() as on_progress:
            report = scorefield.run_benchmark(
                phase,
                out,
                resume=resume,
                overwrite=overwrite,
                limit=limit,
                seed=seed,
                device=device,
                on_progress=on_progress,
            )
    print(report.model_dump_json(indent=2, ensure_ascii=True) if as_json else scorefield.summarise_benchmark(report))
