"""What a column's cells hold: numbers, categories or free text, and which cells are missing."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._data.numbers import is_number

MOST_PLACES = 5  # An error names up to this many cells.
_MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "<null>"})
_FEWEST_RUNNING = 10  # Fewer numbers than this may run by chance.
_FEWEST_SORTED = 20
_FEW_CODES = 12
_RECURRING_SHARE = 0.03
_NEAR_NUMBER = re.compile(
    r"[-+(<>~≈]?\d+[.,]\d+\s*\D{0,6}|[(<>~≈]\d+\)?|\d+ \D{1,4}|-?\d+%|[$€£][\d,.]+"
)
_TIME = r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?|\d\d\.\d\d\.\d\d"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_YEAR = r"(19|20)\d\d"
_DAYS = (
    r"\d{4}[-/]\d\d[-/]\d\d",
    rf"{_YEAR}[-./]\d\d?[-./]\d\d?",
    r"\d\d?[-./]\d\d?[-./]\d{4}",
    r"[0-3]?\d/[0-3]?\d/\d\d",
    r"[0-3]\d[-.][0-3]\d[-.]\d\d",
    rf"(\d\d?[- ]{_MONTH}[- ]|{_MONTH} \d\d?,? )(\d\d)?\d\d",
)
_MONTHS = (rf"{_YEAR}[-/](0[1-9]|1[0-2])", rf"((0?[1-9]|1[0-2])/|{_MONTH}[- ]){_YEAR}")
_DATE = re.compile("|".join([*(rf"{day}([ T].*)?" for day in _DAYS), *_MONTHS, _TIME]))
_IDENTIFIER_WORDS = frozenset({"id", "uid", "uuid", "guid", "identifier", "idx"})
_JOINED_ID = re.compile(
    r"(?!.*(ac|lip|flu|liqu|val|sol|gr|hum|br|rap|cov|pa|ro|lo)id$)[a-z]{2,}id"
)  # As "objid", not "acid".
_ENTITY = (
    "row|record|sample|case|subject|patient|participant|respondent|serial|instance|obs|observation|"
    "customer|client|user|passenger|student|employee|order|invoice|account|item|entry|line|sl|sr"
)
_COUNTER = "id|index|key|no|nr|num|number|code|codenumber|#"
_IDENTIFIER_NAMES = re.compile(
    rf"({_ENTITY})?({_COUNTER})|{_ENTITY}|sno|rownames?|unnamed[0-9]+|(index)?level0"
)


class Declared(str):
    """Text from a format that has its own way to mark missing cells, so that NA is a value."""

    __slots__ = ()


def as_declared(cell: Any) -> Any:
    """The cell, which can no longer be taken for a mark of a missing value unless it is blank."""
    is_mark = isinstance(cell, str) and cell.strip() and is_missing(canonical(cell))
    return Declared(canonical(cell)) if is_mark else cell


def is_missing(text: str) -> bool:
    """Whether a cell is empty or holds a usual mark for a missing value, such as ? or NA."""
    is_sodium = text == "Na"
    return text.casefold() in _MISSING and not is_sodium and not isinstance(text, Declared)


def missing_marks(texts: Iterable[str]) -> set[str]:
    """Those of a column's categories or labels that stand for a missing one.

    A word such as "null" is a value beside a single other one, and so is "NA" beside "EU" and "AS".
    """
    others = set(texts)
    marks = set(filter(is_missing, others))
    others -= marks
    if len(others) == 1:
        return {mark for mark in marks if not mark.isalpha()}
    are_codes = all(len(text) == 2 and text.isalpha() and text.isupper() for text in others)
    return marks - {"NA"} if others and are_codes else marks


def canonical(cell: Any) -> str:
    """The text by which cells are compared, so that two ways to encode "café" are one."""
    if isinstance(cell, Declared):
        return cell
    if isinstance(cell, bytes):
        cell = cell.decode(errors="replace")
    if isinstance(cell, float | np.floating) and cell.is_integer():
        cell = int(cell)  # pandas turns whole numbers into floats when one is missing.
    return unicodedata.normalize("NFC", str(cell)).strip()


def loose_spelling(text: str) -> str:
    """What stays of a word if its case, its spaces, its letters' width or a last period differ."""
    spaced = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return spaced.removesuffix(".")


def case_twins(texts: Iterable[str]) -> tuple[str, str] | None:
    """The first two texts that differ only in case or the like, if there are any."""
    spellings: dict[str, str] = {}
    for text in texts:
        if (first := spellings.setdefault(loose_spelling(text), text)) != text:
            return first, text
    return None


def holds_numbers(cells: Iterable[str]) -> bool:
    """Whether cells, of which none is missing, are meant as numbers, even if a few are words.

    A few codes among which a word recurs, such as 2, 4 and "more", are categories. Numbers among
    many different words, such as ticket codes, are text.
    """
    counts = Counter(cells)
    words = [count for cell, count in counts.items() if not is_number(cell)]
    if not words:
        return True
    if len(counts) <= _FEW_CODES and max(words) >= max(_RECURRING_SHARE * counts.total(), 3):
        return False
    # Cells such as (1.5), <0.1 and 2.5 kg are numbers to be corrected, not text to be left out.
    if len(counts) > _FEW_CODES and 2 * sum(map(bool, map(_NEAR_NUMBER.fullmatch, counts))) > len(
        counts
    ):
        return True
    numbers = len(counts) - len(words)
    if len(words) <= MOST_PLACES:
        return numbers > len(words) or 2 * sum(words) < counts.total()
    return numbers >= 9 * len(words) or 10 * sum(words) < counts.total()


def is_date(text: str) -> bool:
    """Whether a cell is a date, a month of a year or a time of day, in figures or with an English month."""
    return _DATE.fullmatch(text) is not None


def is_free_text(distinct: int, filled: int) -> bool:
    """Whether so few of a text column's cells recur that they cannot be categories."""
    return distinct > max(filled / 2, 10) or distinct == filled > 2


def words_of(name: str) -> list[str]:
    """The words of a name such as "PassengerId" or "class_label", in lower case."""
    return re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def is_named_like_identifier(name: str) -> bool:
    """Whether a name is one such as "id", "PassengerId" or "Serial No.", but not "Mach number"."""
    words = words_of(name)
    return bool(words) and (
        not _IDENTIFIER_WORDS.isdisjoint([words[0], words[-1]])
        or _JOINED_ID.fullmatch(words[-1]) is not None
        or _IDENTIFIER_NAMES.fullmatch("".join(words)) is not None
    )


def is_running(values: Floats, fewest: int = _FEWEST_RUNNING) -> bool:
    """Whether numbers count the rows: whole, different, and close together or in order."""
    values = values[~np.isnan(values)]
    if len(values) < fewest or (values[:fewest] % 1).any() or (values % 1).any():
        return False
    steps = np.diff(values)
    gaps = np.diff(np.sort(values))
    if not gaps.all():  # The count may start again where two files were joined, or a row repeat.
        return bool(np.mean(steps == 1) > 0.8 and np.mean(gaps > 0) > 0.4)
    is_sorted = len(values) >= _FEWEST_SORTED and ((steps > 0).all() or (steps < 0).all())
    is_dense = len(values) >= _FEWEST_SORTED and gaps.mean() <= 2
    return bool(is_sorted or is_dense or (gaps == gaps[0]).all())


def counted(count: int, noun: str) -> str:
    """Such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[object], most: int = MOST_PLACES) -> str:
    """The first few names, quoted, and how many more there are."""
    shown = [repr(name[:40] if isinstance(name, str) else name) for name in names]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest
