"""The Host for work in a user's own process that has an output file or folder."""

import hashlib
import json
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from scorefield.ensemble import Ensemble
from scorefield.errors import InputError, NumericalError, validating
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
from scorefield.runs.checkpoint_folder import REQUEST_DIGITS, CheckpointFolder
from scorefield.runs.driver import Product
from scorefield.runs.in_memory import InMemory
from scorefield.runs.kinds import Input, Kind, Step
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
        check_destination(first := (self._results or [out])[0], overwrite=True)
        beside = out / "scorefield.checkpoint" if kind.plan else Path(f"{out.resolve()}.checkpoint")
        self._folder, self._is_seed_given = CheckpointFolder(beside), "seed" in settings.model_fields_set
        settings, self._extends_result = self._continued(kind, settings)
        super().__init__(kind, settings, inputs, on_progress)
        self._seed, self._requests, digests = settings.seed, dict[Step, str](), _digests(inputs)
        for step in self._steps:
            of_steps = {name: self._requests[source] for name, source in step.sources.items()}
            self._requests[step] = _request(step, digests | of_steps)
        self._files: dict[Step, Path] = {}
        """Where the complete products are: in place, or waiting among the checkpoints for the others."""
        for step in self._steps if resume else ():
            if self._is_in_place(step) and all(source in self._files for source in step.sources.values()):
                self._files[step] = self._file(step)
        self._missing = [step for step in self._steps if step not in self._files]
        self._may_replace_results = overwrite or self._extends_result or bool(self._files and not holds_data(first))
        self._replaces_files = bool(self._plan) and any(holds_data(self._file(step)) for step in self._missing)

    def carry_out(self, on_batch: OnBatch | None) -> Any:
        with self._folder.held():
            self._check()
            if self._overwrite and not self._resume:
                self._folder.discard(self._folder.requests)
            if self._seed != self._folder.seed(also_given=True):
                self._folder.keep_seed(self._seed, self._is_seed_given or self._extends_result)
            result = super().carry_out(on_batch)
            contents = []
            if self._plan:
                contents = [result.model_dump_json(indent=2).encode(), *self._plan.illustrate(result, self)]
            for step in self._missing if self._replaces_files else ():
                put_in_place(self._files[step], self._file(step), self._overwrite)
            for file, content in zip(self._results, contents, strict=True):
                with atomic_path(file, self._may_replace_results) as partial:
                    partial.write_bytes(content)
            self._folder.discard(self._folder.requests if self._overwrite else self._requests.values())
            self._folder.needs_seed = False
        return result

    def _continued(self, kind: Kind, settings: Seeded) -> tuple[Seeded, bool]:
        """The settings with the seed of earlier work, and whether they go on from a finished result."""
        if not self._resume:
            return settings.with_default_seed(None if self._overwrite else self._folder.seed(also_given=False)), False
        unfinished = settings.with_default_seed(self._folder.seed(also_given=True))
        if not holds_data(earlier := (self._results or [self._out])[0]):
            return unfinished, False
        settings = unfinished if self._overwrite else settings  # unfinished work comes before what it is to replace
        try:
            if kind.plan:
                return kind.load().continuing(settings, earlier), True
            return settings.with_default_seed(_origin(kind, earlier)[0]), True
        except InputError:
            if self._overwrite:
                return settings, False
            raise

    def _check(self) -> None:
        """Refuse, before any work is done, whatever would lose data or not fit."""
        files, model, init = [self._file(step) for step in self._missing], self._inputs.model, self._inputs.init
        inputs = [model.path if model else None, self._inputs.ensemble]
        first = self._steps[0]
        if init and not (
            init.theory.matches(first.theory) and init.training.kappa == getattr(first.settings, "kappa", None)
        ):
            # Only then can the new model be worse than this one.
            inputs.append(init.path)
        check_not_input([*files, *self._results], *inputs)
        saved = self._folder.requests
        has_begun = not saved.isdisjoint(self._requests.values())
        if self._resume and files and saved and not (has_begun or self._overwrite):
            raise InputError(
                f"{self._folder.path} is from a command with other settings: give the same ones, or ask to overwrite it"
            )
        sizes = [0 if has_begun else file_size(step.theory, step.samples) for step in self._missing]
        for file in files:
            if self._resume and holds_data(file) and not self._overwrite:
                raise InputError(f"{file} was not made by this command: choose another name, or ask to overwrite it")
            check_destination(file, self._overwrite, sum(sizes) + (max(sizes) if self._resume else 0))
        for file in self._results:
            check_destination(file, self._may_replace_results)

    def _make(self, step: Step, on_batch: OnBatch | None) -> Product:
        if step in self._files:
            return self._load(step, self._files[step], on_batch)
        for source in step.sources.values():  # first, since making it discards what is left of this step
            self.product(source)
        workspace = Unfinished(self._folder.path / self._requests[step], step.theory)
        staging, file = workspace.folder / "staging", workspace.folder / "finished"
        if file.exists():
            product = self._load(step, file, on_batch)
        else:
            # A timed training gives another model each time, and no draws of an earlier one may go on.
            self._folder.discard(self._requests[later] for later in self._steps if step in later.sources.values())
            staging.mkdir(parents=True)
            # Until its file is complete, a checkpointed ensemble is on the disk twice.
            has_room = shutil.disk_usage(staging).free > 2 * file_size(step.theory, step.samples)
            wanted = has_room or self._resume or workspace.checkpoint.exists()
            checkpoint = _OwnCheckpoint(workspace, staging, f"delete {workspace.folder}") if wanted else None
            try:
                product = self._run(step, on_batch, checkpoint, staging / "file", self._requests[step])
            except NumericalError:  # which going on would only meet again
                workspace.remove()
                raise
            put_in_place(staging / "file", file, overwrite=True)
            workspace.remove_progress()
        if not self._replaces_files:
            put_in_place(file, self._file(step), self._overwrite)
            file, self._folder.needs_seed = self._file(step), bool(self._plan)
        self._files[step] = file
        return replace(product, path=file) if isinstance(product, Ensemble) else product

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

    def _is_in_place(self, step: Step) -> bool:
        with suppress(InputError):
            return holds_data(file := self._file(step)) and _origin(step.kind, file)[1] == self._requests[step]
        return False


def _digests(inputs: Inputs) -> dict[Input, str | None]:
    return {
        "model": source.fingerprint if (source := inputs.model or inputs.proposal) else None,
        "init": inputs.init.fingerprint if inputs.init else None,
        "ensemble": hashlib.sha256(load_ensemble(inputs.ensemble).summary.data).hexdigest()
        if inputs.ensemble
        else None,
    }


def _request(step: Step, sources: dict[Input, str | None]) -> str:
    """A digest of all that decides a step's product."""
    given = [step.kind.name, step.settings.model_dump(mode="json"), *(sources[name] for name in step.kind.reads)]
    return hashlib.sha256(json.dumps(given).encode()).hexdigest()[:REQUEST_DIGITS]


def _origin(kind: Kind, file: Path) -> tuple[int | None, object]:
    """The seed and the request that made a product's file."""
    if kind.makes == "model":
        return (header := read_model(file)[0]).training.seed, header.request
    if kind.makes == "ensemble":
        return (of_ensemble := read_header(file)).seed, of_ensemble.request
    with validating(f"{file} is not an estimate"):
        return (result := Estimate.model_validate_json(file.read_bytes())).seed, result.diagnostics.get("request")
