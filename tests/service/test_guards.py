"""Who is let in, and how much they may ask for."""

import h5py
import pytest
from pydantic import ValidationError

from scorefield import InputError
from scorefield_service.settings import Settings
from tests.service.helpers import HMC, THEORY, assert_problem


@pytest.mark.parametrize(
    "header", [{"Host": "rebound.example"}, {"Origin": "https://other.example"}, {"Origin": "null"}]
)
def test_a_web_page_from_elsewhere_cannot_submit(open_api, header):
    api = open_api()
    assert_problem(api.post("/v1/jobs", json=HMC, headers=header), 403, "this service")
    assert api.post("/v1/jobs", json=HMC, headers={"Origin": "http://localhost"}).status_code == 202


def test_every_route_but_the_probes_needs_the_token(open_api):
    api = open_api(api_token="secret\n")
    for path, operations in api.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            response = api.request(method, path)
            if path in ("/healthz", "/readyz"):
                assert (response.status_code, "security" in operation) == (200, False)
            else:
                assert_problem(response, 401, "Authorization: Bearer")
                assert (response.headers["www-authenticate"], operation["security"]) == ("Bearer", [{"token": []}])
    for wrong in (b"Bearer secre", b"Bearer secrets", b"Basic secret", b"Bearer s\xe9cret"):
        assert_problem(api.get("/v1/jobs", headers={"Authorization": wrong}), 401, "wrong")
    assert api.get("/v1/jobs", headers={"Authorization": "bearer secret", "Host": "node7"}).status_code == 200


@pytest.mark.parametrize("token", [" ", "two\nlines", "sécret"])
def test_a_token_that_no_header_can_carry_is_refused(token):
    with pytest.raises(ValidationError, match="one line of ASCII"):
        Settings(api_token=token)


@pytest.mark.parametrize(
    ("limit", "value", "status"),
    [("max_sites", 15, 422), ("max_samples", 99, 422), ("max_job_disk", "20kB", 422), ("max_body_size", 50, 413)],
)
def test_a_job_past_a_limit_is_refused_by_the_name_of_the_limit(open_api, limit, value, status):
    api = open_api(**{limit: value})
    assert_problem(api.post("/v1/jobs", json=HMC), status, f"SCOREFIELD_{limit.upper()}")
    assert api.get("/v1/jobs").json()["total"] == 0


@pytest.mark.parametrize("size", ["1,000GB", "2,5GB", "0", "lots"])
def test_a_size_that_could_be_misread_is_refused(size, monkeypatch):
    monkeypatch.setenv("SCOREFIELD_MAX_UPLOAD_SIZE", "5Gi")
    assert Settings().max_upload_size == 5 * 2**30
    monkeypatch.setenv("SCOREFIELD_MAX_JOB_DISK", size)
    with pytest.raises(InputError, match="SCOREFIELD_MAX_JOB_DISK: "):
        Settings.with_options()


def test_a_job_at_the_limits_is_let_in(open_api):
    api = open_api(max_sites=16, max_samples=100, max_job_disk=2 * 100 * (4 * 16 + 2 * 4 + 72 + 120))
    assert api.post("/v1/jobs", json=HMC).status_code == 202


def test_a_full_queue_refuses_until_a_job_ends(open_api):
    api = open_api(max_queue_length=1)
    first = api.post("/v1/jobs", json=HMC, headers={"Idempotency-Key": "first"}).json()["id"]
    assert_problem(api.post("/v1/jobs", json=HMC), 429, "SCOREFIELD_MAX_QUEUE_LENGTH")
    assert api.post("/v1/jobs", json=HMC, headers={"Idempotency-Key": "first"}).json()["id"] == first
    api.post(f"/v1/jobs/{first}/cancel")
    assert api.post("/v1/jobs", json=HMC).status_code == 202
    assert_problem(api.post(f"/v1/jobs/{first}/resume"), 429, "queue is full")


def test_the_disk_is_not_promised_twice(open_api):
    api = open_api(max_job_disk="1000PB")
    two_fifths = int(0.4 * api.app.state.catalogue.free_bytes / 2**22)
    job = HMC | {"theory": THEORY | {"shape": [1024, 1024]}, "samples": two_fifths}
    assert api.post("/v1/jobs", json=job).status_code == 202
    assert_problem(api.post("/v1/jobs", json=job), 409, "other jobs will take")


@pytest.mark.parametrize("declared", [True, False])
def test_an_upload_past_its_limit_leaves_nothing(open_api, ensemble_file, tmp_path, declared):
    content = ensemble_file.read_bytes()
    api = open_api(max_upload_size=len(content) - 1)
    response = api.post("/v1/ensembles", content=content if declared else iter([content]))
    assert_problem(response, 413, "SCOREFIELD_MAX_UPLOAD_SIZE")
    assert not list(tmp_path.glob("*/*"))
    assert open_api(max_upload_size=len(content), max_body_size=1).post("/v1/ensembles", content=content).is_success


def test_a_body_of_no_declared_length_is_counted(open_api):
    response = open_api().post("/v1/jobs", content=iter([b" " * 10**6, b"{}"]))
    assert_problem(response, 413, "SCOREFIELD_MAX_BODY_SIZE")


def test_an_upload_that_points_outside_itself_is_refused(open_api, ensemble_file, tmp_path):
    (linked := tmp_path / "linked.h5").write_bytes(ensemble_file.read_bytes())
    with h5py.File(linked, "r+") as file:
        del file["fields"]
        file["fields"] = h5py.ExternalLink(ensemble_file, "fields")
    assert_problem(open_api().post("/v1/ensembles", content=linked.read_bytes()), 422, "holds links")


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("fields", lambda values: values + 1j, "type complex64"),
        ("fields", lambda values: 3 * values, "not the ones that were measured"),
        ("chain", lambda values: 0 * values - 1, "chain numbers"),
        ("log_weight", lambda values: values + float("nan"), "not finite"),
    ],
)
def test_an_upload_that_was_edited_is_refused(open_api, ensemble_file, tmp_path, name, change, cause):
    (edited := tmp_path / "edited.h5").write_bytes(ensemble_file.read_bytes())
    with h5py.File(edited, "r+") as file:
        file[name] = change(file.pop(name)[:])
    assert_problem(open_api().post("/v1/ensembles", content=edited.read_bytes()), 422, cause)


def test_a_small_upload_cannot_claim_a_huge_ensemble(open_api, ensemble_file, tmp_path):
    (hollow := tmp_path / "hollow.h5").write_bytes(ensemble_file.read_bytes())
    with h5py.File(hollow, "r+") as file:
        for name in ["fields", "log_weight", "chain", *(f"measurements/{each}" for each in file["measurements"])]:
            first = file.pop(name)[:1]
            # Without `maxshape`, some releases of HDF5 set room aside for the address of every chunk.
            row = first.shape[1:]
            file.create_dataset(name, (10**7, *row), first.dtype, chunks=first.shape, maxshape=(None, *row))[:1] = first
    assert_problem(open_api().post("/v1/ensembles", content=hollow.read_bytes()), 422, "too small to hold")
