"""Workbooks: xlsx, xls and ods."""

import io
import re
import zipfile
from itertools import product
from typing import Any

from wideqnn._data.cells import canonical, listed
from wideqnn._data.files.grid import Row
from wideqnn._data.numbers import is_number
from wideqnn._errors import InputError

_ZIP = b"PK\x03\x04"
_COMPOUND_FILE = bytes.fromhex("d0cf11e0a1b11ae1")
_ODS_SHEET = re.compile(rb"<table:table\s")
_ODS_MERGE = re.compile(rb'table:number-(rows|columns)-spanned="(?!1")')

Corner = tuple[int, int]


def is_workbook(data: bytes) -> bool:
    """The content decides, as many programs name their delimited text .xls."""
    return data.startswith((_ZIP, _COMPOUND_FILE))


def sheet_rows(source: str, data: bytes, name: str | None) -> list[Row]:
    """The rows of the sheet with this name, or of the only one that can be the table."""
    import python_calamine as calamine

    ods_sheets = _ods_sheets(data)
    book = calamine.load_workbook(io.BytesIO(data))
    sheets = {
        own.name: book.get_sheet_by_name(own.name, load_merged_cells=not ods_sheets)
        for own in book.sheets_metadata
        if own.typ == calamine.SheetTypeEnum.WorkSheet
    }
    grids = {
        title: [
            [_cell(cell.value if isinstance(cell, calamine.CellError) else cell) for cell in row]
            for row in sheet.to_python(skip_empty_area=False, preserve_errors=True)
        ]
        for title, sheet in sheets.items()
    }
    name = _choose_sheet(source, grids, name)
    grid = grids[name]
    if not ods_sheets:
        _fill_merged(grid, sheets[name].merged_cell_ranges)
    elif _ODS_MERGE.search(ods_sheets[book.sheet_names.index(name)]):
        raise InputError(
            f"The sheet {name!r} of {source} has merged cells, which cannot be told from empty "
            "ones in an ods file. Save it as xlsx."
        )
    return [Row(line, cells) for line, cells in enumerate(grid, 1)]


def _cell(value: Any) -> Any:
    return canonical(value) if isinstance(value, str) else value


def _ods_sheets(data: bytes) -> list[bytes]:
    """Each sheet's XML if this is an ods file, whose merged cells calamine does not report."""
    if not data.startswith(_ZIP):
        return []
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if "content.xml" not in archive.namelist():
            return []
        return _ODS_SHEET.split(archive.read("content.xml"))[1:]


def _choose_sheet(source: str, grids: dict[str, list[list[Any]]], name: str | None) -> str:
    # A sheet with no number, such as a note, is not the table if another has some.
    candidates = [
        title
        for title, grid in grids.items()
        if any(is_number(str(cell)) for row in grid for cell in row)
    ] or [title for title, grid in grids.items() if grid]
    if (name is None and len(candidates) > 1) or (name is not None and name not in grids):
        raise InputError(
            f"{source} has the sheets {listed(candidates or grids, 20)}. Choose one with --sheet."
        )
    return name or next(iter(candidates or grids))


def _fill_merged(grid: list[list[Any]], ranges: list[tuple[Corner, Corner]]) -> None:
    """Give a merged cell's value to each cell of the table that it covers.

    A title stays one cell, as does a heading over several columns of the header.
    """
    if not ranges:
        return
    filled = [{column for column, cell in enumerate(row) if cell != ""} for row in grid]
    columns = set[int]().union(*filled)
    first_full_row = max(range(len(grid)), key=lambda row: len(filled[row]), default=0)
    for (top, left), (bottom, right) in ranges:
        if top >= len(grid) or left not in filled[top]:
            continue
        has_number = any(is_number(str(cell)) for cell in grid[top])
        is_heading = top <= first_full_row and not has_number
        rows = [row for row in range(top, min(bottom + 1, len(grid))) if filled[row] - {left}]
        covered = [left] if is_heading else columns.intersection(range(left, right + 1))
        for row, column in product(rows, covered):
            grid[row][column] = grid[top][left]
