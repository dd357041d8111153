"""Cluster updates of the signs (Swendsen and Wang; for φ⁴, Brower and Tamayo).

Near the transition they move the magnetization far faster than trajectories do, and on a thin lattice they make and
remove domain walls. Finding clusters is serial work, so it is done on the host.
"""

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from scorefield.physics.action import Action


class ClusterFlips:
    """Join neighbours of one sign with probability 1 − exp(−4κ φ_x φ_y), and give each cluster a random sign."""

    def __init__(self, action: Action) -> None:
        lattice, self._kappa = action.lattice, action.theory.kappa
        sites = np.arange(lattice.volume, dtype=np.int32).reshape(lattice.shape)
        self._neighbours = np.stack([np.roll(sites, 1, axis).ravel() for axis in lattice.axes], 1)

    def __call__(self, fields: Tensor, generator: torch.Generator) -> Tensor:
        """Update fields (N, *shape)."""
        seed = int(torch.randint(2**62, (), generator=generator, device=fields.device))
        flat = fields.flatten(1).to("cpu", copy=True)
        _flip(flat.numpy(), self._neighbours, 4 * self._kappa, np.random.default_rng(seed))
        return flat.view(fields.shape).to(fields.device)


@numba.njit(nogil=True)
def _flip(
    fields: NDArray[np.float32], neighbours: NDArray[np.int32], coupling: float, random: np.random.Generator
) -> None:
    """By union and find. A cluster's root is its first site, so one pass in order gives every site its root's coin."""
    parent, flipped = np.empty(len(neighbours), np.int32), np.empty(len(neighbours), np.bool_)
    for field in fields:
        for site in range(len(field)):
            parent[site] = site
        for site in range(len(field)):
            for axis in range(neighbours.shape[1]):
                other = neighbours[site, axis]
                if random.standard_exponential() < coupling * field[site] * field[other]:
                    first, second = _root(parent, site), _root(parent, other)
                    parent[max(first, second)] = min(first, second)
        for site in range(len(field)):
            flipped[site] = random.random() < 0.5 if parent[site] == site else flipped[parent[site]]
            field[site] = -field[site] if flipped[site] else field[site]


@numba.njit(inline="always")
def _root(parent: NDArray[np.int32], site: int) -> int:
    while parent[site] != site:
        parent[site] = parent[parent[site]]
        site = parent[site]
    return site
