"""The work behind `wideqnn train`."""

from pathlib import Path

from wideqnn import estimators
from wideqnn._cli.options import Request
from wideqnn._cli.request import open_request, print_json, print_lines
from wideqnn._errors import InputError
from wideqnn._progress import show_progress
from wideqnn._storage.archive import is_model, save

_FAMILIES = {"network": "QNN", "infinite": "InfiniteWidth", "mixture": "Mixture"}


def train_and_save(request: Request, kind: str, out: Path, as_json: bool) -> None:
    if (out.exists() and not is_model(out)) or not out.parent.is_dir():
        raise InputError(
            f"--out needs a new name, or an old model's, in a folder that exists; {out} is not."
        )
    train, test, network, description = open_request(request)
    classify = train.task == "classification"
    own_expert = kind == "mixture" and not (request.circuit or request.qubits or request.layers)
    if own_expert and request.memory:
        raise InputError("--memory needs --circuit, --qubits or --layers for a mixture.")
    family = getattr(estimators, _FAMILIES[kind] + ("Classifier" if classify else "Regressor"))
    estimator = family(
        None if own_expert else network,
        rescale=request.rescale,
        keep=train.keep,
        random_state=request.seed,
        device=str(request.device),
    )
    with show_progress():
        score = estimator.fit(train.frame, train.y).score(test.frame, test.y)
    estimator.table_places_ = train.places
    save(estimator, out)
    metric, name = ("accuracy", "accuracy") if classify else ("r2", "R²")
    if own_expert:
        network, description = (
            estimator.model_.network,
            description | {"circuit": "amplitude experts", "layers": None},
        )
    if as_json:
        sizes = {"train_rows": len(train.y), "test_rows": len(test.y), "qubits": network.num_qubits}
        print_json(
            description
            | sizes
            | {"model": kind, f"test_{metric}": score, "out": str(out), "seed": request.seed}
        )
        return
    print_lines(
        [
            ("Data", f"{request.data}: {len(train.y):,} training and {len(test.y):,} test rows"),
            ("Target", f"{train.target}, by {train.task}"),
            (
                "Model",
                f"{family.__name__}: {description['circuit']}, {network.num_qubits:,} qubits",
            ),
            (f"Test {name}", f"{score:.3f}"),
            ("Saved to", str(out)),
        ]
    )
