"""The work behind `wideqnn train`."""

from dataclasses import replace
from pathlib import Path

from wideqnn import estimators
from wideqnn._assessment.facts import Facts, fitted_facts
from wideqnn._cli.forecast import assess_request
from wideqnn._cli.options import Request
from wideqnn._cli.request import Loaded, open_request, print_json, print_lines, print_notes
from wideqnn._cli.training_options import Training
from wideqnn._errors import InputError
from wideqnn._estimators.base import Estimator
from wideqnn._progress import show_progress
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
    train, test, _, _ = loaded
    with show_progress():
        if kind == "network":
            estimator, promise = _train_network(request, loaded, training)
        else:
            estimator = _fit_other(request, loaded, training, kind)
            promise = {}
        estimator.table_places_ = train.places
        estimator.features_ = replace(estimator.features_, conventions=train.conventions)
        save(estimator, out)
        delivered = fitted_facts(estimator, train.frame, train.y, test.frame, test.y, promise)
    facts = promise | delivered | loaded.description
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
    assessment = assess_request(request, loaded, training)
    promise = assessment.to_dict() | {f"promised_{assessment.metric}": assessment.score}
    return assessment.estimator, promise


def _fit_other(request: Request, loaded: Loaded, training: Training, kind: str) -> Estimator:
    has_circuit = kind != "mixture" or request.circuit or request.qubits or request.layers
    if (request.memory or request.tolerance) and not has_circuit:
        option = "--memory" if request.memory else "--tolerance"
        raise InputError(f"{option} needs --circuit, --qubits or --layers for a mixture.")
    train = loaded.train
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
    return estimator.fit(train.frame, train.y)
