"""Random quantum functions for the devices.

Four seeds in turn make a family. Its members have other numbers, and differ in one choice at most,
such as a wire, an option or a coefficient. So a plan that is wrongly reused gives a wrong value.
"""

import numpy as np
import pennylane as qml
from scipy.sparse import csr_matrix
from scipy.stats import unitary_group

NUM_WEIGHTS = 24
GATES = """Identity PauliX PauliY PauliZ Hadamard S T SX RX RY RZ Rot PhaseShift U1 U2 U3 CNOT CY CZ CH
CRX CRY CRZ CRot ControlledPhaseShift CPhaseShift00 CPhaseShift01 CPhaseShift10 SWAP ISWAP SISWAP PSWAP
ECR IsingXX IsingYY IsingZZ IsingXY Toffoli CCZ CSWAP SingleExcitation SingleExcitationPlus
SingleExcitationMinus DoubleExcitation DoubleExcitationPlus DoubleExcitationMinus OrbitalRotation
FermionicSWAP QubitSum""".split()
PAULIS = {"X": qml.X, "Y": qml.Y, "Z": qml.Z}


class RandomQNode:
    def __init__(self, seed):
        self.family = seed // 4
        rng = np.random.default_rng([self.family, 0])
        self.is_noisy = rng.random() < 0.15
        count = 3 if self.is_noisy else int(rng.integers(4, 6))
        labels = [range(count), range(count, 0, -1), ["a", 7, "q1", 2, -1][:count]]
        self.wires = list(labels[rng.integers(3)])
        self.rows = [None, None, 1, 3][rng.integers(4)]
        self.measures = not self.is_noisy and rng.random() < 0.12
        self.steps = int(rng.integers(2, 8))
        self.outputs = int(rng.integers(1, 4))
        self.seed = seed
        own = np.random.default_rng([seed, 1])
        self.changed = (int(own.integers(self.steps + 2 * self.outputs)), int(own.integers(5)))
        self.weights = own.normal(size=NUM_WEIGHTS)
        self.inputs = own.normal(size=(self.rows or 1, 4))[slice(None) if self.rows else 0]

    def __call__(self, w, x):
        builder = _Builder(self, w, x)
        builder.start()
        for step in range(self.steps):
            builder.begin(step)
            builder.step()
        results = []
        for output in range(self.outputs):
            builder.begin(self.steps + output)
            results.append(builder.measurement())
        return tuple(results)


class _Builder:
    def __init__(self, node, w, x):
        self.node = node
        self.w = w
        self.x = x
        self.values = np.random.default_rng([node.seed, 2])
        self.measured = []

    def begin(self, step):
        self.rng = np.random.default_rng([self.node.family, 10 + step])
        self.step_number = step
        self.choices = 0

    def choose(self, options):
        index = self.rng.integers(len(options))
        index += (self.step_number, self.choices) == self.node.changed
        self.choices += 1
        return options[index % len(options)]

    def wires(self, count):
        order = [self.node.wires[place] for place in self.rng.permutation(len(self.node.wires))]
        return self.choose([order, order[::-1]])[:count]

    def weights(self, *shape):
        size = int(np.prod(shape))
        if self.rng.random() < 0.2:
            return self.values.normal(size=shape)
        start = int(self.rng.integers(NUM_WEIGHTS - size + 1))
        return qml.math.reshape(self.w[start : start + size], shape)

    def angle(self, may_batch=True):
        kind = self.rng.integers(6)
        if kind == 0:
            return np.pi / 2 * int(self.values.choice([1, 1, 1, 0, 2, 4]))
        if kind == 1:
            return float(self.values.normal())
        if kind == 2 and may_batch and not self.node.measures:
            return self.x[..., int(self.rng.integers(4))]
        return self.w[int(self.rng.integers(NUM_WEIGHTS))]

    def matrix(self, wires):
        return unitary_group.rvs(2**wires, random_state=self.choose([1, 2, 3]))

    def word(self, wires):
        factors = [PAULIS[self.choose("XYZ")](wire) for wire in wires]
        return factors[0] if len(factors) == 1 else qml.prod(*factors)

    def hamiltonian(self, is_trained=False):
        words = [self.word(self.wires(int(self.rng.integers(1, 3)))) for _ in range(3)]
        factors = [self.choose([0.3, -1.2, 2.0]) for _ in words]
        factors = self.w[:3] if is_trained else factors
        return self.choose([qml.Hamiltonian, qml.dot])(factors, words)

    def start(self):
        self.begin(-1)
        kind = self.rng.integers(6)
        x = self.x[0] if self.node.measures and self.node.rows else self.x
        if kind == 0:
            # PennyLane pads a tensor of PyTorch's in float32, which holds a quarter exactly.
            qml.AmplitudeEmbedding(x[..., :3], self.wires(2), pad_with=0.25)
        elif kind == 1:
            length = qml.math.sqrt(qml.math.sum(self.w[:8] ** 2))
            qml.StatePrep((self.w[:4] + 1j * self.w[4:8]) / length, self.wires(2))
        elif kind == 2:
            qml.BasisState(self.values.integers(2, size=3), self.wires(3))
        qml.AngleEmbedding(x[..., :3], self.wires(3), rotation=self.choose("XY"))
        for wire in self.node.wires:
            qml.RY(self.w[int(self.rng.integers(NUM_WEIGHTS))], wire)

    def step(self):
        kinds = [self.gate] * 4 + [self.template] * 2 + [self.wrapped, self.other]
        kinds += [self.channel] * 4 * self.node.is_noisy
        kinds += [self.mid_measurement] * 4 * (self.node.measures and len(self.measured) < 2)
        kinds[self.rng.integers(len(kinds))]()

    def gate(self, wires=None, may_batch=True):
        wires = wires or self.wires(4)
        gates = [getattr(qml, name) for name in GATES]
        gate = self.choose([each for each in gates if (each.num_wires or 1) <= len(wires)])
        count = gate.num_params if isinstance(gate.num_params, int) else 0
        angles = [self.angle(may_batch) for _ in range(count)]
        return gate(*angles, wires=wires[: gate.num_wires or 1])

    def template(self, wires=None):
        wires = wires or self.wires(3)
        two = wires[:2]
        x = self.w[3:5] if self.node.measures else self.x[..., :2]
        templates = [
            lambda: qml.AngleEmbedding(x, two, rotation=self.choose("XYZ")),
            lambda: qml.IQPEmbedding(x, two, n_repeats=self.choose([1, 2])),
            lambda: qml.QAOAEmbedding(x, self.weights(1, 3), two, local_field=self.choose("XYZ")),
            lambda: qml.BasicEntanglerLayers(
                self.weights(2, len(wires)), wires, rotation=self.choose([qml.RX, qml.RY])
            ),
            lambda: qml.StronglyEntanglingLayers(
                self.weights(1, len(wires), 3),
                wires,
                ranges=[self.choose(range(1, len(wires)))],
                imprimitive=self.choose([qml.CNOT, qml.CZ]),
            ),
            lambda: qml.SimplifiedTwoDesign(self.weights(2), self.weights(1, 1, 2), two),
            lambda: qml.RandomLayers(self.weights(1, 3), wires, seed=self.choose([1, 2])),
            lambda: qml.ArbitraryUnitary(self.weights(3), wires[:1]),
            lambda: qml.QFT(wires),
            lambda: qml.GroverOperator(wires),
            lambda: qml.Permute(wires[1:] + wires[:1], wires),
        ]
        return self.choose(templates)()

    def wrapped(self):
        first, second, *others = self.wires(4)
        kind = self.rng.integers(5)
        if kind == 0:
            qml.adjoint(self.gate())
        elif kind == 1:
            qml.adjoint(self.template())
        elif kind == 2:
            values = self.choose([[0, 1], [1, 1], [0, 0]])
            qml.ctrl(self.gate(others, may_batch=False), [first, second], values)
        elif kind == 3:
            layers = qml.StronglyEntanglingLayers(self.weights(1, 2, 3), [second, others[0]])
            qml.ctrl(layers, first, self.choose([0, 1]))
        else:
            qml.pow(self.gate(may_batch=False), self.choose([2, 3]))

    def other(self):
        wires = self.wires(3)
        others = [
            lambda: qml.PauliRot(self.angle(), self.choose(["XYZ", "ZIX", "YYI"]), wires),
            lambda: qml.MultiRZ(self.angle(), wires),
            lambda: qml.GlobalPhase(self.angle(may_batch=False)),
            lambda: qml.QubitUnitary(self.matrix(2), wires[:2]),
            lambda: qml.ControlledQubitUnitary(self.matrix(1), wires),
            lambda: qml.DiagonalQubitUnitary(np.exp(1j * self.values.normal(size=4)), wires[:2]),
            lambda: qml.MultiControlledX(wires, self.choose([[0, 1], [1, 1]])),
            lambda: qml.ApproxTimeEvolution(self.hamiltonian(), self.w[0], self.choose([1, 2])),
            lambda: qml.TrotterProduct(self.hamiltonian(), self.w[1], order=self.choose([1, 2])),
            lambda: qml.evolve(self.choose([0.5, 2.0]) * self.word(wires[:2]), self.w[2]),
            lambda: qml.exp(self.word(wires[:2]), 1j * self.values.normal()),
            lambda: qml.pow(qml.Z(wires[0]), self.choose([0.5, 0.3])),
            lambda: qml.prod(self.gate(wires, False), self.gate(wires[::-1], False)),
            lambda: qml.PCPhase(self.angle(may_batch=False), self.choose([1, 3]), wires[:2]),
        ]
        self.choose(others)()

    def channel(self):
        (wire,) = self.wires(1)
        p = self.choose([0.05, 0.3])
        turn = self.matrix(1)
        channels = [
            lambda: qml.BitFlip(p, wire),
            lambda: qml.PhaseFlip(p, wire),
            lambda: qml.DepolarizingChannel(p, wire),
            lambda: qml.AmplitudeDamping(p, wire),
            lambda: qml.PhaseDamping(p, wire),
            lambda: qml.GeneralizedAmplitudeDamping(p, 0.4, wire),
            lambda: qml.ResetError(p, 0.1, wire),
            lambda: qml.PauliError(self.choose(["XY", "ZZ"]), p, self.wires(2)),
            lambda: qml.QubitChannel([np.sqrt(p) * turn, np.sqrt(1 - p) * np.eye(2)], wire),
        ]
        self.choose(channels)()

    def mid_measurement(self):
        first, second = self.wires(2)
        postselect = self.choose([None, None, 0])
        if postselect is not None:  # This keeps both outcomes likely.
            qml.U3(1.1, 0.3, 0.8, first)
        bit = qml.measure(first, reset=self.choose([False, True]), postselect=postselect)
        self.measured.append(bit)
        condition = bit == self.choose([0, 1])
        qml.cond(condition, qml.RX)(self.angle(), second)

    def observable(self):
        wires = self.wires(int(self.rng.integers(1, 4)))
        observables = [
            lambda: self.word(wires),
            lambda: self.word(wires),
            self.hamiltonian,
            lambda: (
                qml.Hadamard(wires[0]) @ qml.Z(next(w for w in self.node.wires if w != wires[0]))
            ),
            lambda: qml.Hermitian((m := self.matrix(len(wires))) + m.conj().T, wires),
            lambda: qml.Projector([self.choose([0, 1]) for _ in wires], wires),
        ]
        return self.choose(observables)()

    def measurement(self):
        wires = self.wires(int(self.rng.integers(1, 6)))
        kind = self.rng.integers(12)
        if kind < 4:
            return qml.expval(self.observable())
        if kind < 6:
            observable = self.observable()
            if isinstance(observable, qml.ops.LinearCombination):  # PennyLane takes no var of it
                observable = qml.sum(observable, qml.Z(wires[0]))
            return qml.var(observable)
        if kind < 8:
            return qml.probs(wires) if kind == 6 else qml.probs(op=self.word(wires[:2]))
        if kind == 8:
            return qml.expval(self.hamiltonian(is_trained=True))
        if self.measured:
            bits = self.measured
            return qml.expval(2 * bits[0] - bits[-1]) if kind == 9 else qml.probs(op=bits[-1])
        if kind == 9:
            entries = qml.math.reshape(self.w[:4], (2, 2))
            return qml.expval(qml.Hermitian(entries + entries.T, wires[0]))
        if self.node.measures:
            return qml.probs(wires)
        return qml.purity(wires[:2]) if kind == 10 else qml.density_matrix(wires[:3])


def sparse_hamiltonian(wires):
    matrix = unitary_group.rvs(2 ** len(wires), random_state=0).round(1)
    return qml.SparseHamiltonian(csr_matrix(matrix + matrix.conj().T), wires)
