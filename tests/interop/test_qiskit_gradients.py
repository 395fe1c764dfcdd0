"""Our gradients in Qiskit Machine Learning and Qiskit Algorithms, against their own."""

import numpy as np
import pytest
import qiskit_algorithms as algorithms
import qiskit_algorithms.gradients
from qiskit import QuantumCircuit, generate_preset_pass_manager, transpile
from qiskit.circuit import Parameter, ParameterVector, library
from qiskit.primitives import StatevectorEstimator
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import SparsePauliOp, Statevector
from qiskit.transpiler import CouplingMap
from qiskit_aer.noise import NoiseModel
from qiskit_algorithms.optimizers import L_BFGS_B
from qiskit_machine_learning import gradients as learning
from qiskit_machine_learning.circuit.library import raw_feature_vector
from qiskit_machine_learning.neural_networks import EstimatorQNN, SamplerQNN

import wideqnn as wq
from wideqnn.qiskit import Estimator, EstimatorGradient, Sampler, SamplerGradient

RNG = np.random.default_rng


def gradients_of(gradient, *arguments):
    return gradient.run(*arguments).result().gradients


def differences(function, point, step=1e-5):
    """Central differences, with the parameters on the last axis."""
    shifts = step * np.eye(len(point))
    return np.stack([function(point + s) - function(point - s) for s in shifts], -1) / (2 * step)


@pytest.mark.parametrize("input_gradients", [False, True])
def test_an_estimator_qnn(input_gradients):
    encoding, ansatz = library.zz_feature_map(2, reps=1), library.real_amplitudes(2, reps=1)
    X, theta = RNG(0).normal(size=(2, 2)), RNG(1).normal(size=4)

    def passes(**options):
        qnn = EstimatorQNN(
            circuit=encoding.compose(ansatz),
            observables=[SparsePauliOp("ZX"), SparsePauliOp(["IY", "ZZ"], [2, -1])],
            input_params=encoding.parameters,
            weight_params=ansatz.parameters,
            input_gradients=input_gradients,
            default_precision=0,
            **options,
        )
        return qnn.forward(X, theta), *qnn.backward(X, theta)[not input_gradients :]

    ours = passes(estimator=Estimator(), gradient=EstimatorGradient())
    for one, other in zip(ours, passes(), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-12)


def test_a_call_that_mixes_circuits_and_parameters():
    first, second = library.efficient_su2(2, reps=0), library.zz_feature_map(2, reps=1)
    a, b, c, _ = first.parameters
    some, observable = [c, a, c], SparsePauliOp(["XY", "ZX"])
    circuits = [first, second, first, first, first, second]
    values = [RNG(seed).normal(size=each.num_parameters) for seed, each in enumerate(circuits)]
    arguments = (circuits, [observable] * 6, values, [some, None, [b], some, None, None])
    expected = gradients_of(
        learning.ParamShiftEstimatorGradient(StatevectorEstimator()), *arguments[:3]
    )
    places = [[2, 0, 2], [0, 1], [1], [2, 0, 2], [0, 1, 2, 3], [0, 1]]
    result = EstimatorGradient().run(*arguments).result()
    for ours, theirs, chosen in zip(result.gradients, expected, places, strict=True):
        np.testing.assert_allclose(ours, theirs[chosen], atol=1e-12)
    assert result.metadata[2] == {"parameters": [b]}


def test_an_input_needs_no_derivative_of_its_own():
    x, w = Parameter("x"), Parameter("w")
    circuit = QuantumCircuit(1)
    circuit.ry(x.arccos() + w, 0)
    found = gradients_of(EstimatorGradient(), circuit, SparsePauliOp("Z"), [[0.3, 1.0]], [[w]])
    assert found[0] == pytest.approx([-np.sin(0.3)])


def test_amplitudes_as_inputs():
    encoding, ansatz = raw_feature_vector(8), library.real_amplitudes(3, reps=1)
    X, theta = RNG(0).normal(size=(2, 8)), RNG(1).normal(size=6)
    options = {"input_params": encoding.parameters, "weight_params": ansatz.parameters}
    options |= {"circuit": encoding.compose(ansatz), "default_precision": 0}
    ours = EstimatorQNN(estimator=Estimator(), gradient=EstimatorGradient(), **options)
    theirs = EstimatorQNN(**options)
    np.testing.assert_allclose(ours.forward(X, theta), theirs.forward(X, theta), atol=1e-10)
    expected = differences(lambda point: theirs.forward(X, point), theta)
    np.testing.assert_allclose(ours.backward(X, theta)[1], expected, atol=1e-7)


def test_a_noisy_gradient_through_a_pass_manager():
    backend = GenericBackendV2(3, seed=1)
    manager = generate_preset_pass_manager(0, backend, initial_layout=[2, 0])
    estimator, circuit = Estimator(noise=backend), library.real_amplitudes(2, reps=1)
    arguments = (circuit, SparsePauliOp("XZ"), [RNG(0).normal(size=4)])
    ours, theirs = (
        gradients_of(kind(estimator, pass_manager=manager), *arguments)
        for kind in (EstimatorGradient, learning.ParamShiftEstimatorGradient)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-10)
    assert np.abs(ours[0] - gradients_of(EstimatorGradient(), *arguments)[0]).max() > 1e-4


