"""The order in time of a column's cells."""

import re
from typing import Any

import numpy as np

from wideqnn._arrays import Floats, Ints
from wideqnn._data.cells import canonical, is_missing, listed
from wideqnn._errors import InputError

_YEAR_LAST = re.compile(r"^(\d\d?)[-./](\d\d?)[-./](\d{4})")
_DOTTED_TIME = re.compile(r"(^| )(\d\d)\.(\d\d)\.(\d\d)$")
_MONTHS = 12


def time_ranks(cells: Any, name: str) -> Ints:
    """Each cell's rank in time. The cells are numbers, dates or times, perhaps written as text.

    A missing cell shares the time of the row above if the rows are in order, and else comes first.
    """
    import pandas as pd

    series = pd.Series(cells).reset_index(drop=True)
    held = pd.api.types.infer_dtype(series)
    is_text = held.startswith(("string", "bytes", "mixed", "categorical"))
    if getattr(series.dtype, "ordered", False) or not is_text:
        ranks = series.rank(method="dense")
    else:
        codes, distinct = pd.factorize(series)
        readings = [
            pd.Series(np.append(times, np.nan)[codes]).rank(method="dense")
            for times in _readings(list(map(canonical, distinct)), name)
        ]
        in_order = list(filter(_is_in_order, readings))
        if not in_order and not readings[0].equals(readings[-1]):
            raise InputError(
                f"The dates of {name}, such as {listed(distinct[:1])}, may give the day or the "
                "month first. Write them as 2024-01-31, or drop the column."
            )
        ranks = (in_order or readings)[0]
    return (ranks.ffill() if _is_in_order(ranks) else ranks).fillna(0).to_numpy(int)


def _is_in_order(ranks: Any) -> bool:
    known = ranks.dropna()
    return known.is_monotonic_increasing or known.is_monotonic_decreasing


def _readings(texts: list[str], name: str) -> list[Floats]:
    """The texts as numbers that rise with time: one array, or two if day and month may be swapped."""
    import pandas as pd

    cells = pd.Series([None if is_missing(text) else text for text in texts], dtype=object)
    numbers = pd.to_numeric(cells, errors="coerce")
    if numbers.count() == cells.count():
        return [numbers.to_numpy(float)]
    cells = cells.str.replace(_DOTTED_TIME, r"\1\2:\3:\4", regex=True)
    fields = cells.str.extract(_YEAR_LAST).astype(float)
    layouts = [
        layout
        for month, layout in enumerate((r"\3-\1-\2", r"\3-\2-\1"))
        if not (fields[month] > _MONTHS).any()
    ]
    if not layouts:
        raise InputError(
            f"Some dates of {name} give the day first, and some the month. Write them as "
            "2024-01-31, or drop the column."
        )
    readings = []
    for layout in layouts:
        year_first = cells.str.replace(_YEAR_LAST, layout, regex=True)
        times = pd.to_datetime(year_first, format="mixed", errors="coerce", utc=True)
        if (is_wrong := times.isna() & cells.notna()).any():
            raise InputError(
                f"The rows cannot be ordered by {name}, which has {listed(cells[is_wrong])}. It "
                "needs numbers, dates or times. Correct it, or drop the column."
            )
        readings.append(times.rank(method="dense").to_numpy())
    return readings
