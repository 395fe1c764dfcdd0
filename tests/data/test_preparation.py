"""The preparation of a data set, and the calibration of probabilities."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import wideqnn as wq
from tests.helpers.reference import assert_close
from wideqnn._data.cells import is_named_like_identifier
from wideqnn._data.features import Features
from wideqnn._data.preparation import prepare
from wideqnn._estimators.calibration import Calibration
from wideqnn.estimators import (
    InfiniteWidthClassifier,
    InfiniteWidthRegressor,
    MixtureClassifier,
    QNNClassifier,
)

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 2))
SMALL = {"qubits": 32, "layers": 2, "input_scale": 0.4}
FRAME = pd.DataFrame(
    {
        "PassengerId": RNG.permutation(120),
        "name": [f"Family{row}, Ms." for row in range(120)],
        "sex": RNG.choice(["f", "m"], 120),
        "port": RNG.choice(["C", "Q", "S"], 120),
        "age": np.where(np.arange(120) % 9, X[:, 0], np.nan),
        "fare": [f"{value:.3f}" if row % 11 else "?" for row, value in enumerate(X[:, 1])],
        "seen": pd.date_range("2020-01-01", periods=120),
    }
)


@pytest.mark.parametrize(
    "column",
    [
        X[:, 0],
        np.exp(X[:, 0]),
        np.where(X[:, 0] > 1.3, np.abs(X[:, 1]), 0),
        np.arange(120) == 7,
        np.tile([0, 1, 10], 40),
    ],
    ids=["normal", "long tail", "mostly zero", "rare flag", "three levels"],
)
def test_without_outliers_it_is_scikit_learns_standardising(column):
    rows = column[:, None].astype(float)
    assert_close(Features.fit(rows)(rows), StandardScaler().fit_transform(rows))


@settings(max_examples=30, derandomize=True)
@given(
    st.lists(st.floats(30, 1e300) | st.floats(-1e300, -30), min_size=1, max_size=3),
    st.integers(20, 120),
)
def test_a_few_wild_cells_leave_the_others_their_spread(wild, rows):
    column = np.r_[X[:rows, 0], wild][:, None]
    inputs = Features.fit(column)(column)[:, 0]
    assert 0.4 < inputs[:rows].std() <= 1.001
    assert (np.abs(inputs[rows:]) < 6).all()
    assert (np.diff(inputs[np.unique(column, return_index=True)[1]]) > 0).all()


def test_outliers_stay_distinct_and_python_tells_of_values_that_are_moved(tmp_path):
    dose = RNG.permutation(np.repeat([0.0, 1, 2, 3, 5, 10, 50, 100, 500], 12))[:, None]
    with pytest.warns(wq.DataWarning, match="Drew in 36 cells"):
        model = InfiniteWidthClassifier(qubits=32).fit(dose, dose[:, 0] >= 100)
    wq.save(model, tmp_path / "model")
    assert wq.load(tmp_path / "model").predict([[50], [100], [500]]).tolist() == [False, True, True]
    with pytest.warns(wq.DataWarning, match="far outside the training range.*9000"):
        model.predict([[9000.0]])


@pytest.mark.parametrize("ordinary", [X[:, 0], np.arange(120.0) % 2])
def test_a_code_for_missing_is_one_outlier_however_often_it_occurs(ordinary):
    column = np.r_[ordinary, [-9999] * 30][:, None]
    assert Features.fit(column)(column)[:120].std() > 0.4


@pytest.mark.parametrize("family", [InfiniteWidthClassifier, QNNClassifier])
def test_beyond_the_training_range_predictions_stay_those_of_its_edge(family):
    model = family(**SMALL).fit(X[:, :1], X[:, 0] > 0)
    far = model.predict_proba(np.arange(3.0, 40)[:, None])
    assert_close(far, np.tile(model.predict_proba([[X[:, 0].max()]]), (37, 1)))
    assert far[0, 1] > 0.9


def test_without_rescaling_the_circuit_gets_the_numbers_as_they_are():
    circuit = wq.Circuit(32, 1, 32)
    circuit.ry(circuit.weights + circuit.inputs[0], range(32))
    angles = RNG.uniform(0, 2 * np.pi, (40, 1))
    model = InfiniteWidthRegressor(circuit, rescale=False).fit(angles, np.sin(angles[:, 0]))
    assert_close(np.sort(model.forecast_.X, axis=0), np.sort(angles, axis=0))
    assert_close(model.predict(angles + 2 * np.pi), model.predict(angles), 1e-7)
    assert model.score(angles, np.sin(angles[:, 0])) > 0.95


def test_a_frame_is_coded_as_scikit_learn_would_from_the_training_rows():
    train, test = FRAME[:80], FRAME[80:]
    features = Features.fit(train, rescale=False)
    reference = make_column_transformer(
        (OneHotEncoder(drop="if_binary", sparse_output=False), ["sex", "port"]),
        (SimpleImputer(strategy="median"), ["age", "fare"]),
    )
    numeric = FRAME.assign(fare=pd.to_numeric(FRAME["fare"], errors="coerce"))
    assert_close(features(test), make_pipeline(reference).fit(numeric[:80]).transform(numeric[80:]))
    assert features.input_names == ["sex", "port=C", "port=Q", "port=S", "age", "fare"]
    assert features.ignored_columns == ["PassengerId", "name", "seen"]
    assert_close(features(test[features.used_columns[::-1]]), features(test))
    assert_close(features(test.convert_dtypes()), features(test))
    assert_close(features(test.to_numpy()), features(test))


def test_an_estimator_takes_a_frame_and_says_what_it_did():
    y = FRAME["sex"].map({"f": "caf\u00e9", "m": "tea"}).where(FRAME.index % 40 > 0)
    y[(y == "caf\u00e9") & (y.index > 60)] = "cafe\u0301"
    with pytest.warns(wq.DataWarning) as caught:
        model = InfiniteWidthClassifier(**SMALL).fit(FRAME, y)
    said = " ".join(str(warning.message) for warning in caught)
    for phrase in (
        "'PassengerId'",
        "'name', as it holds free text",
        "3 rows with no label",
        "23 missing",
    ):
        assert phrase in said
    assert model.classes_.tolist() == ["caf\u00e9", "tea"]
    with pytest.warns(wq.DataWarning):
        assert model.score(FRAME, y) == 1
    with pytest.warns(wq.DataWarning, match="do not include 'X'"):
        model.predict(FRAME[1:2].assign(port="X"))


def test_an_identifier_cannot_give_sorted_classes_away_unless_it_is_kept():
    frame = pd.DataFrame({"id": np.arange(120), "noise": X[:, 0]})
    y = np.arange(120) >= 60
    with pytest.warns(wq.DataWarning, match="identifier"):
        assert (
            InfiniteWidthClassifier(**SMALL).fit(frame[::2], y[::2]).score(frame[1::2], y[1::2])
            < 0.7
        )
    assert InfiniteWidthClassifier(**SMALL, keep=["id"]).fit(frame, y).score(frame, y) > 0.9


def test_a_running_number_in_a_frame_is_pointed_out():
    frame = pd.DataFrame({"shot": np.arange(120), "noise": X[:, 0]})
    assert "'shot' is a running number" in prepare(frame, X[:, 1]).train.notes[0]
    assert not prepare(frame, X[:, 1], keep=["shot"]).train.notes


def test_the_unit_of_a_feature_does_not_matter():
    assert_close(Features.fit(X * [1e-200, 1e100])(X * [1e-200, 1e100]), Features.fit(X)(X))


def test_columns_labelled_by_numbers_are_matched_too():
    frame = pd.DataFrame(X, columns=[5, 7])
    features = Features.fit(frame)
    assert_close(features(frame[[7, 5]]), features(pd.DataFrame(X)))
    with pytest.raises(wq.InputError, match="lacks 5"):
        features(frame.set_axis([7, 9], axis=1))


def test_names_of_identifiers():
    names = "id|ID_client|userId|Serial No.|Sample code number|row.names|objid|Unnamed: 0|#|index"
    others = "width|Mach number|refractive index|lactic acid|fluid|idle time|zip code|cases"
    assert all(map(is_named_like_identifier, names.split("|")))
    assert not any(map(is_named_like_identifier, others.split("|")))


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (
            FRAME.assign(fare=FRAME["fare"].replace("?", "ask")),
            "'fare'.*'ask' in row 0, .* row 44\\.",
        ),
        (FRAME.assign(fare=FRAME["fare"].str.replace(".", ",")), "'fare' must hold finite"),
        (FRAME.assign(age=np.where(FRAME.index == 5, np.inf, 1.0)), "'inf' in row 5"),
        (FRAME.assign(age=[[1, 2]] * 120), "'age' holds lists"),
        (FRAME.assign(age=X[:, 0] * 1j), "'age' is complex"),
        (FRAME.assign(age=[f"{age}%" for age in range(120)]), "'age' must hold finite"),
        (FRAME[["age", "age"]], "several columns named 'age'"),
        (FRAME[["name", "seen"]], "no column that can be a feature.*'name'"),
        (np.where(X > 2, np.nan, X), r"X\[.*NaN"),
    ],
)
def test_rows_that_cannot_be_prepared(frame, message):
    with pytest.raises(wq.InputError, match=message):
        prepare(frame, X[:, 0])


def test_names_that_partly_match_and_a_circuit_of_the_wrong_size():
    prepared = prepare(FRAME, X[:, 0])
    with pytest.raises(wq.InputError, match="lacks 'age' and it has 'Age'"):
        prepared.features(FRAME.rename(columns={"age": "Age"}))
    with pytest.raises(
        wq.InputError, match=r"reads 7 inputs.* 6 features.*'port' gives one for each"
    ):
        prepare(FRAME, X[:, 0], wq.circuits.brickwork(8, 2, 7))


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["yes", "no", "NA", "?", None], ["no", "yes"]),
        (["EU", "NA", "AS", "?"], ["AS", "EU", "NA"]),
        (["null", "effect"], ["effect", "null"]),
        (["Na", "K", "Ca"], ["Ca", "K", "Na"]),
        (["1.1", "1.10", "007"], ["007", "1.1", "1.10"]),
    ],
)
def test_which_labels_are_missing(labels, classes):
    assert (
        prepare(pd.DataFrame(X), np.resize(np.array(labels, object), 120)).target.labels.tolist()
        == classes
    )


def test_predicting_many_rows_takes_little_memory():
    model = InfiniteWidthClassifier(qubits=8, layers=1, input_scale=0.4).fit(X, X[:, 0] > 0)
    rows = np.tile(X, (250, 1))
    tracemalloc.start()
    predicted = model.predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(rows) * len(
        X
    )  # That is one kernel between all rows and the training ones.
    assert predicted.tolist() == model.predict(X).tolist() * 250


def test_calibration_finds_the_true_probabilities_of_gaussian_outputs():
    rng = np.random.default_rng(1)
    classes = (rng.random(20_000) < 0.2) * 1
    outputs = rng.normal(2.0 * classes - 1, 1.5)[:, None]
    calibration = Calibration.fit(outputs, classes, np.array([0.8, 0.2]))
    grid = np.linspace(-3, 3, 13)
    exact = expit(2 * grid / 1.5**2 + np.log(0.2 / 0.8))
    assert_close(calibration.probabilities(grid[:, None])[:, 1], exact, 0.02)


def test_calibration_keeps_the_decisions_for_classes_of_one_size():
    outputs = RNG.normal(size=(30, 3))
    calibration = Calibration.fit(outputs, RNG.integers(3, size=30), np.full(3, 1 / 3))
    assert (calibration.scores(outputs).argmax(axis=1) == outputs.argmax(axis=1)).all()


@pytest.mark.parametrize("shares", [(0.97, 0.03), (0.5, 0.35, 0.1, 0.05)])
@pytest.mark.parametrize(
    "model",
    [
        InfiniteWidthClassifier(**SMALL),
        QNNClassifier(**SMALL),
        MixtureClassifier(experts=8, optimizer=wq.Adam(0.1, 40)),
    ],
    ids=["infinite", "network", "mixture"],
)
def test_labels_that_the_features_do_not_tell_get_their_base_rates(model, shares):
    rng = np.random.default_rng(2)
    y = rng.permutation(np.repeat(range(len(shares)), np.round(200 * np.array(shares)).astype(int)))
    probabilities = model.fit(rng.normal(size=(200, 2)), y).predict_proba(rng.normal(size=(400, 2)))
    assert_close(probabilities.mean(axis=0) / shares, np.ones(len(shares)), 0.25)
