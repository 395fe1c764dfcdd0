"""Real training against PennyLane, closed forms and the forecast."""

import math

import numpy as np
import pennylane as qml
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from scipy.special import expit, logsumexp, softmax

import wideqnn as wq
from tests.helpers.circuits import correlated_ring
from tests.helpers.reference import Case, assert_close, differentiate
from wideqnn._models.network_function import NetworkFunction

RNG = np.random.default_rng(0)
X, X_TEST, Y = RNG.uniform(-2, 2, (6, 3)), RNG.uniform(-2, 2, (4, 3)), RNG.normal(size=6)


def wide(qubits=64, layers=3):
    return wq.Network(wq.circuits.brickwork(qubits, layers, 3)).normalized(X)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (wq.GradientDescent(0.02, 12), qml.GradientDescentOptimizer(0.02)),
        (wq.GradientDescent(0.02, 12, momentum=0.7), qml.MomentumOptimizer(0.02, 0.7)),
        # PennyLane adds epsilon before the bias correction, so it must be too small to matter.
        (wq.Adam(0.05, 12, epsilon=1e-30), qml.AdamOptimizer(0.05, 0.9, 0.999, 1e-30)),
    ],
)
def test_each_step_matches_pennylane(ours, theirs):
    @qml.qnode(qml.device("default.qubit", wires=3))
    def node(x, w):
        qml.AngleEmbedding(x, range(3), rotation="Y")
        qml.BasicEntanglerLayers(w, range(3))
        qml.AngleEmbedding(w[0], range(3), rotation="Y")
        return qml.expval(qml.Z(0) + qml.Z(2))

    net = wq.from_pennylane(node, {"x": 3}, {"w": (2, 3)})
    run = wq.train(net, X, Y, net.init(0), ours, record_weights=True)
    w = qml.numpy.array(net.init(0).reshape(2, 3))
    assert run.loss.shape == (13,)
    for step in range(12):
        w, loss = theirs.step_and_cost(lambda w: 0.5 * ((node(X, w) - Y) ** 2).sum(), w)
        assert_close(run.loss[step], loss, 1e-9)
        assert_close(run.weights[step + 1], w.ravel(), 1e-9)


@pytest.mark.parametrize(
    ("time", "rows"), [(0.7, X), (3e4, 0.05 * X), (math.inf, X)], ids=["mild", "stiff", "infinite"]
)
def test_flow_on_the_linear_model_matches_its_closed_form(time, rows):
    net, test = wide(), X_TEST * rows[0, 0] / X[0, 0]
    theta = net.init(0, size=3)
    linear, expected = wq.linearize(net, theta), []
    for member in theta:
        ntk = net.empirical_ntk(member, rows)
        learned = np.eye(6) - (expm(-time * ntk) if time < math.inf else 0)
        expected.append(
            net(member, test)
            - net.empirical_ntk(member, test, rows)
            @ np.linalg.solve(ntk, learned @ (net(member, rows) - Y))
        )
    assert_close(linear.predict(rows, Y, test, time), expected, 1e-8)
    run = wq.train(linear, rows, Y, theta, wq.GradientFlow(time))
    assert_close(linear(run.theta, test), expected, 2e-6 if time > 1 else 1e-8)
    assert (np.diff(run.loss) < 1e-9).all()


def test_a_stiff_flow_takes_few_gradients_and_matches_a_dense_solver(monkeypatch):
    net, rows, calls = wide(6, 2), 0.1 * X, []
    theta, gradient = net.init(0), NetworkFunction.gradient
    exact = solve_ivp(
        lambda _, w: -net.loss_and_gradient(w, rows, 0.1 * Y)[1],
        (0, 2000),
        theta,
        "LSODA",
        rtol=1e-11,
        atol=1e-12,
    )
    monkeypatch.setattr(NetworkFunction, "gradient", lambda *a: calls.append(1) or gradient(*a))
    run = wq.train(net, rows, 0.1 * Y, theta, wq.GradientFlow(2000.0))
    assert_close(net(run.theta, X_TEST), net(exact.y[:, -1], X_TEST), 1e-4)
    assert (
        len(calls) < 2000 * np.linalg.eigvalsh(net.empirical_ntk(theta, rows))[-1] / 10
    )  # explicit: 2, not 0.1


