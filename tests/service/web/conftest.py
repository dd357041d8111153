"""The page in a real Chromium, against a real server with a token."""

import re

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.service.web.helpers import CHROMIUM, TOKEN

TIMEOUT = 170_000
expect.set_options(timeout=TIMEOUT)


@pytest.fixture(scope="module")
def workers():
    """Without any, jobs stay queued."""
    return 0


@pytest.fixture(scope="module")
def server(start_for_module, tmp_path_factory, workers):
    options = ["--port", 0, "--workers", workers, "--device", "cpu", "--data-dir", tmp_path_factory.mktemp("data")]
    server = start_for_module("serve", *options, api_token=TOKEN)
    yield server
    assert server.interrupt() == 0


@pytest.fixture
def link(server):
    return f"{server.url}/?token={TOKEN}"


@pytest.fixture
def service(server):
    """Another client of the page's server."""
    with server.client() as client:
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        yield client


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("no Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def tolerated():
    """The statuses and network errors that a test causes on purpose. Any other error in the console fails it."""
    return set()


@pytest.fixture
def context(browser, tolerated):
    """Its tabs share their storage and their connections, as those of a user's window do."""
    errors = []
    with browser.new_context() as context:
        context.set_default_timeout(TIMEOUT)
        context.on("console", lambda message: message.type == "error" and errors.append(message.text))
        context.on("weberror", lambda failure: errors.append(str(failure.error)))
        yield context
    assert [error for error in errors if tolerated.isdisjoint(re.findall(r"\w+", error))] == []


@pytest.fixture
def page(context):
    return context.new_page()
