"""Seeded circuits whose Pauli paths add up in step, small enough to check exactly.

Each family returns a list of gates (letters, qubits, angle), the terms to measure, and the weights.
An angle is a number, or a pair of a weight's index and a factor on it.
"""

from itertools import combinations, pairwise

import numpy as np

import wideqnn as wq
from benchmarks.compile.tolerance_cases import Case
from benchmarks.helpers.families import cubic_graph

DOUBLE_EXCITATION = {
    **dict.fromkeys(["XXXY", "XXYX", "YXYY", "XYYY"], 0.25),
    **dict.fromkeys(["XYXX", "YXXX", "YYYX", "YYXY"], -0.25),
}


def pauli(letters, qubits):
    return " ".join(f"{letter}{qubit}" for letter, qubit in zip(letters, qubits, strict=True))


def on_each(letter, qubits, angle):
    return [(letter, (qubit,), angle) for qubit in qubits]


def chain(qubits):
    edges = list(pairwise(range(qubits)))
    return edges[::2] + edges[1::2]


def grid(rows, columns):
    qubits = rows * columns
    across = [(qubit, qubit + 1) for qubit in range(qubits) if (qubit + 1) % columns]
    return across + [(qubit, qubit + columns) for qubit in range(qubits - columns)]


def own_weights(gates, first=0):
    """Each of these rotations (letters, qubits) with a weight of its own."""
    return [(*gate, (first + index, 1.0)) for index, gate in enumerate(gates)]


def coupled_cluster(rng):
    """Unitary coupled cluster doubles on a Hartree-Fock state, in the Jordan-Wigner encoding."""
    qubits = int(rng.choice([12, 14, 16]))
    gates = on_each("X", range(6), np.pi)
    excitations = int(rng.integers(15, 41))
    for weight in range(excitations):
        i, j = sorted(rng.choice(6, 2, replace=False).tolist())
        a, b = sorted(rng.choice(range(6, qubits), 2, replace=False).tolist())
        between = (*range(i + 1, j), *range(a + 1, b))
        gates += [
            (letters + "Z" * len(between), (i, j, a, b, *between), (weight, factor))
            for letters, factor in DOUBLE_EXCITATION.items()
        ]
    terms = [f"Z{rng.integers(6)}", f"Z{rng.integers(6, 12)}"]
    return gates, terms, rng.normal(0, rng.uniform(0.03, 0.1), excitations)


def ghz_phases(rng):
    """A GHZ state collects many small phases of one sign."""
    gates = [("H", (0,), None)] + [("CX", edge, None) for edge in pairwise(range(16))]
    layer = [(letter, (qubit,)) for qubit in range(16) for letter in "ZX"]
    layer += [("ZZ", edge) for edge in grid(4, 4)]
    rotations = own_weights(layer * int(rng.integers(4, 11)))
    terms = [pauli(first + "X" * 15, range(16)) for first in "XY"]
    return gates + rotations, terms, rng.uniform(0, rng.uniform(0.002, 0.01), len(rotations))


def ising_quench(rng):
    """Trotter steps of the transverse-field Ising model on a grid."""
    step = [("ZZ", edge, (0, 1.0)) for edge in grid(4, 3)] + on_each("X", range(12), (1, 1.0))
    return step * int(rng.integers(3, 9)), ["Z4", "Y7 Z8"], rng.uniform(0.05, 0.25, 2)


def heisenberg_quench(rng):
    """Trotter steps of the XXZ chain, from the Néel state."""
    step = [(2 * each, edge, (int(each == "Z"), 1.0)) for edge in chain(14) for each in "XYZ"]
    gates = on_each("X", range(0, 14, 2), np.pi) + step * int(rng.integers(3, 8))
    return gates, [f"Z{rng.integers(14)}", "X6 Y7"], rng.uniform(0.05, 0.25, 2)


def maxcut(rng):
    """QAOA on a cubic graph, with angles near a linear ramp."""
    qubits = int(rng.choice([10, 12]))
    edges = cubic_graph(qubits, int(rng.integers(1000)))
    depth = int(rng.integers(2, 5))
    gates = on_each("H", range(qubits), None)
    for layer in range(depth):
        gates += [("ZZ", edge, (layer, 1.0)) for edge in edges]
        gates += on_each("X", range(qubits), (depth + layer, -1.0))
    ramp = (np.arange(depth) + 0.5) / depth
    theta = rng.uniform(0.3, 0.8) * np.r_[ramp, 1 - ramp] + rng.normal(0, 0.03, 2 * depth)
    return gates, [pauli("ZZ", edges[0]), pauli("ZZ", edges[-1])], theta


