"""Finding and flipping the clusters of Swendsen and Wang."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from scorefield.kernels.base import Kernel
from scorefield.kernels.compiling import entry_point, inlined


@Kernel
def flip_clusters(
    fields: Tensor, costs: Tensor, neighbours: Tensor, coupling: float, random: np.random.Generator
) -> None:
    """Join neighbours with probability 1 − exp(−coupling·χ_x χ_y), and change each cluster's sign by heat bath.

    Args:
        fields: χ, (N, V) on the host. They are changed in place.
        costs: What each site adds to the action if its sign changes, (N, V); or (0, V) if that is nothing.
        neighbours: One neighbour of each site along each axis, (V, D).
        coupling: The factor in the probability above.
        random: For each field in turn, it gives an exponential for each link, and then a uniform for each cluster.
    """
    sites = torch.arange(len(neighbours))
    for number, field in enumerate(fields):
        thresholds = torch.from_numpy(random.standard_exponential(neighbours.shape))
        joined = thresholds < coupling * field.double()[:, None] * field[neighbours]
        links = torch.stack([sites[:, None].expand_as(joined)[joined], neighbours[joined]])
        roots, previous = sites, -sites - 1
        while not torch.equal(roots, previous):  # each site takes its neighbours' lowest label
            roots, previous = roots.scatter_reduce(0, links.flatten(), roots[links.flip(0).flatten()], "amin"), roots
        clusters, totals = roots.unique(return_inverse=True)[1], torch.zeros(len(roots.unique()), dtype=torch.float64)
        if len(costs):
            totals.index_add_(0, clusters, costs[number].double())
        field[(torch.from_numpy(random.random(len(totals))) < torch.sigmoid(-totals))[clusters]] *= -1


@flip_clusters.back_end(lambda *_: True)
def _by_numba(fields: Tensor, costs: Tensor, neighbours: Tensor, coupling: float, random: np.random.Generator) -> None:
    _flip(fields.numpy(), costs.numpy(), neighbours.numpy(), coupling, random)


@entry_point
def _flip(
    fields: NDArray[np.float32],
    costs: NDArray[np.float32],
    neighbours: NDArray[np.int32],
    coupling: float,
    random: np.random.Generator,
) -> None:
    """By union and find. A cluster's root is its first site, so one pass in order gives every site its root's coin."""
    volume = len(neighbours)
    parent, flipped, totals = np.empty(volume, np.int32), np.empty(volume, np.bool_), np.empty(volume)
    for number, field in enumerate(fields):
        for site in range(volume):
            parent[site], totals[site] = site, 0
        for site in range(volume):
            for axis in range(neighbours.shape[1]):
                other = neighbours[site, axis]
                if random.standard_exponential() < coupling * field[site] * field[other]:
                    first, second = _root(parent, site), _root(parent, other)
                    parent[max(first, second)] = min(first, second)
        for site in range(volume if len(costs) else 0):
            totals[_root(parent, site)] += costs[number, site]
        for site in range(volume):
            if parent[site] == site:
                flipped[site] = random.random() < (1 / (1 + math.exp(totals[site])) if len(costs) else 0.5)
            else:
                flipped[site] = flipped[parent[site]]
            field[site] = -field[site] if flipped[site] else field[site]


@inlined
def _root(parent: NDArray[np.int32], site: int) -> int:
    while parent[site] != site:
        parent[site] = parent[parent[site]]
        site = parent[site]
    return site
