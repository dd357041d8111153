"""The commands that keep running: `serve` and `worker`."""

import os
import signal
import sys
import threading
from contextlib import suppress
from typing import Annotated

import typer

from scorefield_service.cli import options

app = typer.Typer()


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="Any address but loopback needs SCOREFIELD_API_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    data_dir: options.DataDir = None,
    workers: Annotated[int, typer.Option(min=0, max=64, help="Local worker processes.")] = 1,
    device: options.Device = None,
    example: Annotated[bool, typer.Option("--example", help="Run a first study, and print its table.")] = False,
    no_token: Annotated[bool, typer.Option("--no-token", help="Let in every user of this machine.")] = False,
) -> None:
    """Serve the HTTP API, with local workers."""
    from scorefield_service.cli.server import run_server
    from scorefield_service.settings import Settings

    run_server(Settings.with_options(data_dir=data_dir, device=device), host, port, workers, example, no_token)


@app.command()
def worker(
    data_dir: options.DataDir = None,
    device: options.Device = None,
    worker_id: Annotated[
        str | None,
        typer.Option("--id", envvar="SCOREFIELD_WORKER_ID", help="By default, the host's name and a number."),
    ] = None,
    supervised: Annotated[bool, typer.Option(hidden=True, help="Stop when standard input closes.")] = False,
) -> None:
    """Run jobs from the service's queue, one at a time on one device."""
    if supervised:
        threading.Thread(target=_stop_with_input, daemon=True).start()
    with suppress(KeyboardInterrupt):
        from scorefield_service.jobs.worker import Worker
        from scorefield_service.logs import configure_logs
        from scorefield_service.settings import Settings

        settings = Settings.with_options(data_dir=data_dir, device=device, worker_id=worker_id)
        configure_logs(settings.log_level)
        Worker(settings).run()


def _stop_with_input() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)
