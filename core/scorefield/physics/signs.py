"""The signs of the sites, which at fixed |φ| are an Ising model with the couplings 2κ|φ_x φ_y|."""

from functools import reduce

import torch
from torch import Tensor

from scorefield.physics.action import Action


class SignSweep:
    """A heat-bath update of every site's sign. It is exact, and crosses barriers that no trajectory can."""

    def __init__(self, action: Action) -> None:
        self._action = action
        shape = action.lattice.shape
        # Each ring is coloured 0, 1, 0, 1, …, with a last 2 if it is odd. Sums of these differ between neighbours.
        rings = [torch.tensor([0, 1] * (extent // 2) + [2] * (extent % 2)) for extent in shape]
        count = 3 if any(extent % 2 for extent in shape) else 2
        colours = reduce(lambda total, ring: total[..., None] + ring, rings).to(action.lattice.device) % count
        self._groups = [colours == colour for colour in range(count)]

    def __call__(self, fields: Tensor, generator: torch.Generator) -> Tensor:
        """Update fields (N, *shape), in groups of sites of which no two are neighbours."""
        uniform = torch.rand(fields.shape, generator=generator, device=fields.device, dtype=torch.float64)
        for group in self._groups:
            flipped = group & (uniform < torch.sigmoid(-self._action.flip_cost(fields)))
            fields = torch.where(flipped, -fields, fields)
        return fields
