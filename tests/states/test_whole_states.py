"""Probabilities, states and density matrices with their derivatives, against the twin.

As a script it takes any range of seeds: python -m tests.states.test_whole_states FIRST END
"""

import sys

import numpy as np
import pytest
from qiskit.quantum_info import Operator
from scipy.stats import unitary_group

import wideqnn as wq
from tests.helpers.reference import assert_close, differentiate, random_whole_case
from wideqnn._circuit.blocks import controlled, standard
from wideqnn._circuit.circuit import assembled, freeze
from wideqnn._circuit.gates import STANDARD_GATES
from wideqnn._evaluate.evaluator import Evaluator
from wideqnn._models.model import function_of
from wideqnn._models.state_function import density_matrix_of, probabilities_of, state_of


def twins_matrix(case, theta, x, qubits):
    others = [qubit for qubit in range(case.qubits) if qubit not in qubits]
    states = case.twin(theta, x).states.transpose([1 + q for q in (*qubits[::-1], *others)] + [0])
    halves = states.reshape(2 ** len(qubits), -1)
    return halves @ halves.conj().T


def check(seed, **options):
    """Values at several points, and the derivatives along one direction at the last."""
    case, rng = random_whole_case(seed, **options), np.random.default_rng(seed)
    circuit = freeze(case.circuit())
    order = rng.permutation(case.qubits).tolist()
    some = order[: rng.integers(1, min(case.qubits, 4) + 1)]
    kinds = [
        (
            probabilities_of(circuit, some),
            lambda *at: twins_matrix(case, *at, some).diagonal().real,
        ),
        (
            density_matrix_of(circuit, some),
            lambda *at: twins_matrix(case, *at, some).ravel().view(float),
        ),
    ]
    if not circuit.has_noise:

        def state(*at):
            return case.twin(*at).states[0].transpose(order[::-1]).ravel().view(float)

        kinds.append((state_of(circuit, order), state))
    function, expected = kinds[seed % len(kinds)]
    sizes = ([1, 2], [1, 3, 19]) if case.qubits < 12 else ([1], [2])
    theta = rng.normal(size=(rng.choice(sizes[0]), 3))
    X = rng.normal(size=(rng.choice(sizes[1]), 2))
    values = function.values(theta, X)
    assert_close(values[0, 0], expected(theta[0], X[0]))
    assert_close(values[-1, -1], expected(theta[-1], X[-1]))

    cotangent = np.zeros_like(values)
    cotangent[-1, -1] = rng.normal(size=values.shape[2]) / np.sqrt(values.shape[2])
    by_weights, by_inputs = function.pull_back(theta, X, cotangent, by_inputs=True)
    dw, dx = rng.normal(size=3) / 3, rng.normal(size=2) / 3

    def along(step, _):
        return cotangent[-1, -1] @ expected(theta[-1] + step * dw, X[-1] + step * dx)

    slope = differentiate(along, np.zeros(1), None, 2.0**-9)[0]
    assert_close(by_weights[-1] @ dw + by_inputs[-1] @ dx, slope, 1e-9)
    assert_close(function.pull_back(theta, X, cotangent, by_inputs=False)[0], by_weights)
    if values.size * 2**case.qubits < 1e6:
        jacobian = function.jacobian(theta, X)[1]
        assert_close(np.einsum("snc,sncp->sp", cotangent, jacobian), by_weights)


def run(seed):
    """Some are too large for one block."""
    if seed % 16 == 14:
        check(seed, qubits=15 + seed % 3, most_gates=40, noisy=False)
    elif seed % 16 == 15:
        check(seed, qubits=8, most_gates=20, noisy=True)
    else:
        check(seed, most_gates=40)


@pytest.mark.parametrize("seed", range(16))
def test_random_circuits(seed):
    run(seed)


@pytest.mark.parametrize("values", ["1", "010", "0110", "11101"])
def test_every_gate_under_controls(values):
    rng, count = np.random.default_rng(0), len(values)
    for gate in (gate for gate in STANDARD_GATES if gate.num_qubits <= 3):
        angles = rng.uniform(-9, 9, len(gate.periods)).tolist()
        width = count + gate.num_qubits
        symbols = wq.Circuit(width, weights=len(angles))
        start = unitary_group.rvs(2, random_state=rng)
        symbols.unitary(start, range(width))
        alone = wq.Circuit(gate.num_qubits)
        getattr(alone, gate.name)(*angles, *range(gate.num_qubits))
        expected = wq.Network(symbols).state(angles).reshape(-1, 2**count)
        column = int(values[::-1], 2)
        expected[:, column] = Operator(alone.to_qiskit()).data @ expected[:, column]
        for given in (angles, list(symbols.weights)):
            block = standard(gate.name, *given, *range(count, width))
            block = controlled(block, range(count), [value == "1" for value in values])
            found = wq.Network(symbols.compose(assembled(symbols, width, block))).state(angles)
            assert_close(abs(np.vdot(found, expected)), 1.0)


