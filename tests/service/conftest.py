import os
import re
import signal
import subprocess
import sys
import time

import httpx
import pytest
from fastapi.testclient import TestClient

from scorefield_service.api.app import create_app
from scorefield_service.settings import Settings


class Command:
    """A `scorefield` process in a session of its own, as a shell would start it, with its output in a file."""

    def __init__(self, log, *arguments):
        self.log = log
        with log.open("w") as output:
            command = [sys.executable, "-m", "scorefield_service", *map(str, arguments)]
            self.process = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)

    def expect(self, pattern, count=1):
        """Wait until the output has matched `count` times, and give the matches."""
        deadline = time.monotonic() + 180
        while True:
            ended = self.process.poll() is not None
            if len(matches := re.findall(pattern, self.log.read_text())) >= count:
                return matches
            if ended or time.monotonic() > deadline:
                pytest.fail(f"{pattern!r} never appeared in:\n{self.log.read_text()}")
            time.sleep(0.05)

    def client(self):
        (url,) = self.expect(r"Serving at (\S+)")
        return httpx.Client(base_url=url, timeout=180, trust_env=False)

    def workers(self, count=1):
        return [int(pid) for pid in self.expect(r"\(process (\d+)\) is ready", count)]

    def interrupt(self):
        """Press Ctrl-C, and give the exit status."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGINT)
        return self.process.wait(30)


def starter(tmp_path_factory):
    started = []

    def start(*arguments):
        started.append(Command(tmp_path_factory.mktemp("log") / "output", *arguments))
        return started[-1]

    yield start
    for command in started:
        command.process.kill()
        command.process.wait()


start = pytest.fixture(starter, name="start")
start_for_module = pytest.fixture(starter, name="start_for_module", scope="module")


@pytest.fixture
def api(tmp_path):
    """The API with no worker, so that jobs stay queued."""
    with TestClient(create_app(Settings(data_dir=tmp_path)), base_url="http://localhost") as client:
        yield client
