"""The flow by levels: its geometry on any lattice, its start, and the way from one size to another."""

import math
from itertools import pairwise

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import scorefield
from scorefield import Theory
from scorefield.actions.registry import action_of
from scorefield.models.flow import Flow
from scorefield.models.prior import TwoHumps
from scorefield.models.start import Start
from scorefield.specs.parts import Scheme
from tests.core.test_flow import random_diffusion
from tests.theories import CPU, FREE, normal

shapes = st.lists(st.integers(2, 40), min_size=1, max_size=4).filter(lambda shape: math.prod(shape) <= 4000).map(tuple)


def untrained(shape):
    return random_diffusion(Theory(shape=shape, kappa=0.1, lambda_=0.1), polished=True)


@given(shapes)
@settings(max_examples=20)
def test_a_level_moves_only_its_own_modes_and_sees_their_waves(shape):
    diffusion = untrained(shape)
    levels, lattice = diffusion.flow.levels, diffusion.action.lattice
    assert levels[-1].modes.tolist() == list(range(lattice.volume))
    for coarse, fine in pairwise(levels):
        velocity = coarse(torch.ones(1, dtype=torch.float64), diffusion.flow.unit)
        moved = coarse.modes[velocity.filter_out[0, 0, coarse.lattice.shell.flatten()].abs() > 1e-9]
        assert len(set(coarse.modes.tolist())) == coarse.lattice.volume < fine.lattice.volume
        assert {0} < set(moved.tolist()) <= set(fine.modes.tolist())


@pytest.mark.parametrize(
    "symmetry", [torch.neg, lambda f: f.roll(4, -1), lambda f: f.flip(-2).roll(1, -2), lambda f: f.mT]
)
def test_the_density_has_the_symmetries_of_the_coarsest_lattice(symmetry):
    flow, fields = Flow(untrained((16, 16)), 4), normal(3, 16, 16)
    torch.testing.assert_close(flow.log_density(symmetry(fields)), flow.log_density(fields))


@pytest.mark.parametrize(
    "scheme", [Scheme(solver="heun", schedule="edm"), Scheme(solver="adams-bashforth", grid="karras")], ids=str
)
def test_other_schemes_end_at_the_same_draws(scheme):
    diffusion, noise = untrained((9, 5)), normal(3, 9, 5)
    torch.testing.assert_close(
        Flow(diffusion, 200, scheme).draw(noise), Flow(diffusion, 32).draw(noise), atol=1e-3, rtol=0
    )


@given(shapes, shapes)
@settings(max_examples=15)
def test_levels_find_their_counterparts_on_any_other_lattice(shape, other):
    ours, theirs = untrained(shape).flow, untrained(other).flow
    pairs = ours.counterparts(theirs)
    assert pairs[0] == (ours.levels[-1], theirs.levels[-1])
    assert all(their is not theirs.levels[-1] for _, their in pairs[1:])
    assert len({id(our) for our, _ in pairs}) == len(pairs) == (len(ours.levels) if theirs.levels[1:] else 1)
    assert all(our is their for our, their in ours.counterparts(ours))


@pytest.mark.parametrize("theory", FREE, ids=str)
def test_the_start_takes_the_spectrum_of_a_free_field(theory):
    action = action_of(theory, CPU)
    start, widths = Start(action), action.gaussian_variances.sqrt()
    start.match((normal(20_000, *theory.shape) * widths).float())
    torch.testing.assert_close(start.widths().flatten()[1:], widths.flatten()[1:].float(), atol=0, rtol=0.02)
    assert math.hypot(*start.humps) == pytest.approx(float(widths.flatten()[0]), rel=0.02)


@pytest.mark.parametrize(("centre", "width"), [(10.5, 0.8), (8, 1.1)])
def test_the_humps_move_to_where_the_weights_point(centre, width):
    start = Start(action_of(FREE[0], CPU))
    start.shape.data[0] = 9
    wanted, drawn = TwoHumps(*torch.tensor([centre, math.log(width)])), 9 + 1.6 * normal(64)
    start.refit_humps(drawn, wanted.log_density(drawn) - TwoHumps(*start.shape.detach()[:2]).log_density(drawn))
    assert start.humps == pytest.approx((centre, width), rel=0.06)


def test_a_flow_of_half_the_extents_is_a_good_start_at_the_critical_point():
    small = scorefield.train(Theory(shape=(12, 12), kappa=0.2705, lambda_=0.022), updates=450, seed=1)
    large = scorefield.train(small.theory.model_copy(update={"shape": (24, 24)}), init=small, updates=6, seed=1)
    assert len(large.diffusion.flow.levels) == len(small.diffusion.flow.levels) + 1
    assert large.training.ess > 0.7


@pytest.mark.parametrize(("kappa", "is_critical"), [(0.1715, True), (0.19, False)])
def test_on_a_larger_lattice_draws_start_between_the_vacua_only_if_the_theory_has_weight_there(kappa, is_critical):
    small = scorefield.train(Theory(shape=(4, 4, 4), kappa=kappa, lambda_=0.01), updates=300, seed=1)
    large = scorefield.train(small.theory.model_copy(update={"shape": (8, 8, 8)}), init=small, updates=6, seed=1)
    centre, width = large.diffusion.flow.start.humps
    assert centre / width < 2.3 if is_critical else 4 < centre / width < 6  # long training ends at 5


@pytest.mark.parametrize(
    ("before", "refitted", "expected"),
    [
        ((12, 5), (20, 9), (20, 9)),
        ((12, 5), (96, 40), (24, 10)),
        ((12, 5), (24, 1), (24, 5)),
        ((50, 5), (104, 4), (104, 4)),
    ],
)
def test_overlapping_humps_grow_and_part_no_faster_than_the_root_of_the_volume(before, refitted, expected):
    small, large = (
        Start(action_of(Theory(shape=(extent, extent), kappa=0.25, lambda_=1), torch.device("cpu")))
        for extent in (4, 8)
    )
    with torch.no_grad():
        small._place_humps(*before)
        large._place_humps(*refitted)
    large.limit_growth(small)
    assert large.humps == pytest.approx(expected, rel=1e-5)
