"""`wideqnn predict` gives row for row what the library gives for the same values, or stops.

For a long sweep, run `python -m tests.cli.test_predict MODELS`.
"""

import csv
import io
import json
import sys
import tempfile
import warnings
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import wideqnn as wq
from wideqnn._cli.app import app

SMALL = "--model infinite --qubits 8 --layers 2 --input-scale 0.5".split()


def command(*arguments):
    printed = io.StringIO()
    with redirect_stdout(printed), redirect_stderr(io.StringIO()), warnings.catch_warnings():
        app(list(map(str, arguments)), standalone_mode=False)
    return printed.getvalue()


def choice(*values):
    return lambda rng, rows: rng.permutation(np.resize(np.array(values, object), max(rows, 6)))[
        :rows
    ]


COLUMNS = {
    "count": lambda rng, rows: rng.integers(0, 9, rows),
    "distance": lambda rng, rows: rng.integers(300, 9000, rows),
    "mass": lambda rng, rows: rng.normal(2, 3, rows).round(3),
    "income": lambda rng, rows: rng.uniform(1, 3000, rows).round(rng.choice([1, 3])),
    "share": lambda rng, rows: rng.integers(1, 99, rows) / 100,
    "member": choice(True, False),
    "colour": choice("red", "dark blue", "grün"),
    "region": choice("NA", "EU", "AS"),
    "doors": choice("2", "4", "more"),
    "grade": choice("#1", "Total", "a;b", "c,d"),
}
TARGETS = [
    choice("wet", "dry"),
    choice(0, 1),
    choice("007", "+", "山田\u3000太郎", "a\u00a0b"),
    lambda rng, rows: rng.normal(size=rows).round(2),
]


@dataclass
class Style:
    suffix: str
    delimiter: str
    decimal: str
    groups_thousands: bool
    has_percent_signs: bool
    has_header: bool
    missing: str
    quoting: int
    encoding: str
    has_title: bool
    has_index: bool
    orient: str


def pick(rng, *values):
    return values[rng.integers(len(values))]


def random_style(rng):
    return Style(
        suffix=pick(rng, *["csv"] * 6, "xlsx", "json", "parquet"),
        delimiter=pick(rng, ",", ",", ";", "\t", "|", " "),
        decimal=pick(rng, ".", ","),
        groups_thousands=rng.random() < 0.5,
        has_percent_signs=rng.random() < 0.25,
        has_header=rng.random() < 0.7,
        missing=pick(rng, "", "", "?", "NaN"),
        quoting=pick(rng, csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL),
        encoding=pick(rng, "utf-8", "utf-8", "utf-8-sig", "utf-16"),
        has_title=rng.random() < 0.25,
        has_index=rng.random() < 0.25,
        orient=pick(rng, "records", "columns", "index", "split", "table"),
    )


def cell_text(value, name, style):
    if pd.isna(value):
        return style.missing or "?" * (style.delimiter == " ")
    if isinstance(value, str | bool):
        return str(value)
    if name == "share" and style.has_percent_signs:
        return f"{round(100 * value)}%"
    text = f"{value:,}" if style.groups_thousands else str(value)
    return text.translate(str.maketrans(".,", ",.")) if style.decimal == "," else text


def write(frame, style, stem):
    path = stem.with_suffix(f".{style.suffix}")
    has_index = style.has_index and style.has_header
    if style.suffix == "xlsx":
        # A sheet ends at its last value, so it cannot hold a last row or column that has none.
        ends_empty = frame.iloc[-1].isna().all() or frame.iloc[:, -1].isna().all()
        missing = "?" if ends_empty else ""
        frame.to_excel(path, index=has_index, header=style.has_header, na_rep=missing)
    elif style.suffix == "json":
        frame.to_json(path, orient=style.orient)
    elif style.suffix == "parquet":
        frame.to_parquet(path, index=has_index)
    else:
        texts = pd.DataFrame(
            {name: [cell_text(cell, name, style) for cell in frame[name]] for name in frame}
        )
        content = texts.to_csv(
            sep=style.delimiter, index=has_index, header=style.has_header, quoting=style.quoting
        )
        title = "Measurements\n\n" * (style.has_title and style.has_header and frame.shape[1] > 1)
        path.write_text(title + content, style.encoding)
    return path


