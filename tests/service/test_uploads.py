"""Other programs' files over HTTP."""

import io

import numpy as np
import scipy.io
import torch

from tests.imports import draws, markov_chain, npz
from tests.service.helpers import assert_problem

URL = "/v1/ensembles?shape=4x6&kappa=0.22&lambda=0"
FIELDS = draws(40)


def kept(api, body, url=URL):
    answer = api.post(url, content=body)
    assert answer.status_code == 201, answer.text
    return np.load(io.BytesIO(api.get(f"/v1/ensembles/{answer.json()['id']}/configurations").content))


def test_each_format_can_be_uploaded(open_api, tmp_path):
    api = open_api()
    for save in (
        lambda file: torch.save({"cfgs": torch.from_numpy(FIELDS)}, file),
        lambda file: scipy.io.savemat(file, {"phi": FIELDS.T}),
        lambda file: np.savetxt(file, FIELDS.reshape(40, -1), delimiter=","),
    ):
        save(body := io.BytesIO())
        assert np.array_equal(kept(api, body.getvalue())["field"], FIELDS)
    assert not list((tmp_path / "scratch").iterdir())


def test_the_query_says_how_to_read_a_file(open_api, tmp_path):
    chain, weights = markov_chain(40), np.linspace(2, 3, 41)
    file = npz(tmp_path / "run", cfgs=np.r_[chain[::-1], 0 * chain[:1]], when=-np.arange(41), rho=weights)
    api = open_api()
    assert_problem(api.post(URL, content=file.read_bytes()), 422, "never filled")
    read = kept(api, file.read_bytes(), f"{URL}&skip_unfilled=true&order=when&weights=rho&weights_kind=weights")
    assert np.array_equal(read["field"], chain)
    assert np.array_equal(read["log_weight"], np.log(weights[39::-1]))


def test_an_upload_in_albergos_convention_holds_psi(open_api, tmp_path):
    body, url = npz(tmp_path / "run", cfgs=FIELDS).read_bytes(), "/v1/ensembles?shape=4x6&mass_squared=-1&g=2"
    api = open_api()
    assert np.array_equal(kept(api, body, f"{url}&convention=albergo")["field"], 2 * FIELDS)
    assert_problem(api.post(f"{URL}&convention=albergo", content=body), 422, "leave it out with kappa and lambda")


def test_the_weights_of_an_upload_are_never_a_file_on_the_server(open_api, tmp_path):
    np.save(weights := tmp_path / "logw.npy", np.zeros(40))
    answer = open_api().post(f"{URL}&weights={weights}", content=npz(tmp_path / "run", cfgs=FIELDS).read_bytes())
    assert_problem(answer, 422, "has no array")
