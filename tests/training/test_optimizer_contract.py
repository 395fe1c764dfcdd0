"""What every optimiser owes its user, on losses and at rates that make training go wrong.

Whatever happens, the last loss is the loss at `run.theta`, and the status is true.
"""

import math
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

import wideqnn as wq

X = np.random.default_rng(0).normal(size=(6, 2))
Y = np.sin(X[:, 0])
NET = wq.Network(wq.circuits.brickwork(4, 2, 2), norm=2.0)
HEAD = wq.Head(NET)

STEPPING = {
    "GradientDescent": lambda rate: wq.GradientDescent(rate, 20),
    "momentum": lambda rate: wq.GradientDescent(rate, 20, momentum=0.8),
    "Adam": lambda rate: wq.Adam(rate, 20),
    "schedule": lambda rate: wq.Adam(lambda step: rate * 0.98**step * (step < 19), 20),
    "NaturalGradient": lambda rate: wq.NaturalGradient(rate, 8, regularization=0.01),
    "SPSA": lambda rate: wq.SPSA(20, learning_rate=rate),
}
MONOTONE = {
    "LBFGS": wq.LBFGS(200),
    "GradientFlow": wq.GradientFlow(2.0, steps=40),
    "GaussNewton": wq.GaussNewton(20.0),
}
OPTIMIZERS = {name: make(0.05) for name, make in STEPPING.items()} | MONOTONE
OPTIMIZERS |= {"batches": wq.Adam(0.05, 20, batch_size=2), "calibrated SPSA": wq.SPSA(20)}


def squared(f, y):
    return 0.5 * np.sum((f - y) ** 2), f - y


# Each gives its derivative, which may be finite where the loss is not.
LOSSES = {
    "overflows": lambda f, y: (-np.exp(5 * f).sum(), -5 * np.exp(5 * f)),
    "turns NaN": lambda f, y: (np.log(f + 2.5).sum(), 1 / (f + 2.5)),
    "has an edge": lambda f, y: (np.where(f > -2.5, 9 * f, np.nan).sum(), np.full(f.shape, 9.0)),
    "has a NaN slope": lambda f, y: (f.sum(), np.full(f.shape, np.nan)),
    "is flat": lambda f, y: (1.0, np.zeros(f.shape)),
    "has a kink": lambda f, y: (np.abs(f - y).sum(), np.sign(f - y)),
}


def checked_run(model, y, theta, optimizer, loss=None, formula=squared, **options):
    """The run, raised or returned, once it has been held to the contract."""
    with warnings.catch_warnings(record=True, action="always") as said:
        try:
            run = wq.train(model, X, y, theta, optimizer, loss=loss, seed=0, **options)
            assert run.status != "diverged"
        except wq.DivergedError as error:
            run = error.run
            assert run.status == "diverged"
    expected = {"unfinished": [wq.UnfinishedWarning], "interrupted": [UserWarning]}
    assert [each.category for each in said] == expected.get(run.status, [])
    losses = np.atleast_2d(run.loss)
    assert np.isfinite(run.theta).all()
    assert np.isfinite(losses[:, : -1 if run.status == "diverged" else None]).all()
    assert losses.shape[1] == len(run.times)
    for weights, found in zip(np.atleast_2d(run.theta), losses, strict=True):
        true = (loss or formula)(model(weights, X), y)[0]
        assert found[-1] == pytest.approx(true, rel=1e-6, abs=1e-12, nan_ok=True)
    if optimizer in MONOTONE.values():
        assert (np.diff(losses) <= 1e-5 * np.abs(losses[:, 1:]) + 1e-6).all()
    return run


