"""The Action interface."""

import math
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from scorefield.lattice import Lattice
from scorefield.runtime import Noise, seeded_generator
from scorefield.theories.base import LatticeTheory

Move = Callable[[Tensor, torch.Generator], Tensor]
"""A random update of fields (N, *shape) that leaves the theory's distribution exactly as it is."""
VARIATES = 7
"""How many control variates an action gives."""
_NEGLIGIBLE_WALLS = 1e-3
_PROBING_SITES, _ITERATIONS = 2**14, 30


class Action:
    """A theory's action S on one device, on sites and on modes.

    As it stands, this serves any theory. A subclass may compute faster, and may say more: a Gaussian, where chains
    should start, and exact moves. These steer a sampler, and a poor choice costs efficiency and never exactness.
    Methods take a batch (..., *shape) and compute in its dtype, unless they say otherwise.

    A flow may learn the action of another variable with the same Z, which `to_theory` turns into the theory's field.

    Attributes:
        mirror: The c whose reflection, x → 2c − x, is nearest to a symmetry of this action.
    """

    is_one_to_one = True
    """Whether `from_theory` needs no noise, so that a flow has a density in the theory's field."""
    is_isotropic = True
    """Whether a flow may treat all axes alike."""
    never_waits = False
    """Whether the action and its gradient never wait for a GPU or copy to it, so that CUDA graphs may hold them."""

    def __init__(self, theory: LatticeTheory, device: torch.device) -> None:
        theory.check_resolvable()
        self.theory, self.mirror = theory, theory.mirror
        self.lattice = Lattice(theory.shape, device, components=theory.site_size)

    def __call__(self, fields: Tensor) -> Tensor:
        """The action of each field, (...), always in float64."""
        actions: Tensor = self.theory.action(fields.double().reshape(-1, *self.theory.field_shape), torch)
        return actions.view(fields.shape[: self.lattice.axes[0]])

    def gradient(self, fields: Tensor) -> Tensor:
        """The gradient ∂S/∂φ_x."""
        gradient: Tensor = self.theory.gradient(fields.reshape(-1, *self.theory.field_shape), torch)
        return gradient.reshape(fields.shape)

    def fields_of(self, modes: Tensor) -> Tensor:
        """The configurations that chains hold as these modes. A constrained field is cleared of the rounding."""
        return self.lattice.transform(modes)

    def of_modes(self, modes: Tensor) -> Tensor:
        """The action from the modes φ_k, (...), always in float64."""
        return self(self.lattice.transform(modes.double()))

    def mode_gradient(self, modes: Tensor) -> Tensor:
        """The gradient ∂S/∂φ_k, from the modes φ_k."""
        return self.lattice.transform(self.gradient(self.lattice.transform(modes)))

    def to_theory(self, values: Tensor, noise: Noise) -> tuple[Tensor, Tensor | None]:
        """The theory's fields from this action's variables (N, *shape); and controls of that step's noise, if any."""
        return values, None

    def from_theory(self, fields: Tensor, noise: Noise) -> Tensor:
        """The way back: variables that are drawn from their law given the theory's fields (N, *shape)."""
        return fields

    def straightened(self) -> "Action":
        """The action of the linear image of the field that a flow learns best."""
        return self

    @property
    def source(self) -> float:
        """For vectors, the j of the one term that rotations change, −j Σ_x φ¹_x."""
        return 0.0

    @cached_property
    def kinetic(self) -> Tensor:
        """How the theory's field grows stiffer with its momentum, on the scale of p̂²: (*shape) in float64."""
        return self.lattice.momentum_squared

    @property
    def dispersion(self) -> Tensor:
        """The same for this action's variable. It is at least `kinetic`."""
        return self.kinetic

    @cached_property
    def gaussian_variances(self) -> Tensor:
        """The mode variances G_k of a Gaussian near the theory, around its mirror: (*shape) in float64.

        By default 1/G_k is the mean curvature of S over that same Gaussian, found by iteration on fixed noise. The zero
        mode's variance also spans the distance that the mean force would move it.
        """
        lattice, shape = self.lattice, (max(1, _PROBING_SITES // self.lattice.volume), *self.lattice.shape)
        noise = torch.randn(shape, generator=seeded_generator(0, "gaussian"), dtype=torch.float64).to(lattice.device)
        variances = torch.ones_like(lattice.momentum_squared)
        for _ in range(_ITERATIONS):
            modes = noise * variances.sqrt()
            there, opposite = self.mode_gradient(self.shifted(torch.stack([modes, -modes]), self.mirror))
            work, squares = (lattice.shell_mean(each.mean(0)) for each in (modes * (there - opposite) / 2, noise**2))
            variances = variances / (work / squares).clamp(min=0.25).sqrt()[lattice.shell]
        shift = lattice.zero_mode(variances * (there + opposite).mean(0) / 2)
        lattice.zero_mode(variances).add_(shift**2)
        return variances

    @property
    def stiffness(self) -> Tensor:
        """The typical curvature of S in each mode, which is HMC's first mass: (*shape) in float32."""
        return (1 / self.gaussian_variances).float()

    @property
    def quadratic_slope(self) -> Tensor:
        """The k_k with which ∂S/∂g is about Σ_k k_k φ_k², for the theory's coupling g: (*shape) in float64."""
        return torch.zeros_like(self.lattice.momentum_squared)

    def control_variates(self, modes: Tensor) -> Tensor:
        """Quantities of mean 0 that cancel most of the noise in ∂S/∂g: from modes (N, *shape), (N, 7) in float64.

        By parts, u·∇S − ∇·u has mean 0 for any vector field u. The first has u_k = k_k G_k φ_k, with the
        `quadratic_slope` and the Gaussian, and cancels all noise in a Gaussian theory. The second has u = φ, and the
        others have powers of the zero mode, which is furthest from Gaussian. Under symmetry even powers are of no use.
        """
        lattice, modes = self.lattice, modes.double()
        gradient = self.mode_gradient(modes)
        virials, zeros, pulls = modes * gradient - 1, lattice.zero_modes(modes), lattice.zero_modes(gradient)
        square, work, zero, pull = zeros.square().sum(1), (zeros * pulls).sum(1), zeros[:, 0], pulls[:, 0]
        sums = [
            (self.quadratic_slope * self.gaussian_variances * virials).mean(lattice.axes),
            virials.mean(lattice.axes),
        ]
        powers = [square**power * (work - lattice.components - 2 * power) for power in range(3)]
        powers += [each * (not self.theory.is_symmetric) for each in (pull, zero * (zero * pull - 2))]
        return torch.stack(sums + powers, 1)

    @property
    def vacuum(self) -> float:
        """The mean field around which most configurations lie, or one of them if there are several."""
        return self.mirror

    def initial_modes(self, count: int, generator: torch.Generator) -> Tensor:
        """The modes at which chains start, (count, *shape): so far apart that they disagree if they are stuck.

        They are Gaussian fluctuations around the `_starting_means`, which keeps domain walls out of the broken phase,
        where they would outlive any warm-up. But on a long, thin lattice walls belong there, and are as slow to form
        as to go, so every second chain starts with a pair.
        """
        lattice = self.lattice
        modes = torch.randn((count, *lattice.shape), generator=generator, device=lattice.device)
        modes = self.shifted(modes * self.stiffness.rsqrt(), self.vacuum)
        if (means := self._starting_means(count)) is None:
            return modes
        lattice.zero_mode(modes).copy_(means * math.sqrt(lattice.volume))
        if self.theory.domain_walls() > _NEGLIGIBLE_WALLS:
            fields, longest = lattice.transform(modes), max(lattice.extents)
            fields[::2].narrow(1 + lattice.shape.index(longest), 0, longest // 2).neg_().add_(2 * self.mirror)
            modes = lattice.transform(fields)
        return modes

    def _starting_means(self, count: int) -> Tensor | None:
        """The mean field of each chain, unless there is one vacuum alone. Rival wells each get their share."""
        if wells := self.theory.wells_that_matter():
            return torch.tensor(
                [wells[chain % len(wells)].centre for chain in range(count)], device=self.lattice.device
            )
        return torch.full((count,), self.vacuum, device=self.lattice.device) if self.theory.domain_walls() else None

    @cached_property
    def moves(self) -> tuple[Move, ...]:
        """Exact moves across barriers that trajectories cannot cross. They follow every trajectory."""
        return ()

    @cached_property
    def cluster_move(self) -> Move | None:
        """A costlier exact move, which is added only where trajectories prove slow."""
        return None

    def shifted(self, modes: Tensor, constant: float | Tensor) -> Tensor:
        """Add a constant to the fields of these modes, or to their first component, in place."""
        self.lattice.zero_mode(modes).add_(constant * math.sqrt(self.lattice.volume))
        return modes
