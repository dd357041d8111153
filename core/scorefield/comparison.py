"""Any sampler's draws, held against HMC."""

from contextlib import suppress

import numpy as np
import torch
from numpy.typing import NDArray

from scorefield.analysis.estimates import compare, estimate
from scorefield.calls import run_hmc, sample
from scorefield.ensemble import Floats
from scorefield.files.atomic import FilePath
from scorefield.models.model import Model, as_model
from scorefield.runs.study import finite_log_weights, probe_size
from scorefield.runtime import noise_from, seeded_generator
from scorefield.samplers.proposal import NoDensityError, Proposal
from scorefield.specs.results import Comparison
from scorefield.specs.settings import DEFAULT_SAMPLES


def compare_with_hmc(
    sampler: Model | Proposal | FilePath, samples: int = DEFAULT_SAMPLES, *, seed: int | None = None
) -> Comparison:
    """Draw, run HMC on the same theory, and make the checks of a study.

    Args:
        sampler: A `Proposal` of your own, or a model or its path.
        samples: How many configurations each side makes.
        seed: Of all random numbers; drawn and recorded if absent.

    Returns:
        Both estimates, their differences, and whether all checks passed.

    Raises:
        InputError: If the sampler cannot be read, or gives something else than fields and their ln q.

    Example:
        >>> scorefield.compare_with_hmc("model.safetensors", 2000, seed=1).reliable
        True
    """
    source = sampler if isinstance(sampler, Proposal) else as_model(sampler)
    draws, size, first = sample(source, samples, seed=seed), probe_size(source.theory), list[NDArray[np.float32]]()
    chains = run_hmc(
        source.theory,
        samples,
        seed=draws.header.seed,
        device=source.device,
        on_batch=lambda batch: first.extend(batch.fields[: size - len(first)]),
    )
    return compare(estimate(draws), estimate(chains), _log_weights(source, np.stack(first)))


def _log_weights(source: Model | Proposal, fields: NDArray[np.float32]) -> Floats | None:
    """A field that a proposal can never give has an infinite weight."""
    if isinstance(source, Model):
        return finite_log_weights(source, fields)
    with suppress(NoDensityError):
        noise = noise_from(seeded_generator(0, "comparison", source.device), len(fields))
        return (
            source.log_weights(torch.from_numpy(fields).to(source.device), noise)
            .nan_to_num(torch.inf, torch.inf)
            .numpy(force=True)
        )
    return None
