"""One column of a data frame: what it holds, and its cells as numbers."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from wideqnn._arrays import Array, Floats
from wideqnn._data.cells import (
    MOST_PLACES,
    canonical,
    holds_numbers,
    is_date,
    is_free_text,
    is_missing,
    is_named_like_identifier,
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
            texts = [text for text in _texts(series) if text]
            if may_identify and _are_identifiers(texts):
                return cls(name, "identifier")
            if held == "categorical" or not holds_numbers(texts):
                return cls._of_words(name, texts, keep)
        values = _numbers(name, series)
        values = values[~np.isnan(values)]
        if not len(values):
            return cls(name, "empty")
        if may_identify and _are_identifiers(list(map(canonical, values.tolist()))):
            return cls(name, "identifier")
        return cls(name)

    @classmethod
    def _of_words(cls, name: str | int, texts: list[str], keep: bool) -> "Column":
        if not texts:
            return cls(name, "empty")
        categories, counts = np.unique(np.array(texts, object), return_counts=True)
        if all(map(is_date, categories)):
            return cls(name, "date")
        if not keep and is_free_text(len(categories), len(texts)):
            return cls(name, "text")
        commonest = np.sort(np.argsort(-counts, kind="stable")[:MOST_CATEGORIES])
        return cls(name, "category", categories[commonest].tolist())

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
        from sklearn.preprocessing import OneHotEncoder

        if not len(series):
            return np.empty((0, len(self.input_names)))
        encoder = OneHotEncoder(
            categories=[self.categories], handle_unknown="ignore", sparse_output=False
        )
        indicators = encoder.fit_transform(_texts(series)[:, None])
        indicators[~indicators.any(axis=1)] = np.nan
        return indicators[:, -len(self.input_names) :]

    def unknown_categories(self, series: Any) -> Array:
        """The cells that are not missing, and yet are none of the column's categories."""
        known = {"", *self.categories}
        return np.array([text for text in _texts(series) if text not in known], object)


def _is_numeric(series: Any) -> bool:
    return series.dtype.kind in "biuf"


def _are_identifiers(texts: list[str]) -> bool:
    """Whether cells are nearly all different, or too varied for categories, and no fractions."""
    distinct = set(texts)
    is_varied = len(distinct) >= min(_DISTINCT_SHARE * len(texts), MOST_CATEGORIES + 1)
    return len(distinct) > 1 and is_varied and not any(map(_FRACTION.fullmatch, distinct))


def _texts(series: Any) -> Array:
    """Each cell's canonical text, which is empty if the cell is missing."""
    import pandas as pd

    try:
        codes, distinct = pd.factorize(series)
    except TypeError:  # A cell holds a list or the like, which cannot be hashed.
        raise InputError(
            f"The column {series.name!r} holds lists or other collections. Give each number a "
            "column of its own."
        ) from None
    texts = ["" if is_missing(text) else text for text in map(canonical, distinct)]
    return np.array([*texts, ""], object)[codes]  # A missing cell's code is −1.


def _numbers(name: str | int | None, series: Any) -> Floats:
    """The cells as numbers, with NaN for those that are missing."""
    if _is_numeric(series):
        values = series.to_numpy(np.float64, na_value=np.nan)
        is_wrong = np.isinf(values)
    else:
        texts = _texts(series)
        # A comma may mark decimals or thousands, and only the frame's reader can tell which.
        values = np.array([np.nan if "," in text else parse(text, ".") for text in texts], float)
        is_wrong = ~np.isfinite(values) & (texts != "")
    if is_wrong.any():
        wrong = series[is_wrong][:MOST_PLACES]
        places = ", ".join(f"{str(cell)[:40]!r} in row {row!r}" for row, cell in wrong.items())
        raise InputError(
            f"The column {name!r} must hold finite numbers, but has {places}. Correct it, or if "
            'its cells are categories, give it the type "category".'
        )
    return values
