"""HDF5 datasets whose chunks are tiny, huge, or were never written."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import scorefield
from scorefield import InputError, import_ensemble
from scorefield.files import chunks
from tests.damage import STORED
from tests.imports import THEORY, assert_holds, draws


@pytest.fixture
def ours(tmp_path):
    return Path(shutil.copy(STORED / "hmc-v4.h5", tmp_path))


@pytest.fixture
def touched(monkeypatch):
    """How many values each read of a dataset gives, with 16 chunks allowed to one."""
    sizes, read = [], h5py.Dataset.__getitem__

    def counting(dataset, *arguments, **options):
        sizes.append(np.size(values := read(dataset, *arguments, **options)))
        return values

    monkeypatch.setattr(chunks, "_CHUNKS_PER_READ", 16)
    monkeypatch.setattr(h5py.Dataset, "__getitem__", counting)
    return sizes


def rechunk(path, location, rows=slice(None), **options):
    """Store an array anew, by default in chunks of one value, and write only these rows of it."""
    with h5py.File(path, "r+") as file:
        values = file.pop(location)[()]
        options = {"chunks": (1,) * values.ndim} | options
        file.create_dataset(location, values.shape, values.dtype, **options)[rows] = values[rows]


@given(st.tuples(*[st.integers(1, 4)] * 2), st.lists(st.builds(slice, *[st.integers(-9, 30)] * 2), max_size=2))
def test_a_part_is_what_numpy_gives(chunk, index):
    records = np.zeros((23, 7), [("phi", "f4", (2,)), ("traj", "i4")])
    records["phi"] = np.arange(23 * 7 * 2).reshape(23, 7, 2)
    with pytest.MonkeyPatch.context() as patch, h5py.File.in_memory() as file:
        patch.setattr(chunks, "_CHUNKS_PER_READ", 3)
        dataset = file.create_dataset("records", data=records, chunks=chunk)
        assert np.array_equal(chunks.read_part(dataset, *index), records[*index])
        assert np.array_equal(chunks.read_part(dataset, *index, field="phi"), records["phi"][*index])


@pytest.mark.parametrize("location", ["fields", "log_weight", "measurements/two_point"])
def test_an_ensemble_with_chunks_that_were_never_written_is_refused(ours, location):
    rechunk(ours, location, slice(199))
    with pytest.raises(InputError, match=f"part of {location} was never written"):
        scorefield.load_ensemble(ours)


def test_an_ensemble_in_chunks_that_each_slice_would_unpack_again_is_refused(ours):
    rechunk(ours, "fields", chunks=(10**6, 1, 1), maxshape=(None,) * 3, compression="lzf")
    with pytest.raises(InputError, match="chunks of 1,000,000 rows"):
        scorefield.load_ensemble(ours)


def test_an_ensemble_in_tiny_chunks_is_read_a_few_at_a_time(ours, touched):
    summary, configurations = scorefield.load_ensemble(ours).summary, scorefield.read_configurations(ours)
    with h5py.File(ours) as file:
        locations = ["fields", "log_weight", "chain", *(each.name for each in file["measurements"].values())]
    for location in locations:
        rechunk(ours, location)
    touched.clear()
    assert np.array_equal(import_ensemble(ours).summary, summary)
    assert np.array_equal(scorefield.read_configurations(ours), configurations)
    assert max(touched) <= 16


def test_so_is_another_programs_file(tmp_path, touched):
    with h5py.File(path := tmp_path / "theirs.h5", "w") as file:
        file.create_dataset("cfgs", data=draws(40)[::-1], chunks=(1, 1, 1))
        file.create_dataset("traj", data=np.arange(40)[::-1], chunks=(1,))
    assert import_ensemble(path, THEORY).header.sampler.reordered
    assert max(touched) <= 16
    assert_holds(path, draws(40))


def test_a_small_file_cannot_ask_for_millions_of_reads(tmp_path):
    with h5py.File(path := tmp_path / "theirs.h5", "w") as file:
        file.create_dataset("cfgs", (10**5, 4, 6), "f4", chunks=(1, 1, 1))[0] = 1
    with pytest.raises(InputError, match="mostly never filled"):
        import_ensemble(path, THEORY)
