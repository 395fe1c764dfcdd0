"""Braket's gates and pragmas, against the matrices and channels that its documentation defines."""

import numpy as np
import pytest
from qiskit.quantum_info import DensityMatrix, Kraus, Operator, pauli_basis
from scipy.linalg import block_diag, expm

import wideqnn as wq
from tests.helpers.reference import MATRICES, assert_close

I, X, Y, Z = (MATRICES[letter] for letter in "IXYZ")  # noqa: E741
A, B, C = 0.7, -0.4, 1.1
V = np.array([[1 + 1j, 1 - 1j], [1 - 1j, 1 + 1j]]) / 2


def axis(angle):
    return np.cos(angle) * X + np.sin(angle) * Y


def turn(angle, generator):
    return expm(-0.5j * angle * generator)


def phase_on(index):
    return np.diag(np.exp(1j * A * np.eye(4)[index]))


# The first qubit is the high bit of each matrix's index.
GATES = {
    "i": I,
    "si": np.diag([1, -1j]),
    "ti": np.diag([1, np.exp(-0.25j * np.pi)]),
    "v": V,
    "vi": V.conj().T,
    "cv": block_diag(I, V),
    "cnot": block_diag(I, X),
    "ccnot": block_diag(I, I, I, X),
    "ecr": (np.kron(X, I) - np.kron(Y, X)) / np.sqrt(2),
    f"phaseshift({A})": np.diag([1, np.exp(1j * A)]),
    f"cphaseshift({A})": phase_on(3),
    f"cphaseshift00({A})": phase_on(0),
    f"cphaseshift01({A})": phase_on(1),
    f"cphaseshift10({A})": phase_on(2),
    f"xx({A})": turn(A, np.kron(X, X)),
    f"yy({A})": turn(A, np.kron(Y, Y)),
    f"zz({A})": turn(A, np.kron(Z, Z)),
    f"xy({A})": block_diag(1, turn(-A, X), 1),
    f"pswap({A})": block_diag(1, np.exp(1j * A) * X, 1),
    f"gpi({A})": axis(A),
    f"gpi2({A})": turn(np.pi / 2, axis(A)),
    f"prx({A}, {B})": turn(A, axis(B)),
    f"ms({A}, {B}, {C})": turn(C, np.kron(axis(A), axis(B))),
}
DECAY = [np.diag([1, 0.8]), np.array([[0, 0.6], [0, 0]])]
PAIRS = [np.kron(a, b) for a in (I, X, Y, Z) for b in (I, X, Y, Z)]
PRAGMAS = {
    "unitary([[0, 1.0im, 0, 0], [1, 0, 0, 0], [0, 0, 0.6 - 0.8im, 0], [0, 0, 0, -1.0]])": [
        block_diag([[0, 1j], [1, 0]], 0.6 - 0.8j, -1)
    ],
    "noise bit_flip(0.36)": [0.8 * I, 0.6 * X],
    "noise phase_flip(0.36)": [0.8 * I, 0.6 * Z],
    "noise pauli_channel(0.04, 0.16, 0.16)": [0.8 * I, 0.2 * X, 0.4 * Y, 0.4 * Z],
    "noise depolarizing(0.27)": [0.73**0.5 * I, 0.3 * X, 0.3 * Y, 0.3 * Z],
    "noise two_qubit_depolarizing(0.15)": [0.85**0.5 * PAIRS[0], *(0.1 * p for p in PAIRS[1:])],
    "noise two_qubit_dephasing(0.27)": [
        0.73**0.5 * PAIRS[0],
        *(0.3 * PAIRS[k] for k in (3, 12, 15)),
    ],
    "noise amplitude_damping(0.36)": DECAY,
    "noise generalized_amplitude_damping(0.36, 0.64)": [
        *(0.8 * k for k in DECAY),
        *(0.6 * X @ k @ X for k in DECAY),
    ],
    "noise phase_damping(0.36)": [np.diag([1, 0.8]), np.diag([0, 0.6])],
    "noise kraus([[0.6, 0], [0, 0.6im]], [[0, 0.8], [0.8, 0]])": [np.diag([0.6, 0.6j]), 0.8 * X],
}
ORDER = [2, 0, 3, 1]
START = "OPENQASM 3.0;\nqubit[4] q;\n" + "".join(
    f"U({k + 0.5}, {k}, 0) q[{k}];\n" for k in range(4)
)


def state_of(text):
    return DensityMatrix(wq.from_qasm(text).circuit.to_qiskit())


def check(line, operators):
    qubits = ORDER[: len(operators[0]).bit_length() - 1]
    net = wq.from_qasm(START + line.format(", ".join(f"q[{qubit}]" for qubit in qubits)))
    ours = DensityMatrix(net.circuit.to_qiskit()).data
    fresh = len(ours) // 16  # a channel may take further qubits, which are traced out
    expected = state_of(START).evolve(
        Kraus([np.asarray(k, complex) for k in operators]), qubits[::-1]
    )
    assert_close(np.einsum("aiaj->ij", ours.reshape(fresh, 16, fresh, 16)), expected.data)


@pytest.mark.parametrize("gate", GATES)
def test_a_gate_with_its_global_phase(gate):
    matrix = GATES[gate]
    check(f"ctrl @ {gate} {{}};", [block_diag(np.eye(len(matrix)), matrix)])


@pytest.mark.parametrize("pragma", PRAGMAS)
def test_a_pragma(pragma):
    check(f"#pragma braket {pragma} {{}}\n", PRAGMAS[pragma])


def test_results_are_the_default_observable():
    text = START + (
        "#pragma braket verbatim\nbox { cnot q[0], q[1]; }\n"
        "#pragma braket result expectation x(q[0]) @ h(q[2])\n"
        "#pragma braket result expectation hermitian([[1+0im, 0-2im], [0+2im, 0+0im]]) q[1]\n"
        "#pragma braket result probability q[3], q[1]\n"
        "#pragma braket result expectation z all\n"
        "#pragma braket result state_vector\n"
    )
    state = state_of(text)
    expected = [
        state.expectation_value(Operator(np.kron((X + Z) / np.sqrt(2), X)), [0, 2]),
        state.expectation_value(Operator([[1, -2j], [2j, 0]]), [1]),
        *state.probabilities([1, 3]),
        *(state.expectation_value(pauli_basis(1)[3], [qubit]) for qubit in range(4)),
    ]
    assert_close(wq.from_qasm(text)([]), [np.real(expected)])
    assert_close(wq.from_qasm(text, observable="Z3")([]), np.real(expected[-1:]))


@pytest.mark.parametrize("qubit", ["q[{}]", "${}"])
def test_all_means_the_qubits_that_gates_or_results_name(qubit):
    first, second, third = (qubit.format(index) for index in (1, 3, 4))
    text = "qubit[6] q;\n" * (qubit[0] == "q") + f"ry(1.0) {second};\nx {first};\n"
    text += "#pragma braket result probability all\n#pragma braket result expectation z all\n"
    zero, one = np.cos(0.5) ** 2, np.sin(0.5) ** 2
    assert_close(wq.from_qasm(text)([]), [[0, 0, zero, one, -1, np.cos(1)]])
    text += f"#pragma braket result density_matrix {third}\n"
    assert_close(wq.from_qasm(text)([]), [[0, 0, 0, 0, zero, 0, one, 0, -1, np.cos(1), 1]])
