import json
import shutil
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open

import scorefield
from scorefield import InputError, Theory
from scorefield.ensemble import summarise
from scorefield.files.ensemble_file import verify_ensemble
from scorefield.files.model_file import read_model
from tests import exact
from tests.theories import CRITICAL

STORED = Path(__file__).parents[1] / "stored"


def test_a_loaded_model_gives_the_same_draws(model, model_file):
    loaded = scorefield.load_model(model_file, "cpu")
    assert loaded.header == model.header
    assert np.array_equal(*(scorefield.sample(each, 100, seed=1).summary for each in (model, loaded)))


def test_an_ensemble_file_has_its_documented_layout(ensemble_file):
    with h5py.File(ensemble_file) as file:
        assert (file["fields"].shape, file["fields"].dtype) == ((2001, 4, 4), np.float32)
        assert json.loads(file.attrs["theory"]) == {"shape": [4, 4], "kappa": 0.2705, "lambda": 0.022}
        assert [file.attrs[name] for name in ("format_version", "method", "seed")] == [5, "hmc", 1]
        assert file.attrs["scorefield_version"] == scorefield.__version__
        assert not file["log_weight"][:].any()
        assert np.array_equal(file["chain"], np.arange(2001) % json.loads(file.attrs["sampler"])["chains"])
        actions = exact.action(CRITICAL, file["fields"][:].astype(float))
        np.testing.assert_allclose(file["measurements/action_density"], actions / 16)


def test_a_stored_ensemble_gives_the_same_fields_and_estimate(model, tmp_path):
    batches = []
    ensemble = scorefield.sample(model, 5000, seed=1, out=tmp_path / "new" / "draws ü.h5", on_batch=batches.append)
    records = np.concatenate([batch.configurations for batch in batches])
    assert np.array_equal(scorefield.read_configurations(ensemble.path, 10, 4500), records[10:4500])
    assert (records["chain"] == -1).all()
    assert scorefield.estimate(scorefield.load_ensemble(ensemble.path)) == scorefield.estimate(ensemble)


@pytest.mark.parametrize("name", ["hmc-v4.h5", "paths-v4.h5", "draws-v4.h5", "chain-v4.h5", "imported-v4.h5"])
def test_a_stored_ensemble_has_every_measurement_of_its_fields(name):
    ensemble = scorefield.import_ensemble(STORED / name)
    fresh = summarise(ensemble.header.theory, scorefield.read_configurations(STORED / name)["field"])
    for column in (*ensemble.header.theory.measurements, "two_point"):
        np.testing.assert_allclose(ensemble.summary[column], fresh[column], rtol=1e-6, atol=1e-9)


def test_memory_does_not_hold_the_fields(tmp_path):
    theory = Theory(shape=(32, 32), kappa=0.1, lambda_=0)
    scorefield.run_hmc(theory, 8, seed=1)  # imports would count otherwise
    tracemalloc.start()
    scorefield.run_hmc(theory, 10_000, seed=1, out=tmp_path / "large.h5")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < (tmp_path / "large.h5").stat().st_size / 10


@given(position=st.floats(0, 1, exclude_max=True), cut=st.booleans())
def test_a_damaged_model_is_refused_or_unchanged(model_file, position, cut):
    content, damaged = bytearray(model_file.read_bytes()), model_file.with_name("damaged")
    index = int(position**4 * len(content))  # often in the header
    content[index] ^= 1
    damaged.write_bytes(content[:index] if cut else content)
    try:
        header, arrays = read_model(damaged, "the file")
    except InputError as error:
        assert "the file" in str(error)  # noqa: PT017
    else:
        assert header == read_model(model_file)[0]
        np.testing.assert_equal(arrays, read_model(model_file)[1])


