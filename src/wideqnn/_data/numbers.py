"""Numbers as people and spreadsheets write them, with a decimal point or a decimal comma."""

import re
from collections.abc import Iterable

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


def parse(cell: str, decimal: str) -> float:
    """The cell's value, or NaN if it is not a number with this decimal mark."""
    if not _NUMBER[decimal].fullmatch(cell):
        cell = cell.translate(_SPELLINGS)
        if not _NUMBER[decimal].fullmatch(cell):
            return _TRUTH.get(cell.lower(), np.nan)
    return float(cell.translate(_TO_PYTHON[decimal]))


def parse_all(cells: Iterable[str], decimal: str) -> Floats:
    return np.array([parse(cell, decimal) for cell in cells], float)


def is_number(cell: str) -> bool:
    return not (np.isnan(parse(cell, ".")) and np.isnan(parse(cell, ",")))


def decimal_marks(cells: Iterable[str]) -> tuple[dict[str, int], int | None]:
    """The first cell that proves each decimal mark, and the first that reads both ways."""
    proofs: dict[str, int] = {}
    ambiguous = None
    for index, cell in enumerate(cells):
        if "," not in cell and ("." not in cell or ("." in proofs and cell.count(".") == 1)):
            continue
        point, comma = parse(cell, "."), parse(cell, ",")
        if np.isnan(point) != np.isnan(comma):
            proofs.setdefault("," if np.isnan(point) else ".", index)
        elif ambiguous is None and abs(point - comma) > 0:
            ambiguous = index
    return proofs, ambiguous
