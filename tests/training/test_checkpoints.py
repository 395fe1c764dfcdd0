"""A run that is killed and resumed against an unbroken one."""

import itertools
import math
import shutil

import numpy as np
import pytest

import wideqnn as wq
from tests.helpers.folders import SAMPLES
from wideqnn._errors import UnsettledError
from wideqnn._models.network_function import NetworkFunction

NET = wq.Network(wq.circuits.brickwork(6, 2, 2))
X = np.arange(14).reshape(7, 2) * 0.75 % 4 - 2
Y = np.sin(X[:, 0])
THETA = np.arange(36).reshape(3, 12) * 0.875 % 3
ADAM = wq.Adam(0.05, 12, batch_size=3)
SAMPLE = SAMPLES / "checkpoint-1.npz"


def fresh_rows(rng):
    rows = rng.normal(size=(5, 2))
    return rows, rows[:, 0]


def train(**changes):
    call = {"model": NET, "X": X, "y": Y, "theta": THETA, "optimizer": ADAM, "seed": 0}
    return wq.train(**call | changes)


def kill_at(step, path, **changes):
    def callback(state):
        if state.step == step:
            raise SystemExit

    with pytest.raises(SystemExit):
        train(checkpoint=path, checkpoint_seconds=1e-9, callback=callback, **changes)


@pytest.mark.parametrize("step", [0, 5])
@pytest.mark.parametrize(
    ("changes", "tolerance"),
    [
        ({"record": X[:2], "record_every": 4}, 0),
        ({"optimizer": wq.GradientDescent(0.01, 9, momentum=0.5), "record_weights": True}, 0),
        ({"shots": 50, "theta": THETA[0], "frozen": [1]}, 0),
        ({"X": fresh_rows, "y": None, "optimizer": wq.Adam(0.05, 12)}, 0),
        ({"optimizer": wq.LBFGS(12, history=3), "frozen": [2]}, 0),
        ({"optimizer": wq.GaussNewton(1.0), "sample_weight": np.arange(7), "record": X}, 0),
        ({"optimizer": wq.GradientFlow(0.5, steps=10), "record": X}, 1e-7),
        ({"optimizer": wq.GradientFlow(math.inf), "X": X[:1], "y": Y[:1]}, 1e-7),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(changes, tolerance, step, tmp_path):
    path, unbroken = tmp_path / "run.npz", train(**changes)
    kill_at(step, path, **changes)
    seen = []
    resumed = train(checkpoint=path, callback=lambda state: seen.append(state.step), **changes)
    again = train(checkpoint=path, callback=lambda state: seen.append(state.step), **changes)
    assert seen == list(range(step + 1, len(unbroken.times)))
    for run in (resumed, again):
        for name in ("theta", "loss", "times", "recorded", "predictions", "weights"):
            if (expected := getattr(unbroken, name)) is None:
                assert getattr(run, name) is None
            else:
                np.testing.assert_allclose(getattr(run, name), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"optimizer": wq.Adam(0.05, 12, batch_size=4)}, "optimizer"),
        ({"theta": THETA[:2]}, "theta"),
        ({"X": X + 1}, "X"),
        ({"seed": 1}, "seed"),
        ({"shots": 10}, "shots"),
        ({"record": X}, "record"),
        ({"y": -Y}, "y"),
        ({"frozen": [0]}, "frozen"),
        ({"sample_weight": np.arange(7)}, "sample_weight"),
        ({"loss": lambda f, y: 0.5 * np.sum((f - y) ** 2)}, ".*loss"),
        ({"model": NET.normalized(X)}, "model"),
    ],
)
def test_another_run_is_refused(changes, cause, tmp_path):
    path = tmp_path / "run.npz"
    kill_at(3, path)
    before = path.read_bytes()
    with pytest.raises(wq.InputError, match=f"another {cause}"):
        train(checkpoint=path, **changes)
    assert path.read_bytes() == before


@pytest.mark.parametrize("content", [b"", b"my notes", SAMPLE.read_bytes()[:-100]])
def test_any_other_file_is_refused_and_kept(content, tmp_path):
    (path := tmp_path / "run.npz").write_bytes(content)
    with pytest.raises(wq.InputError, match="not a checkpoint"):
        train(checkpoint=path)
    assert path.read_bytes() == content


def test_runs_that_start_alike_are_told_apart(tmp_path):
    """At zero weights, the second weight has no gradient and a gate on it has no effect."""

    def call(extra=False, **options):
        circuit = wq.Circuit(1, 0, 2)
        circuit.rx(circuit.weights[0], 0)
        circuit.rz(circuit.weights[1] * (1 + extra), 0)
        net, path = wq.Network(circuit, {"X0": 1, "Y0": 1}), tmp_path / "run.npz"
        options = {"loss": lambda f, y: f.sum()} | options
        return wq.train(net, None, None, [0, 0], wq.Adam(0.1, 3), checkpoint=path, **options)

    call()
    for changes, cause in [
        ({"frozen": [1]}, "frozen"),
        ({"extra": True}, "model"),
        ({"loss": lambda f, y: f.sum() + f.sum() ** 3}, "loss"),
    ]:
        with pytest.raises(wq.InputError, match=f"another {cause}"):
            call(**changes)
    assert call(frozen=[]).status == "finished"


