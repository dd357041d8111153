"""The Python client and `scorefield jobs`, against a real service with a token."""

import gzip
import json
import math
import re
from pathlib import Path

import httpx
import numpy as np
import pytest

import scorefield
from benchmarks.ising import enumeration
from scorefield_service.client import Client, ServiceError, UnavailableError
from scorefield_service.schemas import SPECS
from tests.exact import assert_agrees
from tests.service.helpers import ENDLESS_HMC, HMC
from tests.theories import CRITICAL, ising

pytestmark = pytest.mark.xdist_group("one server with a token")


@pytest.fixture(scope="module")
def url(start_for_module, tmp_path_factory):
    arguments = ("--port", 0, "--device", "cpu", "--data-dir", tmp_path_factory.mktemp("data"))
    return start_for_module("serve", *arguments, api_token="secret").url


@pytest.fixture
def client(url):
    with Client(url, "secret") as client:
        yield client


@pytest.fixture
def jobs(start, url):
    def jobs(*arguments):
        command = start("jobs", *arguments, url=url, api_token="secret")
        return command.process.wait(170), command.log.read_text()

    return jobs


@pytest.fixture
def flaky(monkeypatch):
    """Every body breaks off after 50,001 bytes, and the answer to the first submission is lost."""
    handle, lost = httpx.HTTPTransport.handle_request, []

    class Broken(httpx.SyncByteStream):
        def __init__(self, stream):
            self.stream, self.close = stream, stream.close

        def __iter__(self):
            left = 50_001
            for chunk in self.stream:
                yield chunk[:left]
                if (left := left - len(chunk)) < 0:
                    raise httpx.ReadError("connection reset")

    def handle_badly(transport, request):
        response = handle(transport, request)
        if request.method == "POST" and not lost:
            lost.append(response.close())
            raise httpx.ReadError("connection reset")
        response.stream = Broken(response.stream)
        return response

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", handle_badly)


@pytest.mark.usefixtures("flaky")
def test_broken_connections_repeat_and_drop_nothing(client, ensemble_file, tmp_path):
    before, reports = client.jobs().total, []
    job = client.submit(SPECS["hmc"](kind="hmc", theory=CRITICAL, samples=2001, seed=1))
    expected = scorefield.read_configurations(ensemble_file)
    assert np.array_equal(np.concatenate(list(client.batches(job.ensemble_id))), expected)
    assert np.array_equal(np.concatenate(list(client.batches(job.ensemble_id, offset=5, limit=900))), expected[5:905])
    assert client.wait(job.id, on_progress=reports.append).result == client.observables(job.ensemble_id)
    assert (reports[-1].stage, client.jobs().total) == ("analysis", before + 1)
    client.download_ensemble(job.ensemble_id, tmp_path / "copy.h5")
    assert np.array_equal(scorefield.read_configurations(tmp_path / "copy.h5"), expected)


def test_files_go_up_and_come_down(client, model_file, tmp_path):
    model = client.upload_model(model_file)
    client.download_model(model.id, copy := tmp_path / "copy")
    assert copy.read_bytes() == model_file.read_bytes()
    with pytest.raises(scorefield.InputError, match="already exists"):
        client.download_model(model.id, copy)
    client.delete_model(model.id)
    with pytest.raises(ServiceError, match="no model"):
        client.download_model(model.id, copy, overwrite=True)
    assert copy.read_bytes() == model_file.read_bytes()


def test_refusals_carry_their_reason(client, url):
    with Client(url, "guess") as stranger, pytest.raises(ServiceError, match="token is wrong") as refusal:
        stranger.jobs()
    assert refusal.value.status == 401
    with pytest.raises(ServiceError, match=r"no job with the id 'a\?b#c'"):
        client.job("a?b#c")

    job = client.submit(ENDLESS_HMC)
    with pytest.raises(TimeoutError):
        client.wait(job.id, timeout=0.1)
    batches = client.batches(job.ensemble_id)
    next(batches)
    client.cancel(job.id)
    with pytest.raises(ServiceError, match="was cancelled"):
        list(batches)


