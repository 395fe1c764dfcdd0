"""The order in time of a column's cells."""

import re
from typing import Any

import numpy as np

from wideqnn._arrays import Floats, Ints
from wideqnn._data.cells import canonical, is_missing, listed
from wideqnn._errors import InputError

_THREE_FIELDS = re.compile(r"^(\d\d?[-./]\d\d?[-./](?:\d{4}|\d\d))(?!\d)(.*)")
_DATE_LAYOUTS = ("%m-%d-%Y", "%d-%m-%Y", "%m-%d-%y", "%d-%m-%y", "%y-%m-%d")
_REWRITE = "Write them as 2024-01-31, or drop the column."
_DOTTED_TIME = re.compile(r"(^| )([01]\d|2[0-3])\.([0-5]\d)\.([0-5]\d)$")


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
        if not in_order and not all(map(readings[0].equals, readings)):
            raise InputError(
                f"The dates of {name}, such as {listed(distinct[:1])}, can be read in several "
                f"orders of day, month and year. {_REWRITE}"
            )
        ranks = (in_order or readings)[0]
    return (ranks.ffill() if _is_in_order(ranks) else ranks).fillna(0).to_numpy(int)


def _is_in_order(ranks: Any) -> bool:
    known = ranks.dropna()
    return known.is_monotonic_increasing or known.is_monotonic_decreasing


def _readings(texts: list[str], name: str) -> list[Floats]:
    """The texts as numbers that rise with time: one array for each way to read them."""
    import pandas as pd

    cells = pd.Series([None if is_missing(text) else text for text in texts], dtype=object)
    numbers = pd.to_numeric(cells, errors="coerce")
    if numbers.count() == cells.count():
        return [numbers.to_numpy(float)]
    readings = []
    for unambiguous in _rewritings(cells, name):
        times = pd.to_datetime(unambiguous, format="mixed", errors="coerce", utc=True)
        if (is_wrong := times.isna() & cells.notna()).any():
            raise InputError(
                f"The rows cannot be ordered by {name}, which has {listed(cells[is_wrong])}. It "
                "needs numbers, dates or times. Correct it, or drop the column."
            )
        readings.append(times.rank(method="dense").to_numpy())
    return readings


def _rewritings(cells: Any, name: str) -> list[Any]:
    """The cells with each date such as 03/04/24 put as 2024-04-03, in every way that fits them all."""
    import pandas as pd

    def with_colons(texts: Any) -> Any:
        return texts.str.replace(_DOTTED_TIME, r"\1\2:\3:\4", regex=True)

    fields = cells.str.extract(_THREE_FIELDS)
    dates, rest = fields[0], fields[1]
    is_date = dates.notna()
    if not is_date.any():
        return [with_colons(cells)]
    are_times = cells.dropna().str.fullmatch(_DOTTED_TIME).all()
    rewritings = [with_colons(cells)] if are_times else []
    dates = dates[is_date].str.replace("[./]", "-", regex=True)
    for layout in _DATE_LAYOUTS:
        days = pd.to_datetime(dates, format=layout, errors="coerce")
        if days.notna().all():
            rewritings.append(with_colons(cells.mask(is_date, days.dt.strftime("%Y-%m-%d") + rest)))
    if not rewritings:
        raise InputError(
            f"No one order of day, month and year fits the dates of {name}. {_REWRITE}"
        )
    return rewritings
