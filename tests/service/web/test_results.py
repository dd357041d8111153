"""Jobs that a worker runs, as the page shows them."""

import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

import scorefield
from benchmarks.processes import wait_until
from scorefield_service.client import Client
from tests.service.helpers import HMC, THEORY
from tests.service.web.helpers import PHONE, TOKEN, TRAINING, button, card, double_click, new_job, status, submit

pytestmark = pytest.mark.xdist_group("one browser")


@pytest.fixture(scope="module")
def workers():
    return 1


def test_a_training_is_drawn_as_it_goes(page, link, service):
    page.goto(f"{link}#{new_job(service, TRAINING | {'updates': 10**6})['id']}")
    plot, pictures = card(page, "ESS in training").locator("canvas"), set()
    wait_until(lambda: pictures.add(plot.evaluate("canvas => canvas.toDataURL()")) or len(pictures) > 3)
    expect(status(page)).to_have_text("running")
    button(page, "Cancel").click()
    expect(status(page)).to_have_text("cancelled")


def test_a_study_is_submitted_read_and_downloaded(page, server, link, tmp_path):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(link)
    submit(page, shape="4 x 4", external_field="0.01", terms="6=0.002", samples="3000", max_seconds="10", seed="1")
    expect(page.locator("#job .verdict")).to_contain_text("Reliable")

    with Client(server.url, TOKEN) as client:
        result = client.job(page.url.partition("#")[2]).result
    expect(page.locator("#job h2")).to_have_text(f"Study: {result.hmc.theory}")
    for name, measured in result.hmc.observables.items():
        cells = page.get_by_role("row", name=re.compile(f"^{name} ")).get_by_role("cell").all_inner_texts()
        assert cells[1:3] == [str(result.diffusion.observables[name]), str(measured)]
    expect(card(page, "Histogram of m").get_by_text("Before reweighting")).to_have_count(1)
    for title in ("Histogram of m", "Loss in training"):
        expect(card(page, title).locator("canvas")).to_be_visible()
    expect(card(page, "Configurations").locator("canvas")).to_have_count(8)
    expect(page.locator("#workers")).to_contain_text("on cpu")

    with page.expect_download() as download:
        page.locator(".actions", has_text="HMC").get_by_role("button", name="HDF5").click()
    download.value.save_as(tmp_path / "hmc.h5")
    assert scorefield.estimate(scorefield.load_ensemble(tmp_path / "hmc.h5")) == result.hmc
    assert all(each.removeprefix("blob:").startswith(server.url) and TOKEN not in each for each in requested[1:])


def test_a_scan_is_cancelled_resumed_and_drawn_on_a_phone(page, link):
    page.set_viewport_size(PHONE)
    page.goto(link)
    page.get_by_label("Scan").check()
    submit(page, sizes="4, 8", low="0.255", high="0.28", samples="5000", seed="1")
    button(page, "Cancel").click()
    expect(status(page)).to_have_text("cancelled")
    button(page, "Resume").click()
    expect(card(page, "Binder crossings")).to_contain_text(re.compile(r"4 and 8HMC0\.26\d+\(\d\d\)"))
    expect(page.locator("#job .uplot")).to_have_count(4)
    expect(card(page, "Susceptibility V(⟨m²⟩ − ⟨m⟩²)")).to_be_visible()
    expect(page.locator("#job h2")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


@pytest.mark.parametrize(("external_field", "remark"), [(0, "signs of m were randomised"), (0.001, "vacua were rew")])
def test_an_import_that_stays_in_one_vacuum_says_what_was_done(page, link, service, tmp_path, external_field, remark):
    theory = scorefield.Theory(shape=(4, 4), kappa=0.35, lambda_=0.022, external_field=external_field)
    scorefield.run_hmc(theory, 1000, seed=1, out=tmp_path / "hmc.h5")
    fields = scorefield.read_configurations(tmp_path / "hmc.h5")["field"]
    np.save(tmp_path / "theirs.npy", fields[fields.mean((1, 2)) > 0])
    scorefield.import_ensemble(tmp_path / "theirs.npy", theory, out=tmp_path / "imported.h5")
    ensemble = service.post("/v1/ensembles", content=(tmp_path / "imported.h5").read_bytes()).raise_for_status().json()
    page.goto(f"{link}#{new_job(service, {'kind': 'estimate', 'ensemble_id': ensemble['id']})['id']}")
    expect(card(page, "Observables").locator(".hint")).to_contain_text(remark)


def test_what_is_deleted_is_named_and_the_rest_is_still_downloaded(page, link, service, tolerated):
    tolerated.add("404")
    study = new_job(service, {"kind": "study", "theory": THEORY, "updates": 10, "samples": 100, "seed": 1})
    service.get(f"/v1/jobs/{study['id']}?wait=170")
    service.delete(f"/v1/ensembles/{study['ensemble_ids']['diffusion']}").raise_for_status()
    page.goto(f"{link}#{study['id']}")
    files = card(page, "Download")
    expect(files.locator(".actions:visible")).to_have_text(
        ["ResultJSON", "Modelsafetensors", "DiffusionIt has been deleted.", "HMCHDF5CSVpyerrors"]
    )
    expect(card(page, "Configurations").locator("canvas")).to_have_count(4)
    expect(page.get_by_role("alert")).to_have_count(0)

    downloads = []
    page.on("download", lambda download: downloads.append(download.suggested_filename))
    double_click(page, button(page, "CSV"), lambda: expect(button(page, "CSV")).to_be_enabled())
    with page.expect_download(lambda download: download.suggested_filename.endswith(".h5")):
        button(page, "HDF5").click()
    assert [name.rpartition(".")[2] for name in downloads] == ["csv", "h5"]

    service.delete(f"/v1/models/{study['model_id']}").raise_for_status()
    button(page, "safetensors").click()
    expect(files.get_by_role("alert")).to_have_text("The model is not in the catalogue.")


def test_a_scan_that_fails_names_its_cause_without_ids(page, link, service):
    scan = {"kind": "scan", "sizes": [4], "kappa": [0.2, 0.21], "lambda": 0.5, "points": 2, "samples": 10**6}
    scan = new_job(service, scan)
    for run in scan["job_ids"]:
        service.post(f"/v1/jobs/{run}/cancel").raise_for_status()
    page.goto(f"{link}#{scan['id']}")
    expect(page.get_by_role("alert")).to_have_text(
        "It failed: a run's file was never completed, as a run was cancelled."
    )
    expect(card(page, "Runs").locator(".status")).to_have_text(["cancelled", "cancelled"])


def test_the_reports_that_the_page_asks_for_are_those_of_the_event_stream(service):
    path = f"/v1/jobs/{new_job(service, HMC)['id']}"
    sent = [json.loads(data) for data in re.findall(r"event: progress\ndata: (.*)", service.get(f"{path}/events").text)]
    assert len(sent) > 1
    for offset in (0, 1, len(sent)):
        assert service.get(f"{path}/progress", params={"offset": offset}).json() == sent[offset:]
