"""Which column of a table is the target, and which only count the rows."""

import re
from collections.abc import Collection

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._data.cells import (
    MOST_PLACES,
    is_free_text,
    is_missing,
    is_named_like_identifier,
    is_running,
    words_of,
)
from wideqnn._data.files.table import DataTable
from wideqnn._data.numbers import parse_all
from wideqnn._data.targets import holds_classes
from wideqnn._errors import InputError

_TARGET_NAME = re.compile(
    r"(the |true |ground truth )?(label|class|target|outcome|response)"
    r"(s|es| (label|class|name|value|variable|var|id|code)s?)?|classification|ground truth"
)
# These often name the target, but may name a feature too.
_LIKELY_NAMES = frozenset(
    "y label class target outcome response result output diagnosis species variety survived churn "
    "exited fraud spam default quality price cost charges salary sales yield score".split()
)
_CLASS_WORDS = frozenset("label class status disposition diagnosis category outcome".split())
_UNNAMED_INDEX = ("", "Unnamed: 0", "__index_level_0__")


def find_target(table: DataTable, candidates: list[int]) -> int:
    """The column that is named like a target, or else the last. Doubt is an error."""
    if table.target in candidates:
        return table.target
    last = candidates[-1]
    named = [column for column in candidates if _is_named_as_target(table, column)]
    if len(named) == 1 and last not in named and _name(table, last) not in _LIKELY_NAMES:
        table.notes.append(f"Took {table.describe(named[0])} for the target, by its name.")
        return named[0]
    if last not in named and (rivals := named or _rivals(table, candidates)):
        first, second, *_ = [*named, last] if named else [rivals[0], last]
        raise InputError(
            f"The target of {table.source} may be {table.describe(first)} or "
            f"{table.describe(second)}. Name it, as in --target {first + 1}."
        )
    if others := _named_like_last(table, candidates):
        drops = " ".join(f"--drop {column + 1}" for column in others[:MOST_PLACES])
        raise InputError(
            f"{table.source} may have several targets, as {table.describe(others[-1])} and "
            f"{table.describe(last)} are named alike. Pass --target {last + 1} if the others are "
            f"features, and otherwise leave them out, as in {drops}."
        )
    return last


def row_index(table: DataTable, kept: Collection[int | None]) -> list[int]:
    """The unnamed first column that pandas and R write, which would leak the order of the rows."""
    if not table.header or table.header[0] not in _UNNAMED_INDEX or 0 in kept:
        return []
    if (parse_all(table.texts(0), ".") % 1 > 0).any():
        return []
    table.notes.append(
        f"Took the unnamed first column of {table.source} for row names, not a feature."
    )
    return [0]


def _name(table: DataTable, column: int) -> str:
    return " ".join(words_of(table.header[column])) if table.header else ""


def _is_named_as_target(table: DataTable, column: int) -> bool:
    name = _name(table, column)
    if name != "y":
        return _TARGET_NAME.fullmatch(name) is not None
    # Beside x and further columns, y is a coordinate. Any better name comes first too.
    others = [_name(table, other) for other in range(len(table.columns))]
    is_coordinate = "x" in others and len(others) > 2 and column != len(others) - 1
    return not is_coordinate and not any(map(_TARGET_NAME.fullmatch, others))


def _named_like_last(table: DataTable, candidates: list[int]) -> list[int]:
    """The columns just before the last that share a stem with it, as Y1 with Y2, if no others do."""
    words = [re.findall(r"[^\W\d]+", _name(table, column)) for column in candidates]
    for stem in words[-1][:1] + words[-1][-1:]:
        sharing = [column for column, own in zip(candidates, words, strict=True) if stem in own]
        if 1 < len(sharing) < len(candidates) and sharing == candidates[-len(sharing) :]:
            return sharing[:-1]
    return []


def _rivals(table: DataTable, candidates: list[int]) -> list[int]:
    """The columns that look more like a target than the last one does."""
    *others, last = candidates
    if _LIKELY_NAMES.intersection(_name(table, last).split()):
        return []
    if likely := [column for column in others if _has_likely_name(table, column)]:
        return likely
    others = [column for column in others if not _is_identifier(table, column)]
    if not others:
        return []
    first = others[0]
    if _is_identifier(table, last):
        return [first]
    if not _looks_like_classes(table, last):
        return _rivals_of_a_quantity(table, others)
    # In a table of votes, pixels or ratings, the first column alone has values of its own.
    shared = _values(table, last)
    is_alike = len(others) > 2 and all(
        2 * len(shared & (values := _values(table, column))) > len(shared | values)
        for column in others[1:]
    )
    is_apart = not _values(table, first) <= shared and _looks_like_classes(table, first)
    return [first] * (is_alike and is_apart)


def _has_likely_name(table: DataTable, column: int) -> bool:
    """Whether a name is one such as "price" or "SalePrice", but not "sales id" or "sales date"."""
    name = _name(table, column)
    if (_LIKELY_NAMES - {"y"}).isdisjoint(name.split()):
        return False
    return name in _LIKELY_NAMES or not _is_identifier(table, column)


def _rivals_of_a_quantity(table: DataTable, others: list[int]) -> list[int]:
    """Classes that come first, are named like classes, or are the only words among measurements."""
    worded = [column for column in others if not table.holds_numbers(column)]
    suspects = [column for column in others if _CLASS_WORDS & set(_name(table, column).split())]
    # Among features that are all bits or ratings, the first is nothing special.
    is_alone = not all(_looks_like_classes(table, column) for column in others[1:])
    suspects += others[:1] if is_alone or (worded == others[:1] and len(others) > 1) else []
    suspects += worded if len(worded) == 1 and len(others) > 4 else []
    return [column for column in suspects if _looks_like_classes(table, column)]


def _values(table: DataTable, column: int) -> set[str]:
    return {text for text in set(table.texts(column)) if not is_missing(text)}


def rough_numbers(table: DataTable, column: int) -> Floats:
    """The column's numbers, well enough to judge it before the decimal mark is known."""
    cells = table.columns[column]
    if cells.dtype == object:
        cells = parse_all([text.replace(",", ".") for text in table.texts(column)], ".")
    return cells[np.isfinite(cells)].astype(float)


def _is_identifier(table: DataTable, column: int) -> bool:
    """Whether the column names, counts or dates the rows, or is free text."""
    if table.holds_dates(column):
        return True
    if not table.holds_numbers(column):
        return is_free_text(len(_values(table, column)), len(table.lines))
    values = rough_numbers(table, column)
    is_distinct = not (values % 1).any() and len(np.unique(values)) > 0.9 * len(table.lines)
    if table.header is None:  # Long whole numbers that open the rows are taken for codes.
        return is_running(values) or bool(is_distinct and column == 0 and values.min() > 1e4)
    return is_running(values) or (is_distinct and is_named_like_identifier(table.header[column]))


def _looks_like_classes(table: DataTable, column: int) -> bool:
    if not table.holds_numbers(column):
        return len(_values(table, column)) > 1
    values = rough_numbers(table, column)
    return len(values) > 0 and bool(np.ptp(values)) and holds_classes(values)
