"""What score matching and polishing share: an optimizer, its learning-rate schedule, and what they report."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from scorefield.actions.base import Action
from scorefield.errors import NumericalError
from scorefield.kernels.graphs import Replay
from scorefield.models.learning_rate import RateSchedule
from scorefield.runtime import State


class Fit(ABC):
    """Fits one network of a `Diffusion`.

    Attributes:
        ess: The ESS of the latest round's draws, of which there were `ess_draws`.
        loss: A running mean of the loss.
        learned: The updates that the weights have had, which leaves out those that were undone.
    """

    def __init__(self, optimizer: torch.optim.Optimizer, rate_schedule: RateSchedule, action: Action) -> None:
        self._replay, device = Replay(action.never_waits), action.lattice.device
        self.rate_schedule, self.ess, self.ess_draws, self.loss = rate_schedule, 0.0, 0, torch.zeros((), device=device)
        self.learned = 0
        self._optimizer = optimizer
        self._parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]

    @abstractmethod
    def update(self) -> None: ...

    @property
    def slowdown(self) -> float:
        """The most that an update would cost if this were half way, over what one has cost on average."""
        return 1.0

    @property
    def effort(self) -> float:
        """What an update has cost on average, over what a default length allows for. It rests on no clock."""
        return 1.0

    def conclude(self) -> None:  # noqa: B027 (a fit may have nothing to do)
        """Bring the model up to date with what has been learned."""

    def state(self) -> State:
        rate_schedule, optimizer = self.rate_schedule, self._optimizer.state_dict()
        return {
            "optimizer": optimizer | {"state": list(optimizer["state"].items())},  # JSON has no numbers as keys
            "rate_schedule": [
                rate_schedule.completed,
                rate_schedule.total,
                rate_schedule.stopped_by,
                rate_schedule.setbacks,
            ],
            "running": [self.ess, self.ess_draws, self.loss, self.learned],
        }

    def restore(self, state: State) -> None:
        self._optimizer.load_state_dict(state["optimizer"] | {"state": dict(state["optimizer"]["state"])})
        rate_schedule = self.rate_schedule
        rate_schedule.completed, rate_schedule.total, rate_schedule.stopped_by, rate_schedule.setbacks = state[
            "rate_schedule"
        ]
        self.ess, self.ess_draws, self.loss, self.learned = state["running"]

    def go_back(self, state: State) -> None:
        """Undo all that was learned since that `state`, and go on at half the rate. The updates stay spent."""
        self.rate_schedule.setbacks += 1
        self.restore(state | {"rate_schedule": self.state()["rate_schedule"]})

    def _gradients(self, objective: Tensor) -> list[Tensor]:
        """The objective, and then its gradients in all parameters as one vector, as `_descend` takes them."""
        gradients = torch.autograd.grad(objective, self._parameters, materialize_grads=True)
        return [objective.detach(), torch.cat([each.flatten() for each in gradients])]

    def _descend(self, objective: Tensor, gradient: Tensor) -> None:
        """Take one step, with the gradient cut to a length of 1."""
        if not (objective + self.loss + (norm := gradient.norm())).isfinite():
            raise NumericalError("the loss or its gradient is not finite")
        parts = (gradient / norm.clamp(min=1)).split([each.numel() for each in self._parameters])
        for parameter, part in zip(self._parameters, parts, strict=True):
            parameter.grad = part.view_as(parameter)
        for group in self._optimizer.param_groups:
            group["lr"] = self.rate_schedule.learning_rate * group.get("share", 1)
        self._optimizer.step()
        self.learned += 1
