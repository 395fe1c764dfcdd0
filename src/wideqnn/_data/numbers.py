"""Numbers as people and spreadsheets write them, with a decimal point or a decimal comma."""

import re
from collections import Counter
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
_UNIT = re.compile(r"\s*([$€£¥₹%])\s*")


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
    text = "\n".join(cells)
    if not _PLAIN[decimal].fullmatch(text):
        return None
    try:
        return np.array([cell.replace(",", ".") or "nan" for cell in cells], float)
    except ValueError:
        return None


def is_number(cell: str) -> bool:
    """Whether the cell is a number with either decimal mark."""
    return not (np.isnan(parse(cell, ".")) and np.isnan(parse(cell, ",")))


def without_unit(cells: Sequence[str]) -> tuple[Sequence[str], float]:
    """The cells without the currency or percent sign that most bear, and the factor that it means.

    A number that lacks the sign may be in another unit, so it becomes text that is no number.
    """
    signs = Counter(_UNIT.findall("\n".join(cells)))
    if not signs:
        return cells, 1.0
    sign = signs.most_common(1)[0][0]
    bare = [re.sub(rf"\s*{re.escape(sign)}\s*", "", cell, count=1) for cell in cells]
    has_sign = [new != cell and is_number(new) for new, cell in zip(bare, cells, strict=True)]
    if 2 * sum(has_sign) <= sum(map(is_number, bare)):
        return cells, 1.0
    marked = [
        new if signed or not is_number(new) or new == "0" else f"{new} of what?"
        for new, signed in zip(bare, has_sign, strict=True)
    ]
    return marked, 0.01 if sign == "%" else 1.0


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
