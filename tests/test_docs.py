import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def run_page(name):
    exec("".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / name).read_text(), re.DOTALL)), {})


def test_the_python_page_runs(monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    run_page("python.md")
    assert re.match(r"diffusion 0\.4\d+\(\d\d\)\nhmc 0\.4\d+\(\d\d\)\n1\.\d+\n", capsys.readouterr().out)


def test_the_page_of_parts_runs(capsys):
    run_page("parts.md")
    assert capsys.readouterr().out == "2.0\n1.0\n"
