"""Who can read a data folder, and which database it opens with."""

import os
import sqlite3
import stat
from contextlib import closing

import pytest
import sqlalchemy as sa

from scorefield import InputError
from scorefield_service.settings import Settings
from scorefield_service.store.catalogue import Catalogue
from tests.service.helpers import HMC


def open_and_close(folder, url=None):
    Catalogue(Settings(data_dir=folder, database_url=url)).engine.dispose()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def other(database, tmp_path):
    """The URL of an empty database that is no folder's own."""
    return database.url if database else f"sqlite:///{tmp_path}/other.sqlite"


@pytest.mark.parametrize(
    ("umask", "shares_database", "mode"),
    [(0o022, False, 0o700), (0o002, False, 0o700), (0o022, True, 0o700), (0o002, True, 0o770)],
)
def test_a_new_folder_is_private_to_its_user_or_group(tmp_path, umask, shares_database, mode):
    before = os.umask(umask)
    try:
        open_and_close(tmp_path / "data", f"sqlite:///{tmp_path}/other.sqlite" if shares_database else None)
    finally:
        os.umask(before)
    assert stat.S_IMODE((tmp_path / "data").stat().st_mode) == mode


def test_a_volume_keeps_its_permissions(tmp_path):
    tmp_path.chmod(0o2775)
    open_and_close(tmp_path)
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o2775


def test_a_folder_with_its_own_database_refuses_another_and_nothing_changes(tmp_path, other):
    open_and_close(folder := tmp_path / "data")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=r"has its own database.* SCOREFIELD_DATABASE_URL names another"):
        open_and_close(folder, other)
    assert contents(tmp_path) == before
    open_and_close(folder, f"sqlite:///{folder}/../data/scorefield.sqlite")
    open_and_close(folder)
    assert contents(tmp_path).keys() == before.keys()


def test_a_folder_that_a_second_database_has_marked_opens_with_each(tmp_path, other, open_api):
    """Release 0.1.0 left this state. Either database may have had jobs by then."""
    folder, urls = tmp_path / "data", {"own": None, "other": other}
    jobs = {
        name: open_api(data_dir=tmp_path / place, database_url=urls[name]).post("/v1/jobs", json=HMC).json()["id"]
        for name, place in [("own", "data"), ("other", "elsewhere")]
    }
    (tmp_path / "elsewhere/data-folder-id").rename(folder / "data-folder-id")
    for name in ("own", "other", "own"):
        listed = open_api(data_dir=folder, database_url=urls[name]).get("/v1/jobs").json()["items"]
        assert [job["id"] for job in listed] == [jobs[name]]


def test_a_process_without_the_shared_folder_or_database_is_refused(tmp_path, other):
    for _ in range(2):
        open_and_close(shared := tmp_path / "shared", other)
    with pytest.raises(InputError, match="same shared volume"):
        open_and_close(tmp_path / "local", other)
    before = contents(shared)
    with pytest.raises(InputError, match="belongs to another database"):
        open_and_close(shared)
    assert contents(shared) == before

    # Release 0.1.0 refused only after it had made this file, with no catalogue in it.
    with closing(sqlite3.connect(shared / "scorefield.sqlite")) as connection:
        connection.execute("CREATE TABLE dbos_migrations (version INTEGER)")
    with pytest.raises(InputError, match="belongs to another database"):
        open_and_close(shared)
    open_and_close(shared, other)


def test_a_refused_database_gets_no_tables(tmp_path, postgres):
    open_and_close(tmp_path, f"sqlite:///{tmp_path}/other.sqlite")
    with pytest.raises(InputError, match="belongs to another database"):
        open_and_close(tmp_path, postgres.url)
    inspector = sa.inspect(sa.create_engine(postgres.url, poolclass=sa.NullPool))
    assert (inspector.get_table_names(), "dbos" in inspector.get_schema_names()) == ([], False)


def test_an_own_database_can_be_moved_but_serves_no_other_folder(tmp_path, open_api, ensemble_file):
    api = open_api(data_dir=(folder := tmp_path / "data"))
    entry = api.post("/v1/ensembles", content=ensemble_file.read_bytes()).json()
    api.app.state.catalogue.engine.dispose()
    with pytest.raises(InputError, match="none of the models and ensembles"):
        open_and_close(tmp_path / "empty", f"sqlite:///{folder}/scorefield.sqlite")

    moved = tmp_path / "moved.sqlite"
    with closing(sqlite3.connect(folder / "scorefield.sqlite")) as connection:
        connection.execute("VACUUM INTO ?", [str(moved)])
    for path in folder.glob("scorefield.sqlite*"):
        path.unlink()
    api = open_api(data_dir=folder, database_url=f"sqlite:///{moved}")
    assert api.get(f"/v1/ensembles/{entry['id']}/file").content == ensemble_file.read_bytes()
