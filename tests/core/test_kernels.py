"""Every back end of every kernel, against the kernel's reference in double precision."""

import copy
import importlib
import pkgutil
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from scorefield import Theory, kernels
from scorefield.kernels.base import Kernel
from scorefield.kernels.clusters import flip_clusters
from scorefield.kernels.sines import sines_and_cosines
from scorefield.kernels.site_layer import SiteLayer, evaluate_layer
from tests.core.test_flow import random_diffusion
from tests.theories import normal, shapes


def phases(shape, count, scale):
    return ((10**scale * normal(count, *shape)).float(),)


def layer_and_modes(shape, count, scale):
    layer = random_diffusion(Theory(shape=shape, kappa=0.1, lambda_=0.1)).network(torch.tensor([scale]).double()).layer
    stronger = layer._replace(weight_in=4 * layer.weight_in, gain=4 * layer.gain)
    return SiteLayer(layer.lattice, *(each.float() for each in stronger[1:])), normal(1, count, *shape).float()


def clusters(shape, count, scale):
    sites = torch.arange(np.prod(shape), dtype=torch.int32).view(shape)
    neighbours = torch.stack([sites.roll(1, axis).flatten() for axis in range(len(shape))], 1)
    fields = (0.5 + normal(min(count, 3), sites.numel())).float()
    return fields, 0.3 * fields[: len(fields) * (count % 2)], neighbours, 2**scale, np.random.default_rng(count)


ARGUMENTS = {sines_and_cosines: phases, evaluate_layer: layer_and_modes, flip_clusters: clusters}


def in_double(value):
    if isinstance(value, SiteLayer):
        return SiteLayer(*map(in_double, value))
    return value.double() if isinstance(value, torch.Tensor) and value.is_floating_point() else copy.deepcopy(value)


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
def test_every_back_end_matches_the_reference(kernel, shape, count, scale):
    for serves, back_end in kernel.back_ends:
        arguments = ARGUMENTS[kernel](shape, count, scale)
        precise = [in_double(each) for each in arguments]
        with patch("scorefield.kernels.site_layer._SMALLEST_VOLUME", 0), torch.no_grad():
            assert serves(*arguments)
            found, expected = back_end(*arguments) or arguments[:1], kernel.reference(*precise) or precise[:1]
        sizes = [each.abs().max() for each in expected]
        if kernel is evaluate_layer:  # its divergence is a sum whose terms may cancel
            sizes[1] = np.prod(shape) * arguments[0].gain.abs().sum()
        for ours, theirs, size in zip(found, expected, sizes, strict=True):
            assert (ours - theirs).abs().max() < 1e-5 * size
