"""Density matrices, and states too large for the cache, run a pass at a time."""

from typing import Generic, TypeVar

import numpy as np

from wideqnn._arrays import Array, Floats
from wideqnn._backends import threads
from wideqnn._backends.cpu.dense_ends import STRIP, clear, observe, observe_density, prepare
from wideqnn._backends.cpu.dense_gates import sweep
from wideqnn._backends.cpu.dense_layout import TABLE_SIZE, Point, adjoint_scratch, new_steps
from wideqnn._backends.cpu.registers import lane_bits_of
from wideqnn._backends.cpu.vector import LANES
from wideqnn._backends.cpu.workspace import Workspace
from wideqnn._compile.dense.passes import DenseCircuit, Pass
from wideqnn._compile.dense.recipe import DenseRecipe
from wideqnn._compile.dense.records import VECTOR_BITS

_CHUNKS = 32  # of a pass; fixed, so that sums do not depend on the number of threads
_SHARED_BITS = 20  # from here on, threads share one state instead of taking one each
_Circuit = TypeVar("_Circuit", bound=DenseCircuit)


class LargeState(Generic[_Circuit]):
    """One state and its adjoint. Threads share each pass if `seconds`, the whole run's time, is not 0."""

    def __init__(
        self,
        circuit: _Circuit,
        workspace: Workspace,
        dtype: type[np.floating],
        point: Point,
        seconds: float,
    ) -> None:
        self.circuit = circuit
        self.workspace = workspace
        self.seconds = seconds
        self._dtype = dtype
        self._lane_bits = lane_bits_of(dtype)
        self._point = point
        self._vectors = 1 << (max(circuit.bits, VECTOR_BITS) - self._lane_bits)
        self._block_vectors = 1 << (circuit.block_bits - self._lane_bits)
        self.state = workspace.array("state", self._vectors * LANES, dtype)
        self.adjoint = workspace.array("adjoint", self._vectors * LANES, dtype)
        self._chunks = min(max(self._vectors // self._block_vectors // 2, 1), _CHUNKS)
        self._slopes = np.zeros((self._chunks, circuit.differentiated, 1 << self._lane_bits), dtype)
        self._pass_seconds = seconds / (len(circuit.passes) + 2) / 2

    @staticmethod
    def is_shared(circuit: DenseCircuit, runs: int) -> bool:
        """Whether threads share each of so many runs, instead of taking one each."""
        return circuit.bits >= _SHARED_BITS or runs == 1

    def slopes(self) -> Floats:
        """The derivative by each differentiated slot, from the gates that have been undone."""
        return self._slopes.sum(axis=(0, 2), dtype=np.float64)

    def clear(self, array: Floats) -> None:
        seconds = self._pass_seconds / 8
        threads.split(lambda start, stop: clear(array, start, stop), 2 * self._vectors, seconds)

    def sweep(self, start: int, stop: int, backward: bool) -> None:
        for each in self.circuit.passes[:: -1 if backward else 1]:
            if len(gates := self.circuit.gates[max(each.start, start) : min(each.stop, stop)]):
                self._pass(gates, each, backward)

    def _pass(self, gates: Array, blocks: Pass, backward: bool) -> None:
        threads.stop_if_abandoned()
        count = 1 << blocks.cosets.bit_count()
        given = (gates, self._point, blocks.offsets, blocks.cosets)
        whole = (self.state, self.adjoint)
        doubles = self._block_vectors * LANES

        def work(start: int, stop: int) -> None:
            state = self.workspace.array("block", doubles, self._dtype)
            adjoint = adjoint_scratch(self.workspace, "adjoint block", doubles, self._dtype)
            table = self.workspace.array("gate table", TABLE_SIZE, self._dtype)
            for chunk in range(start, stop):
                first = chunk * count // self._chunks
                last = (chunk + 1) * count // self._chunks
                block = (
                    state,
                    adjoint if backward else adjoint[:0],
                    self._slopes[chunk].ravel(),
                    table,
                )
                sweep(*given, first, last, whole, block, new_steps())

        threads.split(work, self._chunks, self._pass_seconds)


class LargeRun(LargeState[DenseRecipe]):
    """One tile at one point. `start` is what `prepare` needs."""

    def __init__(
        self,
        recipe: DenseRecipe,
        workspace: Workspace,
        dtype: type[np.floating],
        point: Point,
        start: tuple[object, ...],
        seconds: float,
    ) -> None:
        super().__init__(recipe, workspace, dtype, point, seconds)
        self._start = start

    def value(self) -> float:
        """The expectation value. The observable's image is left as the adjoint."""
        recipe = self.circuit
        self._evolve(len(recipe.gates))
        given = ((recipe.term_groups, recipe.term_factors), self._point)
        whole = (self.state, self.adjoint)
        if recipe.is_density:
            self.clear(self.adjoint)
            qubits = recipe.bits // 2
            weights = np.empty(max(1 << qubits, LANES))
            return float(observe_density(*given, qubits, *whole, weights, np.empty(STRIP)))
        size = self._block_vectors
        values = np.empty(self._vectors // size)

        def work(start: int, stop: int) -> None:
            weights = self.workspace.array("weights", STRIP + (size << self._lane_bits))
            table = self.workspace.array("gate table", TABLE_SIZE, self._dtype)
            arrays = (*whole, table[:0], table)
            for strip in range(start, stop):
                observe(*given, strip * size, (strip + 1) * size, arrays, weights, 0, False)
                values[strip] = table[: 1 << self._lane_bits].sum()

        threads.split(work, len(values), self._pass_seconds)
        return float(values.sum())

    def probabilities(self) -> Floats:
        self._evolve(len(self.circuit.gates))
        half = 1 << self._lane_bits
        parts = self.state[: self._vectors * 2 * half].reshape(-1, 2, half)
        bits = self.circuit.bits
        if not self.circuit.is_density:
            return np.square(parts).sum(axis=1).ravel()[: 1 << bits]
        diagonal = np.arange(1 << bits // 2) * ((1 << bits // 2) + 1)
        return np.maximum(parts[diagonal // half, 0, diagonal % half], 0)

    def derivatives(self, stretches: list[tuple[int, int]]) -> Floats:
        """After `value`, run the state backward beside the adjoint, over `backward_stretches`."""
        for index, (start, stop) in enumerate(stretches):
            if index:
                self._evolve(stop)
            self.sweep(start, stop, backward=True)
        return self.slopes()

    def _evolve(self, stop: int) -> None:
        self.clear(self.state)
        prepare(self.circuit.preparations, *self._start, 1, 0, self.state)
        self.sweep(0, stop, backward=False)
