"""Seeded random circuits over Qiskit's gates, modifiers, control flow and transpiler.

Qiskit cannot simulate control flow exactly. So each statement is also a function on branches, which
are pairs of an unnormalised `Statevector` and the classical bits.
"""

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import (
    AnnotatedOperation,
    ControlModifier,
    Gate,
    InverseModifier,
    ParameterVector,
    PowerModifier,
    library,
)
from qiskit.circuit.classical import expr
from qiskit.quantum_info import (
    Kraus,
    Pauli,
    SparseObservable,
    SparsePauliOp,
    Statevector,
    random_clifford,
    random_quantum_channel,
    random_statevector,
    random_unitary,
)
from qiskit.transpiler import CouplingMap

import wideqnn as wq
from tests.helpers.reference import QISKIT_GATES

X = ParameterVector("x", 3)
W = ParameterVector("w", 4)
BITS = 3
ANGLES = (
    lambda x, w, c: w,
    lambda x, w, c: x,
    lambda x, w, c: c,
    lambda x, w, c: 2 * w - c,
    lambda x, w, c: (np.pi - x) * (c - w),
    lambda x, w, c: w * x.arccos(),
    lambda x, w, c: abs(w) ** 1.5 / (2 + x.sin()) + (x * x + 1).log() * w.sign(),
)


class Draw:
    """With `is_bound`, it makes circuits for export: with no parameters, and plain names."""

    def __init__(self, seed, is_bound=False):
        self.rng = np.random.default_rng(seed)
        self._is_bound = is_bound

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def angle(self):
        number = self.rng.uniform(-7, 7)
        return number if self._is_bound else self.pick(ANGLES)(self.pick(X), self.pick(W), number)

    def numbers(self, count):
        return self.rng.uniform(-3, 3, count).tolist()

    def letters(self, count, letters="XYZ"):
        return "".join(self.rng.choice(list(letters), count))

    def unitary(self, qubits):
        return random_unitary(2**qubits, self.rng).data

    def state(self, qubits):
        return random_statevector(2**qubits, self.rng).data

    def operator(self, qubits):
        return SparsePauliOp([self.letters(qubits, "IXYZ") for _ in range(3)], self.numbers(3))

    def wrapped(self, circuit):
        """A library circuit as one gate, with any name."""
        circuit = circuit.assign_parameters([self.angle() for _ in circuit.parameters])
        names = ["block", "measure", "barrier", "reset", "rx", "delay", "kraus"]
        circuit.name = "block" if self._is_bound else self.pick(names)
        circuit.global_phase = self.angle()
        return circuit.to_gate()


def _standard(gate):
    return gate.num_qubits, lambda d: gate.base_class(*[d.angle() for _ in gate.params])


