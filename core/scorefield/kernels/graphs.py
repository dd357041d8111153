"""CUDA graphs. A GPU runs a small operation in a fifth of the time that Python takes to launch it."""

import gc
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from scorefield.kernels.on_gpu import passes

_CALLS_BEFORE_RECORDING = 2
"""The first fills any caches. A record costs several calls, and does not pay for arguments that seldom return."""
_MOST_GRAPHS, _LARGEST_ARGUMENT = 128, 2**21
"""Each graph keeps memory of its own. Operations on more numbers than that outlast their launches anyway."""
_IDLE_STREAMS, _LIVING = defaultdict[int, list[torch.cuda.Stream]](list), weakref.WeakSet["Replay"]()
"""The streams of each device that are free, and the replays that have one."""
_MOST_BEFORE_COLLECTING = 4
"""Replays end in cycles of references, which take a third of a second to collect."""


class _Graph(NamedTuple):
    record: torch.cuda.CUDAGraph
    results: Sequence[Tensor]

    def replay(self) -> list[Tensor]:
        """Copies, since all graphs of a `Replay` work in the same memory."""
        self.record.replay()
        return [each.clone() for each in self.results]


class Replay:
    """Calls a function that gives tensors. On a GPU, one that keeps returning is recorded, checked and replayed.

    The function must never wait for the device or copy from the host, and must leave its arguments as they are. Its
    results may depend only on those, and on tensors that are never replaced, such as a network's parameters. Arguments
    that are not tensors must be hashable, and each set of them has its own graph. Generators move on as in a call.
    """

    def __init__(self, is_allowed: bool = True) -> None:
        self._is_allowed, self._calls = is_allowed, Counter[Hashable]()
        self._graphs: dict[Hashable, _Graph] = {}
        self._inputs: dict[Hashable, Tensor] = {}

    def __call__(self, function: Callable[..., Sequence[Tensor]], *arguments: Any) -> Sequence[Tensor]:
        tensors = [each for each in arguments if isinstance(each, Tensor)]
        if not (tensors[0].is_cuda and self._is_allowed and max(map(Tensor.numel, tensors)) <= _LARGEST_ARGUMENT):
            return function(*arguments)
        key = (function, *((each.shape, each.dtype) if isinstance(each, Tensor) else each for each in arguments))
        self._calls[key] += 1
        is_due = self._calls[key] > _CALLS_BEFORE_RECORDING and len(self._graphs) < _MOST_GRAPHS
        if not (is_due or key in self._graphs):
            return function(*arguments)
        with torch.cuda.device_of(tensors[0]):
            placed = [self._place(number, each) for number, each in enumerate(arguments)]
            if graph := self._graphs.get(key):
                return graph.replay()
            generators = [each for each in arguments if isinstance(each, torch.Generator)]
            return self._record(key, partial(function, *placed), generators)

    @cached_property
    def _stream(self) -> torch.cuda.Stream:
        """No other living `Replay` records on it, as the end of a graph frees the cuBLAS workspace of its stream."""
        if len(_LIVING) >= _MOST_BEFORE_COLLECTING:
            gc.collect()
        _LIVING.add(self)
        idle = _IDLE_STREAMS[torch.cuda.current_device()]
        weakref.finalize(self, idle.append, stream := idle.pop() if idle else torch.cuda.Stream())
        return stream

    def _place(self, number: int, argument: Any) -> Any:
        """Copy a tensor to where the graphs read it."""
        if not isinstance(argument, Tensor):
            return argument
        if (key := (number, argument.shape, argument.dtype)) not in self._inputs:
            self._inputs[key] = argument.new_empty(argument.shape)
        return self._inputs[key].copy_(argument)

    def _record(
        self, key: Hashable, call: Callable[[], Sequence[Tensor]], generators: list[torch.Generator]
    ) -> Sequence[Tensor]:
        """Give the results of a plain call, and keep the graph if its first replay gives the same."""
        stream, before = self._stream, [each.get_state() for each in generators]
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # libraries set each stream up at its first use, which cannot be recorded
            expected = call()
        torch.cuda.current_stream().wait_stream(stream)
        after = [each.get_state() for each in generators]

        def first_replay() -> Iterable[tuple[Tensor, Tensor]]:
            record, pool = torch.cuda.CUDAGraph(), next((each.record.pool() for each in self._graphs.values()), None)
            for generator, state in zip(generators, before, strict=True):
                record.register_generator_state(generator.set_state(state))
            recording = torch.cuda.graph(record, pool, stream, capture_error_mode="thread_local")
            with _no_collection(), torch.cuda.stream(stream), recording:  # which stays on its stream if it fails
                self._graphs[key] = _Graph(record, call())
            torch.cuda.current_stream().wait_stream(stream)  # a record starts by rewinding the generators on its stream
            return zip(self._graphs[key].replay(), expected, strict=True)

        try:
            self._is_allowed = passes("A CUDA graph", first_replay)
        except torch.OutOfMemoryError:
            self._is_allowed = False
        if not self._is_allowed:
            self._graphs, self._inputs = {}, {}
        for generator, state in zip(generators, after, strict=True):
            generator.set_state(state)
        return expected


@contextmanager
def _no_collection() -> Iterator[None]:
    """The end of an old graph would spoil the record of a new one."""
    collects = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collects:
            gc.enable()
