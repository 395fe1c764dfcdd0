"""A table's target column as labels, exactly as they were typed, or as a quantity."""

import re
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from scipy.special import chdtrc

from wideqnn._arrays import Array, Bools, Floats
from wideqnn._data.cells import canonical, counted, loose_spelling, words_of
from wideqnn._data.files.table import DataTable
from wideqnn._data.numbers import parse
from wideqnn._data.targets import Classes, Task, has_label, holds_classes
from wideqnn._errors import InputError

MOST_CLASSES = 200
_NOT_A_NUMBER = "Correct it, or pass --task classification if it is a label."
_CODE = re.compile(r"0[0-9]+")
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")
_WHOLE_FLOAT = re.compile(r"(0|-?[1-9][0-9]{0,14})\.0")
_SCIENTIFIC = re.compile(r"-?[0-9]\.[0-9]{6,}e[-+][0-9]+")  # As `numpy.savetxt` writes labels.


def find_task(table: DataTable, column: int) -> Task:
    """Text, two values or a few whole numbers are classes. Doubt is an error."""
    if not table.holds_numbers(column):
        _check_spellings(table, column, loose_spelling, "only in case or punctuation")
        return "classification"
    values = table.numbers(column, _NOT_A_NUMBER)
    values = values[~np.isnan(values)]
    is_text = table.columns[column].dtype == object
    has_codes = is_text and any(map(_CODE.fullmatch, table.texts(column)))
    if not (has_codes or holds_classes(values) or _are_many_classes(table, column, values)):
        return "regression"
    if is_text:
        decimal = table.decimal or "."
        _check_spellings(
            table, column, lambda label: parse(label, decimal), "but is the same number"
        )
    return "classification"


def read_target(
    table: DataTable, column: int, task: Task, known: Array | None = None
) -> tuple[Array, Bools]:
    """The targets of the rows that have one, and which those are.

    A test file's labels must be among the `known` ones, and come back in the form of those.
    """
    y: Array
    if task == "regression":
        y = table.numbers(column, _NOT_A_NUMBER)
        is_labelled = ~np.isnan(y)
        y = y[is_labelled]
    elif known is None and table.columns[column].dtype != object:
        is_labelled = ~np.isnan(table.numbers(column))
        y = table.columns[column][is_labelled]
        if y.dtype.kind == "f":  # Fractions become text, as scikit-learn takes them for a quantity.
            y = _as_typed(np.array(table.texts(column), object)[is_labelled])
    else:
        cells = table.columns[column]
        texts = np.array(table.texts(column), object)
        is_labelled = has_label(texts, None if known is None else Classes(known))
        if known is not None:
            y = _as_known(table, column, np.flatnonzero(is_labelled), known)
        elif all(isinstance(cell, bool | np.bool_) for cell in cells[is_labelled]):
            y = cells[is_labelled].astype(bool)
        else:
            y = _as_typed(texts[is_labelled])
    if not is_labelled.any():
        raise InputError(
            f"The target of {table.source}, {table.describe(column)}, is missing in every row. "
            "Name another column with --target."
        )
    if not is_labelled.all():
        lines = [table.lines[row] for row in np.flatnonzero(~is_labelled).tolist()]
        table.notes.append(
            f"Left out {counted(len(lines), 'row')} of {table.source} with no label, from "
            f"{table.line_word} {lines[0]} on."
        )
    return y, is_labelled


def known_label(text: str, known: Array, decimal: str) -> int | None:
    """The index of the label that is typed so or, if just one is, of the one with that value."""
    texts = [canonical(label) for label in known.tolist()]
    for spelling in (text, text.removesuffix(".")):  # In C4.5's format a stop may end a row.
        if spelling in texts:
            return texts.index(spelling)
    value = parse(text, decimal)
    same = [index for index, own in enumerate(texts) if value in (parse(own, "."), parse(own, ","))]
    return same[0] if len(same) == 1 and not np.isnan(value) else None


def plain_labels(labels: Array) -> list[Any]:
    """The labels as Python values. Text that is a fraction just as JSON writes it is a number."""
    if labels.dtype.kind in "mM":
        return labels.astype(str).tolist()
    values = [label.decode() if isinstance(label, bytes) else label for label in labels.tolist()]
    if all(isinstance(label, str) and repr(parse(label, ".")) == label for label in values):
        return [float(label) for label in values] if "nan" not in values else values
    return values


def _as_typed(texts: Array) -> Array:
    """Whole numbers if that loses nothing of how they were typed, and otherwise the text."""
    distinct = set(texts.tolist())
    if all(map(_WHOLE.fullmatch, distinct)):
        return texts.astype(np.int64)
    if all(map(_WHOLE_FLOAT.fullmatch, distinct)):
        return texts.astype(float)
    if all(map(_SCIENTIFIC.fullmatch, distinct)):
        plain = np.array([canonical(float(text)) for text in texts], object)
        return plain.astype(np.int64) if all(map(_WHOLE.fullmatch, plain)) else plain
    return texts


def _as_known(table: DataTable, column: int, rows: Array, known: Array) -> Array:
    texts = table.texts(column)
    index_of: dict[str, int | None] = {}
    for row in rows:
        if texts[row] not in index_of:
            index_of[texts[row]] = known_label(texts[row], known, table.decimal or ".")
        if index_of[texts[row]] is None:
            raise InputError(
                f"{table.place(row, column)}: the class {texts[row][:40]!r} does not occur in the "
                "training file."
            )
    return known[np.array([index_of[texts[row]] for row in rows], int)]


def _are_many_classes(table: DataTable, column: int, values: Floats) -> bool:
    """Whether whole numbers, too many to be classes at first sight, are codes for classes."""
    codes, counts = np.unique(values, return_counts=True)
    if (codes % 1).any() or len(codes) > min(MOST_CLASSES, len(values) / 2):
        return False
    if codes[0] not in (0, 1) or np.ptp(codes) > 1.1 * len(codes):
        return False
    if table.header and {"class", "label"}.intersection(words_of(table.header[column])):
        return True
    # A quantity is rare at its extremes, whereas classes tend to be of one size.
    deviation = np.sum(np.square(counts - counts.mean())) / counts.mean()
    is_even = counts.mean() >= 3 and chdtrc(len(codes) - 1, deviation) > 0.01
    if is_even:
        raise InputError(
            f"The target of {table.source}, {table.describe(column)}, has {len(codes)} whole "
            "numbers that are about equally common, so it may hold classes or a quantity. Pass "
            "--task classification or --task regression."
        )
    return False


def _check_spellings(
    table: DataTable, column: int, meaning: Callable[[str], Hashable], difference: str
) -> None:
    texts = table.texts(column)
    labelled = np.array(texts, object)[has_label(np.array(texts, object))]
    spellings: dict[Hashable, str] = {}
    for label in Counter(labelled.tolist()):
        if (other := spellings.setdefault(meaning(label), label)) != label:
            raise InputError(
                f"{table.place(texts.index(label), column)}: {label[:40]!r} differs from "
                f"{other[:40]!r} {difference}. Spell them alike, or pass --task classification to "
                "keep them apart."
            )
