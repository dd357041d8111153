"""Comparing today's answers with those that release 0.1.0 gave for the files in `tests/stored/`."""

import math

import numpy as np
import pytest

from tests import exact

LOG_DENSITY_TOLERANCE = 2 * 0.25 / math.sqrt(10_000)
"""The spread of the error in ln q that step control allows a default run, once for each side of a comparison."""


def assert_kept(now, then, where="the answer"):
    """Everything in the JSON value `then` is the same in `now`, up to rounding. An object may have gained keys."""
    if isinstance(then, dict):
        assert then.keys() <= now.keys(), where
        for key, value in then.items():
            assert_kept(now[key], value, f"{where}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for index, value in enumerate(then):
            assert_kept(now[index], value, f"{where}[{index}]")
    else:
        assert now == (pytest.approx(then, rel=1e-9, abs=1e-12) if isinstance(then, float) else then), where


def assert_same_estimate(now, then):
    """The numbers and the verdict are the same. The checks' own statistics and their wording are free to improve."""
    assert_kept(now, {name: value for name, value in then.items() if name not in ("diagnostics", "problems")})


def assert_drawn_from(model, draws):
    """The weights of the records `draws` are −S − ln q under the model, within what step control allowed their run."""
    log_weights = -exact.action(model.theory, draws["field"].astype(float)) - model.log_density(draws["field"])
    assert np.abs(log_weights - draws["log_weight"]).mean() < 0.25 / math.sqrt(len(draws))