@given(position=st.floats(0, 1, exclude_max=True), cut=st.booleans())
def test_a_damaged_ensemble_is_refused_or_unchanged(ensemble_file, position, cut):
    content, damaged = bytearray(ensemble_file.read_bytes()), ensemble_file.with_name("damaged")
    index = int(position**3 * len(content))
    content[index] ^= 1
    damaged.write_bytes(content[:index] if cut else content)
    try:
        ensemble = verify_ensemble(damaged, "the file")
    except InputError as error:
        assert "the file" in str(error)  # noqa: PT017
    else:
        assert scorefield.estimate(ensemble) == scorefield.estimate(scorefield.load_ensemble(ensemble_file))
        assert np.array_equal(*map(scorefield.read_configurations, (damaged, ensemble_file)))


def test_a_changed_digit_in_an_ensembles_theory_is_noticed(ensemble_file, tmp_path):
    (tmp_path / "e.h5").write_bytes(ensemble_file.read_bytes().replace(b"0.2705", b"0.2704"))
    with pytest.raises(InputError, match="damaged"):
        scorefield.load_ensemble(tmp_path / "e.h5")


def test_a_format_from_before_the_first_release_is_refused_by_name(ensemble_file, tmp_path):
    with h5py.File(shutil.copy(ensemble_file, tmp_path), "r+") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(InputError, match="version 3, which is from before the first release"):
        scorefield.load_ensemble(tmp_path / ensemble_file.name)


def test_a_newer_format_is_refused_by_name(model_file, ensemble_file, tmp_path):
    with safe_open(model_file, "np") as file:
        metadata = file.metadata() | {"format_version": "5"}
    safetensors.numpy.save_file(safetensors.numpy.load_file(model_file), tmp_path / "model", metadata)
    with pytest.raises(InputError, match="model format version 5"):
        scorefield.load_model(tmp_path / "model")

    with h5py.File(shutil.copy(ensemble_file, tmp_path), "r+") as file:
        file.attrs["format_version"] = 6
    with pytest.raises(InputError, match="ensemble format version 6"):
        scorefield.load_ensemble(tmp_path / ensemble_file.name)


def test_the_wrong_file_is_named(model_file, ensemble_file, tmp_path):
    with pytest.raises(InputError, match="not a scorefield model"):
        scorefield.load_model(ensemble_file)
    with pytest.raises(InputError, match="not a scorefield ensemble"):
        scorefield.load_ensemble(model_file)
    with pytest.raises(InputError, match=r"missing\.h5: No such file"):
        scorefield.load_ensemble(tmp_path / "missing.h5")
    with pytest.raises(InputError, match="Is a directory"):
        scorefield.load_model(tmp_path)


@pytest.mark.parametrize("kind", ["link", "external", "virtual"])
def test_an_ensemble_cannot_reach_into_another_file(ensemble_file, tmp_path, kind):
    shape = (2001, 4, 4)
    with h5py.File(shutil.copy(ensemble_file, tmp_path), "r+") as file:
        del file["fields"]
        if kind == "link":
            file["fields"] = h5py.ExternalLink(ensemble_file, "fields")
        elif kind == "external":
            file.create_dataset("fields", shape, "f4", external=[(ensemble_file, 0, h5py.h5f.UNLIMITED)])
        else:
            layout = h5py.VirtualLayout(shape, "f4")
            layout[:] = h5py.VirtualSource(ensemble_file, "fields", shape)
            file.create_virtual_dataset("fields", layout)
    with pytest.raises(InputError, match="which an ensemble may not"):
        scorefield.read_configurations(tmp_path / ensemble_file.name)


def test_existing_data_is_replaced_only_on_request_and_only_by_a_whole_file(tmp_path):
    def interrupt(batch):
        raise KeyboardInterrupt

    out = tmp_path / "e.h5"
    out.write_text("precious")
    with pytest.raises(InputError, match="already exists"):
        scorefield.run_hmc(CRITICAL, 100, out=out)
    with pytest.raises(KeyboardInterrupt):
        scorefield.run_hmc(CRITICAL, 100, out=out, overwrite=True, on_batch=interrupt)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]
    scorefield.run_hmc(CRITICAL, 100, out=out, overwrite=True)
    assert len(scorefield.load_ensemble(out)) == 100


