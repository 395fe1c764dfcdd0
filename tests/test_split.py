"""Splitting rows by groups, by order and by copies."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wideqnn as wq
from wideqnn._data.dates import time_ranks
from wideqnn._data.duplicates import originals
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


@pytest.mark.parametrize("layout", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y %H:%M"])
def test_dates_in_text_are_ranked_by_time(layout):
    order = np.random.default_rng(0).permutation(100)
    texts = pd.date_range("2020-11-20", periods=100)[order].strftime(layout)
    assert (time_ranks(texts.tolist(), "order") == order + 1).all()


def test_dates_that_read_both_ways_need_rows_in_order():
    texts = ["01/02/2020", "02/02/2020", "01/03/2020", "02/03/2020"]
    assert time_ranks(texts, "order").tolist() == [1, 2, 3, 4]
    with pytest.raises(wq.InputError, match="day or the month first"):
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
