"""One column of a data frame: what it holds, and its cells as numbers."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._data.cells import (
    MOST_PLACES,
    canonical,
    holds_numbers,
    is_date,
    is_free_text,
    is_missing,
    is_named_like_identifier,
    loose_spelling,
    missing_marks,
)
from wideqnn._data.numbers import parse
from wideqnn._errors import InputError

Kind = Literal["number", "category", "identifier", "text", "date", "empty"]
WHY_LEFT_OUT = {
    "identifier": "it is an identifier",
    "text": "it holds free text",
    "date": "it holds dates or times",
    "empty": "it is empty",
}
MOST_CATEGORIES = 32
_DISTINCT_SHARE = 0.9  # An identifier repeats where a row was entered twice.
_FRACTION = re.compile(r"-?[0-9]*[.,][0-9]*[1-9][0-9]*(e-[0-9]+)?")


@dataclass(frozen=True)
class Column:
    """How a column is read. `name` is its label in the training frame, or None for an array."""

    name: str | int | None
    kind: Kind = "number"
    categories: list[str] = field(default_factory=list)
    matches_spellings: bool = True  # Whether a new cell "RED" is the category "red", and "2.0" "2".

    @classmethod
    def fit(cls, name: str | int, series: Any, keep: bool) -> "Column":
        """Find what a pandas Series holds. With `keep`, it is no identifier and no free text."""
        import pandas as pd

        held = pd.api.types.infer_dtype(series, skipna=True)
        if held.startswith(("date", "time", "period")):
            return cls(name, "date")
        if held == "complex":
            raise InputError(
                f"The column {name!r} is complex. Give real and imaginary parts apart."
            )
        may_identify = not keep and is_named_like_identifier(str(name))
        if not _is_numeric(series):
            filled = [text for text in _texts(series) if not is_missing(text)]
            if may_identify and _are_identifiers(filled):
                return cls(name, "identifier")
            if held == "categorical" or not holds_numbers(filled):
                return cls._of_words(name, series, keep)
        values = _numbers(name, series)
        values = values[~np.isnan(values)]
        if not len(values):
            return cls(name, "empty")
        if may_identify and _are_identifiers(list(map(canonical, values.tolist()))):
            return cls(name, "identifier")
        return cls(name)

    @classmethod
    def _of_words(cls, name: str | int | None, series: Any, keep: bool) -> "Column":
        cells = _texts(series)
        # The type "category" lists its values, so none of them marks a missing cell.
        marks = {""} if series.dtype == "category" else missing_marks(cells)
        texts = [str(text) for text in cells if text not in marks]
        if not texts:
            return cls(name, "empty")
        categories, counts = np.unique(np.array(texts, object), return_counts=True)
        if set(map(is_date, set(categories) - missing_marks(categories))) == {True}:
            return cls(name, "date")
        if not keep and is_free_text(len(categories), len(texts)):
            return cls(name, "text")
        commonest = np.sort(np.argsort(-counts, kind="stable")[:MOST_CATEGORIES])
        return cls(name, "category", categories[commonest].tolist())

    def for_share(self, series: Any) -> "Column":
        """The same kind of column, with only the categories or numbers that these rows have."""
        if self.kind == "category":
            return self._of_words(self.name, series, keep=True)
        is_empty = self.kind == "number" and np.isnan(self.read(series)).all()
        return Column(self.name, "empty") if is_empty else self

    @property
    def is_used(self) -> bool:
        return self.kind not in WHY_LEFT_OUT

    @property
    def input_names(self) -> list[str | int | None]:
        """A name for each input that the column gives. Two categories need only one input."""
        if len(self.categories) > 2:
            return [f"{self.name}={category}" for category in self.categories]
        return [self.name] if self.is_used else []

    def read(self, series: Any) -> Floats:
        """The inputs, (n, inputs), with NaN for a missing cell or an unknown category."""
        if self.kind == "number":
            return _numbers(self.name, series)[:, None]
        indices = self._indices(_texts(series))[:, None]
        indicators = np.where(indices < 0, np.nan, indices == np.arange(len(self.categories)))
        return indicators[:, -len(self.input_names) :]

    def unknown_categories(self, series: Any) -> Array:
        """The cells that are not missing, and yet are none of the column's categories."""
        texts = _texts(series)
        unknown = texts[self._indices(texts) < 0]
        return np.array([text for text in unknown if not is_missing(text)], object)

    def _indices(self, texts: Array) -> Ints:
        """Each cell's index in `categories`, or −1."""
        index_of = {category: index for index, category in enumerate(self.categories)}
        if self.matches_spellings:
            meanings = list(map(_meaning, self.categories))
            counts = Counter(meanings)
            for text in set(texts) - set(index_of):
                if not is_missing(text) and counts[_meaning(text)] == 1:
                    index_of[text] = meanings.index(_meaning(text))
        return np.array([index_of.get(text, -1) for text in texts], int)


def _meaning(text: str) -> str | float:
    """What stays of a category when a spreadsheet or pandas writes it again: TRUE, 2.0 or 1,5."""
    values = {value for mark in ".," if not np.isnan(value := parse(text, mark))}
    return values.pop() if len(values) == 1 else loose_spelling(text)


def _is_numeric(series: Any) -> bool:
    return series.dtype.kind in "biuf"


def _are_identifiers(texts: list[str]) -> bool:
    """Whether cells are nearly all different, or too varied for categories, and no fractions."""
    distinct = set(texts)
    is_varied = len(distinct) >= min(_DISTINCT_SHARE * len(texts), MOST_CATEGORIES + 1)
    return len(distinct) > 1 and is_varied and not any(map(_FRACTION.fullmatch, distinct))


def _texts(series: Any) -> Array:
    """Each cell's canonical text, which is empty if pandas takes the cell for missing."""
    import pandas as pd

    try:
        codes, distinct = pd.factorize(series)
    except TypeError:  # A cell holds a list or the like, which cannot be hashed.
        raise InputError(
            f"The column {series.name!r} holds lists or other collections. Give each number a "
            "column of its own."
        ) from None
    return np.array([*map(canonical, distinct), ""], object)[codes]  # A missing cell's code is −1.


def _numbers(name: str | int | None, series: Any) -> Floats:
    """The cells as numbers, with NaN for those that are missing."""
    if _is_numeric(series):
        values = series.to_numpy(np.float64, na_value=np.nan)
        is_wrong = np.isinf(values)
    else:
        texts = _texts(series)
        # A comma may mark decimals or thousands, and only the frame's reader can tell which.
        values = np.array([np.nan if "," in text else parse(text, ".") for text in texts], float)
        is_wrong = ~np.isfinite(values)
        is_wrong[is_wrong] = [not is_missing(text) for text in texts[is_wrong]]
    if is_wrong.any():
        wrong = series[is_wrong][:MOST_PLACES]
        places = ", ".join(f"{str(cell)[:40]!r} in row {row!r}" for row, cell in wrong.items())
        raise InputError(
            f"The column {name!r} must hold finite numbers, but has {places}. Correct it, or if "
            'its cells are categories, give it the type "category".'
        )
    return values