def test_steps_on_the_linear_model_match_its_closed_form():
    net = wq.Copies(wide(10), 2)
    linear, y = wq.linearize(net, net.init(0)), np.stack([Y, -Y], axis=1)
    run = wq.train(linear, X, y, linear.init(), wq.GradientDescent(0.01, 25))
    assert_close(run.theta, linear.trained(X, y, steps=25, learning_rate=0.01))


@pytest.mark.parametrize(
    "optimizer", [wq.GradientFlow([0.02, 1.0], tolerance=1e-5), wq.GradientDescent(0.02, 50)]
)
def test_a_thousand_networks_of_256_qubits_follow_the_forecast(optimizer):
    net = wide(256, 4)
    forecast = wq.Forecast(net, X, Y)
    run = wq.train(net, X, Y, net.init(0, size=1000), optimizer, record=X_TEST)
    for index in (1, -1):
        when = (
            {"time": run.times[index]}
            if isinstance(optimizer, wq.GradientFlow)
            else {"steps": run.recorded[index], "learning_rate": 0.02}
        )
        g, trained = forecast.predict(X_TEST, **when), run.predictions[:, index]
        assert np.abs((trained.mean(axis=0) - g.mean) / g.std).max() < 0.15
        assert np.abs(trained.std(axis=0) / g.std - 1).max() < 0.1
        assert np.abs((np.cov(trained.T) - g.covariance) / np.outer(g.std, g.std)).max() < 0.2


def test_the_gap_to_the_linear_model_falls_as_one_over_the_width():
    widths, measures = [64, 256, 1024, 4096], []
    for qubits in widths:
        net = wide(qubits, 4)
        lazy = wq.laziness(
            wq.train(net, X, Y, net.init(0, size=12), wq.GradientDescent(0.02, 40)), X_TEST
        )
        measures.append([lazy.linear_gap.mean(), lazy.kernel_drift.mean(), lazy.weight_move.mean()])
    gap, drift, move = np.polyfit(np.log(widths), np.log(measures), 1)[0]
    assert -1.2 < gap < -0.85
    assert -1.2 < drift < -0.85
    assert -0.6 < move < -0.3


CLASSES = np.array([0, 2, 1, 1, 0, 2])


@pytest.mark.parametrize(
    ("loss", "y", "formula"),
    [
        ("logistic", np.eye(3)[CLASSES], lambda f, y: np.log1p(np.exp(-(2 * y - 1) * f)).sum()),
        ("softmax", CLASSES, lambda f, y: (logsumexp(f, axis=1) - f[range(6), y]).sum()),
        ("value", None, lambda f, y: f.sum()),
        (
            lambda f, y: (np.cos(f.sum()), np.full(f.shape, -np.sin(f.sum()))),
            None,
            lambda f, y: np.cos(f.sum()),
        ),
        (
            lambda f, y: np.sum((f[:, 0] * f[:, 1] - y) ** 2),
            Y,
            lambda f, y: np.sum((f[:, 0] * f[:, 1] - y) ** 2),
        ),
    ],
)
def test_each_loss_and_its_gradient(loss, y, formula):
    model, rows = wq.Copies(correlated_ring(4).network().centered(), 3), X[:, :2]
    theta = model.init(0)
    run = wq.train(model, rows, y, theta, wq.GradientDescent(1e-3, 1), loss=loss)
    assert_close(run.loss[0], formula(model(theta, rows), y))
    expected = differentiate(
        lambda theta, rows: formula(model(theta, rows), y), theta, rows, 2.0**-9
    )
    assert_close((theta - run.theta) / 1e-3, expected, 1e-7)


@pytest.mark.parametrize(("loss", "y"), [("logistic", np.eye(3)[CLASSES]), ("softmax", CLASSES)])
def test_stiff_flow_with_other_losses(loss, y, monkeypatch):
    model = wq.Copies(wide(8, 2), 3)
    implicit = wq.train(model, X, y, model.init(0), wq.GradientFlow(200.0), loss=loss)
    monkeypatch.setattr("wideqnn._training.flow._IMPLICIT_GRADIENTS", math.inf)
    assert_close(
        implicit.loss,
        wq.train(model, X, y, model.init(0), wq.GradientFlow(200.0), loss=loss).loss,
        1e-5,
    )