@pytest.mark.parametrize("size", [None, 2])
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("name", [name for name in OPTIMIZERS if name != "GaussNewton"])
def test_a_hard_loss(name, loss, size):
    theta = HEAD.init(0, size)
    run = checked_run(HEAD, Y, theta, OPTIMIZERS[name], LOSSES[loss])
    if loss == "is flat":
        assert run.status == "finished"
        assert np.array_equal(run.theta, theta)
    elif loss == "has a NaN slope" and "SPSA" not in name:
        assert (run.status, len(run.times)) == ("diverged", 1)
    elif name in MONOTONE and loss != "has a kink":  # These losses have no minimum to reach.
        assert run.status in ("unfinished", "diverged")


@pytest.mark.parametrize("size", [None, 2])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_hard_model_or_target(name, size):
    circuit = wq.Circuit(2, 2, 2)
    circuit.ry(1 + np.abs(circuit.weights[0]), 0)
    circuit.ry(circuit.inputs[0] / 10 + circuit.weights[1] / 10 + 1, 1)
    kinked = wq.Network(circuit)
    theta = np.array([[0.1, 0.0], [-0.2, 0.3]])[slice(size) if size else 0]
    run = checked_run(kinked, np.full(6, 3.0), theta, OPTIMIZERS[name])
    assert run.status == ("unfinished" if name in MONOTONE else "finished")

    flat = checked_run(NET, Y, NET.init(0, size), OPTIMIZERS[name], frozen=slice(None))
    assert flat.status == "finished"
    checked_run(NET, 1e150 * Y, NET.init(0, size), OPTIMIZERS[name])
    with pytest.raises(wq.InputError, match="not finite at the initial weights"):
        wq.train(NET, X, 1e200 * Y, NET.init(0, size), OPTIMIZERS[name], guard=False)


@pytest.mark.parametrize("size", [None, 3])
@pytest.mark.parametrize("rate", [10.0, 1e300])
@pytest.mark.parametrize("loss", ["squared", "value"])
@pytest.mark.parametrize("name", STEPPING)
def test_a_rate_far_too_large_is_reported(name, loss, rate, size):
    net = wq.Network(wq.circuits.brickwork(12, 2, 2), norm=2.0)
    y, formula = (Y, squared) if loss == "squared" else (None, lambda f, y: (f.sum(),))
    trained = wq.train(net, X, y, net.init(0, size), wq.LBFGS(30)).theta
    optimizer = STEPPING[name](rate)
    run = checked_run(net, y, trained, optimizer, formula=formula)
    assert run.status == "diverged"
    unguarded = wq.train(net, X, y, trained, optimizer, seed=0, guard=False)
    assert (unguarded.status, len(unguarded.times)) == ("diverged", optimizer.steps + 1)


@pytest.mark.parametrize(
    ("optimizer", "shots"),
    [
        (wq.Adam(0.002, 20), None),
        (wq.Adam(0.01, 20, batch_size=2), None),
        (wq.GradientDescent(0.02, 10), 100),
        (wq.SPSA(20), 100),
    ],
)
@pytest.mark.parametrize("y", [Y, None], ids=["squared", "value"])
def test_noise_around_a_minimum_is_no_divergence(y, optimizer, shots):
    trained = wq.train(HEAD, X, y, HEAD.init(0, 3), wq.LBFGS(100), frozen=[-1, -2]).theta
    run = wq.train(HEAD, X, y, trained, optimizer, frozen=[-1, -2], shots=shots, seed=0)
    assert run.status == "finished"


def interrupt(state):
    if state.step == 2:
        raise KeyboardInterrupt


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_run_that_ends_early_has_its_true_loss(name):
    shots = None if name in MONOTONE else 50
    for callback, status in (lambda state: state.step == 2, "stopped"), (interrupt, "interrupted"):
        run = checked_run(NET, Y, NET.init(0), OPTIMIZERS[name], callback=callback, shots=shots)
        assert (run.status, len(run.times)) == (status, 3)


