"""The manual's examples run, its links resolve, and it names all that is public."""

import re
import runpy
import shlex
from functools import reduce
from io import StringIO
from pathlib import Path

import pandas as pd
import pytest
from typer.main import get_command
from typer.testing import CliRunner

import wideqnn as wq
from tests.helpers.folders import ROOT
from tests.helpers.public_names import OBJECTS
from wideqnn._cli.app import app

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"```(\S*)\n(.*?)```", re.DOTALL)


def read(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def examples(text):
    return "\n".join(code for language, code in BLOCK.findall(text) if language == "python")


def spans(text):
    return re.findall(r"`([^`]+)`", text)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text(encoding="utf-8")), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    exec(examples(text), {"__name__": "example"})
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", text)):
        target = page.parent / link if link else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_tutorials_commands_lead_to_a_report_and_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = BLOCK.findall(read("tutorial.md"))
    table, circuit, *_ = (code for language, code in blocks if language == "python")
    (commands,) = (code for language, code in blocks if language == "sh")
    exec(table, {})
    Path("my_circuit.py").write_text(circuit, encoding="utf-8")
    for command in commands.splitlines():
        result = CliRunner().invoke(app, shlex.split(command)[1:])
        assert result.exit_code == 0, result.output
    assert "Test accuracy" in Path("report.html").read_text(encoding="utf-8")
    predicted = pd.read_csv(StringIO(result.stdout))["prediction"]
    assert (predicted == pd.read_csv("fruit.csv")["state"]).mean() > 0.9


def test_the_reference_lists_every_public_name_once():
    listed = re.findall(r"^ +(wideqnn\.\S+)$", read("reference.md"), re.M)
    assert sorted(listed) == sorted(OBJECTS)


def test_every_command_and_option_is_documented():
    root, text = get_command(app), read("command-line.md")
    options = {
        flag
        for command in (root, *root.commands.values())
        for parameter in command.params
        for flag in (*parameter.opts, *parameter.secondary_opts)
        if flag.startswith("--")
    }
    assert "--no-header" in options
    assert options - set(re.findall(r"--[\w-]+", text)) == set()
    assert [name for name in root.commands if f"wideqnn {name}" not in text] == []


def test_the_functions_and_tests_named_for_the_papers_exist():
    rows = [line.split("|")[1:-1] for line in read("papers.md").splitlines() if ".py::" in line]
    assert rows
    for _, _, functions, tests in rows:
        assert spans(functions)
        for name in spans(functions):
            reduce(getattr, name.split("."), wq)
        for path, name in (test.split("::") for test in spans(tests)):
            assert f"\ndef {name}(" in (ROOT / "tests" / path).read_text(encoding="utf-8"), name


EXPECTED = {
    # Two features as amplitudes keep only their direction, which cannot part the moons.
    "published_models": r"(\w+ +(0\.[89]\d|1\.00)\n|(circuit_centric|tree_tensor) +0\.7\d\n){7}",
    "forecast_pennylane": r"would score (0\.9\d|1\.00)\. The forecast should hold",
    "barren_plateau": r"e-1\d +True +-\d\d\.(.|\n)*local terms",
    "choose_circuit": r"Abedi et al\. +4 +0\.0",
    "hybrid_pytorch": r"Test accuracy (0\.9\d|1\.00)",
    "export_to_qiskit": r"Qiskit (\S+), wideqnn \1,",
}


@pytest.mark.parametrize(
    "path", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name
)
def test_example(path, capsys):
    runpy.run_path(str(path), run_name="__main__")
    assert re.search(EXPECTED[path.stem], capsys.readouterr().out)
