"""OpenQASM text as tokens, and a cursor over them that reads lists and expressions.

An expression is a number, or a tuple: ("name", text), ("index", text, expression), ("call", function,
*arguments), ("cast", type, width, argument), or the name of a NumPy function followed by its
operands. Only version 3 has integers.
"""

import re
from collections.abc import Callable
from typing import Any, TypeVar

from wideqnn._errors import InputError, UnsupportedError

MOST_NESTING = 100  # of brackets, blocks and gate definitions
LARGEST_WHOLE = 2**53  # integers are computed as floats
# Every character starts a match, and an unclosed comment takes the rest, so the time is linear.
_TOKEN = r"""[^\S\n]*+(?:(?P<skip>\n|//[^\n]*|/\*.*?\*/)
    |(?P<token>%s\b[^\n]*|0[xXbBo]\w+|(?:[0-9][0-9_]*\.?[0-9_]*|\.[0-9][0-9_]*)(?:[eE][-+]?[0-9]+)?
    |[^\W\d]\w*|\$[0-9]{1,18}|"[^"\n]*"|'[^'\n]*'|\*\*|->|[=!<>]=|&&|\|\||>>|/\*.*|\S))"""
_TOKENS = {
    version: re.compile(_TOKEN % pragma, re.VERBOSE | re.DOTALL)
    for version, pragma in ((2, r"\#pragma"), (3, r"\#?pragma"))
}
_VERSION_2 = re.compile(r"(?>\s|//[^\n]*|/\*.*?\*/)*+OPENQASM\s+2\b", re.DOTALL)
_BINARY = {
    "||": (1, "logical_or"),
    "&&": (2, "logical_and"),
    "|": (3, "bitwise_or"),
    "^": (4, "bitwise_xor"),
    "&": (5, "bitwise_and"),
    "==": (6, "equal"),
    "!=": (6, "not_equal"),
    "<": (7, "less"),
    ">": (7, "greater"),
    "<=": (7, "less_equal"),
    ">=": (7, "greater_equal"),
    ">>": (8, "right_shift"),
    "+": (9, "add"),
    "-": (9, "subtract"),
    "*": (10, "multiply"),
    "/": (10, "divide"),
    "%": (10, "remainder"),
    "**": (12, "power"),
}
_UNARY = {"-": "negative", "+": "positive", "!": "logical_not", "~": "invert"}
_UNARY_BINDING = 11
_CASTS = ("bool", "int", "uint", "float")
_Item = TypeVar("_Item")


class Cursor:
    """`version` is by default what the text declares, or else 3."""

    def __init__(self, text: str, source: str, version: int | None = None, line: int = 1) -> None:
        self.version = version or (2 if _VERSION_2.match(text) else 3)
        self.position = 0
        self._source = source
        self._depth = 0
        self._tokens: list[str] = []
        self._lines: list[int] = []
        self._binary = _BINARY if self.version == 3 else _BINARY | {"^": _BINARY["**"]}
        for skipped, token in _TOKENS[self.version].findall(text.rstrip()):
            if token:
                self._tokens.append(token)
                self._lines.append(line)
            line += skipped.count("\n")
        self._tokens.append("")
        self._lines.append(line)

    @property
    def ahead(self) -> str:
        """The next token, which is empty at the end."""
        return self._tokens[self.position]

    @property
    def line(self) -> int:
        return self._lines[self.position]

    def error(self, message: str, kind: type[InputError] = InputError) -> InputError:
        """Without a source, this reads part of a text, and the caller says where."""
        place = f"{self._source}, line {self._lines[max(self.position - 1, 0)]}: "
        return kind(f"{place if self._source else ''}{message}.")

    def next(self) -> str:
        if not (token := self._tokens[self.position]):
            raise self.error("the text ends in the middle of a statement")
        self.position += 1
        return token

    def take(self, token: str) -> bool:
        found = self._tokens[self.position] == token
        self.position += found
        return found

    def expect(self, token: str) -> None:
        if not self.take(token):
            raise self.error(f"expected {token!r}, but found {self.ahead[:40] or 'the end'!r}")

    def name(self) -> str:
        if not ((token := self.next()).isidentifier() or (token[0] == "$" and token[1:])):
            raise self.error(f"expected a name, but found {token[:40]!r}")
        return token

    def items(self, item: Callable[[], _Item], end: str) -> list[_Item]:
        items = []
        while not self.take(end):
            items.append(item())
            if not self.take(","):
                self.expect(end)
                break
        return items

    def nest(self, change: int) -> None:
        self._depth += change
        if self._depth > MOST_NESTING:
            raise self.error(f"brackets or blocks nest over {MOST_NESTING} deep")

    def enclosed(self, opening: str, closing: str) -> Any:
        self.expect(opening)
        inner = self.expression()
        self.expect(closing)
        return inner

    def size(self) -> Any:
        """An expression in square brackets, if one follows."""
        return self.enclosed("[", "]") if self.ahead == "[" else None

    def expression(self, weakest: int = 1) -> Any:
        self.nest(1)
        left = self._atom()
        while (found := self._binary.get(self.ahead)) and found[0] >= weakest:
            binding, function = found
            self.position += 1
            right = self.expression(_UNARY_BINDING if function == "power" else binding + 1)
            left = (function, left, right)
        self.nest(-1)
        return left

    def _atom(self) -> Any:
        if self.ahead == "(":
            return self.enclosed("(", ")")
        token = self.next()
        if token in _UNARY:
            return (_UNARY[token], self.expression(_UNARY_BINDING))
        if self.version == 3 and token in _CASTS and self.ahead in ("(", "["):
            return ("cast", token, self.size(), self.enclosed("(", ")"))
        if self.version == 3 and token in ("true", "false"):
            return int(token == "true")
        if token.isidentifier():
            if self.take("("):
                return ("call", token, *self.items(self.expression, ")"))
            return ("index", token, self.size()) if self.ahead == "[" else ("name", token)
        return self.number(token)

    def number(self, token: str) -> int | float:
        is_based = token[:2].lower() in ("0x", "0b", "0o") or token[0] == '"'
        try:
            whole = int(token[1:-1], 2) if token[0] == '"' else int(token, 0) if is_based else None
            value = float(token.encode() if whole is None else whole)  # bytes: ASCII digits only
        except (ValueError, OverflowError):
            raise self.error(f"expected a number, but found {token[:40]!r}") from None
        if self.version == 3 and (is_based or token.replace("_", "").isdigit()):
            if value >= LARGEST_WHOLE and token[0] == '"':
                raise self.error("a string of over 53 bits is not supported", UnsupportedError)
            return int(value) if value < LARGEST_WHOLE else value
        return value
