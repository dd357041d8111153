"""Random numbers by their place in a stream, so that any stretch of it can be made on any device.

The generator is Philox4x64-10 (Salmon, Moraes, Dror and Shaw, 2011), which passes TestU01's BigCrush.
"""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor

from scorefield.kernels.base import Kernel
from scorefield.kernels.on_gpu import has_triton, passes

_WORDS = 8
"""Of 32 bits, from each value of the counter."""


@Kernel
def random_words(key: int, start: int, stop: int, device: torch.device) -> Tensor:
    """The bits of those values of the counter, as (stop − start, 8) in int32. The key is below 2⁶³."""
    bits = np.random.Philox(counter=start, key=key).random_raw((stop - start, _WORDS // 2))
    return torch.from_numpy(bits.view(np.int32)).to(device)


def normal_noise(key: int, start: int, stop: int, device: torch.device) -> Tensor:
    """Those of the key's standard normal numbers, (stop − start,) in float32, by Box and Muller. They reach 6.6σ."""
    words = random_words(key, start // _WORDS, -(-stop // _WORDS), device).view(-1, 2)
    # Whole numbers near 0 are exact in float32, so the tail has every bit.
    radii = words[:, 0].float().add_(0.5).abs_().mul_(2.0**-31).log_().mul_(-2).sqrt_()
    angles = words[:, 1].float().mul_(math.pi / 2**31)
    pairs = torch.stack([angles.cos().mul_(radii), angles.sin_().mul_(radii)], 1)
    return pairs.view(-1)[start % _WORDS :][: stop - start]


def triton_runs_on(device: torch.device) -> bool:
    """The generator is the smallest kernel, so its check shows whether Triton can serve here at all."""
    return has_triton(device) and _is_right_on(device)


@random_words.back_end(lambda key, start, stop, device: triton_runs_on(device))
def _by_triton(key: int, start: int, stop: int, device: torch.device) -> Tensor:
    from scorefield.kernels.triton.philox import fill

    fill(bits := torch.empty((stop - start, _WORDS // 2), dtype=torch.int64, device=device), key, start)
    return bits.view(torch.int32)


@cache
def _is_right_on(device: torch.device) -> bool:
    trial = (2**52 + 12_345, 2**32 - 500, 2**32 + 500, device)
    return passes("Triton's generator", lambda: [(_by_triton(*trial), random_words.reference(*trial))])
