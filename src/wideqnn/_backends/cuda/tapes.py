"""Runs tapes on the GPU: the busiest short ones as generated code, the rest in an interpreter."""

from collections.abc import Sequence

import numpy as np

from wideqnn._backends.cpu.batch import Batch, Placement
from wideqnn._backends.cpu.tapes import GROUP, TapeExecutor
from wideqnn._backends.cpu.vector import LANES
from wideqnn._backends.cuda.factors import READ_TABLE, table_arguments
from wideqnn._backends.cuda.printing import print_tape
from wideqnn._backends.cuda.runtime import (
    BLOCK,
    Kernel,
    constants,
    cupy,
    free_bytes,
    struct,
    upload,
)
from wideqnn._compile.factors import Table
from wideqnn._compile.pauli.tape import FIXED, INSTRUCTION, MIX, ROTATE, SEGMENT
from wideqnn._compile.pauli.tensors import FIXED_ROWS, OWN

# Compiling takes a few milliseconds an operation, and more than that beyond a few thousand.
LONGEST_PRINTED = 3000
_MOST_PRINTED_OPERATIONS = 8000
_MOST_PRINTED_TAPES = 8
_MOST_THREADS = 1 << 18  # about what a large GPU runs at once

_INTERPRETER = Kernel(
    "interpret",
    READ_TABLE
    + struct("Group", GROUP)
    + struct("Segment", SEGMENT)
    + struct("Instruction", INSTRUCTION)
    + constants(LANES=LANES, OWN=OWN, ROTATE=ROTATE, MIX=MIX, FIXED=FIXED)
    + f"__constant__ double FIXED_ROWS[] = {{{', '.join(map(str, FIXED_ROWS))}}};"
    + """
#define AT(offset) values[(offset) / LANES * THREADS]

struct Rows {
    Reader read;
    const int *sources, *factors;

    __device__ double operator()(Int row) const {
        Int slot = (row - OWN) / 2;
        return row < OWN ? FIXED_ROWS[row] : read(sources[slot], factors[slot], row & 1);
    }
    __device__ double slope(Int row) const { return (row & 1 ? 1 : -1) * (*this)(row ^ 1); }
};

// Returns the end of what it saved: each varying result's derivative.
__device__ double* forward(const Segment* segments, Int count, const Instruction* instructions,
        Rows rows, double* values, double* saved, bool save) {
    AT(0) = 1;
    for (Int index = 0; index < count; index++) {
        Segment segment = segments[index];
        double a = rows(segment.a / LANES), b = segment.sign * rows(segment.b / LANES);
        double da = rows.slope(segment.a / LANES), db = segment.sign * rows.slope(segment.b / LANES);
        bool varies = save && segment.slot != FIXED, pair = segment.kind == ROTATE;
        for (Int n = segment.start; n < segment.stop; n++) {
            Instruction op = instructions[n];
            double u = AT(op.i), v = pair || segment.kind == MIX ? AT(op.j) : 0;
            AT(op.k) = a * u + b * v;
            if (pair) AT(op.l) = a * v - b * u;
            if (varies) { *saved = da * u + db * v; saved += THREADS; }
            if (varies && pair) { *saved = da * v - db * u; saved += THREADS; }
        }
    }
    return saved;
}

__device__ void reverse(const Segment* segments, Int count, const Instruction* instructions,
        Rows rows, double* values, const double* saved, double* slopes, Int points) {
    for (Int index = count - 1; index >= 0; index--) {
        Segment segment = segments[index];
        double a = rows(segment.a / LANES), b = segment.sign * rows(segment.b / LANES), slope = 0;
        bool varies = segment.slot != FIXED, pair = segment.kind == ROTATE;
        for (Int n = (Int)segment.stop - 1; n >= segment.start; n--) {
            Instruction op = instructions[n];
            double first = AT(op.k), second = pair ? AT(op.l) : 0;
            if (varies && pair) { saved -= THREADS; slope += second * *saved; }
            if (varies) { saved -= THREADS; slope += first * *saved; }
            AT(op.k) = 0;
            if (pair) AT(op.l) = 0;
            AT(op.i) += a * first - b * second;
            if (pair || segment.kind == MIX) AT(op.j) += a * second + b * first;
        }
        if (varies) slopes[segment.slot * points] += slope;
    }
}

extern "C" __global__ void interpret(TABLE, const Group* groups, const int* factors,
        const int* sources, const Segment* all_segments, const Instruction* all_instructions,
        const Int* group_of, Int tiles, double* buffer, double* scratch, Int derivatives) {
    double* values = scratch + THREAD;
    for (Int run = THREAD; run < tiles * points; run += THREADS) {
        Group group = groups[group_of[run / points]];
        Int tile = run / points - group.first_tile, point = run % points;
        Rows rows{READER(point), sources + group.first_slot,
            factors + group.first_factor + tile * group.slots};
        const Segment* segments = all_segments + group.first_segment;
        const Instruction* instructions = all_instructions + group.first_instruction;
        double* saved = forward(segments, group.segments, instructions, rows, values,
            values + group.registers * THREADS, derivatives);
        buffer[(group.value_row + tile) * points + point] = group.sign * AT(group.result);
        if (!derivatives) continue;
        double* slopes = buffer + (group.derivative_row + tile * group.differentiated) * points + point;
        for (Int slot = 0; slot < group.differentiated; slot++) slopes[slot * points] = 0;
        for (Int index = 0; index < group.registers; index++) AT(index * LANES) = 0;
        AT(group.result) = group.sign;
        reverse(segments, group.segments, instructions, rows, values, saved, slopes, points);
    }
}
""",
)


