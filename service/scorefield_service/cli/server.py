"""What `scorefield serve` runs: the API in this process, beside its workers."""

import os
import socket
import sys
import threading
from contextlib import suppress

import typer
import uvicorn

from scorefield.errors import InputError
from scorefield_service.api.app import create_app
from scorefield_service.cli.example import run_example
from scorefield_service.cli.supervisor import LocalWorkers
from scorefield_service.settings import Settings

_HOST = "127.0.0.1"


class _Server(uvicorn.Server):
    """Looks after the workers on every tick of its main loop."""

    def __init__(self, config: uvicorn.Config, workers: LocalWorkers) -> None:
        super().__init__(config)
        self._workers = workers
        self.worker_status = 0

    async def on_tick(self, counter: int) -> bool:
        self.worker_status = self._workers.revive()
        return bool(self.worker_status) or await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Streams can last for hours, so their readers are cut off, which they can tell from an end.
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await super().shutdown(sockets)


def run_server(settings: Settings, port: int, workers: int, example: bool) -> None:
    """Serve until Ctrl-C or SIGTERM, or until a worker cannot start."""
    try:
        listener = socket.create_server((_HOST, port))
    except OSError as error:
        raise InputError(
            f"cannot listen on port {port}: {os.strerror(error.errno or 0)}; try another --port"
        ) from error
    url = f"http://{_HOST}:{listener.getsockname()[1]}"
    config = uvicorn.Config(create_app(settings), log_level="warning", timeout_graceful_shutdown=5)

    with LocalWorkers(settings, workers) as local:
        print(f"Serving at {url} (API reference: {url}/docs), with data in {settings.data_dir}", file=sys.stderr)
        if example:
            threading.Thread(target=run_example, args=[url], daemon=True).start()
        server = _Server(config, local)
        with suppress(KeyboardInterrupt):  # which uvicorn raises again once it has shut down
            server.run([listener])
    raise typer.Exit(server.worker_status)
