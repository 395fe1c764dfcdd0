"""OpenQASM text as a list of statements."""

from collections.abc import Callable
from typing import Any, NamedTuple

from wideqnn._errors import UnsupportedError
from wideqnn._interop.qasm.tokens import Cursor

_TOKENS_PER_STEP = 16
_NUMBER_TYPES = ("float", "angle", "int", "uint")
_UNITS = {unit: unit for unit in ("dt", "s", "ms", "us", "ns")} | {"µs": "us", "μs": "us"}
_MODIFIERS = ("inv", "ctrl", "negctrl", "pow")
_REFUSED = {
    **dict.fromkeys(("while", "break", "continue"), "a loop with no fixed number of iterations"),
    **dict.fromkeys(("def", "extern", "return"), "a subroutine"),
    **dict.fromkeys(("cal", "defcal", "defcalgrammar"), "a calibration"),
    **dict.fromkeys(("let", "array", "complex", "end", "else"), "this statement"),
}
# The other keywords are ordinary names in version 2.
_KEYWORDS_OF_VERSION_2 = "include qreg creg gate opaque measure reset barrier if".split()


class IndexRange(NamedTuple):
    start: Any
    step: Any
    stop: Any  # inclusive


class Operand(NamedTuple):
    name: str
    index: Any  # None for the whole register; else an expression, a Span, or a list of expressions


class Statement(NamedTuple):
    """What the fields hold depends on `kind`.

    ===========  ==========  ====================  ============  =================================
    kind         name        arguments             operands      body
    ===========  ==========  ====================  ============  =================================
    qubits       register    size
    input        parameter   size                                (type, width)
    bits         register    size
    variable     variable    (type, width)
    value        constant    expression
    assign                   expression            [target]
    gate         gate        parameters' names     qubit names   statements
    opaque       gate
    call         gate        angles                qubits        modifiers: (word, expression)
    delay        unit        duration, if fixed    qubits
    measure                  target, if any        [qubits]
    reset                                          qubits
    for          variable    Span or expressions                 statements
    switch                   expression                          (values or None, statements)
    pragma       text
    ===========  ==========  ====================  ============  =================================

    An `if` is a switch whose one case is 0, for its else, and a box is a switch on a constant.
    """

    kind: str
    line: int
    name: str = ""
    arguments: Any = ()
    operands: Any = ()
    body: Any = ()
    steps: float = 1.0  # the work of running it once, which is more for a long one