def tape_executors(placements: Sequence[Placement]) -> list["PrintedTape | TapeInterpreter"]:
    printed: list[PrintedTape | TapeInterpreter] = []
    rest = []
    operations = 0
    for placement in sorted(placements, key=lambda own: -own.recipe.cost * len(own.factors)):
        size = placement.recipe.operations
        allowed = min(LONGEST_PRINTED, _MOST_PRINTED_OPERATIONS - operations)
        if size <= allowed and len(printed) < _MOST_PRINTED_TAPES:
            printed.append(PrintedTape(placement))
            operations += size
        else:
            rest.append(placement)
    return [*printed, TapeInterpreter(rest)] if rest else printed


def scratch_threads(wanted: int, doubles: int) -> int:
    """How many threads, in whole blocks, are to loop over the work with this much scratch each."""
    most = min(_MOST_THREADS, free_bytes() // (32 * doubles))
    return max(-(-min(wanted, most) // BLOCK), 1) * BLOCK


class PrintedTape:
    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self._factors = upload(placement.factors.astype(np.int32))
        self._kernels = [Kernel("tape", print_tape(placement.recipe, own)) for own in (False, True)]

    def run(self, batch: Batch, table: Table, derivatives: bool) -> None:
        _, factors, value_row, derivative_row = self._placement
        self._kernels[derivatives](
            len(factors) * batch.width,
            *table_arguments(table, batch),
            *(self._factors, len(factors), batch.buffer, value_row, derivative_row),
        )


class TapeInterpreter(TapeExecutor):
    def __init__(self, placements: Sequence[Placement]) -> None:
        super().__init__(placements)
        groups = self._plan[0]
        group_of = np.repeat(np.arange(len(groups), dtype=np.int64), groups["tiles"])
        self._arrays = [upload(array) for array in (*self._plan, group_of)]

    def run(self, batch: Batch, table: Table, derivatives: bool) -> None:
        _, registers, _, saved = self._sizes
        doubles = registers + saved * derivatives
        threads = scratch_threads(self._tiles * batch.width, doubles)
        _INTERPRETER(
            threads,
            *table_arguments(table, batch),
            *(
                *self._arrays,
                self._tiles,
                batch.buffer,
                cupy().empty(threads * doubles),
                derivatives,
            ),
        )
