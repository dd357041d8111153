import os
import shutil

from tests.service.helpers import THEORY

CHROMIUM = os.environ.get("TEST_CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
TOKEN = "open-sesame"
PHONE = {"width": 360, "height": 700}
TRAINING = {"kind": "train", "theory": THEORY}


def button(page, name):
    return page.get_by_role("button", name=name)


def card(page, title):
    return page.locator("#job .card").filter(has=page.get_by_role("heading", name=title))


def status(page):
    return page.locator("#job .status").first


def fill(page, **fields):
    for name, value in fields.items():
        page.locator(f"#new-job [name={name}]").fill(value)


def submit(page, **fields):
    fill(page, **fields)
    button(page, "Submit").click()


def new_job(service, spec=TRAINING):
    return service.post("/v1/jobs", json=spec).raise_for_status().json()


def opened_job(page, service):
    return service.get(f"/v1/jobs/{page.url.partition('#')[2]}").json()


def double_click(page, target, between):
    """Press twice on one spot, with time between for whatever the first press brings about."""
    target.click()
    between()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)


def record_posts(page):
    """A list that grows by the last part of the path of each POST."""
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url.rpartition("/")[2]))
    return posts