class Parser:
    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._gates: set[str] = set()
        readers: dict[str, Callable[[str, int], list[Statement]]] = {
            **dict.fromkeys(("qreg", "qubit", "creg", "bit"), self._register),
            **dict.fromkeys(("const", "bool", *_NUMBER_TYPES), self._declaration),
            **dict.fromkeys(("barrier", "nop"), self._idle),
            **dict.fromkeys(("duration", "stretch"), self._timing),
            **dict.fromkeys(_REFUSED, self._refuse),
            **dict.fromkeys(("gate", "opaque"), self._gate),
            "include": self._include,
            "delay": self._delay,
            "input": self._input,
            "output": self._output,
            "for": self._loop,
            "if": self._if,
            "switch": self._switch,
            "box": self._box,
            "measure": self._measure,
            "reset": lambda word, line: [Statement("reset", line, operands=self._operands())],
        }
        if cursor.version == 2:
            readers = {word: readers[word] for word in _KEYWORDS_OF_VERSION_2}
        self._readers = readers

    def parse(self) -> list[Statement]:
        cursor = self._cursor
        if cursor.take("OPENQASM"):
            if (version := cursor.next()).split(".")[0] != str(cursor.version):
                raise cursor.error(f"OpenQASM {version[:20]} is unknown; versions 2 and 3 are read")
            cursor.expect(";")
        return self._statements("")

    def _statements(self, end: str) -> list[Statement]:
        self._cursor.nest(1)
        statements = []
        while not self._cursor.take(end):
            statements += self._counted()
        self._cursor.nest(-1)
        return statements

    def _block(self) -> list[Statement]:
        """Statements in braces, or a single one."""
        self._cursor.nest(1)
        body = self._statements("}") if self._cursor.take("{") else self._counted()
        self._cursor.nest(-1)
        return body

    def _counted(self) -> list[Statement]:
        start = self._cursor.position
        statements = self._statement()
        steps = (self._cursor.position - start) / _TOKENS_PER_STEP
        return [item._replace(steps=steps) for item in statements] if steps > 1 else statements

    def _statement(self) -> list[Statement]:
        cursor = self._cursor
        line = cursor.line
        if cursor.ahead.startswith("#pragma") or (
            cursor.version == 3 and cursor.ahead.split()[:1] == ["pragma"]
        ):
            return [Statement("pragma", line, cursor.next().partition("pragma")[2].strip())]
        if cursor.take("@"):  # an annotation, which runs to the end of its line
            while cursor.ahead and cursor.line == line:
                cursor.next()
            return []
        word = cursor.name()
        if word in self._readers and word not in self._gates:
            return self._readers[word](word, line)
        if cursor.version == 3 and cursor.ahead in ("[", "="):
            cursor.position -= 1
            target = self._operand()
            cursor.expect("=")
            return self._assignment(target, line)
        return [self._call(word, line)]

    def _refuse(self, word: str, line: int) -> list[Statement]:
        raise self._cursor.error(f"{_REFUSED[word]} ({word}) is not supported", UnsupportedError)

    def _include(self, word: str, line: int) -> list[Statement]:
        cursor = self._cursor
        if (name := cursor.next()[1:-1]) not in ("stdgates.inc", "qelib1.inc"):
            raise cursor.error(
                f"cannot include {name[:80]!r}; paste its definitions in", UnsupportedError
            )
        cursor.expect(";")
        return []

    def _idle(self, word: str, line: int) -> list[Statement]:
        self._operands()
        return []

    def _delay(self, word: str, line: int) -> list[Statement]:
        tokens = self._duration()
        is_fixed = len(tokens) == 2 and tokens[1] in _UNITS
        duration = self._cursor.number(tokens[0]) if is_fixed else None
        unit = _UNITS[tokens[1]] if is_fixed else "dt"
        return [Statement("delay", line, unit, duration, self._operands())]

    def _opaque_delay(self, word: str, line: int) -> list[Statement]:
        duration = self._cursor.enclosed("(", ")")
        return [Statement("delay", line, "dt", duration, self._operands())]

    def _duration(self) -> list[str]:
        """The tokens in square brackets, if those follow."""
        tokens = []
        depth = int(self._cursor.take("["))
        while depth:
            if (token := self._cursor.next()) == ";":
                raise self._cursor.error("expected ']', but found ';'")
            depth += (token == "[") - (token == "]")
            tokens.append(token)
        return tokens[:-1]

    def _timing(self, word: str, line: int) -> list[Statement]:
        cursor = self._cursor
        cursor.name()
        if cursor.take("="):
            while cursor.line == line and cursor.ahead != ";":
                cursor.next()
        cursor.expect(";")
        return []

    def _register(self, word: str, line: int) -> list[Statement]:
        cursor = self._cursor
        size = None if word.endswith("reg") else cursor.size()
        name = cursor.name()
        size = cursor.size() if word.endswith("reg") else size
        declaration = Statement("qubits" if word[0] == "q" else "bits", line, name, size)
        if word == "bit" and cursor.take("="):
            return [declaration, *self._assignment(Operand(name, None), line)]
        cursor.expect(";")
        return [declaration]

    def _declaration(self, word: str, line: int) -> list[Statement]:
        """A number with a value is a constant. One without, or a bool, can be assigned later."""
        cursor = self._cursor
        cursor.position -= word != "const"
        kind, width = ("bool", None) if cursor.take("bool") else self._number_type()
        name = cursor.name()
        variable = Statement("variable", line, name, (kind, width))
        if word != "const" and kind in ("bool", "int", "uint") and cursor.take(";"):
            return [variable]
        cursor.expect("=")
        if word == "bool":
            return [variable, *self._assignment(Operand(name, None), line)]
        value = ("cast", kind, width, cursor.expression())
        cursor.expect(";")
        return [Statement("value", line, name, value)]

    def _assignment(self, target: Operand, line: int) -> list[Statement]:
        """What follows an equals sign."""
        cursor = self._cursor
        if cursor.take("measure"):
            statement = Statement("measure", line, arguments=target, operands=[self._operand()])
        else:
            statement = Statement("assign", line, arguments=cursor.expression(), operands=[target])
        cursor.expect(";")
        return [statement]

    def _measure(self, word: str, line: int) -> list[Statement]:
        qubits = self._operand()
        target = self._operand() if self._cursor.take("->") else None
        self._cursor.expect(";")
        return [Statement("measure", line, arguments=target, operands=[qubits])]

    def _number_type(self) -> tuple[str, Any]:
        """A type's name and width."""
        if (word := self._cursor.name()) not in _NUMBER_TYPES:
            raise self._cursor.error(
                f"the type {word} is not supported; use float or angle", UnsupportedError
            )
        return word, self._cursor.size()

    def _input(self, word: str, line: int) -> list[Statement]:
        cursor = self._cursor
        size = None
        if cursor.take("array"):
            cursor.expect("[")
            number_type = self._number_type()
            size = cursor.enclosed(",", "]")
        else:
            number_type = self._number_type()
        statement = Statement("input", line, cursor.name(), size, body=number_type)
        cursor.expect(";")
        return [statement]

    def _output(self, word: str, line: int) -> list[Statement]:
        """A declaration like any other. Nothing can assign to a float, so that one is dropped."""
        cursor = self._cursor
        if cursor.ahead in ("bit", "bool", "int", "uint"):
            return self._statement()
        self._number_type()
        cursor.name()
        cursor.expect(";")
        return []

    def _gate(self, word: str, line: int) -> list[Statement]:
        cursor = self._cursor
        name = cursor.name()
        if name in _KEYWORDS_OF_VERSION_2:
            raise cursor.error(f"{name} is a keyword, so it cannot name a gate")
        parameters = cursor.items(cursor.name, ")") if cursor.take("(") else []
        qubits = cursor.items(cursor.name, "{" if word == "gate" else ";")
        body = self._statements("}") if word == "gate" else []
        if (word, name) == ("opaque", "delay"):  # Qiskit writes a delay so in version 2.
            self._readers[name] = self._opaque_delay
            return []
        self._gates.add(name)
        return [Statement(word, line, name, parameters, qubits, body)]

    def _loop(self, word: str, line: int) -> list[Statement]:
        cursor = self._cursor
        kind, width = self._number_type() if cursor.ahead in _NUMBER_TYPES else ("int", None)
        name = cursor.name()
        cursor.expect("in")
        if cursor.take("{"):
            values: Any = [
                ("cast", kind, width, item) for item in cursor.items(cursor.expression, "}")
            ]
        else:
            cursor.expect("[")
            if not isinstance(values := self._index(), IndexRange) or not kind.endswith("int"):
                raise cursor.error("a loop runs over a set, or an int over a range such as [0:9]")
        return [Statement("for", line, name, values, body=self._block())]

    def _if(self, word: str, line: int) -> list[Statement]:
        cursor = self._cursor
        condition = cursor.enclosed("(", ")")
        cases: list[tuple[Any, list[Statement]]] = [(None, self._block())]
        cases.append(([0], self._block() if cursor.version == 3 and cursor.take("else") else []))
        return [Statement("switch", line, arguments=condition, body=cases)]

    def _switch(self, word: str, line: int) -> list[Statement]:
        cursor = self._cursor
        target = cursor.enclosed("(", ")")
        cases: list[tuple[Any, list[Statement]]] = []
        cursor.expect("{")
        while not cursor.take("}"):
            if cursor.take("default"):
                cursor.expect("{")
                cases.append((None, self._statements("}")))
            else:
                cursor.expect("case")
                cases.append((cursor.items(cursor.expression, "{"), self._statements("}")))
        return [Statement("switch", line, arguments=target, body=cases)]

    def _box(self, word: str, line: int) -> list[Statement]:
        self._duration()
        self._cursor.expect("{")
        return [Statement("switch", line, arguments=0, body=[(None, self._statements("}"))])]

    def _call(self, name: str, line: int) -> Statement:
        cursor = self._cursor
        modifiers: list[tuple[str, Any]] = []
        while True:
            arguments = cursor.items(cursor.expression, ")") if cursor.take("(") else []
            if name not in _MODIFIERS or not cursor.take("@"):
                return Statement("call", line, name, arguments, self._operands(), modifiers)
            if len(arguments) not in {"inv": (0,), "pow": (1,)}.get(name, (0, 1)):
                raise cursor.error(f"{name} cannot take {len(arguments)} arguments")
            modifiers.append((name, arguments[0] if arguments else None))
            name = cursor.name()

    def _operands(self) -> list[Operand]:
        return self._cursor.items(self._operand, ";")

    def _operand(self) -> Operand:
        name = self._cursor.name()
        return Operand(name, self._index() if name[0] != "$" and self._cursor.take("[") else None)

    def _index(self) -> Any:
        """What follows an opening square bracket."""
        cursor = self._cursor
        if cursor.take("{"):
            index: Any = cursor.items(cursor.expression, "}")
        else:
            parts: list[Any] = []
            while not parts or (len(parts) < 3 and cursor.take(":")):
                parts.append(None if cursor.ahead in (":", "]") else cursor.expression())
            if parts == [None]:
                raise cursor.error("an index is missing")
            step = parts[1] if len(parts) == 3 else None
            index = parts[0] if len(parts) == 1 else IndexRange(parts[0], step, parts[-1])
        cursor.expect("]")
        return index
