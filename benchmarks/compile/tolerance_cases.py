"""Seeded circuits that are small enough to check exactly, in families that truncation finds hard."""

from typing import NamedTuple

import numpy as np

import wideqnn as wq
from benchmarks.helpers.families import cubic_graph, efficient, grid_matchings, network


class Case(NamedTuple):
    circuit: wq.Circuit
    observable: object
    theta: np.ndarray  # (S, P)
    X: np.ndarray | None = None


def layout(rng, most_qubits=14):
    """The qubits of a grid, a ring or a cubic graph, and its edges in sets that take turns."""
    kind = rng.integers(3)
    if kind == 0:
        qubits = most_qubits // 3 * 3
        _, matchings = grid_matchings(4)
        number = {
            4 * row + column: 3 * row + column for row in range(qubits // 3) for column in range(3)
        }
        inside = [[edge for edge in edges if set(edge) <= set(number)] for edges in matchings]
        return qubits, [[(number[a], number[b]) for a, b in edges] for edges in inside]
    qubits = most_qubits - 2 * int(rng.integers(2))
    edges = cubic_graph(qubits, int(rng.integers(1000)))
    matchings = [edges[0:qubits:2], edges[1:qubits:2], edges[qubits:]]
    return qubits, matchings[: 1 + kind]


def terms(rng, qubits, matchings):
    """Three outputs: one Z, one X, and the product of two letters on an edge."""
    a, b = matchings[0][rng.integers(len(matchings[0]))]
    letter = rng.choice(list("XZ"))
    return [f"Z{rng.integers(qubits)}", f"X{rng.integers(qubits)}", f"{letter}{a} {letter}{b}"]


def ising(qubits, matchings, field):
    couplings = {f"Z{a} Z{b}": -1.0 for edges in matchings for a, b in edges}
    return couplings | {f"X{qubit}": -field for qubit in range(qubits)}


def ansatz(rng, layers, most_qubits=14):
    qubits, matchings = layout(rng, most_qubits)
    gates = efficient(qubits, matchings, int(rng.integers(*layers)), rng.choice(["CZ", "ZZ", "XX"]))
    return network(*gates, "Z0").circuit, matchings


def small_angles(rng):
    circuit, matchings = ansatz(rng, (8, 14))
    theta = rng.normal(0, rng.uniform(0.05, 0.3), (4, circuit.num_weights))
    return Case(circuit, terms(rng, circuit.num_qubits, matchings), theta)


def uniform_angles(rng):
    circuit, matchings = ansatz(rng, (3, 6), 10)
    theta = rng.uniform(0, 2 * np.pi, (4, circuit.num_weights))
    return Case(circuit, terms(rng, circuit.num_qubits, matchings), theta)


def shared_weights(rng):
    """A variational Hamiltonian ansatz, with one weight for each kind of gate in each layer."""
    qubits, matchings = layout(rng)
    layers = int(rng.integers(3, 7))
    circuit = wq.Circuit(qubits, weights=2 * layers)
    for qubit in range(qubits):
        circuit.h(qubit)
    for layer in range(layers):
        for edges in matchings:
            for a, b in edges:
                circuit.rzz(circuit.weights[2 * layer], a, b)
        for qubit in range(qubits):
            circuit.rx(circuit.weights[2 * layer + 1], qubit)
    theta = rng.uniform(-0.1, 0.4, (2, 2 * layers))
    return Case(circuit, terms(rng, qubits, matchings), theta)


def reuploaded_data(rng):
    qubits, matchings = layout(rng, 12)
    layers = int(rng.integers(5, 8))
    circuit = wq.Circuit(qubits, weights=layers * qubits, inputs=3)
    for layer in range(layers):
        for qubit in range(qubits):
            circuit.ry(circuit.weights[layer * qubits + qubit], qubit)
            circuit.rx(circuit.inputs[qubit % 3], qubit)
        for a, b in matchings[layer % len(matchings)]:
            circuit.cz(a, b)
    theta = rng.normal(0, rng.uniform(0.05, 0.3), (1, circuit.num_weights))
    X = rng.uniform(-0.15, 0.3, (3, 3))
    return Case(circuit, terms(rng, qubits, matchings), theta, X)


def noise(rng):
    circuit, matchings = ansatz(rng, (6, 10), 8)
    noisy = circuit.with_noise(depolarize=rng.uniform(0, 0.01), amplitude_damp=rng.uniform(0, 0.02))
    theta = rng.normal(0, rng.uniform(0.1, 0.7), (2, circuit.num_weights))
    return Case(noisy, terms(rng, circuit.num_qubits, matchings), theta)


def trained_points(rng):
    """Weights from exact training on an Ising energy, early and late. The energy is an output too."""
    circuit, matchings = ansatz(rng, (6, 11), 12)
    energy = ising(circuit.num_qubits, matchings, rng.uniform(1, 3))
    start = rng.normal(0, 0.1, circuit.num_weights)
    options = {"record_weights": True, "record_every": 20}
    exact = wq.Network(circuit, energy, strategy=wq.Strategy(engine="dense"))
    run = wq.train(exact, None, None, start, wq.Adam(0.02, 60), **options)
    return Case(circuit, [*terms(rng, circuit.num_qubits, matchings), energy], run.weights[1::2])


def kicked_ising(rng):
    """Half of them have IBM's coupling of a quarter turn, and kicks near either Clifford point."""
    qubits, matchings = layout(rng, 12)
    circuit = wq.Circuit(qubits, weights=2)
    for _ in range(rng.integers(4, 7)):
        for qubit in range(qubits):
            circuit.rx(circuit.weights[0], qubit)
        for edges in matchings:
            for a, b in edges:
                circuit.rzz(circuit.weights[1], a, b)
    theta = rng.uniform(0.1, 0.5, (2, 2))
    if rng.random() < 0.5:
        theta[:, 1] = -np.pi / 2
        theta[1, 0] = np.pi / 2 - theta[1, 0] / 2
    magnetisation = {f"Z{qubit}": 0.25 for qubit in range(4)}
    return Case(circuit, [*terms(rng, qubits, matchings)[::2], magnetisation], theta)


def near_zero(rng):
    """Values are trivial at angles of 0 and 0.01, but gradients are not."""
    case = (small_angles, shared_weights, reuploaded_data)[rng.integers(3)](rng)
    signs = np.sign(case.theta[0])
    return case._replace(theta=np.array([0 * signs, 0.01 * signs, 0.01 * signs**2]))


FAMILIES = (
    small_angles,
    uniform_angles,
    shared_weights,
    reuploaded_data,
    noise,
    trained_points,
    kicked_ising,
    near_zero,
)


def case(number):
    """The family's name and the circuit with this number. The families take turns."""
    family = FAMILIES[number % len(FAMILIES)]
    return family.__name__.replace("_", " "), family(np.random.default_rng(number))
