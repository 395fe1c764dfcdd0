"""Random noise models and circuits for them, and the exact states that Aer gives."""

import copy
import re
from collections import defaultdict
from functools import lru_cache, reduce

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Delay, Measure, Reset, library
from qiskit.quantum_info import DensityMatrix, Operator, pauli_basis, random_unitary
from qiskit_aer import AerSimulator, noise
from qiskit_ibm_runtime import fake_provider

BACKENDS = sorted(name for name in dir(fake_provider) if re.match("Fake(?!Provider)", name))
STANDARD = library.get_standard_gate_name_mapping()
ONE_QUBIT = ["id", "x", "sx", "h", "t", "rz", "ry", "rx", "u"]
TWO_QUBITS = ["cx", "cz", "ecr", "swap", "rzz", "cp"]
LABELS = {1: ["slow", "echo"], 2: ["link"]}


@lru_cache(maxsize=1)
def device(name):
    backend = getattr(fake_provider, name)()
    simulator = AerSimulator.from_backend(backend)
    return backend, simulator, simulator.options.noise_model


def path_on(backend, rng):
    """Up to three qubits in a line."""
    qubits = [int(rng.integers(backend.num_qubits))]
    edges = list(backend.coupling_map or [])
    for _ in range(2):
        further = {q for edge in edges if qubits[-1] in edge for q in edge} - set(qubits)
        qubits += [int(rng.choice(sorted(further)))] if further else []
    return qubits


def random_error(rng, width, may_turn=True):
    def weak():
        return rng.uniform(0.02, 0.25)

    def paulis():
        chances = rng.dirichlet([15 * width**3] + [1] * (4**width - 1))
        return noise.pauli_error(list(zip(pauli_basis(width).to_labels(), chances, strict=True)))

    def on_each(error):
        return reduce(lambda low, high: low.expand(high), [error() for _ in range(width)])

    def relaxation():
        return noise.thermal_relaxation_error(1, rng.uniform(0.3, 2), weak(), weak())

    kinds = [
        paulis,
        lambda: noise.depolarizing_error(weak(), width),
        lambda: on_each(relaxation),
        lambda: on_each(lambda: noise.amplitude_damping_error(weak(), weak())),
        lambda: on_each(lambda: noise.reset_error(weak(), weak())),
        lambda: paulis().compose(on_each(relaxation)),
        lambda: noise.PauliLindbladError(pauli_basis(width)[1:3], [weak(), weak()]),
        lambda: noise.coherent_unitary_error(random_unitary(2**width, rng)),
    ]
    return kinds[rng.integers(len(kinds) - (not may_turn))]()


def random_model(rng):
    """A model, and a one-qubit and a two-qubit gate for which it has errors."""
    model = noise.NoiseModel()
    noisy = [str(rng.choice(ONE_QUBIT)), str(rng.choice(TWO_QUBITS))]
    widths = dict.fromkeys([*ONE_QUBIT, "reset", "delay", "measure", *LABELS[1]], 1)
    widths |= dict.fromkeys([*TWO_QUBITS, "unitary", *LABELS[2]], 2)
    for name, width in widths.items():
        if name in noisy or rng.random() < 0.4:
            model.add_all_qubit_quantum_error(random_error(rng, width, name != "measure"), name)
        if rng.random() < 0.3:
            qubits = rng.permutation(3)[:width].tolist()
            error = random_error(rng, width, name != "measure")
            model.add_quantum_error(error, name, qubits, warnings=False)
    for qubit in (None, 0, 1):
        up, down = rng.uniform(0, 0.2, 2)
        if rng.random() < 0.5:
            continue
        if qubit is None:
            model.add_all_qubit_readout_error([[1 - up, up], [down, 1 - down]])
        else:
            model.add_readout_error([[1 - up, up], [down, 1 - down]], [qubit], warnings=False)
    return model, noisy


def standard_gate(rng, name):
    return STANDARD[name].base_class(*rng.uniform(-3, 3, len(STANDARD[name].params)))