def test_minimising_an_energy_with_no_data():
    circuit = wq.Circuit(2, weights=3)
    circuit.ry(circuit.weights[:2], [0, 1])
    circuit.cx(0, 1)
    circuit.ry(circuit.weights[2], 0)
    net = wq.Network(circuit, {"Z0 Z1": 1.0, "X0": 0.5, "X1": 0.5})
    assert wq.train(net, None, None, net.init(0), wq.GradientFlow(math.inf)).loss[
        -1
    ] == pytest.approx(-math.sqrt(2))


def test_an_ensemble_trains_as_its_members_do_on_the_same_batches():
    net, optimizer = correlated_ring(6).network().centered(), wq.Adam(0.05, 10, batch_size=4)
    theta = net.init(0, size=3)
    together = wq.train(
        net, X[:, :2], Y, theta, optimizer, frozen=[1], record=X_TEST[:, :2], record_every=4, seed=0
    )
    alone = wq.train(net, X[:, :2], Y, theta[2], optimizer, frozen=[False, True, False], seed=0)
    assert_close(together.theta[2], alone.theta)
    assert_close(together.loss[2], alone.loss)
    assert np.array_equal(together.theta[:, 1], theta[:, 1])
    assert np.array_equal(theta, net.init(0, size=3))
    assert together.recorded.tolist() == [0, 4, 8, 10]
    assert_close(together.predictions[:, -1], net(together.theta, X_TEST[:, :2]))
    assert_close(alone.loss[0], net.loss_and_gradient(theta[2], X[:, :2], Y)[0])


@pytest.mark.parametrize("optimizer", [wq.Adam(0.05, 4), wq.GradientDescent(0.01, 4, momentum=0.5)])
def test_a_large_ensemble_moves_as_its_members_do_alone(optimizer):
    net = wide(1000, 2)
    theta = net.init(0, size=40)
    together = wq.train(net, X, Y, theta, optimizer).theta
    for member in (0, 16, 39):
        assert_close(together[member], wq.train(net, X, Y, theta[member], optimizer).theta)


def test_an_epoch_of_batches_adds_up_to_the_whole_gradient():
    net = correlated_ring(6).network().centered()
    theta = net.init(0)
    run = wq.train(net, X[:, :2], Y, theta, wq.GradientDescent(1e-8, 3, batch_size=2), seed=0)
    assert_close((theta - run.theta) / 3e-8, net.loss_and_gradient(theta, X[:, :2], Y)[1], 1e-5)


def test_parameter_shift_is_unbiased_and_has_the_variance_of_its_shots():
    def build(c, x, w):
        c.ry(2 * w[0] + x[0], [0, 1])
        c.crx(w[1], 0, 1)
        c.ry(w[2] * x[0] * w[0], 0)

    net, theta, rows = Case(build, 2, 1, 3).network(), np.array([0.4, 1.1, -0.7]), [[0.3], [0.9]]
    run = wq.train(
        net,
        rows,
        None,
        np.tile(theta, (300, 1)),
        wq.GradientDescent(1.0, 1),
        shots=10**4,
        seed=0,
        guard=False,
    )
    assert_close((theta - run.theta).mean(axis=0), net.jacobian(theta, rows).sum(axis=0), 0.01)
    net = Case(lambda c, x, w: c.rx(w[0], 0), 1, 0, 1).network()
    run = wq.train(
        net,
        None,
        None,
        np.full((2000, 1), 0.6),
        wq.GradientDescent(1.0, 1),
        shots=50,
        seed=0,
        guard=False,
    )
    assert run.theta.var() == pytest.approx(np.cos(0.6) ** 2 / 100, rel=0.1)


