"""Exact samples by quantum trajectories, on a state that holds only the live qubits."""

import math
from functools import cached_property

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._backends import threads
from wideqnn._backends.cpu.workspace import Workspace
from wideqnn._checks import unit_vectors
from wideqnn._circuit.expressions import CONSTANT, make_terms
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.gates import Kind
from wideqnn._compile.costs import OPERATIONS_PER_SECOND
from wideqnn._compile.formulas import Formula, dependence
from wideqnn._evaluate.batches import spans
from wideqnn._sampling import tree
from wideqnn._sampling.draws import change_bits
from wideqnn._sampling.instructions import FIXED_ANGLES, PLAIN_AMPLITUDES, Code, instructions_of
from wideqnn._sampling.operations import operations_of
from wideqnn._sampling.order import narrow_order
from wideqnn._sampling.pairs import TABLE_SIZE

MOST_LIVE_QUBITS = 40
# In operations. An instruction costs its passes over the state, and a little whatever the size.
_COST_PER_AMPLITUDE = 2.0
_COST_PER_INSTRUCTION = 200
_COST_PER_RANDOM_NUMBER = 20
_COST_PER_STEP = 250
_PASSES = {Code.JOIN: 2, Code.BLOCK: 1, Code.ROTATE: 1, Code.MEASURE: 2, Code.DRAW: 3}
_PASSES_PER_ERROR = 5
_VALUES_AT_A_TIME = 1 << 20
_SHOTS_AT_A_TIME = 1 << 20


