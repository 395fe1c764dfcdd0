"""One place in a compiled JAX program that calls a model on the CPU."""

import ctypes
import math
import uuid
from functools import cache
from typing import Any, NoReturn

import jax
import numpy as np
from numba import types

from wideqnn._arrays import Floats, Ints
from wideqnn._backends import threads
from wideqnn._backends.cpu.executable import Executable, Slot, entry_point
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._interop.request import Request
from wideqnn._interop.xla.handler import ALIGNED_DOUBLES, MOST_SLOTS, NOT_RUN, Need, Record, handle
from wideqnn._jit import c_function
from wideqnn._models.function import INPUTS

_MOST_SECONDS_ON_ONE_THREAD = 5e-4
_DERIVATIVE_SLOTS = (Slot.BY_WEIGHTS, Slot.BY_INPUTS)
_NEEDS: dict[int, Need] = {
    **dict.fromkeys([Slot.THETA, Slot.X], Need.CHECK_FINITE),
    **dict.fromkeys([Slot.VALUES, *_DERIVATIVE_SLOTS], Need.ZERO),
    **dict.fromkeys([Slot.WORKSPACE, Slot.SCRATCH], Need.ALIGN),
    Slot.TARGETS: Need.NOTHING,
}
_WORDS = ctypes.POINTER(ctypes.c_int64)


class Call:
    """It owns all that the handler reads, and must live as long as the compiled program does.

    The handler runs the model's executable, if it has one, and otherwise calls this object.
    """

    def __init__(self, request: Request, members: int, rows: int) -> None:
        function = request.function
        values = (members, rows, function.num_outputs)
        self._request = request
        self._executable = _executable_for(request, members, rows)
        self._messages: dict[str, Any] = {}
        shapes = (members, function.num_weights), (rows, function.num_inputs)
        # Directions reach only Python, and take the slots that no executable knows.
        self._arguments: dict[int, tuple[int, ...]] = {Slot.THETA: shapes[0], Slot.X: shapes[1]}
        self._arguments.update(enumerate((shapes[each] for each in request.along), len(Slot)))
        if len(Slot) + len(request.along) > MOST_SLOTS:
            raise UnsupportedError(f"A derivative of order {len(request.along)} is out of reach.")
        slots = [_DERIVATIVE_SLOTS[argument] for argument in request.by]
        if request.kind == "gradient":
            self._arguments[Slot.TARGETS] = values
        else:
            slots.insert(0, Slot.VALUES)
        self._results = dict(zip(slots, request.result_shapes(members, rows), strict=True))
        working = self._working_memory(values, shapes[0])
        self._all_results = self._results | {
            slot: shape for slot, shape in working.items() if slot not in self._results
        }
        self._record = self._new_record()

    def _working_memory(
        self, values: tuple[int, ...], theta: tuple[int, ...]
    ) -> dict[Slot, tuple[int, ...]]:
        """XLA provides it as further results, so each run of the program has its own."""
        if self._executable is None:
            return {}
        return {
            Slot.VALUES: values,
            Slot.WORKSPACE: (self._executable.workspace_doubles + ALIGNED_DOUBLES,),
            Slot.SCRATCH: (self._executable.scratch_doubles + ALIGNED_DOUBLES,),
            **({Slot.BY_WEIGHTS: theta} if self._request.kind == "gradient" else {}),
        }

    def _new_record(self) -> Ints:
        record: Any = np.zeros(Record.ARRAYS, np.int64)
        record[Record.CALLBACK] = ctypes.cast(_callback, ctypes.c_void_p).value
        record[Record.OWNER] = id(self)
        record[Record.INTERRUPTED] = self._c_string("The call of the model was interrupted.")
        if self._executable is not None:
            record[Record.ENTRY_POINT] = entry_point()
            record[Record.EXECUTABLE] = self._executable.address
            record[Record.RUNS_PER_REPORT] = 1
        arrays = [
            (slot, math.prod(shape), Need.NOTHING if self._executable is None else _NEEDS[slot])
            for slot, shape in (self._arguments | self._all_results).items()
        ]
        return np.append(record, arrays)

    def traced(self, *arguments: jax.Array) -> list[jax.Array]:
        """The call as JAX's operations. It needs 64-bit mode, and keeps the arguments' type."""
        kinds = [jax.ShapeDtypeStruct(shape, np.float64) for shape in self._all_results.values()]
        results = jax.ffi.ffi_call(_registered_handler(), kinds)(
            *(argument.astype(np.float64) for argument in arguments),
            record=np.int64(self._record.ctypes.data),
        )
        results = list(results[: len(self._results)])
        if self._executable is not None and Slot.VALUES in self._results:
            function: Any = self._request.function  # Its executable leaves out the constant.
            results[0] += function.added_constant(np.zeros((1, function.num_inputs)))[None]
        return [result.astype(arguments[0].dtype) for result in results]

    def __call__(self, status: int, addresses: Any) -> int:
        """What the handler needs of Python. It returns 0, or the address of a message."""
        try:
            if self._executable is None or status == NOT_RUN:
                self._compute(addresses)
            elif status:
                self._compute(addresses)  # This raises a more exact error, where there is one.
                raise InputError(self._executable.refusals[status])
            else:
                # Tapes that run often get machine code. Reports need Python, so they grow rare.
                self._executable.count_runs(int(self._record[Record.RUNS_PER_REPORT]))
                self._record[Record.RUNS_PER_REPORT] *= 2
        except BaseException as error:  # No exception can pass through XLA.
            return self._c_string(f"{type(error).__name__}: {error}")
        return 0

    def __reduce__(self) -> NoReturn:
        """A copy of the program would still hold the address of this object's record."""
        raise UnsupportedError(
            "A compiled JAX program that calls a model cannot be serialised. Save the model with "
            "wq.save, and compile the program again."
        )

    def _compute(self, addresses: Any) -> None:
        arrays = [_view(addresses[slot], shape).copy() for slot, shape in self._arguments.items()]
        results = self._request(*arrays)
        for (slot, shape), result in zip(self._results.items(), results, strict=True):
            _view(addresses[slot], shape)[...] = result.reshape(shape)

    def _c_string(self, text: str) -> int:
        string = ctypes.create_string_buffer(text.encode(errors="replace"))
        return ctypes.addressof(self._messages.setdefault(text, string))


def _executable_for(request: Request, members: int, rows: int) -> Executable | None:
    """An executable stays on XLA's thread, so work that threads could share is left to Python."""
    if request.along:
        return None
    executable = request.function.executable(request.kind, members, rows, INPUTS in request.by)
    if executable is None or threads.get_threads() == 1:
        return executable
    return None if executable.seconds > _MOST_SECONDS_ON_ONE_THREAD else executable


def _view(address: int, shape: tuple[int, ...]) -> Floats:
    memory = (ctypes.c_double * math.prod(shape)).from_address(address)
    return np.frombuffer(memoryview(memory)).reshape(shape)


@ctypes.CFUNCTYPE(None, ctypes.py_object, ctypes.c_int64, _WORDS, _WORDS)
def _callback(call: Call, status: int, addresses: Any, message: Any) -> None:
    message[0] = call(status, addresses)


@cache
def _registered_handler() -> str:
    """Its name differs between processes, as a program holds addresses that only one of them has."""
    name = f"wideqnn_{uuid.uuid4().hex}"
    address = c_function(handle, types.int64(types.int64))
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(ctypes.c_void_p(address)))
    return name