def test_numpy_numbers_and_any_key_can_be_sent(client):
    spec = HMC | {"theory": HMC["theory"] | {"shape": np.array([4, 4])}, "seed": np.int64(3)}
    first, second = (client.submit(spec, idempotency_key="κ = 0.25 ") for _ in range(2))
    assert (first.id, first.spec.seed) == (second.id, 3)


def test_a_mistyped_url_is_named(url):
    for wrong in (url + "x", url.removeprefix("http://"), url.replace("//", "//me:hunter2@")):
        with pytest.raises(scorefield.InputError, match=r"^url: ") as refusal:
            Client(wrong)
        assert "hunter2" not in str(refusal.value)
    with Client(url + "/docs", "secret") as client, pytest.raises(ServiceError, match="no route /docs/v1/jobs"):
        client.jobs()


def test_patience_ends(start, tmp_path):
    server = start("serve", "--port", 0, "--workers", 0, "--data-dir", tmp_path)
    with Client(server.url, patience=0.1) as client:
        server.kill()
        with pytest.raises(UnavailableError, match=server.url):
            client.jobs()


def test_the_jobs_commands(jobs, tmp_path):
    (file := tmp_path / "job.json").write_text(json.dumps(ENDLESS_HMC), encoding="utf-16")
    job_id = jobs("submit", file)[1].strip()
    assert "status: cancelled" in jobs("cancel", job_id)[1]
    assert re.search(f"{job_id} +hmc +cancelled", jobs("list", "--status", "cancelled")[1])
    status, output = jobs("watch", job_id)
    assert (status, "was cancelled" in output) == (1, True)
    assert json.loads(jobs("resume", job_id, "--json")[1])["status"] in ("queued", "running")
    jobs("cancel", job_id)
    assert jobs("show", "nothing") == (2, "Error: there is no job with the id 'nothing'\n")

    toml = 'kind = "hmc"\r\nsamples = 50\r\n[theory]\r\nshape = [4, 4]\r\nkappa = 0.25\r\nlambda = 0.022\r\n'
    (file := tmp_path / "job.toml").write_text(toml, encoding="utf-8-sig")
    status, output = jobs("submit", file, "--watch")
    assert (status, "UNRELIABLE" in output) == (3, True)
    file.write_text(json.dumps(HMC))
    assert "is not TOML" in jobs("submit", file)[1]


def test_the_client_page_runs(url, monkeypatch, tmp_path):
    page = (Path(__file__).parents[2] / "docs/client.md").read_text()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SCOREFIELD_URL", url)
    monkeypatch.setenv("SCOREFIELD_API_TOKEN", "secret")
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert scorefield.estimate(scorefield.load_ensemble("draws.h5")).reliable


def test_the_ising_model_goes_through_a_job_an_upload_and_the_exports_as_valid_json(client, url, tmp_path):
    theory = ising((3, 4), 0.2)
    spec = {"kind": "hmc", "theory": {"shape": [3, 4], "kappa": 0.2, "lambda": math.inf}, "samples": 2000, "seed": 1}
    job = client.wait(client.submit(spec).id)
    assert_agrees(job.result, enumeration(theory))
    client.download_ensemble(job.ensemble_id, tmp_path / "ours.h5")
    np.save(tmp_path / "theirs", scorefield.read_configurations(tmp_path / "ours.h5")["field"].astype(np.int8))
    with httpx.Client(base_url=url, headers={"Authorization": "Bearer secret"}, timeout=60) as api:
        query = {"shape": "3x4", "kappa": 0.2, "lambda": "inf"}
        upload = api.post("/v1/ensembles", params=query, content=(tmp_path / "theirs.npy").read_bytes())
        assert upload.json()["theory"] == job.result.theory.model_dump(mode="json")
        texts = [api.get(path).text for path in (f"/v1/jobs/{job.id}", "/v1/ensembles")]
        export = api.get(f"/v1/ensembles/{job.ensemble_id}/export", params={"format": "pyerrors"})
    for text in (*texts, gzip.decompress(export.content).decode()):
        assert re.search(r'"lambda": ?"inf"', text)
        json.loads(text, parse_constant=pytest.fail)
