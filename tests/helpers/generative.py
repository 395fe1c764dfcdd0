"""Random circuits without inputs, and their correlators from the twin's probabilities."""

import itertools

import numpy as np

from tests.helpers.reference import Case, differentiate, in_turn, random_gate

ANGLES = (
    lambda w, v, a: w,
    lambda w, v, a: -2 * w,
    lambda w, v, a: a - 0.7 * w,
    lambda w, v, a: w + v,
    lambda w, v, a: np.sin(w) * v,
    lambda w, v, a: a,
    lambda w, v, a: np.pi / 2 * round(2 * a),
)
# Those between two layers of Hadamards: their names, and their numbers of angles and qubits.
DIAGONAL_GATES = (
    *((name, 0, 1) for name in ("z", "s", "sdg", "t")),
    *((name, 1, 1) for name in ("rz", "p")),
    *((name, 0, 2) for name in ("cz", "cs", "swap")),
    *((name, 1, 2) for name in ("rzz", "rzz", "rzz", "cp", "crz")),
    ("ccz", 0, 3),
)


def all_bits(qubits):
    """Row i has the bits of i, the lowest first."""
    return np.arange(2**qubits)[:, None] >> np.arange(qubits) & 1


def probabilities(case, theta):
    states = case.twin(theta, []).states
    return (np.abs(states) ** 2).sum(axis=0).T.ravel()


def correlators(case, theta, masks):
    return (1 - 2 * (masks @ all_bits(case.qubits).T % 2)) @ probabilities(case, theta)


def slope(function, theta, direction):
    return differentiate(lambda t, _: function(theta + t * direction), np.zeros(1), None)[..., 0]


def commuting_case(rng, qubits, widest, gates):
    """Commuting gates, written in one of the ways that programs use."""
    weights = max(gates // 2, 1)
    style = rng.choice(["rotations", "hadamards", "ladders"])
    letters = rng.choice(list("XY"), qubits)
    steps = []
    for _ in range(gates):
        fitting = [gate for gate in DIAGONAL_GATES if gate[2] <= min(widest, qubits)]
        name, angles, width = fitting[rng.integers(len(fitting))]
        if style != "hadamards":
            width = rng.integers(1, min(widest, qubits) + 1)
        form, (i, j) = ANGLES[rng.integers(len(ANGLES))], rng.integers(weights, size=2)
        steps.append((name, angles, rng.permutation(qubits)[:width], form, i, j, rng.normal()))

    def build(c, x, w):
        if style != "rotations":
            c.h(range(qubits))
        for name, angles, wires, form, i, j, a in steps:
            angle = form(w[i], w[j], a)
            if style == "rotations":
                c.pauli_rotation(angle, "".join(letters[wires]), wires.tolist())
            elif style == "hadamards":
                getattr(c, name)(*[angle] * angles, *wires)
            else:
                links = list(itertools.pairwise(wires))
                for link in links:
                    c.cx(*link)
                c.rz(angle, wires[-1])
                for link in links[::-1]:
                    c.cx(*link)
        if style != "rotations":
            c.h(range(qubits))

    return Case(build, qubits, 0, weights)


def any_case(rng, qubits, gates, noisy):
    steps = in_turn([random_gate(rng, qubits, 2, 4, noisy=noisy) for _ in range(gates)])
    return Case(lambda c, x, w: steps(c, np.array([0.4, -1.1]), w), qubits, 0, 4)
