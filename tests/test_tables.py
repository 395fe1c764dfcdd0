"""Tables as people save them."""

import numpy as np
import pandas as pd
import pytest

import wideqnn as wq
from wideqnn._data.dataset import Layout, load

HEADER = ["größe", "b", "label"]
ROWS = [[1.5, -2000.25, "né"], [2.25, 3.0, "oui"], [0.125, 1234.5, "né"], [4.0, 1e-05, "oui"]]


def text(delimiter=",", header=HEADER, number=str, end="\n"):
    lines = [[number(a), number(b), label] for a, b, label in ROWS]
    return "".join(delimiter.join(cells) + end for cells in ([header] if header else []) + lines)


def read(tmp_path, content, test=None, **layout):
    path, other = tmp_path / "train.csv", tmp_path / "test.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    other.write_bytes(path.read_bytes() if test is None else test.encode())
    return load(str(path), str(other), Layout(**layout), seed=0)


FORMS = {
    "plain": text(),
    "no header": text(header=None),
    "windows": text(end="\r\n").encode("utf-8-sig"),
    "utf-16 tabs": text("\t").encode("utf-16"),
    "western": text().encode("cp1252"),
    "spaces": text(" "),
    "padded": text(", "),
    "decimal commas": text(";", number=lambda value: str(value).replace(".", ",")),
    "quoted thousands": text(number=lambda value: f'"{value:,}"'),
    "title and blank rows": "Results of May,,\n\n" + text(end="\n,,\n"),
    "trailing delimiter": text(end=",\n"),
    "row index": "".join(
        f"{'' if row == 0 else row},{line}\n" for row, line in enumerate(text().split())
    ),
    "numbered header": text(header=["0", "1", "2"]),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_rows(tmp_path, form):
    train = read(tmp_path, FORMS[form])[0]
    assert train.X.tolist() == [row[:2] for row in ROWS]
    assert train.y.tolist() == [row[2] for row in ROWS]
    assert train.task == "classification"


def test_test_columns_are_matched_by_name(tmp_path):
    test = read(tmp_path, text(), test="label,b,größe\noui,7.5,8.5\n")[1]
    assert test.X.tolist() == [[8.5, 7.5]]


def test_a_target_by_name_or_number_and_dropped_columns(tmp_path):
    for target in ("b", "2"):
        train = read(tmp_path, text(), target=target, drop=["label"])[0]
        assert (list(train.frame), train.task) == (["größe"], "regression")
        assert train.y.tolist() == [row[1] for row in ROWS]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (
            text().replace("3.0", "n.d."),
            {},
            r"line 3, column 2 \('b'\): 'n.d.' is not a finite number",
        ),
        (text().replace("3.0", "inf"), {}, "line 3, column 2.*'inf'"),
        (text(header=None).replace("1.5", "oops"), {}, "line 1, column 1: 'oops'"),
        (text().replace("3.0,", ""), {}, "line 3: it has 2 cells where most lines have 3"),
        (text().replace("oui", "né"), {}, "only one class"),
        (text().replace("oui", "NÉ"), {}, "only in case"),
        (text(), {"target": "y"}, "no column 'y'. Its columns are 'größe', 'b', 'label'"),
        (text(), {"test": "größe,label\n1.5,oui\n"}, "no column 'b'"),
        (text(), {"test": text().replace("oui", "si")}, "'si' does not occur"),
        ("a;y\n1,234;0\n2,345;1\n3,456;0\n4,567;1\n", {}, "decimals or thousands"),
        ("a;b;y\n1,5;2.5;0\n2,5;3.5;1\n", {}, "decimal marks differ"),
        ("0,1,2\n1,1,0\n2,0,1\n3,1,1\n", {}, "--header or --no-header"),
        ("a,y\n1,0.5\n2,??\n3,0.7\n4,0.1\n", {}, r"line 3, column 2.*'\?\?'"),
        ("a,y\n", {}, "no rows"),
        ("", {}, "empty"),
    ],
)
def test_a_doubtful_file_gets_a_message_with_its_place(tmp_path, content, options, message):
    with pytest.raises(wq.InputError, match=message):
        read(tmp_path, content, **options)


