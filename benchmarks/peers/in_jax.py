"""What the two JAX peers share."""

import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from scorefield import Theory


def action(theory: Theory, fields: jax.Array) -> jax.Array:
    """Of fields (..., L, L)."""
    squared, neighbours = fields**2, jnp.roll(fields, 1, -1) + jnp.roll(fields, 1, -2)
    density = squared * (theory.lambda_ * squared + 1 - 2 * theory.lambda_) - 2 * theory.kappa * fields * neighbours
    return density.sum((-1, -2))


def measure(theory: Theory, fields: jax.Array) -> dict[str, jax.Array]:
    return {
        "abs_magnetization": jnp.abs(fields.mean((-1, -2))),
        "action_density": action(theory, fields) / theory.volume,
        "phi_squared": (fields**2).mean((-1, -2)),
    }


class Compiler:
    """Compiles ahead of use, so that its time is counted apart."""

    seconds = 0.0

    def __call__(self, function: Callable[..., Any], *example: Any) -> Callable[..., Any]:
        started = time.perf_counter()
        compiled = jax.jit(function).lower(*example).compile()
        self.seconds += time.perf_counter() - started
        return compiled
