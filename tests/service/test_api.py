"""The API by itself."""

import io
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import scorefield
from tests.service.helpers import HMC, THEORY, assert_problem


def test_a_job_names_its_seed_and_products_from_submission(api):
    response = api.post("/v1/jobs", json={"kind": "study", "theory": THEORY})
    job = response.json()
    assert (response.status_code, job["kind"], job["status"], job["result"]) == (202, "study", "queued", None)
    assert isinstance(job["spec"]["seed"], int)
    assert api.get(response.headers["location"], params={"wait": 0.2}).json() == job
    assert api.get(f"/v1/models/{job['model_id']}").json()["ready"] is False
    for method, ensemble_id in job["ensemble_ids"].items():
        assert api.get(f"/v1/ensembles/{ensemble_id}").json()["method"] == method
        assert_problem(api.get(f"/v1/ensembles/{ensemble_id}/observables"), 409, job["id"])
        assert_problem(api.get(f"/v1/ensembles/{ensemble_id}/file"), 409, "not ready")


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (HMC | {"theory": THEORY | {"kappa": -1}}, 422, "theory.kappa: "),
        (HMC | {"theory": THEORY | {"kappa": float("nan")}}, 422, "finite"),
        (HMC | {"theory": THEORY | {"lambda": 0}}, 422, "1/(2D)"),
        (HMC | {"theory": THEORY | {"lambda": 1e-12}}, 422, "single precision"),
        (HMC | {"sample": 5}, 422, "sample: unknown field"),
        (HMC | {"samples": 10**9}, 422, "10000000"),
        (HMC | {"kind": "metropolis"}, 422, "kind: must be one of 'study', 'train', 'hmc'"),
        ({"theory": THEORY}, 422, "kind: Field required"),
        ([HMC], 422, "body: "),
        ({"kind": "sample", "model_id": "../nothing"}, 404, "no model with the id '../nothing'"),
        ({"kind": "estimate", "ensemble_id": "no\0thing"}, 404, "no ensemble"),
    ],
)
def test_a_bad_job_is_refused_and_leaves_nothing(api, body, status, cause):
    response = api.post("/v1/jobs", content=json.dumps(body), headers={"content-type": "application/json"})
    assert_problem(response, status, cause)
    assert [api.get(f"/v1/{name}").json()["total"] for name in ("jobs", "models", "ensembles")] == [0, 0, 0]


def test_a_body_that_is_not_json_is_named(api):
    assert_problem(api.post("/v1/jobs", content="{", headers={"content-type": "application/json"}), 422, "not JSON")
    assert_problem(api.post("/v1/jobs", data={"kind": "hmc"}), 415, "Content-Type: application/json")


@pytest.mark.parametrize(
    "route",
    [
        "GET jobs/x",
        "GET jobs/x/events",
        "POST jobs/x/cancel",
        "POST jobs/x/resume",
        "GET models/x/file",
        "POST models/x/samples",
        "DELETE models/x",
        "GET ensembles/x/configurations",
        "GET ensembles/x/observables",
    ],
)
def test_a_missing_id_is_named(api, route):
    method, path = route.split()
    assert_problem(api.request(method, f"/v1/{path}"), 404, "with the id 'x'")


def test_an_idempotency_key_gives_one_job(api):
    def submit(body):
        return api.post("/v1/jobs", json=body, headers={"Idempotency-Key": "once"})

    with ThreadPoolExecutor(8) as pool:
        assert len({response.json()["id"] for response in pool.map(submit, [HMC] * 8)}) == 1
    assert api.get("/v1/ensembles").json()["total"] == 1
    assert submit(HMC | {"seed": None}).status_code == 202
    assert_problem(submit(HMC | {"samples": 101}), 409, "other settings")
    assert_problem(submit(HMC | {"seed": 1}), 409, "other settings")


def test_an_unknown_query_parameter_is_refused(api):
    assert_problem(api.post("/v1/models/x/samples?samples=5"), 422, "samples: unknown query parameter")
    assert_problem(api.get("/v1/jobs?state=running"), 422, "takes offset, limit, status")


def test_a_file_that_has_gone_from_the_data_folder_is_named(api, ensemble_file, tmp_path):
    path = api.post("/v1/ensembles", content=ensemble_file.read_bytes()).headers["location"]
    (file,) = tmp_path.rglob("*.h5")
    file.write_bytes(b"other")
    assert_problem(api.get(f"{path}/configurations"), 422, "damaged")
    file.unlink()
    for route in ("file", "configurations"):
        assert_problem(api.get(f"{path}/{route}"), 409, "missing from the data folder")


def test_lists_are_paged_from_the_newest(api):
    ids = [api.post("/v1/jobs", json=HMC).json()["id"] for _ in range(5)]
    page = api.get("/v1/jobs", params={"offset": 1, "limit": 2}).json()
    assert ([job["id"] for job in page["items"]], page["total"]) == ([ids[3], ids[2]], 5)
    assert api.get("/v1/jobs", params={"offset": 9}).json()["items"] == []
    api.post(f"/v1/jobs/{ids[1]}/cancel")
    assert [job["id"] for job in api.get("/v1/jobs", params={"status": "cancelled"}).json()["items"]] == [ids[1]]


