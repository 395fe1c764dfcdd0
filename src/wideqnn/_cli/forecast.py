"""The work behind `wideqnn forecast`."""

import math
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Array, Floats
from wideqnn._data.dataset import Dataset
from wideqnn._data.labels import plain_labels
from wideqnn._data.preparation import prepare
from wideqnn._data.targets import Classes
from wideqnn._diagnosis.trial import Trial, run_trial
from wideqnn._forecast.forecast import Forecast
from wideqnn._forecast.scores import expected_accuracy, expected_r2
from wideqnn._forecast.tuning import best_scale, forecast_at
from wideqnn._models.copies import Copies
from wideqnn._models.network import Network
from wideqnn._training.schedules import describe_rate

_MOST_BASELINE_ROWS = 10_000  # a support vector machine takes n² time or more


class Problem(NamedTuple):
    """Standardised rows, the labels as numbers, and the columns that the network is to fit."""

    X: Floats
    y: Array
    targets: Floats
    X_test: Floats
    y_test: Array
    classes: Array | None


def pose(network: Network, train: Dataset, test: Dataset, rescale: bool) -> Problem:
    prepared = prepare(
        train.frame, train.y, network, task=train.task, rescale=rescale, keep=train.keep
    )
    test_rows = prepared.rows(test.frame, test.y)
    classes = prepared.target.labels if isinstance(prepared.target, Classes) else None
    return Problem(*prepared.train[:3], test_rows.X, test_rows.y, classes)


class Outcome(NamedTuple):
    """The report as plain values, and what stands behind it."""

    report: dict[str, Any]
    problem: Problem
    forecast: Forecast
    trial: Trial


def run_forecast(
    network: Network, train: Dataset, test: Dataset, seed: int, rescale: bool
) -> Outcome:
    """Test rows enter only the scores."""
    X, y, targets, X_test, y_test, labels = problem = pose(network, train, test, rescale)
    scale = best_scale(network, X, targets, seed) if rescale else 1.0
    forecast = forecast_at(network, scale * X, targets, seed)
    rate = forecast.max_learning_rate / 2  # the largest at which no direction overshoots
    steps = max(math.ceil(forecast.best_time / rate), 1)
    prediction = forecast.predict(scale * X_test, steps=steps, learning_rate=rate)
    model = forecast.model
    if labels is not None:
        metric, scores = (
            "accuracy",
            expected_accuracy(prediction, y_test, isinstance(model, Copies)),
        )
    else:
        metric, scores = "r2", expected_r2(prediction, y_test[:, None])
    some = np.sort(np.random.default_rng(seed).permutation(len(X))[:_MOST_BASELINE_ROWS])
    linear, rbf = (
        baseline.fit(X[some], y[some]).score(X_test, y_test)
        for baseline in _baselines(labels is not None)
    )
    cones, trial = network.light_cones(), run_trial(forecast.network, scale * X, targets, seed)
    verdict = trial.verdict_on(forecast)
    report = {
        "task": "classification" if labels is not None else "regression",
        "target": train.target,
        "classes": None if labels is None else plain_labels(labels),
        "features": X.shape[1],
        "train_rows": len(X),
        "test_rows": len(X_test),
        "qubits": network.num_qubits,
        "weights": network.num_weights,
        "copies": model.num_weights // network.num_weights,
        "cones": {"past": cones.past, "future": cones.future, "degree": cones.degree},
        f"test_{metric}": scores.network,
        f"ensemble_{metric}": scores.ensemble,
        f"linear_{metric}": float(linear),
        f"rbf_{metric}": float(rbf),
        "input_scale": scale,
        "norm": forecast.network.norm,
        "best_time": forecast.best_time,
        "steps": steps,
        "learning_rate": rate,
        "learning_rate_mse": rate * len(X) / 2,
        "max_learning_rate": forecast.max_learning_rate,
        "max_learning_rate_mse": forecast.max_learning_rate * len(X) / 2,
        "kernel_error": float(np.sqrt(np.mean(prediction.kernel_error**2))),
        "rank": forecast.rank,
        "baseline_rows": len(some),
        "trusted": verdict.trusted,
        "verdict": str(verdict),
        "trial_gap": None if trial.run is None else trial.check.value,
        "seed": seed,
    }
    return Outcome(report, problem, forecast, trial)


def _baselines(classify: bool) -> tuple[Any, Any]:
    from sklearn import linear_model, svm

    if classify:
        return linear_model.LogisticRegression(max_iter=2000), svm.SVC()
    return linear_model.RidgeCV(np.geomspace(1e-3, 1e3, 13)), svm.SVR()


def summary(report: dict[str, Any]) -> list[tuple[str, str]]:
    """The report for a person, as (heading, text) pairs."""
    metric, name = ("accuracy", "accuracy") if report["classes"] else ("r2", "R²")
    task = f"{len(report['classes'])} classes" if report["classes"] else "regression"
    copies = f"; {report['copies']} copies, one a class" * (report["copies"] > 1)
    sampled = f" (approximate kernels: outputs ±{report['kernel_error']:.2g})" * (
        report["kernel_error"] > 0
    )
    rows = "{train_rows:,} training and {test_rows:,} test rows, {features:,} features".format(
        **report
    )
    fewer = f", on {report['baseline_rows']:,} of the rows" * (
        report["baseline_rows"] < report["train_rows"]
    )
    rate = describe_rate(report["learning_rate"], report["train_rows"])
    return [
        ("Data", f"{report['data']}: {rows}, {task}"),
        ("Circuit", "{circuit}, {qubits:,} qubits, {weights:,} weights".format(**report) + copies),
        (
            "Light cones",
            "|N| = {past:,} weights, |M| = {future:,} terms, D = {degree:,}".format(
                **report["cones"]
            ),
        ),
        (f"Test {name}", f"{report[f'test_{metric}']:.3f} for one trained network{sampled}"),
        ("", f"{report[f'ensemble_{metric}']:.3f} for the mean of many"),
        (
            "Baselines",
            f"{report[f'linear_{metric}']:.3f} linear, {report[f'rbf_{metric}']:.3f} RBF{fewer}",
        ),
        ("Train with", f"{report['steps']:,} steps at learning rate {rate}"),
        (
            "",
            "standardised inputs × {input_scale:.3g}; centred, with norm {norm:.4g}".format(
                **report
            ),
        ),
        ("Verdict", report["verdict"]),
    ]
