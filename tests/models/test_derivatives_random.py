"""Mixed derivatives of random circuits up to the fourth order, against PennyLane's backpropagation.

`python -m tests.models.test_derivatives_random 0 500` runs more seeds, and prints the worst errors.
"""

import sys
from functools import partial

import numpy as np
import pennylane as qml
import pytest
import torch

import wideqnn as wq
from tests.helpers.reference import MATRICES
from wideqnn.torch import QuantumLayer

TOLERANCES = np.array([1e-7, 1e-7, 1e-7, 1e-5])  # of the largest derivative of the order, or of 1
INPUTS = 3
GATES = {
    "rx": qml.RX,
    "ry": qml.RY,
    "rz": qml.RZ,
    "p": qml.PhaseShift,
    "u3": qml.U3,
    "h": qml.Hadamard,
    "cx": qml.CNOT,
    "cz": qml.CZ,
    "crx": qml.CRX,
    "cp": qml.ControlledPhaseShift,
    "rzz": qml.IsingZZ,
    "rxx": qml.IsingXX,
    "ccx": qml.Toffoli,
}
# Each takes NumPy or PyTorch, two inputs, two weights and a number.
PLAIN_ANGLES = (
    lambda xp, x, y, w, v, a: w,
    lambda xp, x, y, w, v, a: 2 * w + a,
    lambda xp, x, y, w, v, a: x,
    lambda xp, x, y, w, v, a: a * x,
    lambda xp, x, y, w, v, a: w + np.pi * x,
)
FORMULAS = (
    lambda xp, x, y, w, v, a: w * x + v,
    lambda xp, x, y, w, v, a: 2 * xp.arccos(x),
    lambda xp, x, y, w, v, a: w * xp.arcsin(x * y),
    lambda xp, x, y, w, v, a: (np.pi - x) * (np.pi - y),
    lambda xp, x, y, w, v, a: xp.tanh(w * x + v * y),
    lambda xp, x, y, w, v, a: xp.sqrt(1 + x) * xp.exp(-(v**2)),
    lambda xp, x, y, w, v, a: xp.abs(x) ** 2.5 + xp.maximum(w, y),
    lambda xp, x, y, w, v, a: xp.arctan2(x, 2 + y) / (2 + xp.sin(w)),
)


