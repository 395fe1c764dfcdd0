"""The answer to "what would training give?", against training and scikit-learn's own scores."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.datasets import load_iris

import wideqnn as wq
from tests.helpers.reference import assert_close
from wideqnn._recipe.inputs import propose_maps
from wideqnn._recipe.work import OPERATIONS_PER_SECOND
from wideqnn.estimators import InfiniteWidthClassifier, QNNClassifier, QNNRegressor

RNG = np.random.default_rng(0)
X, X_TEST = RNG.normal(size=(80, 3)), RNG.normal(size=(200, 3))
Y, Y_TEST = (
    np.tanh(rows @ [1, -1, 0.5]) + 0.2 * RNG.normal(size=len(rows)) for rows in (X, X_TEST)
)
DATA = (X, Y, X_TEST, Y_TEST)
CLASSES = (X, Y > 0.4, X_TEST, Y_TEST > 0.4)


def ring(qubits=100, layers=4):
    return lambda features: wq.circuits.brickwork(qubits, layers, features)


def reuploading(features):
    circuit = wq.Circuit(3, features, 12)
    for factors, angles in circuit.weights.reshape(2, 2, 3):
        circuit.ry(factors * circuit.inputs + angles, range(3))
        circuit.cz([0, 1], [1, 2])
    return wq.Network(circuit, wq.Projector("000"), init=wq.Uniform(-2, 2))


@pytest.fixture(scope="module")
def wide():
    return wq.assess(ring(), *DATA)


def test_a_wide_network_keeps_its_forecast_with_any_seed(wide):
    assert wide.verdict.trusted
    assert wide.score == wide.trained_score == pytest.approx(wide.forecast_score, abs=0.02)
    others = [QNNRegressor(ring(), random_state=seed).fit(X, Y) for seed in (0, 1)]
    assert_close(others[0].predict(X_TEST), wide.estimator.predict(X_TEST))
    assert others[0].score(X_TEST, Y_TEST) == pytest.approx(wide.trained_scores[0])
    assert others[1].score(X_TEST, Y_TEST) == pytest.approx(wide.score, abs=3 * wide.spread)
    assert others[1].optimizer_ == others[0].optimizer_
    assert 0.5 < wide.spread / np.std(wide.trained_scores, ddof=1) < 2


def test_every_interface_takes_the_same_recipe(wide):
    facts = wide.to_dict()
    row = wq.compare({"ring": ring()}, X, Y).loc["ring"]
    assert (row["input_scale"], row["best_time"]) == (facts["input_scale"], facts["best_time"])
    shuffled = QNNRegressor(ring()).fit(X[::-1], Y[::-1])
    assert_close(shuffled.predict(X_TEST), wide.estimator.predict(X_TEST), 1e-6)


def test_the_plain_steps_that_it_shows_reach_the_same_score(wide):
    facts = wide.to_dict()
    descent = wq.GradientDescent(facts["learning_rate"], facts["steps"])
    plain = QNNRegressor(ring(), input_scale=facts["input_scale"], optimizer=descent).fit(X, Y)
    assert plain.score(X_TEST, Y_TEST) == pytest.approx(wide.trained_scores[0], abs=0.01)


def test_an_assessment_pickles_and_prints_its_answer_first(wide):
    copy = pickle.loads(pickle.dumps(wide))
    assert copy.to_dict() == wide.to_dict()
    assert_close(copy.estimator.predict(X_TEST), wide.estimator.predict(X_TEST))
    assert str(wide).startswith(f"Test R²        {wide.score:.3f} for one trained network")


def test_a_narrow_circuit_is_answered_by_training_several_seeds(tmp_path):
    answer = wq.assess(reuploading, *DATA)
    assert answer.forecast_score is None
    assert not answer.verdict
    assert len(answer.trained_scores) >= 10
    assert answer.score == pytest.approx(np.mean(answer.trained_scores))
    assert answer.score > 0.6  # A projector is never negative, so this needs its mean taken off.
    assert answer.spread >= np.std(answer.trained_scores, ddof=1) * 0.999
    answer.to_html(tmp_path / "page.html")
    assert "No forecast was made" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("outputs", "loss"), [(3, "softmax"), (1, None)])
def test_a_head_is_trained_with_its_network(outputs, loss, tmp_path):
    rows, labels = load_iris(return_X_y=True)
    head = wq.Head(wq.Network(wq.circuits.brickwork(4, 2, 4), ["Z0", "Z1", "Z2", "Z3"]), outputs)
    answer = wq.assess(head, rows, labels, loss=loss, input_scale=0.5, time_budget=0.2)
    assert answer.score > 0.85
    assert answer.estimator.theta_.shape == (3 // outputs, head.num_weights)
    assert answer.forecast_score is None
    wq.save(answer.estimator, tmp_path / "model")
    assert_close(wq.load(tmp_path / "model").outputs(rows), answer.estimator.outputs(rows))
    assert answer.diagnosis["dead weights"].value == 0
    with pytest.raises(wq.InputError, match="does not cover a Head"):
        InfiniteWidthClassifier(head).fit(rows, labels)


def test_costly_training_checks_some_classes_and_is_finished_on_request():
    rows, labels = load_iris(return_X_y=True)
    data = (rows[::2], labels[::2], rows[1::2], labels[1::2])
    whole = wq.assess(ring(), *data, input_scale=0.3)
    one_class = whole._evaluation.final.recipe.operations / OPERATIONS_PER_SECOND / 2.5
    part = wq.assess(ring(), *data, input_scale=0.3, time_budget=one_class)
    assert part.trained_score is None
    assert part.score == part.forecast_score == pytest.approx(whole.score, abs=0.02)
    assert "Real training on 1 of the 3 copies" in str(part.verdict)
    assert_close(part.estimator.theta_, whole.estimator.theta_)


def test_without_time_for_training_it_says_so(wide):
    answer = wq.assess(ring(), *DATA, time_budget=1e-6)
    assert answer.score == wide.forecast_score
    assert "No real networks were trained" in str(answer.verdict)


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "adam", "batch_size": 16, "steps": 60},
        {"optimizer": wq.Adam(0.03, 40), "loss": "logistic"},
        {"loss": "softmax"},
        {"steps": 50},
    ],
)
def test_it_answers_for_the_training_that_is_asked_for(options):
    answer = wq.assess(ring(32), *CLASSES, input_scale=0.4, time_budget=1, **options)
    trained = QNNClassifier(ring(32), input_scale=0.4, **options).fit(*CLASSES[:2])
    assert trained.score(*CLASSES[2:]) == answer.trained_scores[0] > 0.8
    assert (answer.forecast_score is None) == (options != {"steps": 50})
    if "loss" not in options:
        assert len(trained.loss_curve_) == options["steps"] + 1 == answer.to_dict()["steps"] + 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": "newton"}, "optimizer must be one of"),
        ({"optimizer": wq.Adam(0.1, 5), "steps": 5}, "given by its name"),
        ({"loss": "logistic"}, "is for classes"),
        ({"X_test": X_TEST}, "both X_test and y_test"),
        ({"X_test": X_TEST, "y_test": 0 * Y_TEST}, "R² is undefined"),
        ({"X_test": X_TEST, "y_test": Y_TEST, "folds": 3}, "give no others"),
        ({"folds": 1}, "folds"),
        ({"groups": np.arange(80) % 3, "folds": 5}, "too few groups for 5 folds"),
        ({"learning_rate": 50.0, "input_scale": 0.3}, "diverges"),
    ],
)
def test_a_bad_request_is_refused(options, message):
    with pytest.raises(wq.InputError, match=message):
        wq.assess(ring(), X, Y, **options)


def test_a_model_that_finds_no_positive_is_called_that_first():
    labels = np.random.default_rng(1).random(280) < 0.1
    answer = wq.assess(ring(), X, labels[:80], X_TEST, labels[80:], time_budget=1)
    assert answer.baselines["majority"] == pytest.approx(1 - labels[80:].mean())
    assert answer.balanced_accuracy < 0.55
    assert not answer.beats_baseline
    assert str(answer).startswith("Warning        This model is no better than the baseline")
    assert answer.diagnosis[0].name == "baseline"


@pytest.mark.parametrize("kind", ["collinear", "two of forty"])
def test_signals_that_plain_training_cannot_reach(kind, tmp_path):
    rows = np.random.default_rng(2).normal(size=(320, 3 if kind == "collinear" else 40))
    y = rows[:, 1].copy() if kind == "collinear" else rows[:, 7] * rows[:, 21]
    if kind == "collinear":
        rows[:, 1] = rows[:, 0] + 0.02 * y
    frame = pd.DataFrame(rows).add_prefix("c")
    answer = wq.assess(ring(128), frame[:120], y[:120], frame[120:], y[120:], time_budget=1)
    assert answer.score > 0.8
    assert answer.to_dict()["selected_features"] == (None if kind == "collinear" else ["c7", "c21"])
    wq.save(answer.estimator, tmp_path / "model")
    assert_close(wq.load(tmp_path / "model").predict(frame), answer.estimator.predict(frame))


def test_noise_proposes_no_features():
    rng = np.random.default_rng(0)
    tables = [(rng.normal(size=(60, 25)), rng.normal(size=(60, 1))) for _ in range(40)]
    assert sum(bool(propose_maps(*table)) for table in tables) <= 2


def test_training_that_stops_short_says_so():
    optimizer = wq.GaussNewton(1e6, max_steps=3)
    with pytest.warns(wq.UnfinishedWarning):
        answer = wq.assess(ring(), *DATA, optimizer, input_scale=0.3, time_budget=1)
    assert "ran out of steps" in " ".join(str(answer).split())
    with pytest.warns(wq.UnfinishedWarning, match="Raise max_steps"):
        estimator = QNNRegressor(ring(), input_scale=0.3, max_steps=1).fit(X, Y)
    assert estimator.time_ < estimator.optimizer_.time


def test_an_encodings_domain_limits_the_scale_or_names_the_switch():
    circuit = wq.Circuit(2, 1, 4)
    circuit.ry(circuit.weights[:2] * np.arccos(circuit.inputs[0]) + circuit.weights[2:], [0, 1])
    net = wq.Network(circuit, init=wq.Uniform(0, 3))
    rows = np.linspace(-1, 1, 30)[:, None]
    assert np.isfinite(QNNRegressor(net, max_steps=20).fit(rows, rows[:, 0]).predict([[9.0]]))
    with pytest.raises(wq.InputError, match="rescale=False"):
        QNNRegressor(net, input_scale=1.0).fit(rows, rows[:, 0])
    as_given = QNNRegressor(net, rescale=False).fit(rows, rows[:, 0])
    assert_close(as_given.outputs(rows)[:, 0], as_given.model_(as_given.theta_[0], rows))


def test_with_an_optimiser_and_no_rescaling_the_model_is_trained_as_written(tmp_path):
    net = wq.Network(wq.circuits.brickwork(4, 3, 3), "Z1")
    adam = wq.Adam(0.1, 40)
    data = (0.4 * X, 2 * Y + 0.5, 0.4 * X_TEST, 2 * Y_TEST + 0.5)
    answer = wq.assess(net, *data, optimizer=adam, rescale=False)
    theta = wq.train(net, *data[:2], net.init(seed=1, size=16), adam).theta
    own = np.mean([metrics.r2_score(data[3], values) for values in net(theta, data[2])])
    assert answer.score == answer.as_written == pytest.approx(own, abs=max(0.02, answer.spread))
    assert answer.changes == []
    wq.save(answer.estimator, tmp_path / "model")
    predicted = wq.load(tmp_path / "model").predict(data[2])
    assert_close(predicted, net(answer.estimator.theta_[0], data[2]))


def test_classes_as_written_are_the_signs_of_the_circuits_own_output():
    net = wq.Network(wq.circuits.brickwork(4, 3, 3), "Z1")
    answer = wq.assess(net, *CLASSES, optimizer=wq.Adam(0.1, 20), rescale=False, time_budget=0.01)
    signs = net(answer.estimator.theta_[0], X_TEST) > 0
    assert np.array_equal(answer.estimator.predict(X_TEST), signs)
    assert answer.trained_scores[0] == np.mean(signs == CLASSES[3])


def test_a_changed_output_is_told_and_its_score_as_written_is_shown():
    answer = wq.assess(reuploading, *DATA, optimizer=wq.Adam(0.1, 60), input_scale=0.5)
    assert answer.as_written < 0.5 < answer.score  # A projector is never negative.
    text = " ".join(str(answer).split())
    assert f"As written {answer.as_written:.3f} R²" in text
    assert "output" in " ".join(answer.changes)
    assert all(sentence in text for sentence in answer.changes)


def test_the_summary_names_an_unread_feature_by_its_column():
    circuit = wq.Circuit(2, 3, 3)
    circuit.ry(circuit.inputs[:2] + circuit.weights[:2], [0, 1])
    circuit.rz(circuit.inputs[2] + circuit.weights[2], 0)
    frame = pd.DataFrame(X, columns=["height", "width", "age"])
    answer = wq.assess(circuit, frame, Y, optimizer=wq.Adam(0.1, 5), input_scale=0.5)
    text = " ".join(str(answer).split())
    assert "never reach the output: age" in text
    assert "1 of 3 weights have no gradient" in text


def test_a_selected_feature_is_read_if_any_of_its_inputs_is():
    circuit = wq.Circuit(3, 4, 4)
    circuit.ry(circuit.inputs[:3] + circuit.weights[:3], range(3))
    circuit.rz(circuit.inputs[3] + circuit.weights[3], 0)
    frame = pd.DataFrame(X_TEST.reshape(-1, 4)[:60], columns=["height", "width", "mass", "age"])
    text = " ".join(str(wq.assess(circuit, frame, frame["age"], time_budget=0.01)).split())
    assert "cut down to 1 of 4. The circuit reads age." in text
    assert "never reach" not in text


def test_the_summary_says_that_targets_are_too_large_for_the_model_as_written():
    frame = pd.DataFrame(X).mask(np.eye(*X.shape, dtype=bool))
    with pytest.warns(wq.DataWarning, match="missing"):
        answer = wq.assess(
            ring(4, 2), frame, Y + 50, optimizer=wq.Adam(0.1, 5), rescale=False, time_budget=0.01
        )
    assert answer.changes == ["Missing cells are filled in."]
    assert "root mean square is 50" in " ".join(str(answer).split())


def test_another_librarys_circuit_is_sent_to_its_importer():
    qml = pytest.importorskip("pennylane")
    qiskit = pytest.importorskip("qiskit")
    qnode = qml.QNode(lambda weights, x: qml.expval(qml.Z(0)), qml.device("default.qubit"))
    for circuit, importer in (qnode, "from_pennylane"), (qiskit.QuantumCircuit(1), "from_qiskit"):
        with pytest.raises(wq.InputError, match=importer):
            wq.assess(circuit, X, Y)


def test_cheap_seeds_are_many_as_a_few_end_far_below_the_rest(wide):
    assert len(wide.trained_scores) == 32


def test_the_forecast_is_still_checked_where_cross_entropy_is_chosen():
    rows = np.random.default_rng(0).normal(size=(160, 3))
    answer = wq.assess(ring(64), rows, rows.sum(axis=1) > 0, input_scale=0.2, time_budget=3)
    assert answer.score == answer.trained_score > 0.9
    facts = answer.to_dict()
    assert (facts["loss"], facts["forecast_loss"]) == ("logistic", "squared")
    assert answer.forecast_score > 0.9
    assert facts["trial_gap"] < 0.1
