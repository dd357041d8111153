"""NumPy's Philox stream, made on a GPU."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_TILE = 256


def fill(bits: Tensor, key: int, start: int) -> None:
    """Write what the counter gives from `start` on into `bits`, (count, 4) in int64."""
    with torch.cuda.device_of(bits):
        _fill[(triton.cdiv(len(bits), _TILE),)](bits, key, start, len(bits), _TILE)


@triton.jit(do_not_specialize=["key", "start", "count"])
def _fill(bits: tl.tensor, key: tl.int64, start: tl.int64, count: tl.int64, tile: tl.constexpr) -> None:
    rows = tl.program_id(0).to(tl.int64) * tile + tl.arange(0, tile)
    zeros = tl.zeros_like(rows)
    words = tl.philox(key, start + rows + 1, zeros, zeros, zeros)  # NumPy counts up before it draws
    for word in tl.static_range(4):
        tl.store(bits + 4 * rows + word, words[word].to(tl.int64, bitcast=True), rows < count)
