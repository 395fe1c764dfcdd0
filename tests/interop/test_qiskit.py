"""Imports from and exports to Qiskit, against Qiskit itself."""

import numpy as np
import pytest
from qiskit import QiskitError, QuantumCircuit, transpile
from qiskit.circuit import Gate, Parameter, ParameterVector, library
from qiskit.primitives import BackendEstimatorV2, StatevectorEstimator
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import (
    DensityMatrix,
    Kraus,
    SparsePauliOp,
    Statevector,
    random_clifford,
    random_statevector,
    random_unitary,
)
from qiskit.transpiler import CouplingMap
from qiskit_aer import AerSimulator, noise, primitives
from qiskit_machine_learning.circuit.library import raw_feature_vector
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.neural_networks import EffectiveDimension, EstimatorQNN, SamplerQNN
from qiskit_machine_learning.primitives import QMLSampler

import wideqnn as wq
from tests.helpers.checks import OBSERVABLE, check_against_qiskit
from tests.helpers.reference import assert_close, random_case
from wideqnn._circuit.gates import GATES

TEMPLATES = {
    "z": lambda: (library.z_feature_map(4), library.real_amplitudes(4, reps=2)),
    "zz": lambda: (
        library.zz_feature_map(4),
        library.efficient_su2(4, reps=1, entanglement="full"),
    ),
    "pauli": lambda: (
        library.pauli_feature_map(4, reps=1, paulis=["Y", "ZX", "ZYZ"]),
        library.pauli_two_design(4, reps=2, seed=1),
    ),
    "n_local": lambda: (
        library.z_feature_map(4, reps=1),
        library.n_local(
            4, ["u", "sx"], ["crx", "ccx"], "circular", reps=1, skip_final_rotation_layer=True
        ),
    ),
    "excitation": lambda: (
        library.zz_feature_map(4, reps=1),
        library.excitation_preserving(4, mode="fsim", reps=1, entanglement="linear"),
    ),
    "qaoa": lambda: (
        library.z_feature_map(4, reps=1),
        library.qaoa_ansatz(
            SparsePauliOp(["ZZII", "IZZI", "ZIIZ", "IIIZ"], [1, 0.5, -0.7, 0.2]), reps=2
        ),
    ),
}


@pytest.mark.parametrize("name", TEMPLATES)
@pytest.mark.parametrize("wrapped", [False, True])
def test_templates(name, wrapped):
    features, ansatz = TEMPLATES[name]()
    circuit = features.compose(ansatz, wrap=wrapped)
    net = wq.from_qiskit(
        circuit, inputs=features.parameters, weights=ansatz.parameters, observable=OBSERVABLE
    )
    check_against_qiskit(net, circuit, features.parameters, ansatz.parameters, OBSERVABLE)


def test_a_transpiled_circuit_with_a_layout():
    features = library.zz_feature_map(4, reps=1)
    ansatz = library.real_amplitudes(4, reps=1, entanglement="full")
    circuit = features.compose(ansatz)
    physical = transpile(
        circuit,
        basis_gates=["rz", "sx", "x", "ecr"],
        coupling_map=CouplingMap.from_line(30),
        initial_layout=[7, 4, 6, 5],
        seed_transpiler=0,
    )
    for given, meant in (
        (OBSERVABLE, OBSERVABLE),
        (OBSERVABLE.apply_layout(physical.layout), OBSERVABLE),
        ({"Z0 X1": 1.0}, SparsePauliOp("IIXZ")),
        (None, SparsePauliOp(["IIIZ", "IIZI", "IZII", "ZIII"])),
    ):
        check_against_qiskit(
            wq.from_qiskit(physical, "x", observable=given),
            circuit,
            features.parameters,
            ansatz.parameters,
            meant,
        )


def test_loose_names_bind_in_the_order_given_and_inputs_may_sort_last():
    weights = [Parameter(f"w{k}") for k in range(12)]
    inputs = [Parameter("z b"), Parameter("z a")]
    circuit = QuantumCircuit(4)
    for k, weight in enumerate(weights):
        circuit.ry((k + 1) / 4 * weight + inputs[k % 2].sin() * weights[0] ** 2, k % 4)
        circuit.cx(k % 4, (k + 1) % 4)
    check_against_qiskit(
        wq.from_qiskit(circuit, inputs, weights, OBSERVABLE), circuit, inputs, weights, OBSERVABLE
    )
    assert wq.from_qiskit(circuit, inputs).weight_names[:4] == ["w0", "w1", "w10", "w11"]


