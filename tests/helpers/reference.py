"""A slow, obvious density-matrix simulator on Qiskit's gate matrices, and random circuits for it.

A circuit here is a function `build(c, x, w)` that calls gate methods. It runs on a `wq.Circuit`
with symbols, and on a `Twin` with numbers, so the two share no code.
"""

import itertools
from functools import reduce

import numpy as np
from qiskit.circuit.library import get_standard_gate_name_mapping
from scipy.linalg import expm
from scipy.stats import unitary_group

import wideqnn as wq

TOLERANCE = 1e-10
QISKIT_GATES = {
    name: gate
    for name, gate in get_standard_gate_name_mapping().items()
    if name not in ("measure", "reset", "delay", "global_phase")
}
MATRICES = {
    "I": np.eye(2),
    "X": np.array([[0, 1], [1, 0]]),
    "Y": np.array([[0, -1j], [1j, 0]]),
    "Z": np.diag([1, -1]),
    "0": np.diag([1, 0]),
    "1": np.diag([0, 1]),
}


def assert_close(actual, expected, tolerance=TOLERANCE):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=False)


def differentiate(function, theta, X, step=2.0**-7):
    """By central differences of order 8, which are good to about 1e-12 here."""
    stencil = {1: 4 / 5, 2: -1 / 5, 3: 4 / 105, 4: -1 / 280}
    columns = [
        sum(
            sign * weight / step * function(theta + sign * k * step * direction, X)
            for k, weight in stencil.items()
            for sign in (1, -1)
        )
        for direction in np.eye(len(theta))
    ]
    return np.stack(columns, axis=-1)


def product(letters):
    """The matrix of a product whose first letter is the low bit."""
    return reduce(np.kron, [MATRICES[letter] for letter in reversed(letters)])


class Twin:
    """A mixed state as a list of unnormalised vectors, each with one axis a qubit."""

    def __init__(self, qubits):
        self.qubits = qubits
        self.states = np.zeros((1,) + (2,) * qubits, complex)
        self.states.flat[0] = 1

    def applied(self, matrix, qubits):
        k, axes = len(qubits), [1 + qubit for qubit in reversed(qubits)]
        moved = np.tensordot(np.reshape(matrix, (2,) * 2 * k), self.states, (range(k, 2 * k), axes))
        return np.moveaxis(moved, range(k), axes)

    def unitary(self, matrix, qubits):
        self.states = self.applied(matrix, qubits)

    def controlled_unitary(self, matrix, control_values, qubits):
        chosen = product(control_values)
        idle = np.kron(np.eye(len(matrix)), np.eye(len(chosen)) - chosen)
        self.unitary(np.kron(matrix, chosen) + idle, qubits)

    def pauli_rotation(self, angle, paulis, qubits):
        self.unitary(expm(-0.5j * angle * product(paulis)), qubits)

    def prepare_state(self, amplitudes, qubits, imag=0.0, normalize=True):
        first = np.zeros((2 ** len(qubits),) * 2, complex)
        first[: len(amplitudes), 0] = amplitudes + 1j * imag
        self.unitary(first / np.linalg.norm(first), qubits)

    def channel(self, operators, qubit):
        states = np.concatenate([self.applied(operator, [qubit]) for operator in operators])
        if len(states) > 2**self.qubits:
            states = np.linalg.qr(states.reshape(len(states), -1), mode="r")
        self.states = states.reshape((-1,) + (2,) * self.qubits)

    def pauli_channel(self, px, py, pz, qubit):
        chances = zip((1 - px - py - pz, px, py, pz), "IXYZ", strict=True)
        self.channel([np.sqrt(chance) * MATRICES[letter] for chance, letter in chances], qubit)

    def depolarize(self, p, qubit):
        self.pauli_channel(p / 4, p / 4, p / 4, qubit)

    def amplitude_damp(self, gamma, qubit):
        self.channel([np.diag([1, np.sqrt(1 - gamma)]), [[0, np.sqrt(gamma)], [0, 0]]], qubit)

    def __getattr__(self, name):
        gate = QISKIT_GATES[name]
        count = len(gate.params)

        def apply(*arguments):
            for row in np.broadcast(*map(np.atleast_1d, arguments), 0):
                bound = type(gate)(*map(float, row[:count])) if count else gate
                self.unitary(bound.to_matrix(), row[count:-1])

        return apply

    def expectation(self, observable):
        if isinstance(observable, list):
            return np.array([self.expectation(item) for item in observable])
        if observable is None:
            observable = {f"Z{qubit}": 1.0 for qubit in range(self.qubits)}
        if isinstance(observable, wq.Projector):
            factors = zip(observable.bits, observable.qubits, strict=True)
            observable = {" ".join(f"{bit}{qubit}" for bit, qubit in factors): 1.0}
        return sum(
            value * np.vdot(self.states, self.image(text)).real
            for text, value in observable.items()
        )

    def image(self, text):
        """The state after a product of Paulis and projectors, such as "X3 14"."""
        factors = [factor for factor in text.split() if factor != "I"] or ["I0"]
        return self.applied(
            product([factor[0] for factor in factors]), [int(factor[1:]) for factor in factors]
        )


