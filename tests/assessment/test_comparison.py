"""The measures, their errors and the baselines, against scikit-learn and against repeated draws."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics
from sklearn.datasets import make_circles

import wideqnn as wq
from wideqnn._assessment import measures
from wideqnn._data.split import Splitter

QUICK = {"optimizer": wq.Adam(0.1, 20), "input_scale": 0.5, "time_budget": 0.01}


def ring(inputs):
    return wq.circuits.brickwork(6, 3, inputs)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(2, 4), st.integers(0, 1000))
def test_measures_of_classes_are_scikit_learns(count, seed):
    rng = np.random.default_rng(seed)
    classes = rng.permutation(np.r_[np.arange(20) % count, [0] * 10])
    scores = rng.normal(size=(1, 30, count)) + np.eye(count)[classes]
    predicted = scores[0].argmax(axis=1)
    chances = softmax(scores[0], axis=1)
    expected = {
        "accuracy": metrics.accuracy_score(classes, predicted),
        "balanced_accuracy": metrics.balanced_accuracy_score(classes, predicted),
        "auc": metrics.roc_auc_score(
            classes, chances if count > 2 else chances[:, 1], multi_class="ovr"
        ),
    }
    for name, value in expected.items():
        assert measures.MEASURES[name](scores, classes).value == pytest.approx(value)


@pytest.mark.parametrize("group_size", [1, 8])
@pytest.mark.parametrize("name", list(measures.MEASURES))
def test_a_standard_error_is_the_spread_over_test_sets(name, group_size):
    """It holds for a score and for a paired difference, and where rows come in groups."""
    rng = np.random.default_rng(0)
    groups = np.arange(120).repeat(group_size)
    splitter = Splitter(groups, None, "groups")
    results = []
    for truth, first, second in rng.normal(size=(250, 3, 120, 1))[:, :, groups]:
        outputs = [0.7 * truth + 0.6 * first, 0.6 * truth + 0.4 * first + 0.5 * second]
        if name != "r2":
            outputs = [np.hstack([0 * each + 0.3, each]) for each in outputs]
            truth = (truth[:, 0] > 0.4).astype(int)
        ours, other = (measures.MEASURES[name](each[None], truth) for each in outputs)
        results.append([(m.value, m.standard_error(splitter)) for m in (ours, ours.minus(other))])
    values, errors = np.transpose(results)
    assert errors.mean(axis=1) == pytest.approx(values.std(axis=1), rel=0.2)
    if name == "r2":
        assert ours.value == pytest.approx(metrics.r2_score(truth, outputs[0]))


def test_baselines_get_the_features_unclipped():
    rng = np.random.default_rng(0)
    X, X_test = rng.uniform(0, 10, (60, 1)), rng.uniform(9, 14, (30, 1))
    answer = wq.assess(ring, X, 2 * X[:, 0], X_test, 2 * X_test[:, 0], **QUICK)
    assert answer.baselines["linear"] > 0.999
    assert (answer.best_baseline, answer.beats_best_baseline) == ("linear", False)
    low, high = answer.difference_interval
    assert low < answer.difference < high < 0
    assert answer.difference == pytest.approx(answer.score - answer.baselines["linear"])
    assert "is worse than the best baseline, the linear model" in " ".join(str(answer).split())


def test_baselines_are_tuned_and_a_code_for_missing_does_not_handicap_them():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 200)
    wavy = wq.assess(ring, x[:, None], np.sin(9 * x), **QUICK).baselines
    assert min(wavy["rbf"], wavy["forest"]) > 0.9  # scikit-learn's default machine gets 0.3.
    X = np.c_[np.where(np.arange(200) % 25, x, -9999.0), rng.normal(size=200)]
    with pytest.warns(wq.DataWarning, match="Drew in"):
        assert wq.assess(ring, X, x > 0, **QUICK).baselines["linear"] > 0.9


def test_a_rare_class_is_judged_by_its_auc():
    rng = np.random.default_rng(0)
    y = np.arange(500) % 16 == 0
    answer = wq.assess(ring, rng.normal(size=(500, 2)) + 1.2 * y[:, None], y, **QUICK)
    assert answer.score < answer.baselines["majority"] + 0.02
    assert (answer.compared_by, answer.beats_baseline) == ("auc", True)
    assert str(answer).startswith(f"Test AUC       {answer.auc:.3f}")
    assert answer.to_dict()["linear_auc"] > 0.8


def test_folds_give_the_mean_of_whole_assessments():
    X, y = make_circles(90, noise=0.1, factor=0.4, random_state=0)
    answer = wq.assess(ring, X, y, folds=3, **QUICK)
    fold = Splitter(np.arange(90)).folds(3, y)[1]
    alone = wq.assess(ring, X[fold.train], y[fold.train], X[fold.held], y[fold.held], **QUICK)
    assert answer.fold_scores[1] == pytest.approx(alone.score)
    assert answer.score == pytest.approx(np.mean(answer.fold_scores))
    assert answer.confusion.sum() == 90
    assert answer.standard_error < alone.standard_error
    whole = wq.estimators.QNNClassifier(ring, optimizer=QUICK["optimizer"], input_scale=0.5)
    assert np.allclose(answer.estimator.predict_proba(X), whole.fit(X, y).predict_proba(X))


def words(answer):
    return " ".join(str(answer).split())


def test_a_class_that_some_folds_lack_keeps_its_weight_and_its_recall():
    X, y = make_circles(90, noise=0.1, factor=0.4, random_state=0)
    y[:2] = 2
    groups = np.arange(90) // 6
    answer = wq.assess(ring, X, y, groups=groups, folds=3, class_weight={2: 5}, **QUICK)
    # The fold that tests the class has no row of it to train on, so nothing can recall it.
    assert answer.to_dict()["forest_balanced_accuracy"] == pytest.approx(2 / 3, abs=0.05)
    with pytest.raises(wq.InputError, match="names 3, which is not a class"):
        wq.assess(ring, X, y, class_weight={3: 5}, **QUICK)


def test_a_class_that_no_test_row_has_is_named():
    X = np.random.default_rng(0).normal(size=(60, 2))
    y = np.where(np.arange(60) < 8, "early", "usual")
    text = words(wq.assess(ring, X, y, order=np.arange(60), **QUICK))
    assert "No test row is of class 'early'" in text
    assert "nan" not in text.split()


@pytest.mark.filterwarnings("ignore::wideqnn.DataWarning")
def test_given_test_rows_that_are_not_new_are_reported_first():
    X, y = make_circles(90, noise=0.05, factor=0.4, random_state=0)
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(patient_id=np.arange(90) // 10)
    answer = wq.assess(ring, frame[:65], y[:65], frame[62:], y[62:], **QUICK)
    assert (answer.overlap_rows, answer.to_dict()["shared_group_rows"]) == (3, 8)
    warnings = words(answer).partition("Test accuracy")[0]
    assert "The features of 3 test rows" in warnings
    assert "'patient_id' of 8 test rows" in warnings
