"""What goes wrong under real workers: crashes, freezes, a full disk, no memory."""

import os
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
import safetensors.numpy
import sqlalchemy as sa

import scorefield
from benchmarks.faults import run_faults
from benchmarks.processes import wait_until
from scorefield.files.model_file import encode_model
from scorefield_service.client import Client
from scorefield_service.settings import Settings
from scorefield_service.store.catalogue import Catalogue
from tests.service.helpers import ENDLESS_HMC, HMC, THEORY
from tests.theories import CRITICAL


@pytest.fixture
def serve(start, tmp_path):
    def serve(**settings):
        server = start("serve", "--port", 0, "--data-dir", tmp_path, "--device", "cpu", **settings)
        return server, Client(server.url)

    return serve


def test_one_of_each_fault_loses_no_job_and_changes_no_result(database, tmp_path):
    summary, wrong = run_faults(tmp_path, count=9, seed=1, database=database)
    assert wrong == []
    assert "went on 0 times" not in summary


def test_a_job_that_keeps_crashing_its_worker_fails_with_that_reason(serve):
    server, client = serve(max_crashes=2)
    job = client.submit(ENDLESS_HMC)
    for count in (1, 2):
        server.expect("Job (?:started|continued)", count)
        os.kill(server.workers(count)[-1], signal.SIGKILL)
    assert "crashed 2 times in a row" in client.wait(job.id).error
    assert client.wait(client.submit(HMC).id).status == "succeeded"


def test_a_worker_outlives_a_full_disk_no_memory_and_a_diverged_model(serve, model):
    server, client = serve()
    assert client.wait(client.submit(HMC).id).status == "succeeded"
    worker = psutil.Process(server.workers()[0])
    unlimited = (psutil.RLIM_INFINITY, psutil.RLIM_INFINITY)

    # Past this limit a write fails just as on a full disk. The database's files stay below it.
    wide = CRITICAL.model_copy(update={"shape": (32, 32), "kappa": 0.2})
    worker.rlimit(psutil.RLIMIT_FSIZE, (10**7, psutil.RLIM_INFINITY))
    job = client.wait(client.submit(HMC | {"theory": wide, "samples": 3000, "seed": 1}).id)
    assert (job.status, "File too large" in job.error) == ("failed", True)
    worker.rlimit(psutil.RLIMIT_FSIZE, unlimited)
    expected = scorefield.estimate(scorefield.run_hmc(wide, 3000, seed=1, device="cpu"))
    assert client.wait(client.resume(job.id).id).result.numbers == expected.numbers

    worker.rlimit(psutil.RLIMIT_AS, (worker.memory_info().vms + 2**28, psutil.RLIM_INFINITY))
    job = client.submit(HMC | {"theory": THEORY | {"shape": [512, 512]}, "samples": 1024, "chains": 1024})
    assert "GB of memory, and 0.3 GB are available: run fewer chains" in client.wait(job.id).error
    worker.rlimit(psutil.RLIMIT_AS, unlimited)

    weights = {name: np.asarray(1e30 * array) for name, array in safetensors.numpy.load(model.to_bytes()).items()}
    with server.client() as http:
        model_id = http.post("/v1/models", content=encode_model(model.header, weights)).json()["id"]
    assert "diverged" in client.wait(client.submit({"kind": "sample", "model_id": model_id}).id).error
    assert [each.process for each in client.workers()] == [worker.pid]


def test_a_worker_that_cannot_write_fails_one_job_and_then_waits(serve, tmp_path):
    server, client = serve()
    for name in ("ensembles", "scratch"):
        (tmp_path / name).touch()
    first, second = client.submit(HMC), client.submit(HMC)
    assert "cannot use the data folder" in client.wait(first.id).error
    server.expect("takes no jobs", 2)
    assert client.job(second.id).status == "queued"
    for name in ("ensembles", "scratch"):
        (tmp_path / name).unlink()
    assert client.wait(second.id).status == "succeeded"


def test_a_worker_waits_for_its_database_and_takes_two_sigterms_as_one(start, postgres, tmp_path):
    settings = {"data_dir": tmp_path, "database_url": postgres.url}
    with postgres.outage():
        worker = start("worker", **settings)
        worker.expect("cannot open the database")
    client = Client(start("serve", "--port", 0, "--workers", 0, **settings).url)
    job = client.submit(ENDLESS_HMC)
    wait_until(lambda: client.job(job.id).progress)
    while worker.process.poll() is None:
        worker.process.terminate()
    assert (worker.process.returncode, client.job(job.id).status, client.workers()) == (0, "queued", [])


def test_an_interrupt_that_the_driver_turns_into_an_error_is_no_crash(tmp_path):
    script = """
from scorefield_service.cli.main import main
from scorefield_service.jobs.registry import WorkerRegistry

def beat(_):
    try:
        raise KeyboardInterrupt
    finally:
        raise RuntimeError("the connection is in the middle of a statement")

WorkerRegistry.send_heartbeat = beat
main()
"""
    command = [sys.executable, "-c", script, "worker", "--data-dir", tmp_path, "--device", "cpu"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=170)
    assert (ended.returncode, "is ready" in ended.stderr, "crashed" in ended.stderr) == (0, True, False)


def test_cancelling_frees_a_worker_from_a_step_that_takes_minutes(serve):
    server, client = serve()
    job = client.submit({"kind": "train", "theory": THEORY | {"shape": [1024, 1024]}, "ladder_updates": 0})
    wait_until(lambda: client.job(job.id).progress)
    client.cancel(job.id)
    assert client.wait(client.submit(HMC).id).status == "succeeded"
    server.expect("Restarting to free the device")


def test_two_workers_cannot_share_an_id(start, tmp_path):
    first = start("worker", "--id", "gpu", "--data-dir", tmp_path)
    first.workers()
    second = start("worker", "--id", "gpu", "--data-dir", tmp_path, heartbeat_file=tmp_path / "heartbeat")
    first.expect("another worker has started with the id gpu")
    assert first.process.wait(30) == 2
    wait_until((tmp_path / "heartbeat").exists)
    assert second.interrupt() == 0


def test_a_new_worker_removes_expired_checkpoints_and_old_workflows(start, database, tmp_path):
    settings = {"data_dir": tmp_path, "database_url": database and database.url}
    server = start("serve", "--port", 0, "--device", "cpu", **settings)
    client = Client(server.url)
    old, recent = (client.wait(client.submit(HMC).id) for _ in range(2))
    cancelled = client.submit(ENDLESS_HMC)
    checkpoint = tmp_path / "ensembles" / cancelled.ensemble_id / "unfinished/checkpoint.safetensors"
    wait_until(checkpoint.exists)
    client.cancel(cancelled.id)
    assert server.interrupt() == 0

    catalogue = Catalogue(Settings(**settings))
    old_turn, recent_turn = (catalogue.jobs.get(job.id)["turn"] for job in (old, recent))
    columns = map(sa.column, ("workflow_uuid", "completed_at"))
    workflows = sa.table("workflow_status", *columns, schema=database and "dbos")
    with catalogue.engine.begin() as connection:
        connection.execute(workflows.update().where(workflows.c.workflow_uuid == old_turn).values(completed_at=0))
    assert checkpoint.exists()
    start("worker", device="cpu", keep_checkpoints_days=0, **settings)
    wait_until(lambda: not checkpoint.exists())
    with catalogue.engine.connect() as connection:
        assert set(connection.scalars(sa.select(workflows.c.workflow_uuid))) & {old_turn, recent_turn} == {recent_turn}
    assert catalogue.jobs.get(old.id)["status"] == "succeeded"
    catalogue.engine.dispose()
