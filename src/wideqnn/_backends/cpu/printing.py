"""A graph as straight-line code in LLVM's language, for the lanes of one processor register.

It rounds the same sums and products as the interpreter, in the same order, to give the same bits.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from wideqnn._backends.cpu.vector import LANES, REGISTER_LANES
from wideqnn._compile.pauli.graph import FIXED, Graph
from wideqnn._compile.pauli.tensors import FIRST_SLOT_ROW, FIXED_ROWS

_VECTOR = f"<{REGISTER_LANES} x double>"
_MULTIPLY_ADD = f"@llvm.fmuladd.v{REGISTER_LANES}f64"


class _Printer:
    """Writes LLVM's instructions, each once."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}

    def write(self, instruction: str) -> "_Symbol":
        return _Symbol(self, self.names.setdefault(instruction, f"%v{len(self.names)}"))

    def splat(self, number: float) -> "_Symbol":
        return _Symbol(self, f"<{', '.join([f'double {float(number)}'] * REGISTER_LANES)}>", number)

    def address(self, array: str, row: int) -> str:
        return self.write(f"getelementptr inbounds double, ptr %{array}, i64 {row * LANES}").name

    def coefficient(self, row: int, sign: int = 1) -> "_Symbol":
        if sign < 0:
            return -self.coefficient(row)
        if row < FIRST_SLOT_ROW:
            return self.splat(FIXED_ROWS[row])
        # A load that is known to be safe and constant is repeated, where a value would be spilled.
        address = self.address("rows", row)
        return self.write(f"load {_VECTOR}, ptr {address}, align 8, !invariant.load !{{}}")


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


def print_graph(graph: Graph, derivatives: bool) -> str:
    """The function `run(rows, value, slopes)`, whose arrays are those of `run_tape`."""
    printer = _Printer()
    values = _forward(graph, printer)
    results = {"value": [values[graph.result] * printer.splat(graph.sign)]}
    if derivatives and graph.differentiated:
        results["slopes"] = _ReversePass(graph, printer, values).slopes
    stores = [
        f"store {_VECTOR} {symbol.name}, ptr {printer.address(array, row)}, align 8"
        for array, symbols in results.items()
        for row, symbol in enumerate(symbols)
    ]
    row_bytes = 8 * ((graph.num_rows - 1) * LANES + REGISTER_LANES)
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


def _forward(graph: Graph, printer: _Printer) -> list[_Symbol]:
    """The value of each node."""
    values = [printer.splat(1)]
    for node in range(1, len(graph.nodes)):
        factors = [
            (printer.coefficient(row, sign), values[operand])
            for sign, row, operand in graph.products(node)
        ]
        # As in the interpreter, the product that is rounded alone is the second, or a twin's first.
        value = printer.splat(0)
        for coefficient, operand in factors if graph.nodes[node]["is_twin"] else factors[::-1]:
            value = coefficient.multiply_add(operand, value)
        values.append(value)
    return values


class _ReversePass:
    """`slopes` has the result's derivative by each differentiated slot."""

    def __init__(self, graph: Graph, printer: _Printer, values: list[_Symbol]) -> None:
        self._graph = graph
        self._coefficient = printer.coefficient
        self._values = values
        self._zero = printer.splat(0)
        self._adjoints = [self._zero] * len(values)
        self._adjoints[graph.result] = printer.splat(graph.sign)
        self.slopes = [self._zero] * graph.differentiated
        slots = graph.slots_of(graph.nodes).tolist()
        for start, stop in reversed(list(pairwise(graph.segment_starts.tolist()))):
            if not graph.nodes[stop - 1]["is_twin"]:
                self._sums(range(start, stop)[::-1], slots[start])
            elif graph.nodes[start]["j"] >= 0:
                self._rotations(range(start, stop, 2)[::-1], slots[start])
            else:
                firsts = range(start, stop, 2)[::-1]
                self._sums([node for first in firsts for node in (first, first + 1)], slots[start])

    def _sums(self, nodes: Sequence[int], slot: int) -> None:
        adjoints = self._adjoints
        by_coefficient: dict[tuple[int, int, int], _Symbol] = defaultdict(lambda: self._zero)
        for node in nodes:
            for side, (sign, row, operand) in enumerate(self._graph.products(node)):
                if slot != FIXED:
                    key = (side, sign, row)
                    value = self._values[operand]
                    by_coefficient[key] = adjoints[node].multiply_add(value, by_coefficient[key])
                coefficient = self._coefficient(row, sign)
                adjoints[operand] = coefficient.multiply_add(adjoints[node], adjoints[operand])
        for (_, sign, row), adjoint in by_coefficient.items():
            slope = self._coefficient(row ^ 1, sign if row & 1 else -sign)
            self.slopes[slot] = slope.multiply_add(adjoint, self.slopes[slot])

    def _rotations(self, firsts: range, slot: int) -> None:
        """A plane rotation's derivative is a quarter turn of its operands."""
        adjoints = self._adjoints
        added = subtracted = self._zero
        for first in firsts:
            (_, cosine_row, i), (_, sine_row, j) = self._graph.products(first)
            cosine = self._coefficient(cosine_row)
            sine = self._coefficient(sine_row)
            of_i = (-sine).multiply_add(adjoints[first + 1], cosine * adjoints[first])
            of_j = sine.multiply_add(adjoints[first], cosine * adjoints[first + 1])
            if slot != FIXED:
                added = of_i.multiply_add(self._values[j], added)
                subtracted = of_j.multiply_add(self._values[i], subtracted)
            adjoints[i] += of_i
            adjoints[j] += of_j
        if slot != FIXED:
            self.slopes[slot] += added - subtracted
