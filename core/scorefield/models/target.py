"""What the score network learns from.

Given x = φ + σε, both −∂S/∂φ (TSI, Eq. 7) and −ε/σ (DSI, Eq. 6) have the score of x as their mean, and so has any
blend of the two. The paper's variable is a·x with a = 1/√(1 + σ²), so its scores are these over a.
"""

import math

import torch
from torch import Tensor

from scorefield.actions.base import Action
from scorefield.models.score import Diffusion
from scorefield.parts.objective import squared_error, training_noise
from scorefield.specs.recipe import Recipe

_CLIP, _CLIPPED_SITES = 70, 256
_CANDIDATE_SITES = 2**20
"""Candidates are weighed so many sites at a time, so that memory does not grow with K."""


def score_target(
    action: Action,
    recipe: Recipe,
    modes: Tensor,
    gradient: Tensor,
    noise: Tensor,
    sigma: Tensor,
    fisher: Tensor,
    generator: torch.Generator,
) -> Tensor:
    """ŝ for modes φ, their ∂S/∂φ and ε, each (..., *shape), with σ as (..., 1, …, 1) and I as (*shape)."""
    if recipe.target.startswith("iw-"):
        gradient, noise = weighted_candidates(action, modes + sigma * noise, sigma, recipe.candidates, generator)
    tsi, dsi = -gradient, -noise / sigma
    if recipe.clip:
        tsi, dsi = clipped(action, tsi, sigma), clipped(action, dsi, sigma)
    if recipe.target.endswith("cvsi"):
        return blend(tsi, dsi, sigma, fisher)
    return tsi if recipe.target.endswith("tsi") else dsi


def blend(tsi: Tensor, dsi: Tensor, sigma: Tensor, fisher: Tensor) -> Tensor:
    """CVSI, (1 − c) TSI + c DSI with c = Iσ²/(1 + Iσ²) (Eq. 8).

    With the Fisher information I_k = ⟨(∂S/∂φ_k)²⟩ it has the least variance, and none at all in a Gaussian theory.
    Eq. 9 and 13 are the case I = 1/σ²_data.
    """
    odds = fisher * sigma.square()
    return (tsi + odds * dsi) / (1 + odds)


def clipped(action: Action, score: Tensor, sigma: Tensor) -> Tensor:
    """Eq. 14, with Ω = 70 up to 16². Beyond that Ω grows as √V, as a healthy gradient does."""
    limit = _CLIP * max(1.0, math.sqrt(action.lattice.size / _CLIPPED_SITES)) * (1 + sigma.square()).rsqrt()
    norm = score.square().sum(action.lattice.axes, keepdim=True).sqrt()
    return score * (limit / norm).clamp(max=1)


def weighted_candidates(
    action: Action, noised: Tensor, sigma: Tensor, count: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """The means of ∂S/∂φ and ε over K candidates φ = x − σε, with self-normalised weights e^(−S), as in iDEM."""
    lattice, centres = action.lattice, action.lattice.transform(noised)
    means, log_total = noised.new_zeros((2, *noised.shape)), noised.new_full((), -math.inf)
    at_once = max(1, _CANDIDATE_SITES // noised.numel())
    for start in range(0, count, at_once):
        shape = (min(at_once, count - start), *noised.shape)
        noise = torch.randn(shape, generator=generator, device=noised.device, dtype=noised.dtype)
        fields = centres - sigma * noise
        log_weights = -action(fields)
        earlier, log_total = log_total, log_weights.logsumexp(0).logaddexp(log_total)
        kept, weights = (lattice.spread((logs - log_total).exp().to(noised.dtype)) for logs in (earlier, log_weights))
        means = kept * means + torch.stack([(weights * values).sum(0) for values in (action.gradient(fields), noise)])
    gradient, noise = lattice.transform(means)
    return gradient, noise


def score_loss(
    diffusion: Diffusion, recipe: Recipe, modes: Tensor, gradient: Tensor, fisher: Tensor, generator: torch.Generator
) -> Tensor:
    """The mean over modes and their gradients (T, B, *shape) of, by default, σ² Σ_k (s_k − ŝ_k)², which is w(t) = b².

    The T times are stratified, and each field is noised with both ε and −ε.
    """
    action, architecture = diffusion.action, diffusion.architecture
    levels = training_noise(recipe, architecture.sigma_min, architecture.sigma_max, len(modes), generator)
    sigma = action.lattice.spread(levels[:, None])

    noise = torch.randn(modes.shape, generator=generator, device=modes.device)
    noise, modes, gradient = torch.cat([noise, -noise], 1), torch.cat([modes] * 2, 1), torch.cat([gradient] * 2, 1)
    target = score_target(action, recipe, modes, gradient, noise, sigma, fisher, generator)
    error = diffusion.score(modes + sigma * noise, levels) - target
    return squared_error(recipe, error, sigma, diffusion.variances).sum(action.lattice.axes).mean()
