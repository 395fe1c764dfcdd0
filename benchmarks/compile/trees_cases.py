"""The circuits of trees.py. Each is its gates, and one Pauli term as {qubit: letter}."""

from itertools import combinations

import numpy as np

from benchmarks.helpers.families import (
    Gates,
    cubic_graph,
    efficient,
    grid_ansatz,
    grid_matchings,
    heavy_hex,
    hex_ansatz,
    qaoa,
)

POINTS = 16


def angles(gates):
    return np.random.default_rng(0).uniform(0, 2 * np.pi, (POINTS, gates.weights))


def maxcut(nodes, depth):
    gates, edge = qaoa(nodes, depth)
    return gates, dict.fromkeys(edge, "Z")


def chain(qubits):
    return [[(qubit, qubit + 1) for qubit in range(first, qubits - 1, 2)] for first in (0, 1)]


def torus(*sides):
    """Sets of disjoint edges, two for each direction."""
    places = np.arange(np.prod(sides)).reshape(sides)
    matchings = []
    for parity in (0, 1):
        for axis, side in enumerate(sides):
            ends = [
                np.roll(places, -shift, axis).take(range(parity, side, 2), axis).ravel().tolist()
                for shift in (0, 1)
            ]
            matchings.append(list(zip(*ends, strict=True)))
    return matchings


def random_pairs(qubits, layers):
    rng = np.random.default_rng(1)
    return [
        list(map(tuple, rng.permutation(qubits).reshape(-1, 2).tolist())) for _ in range(layers)
    ]


def pooling(qubits):
    """A convolutional network: two layers on a chain, after which every other qubit is left."""
    matchings = []
    active = list(range(qubits))
    while len(active) > 1:
        matchings += [[(active[a], active[b]) for a, b in edges] for edges in chain(len(active))]
        active = active[::2]
    return efficient(qubits, matchings, len(matchings), "CX")


def trotter(qubits, edges, couplings, steps):
    """Each step has one angle for each coupling, and one for a field along X."""
    gates = [("Y", (qubit,), 0) for qubit in range(qubits)]
    weights = 1
    for _ in range(steps):
        gates += [
            (letters, edge, weights + k) for edge in edges for k, letters in enumerate(couplings)
        ]
        weights += len(couplings) + 1
        gates += [("X", (qubit,), weights - 1) for qubit in range(qubits)]
    return Gates(qubits, gates, weights)


def fourier(qubits):
    """The pattern of the quantum Fourier transform, on a product state."""
    gates = [("Y", (qubit,), qubit) for qubit in range(qubits)]
    for qubit in range(qubits):
        gates.append(("H", (qubit,), None))
        gates += [
            ("ZZ", (qubit, later), qubits + later - qubit) for later in range(qubit + 1, qubits)
        ]
    return Gates(qubits, gates, 2 * qubits)


def excitations(qubits, count, span):
    """Rotations about Jordan-Wigner strings, as in a coupled-cluster ansatz."""
    rng = np.random.default_rng(2)
    gates = [("Y", (qubit,), qubit) for qubit in range(qubits)]
    for weight in range(qubits, qubits + count):
        length = int(rng.integers(2, span + 1))
        first = int(rng.integers(qubits - length + 1))
        gates.append(("X" + "Z" * (length - 2) + "Y", tuple(range(first, first + length)), weight))
    return Gates(qubits, gates, qubits + count)


def parity(qubits):
    return dict.fromkeys(range(qubits), "Z")


def line(qubits):
    return [(qubit, qubit + 1) for qubit in range(qubits - 1)]


def flat(matchings):
    return [edge for edges in matchings for edge in edges]


W10 = {
    "hex_ansatz(6)": lambda: (hex_ansatz(6), {62: "Z"}),
    "qaoa(100, 4)": lambda: maxcut(100, 4),
    "qaoa(1000, 5)": lambda: maxcut(1000, 5),
}
VARIED = {
    "heavy hex, 7 layers": lambda: (hex_ansatz(7), {62: "Z"}),
    "heavy hex, 10 layers": lambda: (hex_ansatz(10), {62: "Z"}),
    "heavy hex, 6 layers of RZZ, XY": lambda: (hex_ansatz(6, "ZZ"), {62: "X", 63: "Y"}),
    "heavy hex, 4 layers of CX": lambda: (hex_ansatz(4, "CX"), {62: "Z"}),
    "heavy hex, 2 layers, parity": lambda: (hex_ansatz(2), parity(127)),
    "heavy hex, 7 kicks": lambda: (trotter(*heavy_hex(), ["ZZ"], 7), {62: "Z"}),
    "grid, 10 layers": lambda: (grid_ansatz(10, 10), {55: "Z"}),
    "grid, 14 layers": lambda: (grid_ansatz(10, 14), {55: "Z"}),
    "grid, 13 layers, at a corner": lambda: (grid_ansatz(10, 13), {0: "Z"}),
    "grid of 8 × 8, 4 layers, parity": lambda: (grid_ansatz(8, 4), parity(64)),
    "grid, 3 kicks": lambda: (trotter(144, flat(grid_matchings(12)[1]), ["ZZ"], 3), {78: "X"}),
    "strip of 4 × 40, 10 layers": lambda: (efficient(160, torus(4, 40), 10), {20: "Z"}),
    "cube of 6 × 6 × 6, 8 layers": lambda: (efficient(216, torus(6, 6, 6), 8), {0: "Z"}),
    "chain, 20 layers": lambda: (efficient(100, chain(100), 20), {50: "Z"}),
    "chain, 24 layers of CX": lambda: (efficient(100, chain(100), 24, "CX"), {50: "Z"}),
    "chain of 1,000, 6 layers, parity": lambda: (efficient(1000, chain(1000), 6), parity(1000)),
    "chain, 14 layers, two ends": lambda: (efficient(60, chain(60), 14), {10: "X", 50: "X"}),
    "staircase of 200, 6 layers": lambda: (efficient(200, [line(200)], 6, "CX"), {199: "Z"}),
    "Heisenberg chain, 6 steps": lambda: (
        trotter(80, flat(chain(80)), ["XX", "YY", "ZZ"], 6),
        {40: "Z"},
    ),
    "QAOA, 100 nodes, depth 5": lambda: maxcut(100, 5),
    "QAOA, 2,000 nodes, depth 6": lambda: maxcut(2000, 6),
    "QAOA, 60 nodes, depth 8": lambda: maxcut(60, 8),
    "QAOA, complete graph of 100": lambda: (
        trotter(100, list(combinations(range(100), 2)), ["ZZ"], 1),
        {0: "Z", 1: "Z"},
    ),
    "QAOA, degree 5, depth 3": lambda: (
        trotter(600, flat(random_pairs(600, 5)), ["ZZ"], 3),
        {0: "Z"},
    ),
    "cubic graph, 5 layers": lambda: (efficient(200, [cubic_graph(200)], 5), {0: "Y"}),
    "random pairs, 7 layers": lambda: (efficient(200, random_pairs(200, 7), 7), {0: "Z"}),
    "star of 300, 5 layers": lambda: (
        efficient(300, [[(0, qubit) for qubit in range(1, 300)]], 5),
        {1: "Z"},
    ),
    "convolution on 256 qubits": lambda: (pooling(256), {0: "Z"}),
    "Fourier transform on 26 qubits": lambda: (fourier(26), {20: "X"}),
    "120 excitations on 60 qubits": lambda: (excitations(60, 120, 6), {30: "Z", 31: "Z"}),
}