def unequal_cat(rng):
    """cos a |0…0⟩ + sin a |1…1⟩, whose coherence no single qubit shows, under coherent errors."""
    qubits = int(rng.integers(10, 17))
    gates = [("Y", (0,), (0, 1.0))] + [("CX", edge, None) for edge in pairwise(range(qubits))]
    errors = on_each("Z", range(qubits), (1, 1.0)) + on_each("Y", range(qubits), (2, 1.0))
    terms = [pauli(first + "X" * (qubits - 1), range(qubits)) for first in "XY"]
    theta = np.r_[rng.uniform(0.1, 1.5), rng.uniform(0, 0.02, 2)]
    return gates + errors * int(rng.integers(2, 8)), terms, theta


def fourier_transform(rng):
    """The quantum Fourier transform of a product state."""
    qubits = int(rng.integers(7, 11))
    gates = own_weights([("Y", (qubit,)) for qubit in range(qubits)])
    for target in range(qubits):
        gates.append(("H", (target,), None))
        for control in range(target + 1, qubits):
            half = np.pi / 2 ** (control - target + 1)
            gates += [*on_each("Z", (target, control), half), ("ZZ", (target, control), -half)]
    theta = np.pi * rng.integers(2, size=qubits) + rng.normal(0, 0.3, qubits)
    return gates, [f"X{rng.integers(qubits)}", "Y1 X2"], theta


def hubbard_quench(rng):
    """Trotter steps of the Fermi-Hubbard chain, from doubly filled sites beside empty ones."""
    sites = int(rng.integers(5, 8))
    hops = [(spin + a, spin + b) for spin in (0, sites) for a, b in chain(sites)]
    step = [(letters, edge, (0, 1.0)) for edge in hops for letters in ("XX", "YY")]
    step += [("ZZ", (site, sites + site), (1, 1.0)) for site in range(sites)]
    filled = [spin + site for spin in (0, sites) for site in range(0, sites, 2)]
    gates = on_each("X", filled, np.pi) + step * int(rng.integers(3, 7))
    return gates, ["Z2", f"Z1 Z{sites + 1}"], rng.uniform(0.05, 0.3, 2)


def rydberg_scars(rng):
    """Trotter steps of the PXP model on a ring, from the Néel state."""
    step = []
    for qubit in (*range(0, 12, 2), *range(1, 12, 2)):
        left, right = (qubit - 1) % 12, (qubit + 1) % 12
        for others in ((), (left,), (right,), (left, right)):
            step.append(("X" + "Z" * len(others), (qubit, *others), (0, 0.25)))
    gates = on_each("X", range(0, 12, 2), np.pi) + step * int(rng.integers(3, 9))
    return gates, ["Z3", "Z4 Z6"], rng.uniform(0.1, 0.4, 1)


def time_crystal(rng):
    """Imperfect flips of every spin, between disordered Ising couplings and fields."""
    bonds = [("ZZ", edge) for edge in chain(14)] + [("Z", (qubit,)) for qubit in range(14)]
    step = on_each("X", range(14), (0, 1.0)) + own_weights(bonds, 1)
    theta = np.r_[
        np.pi * rng.uniform(0.93, 0.99), rng.uniform(np.pi / 4, 3 * np.pi / 4, len(bonds))
    ]
    return step * int(rng.integers(4, 11)), ["Z6", "Z0 Z1"], theta


def spin_squeezing(rng):
    """One-axis twisting of a coherent spin state, between collective turns."""
    qubits = int(rng.integers(8, 13))
    step = [("ZZ", pair, (0, 1.0)) for pair in combinations(range(qubits), 2)]
    step += on_each("X", range(qubits), (1, 1.0))
    gates = on_each("H", range(qubits), None) + step * int(rng.integers(2, 5))
    return gates, ["X0", "Y0 Z1"], np.r_[rng.uniform(0.01, 0.08), rng.uniform(0, 0.4)]


def cluster_state(rng):
    """A cluster state on a grid under coherent errors, measured by products of its stabilisers."""
    edges = grid(4, 4)
    gates = on_each("H", range(16), None) + [("CZ", edge, None) for edge in edges]
    errors = on_each("Z", range(16), (0, 1.0)) + [("XX", edge, (1, 1.0)) for edge in edges]
    terms = [pauli("XZZZZ", (5, 1, 4, 6, 9)), pauli("XXXX", (0, 5, 10, 15))]
    return gates + errors * int(rng.integers(2, 6)), terms, rng.uniform(0.005, 0.04, 2)


