"""A family of theories, a kind of job and a method that the page has never heard of."""

import pytest
from playwright.sync_api import expect

from tests.service.web.helpers import TOKEN, card, new_job

pytestmark = pytest.mark.xdist_group("one browser")

MEMBRANE = {"family": "membrane", "shape": [2, 3], "rigidity": 0.01, "source": 0.1}


@pytest.fixture(scope="module")
def server(start_for_module, tmp_path_factory):
    toys = {"module": "tests.toys", "data_dir": tmp_path_factory.mktemp("data"), "device": "cpu"}
    server = start_for_module("serve", "--port", 0, "--workers", 0, api_token=TOKEN, **toys)
    server.expect("Serving at")
    start_for_module("worker", **toys)
    return server


def test_a_job_of_another_kind_and_family_is_listed_and_opened(page, link, service):
    job = new_job(service, {"kind": "white", "theory": MEMBRANE, "seed": 1})
    page.goto(link)
    page.get_by_role("link", name="membrane, 2×3, rigidity = 0.01, source = 0.1").click()
    expect(page.locator("#job h2")).to_have_text("white: membrane, 2×3, rigidity = 0.01, source = 0.1")
    expect(card(page, "Observables").locator("th")).to_have_text(["Observable", "white"])
    expect(card(page, "Histogram of m")).to_contain_text("white")
    expect(card(page, "Configurations: white").locator("canvas")).to_have_count(4)
    expect(card(page, "Download").locator(".actions:visible")).to_have_text(["ResultJSON", "EnsembleHDF5CSVpyerrors"])
    expect(page.locator("main")).not_to_contain_text("undefined")

    estimate = new_job(service, {"kind": "estimate", "ensemble_id": job["ensemble_id"], "reweight_to": 0.011})
    page.goto(f"{link}#{estimate['id']}")
    expect(page.locator("#job h2")).to_have_text(
        "Estimate: membrane, 2×3, rigidity = 0.011, source = 0.1, reweighted from 0.01"
    )


def test_a_job_that_names_no_theory_has_its_kind_for_a_title(page, link):
    job = {"id": "odd", "kind": "odd", "status": "queued", "spec": {"seed": 1}, "created_at": "2026-01-01T00:00:00Z"}
    page.route("**/v1/jobs/odd", lambda route: route.fulfill(json=job))
    page.goto(f"{link}#odd")
    expect(page.locator("#job h2")).to_have_text("odd")


def test_vectors_have_their_own_pictures_and_histogram(page, link, service):
    theory = {"shape": [4, 6], "kappa": 0.5, "lambda": "inf", "components": 3}
    job = new_job(service, {"kind": "hmc", "theory": theory, "samples": 2000, "seed": 1})
    page.goto(f"{link}#{job['id']}")
    expect(page.locator("#job h2")).to_contain_text("4×6, κ = 0.5, λ = ∞, N = 3")
    expect(card(page, "Observables")).to_contain_text("helicity_modulus")
    expect(card(page, "Histogram of |m|")).to_contain_text("HMC")
    pictures = card(page, "Configurations: HMC")
    expect(pictures).to_contain_text("The hue is the angle of (φ¹, φ²), and the depth its length, up to 1.0.")
    expect(pictures.locator("canvas")).to_have_count(4)
