"""Every back end of every kernel, against the kernel's reference in double precision."""

import copy
import importlib
import os
import pkgutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import stats

from scorefield import Theory, kernels
from scorefield.kernels import compiling
from scorefield.kernels.base import Kernel
from scorefield.kernels.butterflies import Butterflies
from scorefield.kernels.clusters import flip_clusters
from scorefield.kernels.coefficients import Coefficients
from scorefield.kernels.flows import carry, carry_with_score
from scorefield.kernels.noise import normal_noise, random_words
from scorefield.kernels.sines import sines_and_cosines
from scorefield.lattice import Lattice
from scorefield.parts.ode import ADAMS_MOULTON
from scorefield.parts.schedules import SCHEDULES
from tests.core.test_flow import random_diffusion
from tests.theories import normal, shapes


def phases(shape, count, scale):
    return ((10**scale * normal(64 + count, *shape)).float(),)


def flow_and_modes(shape, count, scale):
    """From one step to nine, with one channel to seven."""
    diffusion = random_diffusion(Theory(shape=shape, kappa=0.1, lambda_=0.1), channels=1 + count % 7)
    sigmas, tableau = ADAMS_MOULTON.stages(SCHEDULES["vp"], np.exp(scale) * np.linspace(1.5, 1, 2 + count % 9))
    velocity = diffusion.legs[0].velocity(torch.tensor(sigmas).double())
    stronger = replace(velocity, weight_in=4 * velocity.weight_in)
    return (
        Coefficients(velocity.lattice, *(each.float() for each in stronger.tensors)),
        tableau,
        normal(count, *shape).float(),
    )


def with_score(shape, count, scale):
    return *flow_and_modes(shape, count, scale), normal(count, *shape, seed=1).float()


def clusters(shape, count, scale):
    sites = torch.arange(np.prod(shape), dtype=torch.int32).view(shape)
    neighbours = torch.stack([sites.roll(1, axis).flatten() for axis in range(len(shape))], 1)
    fields = (0.5 + normal(min(count, 3), sites.numel())).float()
    return fields, 0.3 * fields[: len(fields) * (count % 2)], neighbours, 2**scale, np.random.default_rng(count)


def counters(shape, count, scale):
    start = int(2 ** (34 + 10 * scale))
    return count**10, start, start + int(np.prod(shape)), torch.device("cpu")


ARGUMENTS = {
    sines_and_cosines: phases,
    carry: flow_and_modes,
    carry_with_score: with_score,
    flip_clusters: clusters,
    random_words: counters,
}
BY_TRITON = (carry, carry_with_score, random_words)
"""Their last back end is for a GPU."""


def for_triton(value, device):
    """It serves no units of the zero mode."""
    if isinstance(value, Coefficients):
        tensors = (*value.tensors[:5], *(each[:, :0] for each in value.tensors[5:]))
        return Coefficients(Lattice(value.lattice.shape, device), *(each.to(device) for each in tensors))
    return value.to(device) if isinstance(value, torch.Tensor) else device if isinstance(value, torch.device) else value


def in_double(value):
    if isinstance(value, Coefficients):
        return Coefficients(value.lattice, *map(in_double, value.tensors))
    return value.double() if isinstance(value, torch.Tensor) and value.is_floating_point() else copy.deepcopy(value)


def with_gradients(function, arguments):
    """Its results, or else its first argument; and the gradients of the first result, if it has any."""
    tensors = (
        [*arguments[0].tensors, arguments[2]] if isinstance(arguments[0], Coefficients) and len(arguments) == 4 else []
    )
    for tensor in tensors:
        tensor.requires_grad_()
    results = function(*arguments)
    results = arguments[:1] if results is None else [results] if isinstance(results, torch.Tensor) else results
    if not tensors:
        return results
    objective = (results[0] * normal(*results[0].shape, seed=2).to(results[0].device)).sum()
    return *results, *torch.autograd.grad(objective, [each for each in tensors if each.numel()])


def assert_matches_the_reference(kernel, back_end, arguments):
    precise = [in_double(each) for each in arguments]
    found, expected = with_gradients(back_end, arguments), with_gradients(kernel.reference, precise)
    sizes = [each.abs().max() if each.is_floating_point() else 1 for each in expected]
    if kernel in (carry, carry_with_score):  # the divergence is a sum whose terms may cancel
        network = precise[0]
        terms = network.lattice.volume * network.gain.abs().sum(1) + (
            network.zero_slope * network.zero_amplitude
        ).abs().sum(1)
        sizes[len(arguments) - 2] = terms.numpy(force=True) @ np.abs(arguments[1].weights)
    for ours, theirs, size in zip(found, expected, sizes, strict=True):
        assert (ours - theirs).abs().max() < 1e-5 * size


