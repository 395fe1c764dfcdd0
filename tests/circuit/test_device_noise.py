"""Rates for each qubit, two-qubit channels and devices' noise, against Qiskit and Aer."""

import pickle

import numpy as np
import pennylane as qml
import pytest
from qiskit import QuantumCircuit, qasm3, transpile
from qiskit.circuit import Gate, Parameter, library
from qiskit.circuit.library import RXGate, efficient_su2
from qiskit.primitives import StatevectorSampler
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import DensityMatrix, Kraus, Pauli, pauli_basis, random_unitary
from qiskit.transpiler import CouplingMap, InstructionProperties
from qiskit_aer import AerSimulator, noise
from qiskit_machine_learning.neural_networks import SamplerQNN

import wideqnn as wq
from tests.helpers.reference import Case, assert_close, differentiate, equally_spaced

LINE = CouplingMap.from_line(6, bidirectional=False)
BACKEND = GenericBackendV2(6, ["rz", "sx", "x", "ecr"], coupling_map=LINE, seed=1)


def written(pauli):
    return " ".join(f"{letter}{qubit}" for qubit, letter in enumerate(pauli.to_label()[::-1]))


def aer_state(circuit, model, method="density_matrix"):
    circuit = circuit.copy()
    circuit.save_density_matrix()
    simulator = AerSimulator(method=method, noise_model=model, fusion_enable=False)
    return simulator.run(circuit).result().data()["density_matrix"]


def check_state(circuit, theta, state, paulis, engine="auto"):
    strategy = wq.Strategy() if engine == "auto" else wq.Strategy(engine=engine)
    net = wq.Network(circuit, [written(pauli) for pauli in paulis], strategy=strategy)
    assert_close(net(theta)[0], [state.expectation_value(pauli).real for pauli in paulis])


def test_rates_for_each_qubit():
    circuit = wq.Circuit(3)
    circuit.x(range(3))
    noisy = circuit.with_noise(
        depolarize=[0.1, 0.0, 0.3], pauli=([0.0, 0.1, 0.0], 0.05, 0.2), amplitude_damp={2: 0.5}
    )
    assert_close(wq.Network(noisy, ["Z0", "Z1", "Z2"])([]), [[-0.81, -0.7, 0.5 - 0.63 / 2]])
    for wrong in ({"depolarize": [0.1, 0.2]}, {"pauli": 0.1}, {"amplitude_damp": {3: 0.1}}):
        with pytest.raises(wq.InputError, match=next(iter(wrong))):
            circuit.with_noise(**wrong)


def test_a_channel_toward_one_gets_no_noise_of_its_own():
    circuit = wq.Circuit(1)
    circuit.kraus([np.diag([0.0, 1.0]), [[0, 0], [1, 0]]], 0)
    assert_close(wq.Network(circuit.with_noise(depolarize=0.5))([]), [-1.0])


def random_pauli_error(rng):
    chances = rng.dirichlet([60] + [1] * 15)
    return noise.pauli_error(list(zip(pauli_basis(2).to_labels(), chances, strict=True)))


RELAXATION = noise.thermal_relaxation_error(5, 4, 1, 0.1).expand(
    noise.thermal_relaxation_error(3, 5, 1, 0.8)
)
PAIR_ERRORS = {
    "pauli": random_pauli_error,
    "then relaxation": lambda rng: random_pauli_error(rng).compose(RELAXATION),
    "after relaxation": lambda rng: RELAXATION.compose(random_pauli_error(rng)),
    "relaxation": lambda rng: RELAXATION,
}


@pytest.mark.parametrize("name", PAIR_ERRORS)
@pytest.mark.parametrize("engine", ["pauli", "dense"])
def test_two_qubit_channels(name, engine):
    channel = Kraus(PAIR_ERRORS[name](np.random.default_rng(0)).to_quantumchannel())
    circuit = wq.Circuit(3)
    circuit.u([0.4, 1.3, 2.0], [0.2, 0.9, -1.0], 0.0, range(3))
    circuit.crx(1.0, 0, 1)
    state = DensityMatrix(circuit.to_qiskit()).evolve(channel, [2, 0])
    circuit.kraus(channel.data, [2, 0])
    check_state(circuit, [], state, pauli_basis(3), engine)
    assert_close(DensityMatrix(circuit.to_qiskit()).data, state.data)


