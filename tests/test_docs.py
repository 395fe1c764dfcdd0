"""The manual's examples run, its links resolve, and it names all that is public."""

import ast
import inspect
import re
import runpy
from functools import reduce
from importlib import import_module
from pathlib import Path

import pytest
from typer.main import get_command

import wideqnn as wq
from wideqnn._cli.app import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)


def read(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def examples(text):
    return "\n".join(code for language, code in BLOCK.findall(text) if language == "python")


def spans(text):
    return re.findall(r"`([^`]+)`", text)


def words_in_code(text):
    return set(re.findall(r"\w+", " ".join(spans(text))))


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


def public_names():
    """Each name with its object, and the word that marks its entry in the reference."""
    for name in wq.__all__:
        if not inspect.ismodule(found := getattr(wq, name)):
            yield name, found, name
    for part in ("circuits", "estimators", "plots", "torch", "jax"):
        module = import_module(f"wideqnn.{part}")
        for name in module.__all__:
            yield name, getattr(module, name), module.__name__


def entry(mark):
    """The reference's section whose heading has this mark, or else the table rows that it starts."""
    text = BLOCK.sub("", read("reference.md"))
    for section in re.split(r"^(?=#+ )", text, flags=re.M):
        if mark in spans(section.partition("\n")[0]):
            return section
    return "\n".join(re.findall(rf"^\|[^|\n]*`{re.escape(mark)}[`(].*", text, re.M))


def members(cls):
    """Methods, properties, fields and attributes, less those that a public base class has."""
    own = [base for base in cls.__mro__ if base.__module__.startswith("wideqnn")]
    names = set()
    for base in own:
        names |= {*vars(base), *inspect.get_annotations(base)}
        names |= {
            node.attr
            for node in ast.walk(ast.parse(inspect.getsource(base)))
            if isinstance(node, ast.Attribute)
            and isinstance(node.ctx, ast.Store)
            and ast.unparse(node.value) == "self"
        }
    for base in own[1:]:
        if base.__name__ in wq.__all__:
            names -= members(base)
    # scikit-learn adds set_score_request and the like to each subclass.
    return {name for name in names if not re.fullmatch(r"_.*|set_\w+_request", name)}


def arguments(function):
    return {
        name
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        and not re.fullmatch(r"_.*|self", name)
    }


def described_by(found):
    """The words that an entry must have."""
    if not inspect.isclass(found):
        return arguments(found)
    names = members(found)
    methods = [vars(found).get("__call__"), *(getattr(found, name, None) for name in names)]
    if found not in (wq.Expression, wq.Gaussian, wq.LightCones):  # only the library makes these
        methods.append(found.__init__)
    return names.union(*(arguments(method) for method in methods if is_ours(method)))


def is_ours(method):
    return inspect.isroutine(method) and getattr(method, "__module__", "").startswith("wideqnn")


def test_the_reference_has_every_public_name_member_and_argument():
    missing = {
        name: sorted(({name} | described_by(found)) - words_in_code(entry(mark)))
        for name, found, mark in public_names()
    }
    assert {name: words for name, words in missing.items() if words} == {}


def test_every_public_name_is_in_an_example_of_the_reference():
    used = {
        ast.unparse(node)
        for node in ast.walk(ast.parse(examples(read("reference.md"))))
        if isinstance(node, ast.Attribute | ast.Name)
    }
    for name, _, mark in public_names():
        part = mark.removeprefix("wideqnn.")
        forms = {f"wq.{name}"} if mark == name else {name, f"{part}.{name}", f"wq.{part}.{name}"}
        assert forms & used, name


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
