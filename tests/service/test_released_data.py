"""A data folder that release 0.1.0 has served opens whole, and its unfinished jobs come to their end.

The archive holds the folder as `data`, and as `answers.json` what that release's API said of it: the lists of jobs,
models and ensembles, each job's events, and the SHA-256 of each download and of each stream's records. `names` gives
the ids of the jobs that were submitted by hand. The two cancelled ones have checkpoints.
"""

import hashlib
import io
import json
import zipfile
from pathlib import Path

import httpx
import numpy as np
import pytest

import scorefield
from benchmarks.reference import REFERENCE
from scorefield_service.client import Client
from tests import exact
from tests.released import assert_drawn_from, assert_kept, assert_same_estimate
from tests.theories import CRITICAL

ARCHIVE = Path(__file__).parents[1] / "stored" / "data-folder.zip"
ANSWERS = json.loads(zipfile.Path(ARCHIVE, "answers.json").read_bytes())
NAMED = {name: next(job for job in ANSWERS["jobs"] if job["id"] == id_) for name, id_ in ANSWERS["names"].items()}


def unpack(folder):
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(folder)
    return folder / "data"


@pytest.fixture
def idle(open_api, tmp_path):
    """The API on the folder, with no worker to change it."""
    with open_api(data_dir=unpack(tmp_path)) as api:
        yield api


@pytest.fixture(scope="module")
def client(start_for_module, tmp_path_factory):
    """A client of a service with a worker, which keeps the checkpoints however old they have become."""
    folder = unpack(tmp_path_factory.mktemp("released"))
    options = ("--port", 0, "--data-dir", folder, "--device", "cpu")
    server = start_for_module("serve", *options, keep_checkpoints_days=36_500)
    with Client(server.url, httpx.URL(server.page).params["token"]) as client:
        yield client


def result_of(client, job_id):
    job = client.wait(job_id, timeout=170)
    assert (job.status, job.error) == ("succeeded", None)
    return job.result


def streamed(client, ensemble_id):
    return np.concatenate(list(client.batches(ensemble_id)))


def assert_sound(estimate, samples):
    assert (estimate.samples, estimate.problems) == (samples, [])
    assert max(map(abs, REFERENCE[CRITICAL].z_scores(estimate).values())) < 4


@pytest.mark.parametrize("shelf", ["jobs", "models", "ensembles"])
def test_the_catalogue_says_what_it_said(idle, shelf):
    assert_kept(idle.get(f"/v1/{shelf}").json()["items"], ANSWERS[shelf], shelf)
    assert_kept([idle.get(f"/v1/{shelf}/{entry['id']}").json() for entry in ANSWERS[shelf]], ANSWERS[shelf], shelf)


def test_each_job_has_its_events(idle):
    for job_id, events in ANSWERS["events"].items():
        lines = idle.get(f"/v1/jobs/{job_id}/events").text.splitlines()
        *progress, end = (json.loads(line.removeprefix("data:")) for line in lines if line.startswith("data:"))
        assert_kept(progress, events)
        assert end["id"] == job_id


def test_downloads_and_streams_are_the_same(idle):
    def digests(route, shelves, read):
        urls = {
            each["id"]: f"/v1/{shelf}/{each['id']}" for shelf in shelves for each in ANSWERS[shelf] if each["ready"]
        }
        return {id_: hashlib.sha256(read(idle.get(f"{url}/{route}").content)).hexdigest() for id_, url in urls.items()}

    assert digests("file", ["models", "ensembles"], bytes) == ANSWERS["files"]
    assert digests("configurations", ["ensembles"], lambda body: np.load(io.BytesIO(body))) == ANSWERS["streams"]


def test_a_repeated_submission_gives_the_job_that_it_gave(idle):
    """Each job was submitted with its name as the idempotency key."""
    for name, job in NAMED.items():
        assert idle.post("/v1/jobs", json=job["spec"], headers={"Idempotency-Key": name}).json()["id"] == job["id"]


def test_the_queued_job_runs(client):
    assert NAMED["queued"]["status"] == "queued"
    assert_sound(result_of(client, NAMED["queued"]["id"]), 1000)


def test_fresh_estimates_are_the_stored_ones(client):
    ready = [entry for entry in ANSWERS["ensembles"] if entry["ready"]]
    assert {entry["method"] for entry in ready} == {"hmc", "diffusion", "imported"}
    for entry in ready:
        assert_kept(client.observables(entry["id"]).model_dump(mode="json"), entry["estimate"])
        fresh = result_of(client, client.submit({"kind": "estimate", "ensemble_id": entry["id"]}).id)
        assert_same_estimate(fresh.model_dump(mode="json"), entry["estimate"])


def test_the_studys_model_gives_its_draws_the_weights_that_were_stored(client, tmp_path):
    client.download_model(NAMED["study"]["model_id"], tmp_path / "model")
    draws = streamed(client, NAMED["study"]["ensemble_ids"]["diffusion"])
    assert_drawn_from(scorefield.load_model(tmp_path / "model", "cpu"), draws)


def test_the_cancelled_chains_resume(client, tmp_path):
    job = NAMED["cancelled-hmc"]
    assert_sound(result_of(client, client.resume(job["id"]).id), 1000)
    client.download_ensemble(job["ensemble_id"], tmp_path / "chains.h5")
    records, summary = streamed(client, job["ensemble_id"]), scorefield.load_ensemble(tmp_path / "chains.h5").summary
    assert np.array_equal(records["chain"], np.arange(1000) % 4)
    assert len(np.unique(records["field"], axis=0)) == 1000, "no part of the earlier work is there twice"
    actions = exact.action(CRITICAL, records["field"].astype(float))
    np.testing.assert_allclose(summary["action_density"], actions / CRITICAL.volume)


def test_the_cancelled_training_resumes(client):
    job = NAMED["cancelled-training"]
    training = result_of(client, client.resume(job["id"]).id)
    assert training.updates == 500
    assert training.ess > job["progress"]["metrics"]["ess"]
    draws = client.submit({"kind": "sample", "model_id": job["model_id"], "samples": 1000, "seed": 1})
    assert_sound(result_of(client, draws.id), 1000)