def random_step(rng, qubits, backend):
    """An operation without classical bits, and its qubits."""
    draw = rng.random()
    one = [int(rng.choice(qubits))]
    if draw < 0.1:
        return Reset(), one
    if draw < 0.22:
        units = [("us", 60), ("ns", 30_000), ("dt", 100_000)]
        unit, longest = units[rng.integers(3 if backend is None or backend.dt else 2)]
        operation, where = Delay(int(rng.integers(longest)), unit), one
    elif draw < 0.7 or len(qubits) == 1:
        operation, where = standard_gate(rng, rng.choice(ONE_QUBIT)), one
    else:
        start = rng.integers(len(qubits) - 1)
        where = rng.permutation(qubits[start : start + 2]).tolist()
        operation = standard_gate(rng, rng.choice(TWO_QUBITS))
        if backend is None and rng.random() < 0.25:
            phases = np.diag(np.exp(1j * rng.uniform(0, 6, 4)))
            operation = library.UnitaryGate(
                phases if rng.random() < 0.5 else random_unitary(4, rng)
            )
    if rng.random() < 0.2:
        operation = operation.to_mutable()
        operation.label = str(rng.choice(LABELS[len(where)]))
    return operation, where


def random_circuit(rng, qubits, backend, measures, gates=()):
    """No measurement in it is a final readout. It has the named `gates`."""
    circuit = QuantumCircuit(max(qubits) + 1, 3)
    for qubit in qubits:
        if rng.random() < 0.3:
            circuit.reset(qubit)
        if rng.random() < 0.8:
            circuit.ry(rng.uniform(0.5, 2.5), qubit)
    for name in gates:
        circuit.append(standard_gate(rng, name), qubits[: STANDARD[name].num_qubits])
    steps = rng.integers(5, 12)
    measuring = rng.choice(steps, measures, replace=False)
    unused = set()
    for step in range(steps):
        if step not in measuring:
            circuit.append(*random_step(rng, qubits, backend))
            continue
        qubit, bit = int(rng.choice(qubits)), int(rng.integers(3))
        circuit.measure(qubit, bit)
        if rng.random() < 0.5:
            unused.add(qubit)
            continue
        whole = (circuit.cregs[0], int(rng.integers(4)))
        with circuit.if_test((bit, int(rng.integers(2)))) as otherwise:
            circuit.append(*random_step(rng, qubits, backend))
        if rng.random() < 0.3:
            with otherwise:
                circuit.append(*random_step(rng, qubits, backend))
        if rng.random() < 0.2:
            with circuit.if_test(whole):
                circuit.append(*random_step(rng, qubits, backend))
    for qubit in unused:
        circuit.sx(qubit)
    return circuit


def on_few_qubits(model, qubits):
    """The same model without the errors of other qubits, which Aer would take seconds to load."""
    few = copy.copy(model)
    few._local_quantum_errors = {
        name: {place: error for place, error in errors.items() if set(place) <= set(qubits)}
        for name, errors in model._local_quantum_errors.items()
    }
    return few


