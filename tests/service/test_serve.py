"""`scorefield serve` and the lives of its workers."""

import os
import signal
import socket

import httpx
import pytest
from filelock import FileLock

import scorefield
from benchmarks.processes import wait_until
from tests.theories import CRITICAL


def assert_no_worker_is_left(data_dir):
    locks = list((data_dir / "workers").iterdir())
    assert locks
    for lock in locks:
        with FileLock(lock, timeout=10):
            pass


def test_the_example_prints_its_table_and_ctrl_c_stops_everything(start, tmp_path):
    server = start("serve", "--example", "--port", 0, "--data-dir", tmp_path)
    server.expect("Still serving")
    server.expect(rf"The example study is {server.url}/\?token={(tmp_path / 'token').read_text()}#[-0-9a-f]{{36}}\n")
    server.expect(r"training [\d,]+/[\d,]+, ESS")
    server.expect(r"8×8, κ = 0.2705, λ = 0.022")
    server.expect(r"abs_magnetization +0\.9\d+\(\d\d\) +0\.9\d+\(\d\d\) +[+-]\d\.\d")

    with server.client() as client:
        spec = {"kind": "hmc", "theory": CRITICAL.model_dump(), "samples": 100_000, "thinning": 1000}
        job = client.post("/v1/jobs", json=spec).json()
        with pytest.raises(httpx.ReadTimeout):
            client.get(f"/v1/jobs/{job['id']}?wait=1000", timeout=0.5)
        with client.stream("GET", f"/v1/jobs/{job['id']}/events") as stream:
            lines = stream.iter_lines()
            next(lines)
            assert server.interrupt() == 0
            with pytest.raises(httpx.TransportError):
                list(lines)
    assert "Traceback" not in server.log.read_text()
    assert_no_worker_is_left(tmp_path)


def test_a_killed_worker_is_replaced_and_none_outlives_the_server(start, tmp_path):
    server = start("serve", "--port", 0, "--data-dir", tmp_path, "--device", "cpu")
    with server.client() as client:
        spec = {"kind": "hmc", "theory": CRITICAL.model_dump(), "samples": 4000, "thinning": 20, "seed": 1}
        job = client.post("/v1/jobs", json=spec).json()
        client.get(f"/v1/ensembles/{job['ensemble_id']}/configurations?limit=1")
        os.kill(server.workers()[0], signal.SIGKILL)
        job = client.get(f"/v1/jobs/{job['id']}", params={"wait": 170}).json()
    assert len(server.workers(2)) == 2
    expected = scorefield.estimate(scorefield.run_hmc(CRITICAL, 4000, thinning=20, seed=1, device="cpu"))
    assert scorefield.Estimate(**job["result"]).observables == expected.observables
    assert [path.name for path in (tmp_path / "ensembles" / job["ensemble_id"]).iterdir()] == ["ensemble.h5"]

    server.process.kill()
    assert_no_worker_is_left(tmp_path)


def test_a_job_that_waits_for_another_takes_no_worker_and_leftovers_go(start, tmp_path):
    server = start("serve", "--port", 0, "--workers", 0, "--data-dir", tmp_path)
    workers = [start("worker", "--data-dir", tmp_path)]
    with server.client() as client:

        def submit(**spec):
            return client.post("/v1/jobs", json=spec).json()

        def status(job, wait=0):
            return client.get(f"/v1/jobs/{job['id']}", params={"wait": wait}).json()["status"]

        long = submit(kind="hmc", theory=CRITICAL.model_dump(), samples=1_000_000, thinning=100)
        dependent = submit(kind="estimate", ensemble_id=long["ensemble_id"])
        client.get(f"/v1/ensembles/{long['ensemble_id']}/configurations?limit=1")
        workers.append(start("worker", "--data-dir", tmp_path))
        workers[-1].workers()
        assert status(submit(kind="hmc", theory=CRITICAL.model_dump(), samples=10), wait=170) == "succeeded"
        assert (status(long), status(dependent)) == ("running", "queued")

        assert [worker.interrupt() for worker in reversed(workers)] == [0, 0]
        assert status(long) == "queued"
        client.post(f"/v1/jobs/{long['id']}/cancel")
        folder = tmp_path / "ensembles" / long["ensemble_id"]
        assert (folder / "unfinished/checkpoint.safetensors").exists()
        assert client.get("/v1/workers").json()["items"] == []
        start("worker", "--data-dir", tmp_path, keep_checkpoints_days=0)
        assert status(dependent, wait=170) == "failed"
        wait_until(lambda: not list(folder.iterdir()))
        assert client.get(f"/v1/ensembles/{long['ensemble_id']}").json()["available"] == 0


def test_a_missing_device_stops_the_server(start, tmp_path):
    server = start("serve", "--port", 0, "--data-dir", tmp_path, "--device", "cuda:99")
    server.expect("Error: device cuda:99 is not available")
    assert server.process.wait(30) == 2


@pytest.mark.parametrize("options", [[], ["--no-token"]])
def test_the_network_is_refused_without_a_given_token(start, tmp_path, options):
    server = start("serve", "--host", "0.0.0.0", "--port", 0, "--data-dir", tmp_path, *options)
    server.expect("Error: .* set SCOREFIELD_API_TOKEN")
    assert server.process.wait(30) == 2


def test_a_port_in_use_is_named(start, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        server = start("serve", "--port", taken.getsockname()[1], "--data-dir", tmp_path / "data")
        server.expect("Error: cannot listen on port .* already in use")
    assert server.process.wait(30) == 2
    assert not list(tmp_path.iterdir())
