"""From a sampler's tensors to a batch of measured configurations on the host."""

import numpy as np
import torch
from torch import Tensor

from scorefield.ensemble import INDEPENDENT, Batch, summary_dtype
from scorefield.physics.measurements import measure
from scorefield.runtime import threads_for
from scorefield.specs.theory import Theory


def chain_batch(theory: Theory, fields: Tensor) -> Batch:
    """One configuration from each of the first chains."""
    return _batch(theory, fields, chain=torch.arange(len(fields)))


def weighted_batch(theory: Theory, fields: Tensor, log_weights: Tensor) -> Batch:
    """Independent draws."""
    return _batch(theory, fields, log_weight=log_weights, chain=torch.tensor(INDEPENDENT))


@threads_for(1)
def _batch(theory: Theory, fields: Tensor, **columns: Tensor) -> Batch:
    summary = np.zeros(len(fields), summary_dtype(theory.shape))
    for name, values in (measure(theory, fields.double(), torch) | columns).items():
        summary[name] = values.numpy(force=True)
    return Batch(fields.numpy(force=True), summary)
