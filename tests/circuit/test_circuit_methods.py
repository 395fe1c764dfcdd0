"""Composing, inverting, copying and listing circuits, their signatures, and trained amplitudes."""

import ast
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from qiskit.quantum_info import DensityMatrix, Operator
from scipy.stats import unitary_group

import wideqnn as wq
from tests.helpers.reference import QISKIT_GATES, Case, assert_close, differentiate, random_case
from wideqnn._circuit import gate_methods

THETA = np.array([0.3, -0.8, 1.1])
ROW = np.array([0.5, -0.2])


def matrix_of(circuit, weights=THETA, inputs=ROW):
    return Operator(circuit.to_qiskit(weights, inputs))


@pytest.mark.parametrize("name", QISKIT_GATES)
def test_the_inverse_of_each_gate(name):
    gate = QISKIT_GATES[name]
    circuit = wq.Circuit(gate.num_qubits, 2, 3)
    angles = [*circuit.weights, np.sin(circuit.inputs[0])][: len(gate.params)]
    getattr(circuit, name)(*angles, *range(gate.num_qubits))
    assert matrix_of(circuit.inverse()).equiv(matrix_of(circuit).adjoint())


def test_the_inverse_of_matrices_and_what_has_none():
    circuit = wq.Circuit(3, 2, 3)
    circuit.unitary(unitary_group.rvs(4, random_state=0), [2, 0])
    circuit.pauli_rotation(circuit.weights[1] + 0.4, "XYZ", [1, 2, 0])
    assert matrix_of(circuit.compose(circuit.inverse())).equiv(np.eye(8))
    with pytest.raises(wq.UnsupportedError, match="depolarize is not unitary"):
        circuit.with_noise(depolarize=0.1).inverse()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("weights", ["shared", "new"])
def test_compose(seed, weights):
    first = wq.circuits.brickwork(5, 1, 1)
    first.rx(np.cos(first.weights[0] * first.inputs[0]), 2)
    second = random_case(seed, most_qubits=4).circuit()
    if any(gate.name == "prepare_state" for gate in second.gates()):
        with pytest.raises(wq.InputError, match="must come first"):
            first.compose(second)
        return
    qubits = [4, 1, 3, 0][: second.num_qubits]
    both = first.compose(second, qubits, weights=weights)
    theta = np.linspace(-1, 1, 8 if weights == "new" else 5)
    expected = matrix_of(first, theta[:5], ROW[:1]).compose(
        matrix_of(second, theta[5:] if weights == "new" else theta[:3]), qubits
    )
    assert matrix_of(both, theta).equiv(expected)
    assert first.num_gates + second.num_gates == both.num_gates


def test_compose_matches_names():
    first = wq.Circuit(1, ["a", "b"], ["u"])
    second = wq.Circuit(1, ["c", "a"], ["u"])
    second.ry(second.inputs @ [1.0, 10.0] + second.weights[0], 0)
    net = wq.Network(first.compose(second, weights="new"))
    assert (net.input_names, net.weight_names) == (["a", "b", "c"], ["u", "u'"])
    assert_close(net([5.0, 0.2], [[0.1, 7.0, 0.3]]), [np.cos(1.5)])
    with pytest.raises(wq.InputError, match="u is an input of one circuit and a weight"):
        first.compose(wq.Circuit(1, ["u"]))
    with pytest.raises(wq.InputError, match="out of range"):
        first.compose(wq.Circuit(2))


def test_a_copy_is_independent_and_keeps_its_period():
    circuit = wq.circuits.brickwork(8, 2, 1)
    copy = circuit.copy()
    assert wq.Network(copy).infinite_width().num_qubits > 8
    copy.rx(copy.weights[0], 0)
    assert copy.num_gates == circuit.num_gates + 1


