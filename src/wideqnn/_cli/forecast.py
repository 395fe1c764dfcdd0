"""The work behind `wideqnn forecast` and `wideqnn diagnose`."""

import shlex
import sys
from pathlib import Path
from typing import Any

from wideqnn._assessment.assess import assess
from wideqnn._assessment.result import Assessment
from wideqnn._cli.options import Request
from wideqnn._cli.request import Loaded, open_request, print_json, print_lines, print_notes
from wideqnn._cli.training_options import Training
from wideqnn._data.preparation import prepare
from wideqnn._diagnosis.diagnose import diagnose
from wideqnn._diagnosis.findings import Diagnosis, table_rows
from wideqnn._errors import InputError, UntrainableError
from wideqnn._progress import show_progress
from wideqnn._recipe.problem import LearningProblem
from wideqnn._report import summary


def assess_request(request: Request, loaded: Loaded, training: Training) -> Assessment:
    train, test, network, _ = loaded
    return assess(
        network,
        train.frame,
        train.y,
        test.frame,
        test.y,
        seed=request.seed,
        **_data_options(request, loaded),
        **dict(training.given().values()),
    )


def _data_options(request: Request, loaded: Loaded) -> dict[str, Any]:
    return {"task": loaded.train.task, "keep": loaded.train.keep, "rescale": request.rescale}


def print_forecast(
    request: Request, training: Training, as_json: bool, verbose: bool, page: Path | None
) -> None:
    _check_page_name(page)
    loaded = open_request(request)
    with show_progress():
        assessment = assess_request(request, loaded, training)
    facts = assessment.to_dict() | loaded.description
    if as_json:
        print_json(facts)
        print_notes(text for _, text in summary.warning_lines(facts))
    else:
        print_lines(summary.summary_lines(facts, verbose))
    _write_page(page, assessment, loaded)


def print_diagnosis(
    request: Request, training: Training, as_json: bool, verbose: bool, page: Path | None
) -> None:
    _check_page_name(page)
    loaded = open_request(request)
    with show_progress():
        try:
            assessment = assess_request(request, loaded, training)
        except UntrainableError:
            if page:
                raise
            _print_findings(*_untrainable(request, loaded), as_json, verbose=False)
            return
        diagnosis = assessment.diagnosis
    _print_findings(assessment.to_dict() | loaded.description, diagnosis, as_json, verbose)
    _write_page(page, assessment, loaded)


def _untrainable(request: Request, loaded: Loaded) -> tuple[summary.Facts, Diagnosis]:
    """No recipe exists for a network that no weight changes, but the findings say why."""
    train, test, network, description = loaded
    prepared = prepare(train.frame, train.y, network, **_data_options(request, loaded))
    problem = LearningProblem(network, prepared.train.X, prepared.train.targets)
    facts = {
        "classes": None,
        "features": network.num_inputs,
        "train_rows": len(train.y),
        "test_rows": len(test.y),
        "qubits": network.num_qubits,
    }
    diagnosis = diagnose(problem.model, problem.X, problem.targets, seed=request.seed)
    return facts | description, diagnosis


def _print_findings(
    facts: summary.Facts, diagnosis: Diagnosis, as_json: bool, verbose: bool
) -> None:
    if as_json:
        print_json(facts | {"findings": [check._asdict() for check in diagnosis.checks]})
        return
    print_lines(table_rows(diagnosis))
    print()
    print_lines([*summary.data_lines(facts), *(summary.expert_lines(facts) if verbose else ())])


def _check_page_name(page: Path | None) -> None:
    if page is not None and not (page.suffix.lower() in (".html", ".htm") and page.parent.is_dir()):
        raise InputError(
            f"--report needs a name that ends in .html, in a folder that exists, not {page}."
        )


def _write_page(page: Path | None, assessment: Assessment, loaded: Loaded) -> None:
    if page is not None:
        command = shlex.join(["wideqnn", *sys.argv[1:]])
        with show_progress():
            assessment.to_html(page, loaded.description | {"command": command})
        print_notes([f"Wrote {page}."])
