"""Every kind of job on a CUDA worker, against the same job on a CPU worker."""

import math
import os
import signal

import numpy as np
import pytest

from benchmarks.processes import wait_until
from benchmarks.reference import REFERENCE
from scorefield_service.client import Client
from tests.service.helpers import HMC, THEORY
from tests.theories import CRITICAL

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.xdist_group("a server for each device"),
]


@pytest.fixture(scope="module")
def clients(start_for_module, tmp_path_factory):
    servers = [
        start_for_module("serve", "--port", 0, "--device", device, "--data-dir", tmp_path_factory.mktemp(device))
        for device in ("cuda", "cpu")
    ]
    with Client(servers[0].url) as cuda, Client(servers[1].url) as cpu:
        yield cuda, cpu


def on_both(clients, spec_for):
    jobs = [client.submit(spec_for(client) | {"seed": 1}) for client in clients]
    jobs = [client.wait(job.id, timeout=170) for client, job in zip(clients, jobs, strict=True)]
    assert [job.error for job in jobs] == [None, None]
    assert [client.workers()[0].device for client in clients] == ["cuda:0", "cpu"]
    return jobs


def assert_agree(cuda, cpu):
    assert (cuda.reliable, cpu.reliable) == (True, True)
    for name, ours in cuda.observables.items():
        theirs = cpu.observables[name]
        assert abs(ours.value - theirs.value) < 4 * math.hypot(ours.error, theirs.error), name
    assert max(map(abs, REFERENCE[CRITICAL].z_scores(cuda).values())) < 4


def streamed(client, ensemble_id):
    return np.concatenate(list(client.batches(ensemble_id)))


def test_train(clients):
    cuda, cpu = on_both(clients, lambda _: {"kind": "train", "theory": THEORY, "updates": 400})
    assert cuda.result.ess == pytest.approx(cpu.result.ess, abs=0.01)


def test_hmc(clients):
    cuda, cpu = on_both(clients, lambda _: HMC | {"samples": 20_000})
    assert_agree(cuda.result, cpu.result)


def test_study(clients):
    cuda, cpu = on_both(clients, lambda _: {"kind": "study", "theory": THEORY, "updates": 200})
    assert_agree(cuda.result.diffusion, cpu.result.diffusion)
    assert_agree(cuda.result.hmc, cpu.result.hmc)


def test_sample_gives_the_same_draws_to_rounding(clients, model_file):
    jobs = on_both(clients, lambda client: {"kind": "sample", "model_id": client.upload_model(model_file).id})
    cuda, cpu = (streamed(client, job.ensemble_id) for client, job in zip(clients, jobs, strict=True))
    np.testing.assert_allclose(cuda["field"], cpu["field"], atol=1e-4)
    np.testing.assert_allclose(cuda["log_weight"], cpu["log_weight"], atol=1e-3)


def test_chain(clients, model_file):
    cuda, cpu = on_both(clients, lambda client: {"kind": "chain", "model_id": client.upload_model(model_file).id})
    assert_agree(cuda.result, cpu.result)


def test_scan(clients):
    jobs = on_both(clients, lambda _: {"kind": "scan", "sizes": [4, 8], "kappa": [0.26, 0.276], "lambda": 0.022})
    cuda, cpu = (job.result.crossings[0].kappa for job in jobs)
    assert abs(cuda.value - cpu.value) < 4 * math.hypot(cuda.error, cpu.error)


def test_free_energy(clients):
    cuda, cpu = on_both(clients, lambda _: {"kind": "free_energy", "theory": THEORY, "error": 0.003})
    assert_agree(cuda.result, cpu.result)


def test_estimate(clients, ensemble_file):
    cuda, cpu = on_both(
        clients, lambda client: {"kind": "estimate", "ensemble_id": client.upload_ensemble(ensemble_file).id}
    )
    assert cuda.result == cpu.result


def test_a_job_too_large_for_the_device_fails_and_the_worker_lives(start, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "per_process_memory_fraction:0.005")
    server = start("serve", "--port", 0, "--device", "cuda", "--data-dir", tmp_path)
    with Client(server.url) as client:
        job = client.submit(HMC | {"theory": THEORY | {"shape": [512, 512]}, "samples": 512, "chains": 512})
        assert client.wait(job.id, timeout=170).error.startswith("out of memory")
        assert client.wait(client.submit(HMC).id, timeout=170).status == "succeeded"
    assert len(server.workers()) == 1


@pytest.mark.parametrize("devices", [("cuda", "cpu"), ("cpu", "cuda")], ids="-to-".join)
def test_a_job_moves_between_devices_and_its_stream_stays_whole(start, tmp_path, devices):
    with Client(start("serve", "--port", 0, "--workers", 0, "--data-dir", tmp_path).url) as client:
        worker = start("worker", "--data-dir", tmp_path, "--device", devices[0])
        job = client.submit(HMC | {"samples": 10_000, "thinning": 10, "seed": 1})
        early = next(client.batches(job.ensemble_id))
        os.kill(worker.workers()[0], signal.SIGKILL)
        wait_until(lambda: worker.process.poll())
        start("worker", "--data-dir", tmp_path, "--device", devices[1]).expect("Job continued")
        result = client.wait(job.id, timeout=170).result
        assert np.array_equal(streamed(client, job.ensemble_id)[: len(early)], early)
    assert result.reliable
    assert max(map(abs, REFERENCE[CRITICAL].z_scores(result).values())) < 4
