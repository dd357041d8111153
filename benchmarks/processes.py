"""Real `scorefield` processes and PostgreSQL databases, for the tests and the benchmarks of the service."""

import os
import re
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import httpx
import psycopg
import sqlalchemy as sa

LONGEST_WAIT = 180


def wait_until(condition: Callable[[], object], what: str = "the condition") -> None:
    deadline = time.monotonic() + LONGEST_WAIT
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.05)


class Command:
    """A `scorefield` process in a session of its own, as a shell would start it, with its output in a file.

    Other keyword arguments than `module` become `SCOREFIELD_*` variables.
    """

    def __init__(self, log: Path, *arguments: object, module: str = "scorefield_service", **settings: object) -> None:
        self.log = log
        variables = {f"SCOREFIELD_{name.upper()}": str(value) for name, value in settings.items() if value is not None}
        command = [sys.executable, "-m", module, *map(str, arguments)]
        with log.open("w") as output:
            self.process = subprocess.Popen(
                command, stdout=output, stderr=output, env=os.environ | variables, start_new_session=True
            )

    def expect(self, pattern: str, count: int = 1) -> list[str]:
        """Wait until the output has matched `count` times, and give the matches."""
        deadline = time.monotonic() + LONGEST_WAIT
        while True:
            ended = self.process.poll() is not None
            if len(matches := re.findall(pattern, self.log.read_text())) >= count:
                return matches
            if ended or time.monotonic() > deadline:
                raise TimeoutError(f"{pattern!r} never appeared in:\n{self.log.read_text()}")
            time.sleep(0.05)

    @property
    def url(self) -> str:
        return self.expect(r"Serving at (\S+)")[0]

    @property
    def page(self) -> str:
        """The printed link to the web page."""
        return self.expect(r'The web page is ([^\s"]+)')[0]

    @property
    def headers(self) -> dict[str, str]:
        """With the token that the server has made, if it has."""
        token = httpx.URL(self.page).params.get("token")
        return {"Authorization": f"Bearer {token}"} if token else {}

    def client(self) -> httpx.Client:
        return httpx.Client(base_url=self.url, headers=self.headers, timeout=LONGEST_WAIT, trust_env=False)

    def workers(self, count: int = 1) -> list[int]:
        """The process ids of workers, once that many are ready."""
        return [int(pid) for pid in self.expect(r"\(process (\d+)\) is ready", count)]

    def interrupt(self) -> int:
        """Press Ctrl-C, and give the exit status."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGINT)
        return self.process.wait(30)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class ScratchDatabase:
    """An empty database on a PostgreSQL server, dropped at the end of the `with` block."""

    def __init__(self, server_url: str) -> None:
        self._server_url, self._name = server_url, f"scorefield_{uuid.uuid4().hex}"
        self.url = sa.make_url(server_url).set(database=self._name).render_as_string(hide_password=False)

    def __enter__(self) -> Self:
        self._execute(f"CREATE DATABASE {self._name}")
        return self

    def __exit__(self, *_: object) -> None:
        self._execute(f"DROP DATABASE {self._name} WITH (FORCE)")

    @contextmanager
    def outage(self) -> Iterator[None]:
        """Cut every connection and refuse new ones, as a server that restarts does."""
        self._execute(f"ALTER DATABASE {self._name} ALLOW_CONNECTIONS false")
        self._execute(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{self._name}'")
        try:
            yield
        finally:
            self._execute(f"ALTER DATABASE {self._name} ALLOW_CONNECTIONS true")

    def _execute(self, statement: str) -> None:
        with psycopg.connect(self._server_url, autocommit=True) as connection:
            connection.execute(statement)
