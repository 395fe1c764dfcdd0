"""OpenQASM text as a list of statements.

An expression is a number, or a tuple: ("name", text), ("index", text, expression), ("call", function,
*arguments), or the name of a NumPy function followed by its operands. Only version 3 has integers.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from wideqnn._errors import InputError, UnsupportedError

MOST_NESTING = 100  # of brackets, blocks and gate definitions
LARGEST_WHOLE = 2**53  # integers are computed as floats
_TOKENS_PER_STEP = 16
# Every character starts a match, and an unclosed comment takes the rest, so the time is linear.
_TOKEN = re.compile(
    r"""[^\S\n]*(?:(?P<skip>\n|//[^\n]*|/\*.*?\*/|\#?pragma\b[^\n]*)
    |(?P<token>0[xXbBo]\w+|(?:[0-9][0-9_]*\.?[0-9_]*|\.[0-9][0-9_]*)(?:[eE][-+]?[0-9]+)?
    |[^\W\d]\w*|\$[0-9]{1,18}|"[^"\n]*"|'[^'\n]*'|\*\*|->|/\*.*|\S))""",
    re.VERBOSE | re.DOTALL,
)
_PLAIN_INDEX = re.compile("[0-9]{1,9}")
_BINARY = {
    "+": (1, "add"),
    "-": (1, "subtract"),
    "*": (2, "multiply"),
    "/": (2, "divide"),
    "%": (2, "remainder"),
    "**": (4, "power"),
    "^": (4, "power"),
}
_NUMBER_TYPES = ("float", "angle", "int", "uint")
_MODIFIERS = ("inv", "ctrl", "negctrl", "pow")
_REFUSED = {
    **dict.fromkeys(("if", "else", "while", "switch", "break", "continue"), "classical control"),
    **dict.fromkeys(("def", "extern", "return"), "subroutines"),
    **dict.fromkeys(("cal", "defcal", "defcalgrammar"), "calibrations"),
    **dict.fromkeys(("let", "box", "array", "bool", "complex", "end", "nop"), "this statement"),
}
_Item = TypeVar("_Item")


class Span(NamedTuple):
    start: Any
    step: Any
    stop: Any  # inclusive


class Operand(NamedTuple):
    name: str
    index: Any  # None for the whole register; else an expression, a Span, or a list of expressions


class Statement(NamedTuple):
    """`kind` is qubits, input, value, gate, call, measure, reset or for."""

    kind: str
    line: int
    name: str = ""
    arguments: Any = ()  # angles, a size, a value, a loop's range, or a gate's parameter names
    operands: Any = ()  # qubits, or a gate's qubit names
    body: Any = ()  # statements, or a call's modifiers as (word, expression or None)
    steps: float = 1.0  # the work of running it once, which is more for a long one


class Parser:
    def __init__(self, text: str, source: str) -> None:
        self._source, self._depth, self._at, line = source, 0, 0, 1
        self._tokens: list[str] = []
        self._lines: list[int] = []
        for skipped, token in _TOKEN.findall(text.rstrip()):
            if token:
                self._tokens.append(token)
                self._lines.append(line)
            line += skipped.count("\n")
        self._tokens.append("")
        self._lines.append(line)
        self._version = 3

    def parse(self) -> list[Statement]:
        if self._take("OPENQASM"):
            version = self._next()
            if version.split(".")[0] not in ("2", "3"):
                raise self._error(f"OpenQASM {version} is unknown; versions 2 and 3 are read")
            self._version = int(version[0])
            self._expect(";")
        return self._statements("")

    def _error(self, message: str, kind: type[InputError] = InputError) -> InputError:
        return kind(f"{self._source}, line {self._lines[max(self._at - 1, 0)]}: {message}.")

    def _next(self) -> str:
        if not (token := self._tokens[self._at]):
            raise self._error("the text ends in the middle of a statement")
        self._at += 1
        return token

    def _take(self, token: str) -> bool:
        found = self._tokens[self._at] == token
        self._at += found
        return found

    def _expect(self, token: str) -> None:
        if not self._take(token):
            raise self._error(
                f"expected {token!r}, but found {self._tokens[self._at][:40] or 'the end'!r}"
            )

    def _name(self) -> str:
        if not ((token := self._next()).isidentifier() or (token[0] == "$" and token[1:])):
            raise self._error(f"expected a name, but found {token[:40]!r}")
        return token

    def _list(self, item: Callable[[], _Item], end: str) -> list[_Item]:
        items = []
        while not self._take(end):
            items.append(item())
            if not self._take(","):
                self._expect(end)
                break
        return items

    def _nest(self, change: int) -> None:
        self._depth += change
        if self._depth > MOST_NESTING:
            raise self._error(f"brackets or blocks nest over {MOST_NESTING} deep")

    def _statements(self, end: str) -> list[Statement]:
        self._nest(1)
        statements = []
        while not self._take(end):
            statements += self._counted()
        self._nest(-1)
        return statements

    def _counted(self) -> list[Statement]:
        """The next statement, unless it has no effect."""
        start, statement = self._at, self._statement()
        steps = (self._at - start) / _TOKENS_PER_STEP
        return [statement._replace(steps=steps) if steps > 1 else statement] if statement else []

    def _statement(self) -> Statement | None:
        line = self._lines[self._at]
        if self._take("@"):  # an annotation, which runs to the end of its line
            while self._tokens[self._at] and self._lines[self._at] == line:
                self._at += 1
            return None
        word = self._name()
        if word in _REFUSED:
            raise self._error(f"{_REFUSED[word]} ({word}) is not supported", UnsupportedError)
        if word == "include":
            if (name := self._next()[1:-1]) not in ("stdgates.inc", "qelib1.inc"):
                raise self._error(
                    f"cannot include {name[:80]!r}; paste its definitions in", UnsupportedError
                )
            self._expect(";")
            return None
        if word in ("barrier", "delay", "creg", "bit", "opaque", "output", "duration", "stretch"):
            return self._skip(line)
        if word in ("qreg", "qubit"):
            size, name = self._size(), self._name()
            size = self._size() if word == "qreg" else size
            self._expect(";")
            return Statement("qubits", line, name, size)
        if word == "input":
            return self._input(line)
        if word == "const" or word in _NUMBER_TYPES:
            self._at -= word != "const"
            whole, name = self._number_type(), self._name()
            self._expect("=")
            value = self._expression()
            self._expect(";")
            return Statement("value", line, name, ("call", "int" if whole else "float", value))
        if word == "gate":
            name, parameters = self._name(), self._list(self._name, ")") if self._take("(") else []
            return Statement(
                "gate", line, name, parameters, self._list(self._name, "{"), self._statements("}")
            )
        if word == "for":
            return self._loop(line)
        if word == "measure":
            operand = self._operand()
            self._skip(line)
            return Statement("measure", line, operands=[operand])
        if word == "reset":
            return Statement("reset", line, operands=self._list(self._operand, ";"))
        if self._tokens[self._at] in ("[", "="):
            if measurement := self._skip(line):
                return measurement
            raise self._error(f"assigning to {word} is not supported", UnsupportedError)
        return self._call(line, word)

    def _skip(self, line: int) -> Statement | None:
        """Pass over a classical statement, keeping the measurement in it, if any."""
        while (token := self._next()) != ";":
            if token == "measure":
                return Statement("measure", line, operands=self._list(self._operand, ";"))
        return None

    def _size(self) -> Any:
        if not self._take("["):
            return None
        size = self._expression()
        self._expect("]")
        return size

    def _number_type(self) -> bool:
        """Read a type, and say whether it holds whole numbers."""
        if (word := self._name()) not in _NUMBER_TYPES:
            raise self._error(
                f"the type {word} is not supported; use float or angle", UnsupportedError
            )
        self._size()
        return word.endswith("int")

    def _input(self, line: int) -> Statement:
        size = None
        if self._take("array"):
            self._expect("[")
            self._number_type()
            self._expect(",")
            size = self._expression()
            self._expect("]")
        else:
            self._number_type()
        statement = Statement("input", line, self._name(), size)
        self._expect(";")
        return statement

    def _loop(self, line: int) -> Statement:
        cast = (
            "int" if self._tokens[self._at] not in _NUMBER_TYPES or self._number_type() else "float"
        )
        name = self._name()
        self._expect("in")
        if self._take("{"):
            values: Any = [("call", cast, item) for item in self._list(self._expression, "}")]
        else:
            self._expect("[")
            if not isinstance(values := self._index(), Span) or cast != "int":
                raise self._error("a loop runs over a set, or an int over a range such as [0:9]")
        self._nest(1)
        body = self._statements("}") if self._take("{") else self._counted()
        self._nest(-1)
        return Statement("for", line, name, values, body=body)

    def _call(self, line: int, name: str) -> Statement:
        modifiers: list[tuple[str, Any]] = []
        while True:
            arguments = self._list(self._expression, ")") if self._take("(") else []
            if name not in _MODIFIERS or not self._take("@"):
                return Statement(
                    "call", line, name, arguments, self._list(self._operand, ";"), modifiers
                )
            if len(arguments) not in {"inv": (0,), "pow": (1,)}.get(name, (0, 1)):
                raise self._error(f"{name} cannot take {len(arguments)} arguments")
            modifiers.append((name, arguments[0] if arguments else None))
            name = self._name()

    def _operand(self) -> Operand:
        name, ahead = self._name(), self._tokens[self._at : self._at + 3]
        if name[0] != "$" and ahead[::2] == ["[", "]"] and _PLAIN_INDEX.fullmatch(ahead[1]):
            self._at += 3  # most operands are like q[12]
            return Operand(name, int(ahead[1]))
        return Operand(name, self._index() if name[0] != "$" and self._take("[") else None)

    def _index(self) -> Any:
        """What follows an opening square bracket."""
        if self._take("{"):
            index: Any = self._list(self._expression, "}")
        else:
            parts: list[Any] = []
            while not parts or (len(parts) < 3 and self._take(":")):
                parts.append(None if self._tokens[self._at] in (":", "]") else self._expression())
            if parts == [None]:
                raise self._error("an index is missing")
            index = (
                parts[0]
                if len(parts) == 1
                else Span(parts[0], parts[1] if parts[2:] else None, parts[-1])
            )
        self._expect("]")
        return index

    def _expression(self, lowest: int = 1) -> Any:
        self._nest(1)
        left = self._atom()
        while (found := _BINARY.get(self._tokens[self._at])) and found[0] >= lowest:
            if self._next() == "^" and self._version == 3:
                raise self._error(
                    "^ is a bitwise operator in OpenQASM 3; write a power as **", UnsupportedError
                )
            left = (found[1], left, self._expression(3 if found[1] == "power" else found[0] + 1))
        self._nest(-1)
        return left

    def _atom(self) -> Any:
        token = self._next()
        if token in "+-":
            return ("negative" if token == "-" else "positive", self._expression(3))
        if token == "(":
            inner = self._expression()
            self._expect(")")
            return inner
        if token.isidentifier():
            if self._take("("):
                return ("call", token, *self._list(self._expression, ")"))
            return (
                ("index", token, self._size()) if self._tokens[self._at] == "[" else ("name", token)
            )
        try:
            is_based = token[:2].lower() in ("0x", "0b", "0o")
            value = float(int(token, 0) if is_based else token.encode())  # bytes: ASCII digits only
            is_whole = self._version == 3 and (is_based or token.replace("_", "").isdigit())
            return int(value) if is_whole and value < LARGEST_WHOLE else value
        except (ValueError, OverflowError):
            raise self._error(f"expected a number, but found {token[:40]!r}") from None
