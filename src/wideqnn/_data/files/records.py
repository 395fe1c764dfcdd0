"""JSON, in each layout that pandas writes."""

import json
import re
from collections.abc import Collection
from typing import Any

import pandas as pd

from wideqnn._data.cells import canonical
from wideqnn._data.files.table import DataTable, typed_table
from wideqnn._errors import InputError


def read_json(source: str, text: str, expected_names: Collection[str]) -> DataTable:
    """`expected_names` are those of the training columns, if the file is to test or to predict."""
    if re.search(r"^\s*\{.*\}\s*\n\s*\{", text):
        content = [json.loads(line) for line in text.split("\n") if line.strip()]
    else:
        content = json.loads(text)
    categories: list[int] = []
    if not isinstance(content, dict):
        frame = pd.DataFrame(content)
    elif {"columns", "data"} <= content.keys():
        frame = pd.DataFrame(content["data"], columns=content["columns"])
    elif {"schema", "data"} <= content.keys():
        schema = content["schema"]
        fields = [
            own for own in schema["fields"] if own["name"] not in schema.get("primaryKey", ())
        ]
        frame = pd.DataFrame(content["data"], columns=[str(own["name"]) for own in fields])
        categories = [i for i, own in enumerate(fields) if "enum" in own.get("constraints", ())]
    elif content and all(isinstance(value, dict) for value in content.values()):
        frame = _oriented(source, pd.DataFrame(content, dtype=object), expected_names)
    else:
        is_one_record = not any(isinstance(value, list | dict) for value in content.values())
        frame = pd.DataFrame([content] if is_one_record else content)
    is_named = all(isinstance(name, str) for name in frame.columns)
    header = list(map(canonical, frame.columns)) if is_named else None
    columns = [column.to_numpy() for _, column in frame.items()]
    return typed_table(source, header, columns, has_nulls=True, categorical=frozenset(categories))


def _oriented(source: str, frame: Any, expected_names: Collection[str]) -> Any:
    """An object of objects may hold a column under each key, or a row."""
    layouts = [frame, frame.T]
    for is_plausible in (
        lambda own: (
            bool(expected_names) and set(expected_names) <= set(map(canonical, own.columns))
        ),
        _has_one_type_a_column,
        _has_numbered_rows,
    ):
        if len(plausible := list(filter(is_plausible, layouts))) == 1:
            return plausible[0].infer_objects()
    raise InputError(
        f"{source} is an object of objects, whose keys may name the columns or the rows. Write it "
        'as a list of records, as pandas does with orient="records".'
    )


def _has_one_type_a_column(frame: Any) -> bool:
    return all(
        len({isinstance(cell, str) for cell in column.dropna()}) < 2 for _, column in frame.items()
    )


def _has_numbered_rows(frame: Any) -> bool:
    """Columns may be numbered too, as years are, but then they are seldom more than the rows."""
    are_counted = frame.index.tolist() == list(map(str, range(len(frame))))
    if len(frame) <= frame.shape[1]:
        return are_counted and not all(map(str.isdecimal, frame.columns))
    return all(map(str.isdecimal, frame.index))
