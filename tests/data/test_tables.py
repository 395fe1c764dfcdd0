"""Tables as people save them."""

import csv
import gzip
import json

import numpy as np
import pandas as pd
import pytest

import wideqnn as wq
from wideqnn._cli.predict import print_predictions
from wideqnn._data.dataset import Layout, read_tables
from wideqnn.estimators import InfiniteWidthClassifier, InfiniteWidthRegressor

HEADER = ["größe", "b", "label"]
ROWS = [[1.5, -2000.25, "né"], [2.25, 3.0, "oui"], [0.125, 1234.5, "né"], [4.0, 1e-05, "oui"]]


def text(delimiter=",", header=HEADER, number=str, end="\n"):
    lines = [[number(a), number(b), label] for a, b, label in ROWS]
    return "".join(delimiter.join(cells) + end for cells in ([header] if header else []) + lines)


def read(tmp_path, content, test=None, **layout):
    path, other = tmp_path / "train.csv", tmp_path / "test.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    other.write_bytes(path.read_bytes() if test is None else test.encode())
    return read_tables(str(path), str(other), Layout(**layout))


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
    "header after #": "# Made in May\n# " + text(" "),
    "header after #, in spaces": "# a b label\n" + text(header=None),
    "comments": "# a, b, c\n" + text() + "# The end\n",
    "aligned columns": text(" ", number=lambda value: f"{value:>12}"),
    "tabs and spaces": text(" ", header=None).replace(" n", "\tn").replace(" o", " \to"),
    "doubled tabs": text("\t").replace("\t3.0", "\t\t3.0"),
    "total and footnote": text() + "Total,-762.75,\nSource: invented,,\n",
    "two files joined": text().replace("0.125", ",".join(HEADER) + "\n0.125"),
    "currency": text(number=lambda value: f"${value}".replace("$-", "-$")),
    "decomposed letters": text().replace("é", "e\u0301", 1),
    "arff": "@RELATION r\n@attribute 'a b' real\n@attribute b numeric % note\n"
    "@attribute label {né,'oui'}\n@data\n% first\n" + text(header=None).replace("oui", '"oui"'),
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
        (text().replace("3.0,oui", '3.0,"oui'), {}, "line 3: a quote opens here"),
        (text().replace(",oui", ',"oui'), {}, "line 3: a quote opens here"),
        (text().replace("3.0,oui", '3.0,"oui').replace("5,oui", '5,oui"'), {}, "line 3: a quote"),
        ("p\ty\n950\ta\n1.000\tb\n1.050\ta\n900\tb\n", {}, "'1.000'.* line 3.*--decimal"),
        ("a,y\n5%,0\n7%,1\n0.08,0\n9%,1\n", {}, "line 4.*'0.08' is not in %"),
        ("a,y\n1,1.1\n5,1.10\n3,1.2\n9,1.2\n", {}, "'1.10' differs from '1.1'.*--task"),
        ("label,class,a\n0,1,2.5\n", {}, r"may be column 1 \('label'\) or column 2"),
        (text(), {"keep": ["b"], "drop": ["2"]}, "Both --keep and --drop"),
        (
            "@relation r\n@attribute a real\n@attribute y {u,v}\n@data\n1,w",
            {},
            "line 5.*'w' is not among",
        ),
        (
            "@relation r\n@attribute a real\n@attribute y {u,v}\n@data\n1,u,{5}",
            {},
            "line 5.*weight",
        ),
        ("", {}, "empty"),
    ],
)
def test_a_doubtful_file_gets_a_message_with_its_place(tmp_path, content, options, message):
    with pytest.raises(wq.InputError, match=message):
        read(tmp_path, content, **options)


@pytest.mark.parametrize("kind", ["xlsx", "parquet", "npz"])
def test_other_formats(tmp_path, kind):
    frame, path = pd.DataFrame(ROWS, columns=HEADER, index=[7, 3, 9, 1]), tmp_path / f"table.{kind}"
    if kind == "xlsx":
        frame.to_excel(path, startrow=2, startcol=1)
    elif kind == "parquet":
        frame.to_parquet(path)
    else:
        np.savez(path, y=[row[2] for row in ROWS], X=[row[:2] for row in ROWS])
    train = read_tables(str(path), str(path), Layout())[0]
    assert (train.X.tolist(), train.y.tolist()) == (
        [row[:2] for row in ROWS],
        [row[2] for row in ROWS],
    )
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(wq.InputError, match="Cannot read"):
        read_tables(str(path), None, Layout())


def test_a_sheet_of_notes_is_passed_over(tmp_path):
    path = str(tmp_path / "book.xlsx")
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame({"Read me": ["Measured in May"]}).to_excel(
            writer, sheet_name="Notes", index=False
        )
        pd.DataFrame(ROWS, columns=HEADER).to_excel(writer, sheet_name="Data", index=False)
    assert read_tables(path, path, Layout())[0].X.tolist() == [row[:2] for row in ROWS]


def test_labels_stored_as_bytes_are_text(tmp_path):
    path = str(tmp_path / "table.parquet")
    pd.DataFrame([[*row[:2], row[2].encode()] for row in ROWS], columns=HEADER).to_parquet(path)
    assert read_tables(path, path, Layout())[0].y.tolist() == [row[2] for row in ROWS]


def test_a_workbook_with_several_sheets_asks_which(tmp_path):
    path = str(tmp_path / "book.xlsx")
    with pd.ExcelWriter(path) as writer:
        for name, rows in (("May", ROWS), ("June", [["oops", 2.0, "né"], *ROWS])):
            pd.DataFrame(rows, columns=HEADER).to_excel(writer, sheet_name=name, index=False)
    assert len(read_tables(path, path, Layout(sheet="May"))[0].y) == 4
    for layout, message in (
        (Layout(), "'May', 'June'. Choose"),
        (Layout(sheet="June"), "line 2, column 1.*oops"),
    ):
        with pytest.raises(wq.InputError, match=message):
            read_tables(path, path, layout)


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


RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.normal(size=(80, 3)).round(4), columns=list("abc"))
LABELS = np.where(FRAME["a"] > 0, "yes", "no")


def read_frame(tmp_path, frame, header=True, **layout):
    return read(tmp_path, frame.to_csv(index=False, header=header), **layout)


def test_an_identifier_is_left_out_unless_it_is_kept(tmp_path):
    frame = FRAME.assign(row_id=RNG.permutation(900)[:80], y=LABELS)
    train, _, notes = read_frame(tmp_path, frame)
    assert (list(train.frame), train.ignored) == (["a", "b", "c"], ["row_id"])
    assert "'row_id'" in notes[0]
    assert "row_id" in read_frame(tmp_path, frame, keep=["row_id"])[0].frame


@pytest.mark.parametrize(
    "numbers",
    [
        np.arange(80),
        np.arange(80) % 50,
        5000 - 10 * np.arange(80),
        RNG.permutation(100)[:80],
        RNG.integers(1, 99, 80).cumsum(),
    ],
    ids=["from zero", "started again", "falling", "shuffled", "with gaps"],
)
def test_any_other_running_number_stops_the_command(tmp_path, numbers):
    frame = FRAME.assign(shot=numbers, y=LABELS)
    with pytest.raises(wq.InputError, match=r"'shot'.*running number.*--drop 4.*--keep 4"):
        read_frame(tmp_path, frame)
    assert read_frame(tmp_path, frame, keep=["4"])[0].frame["shot"].tolist() == numbers.tolist()
    assert "shot" not in read_frame(tmp_path, frame, drop=["4"])[0].frame


@pytest.mark.parametrize(
    ("names", "target"),
    [
        ("Label a b c", "Label"),
        ("a b class_name c", "class_name"),
        ("y x1 x2 x3", "y"),
        ("x y z w", "w"),
        ("v1 v2 v3 v4", "v4"),
    ],
)
def test_a_column_named_like_a_target_is_the_target(tmp_path, names, target):
    frame = FRAME.assign(d=FRAME["a"] ** 2).set_axis(names.split(), axis=1)
    assert read_frame(tmp_path, frame)[0].target == target


