"""Calling a user's function, and refusing one that is no action."""

import itertools
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from scorefield.errors import InputError, describe_out_of_memory
from scorefield.theories.base import Array
from scorefield.theories.custom import ROUNDING, Code

_PROBES = ((0, 0.01), (0, 0.1), (0, 0.5), (0, 1), (0, 3), (0.5, 0.5), (-1, 0.2), (2, 1), (-3, 1), (5, 0.1), (-5, 0.1))
"""The mean and the width of each fixed field. Files hold the action there, so these never change."""
_EXTREME_PROBES = ((0, 1e-4), (0, 1e2), (1e3, 1e3), (0, 1e4), (0, 1e6))
"""They follow those, for fields of another scale. An action may overflow there, which counts as 0."""
_SITES_AT_ONCE = 2**20
_NUDGE, _WRONG_SLOPE = 1e-4, 1e-2
_SIZES, _GROWTH = np.geomspace(0.1, 1e6, 50), 30
"""Along a ray, S must be clearly larger at the last size than at any that is so many times smaller."""
_DESCENT, _SIZE_OF_DESCENT = 100, 1e3


class TorchCode(Code):
    """The function always gets float64 fields of its own, which it may change."""

    def __init__(self, function: Callable[[Tensor], Tensor], shape: tuple[int, ...]) -> None:
        self._function, self.shape, self.volume = function, shape, math.prod(shape)

    def action(self, fields: Array) -> Array:
        if not isinstance(fields, Tensor):
            return self.action(torch.tensor(fields)).numpy(force=True)
        parts = fields.split(max(1, _SITES_AT_ONCE // self.volume))
        with torch.set_grad_enabled(fields.requires_grad and torch.is_grad_enabled()):
            return torch.cat([self._call(part) for part in parts])

    def gradient(self, fields: Array) -> Array:
        if not isinstance(fields, Tensor):
            return self.gradient(torch.tensor(fields)).numpy()
        with torch.inference_mode(False), torch.enable_grad():
            total = self.action(given := fields.detach().clone().requires_grad_()).sum()
            if not total.requires_grad or (found := torch.autograd.grad(total, given, allow_unused=True)[0]) is None:
                raise InputError(
                    "the action has no gradient: compute it from the fields by torch alone, with no detach or no_grad"
                )
        return found

    def probes(self) -> tuple[float, ...]:
        return tuple(self._finite(self.fixed_fields()).tolist())

    def fixed_fields(self) -> Tensor:
        """NumPy promises that `RandomState` never changes its numbers."""
        probes = _PROBES + _EXTREME_PROBES
        noise = np.random.RandomState(0).standard_normal((len(probes), *self.shape))
        return torch.tensor(np.stack([mean + width * each for (mean, width), each in zip(probes, noise, strict=True)]))

    def is_unchanged_by(self, change: Callable[[Tensor], Tensor]) -> bool:
        fields = self.fixed_fields()
        return self._agree(self._finite(change(fields)), self._finite(fields))

    def check(self) -> None:
        """Raise an `InputError` that says why this is no action, if it is none."""
        actions = self.action(fields := self.fixed_fields()[: len(_PROBES)])
        for values, what in ((actions, "the action"), (gradients := self.gradient(fields), "the action's gradient")):
            if not (is_finite := values.reshape(len(fields), -1).isfinite().all(1)).all():
                mean, width = _PROBES[int(is_finite.int().argmin())]
                raise InputError(
                    f"{what} is NaN or infinite at random fields with the mean {mean} and the width {width}: "
                    "it must be finite for all real fields"
                )
        if not self._agree(
            torch.cat([self.action(each) for each in fields.split([1, len(fields) - 1])]), actions, 1e-5
        ):
            raise InputError(
                "a field's action depends on the other fields of its batch, or on chance: axis 0 counts the fields, "
                f"and the lattice's axes are 1 to {len(self.shape)}"
            )
        self._check_slopes(fields, gradients)
        self._check_bounded()

    def _call(self, fields: Tensor) -> Tensor:
        try:
            actions = self._function(fields.to(torch.float64, copy=True, memory_format=torch.contiguous_format))
        except Exception as error:
            if describe_out_of_memory(error):
                raise
            raise InputError(
                f"the action fails on float64 fields of shape {tuple(fields.shape)} on {fields.device}, with "
                f"{type(error).__name__}: {error}. For a gradient it must use torch alone, and any tensor of its own "
                "needs `.to(fields)`"
            ) from error
        if not (isinstance(actions, Tensor) and actions.is_floating_point() and actions.shape == (len(fields),)):
            found = (
                f"{actions.dtype} of shape {tuple(actions.shape)}"
                if isinstance(actions, Tensor)
                else type(actions).__name__
            )
            raise InputError(
                f"the action must give one real number for each field, as a tensor of shape ({len(fields)},) for "
                f"fields of shape {tuple(fields.shape)}, and gives {found}"
            )
        if actions.dtype != torch.float64:
            raise InputError(
                f"the action gives {actions.dtype}, whose rounding hides its symmetries: keep the float64 of the "
                "fields, and give any module of your own `.double()`"
            )
        return actions

    def _finite(self, fields: Tensor) -> Tensor:
        return torch.nan_to_num(self.action(fields), 0, 0, 0)

    def _agree(self, first: Tensor, second: Tensor, share: float = ROUNDING) -> bool:
        return torch.allclose(first, second, rtol=share, atol=share * self.volume)

    def _check_slopes(self, fields: Tensor, gradients: Tensor) -> None:
        """Along the fields themselves, where all sites add up. A kink may spoil a few of them."""
        slopes = (self.action(fields * (1 + _NUDGE)) - self.action(fields * (1 - _NUDGE))) / (2 * _NUDGE)
        terms = (fields * gradients).flatten(1)
        if ((slopes - terms.sum(1)).abs() > _WRONG_SLOPE * terms.abs().sum(1)).double().mean() > 0.5:
            raise InputError(
                "part of the action has no gradient, as its slope differs from autograd's: compute all of it by "
                "torch, with no detach, rounding or NumPy"
            )

    def _check_bounded(self) -> None:
        """Follow rays from 0: waves that alternate along any axes, one site, noise, and where a descent has led."""
        places = np.indices(self.shape)
        waves = itertools.product((0, 1), repeat=len(self.shape))
        rays = {
            f"a field that alternates along the axes {np.flatnonzero(each).tolist()}"
            if any(each)
            else "a uniform field": (-1.0) ** np.tensordot(each, places, 1)
            for each in waves
        }
        rays |= {"one site": (places.sum(0) == 0).astype(float), "random fields": self.fixed_fields()[3].numpy()}
        for name, ray in (rays | {"some fields": self._descended()}).items():
            for sign in (1, -1):
                sizes = torch.from_numpy(_SIZES).view(-1, *[1] * len(self.shape))
                actions = self.action(sign * sizes * torch.from_numpy(ray)).numpy()
                known = np.flatnonzero(actions > -np.inf)  # a NaN or −∞ may come from an overflow on the way
                near = actions[known[_SIZES[known] <= _SIZES[known].max(initial=0) / _GROWTH]]
                if len(near) and (last := actions[known[-1]]) < near.max() + 0.1 * self.volume:
                    falls = last < near.min() - self.volume
                    cause = "has no lower bound: it falls for ever" if falls else "has no finite Z: it does not grow"
                    raise InputError(f"the action {cause} with the size of {name}. Add a mass or a higher even power")

    def _descended(self) -> np.ndarray:
        """The last direction of a descent among large fields, with 1 as its largest value."""
        from scipy.optimize import minimize

        def on_the_sphere(flat: np.ndarray) -> tuple[float, np.ndarray]:
            unit = flat / (length := np.linalg.norm(flat))
            field = _SIZE_OF_DESCENT * unit.reshape(1, *self.shape)
            action, slope = float(self.action(field)[0]), _SIZE_OF_DESCENT * self.gradient(field).ravel()
            if not math.isfinite(action * (slope @ slope)):
                return 0.0, np.zeros_like(flat)
            return math.asinh(action), (slope - unit * (slope @ unit)) / (length * math.hypot(1, action))

        start = self.fixed_fields()[5].numpy().ravel()
        with np.errstate(all="ignore"):
            end = minimize(on_the_sphere, start, jac=True, method="L-BFGS-B", options={"maxfun": _DESCENT}).x
        return np.asarray(end / np.abs(end).max()).reshape(self.shape)
