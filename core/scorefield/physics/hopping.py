"""The integrand of thermodynamic integration, with quantities of known mean that cancel most of its noise."""

import torch
from torch import Tensor

from scorefield.physics.action import Action

HOPPING_TERMS = 6


def hopping_terms(action: Action, modes: Tensor) -> Tensor:
    """For modes (N, *shape), (N, 6) in float64: ∂S/∂κ over V, and five control variates.

    ∂S/∂κ = Σ_k (p̂²_k − 2D) φ_k². By parts, u·∇S − ∇·u has mean 0 for any vector field u. The first variate's
    u_k = (p̂²_k − 2D) G_k φ_k cancels all noise in a Gaussian theory. The second's is φ, and the others' are odd powers
    of the zero mode, which is furthest from Gaussian.
    """
    lattice, modes = action.lattice, modes.double()
    gradient, hopping = action.mode_gradient(modes), lattice.momentum_squared - 2 * len(lattice.shape)
    virials, zero, pull = modes * gradient - 1, lattice.zero_mode(modes), lattice.zero_mode(gradient)
    sums = [hopping * modes.square(), hopping * action.gaussian_variances * virials, virials]
    powers = [zero**power * pull - power * zero ** (power - 1) for power in (1, 3, 5)]
    return torch.stack([terms.mean(lattice.axes) for terms in sums] + powers, 1)
