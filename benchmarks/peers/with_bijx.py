"""bijx: a learned spectrum, which starts at the best Gaussian, and then a continuous flow, trained by reverse KL."""

import math
import time
from functools import partial

import bijx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from bijx.nn.embeddings import KernelFourier
from bijx.nn.features import FourierFeatures, PolynomialFeatures
from flax import nnx

from benchmarks.peers.in_jax import Compiler, action, measure
from benchmarks.peers.outcome import Outcome, critical, reweighted, worst_z
from scorefield import Theory
from scorefield.actions.registry import action_of
from scorefield.analysis.weights import effective_share, relative_weights

BATCHES = (8, 32, 128, 512)
"""Sampling takes the fastest."""


class Flow(nnx.Module):
    def __init__(self, theory: Theory, kernel: int, features: int, steps: int, seed: int) -> None:
        variances = action_of(theory, torch.device("cpu")).gaussian_variances.numpy()[:, : theory.shape[1] // 2 + 1]
        levels, self.shell = np.unique(np.log(variances).round(6), return_inverse=True)
        self.shell, self.log_scale = tuple(map(tuple, self.shell.tolist())), nnx.Param(jnp.array(levels / 2))
        field = bijx.ConvVF.build(
            (kernel, kernel),
            time_kernel=KernelFourier(5),
            time_kernel_reduced=None,
            features=(partial(FourierFeatures, features), partial(PolynomialFeatures, (1,))),
            features_reduced=features // 2,
            rngs=nnx.Rngs(seed),
        )
        self.flow = bijx.ContFlowRK4(field, steps=steps)

    def __call__(self, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Fields, and their ln q up to a constant."""
        scaling = bijx.SpectrumScaling(jnp.exp(self.log_scale[...][np.array(self.shell)]))
        return self.flow.forward(*scaling.forward(noise, -(noise**2).sum((1, 2)) / 2))


def flow(
    extent: int,
    samples: int,
    seconds: float,
    seed: int,
    kernel: int = 9,
    features: int = 8,
    steps: int = 8,
    batch: int = 8,
    rate: float = 0.02,
) -> Outcome:
    theory, compiler, keys = critical(extent), Compiler(), nnx.Rngs(seed)
    graph, parameters, rest = nnx.split(Flow(theory, kernel, features, steps, seed), nnx.Param, ...)
    adam = optax.chain(optax.clip_by_global_norm(10), optax.scale_by_adam(0.9, 0.99))

    def draw(count, parameters, key):
        fields, log_density = nnx.merge(graph, parameters, rest)(jax.random.normal(key, (count, *theory.shape)))
        return -action(theory, fields) - log_density, measure(theory, fields)

    def update(parameters, moments, key, rate):
        changes, moments = adam.update(jax.grad(lambda at: -draw(batch, at, key)[0].mean())(parameters), moments)
        return jax.tree.map(lambda value, change: value - rate * change, parameters, changes), moments

    moments = adam.init(parameters)
    step, started = compiler(update, parameters, moments, keys(), 0.0), time.perf_counter()
    while (left := 1 - (time.perf_counter() - started) / seconds) > 0:
        parameters, moments = jax.block_until_ready(step(parameters, moments, keys(), rate * min(1.0, 2 * left)))

    def run(call, batches):
        started = time.perf_counter()
        return jax.block_until_ready([call(parameters, keys()) for _ in range(batches)]), time.perf_counter() - started

    calls = {size: compiler(partial(draw, size), parameters, keys()) for size in BATCHES}
    size = min(BATCHES, key=lambda size: run(calls[size], max(BATCHES) // size)[1])
    drawn, sampling = run(calls[size], math.ceil(samples / size))
    log_weights, values = jax.tree.map(lambda *parts: np.concatenate(parts, dtype=float), *drawn)
    found = {name: reweighted(each, relative_weights(log_weights)) for name, each in values.items()}
    settings = f"{kernel}×{kernel} kernel, {features} sines, {steps} RK4 steps"
    effective = len(log_weights) * effective_share(log_weights)
    return Outcome(settings, compiler.seconds, seconds, sampling, len(log_weights), effective, worst_z(theory, found))
