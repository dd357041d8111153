"""The processes in which HDF5 files are walked.

Importing h5py takes far longer than walking a file, so one server is started, at the first file. For each request it
forks an attendant, which forks the walker and reports how that ended. Each of them ends as soon as its connection to
the program closes, so none outlives even a kill -9.
"""

import atexit
import os
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path

from scorefield.files import confinement
from scorefield.files.hdf5_walk import walk

_FAULTS = {
    confinement.OUT_OF_TIME: "is damaged: reading it sends the HDF5 library into an endless loop",
    **dict.fromkeys(confinement.CRASHES, "is damaged: reading it crashes the HDF5 library"),
}
"""These describe a file's fault by the signal that ended the walker."""


class _Server:
    """The program's end of the server, for any number of threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def connect(self) -> Connection:
        """A connection to a new attendant. A server that has died is replaced."""
        ours, theirs = Pipe()
        with self._lock, theirs:
            if not self._running or self._running[0].poll() is not None:
                self.stop()
                self._running = self._start()
            socket.send_fds(self._running[1], [b"."], [theirs.fileno()])
        return ours

    def stop(self) -> None:
        if self._running:
            (process, requests), self._running = self._running, None
            with requests, suppress(OSError):
                requests.shutdown(socket.SHUT_RDWR)
            process.wait()

    def disown(self) -> None:
        """A fork of the program leaves the server to its parent, and starts its own."""
        if self._running:
            self._running[0].poll()  # which finds that it is no child of ours
            self._running[1].close()
        self._lock, self._running = threading.Lock(), None

    @staticmethod
    def _start() -> tuple[subprocess.Popen[bytes], socket.socket]:
        ours, theirs = socket.socketpair()
        with theirs:
            for end in (ours, theirs):
                end.setblocking(True)  # whatever default timeout the program has set
            # In a session of its own it does not get the terminal's Ctrl-C, and can end its forks all at once.
            process = subprocess.Popen(
                confinement.command(__name__),
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=confinement.environment(),
                start_new_session=True,
            )
        return process, ours


_server = _Server()
atexit.register(_server.stop)
os.register_at_fork(after_in_child=_server.disown)


def find_fault(path: Path) -> str:
    """What is wrong with a file, in words that follow its name, or nothing. An `OSError` means that no one knows."""
    with _server.connect() as connection:
        try:
            connection.send_bytes(bytes(path.resolve()))
            return connection.recv_bytes().decode()
        except (EOFError, ConnectionError):
            raise ChildProcessError("the process that checks HDF5 files was stopped") from None


def _serve() -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that attendants need no waiting for
    requests = socket.socket(fileno=sys.stdin.fileno())
    while descriptors := socket.recv_fds(requests, 1, 1)[1]:
        with Connection(descriptors[0]) as program:
            _fork(lambda: _attend(program))
    os.killpg(os.getpid(), signal.SIGKILL)


def _attend(program: Connection) -> None:
    os.close(sys.stdin.fileno())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    path, (verdict, sender) = Path(os.fsdecode(program.recv_bytes())), Pipe(duplex=False)
    with sender:
        walker = _fork(lambda: sender.send_bytes(walk(path).encode(errors="replace")))
    if program in wait([program, verdict]):  # it has stopped waiting
        os.kill(walker, signal.SIGKILL)
    try:
        program.send_bytes(verdict.recv_bytes())
    finally:
        status = os.waitstatus_to_exitcode(os.waitpid(walker, 0)[1])
        if -status in _FAULTS:
            program.send_bytes(_FAULTS[signal.Signals(-status)].encode())


def _fork(work: Callable[[], None]) -> int:
    """Do `work` in a new process, and give its id."""
    if pid := os.fork():
        return pid
    try:
        with suppress(EOFError, ConnectionError):
            work()
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


if __name__ == "__main__":
    _serve()