def random_rows(rng, names, target, rows, missing_share):
    frame = pd.DataFrame({name: COLUMNS[name](rng, rows) for name in names}, dtype=object)
    frame = frame.mask(rng.random(frame.shape) < missing_share, None)
    return frame.assign(label=target(rng, rows))


def check_one_model(rng, folder, tally):
    names = rng.permutation(list(COLUMNS))[: rng.integers(1, 5)].tolist()
    target = pick(rng, *TARGETS)
    order = pick(rng, [*names, "label"], [*names, "label"], ["label", *names])
    style = random_style(rng)
    path = write(random_rows(rng, names, target, 32, 0.03)[order], style, folder / "training")
    is_named = style.has_header or style.suffix in ("json", "parquet")
    options = ["--target", "label" if is_named else order.index("label") + 1]
    options += ["--decimal", style.decimal, "--test", path, "--out", folder / "model", *SMALL]
    try:
        command("train", path, *options)
    except wq.InputError:
        tally["training stopped"] += 1
        return
    model = wq.load(folder / "model")
    labels = names if is_named else [order.index(name) + 1 for name in names]
    for _ in range(8):
        rows = random_rows(rng, names, target, pick(rng, 1, 3, 3, 12), pick(rng, 0, 0, 0.4))
        later = pick(rng, style, random_style(rng))
        columns = pick(rng, names, order)
        if is_named and later.has_header:
            columns = rng.permutation(columns).tolist()
        path = write(rows[columns], later, folder / "new")
        try:
            printed = list(csv.reader(io.StringIO(command("predict", folder / "model", path))))[1:]
        except wq.InputError:
            tally["stopped"] += 1
            continue
        values = rows[names].infer_objects().set_axis(labels, axis=1)
        if "member" in names:
            values[labels[names.index("member")]] = rows["member"].astype(float)
        with warnings.catch_warnings(action="ignore", category=wq.DataWarning):
            if hasattr(model, "classes_"):
                assert [row[0] for row in printed] == list(map(str, model.predict(values)))
                expected = model.predict_proba(values).max(axis=1)
            else:
                expected = model.predict(values)
        np.testing.assert_allclose([float(row[-1]) for row in printed], expected, atol=1e-9)
        tally["equal"] += 1


def sweep(seeds):
    tally = Counter()
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            check_one_model(np.random.default_rng(seed), Path(folder), tally)
    return tally


def test_the_command_predicts_as_the_library_does_or_stops():
    tally = Counter()

    @settings(max_examples=12, phases=[Phase.generate])  # A smaller seed is no simpler a table.
    @given(st.integers(0, 499))
    def check(seed):
        tally.update(sweep([seed]))

    check()
    assert tally["equal"] > tally["stopped"] + 20


@pytest.fixture
def trained(tmp_path):
    """Trains on a file's text, and gives a function from another's to the predicted labels."""

    def train(content, *options, encoding="utf-8"):
        (tmp_path / "training.txt").write_text(content, encoding)
        command("train", tmp_path / "training.txt", "--out", tmp_path / "model", *SMALL, *options)

        def predict(content, *options):
            (tmp_path / "new.txt").write_text(content, encoding)
            printed = command("predict", tmp_path / "model", tmp_path / "new.txt", *options)
            return [row[0] for row in csv.reader(io.StringIO(printed))][1:]

        return predict

    return train


def table(high, low, labels=("far", "near"), header="km\tage\tlabel\n"):
    """The first column decides the class. Its cells fill `high` or `low` with a digit."""
    cells = [(high, low)[row % 2].format(row % 7) for row in range(40)]
    return header + "".join(
        f"{cell}\t{row % 3}\t{labels[row % 2]}\n" for row, cell in enumerate(cells)
    )


def test_the_decimal_mark_is_that_of_training_unless_the_file_shows_another(trained):
    predict = trained(table("8.{}00", "3{}0"), "--decimal", ",")
    assert predict("km\tage\n8.200\t1\n7.950\t2\n") == ["far", "far"]
    assert predict("km,age\n8200.0,1\n8.200,1\n") == ["far", "near"]
    with pytest.raises(wq.InputError, match="--decimal"):
        predict("km\tage\n8,200\t1\n")
    with pytest.raises(wq.InputError, match="--decimal"):
        trained(table("8.{}00", "3.{}00"))