def test_a_fake_backend_matches_aer():
    source = transpile(
        efficient_su2(6, reps=2), BACKEND, initial_layout=range(6), seed_transpiler=0
    )
    model = noise.NoiseModel.from_backend(BACKEND)
    theta = np.random.default_rng(0).uniform(-3, 3, source.num_parameters)
    state = aer_state(source.assign_parameters(theta), model)
    paulis = pauli_basis(6)[np.random.default_rng(0).choice(4**6, 12)] + Pauli("IIZIII")
    for given in (BACKEND, model, AerSimulator.from_backend(BACKEND)):
        circuit = wq.from_qiskit(source).circuit.with_noise(model=given, readout=False)
        check_state(circuit, theta, state, paulis)
    assert_close(DensityMatrix(circuit.to_qiskit(theta)).data, state.data)


def test_gates_that_a_device_lacks_get_the_noise_of_their_translation():
    circuit = wq.circuits.on_graph(LINE, layers=2, inputs=0)
    circuit.cx(3, 2)
    theta = np.linspace(-2, 2, 12)
    native = transpile(
        circuit.to_qiskit(theta), BACKEND, initial_layout=range(6), optimization_level=0
    )
    model = noise.NoiseModel.from_backend(BACKEND)
    paulis = [Pauli("IIZIII"), Pauli("IXZYII"), Pauli("ZIIIIX")]
    for given in (BACKEND, model):
        noisy = circuit.with_noise(model=given, readout=False)
        check_state(noisy, theta, aer_state(native, model), paulis)
    circuit.cz(0, 5)
    with pytest.raises(wq.InputError, match=r"cz to the qubits \[0, 5\]"):
        circuit.with_noise(model=BACKEND)


def handwritten_model():
    model = noise.NoiseModel()
    model.add_all_qubit_quantum_error(noise.depolarizing_error(0.1, 1), "ry")
    model.add_quantum_error(noise.amplitude_damping_error(0.2), "ry", [1], warnings=False)
    model.add_all_qubit_quantum_error(noise.coherent_unitary_error(RXGate(0.2).to_matrix()), "h")
    model.add_all_qubit_quantum_error(noise.PauliLindbladError(["XZ", "IY"], [0.1, 0.05]), "cx")
    model.add_quantum_error(PAIR_ERRORS["then relaxation"](np.random.default_rng(1)), "cz", [1, 0])
    return model


def two_qubits(c, x, w):
    c.ry(w, [0, 1])
    c.cx(0, 1)
    c.h(0)
    c.rx(x[0], 1)
    c.cz(1, 0)


def test_a_handwritten_model_in_values_gradients_and_exact_kernels():
    model = handwritten_model()
    case = Case(two_qubits, 2, 1, 2, {"X0 Z1": 1.0, "Y1": 0.5})
    net = case.network().with_noise(model=model)

    def values(theta, X):
        states = [aer_state(case.circuit().to_qiskit(theta, x), model) for x in X]
        return np.array(
            [
                s.expectation_value(Pauli("ZX")) + s.expectation_value(Pauli("YI")) / 2
                for s in states
            ]
        ).real

    theta = np.array([0.4, 2.0])
    X = np.array([[0.3], [1.2]])
    assert_close(net(theta, X), values(theta, X))
    assert_close(net.jacobian(theta, X[:1]), differentiate(values, theta, X[:1]))
    _, covariance, ntk, _ = case.moments(X, [equally_spaced(2 * np.pi)] * 2, net)
    kernels = net.kernels(X, method="exact")
    assert_close(kernels.ntk, ntk)
    assert_close(kernels.covariance, covariance)


