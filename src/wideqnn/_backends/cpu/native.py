"""Machine code for a short tape that has run often enough to repay its compiling.

It saves the interpreter's bookkeeping and most of its stores, and gives the same bits.
"""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary, ref

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from wideqnn._arrays import Ints
from wideqnn._backends.cpu.printing import print_graph
from wideqnn._backends.cpu.vector import address_of
from wideqnn._compile.pauli.graph import Graph
from wideqnn._jit import CPU_FEATURES, CPU_NAME

LONGEST = 4000  # nodes; longer code is fetched from the outer caches, and gains little
# Compiling takes about as long as it then saves on this many points, and both grow with the nodes.
POINTS_TO_REPAY = 500_000
_COUNTS_BEFORE_COMPILING = 16

_compiling = threading.Lock()


class MachineCode:
    """The `address` is for `call_native`, and is valid for as long as this object lives."""

    def __init__(self, graph: Graph, derivatives: bool) -> None:
        self._engine = _compile(print_graph(graph, derivatives))
        self.address: int = self._engine.get_function_address("run")


# Code takes about 1 MB, and belongs to the networks that run it. The latest few are kept beyond
# that, since a network is often built again from the same circuit.
_latest: deque[MachineCode] = deque(maxlen=16)


class NativeTape:
    """Counts the points that a tape has run on, and compiles it when they are enough."""

    def __init__(self, derivatives: bool) -> None:
        self._derivatives = derivatives
        self._points = 0  # that the interpreter has run since the last compiling
        self._living_code: Callable[[], MachineCode | None] = lambda: None

    def code_after(self, graph: Graph, points: int) -> MachineCode | None:
        """The tape's code, given this many further points. The caller must hold on to it."""
        if code := self._living_code():
            return code
        self._points += points
        # While one thread compiles, the others go on with the interpreter.
        if self._points >= POINTS_TO_REPAY and _compiling.acquire(blocking=False):
            try:
                if not (code := self._living_code()):
                    code = MachineCode(graph, self._derivatives)
                    self._living_code = ref(code)
                    self._points = 0
                    _latest.append(code)
            finally:
                _compiling.release()
        return code


_natives: WeakKeyDictionary[Graph, dict[bool, NativeTape]] = WeakKeyDictionary()


def _native_of(graph: Graph, derivatives: bool) -> NativeTape:
    """Networks that share a graph share its count and its code."""
    natives = _natives.setdefault(graph, {})
    return natives.setdefault(derivatives, NativeTape(derivatives))


class NativeTapes:
    """Keeps `addresses` up to date for some graphs, each of which runs for this many tiles."""

    def __init__(
        self, graphs: Sequence[Graph], tiles: Ints, derivatives: bool, addresses: Ints
    ) -> None:
        self._addresses = addresses
        self._codes: dict[int, MachineCode] = {}
        self._short = [
            (index, graph, count, _native_of(graph, derivatives))
            for index, (graph, count) in enumerate(zip(graphs, tiles.tolist(), strict=True))
            if graph.operations <= LONGEST
        ]
        # There may be thousands of graphs, so their counts are brought up to date only now and then.
        self._most_uncounted = POINTS_TO_REPAY / _COUNTS_BEFORE_COMPILING / int(tiles.max())
        self._uncounted = 0
        self._update()

    def count(self, points: int) -> None:
        """Every tile is about to run on this many points."""
        self._uncounted += points
        if self._uncounted >= self._most_uncounted:
            self._update()

    def _update(self) -> None:
        points = self._uncounted
        self._uncounted = 0
        for index, graph, tiles, native in self._short:
            if code := native.code_after(graph, points * tiles):
                self._codes[index] = code
                self._addresses[index] = code.address


@intrinsic
def call_native(_: Any, address: Any, lane: Any, rows: Any, value: Any, slopes: Any) -> Any:
    """As `run_tape`, for the lanes of one processor register, from `lane` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointers = [
            address_of(context, builder, kind, array, arguments[1], ir.DoubleType())
            for kind, array in zip(signature.args[2:], arguments[2:], strict=True)
        ]
        function = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
        builder.call(builder.inttoptr(arguments[0], function.as_pointer()), pointers)

    return types.void(types.int64, types.int64, rows, value, slopes), generate


def _compile(source: str) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(CPU_NAME, CPU_FEATURES, opt=2, jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(source), machine)
    engine.finalize_object()
    return engine