@pytest.mark.parametrize(
    ("changes", "cause"), [({"seed": 1}, "seed"), ({"y": -Y}, "model, y, loss or frozen")]
)
def test_format_version_1_is_told_apart_as_it_was(changes, cause, tmp_path):
    with pytest.raises(wq.InputError, match=f"another {cause}"):
        train(checkpoint=shutil.copy(SAMPLE, tmp_path), **changes)


def test_format_version_1_resumes(tmp_path):
    seen = []
    run = train(checkpoint=shutil.copy(SAMPLE, tmp_path), callback=lambda s: seen.append(s.step))
    assert seen[0] == 6
    np.testing.assert_allclose(run.theta, train().theta, atol=1e-9)


TRUNCATED = wq.Network(NET.circuit, tolerance=0.01, strategy=wq.Strategy(engine="truncated"))
# The calls of which format version 2 stored the first three steps.
VERSION_2 = {
    "adam": {},
    "gauss-newton": {"optimizer": wq.GaussNewton(1.0)},
    "lbfgs": {"optimizer": wq.LBFGS(300)},
    "tolerance": {"model": TRUNCATED},
}


@pytest.mark.parametrize("name", VERSION_2)
def test_format_version_2_resumes(name, tmp_path):
    path = shutil.copy(SAMPLE.with_name(f"checkpoint-2-{name}.npz"), tmp_path)
    changes, seen = VERSION_2[name], []
    with pytest.raises(wq.InputError, match="another model"):
        train(checkpoint=path, **changes | {"model": changes.get("model", NET).normalized(X)})
    run = train(checkpoint=path, callback=lambda state: seen.append(state.step), **changes)
    assert seen[0] == 4
    tolerance = 0.1 if name == "tolerance" else 1e-9
    np.testing.assert_allclose(run.loss[:, -1], train(**changes).loss[:, -1], atol=tolerance)


def test_a_checkpoint_asks_a_truncated_model_only_near_its_start(tmp_path, monkeypatch):
    values = NetworkFunction.values

    def only_near(function, theta, X):
        if np.abs(theta - THETA).max() > 0.01:
            raise UnsettledError("The values do not settle.")
        return values(function, theta, X)

    monkeypatch.setattr(NetworkFunction, "values", only_near)
    call = {"model": TRUNCATED, "optimizer": wq.Adam(1e-4, 2)}
    assert np.array_equal(train(checkpoint=tmp_path / "run.npz", **call).theta, train(**call).theta)


def test_no_seed_is_fresh_unless_there_is_a_checkpoint(tmp_path):
    assert not np.array_equal(train(seed=None).theta, train(seed=None).theta)
    assert np.array_equal(train(seed=None, checkpoint=tmp_path / "run.npz").theta, train().theta)


OPTIONS = {
    "tolerance": {"model": TRUNCATED},
    "float32": {"model": NET.on("cpu", dtype="float32")},
    "centered": {"model": NET.centered()},
    "batches": {"optimizer": wq.Adam(lambda step: 0.05 / (1 + step), 4, batch_size=3)},
    "SPSA": {"optimizer": wq.SPSA(4)},
    "NaturalGradient": {"optimizer": wq.NaturalGradient(0.01, 4, regularization=0.1)},
    "LBFGS": {"optimizer": wq.LBFGS(4)},
    "GaussNewton": {"optimizer": wq.GaussNewton([0.01, 0.02, 0.03])},
    "fresh rows": {"X": fresh_rows, "y": None},
    "own loss": {"loss": lambda f, y: np.log(np.cosh(f - y)).sum()},
    "sample_weight": {"sample_weight": np.arange(7) / 4},
    "frozen": {"frozen": [1, 4]},
    "shots": {"shots": 20},
    "record": {"record": X[:2], "record_weights": True, "record_every": 2},
}
SECOND_ORDER = ("LBFGS", "GaussNewton")
REFUSED = {
    *itertools.product(SECOND_ORDER, ["fresh rows", "shots"]),
    ("GaussNewton", "own loss"),
    ("batches", "fresh rows"),
    ("fresh rows", "sample_weight"),
    ("own loss", "sample_weight"),
}


@pytest.mark.parametrize(
    "pair",
    [(a, b) for a, b in itertools.combinations(OPTIONS, 2) if not OPTIONS[a].keys() & OPTIONS[b]],
    ids=" and ".join,
)
def test_any_two_options_work_with_a_checkpoint(pair, tmp_path):
    changes = {"optimizer": wq.Adam(0.05, 4)} | OPTIONS[pair[0]] | OPTIONS[pair[1]]
    if pair in REFUSED:
        with pytest.raises(wq.InputError, match=r"needs|no effect"):
            train(**changes)
        return
    kill_at(2, tmp_path / "run.npz", **changes)
    resumed, unbroken = train(checkpoint=tmp_path / "run.npz", **changes), train(**changes)
    assert np.array_equal(resumed.theta, unbroken.theta)
    assert np.array_equal(resumed.loss, unbroken.loss)
