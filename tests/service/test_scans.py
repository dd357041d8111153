"""Scans, chains and other people's files, on a real server with two workers."""

import io
import json

import numpy as np
import pyerrors
import pytest

import scorefield
from benchmarks.processes import wait_until
from scorefield_service.client import Client, ServiceError
from tests.service.helpers import assert_problem
from tests.theories import CRITICAL

pytestmark = pytest.mark.xdist_group("two workers")
SCAN = {"kind": "scan", "sizes": [4, 6], "kappa": [0.262, 0.274], "lambda": 0.022, "samples": 2000, "seed": 1}


@pytest.fixture(scope="module")
def server(start_for_module, tmp_path_factory):
    server = start_for_module(
        "serve", "--port", 0, "--workers", 2, "--device", "cpu", "--data-dir", tmp_path_factory.mktemp("data")
    )
    server.workers(2)
    yield server
    assert server.interrupt() == 0


@pytest.fixture
def client(server):
    with Client(server.url) as client:
        yield client


def statuses(api, scan):
    return {job["status"] for job in api.get("/v1/jobs", params={"scan_id": scan["id"]}).json()["items"]}


def test_a_scan_is_shared_by_the_workers_survives_a_cancel_and_equals_the_librarys(server, client):
    job = client.submit(SCAN | {"method": "both", "updates": 60})
    wait_until(lambda: (progress := client.job(job.id).progress) and progress.completed)
    assert client.job(job.id).status == "running"
    client.cancel(job.id)
    assert not [each for each in client.jobs().items if not each.ended]
    client.resume(job.id)
    expected = scorefield.run_scan((4, 6), (0.262, 0.274), 0.022, 2000, method="both", updates=60, seed=1, device="cpu")
    result = client.wait(job.id, timeout=170).result
    assert result.model_dump() == expected.model_dump()
    assert result.reliable
    records = map(json.loads, server.log.read_text().splitlines())
    assert (
        len({each["worker"] for each in records if each["event"] == "Job started" and each["job_id"] in job.job_ids})
        == 2
    )


def test_a_scan_fails_with_a_run_that_was_cancelled_and_can_be_resumed(client):
    job = client.submit(SCAN)
    client.cancel(job.job_ids[-1])
    assert f"job {job.job_ids[-1]} was cancelled" in client.wait(job.id, timeout=170).error
    assert client.wait(client.resume(job.id).id, timeout=170).result.reliable


def test_a_scan_is_let_in_whole_or_not_at_all_and_guards_its_runs(api, open_api, tmp_path):
    small = open_api(data_dir=tmp_path / "small", max_queue_length=3)
    assert_problem(small.post("/v1/jobs", json=SCAN), 422, "the queue holds 3")
    assert small.get("/v1/jobs").json()["total"] == 0

    scan, again = (api.post("/v1/jobs", json=SCAN, headers={"Idempotency-Key": "one"}).json() for _ in range(2))
    assert [job["id"] for job in api.get("/v1/jobs?runs=hide").json()["items"]] == [scan["id"]] == [again["id"]]
    run = api.post(f"/v1/jobs/{scan['job_ids'][0]}/cancel").json()
    assert_problem(api.delete(f"/v1/ensembles/{run['ensemble_id']}"), 409, scan["id"])
    api.app.state.queue.release_held()
    api.app.state.queue.report_on_scan(scan["id"])
    assert api.get(f"/v1/jobs/{scan['id']}").json()["progress"]["total"] == len(scan["job_ids"])
    api.post(f"/v1/jobs/{scan['id']}/cancel")
    assert statuses(api, scan) == {"cancelled"}
    api.post(f"/v1/jobs/{scan['id']}/resume")
    assert statuses(api, scan) == {"queued"}
    api.post(f"/v1/jobs/{scan['id']}/cancel")
    api.delete(f"/v1/ensembles/{run['ensemble_id']}")
    assert_problem(api.post(f"/v1/jobs/{scan['id']}/resume"), 409, "has been deleted")


