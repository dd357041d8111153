"""A process for each contestant, so that none inherits another's threads or memory."""

import importlib
import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from benchmarks.peers.outcome import Outcome


def _run(module: str, sampler: str, arguments: dict[str, Any]) -> tuple[Outcome, float]:
    outcome = getattr(importlib.import_module(f"benchmarks.peers.{module}"), sampler)(**arguments)
    return outcome, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def apart(module: str, sampler: str, **arguments: Any) -> tuple[Outcome, float]:
    """The outcome, and the process's peak MB on the host."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_run, module, sampler, arguments).result()
