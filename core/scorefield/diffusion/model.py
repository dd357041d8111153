"""A trained model, as users hold it."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from scorefield.diffusion.flow import Flow
from scorefield.diffusion.path import noises_from, weigh_noised
from scorefield.diffusion.score import Diffusion
from scorefield.diffusion.step_control import StepControl
from scorefield.ensemble import Floats
from scorefield.errors import InputError, NumericalError
from scorefield.files.atomic import FilePath, atomic_path
from scorefield.files.model_file import Arrays, encode_model, read_model
from scorefield.physics.action import Action
from scorefield.runtime import Device, derive_seed, full_precision, resolve_device, seeded_generator
from scorefield.specs.parts import Scheme
from scorefield.specs.records import ModelHeader, TrainingRecord
from scorefield.specs.settings import DEFAULT_SAMPLES, SampleSettings
from scorefield.specs.theory import Theory


@dataclass(frozen=True)
class Model:
    """A diffusion sampler for one theory, on one device."""

    header: ModelHeader
    diffusion: Diffusion
    path: Path | None = None
    """The file that it was loaded from, if any."""

    @property
    def theory(self) -> Theory:
        return self.header.theory

    @property
    def training(self) -> TrainingRecord:
        return self.header.training

    @cached_property
    def step_control(self) -> StepControl:
        return StepControl(self.diffusion)

    @cached_property
    def fingerprint(self) -> str:
        """16 hexadecimal digits that tell this model from any other. They are the same on any device."""
        digest = hashlib.sha256(self.theory.model_dump_json().encode())
        for _, array in sorted(self._arrays().items()):
            digest.update(array.tobytes())
        return digest.hexdigest()[:16]

    def noise_seed(self, seed: int) -> int:
        """The seed of this model's noise, so that the same `seed` gives independent draws from different models."""
        return derive_seed(seed, self.fingerprint)

    def scheme(self, settings: SampleSettings) -> Scheme:
        """How a run with those settings draws from this model."""
        return settings.scheme(self.diffusion.default_weights, self.training.recipe.schedule)

    @full_precision()
    def log_density(self, fields: ArrayLike) -> Floats:
        """ln q of any fields (..., *shape), as (...), as accurately as a default run of `sample` has it."""
        shape, fields = self.theory.shape, np.array(fields, dtype=np.float64)
        if fields.shape[-len(shape) :] != shape or not fields.size:
            raise InputError(f"fields of shape {fields.shape} are not one or more of the model's lattice {shape}")
        batch = torch.from_numpy(fields.reshape(-1, *shape)).to(self._flow.lattice.device)
        return self._flow.log_density(batch).numpy(force=True).reshape(fields.shape[: -len(shape)])

    @full_precision()
    def log_weights(self, fields: NDArray[np.float32]) -> Floats:
        """ln w of given fields (N, *shape) under the default weights. For paths, that is of one forward path each."""
        given = torch.tensor(fields, device=self.diffusion.action.lattice.device)
        if self.diffusion.default_weights == "flow":
            actions: Floats = self.diffusion.action(given).numpy(force=True)
            return -actions - self.log_density(fields)
        steps = self.step_control.choose(Scheme(mode="sde"), len(fields)).count
        noises = noises_from(seeded_generator(0, "forward"), given.shape)
        return weigh_noised(self.diffusion, steps, given, noises).numpy(force=True)

    def save(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write a safetensors file."""
        with atomic_path(path, overwrite) as partial:
            partial.write_bytes(self.to_bytes())

    def to_bytes(self) -> bytes:
        """The content of the model's file."""
        return encode_model(self.header, self._arrays())

    def _arrays(self) -> Arrays:
        return {name: tensor.numpy(force=True) for name, tensor in self.diffusion.state_dict().items()}

    @cached_property
    def _flow(self) -> Flow:
        steps = self.step_control.choose(Scheme(mode="ode"), DEFAULT_SAMPLES)
        if not steps.converged:
            raise NumericalError(f"ln q has not converged in {steps.count} steps of this model's flow")
        return Flow(self.diffusion, steps.count)


def load_model(path: FilePath, device: Device = None) -> Model:
    """Read a model file onto a device: by default CUDA if there is one."""
    target = resolve_device(device)
    header, arrays = read_model(Path(path))
    action, weights = Action(header.theory, target), {name: torch.from_numpy(array) for name, array in arrays.items()}
    try:
        diffusion = Diffusion.from_weights(action, header.architecture, weights)
    except RuntimeError as error:
        raise InputError(f"{path} is damaged: its weights do not fit the architecture that it states") from error
    return Model(header, diffusion, Path(path).resolve())
