import json
import math
import re
import signal
import subprocess
import sys

import numpy as np
import pytest

import scorefield
from benchmarks.processes import wait_until
from scorefield_service.cli.main import main
from tests.imports import draws

THEORY = "--shape 4x4 --kappa 0.2705 --lambda 0.022"


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run a command line in an empty folder, and give its exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["scorefield", *line.split()])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, *capsys.readouterr()

    return run


def test_train_sample_and_estimate(run):
    status, out, err = run(f"train {THEORY} --out m.safetensors --updates 100 --seed 1 --json")
    assert (status, json.loads(out)["updates"]) == (0, 100)
    assert err.startswith("training 1/100")

    status, out, _ = run("sample m.safetensors --samples 2000 --seed 1 --out e.h5 --json")
    assert (status, json.loads(out)["method"], len(json.loads(out)["observables"])) == (0, "diffusion", 9)
    assert run("estimate e.h5 --json")[:2] == (0, out)


def test_a_range_of_kappa_and_an_error_to_reach(run):
    lattice = "--shape 4x4 --lambda 0.022"
    assert "for κ from 0.26 to 0.28" in run(f"train {lattice} --kappa 0.26:0.28 --updates 300 --seed 1 --out m")[1]
    status, out, _ = run("sample m --kappa 0.27 --until binder-cumulant=1e-3 --until phi_squared=0.01 --seed 1")
    assert (status, "κ = 0.27," in out, "worth independent ones" in out) == (0, True, True)
    for line, cause in (
        ("sample m", "give a kappa in that range"),
        ("sample m --kappa 0.27 --until binder=1e-3", "give NAME=ERROR"),
        (f"train {lattice} --kappa 0,27 --out n", "kappa"),
        (f"train {lattice} --kappa 0.26: --out n", "kappa"),
    ):
        status, _, err = run(line)
        assert (status, cause in err) == (2, True), err


def test_the_papers_choices_reach_the_library(run, ensemble_file):
    method = f"--preset paper --target d-tsi --ensemble {ensemble_file} --set clip=False --set batch-size=16"
    recipe = json.loads(run(f"train {THEORY} {method} --updates 2 --out m.safetensors --json")[1])["recipe"]
    assert [recipe[name] for name in ("network", "target", "clip", "batch_size")] == ["unet", "d-tsi", False, 16]
    diagnostics = json.loads(run("sample m.safetensors --samples 20 --weights flow --steps 2 --json")[1])["diagnostics"]
    assert (diagnostics["weights"], diagnostics["steps"]) == ("flow", 2)
    status, _, err = run(f"run {THEORY} --set seed=1")
    assert (status, "--set seed=1: give NAME=VALUE" in err) == (2, True)


def test_schedules_and_solvers_reach_the_library(run):
    method = "--schedule cosine --set times=uniform --solver ddim --eta 0.5 --grid karras --steps 4"
    study = json.loads(run(f"run {THEORY} {method} --updates 2 --samples 20 --json")[1])
    assert [study["training"]["recipe"][name] for name in ("schedule", "times")] == ["cosine", "uniform"]
    drawn = [study["diffusion"]["diagnostics"][name] for name in ("weights", "schedule", "solver", "eta", "grid")]
    assert drawn == ["path", "cosine", "ddim", 0.5, "karras"]
    status, _, err = run(f"run {THEORY} --solver rk4 --weights path")
    assert (status, err) == (2, "Error: rk4 solves the ODE (flow weights), and not the SDE (path weights)\n")


def test_the_benchmark_resumes_and_summarises(run):
    assert run("benchmark --phase oracle --summary")[0] == 2
    assert run("benchmark --phase oracle --limit 1 --seed 1")[1].startswith("1 of 128 oracle cases")
    assert run("benchmark --phase oracle --limit 1")[0] == 2
    status, out, _ = run("benchmark --phase oracle --limit 2 --resume")
    assert (status, out) == run("benchmark --phase oracle --summary")[:2]
    assert len(json.loads(run("benchmark --phase oracle --summary --json")[1])["results"]) == 3


