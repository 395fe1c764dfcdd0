"""The work behind `wideqnn forecast` and `wideqnn diagnose`."""

import shlex
import sys
from pathlib import Path

from wideqnn._assessment.evaluation import Evaluation, evaluate
from wideqnn._assessment.facts import data_facts
from wideqnn._assessment.result import Assessment
from wideqnn._checks import positive_number
from wideqnn._cli.options import Request
from wideqnn._cli.request import (
    Loaded,
    open_request,
    print_json,
    print_lines,
    print_notes,
    showing_work,
    with_names,
)
from wideqnn._cli.training_options import Training
from wideqnn._data.preparation import prepare
from wideqnn._diagnosis.diagnose import diagnose
from wideqnn._diagnosis.findings import Diagnosis, table_rows
from wideqnn._errors import InputError, UntrainableError
from wideqnn._recipe.answer import TIME_BUDGET
from wideqnn._recipe.problem import LearningProblem
from wideqnn._report import summary


def evaluate_request(request: Request, loaded: Loaded, training: Training) -> Evaluation:
    parameters = dict(training.given().values())
    return evaluate(
        loaded.holdout,
        positive_number(parameters.pop("time_budget", TIME_BUDGET), "time_budget"),
        circuit=loaded.network,
        keep=loaded.table.keep,
        rescale=request.rescale,
        random_state=request.seed,
        **parameters,
    )


def _assess(
    request: Request, loaded: Loaded, training: Training
) -> tuple[Assessment, summary.Facts]:
    evaluation = evaluate_request(request, loaded, training)
    assessment = Assessment(evaluation, is_own_circuit=request.circuit is not None)
    return assessment, with_names(assessment.to_dict(), request, loaded.table)


def print_forecast(
    request: Request, training: Training, as_json: bool, verbose: bool, page: Path | None
) -> None:
    _check_page_name(page)
    loaded = open_request(request)
    with showing_work():
        assessment, facts = _assess(request, loaded, training)
    if as_json:
        print_json(facts)
        print_notes(text for _, text in summary.warning_lines(facts))
    else:
        print_lines(summary.summary_lines(facts, verbose))
    _write_page(page, assessment, facts)


def print_diagnosis(
    request: Request, training: Training, as_json: bool, verbose: bool, page: Path | None
) -> None:
    _check_page_name(page)
    loaded = open_request(request)
    with showing_work():
        try:
            assessment, facts = _assess(request, loaded, training)
        except UntrainableError:
            if page:
                raise
            _print_findings(*_untrainable(request, loaded), as_json, verbose=False)
            return
        diagnosis = assessment.diagnosis
    _print_findings(facts, diagnosis, as_json, verbose)
    _write_page(page, assessment, facts)


def _untrainable(request: Request, loaded: Loaded) -> tuple[summary.Facts, Diagnosis]:
    """No recipe exists for a network that no weight changes, but the findings say why."""
    table, holdout, network = loaded
    X, y, relations = holdout.final
    prepared = prepare(X, y, network, task=table.task, rescale=request.rescale, splitting=relations)
    assert prepared.network is not None
    problem = LearningProblem(prepared.network, prepared.train.X, prepared.train.targets)
    facts = data_facts(holdout, prepared.features) | {"qubits": problem.body.num_qubits}
    diagnosis = diagnose(problem.model, problem.X, problem.targets, seed=request.seed)
    return with_names(facts, request, table), diagnosis


def _print_findings(
    facts: summary.Facts, diagnosis: Diagnosis, as_json: bool, verbose: bool
) -> None:
    if as_json:
        print_json(facts | {"findings": [check._asdict() for check in diagnosis.checks]})
        return
    print_lines(table_rows(diagnosis))
    print()
    details = summary.expert_lines(facts) if verbose else ()
    print_lines([*summary.data_lines(facts), *summary.split_lines(facts), *details])


def _check_page_name(page: Path | None) -> None:
    if page is not None and not (page.suffix.lower() in (".html", ".htm") and page.parent.is_dir()):
        raise InputError(
            f"--report needs a name that ends in .html, in a folder that exists, not {page}."
        )


def _write_page(page: Path | None, assessment: Assessment, facts: summary.Facts) -> None:
    if page is not None:
        command = shlex.join(["wideqnn", *sys.argv[1:]])
        with showing_work():
            assessment.to_html(page, facts | {"command": command})
        print_notes([f"Wrote {page}."])
