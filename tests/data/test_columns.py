"""The categories and labels of a data frame."""

import numpy as np
import pandas as pd
import pytest
import sklearn

import wideqnn as wq
from tests.helpers.folders import SAMPLES
from wideqnn._data.features import Features
from wideqnn._data.preparation import prepare
from wideqnn.estimators import InfiniteWidthClassifier

X = np.random.default_rng(0).normal(size=(24, 2))


@pytest.mark.parametrize(
    ("cells", "dtype", "categories"),
    [
        (["NA", "Europe", "Asia", None], "category", ["Asia", "Europe", "NA"]),
        (["NA", "Europe", "Asia", "?"], object, ["Asia", "Europe"]),
        (["NA", "EU", "AS", "?"], object, ["AS", "EU", "NA"]),
    ],
)
def test_where_na_is_a_value(cells, dtype, categories):
    column = pd.Series(cells * 6, dtype=dtype)
    frame = column.to_frame("region")
    features = Features.fit(frame)
    assert features.columns[0].categories == categories
    assert np.isnan(features.read(frame)[:, 0]).tolist() == (~column.isin(categories)).tolist()
    assert prepare(pd.DataFrame(X), column).target.labels.tolist() == categories


@pytest.mark.parametrize("form", ["%d %b %Y", "%d-%b-%Y", "%B %d, %Y"])
def test_dates_may_name_their_months(form):
    days = pd.date_range("2024-01-20", periods=24).strftime(form)
    assert Features.fit(pd.DataFrame({"day": days, "a": X[:, 0]})).columns[0].kind == "date"


def test_categories_are_coded_whatever_scikit_learn_is_set_to_give():
    frame = pd.DataFrame({"colour": ["red", "blue", "green", None] * 6})
    expected = Features.fit(frame)(frame)
    with sklearn.config_context(transform_output="pandas"):
        assert np.array_equal(Features.fit(frame)(frame), expected)


def test_labels_that_differ_in_white_space_are_different_classes():
    y = np.array([" b", "a", "a ", "b"] * 6)
    model = InfiniteWidthClassifier(qubits=8, layers=2, input_scale=0.5).fit(X, y)
    assert model.classes_.tolist() == np.unique(y).tolist()
    assert model.score(X, y) == np.mean(model.predict(X) == y)


def test_a_file_of_version_two_matches_categories_only_as_they_were_spelled():
    stored = wq.load(SAMPLES / "kinds-2.wqnn")
    rows = pd.DataFrame({"a": 0.1, "colour": ["G", "?", "g"]})
    respelled, missing, known = stored["objects"]["coded"].features_(rows)
    assert respelled.tolist() == missing.tolist() != known.tolist()