# The width of each, and how to make it.
UNITARIES = {gate.base_class.__name__: _standard(gate) for gate in QISKIT_GATES.values()} | {
    "GlobalPhaseGate": (0, lambda d: library.GlobalPhaseGate(d.angle())),
    "C3XGate": (4, lambda d: library.C3XGate(ctrl_state=int(d.rng.integers(8)))),
    "C4XGate": (5, lambda d: library.C4XGate()),
    "MCPhaseGate": (4, lambda d: library.MCPhaseGate(d.angle(), 3, ctrl_state=5)),
    "MCU1Gate": (3, lambda d: library.MCU1Gate(d.angle(), 2)),
    "MCXGate": (9, lambda d: library.MCXGate(8)),
    "MCXGrayCode": (4, lambda d: library.MCXGrayCode(3)),
    "MCXRecursive": (7, lambda d: library.MCXRecursive(5)),
    "MCXVChain": (5, lambda d: library.MCXVChain(3)),
    "DiagonalGate": (
        2,
        lambda d: library.DiagonalGate(np.exp(1j * np.array(d.numbers(4))).tolist()),
    ),
    "Isometry": (2, lambda d: library.Isometry(d.unitary(2)[:, :2], 0, 0)),
    "LinearFunction": (3, lambda d: library.LinearFunction([[1, 1, 0], [0, 1, 1], [0, 0, 1]])),
    "MCGupDiag": (3, lambda d: library.MCGupDiag(d.unitary(1), 2, 0, 0)),
    "MCMTGate": (3, lambda d: library.MCMTGate(library.RYGate(d.angle()), 1, 2)),
    "MSGate": (3, lambda d: library.MSGate(3, d.angle())),
    "PauliGate": (3, lambda d: library.PauliGate(d.letters(3, "IXYZ"))),
    "PauliProductRotationGate": (
        3,
        lambda d: library.PauliProductRotationGate(Pauli(d.letters(3)), d.angle()),
    ),
    "PermutationGate": (3, lambda d: library.PermutationGate(d.rng.permutation(3))),
    "RVGate": (1, lambda d: library.RVGate(*d.numbers(3))),
    "UCGate": (2, lambda d: library.UCGate([d.unitary(1), d.unitary(1)])),
    "UCPauliRotGate": (2, lambda d: library.UCPauliRotGate(d.numbers(2), d.letters(1))),
    "UCRXGate": (2, lambda d: library.UCRXGate(d.numbers(2))),
    "UCRYGate": (3, lambda d: library.UCRYGate(d.numbers(4))),
    "UCRZGate": (2, lambda d: library.UCRZGate(d.numbers(2))),
    "UnitaryGate": (2, lambda d: library.UnitaryGate(d.unitary(2))),
    "PauliEvolutionGate": (3, lambda d: library.PauliEvolutionGate(d.operator(3), d.angle())),
    "evolution of projectors": (
        2,
        lambda d: library.PauliEvolutionGate(SparseObservable(d.letters(2, "01+rXZ")), d.angle()),
    ),
    "HamiltonianGate": (2, lambda d: library.HamiltonianGate(d.operator(2).to_matrix(), d.angle())),
    "AndGate": (3, lambda d: library.AndGate(2, [1, -1])),
    "OrGate": (3, lambda d: library.OrGate(2)),
    "BitwiseXorGate": (3, lambda d: library.BitwiseXorGate(3, 5)),
    "InnerProductGate": (2, lambda d: library.InnerProductGate(1)),
    "QFTGate": (3, lambda d: library.QFTGate(3)),
    "wide QFTGate": (9, lambda d: library.QFTGate(9)),
    "ExactReciprocalGate": (3, lambda d: library.ExactReciprocalGate(2, 0.2)),
    "IntegerComparatorGate": (3, lambda d: library.IntegerComparatorGate(2, 2)),
    "LinearAmplitudeFunctionGate": (
        3,
        lambda d: library.LinearAmplitudeFunctionGate(2, 1, 0, (0, 3), (0, 3)),
    ),
    "LinearPauliRotationsGate": (3, lambda d: library.LinearPauliRotationsGate(2, *d.numbers(2))),
    "PiecewiseChebyshevGate": (4, lambda d: library.PiecewiseChebyshevGate(0.3, 2)),
    "PiecewiseLinearPauliRotationsGate": (
        4,
        lambda d: library.PiecewiseLinearPauliRotationsGate(2, [0, 2], d.numbers(2), d.numbers(2)),
    ),
    "PiecewisePolynomialPauliRotationsGate": (
        4,
        lambda d: library.PiecewisePolynomialPauliRotationsGate(2, [0, 2], [d.numbers(2)] * 2),
    ),
    "PolynomialPauliRotationsGate": (
        3,
        lambda d: library.PolynomialPauliRotationsGate(2, d.numbers(3)),
    ),
    "QuadraticFormGate": (3, lambda d: library.QuadraticFormGate(2, linear=[1])),
    "WeightedSumGate": (4, lambda d: library.WeightedSumGate(2)),
    "FullAdderGate": (4, lambda d: library.FullAdderGate(1)),
    "HalfAdderGate": (3, lambda d: library.HalfAdderGate(1)),
    "ModularAdderGate": (4, lambda d: library.ModularAdderGate(2)),
    "MultiplierGate": (4, lambda d: library.MultiplierGate(1)),
    "StatePreparation": (2, lambda d: library.StatePreparation(d.pick([d.state(2), "+l", 2]))),
    "UniformSuperpositionGate": (3, lambda d: library.UniformSuperpositionGate(5, 3)),
    "GraphStateGate": (2, lambda d: library.GraphStateGate([[0, 1], [1, 0]])),
    "PhaseOracleGate": (3, lambda d: library.PhaseOracleGate("(a | ~b) & c")),
    "BitFlipOracleGate": (3, lambda d: library.BitFlipOracleGate("a ^ b")),
    "Clifford": (2, lambda d: random_clifford(2, d.rng)),
    "efficient_su2": (2, lambda d: d.wrapped(library.efficient_su2(2, reps=1))),
    "pauli_feature_map": (
        3,
        lambda d: d.wrapped(library.pauli_feature_map(3, 1, paulis=["Y", "ZX"])),
    ),
    "excitation_preserving": (
        2,
        lambda d: d.wrapped(library.excitation_preserving(2, "fsim", reps=1)),
    ),
    "qaoa_ansatz": (2, lambda d: d.wrapped(library.qaoa_ansatz(SparsePauliOp(["ZZ", "IZ"])))),
}
MODIFIERS = (
    lambda d, op: op.inverse(annotated=True),
    lambda d, op: op.inverse(),
    lambda d, op: op.control(1, ctrl_state=int(d.rng.integers(2)), annotated=False),
    lambda d, op: op.control(2, ctrl_state=int(d.rng.integers(4)), annotated=True),
    lambda d, op: op.power(d.pick([2, -1, 3, 0.5]), annotated=True),
    lambda d, op: AnnotatedOperation(op, [InverseModifier(), ControlModifier(1), PowerModifier(2)]),
)


