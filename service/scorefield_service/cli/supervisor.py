"""The local workers of `scorefield serve`."""

import os
import subprocess
import sys
from typing import Self

from scorefield_service.logs import log
from scorefield_service.settings import Settings

_SECONDS_TO_STOP = 10
_BAD_INPUT = 2


def _usable_cores() -> int:
    """A batch system may grant fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class LocalWorkers:
    """Each worker holds a pipe from this process and stops when it closes, so none outlives even a kill -9."""

    def __init__(self, settings: Settings, count: int) -> None:
        given = settings.model_dump(include={"data_dir", "device"}, exclude_none=True)
        self._environment = os.environ | {f"SCOREFIELD_{name.upper()}": str(value) for name, value in given.items()}
        if count > 1:
            self._environment.pop("SCOREFIELD_WORKER_ID", None)
            self._environment.setdefault("OMP_NUM_THREADS", str(max(1, _usable_cores() // count)))
        self._processes = [self._start() for _ in range(count)]
        self._first = list(self._processes)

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
        """Replace workers that have died. If one of the first has refused its settings, return its exit status."""
        for number, process in enumerate(self._processes):
            if (status := process.poll()) is None:
                continue
            if status == _BAD_INPUT and process in self._first:
                return status
            log.warning("A local worker has stopped; starting another", process=process.pid, status=status)
            process.communicate()
            self._processes[number] = self._start()
        return 0

    def _start(self) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-P", "-m", "scorefield_service", "worker", "--supervised"]
        # In a session of its own, a worker does not get the terminal's Ctrl-C while it is still starting.
        return subprocess.Popen(command, stdin=subprocess.PIPE, env=self._environment, start_new_session=True)
