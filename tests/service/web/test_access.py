"""How the token reaches the page and the API reference, and where it must not get."""

import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.service.web.helpers import CHROMIUM, TOKEN, button, new_job, status, submit

pytestmark = pytest.mark.xdist_group("one browser")


def expect_signed_in(page):
    expect(page.locator("#workers")).to_have_text("None is running, so jobs will wait.")


def test_the_link_s_token_is_kept_for_other_tabs_and_left_nowhere_else(context, page, server, link, service):
    job, requests = new_job(service), []
    context.on("request", lambda request: requests.append(request))
    page.goto(f"{link}#{job['id']}")
    expect(status(page)).to_have_text("queued")
    visited = context.new_cdp_session(page).send("Page.getNavigationHistory")["entries"]
    assert [entry["url"] for entry in visited] == ["about:blank", f"{server.url}/#{job['id']}"]
    assert [each.url for each in requests if TOKEN in each.url + each.headers.get("referer", "")] == [link]
    assert context.cookies() == []
    assert TOKEN not in server.log.read_text()

    page.reload()
    expect_signed_in(page)
    page.close()
    other = context.new_page()
    other.goto(server.url)
    expect_signed_in(other)


def test_the_browser_s_history_lists_the_page_without_its_token(browser, server, link, tmp_path):
    with browser.browser_type.launch_persistent_context(tmp_path, executable_path=CHROMIUM) as profile:
        profile.pages[0].goto(link)
        expect_signed_in(profile.pages[0])
    ends_its_redirects = 0x20000000  # Chromium lists only such visits
    with closing(sqlite3.connect(tmp_path / "Default" / "History")) as history:
        query = "SELECT urls.url FROM visits JOIN urls ON urls.id = visits.url WHERE transition & ?"
        assert history.execute(query, [ends_its_redirects]).fetchall() == [(f"{server.url}/",)]


def test_without_the_token_the_page_says_where_it_is_and_takes_it_typed(page, server, link, tolerated):
    tolerated.add("401")
    page.goto(server.url)
    expect(page.locator("#sign-in")).to_contain_text("scorefield serve")
    page.get_by_label("API token").fill("wröng…")
    button(page, "Sign in").click()
    expect(page.get_by_role("alert")).to_have_text("That is not this service's token.")
    for typed in (f" {TOKEN} ", link):
        page.get_by_label("API token").fill(typed)
        button(page, "Sign in").click()
        expect_signed_in(page)
        button(page, "Forget token").click()


def test_tabs_sign_in_and_out_together_and_a_stale_link_signs_none_out(context, server, link, tolerated):
    tolerated.add("401")
    first, second = context.new_page(), context.new_page()
    first.goto(f"{server.url}/?token=stale")
    expect(first.get_by_role("alert")).to_have_text("That is not this service's token.")
    second.goto(link)
    expect_signed_in(first)
    second.goto(f"{server.url}/?token=stale")
    expect_signed_in(second)
    button(second, "Forget token").click()
    expect(first.get_by_label("API token")).to_be_visible()
    assert first.evaluate("localStorage.length") == 0


def test_the_printed_link_opens_and_no_service_is_sent_the_lasting_token(page, start, tmp_path):
    own = start("serve", "--port", 0, "--workers", 0, "--data-dir", tmp_path / "own")
    requests = []
    page.on("request", lambda request: "/v1/" in request.url and requests.append(request))
    page.goto(own.page)
    expect_signed_in(page)
    url = start("serve", "--port", 0, "--workers", 0, "--data-dir", tmp_path / "open", "--no-token").url
    page.goto(url)
    submit(page)
    expect(status(page)).to_have_text("queued")
    assert (tmp_path / "own" / "token").read_text().strip() not in str([each.all_headers() for each in list(requests)])


def test_the_api_reference_comes_wholly_from_the_service_and_uses_the_page_s_token(page, server, link):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(link)
    expect_signed_in(page)
    page.get_by_role("link", name="API").click()
    page.get_by_text("/v1/workers", exact=True).click()
    button(page, "Try it out").click()
    with page.expect_response(f"{server.url}/v1/workers") as answer:
        button(page, "Execute").click()
    assert answer.value.status == 200
    assert [url for url in requested if not url.startswith(server.url)] == []
