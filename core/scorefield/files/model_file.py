"""Models as safetensors: the weights, with the theory, architecture and training record as metadata."""

import hashlib
import json
from pathlib import Path
from typing import Any

import safetensors.numpy
from numpy.typing import NDArray
from safetensors import safe_open

from scorefield.errors import InputError
from scorefield.files.formats import Format
from scorefield.specs.records import ModelHeader

MODEL_FORMAT = Format("model", version=4, oldest=3)
_SECTIONS = ("theory", "architecture", "training", "history", "request")
"""The parts of the header, each as JSON in the metadata. Version 3 has the first three."""

Arrays = dict[str, NDArray[Any]]


def encode_model(header: ModelHeader, arrays: Arrays) -> bytes:
    """The content of a model file."""
    metadata = {key: str(value) for key, value in MODEL_FORMAT.stamp.items()}
    metadata |= {section: json.dumps(value) for section, value in header.model_dump(mode="json").items()}
    return safetensors.numpy.save(arrays, metadata | {"sha256": _checksum(metadata, arrays)})


def read_model(path: Path, name: str | None = None) -> tuple[ModelHeader, Arrays]:
    """Read and verify a model file. Messages call it `name`, by default its path."""
    name = name or str(path)
    with MODEL_FORMAT.reading(path, name), safe_open(path, framework="np") as file:
        metadata = file.metadata() or {}
        MODEL_FORMAT.check(metadata, name)
        arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (not a dict)
        if metadata["sha256"] != _checksum(metadata, arrays):
            raise InputError(f"{name} is damaged: its content does not match its checksum")
        sections = {section: json.loads(metadata[section]) for section in _SECTIONS if section in metadata}
        return ModelHeader.model_validate(sections), arrays


def _checksum(metadata: dict[str, str], arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for section in _SECTIONS:
        digest.update(metadata.get(section, "").encode())
    for key in sorted(arrays):
        digest.update(key.encode() + arrays[key].tobytes())
    return digest.hexdigest()
