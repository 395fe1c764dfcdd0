"""One self-contained HTML page for an assessment."""

import platform
from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, PackageLoader

from wideqnn import __version__
from wideqnn._diagnosis.findings import Diagnosis, table_rows
from wideqnn._errors import InputError
from wideqnn._files import atomic_write
from wideqnn._recipe.answer import Answer
from wideqnn._recipe.recipe import Recipe
from wideqnn._report import summary
from wideqnn._report.figures import draw_figures
from wideqnn._theory.bounds import Bounds, bounds

_BOUND_ROWS = 2  # The bounds grow with the rows, so the fewest show them at their best.
_MOST_CLASSES = 30  # for a confusion matrix that can be read
_LONGEST_NAME = 12  # of a class, on an axis
_PACKAGES = ("numpy", "scipy", "numba", "scikit-learn")


def write_page(
    path: Path, facts: summary.Facts, diagnosis: Diagnosis, recipe: Recipe, answer: Answer
) -> None:
    *headlines, (_, uncertainty) = summary.answer_lines(facts)
    versions = [f"Python {platform.python_version()}", f"wideqnn {__version__}"]
    versions += [f"{name} {version(name)}" for name in _PACKAGES]
    classes = [str(label) for label in facts["classes"] or ()]
    plotted_names = _plotted_names(classes)
    findings = [row for row in table_rows(diagnosis) if row[1] != "forecast"]
    environment = Environment(loader=PackageLoader("wideqnn._report", ""), autoescape=True)
    text = environment.get_template("page.html").render(
        facts=facts,
        warnings=[text for _, text in summary.warning_lines(facts)],
        headlines=[f"{heading} {text}".strip() for heading, text in headlines],
        uncertainty=uncertainty,
        as_written=[text for _, text in summary.as_written_lines(facts)],
        measures=[summary.MEASURE_NAMES[key] for key in summary.shown_measures(facts)],
        scores=_scores(facts),
        comparison=summary.comparison_text(facts),
        forecast=summary.forecast_text(facts),
        setup=[
            *summary.data_lines(facts),
            *summary.split_lines(facts),
            *summary.training_lines(facts),
        ],
        by_class=summary.by_class_text(facts) if classes else "",
        has_confusion=0 < len(classes) <= _MOST_CLASSES,
        faults=[(name, text) for status, name, text in findings if status == "FAULT"],
        passed=[(name, text) for status, name, text in findings if status != "FAULT"],
        figures=draw_figures(recipe, answer, plotted_names),
        class_key=[]
        if plotted_names == classes
        else list(zip(plotted_names, classes, strict=True)),
        expert=list(summary.expert_lines(facts)),
        theory=_theory(recipe),
        versions=", ".join(versions),
    )
    with atomic_write(path) as file:
        file.write(text.encode(errors="replace"))


def _scores(facts: summary.Facts) -> list[tuple[str, list[float]]]:
    """The circuit's measures, and then the baselines', best first."""
    measures = summary.shown_measures(facts)
    baselines = [
        (words, [facts[f"{name}_{key}"] for key in measures])
        for name, words in summary.baseline_names(facts).items()
    ]
    ours = ("this circuit", [summary.score_of(facts, key) for key in measures])
    return [ours, *sorted(baselines, key=lambda item: -item[1][0])]


def _plotted_names(classes: list[str]) -> list[str]:
    """The classes' names if a plot has the room and the letters for them, and else numbers."""
    if all(
        len(name) <= _LONGEST_NAME and name.isascii() and name.isprintable() for name in classes
    ):
        return classes
    return [f"#{number}" for number in range(1, len(classes) + 1)]


def _theory(recipe: Recipe) -> Bounds | None:
    """The theorems' bounds, if they cover this circuit."""
    if not recipe.has_forecast:
        return None
    part = recipe.problem.take(recipe.problem.some_rows(_BOUND_ROWS + 1))
    try:
        return bounds(recipe.problem.body, part.X[:-1], part.targets[:-1, 0], part.X[-1:])
    except InputError:
        return None
