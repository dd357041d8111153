"""Making the runs that are still missing, and writing the results."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import joblib
from pydantic_core import to_json

from scorefield.errors import InputError
from scorefield.experiments.paper.drawing import draw, markdown
from scorefield.experiments.paper.figures import TableRow, figures, table
from scorefield.experiments.paper.plan import Plan
from scorefield.experiments.paper.runs import Runs
from scorefield.files.atomic import FilePath, atomic_path
from scorefield.runtime import Device, resolve_device
from scorefield.specs.results import OnProgress, Progress

_MOST_PROCESSES = 16
_PROCESSES_PER_GPU = 4
"""One run on these small lattices leaves a GPU mostly idle."""


def reproduce(
    out: FilePath, *, device: Device = None, on_progress: OnProgress | None = None, **choices: Any
) -> list[TableRow]:
    """Write Table I and Figures 1 to 8 of arXiv:2610.18863 from fresh runs, going on from what an earlier call left.

    Args:
        out: A new folder, or that of an earlier call.
        device: `cpu`, `cuda` or `cuda:N`; by default CUDA if there is one.
        on_progress: A function that gets a `Progress` after each run.
        choices: `unet`, `effort`, `extents` and `seed`. Those that are not given stay as the earlier call had them.

    Returns:
        The rows of Table I.

    Raises:
        InputError: If the folder holds other files, or runs with other settings.

    Example:
        >>> scorefield.reproduce(".")
        Traceback (most recent call last):
        scorefield.errors.InputError: . holds other files, which could be overwritten: choose a new or empty folder
    """
    folder, device = Path(out), resolve_device(device)
    plan = _settle_plan(folder, {name: value for name, value in choices.items() if value is not None})
    runs = Runs(plan, folder / "runs", device)
    ensembles: list[tuple[Callable[[Any], object], object]] = [(runs.reference, point) for point in plan.references]
    longest_first = sorted(plan.trials, key=lambda trial: (trial.network, trial.point.extent), reverse=True)
    rest = [*((runs.trial, each) for each in longest_first), *((runs.integration, each) for each in plan.points[::-1])]

    processes, completed = min(joblib.cpu_count(), _MOST_PROCESSES) if device.type == "cpu" else _PROCESSES_PER_GPU, 0
    with joblib.Parallel(processes, return_as="generator_unordered", batch_size=1) as parallel:
        for stage in (ensembles, rest):
            for _ in parallel(joblib.delayed(run)(argument) for run, argument in stage):
                completed += 1
                if on_progress:
                    on_progress(Progress(stage="runs", completed=completed, total=len(ensembles) + len(rest)))

    rows = table(runs)
    texts = {"table-1.md": markdown(rows).encode(), "table-1.json": to_json(rows, indent=2)}
    for number, figure in enumerate(figures(runs), 1):
        texts[f"figure-{number}.json"] = to_json(figure, indent=2)
        with atomic_path(folder / f"figure-{number}.png", overwrite=True) as partial:
            draw(figure, number, partial)
    for name, content in texts.items():
        with atomic_path(folder / name, overwrite=True) as partial:
            partial.write_bytes(content)
    return rows


def _settle_plan(folder: Path, choices: dict[str, Any]) -> Plan:
    file = folder / "plan.json"
    if file.exists():
        earlier = Plan.model_validate_json(file.read_bytes())
        if Plan(**dict(earlier) | choices) != earlier:
            raise InputError(f"{folder} holds runs with other settings, {earlier}: choose another folder")
        return earlier
    if folder.is_dir() and any(folder.iterdir()):
        raise InputError(f"{folder} holds other files, which could be overwritten: choose a new or empty folder")
    plan = Plan(**choices)
    with atomic_path(file, overwrite=False) as partial:
        partial.write_text(plan.model_dump_json(indent=2), encoding="utf-8")
    return plan
