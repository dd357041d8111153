"""A diffusion model as a Proposal."""

import itertools
from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property

import torch
from torch import Tensor

from scorefield.ensemble import SITE_CONTROLS
from scorefield.memory import check_fits
from scorefield.models.controls import NoiseControls
from scorefield.models.flow import Flow
from scorefield.models.model import Model
from scorefield.models.path import ReversePath
from scorefield.models.step_control import Steps
from scorefield.runtime import Noise, State, batches_at_once
from scorefield.samplers.proposal import Proposal
from scorefield.specs.parts import Scheme
from scorefield.specs.records import WEIGHTS, DrawRecord

_BYTES_PER_SITE = 150
"""What the flow's solver and the measurements hold of one draw, beside the channels."""


class DiffusionProposal(Proposal):
    """Draws by the model's flow or its reverse SDE. `choose_steps` is called when they are first needed."""

    is_thread_safe = True

    def __init__(self, model: Model, scheme: Scheme, choose_steps: Callable[[], Steps]) -> None:
        super().__init__(model.theory, model.device)
        self.fingerprint = model.fingerprint
        self._diffusion, self._scheme, self._choose_steps = model.diffusion, scheme, choose_steps
        if scheme.mode == "ode":
            threads, volume = batches_at_once(self.device), self.theory.field_size
            size = threads * self.batch_size * volume * (_BYTES_PER_SITE + 8 * self._diffusion.architecture.channels)
            work = f"drawing on {volume:,} sites in {threads} threads"
            check_fits(size, self.device, work, "use a smaller lattice, or fewer threads by OMP_NUM_THREADS")

    def draw(self, noise: Noise) -> tuple[Tensor, Tensor]:
        return self.draw_with_controls(noise)[:2]

    def draw_with_controls(self, noise: Noise) -> tuple[Tensor, Tensor, Tensor | None]:
        """A path has too much noise of its own for controls of its start to explain anything."""
        action, shape = self._diffusion.action, self.theory.field_shape
        if self._scheme.mode == "sde":
            # All solvers of the flow end at the same fields, but paths of other steps would only be correlated.
            path = f"{self.steps.count} steps of {self._scheme.model_dump_json()}"
            values, log_weights = self._path.weigh(noise(f"{step} of {path}", shape) for step in itertools.count())
            fields, _ = action.to_theory(values, lambda purpose, shape: noise(f"{purpose} of {path}", shape))
            return fields, log_weights, None
        values, log_weights = self._flow.weigh(start := noise("flow", shape))
        fields, of_sites = action.to_theory(values, noise)
        of_sites = log_weights.new_zeros((len(fields), len(SITE_CONTROLS))) if of_sites is None else of_sites
        return fields, log_weights, torch.cat([self._controls(start), of_sites], 1)

    def prepare(self) -> None:
        _ = (self._flow, self._controls) if self._scheme.mode == "ode" else self._path

    def log_weights(self, fields: Tensor, noise: Noise) -> Tensor:
        return self._flow.log_weights(self._diffusion.action.from_theory(fields, noise))

    def record(self, seconds: float) -> DrawRecord:
        return DrawRecord(
            model=self.fingerprint,
            weights=WEIGHTS[self._scheme.mode],
            **self._scheme.model_dump(exclude={"mode"}),
            steps=self.steps.count,
            log_weight_bias=self.steps.bias,
            converged=self.steps.converged,
            observable_bias=self.steps.observable_bias,
            has_controls=self._scheme.mode == "ode",
            seconds=seconds,
        )

    @property
    def batch_size(self) -> int:
        return self._diffusion.flow_batch_size if self._scheme.mode == "ode" else self._diffusion.batch_size

    @cached_property
    def steps(self) -> Steps:
        return self._choose_steps()

    def state(self) -> State:
        return {"scheme": self._scheme.model_dump(), "steps": asdict(self.steps)}

    def restore(self, state: State) -> None:
        self._scheme, self.steps = Scheme(**state["scheme"]), Steps(**state["steps"])

    @cached_property
    def _flow(self) -> Flow:
        return Flow(self._diffusion, self.steps.count, self._scheme)

    @cached_property
    def _controls(self) -> NoiseControls:
        return NoiseControls(self._diffusion)

    @cached_property
    def _path(self) -> ReversePath:
        return ReversePath(self._diffusion, self.steps.count, self._scheme)
