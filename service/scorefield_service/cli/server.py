"""What `scorefield serve` runs: the API in this process, beside its workers."""

import ipaddress
import os
import socket
import threading
from contextlib import suppress

import typer
import uvicorn

from scorefield.errors import InputError
from scorefield_service.api.app import create_app
from scorefield_service.cli.example import run_example
from scorefield_service.cli.supervisor import LocalWorkers
from scorefield_service.logs import configure_logs, log
from scorefield_service.settings import Settings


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


def run_server(settings: Settings, host: str, port: int, workers: int, example: bool) -> None:
    """Serve until Ctrl-C or SIGTERM, or until a worker cannot start."""
    configure_logs(settings.log_level)
    listener = _listen(settings, host, port)
    address, port = listener.getsockname()[:2]
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
    config = uvicorn.Config(create_app(settings), log_config=None, access_log=False, timeout_graceful_shutdown=5)

    with LocalWorkers(settings, workers) as local:
        log.info(
            f"Serving at {url} (a web page; the API reference is {url}/docs), with data in {settings.data_dir}",
            host=host,
        )
        if example:
            threading.Thread(target=run_example, args=[url], daemon=True).start()
        server = _Server(config, local)
        with suppress(KeyboardInterrupt):  # which uvicorn raises again once it has shut down
            server.run([listener])
    raise typer.Exit(server.worker_status)


def _listen(settings: Settings, host: str, port: int) -> socket.socket:
    try:
        # IPv4 first, where a name such as localhost has both.
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot listen on {host!r}: it is not an address or a known name") from error
    if not settings.api_token and not ipaddress.ip_address(address[0]).is_loopback:
        raise InputError(f"listening on {host} would let the network run jobs: set SCOREFIELD_API_TOKEN first")
    try:
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise InputError(f"cannot listen on port {port} of {host}: {os.strerror(error.errno or 0)}") from error
    # Connections inherit these. Probes find a reader that has vanished while its stream had nothing to send.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener
