import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import load_diabetes, load_wine
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.estimator_checks import parametrize_with_checks

import wideqnn as wq
from tests.helpers.reference import assert_close
from wideqnn.estimators import (
    InfiniteWidthClassifier,
    InfiniteWidthRegressor,
    MixtureClassifier,
    MixtureRegressor,
    QNNClassifier,
    QNNRegressor,
)

SMALL = {"qubits": 64, "layers": 2}
SHORT = {"experts": 16, "optimizer": wq.Adam(0.1, 40)}


@parametrize_with_checks(
    [
        InfiniteWidthClassifier(**SMALL),
        InfiniteWidthRegressor(**SMALL),
        QNNClassifier(**SMALL, max_steps=40),
        QNNRegressor(**SMALL, max_steps=40),
        MixtureClassifier(**SHORT),
        MixtureRegressor(**SHORT),
    ]
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("family", [InfiniteWidthClassifier, QNNClassifier, MixtureClassifier])
def test_a_classifier_with_no_arguments(family):
    X, y = load_wine(return_X_y=True, as_frame=True)
    X, X_test, y, y_test = train_test_split(
        X, y.map({0: "barolo", 1: "grignolino", 2: "barbera"}), random_state=0
    )
    model = family().fit(X, y)
    assert model.score(X_test, y_test) > 0.93
    assert model.predict_proba(X_test).max(axis=1).mean() > 0.9
    assert list(model.feature_names_in_) == list(X.columns)
    assert_close(
        pickle.loads(pickle.dumps(model)).decision_function(X_test), model.decision_function(X_test)
    )
    assert_close(model.predict_proba(X_test[X.columns[::-1]]), model.predict_proba(X_test))
    with pytest.raises(ValueError, match="feature names"):
        model.predict(X_test.rename(columns={"hue": "colour"}))


@pytest.mark.parametrize("family", [InfiniteWidthRegressor, QNNRegressor, MixtureRegressor])
def test_a_regressor_with_no_arguments(family):
    X, X_test, y, y_test = train_test_split(*load_diabetes(return_X_y=True), random_state=1)
    assert family().fit(X, y).score(X_test, y_test) > 0.35


def test_the_spread_is_the_forecasts_in_the_units_of_y():
    X, y = load_diabetes(return_X_y=True)
    model = InfiniteWidthRegressor(input_scale=0.2, time=0.5).fit(X[:100], y[:100])
    saturated = X.clip(X[:100].min(axis=0), X[:100].max(axis=0))
    standard = 0.2 * (saturated - X[:100].mean(axis=0)) / X[:100].std(axis=0)
    net = wq.Network(wq.circuits.brickwork(1000, 4, 10)).normalized(standard[:100])
    g = wq.Forecast(net, standard[:100], (y[:100] - y[:100].mean()) / y[:100].std()).predict(
        standard[100:], 0.5
    )
    mean, std = model.predict(X[100:], return_std=True)
    assert_close(mean, g.mean * y[:100].std() + y[:100].mean(), 1e-7)
    assert_close(std, g.std * y[:100].std(), 1e-7)


@pytest.mark.parametrize("family", [InfiniteWidthClassifier, QNNClassifier, MixtureClassifier])
def test_a_users_circuit_in_a_searched_pipeline(family):
    pipeline = make_pipeline(PCA(3, whiten=True), family(wq.circuits.lattice(2, 2, 3, 3)))
    name = pipeline.steps[-1][0]
    pipeline.set_params(
        **{f"{name}__{key}": value for key, value in SHORT.items() if family is MixtureClassifier}
    )
    search = GridSearchCV(pipeline, {f"{name}__input_scale": [0.4, 40.0]}, cv=2).fit(
        *load_wine(return_X_y=True)
    )
    assert search.best_params_ == {f"{name}__input_scale": 0.4}


@pytest.mark.parametrize(
    "estimator",
    [InfiniteWidthClassifier(qubits=64), QNNClassifier(qubits=64), MixtureClassifier(**SHORT)],
)
def test_class_weights_find_a_rare_class_and_equal_sample_weights(estimator):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 2))
    y = np.where(X[:, 0] + rng.normal(size=600) > 1.9, "rare", "common")
    estimator = clone(estimator).set_params(input_scale=0.3)
    plain, balanced = (
        clone(estimator).set_params(class_weight=weights).fit(X[:120], y[:120]).predict(X[120:])
        for weights in (None, "balanced")
    )
    is_rare = y[120:] == "rare"
    assert np.mean(balanced[is_rare] == "rare") > 0.25 + np.mean(plain[is_rare] == "rare")
    by_rows = estimator.fit(X[:120], y[:120], compute_sample_weight("balanced", y[:120]))
    assert np.array_equal(by_rows.predict(X[120:]), balanced)
    with pytest.raises(wq.InputError, match="'Rare', which is not a class"):
        estimator.set_params(class_weight={"Rare": 3}).fit(X, y)


@pytest.mark.parametrize("family", [InfiniteWidthRegressor, QNNRegressor, MixtureRegressor])
def test_rows_of_little_weight_are_not_learned(family):
    X = np.random.default_rng(0).normal(size=(60, 1))
    is_wrong = np.arange(60) % 2 == 0
    options = SHORT if family is MixtureRegressor else SMALL
    y, weights = np.where(is_wrong, -X[:, 0], X[:, 0]), np.where(is_wrong, 1e-3, 1.0)
    assert family(**options).fit(X, y, weights).score(X[~is_wrong], y[~is_wrong]) > 0.9


def test_the_fitted_attributes_of_a_regressor_with_named_inputs():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(size=(30, 2)), columns=["a", "b"])
    y = 3 + 2 * frame["a"]
    circuit = wq.Circuit(2, inputs=["b", "a"], weights=2)
    circuit.ry(circuit.inputs + circuit.weights, [0, 1])
    fitted = InfiniteWidthRegressor(circuit, input_scale=0.3).fit(frame, y)
    assert_close(fitted.features_(frame), StandardScaler().fit_transform(frame[["b", "a"]]))
    assert_close([fitted.target_.mean, fitted.target_.spread], [y.mean(), y.std(ddof=0)])
