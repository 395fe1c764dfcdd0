"""Imports from and exports to Qiskit, against Qiskit itself."""

import numpy as np
import pytest
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Gate, Parameter, ParameterVector, library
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
from reference import assert_close, differentiate, random_case

import wideqnn as wq

OBSERVABLE = SparsePauliOp.from_list([("IXZY", 0.7), ("ZIII", -1.2), ("IIZX", 0.4), ("IIII", 0.3)])


def check(net, circuit, inputs, weights, observable, state=Statevector):
    def source(theta, X):
        bound = (
            circuit.assign_parameters(dict(zip([*weights, *inputs], [*theta, *x], strict=True)))
            for x in X
        )
        return np.array([state(each).expectation_value(observable).real for each in bound])

    rng = np.random.default_rng(0)
    theta, X = rng.uniform(-1, 1, len(weights)), rng.uniform(-1, 1, (1, len(inputs)))
    values, jacobian = net.value_and_jacobian(theta, X)
    assert_close(values, source(theta, X))
    assert_close(jacobian, differentiate(source, theta, X))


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
    check(net, circuit, features.parameters, ansatz.parameters, OBSERVABLE)


def test_a_transpiled_circuit_with_a_layout():
    features, ansatz = (
        library.zz_feature_map(4, reps=1),
        library.real_amplitudes(4, reps=1, entanglement="full"),
    )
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
        check(
            wq.from_qiskit(physical, "x", observable=given),
            circuit,
            features.parameters,
            ansatz.parameters,
            meant,
        )


def test_loose_names_bind_in_the_order_given_and_inputs_may_sort_last():
    weights, inputs = [Parameter(f"w{k}") for k in range(12)], [Parameter("z b"), Parameter("z a")]
    circuit = QuantumCircuit(4)
    for k, weight in enumerate(weights):
        circuit.ry((k + 1) / 4 * weight + inputs[k % 2].sin() * weights[0] ** 2, k % 4)
        circuit.cx(k % 4, (k + 1) % 4)
    check(
        wq.from_qiskit(circuit, inputs, weights, OBSERVABLE), circuit, inputs, weights, OBSERVABLE
    )
    assert wq.from_qiskit(circuit, inputs).weight_names[:4] == ["w0", "w1", "w10", "w11"]


def test_unusual_instructions():
    w = ParameterVector("w", 3)
    circuit, impostor = QuantumCircuit(4), QuantumCircuit(1, name="rx")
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
    check(net, circuit, [], w, OBSERVABLE)


def test_channels_and_a_later_reset():
    circuit = library.real_amplitudes(4, reps=1)
    circuit.append(Kraus([np.diag([0.8, 1]), np.array([[0, 0], [0.6, 0]])]), [0])
    circuit.reset(2)
    circuit.cry(0.5, 0, 2)
    check(
        wq.from_qiskit(circuit, observable=OBSERVABLE),
        circuit,
        [],
        circuit.parameters,
        OBSERVABLE,
        DensityMatrix,
    )


def test_a_list_of_observables():
    circuit = library.real_amplitudes(4, reps=1)
    net, theta = (
        wq.from_qiskit(circuit, observable=[OBSERVABLE, wq.Projector("10", [0, 3])]),
        np.arange(8.0),
    )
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


def refused(change, **options):
    circuit = QuantumCircuit(2, 1)
    circuit.ry(Parameter("a"), 0)
    change(circuit)
    return lambda: wq.from_qiskit(circuit, **options)


def conditional(circuit):
    with circuit.if_test((0, 1)):
        circuit.x(1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (refused(lambda c: (c.measure(0, 0), c.h(0))), "mid-circuit measure before h"),
        (refused(conditional), "if_else"),
        (refused(lambda c: c.append(Gate("mystery", 1, []), [0])), "mystery"),
        (
            refused(
                lambda c: c.append(
                    library.PauliEvolutionGate(SparsePauliOp(["XI", "ZZ"]), 0.9), [0, 1]
                )
            ),
            "differs.*PauliEvolution",
        ),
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
    monkeypatch.setattr(wq.Circuit, "rz", wq.Circuit.rx)
    with pytest.raises(wq.UnsupportedError, match=r"differs from its source.* rz"):
        wq.from_qiskit(library.efficient_su2(qubits))


@pytest.mark.parametrize("seed", range(25))
def test_export_bound_and_free(seed):
    case = random_case(seed, noisy=seed % 3 == 0, most_qubits=4)
    theta, x = np.array([0.3, -0.8, 1.1]), np.array([0.5, -0.2])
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
