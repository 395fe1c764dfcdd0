"""The one rule of validation: what it holds out, what it tries, and what may not change it."""

import json
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, TimeSeriesSplit

import wideqnn as wq
from tests.helpers.reference import assert_close
from wideqnn._backends.cpu.backend import CpuBackend
from wideqnn._data.split import Splitter
from wideqnn._estimators.base import begin_fit
from wideqnn._estimators.qnn import recipe_of
from wideqnn._recipe.problem import LearningProblem
from wideqnn.estimators import (
    InfiniteWidthClassifier,
    InfiniteWidthRegressor,
    MixtureClassifier,
    QNNClassifier,
    QNNRegressor,
    QuantumKernelClassifier,
)

X = np.random.default_rng(0).normal(size=(60, 2))
CLASSIFIERS = [
    InfiniteWidthClassifier(qubits=64),
    QNNClassifier(qubits=64, input_scale=0.6, loss="squared", max_steps=60),
    QNNClassifier(qubits=8, input_scale=0.6, optimizer=wq.Adam(0.1, 40)),
    MixtureClassifier(experts=8, optimizer=wq.Adam(0.1, 40)),
    QuantumKernelClassifier(C=10.0),
]


def recipe_for(estimator, rows, y):
    return recipe_of(estimator, begin_fit(estimator, rows, y, None), needs_held_out=True)


@pytest.mark.parametrize("estimator", CLASSIFIERS)
@pytest.mark.parametrize("argument", ["groups", "order"])
def test_labels_that_only_identify_a_speaker_give_no_confidence(estimator, argument):
    rng = np.random.default_rng(1)
    speaker = np.arange(16).repeat(5)
    rows = rng.normal(size=(16, 6))[speaker] + 0.05 * rng.normal(size=(80, 6))
    leaky, honest = (
        clone(estimator).fit(rows, speaker % 2, **related) for related in ({}, {argument: speaker})
    )
    assert leaky.noise_ < 0.5 < 0.8 < honest.noise_
    assert honest.predict_proba(rows).max() < 0.8 < leaky.predict_proba(rows).max()


def test_groups_follow_their_rows_through_weights_and_may_be_a_column():
    speaker = np.arange(60) // 5
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "speaker": speaker})
    y = X[:, 0] + speaker % 2
    counts = np.arange(60) % 3
    rows = np.arange(60).repeat(counts)
    estimator = InfiniteWidthRegressor(qubits=16)
    with pytest.warns(wq.DataWarning, match="speaker"):
        weighted = clone(estimator).fit(frame, y, counts, groups="speaker")
    repeated = clone(estimator).fit(X[rows], y[rows], groups=speaker[rows])
    assert_close(weighted.predict(frame), repeated.predict(X), 1e-8)
    with pytest.raises(wq.InputError, match="No rows can be held out by their groups"):
        estimator.fit(X, y, groups=np.zeros(60))


@given(st.integers(0, 1000), st.integers(2, 40), st.booleans())
def test_no_fold_holds_out_a_group_or_a_class_that_it_cannot_judge(seed, count, in_order):
    rng = np.random.default_rng(seed)
    units = np.r_[0, 1, rng.integers(count, size=38)]
    classes = np.r_[np.zeros(30, int), rng.integers(4, size=10)]
    splitter = Splitter(units, units if in_order else None)
    targets = 2 * np.eye(4)[classes] - 1
    problem = LearningProblem(None, X[:40], targets, splitter=splitter, has_classes=True)
    for train, held in problem.folds():
        assert not set(units[train]) & set(units[held])
        assert set(classes[held]) <= set(classes[train])
        assert not in_order or units[train].max() < units[held].min()


