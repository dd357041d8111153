"""From a sampler's tensors to a batch of measured configurations on the host."""

import numpy as np
import torch
from torch import Tensor

from scorefield.ensemble import INDEPENDENT, Batch, summary_dtype
from scorefield.runtime import map_batches
from scorefield.theories.base import LatticeTheory

_SITES_IN_CACHE = 2**15


def chain_batch(theory: LatticeTheory, fields: Tensor) -> Batch:
    """Measure one configuration from each of the first chains."""
    return _batch(theory, fields, chain=torch.arange(len(fields)))


def weighted_batch(theory: LatticeTheory, fields: Tensor, log_weights: Tensor, controls: Tensor | None) -> Batch:
    """Measure independent draws, and keep their weights and any controls with them."""
    known = {} if controls is None else {"controls": controls}
    return _batch(theory, fields, log_weight=log_weights, chain=torch.tensor(INDEPENDENT), **known)


def _batch(theory: LatticeTheory, fields: Tensor, **columns: Tensor) -> Batch:
    on_host = fields.to("cpu", non_blocking=True)  # into pinned memory, ten times as fast. The copies below wait for it
    parts = fields.split(len(fields) if fields.is_cuda else max(1, _SITES_IN_CACHE // theory.field_size))
    measured = map_batches(lambda part: theory.measure(part.double(), torch), parts, fields.device)
    summary = np.zeros(len(fields), summary_dtype(theory))
    for name in measured[0]:
        summary[name] = np.concatenate([part[name].numpy(force=True) for part in measured])
    for name, values in columns.items():
        summary[name] = values.numpy(force=True)
    return Batch(on_host.numpy(force=True), summary)