@pytest.mark.parametrize("engine", ["pauli", "dense"])
def test_a_bit_is_misread_in_any_basis(engine):
    chances = np.array([[[0.97, 0.03], [0.1, 0.9]], [[0.8, 0.2], [0.05, 0.95]]])
    model = noise.NoiseModel()
    for qubit in range(2):
        model.add_readout_error(chances[qubit], [qubit])
    circuit = wq.Circuit(2)
    circuit.u([0.4, 1.3], [0.2, 0.9], 0.0, range(2))
    circuit.crx(1.0, 0, 1)
    for letters in ("ZZ", "XY", "YZ"):
        turned = circuit.to_qiskit()
        for qubit, letter in enumerate(letters):
            turned.sdg(qubit) if letter == "Y" else None
            turned.h(qubit) if letter != "Z" else None
        read = DensityMatrix(turned).probabilities() @ np.kron(chances[1], chances[0])
        observables = [f"{letters[0]}0 {letters[1]}1", f"{letters[0]}0"]
        noisy = circuit.with_noise(model=model)
        net = wq.Network(noisy, observables, strategy=wq.Strategy(engine=engine))
        assert_close(net([])[0], [read @ [1, -1, -1, 1], read @ [1, -1, 1, -1]])


def test_what_a_model_cannot_give_is_refused():
    circuit = wq.from_qiskit(QuantumCircuit(2).compose(efficient_su2(2))).circuit
    broken = noise.NoiseModel()
    broken.add_all_qubit_quantum_error(noise.depolarizing_error(16 / 15, 2), "cx")
    labelled = noise.NoiseModel()
    labelled.add_all_qubit_quantum_error(noise.depolarizing_error(0.1, 1), "my_label")
    for model, message in (
        (broken, r"cx on the qubits \[0, 1\]"),
        (labelled, "my_label"),
        (noise.NoiseModel(), "no noise"),
        ("ibm_kyiv", "backend or an Aer NoiseModel"),
    ):
        with pytest.raises(wq.InputError, match=message):
            circuit.with_noise(model=model)


def model_of(**errors):
    model = noise.NoiseModel()
    for name, error in errors.items():
        model.add_all_qubit_quantum_error(error, name)
    return model


def flip(chance):
    return noise.pauli_error([("X", chance), ("I", 1 - chance)])


def check_import(source, given, state):
    circuit = wq.from_qiskit(source).circuit.with_noise(model=given, readout=False)
    check_state(circuit, [], state, pauli_basis(source.num_qubits)[1:16])


def test_each_coupler_has_its_own_gates_and_an_unused_gate_does_no_harm():
    backend = GenericBackendV2(3, ["rz", "sx", "x", "cx"], coupling_map=[[1, 2]], seed=0)
    properties = InstructionProperties(3e-7, 0.05)
    backend.target.add_instruction(library.ECRGate(), {(0, 1): properties})
    backend.target.add_instruction(Gate("xslow", 1, []), {(0,): properties})
    source = QuantumCircuit(3)
    source.sx(0)
    source.h(1)
    source.cx([0, 1], [1, 2])
    model = noise.NoiseModel.from_backend(backend)
    state = aer_state(transpile(source, backend, optimization_level=0), model)
    for given in (backend, model, AerSimulator(noise_model=model)):
        check_import(source, given, state)


def test_a_simulator_has_no_width_but_may_have_couplers():
    model = model_of(x=flip(0.1), cx=noise.depolarizing_error(0.5, 2))
    circuit = wq.Circuit(100)
    circuit.x(99)
    circuit.cx(99, 0)
    assert_close(
        wq.Network(circuit, "Z0").with_noise(model=AerSimulator(noise_model=model))([]), [-0.4]
    )
    coupled = AerSimulator(noise_model=model, coupling_map=LINE)
    circuit = wq.Circuit(3)
    circuit.cx(0, 2)
    with pytest.raises(wq.InputError, match="not coupled"):
        circuit.with_noise(model=coupled)


