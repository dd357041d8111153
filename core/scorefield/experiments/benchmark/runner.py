"""Running a phase case by case, with its results kept in a file as they come."""

from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from scorefield.errors import InputError, NumericalError, describe_invalid
from scorefield.experiments.benchmark import categorical, ising, lattice, learned, oracle
from scorefield.files.atomic import FilePath, atomic_path
from scorefield.runtime import Device, full_precision, resolve_device, threads_for
from scorefield.specs.benchmark import BenchmarkReport, CaseResult, Phase
from scorefield.specs.results import OnProgress, Progress
from scorefield.version import __version__

_PHASES = {"oracle": oracle, "learned": learned, "categorical": categorical, "ising": ising, "lattice": lattice}


def run_benchmark(
    phase: Phase,
    out: FilePath,
    *,
    resume: bool = False,
    overwrite: bool = False,
    limit: int | None = None,
    seed: int | None = None,
    device: Device = None,
    on_progress: OnProgress | None = None,
) -> BenchmarkReport:
    """Compare schedules, solvers or training choices, case by case and on one CPU thread.

    Args:
        phase: `oracle`, `learned`, `categorical`, `ising` or `lattice`.
        out: The folder in which PHASE.json is kept.
        resume: Whether to run only the cases that the file lacks.
        overwrite: Whether to drop the results that it holds.
        limit: The most cases to run; by default all.
        seed: The seed of all random numbers; drawn and recorded if absent.
        device: `cpu`, `cuda` or `cuda:N`; by default CUDA if there is one.
        on_progress: A function that gets a `Progress` before each case.

    Returns:
        The results of all cases that have been run.

    Raises:
        InputError: If the file holds results that would be lost, or that were made with other settings.

    Example:
        >>> report = scorefield.run_benchmark("oracle", "results", limit=1, seed=1)
        >>> scorefield.load_benchmark("oracle", "results") == report
        True
        >>> scorefield.summarise_benchmark(report)[:21]
        '1 of 128 oracle cases'
    """
    file, device = _file(phase, out), resolve_device(device)
    if limit is not None and limit < 1:
        raise InputError(f"limit must be at least 1, and not {limit}")
    if resume and overwrite:
        raise InputError("resume keeps earlier results and overwrite drops them: choose one")
    cases = _PHASES[phase].CASES
    setting = {"phase": phase, "device": device.type, "scorefield_version": __version__, "cases": len(cases)}
    if resume and file.exists():
        report = load_benchmark(phase, out)
        for name, value in (setting if seed is None else setting | {"seed": seed}).items():
            if (earlier := getattr(report, name)) != value:
                raise InputError(f"{file} was run with {name} {earlier}, and cannot be resumed with {value}")
    elif file.exists() and not overwrite:
        raise InputError(f"{file} already holds results: resume them, overwrite them, or choose another folder")
    else:
        report = BenchmarkReport.model_validate(setting | {"seed": seed, "results": []})

    done = [result.case for result in report.results]
    for case in [case for case in cases if case not in done][:limit]:
        if on_progress:
            on_progress(Progress(stage="runs", completed=len(report.results), total=len(cases)))
        with atomic_path(file, overwrite=True) as partial:
            with threads_for(1), full_precision():
                figures = _PHASES[phase].run(case, report.seed, device)
            try:
                report.results.append(CaseResult(case=case, figures=figures))
            except ValidationError as error:
                raise NumericalError(f"the case {case} has failed: {describe_invalid(error.errors())}") from error
            partial.write_text(report.model_dump_json(indent=2), encoding="utf-8")
    return report


def load_benchmark(phase: Phase, out: FilePath) -> BenchmarkReport:
    """Read the results of a phase from the folder `out` of `run_benchmark`. Raises `InputError` if there are none."""
    file = _file(phase, out)
    if not file.is_file():
        raise InputError(f"there are no results in {file}: run the phase first")
    try:
        report = BenchmarkReport.model_validate_json(file.read_bytes())
    except ValidationError as error:
        raise InputError(f"{file} is damaged, or is not a benchmark's: {describe_invalid(error.errors())}") from error
    if any(result.case not in _PHASES[phase].CASES for result in report.results):
        raise InputError(f"{file} holds cases that the {phase} phase does not have")
    return report


def summarise_benchmark(report: BenchmarkReport) -> str:
    """Give Markdown tables of whichever cases a report of `run_benchmark` holds."""
    heading = (
        f"{len(report.results)} of {report.cases} {report.phase} cases, on {report.device} with seed {report.seed}."
    )
    try:
        blocks = _PHASES[report.phase].summary(report.results) if report.results else []
    except KeyError as error:
        raise InputError(f"the results lack the figure {error}, so they are damaged or another release's") from error
    return "\n\n".join(filter(None, [heading, *blocks]))


def _file(phase: Phase, out: FilePath) -> Path:
    return Path(out, f"{TypeAdapter(Phase).validate_python(phase)}.json")
