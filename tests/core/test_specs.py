import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from scorefield import Measured, Theory
from scorefield.errors import describe_invalid
from scorefield.specs.settings import HmcSettings, SampleSettings, TrainSettings
from tests import exact
from tests.theories import CRITICAL, normal, shapes, theories


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"shape": []}, "1 to 4 dimensions"),
        ({"shape": [2] * 5}, "1 to 4 dimensions"),
        ({"shape": [4, 1]}, "shape.1"),
        ({"shape": [4.5]}, "shape.0"),
        ({"shape": [1024, 1025]}, "1,048,576 sites"),
        ({"kappa": -0.1}, "kappa"),
        ({"kappa": math.nan}, "kappa: Input should be a finite number"),
        ({"kappa": True}, "not true or false"),
        ({"kappa": math.inf}, "kappa: Input should be a finite number"),
        ({"lambda": -math.inf}, "lambda: must be at least 0, or inf for the Ising model"),
        ({"lambda": math.nan}, "lambda: must be at least 0, or inf for the Ising model"),
        ({"lambda": "inf", "terms": {6: 0.1}}, "there are no further terms"),
        ({"lambda": 0, "kappa": 0.25}, "kappa < 1/(2D) = 0.25"),
        ({"convention": "albergo"}, "leave it out with kappa and lambda"),
        ({"mass": 1}, "mass: unknown field"),
    ],
)
def test_an_impossible_theory_is_refused_with_the_reason(change, cause):
    with pytest.raises(ValidationError) as refusal:
        Theory.model_validate(CRITICAL.model_dump() | change)
    assert cause in describe_invalid(refusal.value.errors())


@given(theories)
def test_a_theory_survives_json_under_its_public_names(theory):
    assert theory.model_dump().keys() == {"shape", "kappa", "lambda"}
    assert Theory.model_validate_json(theory.model_dump_json()) == theory


@given(shapes, st.floats(-12, 12), st.floats(0.01, 100))
def test_albergos_convention_gives_his_action(shape, mass_squared, g):
    theory, psi = Theory.from_mass(shape, mass_squared, g, "albergo"), normal(2, *shape).numpy()
    axes = tuple(range(1, psi.ndim))
    spelled = (sum((np.roll(psi, -1, axis) - psi) ** 2 for axis in axes) + mass_squared * psi**2 + g * psi**4).sum(axes)
    np.testing.assert_allclose(exact.action(theory, psi / theory.scale_of(theory.own_field)), spelled, atol=1e-8)
    plain = Theory.model_validate_json(theory.model_dump_json())
    assert (plain, hash(plain), plain.own_field) == (theory, hash(theory), "phi")


@given(shapes, st.floats(1e-6, 1e6), st.sampled_from([None, "albergo"]))
def test_lambda_is_exactly_a_half_without_a_diagonal_term(shape, g, convention):
    theory = Theory.from_mass(shape, -2 * len(shape), g, convention)
    assert (theory.kappa, theory.lambda_) == (pytest.approx(math.sqrt(0.5 / g)), 0.5)
    assert theory.matches(theory.model_copy(update={"lambda_": g * theory.kappa**2}))
    assert not theory.matches(theory.model_copy(update={"lambda_": 0.500001}))


def test_an_unknown_convention_is_refused():
    with pytest.raises(ValidationError, match="convention: Input should be 'albergo'"):
        Theory.from_mass((4, 4), -4, 5, "gerdes")


def test_a_missing_seed_is_drawn():
    assert len({SampleSettings().seed, SampleSettings().seed, SampleSettings(seed=None).seed}) == 3


def test_settings_that_contradict_each_other_are_refused():
    with pytest.raises(ValidationError, match="give one of them"):
        TrainSettings(theory=CRITICAL, updates=10, max_seconds=10)
    with pytest.raises(ValidationError, match="8 chains cannot share 4 samples"):
        HmcSettings(theory=CRITICAL, samples=4, chains=8)


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (0.81236, 0.00312, "0.8124(31)"),
        (192.04, 1.84, "192.0(1.8)"),
        (1692.3, 66.4, "1692(66)"),
        (1.23456, 0.0997, "1.23(10)"),
        (-0.00001, 0.004, "0.0000(40)"),
    ],
)
def test_bracket_notation(value, error, text):
    assert str(Measured(value=value, error=error)) == text


@given(st.floats(-1e3, 1e3), st.floats(1e-9, 0.9))
def test_bracket_notation_reads_back(value, error):
    digits, bracket = str(Measured(value=value, error=error)).removesuffix(")").split("(")
    assert float(bracket) * 10 ** -len(digits.split(".")[1]) == pytest.approx(error, rel=0.051)
    assert abs(float(digits) - value) <= 0.051 * error