def test_a_first_column_that_looks_more_like_the_target_stops_the_command(tmp_path):
    votes = pd.DataFrame(RNG.choice(list("yn?"), (80, 4)))
    for features in (FRAME, votes):
        with pytest.raises(wq.InputError, match="--target 1"):
            read_frame(tmp_path, pd.concat([pd.Series(LABELS), features], axis=1), header=False)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("price a b rooms", r"'price'.*'rooms'.*--target 1"),
        ("a SalePrice b rooms", r"'SalePrice'.*--target 2"),
        ("class a b survived", r"'class'.*'survived'"),
        ("X1 X2 Y1 Y2", r"'Y1'.*'Y2'.*--target 4.*--drop 3"),
        ("area height heating_load cooling_load", r"'heating_load'.*--drop 3"),
        ("a b target_before target", r"'target_before'.*--drop 3"),
    ],
)
def test_names_that_point_to_another_target_stop_the_command(tmp_path, names, message):
    frame = FRAME.assign(d=np.arange(80) % 5).set_axis(names.split(), axis=1)
    with pytest.raises(wq.InputError, match=message):
        read_frame(tmp_path, frame)
    assert read_frame(tmp_path, frame, target="4")[0].target == names.split()[-1]


def test_bits_followed_by_a_quantity_are_a_regression(tmp_path):
    frame = (FRAME > 0).astype(int).assign(energy=FRAME["a"])
    assert read_frame(tmp_path, frame, header=False)[0].task == "regression"


def test_many_whole_numbers_are_a_quantity_unless_they_look_like_codes(tmp_path):
    frame = pd.concat([FRAME] * 2)
    ages = RNG.normal(40, 9, 160).astype(int)
    assert read_frame(tmp_path, frame.assign(age=ages))[0].task == "regression"
    assert read_frame(tmp_path, frame.assign(label=np.arange(160) % 26))[0].task == "classification"
    with pytest.raises(wq.InputError, match="--task"):
        read_frame(tmp_path, frame.assign(letter=np.arange(160) % 26))


@pytest.mark.parametrize(
    "header", [[2017, 2018, 2019, 2020], [400.5, 412, 431, "kind"], [1, 2, 3, 4]]
)
def test_a_header_of_numbers_is_not_taken_for_a_row(tmp_path, header):
    content = FRAME.assign(y=FRAME["a"] > 0).astype(float).to_csv(index=False, header=header)
    with pytest.raises(wq.InputError, match=r"line 1.*--header or --no-header"):
        read(tmp_path, content)
    assert len(read(tmp_path, content, header=True)[0].y) == 80


def test_a_first_row_whose_words_recur_is_data(tmp_path):
    words = pd.DataFrame(RNG.choice(list("yn"), (20, 3)))
    assert len(read_frame(tmp_path, words, header=False)[0].y) == 20
    assert len(read_frame(tmp_path, words, header=["a", "b", "y"])[0].y) == 20


def test_missing_cells_stay_missing_and_rows_with_no_label_are_counted(tmp_path):
    content = "a\tb\ty\n1.5\t\tu\n?\tred\tv\nNA\tblue\tu\n4.5\tred\t\n5.5\tblue\tv\n6.5\tred\t?\n"
    train, _, notes = read(tmp_path, content)
    assert train.frame.isna().to_numpy().tolist() == [[0, 1], [1, 0], [1, 0], [0, 0]]
    assert "2 rows" in notes[0]


def test_a_quoted_cell_may_span_lines(tmp_path):
    notes = [f'Row {row},\nsaid "so"' for row in range(80)]
    train = read_frame(tmp_path, FRAME.assign(note=notes, y=LABELS))[0]
    assert (train.X.tolist(), train.ignored) == (FRAME.to_numpy().tolist(), ["note"])


def test_stray_words_are_an_error_that_names_five_places(tmp_path):
    column = FRAME["a"].astype(object).where(FRAME.index % 10 > 0, "tbd")
    with pytest.raises(
        wq.InputError, match=r"line 2,.*line 12,.*line 22,.*line 32,.*line 42 and 3 more"
    ):
        read_frame(tmp_path, FRAME.assign(a=column, y=LABELS))


