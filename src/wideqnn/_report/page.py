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
_PACKAGES = ("numpy", "scipy", "numba", "scikit-learn")


def write_page(
    path: Path, facts: summary.Facts, diagnosis: Diagnosis, recipe: Recipe, answer: Answer
) -> None:
    (heading, headline), (_, uncertainty) = summary.answer_lines(facts)
    versions = [f"Python {platform.python_version()}", f"wideqnn {__version__}"]
    versions += [f"{name} {version(name)}" for name in _PACKAGES]
    environment = Environment(loader=PackageLoader("wideqnn._report", ""), autoescape=True)
    text = environment.get_template("page.html").render(
        facts=facts,
        warnings=[text for _, text in summary.warning_lines(facts)],
        headline=f"{heading} {headline}",
        uncertainty=uncertainty,
        summary=[
            *summary.baseline_lines(facts),
            ("Forecast", summary.forecast_text(facts)),
            *summary.data_lines(facts),
            *summary.training_lines(facts),
        ],
        has_confusion=0 < len(facts["classes"] or ()) <= _MOST_CLASSES,
        findings=table_rows(diagnosis),
        figures=draw_figures(recipe, answer),
        expert=list(summary.expert_lines(facts)),
        theory=_bounds(recipe),
        versions=", ".join(versions),
    )
    with atomic_write(path) as file:
        file.write(text.encode(errors="replace"))


def _bounds(recipe: Recipe) -> Bounds | str:
    """The theorems' bounds, or why there are none."""
    if not recipe.has_forecast:
        return "The bounds need exact kernels, which are out of easy reach for this circuit."
    _, X, targets, _ = recipe.problem.take(recipe.problem.some_rows(_BOUND_ROWS + 1))
    try:
        return bounds(recipe.problem.body, X[:-1], targets[:-1, 0], X[-1:])
    except InputError as error:
        return str(error)
