"""The theory of a user's own action, and the survey that finds its symmetries and its wells."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from scorefield.actions.custom.code import TorchCode
from scorefield.actions.custom.landscape import Gaussian, Landscape
from scorefield.errors import InputError
from scorefield.runtime import threads_for
from scorefield.theories.base import LARGEST_DYNAMIC_RANGE, Well, with_margin
from scorefield.theories.custom import StatedAction, Survey
from scorefield.theories.phi4 import Theory

_UNIFORM_FIELDS = np.sinh(np.linspace(-10, 10, 1001))
_MOST_WELLS = 6
_SAME_WELL = 0.3
"""Centres that differ by less than this share of a site's width are those of one well."""
_WALL_WIDTHS = (0.1, 1, 2, 4, 8)
_LINEAR = 1e-6


class CustomTheory(StatedAction):
    """A real field on a lattice, with any action that torch can differentiate. It goes wherever a `Theory` does.

    The action is tried out at once, to find its symmetries, its wells and a Gaussian near it. A model or an ensemble
    stores no code, but knows its action by a few values. To draw from a saved model, make its theory again first.

    Args:
        shape: The extents of the lattice. Its boundaries are whatever the action makes them.
        action: A function from float64 fields (n, *shape) to their actions (n,). Several threads may call it at once.

    Raises:
        pydantic.ValidationError: If the shape is out of range.
        InputError: If the action has another shape, is not finite, has no gradient or has no lower bound.

    Example:
        >>> def action(phi):
        ...     return ((phi.roll(1, 1) - phi) ** 2 / 2 + phi**2 / 4 - phi.cos()).sum(1)
        >>> print(scorefield.CustomTheory((16,), action))
        16, a custom action
    """

    def __init__(self, shape: Sequence[int], action: Callable[[Tensor], Tensor]) -> None:
        lattice = Theory.model_validate({"shape": shape, "kappa": 0, "lambda": 0})
        with threads_for(1), torch.inference_mode(False):
            (code := TorchCode(action, lattice.shape)).check()
            super().__init__(shape=lattice.shape, survey=_survey(code, lattice.measured_axes))
        self.hold(code)


def _survey(code: TorchCode, longest_axes: tuple[int, ...]) -> Survey:
    is_even, axes, first = code.is_unchanged_by(torch.neg), range(1, 1 + len(code.shape)), longest_axes[0]
    minima = _uniform_minima(code, is_even)
    landscape = Landscape(code.action, code.gradient, code.shape, minima[0])
    gaussians = _distinct(landscape, [landscape.fit(each, moves=True) for each in minima], is_even)
    best, variance = gaussians[0], float(landscape.variances(gaussians[0]).mean())
    if not abs(best.centre) < LARGEST_DYNAMIC_RANGE * math.sqrt(landscape.variances(best).min()):
        raise InputError(
            f"the field lies near {best.centre:.3g}, over 10,000 times its own fluctuations, which configurations "
            "stored in single precision cannot resolve: shift it in the action"
        )
    mirror, is_exact = (0.0, True) if is_even else _mirror(landscape, gaussians)
    wells = [Well(each.centre, each.mass, landscape.free_energy(each)) for each in gaussians]
    rivals = with_margin(wells, code.volume) if len(wells) > (2 if is_exact else 1) else ()
    return Survey(
        probes=code.probes(),
        is_even=is_even,
        is_homogeneous=all(code.is_unchanged_by(partial(torch.roll, shifts=1, dims=axis)) for axis in axes),
        alike_axes=[
            each
            for each in longest_axes
            if code.is_unchanged_by(partial(torch.transpose, dim0=1 + first, dim1=1 + each))
        ],
        mirror=mirror,
        vacuum=best.centre,
        variance=variance,
        walls=_walls(landscape, best, mirror, first) if len(wells) > 1 and best.centre != mirror else 0,
        wells=[(each.centre, each.mass, each.free_energy if each.may_matter else None) for each in rivals],
    )


def _uniform_minima(code: TorchCode, is_even: bool) -> list[float]:
    """The lowest local minima of S among uniform fields, the least first. Of an even action, those from 0 on."""
    fields = torch.from_numpy(_UNIFORM_FIELDS).view(-1, *[1] * len(code.shape)).expand(-1, *code.shape)
    actions = np.nan_to_num(code.action(fields).numpy(), nan=np.inf, posinf=np.inf, neginf=np.inf)
    is_least = (actions < np.r_[np.inf, actions[:-1]]) & (actions <= np.r_[actions[1:], np.inf])
    places = np.flatnonzero(is_least)
    minima = _UNIFORM_FIELDS[places[actions[places].argsort(kind="stable")]].round(12)
    return list(dict.fromkeys((np.abs(minima) if is_even else minima).tolist()))[:_MOST_WELLS]


def _distinct(landscape: Landscape, gaussians: list[Gaussian], is_even: bool) -> list[Gaussian]:
    """The best first, with the mirror images that an even action has. Fluctuations may lead several minima to one."""
    found: list[Gaussian] = []
    for gaussian in sorted(gaussians, key=landscape.free_energy):
        near, centre = _SAME_WELL * float(landscape.variances(gaussian).mean().sqrt()), gaussian.centre
        for each in ([abs(centre), -abs(centre)] if abs(centre) > near else [0.0]) if is_even else [centre]:
            if all(abs(each - other.centre) > near for other in found):
                found.append(gaussian._replace(centre=each))
    return found


def _mirror(landscape: Landscape, gaussians: list[Gaussian]) -> tuple[float, bool]:
    """The c whose reflection changes S by the least beside a term in Σφ, and whether that leaves nothing."""
    best = gaussians[0]
    fields = (best.centre + landscape.fluctuations(best)).flatten(0, 1)
    forces = landscape.gradient(fields)

    def misfit(mirror: float) -> float:
        changes = (forces + landscape.gradient(2 * mirror - fields)).nan_to_num(1e100)
        return max(_LINEAR, float(changes.var(0).mean().sqrt() / forces.std()))

    mirror = min([best.centre, 0.0, *((best.centre + each.centre) / 2 for each in gaussians[1:])], key=misfit)
    return mirror, misfit(mirror) == _LINEAR


def _walls(landscape: Landscape, best: Gaussian, mirror: float, axis: int) -> float:
    """2L·e^(−F) for the extent L of that axis, where F is half of what the cheapest pair of walls across it costs."""
    shape = landscape.lattice.shape
    places = (torch.arange(shape[axis]) + 0.5).double().view(-1, *[1] * (len(shape) - 1 - axis))
    distances = (2 * math.pi * places / shape[axis]).sin() * shape[axis] / (2 * math.pi)
    profiles = (mirror + (best.centre - mirror) * (distances / width).tanh() for width in _WALL_WIDTHS)
    cost = min(landscape.free_energy(best, each) for each in profiles) - landscape.free_energy(best)
    return 2 * shape[axis] * math.exp(-max(0, cost) / 2)
