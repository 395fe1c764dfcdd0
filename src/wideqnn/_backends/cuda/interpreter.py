"""Runs graphs of any length on the GPU. A block of threads shares one tile at a few points.

A thread is one worker of the schedule at one point. The registers are in shared memory if they fit.
"""

from collections.abc import Sequence

import numpy as np

from wideqnn._arrays import starts_of
from wideqnn._backends.cuda import schedule
from wideqnn._backends.cuda.runtime import (
    Kernel,
    constants,
    cupy,
    free_bytes,
    hardware,
    struct,
    upload,
)
from wideqnn._backends.cuda.schedule import WorkerSchedule, instruction_type, schedule_of
from wideqnn._backends.cuda.tables import READ_TABLE, table_arguments
from wideqnn._backends.protocol import Batch, Placement, Table
from wideqnn._compile.pauli.tensors import FIRST_SLOT_ROW, FIXED_ROWS

_MOST_THREADS = 512  # in a block
_RESIDENT_THREADS = 2048  # on one processor
_RESIDENT_BLOCKS = 32

# The tiles that share one graph.
_GROUP = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("first_tile", "first_factor", "first_slot", "slots", "differentiated"),
            *("first_step", "forward_steps", "steps", "value_row", "derivative_row"),
        )
    ]
)

_SOURCE = (
    READ_TABLE
    + struct("Group", _GROUP)
    + constants(FIRST_SLOT_ROW=FIRST_SLOT_ROW, CHUNK=schedule.CHUNK)
    + constants(
        **{
            name: getattr(schedule, name)
            for name in ("WRITES", "REPORTS", "NEGATES", "SAVES", "RECALLS")
        }
    )
    + f"__constant__ double FIXED_ROWS[] = {{{', '.join(map(str, FIXED_ROWS))}}};"
    + """
// An instruction stays in whole words until it runs. Narrower fields would overflow the registers.
struct alignas(IN_SHARED ? 16 : 4) Instruction {
    unsigned words[IN_SHARED ? 4 : 7];

    __device__ unsigned field(int n) const {
        return IN_SHARED ? words[n / 2] >> n % 2 * 16 & 0xffff : words[n];
    }
    __device__ unsigned flags() const { return field(0); }
    __device__ unsigned k() const { return words[IN_SHARED ? 3 : 6]; }
};
enum { OUT = 1, A, I, B, J };
#define EACH_STEP _Pragma("unroll") for (int n = 0; n < CHUNK; n++)

extern "C" __global__ void __launch_bounds__(512, 2) interpret(TABLE, const Group* groups,
        const int* all_factors, const int* sources, const Instruction* instructions,
        const Int* group_of, Int tiles, Int lanes, Int registers, Int most_saved, Int derivatives,
        double* scratch, double* buffer) {
    extern __shared__ double memory[];
    unsigned width = lanes, lane = threadIdx.x % width, worker = threadIdx.x / width;
    unsigned workers = blockDim.x / width;
    double* saved = scratch + blockIdx.x * (most_saved + (IN_SHARED ? 0 : registers)) * lanes + lane;
    double* file = IN_SHARED ? memory + lane : saved + most_saved * lanes;
    Int runs_of_tile = (points + lanes - 1) / lanes;
    for (Int run = blockIdx.x; run < tiles * runs_of_tile; run += gridDim.x) {
        const Group& group = groups[group_of[run / runs_of_tile]];
        Int tile = run / runs_of_tile - group.first_tile;
        Int point = min(run % runs_of_tile * lanes + lane, points - 1);  // spare lanes repeat the last
        Reader read = READER(point);
        const int* factors = all_factors + group.first_factor + tile * group.slots;
        for (int row = worker; row < FIRST_SLOT_ROW + 2 * group.slots; row += workers) {
            int slot = (row - FIRST_SLOT_ROW) / 2;
            file[row * width] = row < FIRST_SLOT_ROW ? FIXED_ROWS[row]
                : read(sources[group.first_slot + slot], factors[slot], row & 1);
        }
        int value_row = group.value_row + tile;
        int slope_rows = group.derivative_row + tile * group.differentiated - 1;
        double* column = buffer + point;
        const Instruction* stream = instructions + group.first_step * workers + worker;
        for (int left = derivatives ? group.steps : group.forward_steps; left > 0; left -= CHUNK) {
            // Global memory is slow, so the loads for several steps are in flight together.
            Instruction chunk[CHUNK];
            double recalled[CHUNK];
            EACH_STEP chunk[n] = stream[n * workers];
            stream += CHUNK * workers;
            EACH_STEP recalled[n] = chunk[n].flags() & RECALLS ? saved[chunk[n].k() * (Int)width] : 0;
            EACH_STEP {
                __syncthreads();
                Instruction now = chunk[n];
                unsigned flags = now.flags(), a = now.field(A), b = now.field(B);
                double u = file[now.field(I) * width], v = file[now.field(J) * width];
                if (flags & NEGATES) v = -v;
                double value = file[a * width] * u + (flags & RECALLS ? recalled[n] : file[b * width]) * v;
                if (flags & WRITES) file[now.field(OUT) * width] = value;
                if (flags & REPORTS) column[points * (now.k() ? slope_rows + now.k() : value_row)] = value;
                if (flags & SAVES && derivatives) saved[now.k() * (Int)width] =
                    file[(a ^ 1) * width] * (a & 1 ? u : -u) + file[(b ^ 1) * width] * (b & 1 ? v : -v);
            }
        }
        __syncthreads();
    }
}
"""
)
# Shared memory holds under 2^16 registers, so its instructions take half the room.
_INSTRUCTIONS = {True: instruction_type(np.uint16), False: instruction_type(np.uint32)}
_IN_SHARED, _IN_GLOBAL = (
    Kernel("interpret", constants(IN_SHARED=shared) + _SOURCE) for shared in _INSTRUCTIONS
)


