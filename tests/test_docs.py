import doctest
import inspect
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
import torch

import scorefield
from tests.theories import CRITICAL

ROOT = Path(__file__).parents[1]


def run_page(name):
    exec("".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / name).read_text(), re.DOTALL)), {})


CALLS = [name for name in scorefield.__all__ if inspect.isfunction(getattr(scorefield, name))]
SHOWN_WITH_ANOTHER = ("load_benchmark", "summarise_benchmark")


@pytest.mark.parametrize(
    "name", [*(name for name in CALLS if name not in SHOWN_WITH_ANOTHER), "Theory", "CustomTheory", "Model", "Proposal"]
)
def test_a_call_documents_itself_with_an_example_that_runs(name, model_file, ensemble_file, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for file in (model_file, ensemble_file):
        shutil.copy(file, tmp_path)
    public, names = (
        getattr(scorefield, name),
        {"scorefield": scorefield, "numpy": numpy, "torch": torch, "Path": Path, "theory": CRITICAL},
    )
    results = [doctest.DocTestRunner().run(each) for each in doctest.DocTestFinder().find(public, globs=names)]
    assert sum(each.attempted for each in results)
    assert not sum(each.failed for each in results)
    if name in CALLS:
        arguments = inspect.signature(public).parameters
        assert all(f"{each}:" in public.__doc__ or f"`{each}`" in public.__doc__ for each in arguments)
        assert "Raises:" in public.__doc__


def test_the_python_page_runs(monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    run_page("python.md")
    assert re.match(r"diffusion 0\.4\d+\(\d\d\)\nhmc 0\.4\d+\(\d\d\)\n1\.\d+\n", capsys.readouterr().out)


def test_the_page_of_ones_own_action_and_sampler_runs(monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    run_page("your-own.md")
    assert re.fullmatch(
        r"True\n0\.\d+\(\d\d\) 0\.\d+\(\d\d\)\n-?0\.\d+\(\d\d\)\nTrue 0\.\d+\n", capsys.readouterr().out
    )


def test_the_page_of_parts_runs(capsys):
    run_page("parts.md")
    assert capsys.readouterr().out == "2.0\n1.0\n"


def test_the_tutorial_runs_on_a_small_budget(monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    for line in re.findall(r"```sh\n(.*?)\n```", (ROOT / "docs" / "tutorial.md").read_text()):
        budget = ["--samples", "3000"] * ("scan" in line) + ["--updates", "200"] * ("both" in line)
        subprocess.run([sys.executable, "-m", "scorefield_service", *line.split()[1:], *budget], check=True)
    run_page("tutorial.md")
    assert re.fullmatch(r"ξ/L = 0\.\d+\(\d\d\)\n", capsys.readouterr().out)
    narrow = json.loads((tmp_path / "narrow" / "scan.json").read_text())
    assert [each["method"] for each in narrow["crossings"]] == ["hmc", "diffusion"]
    assert abs(narrow["z"]["8-16"]) < 4
