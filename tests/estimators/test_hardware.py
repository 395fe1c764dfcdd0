"""`wideqnn.qiskit.predict`: a fitted estimator's own predictions, from Qiskit's estimators."""

import numpy as np
import pandas as pd
import pytest
from qiskit import generate_preset_pass_manager
from qiskit.primitives import BackendEstimatorV2, StatevectorEstimator
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.transpiler import CouplingMap
from qiskit_aer.primitives import EstimatorV2
from qiskit_ibm_runtime.fake_provider import FakeGuadalupeV2
from sklearn.exceptions import NotFittedError

import wideqnn as wq
from wideqnn.estimators import MixtureClassifier, QNNClassifier, QNNRegressor
from wideqnn.qiskit import predict


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "length": rng.normal(40, 9, 90),
            "colour": rng.choice(["red", "green", "blue"], 90),
            "mass": rng.normal(size=90),
        }
    )
    y = np.where(X.colour == "red", "wren", np.where(X.length > 38, "owl", "tern"))
    return X, y, QNNClassifier(qubits=8, layers=3, input_scale=0.5).fit(X[:70], y[:70])


def test_a_table_with_categories_gets_its_own_labels(table):
    X, _, fitted = table
    rows = X[70:][["mass", "length", "colour"]]
    labels = predict(fitted, rows, StatevectorEstimator())
    assert labels.tolist() == fitted.predict(rows).tolist()
    assert len(set(labels)) == 3


def test_a_noisy_backend_gets_a_circuit_that_it_can_run(table):
    X, _, fitted = table
    estimator = BackendEstimatorV2(
        backend=FakeGuadalupeV2(), options={"default_precision": 0.1, "seed_simulator": 0}
    )
    clearest = np.argsort(-fitted.predict_proba(X).max(axis=1))[:2]
    rows = X.iloc[clearest]
    assert predict(fitted, rows, estimator).tolist() == fitted.predict(rows).tolist()


def _rotations():
    circuit = wq.Circuit(3, inputs=["b", "a", "unused"], weights=6)
    circuit.ry(np.sin(circuit.inputs[:2]) + circuit.weights[:2], [0, 2])
    circuit.cx([0, 2], [2, 1])
    circuit.rx(circuit.weights[2:5], [0, 1, 2])
    circuit.cx(1, 0)
    circuit.ry(circuit.weights[5], 0)
    return circuit


def _amplitudes():
    circuit = wq.Circuit(2, inputs=3, weights=2)
    circuit.prepare_state([1.0, *circuit.inputs], [0, 1], normalize=True)
    circuit.ry(circuit.weights, [0, 1])
    return circuit


_OUTPUTS = [{"Z0": 2.0, "X1 Y2": 0.5, "I": 1.0}, wq.Projector("01", [2, 0]), "I"]
_MODELS = {
    "norm": lambda: wq.Network(_rotations(), _OUTPUTS[0], norm=3.0),
    "centred": lambda: wq.Network(_rotations(), init=wq.Normal(0.3, 0.2)).centered(),
    "head": lambda: wq.Head(wq.Network(_rotations(), _OUTPUTS), outputs=2),
    "amplitudes": lambda: wq.Network(_amplitudes()),
}


@pytest.mark.parametrize("name", _MODELS)
def test_quantities_survive_a_layout(name):
    X = np.random.default_rng(1).normal(3, 2, (12, 3))
    y = 100 + 7 * np.sin(X[:, :2])
    fitted = QNNRegressor(_MODELS[name](), input_scale=0.5, optimizer=wq.Adam(0.1, 5))
    fitted.fit(X, y)
    line = generate_preset_pass_manager(
        coupling_map=CouplingMap.from_line(5), basis_gates=["cz", "sx", "rz"], seed_transpiler=1
    )
    for pass_manager in (None, line):
        found = predict(fitted, X[:3], StatevectorEstimator(), pass_manager)
        np.testing.assert_allclose(found, fitted.predict(X[:3]), atol=1e-6)


def test_aer_is_transpiled_for_only_where_it_imitates_a_device():
    X = np.random.default_rng(2).normal(size=(12, 3))
    fitted = QNNRegressor(_rotations(), input_scale=0.5, optimizer=wq.Adam(0.1, 5)).fit(X, X[:, 0])
    exact = fitted.predict(X[:3])
    np.testing.assert_allclose(predict(fitted, X[:3], EstimatorV2()), exact, atol=1e-8)
    noisy = predict(fitted, X[:3], EstimatorV2.from_backend(GenericBackendV2(3, seed=0)))
    assert 1e-4 < np.abs(noisy - exact).max() < 0.3


def test_bad_arguments_are_named(table):
    X, _, fitted = table
    with pytest.raises(NotFittedError):
        predict(QNNClassifier(), X, StatevectorEstimator())
    with pytest.raises(wq.InputError, match="QNNClassifier or a QNNRegressor"):
        predict(MixtureClassifier(), X, StatevectorEstimator())
    with pytest.raises(wq.InputError, match="BaseEstimatorV2"):
        predict(fitted, X, "ibm_device")
    noisy = wq.Network(_rotations()).with_noise(depolarize=0.01)
    rows = np.eye(3).repeat(3, axis=0)
    fitted = QNNRegressor(noisy, input_scale=0.5, optimizer=wq.Adam(0.1, 1)).fit(rows, rows[:, 0])
    with pytest.raises(wq.UnsupportedError, match="channels"):
        predict(fitted, rows, StatevectorEstimator())
