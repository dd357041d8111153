"""A trained model, as users hold it."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from scorefield.actions.registry import learned_action
from scorefield.ensemble import Floats
from scorefield.errors import InputError, NumericalError
from scorefield.files.atomic import FilePath, atomic_path
from scorefield.files.model_file import Arrays, encode_model, read_model
from scorefield.models.differentiable import DifferentiableFlow
from scorefield.models.flow import Flow
from scorefield.models.path import noises_from, weigh_noised
from scorefield.models.score import Diffusion
from scorefield.models.step_control import StepControl
from scorefield.runtime import Device, full_precision, noise_from, resolve_device, seeded_generator
from scorefield.specs.parts import Scheme
from scorefield.specs.records import ModelHeader, TrainingRecord
from scorefield.specs.settings import DEFAULT_SAMPLES, SampleSettings, check_coupling
from scorefield.theories.base import LatticeTheory

_POINTS_KEPT = 8
_AUXILIARY_FIELDS = 32


@dataclass(frozen=True)
class Model:
    """A diffusion sampler for one theory or a range of κ, on one device, as `train` and `load_model` give it."""

    header: ModelHeader
    diffusion: Diffusion
    path: Path | None = None
    """The file that it was loaded from, if any."""

    @property
    def theory(self) -> LatticeTheory:
        return self.header.theory

    @property
    def training(self) -> TrainingRecord:
        return self.header.training

    @property
    def device(self) -> torch.device:
        return self.diffusion.action.lattice.device

    def at(self, kappa: float | None) -> "Model":
        """The model at one κ of its range, with no more training. A model of one κ gives itself.

        Raises:
            InputError: If it does not serve that κ.
        """
        check_coupling(kappa, self.theory, self.training.kappa)
        return self._at(kappa) if self.training.kappa else self

    @cached_property
    def step_control(self) -> StepControl:
        return StepControl(self.diffusion)

    @cached_property
    def fingerprint(self) -> str:
        """16 hexadecimal digits that tell this model from any other. They are the same on any device."""
        digest = hashlib.sha256(f"{self.theory.model_dump_json()}{self.training.kappa or ''}".encode())
        for _, array in sorted(self._arrays().items()):
            digest.update(array.tobytes())
        return digest.hexdigest()[:16]

    def scheme(self, settings: SampleSettings) -> Scheme:
        """How a run with those settings draws from this model."""
        return settings.scheme(self.diffusion.default_weights, self.training.recipe.schedule)

    @full_precision()
    def log_density(self, fields: ArrayLike) -> Floats:
        """The normalised ln q of any fields under the flow, as accurately as a default run of `sample` has it.

        A model of the auxiliary field has no exact one. Its q is a mean over auxiliary fields, of which this takes 32,
        with the same noise for every field. For a typical field that errs in ln q by about √((1/ESS − 1)/32), and for
        a rare one by several times as much, so it is not exactly normalised. For an exact density at finite λ, train
        with `variable="field"`.

        Args:
            fields: One or more fields, (..., *shape).

        Returns:
            ln q of each, (...).

        Raises:
            InputError: If the fields have another shape, or the model has a range of κ: take it `at` one first.
            NumericalError: If the flow does not converge.

        Example:
            >>> scorefield.load_model("model.safetensors").log_density(numpy.zeros((3, 4, 4))).shape
            (3,)
        """
        check_coupling(None, self.theory, self.training.kappa)
        shape, fields = self.theory.field_shape, np.array(fields, dtype=np.float64)
        if fields.shape[-len(shape) :] != shape or not fields.size:
            raise InputError(f"fields of shape {fields.shape} are not one or more of the model's lattice {shape}")
        batch = torch.from_numpy(fields.reshape(-1, *shape)).to(self.device)
        if self.theory.is_constrained and not np.allclose(
            np.square(fields).reshape(-1, self.theory.site_size).sum(1), 1
        ):
            raise InputError(f"the fields of {self.theory} are ±1 or unit vectors, and these have other values")
        action, noise = self.diffusion.action, noise_from(seeded_generator(0, "density"), 1)
        count = 1 if action.is_one_to_one else _AUXILIARY_FIELDS
        lifted = (action.from_theory(batch, lambda *asked: noise(*asked).to(self.device)) for _ in range(count))
        log_inverse = torch.stack([-self._flow.log_weights(each) for each in lifted]).logsumexp(0) - math.log(count)
        log_density: Tensor = log_inverse - self.theory.action(batch, torch)
        return log_density.numpy(force=True).reshape(fields.shape[: -len(shape)])

    @full_precision()
    def log_weights(self, fields: NDArray[np.float32]) -> Floats:
        """ln w of given fields (N, *shape) under the default weights. Any auxiliary field or path is drawn, once."""
        check_coupling(None, self.theory, self.training.kappa)
        noise = noise_from(seeded_generator(0, "auxiliary", self.device), len(fields))
        given = self.diffusion.action.from_theory(torch.tensor(fields, dtype=torch.float32, device=self.device), noise)
        if self.diffusion.default_weights == "flow":
            return self._flow.log_weights(given).numpy(force=True)
        steps = self.step_control.choose(Scheme(mode="sde"), len(fields)).count
        noises = noises_from(seeded_generator(0, "forward"), given.shape)
        return weigh_noised(self.diffusion, steps, given, noises).numpy(force=True)

    def as_module(self, steps: int | None = None) -> DifferentiableFlow:
        """A copy of the flow as a `torch.nn.Module`, whose draws and ln q have gradients.

        Args:
            steps: Of the integrator; by default those of a default run of `sample`.

        Raises:
            InputError: If the model has a range of κ, or no exact density with a closed form.

        Example:
            >>> fields, log_q = scorefield.load_model("model.safetensors").as_module().rsample(3)
            >>> fields.shape, log_q.requires_grad
            (torch.Size([3, 4, 4]), True)
        """
        check_coupling(None, self.theory, self.training.kappa)
        steps = SampleSettings(steps=steps).steps
        return DifferentiableFlow(self.diffusion, lambda: steps or self._flow.steps)

    def save(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write the model as a safetensors file. Raises `InputError` if one is there, unless it may `overwrite` it."""
        with atomic_path(path, overwrite) as partial:
            partial.write_bytes(self.to_bytes())

    def to_bytes(self) -> bytes:
        """The content of the model's file."""
        return encode_model(self.header, self._arrays())

    @cached_property
    def _at(self) -> Callable[[float | None], "Model"]:
        """The latest ones are kept, with their pilots."""

        @lru_cache(_POINTS_KEPT)
        def at(kappa: float) -> Model:
            diffusion, training = self.diffusion.at(kappa), self.training.model_copy(update={"kappa": None})
            own = {"theory": diffusion.action.theory, "architecture": diffusion.architecture, "training": training}
            return Model(self.header.model_copy(update=own | {"request": None}), diffusion)

        return at

    def _arrays(self) -> Arrays:
        return {name: tensor.numpy(force=True) for name, tensor in self.diffusion.state_dict().items()}

    @cached_property
    def _flow(self) -> Flow:
        steps = self.step_control.choose(Scheme(mode="ode"), DEFAULT_SAMPLES)
        if not steps.converged:
            raise NumericalError(f"ln q has not converged in {steps.count} steps of this model's flow")
        return Flow(self.diffusion, steps.count)


