"""Many steps in one compiled call give what single steps do."""

import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax

import wideqnn as wq
from wideqnn._backends import threads
from wideqnn._models.model import function_of
from wideqnn._states.evaluator import StateEvaluator
from wideqnn._training.compiled_steps import CompiledSteps

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (11, 2))
SIGNS = np.sign(X[:, 0])
CLASSES = np.eye(3)[RNG.integers(3, size=11)]
ROW_WEIGHTS = RNG.uniform(0, 2, 11)
CIRCUIT = wq.circuits.brickwork(4, 2, 2)
NET = wq.Network(CIRCUIT, {"Z0": 1.0, "Z1 Z2": 0.5, "I": 0.25}, norm=1.5)
OUTPUTS = wq.Network(CIRCUIT, ["Z0", "Z1", "X2"], strategy=wq.Strategy(engine="pauli"))
DENSE = wq.Network(CIRCUIT, "Z1", strategy=wq.Strategy(engine="dense"))

SCALED = wq.Circuit(2, 2, 4)
SCALED.ry(SCALED.weights[:2] * SCALED.inputs + SCALED.weights[2:], [0, 1])
SCALED.cx(0, 1)
MIXED = wq.Network(SCALED, [{"Z1": 1.0, "I": 0.5}, "X0"], init=wq.Normal(0, 1))

# Each loss's terms and slopes.
FORMULAS = {
    "squared": lambda f, y: ((f - y) ** 2 / 2, f - y),
    "logistic": lambda f, y: (-np.log(expit(y * f)), -y * expit(-y * f)),
    "softmax": lambda f, y: (-y * log_softmax(f, axis=1), softmax(f, axis=1) - y),
    "value": lambda f, y: (f, np.ones_like(f)),
}


@pytest.fixture
def calls(monkeypatch):
    """The number of steps in each compiled call."""
    counts = []
    take = CompiledSteps.take

    def counted(self, steps, *arguments):
        counts.append(len(steps))
        return take(self, steps, *arguments)

    monkeypatch.setattr(CompiledSteps, "take", counted)
    return counts


def momentum_by_hand(model, y, theta, loss, rates, batches):
    """With momentum 0.5, weights on the rows, and the first weight frozen."""
    velocity = 0
    losses = []
    for rate, rows in zip(rates, batches, strict=True):
        values, jacobian = model.value_and_jacobian(theta, X[rows])
        terms, slopes = FORMULAS[loss](values, None if y is None else y[rows])
        weights = ROW_WEIGHTS[rows] * len(X) / len(rows)
        losses.append(np.sum(weights * terms.T))
        gradient = np.tensordot((weights * slopes.T).T, jacobian, slopes.ndim)
        gradient[0] = 0
        velocity = 0.5 * velocity + rate * gradient
        theta = theta - velocity
    return theta, losses


@pytest.mark.parametrize("batch_size", [None, 4])
@pytest.mark.parametrize(
    ("model", "y", "loss"),
    [
        (NET, X[:, 0], "squared"),
        (NET.centered(), SIGNS, "logistic"),
        (DENSE, None, "value"),
        (OUTPUTS, CLASSES, "softmax"),
        (wq.Copies(NET, 3), CLASSES, "softmax"),
        (wq.Copies(NET, 3), CLASSES, "squared"),
        (wq.Head(NET), SIGNS, "logistic"),
        (wq.Head(NET, 3), CLASSES, "softmax"),
        (wq.Head(MIXED, 3), CLASSES, "squared"),
    ],
)
def test_steps_agree_with_a_loop_over_jacobians(model, y, loss, batch_size, calls):
    rates = 0.02 * 0.9 ** np.arange(9)
    rng = np.random.default_rng(np.random.default_rng(5).integers(1 << 62))
    shuffled = np.concatenate([rng.permutation(11) for _ in range(4)])
    batches = shuffled[:36].reshape(9, 4) if batch_size else [np.arange(11)] * 9
    optimizer = wq.GradientDescent(lambda step: rates[step], 9, 0.5, batch_size=batch_size)
    options = {"loss": loss, "sample_weight": ROW_WEIGHTS, "frozen": [0], "seed": 5}
    run = wq.train(model, X, y, model.init(0, size=3), optimizer, **options)
    assert calls == [9]
    for start, theta, losses in zip(run.initial_theta, run.theta, run.loss, strict=True):
        expected = momentum_by_hand(model, y, start, loss, rates, batches)
        np.testing.assert_allclose(theta, expected[0], atol=1e-12)
        np.testing.assert_allclose(losses[1:-1], expected[1][1:], atol=1e-12)