def test_large_matrices_and_many_controls_are_applied_as_they_are(tmp_path):
    matrix = unitary_group.rvs(256, random_state=0)
    circuit = wq.Circuit(16, weights=1)
    circuit.ry(circuit.weights[0], 0)
    circuit.controlled_unitary([[0, 1], [1, 0]], "1" + "0" * 14, range(16))
    circuit.controlled_unitary(matrix, "1", [15, *range(1, 9)])
    net = wq.Network(circuit, wq.Projector("1" + "0" * 8, [15, *range(1, 9)]))
    wq.save(net, tmp_path / "net.wqnn")
    values, jacobian = wq.load(tmp_path / "net.wqnn").value_and_jacobian([0.7])
    chance = abs(matrix[0, 0]) ** 2
    assert_close(values, [np.sin(0.35) ** 2 * chance])
    assert_close(jacobian, [[np.sin(0.7) / 2 * chance]])
    assert net.plan().engine == "dense"
    assert [gate.name for gate in circuit.inverse().gates()][:2] == ["controlled_unitary"] * 2
    with pytest.raises(wq.TooCostlyError, match="too many rotations"):
        wq.Network(wq.Circuit(100).compose(circuit))([0.7])


def test_a_deferred_plan_is_made_once_it_would_have_paid():
    net = wq.Network(wq.circuits.brickwork(6, 2, 1))
    computation = function_of(net).computation
    computation.defer_planning()
    theta = np.arange(12.0)
    first = net(theta, [[0.3]])
    assert not isinstance(computation.evaluator_for("values", 1), Evaluator)
    assert isinstance(computation.evaluator_for("values", 10**7), Evaluator)
    assert isinstance(computation.evaluator_for("values", 1), Evaluator)
    assert_close(net(theta, [[0.3]]), first)


@pytest.mark.parametrize(
    ("matrix", "values", "message"),
    [
        (np.eye(2), [1], "string of 0 and 1"),
        (np.eye(2), "11", "3 qubits"),
        (np.ones((2, 2)), "1", "not unitary"),
    ],
)
def test_bad_controlled_unitaries(matrix, values, message):
    with pytest.raises(wq.InputError, match=message):
        wq.Circuit(3).controlled_unitary(matrix, values, [0, 1])


def test_a_gradient_after_the_values_takes_their_states_only_at_the_same_point():
    circuit = freeze(wq.circuits.brickwork(4, 3, 2))
    function, fresh = (probabilities_of(circuit, [0, 2]) for _ in range(2))
    rng = np.random.default_rng(0)
    theta, X = rng.normal(size=(1, circuit.num_weights)), rng.normal(size=(3, 2))
    cotangent = rng.normal(size=(1, 3, 4))
    for weights, rows in ((theta, X), (theta + 1, X), (theta, X + 1)):
        function.values(theta, X)
        expected = fresh.pull_back(weights, rows, cotangent, True)
        for _ in range(2):
            found = function.pull_back(weights, rows, cotangent, True)
            assert all(map(np.array_equal, found, expected))


def test_left_states_are_not_taken_for_more_rows_of_no_inputs():
    function = probabilities_of(freeze(wq.circuits.brickwork(4, 3, 0)), [0, 2])
    theta = np.random.default_rng(0).normal(size=(1, function.num_weights))
    cotangent = np.arange(4.0).reshape(1, 1, 4)
    of_one, _ = function.pull_back(theta, np.empty((1, 0)), cotangent, False)
    function.values(theta, np.empty((1, 0)))
    of_three, _ = function.pull_back(theta, np.empty((3, 0)), cotangent.repeat(3, axis=1), False)
    assert_close(of_three, 3 * of_one)


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        try:
            run(seed)
        except Exception as error:
            print(f"Seed {seed}: {error!r:.300}", flush=True)
    print("Done.")
