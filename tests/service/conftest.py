import os

import pytest
from fastapi.testclient import TestClient

from benchmarks.processes import Command, ScratchDatabase
from scorefield_service.api.app import create_app
from scorefield_service.settings import Settings


@pytest.fixture(scope="session", autouse=True)
def _own_state_folder(tmp_path_factory):
    """Servers link to their tokens from there, and must leave nothing in the home of whoever runs the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


def starter(tmp_path_factory):
    started = []

    def start(*arguments, **settings):
        started.append(Command(tmp_path_factory.mktemp("log") / "output", *arguments, **settings))
        return started[-1]

    yield start
    for command in started:
        command.kill()


start = pytest.fixture(starter, name="start")
start_for_module = pytest.fixture(starter, name="start_for_module", scope="module")


@pytest.fixture
def postgres():
    if not (server_url := os.environ.get("TEST_POSTGRES_URL")):
        pytest.skip("TEST_POSTGRES_URL is not set")
    with ScratchDatabase(server_url) as database:
        yield database


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    """None stands for SQLite."""
    return request.getfixturevalue("postgres") if request.param == "postgres" else None


@pytest.fixture
def open_api(tmp_path):
    """Opens the API with given settings and no worker, so that jobs stay queued."""
    apps = []

    def open_api(**settings):
        apps.append(create_app(Settings(**{"data_dir": tmp_path} | settings)))
        return TestClient(apps[-1], base_url="http://localhost")

    yield open_api
    for app in apps:
        app.state.catalogue.engine.dispose()


@pytest.fixture
def api(database, open_api):
    with open_api(database_url=database and database.url) as client:
        yield client
