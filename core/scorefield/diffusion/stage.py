"""What the two stages of training share: an optimizer, its annealed rate, and what they report."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from scorefield.diffusion.annealing import Annealing
from scorefield.runtime import State


class Stage(ABC):
    """Fits one network of a `Diffusion`.

    Attributes:
        ess: Of the latest round's draws, of which there were `ess_draws`.
        loss: A running mean.
    """

    def __init__(self, optimizer: torch.optim.Optimizer, annealing: Annealing, device: torch.device) -> None:
        self.annealing, self.ess, self.ess_draws, self.loss = annealing, 0.0, 0, torch.zeros((), device=device)
        self._optimizer, self._parameters = optimizer, optimizer.param_groups[0]["params"]

    @abstractmethod
    def update(self) -> None: ...

    def conclude(self) -> None:  # noqa: B027 (a stage may have nothing to do)
        """Bring the model up to date with what has been learned."""

    def state(self) -> State:
        annealing, optimizer = self.annealing, self._optimizer.state_dict()
        return {
            "optimizer": optimizer | {"state": list(optimizer["state"].items())},  # JSON has no numbers as keys
            "annealing": [annealing.completed, annealing.total, annealing.stopped_by],
            "running": [self.ess, self.ess_draws, self.loss],
        }

    def restore(self, state: State) -> None:
        self._optimizer.load_state_dict(state["optimizer"] | {"state": dict(state["optimizer"]["state"])})
        self.annealing.completed, self.annealing.total, self.annealing.stopped_by = state["annealing"]
        self.ess, self.ess_draws, self.loss = state["running"]

    def _descend(self, objective: Tensor) -> None:
        self._optimizer.zero_grad()
        objective.backward()
        nn.utils.clip_grad_norm_(self._parameters, 1.0, foreach=True)
        self._optimizer.param_groups[0]["lr"] = self.annealing.learning_rate
        self._optimizer.step()