def annealing(rng):
    """A digitised sweep from a transverse field to a spin glass on a cubic graph."""
    edges = cubic_graph(12, int(rng.integers(1000)))
    couplings = rng.choice([-1.0, 1.0], len(edges))
    steps = int(rng.integers(4, 10))
    gates = on_each("H", range(12), None)
    for share in (np.arange(steps) + 0.5) / steps:
        gates += [("ZZ", e, (0, share * j)) for e, j in zip(edges, couplings, strict=True)]
        gates += on_each("X", range(12), (1, share - 1))
    return gates, [pauli("ZZ", edges[3]), "X5"], rng.uniform(0.15, 0.4, 2)


def orbital_rotations(rng):
    """A brick wall of Givens rotations and number interactions, as in a cluster Jastrow ansatz."""
    gates = on_each("X", range(0, 14, 2), np.pi)
    edges = chain(14) * int(rng.integers(3, 7))
    for index, edge in enumerate(edges):
        gates += [("XY", edge, (2 * index, 0.5)), ("YX", edge, (2 * index, -0.5))]
        gates.append(("ZZ", edge, (2 * index + 1, 1.0)))
    return gates, ["Z7", "X4 Z5 X6"], rng.uniform(0, rng.uniform(0.2, 0.6), 2 * len(edges))


def commuting_gates(rng):
    """An IQP circuit on all pairs, with angles of one sign."""
    qubits = int(rng.integers(10, 17))
    rotations = [("X", (qubit,)) for qubit in range(qubits)]
    rotations += [("XX", pair) for pair in combinations(range(qubits), 2)]
    theta = rng.uniform(0, rng.uniform(0.05, 0.3), len(rotations))
    return own_weights(rotations), ["Z0 Z1", "Z2 Z3 Z4 Y5"], theta


def loschmidt_echo(rng):
    """Trotter steps forward, a kick on one qubit, and the same steps backward."""
    step = [("ZZ", edge, (0, 1.0)) for edge in chain(12)] + on_each("X", range(12), (1, 1.0))
    forward = (step + on_each("Z", range(12), (2, 1.0))) * int(rng.integers(2, 6))
    backward = [(*gate, (weight, -1.0)) for *gate, (weight, _) in reversed(forward)]
    gates = [*forward, ("Z", (6,), np.pi), *backward]
    return gates, ["Z5", "Z6"], rng.uniform(0.1, 0.45, 3)


def random_interactions(rng):
    """Trotter steps of a Hamiltonian of random strings on four qubits each, with no locality."""
    strings = [
        ("".join(rng.choice(list("XYZ"), 4)), tuple(rng.choice(12, 4, replace=False).tolist()))
        for _ in range(30)
    ]
    step = [("Z", (11,), 0.1), *own_weights(strings)]
    theta = rng.normal(0, rng.uniform(0.01, 0.06), 30)
    return step * int(rng.integers(3, 8)), ["Z0", pauli(*strings[0])], theta


def grown_cat(rng):
    """A cat state that is made by many small rotations, so that no gate is near a Clifford."""
    qubits = int(rng.integers(8, 15))
    step = [("Y" + "X" * (qubits - 1), tuple(range(qubits)), (0, 1.0))]
    step += on_each("Z", range(qubits), (1, 1.0)) + on_each("X", range(qubits), (2, 1.0))
    steps = int(rng.integers(10, 30))
    terms = [pauli(first + "X" * (qubits - 1), range(qubits)) for first in "XY"]
    return step * steps, terms, np.r_[np.pi / 2, rng.uniform(0, 0.08, 2)] / steps


# The method was designed on the first seven. The others were written afterwards.
FAMILIES = (
    coupled_cluster,
    ghz_phases,
    ising_quench,
    heisenberg_quench,
    maxcut,
    unequal_cat,
    fourier_transform,
    hubbard_quench,
    rydberg_scars,
    time_crystal,
    spin_squeezing,
    cluster_state,
    annealing,
    orbital_rotations,
    commuting_gates,
    loschmidt_echo,
    random_interactions,
    grown_cat,
)


def circuit_of(gates, weights):
    circuit = wq.Circuit(1 + max(max(qubits) for _, qubits, _ in gates), weights=weights)
    for letters, qubits, angle in gates:
        if angle is None:
            getattr(circuit, letters.lower())(*qubits)
        elif isinstance(angle, tuple):
            circuit.pauli_rotation(angle[1] * circuit.weights[angle[0]], letters, list(qubits))
        else:
            circuit.pauli_rotation(angle, letters, list(qubits))
    return circuit


def structured_case(number):
    """The family's name and the circuit with this number. The families take turns."""
    family = FAMILIES[number % len(FAMILIES)]
    gates, terms, theta = family(np.random.default_rng(number))
    case = Case(circuit_of(gates, len(theta)), terms, theta[None])
    return family.__name__.replace("_", " "), case
