"""Doubled tapes on every pair of rows: the second moment and the tangent kernel together."""

from collections.abc import Sequence

import numpy as np

from wideqnn._arrays import Array, Floats, Ints, joined, starts_of
from wideqnn._engine import threads
from wideqnn._engine.cones import Side
from wideqnn._engine.factors import Source
from wideqnn._engine.pauli.interpreter import forward_with_tangent, set_fixed_rows
from wideqnn._engine.pauli.tape import INSTRUCTION, SEGMENT
from wideqnn._engine.pauli.tensors import OWN
from wideqnn._engine.planner import Group, cost_of
from wideqnn._engine.program import Program
from wideqnn._engine.vector import LANES, load, splat, store
from wideqnn._jit import hot
from wideqnn._progress import task

SECONDS_PER_OPERATION = 5e-11  # for one pair of rows
_CHUNK_SECONDS = 0.3  # between progress reports and chances to interrupt
_CALL = np.dtype(
    [
        (name, np.int64)
        for name in ("label", "first_segment", "segments", "first_instruction", "result")
    ]
    + [("weight", np.float64)]
)


class Grid:
    """All the tiles read one table of coefficients, so nothing is gathered tile by tile.

    A tile's label is `left output * outputs + right output`.
    """

    def __init__(self, program: Program, groups: Sequence[Group]) -> None:
        self._program = program
        self.seconds = SECONDS_PER_OPERATION * cost_of(groups)  # for one pair of rows
        keys = [
            2 * group.factors(program).astype(np.int64)
            + (
                (group.recipe.slots["source"] == Source.INPUT)
                & (group.recipe.slots["side"] == Side.RIGHT)
            )
            for group in groups
        ]
        used = np.unique(joined([key.ravel() for key in keys]))
        factors, slots = used // 2, np.arange(len(used))
        varying = factors < program.factors.bounds[Source.CONSTANT]
        self._left, self._right, self._fixed = (
            np.stack([factors[mask], (OWN + 2 * slots[mask]) * LANES], axis=1)
            for mask in (varying & (used % 2 == 0), used % 2 == 1, ~varying)
        )
        self._rows = OWN + 2 * len(used)
        self._registers = max((group.recipe.registers for group in groups), default=1)

        segments, calls = [np.empty(0, SEGMENT)], [np.empty(0, _CALL)]
        first_instructions = starts_of([len(group.recipe.instructions) for group in groups])
        for group, key, first_instruction in zip(groups, keys, first_instructions, strict=False):
            tape, tiles = group.recipe, len(group.labels)
            own = OWN + 2 * np.searchsorted(used, key)[..., None] + [0, 1]
            row_of = (
                np.hstack([np.tile(np.arange(OWN), (tiles, 1)), own.reshape(tiles, -1)]) * LANES
            )
            segments.append(np.tile(tape.segments, tiles))
            for field in "ab":
                segments[-1][field] = row_of[:, tape.segments[field] // LANES].ravel()
            call = np.zeros(tiles, _CALL)
            call["label"], call["weight"] = group.labels, group.counts * tape.sign
            call["segments"], call["result"] = len(tape.segments), 2 * tape.result
            call["first_instruction"] = first_instruction
            calls.append(call)
        all_calls = np.concatenate(calls)
        all_calls["first_segment"] = starts_of(all_calls["segments"])[:-1]
        self._plan = (
            all_calls[np.argsort(all_calls["label"], kind="stable")],
            np.concatenate(segments),
            np.concatenate(
                [np.empty(0, INSTRUCTION), *(group.recipe.instructions for group in groups)]
            ),
        )

    def run(self, X: Floats, X2: Floats | None, scale: float) -> tuple[Floats, Floats]:
        """(second moment, NTK), each (n, C, n2, C). Without X2, only the upper triangle is set."""
        outputs, other = self._program.num_outputs, X if X2 is None else X2
        moment, ntk = (np.zeros((len(X), outputs, len(other), outputs)) for _ in range(2))
        if not moment.size:
            return moment, ntk
        no_weights = np.empty((1, 0))
        left = tuple(self._program.factors.table(no_weights, X))
        right = tuple(self._program.factors.table(no_weights, other, name="right table"))
        slots, done = (self._left, self._right, self._fixed), 0

        def work(start: int, stop: int) -> None:
            rows = threads.scratch("rows", self._rows * LANES)
            values = threads.scratch("values", 2 * self._registers * LANES)
            _run(
                self._plan,
                slots,
                left,
                right,
                rows,
                values,
                X2 is None,
                scale,
                moment,
                ntk,
                done + start,
                done + stop,
            )

        with task("Kernels") as report:
            while done < len(X):
                seconds = (self.seconds + 2e-9) * (len(other) - (done if X2 is None else 0) + LANES)
                count = min(
                    max(int(_CHUNK_SECONDS / seconds), threads.get_threads()), len(X) - done
                )
                threads.split(work, count, seconds * count)
                done += count
                report(1 - (1 - done / len(X)) ** (2 if X2 is None else 1))
        return moment, ntk


@hot
def _broadcast(
    table: tuple[Floats, int, Ints, Ints], source: int, index: int, slots: Ints, rows: Floats
) -> None:
    pairs, half, base, extent = table
    for slot in range(len(slots)):
        place = base[source] + slots[slot, 0] * extent[source] + index
        store(rows, slots[slot, 1], splat(pairs[place]))
        store(rows, slots[slot, 1] + LANES, splat(pairs[place + half]))


_INPUT, _CONSTANT = np.int64(Source.INPUT), np.int64(Source.CONSTANT)


@hot
def _run(
    plan: tuple[Array, Array, Array],
    slots: tuple[Ints, Ints, Ints],
    left: tuple[Floats, int, Ints, Ints],
    right: tuple[Floats, int, Ints, Ints],
    rows: Floats,
    values: Floats,
    symmetric: bool,
    scale: float,
    moment: Floats,
    ntk: Floats,
    start: int,
    stop: int,
) -> None:
    calls, segments, instructions = plan
    left_slots, right_slots, fixed_slots = slots
    pairs, half, base, extent = right
    outputs, columns = moment.shape[1], moment.shape[2]
    set_fixed_rows(rows)
    _broadcast(left, _CONSTANT, np.int64(0), fixed_slots, rows)
    for i in range(start, stop):
        _broadcast(left, _INPUT, i, left_slots, rows)
        for j in range(i if symmetric else 0, columns, LANES):
            for slot in range(len(right_slots)):
                place = base[_INPUT] + right_slots[slot, 0] * extent[_INPUT] + j
                store(rows, right_slots[slot, 1], load(pairs, place))
                store(rows, right_slots[slot, 1] + LANES, load(pairs, place + half))
            value = tangent = splat(0.0)
            for index in range(len(calls)):
                call = calls[index]
                own = segments[call.first_segment : call.first_segment + call.segments]
                forward_with_tangent(own, instructions[call.first_instruction :], rows, values)
                value = value + splat(call.weight) * load(values, call.result)
                tangent = tangent + splat(call.weight) * load(values, call.result + LANES)
                if index + 1 == len(calls) or calls[index + 1].label != call.label:
                    store(values, 0, value * splat(scale))
                    store(values, LANES, tangent * splat(scale))
                    a, b = call.label // outputs, call.label % outputs
                    for lane in range(min(LANES, columns - j)):
                        moment[i, a, j + lane, b], ntk[i, a, j + lane, b] = (
                            values[lane],
                            values[LANES + lane],
                        )
                    value = tangent = splat(0.0)


@hot
def mirror(matrix: Floats) -> None:
    """Copy the upper triangle onto the lower, in blocks that the cache holds."""
    for top in range(0, len(matrix), 32):
        for side in range(0, top + 1, 32):
            for i in range(top, min(top + 32, len(matrix))):
                for j in range(side, min(side + 32, i)):
                    matrix[i, j] = matrix[j, i]
