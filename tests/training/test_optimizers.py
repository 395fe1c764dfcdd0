"""Heads, schedules, L-BFGS, SPSA and the natural gradient, against PennyLane, SciPy and PyTorch."""

import pickle

import numpy as np
import pennylane as qml
import pytest
import torch
from scipy.optimize import minimize
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import wideqnn as wq
from tests.helpers.reference import assert_close, differentiate
from wideqnn.estimators import QNNRegressor
from wideqnn.torch import QuantumLayer

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (12, 2))
Y = np.sin(2 * X[:, 0]) + X[:, 1] ** 2
NET = wq.Network(wq.circuits.brickwork(4, 3, 2))
LISTED = wq.Network(NET.circuit, ["Z0", "X1", {"Z2 Z3": 2.0, "I": 1.0}])
HEADS = {
    "one output": (lambda: wq.Head(NET.centered()), (12,)),
    "same shape": (lambda: wq.Head(LISTED), (12, 3)),
    "to one": (lambda: wq.Head(LISTED, 1), (12,)),
    "copies": (lambda: wq.Head(wq.Copies(NET, 3), 2), (12, 2)),
    "mixture": (lambda: wq.Head(wq.Mixture(NET, 2), 2), (12, 2)),
}


@pytest.mark.parametrize("name", HEADS)
def test_a_head_is_a_linear_map_with_its_derivatives(name, tmp_path):
    build, shape = HEADS[name]
    head = build()
    theta = head.init(0, size=2) + RNG.normal(size=(2, head.num_weights))
    weights, matrix, bias = head.split(theta[1])
    expected = head.model(weights, X).reshape(12, -1) @ matrix.T + bias
    assert_close(head(theta, X)[1], expected.reshape(shape))
    jacobian = differentiate(head, theta[1], X, 2.0**-9)
    assert_close(head.jacobian(theta, X)[1], jacobian, 1e-8)
    gradient = np.tensordot(head(theta[1], X) - 1, jacobian, len(shape))
    assert_close(head.loss_and_gradient(theta, X, np.ones(shape))[1][1], gradient, 1e-8)
    wq.save(head, tmp_path / "head.wqnn")
    assert np.array_equal(wq.load(tmp_path / "head.wqnn")(theta, X), head(theta, X))
    rows = torch.tensor(X[:2], requires_grad=True)
    assert torch.autograd.gradcheck(QuantumLayer(head, theta[1], dtype=torch.float64), rows)


def test_a_head_starts_as_its_model_and_learns_a_bias():
    head = wq.Head(NET)
    assert_close(head(head.init(0), X), NET(NET.init(0), X))
    for optimizer in (wq.GaussNewton(1e3), wq.LBFGS(100), wq.Adam(0.3, 300)):
        assert wq.train(head, X, Y + 20, head.init(0), optimizer).loss[-1] < 1


def test_a_heads_gradient_from_shots_is_unbiased():
    head = wq.Head(LISTED, 2)
    theta, y = head.init(0), np.ones((2, 2))
    options = {"shots": 5, "seed": 0, "guard": False}
    run = wq.train(head, X[:2], y, np.tile(theta, (150, 1)), wq.GradientDescent(1, 1), **options)
    errors = theta - run.theta - head.loss_and_gradient(theta, X[:2], y)[1]
    assert (np.abs(errors.mean(axis=0)) <= 4 * errors.std(axis=0) / 150**0.5 + 1e-12).all()


