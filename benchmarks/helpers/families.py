"""Wide and deep circuits as users write them, as plain lists of gates that any simulator can read."""

from typing import NamedTuple

import numpy as np


class Gates(NamedTuple):
    """Each gate is (letters, qubits, weight): a Pauli rotation, or "CZ", "CX" or "H" with None."""

    qubits: int
    gates: list
    weights: int


def heavy_hex():
    """The number of qubits, 127, and the edges of seven rows that are joined by bridge qubits."""
    edges = []
    rows = []
    bridges = []
    count = 0
    for row in range(7):
        columns = range(int(row == 6), 15 - (row == 0))
        qubit_at = {column: count + place for place, column in enumerate(columns)}
        rows.append(qubit_at)
        count += len(columns)
        edges += [(qubit_at[column], qubit_at[column + 1]) for column in columns[:-1]]
        if row < 6:
            crossings = range(2 * (row % 2), 15, 4)
            bridges.append({column: count + place for place, column in enumerate(crossings)})
            count += len(crossings)
    for row, bridge_at in enumerate(bridges):
        for column, bridge in bridge_at.items():
            edges += [(rows[row][column], bridge), (bridge, rows[row + 1][column])]
    return count, edges


def grid_matchings(side):
    """The number of qubits of a square grid, and its edges as four sets of disjoint pairs."""
    matchings = []
    for parity in (0, 1):
        starts = [(line, step) for line in range(side) for step in range(parity, side - 1, 2)]
        matchings.append([(line * side + step, line * side + step + 1) for line, step in starts])
        matchings.append([(step * side + line, (step + 1) * side + line) for line, step in starts])
    return side * side, matchings


def cubic_graph(nodes, seed=0):
    """The edges of a ring, and of a random matching that has none of the ring's edges."""
    rng = np.random.default_rng(seed)
    ring = [(node, (node + 1) % nodes) for node in range(nodes)]
    while True:
        pairs = rng.permutation(nodes).reshape(-1, 2)
        if not np.isin((pairs[:, 0] - pairs[:, 1]) % nodes, (1, nodes - 1)).any():
            return ring + [tuple(pair) for pair in pairs.tolist()]


def efficient(qubits, matchings, layers, entangler="CZ"):
    """Each layer is RY and RZ on every qubit and then its edges. A last RY ends the circuit.

    Every rotation has a weight of its own. The entangler is "CZ", "CX" or a rotation's letters.
    """
    is_fixed = entangler in ("CZ", "CX")
    gates = []
    weights = 0
    for layer in range(layers + 1):
        is_last = layer == layers
        for letter in "Y" if is_last else "YZ":
            gates += [(letter, (qubit,), weights + qubit) for qubit in range(qubits)]
            weights += qubits
        for edge in () if is_last else matchings[layer % len(matchings)]:
            gates.append((entangler, edge, None if is_fixed else weights))
            weights += not is_fixed
    return Gates(qubits, gates, weights)


def hex_ansatz(layers, entangler="CZ"):
    """Every layer acts on all edges of the heavy-hex lattice. Qubit 62 is near its middle."""
    qubits, edges = heavy_hex()
    return efficient(qubits, [edges], layers, entangler)


def grid_ansatz(side, layers, entangler="CZ"):
    """Every layer acts on a quarter of the grid's edges."""
    return efficient(*grid_matchings(side), layers, entangler)


def qaoa(nodes, depth):
    """QAOA for MaxCut on a cubic graph, and one edge of that graph.

    The last weight is the angle of the first RY, and is a quarter turn in the usual algorithm.
    """
    edges = cubic_graph(nodes)
    gates = [("Y", (node,), 2 * depth) for node in range(nodes)]
    for layer in range(depth):
        gates += [("ZZ", edge, 2 * layer) for edge in edges]
        gates += [("X", (node,), 2 * layer + 1) for node in range(nodes)]
    return Gates(nodes, gates, 2 * depth + 1), edges[0]


def network(qubits, gates, weights, observable, **options):
    """The `wq.Network` of a list of gates, as in `network(*hex_ansatz(6), {"Z62": 1.0})`."""
    import wideqnn as wq  # The peers' environments read this file too, and do not have wideqnn.

    circuit = wq.Circuit(qubits, weights=weights)
    for letters, wires, weight in gates:
        if weight is None:
            getattr(circuit, letters.lower())(*wires)
        else:
            circuit.pauli_rotation(circuit.weights[weight], letters, list(wires))
    return wq.Network(circuit, observable, **options)
