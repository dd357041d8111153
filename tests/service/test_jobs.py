"""Jobs on a real server and a real worker, each a process of its own."""

import io
import json
import re

import httpx
import numpy as np
import pytest
from dbos import DBOSClient

import scorefield
from benchmarks.processes import wait_until
from benchmarks.reference import REFERENCE
from tests.service.helpers import ENDLESS_HMC, THEORY, assert_problem
from tests.theories import CRITICAL

pytestmark = pytest.mark.xdist_group("one server")


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def client(start_for_module, data_dir):
    server = start_for_module("serve", "--port", 0, "--workers", 0, "--data-dir", data_dir)
    worker = start_for_module("worker", "--data-dir", data_dir, "--device", "cpu")
    with server.client() as client:
        yield client
    assert (server.interrupt(), worker.interrupt()) == (0, 0)
    records = [json.loads(line) for command in (server, worker) for line in command.log.read_text().splitlines()]
    assert not [record for record in records if record["level"] == "error" and "exception" in record]
    assert all("job_id" in record for record in records if record["event"].startswith("Job"))


def submit(client, **spec):
    return client.post("/v1/jobs", json=spec).raise_for_status().json()


def finished(client, job):
    return client.get(f"/v1/jobs/{job['id']}", params={"wait": 170}).json()


def events(response):
    blocks = [block for block in response.text.strip().split("\n\n") if not block.startswith(":")]
    return [dict(line.split(": ", 1) for line in block.splitlines()) for block in blocks]


def test_train_then_stream_draws_while_they_are_made(client, data_dir):
    training = submit(client, kind="train", theory=THEORY, updates=300, seed=1)
    with client.stream(
        "POST", f"/v1/models/{training['model_id']}/samples", json={"samples": 80_000, "steps": 256, "seed": 2}
    ) as stream:
        chunks, content = stream.iter_bytes(), b""
        while len(content) < 1000:
            content += next(chunks)
        job = client.get(stream.headers["location"]).json()
        assert job["status"] == "running"
        assert not client.get(f"/v1/ensembles/{job['ensemble_id']}").json()["ready"]
        records = np.load(io.BytesIO(content + b"".join(chunks)))

    assert finished(client, training)["result"]["ess"] > 0.98
    result = finished(client, job)["result"]
    estimate = scorefield.Estimate(**result)
    assert (estimate.reliable, estimate.samples) == (True, 80_000)
    assert max(map(abs, REFERENCE[CRITICAL].z_scores(estimate).values())) < 4
    assert client.get(f"/v1/ensembles/{job['ensemble_id']}/observables").json() == result

    (file,) = (data_dir / "ensembles" / job["ensemble_id"]).iterdir()
    factors = scorefield.load_ensemble(file).summary["control_factor"]
    weights, sizes = factors * np.exp(records["log_weight"]), np.abs(records["field"].mean((1, 2), dtype=float))
    assert np.average(sizes, weights=weights) == pytest.approx(estimate.observables["abs_magnetization"].value)
    assert np.array_equal(scorefield.read_configurations(file), records)


def test_a_study_is_the_librarys_and_its_events_can_be_resumed(client):
    job = submit(client, kind="study", theory=THEORY, samples=2000, updates=100, seed=1)
    *reports, end = events(client.get(f"/v1/jobs/{job['id']}/events"))
    assert [int(report["id"]) for report in reports] == list(range(len(reports)))
    assert {json.loads(report["data"])["stage"] for report in reports} >= {"training", "sampling", "hmc"}
    assert (end["event"], json.loads(end["data"])) == ("end", finished(client, job))
    assert events(client.get(f"/v1/jobs/{job['id']}/events", headers={"Last-Event-ID": "2"})) == [*reports[3:], end]

    study = scorefield.Study(**finished(client, job)["result"])
    local = scorefield.run_study(CRITICAL, 2000, updates=100, seed=1, device="cpu")
    assert study.reliable
    assert (study.z, study.ess_from_hmc) == (local.z, local.ess_from_hmc)


