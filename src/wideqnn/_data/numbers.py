"""Numbers as people and spreadsheets write them, with a decimal point or a decimal comma."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from wideqnn._arrays import Floats

_SPELLINGS = str.maketrans({"−": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "’": "'"})
_NUMBER = {
    decimal: re.compile(
        rf"[-+]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group} '][0-9]{{3}})+)"
        rf"(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    )
    for decimal, group in (".,", ",.")
}
_TO_PYTHON = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}
_TRUTH = {"true": 1.0, "false": 0.0}
_PLAIN = {decimal: re.compile(rf"[-+0-9eE{decimal}\n]*") for decimal in ".,"}
_UNITS = "$€£¥₹%"


def parse(cell: str, decimal: str) -> float:
    """The cell's value, or NaN if it is not a number with this decimal mark."""
    if not _NUMBER[decimal].fullmatch(cell):
        cell = cell.translate(_SPELLINGS)
        if not _NUMBER[decimal].fullmatch(cell):
            return _TRUTH.get(cell.lower(), np.nan)
    return float(cell.translate(_TO_PYTHON[decimal]))


def parse_all(cells: Sequence[str], decimal: str) -> Floats:
    values = parse_plain(cells, decimal)
    if values is None:
        value_of = {cell: parse(cell, decimal) for cell in set(cells)}
        values = np.array([value_of[cell] for cell in cells], float)
    return values


def parse_plain(cells: Sequence[str], decimal: str) -> Floats | None:
    """The usual case, many times faster: every cell is empty, or is digits, a sign and a mark."""
    if not _PLAIN[decimal].fullmatch("\n".join(cells)):
        return None
    try:
        return np.array([cell.replace(",", ".") or "nan" for cell in cells], float)
    except ValueError:
        return None


def is_number(cell: str) -> bool:
    """Whether the cell is a number with either decimal mark."""
    return not (np.isnan(parse(cell, ".")) and np.isnan(parse(cell, ",")))


def without_unit(cells: Sequence[str]) -> tuple[Sequence[str], str]:
    """The cells without the currency or percent sign that most numbers bear, and that sign."""
    text = "\n".join(cells)
    sign = max(_UNITS, key=text.count)
    if sign not in text:
        return cells, ""
    bare = ["".join(map(str.strip, cell.split(sign, 1))) or cell for cell in cells]
    signed = [new != cell for new, cell in zip(bare, cells, strict=True) if is_number(new)]
    return (bare, sign) if 2 * sum(signed) > len(signed) else (cells, "")


def decimal_marks(cells: Iterable[str]) -> tuple[dict[str, int], int | None]:
    """The index of the first cell that proves each decimal mark, and of one that reads both ways."""
    proofs: dict[str, int] = {}
    ambiguous = None
    for index, cell in enumerate(cells):
        if "," not in cell and ("." not in cell or ("." in proofs and cell.count(".") == 1)):
            continue
        if "," in proofs and "." not in cell and cell.count(",") == 1:
            continue
        with_point = parse(cell, ".")
        with_comma = parse(cell, ",")
        if np.isnan(with_point) != np.isnan(with_comma):
            proofs.setdefault("," if np.isnan(with_point) else ".", index)
        elif ambiguous is None and abs(with_point - with_comma) > 0:
            ambiguous = index
    return proofs, ambiguous
