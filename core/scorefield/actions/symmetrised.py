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
from scorefield.runtime import Noise


class Derived(Action):
    """An action with the Z of an `original` one, and its Gaussian."""

    def __init__(self, original: Action) -> None:
        self.original, self.theory, self.lattice = original, original.theory, original.lattice
        self.mirror, self.is_one_to_one, self.is_isotropic = 0.0, original.is_one_to_one, original.is_isotropic
        self.never_waits = original.never_waits

    @cached_property
    def gaussian_variances(self) -> Tensor:
        return self.original.gaussian_variances

    @property
    def vacuum(self) -> float:
        return self.original.vacuum - self.original.mirror + self.mirror

    @cached_property
    def kinetic(self) -> Tensor:
        return self.original.kinetic

    @property
    def dispersion(self) -> Tensor:
        return self.original.dispersion

    def from_theory(self, fields: Tensor, noise: Noise) -> Tensor:
        return self.original.from_theory(fields, noise) - self.original.mirror


class Symmetrised(Derived):
    """The action S̄ of χ, for an `original` one that is not symmetric."""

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

    def to_theory(self, values: Tensor, noise: Noise) -> tuple[Tensor, Tensor | None]:
        both = self._both(values)
        chosen = torch.special.ndtr(noise("side", ()).double()) < (-self.original(both)).softmax(0)[0]
        return self.original.to_theory(torch.where(self.lattice.spread(chosen), both[0], both[1]), noise)

    def _both(self, fields: Tensor) -> Tensor:
        return self.original.mirror + torch.stack([fields, -fields])

    def _both_modes(self, modes: Tensor) -> Tensor:
        return self.shifted(torch.stack([modes, -modes]), self.original.mirror)

    def _blend(self, actions: Tensor, gradients: Tensor) -> Tensor:
        shares = self.lattice.spread((-actions).softmax(0)).to(gradients.dtype)
        return shares[0] * gradients[0] - shares[1] * gradients[1]