def test_unusual_instructions():
    w = ParameterVector("w", 3)
    circuit = QuantumCircuit(4)
    impostor = QuantumCircuit(1, name="rx")
    impostor.ry(w[2], 0)
    circuit.initialize(random_statevector(8, seed=0).data, [2, 0, 3])
    circuit.reset(1)
    circuit.append(impostor.to_gate(), [1])
    circuit.cry(w[0], 0, 1, ctrl_state=0)
    circuit.mcx([0, 1, 3], 2)
    circuit.mcp(w[1], [0, 2], 3)
    circuit.cswap(1, 3, 0)
    circuit.barrier()
    circuit.unitary(random_unitary(8, seed=0), [3, 0, 1])
    circuit.append(random_clifford(2, seed=0), [2, 1])
    circuit.append(library.HGate().control(2, annotated=True), [0, 1, 2])
    net = wq.from_qiskit(circuit.measure_all(inplace=False), observable=OBSERVABLE)
    check_against_qiskit(net, circuit, [], w, OBSERVABLE)


def test_channels_and_a_later_reset():
    circuit = library.real_amplitudes(4, reps=1)
    circuit.append(Kraus([np.diag([0.8, 1]), np.array([[0, 0], [0.6, 0]])]), [0])
    circuit.reset(2)
    circuit.cry(0.5, 0, 2)
    check_against_qiskit(
        wq.from_qiskit(circuit, observable=OBSERVABLE),
        circuit,
        [],
        circuit.parameters,
        OBSERVABLE,
        DensityMatrix,
    )


def test_a_list_of_observables():
    circuit = library.real_amplitudes(4, reps=1)
    net = wq.from_qiskit(circuit, observable=[OBSERVABLE, wq.Projector("10", [0, 3])])
    theta = np.arange(8.0)
    state = Statevector(circuit.assign_parameters(theta))
    assert_close(
        net(theta), [[state.expectation_value(OBSERVABLE).real, state.probabilities([0, 3])[1]]]
    )


def test_a_full_cx_block_costs_no_more_than_a_ladder():
    full, ladder = (
        wq.from_qiskit(library.efficient_su2(40, entanglement=kind))
        for kind in ("full", "reverse_linear")
    )
    assert full.plan().operations == ladder.plan().operations
    assert_close(full(full.init(0)), ladder(full.init(0)))


class Undefined(Gate):
    def _define(self):
        raise QiskitError("Bind it first.")


class Approximate(Gate):
    """Its definition is not its matrix."""

    def __array__(self, dtype=None, copy=None):
        return library.RXGate(0.3).to_matrix()

    def _define(self):
        self.definition = QuantumCircuit(1)
        self.definition.rx(0.3001, 0)


def refused(change, **options):
    circuit = QuantumCircuit(2, 1)
    circuit.ry(Parameter("a"), 0)
    change(circuit)
    return lambda: wq.from_qiskit(circuit, **options)


def endless(circuit):
    with circuit.while_loop((0, 1)):
        circuit.x(1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (refused(endless), "while_loop"),
        (refused(lambda c: c.append(Gate("measure", 1, []), [0])), "measure has neither"),
        (
            refused(lambda c: c.append(Undefined("odd", 1, [Parameter("b")]), [0])),
            "odd has no definition",
        ),
        (refused(lambda c: c.append(Approximate("rough", 1, []), [0])), "differs.*rough"),
        (refused(lambda c: c.rx((c.parameters[0] - 1e9).arcsin(), 0)), "cannot be checked"),
        (refused(lambda c: c.append(Gate("mystery", 1, []), [0])), "mystery"),
        (refused(lambda c: None, inputs="x"), "no parameter 'x'"),
        (refused(lambda c: None, inputs="a", weights="a"), "both"),
        (refused(lambda c: None, weights=[]), "a is neither"),
        (refused(lambda c: None, observable=SparsePauliOp("ZZZ")), "3 qubits"),
    ],
)
def test_refusals_name_the_cause(call, message):
    with pytest.raises(wq.InputError, match=message):
        call()


@pytest.mark.parametrize("qubits", [3, 60])
def test_the_self_check_catches_a_wrong_gate(qubits, monkeypatch):
    monkeypatch.setitem(GATES, "rz", GATES["rx"])
    with pytest.raises(wq.UnsupportedError, match=r"differs from its source.* rz"):
        wq.from_qiskit(library.efficient_su2(qubits))


