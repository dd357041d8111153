"""Any action as an even one, so that a sampler which is built on the symmetry χ → −χ serves every theory.

With c the theory's mirror, the even action is S̄(χ) = −ln ½[e^(−S(c + χ)) + e^(−S(c − χ))]. It has the same Z. Given χ,
choosing between c + χ and c − χ in proportion to their e^(−S) gives the theory itself, so both vacua have their exact
weights without being learned. The choice leaves a draw's importance weight e^(−S̄)/q̄ as it is.
"""

import math
from functools import cached_property

import torch
from torch import Tensor

from scorefield.actions.base import Action


class Symmetrised(Action):
    """The action S̄ of χ, for an `original` one that is not symmetric."""

    def __init__(self, original: Action) -> None:
        self.original, self.theory, self.lattice = original, original.theory, original.lattice
        self._mirror = original.theory.mirror

    def __call__(self, fields: Tensor) -> Tensor:
        return math.log(2) - (-self.original(self._both(fields.double()))).logsumexp(0)

    def gradient(self, fields: Tensor) -> Tensor:
        both = self._both(fields)
        return self._blend(self.original(both), self.original.gradient(both))

    def of_modes(self, modes: Tensor) -> Tensor:
        return math.log(2) - (-self.original.of_modes(self._both_modes(modes.double()))).logsumexp(0)

    def mode_gradient(self, modes: Tensor) -> Tensor:
        both = self._both_modes(modes)
        return self._blend(self.original.of_modes(both), self.original.mode_gradient(both))

    @cached_property
    def gaussian_variances(self) -> Tensor:
        return self.original.gaussian_variances

    @property
    def vacuum(self) -> float:
        return self.original.vacuum - self._mirror

    def choose_sides(self, fields: Tensor, normal: Tensor) -> Tensor:
        """Turn fields χ (N, *shape) into the theory's fields c ± χ, with one standard normal number for each."""
        both = self._both(fields)
        chosen = torch.special.ndtr(normal.double()) < (-self.original(both)).softmax(0)[0]
        return torch.where(self.lattice.spread(chosen), both[0], both[1])

    def _both(self, fields: Tensor) -> Tensor:
        return self._mirror + torch.stack([fields, -fields])

    def _both_modes(self, modes: Tensor) -> Tensor:
        return self.shifted(torch.stack([modes, -modes]), self._mirror)

    def _blend(self, actions: Tensor, gradients: Tensor) -> Tensor:
        shares = self.lattice.spread((-actions).softmax(0)).to(gradients.dtype)
        return shares[0] * gradients[0] - shares[1] * gradients[1]


def even_form(action: Action) -> Action:
    """The action itself if it is symmetric, and otherwise S̄."""
    return action if action.theory.is_symmetric else Symmetrised(action)
