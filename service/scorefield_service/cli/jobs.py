"""`scorefield jobs`: a running service's queue, from the terminal."""

import json
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from scorefield.errors import InputError, ScorefieldError
from scorefield_service.cli import options
from scorefield_service.cli.progress import describe_progress, show_progress
from scorefield_service.cli.report import exit_if_unreliable, print_result
from scorefield_service.schemas import Job, Status

if TYPE_CHECKING:
    from scorefield_service.client import Client

app = typer.Typer(name="jobs", help="Submit and follow jobs on a running service.", no_args_is_help=True)

JobId = Annotated[str, typer.Argument(metavar="ID")]
Url = Annotated[
    str | None,
    typer.Option(
        envvar="SCOREFIELD_URL",
        help="By default http://127.0.0.1:8000. Any but your own local service needs SCOREFIELD_API_TOKEN.",
    ),
]
_PATIENCE_WHILE_WATCHING = 600


@app.command("list")
def list_jobs(
    status: Annotated[Status | None, typer.Option(help="Only jobs of this status.")] = None,
    limit: Annotated[int, typer.Option(help="How many to show, from the newest on.")] = 20,
    url: Url = None,
    as_json: options.AsJson = False,
) -> None:
    """List the latest jobs."""
    with _connect(url) as client:
        page = client.jobs(status=status, limit=limit)
    if as_json:
        print(page.model_dump_json(indent=2, ensure_ascii=True))
        return
    caption = f"{len(page.items):,} of {page.total:,}"
    table = Table("Job", "Kind", "Status", "Submitted", "Progress", box=box.SIMPLE_HEAD, caption=caption)
    for job in page.items:
        table.add_row(job.id, job.kind, job.status, f"{job.created_at.astimezone():%Y-%m-%d %H:%M}", _standing(job))
    Console(markup=False, highlight=False, width=200).print(table)


@app.command()
def show(job_id: JobId, url: Url = None, as_json: options.AsJson = False) -> None:
    """Show a job, and its result if it has one."""
    with _connect(url) as client:
        _print_job(client.job(job_id), as_json)


@app.command()
def watch(job_id: JobId, url: Url = None, as_json: options.AsJson = False) -> None:
    """Follow a job to its end, and print its result. Ctrl-C leaves the job running."""
    with _connect(url) as client:
        _watch(client, client.job(job_id), as_json)


@app.command()
def cancel(job_id: JobId, url: Url = None, as_json: options.AsJson = False) -> None:
    """Stop a job, and keep its checkpoint."""
    with _connect(url) as client:
        _print_job(client.cancel(job_id), as_json)


@app.command()
def resume(job_id: JobId, url: Url = None, as_json: options.AsJson = False) -> None:
    """Go on with a cancelled or failed job."""
    with _connect(url) as client:
        _print_job(client.resume(job_id), as_json)


@app.command()
def submit(
    file: Annotated[typer.FileBinaryRead, typer.Argument(help="The job as .json or .toml; - reads JSON from stdin.")],
    watch: Annotated[bool, typer.Option("--watch", help="Follow the job, and print its result.")] = False,
    url: Url = None,
    as_json: options.AsJson = False,
) -> None:
    """Queue a job, and print its id."""
    content, is_toml = file.read(), file.name.lower().endswith(".toml")
    try:
        spec = tomllib.loads(content.decode("utf-8-sig")) if is_toml else json.loads(content)
    except ValueError as error:
        raise InputError(f"{file.name} is not {'TOML' if is_toml else 'JSON'}: {error}") from error
    if not isinstance(spec, dict):
        raise InputError(f"{file.name} must hold one job, as an object with a kind")
    with _connect(url) as client:
        job = client.submit(spec)
        if watch:
            typer.echo(f"Submitted job {job.id}", err=True)
            _watch(client, job, as_json)
        else:
            print(job.model_dump_json(indent=2, ensure_ascii=True) if as_json else job.id)


@contextmanager
def _connect(url: str | None) -> Iterator["Client"]:
    from scorefield_service.client import Client, ServiceError

    try:
        with Client(url, patience=2) as client:
            yield client
    except ServiceError as error:
        if 400 <= error.status < 500 and error.status != 429:
            raise InputError(str(error)) from error
        raise


def _watch(client: "Client", job: Job, as_json: bool) -> None:
    client.patience = _PATIENCE_WHILE_WATCHING
    with show_progress() as on_progress:
        job = client.wait(job.id, on_progress=on_progress)
    if as_json:
        _print_job(job, as_json)
    elif job.result:
        print_result(job.result)
    if job.result is None:
        raise ScorefieldError(f"job {job.id} " + (f"failed: {job.error}" if job.error else "was cancelled"))
    exit_if_unreliable(job.result)


def _print_job(job: Job, as_json: bool) -> None:
    if as_json:
        print(job.model_dump_json(indent=2, ensure_ascii=True))
        return
    products = {"model": job.model_id, "ensemble": job.ensemble_id}
    products |= {f"{method} ensemble": ensemble_id for method, ensemble_id in (job.ensemble_ids or {}).items()}
    facts = {
        "job": job.id,
        "status": job.status,
        "progress": _standing(job),
        "error": job.error,
        "scan": job.scan_id,
        **products,
    }
    for name, value in (facts | {"spec": job.spec.model_dump_json(exclude_none=True)}).items():
        if value:
            print(f"{name}: {value}")
    if job.result:
        print()
        print_result(job.result)


def _standing(job: Job) -> str:
    if job.result:
        return "" if getattr(job.result, "reliable", True) else "done, but unreliable"
    return describe_progress(job.progress) if job.progress else ""