def test_every_kernel_is_listed_here():
    modules = [
        importlib.import_module(f"{kernels.__name__}.{each.name}") for each in pkgutil.iter_modules(kernels.__path__)
    ]
    assert {each for module in modules for each in vars(module).values() if isinstance(each, Kernel)} == set(ARGUMENTS)


@pytest.mark.parametrize("kernel", ARGUMENTS, ids=lambda kernel: kernel.__name__)
@given(shapes, st.integers(1, 40), st.floats(-3, 2))
@example((16, 16), 35, 0.0)
@example((72, 78), 9, 0.0)
@example((11, 8, 12), 1, 0.0)
@example((62, 32), 17, 0.0)
@example((47, 64), 3, 0.0)
@example((5, 23, 37), 19, 0.0)
@example((33, 128), 2, 0.0)
@example((838,), 20, 0.0)
def test_every_back_end_for_a_cpu_matches_the_reference(kernel, shape, count, scale):
    for serves, back_end in kernel.back_ends[: -1 if kernel in BY_TRITON else None]:
        arguments = ARGUMENTS[kernel](shape, count, scale)
        assert serves(*arguments)
        assert_matches_the_reference(kernel, back_end, arguments)


@pytest.mark.parametrize("kernel", BY_TRITON, ids=lambda kernel: kernel.__name__)
@pytest.mark.parametrize(
    ("shape", "count", "scale"), [((5, 6), 10, 0.0), ((3, 2, 4), 7, -2.0), ((521,), 1, 1.0), ((70, 40), 33, 0.5)]
)
def test_every_back_end_for_a_gpu_matches_the_reference(kernel, shape, count, scale, device):
    """Without a GPU they run in Triton's interpreter, which is too slow for the last case."""
    pytest.importorskip("triton")
    if device.type == "cpu" and (torch.cuda.is_available() or np.prod(shape) > 1000):
        pytest.skip("not for the interpreter")
    serves, back_end = kernel.back_ends[-1]
    arguments = [for_triton(each, device) for each in ARGUMENTS[kernel](shape, count, scale)]
    assert bool(serves(*arguments)) == (device.type == "cuda")
    assert_matches_the_reference(kernel, back_end, arguments)


def test_noise_is_standard_normal_and_independent_out_into_its_tails(device):
    noise = normal_noise(12, 5, 5 + 2**23, device).cpu().double().numpy()
    edges = np.linspace(-4.5, 4.5, 91)
    shares = np.diff(stats.norm.cdf([-np.inf, *edges, np.inf]))
    assert 0.001 < stats.chisquare(np.bincount(np.digitize(noise, edges)), len(noise) * shares).pvalue < 0.999
    for values in (noise, (noise**2 - 1) / np.sqrt(2)):
        assert all(abs(values[lag:] @ values[:-lag]) < 4 * np.sqrt(len(noise)) for lag in (1, 2, 3, 4, 8))


@given(st.integers(2, 300))
@example(13 * 17 * 4)
@example(1021)
def test_the_butterflies_of_any_extent_give_its_hartley_transform_at_a_modest_cost(extent):
    line, table = normal(extent).numpy(), Butterflies(extent)
    memory, found = np.full(table.places, np.nan), np.full(extent, np.nan)
    memory[:extent] = hartley(line.reshape(table.done, -1)).ravel()
    for rows in table.passes:
        target = found if rows is table.passes[-1] else memory
        for (x, y, z, plus, minus), (cos, sin) in zip(rows[:, :5].astype(int), rows[:, 5:], strict=True):
            first, second = memory[x], cos * memory[y] + sin * memory[z]
            target[plus], target[minus] = first + second, first - second
    np.testing.assert_allclose(found, hartley(line), atol=1e-10)
    assert sum(map(len, table.passes)) < 7 * extent * np.log2(extent)


def hartley(lines):
    modes = np.fft.fft(lines, axis=0)
    return modes.real - modes.imag


def test_a_second_process_compiles_nothing_and_a_damaged_cache_or_none_does_no_harm(tmp_path):
    program = "import torch, scorefield.kernels.sines as s; print(s.sines_and_cosines(torch.zeros(64))[1].sum())"

    def loads_from(folder):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(folder), "NUMBA_DEBUG_CACHE": "1"}
        output = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True).stdout
        assert "tensor(64.)" in output
        return "data loaded" in output

    (tmp_path / "file").touch()
    assert [loads_from(each) for each in (tmp_path, tmp_path, tmp_path / "file")] == [False, True, False]
    next(tmp_path.rglob("*.nbc")).write_bytes(b"")
    assert not loads_from(tmp_path)
    assert not list(tmp_path.rglob("*.nbc"))


def test_a_change_to_any_kernel_leaves_the_cache_behind(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiling, "__file__", str(tmp_path / "compiling.py"))
    folders = []
    for text in ("one", "one", "another"):
        (tmp_path / "callee.py").write_text(text)
        folders.append(compiling._cache_folder.__wrapped__())
    assert folders[0] == folders[1] != folders[2]
