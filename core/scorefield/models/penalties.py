"""Many flows end at the theory. These penalties choose among them, beside a KL divergence of about Var(ln w)/2."""

from torch import Tensor

from scorefield.kernels.coefficients import Coefficients

LARGEST_LOSS = 1.0
"""A flow that is further from the theory needs all its freedom, or it never learns rare domain walls."""
FEWEST_FOR_PAIRS = 16
_OF_PHASES = 3e-3
_OF_PAIRS = 0.5


def large_phases(velocity: Coefficients, loss: Tensor) -> Tensor:
    """Sines of small phases are resolved by few steps. This is the mean square of the variance of W₁h at a site.

    It is in proportion to the `loss`, so that it never holds a long training back.
    """
    lattice = velocity.lattice
    overlap = (velocity.filter_in * lattice.shell_sizes) @ velocity.filter_in.mT / lattice.volume
    return _OF_PHASES * loss * (velocity.weight_in @ overlap * velocity.weight_in).sum(-1).square().mean()


def parted_pairs(ends: Tensor) -> Tensor:
    """Control variates know the zero mode's start. This is half the share of the variance of |z_0| that it leaves open.

    `ends` (N,) are the zero modes of pairs of draws, each pair from one start.
    """
    return _OF_PAIRS * (ends[1::2] - ends[:-1:2]).square().mean() / (4 * ends.detach().abs().var())
