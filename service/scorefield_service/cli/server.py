"""What `scorefield serve` runs: the API in this process, beside its workers."""

import ipaddress
import os
import socket
import stat
import sys
import threading
from contextlib import suppress
from pathlib import Path

import typer
import uvicorn

from scorefield.errors import InputError
from scorefield_service.api.app import create_app
from scorefield_service.cli.example import run_example
from scorefield_service.cli.supervisor import LocalWorkers
from scorefield_service.logs import configure_logs, log
from scorefield_service.own_token import Address, announce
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


def run_server(settings: Settings, host: str, port: int, workers: int, example: bool, no_token: bool) -> None:
    """Serve until Ctrl-C or SIGTERM, or until a worker cannot start."""
    if no_token and settings.api_token:
        raise InputError("--no-token contradicts SCOREFIELD_API_TOKEN: leave out one of them")
    configure_logs(settings.log_level)
    listener = _listen(settings, host, port)
    address, port = listener.getsockname()[:2]
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
    app = create_app(settings, make_token=not no_token)
    config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=5)
    token = app.state.own_token
    page = f"{url}/?token={token}" if token else f"{url}/"

    if token:
        _make_private(settings)
        _announce(settings.data_dir.resolve(), (address, port))

    with LocalWorkers(settings, workers) as local:
        log.info(f"The web page is {page}")
        log.info(f"Serving at {url} (the API reference is {url}/docs), with data in {settings.data_dir}", host=host)
        if example:
            threading.Thread(target=run_example, args=[url, page, token], daemon=True).start()
        server = _Server(config, local)
        with suppress(KeyboardInterrupt):  # which uvicorn raises again once it has shut down
            server.run([listener])
    raise typer.Exit(server.worker_status)


def _make_private(settings: Settings) -> None:
    """A token protects nothing if others can read the log that shows it, or the data folder itself.

    A folder that is used with a database server may be shared with other users' workers, and is left as it is.
    """
    with suppress(OSError):
        if stat.S_ISREG(mode := os.fstat(sys.stderr.fileno()).st_mode):
            os.fchmod(sys.stderr.fileno(), mode & stat.S_IRWXU)
    folder, others = settings.data_dir.resolve(), stat.S_IRWXG | stat.S_IRWXO
    if (status := folder.stat()).st_mode & others and status.st_uid == os.geteuid() and not settings.database_url:
        folder.chmod(status.st_mode & ~others)
        log.info(f"The data folder {folder} is now private")
    elif all(each.stat().st_mode & (stat.S_IXGRP | stat.S_IXOTH) for each in (folder, *folder.parents)):
        log.warning(f"Other users can read the files in {folder}: chmod 700 makes it private")


def _announce(folder: Path, address: Address) -> None:
    try:
        announce(folder, address)
    except OSError as error:
        log.warning(f"To find the token, clients need SCOREFIELD_DATA_DIR={folder}", error=str(error))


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
