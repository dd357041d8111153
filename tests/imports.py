"""What the tests of other programs' files share: fields of a known law, and ways to compare what was read."""

import tempfile
from pathlib import Path

import numpy as np

import scorefield
from scorefield import Theory, import_ensemble

THEORY = Theory(shape=(4, 6), kappa=0.22, lambda_=0)
"""Free, so that its fields can be drawn exactly."""


def draws(count, theory=THEORY, seed=0):
    """Independent fields of a free theory, in single precision."""
    waves = np.meshgrid(*(2 * np.pi * np.fft.fftfreq(extent) for extent in theory.shape), indexing="ij")
    stiffness, axes = 2 - 4 * theory.kappa * np.cos(waves).sum(0), range(1, theory.dimensions + 1)
    noise = np.random.default_rng(seed).normal(size=(count, *theory.shape))
    return np.fft.ifftn(np.fft.fftn(noise, axes=axes) / np.sqrt(stiffness), axes=axes).real.astype(np.float32)


def markov_chain(count, theory=THEORY, seed=0, rejections=0.3):
    """A chain of that law with a memory, which stays where it is at that share of its steps."""
    fields, stays = draws(count, theory, seed), np.random.default_rng(seed + 1000).random(count) < rejections
    for step in range(1, count):
        fields[step] = fields[step - 1] if stays[step] else 0.6 * fields[step - 1] + 0.8 * fields[step]
    return fields


def stored(path, theory=THEORY, **how):
    """The configurations that an import keeps, and its record."""
    with tempfile.TemporaryDirectory() as folder:
        ensemble = import_ensemble(path, theory, **how, out=Path(folder, "kept.h5"))
        assert import_ensemble(ensemble.path).header == ensemble.header
        return scorefield.read_configurations(ensemble.path), ensemble.header.sampler


def assert_holds(path, fields, theory=THEORY, **how):
    """That the file is read as exactly these fields, in this order. Gives its record."""
    configurations, record = stored(path, theory, **how)
    np.testing.assert_array_equal(configurations["field"], fields)
    return record


def npz(path, **arrays):
    with Path(path).open("wb") as file:
        np.savez(file, **arrays)
    return path
