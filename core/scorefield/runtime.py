"""Where and how tensor code runs: the device, the precision of products, and seeded generators."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar, cast

import numpy as np
import torch

from scorefield.errors import InputError

Device = str | torch.device | None
State = dict[str, Any]
"""All that a run needs to go on, as tensors and what JSON can hold. It is valid until the next `advance`."""
Noise = Callable[[str, tuple[int, ...]], torch.Tensor]
"""For a purpose and a shape, standard normal float32 numbers (N, *shape) on the device: a row for each draw.
Different purposes give independent numbers, and each is asked for only once."""
_SITES_PER_THREAD = 2**14
_MOST_BATCHES_AT_ONCE = 8
"""More threads than this would only wait for the interpreter's lock."""
_GRANTED_THREADS = ContextVar("granted_threads", default=0)
"""How many threads batches may take while `threads_for` holds torch to fewer."""
_Batch = TypeVar("_Batch")
_Result = TypeVar("_Result")


def resolve_device(device: Device = None) -> torch.device:
    """The device that was asked for, or by default CUDA if there is one. Never a silent substitute."""
    if device is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, colon, index = str(device).partition(":")
    if str(device) != "cpu" and (kind != "cuda" or (colon and not index.isdecimal())):
        raise InputError(f"unknown device {str(device)!r}: use cpu, cuda or cuda:N")
    if kind == "cpu":
        return torch.device("cpu")
    present = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if int(index or 0) >= present:
        reason = f"{present} CUDA devices found" if torch.version.cuda else "this build of PyTorch has no CUDA support"
        raise InputError(f"device {device} is not available: {reason}")
    return torch.device("cuda", int(index)) if index else torch.device("cuda")


def derive_seed(seed: int, purpose: str) -> int:
    """A 53-bit seed for one purpose, so that no two parts of a run share random numbers."""
    return int(np.random.SeedSequence([seed, *purpose.encode()]).generate_state(1, np.uint64)[0]) >> 11


def seeded_generator(seed: int, purpose: str, device: Device = "cpu") -> torch.Generator:
    """A generator of its own on `device`, which leaves torch's global one alone."""
    return torch.Generator(device).manual_seed(derive_seed(seed, purpose))


def noise_from(generator: torch.Generator, count: int) -> Noise:
    """Noise for that many draws, which depends on the order in which it is asked for."""
    return lambda _, shape: torch.randn((count, *shape), generator=generator, device=generator.device)


def generator_state(generator: torch.Generator) -> State:
    return {"device": generator.device.type, "bytes": generator.get_state().numpy().tobytes().hex()}


def restore_generator(generator: torch.Generator, state: State) -> None:
    """The CPU and CUDA have different generators, so a state from the other kind can only serve as a fresh seed."""
    if state["device"] == generator.device.type:
        generator.set_state(torch.frombuffer(bytearray.fromhex(state["bytes"]), dtype=torch.uint8))
    else:
        generator.manual_seed(derive_seed(0, state["bytes"]))


@contextmanager
def threads_for(sites: int) -> Iterator[None]:
    """Use no more CPU threads than tensors of that many sites can keep busy.

    Idle threads gain nothing, and on a busy machine the others spend most of their time waiting for them.
    """
    previous = torch.get_num_threads()
    token = _GRANTED_THREADS.set(_GRANTED_THREADS.get() or previous)
    torch.set_num_threads(min(previous, max(1, sites // _SITES_PER_THREAD)))
    try:
        yield
    finally:
        torch.set_num_threads(previous)
        _GRANTED_THREADS.reset(token)


def batches_at_once(device: torch.device) -> int:
    return min(_GRANTED_THREADS.get() or torch.get_num_threads(), _MOST_BATCHES_AT_ONCE) if device.type == "cpu" else 1


def map_batches(
    function: Callable[[_Batch], _Result], batches: Sequence[_Batch], device: torch.device
) -> list[_Result]:
    """Without gradients. On a CPU each batch has its own thread, so it stays in one cache and waits for no other.

    Whatever such a thread maps in turn, it does by itself.
    """
    function, threads = torch.no_grad()(function), batches_at_once(device)
    with threads_for(1):  # for a lone batch too, so that rounding does not depend on the number of threads
        if min(threads, len(batches)) == 1:
            return [function(batch) for batch in batches]
        return list(_pool(threads, os.getpid()).map(function, batches))


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """The pool is kept, since a new thread has to fault in all its memory again. A forked process needs its own."""
    return ThreadPoolExecutor(threads, initializer=_GRANTED_THREADS.set, initargs=(1,))


@contextmanager
def full_precision() -> Iterator[None]:
    """Keep float32 matrix products and convolutions in float32 and repeatable, whatever the calling program has set.

    In TF32 or bfloat16 the transform to modes is no longer orthogonal, which biases ln q and ΔH.
    """
    mkldnn, cudnn = cast(Any, torch.backends.mkldnn), cast(Any, torch.backends.cudnn)
    backends = (torch.backends.cuda.matmul, cudnn.conv, mkldnn.matmul, mkldnn.conv)
    previous = [backend.fp32_precision for backend in backends]
    choices, (cudnn.deterministic, cudnn.benchmark) = (cudnn.deterministic, cudnn.benchmark), (True, False)
    for backend in backends:
        backend.fp32_precision = "ieee"
    try:
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            yield
    finally:
        cudnn.deterministic, cudnn.benchmark = choices
        for backend, precision in zip(backends, previous, strict=True):
            backend.fp32_precision = precision
