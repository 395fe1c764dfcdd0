"""`wq.accelerate` on Qiskit Machine Learning's models, against the models themselves.

`python -m tests.accelerate.test_qiskit_models 0 500` runs more random networks.
"""

import copy
import pickle
import sys

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit, generate_preset_pass_manager
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit.primitives import BackendEstimatorV2, StatevectorEstimator, StatevectorSampler
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer.noise import NoiseModel, depolarizing_error
from qiskit_aer.primitives import EstimatorV2
from qiskit_machine_learning.algorithms import QSVC, VQC, VQR
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.gradients import SPSAEstimatorGradient
from qiskit_machine_learning.kernels import FidelityQuantumKernel, TrainableFidelityQuantumKernel
from qiskit_machine_learning.neural_networks import EstimatorQNN, SamplerQNN
from qiskit_machine_learning.optimizers import L_BFGS_B
from qiskit_machine_learning.primitives import QMLSampler
from qiskit_machine_learning.state_fidelities import ComputeUncompute
from sklearn.base import clone

import wideqnn as wq
from wideqnn.qiskit import Sampler, SamplerGradient

X = np.random.default_rng(0).uniform(0, 2, (6, 2))
LABELS = np.array([0, 1, 2, 0, 1, 2])
THETA = np.linspace(0.3, 2, 4)


def parts():
    encoding, ansatz = zz_feature_map(2, reps=1), real_amplitudes(2, reps=1)
    circuit = encoding.compose(ansatz)
    return {
        "circuit": circuit,
        "input_params": encoding.parameters,
        "weight_params": ansatz.parameters,
    }


def random_network(seed):
    rng = np.random.default_rng(seed)
    width = int(rng.integers(2, 5))
    x, w = ParameterVector("x", 2), ParameterVector("a", 3)
    circuit = QuantumCircuit(width)
    formulas = [x[0] * w[1], 2 * w[0] - x[1], w[2].sin(), x[1] * x[0]]
    for angle in [*x, *w, *(formulas[k] for k in rng.integers(4, size=rng.integers(3)))]:
        first, second = rng.permutation(width)[:2].tolist()
        circuit.h(second)
        name = str(rng.choice(["rx", "ry", "p", "rzz", "cry", "rxx"]))
        getattr(circuit, name)(angle, *[first, second][: 1 + (len(name) == 3)])
        circuit.cx(first, second)
    options = {
        "circuit": circuit,
        "input_params": list(x)[:: rng.choice([1, -1])],
        "weight_params": [w[k] for k in rng.permutation(3)],
        "input_gradients": bool(rng.integers(2)),
    }
    if seed % 2:
        words = ["".join(rng.choice(list("IXYZ"), width)) for _ in range(3)]
        observables = [SparsePauliOp(words, rng.normal(size=3)), SparsePauliOp(words[0])]
        estimator = [None, StatevectorEstimator(seed=seed)][rng.integers(2)]
        return EstimatorQNN(**options, observables=observables, estimator=estimator)
    interpret, shape = [(None, None), (lambda k: k % 3, 3), (lambda k: (k & 1, k > 2), (2, 2))][
        seed // 2 % 3
    ]
    as_integers = interpret and (lambda k: np.array(interpret(k), int)[()])
    return SamplerQNN(**options, interpret=as_integers, output_shape=shape)


def assert_same(found, expected, tolerance=1e-9):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours is None) == (theirs is None)
        if ours is not None:
            np.testing.assert_allclose(ours, theirs, atol=tolerance, strict=True)


def check(seed):
    slow = random_network(seed)
    fast = wq.accelerate(slow)
    assert isinstance(fast, type(slow))
    rng = np.random.default_rng([seed, 1])
    x, w = rng.normal(size=[(2,), (2, 2), (2, 1, 2)][seed % 3]), rng.normal(size=3)
    assert_same(*([qnn.forward(x, w), *qnn.backward(x, w)] for qnn in (fast, slow)))


@pytest.mark.parametrize("seed", range(6))
def test_a_random_network_equals_its_source(seed):
    check(seed)


