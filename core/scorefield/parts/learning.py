"""A small network, and the plain loop that fits a model to data."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from scorefield.errors import NumericalError

_LARGEST_GRADIENT = 10.0


def perceptron(
    inputs: int, width: int, outputs: int, output_scale: float, generator: torch.Generator, gain: float = 1
) -> nn.Module:
    """Two hidden layers, initialised without touching torch's global generator. A `gain` of √6 is He's."""

    def linear(fan_in: int, fan_out: int, weight_scale: float = 1, bias_scale: float = 1) -> nn.Module:
        layer = nn.Linear(fan_in, fan_out, device="meta")  # `skip_init` would spend half a second on importing SymPy
        layer.weight, layer.bias = (
            nn.Parameter(torch.empty(shape).uniform_(-bound, bound, generator=generator))
            for shape, bound in (
                ((fan_out, fan_in), weight_scale / fan_in**0.5),
                ((fan_out,), bias_scale / fan_in**0.5),
            )
        )
        return layer

    return nn.Sequential(
        linear(inputs, width, gain),
        nn.SiLU(),
        linear(width, width, gain),
        nn.SiLU(),
        linear(width, outputs, output_scale, 0),
    )


@torch.enable_grad()
def fit(
    network: nn.Module,
    loss_of: Callable[[Tensor, torch.Generator], Tensor],
    data: Tensor,
    generator: torch.Generator,
    *,
    updates: int = 400,
    batch_size: int = 128,
    learning_rate: float = 1e-3,
    anneal: bool = False,
) -> Tensor:
    """Adam on random rows of `data`, at a constant rate or one that falls to 0. Returns each update's loss."""
    optimizer, losses = torch.optim.Adam(network.parameters(), fused=True), torch.empty(updates, device=data.device)
    for update in range(updates):
        rows = torch.randint(len(data), (batch_size,), generator=generator, device=data.device)
        loss = loss_of(data[rows], generator)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), _LARGEST_GRADIENT, foreach=True)
        optimizer.param_groups[0]["lr"] = learning_rate * (1 - update / updates if anneal else 1)
        optimizer.step()
        losses[update] = loss.detach()
    if not losses.isfinite().all():
        raise NumericalError("training has diverged: the loss is not finite")
    return losses