@pytest.mark.parametrize("rank", [None, 23])
@pytest.mark.parametrize("splitter", [GroupKFold(3), TimeSeriesSplit(3)])
def test_a_forecasts_own_folds_give_the_error_of_forecasts_made_without_them(
    splitter, rank, tmp_path
):
    rows, y, weights = X[:24], np.sin(X[:24, 0]), np.linspace(0.5, 2, 24)
    net = wq.Network(wq.circuits.brickwork(16, 2, 2)).normalized(rows)
    groups = [np.arange(24) // 4] * isinstance(splitter, GroupKFold)
    folds = list(splitter.split(rows, y, *groups))
    wq.save(
        wq.Forecast(net, rows, y, rank=rank, sample_weight=weights, folds=folds), tmp_path / "f"
    )
    times, errors = wq.load(tmp_path / "f").validation
    squares = []
    for train, held in folds:
        forecast = wq.Forecast(net, rows[train], y[train], sample_weight=weights[train])
        gaussian = forecast.predict(rows[held], times[30])
        squares.append((gaussian.mean - y[held]) ** 2 + gaussian.std**2)
    held = np.concatenate([held for _, held in folds])
    assert_close(errors[30], np.average(np.concatenate(squares), weights=weights[held]), 1e-6)
    for bad in ([], [([0], [24])], [([0, 0], [1])], [([], [1])], [1]):
        with pytest.raises(wq.InputError, match="folds must be pairs"):
            wq.Forecast(net, rows, y, folds=bad)


def test_a_stored_forecast_keeps_the_folds_that_it_had(tmp_path):
    """Version 2 took these rows to repeat by chance, and split them as it did any distinct rows."""
    rng = np.random.default_rng(0)
    rows = np.tile(rng.integers(0, 2, (10, 8)), (4, 1)).astype(float)
    net = wq.Network(wq.circuits.brickwork(16, 2, 8))
    y = np.tile(rng.normal(size=10), 4)
    wq.save(today := wq.Forecast(net, rows, y), tmp_path / "new")
    with zipfile.ZipFile(tmp_path / "new") as new, zipfile.ZipFile(tmp_path / "old", "w") as old:
        for name in new.namelist():
            data = new.read(name)
            if name == "manifest.json":
                data = json.dumps(json.loads(data) | {"version": 2})
            old.writestr(name, data)
    distinct = wq.Forecast(net, rows + 1e-9 * rng.random(rows.shape), y)
    assert wq.load(tmp_path / "old").best_time == pytest.approx(distinct.best_time)
    assert today.best_time < distinct.best_time / 10


@pytest.mark.parametrize("qubits", [6, 64])
def test_no_table_of_costs_changes_the_model(qubits, monkeypatch):
    def fitted():
        return QNNRegressor(qubits=qubits, max_steps=90).fit(X, np.sin(2 * X[:, 0]) * X[:, 1])

    usual = fitted()
    costs = CpuBackend.costs
    for factor in (1e-3, 1e5):
        other = replace(
            costs,
            seconds_per_operation=factor * costs.seconds_per_operation,
            tape=replace(costs.tape, tile=factor * costs.tape.tile),
        )
        monkeypatch.setattr(CpuBackend, "costs", other)
        found = fitted()
        assert found.input_scale_ == usual.input_scale_
        assert_close(found.predict(X), usual.predict(X), 1e-6)


def test_a_circuit_that_is_even_in_its_inputs_gets_them_shifted(tmp_path):
    circuit = wq.Circuit(2, 2, 4)
    circuit.rx(circuit.inputs, [0, 1])
    circuit.ry(circuit.weights[:2], [0, 1])
    circuit.ry(circuit.weights[2:], [0, 1])
    y = X[:, 0] - X[:, 1]
    estimator = QNNRegressor(circuit, max_steps=45).fit(X, y)
    assert estimator.score(X, y) > 0.8
    inputs = estimator.input_scale_ * estimator.features_(X) + estimator.input_shift_
    assert_close(estimator.outputs(X)[:, 0], estimator.model_(estimator.theta_[0], inputs))
    wq.save(estimator, tmp_path / "model")
    assert_close(wq.load(tmp_path / "model").predict(X), estimator.predict(X))
    assert InfiniteWidthRegressor(circuit, input_scale=0.6).fit(X, y).score(X, y) > 0.8
    assert InfiniteWidthRegressor(circuit).fit(X, X[:, 0] ** 2).input_shift_ == 0
    assert InfiniteWidthRegressor(circuit, rescale=False).fit(X, y).input_shift_ == 0


def test_cross_entropy_is_chosen_for_classes_that_a_plane_parts():
    y = X.sum(axis=1) > 1
    estimator = QNNClassifier(qubits=64, input_scale=0.4, max_steps=60)
    recipe = recipe_for(estimator, X, y)
    assert (recipe.method.loss, recipe.time) == ("logistic", None)
    assert recipe.for_forecast.time > 0
    assert recipe.error < recipe.for_forecast.error
    assert recipe_for(estimator.set_params(loss="squared"), X, y).method.loss == "squared"
    # Two balanced values standardise to ±1, but are no classes.
    regressor = QNNRegressor(qubits=4, input_scale=0.4, max_steps=30)
    assert regressor.fit(X, X[:, 0] > np.median(X[:, 0])).loss_ == "squared"


def test_a_recipe_says_what_it_changed_and_can_leave_the_output_alone():
    net = wq.Network(wq.circuits.brickwork(4, 2, 2), wq.Projector("0000"))
    estimator = QNNRegressor(net, input_scale=0.5, optimizer=wq.Adam(0.1, 5))
    recipe = recipe_for(estimator, X, X[:, 0])
    theta = net.init(0, size=2)
    own, changed = net(theta, X), recipe.network(theta, X)
    factor = np.median((changed[0] - changed[1]) / (own[0] - own[1]))
    assert recipe.changes == [
        "The inputs are multiplied by 0.5.",
        "The output's mean over the initial weights is subtracted from it.",
        f"The output is multiplied by {factor:.3g}.",
    ]
    plain = recipe.with_output_as_written()
    assert plain.changes == recipe.changes[:1]
    assert_close(plain.network(theta, X), own)


def test_one_row_for_each_class_is_learned():
    rows = 4 * np.random.default_rng(0).normal(size=(5, 6))
    assert QNNClassifier(qubits=64).fit(rows, np.arange(5)).score(rows, np.arange(5)) == 1


@pytest.mark.parametrize(
    ("estimator", "name"),
    [
        (QNNClassifier(wq.circuits.brickwork(4, 2, 2), layers=6), "layers"),
        (InfiniteWidthClassifier(wq.circuits.brickwork(4, 2, 2), qubits=256), "qubits"),
        (QNNClassifier(optimizer=wq.Adam(0.1, 5), max_steps=3), "max_steps"),
        (QNNClassifier(steps=5, max_steps=3), "max_steps"),
        (QuantumKernelClassifier(gamma=2.0), "gamma"),
    ],
)
def test_an_argument_with_no_effect_is_refused(estimator, name):
    with pytest.raises(wq.InputError, match=f"^{name} .* no effect"):
        estimator.fit(X, X[:, 0] > 0)


@pytest.mark.parametrize("estimator", CLASSIFIERS)
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_classes_are_those_of_numpys_unique(estimator, class_weight):
    y = np.array(["low", " low", "low "])[np.digitize(X[:, 0], [-0.5, 0.5])]
    estimator = clone(estimator).set_params(class_weight=class_weight)
    estimator.fit(X, y, sample_weight=1.0 * (y != " low"))
    assert np.array_equal(estimator.classes_, np.unique(y))
    kept = X[y != " low"]
    assert estimator.predict_proba(kept)[:, 0].max() < 0.01
    assert estimator.score(kept, y[y != " low"]) > 0.9


def test_scikit_learns_meta_estimators():
    y = np.digitize(X[:, 0], [-0.5, 0.5])
    members = [("quantum", CLASSIFIERS[0]), ("linear", LogisticRegression())]
    vote = VotingClassifier(members, voting="soft").fit(X, y, sample_weight=1.0 * (y != 1))
    assert vote.predict_proba(X).shape == (60, 3)
    estimator = QNNRegressor(qubits=8, input_scale=0.5, optimizer=wq.Adam(1e-6, 30))
    search = GridSearchCV(estimator, {"optimizer__learning_rate": [1e-6, 0.1]}, cv=2)
    best = search.fit(X, X[:, 0]).best_estimator_
    best.set_params(optimizer__learning_rate=5.0)
    assert (best.optimizer_.learning_rate, estimator.optimizer.learning_rate) == (0.1, 1e-6)
