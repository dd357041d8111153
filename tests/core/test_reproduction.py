"""`reproduce`, on a lattice of four sites and with next to no training."""

import json

import matplotlib.image
import pytest

import scorefield
from scorefield import InputError, NumericalError
from scorefield.experiments.paper import runs
from scorefield.experiments.paper.plan import Plan
from scorefield.models.training import Training
from tests import exact
from tests.theories import CPU

TINY_PLAN = {"effort": 0.001, "extents": (2,), "seed": 1}


def test_every_result_is_written_and_a_diverged_target_is_one_of_them(tmp_path, monkeypatch):
    def diverge(training):
        raise NumericalError("training has diverged")

    plan = Plan(**TINY_PLAN)
    (tmp_path / "plan.json").write_text(plan.model_dump_json())
    with monkeypatch.context() as patch:
        patch.setattr(Training, "advance", diverge)
        assert runs.Runs(plan, tmp_path / "runs", CPU).trial(plan.compared(2, "tsi")).diverged

    rows = scorefield.reproduce(tmp_path, device="cpu")
    for row, point in zip(rows, plan.points, strict=True):
        answer = exact.quadrature(point.theory, reach=6)["free_energy_density"]
        assert abs(row.by_integration.value - answer) < 4 * row.by_integration.error
    figures = {number: json.loads((tmp_path / f"figure-{number}.json").read_text()) for number in range(1, 9)}
    assert all(matplotlib.image.imread(tmp_path / f"figure-{number}.png").std() > 0.05 for number in figures)
    assert (figures[6]["network"], rows[0].network) == ("spectral network", "UNet")
    assert [name for name, series in figures[6]["panels"][0]["series"].items() if series["y"] == [None]] == ["tsi"]

    written = {path: path.stat().st_mtime_ns for path in (tmp_path / "runs").iterdir()}
    assert scorefield.reproduce(tmp_path, device="cpu") == rows
    assert {path: path.stat().st_mtime_ns for path in (tmp_path / "runs").iterdir()} == written
    with pytest.raises(InputError, match="other settings"):
        scorefield.reproduce(tmp_path, unet=True)
    with pytest.raises(InputError, match="other files"):
        scorefield.reproduce(tmp_path / "runs")


def test_a_trial_goes_on_from_its_checkpoint(tmp_path, monkeypatch):
    plan = Plan(**TINY_PLAN | {"effort": 0.02})
    trial, advance, updates = plan.compared(2, "cvsi"), Training.advance, []
    whole = runs.Runs(plan, tmp_path / "whole", CPU).trial(trial)

    def stop_once(training):
        updates.append(advance(training))
        if len(updates) == 30:
            raise KeyboardInterrupt

    monkeypatch.setattr(Training, "advance", stop_once)
    monkeypatch.setattr("scorefield.runs.driver._SECONDS_BETWEEN_CHECKPOINTS", (0, 0))
    with pytest.raises(KeyboardInterrupt):
        runs.Runs(plan, tmp_path / "broken", CPU).trial(trial)
    resumed = runs.Runs(plan, tmp_path / "broken", CPU).trial(trial)
    assert (resumed.ess, resumed.snapshots, len(updates)) == (whole.ess, whole.snapshots, plan.updates(trial) + 1)
    assert [path.suffix for path in (tmp_path / "broken").iterdir()] == [".json"]