class Case:
    """A third of them have formulas. Some have noise or amplitudes, and some upload 20 times."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.is_noisy = seed % 7 == 3
        self.has_amplitudes = seed % 10 == 4
        self.qubits = int(rng.integers(2, 4 if self.is_noisy else 6))
        self.theta = rng.uniform(-np.pi, np.pi, rng.integers(1, 16))
        self.X = rng.uniform(-0.99, 0.99, (1, INPUTS))
        self.strategy = wq.Strategy(engine=rng.choice([None, "dense", "pauli", "tensor"]))
        if self.is_noisy or self.has_amplitudes:
            self.strategy = wq.Strategy()
        angles = PLAIN_ANGLES + FORMULAS * (seed % 3 == 0)
        self.gates = [self._random_gate(rng, angles) for _ in range(rng.integers(4, 24))]
        for _ in range(20 * (seed % 8 == 5)):
            upload = ("rx", [int(rng.integers(self.qubits))], [(PLAIN_ANGLES[2], 0, 0, 0, 0, 0.0)])
            self.gates.insert(rng.integers(len(self.gates)), upload)
        self.terms = [(rng.choice(list("XYZ")), qubit) for qubit in range(self.qubits)]
        self.cotangent = torch.tensor(rng.uniform(-1, 1, self.qubits))
        self.by = rng.integers(INPUTS, size=4).tolist()
        self.leaves = rng.integers(len(self.theta) + INPUTS, size=3)
        self.mixtures = rng.uniform(-1, 1, (3, len(self.theta) + INPUTS))

    def _random_gate(self, rng, angles):
        name = rng.choice([name for name in GATES if GATES[name].num_wires <= self.qubits])
        forms = [
            (
                angles[rng.integers(len(angles))],
                *rng.integers(INPUTS, size=2),
                *rng.integers(len(self.theta), size=2),
                rng.uniform(-3, 3),
            )
            for _ in range(GATES[name].num_params)
        ]
        return name, rng.permutation(self.qubits)[: GATES[name].num_wires].tolist(), forms

    def _applied(self, xp, x, w):
        for name, wires, forms in self.gates:
            yield (
                name,
                wires,
                [form(xp, x[i], x[j], w[k], w[m], a) for form, i, j, k, m, a in forms],
            )

    def network(self):
        circuit = wq.Circuit(self.qubits, inputs=INPUTS, weights=len(self.theta))
        if self.has_amplitudes:
            circuit.prepare_state(circuit.inputs, [1, 0], normalize=True)
        for name, wires, angles in self._applied(np, circuit.inputs, circuit.weights):
            getattr(circuit, name)(*angles, *wires)
            if self.is_noisy and len(wires) > 1:
                circuit.amplitude_damp(0.05, wires[0])
        observables = [f"{letter}{qubit}" for letter, qubit in self.terms]
        return wq.Network(circuit, observables, strategy=self.strategy)

    def in_pennylane(self, w, X):
        @qml.qnode(
            qml.device("default.mixed" if self.is_noisy else "default.qubit"),
            diff_method="backprop",
        )
        def node(w, x):
            if self.has_amplitudes:
                qml.StatePrep(torch.cat([x, x.new_zeros(1)]) / x.square().sum().sqrt(), [0, 1])
            for name, wires, angles in self._applied(torch, x, w):
                GATES[name](*angles, wires=wires)
                if self.is_noisy and len(wires) > 1:
                    qml.AmplitudeDamping(w.new_tensor(0.05), wires[0])
            return [qml.density_matrix(qubit) for _, qubit in self.terms]

        # The `expval` of a mixed state takes the root of each probability, whose slope at 0 is NaN.
        paulis = torch.tensor(np.array([MATRICES[letter] for letter, _ in self.terms], complex))
        return torch.einsum("qij,qji->q", torch.stack(node(w, X[0])), paulis).real[None]

    def gradients(self, model, directions):
        """Those of the values and then of their derivatives along one, two and three directions."""
        theta, X = (torch.tensor(each, requires_grad=True) for each in (self.theta, self.X))
        # The last term keeps every order in the graph, even where the circuit has none.
        scalar = (model(theta, X)[0] @ self.cotangent) + 0 * (theta.sum() + X.sum()).sin()
        found = []
        for direction in [*directions, None]:
            parts = torch.autograd.grad(scalar, (theta, X), create_graph=direction is not None)
            gradient = torch.cat([part.ravel() for part in parts])
            found.append(gradient.detach().numpy())
            if direction is not None:
                scalar = gradient @ torch.tensor(direction)
        return np.array(found)


def errors_of(seed):
    """The error of each order, as a share of the largest derivative found of that order, or of 1."""
    case = Case(seed)
    net = case.network()
    layer = QuantumLayer(net, case.theta, dtype=torch.float64)

    def ours(rows, theta, X):
        values = torch.func.functional_call(layer, {"weight": theta}, X.repeat(rows, 1))
        return values.mean(axis=0, keepdim=True)

    units = np.eye(len(case.theta) + INPUTS)
    columns = len(case.theta) + np.array(case.by)
    chains = units[columns[:3]], case.mixtures if seed % 2 else units[case.leaves]
    expected = np.array([case.gradients(case.in_pennylane, chain) for chain in chains])
    gaps = []
    for rows in (1, 32):  # Calls on many rows take smaller stencils.
        found = np.array([case.gradients(partial(ours, rows), chain) for chain in chains])
        X = case.X.repeat(rows, axis=0)
        direct = [net.derivative(case.theta, X, case.by[:order])[-1] for order in (1, 2, 3, 4)]
        gaps += [
            np.abs(found - expected).max(axis=(0, 2)),
            np.abs(np.array(direct) @ case.cotangent.numpy() - expected[0, range(4), columns]),
        ]
    return np.max(gaps, axis=0) / np.maximum(np.abs(expected).max(axis=(0, 2)), 1)


@pytest.mark.parametrize("seed", [3])
def test_derivatives_match_backpropagation(seed):
    torch.set_default_dtype(torch.float64)  # PennyLane's mixed states start in the default type.
    try:
        assert (errors_of(seed) <= TOLERANCES).all()
    finally:
        torch.set_default_dtype(torch.float32)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float64)
    worst = np.zeros(4)
    for seed in range(*map(int, sys.argv[1:])):
        errors = errors_of(seed)
        if not (errors <= np.maximum(worst, 1e-10)).all():
            print(f"Seed {seed}: {errors}", flush=True)
        worst = np.maximum(worst, errors)
    print(f"The worst errors of orders 1 to 4: {worst}")
    sys.exit(not (worst <= TOLERANCES).all())
