"""What the score network learns from: the control-variate score identity (CVSI), mode by mode."""

import math

import torch
from torch import Tensor

from scorefield.diffusion.flow import Diffusion


def cvsi_target(gradient: Tensor, noise: Tensor, sigma: Tensor, fisher: Tensor) -> Tensor:
    """ŝ_k = −(∂S/∂φ_k + I_k σ ε_k)/(1 + I_k σ²), whose mean given x = φ + σε is the score of x.

    Both −∂S/∂φ and −ε/σ have that mean. With the Fisher information I_k = ⟨(∂S/∂φ_k)²⟩, this blend of the two has
    the least variance, and none at all in a Gaussian theory.
    """
    return -(gradient + fisher * sigma * noise) / (1 + fisher * sigma.square())


def score_loss(
    diffusion: Diffusion, modes: Tensor, gradient: Tensor, fisher: Tensor, generator: torch.Generator
) -> Tensor:
    """The mean of σ² Σ_k (s_k − ŝ_k)² for modes and their gradients (T, B, *shape), with I_k as (*shape).

    The T values of ln σ are stratified over the network's range, and each field is noised with both ε and −ε.
    """
    lattice, levels = diffusion.action.lattice, len(modes)
    lowest, highest = math.log(diffusion.architecture.sigma_min), math.log(diffusion.architecture.sigma_max)
    within = torch.rand(levels, generator=generator, device=modes.device)
    log_sigma = lowest + (highest - lowest) / levels * (torch.arange(levels, device=modes.device) + within)
    sigma = lattice.spread(log_sigma.exp()[:, None])

    noise = torch.randn(modes.shape, generator=generator, device=modes.device)
    noise, modes, gradient = torch.cat([noise, -noise], 1), torch.cat([modes] * 2, 1), torch.cat([gradient] * 2, 1)
    score = diffusion.score(modes + sigma * noise, log_sigma)
    return (sigma * (score - cvsi_target(gradient, noise, sigma, fisher))).square().sum(lattice.axes).mean()
