"""Large steps against closed forms, plain steps and the accurate flow."""

import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from scipy.special import expit, softmax

import wideqnn as wq
from tests.helpers.reference import assert_close
from wideqnn._models.model import function_of
from wideqnn._training.linear_flow import plan_steps

RNG = np.random.default_rng(0)
X, X_TEST = RNG.uniform(-1, 1, (2, 40, 3))
Y = np.sin(2 * X[:, 0]) + 0.2 * RNG.normal(size=40)
CLASSES = np.digitize(Y, [-0.4, 0.4])
WEIGHTS = RNG.integers(0, 4, 40)


def wide(qubits=48, layers=2, **options):
    return wq.Network(wq.circuits.brickwork(qubits, layers, 3), **options).normalized(X)


def rms(difference):
    return np.sqrt(np.mean(np.square(difference)))


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(1, 150), st.sampled_from([2, 8, 60]), st.floats(-3, 5), st.integers(0, 99))
def test_a_linear_model_matches_its_closed_form(rows, qubits, exponent, seed):
    rng = np.random.default_rng(seed)
    inputs, y = rng.uniform(-2, 2, (rows, 3)), rng.normal(size=rows)
    net = wide(qubits)
    linear = wq.linearize(net, net.init(seed, size=2))
    run = wq.train(linear, inputs, y, linear.init(), wq.GaussNewton(10**exponent))
    expected = linear.trained(inputs, y, 10**exponent)
    assert run.times[-1] == 10**exponent
    assert rms(run.theta - expected) <= 2e-3 * rms(expected - linear.init())


MODELS = {
    "squared": (wide, Y, lambda f: f - Y),
    "logistic": (lambda: wide().centered(), Y > 0, lambda f: expit(f) - (Y > 0)),
    "softmax": (
        lambda: wq.Copies(wide(16), 3),
        CLASSES,
        lambda f: softmax(f, axis=1) - np.eye(3)[CLASSES],
    ),
    "squared copies": (
        lambda: wq.Copies(wide(16), 3),
        np.eye(3)[CLASSES],
        lambda f: f - np.eye(3)[CLASSES],
    ),
    "squared mixture": (lambda: wq.Mixture(wide(2), 20), Y, lambda f: f - Y),
}


@pytest.mark.parametrize("name", MODELS)
def test_weighted_training_follows_an_independent_flow(name):
    build, y, derivative = MODELS[name]
    model = build()
    theta, trainable = model.init(0), np.arange(model.num_weights) % 7 > 0

    def velocity(_, weights):
        return -model.vjp(weights, X, (WEIGHTS * derivative(model(weights, X)).T).T) * trainable

    expected = model(solve_ivp(velocity, (0, 1), theta, rtol=1e-6, atol=1e-7).y[:, -1], X_TEST)
    options = {"loss": name.split()[0], "sample_weight": WEIGHTS, "frozen": ~trainable}
    coarse, fine = (
        wq.train(model, X, y, theta, wq.GaussNewton(1, tolerance=tolerance), **options)
        for tolerance in (0.2, 0.005)
    )
    assert len(coarse.times) < 25
    assert (np.diff(coarse.loss) <= 0).all()
    assert np.array_equal(coarse.theta[~trainable], theta[~trainable])
    assert rms(model(coarse.theta, X_TEST) - expected) < 0.1 * rms(expected)
    assert rms(model(fine.theta, X_TEST) - expected) < 0.005 * rms(expected)


@pytest.mark.parametrize(
    ("qubits", "rows", "copies", "memory", "by_rows", "is_krylov"),
    [
        (16, 3000, 1, 400_000, False, False),
        (600, 40, 1, 1_200_000, True, False),
        (100, 200, 1, 1_000_000, False, True),
        (16, 100, 3, 280_000, False, True),
        (16, 400, 3, 280_000, False, True),
    ],
)
def test_a_small_budget_gives_the_same_run(qubits, rows, copies, memory, by_rows, is_krylov):
    inputs = np.random.default_rng(1).uniform(-1, 1, (rows, 3))
    y = np.digitize(inputs[:, 0], [-0.3, 0.3])
    values = []
    for budget in (None, wq.Budget(memory=memory)):
        model = wq.Network(wq.circuits.brickwork(qubits, 2, 3), norm=qubits**0.5, budget=budget)
        model = wq.Copies(model, copies) if copies > 1 else model
        options = {"loss": "softmax" if copies > 1 else "squared", "frozen": [0, 5]}
        run = wq.train(model, inputs, y, model.init(0), wq.GaussNewton(30 / rows), **options)
        values.append(model(run.theta, X_TEST))
    plan = plan_steps(function_of(model), rows)
    assert (plan.by_rows, plan.krylov_vectors > 0) == (by_rows, is_krylov)
    assert rms(values[0] - values[1]) < (0.05 if is_krylov else 1e-9)


