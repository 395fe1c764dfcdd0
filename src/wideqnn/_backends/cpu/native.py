"""Machine code for a short tape that has run often enough to repay its compiling.

The code is a record of the interpreter's own arithmetic, which is run once on symbols. It saves the
interpreter's bookkeeping and most of its stores, and gives the same bits.
"""

import threading
from collections import deque, namedtuple
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any
from weakref import WeakKeyDictionary, ref

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from wideqnn._arrays import Array, Ints
from wideqnn._backends.cpu import interpreter
from wideqnn._backends.cpu.tape import Tape, tape_of
from wideqnn._backends.cpu.vector import REGISTER_LANES, address_of
from wideqnn._compile.pauli.graph import Graph
from wideqnn._jit import CPU_FEATURES, CPU_NAME

LONGEST = 4000  # nodes; longer code is fetched from the outer caches, and gains little
# Compiling takes about as long as it then saves on this many points, and both grow with the nodes.
POINTS_TO_REPAY = 500_000
_COUNTS_BEFORE_COMPILING = 16

_VECTOR = f"<{REGISTER_LANES} x double>"
_MULTIPLY_ADD = f"@llvm.fmuladd.v{REGISTER_LANES}f64"
_compiling = threading.Lock()


class MachineCode:
    """The `address` is for `call_native`, and is valid for as long as this object lives."""

    def __init__(self, tape: Tape) -> None:
        self._engine = _compile(_source(tape))
        self.address: int = self._engine.get_function_address("run")


# Code takes about 1 MB, and belongs to the networks that run it. The latest few are kept beyond
# that, since a network is often built again from the same circuit.
_latest: deque[MachineCode] = deque(maxlen=16)


class NativeTape:
    """Counts the points that a tape has run on, and compiles it when they are enough."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._points = 0  # that the interpreter has run since the last compiling
        self._living_code: Callable[[], MachineCode | None] = lambda: None

    def code_after(self, points: int) -> MachineCode | None:
        """The tape's code, given this many further points. The caller must hold on to it."""
        if code := self._living_code():
            return code
        self._points += points
        # While one thread compiles, the others go on with the interpreter.
        if self._points >= POINTS_TO_REPAY and _compiling.acquire(blocking=False):
            try:
                if not (code := self._living_code()):
                    code = MachineCode(self._tape)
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
    return natives.setdefault(derivatives, NativeTape(tape_of(graph, derivatives)))


class NativeTapes:
    """Keeps `addresses` up to date for some graphs, each of which runs for this many tiles."""

    def __init__(
        self, graphs: Sequence[Graph], tiles: Ints, derivatives: bool, addresses: Ints
    ) -> None:
        self._addresses = addresses
        self._codes: dict[int, MachineCode] = {}
        self._short = [
            (index, count, _native_of(graph, derivatives))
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
        for index, tiles, native in self._short:
            if code := native.code_after(points * tiles):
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


class _Printer:
    """Writes LLVM's instructions, each once."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}

    def write(self, instruction: str) -> "_Symbol":
        return _Symbol(self, self.names.setdefault(instruction, f"%v{len(self.names)}"))

    def splat(self, number: float) -> "_Symbol":
        return _Symbol(self, f"<{', '.join([f'double {float(number)}'] * REGISTER_LANES)}>", number)

    def address(self, array: str, offset: int) -> str:
        return self.write(f"getelementptr inbounds double, ptr %{array}, i64 {offset}").name


class _Symbol:
    """A vector in the code. Known zeros and ones are folded away, which changes no rounding."""

    def __init__(self, printer: _Printer, name: str, number: float | None = None) -> None:
        self.printer = printer
        self.name = name
        self.number = number

    def __neg__(self) -> "_Symbol":
        if self.number is not None:
            return self.printer.splat(-self.number)
        return self.printer.write(f"fneg {_VECTOR} {self.name}")

    def __add__(self, other: "_Symbol") -> "_Symbol":
        if 0 in (self.number, other.number):
            return other if self.number == 0 else self
        return self.printer.write(f"fadd {_VECTOR} {self.name}, {other.name}")

    def __sub__(self, other: "_Symbol") -> "_Symbol":
        return self + -other

    def __mul__(self, other: "_Symbol") -> "_Symbol":
        for known, rest in ((self, other), (other, self)):
            if known.number in (0, 1, -1):
                return known if known.number == 0 else rest if known.number == 1 else -rest
        return self.printer.write(f"fmul {_VECTOR} {self.name}, {other.name}")

    def multiply_add(self, other: "_Symbol", addend: "_Symbol") -> "_Symbol":
        if addend.number == 0 or {self.number, other.number} & {0, 1, -1}:
            return self * other + addend
        operands = ", ".join(f"{_VECTOR} {each.name}" for each in (self, other, addend))
        return self.printer.write(f"call {_VECTOR} {_MULTIPLY_ADD}({operands})")


def _source(tape: Tape) -> str:
    """The function `run(rows, value, slopes)` in LLVM's language."""
    printer = _Printer()
    offsets_read = []

    def load(array: dict[int, _Symbol], offset: int) -> _Symbol:
        if offset in array:
            return array[offset]
        offsets_read.append(offset)
        # A load that is known to be safe and constant is repeated, where a value would be spilled.
        address = printer.address("rows", offset)
        return printer.write(f"load {_VECTOR}, ptr {address}, align 8, !invariant.load !{{}}")

    code = _with_operations(
        load=load,
        store=dict.__setitem__,
        splat=printer.splat,
        multiply_add=_Symbol.multiply_add,
    )
    rows: dict[int, _Symbol] = {}
    results: dict[str, dict[int, _Symbol]] = {"value": {}, "slopes": {}}
    code["set_fixed_rows"](rows)
    code["run_tape"]((*map(_records, tape[:3]), *tape[3:]), rows, {}, *results.values())
    row_bytes = 8 * (max(offsets_read, default=0) + REGISTER_LANES)
    stores = [
        f"store {_VECTOR} {symbol.name}, ptr {printer.address(array, offset)}, align 8"
        for array, vectors in results.items()
        for offset, symbol in vectors.items()
    ]
    return "\n".join(
        [
            f"declare {_VECTOR} {_MULTIPLY_ADD}({_VECTOR}, {_VECTOR}, {_VECTOR})",
            f"define void @run(ptr noalias dereferenceable({row_bytes}) align 8 %rows,",
            "ptr noalias %value, ptr noalias %slopes) {",
            *(f"{name} = {instruction}" for instruction, name in printer.names.items()),
            *stores,
            "ret void }",
        ]
    )


def _with_operations(**operations: Callable[..., Any]) -> dict[str, Any]:
    """The interpreter's functions in plain Python, with these in place of the vector operations."""
    names = vars(interpreter) | operations
    for name, value in list(names.items()):
        if hasattr(value, "py_func"):
            names[name] = FunctionType(value.py_func.__code__, names)
    return names


def _records(array: Array) -> list[Any]:
    record = namedtuple("record", array.dtype.names or ())  # type: ignore[misc]
    return list(map(record._make, array.tolist()))


def _compile(source: str) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(CPU_NAME, CPU_FEATURES, opt=2, jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(source), machine)
    engine.finalize_object()
    return engine