def test_a_chain_is_streamed_uploaded_again_reweighted_and_exported(client, model_file, tmp_path):
    job = client.submit({"kind": "chain", "model_id": client.upload_model(model_file).id, "samples": 2000, "seed": 1})
    np.save(tmp_path / "stream.npy", np.concatenate(list(client.batches(job.ensemble_id))))
    made, entry = client.wait(job.id, timeout=170).result, client.upload_ensemble(tmp_path / "stream.npy", CRITICAL)
    assert (made.method, made.reliable, entry.method) == ("metropolis", True, "imported")

    jobs = [
        client.submit({"kind": "estimate", "ensemble_id": entry.id, "reweight_to": kappa}) for kappa in (None, 0.269)
    ]
    plain, reweighted = (client.wait(each.id, timeout=170).result for each in jobs)
    assert list(map(str, plain.observables.values())) == list(map(str, made.observables.values()))
    assert (reweighted.theory.kappa, client.observables(entry.id)) == (0.269, plain)

    client.export_ensemble(entry.id, tmp_path / "e.csv", "csv")
    client.export_ensemble(entry.id, tmp_path / "e.json.gz", "pyerrors", reweight_to=0.269)
    assert len((tmp_path / "e.csv").read_text().splitlines()) == 2001
    loaded = pyerrors.input.json.load_json(str(tmp_path / "e.json.gz"), verbose=False)[1]
    loaded.gamma_method()
    assert (loaded.value, loaded.dvalue) == pytest.approx(tuple(dict(reweighted.observables[loaded.tag]).values()))

    few = client.wait(client.submit({"kind": "hmc", "theory": CRITICAL, "samples": 4}).id, timeout=170)
    with pytest.raises(ServiceError, match="no observables to export"):
        client.export_ensemble(few.ensemble_id, tmp_path / "few.json.gz", "pyerrors")


def test_an_upload_takes_a_field_and_terms_by_either_spelling(open_api):
    api, body = open_api(), io.BytesIO()
    np.save(body, np.random.default_rng(0).normal(size=(20, 4, 4)))
    theory = {"shape": [4, 4], "kappa": 0.1, "lambda": 0.2, "external_field": -0.3, "terms": {"3": 0.1, "6": 0.02}}
    flat = {"shape": "4x4", "kappa": 0.1, "lambda": 0.2, "external_field": -0.3, "term": ["6=0.02", "3=0.1"]}
    for query in (flat, {"theory": json.dumps(theory)}):
        assert api.post("/v1/ensembles", params=query, content=body.getvalue()).json()["theory"] == theory
    assert_problem(api.post("/v1/ensembles", params=flat | {"h": 1}, content=body.getvalue()), 422, "h: unknown query")


def test_an_upload_in_the_other_convention_is_stored_as_phi(open_api, tmp_path):
    api, body = open_api(max_samples=5), io.BytesIO()
    np.savez(body, cfgs=(chi := np.random.default_rng(0).normal(size=(4, 4, 4))))
    for query, cause in (
        ("", "give its theory"),
        ("shape=4x4&kappa=0.1", "lambda: Field required"),
        ("shape=4x4&mass_squared=-1&g=2", "ambiguous"),
        ("shape=4&kappa=0.1&lambda=1&sample_axis=0", "an ensemble has 1 to 5"),
    ):
        assert_problem(api.post(f"/v1/ensembles?{query}", content=body.getvalue()), 422, cause)
    entry = api.post("/v1/ensembles?shape=4x4&mass_squared=-1&g=2&sample_axis=0", content=body.getvalue()).json()
    assert entry["theory"] == {"shape": [4, 4], "kappa": 0.25, "lambda": 0.125}
    stored = np.load(io.BytesIO(api.get(f"/v1/ensembles/{entry['id']}/configurations").content))
    np.testing.assert_allclose(stored["field"], chi * np.sqrt(2), rtol=1e-6)
    assert (api.get("/v1/ensembles").json()["total"], list((tmp_path / "scratch").iterdir())) == (1, [])


def test_a_model_of_a_range_draws_until_an_error_and_all_of_it_is_streamed(client):
    theory = {"shape": [4, 4], "kappa": [0.26, 0.28], "lambda": 0.022}
    model_id = client.submit({"kind": "train", "theory": theory, "updates": 300, "seed": 1}).model_id
    asked = {"kappa": 0.27, "until": {"binder_cumulant": 2e-4}, "seed": 1}
    job = client.submit({"kind": "sample", "model_id": model_id} | asked)
    assert (client.ensemble(job.ensemble_id).samples, client.ensemble(job.ensemble_id).theory.kappa) == (0, 0.27)
    streamed, found = np.concatenate(list(client.batches(job.ensemble_id))), client.wait(job.id, timeout=170).result
    assert found.observables["binder_cumulant"].error <= 2e-4
    assert len(streamed) == found.samples == client.ensemble(job.ensemble_id).samples < found.equivalent_samples

    answer = client._http.post(f"/v1/models/{model_id}/samples", json=asked, timeout=170)
    assert np.array_equal(np.load(io.BytesIO(answer.content)), streamed)
    with pytest.raises(ServiceError, match=r"serves κ from 0\.26 to 0\.28"):
        client.submit({"kind": "sample", "model_id": model_id, "kappa": 0.25})


def test_a_job_that_cannot_reach_its_error_fails_and_so_does_its_stream(client):
    job = client.submit({"kind": "hmc", "theory": CRITICAL, "until": {"binder_cumulant": 1e-7}})
    with pytest.raises(ServiceError, match="ask for a larger error"):
        list(client.batches(job.ensemble_id))
