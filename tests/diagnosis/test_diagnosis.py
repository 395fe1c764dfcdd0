"""Each finding fires on a circuit built to have its fault, and none on the default circuit."""

import numpy as np
import pytest
from sklearn.datasets import load_iris

import wideqnn as wq
from tests.helpers.circuits import correlated_ring
from tests.helpers.reference import Case
from wideqnn._diagnosis.inputs import input_findings
from wideqnn._models.model import function_of
from wideqnn._recipe.candidates import Candidate
from wideqnn._recipe.problem import LearningProblem
from wideqnn._recipe.validation import comparable_error, trial_of

X = np.random.default_rng(0).normal(scale=0.6, size=(80, 2))
Y = np.tanh(2 * X[:, 0] * X[:, 1] + X[:, 0])


def ring(qubits=400, layers=3, inputs=2, **options):
    return wq.Network(wq.circuits.brickwork(qubits, layers, inputs), **options)


def built(encode, qubits=6):
    def build(c, x, w):
        for layer in range(2):
            c.ry(w[layer * qubits : (layer + 1) * qubits], range(qubits))
            encode(c, x, np.arange(qubits), layer)
            c.cz(range(layer, qubits - 1, 2), range(layer + 1, qubits, 2))

    return Case(build, qubits, 2, 2 * qubits).network()


def with_last_rz():
    circuit = wq.Circuit(2, 2, 4)
    circuit.ry(circuit.weights[:2] + circuit.inputs, [0, 1])
    circuit.rz(circuit.weights[2:], [0, 1])
    return wq.Network(circuit)


@pytest.mark.parametrize("normalised", [False, True])
def test_none_fires_on_the_default_circuit(normalised):
    net = ring(1000, 4)
    diagnosis = wq.diagnose(net.normalized(X) if normalised else net, X, Y)
    assert list(diagnosis) == []
    assert len(diagnosis.checks) == 12
    assert "no quantum advantage" in diagnosis["cost"].message
    assert diagnosis["learning rate"].value == pytest.approx(
        wq.Forecast(net.normalized(X) if normalised else net, X, Y).max_learning_rate
    )


@pytest.mark.parametrize(
    ("name", "call", "phrase"),
    [
        (
            "vanishing gradients",
            lambda: wq.diagnose(ring(14, observable=wq.Projector("0" * 14)), X, Y),
            "local terms",
        ),
        (
            "dead weights",
            lambda: wq.diagnose(with_last_rz(), X, Y),
            "2 of 4 weights have no gradient: w[2], w[3]",
        ),
        ("dead weights", lambda: wq.diagnose(wq.Network(wq.Circuit(2, 2, 1)), X, Y), "1 of 1"),
        (
            "unread features",
            lambda: wq.diagnose(built(lambda c, x, q, _: c.ry(x[0], q)), X, Y),
            "x[1]",
        ),
        (
            "symmetry",
            lambda: wq.diagnose(built(lambda c, x, q, k: c.rx(x[(q + k) % 2], q)), X, Y),
            "x from −x",
        ),
        (
            "symmetry",
            lambda: wq.diagnose(built(lambda c, x, q, _: c.ry(x[0] + x[1], q)), X, Y),
            "x[0] from x[1]",
        ),
        (
            "symmetry",
            lambda: wq.diagnose(ring(8), np.vstack([X, X[3] + [2 * np.pi, 0]]), [*Y, 0]),
            "row 3 from row 80",
        ),
        ("mean", lambda: wq.diagnose(correlated_ring(400).network(), X, Y), "centered()"),
        ("reach", lambda: wq.diagnose(ring(layers=1), X, np.sign(X[:, 0] * X[:, 1])), "RBF"),
        (
            "learning rate",
            lambda: wq.diagnose(ring(), X, Y, learning_rate=1.0),
            "mean squared error",
        ),
        ("shots", lambda: wq.diagnose(ring(8).with_noise(depolarize=0.5), X, Y), "shots"),
        ("forecast", lambda: wq.diagnose(ring(4), X, Y), "independent parts"),
    ],
)
def test_each_fault_is_found(name, call, phrase):
    diagnosis = call()
    assert name in [finding.name for finding in diagnosis]
    assert phrase in f"{diagnosis[name].message} {diagnosis[name].remedy}"
    assert "FAULT" in str(diagnosis)


def test_a_slow_circuit_is_flagged_and_not_trained(monkeypatch):
    net = ring(100)
    function_of(net).computation.operations = 5e9
    monkeypatch.setattr("wideqnn._recipe.method.train", None)  # Any training would fail.
    diagnosis = wq.diagnose(net, X[:20], Y[:20])
    assert diagnosis["cost"].fired
    assert "advantage" not in diagnosis["cost"].message
    assert "No real networks" in diagnosis["forecast"].message


def test_trends_tell_a_plateau_from_a_local_cost():
    def projected(qubits):
        circuit = wq.Circuit(qubits, weights=qubits)
        circuit.rx(circuit.weights, range(qubits))
        return wq.Network(circuit, wq.Projector("0" * qubits))

    trend = wq.gradient_trend(projected, [2, 4, 8])
    np.testing.assert_allclose(trend["variance"], (3 / 8) ** np.array([1, 3, 7]) / 8)
    assert wq.diagnose(ring(8), X, Y, trend=trend)["vanishing gradients"].fired
    assert abs(wq.gradient_trend(ring, [50, 400], X)["power"].iloc[-1]) < 1e-9