def as_model(given: Model | FilePath, device: Device = None) -> Model:
    """A model is used on its own device, and a file is loaded onto the one that is given."""
    if not isinstance(given, Model):
        return load_model(given, device)
    if device is not None and torch.empty(0, device=resolve_device(device)).device != given.diffusion.variances.device:
        raise InputError(f"the model is on {given.device}: to use {device}, give the path of its file")
    return given


def load_model(path: FilePath, device: Device = None, *, theory: LatticeTheory | None = None) -> Model:
    """Read a model.

    Args:
        path: A safetensors file that `train` has written.
        device: `cpu`, `cuda` or `cuda:N`; by default CUDA if there is one.
        theory: The theory that it must be of. A file holds no code, so one of a `CustomTheory` needs that to exist.

    Returns:
        The model, on that device.

    Raises:
        InputError: If the file is missing, damaged or of another format or theory, or the device is not there.

    Example:
        >>> print(scorefield.load_model("model.safetensors").theory)
        4×4, κ = 0.2705, λ = 0.022
    """
    device = resolve_device(device)
    header, arrays = read_model(Path(path))
    header.theory.check_is(theory, str(path))
    if theory is not None and not header.theory.is_resizable:
        header = header.model_copy(update={"theory": theory})  # with the very function that was given
    action = learned_action(header.theory, device, header.architecture.variable)
    weights = {name: torch.from_numpy(array) for name, array in arrays.items()}
    try:
        diffusion = Diffusion.from_weights(action, header.architecture, weights)
    except RuntimeError as error:
        raise InputError(f"{path} is damaged: its weights do not fit the architecture that it states") from error
    return Model(header, diffusion, Path(path).resolve())
