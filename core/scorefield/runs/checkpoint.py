"""The state of a run as a file, with its tensors in safetensors and the rest as JSON, beside its configurations."""

import hashlib
import json
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from safetensors import safe_open

from scorefield.ensemble import Batch
from scorefield.errors import InputError
from scorefield.files.formats import Format
from scorefield.files.unfinished import SEGMENT, Unfinished, publish
from scorefield.runs.base import OpenEndedRun, Run
from scorefield.runtime import State

CHECKPOINT_FORMAT = Format("checkpoint", version=6, oldest=0)
_TENSOR = "$tensor"


class Checkpoint:
    """Saves and restores one run. Files are written in `staging`, and reach the `workspace` by renaming.

    Attributes:
        configurations: How many the saved state covers.
    """

    def __init__(self, workspace: Unfinished, staging: Path, remedy: str) -> None:
        """`remedy` says how to start again, should the checkpoint be damaged."""
        self._workspace, self._staging, self._remedy = workspace, staging, remedy
        self.configurations = self._unsaved = self._crc = 0

    def restore(self, run: Run[Any], device: torch.device) -> None:
        """Let a new run go on from the saved state. Without one that this release can use, it starts afresh."""
        try:
            state = read_checkpoint(path, device) if (path := self._workspace.checkpoint).exists() else None
        except InputError as error:
            raise InputError(f"{self._remedy}, as the work cannot go on: {error}") from error
        if state:
            run.restore(state["run"])
            self.configurations, self._crc = state["configurations"], state["crc32"]
            if isinstance(run, OpenEndedRun):
                run.recall(self.batches())
            return
        for segment in list(self._workspace.folder.glob(f"*{SEGMENT}")):
            with suppress(FileNotFoundError):  # by way of `staging`, which a worker that has lost its job has not
                segment.replace(self._staging / "stale").unlink()

    def batches(self) -> Iterator[Batch]:
        """The configurations that the saved state covers."""
        crc = 0
        with suppress(FileNotFoundError, EOFError):
            for batch in self._workspace.read(0, self.configurations):
                crc = zlib.crc32(self._workspace.pack(batch).data, crc)
                yield batch
        if crc != self._crc:
            raise InputError(f"{self._remedy}, as the work cannot go on: its saved configurations are damaged")

    def append(self, batch: Batch) -> None:
        records = self._workspace.pack(batch).data
        with (self._staging / "segment").open("ab") as segment:
            segment.write(records)
        self._unsaved, self._crc = self._unsaved + len(batch), zlib.crc32(records, self._crc)

    def save(self, run: Run[Any]) -> None:
        """The segment goes first: until the state follows, no reader sees it and the next attempt replaces it."""
        if self._unsaved:
            publish(self._staging / "segment", self._workspace.segment(self.configurations))
        state = {"run": run.state(), "configurations": self.configurations + self._unsaved, "crc32": self._crc}
        (self._staging / "checkpoint").write_bytes(encode_checkpoint(state))
        publish(self._staging / "checkpoint", self._workspace.checkpoint)
        self.configurations, self._unsaved = self.configurations + self._unsaved, 0


def encode_checkpoint(state: State) -> bytes:
    tensors: dict[str, torch.Tensor] = {}

    def set_aside(value: torch.Tensor | np.generic) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        key = str(len(tensors))
        tensors[key] = value.detach().to("cpu", copy=True).contiguous()
        return {_TENSOR: key}

    text = json.dumps(state, default=set_aside)
    metadata = {key: str(value) for key, value in CHECKPOINT_FORMAT.stamp.items()}
    return safetensors.torch.save(tensors, metadata | {"state": text, "sha256": _checksum(text, tensors)})


def read_checkpoint(path: Path, device: torch.device) -> State | None:
    """The state, with its tensors on `device`, whichever device wrote it; or None if an earlier release wrote it."""
    with CHECKPOINT_FORMAT.reading(path, str(path)), safe_open(path, framework="pt") as file:
        metadata = file.metadata() or {}
        CHECKPOINT_FORMAT.check(metadata, str(path))
        if int(metadata["format_version"]) < CHECKPOINT_FORMAT.version:
            return None
        text, tensors = metadata["state"], {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (not a dict)
        if metadata["sha256"] != _checksum(text, tensors):
            raise InputError(f"{path} is damaged: its content does not match its checksum")

    def put_back(value: dict[str, Any]) -> Any:
        return tensors[value[_TENSOR]].to(device, copy=True) if _TENSOR in value else value

    state: State = json.loads(text, object_hook=put_back)
    return state


def _checksum(text: str, tensors: dict[str, torch.Tensor]) -> str:
    digest = hashlib.sha256(text.encode())
    for key in sorted(tensors):
        digest.update(tensors[key].numpy().tobytes())
    return digest.hexdigest()