def test_many_rows_stay_within_the_budget():
    inputs = np.random.default_rng(1).uniform(-1, 1, (100_000, 3))
    net = wide(32, budget=wq.Budget(memory=30e6))  # The whole Jacobian would take 51 MB.
    net.jacobian(net.init(0), X)
    net.vjp(net.init(0), inputs, inputs[:, 0])  # The engine keeps its scratch from here on.
    tracemalloc.start()
    run = wq.train(net, inputs, inputs[:, 0], net.init(0), wq.GaussNewton(5e-5))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert run.loss[-1] < 0.2 * run.loss[0]
    assert peak < 30e6


def test_an_ensemble_meets_at_each_report():
    net, times = wide(), [0.01, 0.3, 2.0]
    theta, y = net.init(0, size=3), np.stack([Y, -Y, 0 * Y])
    for time in (times, times[-1]):
        run = wq.train(net, X, y, theta, wq.GaussNewton(time, tolerance=0.02), record_weights=True)
        assert time is not times or run.times.tolist() == [0, *times]
        flow = wq.GradientFlow(run.times[1:], tolerance=1e-5)
        expected = wq.train(net, X, y, theta, flow, record_weights=True)
        assert rms(run.weights - expected.weights) < 0.03 * rms(expected.weights - theta[:, None])
        assert_close(run.loss[:, -1], net.loss_and_gradient(run.theta, X, y)[0])


@pytest.mark.parametrize("time", [1e30, math.inf])
@pytest.mark.parametrize("qubits", [2, 48])
def test_an_endless_time_ends_at_a_minimum(time, qubits):
    net, rows = wide(qubits), [0, 0, 1, 2, 3, 4, 5, 6]
    y = Y[:8]  # The first two rows are the same, and their targets are not.
    run = wq.train(net, X[rows], y, net.init(0), wq.GaussNewton(time))
    assert run.status == "finished"
    assert run.times[-1] == time or time == math.inf
    assert (np.diff(run.times) > 0).all()
    assert np.abs(net.loss_and_gradient(run.theta, X[rows], y)[1]).max() < 1e-3
    assert qubits == 2 or run.loss[-1] == pytest.approx((y[0] - y[1]) ** 2 / 4)


def test_nothing_to_learn():
    net = wide(4)
    theta = net.init(0)
    for y, options in [(net(theta, X), {}), (Y, {"frozen": slice(None)})]:
        run = wq.train(net, X, y, theta, wq.GaussNewton(1e6), **options)
        assert (run.status, run.times[-1]) == ("finished", 1e6)
        assert_close(run.theta, theta)
    assert wq.train(net, X, Y, theta, wq.GaussNewton(0)).times.tolist() == [0]


def test_a_run_that_is_stuck_at_a_kink_says_so():
    circuit = wq.Circuit(2, weights=2)
    circuit.ry(1 + np.abs(circuit.weights[0]), 0)
    circuit.ry(1 + circuit.weights[1] / 10, 1)
    with pytest.warns(wq.UnfinishedWarning, match="not smooth"):
        run = wq.train(wq.Network(circuit), None, [3.0], [0.1, 0.0], wq.GaussNewton(1000))
    assert run.times[-1] < 1


def test_a_target_out_of_reach_is_approached_as_far_as_it_can_be():
    net = wq.Network(wq.circuits.brickwork(2, 1, 0))
    run = wq.train(net, None, [5.0], net.init(0), wq.GaussNewton(1e9))
    assert (run.status, run.loss[-1]) == ("finished", pytest.approx(4.5))


def test_a_run_that_stops_short_says_so_and_resumes(tmp_path):
    net, path = wide(), tmp_path / "run.npz"
    with pytest.warns(wq.UnfinishedWarning, match="ran out of its 3 steps"):
        short = wq.train(net, X, Y, net.init(0), wq.GaussNewton(5, max_steps=3), checkpoint=path)
    assert (short.status, len(short.times)) == ("unfinished", 4)
    resumed = wq.train(net, X, Y, net.init(0), wq.GaussNewton(5), checkpoint=path)
    assert np.array_equal(resumed.theta, wq.train(net, X, Y, net.init(0), wq.GaussNewton(5)).theta)


@pytest.mark.parametrize(
    "optimizer", [wq.Adam(0.02, 5), wq.GradientFlow(0.02), wq.GaussNewton(0.5)], ids=repr
)
def test_a_weight_repeats_its_row(optimizer):
    net, rows = wide(8), np.repeat(np.arange(40), WEIGHTS)
    weighted = wq.train(net, X, Y, net.init(0), optimizer, sample_weight=WEIGHTS)
    repeated = wq.train(net, X[rows], Y[rows], net.init(0), optimizer)
    assert_close(weighted.theta, repeated.theta, 1e-7)
    assert_close(weighted.loss, repeated.loss, 1e-7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": lambda f, y: f.sum()}, "needs the loss"),
        ({"shots": 10}, "exact gradients"),
        ({"sample_weight": WEIGHTS[1:]}, "40 rows"),
        ({"sample_weight": -WEIGHTS}, "negative"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(wq.InputError, match=message):
        wq.train(wide(4), X, Y, wide(4).init(0), wq.GaussNewton(1), **options)
