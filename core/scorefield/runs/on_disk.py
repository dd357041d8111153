"""The Host for work in a user's own process that has an output file or folder."""

import hashlib
import json
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from scorefield.ensemble import Ensemble
from scorefield.errors import InputError, validating
from scorefield.files.atomic import (
    atomic_path,
    check_destination,
    check_not_input,
    disk_errors,
    holds_data,
    put_in_place,
)
from scorefield.files.ensemble_file import file_size, load_ensemble, read_batches, read_header
from scorefield.files.model_file import read_model
from scorefield.files.unfinished import Unfinished
from scorefield.models.model import load_model
from scorefield.runs.checkpoint import Checkpoint
from scorefield.runs.checkpoint_folder import CheckpointFolder
from scorefield.runs.driver import Product
from scorefield.runs.in_memory import InMemory
from scorefield.runs.kinds import Kind, Step
from scorefield.runs.plans import OnBatch
from scorefield.runs.starts import Inputs
from scorefield.specs.results import Estimate, OnProgress
from scorefield.specs.settings import Seeded

_SUFFIXES = {"model": ".safetensors", "ensemble": ".h5"}


class _OwnCheckpoint(Checkpoint):
    """A failure to write is the user's to read, where a worker tells them apart by their `OSError`."""

    append = disk_errors("the checkpoint")(Checkpoint.append)
    save = disk_errors("the checkpoint")(Checkpoint.save)


