"""A batch system's SIGTERM or a closed terminal unwinds a command as Ctrl-C does, which keeps only its checkpoint."""

import signal
import threading
from typing import NoReturn

_STOPS = (signal.SIGTERM, signal.SIGHUP)
_requested = threading.Event()


def unwind_on_signals() -> None:
    for stop in _STOPS:
        if signal.getsignal(stop) is not signal.SIG_IGN:  # as under nohup
            signal.signal(stop, _unwind_once)


def unwind_if_requested() -> None:
    """For work that goes on after a signal, since the code that it interrupted has dropped the exception."""
    if _requested.is_set() and threading.current_thread() is threading.main_thread():
        raise KeyboardInterrupt


def _unwind_once(*_: object) -> NoReturn:
    """A supervisor often signals a process both by itself and as part of its group."""
    for stop in _STOPS:
        signal.signal(stop, signal.SIG_IGN)
    _requested.set()
    raise KeyboardInterrupt