def bound(operation, values):
    """An operation as a circuit with numbers for its parameters."""
    circuit = QuantumCircuit(operation.num_qubits)
    circuit.append(operation, circuit.qubits)
    return circuit.assign_parameters(values, strict=False)


def applying(operators, qubits):
    """The step of a channel. Its operators may be a function of the parameters' values."""
    return lambda branches, values: [
        (state.evolve(operator, qubits), bits)
        for state, bits in branches
        for operator in (operators(values) if callable(operators) else operators)
    ]


def measuring(qubit, bit):
    return lambda branches, values: [
        (state.evolve(np.diag([1 - result, result]), [qubit]), bits & ~(1 << bit) | result << bit)
        for state, bits in branches
        for result in (0, 1)
    ]


def resetting(qubit):
    return applying([np.diag([1, 0]), np.array([[0, 1], [0, 0]])], [qubit])


def choosing(test, if_true, if_false=()):
    return lambda branches, values: [
        result
        for branch in branches
        for result in run(if_true if test(branch[1]) else if_false, [branch], values)
    ]


def run(steps, branches, values):
    for step in steps:
        branches = [branch for branch in step(branches, values) if branch[0].data.any()]
    return branches


def expectation(steps, width, observable, values):
    branches = run(steps, [(Statevector.from_int(0, 2**width), 0)], values)
    return sum(state.expectation_value(observable).real for state, _ in branches)


def _operation(draw, width):
    """A random operation that Qiskit can build, on at most so many qubits."""
    while True:
        size, build = draw.pick(list(UNITARIES.values()))
        if size > width:
            continue
        operation = build(draw)
        if isinstance(operation, Gate) and size < 5 and draw.rng.random() < 0.4:
            try:
                operation = draw.pick(MODIFIERS)(draw, operation)
            except Exception:  # many of Qiskit's gates cannot be modified while they are unbound
                continue
        if operation.num_qubits <= width:
            return operation


def _conditions(circuit):
    bit = circuit.clbits
    register = circuit.cregs[0]
    return [
        ((bit[0], 1), lambda bits: bits & 1),
        ((bit[1], 0), lambda bits: not bits & 2),
        ((register, 1), lambda bits: bits == 1),
        (expr.bit_xor(bit[0], bit[1]), lambda bits: (bits ^ bits >> 1) & 1),
        (expr.logic_or(expr.logic_not(bit[0]), bit[1]), lambda bits: not bits & 1 or bits & 2),
        (expr.less(expr.bit_not(register), 7), lambda bits: bits > 0),
    ]