def test_a_training_waits_for_the_ensemble_that_it_learns_from(client, ensemble_file):
    data = submit(client, kind="hmc", theory=THEORY, samples=2001, seed=1)["ensemble_id"]
    recipe = {"preset": "paper", "target": "d-dsi", "updates": 10, "batch_size": 16, "seed": 1}
    job = submit(client, kind="train", theory=THEORY, ensemble_id=data, **recipe)
    local = scorefield.train(CRITICAL, ensemble=ensemble_file, device="cpu", **recipe)
    assert finished(client, job)["result"]["loss"] == local.training.loss
    draws = submit(client, kind="sample", model_id=job["model_id"], samples=20, steps=4)
    assert finished(client, draws)["result"]["diagnostics"]["weights"] == "path"
    for wrong, cause in (({}, "trains on an ensemble"), ({"ensemble_id": data}, "cannot train a model of")):
        spec = {"kind": "train", "theory": THEORY | {"kappa": 0.2}, **recipe, **wrong}
        assert_problem(client.post("/v1/jobs", json=spec), 422, cause)


def test_a_training_waits_for_the_model_that_it_starts_from(client):
    recipe = {"updates": 8, "score_updates": 4, "seed": 1}
    first = submit(client, kind="train", theory=THEORY, **recipe)["model_id"]
    larger = {"kind": "train", "theory": THEORY | {"shape": [6, 6]}, "init_model_id": first, **recipe}
    job = finished(client, submit(client, **larger))
    init = scorefield.train(CRITICAL, device="cpu", **recipe)
    local = scorefield.train(scorefield.Theory(**larger["theory"]), init=init, device="cpu", **recipe)
    assert (job["result"]["loss"], job["result"]["init"]) == (local.training.loss, THEORY)
    assert client.get(f"/v1/models/{job['model_id']}").json()["theory"] == larger["theory"]
    assert_problem(client.post("/v1/jobs", json=larger | {"channels": 4}), 422, "has channels = 6")

    draws = submit(client, kind="sample", model_id=first, samples=20, solver="heun", grid="karras", steps=4)
    assert [finished(client, draws)["result"]["diagnostics"][name] for name in ("solver", "grid")] == ["heun", "karras"]
    senseless = {"kind": "sample", "model_id": first, "solver": "rk4", "weights": "path"}
    assert_problem(client.post("/v1/jobs", json=senseless), 422, "rk4 solves the ODE")


def test_a_free_energy_job_is_the_librarys(client, data_dir):
    job = finished(client, submit(client, kind="free_energy", theory=THEORY | {"kappa": 0.1}, error=0.01, seed=1))
    local = scorefield.free_energy(CRITICAL.model_copy(update={"kappa": 0.1}), 0.01, seed=1, device="cpu")
    assert scorefield.Estimate(**job["result"]).observables == local.observables
    assert not list((data_dir / "jobs").iterdir())


def test_an_unreliable_job_has_still_succeeded(client):
    job = finished(client, submit(client, kind="hmc", theory=THEORY, samples=50))
    assert (job["status"], job["result"]["reliable"], job["result"]["observables"]) == ("succeeded", False, {})
    assert client.post(f"/v1/jobs/{job['id']}/cancel").status_code == 409


def test_an_estimate_job_analyses_an_upload(client, ensemble_file):
    upload = client.post("/v1/ensembles", content=ensemble_file.read_bytes()).json()["id"]
    assert "kind estimate" in client.get(f"/v1/ensembles/{upload}/observables").json()["detail"]
    result = finished(client, submit(client, kind="estimate", ensemble_id=upload))["result"]
    assert scorefield.Estimate(**result) == scorefield.estimate(scorefield.load_ensemble(ensemble_file))
    assert client.get(f"/v1/ensembles/{upload}/observables").json() == result


def test_cancelling_aborts_the_stream_and_frees_the_worker(client, data_dir):
    job = submit(client, **ENDLESS_HMC)
    waiting = submit(client, kind="estimate", ensemble_id=job["ensemble_id"])
    with client.stream("GET", f"/v1/ensembles/{job['ensemble_id']}/configurations?format=ndjson") as stream:
        lines = stream.iter_lines()
        assert json.loads(next(lines))["index"] == 0
        client.post(f"/v1/jobs/{job['id']}/cancel")
        with pytest.raises(httpx.RemoteProtocolError):
            list(lines)
    assert "was cancelled" in finished(client, waiting)["error"]
    assert finished(client, submit(client, kind="hmc", theory=THEORY, samples=10))["status"] == "succeeded"
    assert client.delete(f"/v1/ensembles/{job['ensemble_id']}").status_code == 204
    assert not (data_dir / "ensembles" / job["ensemble_id"]).exists()


