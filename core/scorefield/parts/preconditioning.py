"""How a network's output N(z, σ) becomes a denoiser, D = c_skip·x + c_out·N(c_in·x, σ), and so a score."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from scorefield.specs.parts import PreconditioningName


@dataclass(frozen=True)
class Preconditioning:
    """c_in = 1/√(G + σ²) and c_skip = G/(G + σ²) are EDM's, so N = 0 is exact for the Gaussian.

    EDM's c_out = σ√G/√(G + σ²) gives the error of that Gaussian's estimate unit variance. The `score` kind has
    another factor σ/√(G + σ²), which keeps the score finite as σ → 0, as it is for any smooth density.
    """

    kind: PreconditioningName
    variances: Tensor

    def score(self, network: Callable[[Tensor], Tensor], noised: Tensor, sigma: Tensor | float) -> Tensor:
        """s = (D − x)/σ², for a network at that σ."""
        total = self.variances + sigma**2
        return self._score_factor(sigma) * network(noised * total.rsqrt()) - noised / total

    def velocity_factor(self, sigma: Tensor | float) -> Tensor:
        """dz/d ln σ along the probability flow, over N: −c_in·c_out."""
        return -(sigma**2) * self._score_factor(sigma) * (self.variances + sigma**2).rsqrt()

    def _score_factor(self, sigma: Tensor | float) -> Tensor:
        """c_out/σ²."""
        total = self.variances + sigma**2
        return self.variances.sqrt() / (total if self.kind == "score" else sigma * total.sqrt())