def test_a_scheduled_circuit_decays_while_it_waits():
    source = QuantumCircuit(3)
    source.x([0, 2])
    source.barrier()
    source.cx([0] * 5, [1] * 5)
    backend = GenericBackendV2(3, seed=0)
    source = transpile(source, backend, optimization_level=0, scheduling_method="alap")
    assert source.count_ops()["delay"]
    check_import(source, backend, aer_state(source, noise.NoiseModel.from_backend(backend)))


def test_a_delay_in_openqasm_gets_its_noise():
    model = noise.NoiseModel.from_backend(BACKEND)
    source = QuantumCircuit(1)
    source.x(0)
    source.delay(40, 0, "us")
    net = wq.from_qasm('include "stdgates.inc"; qubit q; x q; delay[40us] q;')
    expected = aer_state(source, model).expectation_value(Pauli("Z")).real
    assert_close(net.with_noise(model=model, readout=False)([]), [expected])


@pytest.mark.parametrize(
    "operation",
    [
        library.PauliGate("XZ"),
        library.DiagonalGate([1, 1j, 1, -1]),
        library.UnitaryGate(np.diag([1, 1j, 1, -1])),
        library.MCPhaseGate(1.0, 1),
        library.CXGate(ctrl_state=0),
        library.Initialize([0.6, 0, 0, 0.8]),
        library.Initialize("+1"),
    ],
    ids=lambda operation: operation.name,
)
def test_which_name_aer_gives_an_instruction(operation):
    names = ["pauli", "XZ", "diagonal", "unitary", "mcphase", "cx", "cz", "initialize"]
    widths = dict.fromkeys(names, 2) | dict.fromkeys(["x", "z", "h", "rz", "p", "reset"], 1)
    model = model_of(
        **{
            name: noise.coherent_unitary_error(random_unitary(2**width, seed))
            for seed, (name, width) in enumerate(widths.items())
        }
    )
    for label in (None, "plain"):
        labelled = operation.to_mutable()
        labelled.label = label
        source = QuantumCircuit(2)
        source.append(labelled, [0, 1])
        source.h(0)
        source.cz(0, 1)
        check_import(source, model, aer_state(source, model, "statevector"))


def test_a_gate_that_aer_cannot_run_is_written_in_those_that_it_can():
    model = model_of(cx=noise.depolarizing_error(0.1, 2))
    source = QuantumCircuit(2)
    source.h(0)
    source.cx(0, 1)
    source.iswap(0, 1)
    native = transpile(source, basis_gates=model.basis_gates, optimization_level=0)
    check_import(source, model, aer_state(native, model))


def test_what_decides_the_noise_outlives_every_kind_of_copy(tmp_path):
    model = model_of(reset=flip(0.1), slow=flip(0.2), delay=flip(0.3), ry=flip(0.05))
    source = QuantumCircuit(1)
    source.reset(0)
    source.ry(2 * Parameter("a"), 0, label="slow")
    source.delay(100, 0)
    circuit = wq.from_qiskit(source).circuit
    assert [gate.name for gate in circuit.gates()] == ["ry"]
    wq.save(circuit, tmp_path / "circuit.wqnn")
    longer = circuit.copy()
    longer.ry(np.sin(longer.weights[0]) * 0, 0)
    value = 0.8 * 0.6 * 0.4 * np.cos(1.0)
    for copy, qubit, expected in (
        (wq.load(tmp_path / "circuit.wqnn"), 0, value),
        (pickle.loads(pickle.dumps(circuit)), 0, value),
        (wq.Circuit(3).compose(circuit, [2]), 2, value),
        (longer, 0, 0.9 * value),
        (circuit.inverse(), 0, value / 0.8),
        (circuit.with_noise(depolarize=0.5), 0, value / 2),
    ):
        assert_close(wq.Network(copy, f"Z{qubit}").with_noise(model=model)([0.5]), [expected])


def test_rates_and_a_model_come_in_one_order_with_or_without_a_label():
    damping = noise.amplitude_damping_error(0.3)
    for label in (None, "slow"):
        source = QuantumCircuit(1)
        source.x(0, label=label)
        net = wq.from_qiskit(source).with_noise(depolarize=0.5)
        assert_close(net.with_noise(model=model_of(x=damping, slow=damping))([]), [-0.2])


