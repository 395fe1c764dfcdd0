"""The estimators on quantum kernels, against scikit-learn's checks and its solvers used directly."""

import numpy as np
import pytest
from sklearn.datasets import load_wine, make_friedman1, make_moons
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import wideqnn as wq
from tests.helpers.reference import assert_close
from wideqnn.estimators import QuantumKernelClassifier, QuantumKernelRegressor


@parametrize_with_checks([QuantumKernelClassifier(), QuantumKernelRegressor(kernel="projected")])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kernel", ["fidelity", "projected"])
def test_the_defaults_learn_and_are_saved(kernel, tmp_path):
    for family, data, least in [
        (QuantumKernelClassifier, load_wine(return_X_y=True), 0.93),
        (QuantumKernelRegressor, make_friedman1(200, 5, random_state=0), 0.9),
    ]:
        X, X_test, y, y_test = train_test_split(*data, random_state=0)
        model = family(kernel=kernel).fit(X, y)
        assert model.score(X_test, y_test) > least
        wq.save(model, tmp_path / "model.wqnn")
        assert_close(wq.load(tmp_path / "model.wqnn").outputs(X_test), model.outputs(X_test))


def test_a_users_embedding_gives_the_plain_support_vector_machine():
    X, y = make_moons(60, noise=0.1, random_state=0)
    circuit, theta = wq.circuits.brickwork(4, 2, 2), np.arange(8.0)
    model = QuantumKernelClassifier(circuit, theta=theta, C=3.0, rescale=False).fit(X, y)
    machine = SVC(C=3.0, kernel="precomputed").fit(wq.fidelity_kernel(circuit, X, theta=theta), y)
    expected = machine.decision_function(wq.fidelity_kernel(circuit, -X, X, theta))
    assert_close(model.outputs(-X)[:, 0], expected, 0.01)


@pytest.mark.parametrize("family", [QuantumKernelClassifier, QuantumKernelRegressor])
def test_the_scale_of_sample_weights_does_not_matter_when_c_is_chosen(family):
    X, y = make_moons(80, noise=0.2, random_state=0)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(X))
    plain, small, large = (family().fit(X, y, weights * 2.0**power) for power in (0, -12, 12))
    for scaled in (small, large):
        assert_close(scaled.dual_coef_, plain.dual_coef_, 1e-6)
    again = family(C=small.C_, input_scale=small.input_scale_).fit(X, y, weights * 2.0**-12)
    assert_close(again.dual_coef_, small.dual_coef_, 1e-6)
