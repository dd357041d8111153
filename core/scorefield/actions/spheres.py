"""Directions in N dimensions under the weight e^(x cos θ), which is the law of von Mises and Fisher."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor

from scorefield.runtime import Noise
from scorefield.theories.vectors import log_sphere_area

_ANGLES = 40
_NEGLIGIBLE = 50
"""Angles whose weight is below e to the minus this are left out."""
_FEWEST_SPARE = 16


def angular_rule(strengths: Tensor, components: int) -> tuple[Tensor, Tensor]:
    """For x ≥ 0 (...), values of cos θ and the ln of their shares in ⟨e^(x cos θ)⟩ over the sphere, each (..., n)."""
    if components == 1:
        cosines = 1 - 2 * torch.arange(2, device=strengths.device).to(strengths.dtype).expand(*strengths.shape, 2)
        return cosines, strengths[..., None] * cosines - math.log(2)
    places, weights = _legendre(strengths.device)
    widest = 2 * (_NEGLIGIBLE / 2 / strengths.detach()[..., None]).clamp(max=1).sqrt().asin()
    angles, of_areas = widest * places, log_sphere_area(components - 1) - log_sphere_area(components)
    measure = (widest * weights).log() + (components - 2) * angles.sin().log() + of_areas
    return angles.cos(), strengths[..., None] * angles.cos() + measure


def log_mean_exp(strengths: Tensor, components: int) -> Tensor:
    """ln⟨e^(x cos θ)⟩ over all directions, in the dtype of x. For one component that is ln cosh x."""
    return angular_rule(strengths.double(), components)[1].logsumexp(-1).to(strengths.dtype)


def mean_direction(fields: Tensor) -> Tensor:
    """The mean of a unit vector n under the weight e^(y·n), for y (..., N). For one component that is tanh y."""
    cosines, log_shares = angular_rule(fields.double().norm(dim=-1), fields.shape[-1])
    return unit(fields) * (cosines * log_shares.softmax(-1)).sum(-1, keepdim=True).to(fields.dtype)


def unit(vectors: Tensor) -> Tensor:
    """Vectors (..., N) with the length 1, or 0 where they have none."""
    return torch.nn.functional.normalize(vectors, dim=-1, eps=torch.finfo(vectors.dtype).tiny)


def draw_directions(fields: Tensor, noise: Noise, purpose: str) -> Tensor:
    """Exact unit vectors n from e^(y·n), for y (n, V, N) in float64, by Wood's method (1994).

    A conformal map of the sphere draws uniform directions toward y, and a test rejects up to a third of them.
    """
    across = fields.shape[-1] - 1

    def attempt(fields: Tensor, normals: Tensor) -> tuple[Tensor, Tensor]:
        strengths, axes, uniform = fields.norm(dim=-1, keepdim=True), unit(fields), unit(normals[..., 1:].double())
        squeeze = across / (2 * strengths + (4 * strengths.square() + across**2).sqrt())
        shift, rest = (1 - squeeze) / (1 + squeeze), 4 * squeeze / (1 + squeeze).square()  # the latter is 1 − shift²
        divisor = 1 + shift * (along := (uniform * axes).sum(-1, keepdim=True))
        drawn = ((shift + along) * axes + rest.sqrt() * (uniform - along * axes)) / divisor
        log_chance = strengths * rest * along / divisor - across * divisor.log()
        return drawn, torch.special.log_ndtr(normals[..., 0].double()) < log_chance[..., 0]

    return by_rejection(attempt, fields, noise(purpose, (fields.shape[1], across + 2)), noise, purpose, spare_share=2)


def by_rejection(
    attempt: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]],
    fields: Tensor,
    normals: Tensor,
    noise: Noise,
    purpose: str,
    spare_share: int,
) -> Tensor:
    """An accepted candidate for each of `fields` (n, V, ...), from `attempt`s that each take k `normals` (n, V, k).

    Rejected sites take turns at the numbers of further rounds of noise, which are `spare_share` times smaller. So a
    row's result depends on its own noise alone.
    """
    drawn, is_accepted = attempt(fields, normals)
    rounds, spare = 0, fields.shape[1] // spare_share + _FEWEST_SPARE
    while not is_accepted.all():
        rounds, turn = rounds + 1, (~is_accepted).cumsum(1) - 1
        rows, sites = (~is_accepted & (turn < spare)).nonzero(as_tuple=True)
        again = noise(f"{purpose} again {rounds}", (spare, normals.shape[-1]))[rows, turn[rows, sites]]
        drawn[rows, sites], is_accepted[rows, sites] = attempt(fields[rows, sites], again)
    return drawn


def reoriented(vectors: Tensor, source: float, noise: Noise) -> Tensor:
    """Reflect each field (n, V, N) as a whole, so that Σφ takes a direction drawn from e^(source·Σφ¹)."""
    totals = vectors.sum(1, keepdim=True, dtype=torch.float64).nan_to_num()
    pull = torch.nn.functional.pad(source * totals.norm(dim=-1, keepdim=True), (0, vectors.shape[-1] - 1))
    normals = unit(unit(totals) - draw_directions(pull, noise, "orientation")).to(vectors.dtype)
    return vectors - 2 * (vectors @ normals.mT) * normals


@cache
def _legendre(device: torch.device) -> tuple[Tensor, Tensor]:
    """Gauss and Legendre's rule on [0, 1]."""
    places, weights = np.polynomial.legendre.leggauss(_ANGLES)
    with torch.inference_mode(False):
        return torch.tensor((1 + places) / 2, device=device), torch.tensor(weights / 2, device=device)