def test_vqe_follows_the_references_path():
    hamiltonian = SparsePauliOp(["ZZ", "XI", "IX", "II"], [-1, 0.6, 0.3, 2])

    def solved(estimator, kind):
        ansatz = library.real_amplitudes(2, reps=1)
        options = {"gradient": kind(estimator), "initial_point": np.arange(4.0)}
        vqe = algorithms.VQE(estimator, ansatz, L_BFGS_B(), **options)
        return vqe.compute_minimum_eigenvalue(hamiltonian, [SparsePauliOp("ZZ")])

    ours = solved(Estimator(), EstimatorGradient)
    theirs = solved(StatevectorEstimator(), algorithms.gradients.ParamShiftEstimatorGradient)
    assert ours.eigenvalue == pytest.approx(np.linalg.eigvalsh(hamiltonian.to_matrix())[0])
    np.testing.assert_allclose(ours.optimal_point, theirs.optimal_point, atol=1e-6)
    assert ours.aux_operators_evaluated[0][0] == pytest.approx(theirs.aux_operators_evaluated[0][0])


def test_each_package_takes_the_gradient_for_its_own():
    gradient = EstimatorGradient()
    assert isinstance(gradient, learning.BaseEstimatorGradient)
    assert isinstance(gradient, algorithms.gradients.BaseEstimatorGradient)


def test_real_time_evolution_refuses_a_gradient_without_an_imaginary_part():
    from qiskit_algorithms.time_evolvers.variational import RealMcLachlanPrinciple

    with pytest.raises(ValueError, match="imaginary"):
        RealMcLachlanPrinciple(gradient=EstimatorGradient())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"parameter_values": [[0.1], [0.2]]}, "1 circuits, but 2 sets"),
        ({"parameter_values": [[0.1, 0.2]]}, "has 1 parameters"),
        ({"parameter_values": [[np.inf]]}, "infinite"),
        ({"observables": SparsePauliOp("ZZ")}, "observable has 2"),
        ({"parameters": [ParameterVector("other", 1)]}, "no parameter other"),
        ({"circuits": QuantumCircuit(1)}, "no parameters"),
    ],
)
def test_a_bad_call_is_refused_at_once(changes, message):
    call = {"circuits": library.real_amplitudes(1, reps=0), "observables": SparsePauliOp("Z")}
    with pytest.raises(wq.InputError, match=message):
        EstimatorGradient().run(**call | {"parameter_values": [[0.1]]} | changes)


def test_another_estimator_is_refused():
    with pytest.raises(wq.InputError, match="noise=backend"):
        EstimatorGradient(StatevectorEstimator())


def test_a_sampler_qnn():
    encoding, ansatz = library.zz_feature_map(3, reps=1), library.real_amplitudes(3, reps=1)
    circuit = encoding.compose(ansatz)
    X, theta = RNG(0).normal(size=(2, 3)), RNG(1).normal(size=6)

    def folded(weights):
        named = [
            dict(zip([*encoding.parameters, *ansatz.parameters], [*x, *weights], strict=True))
            for x in X
        ]
        states = [Statevector(circuit.assign_parameters(values)) for values in named]
        return np.array([np.bincount(np.arange(8) % 3, state.probabilities()) for state in states])

    line = CouplingMap.from_line(4)
    routed = transpile(circuit, coupling_map=line, initial_layout=[3, 0, 1], seed_transpiler=0)
    for source in (circuit, routed):
        qnn = SamplerQNN(
            circuit=source,
            input_params=encoding.parameters,
            weight_params=ansatz.parameters,
            interpret=lambda outcome: outcome % 3,
            output_shape=3,
            gradient=SamplerGradient(),
        )
        np.testing.assert_allclose(qnn.backward(X, theta)[1], differences(folded, theta), atol=1e-8)


def test_probabilities_with_classical_control_and_a_readout_error():
    circuit = QuantumCircuit(2, 3)
    circuit.ry(Parameter("a"), 0)
    circuit.measure(0, 2)
    with circuit.if_test((2, 1)):
        circuit.x(1)
    circuit.measure(1, 0)
    slope = np.sin(0.7) / 2
    [[exact]] = gradients_of(SamplerGradient(), circuit, [[0.7]])
    assert exact == pytest.approx({0b000: -slope, 0b101: slope})
    model = NoiseModel()
    model.add_readout_error([[0.9, 0.1], [0, 1]], [1])
    [[noisy]] = gradients_of(SamplerGradient(Sampler(noise=model)), circuit, [[0.7]])
    assert noisy == pytest.approx({0b000: -0.9 * slope, 0b001: -0.1 * slope, 0b101: slope})


def test_probabilities_of_too_many_qubits_or_of_none_are_refused():
    circuit = library.real_amplitudes(15, reps=0)
    with pytest.raises(wq.InputError, match="Add measurements"):
        gradients_of(SamplerGradient(), circuit, np.ones((1, 15)))
    with pytest.raises(wq.UnsupportedError, match="15 measured qubits"):
        gradients_of(SamplerGradient(), circuit.measure_all(inplace=False), np.ones((1, 15)))
