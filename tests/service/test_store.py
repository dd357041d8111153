"""The database, and the folders in which jobs work."""

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import given
from hypothesis import strategies as st

import scorefield
from scorefield.ensemble import Batch, summary_dtype
from scorefield.files.unfinished import publish
from scorefield_service.jobs import cleanup
from scorefield_service.settings import Settings
from scorefield_service.store.catalogue import Catalogue
from scorefield_service.store.tables import METADATA
from scorefield_service.store.workspace import Workspace
from tests.service.helpers import HMC, assert_problem
from tests.theories import CRITICAL


def test_migrations_build_the_tables_that_the_code_expects(tmp_path, database):
    options = {"include_name": lambda name, kind, _: kind != "table" or name in METADATA.tables}
    settings = Settings(data_dir=tmp_path / "odd ?name% 20", database_url=database and database.url)
    with Catalogue(settings).engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection, opts=options), METADATA) == []
    assert [path.name for path in tmp_path.iterdir()] == ["odd ?name% 20"]


@pytest.mark.parametrize(
    ("revision", "cause"),
    [("1", "before the first release"), ("2", "before the first release"), ("99", "later release")],
)
def test_a_catalogue_that_cannot_be_migrated_is_refused(tmp_path, database, revision, cause):
    settings = Settings(data_dir=tmp_path, database_url=database and database.url)
    with Catalogue(settings).engine.begin() as connection:
        connection.exec_driver_sql(f"UPDATE alembic_version SET version_num = '{revision}'")
    with pytest.raises(scorefield.InputError, match=cause):
        Catalogue(settings)


@pytest.mark.parametrize(
    "url",
    [
        "mysql://user:hunter2@host/name",
        "hunter2",
        "postgresql://user:hunter2@host:x/name",
        "postgres://u:p@hunter2@host/name",
    ],
)
def test_a_bad_database_url_is_refused_without_showing_its_password(url, tmp_path):
    with pytest.raises(scorefield.InputError, match="must be postgresql://") as refusal:
        Catalogue(Settings(data_dir=tmp_path, database_url=url))
    assert "hunter2" not in str(refusal.value)


def test_an_outage_gives_503_and_then_passes(postgres, open_api):
    api = open_api(database_url=postgres.url)
    with postgres.outage():
        for response in (api.get("/readyz"), api.get("/v1/jobs"), api.post("/v1/jobs", json=HMC)):
            assert_problem(response, 503, "database is not available")
        assert api.get("/healthz").status_code == 200
        assert "scorefield_database_up 0.0" in api.get("/metrics").text
    assert [api.get("/readyz").status_code, api.post("/v1/jobs", json=HMC).status_code] == [200, 202]
    assert 'scorefield_jobs{status="queued"} 1.0' in api.get("/metrics").text


def test_an_earlier_lease_can_publish_nothing(tmp_path):
    workspace = Workspace(tmp_path, CRITICAL)
    with workspace.staging(9) as frozen:
        (frozen / "file").write_text("stale")
        with workspace.staging(10) as current:
            (current / "file").write_text("fresh")
            with workspace.staging(8):  # an even later sleeper must not shut the current lease out
                publish(current / "file", tmp_path / "result")
        with pytest.raises(FileNotFoundError):
            publish(frozen / "file", tmp_path / "result")
    assert (tmp_path / "result").read_text() == "fresh"
    assert not list(workspace.folder.iterdir())


@given(cuts=st.sets(st.integers(1, 39)), window=st.lists(st.integers(0, 40), min_size=2, max_size=2).map(sorted))
def test_any_window_can_be_read_from_segments_of_any_sizes(tmp_path_factory, cuts, window):
    theory = scorefield.Theory(shape=(256, 256), kappa=0.1, lambda_=0)
    workspace = Workspace(tmp_path_factory.mktemp("parts"), theory)
    workspace.folder.mkdir()
    summary = np.zeros(40, summary_dtype(theory))
    summary["chain"] = np.arange(40)
    for start, stop in zip([0, *sorted(cuts)], [*sorted(cuts), 40], strict=True):
        workspace.pack(Batch(np.zeros((stop - start, 256, 256)), summary[start:stop])).tofile(workspace.segment(start))
    assert [chain for batch in workspace.read(*window) for chain in batch.summary["chain"]] == list(range(*window))
    workspace.remove()


def test_cleaning_removes_a_crashed_upload_and_nothing_unknown(tmp_path, monkeypatch):
    catalogue = Catalogue(Settings(data_dir=tmp_path))
    upload, unknown = tmp_path / "scratch/x/upload", tmp_path / "ensembles/of-another-database/unfinished/0.records"
    for path in (upload, unknown):
        path.parent.mkdir(parents=True)
        path.touch()
    cleanup.clean_up(catalogue, keep_days=0)
    assert upload.exists()
    monkeypatch.setattr(cleanup, "_STALE_SCRATCH_SECONDS", -1)
    cleanup.clean_up(catalogue, keep_days=0)
    assert (upload.exists(), unknown.exists()) == (False, True)
