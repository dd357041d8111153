"""Exact moves of φ⁴ theory. Each is a reflection φ → 2c − φ of a site, of a cluster or of the whole lattice.

With χ = φ − c, the action is −2κ Σ χ_x χ_{x+μ} plus a polynomial in χ on each site. At fixed |χ| the signs are an
Ising model with the couplings 2κ|χ_x χ_y|, in a field that is the polynomial's odd part. The same holds for
any one component of a vector field.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from scorefield.actions.base import Action
from scorefield.actions.spheres import draw_directions, reoriented, unit
from scorefield.kernels.clusters import flip_clusters
from scorefield.lattice import Lattice
from scorefield.runtime import noise_from
from scorefield.theories.base import Well
from scorefield.theories.phi4 import Theory
from scorefield.theories.polynomials import polynomial
from scorefield.theories.vectors import local_field


def _colours(lattice: Lattice) -> list[Tensor]:
    """Masks (*extents) of groups of sites of which no two are neighbours."""
    # Each ring is coloured 0, 1, 0, 1, …, with a last 2 if it is odd. Sums of these differ between neighbours.
    rings = [torch.tensor([0, 1] * (extent // 2) + [2] * (extent % 2)) for extent in lattice.extents]
    count = 3 if any(extent % 2 for extent in lattice.extents) else 2
    colours = reduce(lambda total, ring: total[..., None] + ring, rings).to(lattice.device) % count
    return [colours == colour for colour in range(count)]


class SiteReflection:
    """A heat-bath reflection of every site about `mirror`, for a site's potential with a barrier."""

    def __init__(self, theory: Theory, lattice: Lattice, mirror: float) -> None:
        self._coupling, self._axes = 4 * theory.kappa, lattice.axes
        self._mirror, self._cost = mirror, theory.potential.reflection_cost(mirror)
        self._groups = _colours(lattice)

    def __call__(self, fields: Tensor, generator: torch.Generator) -> Tensor:
        """Update fields (N, *shape), in groups of sites of which no two are neighbours."""
        uniform = torch.rand(fields.shape, generator=generator, device=fields.device, dtype=torch.float64)
        centred = fields - self._mirror
        own_cost = polynomial(self._cost, centred)
        for group in self._groups:
            neighbours = reduce(torch.add, (centred.roll(step, axis) for axis in self._axes for step in (1, -1)))
            flipped = group & (uniform < torch.sigmoid(-self._coupling * centred * neighbours - own_cost))
            centred = torch.where(flipped, -centred, centred)
        return centred + self._mirror


class ClusterReflection:
    """Swendsen and Wang's update, as Brower and Tamayo apply it to φ⁴.

    Neighbours on one side of the mirror are joined with probability 1 − exp(−4κ χ_x χ_y), and each cluster is reflected
    by heat bath. Near the transition that moves the magnetization far faster than trajectories do, and on a thin
    lattice it makes and removes domain walls. Finding clusters is serial work, so it is done on the host.
    """

    def __init__(self, theory: Theory, lattice: Lattice) -> None:
        self._coupling, self._mirror = 4 * theory.kappa, theory.mirror
        self._cost = theory.potential.own_reflection_cost
        sites = torch.arange(lattice.volume, dtype=torch.int32).view(lattice.extents)
        self._neighbours = torch.stack([sites.roll(1, axis).flatten() for axis in range(sites.ndim)], 1)

    def __call__(self, fields: Tensor, generator: torch.Generator) -> Tensor:
        """Update fields (N, *shape)."""
        centred = fields.flatten(1).cpu() - self._mirror
        self._flip(centred, polynomial(self._cost, centred) if self._cost else centred[:0], generator)
        return centred.add_(self._mirror).view(fields.shape).to(fields.device)

    def _flip(self, values: Tensor, costs: Tensor, generator: torch.Generator) -> None:
        random = np.random.default_rng(int(torch.randint(2**62, (), generator=generator, device=generator.device)))
        flip_clusters(values, costs, self._neighbours, self._coupling, random)


class EmbeddedClusters(ClusterReflection):
    """Wolff's embedding: the same update of the component of vectors along a random direction."""

    def __call__(self, fields: Tensor, generator: torch.Generator) -> Tensor:
        """Update fields (n, *shape, N)."""
        vectors = fields.flatten(1, -2)
        axes = unit(torch.randn((len(fields), 1, fields.shape[-1]), generator=generator, device=fields.device))
        flipped = (along := (vectors * axes).sum(-1)).to("cpu", copy=True)
        self._flip(flipped, (self._cost[1] * along * axes[..., 0]).cpu() if self._cost else flipped[:0], generator)
        return (vectors + (flipped.to(along.device) - along)[..., None] * axes).view(fields.shape)


class DirectionHeatBath:
    """Each unit vector is drawn afresh, given its neighbours."""

    def __init__(self, theory: Theory, lattice: Lattice) -> None:
        self._theory, self._groups = theory, [each.flatten().nonzero()[:, 0] for each in _colours(lattice)]

    def __call__(self, fields: Tensor, generator: torch.Generator) -> Tensor:
        """Update fields (n, *shape, N)."""
        fields = fields.clone()
        for sites in self._groups:
            local = local_field(self._theory, self._theory.neighbours(fields, torch).flatten(1, -2)[:, sites].double())
            fields.flatten(1, -2)[:, sites] = draw_directions(local, noise_from(generator, len(fields)), "").float()
        return fields


class Reorientation:
    """A heat-bath choice of the direction of the whole field, which trajectories would only turn slowly."""

    def __init__(self, theory: Theory, lattice: Lattice) -> None:
        self._field, self._lattice = theory.external_field, lattice

    def __call__(self, fields: Tensor, generator: torch.Generator) -> Tensor:
        """Update fields (n, *shape, N)."""
        noise = noise_from(generator, len(fields))
        return reoriented(self._lattice.by_site(fields), self._field, noise).view(fields.shape)


class WellJump:
    """A Metropolis jump of the whole lattice, from one well to another that is not its mirror image.

    For a random pair of wells, the map takes the first one's Gaussian onto the second one's:
    φ_k → v′_k − √(G′_k/G_k) (φ_k − v_k). The opposite pair undoes it, and its Jacobian enters the test.
    """

    def __init__(self, action: Action, wells: Sequence[Well], kinetic: Tensor) -> None:
        self._action, self._centres = action, kinetic.new_tensor([well.centre for well in wells])
        self._log_widths = torch.stack([-(well.mass + kinetic).log() / 2 for well in wells])

    def __call__(self, fields: Tensor, generator: torch.Generator) -> Tensor:
        """Update fields (N, *shape)."""
        action, lattice, count = self._action, self._action.lattice, len(self._centres)
        first, second, test = torch.rand(
            (3, len(fields)), generator=generator, device=fields.device, dtype=torch.float64
        )
        source = (first * count).long()
        destination = (source + 1 + (second * (count - 1)).long()) % count
        log_ratios = self._log_widths[destination] - self._log_widths[source]
        modes = action.shifted(lattice.transform(fields.double()), -self._centres[source])
        proposed = lattice.transform(action.shifted(-log_ratios.exp() * modes, self._centres[destination]))
        accepted = test.log() < action(fields) - action(proposed) + log_ratios.sum(lattice.axes)
        return torch.where(lattice.spread(accepted), proposed.to(fields.dtype), fields)