@pytest.mark.parametrize("kind", [VQC, VQR])
def test_a_model_trains_as_its_source_does(kind):
    options = {"output_shape": 3} if kind is VQC else {}
    slow = kind(
        feature_map=zz_feature_map(2, reps=1),
        ansatz=real_amplitudes(2, reps=1),
        optimizer=L_BFGS_B(maxiter=2),
        initial_point=THETA,
        **options,
    )
    y = LABELS[:3] if kind is VQC else X[:3, 0] - 1
    fast = wq.accelerate(slow).fit(X[:3], y)
    assert type(fast) is kind
    with pytest.raises(Exception, match="not been fitted"):
        slow.predict(X)
    np.testing.assert_allclose(fast.weights, slow.fit(X[:3], y).weights, atol=1e-7)
    for model in (fast, wq.accelerate(slow), copy.deepcopy(fast)):
        np.testing.assert_allclose(model.predict(X), slow.predict(X), atol=1e-7)


def test_a_connector_shares_its_weights_and_pickles():
    slow = TorchConnector(EstimatorQNN(**parts(), input_gradients=True))
    reference = copy.deepcopy(slow)
    optimisers = [torch.optim.Adam(model.parameters(), 0.1) for model in (slow, reference)]
    fast = wq.accelerate(slow)
    rows = torch.tensor(X[:2], dtype=torch.float32)
    for model, optimiser in zip((fast, reference), optimisers, strict=True):
        for _ in range(2):
            optimiser.zero_grad()
            model(rows).square().sum().backward()
            optimiser.step()
    assert fast.weight is slow.weight
    torch.testing.assert_close(fast.state_dict(), reference.state_dict())
    for clone_ in (copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        torch.testing.assert_close(clone_(rows), reference(rows))


def test_changes_reach_a_network():
    observable = SparsePauliOp(["ZI", "XX"], [1.0, 2.0])
    slow = EstimatorQNN(**parts(), observables=observable)
    fast = wq.accelerate(slow)
    fast.forward(X, THETA)
    observable.coeffs[1] = -1.0
    assert_same([fast.forward(X, THETA)], [slow.forward(X, THETA)])
    for qnn in (slow, fast):
        qnn.estimator = StatevectorEstimator(seed=1)
        qnn.gradient = SPSAEstimatorGradient(StatevectorEstimator(), 0.1, seed=2)
    assert_same(*([qnn.forward(X, THETA), *qnn.backward(X[0], THETA)] for qnn in (fast, slow)))
    table = [0, 1, 1, 0]
    slow = SamplerQNN(**parts(), interpret=lambda key: table[key], output_shape=2)
    fast = wq.accelerate(slow)
    fast.forward(X, THETA)
    table[0] = 1
    assert_same([fast.forward(X, THETA)], [slow.forward(X, THETA)])
    assert wq.from_qiskit(fast)(THETA, X) == pytest.approx(fast.forward(X, THETA))


@pytest.mark.parametrize("seed", [None, 3])
def test_shots_keep_their_noise(seed):
    exact = SamplerQNN(**parts())
    sampler = StatevectorSampler(default_shots=100, seed=seed or np.random.default_rng(0))
    fast = wq.accelerate(SamplerQNN(**parts(), sampler=sampler))
    chances = exact.forward(X[0], THETA)
    rows = X[:1].repeat(2000, axis=0)
    found = fast.forward(rows, THETA)
    gradients = fast.backward(rows, THETA)[1]
    assert np.allclose(found * 100, np.rint(found * 100))
    repeats = 1 if seed else len(rows)
    assert np.abs(found.mean(axis=0) - chances).max() < 0.2 / np.sqrt(repeats)
    gap = gradients.mean(axis=0) - exact.backward(X[0], THETA)[1]
    assert 0 < np.abs(gap).max() < 0.2 / np.sqrt(repeats)
    variance = 0 if seed else chances[0] * (1 - chances[0]) / 100
    assert found.var(axis=0) == pytest.approx(variance * np.ones(4), rel=0.15)


def test_aers_noise_is_kept():
    model = NoiseModel(basis_gates=["rz", "sx", "cx"])
    model.add_all_qubit_quantum_error(depolarizing_error(0.1, 2), "cx")
    estimator = EstimatorV2(
        options={"backend_options": {"noise_model": model, "method": "density_matrix"}}
    )
    options = parts() | {"estimator": estimator, "default_precision": 0.0}
    with pytest.raises(wq.UnsupportedError, match="without noise"):
        wq.accelerate(EstimatorQNN(**options))
    native = generate_preset_pass_manager(1, basis_gates=["rz", "sx", "cx"])
    slow = EstimatorQNN(**options, pass_manager=native)
    fast = wq.accelerate(slow)
    assert_same(*([qnn.forward(X, THETA), *qnn.backward(X[0], THETA)] for qnn in (fast, slow)))


def test_a_subclass_keeps_its_code_and_own_primitives_stay():
    class Doubled(EstimatorQNN):
        def _forward(self, input_data, weights):
            return 2 * super()._forward(input_data, weights)

    sampler = Sampler()
    own = SamplerQNN(**parts(), sampler=sampler, gradient=SamplerGradient(sampler))
    slow = Doubled(**parts())
    fast = wq.accelerate(slow)
    assert type(fast) is Doubled
    assert_same(*([qnn.forward(X, THETA), *qnn.backward(X[0], THETA)] for qnn in (fast, slow)))
    assert wq.accelerate(own).sampler is sampler
    assert_same(
        wq.accelerate(own).backward(X[0], THETA), SamplerQNN(**parts()).backward(X[0], THETA)
    )


def test_kernels_equal_their_sources():
    circuit = parts()["circuit"]
    trainable = TrainableFidelityQuantumKernel(
        feature_map=circuit, training_parameters=list(circuit.parameters)[2:]
    )
    local = ComputeUncompute(QMLSampler(), local=True)
    plain = FidelityQuantumKernel(feature_map=zz_feature_map(2))
    for slow in (
        trainable,
        FidelityQuantumKernel(feature_map=zz_feature_map(2), fidelity=local),
        plain,
    ):
        fast = wq.accelerate(slow)
        for kernel in (slow, fast) if slow is trainable else ():
            kernel.assign_training_parameters(THETA)
        assert_same(*([k.evaluate(X[:3]), k.evaluate(X[:2], X[3])] for k in (fast, slow)))
    plain.feature_map.ry(plain.feature_map.parameters[0], 1)
    assert_same([fast.evaluate(X[:3])], [plain.evaluate(X[:3])])


def test_a_kernel_with_shots_is_symmetric_and_near():
    fidelity = ComputeUncompute(
        StatevectorSampler(default_shots=400, seed=np.random.default_rng(0))
    )
    slow = FidelityQuantumKernel(feature_map=zz_feature_map(2), fidelity=fidelity)
    found = wq.accelerate(slow).evaluate(X)
    exact = wq.accelerate(FidelityQuantumKernel(feature_map=zz_feature_map(2))).evaluate(X)
    np.testing.assert_allclose(found, found.T, atol=1e-12)
    assert 1e-3 < np.abs(found - exact).max() < 0.1


def test_a_support_vector_machine():
    slow = QSVC(quantum_kernel=FidelityQuantumKernel(feature_map=zz_feature_map(2)), tol=1e-9)
    fast = wq.accelerate(slow).fit(X, LABELS)
    assert fast.kernel.__self__ is fast.quantum_kernel is not slow.quantum_kernel
    expected = slow.fit(X, LABELS).decision_function(X[:2])
    copies = (pickle.loads(pickle.dumps(fast)), clone(fast).fit(X, LABELS), wq.accelerate(slow))
    for model in (fast, *copies):
        np.testing.assert_allclose(model.decision_function(X[:2]), expected, atol=1e-6)


def test_bad_arguments_are_named():
    estimator = BackendEstimatorV2(backend=GenericBackendV2(2))
    with pytest.raises(wq.UnsupportedError, match="may be hardware"):
        wq.accelerate(EstimatorQNN(**parts(), estimator=estimator))
    with pytest.raises(wq.InputError, match="not QSVC"):
        wq.accelerate(QSVC(quantum_kernel="precomputed"))


if __name__ == "__main__":
    for number in range(*map(int, sys.argv[1:3])):
        check(number)
    print("All are equal.")