def test_a_test_file_has_the_decimal_mark_of_training_too(trained, tmp_path):
    (tmp_path / "test.txt").write_text(table("8.{}00", "1.{}00"))
    (tmp_path / "training.txt").write_text(table("8.{}00", "1.{}00").replace("\t2\t", "\t2,5\t"))
    files = [tmp_path / "training.txt", "--test", tmp_path / "test.txt"]
    printed = command("train", *files, "--out", tmp_path / "model", "--json", *SMALL)
    assert json.loads(printed)["test_accuracy"] == 1


@pytest.mark.parametrize(
    ("high", "low", "other"),
    [("8{}%", "1{}%", "85"), ("8{}", "1{}", "85%"), ("$8{}", "$1{}", "€85")],
)
def test_another_unit_stops_the_command(trained, high, low, other):
    predict = trained(table(high, low))
    assert predict(f"km\tage\n{high.format(5)}\t1\n") == ["far"]
    with pytest.raises(wq.InputError, match=r"line 2.*as the training file's column was"):
        predict(f"km\tage\n{other}\t1\n")


def test_the_encoding_is_that_of_training(trained):
    predict = trained(table("юг", "север"), "--encoding", "cp1251", encoding="cp1251")
    assert predict("km\tage\nюг\t1\nсевер\t1\n") == ["far", "near"]


def test_a_category_may_be_respelled_in_a_later_file_but_not_within_one(trained):
    predict = trained(table("2", "no road"))
    assert predict("km,age\n2.0,1\nNO\u00a0ROAD,1\n") == ["far", "near"]
    with pytest.raises(wq.InputError, match=r"line 2.*'NORTH' differs from 'north'.*--keep 1"):
        trained(table("north", "south").replace("north", "NORTH", 3))
    with pytest.raises(wq.InputError, match=r"'far\.'"):
        trained(table("north", "south").replace("far", "far.", 1))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("north,1\n,\nsouth,1\n", "line 2 may be a gap"),
        ("north,1\nsouth,1\nnorth,2\neast,\n", "line 4 may be a remark"),
        ("east,NA\nsouth,1\nnorth,2\n", "--header or --no-header"),
        (",1,far\n,2,far\n", "empty column"),
    ],
)
def test_no_row_or_column_is_skipped_in_silence(trained, content, message):
    predict = trained(table("north", "south", header=""), "--target", 3)
    with pytest.raises(wq.InputError, match=message):
        predict(content)
    assert predict("north,\nsouth,1\nsouth,2\n") == ["far", "near", "near"]


@pytest.mark.parametrize(
    "labels", [("نم\u200cدار", "山田\u3000太郎"), ("+", "-"), ("a\u00a0b", "c")]
)
def test_labels_are_printed_as_typed(trained, labels):
    assert trained(table("8{}", "1{}", labels))("km,age\n85,1\n15,1\n") == list(labels)


def test_an_identifier_is_not_taken_for_a_feature_when_the_target_is_absent(trained):
    predict = trained(
        "id\tkm\ty\n" + "".join(f"{row}\t{row % 7}\t{row % 7 / 3}\n" for row in range(40))
    )
    with pytest.raises(wq.InputError, match="--drop"):
        predict("41\t5\n")
    assert predict("41\t5\n", "--drop", 1) == predict("km\n5\n")


def test_columns_are_not_shifted_by_row_names_or_decimal_commas(trained):
    predict = trained(table("north", "south", header=""), "--target", 3)
    assert predict(",zone,age\n0,north,1\n1,south,1\n") == ["far", "near"]
    predict = trained("y\tkm\n" + "".join(f"{row % 7 / 3}\t{row % 7}\n" for row in range(40)))
    assert predict(",km\n0,6\n") == predict("km\n6\n")
    assert predict("km y\n6 -1,14\n3 -0,17\n") == predict("km\n6\n3\n")


if __name__ == "__main__":
    print(sweep(range(int(sys.argv[1]))))
