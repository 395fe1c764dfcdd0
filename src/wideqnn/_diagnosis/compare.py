"""Candidate circuits, ranked by what training them would give."""

import math
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from wideqnn import _progress
from wideqnn._data.preparation import CircuitLike, prepare, warn_of
from wideqnn._data.targets import Classes, Task
from wideqnn._errors import InputError, TooCostlyError, prefixed
from wideqnn._recipe.candidates import open_choices
from wideqnn._recipe.method import Method, final_time
from wideqnn._recipe.problem import LearningProblem
from wideqnn._recipe.recipe import choose_recipe
from wideqnn._recipe.validation import comparable_error

if TYPE_CHECKING:
    import pandas as pd


def compare(
    candidates: Mapping[str, CircuitLike],
    X: ArrayLike,
    y: ArrayLike,
    *,
    task: Task | None = None,
    tune: bool = True,
    rescale: bool = True,
    keep: Collection[str | int] = (),
) -> "pd.DataFrame":
    """Rank circuits on one data set by one trained network's validated error, best first.

    Each gets the recipe that `wq.assess` and the QNN estimators would give it. The error is the
    forecast's or that of real training, whichever judged. For classes it is that of the outputs
    turned into probabilities, so that circuits with different losses can be compared.

    Parameters
    ----------
    candidates : dict
        By name, a `Circuit`, a `Network`, or a function of the number of inputs that returns one.
    X : array_like or DataFrame of shape (n, features)
        The rows.
    y : array_like of shape (n,) or (n, targets)
        Their labels or quantities.
    task : {"classification", "regression"}, optional
        By default text, two values or a few whole numbers are classes.
    tune : bool
        Whether each circuit gets its own input scale. If not, X is used as it is.
    rescale : bool
        Whether to standardise X. Switching it off has the same effect as `tune=False`.
    keep : collection of str
        Columns of a DataFrame to use even if they look like identifiers.

    Returns
    -------
    DataFrame
        By name: `rank`, `error` as a share of the targets' variance, `input_scale`, `best_time`,
        `trusted` (whether the limit holds, so that the forecast gave the error), `qubits`, `weights`
        and `note`. A circuit that is too costly comes last, with the reason.

    Examples
    --------
    >>> import numpy as np, wideqnn as wq
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> rings = {f"{layers} layers": wq.circuits.brickwork(200, layers, 2) for layers in (1, 3)}
    >>> wq.compare(rings, X, X[:, 0] * X[:, 1] > 0).index[0]
    '3 layers'
    """
    import pandas as pd

    if not isinstance(candidates, Mapping) or not candidates:
        raise InputError('compare needs a dict of networks by name, such as {"ring": net}.')
    rescale = rescale and tune
    warn_of(prepare(X, y, task=task, rescale=rescale, keep=keep).train.notes)
    rows = {}
    with _progress.task("Comparing") as report:
        for name, circuit in candidates.items():
            try:
                prepared = prepare(X, y, circuit, task=task, rescale=rescale, keep=keep)
                assert prepared.network is not None
                problem = LearningProblem(
                    prepared.network,
                    prepared.train.X,
                    prepared.train.targets,
                    splitter=prepared.relations.splitter,
                    has_classes=isinstance(prepared.target, Classes),
                )
                rows[name] = _judged(problem.in_canonical_order(), rescale)
            except InputError as error:
                raise prefixed(error, f"{name}: ") from None
            report(len(rows) / len(candidates))
    table = pd.DataFrame.from_dict(rows, orient="index").sort_values("error", kind="stable")
    table.insert(0, "rank", np.arange(1, len(table) + 1))
    return table


def _judged(problem: LearningProblem, rescale: bool) -> dict[str, Any]:
    if not problem.targets.var(axis=0).any():
        raise InputError("y has only one class or value, so there is nothing to learn.")
    sizes = {"qubits": problem.body.num_qubits, "weights": problem.network.num_weights}
    try:
        choices = open_choices(problem, None, select_features=True, rescale=rescale)
        recipe = choose_recipe(problem, Method(), choices)
    except TooCostlyError as error:
        unknown = dict.fromkeys(("error", "input_scale", "best_time"), math.nan)
        return {**unknown, "trusted": False, **sizes, "note": str(error)}
    notes = [] if recipe.input_map is None else [f"The features are {recipe.input_map.effect}."]
    if recipe.input_shift:
        notes.append(f"The inputs are shifted by {recipe.input_shift:.3g}.")
    if recipe.candidate.uses_cross_entropy:
        notes.append("The loss is the logistic one.")
    trusted = recipe.verdict is not None and recipe.verdict.trusted
    if recipe.chosen_by == "training":
        notes.append("The error is that of real training.")
    elif recipe.verdict is not None:
        notes += recipe.verdict.reasons
    assert recipe.held_out is not None
    return {
        "error": comparable_error(recipe.held_out, problem),
        "input_scale": recipe.input_scale,
        "best_time": final_time(recipe.optimizer),
        "trusted": trusted,
        **sizes,
        "note": " ".join(notes),
    }