class Case:
    """One circuit and observable, as a network and as its twin."""

    def __init__(self, build, qubits, inputs, weights, observable=None):
        self.build, self.observable = build, observable
        self.qubits, self.inputs, self.weights = qubits, inputs, weights

    def circuit(self):
        circuit = wq.Circuit(self.qubits, inputs=self.inputs, weights=self.weights)
        self.build(circuit, circuit.inputs, circuit.weights)
        return circuit

    def network(self, **options):
        return wq.Network(self.circuit(), self.observable, **options)

    def twin(self, theta, x):
        twin = Twin(self.qubits)
        self.build(twin, np.asarray(x), np.asarray(theta))
        return twin

    def values(self, theta, X):
        return np.array([self.twin(theta, x).expectation(self.observable) for x in X])

    def jacobian(self, theta, X, step=2.0**-7):
        return differentiate(self.values, theta, X, step)

    def moments(self, X, rules, model=None):
        """(mean, covariance, NTK, gradient variance) by quadrature: a (nodes, weights) a weight.

        `model` gives the values and Jacobians where the twin's would be too slow.
        """
        thetas = np.array(list(itertools.product(*(nodes for nodes, _ in rules))))
        chances = np.prod(list(itertools.product(*(weights for _, weights in rules))), axis=1)
        if model is None:
            f = np.array([self.values(theta, X) for theta in thetas])
            jacobians = np.array([self.jacobian(theta, X) for theta in thetas])
        else:
            f, jacobians = model.value_and_jacobian(thetas, X)
        shape = f.shape[1:]
        f, flat = f.reshape(len(f), -1), jacobians.reshape(len(f), -1, self.weights)
        mean = chances @ f
        covariance = (f - mean).T * chances @ (f - mean)
        ntk = np.einsum("s,sip,sjp->ij", chances, flat, flat, optimize=True)
        variance = np.tensordot(chances, (jacobians - np.tensordot(chances, jacobians, 1)) ** 2, 1)
        return mean.reshape(shape), covariance.reshape(shape * 2), ntk.reshape(shape * 2), variance


def equally_spaced(period, count=3):
    return np.arange(count) * period / count, np.full(count, 1 / count)


def gauss_legendre(low, high, count=14):
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return low + (high - low) * (nodes + 1) / 2, weights / 2


def gauss_hermite(mean, std, count=20):
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return mean + std * nodes, weights / weights.sum()


ANGLES = (
    lambda x, w, v, a: w,
    lambda x, w, v, a: 2 * w,
    lambda x, w, v, a: a - 0.7 * w,
    lambda x, w, v, a: x,
    lambda x, w, v, a: (np.pi - x) * (a - x),
    lambda x, w, v, a: w + np.tanh(x),
    lambda x, w, v, a: w - v + x / 2,
    lambda x, w, v, a: x * w + v,
    lambda x, w, v, a: np.sin(w) * np.exp(-(v**2) / 4),
    lambda x, w, v, a: a,
    lambda x, w, v, a: np.pi / 2 * round(2 * a),
)
FIXED_ANGLES = (ANGLES[3], ANGLES[4], ANGLES[9], ANGLES[10])


def random_observable(rng, qubits):
    def pauli_sum():
        terms = {"I": rng.normal()} if rng.random() < 0.3 else {}
        for _ in range(rng.integers(1, 5)):
            chosen = rng.permutation(qubits)[: rng.integers(1, 4)]
            text = " ".join(f"{rng.choice(list('XYZZ'))}{qubit}" for qubit in chosen)
            terms[text] = rng.choice([1.0, rng.normal()])
        return terms

    def projector():
        chosen = rng.permutation(qubits)[: rng.integers(1, qubits + 1)]
        return wq.Projector("".join(rng.choice(list("01"), len(chosen))), qubits=chosen)

    kinds = (lambda: None, pauli_sum, projector, lambda: [pauli_sum(), projector(), None])
    return kinds[rng.integers(len(kinds))]()


