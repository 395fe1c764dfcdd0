"""ARFF, the format of Weka and OpenML, and KEEL's dialect of it."""

import re

import numpy as np

from wideqnn._data.cells import as_declared, counted
from wideqnn._data.files.table import DataTable
from wideqnn._errors import InputError

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\S.*)", re.IGNORECASE)
_VALUE = re.compile(rf"""\s*+({_QUOTED}|[^,'"][^,]*+|)\s*+(,|$)""")
_TOKEN = re.compile(rf"{_QUOTED}|[^\s,]+")  # Weka takes white space for a comma.
_BEFORE_COMMENT = re.compile(rf"(?:(?<![^\s,{{])(?:{_QUOTED})|[^%])*+")
_START = re.compile(r"(?:\s*+%.*+)*+\s*+@relation\b", re.IGNORECASE)
_NUMERIC = ("numeric", "real", "integer")
_MISSING = ("?", "", "<null>")
_MOST_SPARSE_CELLS = 10**8


def is_arff(text: str) -> bool:
    return _START.match(text) is not None


def read_arff(source: str, text: str) -> DataTable:
    """Nominal attributes are categories even if their values are numerals."""
    lines = [(number, _without_comment(line)) for number, line in enumerate(text.split("\n"), 1)]
    lines = [(number, line) for number, line in lines if line]
    start = next((i for i, (_, line) in enumerate(lines) if line.lower().startswith("@data")), None)
    if start is None:
        raise InputError(f"{source} has no @data line.")
    names: list[str] = []
    declared: list[list[str] | None] = []  # The values of each nominal attribute.
    numeric = set()
    output = None
    for number, line in lines[:start]:
        if line.lower().startswith("@output"):
            output = line.split()[-1]
        if not line.lower().startswith("@attribute"):
            continue
        match = _ATTRIBUTE.fullmatch(line)
        if match is None or match[2].lower().startswith("relational"):
            raise InputError(
                f"{source}, line {number}: cannot read the type of this attribute. It must be "
                "numeric, string, date or a list of values in braces."
            )
        if match[2].lower().startswith(_NUMERIC):
            numeric.add(len(names))
        names.append(_unquoted(match[1]))
        is_nominal = match[2].startswith("{")
        values = match[2][1:].rpartition("}")[0]
        declared.append(_nominal_values(values) if is_nominal else None)

    body = lines[start + 1 :]
    if not names or not body:
        raise InputError(f"{source} has no {'rows' if names else 'attributes'}.")
    if len(names) * len(body) > max(_MOST_SPARSE_CELLS, len(text)):
        raise InputError(f"{source} has over {_MOST_SPARSE_CELLS:,} cells, too many to hold.")
    # A sparse row leaves out zeros, and a nominal attribute's first value counts as zero.
    zeros = [values[0] if values else "0" for values in declared]
    cells = np.empty((len(body), len(names)), object)
    for row, (number, line) in enumerate(body):
        cells[row] = _row(f"{source}, line {number}", line, zeros)
    table = DataTable(
        source,
        names,
        list(cells.T),
        [number for number, _ in body],
        target=names.index(output) if output in names else None,
        categorical=frozenset(index for index, values in enumerate(declared) if values),
        decimal=".",
    )
    for column, values in enumerate(declared):
        if column in numeric:
            table.columns[column] = table.numbers(column)
        elif values is not None:
            _check_declared(table, column, values)
            table.columns[column] = np.array(
                [cell if cell in _MISSING else as_declared(cell) for cell in cells[:, column]],
                object,
            )
    return table


def _without_comment(line: str) -> str:
    before = _BEFORE_COMMENT.match(line) if "%" in line else None
    return (before[0] if before else line).strip()


def _tokens(text: str) -> list[str]:
    return list(map(_unquoted, _TOKEN.findall(text)))


def _nominal_values(text: str) -> list[str]:
    """Weka parts values at white space too, but other programs leave spaces within them unquoted."""
    between_commas = [_unquoted(value) for value in text.split(",")] if "," in text else []
    is_quoted = text.lstrip().startswith(("'", '"'))
    return _tokens(text) + between_commas if is_quoted else between_commas + _tokens(text)


def _row(place: str, line: str, zeros: list[str]) -> list[str]:
    if line.startswith("{"):
        return _sparse_row(place, line, zeros)
    cells = _values(place, line)
    if len(cells) < len(zeros):
        cells = _tokens(line)
    if len(cells) == len(zeros) + 1 and not cells[-1]:
        cells.pop()
    if len(cells) == len(zeros) + 1 and cells[-1].startswith("{"):
        raise InputError(
            f"{place}: the row has a weight, {cells[-1][:20]}. Row weights are not supported, so "
            "remove them."
        )
    if len(cells) != len(zeros):
        raise InputError(
            f"{place}: it has {counted(len(cells), 'cell')}, but the file declares "
            f"{counted(len(zeros), 'attribute')}."
        )
    return cells


def _sparse_row(place: str, line: str, zeros: list[str]) -> list[str]:
    cells = list(zeros)
    tokens = _tokens(line[1:-1])
    indices = tokens[::2]
    are_indices = all(index.isdecimal() and float(index) < len(cells) for index in indices)
    if not line.endswith("}") or len(tokens) % 2 or not are_indices:
        raise InputError(f"{place}: a sparse row must be like {{0 1.5, 3 yes}}, with no weight.")
    for index, value in zip(indices, tokens[1::2], strict=True):
        cells[int(index)] = value
    return cells


def _values(place: str, line: str) -> list[str]:
    """The comma-separated values, or none if white space parts a quoted one from the next."""
    if "'" not in line and '"' not in line:
        return [value.strip() for value in line.split(",")]
    values = []
    position = 0
    while match := _VALUE.match(line, position):
        values.append(_unquoted(match[1]))
        if match[2] != ",":
            return values
        position = match.end()
    if re.match(rf"\s*+(?:{_QUOTED})", line[position:]):
        return []
    raise InputError(f"{place}: a quote is not closed.")


def _unquoted(value: str) -> str:
    value = value.strip()
    if len(value) > 1 and value[0] == value[-1] in "'\"":
        return re.sub(r"\\(.)", r"\1", value[1:-1]).strip()
    return value


def _check_declared(table: DataTable, column: int, values: list[str]) -> None:
    allowed = {*values, *_MISSING}
    for row, cell in enumerate(table.columns[column]):
        if cell not in allowed:
            raise InputError(
                f"{table.place(row, column)}: {cell[:40]!r} is not among the attribute's values."
            )