class Trajectories:
    """Measures some qubits of a circuit. Ask for its `memory` first, which may be infinite."""

    def __init__(self, circuit: FrozenCircuit, qubits: Ints) -> None:
        self._circuit = circuit
        self._operations = operations = operations_of(circuit, qubits)
        ordered, self.live_qubits = narrow_order(operations.quantum, operations.num_wires)
        self.is_clifford = all(each.kind not in (Kind.ROTATION, Kind.PREPARE) for each in ordered)
        if self.live_qubits <= MOST_LIVE_QUBITS:
            self._instructions = instructions_of(ordered)
            self._rows = self._instructions.rows
            ends = np.flatnonzero(self._rows["code"] == Code.DRAW)
            self._part_starts = np.append(0, ends + 1)[:-1]

    def cost(self, shots: int) -> float:
        """About how many operations one point takes."""
        of_branch, doublings, errors, of_shot = self._costs
        branches = np.minimum(doublings * (1 + shots * errors), shots)
        fixed = _COST_PER_STEP * len(self._instructions.steps)
        return float(branches @ of_branch) + shots * of_shot + fixed

    @cached_property
    def _costs(self) -> tuple[Floats, Floats, Floats, float]:
        """For each instruction, its cost in one branch, the most outcomes of the measurements before
        it, and the chance of an error before it. Then the cost of a shot that shares its branch."""
        rows = self._rows
        is_measurement = rows["code"] == Code.MEASURE
        lengths = np.diff(self._part_starts, append=len(rows))

        def sums_in_part(values: Array) -> Floats:
            before = np.cumsum(values) - values
            return before - np.repeat(before[self._part_starts], lengths)

        passes = np.array([_PASSES[code] for code in Code])[rows["code"]]
        passes = passes + _PASSES_PER_ERROR * rows["chance"]
        of_branch = _COST_PER_INSTRUCTION + _COST_PER_AMPLITUDE * passes * rows["size"]
        doublings = 2.0 ** np.minimum(sums_in_part(is_measurement), 64)
        errors = np.minimum(sums_in_part(rows["chance"]), 1)
        walks = rows["chance"] @ (rows["stop"] - rows["start"]) * 5 * _COST_PER_STEP
        draws = np.count_nonzero(rows["chance"]) + len(self._operations.classical)
        draws += self._operations.num_wires
        return of_branch, doublings, errors, float(walks + _COST_PER_RANDOM_NUMBER * draws)

    def memory(self, shots: int) -> float:
        """The bytes that one thread needs."""
        if self.live_qubits > MOST_LIVE_QUBITS:
            return math.inf
        shots = min(shots, _SHOTS_AT_A_TIME)
        return 16.0 * self._amplitudes(shots) + shots * (self._operations.num_wires + 24.0)

    def _amplitudes(self, shots: int) -> int:
        """The largest state, and one for each branch that may wait."""
        rows = self._rows
        sizes = np.maximum(rows["size"], tree.LEAST_SIZE)
        forks = np.sort(sizes[(rows["code"] == Code.MEASURE) | (rows["chance"] > 0)])[::-1]
        # Noise may part its shots many times at one instruction, and a measurement only once.
        waiting = shots.bit_length() - 1
        noisy = sizes[rows["chance"] > 0].max(initial=0)
        forks = np.maximum(np.append(forks, np.zeros(waiting, int))[:waiting], noisy)
        return int(sizes.max(initial=0) + forks.sum())

    def fill(self, bits: Array, theta: Floats, X: Floats, keys: Ints, memory: float) -> None:
        """Write (S, n, shots, qubits). Threads share the work if their arrays fit in `memory` bytes."""
        shots = bits.shape[2]
        seconds = self.cost(shots) / OPERATIONS_PER_SECOND
        fits = threads.get_threads() * self.memory(shots) <= memory
        pieces = -(-shots // _SHOTS_AT_A_TIME)
        # Each piece of a point's shots runs their common past again, which must not be most of it.
        is_divisible = fits and 2 * self.cost(shots // 2) < 1.5 * self.cost(shots)
        if is_divisible and threads.is_worth_splitting(shots, seconds):
            pieces = max(pieces, min(-(-threads.get_threads() // keys.size), shots))
        terms, formula = self._values
        for part in spans(len(theta), len(X), _VALUES_AT_A_TIME // len(terms) + 1):
            rows = formula.evaluate(theta[part[0]], X[part[1]])[formula.root_rows].T
            values = rows * terms["scale"] + terms["offset"]
            targets = bits[part].reshape(len(values), *bits.shape[2:])
            self._fill(targets, values, keys[part].ravel(), pieces, seconds if fits else 0.0)

    @cached_property
    def _values(self) -> tuple[Array, Formula]:
        """The start states' amplitudes and then the angles, and the formula that they need."""
        angles = self._operations.angles
        parts = [
            self._circuit.parameters[int(angles["scale"][each.number]) :][: 2 << len(each.wires)]
            for each in self._instructions.preparations
        ]
        fixed = make_terms(np.full(len(FIXED_ANGLES), CONSTANT), 0.0, np.array(FIXED_ANGLES))
        terms = np.concatenate([*parts, angles, fixed])
        return terms, Formula(self._circuit, terms["node"], dependence(self._circuit).depth)

    def _fill(self, bits: Array, values: Floats, keys: Ints, pieces: int, seconds: float) -> None:
        """Draw each point's shots in some pieces. Threads share those unless `seconds` is 0."""
        amplitudes = [np.tile(PLAIN_AMPLITUDES, (len(values), 1))]
        for each in self._instructions.preparations:
            parts, values = np.split(values, [2 << len(each.wires)], axis=1)
            normalize = bool(self._operations.angles["offset"][each.number])
            amplitudes.append(
                np.ascontiguousarray(unit_vectors(parts.T, normalize).T).view(complex)
            )
        starts = np.hstack(amplitudes)
        turns = np.ascontiguousarray(np.exp(0.5j * values))
        shots = bits.shape[1]
        blocks = np.count_nonzero(self._rows["code"] == Code.BLOCK)
        size = self._amplitudes(-(-shots // pieces))

        def work(start: int, stop: int) -> None:
            products = np.empty((blocks, 4, 4), complex)
            scratch = Workspace(0).array("states", TABLE_SIZE + 2 * size)
            for task in range(start, stop):
                index, piece = divmod(task, pieces)
                given = (turns[index], starts[index], products, int(keys[index]))
                first = piece * shots // pieces
                target = bits[index, first : (piece + 1) * shots // pieces]
                self._run(tree.Point(*self._instructions[:4], *given), first, scratch, target)

        threads.split(work, len(bits) * pieces, seconds * len(bits))

    def _run(self, point: tree.Point, first: int, scratch: Floats, target: Array) -> None:
        count = len(target)
        depth = len(self._part_starts)
        branches = np.zeros(depth + count.bit_length(), tree.BRANCH)
        branches["row"][:depth] = self._part_starts
        branches["stop"][:depth] = count
        shots = tree.Shots(
            first=first,
            bits=np.zeros((self._operations.num_wires + 1, count), np.int8),
            order=np.arange(count),
            paths=np.empty(count, np.int64),
            weights=np.empty(count),
            branches=branches,
            states=scratch[TABLE_SIZE : len(scratch) & ~1].view(complex),
            matrices=np.empty((3, 4, 4), complex),
            table=scratch[:TABLE_SIZE],
        )
        tree.multiply_blocks(point)
        while depth:
            threads.stop_if_abandoned()
            depth = tree.advance(point, shots, depth)
        change_bits(shots.bits, *self._classical, point.key, first)
        target[:] = shots.bits[self._operations.measured].T

    @cached_property
    def _classical(self) -> tuple[Ints, Floats]:
        """The arguments of `change_bits`. A spare wire is the partner of a single one."""
        operations = self._operations
        pairs = np.full((len(operations.classical), 2), operations.num_wires)
        chances = np.tile(np.eye(4), (len(pairs), 1, 1))
        for index, (wires, transition) in enumerate(operations.classical):
            pairs[index, : len(wires)] = wires
            chances[index, : len(transition), : len(transition)] = transition
        totals = chances.cumsum(axis=2)
        return pairs, totals / totals[..., -1:]