class OnDisk(InMemory):
    """Writes each product to its file, and keeps checkpoints until they are all there.

    A new file appears as soon as it is complete. Old files give way only to a whole set of new ones.
    """

    def __init__(
        self,
        kind: Kind,
        settings: Seeded,
        inputs: Inputs,
        on_progress: OnProgress | None,
        out: Path,
        overwrite: bool,
        resume: bool,
    ) -> None:
        self._out, self._overwrite, self._resume = out, overwrite, resume
        self._results = [out / name for name in kind.load().result_files] if kind.plan else []
        check_destination((self._results or [out])[0], overwrite=True)
        self._folder = CheckpointFolder(out / "checkpoint" if kind.plan else Path(f"{out.resolve()}.checkpoint"))
        self._continues = False
        if overwrite:  # unfinished work comes before what it is to replace
            settings = settings.with_default_seed(self._folder.seed)
        if resume and holds_data(earlier := (self._results or [out])[0]):
            try:
                if kind.plan:
                    settings = kind.load().continuing(settings, earlier)
                else:
                    settings = settings.with_default_seed(_origin(kind, earlier)[0])
                self._continues = True
            except InputError:
                if not overwrite:
                    raise
        settings = settings.with_default_seed(self._folder.seed)
        super().__init__(kind, settings, inputs, on_progress)
        self._seed, self._requests = settings.seed, dict[Step, str]()
        for step in self._steps:
            self._requests[step] = self._request(step)
        self._finished = {step for step in self._steps if resume and self._is_finished(step)}
        self._waiting: list[Step] = []
        """The steps whose files are complete, and wait among the checkpoints for the others."""

    def carry_out(self, on_batch: OnBatch | None) -> Any:
        with self._folder.held():
            self._check()
            self._folder.keep_seed(self._seed)
            result = super().carry_out(on_batch)
            if self._plan:
                contents = [result.model_dump_json(indent=2).encode(), *self._plan.illustrate(result, self)]
            for step in self._waiting:
                put_in_place(self._workspace(step).folder / "finished", self._file(step), self._overwrite)
            for number, file in enumerate(self._results):
                with atomic_path(file, self._overwrite or self._continues) as partial:
                    partial.write_bytes(contents[number])
            self._folder.discard(self._folder.requests if self._overwrite else set(self._requests.values()))
            self._folder.needs_seed = False
        return result

    def _check(self) -> None:
        """Refuse, before any work is done, whatever would lose data or not fit."""
        missing = [step for step in self._steps if step not in self._finished]
        files, model, init = [self._file(step) for step in missing], self._inputs.model, self._inputs.init
        # A training may replace the model of the same theory that it starts from, as the new one is no worse.
        is_other = init and not init.theory.matches(self._steps[0].theory)
        check_not_input(
            [*files, *self._results],
            model.path if model else None,
            self._inputs.ensemble,
            init.path if init and is_other else None,
        )
        saved, ours = self._folder.requests, set(self._requests.values())
        if self._resume and missing and saved and not (saved & ours or self._overwrite):
            raise InputError(
                f"{self._folder.folder} is from a command with other settings: give the same ones, "
                "or ask to overwrite it"
            )
        sizes = [file_size(step.theory, step.samples) for step in missing]
        needed = sum(sizes) + (max(sizes, default=0) if self._resume and not saved & ours else 0)
        for file in files:
            if self._resume and holds_data(file) and not self._overwrite:
                raise InputError(f"{file} was not made by this command: choose another name, or ask to overwrite it")
            check_destination(file, self._overwrite, 0 if saved & ours else needed)
        for file in self._results:
            check_destination(file, self._overwrite or self._continues or bool(self._finished))
        self._replaces = bool(self._plan) and any(map(holds_data, files))

    def _make(self, step: Step, on_batch: OnBatch | None) -> Product:
        if step in self._finished:
            return self._load(step, self._file(step), on_batch)
        workspace, final = self._workspace(step), self._file(step)
        staging, finished = workspace.folder / "staging", workspace.folder / "finished"
        if finished.exists():
            product = self._load(step, finished, on_batch)
        else:
            staging.mkdir(parents=True)
            # Until its file is complete, a checkpointed ensemble is on the disk twice.
            has_room = shutil.disk_usage(staging).free > 2 * file_size(step.theory, step.samples)
            wanted = has_room or self._resume or workspace.checkpoint.exists()
            checkpoint = _OwnCheckpoint(workspace, staging, f"delete {workspace.folder}") if wanted else None
            product = self._run(step, on_batch, checkpoint, staging / "file", self._requests[step])
            put_in_place(staging / "file", finished, overwrite=True)
            workspace.remove_progress()
        if self._replaces:
            self._waiting += [step] * (step not in self._waiting)
        else:
            put_in_place(finished, final, self._overwrite)
            self._finished.add(step)
            self._folder.needs_seed = bool(self._plan)
        return (
            replace(product, path=finished if self._replaces else final) if isinstance(product, Ensemble) else product
        )

    def _load(self, step: Step, file: Path, on_batch: OnBatch | None) -> Product:
        if step.kind.makes == "model":
            return load_model(file, self._inputs.device)
        if step.kind.makes == "estimate":
            return Estimate.model_validate_json(file.read_bytes())
        ensemble = load_ensemble(file)
        if on_batch and not self._plan:
            for batch in read_batches(ensemble):
                on_batch(batch)
        return ensemble

    def _file(self, step: Step) -> Path:
        return self._out / f"{step.name}{_SUFFIXES[step.kind.makes]}" if self._plan else self._out

    def _workspace(self, step: Step) -> Unfinished:
        return Unfinished(self._folder.folder / self._requests[step], step.theory)

    def _is_finished(self, step: Step) -> bool:
        with suppress(InputError):
            return holds_data(file := self._file(step)) and _origin(step.kind, file)[1] == self._requests[step]
        return False

    def _request(self, step: Step) -> str:
        """A digest of all that decides a step's product."""
        inputs = self._inputs
        sources = {
            "model": self._requests[step.model] if step.model else inputs.model and inputs.model.fingerprint,
            "init": inputs.init and inputs.init.fingerprint,
            "ensemble": inputs.ensemble and hashlib.sha256(load_ensemble(inputs.ensemble).summary.data).hexdigest(),
        }
        given = [step.kind.name, step.settings.model_dump(mode="json"), *(sources[name] for name in step.kind.reads)]
        return hashlib.sha256(json.dumps(given).encode()).hexdigest()[:16]


def _origin(kind: Kind, file: Path) -> tuple[int | None, object]:
    """The seed and the request that made a product's file."""
    if kind.makes == "model":
        return (header := read_model(file)[0]).training.seed, header.request
    if kind.makes == "ensemble":
        return (of_ensemble := read_header(file)).seed, of_ensemble.request
    with validating(f"{file} is not an estimate"):
        return (result := Estimate.model_validate_json(file.read_bytes())).seed, result.diagnostics.get("request")
