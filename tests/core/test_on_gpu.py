"""The fast paths of a GPU: that they compile, are checked before use, and change no result."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import scorefield
from scorefield import Theory
from scorefield.kernels import flows, graphs, noise
from scorefield.kernels.graphs import Replay
from scorefield.kernels.on_gpu import SlowPathWarning
from tests.theories import CRITICAL

CPU = torch.device("cpu")

COMPILE = """
import functools, sys, types, warnings, torch, triton
from triton.backends.compiler import GPUTarget
from scorefield.kernels import flows, noise

target, run = GPUTarget("cuda", int(sys.argv[1]), 32), triton.JITFunction.run
triton.runtime.driver.set_active(
    types.SimpleNamespace(get_current_device=int, get_current_stream=int, get_current_target=lambda: target)
)

def compile_only(self, *arguments, **named):
    kernel = run(self, *arguments, **named | {"warmup": True})
    assert kernel.asm["cubin"] and "approx" not in kernel.asm["ptx"]
    print(kernel.name, kernel.hash)

triton.JITFunction.run = compile_only
flows.passes = noise.passes = lambda _, pairs: pairs()
noise._is_right_on(torch.device("cpu"))
for with_score in (False, True):
    flows._triton_is_right(torch.device("cpu"), 24, 6, 3, with_score)
"""


@pytest.fixture
def interpreter():
    pytest.importorskip("triton")
    if torch.cuda.is_available():
        pytest.skip("the kernels are compiled here")


@pytest.mark.parametrize("architecture", [80, 90])
def test_the_kernels_compile_once_for_each_task_and_to_no_approximate_arithmetic(architecture, tmp_path):
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", COMPILE, str(architecture)], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert len(set(done.stdout.splitlines())) == 1 + 3 * 3


@pytest.mark.usefixtures("interpreter")
def test_the_check_at_first_use_passes_right_kernels_and_refuses_wrong_or_broken_ones(monkeypatch):
    from scorefield.kernels.triton import flow, philox

    def check():
        return flows._triton_is_right.__wrapped__(CPU, 2, 1, 1, True)

    assert check()
    assert noise._is_right_on.__wrapped__(CPU)
    right = flow.TritonFlow.backward
    monkeypatch.setattr(flow.TritonFlow, "backward", lambda *given: [1.001 * each for each in right(*given)])
    with pytest.warns(SlowPathWarning, match="results differ"):
        assert not check()
    monkeypatch.setattr(philox, "fill", lambda *_: subprocess.run(["no-such-compiler"]))
    with pytest.warns(SlowPathWarning, match="no-such-compiler"):
        assert not noise._is_right_on.__wrapped__(CPU)


class NoWaiting(TorchDispatchMode):
    """Refuses the operations that would read from a GPU, or copy to it."""

    def __torch_dispatch__(self, function, types, arguments=(), named=None):
        if function.overloadpacket.__name__ in {"_local_scalar_dense", "lift_fresh", "nonzero", "_unique2", "equal"}:
            raise RuntimeError(f"{function} waits for the device")
        return function(*arguments, **named or {})


@pytest.mark.parametrize("couplings", [{"lambda_": 0.1}, {"lambda_": 5, "external_field": 0.1}])
def test_what_graphs_hold_never_waits_for_the_device(couplings, monkeypatch):
    called = set()

    def call_again_without_waiting(_, function, *arguments):
        function(*arguments)
        with NoWaiting():
            called.add(function.__name__)
            return function(*arguments)

    monkeypatch.setattr(Replay, "__call__", call_again_without_waiting)
    monkeypatch.setattr(flows.carry_with_score, "back_ends", [])
    theory = Theory(shape=(2, 3), kappa=0.2, **couplings)
    scorefield.train(theory, kappa=(0.19, 0.21), updates=4, seed=1, device="cpu")
    scorefield.run_hmc(theory, 8, seed=1, device="cpu")
    assert len(called) == 3
    with NoWaiting(), pytest.raises(RuntimeError, match="waits"):
        bool(torch.ones(()))


@pytest.mark.gpu
@pytest.mark.parametrize(
    "work",
    [
        lambda: scorefield.run_hmc(CRITICAL, 500, seed=1, device="cuda").summary["magnetization"],
        lambda: scorefield.train(CRITICAL, updates=40, seed=1, device="cuda").fingerprint,
        lambda: (
            scorefield.train(
                Theory(shape=(4, 4), kappa=0.2, lambda_=5), kappa=(0.18, 0.22), updates=200, seed=1, device="cuda"
            ).fingerprint
        ),
    ],
    ids=["hmc", "training", "range"],
)
def test_graphs_are_replayed_and_change_no_bit(work, monkeypatch):
    replays, replay = [], graphs._Graph.replay
    monkeypatch.setattr(graphs._Graph, "replay", lambda graph: replays.append(id(graph)) or replay(graph))
    replayed = work()
    assert len(replays) > len(set(replays))
    monkeypatch.setattr(graphs, "_MOST_GRAPHS", 0)
    np.testing.assert_array_equal(replayed, work())


@pytest.mark.gpu
def test_graphs_outlive_the_end_of_others():
    def product(first, second):
        return [first @ second]

    rows = torch.randn(8, 2**17, generator=torch.Generator().manual_seed(1)).cuda()  # so long that it needs a workspace
    replays, given = [Replay(), Replay()], (rows, rows.T.contiguous())
    for replay in 3 * replays:
        replay(product, *given)
    del replays[0]
    torch.cuda.empty_cache()
    torch.testing.assert_close(replay(product, *given), product(*given))


@pytest.mark.gpu
def test_a_graph_that_differs_from_its_function_is_never_used():
    replay, numbers = Replay(), iter(range(100))

    def impure(values):
        return [values + next(numbers)]

    with pytest.warns(SlowPathWarning):
        found = [float(replay(impure, torch.zeros(1, device="cuda"))[0]) for _ in range(6)]
    assert found == [0, 1, 2, 4, 5, 6]
