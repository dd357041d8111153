"""Distributions in the plane whose noised scores are known exactly."""

from dataclasses import dataclass

import torch
from torch import Tensor

NOISE_RANGES = {"edm": (0.002, 80.0), "ve": (1e-4, 80.0), "vp": (0.001, 150.0), "cosine": (0.001, 150.0)}
"""σ_min and σ_max of each schedule. 150 is where VP's own time ends."""


@dataclass(frozen=True)
class Mixture:
    """Equally likely Gaussians of one covariance, whose overall mean is 0. Everything is in float64."""

    centres: Tensor  # (M, 2)
    within: Tensor  # (2, 2)

    @property
    def covariance(self) -> Tensor:
        return self.within + self.centres.T @ self.centres / len(self.centres)

    @property
    def variance(self) -> Tensor:
        """The mean over the components."""
        return self.covariance.diagonal().mean()

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        device = self.centres.device
        noise = torch.randn((count, 2), generator=generator, device=device, dtype=torch.float64)
        chosen = torch.randint(len(self.centres), (count,), generator=generator, device=device)
        root: Tensor = torch.linalg.cholesky(self.within)
        return self.centres[chosen] + noise @ root.T

    def score(self, sigma: float, noised: Tensor) -> Tensor:
        """The exact score of x = φ + σε, (N, 2)."""
        precision: Tensor = torch.linalg.inv(self.within + sigma**2 * torch.eye(2).to(self.within))
        pulled = self.centres @ precision
        shares = (noised @ pulled.T - (pulled * self.centres).sum(1) / 2).softmax(1)
        return shares @ pulled - noised @ precision


def target(name: str, device: torch.device) -> Mixture:
    """`gaussian` has the variances 0.25 and 1.75 along turned axes; `mixture` has modes of width 0.5 at (±2, ±2)."""
    like = torch.zeros((1, 2), dtype=torch.float64, device=device)
    if name == "gaussian":
        axes = like.new_tensor([[0.8, -0.6], [0.6, 0.8]])
        return Mixture(like, axes * like.new_tensor([0.25, 1.75]) @ axes.T)
    corners = like.new_tensor([-2, 2])
    return Mixture(torch.cartesian_prod(corners, corners), torch.eye(2).to(like) / 4)
