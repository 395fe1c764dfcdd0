"""An executable: a flat table of compiled loops and their arguments, run from one entry point.

Each loop is compiled by itself and called through its address, so a first run compiles only the loops
that it needs. An executable holds no working memory. Its caller lends that, in two of the slots.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numba import types

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._backends import threads
from wideqnn._backends.cpu.arguments import Packed, Region, pack, unpack
from wideqnn._backends.cpu.workspace import Workspace
from wideqnn._errors import InputError
from wideqnn._jit import c_function, call_address, hot, inlined, stack_words, words_at


class Slot(IntEnum):
    """The arrays of a call. Results must be zero beforehand."""

    WORKSPACE = 0  # What the stages pass to one another.
    SCRATCH = 1  # What one stage needs while it runs. Each thread has its own.
    THETA = 2
    X = 3
    VALUES = 4
    BY_WEIGHTS = 5
    BY_INPUTS = 6
    TARGETS = 7  # Those of a loss, or else the cotangent.
    OFFSETS = 8
    ROW_WEIGHTS = 9
    LOSSES = 10
    # Only steps of training have the rest.
    SCHEDULE = 11
    MEMORY = 12
    FROZEN = 13
    LAST_THETA = 14


UNUSED = np.empty(0)  # for a slot that no stage reads
_SLOTS = len(Slot)
_ROW = 4  # The table has a loop's address, that of its arguments, a start and a stop.
_END = (0,) * _ROW
_SECONDS_PER_STAGE = 5e-8
_ALIGNED_DOUBLES = 8
_MOST_KEPT_EXECUTABLES = 256
_DOUBLE = np.dtype(np.float64)


class Loop:
    """Decorates a function (packed, addresses, start, stop), which returns 0, or 1 to refuse."""

    def __init__(self, function: Callable[..., int], fuses: bool = True) -> None:
        self.function = function
        self._fuses = fuses
        self.address = cache(self._compile)

    def _compile(self, key: Any) -> int:
        arguments = (Packed(key), types.int64, types.int64, types.int64)
        return c_function(self.function, types.int64(*arguments), self._fuses)


def unfused_loop(function: Callable[..., int]) -> Loop:
    """A `Loop` with no fused multiply-adds, which therefore rounds as NumPy does."""
    return Loop(function, fuses=False)


class Refusal(NamedTuple):
    """Why a stage may refuse. Given the call's arrays, `explain` raises a more exact error."""

    message: str
    explain: Callable[[Sequence[Floats]], object] | None = None


class Stage(NamedTuple):
    """A loop over range(size), which threads may share."""

    loop: Loop
    arguments: tuple[Any, ...]
    size: int = 1
    seconds: float = 0.0
    scratch_doubles: int = 0
    refusal: Refusal | None = None
    count_runs: Callable[[int], None] | None = None

    def run(self, workspace: Workspace) -> None:
        """Run it alone, on arguments that are arrays already."""
        Executable([self]).run(workspace, [UNUSED] * (Slot.LOSSES - 1))


# A stage that stays in Python. It gets the call's arrays, and the `context` that `run` was given.
PythonStage = Callable[[Sequence[Floats], Any], None]


