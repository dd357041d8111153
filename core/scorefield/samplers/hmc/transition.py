"""One HMC transition of a batch of chains."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from scorefield.actions.base import Action
from scorefield.kernels.graphs import Replay
from scorefield.runtime import map_batches, threads_for
from scorefield.samplers.hmc.integrator import Integrator, PhasePoint

DIVERGENT_ENERGY = 1000.0
MAX_STEPS = 256
"""Steps in one trajectory, which is cut short rather than allowed to take for ever."""
_SITES_PER_GROUP = 2**16
"""With fewer sites in a group, threads mostly wait for the interpreter's lock."""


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
class Transition:
    """A trajectory of jittered length, the Metropolis test, a random reflection, and the action's own exact moves.

    The jitter keeps any mode from resonating with the length. The reflection φ → 2c − φ is a heat-bath step, which in a
    symmetric theory is a fair coin. It visits both vacua of the broken phase, between which trajectories never tunnel.
    """

    action: Action
    integrator: Integrator
    mass: Tensor
    """The mass of each mode, (*shape)."""
    step_size: float
    """The longest step: a trajectory is cut into equal steps of at most this."""
    length: float
    """Trajectory lengths are uniform from half to one and a half times this. At 0, only the action's moves are made."""
    clusters: bool = False
    """Whether the action's cluster move follows too."""
    slack: float = 0.0
    """Share of the kinetic energy that ΔH may reach unpunished. Only 0 is exact; warm-up starts with more."""
    replay: Replay = field(default_factory=Replay)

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
        action = self.action
        if self.length:
            length = min(self.length * (0.5 + jitter), MAX_STEPS * self.step_size)
            steps = math.ceil(length / self.step_size)
            mass = self.mass * (steps / length) ** 2
            arguments = (action, self.integrator, self.slack, steps, generator, mass, *chains)
            ends = self.replay(_trajectory, *arguments) if action.never_waits else _trajectory(*arguments)
            chains, outcome = Chains(*ends[:3]), Outcome(*ends[3:])
        else:
            outcome = Outcome(torch.ones_like(chains.action), torch.zeros_like(chains.action, dtype=torch.bool))
        if moves := list(filter(None, (*action.moves, action.cluster_move if self.clusters else None))):
            fields = action.fields_of(chains.modes)
            for move in moves:
                fields = move(fields, generator)
            chains = Chains.at(action, action.lattice.transform(fields))
        return chains, outcome


def _trajectory(
    action: Action,
    integrator: Integrator,
    slack: float,
    steps: int,
    generator: torch.Generator,
    mass: Tensor,
    *state: Tensor,
) -> tuple[Tensor, ...]:
    """From the fields of `Chains` to those of the next ones and of the `Outcome`, in steps of size 1.

    A step of size ε is one of size 1 with the mass over ε², so one CUDA graph serves every size.
    """
    lattice, (modes, gradient, actions) = action.lattice, state
    noise = torch.randn(modes.shape, generator=generator, device=modes.device, dtype=modes.dtype)
    start = PhasePoint(modes, noise * mass.sqrt(), gradient)
    end = integrator(action.mode_gradient, start, mass, 1.0, steps)

    end_action, end_kinetic = action.of_modes(end.position), _kinetic(end.momentum, mass)
    energy_change = end_action - actions + end_kinetic - _kinetic(start.momentum, mass)
    energy_change = (energy_change / (1 + slack * end_kinetic)).nan_to_num(nan=math.inf, neginf=math.inf)
    acceptance = (-energy_change).clamp(max=0).exp()

    uniform, coin = torch.rand((2, len(modes)), generator=generator, device=modes.device, dtype=torch.float64)
    accepted = uniform < acceptance
    following = Chains(
        torch.where(lattice.spread(accepted), end.position, modes),
        torch.where(lattice.spread(accepted), end.gradient, gradient),
        torch.where(accepted, end_action, actions),
    )
    return *_reflect(action, following, coin), acceptance, energy_change > DIVERGENT_ENERGY


def _reflect(action: Action, chains: Chains, coin: Tensor) -> Chains:
    """The chains may be changed in place. `coin` is uniform in [0, 1)."""
    (modes, gradient, actions), spread = chains, action.lattice.spread
    if action.theory.is_symmetric:
        sign = spread(torch.where(coin < 0.5, -1, 1).to(modes.dtype))
        return Chains(modes.mul_(sign), gradient.mul_(sign), actions)
    image = action.shifted(-modes, 2 * action.theory.mirror)
    reflected = coin < torch.sigmoid(actions - (image_actions := action.of_modes(image)))
    modes = torch.where(spread(reflected), image, modes)
    return Chains(modes, action.mode_gradient(modes), torch.where(reflected, image_actions, actions))


def _kinetic(momentum: Tensor, mass: Tensor) -> Tensor:
    return momentum.double().square_().flatten(1) @ (0.5 / mass.double().flatten())
