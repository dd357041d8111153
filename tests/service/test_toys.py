"""A theory and a sampler that the product has never heard of, through the library, the command line and a worker."""

import json

import httpx
import numpy as np
import pytest

import scorefield
from scorefield.runs.driver import Watcher, collect, drive
from scorefield.runs.local import execute
from scorefield.samplers.markov import MarkovRun
from scorefield.samplers.metropolis import Metropolis
from scorefield.specs.settings import ChainSettings
from scorefield.theories.registry import FAMILIES
from tests import exact
from tests.theories import CPU, TINY
from tests.toys.sampler import WHITE, WhiteNoise, WhiteSettings
from tests.toys.theory import Membrane

STIFF, SOFT = Membrane(shape=(3, 4), rigidity=0.1, source=0.3), Membrane(shape=(2, 3), rigidity=0.01, source=0.1)


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setitem(FAMILIES, "membrane", Membrane)


def test_the_toy_theory_by_every_sampler_and_through_files(tmp_path):
    study = scorefield.run_study(STIFF, 4000, updates=800, seed=1, out=tmp_path)
    chain = scorefield.estimate(scorefield.run_chain(tmp_path / "model.safetensors", 1000, seed=1))
    np.save(tmp_path / "theirs", scorefield.read_configurations(tmp_path / "hmc.h5")["field"])
    imported = scorefield.import_ensemble(tmp_path / "theirs.npy", STIFF, chains=study.hmc.diagnostics["chains"])
    for estimate in (study.diffusion, study.hmc, chain, scorefield.estimate(imported)):
        exact.assert_agrees(estimate, STIFF.exact())
    exact.assert_agrees(
        scorefield.estimate(tmp_path / "diffusion.h5", reweight_to=0.11), STIFF.at_coupling(0.11).exact()
    )
    assert scorefield.Study.model_validate_json((tmp_path / "study.json").read_bytes()) == study


def test_the_toy_theory_by_integration():
    answer = {"free_energy_density": STIFF.exact()["free_energy_density"]}
    exact.assert_agrees(scorefield.free_energy(STIFF, 3e-3, seed=1), answer)


@pytest.mark.parametrize(("theory", "answers"), [(SOFT, SOFT.exact), (TINY[0], lambda: exact.quadrature(TINY[0]))])
def test_the_toy_sampler_reweighted_and_as_a_chain(theory, answers, tmp_path):
    settings = WhiteSettings(theory=theory, samples=20_000, seed=1)
    execute(WHITE, settings, out=tmp_path / "white.h5")
    exact.assert_agrees(scorefield.estimate(tmp_path / "white.h5"), answers())
    chain = ChainSettings(samples=20_000, hmc=False, chains=20, seed=1)
    run = MarkovRun(Metropolis(WhiteNoise(settings, CPU), chain), chain, "chain")
    exact.assert_agrees(scorefield.estimate(collect(run, drive(run, Watcher()))), answers())


def test_both_toys_through_a_worker_and_the_command(start, tmp_path):
    server = start("serve", "--port", 0, "--workers", 0, module="tests.toys", data_dir=tmp_path)
    api = httpx.Client(base_url=server.url, headers=server.headers, timeout=100)
    start("worker", module="tests.toys", data_dir=tmp_path)
    for kind in ("white", "hmc"):
        job = api.post("/v1/jobs", json={"kind": kind, "theory": SOFT.model_dump(), "seed": 1}).json()
        while job["status"] in ("queued", "running"):
            job = api.get(f"/v1/jobs/{job['id']}", params={"wait": 30}).json()
        exact.assert_agrees(result := scorefield.Estimate.model_validate(job["result"]), SOFT.exact())
        assert (result.theory, result.method) == (SOFT, kind)
        assert len(api.get(f"/v1/ensembles/{job['ensemble_id']}/export").text.splitlines()) == 1 + result.samples
    command = start(
        "white", "--theory", SOFT.model_dump_json(), "--width", 0.9, "--seed", 1, "--json", module="tests.toys"
    )
    assert command.process.wait(100) == 0
    printed = json.loads("{" + command.log.read_text().partition("{")[2])
    exact.assert_agrees(scorefield.Estimate.model_validate(printed), SOFT.exact())


def test_a_family_that_is_not_registered_is_refused(open_api):
    answer = open_api().post("/v1/jobs", json={"kind": "hmc", "theory": {"family": "strings", "shape": [4]}})
    assert (answer.status_code, "no family of theories called 'strings'" in answer.text) == (422, True)
