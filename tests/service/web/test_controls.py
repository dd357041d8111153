"""Buttons, tabs and lists, on a small screen and over a poor connection."""

import re

import pytest
from playwright.sync_api import expect

from tests.service.helpers import HMC
from tests.service.web.helpers import PHONE, button, double_click, new_job, record_posts, status, submit

pytestmark = pytest.mark.xdist_group("one browser")


def total(service):
    return service.get("/v1/jobs").json()["total"]


def test_more_tabs_than_the_browser_has_connections_all_cancel_and_update(context, link, service):
    address, tabs = f"{link}#{new_job(service)['id']}", [context.new_page() for _ in range(8)]
    for tab in tabs:
        tab.goto(address)
        expect(status(tab)).to_have_text("queued")
    button(tabs[-1], "Cancel").click()
    for tab in tabs:
        expect(status(tab)).to_have_text("cancelled")


def test_a_double_click_acts_once_and_a_later_click_again(page, link, service):
    before, posts = total(service), record_posts(page)
    page.goto(link)
    for pressed, following in (("Submit", "Submit"), ("Cancel", "Resume"), ("Resume", "Cancel")):
        double_click(page, button(page, pressed), expect(button(page, following)).to_be_enabled)
    first = page.url
    submit(page)
    expect(page).not_to_have_url(first)
    assert posts == ["jobs", "cancel", "resume", "jobs"]
    assert total(service) == before + 2


def test_enter_that_is_pressed_twice_or_held_submits_once(page, link):
    posts = record_posts(page)
    page.clock.install(time=0)
    page.goto(link)
    page.get_by_label("Lattice").focus()
    page.clock.pause_at(1000)
    page.keyboard.press("Enter")
    expect(status(page)).to_have_text("queued")
    page.keyboard.down("Enter")
    page.clock.resume()
    expect(button(page, "Submit")).to_be_enabled()
    page.keyboard.down("Enter")
    button(page, "Cancel").click()
    expect(status(page)).to_have_text("cancelled")
    assert posts == ["jobs", "cancel"]


@pytest.mark.parametrize(("changes", "jobs"), [({}, 1), ({"kappa": "0.25"}, 2)])
def test_after_a_lost_answer_only_other_settings_make_another_job(page, link, service, tolerated, changes, jobs):
    def lose_the_answer(route):
        route.fetch()
        route.abort()

    tolerated.add("ERR_FAILED")
    before = total(service)
    page.goto(link)
    page.route("**/v1/jobs", lose_the_answer, times=1)
    submit(page)
    expect(page.get_by_role("alert")).to_have_text("That got no answer. It is safe to try again.")
    submit(page, **changes)
    expect(status(page)).to_have_text("queued")
    assert total(service) == before + jobs


def test_an_outage_is_announced_for_as_long_as_it_lasts(page, link, service, tolerated):
    tolerated.add("ERR_INTERNET_DISCONNECTED")
    job = new_job(service)
    page.goto(f"{link}#{job['id']}")
    expect(status(page)).to_have_text("queued")
    page.context.set_offline(True)
    button(page, "Cancel").click()
    expect(page.get_by_role("alert")).to_have_text([re.compile("cannot be reached"), re.compile("got no answer")])
    service.post(f"/v1/jobs/{job['id']}/cancel")
    page.context.set_offline(False)
    expect(status(page)).to_have_text("cancelled")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_on_a_phone_a_job_opens_on_the_screen(page, link, service):
    for _ in range(9):
        new_job(service)
    page.set_viewport_size(PHONE)
    page.goto(link)
    row = page.locator("#jobs a").nth(7)
    for opens in (button(page, "Submit").click, row.click, row.click, page.reload):
        opens()
        expect(button(page, "Cancel")).to_be_in_viewport(ratio=1)
        expect(page.locator("#job h2")).to_be_in_viewport(ratio=1)
    page.get_by_role("link", name="All jobs").click()
    expect(page.get_by_label("Lattice")).to_be_in_viewport()


def test_a_job_s_refusals_name_things_in_place_of_ids(page, link, service, tolerated):
    tolerated |= {"404", "409"}
    job = new_job(service, HMC)
    service.post(f"/v1/jobs/{job['id']}/cancel")
    service.delete(f"/v1/ensembles/{job['ensemble_id']}").raise_for_status()
    page.goto(f"{link}#{job['id']}")
    button(page, "Resume").click()
    expect(page.get_by_role("alert")).to_have_text(
        "This job needs what has been deleted: the ensemble is not in the catalogue."
    )
    page.evaluate("location.hash = '<b>'")
    expect(page.get_by_role("alert")).to_have_text("There is no job at this address. Pick one from the list.")
