"""What the processes share that parse files in the program's place, since a bad file may kill its parser."""

import os
import resource
import signal
import sys
from pathlib import Path

OUT_OF_TIME = signal.SIGVTALRM
CRASHES = (signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV, signal.SIGTRAP)
"""A file can cause these signals, and `OUT_OF_TIME`. Any other comes from outside, and says nothing about the file."""


def command(module: str) -> list[str]:
    return [sys.executable, "-P", "-m", module]


def environment() -> dict[str, str]:
    """With this, a process finds the modules that the program finds, and has one thread."""
    folders = [*filter(None, map(str, sys.path)), str(Path(__file__).parents[2])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(folders), "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


class Allowance:
    """Ends this process, with no core dump, once it has used its processor time, and on Linux limits its memory."""

    def __init__(self) -> None:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(OUT_OF_TIME, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [OUT_OF_TIME])
        self._limits, self._mapped = resource.getrlimit(resource.RLIMIT_AS), 0
        if sys.platform == "linux":
            self._mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()

    def renew(self, seconds: float, memory: int) -> None:
        """The seconds count from now, and the bytes from what the process had when the allowance was made."""
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        if self._mapped:
            (soft, hard), allowed = self._limits, self._mapped + memory
            resource.setrlimit(
                resource.RLIMIT_AS, (allowed if soft == resource.RLIM_INFINITY else min(allowed, soft), hard)
            )
