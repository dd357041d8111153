"""When a GPU's fast paths may be used. Each process holds them against plain torch first, on its own hardware."""

import warnings
from collections.abc import Callable, Iterable
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor

_TOLERANCE = 1e-4
"""Far above the rounding of float32, and far below what a wrong index or a reduced precision gives."""


class SlowPathWarning(RuntimeWarning):
    """A fast path has failed its check on this machine, so plain torch does its work. The results are still right."""


def has_triton(device: torch.device) -> bool:
    """Triton comes with torch's CUDA builds for Linux."""
    return device.type == "cuda" and _is_installed()


def passes(name: str, pairs: Callable[[], Iterable[tuple[Tensor, Tensor]]]) -> bool:
    """Whether what a fast path has found agrees with what was expected, in each of the `pairs`. If not, warn.

    Any failure to build or run it counts too, such as that of a machine without a C compiler.
    """
    try:
        if all(_agree(*pair) for pair in pairs()):
            return True
        cause = "its results differ from torch's"
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
    warnings.warn(f"{name} is not used on this GPU, which will be slower: {cause}", SlowPathWarning, stacklevel=2)
    return False


def _agree(found: Tensor, expected: Tensor) -> bool:
    if not (expected.is_floating_point() and expected.numel()):
        return torch.equal(found, expected)
    size = float(expected.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(found.to(expected.dtype), expected, rtol=0, atol=_TOLERANCE * size, equal_nan=True)


@cache
def _is_installed() -> bool:
    return find_spec("triton") is not None