def test_the_free_energy_as_a_table(run):
    status, out, _ = run("free-energy --shape 4x4 --kappa 0 --lambda 0")
    assert status == 0
    assert re.search(rf"free_energy_density +{-math.log(math.pi) / 2:.8f}\(10\)", out)


def test_a_study_as_a_table_and_as_json(run, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    status, table, _ = run(f"run {THEORY} --samples 2000 --updates 50 --seed 1 --out study")
    assert status == 0
    assert re.search(r"abs_magnetization +1\.0\d+\(\d\d\) +1\.0\d+\(\d\d\) +[+-]\d\.\d", table)
    stored = json.loads((tmp_path / "study" / "study.json").read_text())
    assert stored.keys() >= {"training", "diffusion", "hmc", "z", "reliable", "problems"}
    assert len([file for file in (tmp_path / "study").glob("*.png") if file.read_bytes().startswith(b"\x89PNG")]) == 5
    assert json.loads(run(f"run {THEORY} --samples 2000 --updates 50 --seed 1 --json")[1])["z"] == stored["z"]


@pytest.mark.parametrize(("convention", "scale"), [("", 0.5**0.5), ("--convention albergo", 0.5)])
def test_a_colleagues_file_in_the_other_spelling_gives_our_numbers(run, tmp_path, convention, scale):
    spelled = f"--shape 4x4 --mass-squared -1 --g 2 {convention}"
    _, out, err = run(f"hmc {spelled} --samples 1000 --chains 1 --seed 1 --out e.h5")
    assert "κ = 0.25, λ = 0.125. Results are of φ" in err
    np.savez(tmp_path / "theirs", cfgs=scorefield.read_configurations(tmp_path / "e.h5")["field"] * scale)
    status, theirs, _ = run(f"estimate theirs.npz {spelled}")
    assert (status, theirs.partition(" magnetization")[2]) == (0, out.partition(" magnetization")[2])
    assert "read as (N, 4, 4), one chain" in theirs


def test_several_files_with_their_weights_in_files(run, tmp_path):
    fields, logs = draws(2000), np.random.default_rng(0).normal(0, 0.01, 2000)
    for name, rows in (("a", slice(1200)), ("b", slice(1000, None))):
        np.save(tmp_path / name, fields[rows])
        np.savetxt(tmp_path / f"{name}.logw", logs[rows])
    line = "estimate a.npy b.npy --weights a.logw --weights b.logw --shape 4x6 --kappa 0.22 --lambda 0"
    status, out, _ = run(line)
    assert status == 0
    assert "one chain with log-weights, without 200 configurations that were there twice" in out
    assert "must all differ" in run(f"{line} --csv b.logw --overwrite")[2]


def test_an_unreliable_result_says_so_and_exits_with_3(run):
    status, out, _ = run(f"hmc {THEORY} --samples 60 --seed 1")
    assert status == 3
    assert all(text in out for text in ("UNRELIABLE", "(unchecked)", "take more samples"))


@pytest.mark.parametrize("shape", ["3x4", "3X4", "3×4", "3,4"])
def test_shapes_as_people_type_them(run, shape):
    _, out, _ = run(f"hmc --shape {shape} --kappa 0.1 --lambda 0 --samples 1 --json")
    assert json.loads(out)["theory"] == {"shape": [3, 4], "kappa": 0.1, "lambda": 0}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("hmc --shape 4x4 --kappa 0.3 --lambda 0 --out e.h5", "kappa < 1/(2D)"),
        ("hmc --shape 4x --kappa 0.1 --lambda 0", "such as 16x16"),
        ("hmc --shape 4x4 --kappa nan --lambda 0", "kappa: Input should be a finite number"),
        (f"hmc {THEORY} --samples 0 --out e.h5", "samples"),
        (f"hmc {THEORY} --out .", "it is a folder"),
        (f"hmc {THEORY} --out notes.txt", "already exists"),
        (f"hmc {THEORY} --out notes.txt/e.h5", "notes.txt is not a folder"),
        (f"run {THEORY} --device cuda:99 --out study", "cuda:99 is not available"),
        (f"train {THEORY} --out m --updates 5 --max-seconds 5", "give one of them"),
        ("sample missing.safetensors", "cannot read missing.safetensors"),
        ("sample notes.txt --out e.h5", "not a scorefield model"),
        ("estimate notes.txt", "not a scorefield ensemble"),
        ("estimate notes.txt --csv notes.txt --overwrite", "must all differ"),
        ("estimate notes.txt --kappa 0.1 --lambda 0", "shape: Field required"),
        (f"hmc {THEORY} --term 5=0.1", "not bounded below"),
        (f"hmc {THEORY} --term 6", "such as 6=0.02"),
        (f"hmc {THEORY} --term 6=1 --term 6=2", "given twice"),
        (f"hmc {THEORY} --resume", "give `out` too"),
        (f"hmc {THEORY} --out notes.txt --resume", "notes.txt"),
        ("hmc --samples 10", "give the theory"),
        ("hmc --shape 4x4 --kappa 0.1 --g 1", "no mixture"),
        ("scan --sizes 4,8 --kappa 0.27 --lambda 0.022 --out scan", "such as 0.26:0.28"),
        ("scan --sizes 4,x --kappa 0.26:0.27 --lambda 0.022 --out scan", "sizes.1"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(run, tmp_path, line, cause):
    (tmp_path / "notes.txt").write_text("precious")
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def test_the_device_can_come_from_the_environment(run, monkeypatch):
    monkeypatch.setenv("SCOREFIELD_DEVICE", "cuda:99")
    assert "cuda:99" in run(f"hmc {THEORY}")[2]


def test_sigterm_removes_the_unfinished_file(start, tmp_path):
    command = start("hmc", *THEORY.split(), "--thinning", 100_000, "--out", tmp_path / "e.h5")
    command.expect("warm-up")
    command.process.terminate()
    assert command.process.wait(30) == 130
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_command_is_resumed_to_the_same_bits(start, run, tmp_path, stop):
    line = f"hmc {THEORY} --external-field 0.02 --samples 4000 --chains 1 --thinning 1"
    command = start(*line.split(), "--out", tmp_path / "resumed.h5")
    wait_until(lambda: len(list(tmp_path.rglob("*.segment"))) > 1)
    command.process.send_signal(stop)
    assert command.process.wait(30) in (130, -stop)
    status, out, err = run(f"{line} --out resumed.h5 --resume --json")
    assert (status, "warm-up" in err) == (0, False)
    assert run(f"{line} --out resumed.h5 --resume --json") == (0, out, "")
    run(f"{line} --out whole.h5 --seed {json.loads(out)['seed']}")
    assert np.array_equal(*map(scorefield.read_configurations, ("resumed.h5", "whole.h5")))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["resumed.h5", "whole.h5"]


def test_a_field_and_terms_reach_the_library(run):
    further = "--external-field -0.01 --term 6=0.02 --term 3=-1e-2"
    status, out, _ = run(f"hmc {THEORY} {further} --samples 2000 --seed 1")
    assert (status, out.splitlines()[0]) == (0, "4×4, κ = 0.2705, λ = 0.022, h = -0.01, c₃ = -0.01, c₆ = 0.02, seed 1")
    out = run(f"scan --sizes 2 --kappa 0.2:0.21 --lambda 0.1 {further} --samples 500 --json")[1]
    assert json.loads(out)["runs"][0]["theory"]["terms"] == {"3": -0.01, "6": 0.02}


def test_a_sigterm_whose_exception_is_dropped_still_stops_the_command(tmp_path):
    program = """
import contextlib, signal
from scorefield.samplers.markov import MarkovRun
from scorefield_service.cli.main import main
from tests.imports import draws

def advance(run, original=MarkovRun.advance):
    with contextlib.suppress(KeyboardInterrupt):
        signal.raise_signal(signal.SIGTERM)
    return original(run)

MarkovRun.advance = advance
main()
"""
    command = [sys.executable, "-c", program, "hmc", *THEORY.split(), "--out", tmp_path / "e.h5"]
    assert subprocess.run(command, capture_output=True, check=False).returncode == 130
    assert not list(tmp_path.iterdir())


def test_help_imports_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "scorefield_service", "run", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "--kappa" in process.stdout
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "scipy", "fastapi", "dbos", "sqlalchemy", "h5py"}