@pytest.mark.parametrize("form", ["({})", "{} kg", "<{}"])
def test_numbers_with_marks_are_not_left_out_as_free_text(tmp_path, form):
    column = [form.format(-value) if value < 0.5 else value for value in FRAME["b"] - 3]
    with pytest.raises(wq.InputError, match=r"'b'.*not a finite number"):
        read_frame(tmp_path, FRAME.assign(b=column, y=LABELS))


@pytest.mark.parametrize("kind", ["xlsx", "parquet"])
def test_typed_cells_are_never_read_as_text(tmp_path, kind):
    frame = pd.DataFrame(
        {"a": [1.234, 2.345, 3.456, 950], "b": ["1,5"] * 4, "y": [True, False] * 2}
    )
    path = tmp_path / f"table.{kind}"
    getattr(frame, "to_excel" if kind == "xlsx" else "to_parquet")(path, index=False)
    for layout in (Layout(), Layout(decimal=",")):
        train = read_tables(str(path), str(path), layout)[0]
        assert train.X.tolist() == [[value, 1.5] for value in frame["a"]]
        assert train.y.dtype == bool


@pytest.mark.parametrize("name", ["table.json", "table.jsonl", "table.tsv.gz"])
def test_json_and_compressed_text(tmp_path, name):
    frame = FRAME.assign(y=LABELS)
    content = frame.to_json(orient="records", lines=name.endswith("l")).encode()
    if name.endswith("gz"):
        content = gzip.compress(frame.to_csv(sep="\t", index=False).encode())
    (path := tmp_path / name).write_bytes(content)
    train = read_tables(str(path), str(path), Layout())[0]
    assert (train.X.tolist(), train.y.tolist()) == (FRAME.to_numpy().tolist(), LABELS.tolist())


def test_sparse_arff_with_numerals_as_categories(tmp_path):
    header = "@relation r\n@attribute a real\n@attribute b {3,1,2}\n@attribute y {u,v}\n@data\n"
    train = read(tmp_path, header + "{0 1.5, 2 v}\n{1 2}\n{}\n{0 ?, 1 1, 2 'v'}\n")[0]
    assert train.frame["a"].fillna(9).tolist() == [1.5, 0, 0, 9]
    assert (train.frame["b"].tolist(), train.y.tolist()) == (list("3231"), list("vuuv"))


@pytest.fixture
def predict(tmp_path, capsys):
    """Trains on one table as the command does, and gives what it predicts for another."""

    def call(training, content, task=None, **layout):
        train = read(tmp_path, training, task=task)[0]
        family = InfiniteWidthRegressor if train.task == "regression" else InfiniteWidthClassifier
        model = family(qubits=32, layers=2, input_scale=0.3, keep=train.keep)
        model.fit(train.frame, train.y).table_places_ = train.places
        wq.save(model, tmp_path / "model")
        (tmp_path / "new.csv").write_text(content)
        print_predictions(
            tmp_path / "model", str(tmp_path / "new.csv"), Layout(**layout), True, "cpu"
        )
        printed = capsys.readouterr()
        return json.loads(printed.out)["prediction"], printed.err

    return call