def interpreters(placements: Sequence[Placement]) -> list["Interpreter"]:
    """One for the placements of each number of workers, so that each takes one launch."""
    shared_bytes = hardware().shared_bytes
    alike: dict[tuple[int, bool], list[Placement]] = {}
    for placement in placements:
        steps = schedule_of(placement.recipe)
        key = (steps.instructions.shape[1], 8 * steps.registers <= shared_bytes)
        alike.setdefault(key, []).append(placement)
    return [Interpreter(chosen, *key) for key, chosen in alike.items()]


class Interpreter:
    def __init__(self, placements: Sequence[Placement], workers: int, in_shared: bool) -> None:
        schedules = [schedule_of(placement.recipe) for placement in placements]
        self._workers = workers
        self._in_shared = in_shared
        self._registers = max(each.registers for each in schedules)
        self._saved = max(each.saved for each in schedules)
        self._tiles = sum(placement.tiles for placement in placements)
        self._arrays = list(map(upload, _plan(placements, schedules, _INSTRUCTIONS[in_shared])))
        self._hardware = hardware()
        self.scratch_bytes = 8 * (self._registers + self._saved)
        self._most_scratch_bytes = free_bytes() // 4

    def run(self, batch: Batch, table: Table, derivatives: bool) -> None:
        lanes = self._lanes(batch.points)
        threads = lanes * self._workers
        shared_bytes = 8 * self._registers * lanes * self._in_shared
        saved = self._saved * derivatives
        doubles = lanes * (saved + self._registers * (not self._in_shared))
        resident = min(
            _RESIDENT_BLOCKS,
            _RESIDENT_THREADS // threads,
            self._hardware.shared_bytes // shared_bytes if shared_bytes else _RESIDENT_BLOCKS,
        )
        blocks = min(
            self._tiles * -(-batch.points // lanes),
            4 * resident * self._hardware.processors,
            max(self._most_scratch_bytes // (8 * doubles + 1), 1),
        )
        kernel = _IN_SHARED if self._in_shared else _IN_GLOBAL
        kernel(
            blocks * threads,
            *table_arguments(table, batch),
            *(*self._arrays, self._tiles, lanes, self._registers, saved, derivatives),
            *(cupy().empty(blocks * doubles), batch.buffer),
            block=threads,
            shared_bytes=shared_bytes,
        )

    def _lanes(self, points: int) -> int:
        """As many points as leave room for another block, to work while this one waits."""
        most = min(_MOST_THREADS // max(self._workers, 4), 2 * points - 1)
        if self._in_shared:
            most = min(most, self._hardware.shared_bytes // (16 * self._registers))
        return 1 << max(most.bit_length() - 1, 0)


def _plan(
    placements: Sequence[Placement], schedules: Sequence[WorkerSchedule], record: np.dtype[np.void]
) -> tuple[np.ndarray, ...]:
    """The kernel's arguments from `groups` to `group_of`."""
    graphs = [placement.recipe for placement in placements]
    tiles = [placement.tiles for placement in placements]
    groups = np.zeros(len(graphs), _GROUP)
    groups["slots"] = [len(graph.slots) for graph in graphs]
    groups["differentiated"] = [graph.differentiated for graph in graphs]
    groups["forward_steps"] = [each.forward_steps for each in schedules]
    groups["steps"] = [len(each.instructions) for each in schedules]
    groups["value_row"] = [placement.value_row for placement in placements]
    groups["derivative_row"] = [placement.derivative_row for placement in placements]
    groups["first_tile"] = starts_of(tiles)[:-1]
    groups["first_factor"] = starts_of(groups["slots"] * tiles)[:-1]
    groups["first_slot"] = starts_of(groups["slots"])[:-1]
    groups["first_step"] = starts_of(groups["steps"])[:-1]
    streams = [each.instructions.astype(record) for each in schedules]
    return (
        groups,
        np.concatenate([placement.factors.ravel() for placement in placements], dtype=np.int32),
        np.concatenate([graph.slots["source"] for graph in graphs]),
        np.concatenate(streams).ravel(),
        np.repeat(np.arange(len(groups), dtype=np.int64), tiles),
    )
