"""An ensemble as the data of the `d-` targets."""

from pathlib import Path

import torch
from torch import Tensor

from scorefield.analysis.weights import relative_weights
from scorefield.files.ensemble_file import read_fields, verify_ensemble
from scorefield.specs.settings import TrainSettings


class TrainingData:
    """Configurations stay in their file, and are read a buffer at a time."""

    def __init__(self, path: Path, settings: TrainSettings) -> None:
        self._path, ensemble = path, verify_ensemble(path, str(path))
        settings.check_theory_of_data(ensemble.header.theory)
        self._cumulative = torch.from_numpy(relative_weights(ensemble.summary["log_weight"]).cumsum())

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        """Fields (count, *shape), each picked in proportion to its weight, on the generator's device."""
        uniform = torch.rand(count, generator=generator, device=generator.device, dtype=torch.float64).cpu()
        rows = torch.searchsorted(self._cumulative, uniform * self._cumulative[-1])
        return torch.from_numpy(read_fields(self._path, rows.numpy())).to(generator.device)