@pytest.mark.parametrize(
    ("typed", "printed"),
    [
        (["00501", "02134"], ["00501", "02134"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["True", "False"], ["True", "False"]),
        (["+1", "-1"], ["+1", "-1"]),
        (["1", "-1"], [1, -1]),
        (["0.5", "1.5"], [0.5, 1.5]),
    ],
)
def test_labels_come_back_as_typed(predict, typed, printed):
    training = FRAME.assign(y=np.where(LABELS == "yes", *typed)).to_csv(index=False)
    labels = predict(training, "c,b,a\n0,0,1.5\n0,0,-1.5\n", task="classification")[0]
    assert json.dumps(labels) == json.dumps(printed)


@pytest.mark.parametrize("y", [LABELS, FRAME["a"] * 2], ids=["classes", "quantity"])
@pytest.mark.parametrize("header", [True, False])
def test_an_identifier_is_not_predicted_from(predict, y, header):
    training = FRAME.assign(y=y).to_csv(index=False, header=False)
    content = FRAME.rename_axis("id").to_csv(header=header)
    with pytest.raises(wq.InputError, match="--drop 1"):
        predict(training, content)
    assert predict(training, content, drop=["1"])[0] == predict(training, training)[0]


def test_predicting_says_what_it_filled_and_clipped(predict):
    training = FRAME.assign(colour=np.where(LABELS == "yes", "red", "blue"), y=LABELS)
    labels, said = predict(training.to_csv(index=False), "colour,a,b,c\nred,900,,0\npink,-2,0,0\n")
    assert labels == ["yes", "no"]
    for phrase in ("1 missing cell in column 'b'", "'pink'", "in column 'a'. The furthest was 900"):
        assert phrase in said


def random_table(rng):
    """A frame of random kinds of column, and its text in a random dialect."""
    rows = int(rng.choice([12, 25, 60]))
    words = [
        ["red", "dark blue", "green"],
        ["y", "n"],
        ["a,b", "c;d", "it's"],
        ["#1", "#2", "5 cm"],
    ]
    kinds = [
        lambda: rng.normal(0, 10.0 ** rng.integers(-2, 5), rows).round(rng.choice([1, 2, 6])),
        lambda: rng.integers(0, rng.choice([2, 5, 10**4]), rows),
        lambda: rng.permutation(np.resize(words[rng.integers(4)], rows)),
    ]
    frame = pd.DataFrame({f"x {k}": kinds[rng.integers(3)]() for k in range(rng.integers(1, 6))})
    delimiter = str(rng.choice([*",,;\t| "]))
    if rng.random() < 0.5:
        frame = frame.convert_dtypes().mask(rng.random(frame.shape) < 0.1)
    frame["kind"] = rng.permutation(
        np.resize([["u", "v"], [0, 1], ["not so", "so"]][rng.integers(3)], rows)
    )
    content = frame.to_csv(
        index=False,
        sep=delimiter,
        header=rng.random() < 0.5,
        decimal="," if delimiter in ";\t" and rng.random() < 0.5 else ".",
        na_rep=str(rng.choice(["?", "NA", "?" if delimiter == " " else ""])),
        quoting=int(rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
    )
    return frame, content


def is_read_back(tmp_path, seed):
    """Whether the table is read at all. If it is, every cell must be right."""
    frame, content = random_table(np.random.default_rng(seed))
    try:
        train = read(tmp_path, content, target=str(frame.shape[1]))[0]
    except wq.InputError:
        return False
    found = train.frame.assign(kind=train.y).astype(object).fillna("missing")
    assert found.to_numpy().tolist() == frame.astype(object).fillna("missing").to_numpy().tolist()
    return True


def test_random_tables_in_random_dialects(tmp_path):
    assert sum(is_read_back(tmp_path, seed) for seed in range(60)) >= 57


def test_a_short_file_of_known_categories_has_no_header(predict):
    words = pd.DataFrame(RNG.choice(list("yn"), (40, 2)))
    training = words.assign(y=words[0].map({"y": "in", "n": "out"})).to_csv(
        index=False, header=False
    )
    assert predict(training, "y,n\nn,y\n")[0] == ["in", "out"]


def test_one_column_with_decimal_commas_is_not_taken_for_two(predict):
    with pytest.raises(wq.InputError, match="decimal commas"):
        predict(FRAME[["a", "b"]].to_csv(index=False), "a\n1,5\n2,25\n")


def test_arrays_of_images_with_their_own_test_rows(tmp_path):
    images = RNG.normal(size=(14, 2, 3))
    y = np.arange(14.0) % 2
    np.savez(
        path := tmp_path / "data.npz",
        X_train=images[:9],
        y_train=y[:9],
        X_test=images[9:],
        y_test=y[9:],
    )
    train, test, _ = read_tables(str(path), None, Layout())
    assert (len(train.y), json.dumps(test.y.tolist())) == (9, "[1, 0, 1, 0, 1]")
    assert np.array_equal(test.X, images[9:].reshape(5, 6))