def test_the_split_is_seeded_and_keeps_each_class():
    (train, test, _), (again, _, _), (other, _, _) = (
        load("wine", None, Layout(), seed) for seed in (1, 1, 2)
    )
    assert np.array_equal(train.X, again.X)
    assert not np.array_equal(train.X, other.X)
    assert np.bincount(test.y.astype(int)).tolist() == [15, 18, 12]
    assert len(np.unique(np.vstack([train.X, test.X]), axis=0)) == 178


@pytest.mark.parametrize("kind", ["xlsx", "parquet", "npz"])
def test_other_formats(tmp_path, kind):
    frame, path = pd.DataFrame(ROWS, columns=HEADER, index=[7, 3, 9, 1]), tmp_path / f"table.{kind}"
    if kind == "xlsx":
        frame.to_excel(path, startrow=2, startcol=1)
    elif kind == "parquet":
        frame.to_parquet(path)
    else:
        np.savez(path, y=[row[2] for row in ROWS], X=[row[:2] for row in ROWS])
    train = load(str(path), str(path), Layout(), seed=0)[0]
    assert (train.X.tolist(), train.y.tolist()) == (
        [row[:2] for row in ROWS],
        [row[2] for row in ROWS],
    )
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(wq.InputError, match="Cannot read"):
        load(str(path), None, Layout(), seed=0)


def test_a_sheet_of_notes_is_passed_over(tmp_path):
    path = str(tmp_path / "book.xlsx")
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame({"Read me": ["Measured in May"]}).to_excel(
            writer, sheet_name="Notes", index=False
        )
        pd.DataFrame(ROWS, columns=HEADER).to_excel(writer, sheet_name="Data", index=False)
    assert load(path, path, Layout(), seed=0)[0].X.tolist() == [row[:2] for row in ROWS]


def test_labels_stored_as_bytes_are_text(tmp_path):
    path = str(tmp_path / "table.parquet")
    pd.DataFrame([[*row[:2], row[2].encode()] for row in ROWS], columns=HEADER).to_parquet(path)
    assert load(path, path, Layout(), seed=0)[0].y.tolist() == [row[2] for row in ROWS]


def test_a_workbook_with_several_sheets_asks_which(tmp_path):
    path = str(tmp_path / "book.xlsx")
    with pd.ExcelWriter(path) as writer:
        for name, rows in (("May", ROWS), ("June", [["oops", 2.0, "né"], *ROWS])):
            pd.DataFrame(rows, columns=HEADER).to_excel(writer, sheet_name=name, index=False)
    assert len(load(path, path, Layout(sheet="May"), seed=0)[0].y) == 4
    for layout, message in (
        (Layout(), "'May', 'June'. Choose"),
        (Layout(sheet="June"), "line 2, column 1.*oops"),
    ):
        with pytest.raises(wq.InputError, match=message):
            load(path, path, layout, seed=0)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Höhe", "cp1252"), ("µm", "cp1252"), ("вес", "cp1251"), ("高度", "gbk")],
)
def test_a_lone_word_in_a_code_page(tmp_path, name, encoding):
    content = f"{name},y\n" + "".join(f"{row / 7},{row % 2}\n" for row in range(200))
    train, _, notes = read(tmp_path, content.encode(encoding), encoding=encoding)
    assert (list(train.frame), notes) == ([name], [])
    train, _, notes = read(tmp_path, content.encode(encoding))
    assert (list(train.frame) == [name]) == (encoding == "cp1252")
    assert "--encoding" in notes[0]
    with pytest.raises(wq.InputError, match="--encoding"):
        read(tmp_path, content.encode(encoding), encoding="utf-8")
