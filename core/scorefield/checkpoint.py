"""The state of an iteration as a file: its tensors in safetensors, and the rest as JSON in the metadata."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from safetensors import safe_open

from scorefield.errors import InputError
from scorefield.files.formats import Format
from scorefield.runtime import State

CHECKPOINT_FORMAT = Format("checkpoint", version=3)
_TENSOR = "$tensor"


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


def read_checkpoint(path: Path, device: torch.device) -> State:
    """The state, with its tensors on `device`, whichever device wrote it."""
    with CHECKPOINT_FORMAT.reading(path, str(path)), safe_open(path, framework="pt") as file:
        metadata = file.metadata() or {}
        CHECKPOINT_FORMAT.check(metadata, str(path))
        if int(metadata["format_version"]) < CHECKPOINT_FORMAT.version:
            raise InputError(f"{path} is from an earlier release, whose unfinished work this one cannot go on with")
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