def random_gate(
    rng,
    qubits,
    inputs,
    weights,
    angles=ANGLES,
    noisy=False,
    name=None,
    widest_unitary=3,
    most_controls=0,
):
    """A function that applies one random gate, on qubits at any distance."""
    names = [name for name, gate in QISKIT_GATES.items() if gate.num_qubits <= qubits]
    names += ["rx", "ry", "rz"] * 5 + ["unitary", "pauli_rotation"] * 2
    names += ["unitary"] * 3 * most_controls
    names += ["depolarize", "pauli_channel", "amplitude_damp"] * 6 * noisy
    name, order = name or rng.choice(names), rng.permutation(qubits).tolist()
    forms = [
        (
            angles[rng.integers(len(angles))],
            rng.integers(inputs),
            *rng.integers(weights, size=2),
            rng.uniform(-3, 3),
        )
        for _ in range(4)
    ]
    width, chances = rng.integers(1, min(qubits, 3) + 1), rng.uniform(0, 0.3, 3)
    paulis = "".join(rng.choice(list("IXYZXYZ"), width))
    width = min(width, widest_unitary) if name == "unitary" else width
    matrix = unitary_group.rvs(2**width, random_state=rng)
    controls = ""
    if name == "unitary" and most_controls:
        controls = "".join(rng.choice(["0", "1"], min(rng.integers(most_controls), qubits - width)))
        matrix = expm(1j * chances[0] * product(paulis)) if rng.random() < 0.3 else matrix

    def apply(c, x, w, place=range(qubits)):
        wires = [place[qubit] for qubit in order]
        values = [form(x[i], w[j], w[k], a) for form, i, j, k, a in forms]
        if name == "unitary" and controls:
            c.controlled_unitary(matrix, controls, wires[: width + len(controls)])
        elif name == "unitary":
            c.unitary(matrix, wires[:width])
        elif name == "pauli_rotation":
            c.pauli_rotation(values[0], paulis, wires[:width])
        elif name in QISKIT_GATES:
            gate = QISKIT_GATES[name]
            getattr(c, name)(*values[: len(gate.params)], *wires[: gate.num_qubits])
        else:
            getattr(c, name)(*chances[: 3 if name == "pauli_channel" else 1], wires[0])

    return apply


def in_turn(steps):
    def build(c, x, w):
        for step in steps:
            step(c, x, w)

    return build


def random_case(seed, noisy=False, most_qubits=6, most_gates=20, **options):
    """Any gates and angles, with shared weights; qubits that no gate meets stay idle."""
    rng = np.random.default_rng(seed)
    qubits, inputs, weights = rng.integers(1, most_qubits + 1), 2, 3
    steps = [
        random_gate(rng, qubits, inputs, weights, noisy=noisy, **options)
        for _ in range(rng.integers(most_gates))
    ]
    return Case(in_turn(steps), int(qubits), inputs, weights, random_observable(rng, qubits))


def random_whole_case(seed, qubits=None, most_gates=14, noisy=None):
    """With matrices under controls, and start states that are fixed or read inputs or weights."""
    rng = np.random.default_rng([seed, 4])
    noisy = rng.random() < 0.3 if noisy is None else noisy
    qubits = qubits or int(rng.integers(1, 6 if noisy else 8))
    steps = []
    for chosen in np.array_split(rng.permutation(qubits), 3)[: rng.integers(3)]:
        size = 2 ** len(chosen)
        fixed, mixing = rng.normal(size=(2, size)), rng.normal(size=(2, size, 5))
        mixing *= rng.integers(2, size=2).repeat([2, 3])

        def prepare(c, x, w, chosen=chosen, fixed=fixed, mixing=mixing):
            real, imag = (
                own + part[:, :2] @ x + part[:, 2:] @ w
                for own, part in zip(fixed, mixing / 4, strict=True)
            )
            c.prepare_state(real, chosen, imag=imag, normalize=True)

        steps += [prepare] * (len(chosen) > 0)
    steps += [
        random_gate(rng, qubits, 2, 3, noisy=noisy, most_controls=5)
        for _ in range(rng.integers(most_gates))
    ]
    return Case(in_turn(steps), qubits, 2, 3, random_observable(rng, qubits))


def random_averaged_case(seed, weights=4, noisy=False, gates=("rx", "ry", "rz", "rzz", "rzx", "p")):
    """Each weight in one gate, among fixed gates and gates of the inputs."""
    rng = np.random.default_rng(seed)
    qubits = int(rng.integers(2, 6))
    steps = [
        random_gate(rng, qubits, 2, weights, FIXED_ANGLES, noisy) for _ in range(rng.integers(3, 9))
    ]
    for index in range(weights):
        name, sign, shift = rng.choice(gates), rng.choice([1, 1, -1]), rng.choice([0, 0.4])
        wires, reads = rng.permutation(qubits)[: QISKIT_GATES[name].num_qubits], rng.random() < 0.3

        def step(c, x, w, name=name, index=index, sign=sign, shift=shift, wires=wires, reads=reads):
            rest = [0.3] * (len(QISKIT_GATES[name].params) - 1)
            getattr(c, name)(sign * w[index] + shift + reads * x[0], *rest, *wires)

        steps.insert(rng.integers(len(steps) + 1), step)
    return Case(in_turn(steps), qubits, 2, weights, random_observable(rng, qubits))