@pytest.mark.parametrize("seed", range(25))
def test_export_bound_and_free(seed):
    case = random_case(seed, noisy=seed % 3 == 0, most_qubits=4)
    theta = np.array([0.3, -0.8, 1.1])
    x = np.array([0.5, -0.2])
    states = case.twin(theta, x).states
    vectors = states.transpose(0, *range(case.qubits, 0, -1)).reshape(len(states), -1)
    free = case.circuit().to_qiskit()
    values = {
        f"{name}[{k}]": value
        for name, own in (("w", theta), ("x", x))
        for k, value in enumerate(own)
    }
    for exported in (
        case.circuit().to_qiskit(theta, x),
        free.assign_parameters([values[p.name] for p in free.parameters]),
    ):
        assert_close(DensityMatrix(exported).data, vectors.T @ vectors.conj())


def test_trained_weights_go_back_in_order():
    circuit = library.real_amplitudes(4, reps=3)
    net = wq.from_qiskit(circuit)
    theta = net.init(0)
    assert Statevector(net.circuit.to_qiskit().assign_parameters(theta)).equiv(
        circuit.assign_parameters(theta)
    )


@pytest.mark.parametrize("qubits", [4, 14])
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_an_evolution_is_exact_at_any_width(qubits):
    circuit = QuantumCircuit(qubits)
    time = Parameter("t")
    circuit.ry(0.3, range(qubits))
    circuit.append(library.PauliEvolutionGate(SparsePauliOp(["ZZ", "IX", "XI"]), time), [0, 1])
    observable = SparsePauliOp.from_sparse_list([("Z", [0], 1)], qubits)
    check_against_qiskit(
        wq.from_qiskit(circuit, observable=observable), circuit, [], [time], observable
    )


def test_a_wide_evolution_needs_terms_that_commute():
    circuit = QuantumCircuit(12)
    chain = [("ZZ", [qubit, qubit + 1], 1.0) for qubit in range(11)]
    circuit.h(range(12))
    circuit.append(
        library.PauliEvolutionGate(SparsePauliOp.from_sparse_list(chain, 12), 0.3), range(12)
    )
    assert_close(wq.from_qiskit(circuit, observable="X5")([]), [np.cos(0.6) ** 2])
    field = [("X", [qubit], 1.0) for qubit in range(12)]
    circuit.append(
        library.PauliEvolutionGate(SparsePauliOp.from_sparse_list(chain + field, 12)), range(12)
    )
    with pytest.raises(wq.UnsupportedError, match="Trotter"):
        wq.from_qiskit(circuit)


@pytest.mark.parametrize("name", ["measure", "barrier", "reset", "delay", "global_phase"])
def test_a_name_does_not_make_an_instruction(name):
    block = QuantumCircuit(1, name=name)
    block.ry(0.7, 0)
    circuit = QuantumCircuit(12)
    circuit.append(block.to_gate(), [0])
    circuit.append(block.to_instruction(), [0])
    assert_close(wq.from_qiskit(circuit, observable="Z0")([]), [np.cos(1.4)])


def test_odd_names_and_full_precision_in_angles():
    names = [Parameter(name) for name in ("lambda", "a + b", "pi", "I", "β[2]")]
    circuit = QuantumCircuit(4)
    for qubit, name in enumerate(names):
        circuit.ry(0.1234567890123456 * name * names[0] + (name / 3).exp(), qubit % 4)
    check_against_qiskit(
        wq.from_qiskit(circuit, [], names, OBSERVABLE), circuit, [], names, OBSERVABLE
    )


def test_pooling_by_measurement_needs_no_further_qubit():
    w = ParameterVector("w", 3)
    circuit = QuantumCircuit(4, 1)
    circuit.ry(w[0], range(4))
    circuit.rxx(w[1], 0, 3)
    deferred = circuit.copy()
    deferred.cry(w[2], 3, 0)
    circuit.measure(3, 0)
    with circuit.if_test((0, 1)):
        circuit.ry(w[2], 0)
    net = wq.from_qiskit(circuit, observable=OBSERVABLE)
    assert net.num_qubits == 4
    check_against_qiskit(net, deferred, [], w, OBSERVABLE)
    assert_close(wq.from_qiskit(circuit, observable="X3")([0.4, 0.5, 0.6]), [0.0])


def test_raw_feature_vector():
    features = raw_feature_vector(8)
    ansatz = library.real_amplitudes(4, reps=1)
    circuit = ansatz.compose(features, [2, 0, 1], front=True)
    net = wq.from_qiskit(circuit, "x", observable=OBSERVABLE)
    check_against_qiskit(net, circuit, features.parameters, ansatz.parameters, OBSERVABLE)


