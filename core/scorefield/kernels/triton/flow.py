"""A whole flow on a GPU: forwards with its density, and backwards for the gradient of its end."""

import torch
import triton
from torch import Tensor

from scorefield.kernels.coefficients import Coefficients
from scorefield.kernels.tableau import GRADIENTS, PULL_BACK, VALUE, Tableau
from scorefield.kernels.triton.stage import gather, site_layer, spread

_TILE = 256
_SITE_TILES = {VALUE: (512, 4), PULL_BACK: (256, 4), GRADIENTS: (64, 1)}
"""The sites and the warps of a tile. A thread's sites share its loads of the weights, and a sum over one warp needs no
shared memory."""


class TritonFlow:
    """A `FastFlow` for a network that has no units of the zero mode. It never waits for the device."""

    def __init__(self, coefficients: Coefficients, tableau: Tableau) -> None:
        self._lattice, self._tableau, self._at_rest = coefficients.lattice, tableau, coefficients.divergence_at_rest
        filter_in, filter_out, linear, weight_in, weight_out = (each.detach() for each in coefficients.tensors[:5])
        self._units, self._width = weight_in.shape[1:]
        self._filters = torch.cat([filter_in, filter_out, linear[:, None]], 1)
        self._weights = torch.cat([weight_in, weight_out, coefficients.gain[..., None].float()], 2)

    def forward(self, start: Tensor) -> tuple[Tensor, Tensor]:
        task, (_, count, volume), stages = VALUE if len(start) == 1 else PULL_BACK, start.shape, len(self._filters)
        self._path = start.new_empty((1 if task == VALUE else stages, count, volume))
        history, traces = self._history(start), start.new_zeros((volume, count))
        at_rest = self._at_rest.new_zeros(())
        for stage, factors in enumerate(self._tableau.factors(task).tolist()):
            self._stage(task, stage, stage, tuple(factors), history, traces, traces)
            at_rest.add_(self._at_rest[stage], alpha=factors[1])
        return history[:, 1].clone(), traces.sum(0, dtype=torch.float64) + at_rest

    def backward(self, covectors: Tensor) -> list[Tensor]:
        (stages, count, volume), width = self._path.shape, self._width
        history, products = (
            self._history(covectors.expand(2, -1, -1)),
            covectors.new_empty((2 * width + 1, count, volume)),
        )
        of_tiles = covectors.new_empty((triton.cdiv(count * volume, _SITE_TILES[GRADIENTS][0]), self._units, 2 * width))
        of_modes, of_weights = (
            covectors.new_empty((stages, *each)) for each in (products[:, 0].shape, of_tiles[0].shape)
        )
        for step, factors in enumerate(self._tableau.factors(GRADIENTS).tolist()):
            self._stage(GRADIENTS, stage := stages - 1 - step, step, tuple(factors), history, of_tiles, products)
            torch.sum(products, 1, out=of_modes[stage])
            torch.sum(of_tiles, 0, out=of_weights[stage])
        of_in, of_out, of_linear = self._lattice.shell_sums(of_modes).split(width, 1)
        none = of_weights[:, 0, :0]
        return [history[1, 1], of_in, of_out, of_linear[:, 0], *of_weights.chunk(2, -1), none, none]

    def _history(self, start: Tensor) -> Tensor:
        history = start.new_empty((len(start), 2 + self._tableau.recent.shape[1], *start.shape[1:]))
        history[:, 0], history[:, 1] = start, 0
        return history

    def _stage(
        self,
        task: int,
        stage: int,
        step: int,
        factors: tuple[float, ...],
        history: Tensor,
        sums: Tensor,
        products: Tensor,
    ) -> None:
        lattice, (sides, _, count, volume), points = self._lattice, history.shape, self._path[stage % len(self._path)]
        covectors, channels = torch.empty_like(points), points.new_empty((sides * self._width * count, *lattice.shape))
        size, tile, warps = count * volume, *_SITE_TILES[task]
        sizes, filters = (step, size, volume, len(lattice.shell_sizes), task, self._width, _TILE), self._filters[stage]
        with torch.cuda.device_of(history):
            grid = (triton.cdiv(size, _TILE),)
            spread[grid](history, points, covectors, channels, filters, lattice.shell, factors, *sizes)
            channels = lattice.to_columns(channels).contiguous()
            site_layer[(triton.cdiv(size, tile),)](
                channels,
                self._weights[stage],
                sums,
                factors[1],
                size,
                count,
                self._units,
                task,
                self._width,
                tile,
                num_warps=warps,
            )
            channels = lattice.from_columns(channels).contiguous()
            gather[grid](history, points, covectors, channels, filters, lattice.shell, products, factors, *sizes)
