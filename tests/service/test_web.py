"""The page in a real Chromium, against a real server with a token."""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import scorefield
from benchmarks.processes import wait_until
from scorefield_service.client import Client

CHROMIUM = os.environ.get("TEST_CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = [pytest.mark.skipif(not CHROMIUM, reason="no Chromium"), pytest.mark.xdist_group("one browser")]
expect.set_options(timeout=170_000)


@pytest.fixture(scope="module")
def url(start_for_module, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    server = start_for_module("serve", "--port", 0, "--device", "cpu", "--data-dir", folder, api_token="secret")
    yield server.url
    assert server.interrupt() == 0


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def errors():
    """What the console shows. A test removes those that it has caused on purpose."""
    errors = []
    yield errors
    assert not errors


@pytest.fixture
def page(browser, errors):
    with browser.new_page() as page:
        page.set_default_timeout(170_000)
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", errors.append)
        yield page


def sign_in(page, url, token="secret"):
    page.goto(url)
    page.get_by_label("API token").fill(token)
    page.get_by_role("button", name="Sign in").click()


def submit(page, **fields):
    for name, value in fields.items():
        page.locator(f"#new-job [name={name}]").fill(value)
    page.get_by_role("button", name="Submit").click()


def card(page, title):
    return page.locator("#job .card").filter(has=page.get_by_role("heading", name=title))


def test_a_study_is_submitted_drawn_live_read_and_downloaded(page, url, tmp_path):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    sign_in(page, url)
    submit(page, shape="4 x 4", samples="3000", max_seconds="10", seed="1")

    plot, pictures = card(page, "ESS in training").locator("canvas"), set()
    wait_until(lambda: pictures.add(plot.evaluate("canvas => canvas.toDataURL()")) or len(pictures) > 3)
    expect(page.locator("#job .status")).to_have_text("running")
    expect(page.locator("#job .verdict")).to_contain_text("Reliable")

    with Client(url, "secret") as client:
        result = client.job(page.url.partition("#")[2]).result
    for name, measured in result.hmc.observables.items():
        cells = page.get_by_role("row", name=re.compile(f"^{name} ")).get_by_role("cell").all_inner_texts()
        assert cells[1:3] == [str(result.diffusion.observables[name]), str(measured)]
    expect(card(page, "Histogram of m").locator("canvas")).to_be_visible()
    expect(card(page, "Configurations").locator("canvas")).to_have_count(8)
    expect(page.locator("#workers")).to_contain_text("on cpu")

    with page.expect_download() as download:
        page.locator(".actions", has_text="HMC").get_by_role("button", name="HDF5").click()
    download.value.save_as(tmp_path / "hmc.h5")
    assert scorefield.estimate(scorefield.load_ensemble(tmp_path / "hmc.h5")) == result.hmc
    assert all(each.removeprefix("blob:").startswith(url) and "secret" not in each for each in requested)


def test_a_scan_is_cancelled_resumed_and_drawn_on_a_phone(page, url):
    page.set_viewport_size({"width": 360, "height": 700})
    sign_in(page, url)
    page.get_by_label("Scan").check()
    submit(page, sizes="4, 8", low="0.255", high="0.28", samples="5000", seed="1")
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#job .status").first).to_have_text("cancelled")
    page.get_by_role("button", name="Resume").click()
    expect(card(page, "Binder crossings")).to_contain_text(re.compile(r"4 and 8HMC0\.26\d+\(\d\d\)"))
    expect(page.locator("#job .uplot")).to_have_count(4)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_refusals_are_in_words_and_markup_stays_text(page, url, errors):
    sign_in(page, url, "wrong")
    expect(page.get_by_role("alert")).to_have_text("That is not this service's token.")
    sign_in(page, url)
    submit(page, kappa="<img src=x>")
    expect(page.get_by_role("alert")).to_have_text("κ: “<img src=x>” is not a number.")
    submit(page, **{"kappa": "0.3", "lambda": "0"})
    expect(page.get_by_role("alert")).to_contain_text("the theory exists only for kappa <")
    page.goto(f"{url}/#&lt;b&gt;")
    expect(page.locator("#job").get_by_role("alert")).to_contain_text("no job with the id '&lt;b&gt;'")
    assert {re.search(r"status of (\d+)", error)[1] for error in errors} == {"401", "404", "422"}
    errors.clear()


def test_without_a_token_the_page_opens_at_once(page, start, tmp_path):
    page.goto(start("serve", "--port", 0, "--workers", 0, "--data-dir", tmp_path).url)
    expect(page.locator("#workers")).to_have_text("None is running, so jobs will wait.")
