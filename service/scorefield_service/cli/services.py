"""The commands that keep running: `serve` and `worker`."""

import os
import signal
import sys
import threading
import time
from typing import Annotated

import typer

from scorefield_service.cli import options

app = typer.Typer()
_SECONDS_BETWEEN_ROLL_CALLS = 5


@app.command()
def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="Port on 127.0.0.1; 0 takes any free one.")] = 8000,
    data_dir: options.DataDir = None,
    workers: Annotated[int, typer.Option(min=0, max=64, help="Local worker processes.")] = 1,
    device: options.Device = None,
    example: Annotated[bool, typer.Option("--example", help="Run a first study, and print its table.")] = False,
) -> None:
    """Serve the HTTP API on loopback, with local workers."""
    from scorefield_service.cli.server import run_server
    from scorefield_service.settings import Settings

    run_server(Settings.with_options(data_dir=data_dir, device=device), port, workers, example)


@app.command()
def worker(
    data_dir: options.DataDir = None,
    device: options.Device = None,
    supervised: Annotated[bool, typer.Option(hidden=True, help="Stop when standard input closes.")] = False,
) -> None:
    """Run jobs from a data folder's queue, one at a time on one device."""
    if supervised:
        threading.Thread(target=_exit_with_input, daemon=True).start()
    # A job cannot be interrupted from another thread, and needs no farewell: it stays queued for the next worker.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: os._exit(0))

    from scorefield_service.jobs.worker import Worker
    from scorefield_service.settings import Settings

    running = Worker(Settings.with_options(data_dir=data_dir, device=device))
    print(f"{running.name} (process {os.getpid()}) is ready on {running.device}", file=sys.stderr)
    while True:
        running.adopt_orphans()
        time.sleep(_SECONDS_BETWEEN_ROLL_CALLS)


def _exit_with_input() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)
