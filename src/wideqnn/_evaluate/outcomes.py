"""Measurement outcomes, drawn from a dense state."""

from collections.abc import Iterator

import numpy as np

from wideqnn._arrays import Floats, Ints
from wideqnn._backends.cpu.batch import Batch, Placement
from wideqnn._backends.cpu.dense import DenseExecutor
from wideqnn._compile.cones import Side, Tiles, Walker
from wideqnn._compile.dense.recipe import compile_dense, estimate_dense
from wideqnn._compile.program import Program

_MOST_MEMORY = 32 * 2**16  # a state of 16 qubits, or a density matrix of 8


class Outcomes:
    """For a program whose one term is the projector on 0…0 of the measured qubits.

    `bits[s, k]` is the k-th measured qubit's value in stored basis state s.
    """

    def __init__(self, program: Program, shape: Ints, ops: Ints) -> None:
        recipe = compile_dense(shape)
        self._program = program
        self._executor = DenseExecutor(
            Placement(recipe, program.factor[ops[None, recipe.slots["op"]]], 0, 0)
        )
        projectors = recipe.term_factors[:-1]
        states = np.arange(1 << recipe.bits // (1 + recipe.is_density))
        self.bits = (
            np.bitwise_count(states[:, None] & projectors["z"]) + (projectors["b"] < 0)
        ) & 1

    @classmethod
    def if_small(cls, program: Program) -> "Outcomes | None":
        walker = Walker(program.ops, program.num_wires, program.source)
        cones = walker.cones(Tiles.single(program.terms, Side.LEFT))
        small = estimate_dense(walker.shapes[0]).memory <= _MOST_MEMORY
        return cls(program, walker.shapes[0], cones.ops) if small else None

    def probabilities(self, theta: Floats, X: Floats) -> Iterator[Floats]:
        """Of each basis state, for each member and input in turn."""
        for member in theta:
            for start in range(0, len(X), 256):
                rows = X[start : start + 256]
                table = self._program.factors.table(member[None], rows)
                batch = Batch.allocate(1, len(rows), 0)
                for point in range(len(rows)):
                    yield self._executor.probabilities(batch, table, point)