def feedback_in_qiskit():
    source = QuantumCircuit(2, 1)
    source.x(0)
    source.measure(0, 0)
    source.reset(0)
    with source.if_test((0, 1)):
        source.x(1)
    return wq.from_qiskit(source, observable=["Z0", "Z1"])


def feedback_in_openqasm():
    text = """include "stdgates.inc"; qubit[2] q; bit c;
    x q[0]; c = measure q[0]; reset q[0]; if (c) x q[1];"""
    return wq.from_qasm(text, observable=["Z0", "Z1"])


def feedback_in_pennylane():
    @qml.qnode(qml.device("default.qubit"))
    def node():
        qml.X(0)
        qml.cond(qml.measure(0, reset=True), qml.X)(1)
        return qml.expval(qml.Z(0)), qml.expval(qml.Z(1))

    return wq.from_pennylane(node)


@pytest.mark.parametrize("load", [feedback_in_qiskit, feedback_in_openqasm, feedback_in_pennylane])
def test_the_gates_that_deferring_adds_get_no_noise(load):
    net = load()
    # The bit is 1 with a chance of 0.9, and the second X then leaves -0.8.
    assert_close(net.with_noise(depolarize=0.2)([]), [[1, 0.1 - 0.9 * 0.8]])
    model = model_of(x=flip(0.1), reset=flip(0.25), cx=noise.depolarizing_error(0.5, 2))
    model.add_readout_error([[1, 0], [0.5, 0.5]], [0])
    assert_close(net.with_noise(model=model, readout=False)([]), [[0.5, 0.55 - 0.45 * 0.8]])


def test_a_channel_that_needs_fresh_qubits_gets_no_noise():
    source = QuantumCircuit(1)
    source.append(Kraus([0.6 * np.eye(2), 0.8 * RXGate(1.0).to_matrix()]).to_instruction(), [0])
    source.x(0)
    net = wq.from_qiskit(source)
    assert_close(net.with_noise(depolarize=0.5)([]), net([]) / 2)
    assert_close(net.with_noise(model=model_of(x=flip(0.25), unitary=flip(0.5)))([]), net([]) / 2)


def test_a_sampler_misreads_an_idle_qubit():
    source = QuantumCircuit(2)
    source.x(0)
    model = noise.NoiseModel()
    model.add_all_qubit_readout_error([[0.9, 0.1], [0.2, 0.8]])
    net = wq.from_qiskit(SamplerQNN(circuit=source, sampler=StatevectorSampler()))
    assert_close(net.with_noise(model=model)([]), [np.kron([0.9, 0.1], [0.2, 0.8])])


def test_noise_whose_place_is_not_known_is_refused():
    with pytest.raises(wq.InputError, match="inverse of one that measures"):
        feedback_in_qiskit().circuit.inverse().with_noise(depolarize=0.1)
    part = QuantumCircuit(1)
    part.x(0)
    source = QuantumCircuit(1)
    source.append(part.to_gate(label="slow"), [0])
    with pytest.raises(wq.InputError, match="label 'slow'"):
        wq.from_qiskit(source).with_noise(model=model_of(slow=flip(0.1), x=flip(0.1)))
    source = QuantumCircuit(1)
    source.delay(Parameter("t"), 0)
    with pytest.raises(wq.InputError, match="no fixed duration"):
        wq.from_qiskit(source).with_noise(model=BACKEND)


def test_a_standard_gate_that_is_defined_in_openqasm_keeps_its_error():
    source = QuantumCircuit(2)
    source.sx(0)
    source.ecr(0, 1)
    circuit = wq.from_qasm(qasm3.dumps(source)).circuit.with_noise(model=BACKEND, readout=False)
    state = aer_state(source, noise.NoiseModel.from_backend(BACKEND))
    check_state(circuit, [], state, pauli_basis(2)[1:])
