"""Networks from OpenQASM: the file, and the qubits and parameters that it declares."""

import os
import re
from collections.abc import Iterator, Sequence
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from wideqnn._budget import Budget
from wideqnn._circuit.circuit import Circuit
from wideqnn._circuit.expressions import unpack
from wideqnn._circuit.observables import Observable, Term, TermSum
from wideqnn._errors import InputError, prefixed
from wideqnn._interop.options import NetworkOptions
from wideqnn._interop.qasm.number_types import typed_input
from wideqnn._interop.qasm.program import QasmProgram
from wideqnn._interop.qasm.syntax import Parser, Statement
from wideqnn._interop.qasm.tokens import Cursor
from wideqnn._interop.qasm.values import CONSTANTS, evaluate, reads_only, whole
from wideqnn._interop.qasm.work import Work
from wideqnn._models.network import Network

MOST_DECLARED = 10_000_000  # qubits, and also inputs and weights


def from_qasm(
    path: str | os.PathLike[str],
    inputs: str | Sequence[str] = (),
    observable: Observable = None,
    **options: Unpack[NetworkOptions],
) -> Network:
    """Import a circuit in OpenQASM 2 or 3. It runs no code and opens no other file.

    Parameters
    ----------
    path : str or path
        A file in UTF-8, or the text itself.
    inputs : str or list of str, optional
        The names of the features. A name may stand for a vector: x is an array of that name, or the
        parameters _x_0_, _x_1_, … or x_0, x_1, … in numerical order. The other `input` declarations
        are the weights, in the file's order.
    observable : an observable of `Network`, optional
        Registers are laid end to end. By default it is what Braket's result pragmas ask for or,
        without those, the sum of Z.
    **options
        Options of `Network`, such as `init` and `budget`.

    Returns
    -------
    Network
        It gives the observable's expectation values.

    Examples
    --------
    >>> import wideqnn as wq
    >>> text = "OPENQASM 3; input float x; input float w; qubit q; ry(x + w) q;"
    >>> wq.from_qasm(text, inputs="x")([0.25], [[0.75]]).round(4)
    array([0.5403])
    """
    text, source = _read(path)
    cursor = Cursor(text, source)
    statements = Parser(cursor).parse()
    budget = options.get("budget")  # Network refuses one of the wrong type
    work = Work(budget if isinstance(budget, Budget) else Budget(), len(text))
    running: _Declarations | QasmProgram = (declarations := _Declarations(work))

    def run(parameters: dict[str, Any]) -> tuple[QasmProgram, list[list[Term]]]:
        nonlocal running
        running = program = QasmProgram(
            declarations.num_qubits, declarations.registers, copy(work), cursor.version
        )
        scope = dict(parameters)
        program.run(statements, scope)
        return program, program.results(scope) if observable is None else []

    try:
        declarations.read(statements)
        symbols, scope = declarations.symbols([inputs] if isinstance(inputs, str) else inputs or ())
        program, results = unpack(symbols.weights)[0].rounded_as_written(partial(run, scope))
    except RecursionError:
        raise InputError(f"{source}, line {running.line}: an expression is too long.") from None
    except InputError as error:
        place = f", line {running.line}" if running.line else ""
        raise prefixed(error, f"{source}{place}: ") from None
    outputs = [TermSum(terms) for terms in results]
    measured = program.deferral.closed_for(
        outputs[0] if len(outputs) == 1 else outputs or observable
    )
    return Network(program.deferral.circuit(symbols), measured, **options)


