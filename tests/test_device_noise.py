"""Rates for each qubit, two-qubit channels and devices' noise, against Qiskit and Aer."""

import numpy as np
import pytest
from qiskit import QuantumCircuit, transpile
from qiskit.circuit.library import RXGate, efficient_su2
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import DensityMatrix, Kraus, Pauli, pauli_basis
from qiskit.transpiler import CouplingMap
from qiskit_aer import AerSimulator, noise
from reference import Case, assert_close, differentiate, equally_spaced

import wideqnn as wq

LINE = CouplingMap.from_line(6, bidirectional=False)
BACKEND = GenericBackendV2(6, ["rz", "sx", "x", "ecr"], coupling_map=LINE, seed=1)


def written(pauli):
    return " ".join(f"{letter}{qubit}" for qubit, letter in enumerate(pauli.to_label()[::-1]))


def aer_state(circuit, model):
    circuit = circuit.copy()
    circuit.save_density_matrix()
    simulator = AerSimulator(method="density_matrix", noise_model=model, fusion_enable=False)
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