class Oracle:
    """Aer on some qubits. With a `backend`, gates that it lacks go through `transpile`."""

    def __init__(self, model, qubits, backend=None):
        self.model = model
        self.qubits = qubits
        self.backend = backend
        self.simulator = AerSimulator(
            method="density_matrix", noise_model=on_few_qubits(model, qubits), fusion_enable=False
        )
        self.size = 2 ** len(qubits)

    def native(self, operation, where):
        if self.backend is None or isinstance(operation, Reset | Delay):
            return [(operation, where)]
        target = self.backend.target
        is_bounded = target.gate_has_angle_bounds(operation.name) and not operation.label
        if target.instruction_supported(operation.name, tuple(where)) and not is_bounded:
            return [(operation, where)]
        alone = QuantumCircuit(len(where))
        # A label would pass to some of the parts and not to others.
        alone.append(operation.base_class(*operation.params), alone.qubits)
        done = transpile(
            alone, self.backend, initial_layout=where, optimization_level=0, routing_method="none"
        )
        return [(part.operation, [done.find_bit(q).index for q in part.qubits]) for part in done]

    def evolved(self, states, steps):
        """What Aer does to half of a maximally entangled state gives the steps' channel."""
        if not steps or not states:
            return states
        first = max(self.qubits) + 1
        twins = list(range(first, first + len(self.qubits)))
        circuit = QuantumCircuit(twins[-1] + 1)
        bell = QuantumCircuit(2)
        bell.h(0)
        bell.cx(0, 1)
        for pair in zip(self.qubits, twins, strict=True):
            circuit.unitary(Operator(bell), pair, label="exact")
        for step in steps:
            for operation, where in self.native(*step):
                circuit.append(operation, where)
        circuit.save_density_matrix(self.qubits + twins)
        result = self.simulator.run(circuit, shots=1).result().data()["density_matrix"]
        choi = self.size * result.data.reshape([self.size] * 4)
        return {bits: np.einsum("aibj,ab->ij", choi, state) for bits, state in states.items()}

    def measurement_errors(self, qubit):
        """The channel before a measurement, or None, and the chances of each reading."""
        model = self.model
        error = model._local_quantum_errors.get("measure", {}).get((qubit,))
        error = error or model._default_quantum_errors.get("measure")
        misread = model._local_readout_errors.get((qubit,), model._default_readout_error)
        return error and error.to_quantumchannel(), misread.probabilities if misread else np.eye(2)

    def branches(self, circuit, wires=None, start=None):
        """The state, with its probability as its trace, for each value of the classical bits."""
        wires = wires or range(circuit.num_qubits)
        states = {0: np.diag(np.eye(self.size)[0])} if start is None else start
        stretch = []
        for instruction in circuit.data:
            operation = instruction.operation
            where = [wires[circuit.find_bit(qubit).index] for qubit in instruction.qubits]
            if operation.name not in ("measure", "if_else"):
                stretch.append((operation, where))
                continue
            states = self.evolved(states, stretch)
            stretch = []
            if isinstance(operation, Measure):
                bit = circuit.find_bit(instruction.clbits[0]).index
                states = self.measured(states, where[0], bit)
                continue
            target, value = operation.condition
            is_bit = target in circuit.clbits
            shift, mask = (circuit.find_bit(target).index, 1) if is_bit else (0, 7)
            for holds, body in zip((True, False), operation.blocks, strict=False):
                taken = {b: s for b, s in states.items() if (b >> shift & mask == value) == holds}
                states |= self.branches(body, where, taken)
        return self.evolved(states, stretch)

    def measured(self, states, qubit, bit):
        place = self.qubits.index(qubit)
        error, chances = self.measurement_errors(qubit)
        after = defaultdict(float)
        for bits, state in states.items():
            if error is not None:
                state = DensityMatrix(state).evolve(error, [place]).data
            for found, read in np.ndindex(2, 2):
                kept = np.arange(self.size) >> place & 1 == found
                part = chances[found][read] * state * np.outer(kept, kept)
                after[bits & ~(1 << bit) | read << bit] += part
        return dict(after)

    def value(self, state, pauli, readout):
        """The mean of a product of Paulis, which is measured after an exact change of basis."""
        if not readout:
            return DensityMatrix(state).expectation_value(pauli).real
        letters = pauli.to_label()[::-1]
        turn = QuantumCircuit(len(letters))
        for place, letter in enumerate(letters):
            turn.sdg(place) if letter == "Y" else None
            turn.h(place) if letter in "XY" else None
        states = {0: DensityMatrix(state).evolve(turn).data}
        for place, letter in enumerate(letters):
            states = states if letter == "I" else self.measured(states, self.qubits[place], place)
        return sum((-1) ** bits.bit_count() * np.trace(s).real for bits, s in states.items())
