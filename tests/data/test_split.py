"""Splitting rows by groups, by order and by copies."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_wine

import wideqnn as wq
from wideqnn._cli.app import main
from wideqnn._data.dates import time_ranks
from wideqnn._data.duplicates import originals
from wideqnn._data.holdout import hold_out, labelled_table
from wideqnn._data.preparation import prepare
from wideqnn._data.relations import Splitting
from wideqnn._data.split import Splitter


def relations_of(frame, keep=(), **splitting):
    y = np.arange(len(frame)) % 2
    return prepare(frame, y, keep=keep, splitting=Splitting(**splitting)).relations


def table(rows=120, **columns):
    return pd.DataFrame({**columns, "a": np.random.default_rng(0).normal(size=rows)})


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(2, 60), st.integers(2, 30), st.integers(2, 6), st.booleans(), st.integers(0, 99))
def test_no_split_parts_a_unit_or_trains_on_the_future(rows, most_units, count, is_ordered, seed):
    rng = np.random.default_rng(seed)
    units = rng.integers(most_units, size=rows)
    splitter = Splitter(units, units, "order") if is_ordered else Splitter(units, None, "groups")
    classes = rng.integers(3, size=rows)
    folds = splitter.folds(count, classes, seed)
    assert bool(folds) == (len(set(units)) > 1)
    assert all(len(fold.train) and len(fold.held) for fold in folds)
    for train, held in [*folds, splitter.test_split(classes, seed)]:
        assert len(train)
        assert not set(units[train]) & set(units[held])
        if is_ordered and len(held):
            assert units[train].max() < units[held].min()
    if folds and not is_ordered:
        assert len(folds) == min(count, len(set(units)))
        assert sorted(np.concatenate([fold.held for fold in folds])) == list(range(rows))


def test_folds_share_out_a_rare_class():
    classes = (np.arange(100) < 5).astype(int)
    folds = Splitter(np.arange(100)).folds(5, classes)
    assert [classes[fold.held].sum() for fold in folds] == [1] * 5


@pytest.mark.parametrize(
    ("bits", "distinct", "repeats", "are_copies"),
    [(10, 120, 4, True), (8, 100, 3, True), (10, 480, 1, False), (4, 400, 1, False)],
)
def test_rows_are_copies_unless_chance_repeats_them_as_often(bits, distinct, repeats, are_copies):
    X = np.tile(np.random.default_rng(0).integers(2, size=(distinct, bits)), (repeats, 1))
    assert (len(set(originals(X.astype(float)))) < len(X)) == are_copies


def test_a_few_categories_repeat_by_chance():
    cells = np.random.default_rng(0).choice(list("wxyz"), (300, 3))
    assert len(set(relations_of(pd.DataFrame(cells)).splitter.units)) == 300


@pytest.mark.parametrize("patients", [6, 40])
def test_a_repeated_identifier_groups_the_rows_and_is_no_feature(patients):
    frame = table(patient_id=np.arange(120) % patients)
    relations = relations_of(frame)
    assert (relations.splitter.kind, relations.grouped_by) == ("groups", ["patient_id"])
    assert len(set(relations.splitter.units)) == patients
    assert [column.is_used for column in relations.columns] == [False, True]
    assert relations_of(frame, shuffle=True).splitter.kind == "random"
    assert relations_of(frame, keep=["patient_id"]).splitter.kind == "random"


def test_identifiers_are_joined_unless_they_cut_across_each_other():
    rows = np.arange(120)
    nested = relations_of(table(visit_id=rows // 2, patient_id=rows // 12))
    assert len(set(nested.splitter.units)) == 10
    assert relations_of(table(user_id=rows // 6, item_id=rows % 6)).grouped_by == ["user_id"]


def test_arrays_follow_the_rows_that_have_labels():
    y = np.where(np.arange(120) < 20, np.nan, np.arange(120) % 2)
    prepared = prepare(table(), y, splitting=Splitting(groups=np.arange(120) // 10))
    assert len(set(prepared.relations.splitter.units)) == 10


@pytest.mark.parametrize(
    "layout", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%m/%d/%y", "%d-%b-%y"]
)
def test_dates_in_text_are_ranked_by_time(layout):
    order = np.random.default_rng(0).permutation(100)
    texts = pd.date_range("2020-11-20", periods=100)[order].strftime(layout)
    assert (time_ranks(texts.tolist(), "order") == order + 1).all()


@pytest.mark.parametrize(
    "layout",
    ["%d.%m.%y", "%d/%m/%y", "%y-%m-%d", "%d-%b-%y", "%Y.%m.%d", "%Y-%m", "%m/%Y", "%B %Y"],
)
@pytest.mark.parametrize("step", ["MS", "33D"])
def test_short_dates_and_months_order_the_rows(layout, step):
    texts = pd.date_range("2019-03-01", periods=40, freq=step).strftime(layout)
    relations = relations_of(table(40, sold=texts))
    assert relations.ordered_by == "sold"
    assert relations.splitter.times.tolist() == list(range(1, 41))


def test_times_of_day_may_be_written_with_dots():
    assert time_ranks(["18.00.00", "09.30.00", "09.05.45"], "order").tolist() == [3, 2, 1]
    texts = ["13/03/2004 18.00.00", "14/03/2004 09.00.00", "13/03/2004 09.00.00"]
    assert time_ranks(texts, "order").tolist() == [2, 3, 1]


def test_an_index_orders_and_groups_the_rows_as_a_column_does():
    days = pd.date_range("2020-01-01", periods=120)[::-1]
    for index in (days, days.strftime("%Y-%m-%d").rename("day")):
        assert relations_of(table().set_index(index)).splitter.times.tolist() == [
            *range(120, 0, -1)
        ]
    visits = table(patient_id=np.arange(120) // 6, site=np.arange(120) // 12)
    visits = visits.set_index(["patient_id", "site"])
    assert relations_of(visits).grouped_by == ["patient_id"]
    assert len(set(relations_of(visits, groups="site").splitter.units)) == 10
    assert relations_of(visits, shuffle=True).splitter.kind == "random"


def test_dates_that_read_both_ways_need_rows_in_order():
    texts = ["01/02/2020", "02/02/2020", "01/03/2020", "02/03/2020"]
    assert time_ranks(texts, "order").tolist() == [1, 2, 3, 4]
    with pytest.raises(wq.InputError, match="several orders of day, month and year"):
        time_ranks([texts[1], texts[3], texts[0], texts[2]], "order")


@pytest.mark.parametrize(
    ("splitting", "message"),
    [
        ({"groups": "speaker"}, "X has the columns"),
        ({"groups": [1, 2]}, "each of the 120 rows"),
        ({"order": ["soon"] * 120}, "cannot be ordered"),
        ({"order": "a", "shuffle": True}, "does not go with"),
    ],
)
def test_bad_arguments_name_their_cause(splitting, message):
    with pytest.raises(wq.InputError, match=message):
        relations_of(table(), **splitting)


def test_random_test_rows_are_a_seeded_quarter_of_each_class():
    rows, _ = labelled_table(*load_wine(return_X_y=True), Splitting(), ())
    (train, test), (again, _), (other, _) = (
        hold_out(rows, None, None, None, seed).pairs[0] for seed in (1, 1, 2)
    )
    assert np.array_equal(train.X, again.X)
    assert not np.array_equal(train.X, other.X)
    assert np.bincount(test.y).tolist() == [15, 18, 12]
    assert len(np.unique(np.vstack([train.X, test.X]), axis=0)) == 178


def assess(X, y, *test, **options):
    def ring(inputs):
        return wq.circuits.brickwork(max(inputs, 6), 3, inputs)

    adam = wq.Adam(0.1, 30)
    return wq.assess(
        ring, X, y, *test, optimizer=adam, input_scale=1.0, time_budget=0.01, **options
    )


def subjects():
    """Each subject has a place and a label of its own, so a model can only recognise them."""
    rng = np.random.default_rng(1)
    subject = np.arange(240) // 10
    X = rng.normal(size=(24, 2))[subject] + rng.normal(0, 0.01, (240, 2))
    return pd.DataFrame({"who": subject, "a": X[:, 0], "b": X[:, 1]}), subject % 2


def test_new_groups_are_tested_and_counted():
    frame, y = subjects()
    grouped = assess(frame, y, groups="who")
    mixed = assess(frame[["a", "b"]], y)
    assert (grouped.split, mixed.split) == ("groups", "random")
    assert grouped.baselines["forest"] < 0.85 < mixed.baselines["forest"]
    assert not grouped.beats_baseline
    assert grouped.standard_error > 2 * mixed.standard_error
    assert "60 test rows in 6 groups" in " ".join(str(grouped).split())
    assert assess(frame[["a", "b"]], y, groups=frame["who"]).score == grouped.score


def test_a_signal_within_groups_shows_with_few_of_them():
    X = np.random.default_rng(0).normal(size=(320, 2))
    assert assess(X, X[:, 0] > 0, groups=np.arange(320) % 16).beats_baseline


def test_a_circuit_for_all_the_categories_suits_rows_that_lack_one():
    frame = table(colour=["red", "green", "blue"] * 39 + ["pink"] * 3)
    rows, _ = labelled_table(frame, frame["a"] > 0, Splitting(order=np.arange(120)), ())
    train = hold_out(rows, None, None, None, 0).final
    circuit = wq.circuits.brickwork(5, 2, 5)
    assert prepare(train.X, train.y, circuit, splitting=train.relations).train.X.shape == (90, 5)


def test_dates_order_the_rows_however_they_are_sorted():
    rng = np.random.default_rng(0)
    walks = pd.DataFrame(np.cumsum(rng.normal(size=(200, 3)), axis=0), columns=["a", "b", "y"])
    walks.insert(0, "date", pd.date_range("2020-01-01", periods=200))
    mixed = walks.sample(frac=1, random_state=0)
    answer = assess(mixed.drop(columns="y"), mixed["y"])
    assert (answer.split, answer.beats_baseline) == ("order", False)
    errors = np.square(walks["y"][150:] - walks["y"][:150].mean())
    assert answer.baselines["mean"] == pytest.approx(
        1 - errors.mean() / walks["y"][150:].var(ddof=0)
    )


def test_a_class_that_only_the_latest_rows_have_counts_as_mistaken():
    y = np.r_[np.arange(70) % 2, [2] * 10]
    answer = assess(y[:, None] + np.linspace(0, 0.1, 80)[:, None], y, order=np.arange(80))
    assert answer.confusion.sum(axis=1).tolist() == [5, 5, 10]
    assert answer.score <= 0.5 == answer.baselines["linear"]


def test_a_row_number_may_not_give_sorted_classes_away():
    with pytest.raises(wq.InputError, match="'shot' is a running number"):
        assess(table(shot=np.arange(120)), np.arange(120) // 40)


def test_given_test_rows_that_are_training_rows_are_counted():
    X = np.random.default_rng(0).normal(size=(60, 2))
    answer = assess(X[:40], X[:40, 0], X[33:], X[33:, 0])
    assert (answer.split, answer.overlap_rows) == ("given", 7)
    assert "7 test rows are also those of a training row" in " ".join(str(answer).split())


@pytest.mark.parametrize(
    ("name", "options", "split", "features"),
    [
        ("subject_id", [], "groups", 2),
        ("subject_id", ["--shuffle"], "random", 3),
        ("who", ["--groups", "who", "--folds", "2"], "groups", 2),
        ("who", ["--order", "1", "--keep", "who"], "order", 3),
    ],
)
def test_the_commands_split_alike(name, options, split, features, tmp_path, monkeypatch, capsys):
    frame, y = subjects()
    frame.rename(columns={"who": name}).assign(label=y).to_csv(tmp_path / "a.csv", index=False)
    command = ["train", "a.csv", "--out", "model", "--json", "--qubits", "6", "--steps", "5"]
    command += ["--input-scale", "1", "--time-budget", "0.01", *options]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["wideqnn", *command])
    with pytest.raises(SystemExit):
        main()
    report = json.loads(capsys.readouterr().out)
    assert (report["split"], report["features"]) == (split, features)
    assert wq.load("model").n_features_in_ == features


@pytest.mark.parametrize("cells", ["measurements", "bits"])
def test_no_test_row_is_a_copy_of_a_training_row(cells):
    distinct = np.random.default_rng(0).normal(size=(120, 10))
    X = np.tile(distinct > 0 if cells == "bits" else distinct, (4, 1))
    rows, _ = labelled_table(X, np.arange(480) % 2, Splitting(), ())
    [(train, test)] = hold_out(rows, None, None, None, 0).pairs
    assert len(test.y) > 100
    assert not set(map(tuple, train.X)) & set(map(tuple, test.X))
