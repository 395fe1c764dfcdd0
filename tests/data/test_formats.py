"""Formats that have types and layouts of their own."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy.io import savemat
from scipy.sparse import csc_array

import wideqnn as wq
from tests.helpers.folders import SAMPLES
from wideqnn._data.dataset import Layout, read_tables
from wideqnn._data.preparation import prepare

HEADER = ["site", "a", "b", "label"]
ROWS = [
    ["north", 1.5, 1.5, "u"],
    ["north", 2.5, 0.5, "v"],
    ["south", 3.5, 7, "u"],
    ["south", 0.5, 2, "v"],
]
FRAME = pd.DataFrame(ROWS, columns=HEADER)


def read(path, **layout):
    return read_tables(str(path), str(path), Layout(**layout))[0]


def rows_of(path, **layout):
    data = read(path, **layout)
    return data.frame.assign(label=data.y).to_numpy().tolist()


def test_merged_cells_are_not_missing(tmp_path):
    book = openpyxl.Workbook()
    for row in [["Results"], HEADER, *ROWS]:
        book.active.append(row)
    for cells in ("A1:D1", "A3:A4", "A5:A6", "B3:C3"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "merged.xlsx")
    assert rows_of(tmp_path / "merged.xlsx") == rows_of(SAMPLES / "merged.xls") == ROWS
    assert rows_of(SAMPLES / "sheets.ods", sheet="Plain") == ROWS
    with pytest.raises(wq.InputError, match="merged cells"):
        read(SAMPLES / "sheets.ods", sheet="Merged")


def test_text_that_is_named_xls_is_text(tmp_path):
    FRAME.to_csv(tmp_path / "export.xls", sep="\t", index=False)
    assert rows_of(tmp_path / "export.xls") == ROWS


@pytest.mark.parametrize("encoding", [None, "utf-8"])
def test_a_binary_file_is_not_asked_for_its_encoding(tmp_path, encoding):
    (tmp_path / "table.sav").write_bytes(np.random.default_rng(0).bytes(2000))
    with pytest.raises(wq.InputError, match="not text") as caught:
        read(tmp_path / "table.sav", encoding=encoding)
    assert "--encoding" not in str(caught.value)


X = FRAME[["a", "b"]].to_numpy()
LABELS = FRAME["label"].to_numpy(object)


@pytest.mark.parametrize(
    "variables",
    [
        {"X": X, "y": LABELS[:, None]},
        {"X": csc_array(X), "Y": LABELS.astype(str)},
        {"gnd": LABELS, "fea": X},
        {"X": X, "labels": LABELS},
    ],
)
def test_matlab_files(tmp_path, variables):
    savemat(tmp_path / "table.mat", variables)
    assert rows_of(tmp_path / "table.mat") == [row[1:] for row in ROWS]


def test_a_matlab_struct_is_refused(tmp_path):
    savemat(tmp_path / "table.mat", {"data": {"X": X}})
    with pytest.raises(wq.InputError, match="struct"):
        read(tmp_path / "table.mat")


@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "table", "values"])
@pytest.mark.parametrize("index", [range(4), list("pqrs")])
def test_each_layout_of_json(tmp_path, orient, index):
    FRAME.set_axis(index).to_json(tmp_path / "table.json", orient=orient, indent=1)
    assert rows_of(tmp_path / "table.json") == ROWS


def test_json_that_may_be_transposed_stops_the_command(tmp_path):
    FRAME[["a", "b"]].set_axis(list("pqrs")).to_json(tmp_path / "table.json")
    with pytest.raises(wq.InputError, match="columns or the rows"):
        read(tmp_path / "table.json")


@pytest.mark.parametrize("first", ["1", "1 2:0.5", "# made in May\n1 qid:3 1:0.5"])
def test_libsvm_whose_first_row_is_short(tmp_path, first):
    (tmp_path / "table").write_text(f"{first}\n-1 1:2.5 2:1\n1 1:3\n-1 2:4\n")
    assert rows_of(tmp_path / "table")[1:] == [[2.5, 1, -1], [3, 0, 1], [0, 4, -1]]


@pytest.mark.parametrize(
    ("values", "line"),
    [
        ("{north south}", "{},{},{},{}"),
        ("{north,south} % was {east}", "'{}' {}, {}\t'{}' % it's a row"),
        ("{'north', 'south'}", "{{0 {}, 1 {} 2 {}, 3 {}}} % a row"),
    ],
)
def test_wekas_syntax(tmp_path, values, line):
    head = f"@relation r\n@attribute site {values}\n@attribute a real\n@attribute b real\n"
    body = "\n".join(line.format(*row) for row in ROWS)
    (tmp_path / "table.arff").write_text(head + "@attribute label {u,v}\n@data\n" + body)
    assert rows_of(tmp_path / "table.arff") == ROWS


@pytest.mark.parametrize("suffix", ["json", "parquet", "arff"])
def test_a_format_with_its_own_missing_cells_keeps_na(tmp_path, suffix):
    words = ["NA", "Europe", "Asia"] * 2
    frame = pd.DataFrame({"region": [*words, None, "NA"], "label": [*words, "NA", None]})
    path = tmp_path / f"table.{suffix}"
    if suffix == "arff":
        head = "".join(f"@attribute {name} {{NA,Europe,Asia}}\n" for name in frame)
        body = frame.to_csv(index=False, header=False, na_rep="?")
        path.write_text(f"@relation r\n{head}@data\n{body}")
    else:
        getattr(frame, f"to_{suffix}")(path)
    data = read(path)
    prepared = prepare(data.frame, data.y)
    assert prepared.target.labels.tolist() == ["Asia", "Europe", "NA"]
    assert prepared.features.columns[0].categories == ["Asia", "Europe", "NA"]
    assert len(prepared.train.y) == 7
