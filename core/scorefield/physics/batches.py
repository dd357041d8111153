"""From a sampler's tensors to a batch of measured configurations on the host."""

import numpy as np
import torch
from torch import Tensor

from scorefield.ensemble import INDEPENDENT, Batch, summary_dtype
from scorefield.physics.measurements import measure
from scorefield.runtime import map_batches
from scorefield.specs.theory import Theory

_SITES_IN_CACHE = 2**15


def chain_batch(theory: Theory, fields: Tensor) -> Batch:
    """One configuration from each of the first chains."""
    return _batch(theory, fields, chain=torch.arange(len(fields)))


def weighted_batch(theory: Theory, fields: Tensor, log_weights: Tensor) -> Batch:
    """Independent draws."""
    return _batch(theory, fields, log_weight=log_weights, chain=torch.tensor(INDEPENDENT))


def _batch(theory: Theory, fields: Tensor, **columns: Tensor) -> Batch:
    parts = fields.split(len(fields) if fields.is_cuda else max(1, _SITES_IN_CACHE // theory.volume))
    measured = map_batches(lambda part: measure(theory, part.double(), torch), parts, fields.device)
    summary = np.zeros(len(fields), summary_dtype(theory.shape))
    for name in measured[0]:
        summary[name] = np.concatenate([part[name].numpy(force=True) for part in measured])
    for name, values in columns.items():
        summary[name] = values.numpy(force=True)
    return Batch(fields.numpy(force=True), summary)