def test_a_file_that_appears_during_a_run_is_kept_and_so_is_the_result(tmp_path):
    out = tmp_path / "e.h5"
    with pytest.raises(InputError, match="has appeared since") as refusal:
        scorefield.run_hmc(CRITICAL, 100, out=out, on_batch=lambda _: out.write_text("precious"))
    assert out.read_text() == "precious"
    assert len(scorefield.load_ensemble(str(refusal.value).split(" is in ")[1])) == 100


def test_an_old_study_gives_way_only_to_a_whole_one(tmp_path):
    def interrupt(progress):
        if progress.stage == "hmc":
            raise KeyboardInterrupt

    def contents():
        return {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}

    scorefield.run_study(CRITICAL, 100, updates=2, seed=1, out=tmp_path)
    before = contents()
    with pytest.raises(KeyboardInterrupt):
        scorefield.run_study(CRITICAL, 100, updates=2, seed=2, out=tmp_path, overwrite=True, on_progress=interrupt)
    assert contents() == before
    scorefield.run_study(CRITICAL, 100, updates=2, seed=2, out=tmp_path, overwrite=True)
    assert set(tmp_path.iterdir()) == before.keys()
    assert all(content != before[path] for path, content in contents().items())


def test_a_disk_that_fills_up_is_an_error_and_leaves_nothing(tmp_path):
    program = """
import os, resource, scorefield
theory = scorefield.Theory(shape=(4, 4), kappa=0.1, lambda_=0)
scorefield.run_hmc(theory, 2000, seed=1, out="e.h5")
size = os.path.getsize("e.h5")
os.remove("e.h5")
for limit in (0, size // 3, size * 3 // 4, size - 100):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, size))
    try:
        scorefield.run_hmc(theory, 2000, seed=1, out="e.h5")
    except scorefield.ScorefieldError as error:
        print(error)
"""
    process = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert (process.returncode, process.stderr, process.stdout.count("cannot write the ")) == (0, "", 4)
    assert not list(tmp_path.iterdir())


def test_an_ensemble_too_large_for_the_disk_is_refused_before_any_work(tmp_path):
    with pytest.raises(InputError, match="GB are needed"):
        scorefield.run_study(Theory(shape=(1024, 1024), kappa=0.1, lambda_=0), 10_000_000, out=tmp_path / "study")
    assert not list(tmp_path.iterdir())


def test_a_process_killed_while_writing_leaves_nothing_under_the_final_name(tmp_path):
    program = """
import os, signal, scorefield
theory = scorefield.Theory(shape=(4,), kappa=0.1, lambda_=0)
scorefield.run_hmc(theory, out="e.h5", on_batch=lambda batch: os.kill(os.getpid(), signal.SIGKILL))
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == -signal.SIGKILL
    assert [path.suffix for path in tmp_path.iterdir()] == [".checkpoint"]


def test_a_study_keeps_what_it_reports(tmp_path):
    stages = []
    study = scorefield.run_study(
        CRITICAL, 2000, updates=400, seed=1, out=tmp_path, on_progress=lambda progress: stages.append(progress.stage)
    )
    assert list(dict.fromkeys(stages)) == ["training", "sampling", "warm-up", "hmc", "analysis"]
    assert study.reliable
    assert study.ess_from_hmc == pytest.approx(study.diffusion.ess, abs=0.03)
    assert scorefield.Study.model_validate_json((tmp_path / "study.json").read_bytes()) == study
    assert scorefield.load_model(tmp_path / "model.safetensors").training == study.training
    assert scorefield.estimate(scorefield.load_ensemble(tmp_path / "diffusion.h5")) == study.diffusion
    assert scorefield.estimate(scorefield.load_ensemble(tmp_path / "hmc.h5")) == study.hmc
