import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_python_page_runs(monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    exec("".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)), {})
    assert re.match(r"diffusion 0\.4\d+\(\d\d\)\nhmc 0\.4\d+\(\d\d\)\n1\.\d+\n", capsys.readouterr().out)