@pytest.mark.parametrize("seed", range(8))
def test_the_listed_gates_build_the_circuit_again(seed):
    circuit = random_case(seed, noisy=True, most_qubits=3).circuit()
    circuit.kraus([np.diag([0.8, 1]), [[0, 0], [0.6, 0]]], 0)
    twice = circuit.copy()
    for name, parameters, qubits in list(twice.gates()):
        if name in ("unitary", "pauli_rotation"):
            getattr(twice, name)(*parameters, qubits)
        elif name != "prepare_state":
            getattr(twice, name)(*parameters, *qubits)
    once = circuit.to_qiskit(THETA, ROW)
    again = once.copy_empty_like()
    for instruction in once.data:
        if instruction.name != "state_preparation":
            again.append(instruction)
    expected = DensityMatrix(once).evolve(again)
    assert_close(DensityMatrix(twice.to_qiskit(THETA, ROW)).data, expected.data)


def test_the_stub_follows_the_gate_table():
    stub = Path(gate_methods.__file__).with_suffix(".pyi").read_text()
    assert ast.dump(ast.parse(stub)) == ast.dump(ast.parse(gate_methods.stub_text()))


def test_gates_take_keywords():
    circuit = wq.Circuit(2)
    circuit.crx(target=0, control=1, angle=0.5)
    assert list(circuit.gates()) == [("crx", (0.5,), (1, 0))]


def test_a_type_checker_rejects_an_unknown_gate(tmp_path):
    pytest.importorskip("mypy")
    program = (
        "from wideqnn._circuit.circuit import Circuit\n"
        "c = Circuit(2)\nc.rzx(c.weights[0], 0, [1])\nc.rxz(0.1, 0, 1)\nc.rx(0.1)\n"
    )
    source = str(Path(wq.__file__).parents[1])
    (tmp_path / "mypy.ini").write_text(
        f"[mypy]\nmypy_path = {source}\nfollow_imports = skip\nignore_missing_imports = True\n"
        "[mypy-wideqnn._circuit.circuit,wideqnn._circuit.gate_methods]\nfollow_imports = silent\n"
    )
    command = [sys.executable, "-m", "mypy", "--no-site-packages", "-c", program]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    errors = [line for line in output.splitlines() if "error:" in line]
    assert len(errors) == 2, output
    assert 'has no attribute "rxz"' in errors[0]
    assert 'Missing positional argument "qubit"' in errors[1]


@pytest.mark.parametrize("is_complex", [False, True])
def test_amplitudes_that_follow_a_layer_have_derivatives(is_complex):
    def build(c, x, w):
        # Zeros, given and padded, are where the usual angles have no derivative.
        amplitudes = np.tanh(w[:3].reshape(3, 1) * x).ravel()
        c.prepare_state(
            amplitudes, [2, 0, 3], imag=w[3] * is_complex * x[[0, 1] * 3], normalize=True
        )
        c.ry(w[3], [0, 1])
        c.cx([0, 1], [2, 3])

    case = Case(build, 4, 2, 4, {"X0 Z2": 1.0, "Y3": 0.5, "Z3": 0.3})
    theta = np.array([0.0, 0.7, -0.4, 1.3])
    X = np.array([[0.9, 0.0], [0.4, -1.0]])
    values, jacobian = case.network().value_and_jacobian(theta, X)
    assert_close(values, case.values(theta, X))
    assert_close(jacobian, case.jacobian(theta, X, 2.0**-9))
    with pytest.raises(wq.InputError, match="not finite"):
        case.network()(theta, [[0.0, 0.0]])


def test_trained_amplitudes_must_keep_their_length():
    circuit = wq.Circuit(1, weights=2)
    with pytest.raises(wq.InputError, match="normalize=True"):
        circuit.prepare_state(circuit.weights)
    circuit.prepare_state([np.cos(circuit.weights[0]), np.sin(circuit.weights[0])])
    assert_close(wq.Network(circuit).jacobian([0.3, 0]), [[-2 * np.sin(0.6), 0]])


def test_amplitude_encoding_has_derivatives_by_the_inputs():
    def build(c, x, w):
        c.h(3)
        c.prepare_state(x, [1, 2, 0], normalize=True)
        c.crx(w[0], [3, 0], [0, 1])

    case = Case(build, 4, 5, 1, {"Z1 X2": 1.0, "Y0": 0.5})
    x = np.array([0.0, 0.0, 0.5, -1.0, 0.7])
    expected = differentiate(lambda row, theta: case.values(theta, [row]), x, [0.8], 2.0**-9)
    assert_close(case.network().input_jacobian([0.8], [x]), expected)
