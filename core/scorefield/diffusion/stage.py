"""What the two stages of training share: an optimizer, its annealed rate, and what they report."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from scorefield.diffusion.annealing import Annealing
from scorefield.errors import NumericalError
from scorefield.runtime import State


class Stage(ABC):
    """Fits one network of a `Diffusion`.

    Attributes:
        ess: Of the latest round's draws, of which there were `ess_draws`.
        loss: A running mean.
        learned: The updates that the weights have had, which leaves out those that were undone.
    """

    def __init__(self, optimizer: torch.optim.Optimizer, annealing: Annealing, device: torch.device) -> None:
        self.annealing, self.ess, self.ess_draws, self.loss = annealing, 0.0, 0, torch.zeros((), device=device)
        self.learned = 0
        self._optimizer, self._parameters = optimizer, optimizer.param_groups[0]["params"]

    @abstractmethod
    def update(self) -> None: ...

    @property
    def slowdown(self) -> float:
        """The most that an update would cost if this were half way, over what one has cost on average."""
        return 1.0

    def conclude(self) -> None:  # noqa: B027 (a stage may have nothing to do)
        """Bring the model up to date with what has been learned."""

    def state(self) -> State:
        annealing, optimizer = self.annealing, self._optimizer.state_dict()
        return {
            "optimizer": optimizer | {"state": list(optimizer["state"].items())},  # JSON has no numbers as keys
            "annealing": [annealing.completed, annealing.total, annealing.stopped_by, annealing.setbacks],
            "running": [self.ess, self.ess_draws, self.loss, self.learned],
        }

    def restore(self, state: State) -> None:
        self._optimizer.load_state_dict(state["optimizer"] | {"state": dict(state["optimizer"]["state"])})
        annealing = self.annealing
        annealing.completed, annealing.total, annealing.stopped_by, annealing.setbacks = state["annealing"]
        self.ess, self.ess_draws, self.loss, self.learned = state["running"]

    def go_back(self, state: State) -> None:
        """Undo all that was learned since that `state`, and go on at half the rate. The updates stay spent."""
        self.annealing.setbacks += 1
        self.restore(state | {"annealing": self.state()["annealing"]})

    def _descend(self, objective: Tensor) -> None:
        self._optimizer.zero_grad()
        objective.backward()
        norm = nn.utils.clip_grad_norm_(self._parameters, 1.0, foreach=True)
        if not (objective + self.loss + norm).isfinite():
            raise NumericalError("the loss or its gradient is not finite")
        self._optimizer.param_groups[0]["lr"] = self.annealing.learning_rate
        self._optimizer.step()
        self.learned += 1