def test_cancelling_a_scan_takes_its_runs_and_no_others_out_of_the_queue(api):
    other = submit(api, **ENDLESS_HMC)
    scan = submit(api, kind="scan", sizes=[4, 6], kappa=[0.262, 0.274], **{"lambda": 0.022})
    api.app.state.queue.release_held()
    dbos = DBOSClient(system_database_engine=api.app.state.catalogue.engine, application_name="scorefield")
    assert len(dbos.list_queued_workflows(load_input=False)) == 1 + len(scan["job_ids"])
    assert api.post(f"/v1/jobs/{scan['id']}/cancel").json()["status"] == "cancelled"
    (left,) = dbos.list_queued_workflows(load_input=False)
    assert left.workflow_id == api.app.state.catalogue.jobs.get(other["id"])["turn"]


def test_a_cancelled_job_resumes_to_the_same_result(client):
    job = submit(client, kind="hmc", theory=THEORY, samples=2000, thinning=25, seed=1)
    path = f"/v1/ensembles/{job['ensemble_id']}"
    client.get(f"{path}/configurations?limit=1")
    client.post(f"/v1/jobs/{job['id']}/cancel").raise_for_status()
    finished(client, submit(client, kind="hmc", theory=THEORY, samples=10))
    kept, seen = client.get(path).json()["available"], len(events(client.get(f"/v1/jobs/{job['id']}/events"))) - 1
    assert 0 < kept < 2000

    assert client.post(f"/v1/jobs/{job['id']}/resume").json()["status"] in ("queued", "running")
    expected = scorefield.estimate(scorefield.run_hmc(CRITICAL, 2000, thinning=25, seed=1, device="cpu"))
    assert scorefield.Estimate(**finished(client, job)["result"]).observables == expected.observables
    first_after = json.loads(events(client.get(f"/v1/jobs/{job['id']}/events"))[seen]["data"])
    assert (first_after["stage"], first_after["completed"] >= kept) == ("hmc", True)
    assert client.post(f"/v1/jobs/{job['id']}/resume").status_code == 409


def test_a_short_job_gets_past_a_long_training(client, model_file):
    model = client.post("/v1/models", content=model_file.read_bytes()).json()["id"]
    training = submit(client, kind="train", theory=THEORY, max_seconds=3600)
    assert finished(client, submit(client, kind="sample", model_id=model, samples=100))["status"] == "succeeded"
    wait_until(lambda: client.get("/v1/workers").json()["items"][0]["job_id"] == training["id"])

    (worker,) = client.get("/v1/workers").json()["items"]
    assert (worker["device"], worker["alive"]) == ("cpu", True)
    assert f'scorefield_worker_busy{{device="cpu",worker="{worker["id"]}"}} 1.0' in client.get("/metrics").text
    client.post(f"/v1/jobs/{training['id']}/cancel")
    *reports, _ = events(client.get(f"/v1/jobs/{training['id']}/events"))
    updates = [json.loads(report["data"])["completed"] for report in reports]
    assert updates == sorted(updates)


def test_readers_that_stall_or_leave_hold_nothing(client):
    def open_requests():
        return float(re.search(r"^scorefield_http_open_requests (.*)", client.get("/metrics").text, re.MULTILINE)[1])

    job = submit(client, kind="hmc", theory=THEORY | {"shape": [32, 32], "kappa": 0.2}, samples=5000)
    with client.stream("GET", f"/v1/ensembles/{job['ensemble_id']}/configurations"):
        assert finished(client, job)["status"] == "succeeded"
        assert open_requests() == 2
    job = submit(client, **ENDLESS_HMC)
    for path in (f"ensembles/{job['ensemble_id']}/configurations?offset=999999", f"jobs/{job['id']}/events"):
        with client.stream("GET", f"/v1/{path}"):
            pass
    wait_until(lambda: open_requests() == 1)
    client.post(f"/v1/jobs/{job['id']}/cancel")