@pytest.mark.parametrize(
    ("ours", "theirs"), [(wq.Adam, torch.optim.Adam), (wq.GradientDescent, torch.optim.SGD)]
)
def test_a_schedule_matches_pytorchs(ours, theirs, tmp_path):
    def schedule(step):
        return 0.01 * min(step, 2) * 0.9**step

    layer = QuantumLayer(NET, NET.init(0), dtype=torch.float64)
    optimizer = theirs(layer.parameters(), lr=1.0)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, schedule)
    for _ in range(8):
        optimizer.zero_grad()
        (0.5 * (layer(torch.tensor(X)) - torch.tensor(Y)).square().sum()).backward()
        optimizer.step()
        scheduler.step()
    run = pickle.loads(pickle.dumps(wq.train(NET, X, Y, NET.init(0), ours(schedule, 8))))
    assert_close(run.theta, layer.weight.detach(), 1e-7)
    assert_close(run.times[-1], sum(map(schedule, range(8))))
    wq.save({"optimizer": run.optimizer}, tmp_path / "saved.wqnn")
    assert wq.load(tmp_path / "saved.wqnn")["optimizer"] == run.optimizer


def test_lbfgs_takes_scipys_steps_for_each_member():
    theta = NET.init(0, size=3)
    NET.jacobian(theta, X)
    run = wq.train(NET, X, Y, theta, wq.LBFGS(15))
    for member, start in enumerate(theta):
        found = minimize(
            NET.loss_and_gradient, start, (X, Y), "L-BFGS-B", True, options={"maxiter": 15}
        )
        assert_close(run.theta[member], found.x, 1e-6)
        assert_close(run.loss[member, -1], found.fun, 1e-8)
    stopped = wq.train(NET, X, Y, theta, wq.LBFGS(15), frozen=[0], callback=lambda s: s.step == 3)
    assert (len(stopped.times), stopped.theta[0, 0]) == (4, theta[0, 0])


def test_lbfgs_ends_at_the_minimum_of_a_tiny_loss():
    net = wq.Network(wq.circuits.brickwork(4, 2, 0), norm=1e9)
    run = wq.train(net, None, None, net.init(0), wq.LBFGS(10**6))
    assert len(run.times) < 500
    assert run.loss[-1] == pytest.approx(-4e-9, rel=1e-8)


def test_lbfgs_backs_away_from_where_the_loss_is_not_defined():
    def barrier(f, y):
        return np.sum(100 * f - np.log(f + 0.1)), 100 - 1 / (f + 0.1)

    head = wq.Head(wq.Network(wq.circuits.brickwork(2, 1, 0)))
    run = wq.train(head, None, None, [0.5, 0.7, 1.0, 0.0], wq.LBFGS(100), loss=barrier)
    assert run.status == "finished"
    assert head(run.theta) == pytest.approx(-0.09)


def test_a_grid_search_sets_an_optimizers_options():
    optimizer = wq.Adam(0.5, 30)
    estimator = QNNRegressor(NET, input_scale=1.0, optimizer=optimizer, random_state=0)
    search = GridSearchCV(estimator, {"optimizer__learning_rate": [1e-9, 0.05]}, cv=2).fit(X, Y)
    assert search.best_estimator_.optimizer_ == wq.Adam(0.05, 30)
    assert optimizer == wq.Adam(0.5, 30)
    scheduled = wq.SPSA(3, learning_rate=lambda step: 0.1)
    assert clone(scheduled) == scheduled


def test_an_spsa_step_is_the_gradient_on_average():
    theta = NET.init(0)
    optimizer = wq.SPSA(3000, learning_rate=lambda _: 1e-12, perturbation=1e-3)
    run = wq.train(NET, X, Y, theta, optimizer, frozen=[2], seed=0)
    gradient = NET.loss_and_gradient(theta, X, Y)[1] * (np.arange(12) != 2)
    assert np.abs((theta - run.theta) / 3e-9 - gradient).max() < 0.08 * np.linalg.norm(gradient)


@pytest.mark.parametrize("shots", [None, 1000])
@pytest.mark.parametrize(
    "model", [NET, wq.Network(wq.circuits.brickwork(14, 2, 2), norm=2.0), wq.Head(NET)], ids=repr
)
def test_spsa_trains_without_tuning(model, shots):
    start = model.init(0, size=2)
    runs = [
        wq.train(model, X[:4], Y[:4], start, wq.SPSA(60), shots=shots, seed=s) for s in range(3)
    ]
    # With shots, about one seed in twelve leaves a member that starts near the noise above this.
    assert (np.median([run.loss[:, -1] / run.loss[:, 0] for run in runs], axis=0) < 0.3).all()