def qnn_circuit(measured=()):
    features = library.zz_feature_map(3, reps=1)
    ansatz = library.real_amplitudes(3, reps=1)
    circuit = QuantumCircuit(3, len(measured)) if measured else QuantumCircuit(3)
    circuit.compose(features.compose(ansatz), inplace=True)
    for bit, qubit in enumerate(measured):
        circuit.measure(qubit, bit)
    return {
        "circuit": circuit,
        "input_params": features.parameters,
        "weight_params": ansatz.parameters[::-1],
    }


EXACT = {"estimator": StatevectorEstimator(), "default_precision": 0}
QNNS = {
    "estimator": lambda: EstimatorQNN(**qnn_circuit(), **EXACT),
    "observables": lambda: EstimatorQNN(
        **qnn_circuit(), observables=[SparsePauliOp("IXZ"), SparsePauliOp("ZII", 2)], **EXACT
    ),
    "sampler": lambda: SamplerQNN(**qnn_circuit(), sampler=QMLSampler()),
    "parity": lambda: SamplerQNN(
        **qnn_circuit(),
        interpret=lambda key: key.bit_count() % 2,
        output_shape=2,
        sampler=QMLSampler(),
    ),
    "pairs": lambda: SamplerQNN(
        **qnn_circuit([2, 0]),
        interpret=lambda key: (key % 2, key),
        output_shape=(2, 4),
        sampler=QMLSampler(),
    ),
}


@pytest.mark.parametrize("name", QNNS)
def test_a_neural_network_as_it_stands(name):
    qnn = QNNS[name]()
    rng = np.random.default_rng(0)
    theta = rng.uniform(-3, 3, 6)
    X = rng.uniform(-3, 3, (2, 3))
    assert_close(wq.from_qiskit(qnn)(theta, X), [qnn.forward(x, theta).ravel() for x in X])


def test_a_torch_connector():
    qnn = QNNS["parity"]()
    assert_close(
        wq.from_qiskit(TorchConnector(qnn))(np.ones(6), [np.ones(3)]),
        qnn.forward(np.ones(3), np.ones(6)),
    )


def test_noise_in_a_primitive_is_not_dropped():
    wq.from_qiskit(EstimatorQNN(**qnn_circuit(), estimator=primitives.EstimatorV2()))
    model = noise.NoiseModel()
    model.add_all_qubit_quantum_error(noise.depolarizing_error(0.1, 2), "cx")
    for estimator in (
        primitives.EstimatorV2(options={"backend_options": {"noise_model": model}}),
        primitives.EstimatorV2.from_backend(AerSimulator(noise_model=model)),
        BackendEstimatorV2(backend=GenericBackendV2(3, seed=0)),
    ):
        with pytest.raises(wq.UnsupportedError, match="may add noise"):
            wq.from_qiskit(EstimatorQNN(**qnn_circuit(), estimator=estimator))


@pytest.mark.parametrize("is_sampler", [False, True])
def test_the_effective_dimension_of_a_neural_network_is_qiskits(is_sampler):
    features, ansatz = library.zz_feature_map(3, reps=1), library.real_amplitudes(3, reps=1)
    circuit = features.compose(ansatz)
    parameters = {"input_params": features.parameters, "weight_params": ansatz.parameters}
    if is_sampler:
        options = {"interpret": lambda bits: bits % 3, "output_shape": 3, "sampler": QMLSampler()}
        qnn = SamplerQNN(circuit=circuit, **parameters, **options)
    else:
        options = {"estimator": StatevectorEstimator(), "default_precision": 0}
        observables = [SparsePauliOp("IIZ"), SparsePauliOp(["XZI", "IIY"], [0.5, 0.3])]
        qnn = EstimatorQNN(circuit=circuit, observables=observables, **parameters, **options)
    net, X = wq.from_qiskit(qnn), np.random.default_rng(0).uniform(0, 3, (2, 3))
    expected = EffectiveDimension(qnn, net.init(0, size=3), X).get_effective_dimension(100_000)
    assert_close(float(wq.analysis.effective_dimension(net, X, samples=3)), expected, 1e-6)
    of_bits = wq.analysis.effective_dimension(net, X, samples=3, outcomes="bits")
    assert float(of_bits) == float(wq.analysis.effective_dimension(net.circuit, X, samples=3))
