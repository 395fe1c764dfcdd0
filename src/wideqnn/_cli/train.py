"""The work behind `wideqnn train`."""

import copy
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from wideqnn import estimators
from wideqnn._assessment.comparison import Comparison, Facts, check_test_targets
from wideqnn._assessment.evaluation import of_test_rows
from wideqnn._assessment.facts import data_facts
from wideqnn._assessment.result import Assessment
from wideqnn._cli.forecast import evaluate_request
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
from wideqnn._data.holdout import Holdout, Labelled
from wideqnn._errors import DataWarning, InputError
from wideqnn._estimators.base import Estimator
from wideqnn._report import summary
from wideqnn._storage.archive import is_model, save

_FAMILIES = {"infinite": "InfiniteWidth", "mixture": "Mixture"}


def train_and_save(
    request: Request, training: Training, kind: str, out: Path, as_json: bool
) -> None:
    if (out.exists() and not is_model(out)) or not out.parent.is_dir():
        raise InputError(
            f"Cannot save to {out}: --out needs a name in a folder that exists, and replaces no "
            "file but an earlier model."
        )
    loaded = open_request(request)
    with showing_work():
        if kind == "network":
            estimator, facts = _train_network(request, loaded, training)
        else:
            estimator, facts = _fit_other(request, loaded, training, kind)
    estimator.table_places_ = loaded.table.places
    estimator.features_ = replace(estimator.features_, conventions=loaded.table.conventions)
    save(estimator, out)
    facts = with_names(facts, request, loaded.table)
    facts |= {"model": kind, "out": str(out), "seed": request.seed}
    if estimator.circuit is None:
        facts |= {"circuit": "amplitude experts", "layers": None}
    if as_json:
        print_json(facts)
        print_notes(text for _, text in summary.warning_lines(facts))
    else:
        print_lines(summary.delivery_lines(facts, type(estimator).__name__))


def _train_network(request: Request, loaded: Loaded, training: Training) -> tuple[Estimator, Facts]:
    """The network that `wideqnn forecast` answers for, and what that command says."""
    evaluation = evaluate_request(request, loaded, training)
    assessment = Assessment(evaluation, is_own_circuit=request.circuit is not None)
    facts = assessment.to_dict() | {f"promised_{assessment.metric}": assessment.score}
    if not request.folds:  # With folds, the saved model has seen every row.
        facts |= _test_facts(evaluation.comparison, [assessment.estimator], loaded.holdout)
    return assessment.estimator, facts


def _fit_other(
    request: Request, loaded: Loaded, training: Training, kind: str
) -> tuple[Estimator, Facts]:
    template = _other_model(request, loaded, training, kind)
    holdout = loaded.holdout
    check_test_targets(holdout)
    final = _fitted(template, holdout.final)
    tested = [final]
    if len(holdout.pairs) == 1:
        X = holdout.pairs[0][1].X
        features = final.features_
        print_notes(of_test_rows(features.notes_on_range(X) + features.notes_on_cells(X)))
    else:
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            tested = [_fitted(template, train) for train, _ in holdout.pairs]
    if template.circuit is None:
        network = final.model_.network  # A mixture builds its own experts.
    else:
        network = final.circuit = loaded.network(final.features_.num_inputs)
    facts = data_facts(holdout, final.features_) | {"qubits": network.num_qubits}
    return final, facts | _test_facts(Comparison(holdout, tested), tested, holdout)


def _fitted(template: Estimator, rows: Labelled) -> Any:
    splitter = rows.relations.splitter
    groups = None if splitter.kind == "random" else splitter.units
    return copy.copy(template).fit(rows.X, rows.y, groups=groups, order=splitter.times)


def _test_facts(comparison: Comparison, tested: list[Estimator], holdout: Holdout) -> Facts:
    """The scores of one fitted estimator for each set of test rows."""
    pairs = zip(tested, holdout.pairs, strict=True)
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # They were printed.
        outputs = [estimator.outputs(test.X)[None] for estimator, (_, test) in pairs]
    return comparison.facts(tested, outputs)


def _other_model(request: Request, loaded: Loaded, training: Training, kind: str) -> Estimator:
    has_circuit = kind != "mixture" or request.circuit or request.qubits or request.layers
    if (request.memory or request.tolerance) and not has_circuit:
        option = "--memory" if request.memory else "--tolerance"
        raise InputError(f"{option} needs --circuit, --qubits or --layers for a mixture.")
    train = loaded.table
    role = "Classifier" if train.task == "classification" else "Regressor"
    estimator = getattr(estimators, _FAMILIES[kind] + role)(
        loaded.network if has_circuit else None,
        rescale=request.rescale,
        keep=train.keep,
        random_state=request.seed,
        device=str(request.device),
    )
    for option, (name, value) in training.given().items():
        if name not in estimator.get_params() or name == "optimizer":
            raise InputError(
                f"{option} does not apply to {train.task} with --model {kind}. Leave it out."
            )
        estimator.set_params(**{name: value})
    return estimator
