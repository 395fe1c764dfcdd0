"""Ordinary data and calls that could mislead under the default settings."""

import pickle

import numpy as np
import pandas as pd
import pytest

import wideqnn as wq
from tests.helpers.reference import assert_close
from wideqnn._cli.options import Request
from wideqnn._cli.request import open_request
from wideqnn._data.dataset import Layout, read_tables
from wideqnn._data.new_rows import load_rows
from wideqnn.estimators import InfiniteWidthClassifier, InfiniteWidthRegressor, MixtureClassifier

RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(40, 2)), RNG.normal(size=40)
NET = wq.Network(wq.circuits.brickwork(64, 4, 2)).centered().normalized(X)


@pytest.mark.parametrize("rank", [None, 39])
def test_duplicate_rows_are_not_held_out_from_each_other(rank):
    once, thrice = (
        wq.Forecast(NET, np.tile(X, (k, 1)), np.tile(X[:, 0] + NOISE, k), rank=rank) for k in (1, 3)
    )
    assert thrice.validation.errors.min() > 0.7 * once.validation.errors.min()


def test_rows_that_repeat_by_chance_are():
    bits = np.tile([[0.0, 0], [0, 1], [1, 0], [1, 1]], (10, 1))
    assert wq.Forecast(NET, bits, 2.0 * (bits.sum(axis=1) == 1) - 1).validation.errors.min() < 0.01


def test_a_row_index_with_repeats_is_no_feature(tmp_path):
    frame = pd.DataFrame(np.c_[X, NOISE], columns=["a", "b", "y"], index=np.arange(40) % 30)
    frame.to_csv(path := tmp_path / "data.csv")
    assert read_tables(str(path), None, Layout())[0].frame.columns.tolist() == ["a", "b"]


def test_prediction_finds_the_features_where_training_had_them(tmp_path):
    np.savetxt(path := tmp_path / "data.csv", np.c_[NOISE, X], delimiter=",")
    train = read_tables(str(path), None, Layout(target="1"))[0]
    model = InfiniteWidthRegressor(qubits=16, input_scale=0.3).fit(train.frame, train.y)
    model.table_places_ = train.places
    assert_close(load_rows(str(path), model, Layout())[0], X)


def test_columns_are_matched_by_name():
    circuit = wq.Circuit(2, ["a", "b"], 2)
    circuit.ry(circuit.weights + circuit.inputs, [0, 1])
    frame, y = pd.DataFrame(X, columns=["a", "b"]), np.sin(X[:, 0])
    swapped = frame[["b", "a"]]
    assert (
        InfiniteWidthRegressor(wq.Network(circuit, "Z0")).fit(swapped, y).score(swapped, y) > 0.99
    )
    forecast = wq.Forecast(NET, frame, y)
    assert_close(forecast.predict(swapped).mean, forecast.predict(X).mean)


def test_rounding_noise_is_no_feature():
    rows = np.c_[X[:, 0], [0.1 + 0.2] + [0.3] * 39]
    estimator = InfiniteWidthRegressor(qubits=16, input_scale=0.3).fit(rows, X[:, 0])
    assert estimator.score(rows.astype(np.float32), X[:, 0]) > 0.99


@pytest.mark.parametrize(
    "estimator", [MixtureClassifier(), InfiniteWidthClassifier(qubits=64, time=np.inf)]
)
def test_random_labels_give_no_confidence(estimator):
    rng, confidences = np.random.default_rng(1), []
    for rows in rng.normal(size=(3, 240, 6)):  # eight held-out rows make a single fit erratic
        estimator.fit(rows[:40], rng.random(40) > 0.5)
        confidences.append(estimator.predict_proba(rows[40:]).max(axis=1).mean())
    assert np.mean(confidences) < 0.8


def test_diagnosis_judges_all_rows_and_the_labels_size():
    circuit = wq.Circuit(2, 2, 2)
    circuit.ry(circuit.weights * circuit.inputs, [0, 1])
    rows = np.c_[X[:, 0], np.arange(40) == 33]
    diagnosis = wq.diagnose(wq.Network(circuit, init=wq.Normal(0, 1)), rows[31:34], [90, 100, 110])
    assert diagnosis["label scale"].fired
    trend = wq.gradient_trend(
        lambda _: wq.Network(circuit, "Z1", init=wq.Normal(0, 1)), [1, 2], rows
    )
    assert trend["variance"].min() > 0.01


def test_numbers_in_an_object_array_are_a_quantity():
    errors = [
        wq.compare({"net": NET}, X, y, tune=False, task=task)["error"].item()
        for y, task in [(NOISE, None), (NOISE.astype(object), None), (NOISE, "regression")]
    ]
    assert errors[0] == errors[1] == errors[2]


def test_noise_after_no_gate_is_reported():
    with pytest.warns(UserWarning, match="has cz, rx, ry"):
        NET.with_noise(depolarize=0.1, after="cx")


def test_each_call_draws_its_own_batches():
    call = (NET, X, NOISE, NET.init(0), wq.Adam(0.01, 3, batch_size=4))
    assert not np.array_equal(wq.train(*call).theta, wq.train(*call).theta)
    with pytest.raises(wq.InputError, match="give it the type bool"):
        wq.train(*call, frozen=np.arange(NET.num_weights) % 2)


def test_a_run_keeps_its_own_data():
    y = NOISE.copy()
    run = wq.train(NET, X, y, NET.init(0), wq.GradientDescent(0.01, 5))
    before = wq.laziness(run)
    y *= -1
    assert wq.laziness(pickle.loads(pickle.dumps(run))) == before


def test_an_interrupt_loses_no_step(tmp_path):
    calls, steps = [], []

    def loss(f, y):
        calls.append(None)
        if len(calls) == 12:  # within a step, whose batch is drawn already
            raise KeyboardInterrupt
        return np.square(f - y).sum() / 2, f - y

    call = (NET, X, NOISE, NET.init(0), wq.Adam(0.01, 8, batch_size=16))
    with pytest.warns(UserWarning, match="interrupted"):
        cut = wq.train(*call, loss=loss, checkpoint=tmp_path / "run")
    resumed = wq.train(*call, loss=loss, checkpoint=tmp_path / "run", callback=steps.append)
    assert steps[0].step == len(cut.loss) > 1
    assert np.array_equal(resumed.theta, wq.train(*call, loss=loss, seed=0).theta)


def test_a_loss_that_a_low_rank_cannot_tell():
    low, full = (wq.Forecast(NET, X, X[:, 0], rank=rank) for rank in (4, 40))
    with pytest.warns(wq.SampledWarning, match="Raise the rank"):
        assert low.loss(10.0) > 2 * full.loss(10.0)


@pytest.mark.parametrize("own_circuit", [False, True])
def test_the_commands_tolerance_reaches_the_network(tmp_path, own_circuit):
    source = "import wideqnn as wq\nnet = wq.Network(wq.circuits.brickwork(4, 2, 4), 'Z0', norm=2)"
    (tmp_path / "model.py").write_text(source)
    request = Request(*[None] * len(Request._fields))._replace(
        data="iris", inputs="x", seed=0, rescale=True, shuffle=False, device="cpu"
    )
    if own_circuit:
        request = request._replace(circuit=f"{tmp_path / 'model.py'}:net")
    assert open_request(request).network(4).tolerance is None
    network = open_request(request._replace(tolerance=0.02)).network(4)
    assert (network.tolerance, network.norm) == (0.02, 2 if own_circuit else 1)
    with pytest.raises(wq.InputError, match="between 0 and 1"):
        open_request(request._replace(tolerance=2)).network(4)