def test_a_slope_that_is_not_finite_is_not_blamed_on_the_rate_or_the_angles():
    circuit = wq.Circuit(1, 0, 1)
    circuit.ry(np.sin(circuit.weights[0]), 0)
    with pytest.raises(wq.DivergedError, match="slope of the loss is not finite") as caught:
        wq.train(
            wq.Network(circuit), None, None, [0.3], wq.Adam(0.1, 5), loss=LOSSES["has a NaN slope"]
        )
    assert caught.value.learning_rate == 0


def test_an_endless_flow_with_no_minimum_is_unfinished():
    linear = wq.linearize(NET, NET.init(0))
    with pytest.warns(wq.UnfinishedWarning, match="still falling"):
        wq.train(linear, X, None, linear.init(), wq.GradientFlow(math.inf))


@pytest.mark.parametrize(
    "optimizer", [wq.GaussNewton(math.inf), wq.GradientFlow(3.0), wq.LBFGS(1000)], ids=repr
)
def test_single_precision_is_not_taken_for_a_kink(optimizer):
    net = wq.Network(wq.circuits.brickwork(8, 8, 2), strategy=wq.Strategy(engine="dense"))
    single = net.on("cpu", dtype="float32")
    assert not np.array_equal(single(net.init(0), X), net(net.init(0), X))
    run = wq.train(single, X, Y, net.init(0), optimizer)
    assert run.status == "finished"
    assert net.loss_and_gradient(run.theta, X, Y)[0] < 1e-2 * run.loss[0]
    assert wq.train(single, X, Y, run.theta, optimizer).status == "finished"


EDGES = {
    "log": (np.log, lambda d: 1 / d),
    "math.log": (math.log, lambda d: 1 / d),
    "entropy": (lambda d: d * np.log(d), lambda d: 1 + np.log(d)),
    "root": (np.sqrt, lambda d: 0.5 / np.sqrt(d)),
    "pole": (lambda d: 1 / d, lambda d: -1 / d**2),
    "clipped": (lambda d: np.log(max(d, 1e-30)), lambda d: 1 / d),
}


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sampled_from(list(EDGES)), st.floats(-9, 0), st.sampled_from([1, -1]), st.floats(0, 3))
def test_a_numerical_derivative_holds_near_the_edge_of_the_domain(name, exponent, side, angle):
    function, derivative = EDGES[name]
    theta = HEAD.init(0) + angle
    theta[-1] = 0
    value = HEAD(theta, X[:1])[0]
    edge = value - side * 10**exponent
    run = wq.train(
        HEAD,
        X[:1],
        None,
        theta,
        wq.GradientDescent(1e-40, 1),
        loss=lambda f, y: function(side * (f[0] - edge)),
    )
    # The bias began at zero, and its gradient is the loss's derivative.
    expected = side * derivative(side * (value - edge))
    assert -run.theta[-1] / 1e-40 == pytest.approx(expected, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("name", ["Adam", "GaussNewton"])
def test_training_leaves_blas_as_it_is(name):
    def threads():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    seen = []
    with threadpool_limits(2, "blas"):
        before = threads()
        wq.train(
            NET, X, Y, NET.init(0), OPTIMIZERS[name], callback=lambda _: seen.append(threads())
        )
    assert all(each >= before for each in seen)


@pytest.mark.parametrize(
    "changes",
    [
        {"record_every": 2},
        {"checkpoint_seconds": 60},
        {"X": lambda rng: (X, Y)},
        {"X": lambda rng: (X, Y), "y": None, "optimizer": OPTIMIZERS["batches"]},
        {"optimizer": wq.GradientFlow([1, 2], steps=5)},
        {"optimizer": wq.GradientFlow(math.inf, steps=5)},
    ],
)
def test_an_argument_with_no_effect_is_refused(changes):
    call = {"model": NET, "X": X, "y": Y, "theta": NET.init(0), "optimizer": OPTIMIZERS["Adam"]}
    with pytest.raises(wq.InputError, match="has no effect"):
        wq.train(**call | changes)
