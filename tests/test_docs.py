"""The manual's Python examples run, each page from top to bottom, and its links resolve."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {"__name__": "example"})
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists()


EXPECTED = {
    "forecast_pennylane": r"would score (0\.9\d|1\.00)\. The limit should hold",
    "barren_plateau": r"e-1\d +True +-\d\d\.(.|\n)*local terms",
    "choose_circuit": r"Abedi et al\. +4 ",
    "hybrid_pytorch": r"Test accuracy (0\.9\d|1\.00)",
    "export_to_qiskit": r"Qiskit (\S+), wideqnn \1,",
}


@pytest.mark.parametrize(
    "path", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name
)
def test_example(path, capsys):
    runpy.run_path(str(path))
    assert re.search(EXPECTED[path.stem], capsys.readouterr().out)
