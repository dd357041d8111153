"""Carrying out any kind of work in this process, for the library and the command line."""

from pathlib import Path
from typing import Any

from scorefield.ensemble import Ensemble
from scorefield.errors import InputError
from scorefield.files.atomic import FilePath
from scorefield.files.ensemble_file import file_of
from scorefield.models.model import Model, as_model, load_model
from scorefield.runs.in_memory import InMemory
from scorefield.runs.kinds import Kind
from scorefield.runs.on_disk import OnDisk
from scorefield.runs.plans import OnBatch
from scorefield.runs.starts import Inputs
from scorefield.runtime import Device, resolve_device
from scorefield.samplers.proposal import Proposal
from scorefield.specs.results import OnProgress
from scorefield.specs.settings import Seeded

_OF_A_MODEL = ("kappa", "weights", "steps", "solver", "grid", "schedule", "eta")


def execute(
    kind: Kind,
    settings: Seeded,
    *,
    model: Model | Proposal | FilePath | None = None,
    ensemble: Ensemble | FilePath | None = None,
    init: Model | FilePath | None = None,
    device: Device = None,
    out: FilePath | None = None,
    overwrite: bool = False,
    resume: bool = False,
    on_progress: OnProgress | None = None,
    on_batch: OnBatch | None = None,
) -> Any:
    """Give a single run's product, or a plan's result. `scorefield.calls` describes the arguments."""
    proposal = _checked(model, settings, device) if isinstance(model, Proposal) else None
    source = None if model is None or isinstance(model, Proposal) else as_model(model, device)
    inputs = Inputs(
        drawing.device if (drawing := source or proposal) else resolve_device(device),
        source,
        None if ensemble is None else file_of(ensemble),
        init if init is None or isinstance(init, Model) else load_model(init, "cpu"),
        proposal,
    )
    if out is not None:
        return OnDisk(kind, settings, inputs, on_progress, Path(out), overwrite, resume).carry_out(on_batch)
    if resume:
        raise InputError("resume goes on from the checkpoint beside the output: give `out` too")
    return InMemory(kind, settings, inputs, on_progress).carry_out(on_batch)


def _checked(proposal: Proposal, settings: Seeded, device: Device) -> Proposal:
    """Its fingerprint is found anew, since its user may have trained it further."""
    if given := [name for name in _OF_A_MODEL if getattr(settings, name, None) is not None]:
        raise InputError(f"{given[0]} is a setting of a diffusion model: leave it out for a Proposal")
    if device is not None and resolve_device(device) != proposal.device:
        raise InputError(f"the proposal is on {proposal.device}, and not on {device}")
    vars(proposal).pop("fingerprint", None)
    return proposal
