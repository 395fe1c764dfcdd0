"""Measurement outcomes, drawn from a dense state."""

from collections.abc import Iterator

import numpy as np

from wideqnn._arrays import Floats, Ints
from wideqnn._backends.cpu.backend import CpuBackend
from wideqnn._backends.cpu.costs import COSTS
from wideqnn._backends.cpu.dense import DenseExecutor
from wideqnn._backends.cpu.lanes import block_width
from wideqnn._backends.protocol import Batch, Placement
from wideqnn._compile.cones import Side, Tiles, Walker
from wideqnn._compile.dense.engine import estimate_dense
from wideqnn._compile.dense.recipe import compile_dense
from wideqnn._compile.program import Program

_ROWS_AT_A_TIME = 256
_MOST_MEMORY = 32 * 2**16  # a state of 16 qubits, or a density matrix of 8


class Outcomes:
    """For a program whose one term is the projector on 0…0 of the measured qubits.

    `bits[s, k]` is the k-th measured qubit's value in stored basis state s.
    """

    def __init__(self, program: Program, shape: Ints, ops: Ints, backend: CpuBackend) -> None:
        recipe = compile_dense(shape, COSTS.dense, False)
        factors = program.factor[ops[None, recipe.slots["op"]]]
        self._tables = backend.table_filler(program.factors)
        self._executor = DenseExecutor(
            Placement(recipe, recipe.cost, factors, 0, 0), program.factors, backend.workspace
        )
        projectors = recipe.term_factors[:-1]
        states = np.arange(1 << recipe.bits // (1 + recipe.is_density))
        self.bits = (
            np.bitwise_count(states[:, None] & projectors["z"]) + (projectors["b"] < 0)
        ) & 1

    @classmethod
    def if_small(cls, program: Program, backend: CpuBackend) -> "Outcomes | None":
        walker = Walker(program.ops, program.num_wires, program.source)
        cones = walker.cones(Tiles.single(program.terms, Side.LEFT))
        small = estimate_dense(walker.shapes[0], COSTS.dense).memory <= _MOST_MEMORY
        return cls(program, walker.shapes[0], cones.ops, backend) if small else None

    def probabilities(self, theta: Floats, X: Floats) -> Iterator[Floats]:
        """The probability of each basis state, for each member and input in turn."""
        for member in theta:
            for start in range(0, len(X), _ROWS_AT_A_TIME):
                rows = X[start : start + _ROWS_AT_A_TIME]
                table = self._tables.fill(member[None], rows)
                batch = Batch(np.empty(0), 1, len(rows), block_width(len(rows)), 0)
                for point in range(len(rows)):
                    yield self._executor.probabilities(batch, table, point)