class Allocator:
    """Lays out aligned regions one after another in a slot."""

    def __init__(self, slot: Slot) -> None:
        self._slot = slot
        self.doubles = 0

    def region(self, *shape: int) -> Any:
        start = self.doubles
        self.doubles += -(-math.prod(shape) // _ALIGNED_DOUBLES) * _ALIGNED_DOUBLES
        return Region(self._slot, shape, 8 * start)

    def array(self, name: str, size: int, dtype: type[np.floating] = np.float64) -> Any:
        """As `Workspace.array`."""
        numbers = np.dtype(dtype)
        offset = self.region(size).offset
        return Region(self._slot, (8 * size // numbers.itemsize,), offset, numbers)


class Executable:
    """Stages that run in order, for arrays of fixed shapes.

    `run` may repeat the stages from `first_repeated` on. Between two repetitions the array in a slot
    moves on by `strides[slot]` doubles.
    """

    def __init__(
        self,
        stages: Sequence[Stage | PythonStage],
        workspace_doubles: int = 0,
        first_repeated: int = 0,
        strides: Mapping[Slot, int] | None = None,
    ) -> None:
        compiled = {index: each for index, each in enumerate(stages) if isinstance(each, Stage)}
        self._stages = stages
        self._first_repeated = first_repeated
        self._strides = np.zeros(_SLOTS, np.int64)
        for slot, stride in (strides or {}).items():
            self._strides[slot] = stride
        self._arrays: list[Array] = []  # The table points into these.
        self._table = np.zeros((len(stages) + 1, _ROW), np.int64)
        for index, stage in compiled.items():
            words: list[int] = []
            loop = stage.loop.address(pack(stage.arguments, words, self._arrays))
            self._arrays.append(arguments := np.array(words))
            self._table[index] = loop, arguments.ctypes.data, 0, stage.size
        self._counters = [stage.count_runs for stage in compiled.values() if stage.count_runs]
        self.workspace_doubles = workspace_doubles
        self.scratch_doubles = max((each.scratch_doubles for each in compiled.values()), default=0)
        self.seconds = sum(stage.seconds + _SECONDS_PER_STAGE for stage in compiled.values())
        self.is_compiled = len(compiled) == len(stages)
        self._is_one_call = self.is_compiled and self.seconds < threads.LONGEST_TASK_SECONDS
        self.is_worth_sharing = any(map(_is_worth_sharing, compiled.values()))

    @property
    def address(self) -> int:
        """The table's, for `run_stages`. It needs `is_compiled`."""
        return self._table.ctypes.data

    @property
    def refusals(self) -> dict[int, str]:
        """The message for each status that `run_stages` may return."""
        return {
            status: stage.refusal.message
            for status, stage in enumerate(self._stages, start=1)
            if isinstance(stage, Stage) and stage.refusal
        }

    def count_runs(self, runs: int) -> None:
        """Tapes that have run often enough get machine code."""
        for count in self._counters:
            count(runs)

    def run(
        self, workspace: Workspace, given: Sequence[Floats], context: Any = None, repeats: int = 1
    ) -> None:
        """`given` has the arrays from `Slot.THETA` on. Results must be contiguous doubles."""
        arrays = [
            workspace.array("workspace", self.workspace_doubles),
            workspace.array("scratch", self.scratch_doubles),
            *map(_flat, given),
        ]
        self.count_runs(repeats)
        if self._is_one_call and (not self.is_worth_sharing or threads.is_alone()):
            if status := _run(self._table, self._first_repeated, repeats, self._strides, *arrays):
                self._refuse(status - 1, arrays)
            return
        self._run_stage_by_stage(0, workspace, arrays, context)
        for _ in range(repeats - 1):
            arrays = [array[stride:] for array, stride in zip(arrays, self._strides, strict=True)]
            self._run_stage_by_stage(self._first_repeated, workspace, arrays, context)

    def _run_stage_by_stage(
        self, first: int, workspace: Workspace, arrays: list[Floats], context: Any
    ) -> None:
        """Short stages in a row take one call, and threads share each long one."""
        for index, stage in enumerate(self._stages[first:], first):
            if isinstance(stage, Stage) and not _is_worth_sharing(stage):
                continue
            self._run_rows(first, index, arrays)
            first = index + 1
            if isinstance(stage, Stage):
                self._share(index, stage, workspace, arrays)
            else:
                stage(arrays, context)
        self._run_rows(first, len(self._stages), arrays)

    def _run_rows(self, first: int, last: int, arrays: list[Floats]) -> None:
        if first < last:
            table = self._table[first : last + 1].copy()
            table[-1, 0] = 0
            if status := _run(table, 0, 1, self._strides, *arrays):
                self._refuse(first + status - 1, arrays)

    def _share(self, index: int, stage: Stage, workspace: Workspace, arrays: list[Floats]) -> None:
        loop, arguments = self._table[index, :2].tolist()

        def work(start: int, stop: int) -> None:
            table = np.array([(loop, arguments, start, stop), _END])
            scratch = workspace.array("scratch", self.scratch_doubles)
            if _run(table, 0, 1, self._strides, arrays[0], scratch, *arrays[2:]):
                self._refuse(index, arrays)

        threads.split(work, stage.size, stage.seconds)

    def _refuse(self, index: int, arrays: list[Floats]) -> NoReturn:
        stage = self._stages[index]
        assert isinstance(stage, Stage)
        assert stage.refusal
        if stage.refusal.explain:
            stage.refusal.explain(arrays)
        raise InputError(stage.refusal.message)


class Executables(dict[Hashable, Executable]):
    """Those of one plan, by the shapes that they were built for."""

    def keep(self, key: Hashable, executable: Executable) -> Executable:
        if len(self) >= _MOST_KEPT_EXECUTABLES:
            self.clear()
        self[key] = executable
        return executable

    def __reduce__(self) -> tuple[Any, ...]:
        return Executables, ()  # They hold addresses, so a copy builds its own.


def _is_worth_sharing(stage: Stage) -> bool:
    return threads.is_worth_splitting(stage.size, stage.seconds)


def _flat(array: Array) -> Floats:
    """Compiled code is built for aligned, writable doubles, so any other input is copied."""
    flat = array.ravel()
    return flat if flat.dtype is _DOUBLE and flat.flags.carray else flat.astype(_DOUBLE)


@inlined
def run_stages(table: int, addresses: int) -> int:
    """The entry point. `addresses` points to the address of the array in each slot.

    It returns 0, or 1 plus the index of the stage that refused. It needs no Python and no lock.
    """
    index = 0
    while words_at(table)[_ROW * index]:
        row = words_at(table + 8 * _ROW * index)
        if call_address(row[0], (row[1], addresses, row[2], row[3])):
            return index + 1
        index += 1
    return 0


def entry_point() -> int:
    """The address of `run_stages`, for C to call."""
    return c_function(run_stages.py_func, types.int64(types.int64, types.int64))


@hot
def _run(table: Ints, first_repeated: int, repeats: int, strides: Ints, *arrays: Floats) -> int:
    addresses = stack_words(_SLOTS)
    for repetition in range(repeats):
        for slot in range(len(arrays)):
            start = np.int64(arrays[slot].ctypes.data)
            words_at(addresses)[slot] = start + 8 * strides[slot] * repetition
        first = first_repeated if repetition else 0
        status = run_stages(np.int64(table.ctypes.data) + 8 * _ROW * first, addresses)
        if status:
            return first + status
    return 0


def filling(region: Any, numbers: Floats | float, start: int = 0, stop: int = 0) -> Stage:
    """A stage that writes an array to a flat region at `start`, or one number from there to `stop`."""
    if isinstance(numbers, np.ndarray):
        return Stage(_fill, (region[start:], numbers, 1), len(numbers))
    return Stage(_fill, (region[start:], np.array([numbers]), 0), stop - start)


@Loop
def _fill(packed: Any, addresses: int, start: int, stop: int) -> int:
    target, source, step = unpack(packed, addresses)
    for index in range(np.uint64(start), np.uint64(stop)):
        target[index] = source[index * np.uint64(step)]
    return 0