@pytest.mark.parametrize("batch_size", [None, 3])
def test_the_bits_do_not_depend_on_threads_callbacks_or_records(batch_size, calls, monkeypatch):
    theta = NET.init(0, size=150)
    y = RNG.normal(size=(150, 11))

    def trained(**options):
        return wq.train(
            NET, X, y, theta, wq.Adam(0.05, 12, batch_size=batch_size), seed=0, **options
        )

    monkeypatch.setattr(threads, "_count", 1)
    whole = trained()
    monkeypatch.setattr(threads, "_count", 3)
    recorded = trained(record_weights=True, record_every=5)
    seen = []
    watched = trained(callback=lambda state: seen.append(state.theta))
    assert calls == [12, 1, 5, 5, 1] + [1] * 12
    for run in (trained(), recorded, watched):
        np.testing.assert_array_equal(run.theta, whole.theta)
        np.testing.assert_array_equal(run.loss, whole.loss)
    for index, step in enumerate([0, 5, 10, 12]):
        np.testing.assert_array_equal(recorded.weights[:, index], seen[step])

    monkeypatch.setattr(CompiledSteps, "if_possible", lambda *_: None)
    np.testing.assert_allclose(trained().theta, whole.theta, atol=1e-10)


def test_threads_that_share_each_stage_give_the_same_bits(monkeypatch):
    runs = []
    for count, shortest in ((1, threads.SHORTEST_TASK_SECONDS), (3, 1e-9)):
        monkeypatch.setattr(threads, "_count", count)
        monkeypatch.setattr(threads, "SHORTEST_TASK_SECONDS", shortest)
        net = wq.Network(wq.circuits.brickwork(12, 2, 2))
        optimizer = wq.Adam(0.05, 6, batch_size=7)
        runs.append(wq.train(net, X, SIGNS, net.init(0, size=3), optimizer, seed=0))
    np.testing.assert_array_equal(runs[0].theta, runs[1].theta)
    np.testing.assert_array_equal(runs[0].loss, runs[1].loss)


@pytest.mark.parametrize("batch_size", [None, 10])
def test_the_guard_stops_at_the_same_step_within_a_call(batch_size):
    optimizer = wq.GradientDescent(
        lambda step: 0.01 if step < 37 else 30, 90, batch_size=batch_size
    )
    errors = []
    for callback in (None, lambda state: False):
        with pytest.raises(wq.DivergedError) as caught:
            wq.train(NET, X, X[:, 0], NET.init(0), optimizer, seed=0, callback=callback)
        errors.append(caught.value)
    assert str(errors[0]) == str(errors[1])
    assert 37 < len(errors[0].run.loss) < 90
    np.testing.assert_array_equal(errors[0].run.loss, errors[1].run.loss)
    np.testing.assert_array_equal(errors[0].run.theta, errors[1].run.theta)


def test_an_angle_that_becomes_undefined_within_a_call_is_named():
    circuit = wq.Circuit(1, weights=1)
    circuit.ry(np.sqrt(circuit.weights[0]), 0)
    net = wq.Network(circuit, {"Z0": -1.0})
    with pytest.raises(wq.InputError, match=r"computes sqrt\(-0\.0"):
        wq.train(net, None, None, [1.0], wq.GradientDescent(0.1, 500))


def test_an_interrupt_within_a_call_leaves_a_checkpoint_that_resumes(tmp_path, monkeypatch):
    def trained(**options):
        optimizer = wq.Adam(0.05, 20, batch_size=4)
        records = {"record": X[:2], "record_every": 6}
        return wq.train(NET, X, SIGNS, NET.init(0), optimizer, seed=0, **records, **options)

    take = CompiledSteps.take

    def interrupted(self, steps, *arguments):
        taken = take(self, steps, *arguments)
        if 9 in steps:
            raise KeyboardInterrupt
        return taken

    with monkeypatch.context() as patch:
        patch.setattr(CompiledSteps, "take", interrupted)
        with pytest.warns(UserWarning, match="after step 6"):
            trained(checkpoint=tmp_path / "run.npz")
    resumed, whole = trained(checkpoint=tmp_path / "run.npz"), trained()
    for name in ("theta", "loss", "times", "predictions"):
        np.testing.assert_array_equal(getattr(resumed, name), getattr(whole, name))


def test_observables_that_share_a_state_take_compiled_steps_on_few_rows(calls):
    circuit = wq.Circuit(4, weights=48, inputs=2)
    circuit.rx(circuit.inputs, [0, 1])
    for layer, weights in enumerate(circuit.weights.reshape(6, 2, 4)):
        circuit.ry(weights[0], range(4))
        circuit.rz(weights[1], range(4))
        circuit.cx(range(4), (np.arange(4) + 1 + layer % 3) % 4)
    net = wq.Network(circuit, ["Z0", "Z1", "Z2"])
    assert isinstance(function_of(net).computation.summing_evaluator, StateEvaluator)
    optimizer = wq.GradientDescent(0.01, 5, 0.5)
    run = wq.train(net, X, CLASSES, net.init(0), optimizer, sample_weight=ROW_WEIGHTS, frozen=[0])
    assert calls == [5]
    theta, _ = momentum_by_hand(net, CLASSES, net.init(0), "squared", [0.01] * 5, [range(11)] * 5)
    np.testing.assert_allclose(run.theta, theta, atol=1e-12)
