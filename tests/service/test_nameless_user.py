"""A container may run under a uid that has no passwd entry, and no home that it can write to."""

import os

import pyerrors
import pytest

from scorefield_service.client import Client
from tests.service.helpers import THEORY

NO_PASSWD_ENTRY = """
import pwd

def getpwuid(uid):
    raise KeyError(f"getpwuid(): uid not found: {uid}")

pwd.getpwuid = getpwuid
"""


@pytest.fixture(autouse=True)
def _nameless(tmp_path, monkeypatch):
    """For every process that the test starts."""
    (tmp_path / "sitecustomize.py").write_text(NO_PASSWD_ENTRY)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    for name in list(os.environ):
        if name in ("HOME", "LOGNAME", "USER", "LNAME", "USERNAME") or name.startswith(
            ("XDG_", "MPL", "TORCHINDUCTOR")
        ):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


def test_a_study_is_served_and_exported(start):
    server = start("serve", "--port", 0, "--device", "cpu")
    with Client(server.url) as client:
        job = client.submit({"kind": "study", "theory": THEORY, "updates": 20, "samples": 200, "seed": 1})
        assert client.wait(job.id).status == "succeeded"
        client.export_ensemble(job.ensemble_ids["hmc"], "table.csv", "csv")
        client.export_ensemble(job.ensemble_ids["hmc"], "observables.json.gz", "pyerrors")
    assert pyerrors.input.json.load_json("observables.json.gz", verbose=False)[0].N == 200
    assert "Traceback" not in server.log.read_text()


def test_the_command_exports_with_a_home_that_cannot_be_written(start, ensemble_file, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", os.devnull)
    command = start("estimate", ensemble_file, "--csv", "table.csv", "--pyerrors", "observables.json.gz")
    assert command.process.wait(170) == 0, command.log.read_text()
    assert len((tmp_path / "table.csv").read_text().splitlines()) == 1 + 2001
    assert pyerrors.input.json.load_json("observables.json.gz", verbose=False)[0].N == 2001


def test_a_data_folder_in_the_missing_home_is_refused(start):
    command = start("serve", "--port", 0, data_dir="~/data")
    command.expect("Error: data_dir: ~ names no user's home")
    assert command.process.wait(30) == 2