def test_what_a_job_needs_cannot_be_deleted_until_it_is_cancelled(api, model_file):
    model = api.post("/v1/models", content=model_file.read_bytes()).json()["id"]
    job = api.post("/v1/jobs", json={"kind": "sample", "model_id": model}).json()
    paths = [f"/v1/models/{model}", f"/v1/ensembles/{job['ensemble_id']}"]
    for path in paths:
        assert_problem(api.delete(path), 409, job["id"])

    assert api.post(f"/v1/jobs/{job['id']}/cancel").json()["status"] == "cancelled"
    assert_problem(api.get(f"{paths[1]}/configurations"), 409, "was cancelled")
    assert [api.delete(path).status_code for path in paths] == [204, 204]
    assert [api.get(path).status_code for path in paths] == [404, 404]
    assert_problem(api.post(f"/v1/jobs/{job['id']}/resume"), 409, "has been deleted")


def test_a_delete_and_a_submission_never_both_win(api, model_file):
    with ThreadPoolExecutor(2) as pool:
        for _ in range(10):
            model = api.post("/v1/models", content=model_file.read_bytes()).json()["id"]
            submission = pool.submit(api.post, "/v1/jobs", json={"kind": "sample", "model_id": model})
            deletion = pool.submit(api.delete, f"/v1/models/{model}")
            assert (submission.result().status_code, deletion.result().status_code) in [(202, 409), (404, 204)]


@pytest.mark.parametrize(("shelf", "fixture"), [("models", "model_file"), ("ensembles", "ensemble_file")])
def test_an_upload_comes_back_whole_and_a_damaged_one_leaves_nothing(api, shelf, fixture, request, tmp_path):
    content = request.getfixturevalue(fixture).read_bytes()
    for damaged in (b"", content[:-100], content[:-20_000] + bytes(100) + content[-19_900:]):
        cause = "empty" if shelf == "ensembles" and not damaged else "damaged"
        assert_problem(api.post(f"/v1/{shelf}", content=damaged), 422, f"the uploaded file is {cause}")
    assert_problem(api.post(f"/v1/{shelf}", files={"file": content}), 415, "--data-binary")
    assert not list(tmp_path.glob("*/*"))

    response = api.post(f"/v1/{shelf}", content=content)
    assert (response.status_code, response.json()["theory"]) == (201, THEORY)
    assert api.get(f"{response.headers['location']}/file").content == content
    assert api.get(f"{response.headers['location']}/file", headers={"Range": "bytes=9-"}).content == content[9:]
    assert_problem(api.get(f"{response.headers['location']}/file", headers={"Range": "bytes=9999999-"}), 416, "Range")
    api.delete(response.headers["location"])
    assert not list(tmp_path.glob("*/*"))


@pytest.mark.parametrize("window", [{}, {"offset": 1990}, {"offset": 5, "limit": 7}, {"offset": 2001}, {"limit": 9999}])
def test_both_streams_give_the_files_configurations(api, ensemble_file, window):
    path = api.post("/v1/ensembles", content=ensemble_file.read_bytes()).headers["location"] + "/configurations"
    offset = window.get("offset", 0)
    expected = scorefield.read_configurations(ensemble_file)[offset:][: window.get("limit")]

    npy = api.get(path, params=window)
    records = np.load(io.BytesIO(npy.content))
    assert records.dtype == np.dtype([("field", "<f4", (4, 4)), ("log_weight", "<f8"), ("chain", "<i4")])
    assert np.array_equal(records, expected)
    assert (npy.headers["x-total-count"], npy.headers["content-length"]) == (str(len(expected)), str(len(npy.content)))

    assert [json.loads(line) for line in api.get(path, params=window | {"format": "ndjson"}).iter_lines()] == [
        {"index": index, "field": field.tolist(), "log_weight": log_weight, "chain": chain}
        for index, (field, log_weight, chain) in enumerate(expected, offset)
    ]
    assert_problem(api.get(path, params={"offset": 2002}), 422, "past the end")


def test_the_openapi_examples_are_accepted(api):
    body = api.get("/openapi.json").json()["paths"]["/v1/jobs"]["post"]["requestBody"]
    ids = {}
    for kind, example in body["content"]["application/json"]["examples"].items():
        job = api.post("/v1/jobs", json={key: ids.get(str(value), value) for key, value in example["value"].items()})
        assert (job.status_code, job.json()["kind"]) == (202, kind)
        ids |= {key.upper(): job.json()[key] for key in ("model_id", "ensemble_id") if job.json()[key]}
    assert api.get("/v1/jobs?runs=hide").json()["total"] == 8
