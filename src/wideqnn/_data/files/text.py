"""Text files: their encoding, their delimiter and their quotes."""

import csv
import io
import re
import unicodedata
from typing import Any

import chardet
import clevercsv

from wideqnn._data.files.grid import Row
from wideqnn._data.numbers import is_number
from wideqnn._errors import InputError

_DELIMITERS = [",", ";", "\t", "|", " "]
# A table has too few letters to tell other code pages apart.
_ENCODINGS = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1252".split()
_CONTROL_BYTES = re.compile(rb"[\0-\x08]")
_NOT_TEXT = "it holds bytes that are not text"
_SNIFFED_LINES = 40
_SNIFFED_CHARACTERS = 20_000


def decode(
    source: str, data: bytes, encoding: str | None, trained_encoding: str | None, notes: list[str]
) -> str:
    """The file's text, in Unicode's composed form and with one kind of line end.

    The encoding that was named for the training file takes the place of Windows-1252.
    """
    found = (
        encoding
        or chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]
    )
    if not encoding and found in (None, "Windows-1252") and (found := trained_encoding or found):
        notes.append(f"Read {source} as {found} text. If it is not, name its --encoding.")
    try:
        text = data.decode(found or "utf-8")
    except (UnicodeError, LookupError) as error:
        if isinstance(error, UnicodeError) and _CONTROL_BYTES.search(data):
            raise ValueError(_NOT_TEXT) from None
        raise InputError(f"Cannot read {source} as text: {error}. Name its --encoding.") from None
    if "\0" in text:
        raise ValueError(_NOT_TEXT)
    text = io.StringIO(text.removeprefix("\ufeff"), newline=None).read()
    return unicodedata.normalize("NFC", text)


def split_rows(source: str, text: str) -> tuple[list[Row], str]:
    """The rows, and the delimiter, of which " " stands for any run of white space."""
    lines = text.split("\n")
    delimiter = _find_delimiter(lines)
    if delimiter == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    quote = _find_quote(lines, delimiter)
    dialect: dict[str, Any] = {"delimiter": delimiter, "quotechar": quote, "skipinitialspace": True}
    reader = csv.reader((line + "\n" for line in lines), **dialect)
    rows = []
    start = 0
    try:
        for cells in reader:
            if reader.line_num > start + 1:
                _check_quotes(lines[start : reader.line_num], dialect, len(cells))
            rows.append(Row(start + 1, [cell.strip() for cell in cells]))
            start = reader.line_num
    except csv.Error:
        raise InputError(
            f"{source}, line {start + 1}: a quote opens here and is not closed, so the lines after "
            "it would be read as one cell. Close it or remove it."
        ) from None
    return (_without_doubled_tabs(rows) if delimiter == "\t" else rows), delimiter


def _find_delimiter(lines: list[str]) -> str:
    # The last lines are data, whatever stands at the top.
    filled = [line for line in lines[-10 * _SNIFFED_LINES :] if line.strip(" \t,;|")]
    filled = [line for line in filled if not line.startswith(("# ", "##"))] or filled
    if not filled:
        return ","
    count = min(max(_SNIFFED_CHARACTERS // len(filled[-1]), 3), _SNIFFED_LINES)
    sample = [re.sub(" +", " ", line.strip(" "))[:_SNIFFED_CHARACTERS] for line in filled[-count:]]
    delimiter = _detect(sample, _DELIMITERS)
    if delimiter == " " and len(set(map(len, csv.reader(sample, delimiter=" ")))) > 1:
        delimiter = _detect(sample, _DELIMITERS[:-1]) or " "  # The spaces may lie within cells.
    delimiter = delimiter or ","
    if delimiter == "," and _has_commas_in_numbers([lines[0], *sample]):
        return " "
    if delimiter == "\t" and 2 * sum(map(_has_numbers_between_tabs, sample)) > len(sample):
        return " "
    return delimiter


def _detect(lines: list[str], delimiters: list[str]) -> str:
    dialect = clevercsv.Detector().detect("\n".join(lines), delimiters=delimiters)
    return dialect.delimiter if dialect else ""


def _find_quote(lines: list[str], delimiter: str) -> str:
    """Single quotes count if most lines have a cell in them, and none has a double quote."""
    sample = [line for line in lines[-_SNIFFED_LINES:] if line]
    edge = re.escape(delimiter)
    quoted = re.compile(rf"(^|{edge}) ?'[^']*+'({edge}|$)")
    is_single = 2 * sum(quoted.search(line) is not None for line in sample) > len(sample)
    return "'" if is_single and not any('"' in line for line in sample) else '"'


def _has_commas_in_numbers(lines: list[str]) -> bool:
    """Whether spaces part the cells of lines such as 6,5 1,25, and commas stand only in numbers."""
    words = [word.strip('"') for line in lines for word in line.split()]
    if not all(is_number(word) and not word.endswith(",") for word in words if "," in word):
        return False
    between_commas = [cell.strip() for line in lines for cell in line.split(",")]
    has_commas = len(between_commas) > len(lines)
    return has_commas and sum(map(is_number, words)) > sum(map(is_number, between_commas))


def _has_numbers_between_tabs(line: str) -> bool:
    """Whether spaces part the numbers of a line that has tabs too."""
    return any(
        sum(map(is_number, cell.split())) > max(len(cell.split()) / 2, 1) and not is_number(cell)
        for cell in map(str.strip, line.split("\t"))
    )


def _check_quotes(lines: list[str], dialect: dict[str, Any], width: int) -> None:
    """A quoted cell may span lines, but not if the quote is never closed or the lines are rows."""
    next(csv.reader(lines, **dialect, strict=True))
    counts = {line.count(dialect["delimiter"]) for line in lines if line}
    if len(counts) == 1 and counts.pop() >= max(width - 1, 1):
        raise csv.Error


def _without_doubled_tabs(rows: list[Row]) -> list[Row]:
    """A row that is whole once doubled tabs count as one has no missing cell."""
    if len({len(row.cells) for row in rows if any(row.cells)}) <= 1:
        return rows
    whole = max(len(row.cells) - row.cells.count("") for row in rows)
    lengths = [len(row.cells) for row in rows if len(row.cells) - row.cells.count("") == whole]
    if len(set(lengths)) == 1 and lengths[0] > whole and len(lengths) < len(rows) / 2:
        return rows  # Even the fullest rows lack a cell.
    return [
        Row(line, filled if len(filled := [cell for cell in cells if cell]) == whole else cells)
        for line, cells in rows
    ]