def _statements(draw, circuit, qubits, kinds, depth=0):
    """Add some random statements to the circuit, and return their steps."""
    steps = []
    for _ in range(draw.rng.integers(1, 3) if depth else draw.rng.integers(2, 6)):
        kind = draw.pick(kinds if depth < 2 else ["gate"])
        order = draw.rng.permutation(qubits).tolist()
        if kind == "gate":
            if draw.rng.random() < 0.1:
                order = draw.rng.permutation(circuit.num_qubits).tolist()
            operation = _operation(draw, len(order))
            wires = order[: operation.num_qubits]
            circuit.append(operation, wires)
            if wires:
                steps.append(applying(lambda values, op=operation: [bound(op, values)], wires))
        elif kind == "measure":
            bit = int(draw.rng.integers(2))
            circuit.measure(order[0], bit)
            circuit.ry(0.4, order[0])  # a final measurement would not disturb the observable
            steps += [measuring(order[0], bit), applying([library.RYGate(0.4)], order[:1])]
        elif kind == "reset":
            circuit.reset(order[0])
            steps.append(resetting(order[0]))
        elif kind == "initialize":
            state = draw.state(1)
            circuit.initialize(state, order[:1])
            steps += [resetting(order[0]), applying([np.outer(state, [1, 0])], order[:1])]
        elif kind == "channel":
            channel = Kraus(random_quantum_channel(2, rank=2, seed=draw.rng))
            channel = draw.pick([channel, Kraus([np.diag([1, 0.8]), np.array([[0, 0.6], [0, 0]])])])
            circuit.append(channel, order[:1])
            steps.append(applying(channel.data, order[:1]))
        elif kind == "if":
            condition, test = draw.pick(_conditions(circuit))
            with circuit.if_test(condition) as otherwise:
                bodies = [_statements(draw, circuit, qubits, kinds, depth + 1)]
            if draw.rng.random() < 0.4:
                with otherwise:
                    bodies.append(_statements(draw, circuit, qubits, kinds, 2))
            steps.append(choosing(test, *bodies))
        elif kind == "switch":
            with circuit.switch(circuit.cregs[0]) as case:
                bodies = []
                for labels in ((0, 3), (case.DEFAULT,)):
                    with case(*labels):
                        bodies.append(_statements(draw, circuit, qubits, kinds, 2))
            steps.append(choosing(lambda bits: bits in (0, 3), *bodies))
        elif kind == "for":
            with circuit.for_loop(range(1, 3)) as turn:
                circuit.rx(turn * 0.7, order[0])
            steps.append(applying([library.RXGate(2.1)], order[:1]))
        else:
            circuit.barrier(order[:2])
            circuit.delay(10, order[0])
    return steps


def random_circuit(draw, width, kinds):
    """A circuit, its steps, and the few qubits on which most of it acts."""
    circuit = QuantumCircuit(width, BITS)
    near = draw.rng.permutation(width)[:5].tolist()
    steps = []
    if "initialize" in kinds and draw.rng.random() < 0.5:
        state = draw.state(3)
        circuit.initialize(state, near[:3])
        steps.append(applying([np.outer(state, np.eye(8)[0])], near[:3]))
    for qubit in range(width):
        spread = library.UGate(*draw.rng.uniform(0.5, 2.5, 3))
        circuit.append(spread, [qubit])
        steps.append(applying([spread], [qubit]))
    if "if" in kinds:
        circuit.measure(near[0], 0)
        circuit.h(near[0])
        steps += [measuring(near[0], 0), applying([library.HGate()], near[:1])]
    return circuit, steps + _statements(draw, circuit, near, kinds), near


def random_observable(draw, width, near):
    terms = [
        (draw.letters(size), draw.rng.permutation(near)[:size], 1 / size)
        for size in (1, 1, 1, 2, 3)
    ]
    return SparsePauliOp.from_sparse_list(terms, width)


def program(seed, width):
    """A function that imports the circuit, one that simulates it, and a point to compare them at."""
    draw = Draw(seed)
    style = draw.pick(["plain", "plain", "transpiled", "dynamic", "dynamic", "open"])
    kinds = ["gate"] * 5 + ["idle"]
    kinds += ["measure", "if", "if", "if", "switch", "for", "reset"] * (style == "dynamic")
    kinds += ["channel", "reset", "initialize"] * (
        style == "open" or (draw.rng.random() < 0.3 and style == "dynamic")
    )
    circuit, steps, near = random_circuit(draw, width, kinds)
    circuit.rz(sum(X) + sum(W), near[0])
    steps.append(applying(lambda values: [library.RZGate(sum(values.values()))], near[:1]))
    given = observable = random_observable(draw, width, near)
    if draw.rng.random() < 0.3:
        given = SparseObservable.from_sparse_list(
            [(draw.letters(2, "01+-rlX"), near[:2], 1.5)], width
        )
        observable = SparsePauliOp.from_sparse_observable(given)
    point = draw.rng.uniform(-7, 7, 4), draw.rng.uniform(-1, 1, 3)

    def source(theta, x):
        values = dict(zip([*W, *X], [*theta, *x], strict=True))
        if style != "transpiled":
            return expectation(steps, width, observable, values)
        # The transpiler may approximate a gate, so its own output is the source.
        state = Statevector(circuit.assign_parameters(values, strict=False))
        return state.expectation_value(observable.apply_layout(circuit.layout)).real

    if style == "transpiled":
        circuit = transpile(
            circuit,
            basis_gates=["rz", "sx", "x", draw.pick(["ecr", "cz", "cx"])],
            coupling_map=CouplingMap.from_line(width + 1),
            optimization_level=int(draw.rng.integers(2)),
            seed_transpiler=seed,
        )
    elif draw.rng.random() < 0.3:
        circuit.measure_all()
    return lambda: wq.from_qiskit(circuit, X, W, given), source, point
