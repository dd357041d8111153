"""Damaged ensembles through the command and the service."""

from concurrent.futures import ThreadPoolExecutor

from benchmarks.corruptions import run_corruptions
from benchmarks.processes import wait_until
from tests.damage import STORED, with_endless_heap
from tests.service.helpers import assert_problem


def test_each_corruption_is_refused_or_gives_the_right_numbers(tmp_path):
    report, wrong = run_corruptions(tmp_path, count=33, seed=2)
    assert wrong == [], report


def test_the_service_outlasts_a_file_that_would_hang_it(start, tmp_path):
    server = start("serve", "--port", 0, data_dir=tmp_path)
    endless = with_endless_heap(STORED / "hmc-v4.h5")
    with server.client() as api, ThreadPoolExecutor(1) as pool:
        upload = pool.submit(api.post, "/v1/ensembles", content=endless)
        sound = api.post("/v1/ensembles", content=(STORED / "hmc-v4.h5").read_bytes()).json()["id"]
        assert_problem(upload.result(), 422, "the uploaded file is damaged")

        (stored,) = tmp_path.rglob("*.h5")
        stored.write_bytes(endless)
        for part in ("configurations", "export", "export?format=pyerrors"):
            assert_problem(api.get(f"/v1/ensembles/{sound}/{part}"), 422, "endless loop")
        job = api.post("/v1/jobs", json={"kind": "estimate", "ensemble_id": sound}).json()
        wait_until(lambda: "endless loop" in api.get(f"/v1/jobs/{job['id']}").text, "the job to fail")
