"""Theories that many tests use."""

import math

import torch
from hypothesis import strategies as st

from scorefield import Theory

CPU = torch.device("cpu")
CRITICAL = Theory(shape=(4, 4), kappa=0.2705, lambda_=0.022)
FREE = [
    Theory(shape=(7,), kappa=0.45, lambda_=0),
    Theory(shape=(3, 6), kappa=0.24, lambda_=0),
    Theory(shape=(2, 3, 5), kappa=0.15, lambda_=0),
    Theory(shape=(3, 2, 4, 2), kappa=0.11, lambda_=0),
]
TINY = [Theory(shape=(2, 2), kappa=0.2, lambda_=0.5), Theory(shape=(3,), kappa=0.4, lambda_=0.3)]

shapes = st.lists(st.integers(2, 7), min_size=1, max_size=4).filter(lambda shape: math.prod(shape) <= 200).map(tuple)
theories = st.builds(Theory, shape=shapes, kappa=st.floats(0, 0.5), lambda_=st.floats(0.01, 2))
tilted_theories = st.builds(
    Theory,
    shape=shapes,
    kappa=st.floats(0, 0.5),
    lambda_=st.floats(0.01, 2),
    external_field=st.floats(-1, 1),
    terms=st.fixed_dictionaries({}, optional={3: st.floats(-0.1, 0.1), 2: st.floats(-0.3, 0.3)})
    | st.fixed_dictionaries({6: st.floats(0.01, 0.1)}, optional={5: st.floats(-0.05, 0.05), 4: st.floats(-0.5, 0)})
    | st.just({7: 0.01, 8: 0.02}),
)


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def ising(shape, kappa, external_field=0):
    return Theory(shape=shape, kappa=kappa, lambda_=math.inf, external_field=external_field)
