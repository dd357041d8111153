"""The local workers of `scorefield serve`."""

import os
import subprocess
import sys
from typing import Self

from scorefield_service.logs import log
from scorefield_service.settings import Settings

_SECONDS_TO_STOP = 10
_BAD_INPUT = 2


class LocalWorkers:
    """Each worker holds a pipe from this process and stops when it closes, so none outlives even a kill -9."""

    def __init__(self, settings: Settings, count: int) -> None:
        given = settings.model_dump(include={"data_dir", "device"}, exclude_none=True)
        self._environment = os.environ | {f"SCOREFIELD_{name.upper()}": str(value) for name, value in given.items()}
        if count > 1:
            self._environment.pop("SCOREFIELD_WORKER_ID", None)
            self._environment.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // count)))
        self._processes = [self._start() for _ in range(count)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            try:
                process.communicate(timeout=_SECONDS_TO_STOP)  # which closes its pipe
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()

    def revive(self) -> int:
        """Replace workers that have died. One that refused its settings would do so again: return its exit status."""
        for number, process in enumerate(self._processes):
            if (status := process.poll()) is None:
                continue
            if status == _BAD_INPUT:
                return status
            log.warning("A local worker has stopped; starting another", process=process.pid, status=status)
            process.communicate()
            self._processes[number] = self._start()
        return 0

    def _start(self) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-P", "-m", "scorefield_service", "worker", "--supervised"]
        # In a session of its own, a worker does not get the terminal's Ctrl-C while it is still starting.
        return subprocess.Popen(command, stdin=subprocess.PIPE, env=self._environment, start_new_session=True)