@pytest.mark.parametrize("excess", [1.5, 10, 1e4])
def test_a_diverging_run_stops_with_a_rate_that_works(excess):
    net = wide(256)
    theta, rate = net.init(0), excess * wq.Forecast(net, X, Y).max_learning_rate
    with pytest.raises(
        wq.DivergedError, match=r"Use a learning rate of .* for the mean squared"
    ) as caught:
        wq.train(net, X, Y, theta, wq.GradientDescent(rate, 100))
    assert caught.value.run.status == "diverged"
    assert (
        np.diff(wq.train(net, X, Y, theta, wq.GradientDescent(caught.value.learning_rate, 30)).loss)
        < 0
    ).all()


@pytest.mark.parametrize(
    "optimizer", [wq.GradientDescent(0.01, 50), wq.GradientFlow(0.5, steps=50)]
)
def test_a_stopped_or_interrupted_run_keeps_what_it_has(optimizer):
    def interrupt(state):
        if state.step == 7:
            raise KeyboardInterrupt

    net = wide(16)
    whole = wq.train(net, X, Y, net.init(0), optimizer, record_weights=True)
    stopped = wq.train(net, X, Y, net.init(0), optimizer, callback=lambda state: state.step == 7)
    with pytest.warns(UserWarning, match="interrupted after step 7"):
        interrupted = wq.train(net, X, Y, net.init(0), optimizer, callback=interrupt)
    for run, status in ((stopped, "stopped"), (interrupted, "interrupted")):
        assert run.status == status
        assert_close(run.loss, whole.loss[:8])
        assert_close(run.theta, whole.weights[7])


def test_long_work_shows_progress(capsys, monkeypatch):
    monkeypatch.setattr("wideqnn._progress._QUIET_SECONDS", 0)
    net = wide(4)
    wq.train(net, X, Y, net.init(0), wq.Adam(0.01, 3), progress=True)
    out, err = capsys.readouterr()
    assert (out, "Training" in err) == ("", True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net, w: wq.GradientDescent(-1, 3), "learning_rate"),
        (lambda net, w: wq.GradientFlow([2, 1]), "increasing"),
        (lambda net, w: wq.train(net, X, Y, w, "adam"), "wq.Adam"),
        (lambda net, w: wq.train(net, X, Y, w, wq.Adam(0.1, 1), loss="hinge"), "one of"),
        (lambda net, w: wq.train(net, X, Y, w, wq.Adam(0.1, 1), loss="logistic"), "labels ±1"),
        (lambda net, w: wq.train(net, X, Y, w, wq.Adam(0.1, 1), frozen=[99]), "frozen"),
        (lambda net, w: wq.train(net, X, Y, w, wq.GradientFlow(1), shots=10), "exact gradients"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(wq.InputError, match=message):
        call(wide(4), wide(4).init(0))


@pytest.mark.parametrize(
    ("loss", "y", "time", "derivative"),
    [
        ("squared", np.eye(3)[CLASSES], 300, lambda f, y: f - y),
        ("logistic", np.eye(3)[CLASSES], 30, lambda f, y: expit(f) - y),
        ("softmax", np.eye(3)[CLASSES], 30, lambda f, y: softmax(f, axis=1) - y),
        ("value", None, 0.3, lambda f, y: np.ones_like(f)),
        (lambda f, y: (np.sum(f**4) / 4e6, f**3 / 1e6), None, 1e5, lambda f, y: f**3 / 1e6),
    ],
)
def test_the_flow_meets_its_tolerance_on_held_out_rows(loss, y, time, derivative, monkeypatch):
    monkeypatch.setattr("wideqnn._training.flow._IMPLICIT_GRADIENTS", -math.inf)
    model, rows = wq.Copies(wide(4, 2), 3), X / 4
    theta = model.init(0)

    def velocity(_, weights):
        return -model.vjp(weights, rows, derivative(model(weights, rows), y))

    exact = solve_ivp(velocity, (0, time), theta, "LSODA", rtol=1e-11, atol=1e-12).y[:, -1]
    for tolerance in (1e-4, 1e-7):
        flow = wq.GradientFlow(time, steps=2, tolerance=tolerance)
        run = wq.train(model, rows, y, theta, flow, loss=loss)
        assert np.abs(model(run.theta, X_TEST) - model(exact, X_TEST)).max() < 10 * tolerance