def _read(path: str | os.PathLike[str]) -> tuple[str, str]:
    """The text, and what messages call it."""
    if isinstance(path, str) and ";" in path and not os.path.exists(path):
        return path, "The OpenQASM text"
    try:
        return Path(path).read_text(encoding="utf-8-sig"), str(path)
    except (OSError, TypeError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(f"Cannot read {path!s:.500} as UTF-8 text: {reason}.") from None


class _Declarations:
    """Registers and parameters are read before all else, because a circuit's sizes are fixed."""

    def __init__(self, work: Work) -> None:
        self.line = 0
        self.num_qubits = 0
        self.registers: dict[str, range] = {}
        self._parameters: dict[str, list[str]] = {}
        self._num_parameters = 0
        self._types: dict[str, tuple[int, str, int | None]] = {}  # line, type and width
        self._work = work

    def read(self, statements: list[Statement]) -> None:
        constants: dict[str, Any] = dict(CONSTANTS)
        taken: set[str] = set()
        for statement in statements:
            if statement.kind not in ("value", "qubits", "input", "bits", "variable"):
                continue
            self.line = statement.line
            if statement.name in taken:
                raise InputError(f"{statement.name} is declared twice.")
            taken.add(statement.name)
            if statement.kind == "value" and reads_only(
                statement.arguments, constants.__contains__
            ):
                constants[statement.name] = evaluate(statement.arguments, constants)
            elif statement.kind in ("qubits", "input"):
                size = (
                    None if statement.arguments is None else whole(statement.arguments, constants)
                )
                self._declare(statement.kind, statement.name, size)
                if statement.kind == "input":
                    kind, width = statement.body
                    width = None if width is None else whole(width, constants)
                    self._types[statement.name] = statement.line, kind, width
        self.line = 0
        if not self.num_qubits:
            self.num_qubits = max(_physical_qubits(statements), default=-1) + 1
            if not 0 < self.num_qubits <= MOST_DECLARED:
                raise InputError(
                    f"The circuit must use between 1 and {MOST_DECLARED:,} qubits, not "
                    f"{self.num_qubits:,}."
                )
            self._work.spend(self.num_qubits)

    def symbols(self, inputs: Sequence[str]) -> tuple[Circuit, dict[str, Any]]:
        """A circuit with the file's parameters, and the scope in which the file's names mean them."""
        if not all(isinstance(name, str) for name in inputs):
            raise InputError(f"inputs must be a name or a list of names, not {inputs!r:.80}.")
        input_names = [name for given in inputs for name in _vector(given, self._parameters)]
        chosen = set(input_names)
        weight_names = [
            name for names in self._parameters.values() for name in names if name not in chosen
        ]
        circuit = Circuit(1, input_names, weight_names)
        symbol_of = dict(
            zip([*input_names, *weight_names], [*circuit.inputs, *circuit.weights], strict=True)
        )
        scope = {}
        for name, entries in self._parameters.items():
            self.line, kind, width = self._types[name]
            typed = [typed_input(kind, width, symbol_of[entry]) for entry in entries]
            scope[name] = typed[0] if entries == [name] else typed
        return circuit, CONSTANTS | scope

    def _declare(self, kind: str, name: str, size: int | None) -> None:
        count = 1 if size is None else size
        start = self.num_qubits if kind == "qubits" else self._num_parameters
        if not 0 <= count <= MOST_DECLARED - start:
            raise InputError(
                f"{name} has size {count:,}; a file may declare 0 to {MOST_DECLARED:,} in all."
            )
        self._work.spend(count)
        if kind == "qubits":
            self.registers[name] = range(start, start + count)
            self.num_qubits += count
        else:
            self._parameters[name] = (
                [name] if size is None else [f"{name}[{k}]" for k in range(size)]
            )
            self._num_parameters += count


def _physical_qubits(statements: Sequence[Statement]) -> Iterator[int]:
    """The qubits that are written as $3."""
    for statement in statements:
        if statement.kind == "for":
            yield from _physical_qubits(statement.body)
        elif statement.kind == "switch":
            for _, body in statement.body:
                yield from _physical_qubits(body)
        elif statement.kind == "pragma":
            yield from map(int, re.findall(r"\$([0-9]{1,18})", statement.name))
        elif statement.kind not in ("gate", "opaque", "delay"):
            yield from (int(item.name[1:]) for item in statement.operands if item.name[0] == "$")


def _vector(name: str, declared: dict[str, list[str]]) -> list[str]:
    """The parameters that one of the names in `inputs` stands for."""
    if name in declared:
        return declared[name]
    every = [entry for entries in declared.values() for entry in entries]
    written = re.sub(r"\W", "_", name)
    if exact := [entry for entry in every if entry in (name, "_" + written)]:
        return exact
    for pattern in (rf"_{written}_([0-9]{{1,9}})_", rf"{written}_?([0-9]{{1,9}})"):
        found = [
            (int(match[1]), entry) for entry in every if (match := re.fullmatch(pattern, entry))
        ]
        if len(dict(found)) < len(found):
            raise InputError(f"Several inputs could be the same entry of {name}. List their names.")
        if found:
            return [entry for _, entry in sorted(found)]
    raise InputError(f"There is no input {name!r}. The file declares {every!r:.200}.")
