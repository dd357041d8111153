"""One HMC transition of a batch of chains."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from scorefield.hmc.integrator import Integrator, PhasePoint
from scorefield.physics.action import Action
from scorefield.physics.clusters import ClusterFlips
from scorefield.physics.signs import SignSweep
from scorefield.runtime import map_batches, threads_for

DIVERGENT_ENERGY = 1000.0
MAX_STEPS = 256
"""Steps in one trajectory, which is cut short rather than allowed to take for ever."""
_SITES_PER_GROUP = 2**16
"""With fewer, threads mostly wait for the interpreter's lock."""


class Chains(NamedTuple):
    """The state of N chains."""

    modes: Tensor  # (N, *shape)
    gradient: Tensor  # ∂S/∂φ_k, (N, *shape)
    action: Tensor  # (N,) in float64

    @classmethod
    def at(cls, action: Action, modes: Tensor) -> "Chains":
        return cls(modes, action.mode_gradient(modes), action.of_modes(modes))


class Outcome(NamedTuple):
    """How one trajectory went in each chain, (N,)."""

    acceptance: Tensor
    """min(1, e^(−ΔH)), and 0 where ΔH is not a number."""
    divergent: Tensor
    """Whether the energy blew up. A drop in energy, however large, is no divergence."""


@dataclass(frozen=True)
class Kernel:
    """A trajectory of jittered length, the Metropolis test, and a random change of sign.

    The jitter keeps any mode from resonating with the length. The change of sign is exact, as S(−φ) = S(φ),
    and visits both vacua of the broken phase, between which trajectories never tunnel.
    """

    action: Action
    integrator: Integrator
    mass: Tensor
    """Of each mode, (*shape)."""
    step_size: float
    """The longest step: a trajectory is cut into equal steps of at most this."""
    length: float
    """Trajectory lengths are uniform from half to one and a half times this."""
    sweep: SignSweep | None = None
    """Follows each trajectory, in a theory whose single sites have two wells."""
    clusters: ClusterFlips | None = None
    """Likewise, where trajectories alone are slow."""
    slack: float = 0.0
    """Share of the kinetic energy that ΔH may reach unpunished. Only 0 is exact; warm-up starts with more."""

    def __call__(self, chains: Chains, jitter: float, generator: torch.Generator) -> tuple[Chains, Outcome]:
        """Advance all chains. `jitter` is uniform in [0, 1); it comes from the host, so that a GPU never waits.

        On a CPU they go in groups, a thread to each. The groups depend on the sizes alone, and so do the results.
        """
        device, count = chains.modes.device, len(chains.modes)
        groups = min(count, 2 ** math.ceil(math.log2(max(1, chains.modes.numel() / _SITES_PER_GROUP))))
        if device.type != "cpu" or groups == 1:
            with threads_for(1):
                return self._advance(chains, jitter, generator)

        def advance(group: tuple[Tensor, ...]) -> tuple[Chains, Outcome]:
            seed, *state = group
            return self._advance(Chains(*state), jitter, torch.Generator().manual_seed(int(seed)))

        seeds = torch.randint(2**62, (groups,), generator=generator)
        split = zip(seeds, *(values.tensor_split(groups) for values in chains), strict=True)
        states, outcomes = zip(*map_batches(advance, list(split), device), strict=True)
        with threads_for(1):
            return Chains(*map(torch.cat, zip(*states, strict=True))), Outcome(
                *map(torch.cat, zip(*outcomes, strict=True))
            )

    def _advance(self, chains: Chains, jitter: float, generator: torch.Generator) -> tuple[Chains, Outcome]:
        lattice, modes = self.action.lattice, chains.modes
        length = min(self.length * (0.5 + jitter), MAX_STEPS * self.step_size)
        steps = math.ceil(length / self.step_size)

        noise = torch.randn(modes.shape, generator=generator, device=modes.device, dtype=modes.dtype)
        start = PhasePoint(modes, noise * self.mass.sqrt(), chains.gradient)
        end = self.integrator(self.action.mode_gradient, start, self.mass, length / steps, steps)

        end_action, end_kinetic = self.action.of_modes(end.position), self._kinetic(end.momentum)
        energy_change = end_action - chains.action + end_kinetic - self._kinetic(start.momentum)
        energy_change = (energy_change / (1 + self.slack * end_kinetic)).nan_to_num(nan=math.inf, neginf=math.inf)
        acceptance = (-energy_change).clamp(max=0).exp()

        uniform, coin = torch.rand((2, len(modes)), generator=generator, device=modes.device, dtype=torch.float64)
        accepted, sign = uniform < acceptance, lattice.spread(torch.where(coin < 0.5, -1, 1).to(modes.dtype))
        following = Chains(
            torch.where(lattice.spread(accepted), end.position, modes).mul_(sign),
            torch.where(lattice.spread(accepted), end.gradient, chains.gradient).mul_(sign),
            torch.where(accepted, end_action, chains.action),
        )
        if updates := [update for update in (self.sweep, self.clusters) if update]:
            fields = lattice.transform(following.modes)
            for update in updates:
                fields = update(fields, generator)
            following = Chains.at(self.action, lattice.transform(fields))
        return following, Outcome(acceptance, energy_change > DIVERGENT_ENERGY)

    def _kinetic(self, momentum: Tensor) -> Tensor:
        return momentum.double().square_().flatten(1) @ (0.5 / self.mass.double().flatten())
