"""A CSV download is the library's table, made a slice at a time."""

import tracemalloc

import anyio
import h5py
import numpy as np
import pytest

import scorefield
from scorefield.files import ensemble_file
from scorefield.files.ensemble_file import write_ensemble
from tests.damage import STORED
from tests.service.helpers import assert_problem


def export_url(api, path):
    return api.post("/v1/ensembles", content=path.read_bytes()).headers["Location"] + "/export"


def open_files():
    return h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE)


@pytest.mark.parametrize("name", ["draws-v4.h5", "hmc-v4.h5"])
@pytest.mark.parametrize("asked", [{}, {"reweight_to": 0.269}])
def test_slices_give_the_table_of_the_whole(open_api, monkeypatch, tmp_path, name, asked):
    monkeypatch.setattr(ensemble_file, "_BYTES_PER_SUMMARY_SLICE", 5000)
    scorefield.export_csv(scorefield.load_ensemble(STORED / name), tmp_path / "whole.csv", **asked)
    response = (api := open_api()).get(export_url(api, STORED / name), params=asked)
    assert response.headers["content-type"] == "text/csv; charset=utf-8"
    assert response.content == (tmp_path / "whole.csv").read_bytes()


def test_a_bad_kappa_is_refused_before_the_body(open_api):
    url, before = export_url(api := open_api(), STORED / "hmc-v4.h5"), open_files()
    assert_problem(api.get(url, params={"reweight_to": 1e30}), 422, "")
    assert open_files() == before


def test_a_reader_costs_a_slice_and_nothing_once_gone(open_api, tmp_path):
    few, copies = scorefield.load_ensemble(STORED / "hmc-v4.h5"), 1000
    with write_ensemble(tmp_path / "long.h5", few.header.theory, copies * len(few), overwrite=False) as file:
        file.append(np.tile(scorefield.read_configurations(few.path)["field"], (copies, 1, 1)))
        file.finish(few.header, np.tile(few.summary, copies))
    url, before = export_url(api := open_api(), tmp_path / "long.h5"), open_files()
    scope = {"type": "http", "method": "GET", "path": url, "query_string": b"reweight_to=0.27", "scheme": "http"}
    sent = []

    async def read_a_little():
        enough = anyio.Event()

        async def send(message):
            sent.append(message.get("status") or open_files())
            if len(sent) == 40:
                enough.set()
                await anyio.sleep_forever()

        async def receive():
            await enough.wait()
            return {"type": "http.disconnect"}

        await api.app(scope | {"server": ("localhost", 80), "headers": [(b"host", b"localhost")]}, receive, send)

    tracemalloc.start()
    anyio.run(read_a_little)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (sent[0], sent[-1], open_files()) == (200, before + 1, before)
    assert peak < copies * few.summary.nbytes / 4
