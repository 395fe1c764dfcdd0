"""The work behind `wideqnn forecast` and `wideqnn diagnose`."""

import shlex
import sys
from pathlib import Path

from wideqnn._cli.forecast import Outcome, Problem, pose, run_forecast, summary
from wideqnn._cli.options import Request
from wideqnn._cli.request import open_request, print_json, print_lines, print_notes
from wideqnn._diagnosis.diagnose import diagnose
from wideqnn._diagnosis.findings import Diagnosis
from wideqnn._errors import InputError, UntrainableError
from wideqnn._models.copies import Copies
from wideqnn._models.network import Network
from wideqnn._progress import show_progress


def assess(request: Request, diagnosing: bool, as_json: bool, page: Path | None) -> None:
    if page is not None and (
        page.suffix.lower() not in (".html", ".htm") or not page.parent.is_dir()
    ):
        raise InputError(
            f"--report needs a name that ends in .html, in a folder that exists, not {page}."
        )
    train, test, network, description = open_request(request)
    with show_progress():
        try:
            outcome = run_forecast(network, train, test, request.seed, request.rescale)
        except UntrainableError:
            if not diagnosing or page:
                raise
            problem, rows = (
                pose(network, train, test, request.rescale),
                {"train_rows": len(train.y), "test_rows": len(test.y)},
            )
            _print_diagnosis(
                description | rows | {"qubits": network.num_qubits},
                _diagnose(network, problem, 1.0, request.seed),
                as_json,
            )
            return
        report = description | outcome.report
        if diagnosing or page:
            diagnosis = _diagnose(
                outcome.forecast.network,
                outcome.problem,
                report["input_scale"],
                request.seed,
                outcome,
            )
        if diagnosing:
            _print_diagnosis(report, diagnosis, as_json)
        elif as_json:
            print_json(report)
            print_notes([] if report["trusted"] else [report["verdict"]])
        else:
            print_lines(summary(report))
        if page:
            from wideqnn._report.page import write_page

            command = shlex.join(["wideqnn", *sys.argv[1:]])
            write_page(
                page, report, summary(report), diagnosis, outcome.forecast, outcome.trial, command
            )
            print_notes([f"Wrote {page}."])


def _diagnose(
    network: Network, problem: Problem, scale: float, seed: int, outcome: Outcome | None = None
) -> Diagnosis:
    """Of the network as the forecast uses it. The verdict is the forecast's own, from all the rows."""
    model = Copies(network, problem.targets.shape[1]) if network.num_outputs == 1 else network
    verdict = None if outcome is None else outcome.trial.verdict_on(outcome.forecast)
    return diagnose(model, scale * problem.X, problem.targets, seed=seed, _verdict=verdict)


def _print_diagnosis(report: dict[str, object], diagnosis: Diagnosis, as_json: bool) -> None:
    if as_json:
        print_json(report | {"findings": [check._asdict() for check in diagnosis.checks]})
    else:
        print_lines(diagnosis._rows())