@pytest.mark.parametrize("regularization", [0.0, 0.05])
def test_the_natural_gradient_matches_pennylanes_full_metric(regularization):
    @qml.qnode(qml.device("default.qubit", wires=4))
    def node(w):
        qml.RY(0.7, 0)
        qml.Hadamard(1)
        qml.RX(w[0], 0)
        qml.RY(w[1], 2)
        qml.CNOT([0, 1])
        qml.IsingZZ(w[2], [1, 2])
        qml.RY(w[3], 1)
        qml.RX(w[0], 2)
        return qml.expval(qml.Z(0) @ qml.X(1) + 0.5 * qml.Y(2))

    net = wq.from_pennylane(node, weights={"w": 4})
    weights = qml.numpy.array([0.4, -0.9, 1.3, 0.2])
    optimizer = wq.NaturalGradient(0.05, 4, regularization=regularization)
    run = wq.train(net, None, None, np.array(weights), optimizer)
    theirs = qml.QNGOptimizer(0.05, approx=None, lam=regularization)
    for _ in range(4):
        weights = theirs.step(node, weights)
    assert_close(run.theta, weights, 1e-8)


def test_the_natural_gradient_of_copies_under_a_head():
    head, y = wq.Head(wq.Copies(NET, 2)), np.stack([Y, -Y], axis=1)
    theta, optimizer = head.init(0), wq.NaturalGradient(1e-3, 1, regularization=0.01)
    together = head.split(wq.train(head, X, y, theta, optimizer, frozen=[13]).theta)
    alone = wq.train(NET, X, -Y, theta[12:24], optimizer, frozen=[1])
    assert_close(together.model[12:], alone.theta)
    assert_close(together.bias, -1e-3 * (head(theta, X) - y).sum(axis=0))


@pytest.mark.parametrize(
    ("optimizer", "tolerance"),
    [
        (wq.Adam(lambda step: 0.05 / (1 + step), 6, batch_size=5), 0),
        (wq.SPSA(6, batch_size=5), 0),
        (wq.NaturalGradient(1e-3, 6, regularization=0.1), 0),
        (wq.LBFGS(6), 0),
    ],
    ids=repr,
)
def test_each_resumes(optimizer, tolerance, tmp_path):
    call = NET, X, Y, NET.init(0, size=2), optimizer
    options = {"seed": 0, "checkpoint": tmp_path / "run.npz"}
    wq.train(*call, **options, callback=lambda state: state.step == 3)
    resumed, unbroken = wq.train(*call, **options), wq.train(*call, seed=0)
    assert np.array_equal(resumed.loss[:, :4], unbroken.loss[:, :4])
    assert len(resumed.times) == 7
    assert np.abs(resumed.theta - unbroken.theta).max() <= tolerance


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wq.Adam(lambda step: 1 - step, 5), "below 0"),
        (lambda: wq.Adam(lambda step: None, 5), "schedule"),
        (lambda: wq.Adam(0.1, 5).set_params(learning_rate=-1), "learning_rate"),
        (lambda: wq.Adam(0.1, 5).set_params(rate=1), "no option rate"),
        (lambda: wq.Head(NET, 0), "outputs"),
        (lambda: wq.NaturalGradient(0.1, 1, regularization=-1), "regularization"),
        (lambda: wq.train(NET, X, Y, NET.init(0), wq.LBFGS(1), shots=5), "exact gradients"),
        (
            lambda: wq.train(
                NET.with_noise(depolarize=0.1), X, Y, NET.init(0), wq.NaturalGradient(1, 1)
            ),
            "pure state",
        ),
        (
            lambda: wq.train(wq.Mixture(NET, 1), X, Y, np.ones(13), wq.NaturalGradient(1, 1)),
            "Mixture",
        ),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(wq.InputError, match=message):
        call()