def test_compare_ranks_by_what_can_be_learned():
    candidates = {
        "flat": ring(layers=1),
        "<b>": ring(),
        "deep": ring(400, 40, budget=wq.Budget(memory=1e8)),
    }
    table = wq.compare(candidates, X, np.where(X[:, 0] * X[:, 1] > 0, "same", "opposite"))
    assert list(table.index) == ["<b>", "flat", "deep"]
    assert table["error"].iloc[0] < 0.6 < 0.9 < table["error"].iloc[1]
    assert "too costly" in table.loc["deep", "note"]
    assert (
        wq.compare({"ring": wq.circuits.brickwork(100, 3, 4)}, *load_iris(return_X_y=True))[
            "error"
        ].iloc[0]
        < 0.15
    )


def test_compare_gives_either_loss_the_same_error_for_the_same_outputs():
    problem = LearningProblem(ring(), X, np.sign(X[:, :1]), has_classes=True)
    rows = np.arange(len(X))
    outputs = X[:, :1] + 0.2 * X[:, 1:2]
    errors = []
    for are_logits in (False, True):
        arrays = (rows, np.ones(1), outputs[None])
        held_out = trial_of(Candidate(1.0), problem, *arrays, are_logits=are_logits).held_out
        errors.append((held_out.squared_error, comparable_error(held_out, problem)))
    (raw, first), (squashed, second) = errors
    assert first == second < min(raw, squashed)


def test_the_spread_of_the_loss_matches_samples():
    model = wq.Copies(correlated_ring(8).network(), 2)
    y = np.stack([Y, -Y], axis=1)[:6]
    forecast = wq.Forecast(model, X[:6], y)
    losses = 0.5 * np.square(forecast.predict(X[:6], 0.05).sample(40_000, seed=0) - y).sum(
        axis=(1, 2)
    )
    assert forecast.loss_std(0.05) == pytest.approx(losses.std(), rel=0.03)


def test_the_advised_input_scale_helps_real_training():
    def real_error(rows):
        net = ring(100).normalized(rows)
        time = wq.Forecast(net, rows[:60], Y[:60]).best_time
        run = wq.train(net, rows[:60], Y[:60], net.init(0), wq.GaussNewton(time))
        return np.mean((net(run.theta, rows[60:]) - Y[60:]) ** 2)

    findings = [wq.diagnose(ring(100), k * X[:60], Y[:60])["input scale"] for k in (16, 1600)]
    assert real_error(findings[0].value * 16 * X) < real_error(16 * X) / 4
    for factor, finding in zip((16, 1600), findings, strict=True):
        assert finding.fired
        assert finding.remedy == f"Multiply the inputs by {finding.value:g}."
        # The advice undoes the whole factor: X itself is within a factor 2 of the best scale.
        assert 0.5 < finding.value * factor < 2


def test_a_scale_that_only_the_limit_could_use_is_not_advised():
    rows = 0.56 * np.random.default_rng(0).normal(size=(100, 40))
    net, y = ring(200, 2, 40), rows[:, 0] / 0.56
    assert wq.Forecast(net.normalized(rows), rows / 16, y).validation.errors.min() < 0.05
    diagnosis = wq.diagnose(net, rows, y)
    assert diagnosis["input scale"].value > 0.3
    assert "Feed only x[0]" in diagnosis["reach"].remedy


@pytest.mark.parametrize(
    ("broken", "mended", "remedy"),
    [
        (
            lambda c, x, q, k: c.rx(x[(q + k) % 2], q),
            lambda c, x, q, k: c.rx(x[(q + k) % 2] + 1, q),
            "Add a constant",
        ),
        (
            lambda c, x, q, _: c.ry(x[0] + x[1], q),
            lambda c, x, q, _: (c.ry(x[0], q), c.rx(x[1] + 1, q)),
            "a gate of its own",
        ),
        (
            lambda c, x, q, _: c.ry(x[0], q),
            lambda c, x, q, _: (c.ry(x[0], q), c.rx(x[1] + 1, q)),
            "Give each a gate",
        ),
    ],
)
def test_the_remedies_for_blind_circuits_work(broken, mended, remedy):
    before, after = (
        [found for found in input_findings(built(encode), X, np.arange(80)) if found.fired]
        for encode in (broken, mended)
    )
    assert remedy in before[0].remedy
    assert after == []


def test_qaoa_needs_no_data():
    circuit = wq.Circuit(6, weights=5)
    each = np.arange(6)
    circuit.h(each)
    for gamma, beta in circuit.weights[:4].reshape(2, 2):
        circuit.rzz(gamma, each, (each + 1) % 6)
        circuit.rx(beta, each)
    circuit.rz(circuit.weights[4], each)
    diagnosis = wq.diagnose(wq.Network(circuit, {f"Z{q} Z{(q + 1) % 6}": 1.0 for q in each}))
    names = [check.name for check in diagnosis.checks]
    assert names == ["vanishing gradients", "dead weights", "shots", "cost"]
    assert [(finding.name, finding.value) for finding in diagnosis] == [("dead weights", 1)]


def test_inputs_are_judged_without_targets():
    net = built(lambda c, x, qubits, layer: c.rx(x[0], qubits))
    assert wq.diagnose(net, X)["unread features"].value == 1
    with pytest.raises(wq.InputError, match="needs y"):
        wq.diagnose(net, X, learning_rate=0.1)
    with pytest.raises(wq.InputError, match="without X"):
        wq.diagnose(net, y=Y)
