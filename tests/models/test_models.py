"""What every call of a model keeps to: names, budgets, extreme numbers, pickling and export."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from qiskit.quantum_info import SparsePauliOp, Statevector

import wideqnn as wq
from tests.helpers.reference import assert_close
from wideqnn._budget import cgroup_limits
from wideqnn._circuit.observables import Term, TermSum

FRAME = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (5, 2)), columns=["age", "mass"])
X, Y = FRAME.to_numpy(), FRAME["age"].to_numpy()
NET = wq.Network(wq.circuits.brickwork(6, 2, 2))
THETA, DESCENT = NET.init(0), wq.GradientDescent(0.01, 2)
EXPERT = wq.Network(wq.circuits.thesis(2, 1), wq.Projector("00"))
MIXTURE = wq.Mixture(EXPERT, 3)


def named():
    circuit = wq.Circuit(2, inputs=["age", "mass"], weights=2)
    circuit.ry(circuit.inputs * [1, 2] + circuit.weights, [0, 1])
    return wq.Network(circuit)


SECOND_FRAME = {
    "named inputs": lambda Z: named()([0.1, 0.9], Z),
    "kernels": lambda Z: NET.kernels(FRAME, Z).ntk,
    "copies": lambda Z: wq.Copies(NET, 2).kernels(FRAME, Z).ntk,
    "empirical_ntk": lambda Z: NET.empirical_ntk(THETA, FRAME, Z),
    "product": lambda Z: NET.empirical_ntk_product(THETA, FRAME, Y, Z),
    "mixture": lambda Z: MIXTURE.kernel(MIXTURE.init(0), FRAME, Z),
    "record": lambda Z: wq.train(NET, FRAME, Y, THETA, DESCENT, record=Z).predictions,
    "fresh rows": lambda Z: (
        wq.train(NET, lambda _: (FRAME, Y), None, THETA, DESCENT, record=Z).predictions
    ),
    "linear": lambda Z: wq.linearize(NET, THETA).predict(FRAME, Y, Z, time=1),
    "laziness": lambda Z: wq.laziness(wq.train(NET, FRAME, Y, THETA, DESCENT), 3 * Z).linear_gap,
    "bounds": lambda Z: float(wq.bounds(NET, FRAME, Y, Z, periodic=False).inputs.d),
    "limit": lambda Z: wq.mean_field_limit(EXPERT, FRAME, Y, Z, 0.1, experts=2, runs=2).values,
}


@pytest.mark.parametrize("name", SECOND_FRAME)
def test_frames_are_read_by_name(name):
    call = SECOND_FRAME[name]
    assert_close(call(FRAME[["mass", "age"]]), call(X))
    assert_close(call(FRAME.set_axis(["p", "q"], axis=1)), call(X))
    for columns in (["mass", "Age"], ["MASS", "AGE"], ["age", "age"], ["id", "age"]):
        with pytest.raises(wq.InputError, match="only in part"):
            call(FRAME.set_axis(columns, axis=1))


def test_an_arrow_table_is_read_by_name():
    assert_close(named()([0.1, 0.9], pa.table(FRAME[["mass", "age"]])), named()([0.1, 0.9], X))


@pytest.mark.parametrize(
    "observable", [None, {"I": 2.0, "Z0 Y2": -0.5, "X1": 1.0}, [{"Z1": 1.0}, {"X0": 3.0, "I": 1.0}]]
)
@pytest.mark.parametrize("centred", [False, True])
def test_an_export_gives_the_networks_values(observable, centred):
    net = wq.Network(wq.circuits.brickwork(4, 2, 2), observable, 1.7, wq.Normal(0, 0.3))
    net, theta = net.centered() if centred else net, net.init(0)
    circuit = net.circuit.to_qiskit(weights=theta)

    def operator(pauli_sum):
        words = [(text.split() if text != "I" else [], value) for text, value in pauli_sum.items()]
        terms = [("".join(w[0] for w in ws), [int(w[1:]) for w in ws], c) for ws, c in words]
        return SparsePauliOp.from_sparse_list(terms, 4)

    sums = net.observable if isinstance(observable, list) else [net.observable]
    states = [Statevector(circuit.assign_parameters(x)) for x in X]
    measured = [[state.expectation_value(operator(s)).real for s in sums] for state in states]
    assert_close((np.squeeze(measured) - net.offset(X)) / net.norm, net(theta, X))
    assert net.offset(X).any() == centred


def test_the_observable_comes_back_in_a_form_that_a_network_takes():
    circuit = wq.circuits.brickwork(20, 2, 2)
    mixed = TermSum([Term(2.0, "1X0", [3, 0, 1]), Term(0.5, "", [])])
    wide = TermSum([Term(2.0, "0" * 20, list(range(20)))])
    net = wq.Network(circuit, [wq.Projector("10", [2, 0]), mixed, wide])
    assert [type(part) for part in net.observable] == [wq.Projector, dict, TermSum]
    theta = net.init(0) / 9
    assert_close(wq.Network(circuit, net.observable)(theta, X), net(theta, X))


def test_every_result_pickles():
    forecast = wq.Forecast(NET, X, Y)
    ensemble = wq.train(NET, X, Y, NET.init(0, size=3), DESCENT)
    with pytest.raises(wq.DivergedError) as diverged:
        wq.train(NET, X, Y, THETA, wq.GradientDescent(50, 20), loss=lambda f, y: np.sum(f**2))
    with pytest.raises(wq.TooCostlyError) as costly:
        NET.init(size=10**30)
    report = wq.bounds(NET, X[:2], Y[:2], periodic=False)
    MIXTURE(MIXTURE.init(0), X)
    for result in [
        *(NET.plan(), NET.kernels(X), NET.measurements(), NET.observable, wq.Copies(NET, 2)),
        *(MIXTURE, MIXTURE.particles(MIXTURE.init(0)), wq.linearize(NET, THETA), ensemble),
        *(wq.laziness(ensemble), diverged.value, diverged.value.run, costly.value, report),
        wq.train(NET, lambda _: (X, Y), None, THETA, DESCENT),
        wq.coupling_bound(forecast, ensemble, X),
        wq.cumulant_distance(NET, X[0], samples=100),
    ]:
        assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    assert pickle.loads(pickle.dumps(NET.light_cones())).past == NET.light_cones().past
    assert_close(
        wq.laziness(pickle.loads(pickle.dumps(ensemble))).linear_gap,
        wq.laziness(ensemble).linear_gap,
    )
    error = pickle.loads(pickle.dumps(costly.value))
    assert error.worded({"memory": "--memory GB"}).endswith("with --memory GB.")
    assert error.worded({}).endswith("Use a smaller ensemble.")


def test_a_tiny_norm_gives_values_and_refuses_their_squares():
    net = wq.Network(NET.circuit, norm=1e-200)
    assert_close(net(THETA, X) * 1e-200, NET(THETA, X))
    assert net.normalized(X).norm == NET.normalized(X).norm
    for call in (net.kernels, net.gradient_variance, lambda X: net.shot_variance(THETA, X)):
        with pytest.raises(wq.InputError, match="beyond the range"):
            call(X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wq.Network(NET.circuit, norm=1e-320), "at least"),
        (lambda: wq.Network(NET.circuit, norm=10**400), "finite"),
        (lambda: NET(THETA, X, shots=10**20), "at most"),
        (lambda: wq.train(NET, X, Y, THETA, DESCENT, shots=10**20), "at most"),
        (lambda: NET.init(size=10**400), "memory"),
        (lambda: wq.Copies(NET, 10**15).init(), "memory"),
        (lambda: wq.Mixture(EXPERT, 10**15).init(), "memory"),
        (lambda: wq.Mixture(wq.Network(wq.Circuit(60)), 10**15, observables="each"), "memory"),
        (lambda: wq.Network(wq.Circuit(10**8), budget=wq.Budget(memory=1e9)), "memory"),
        (lambda: wq.GradientFlow(1.0, steps=10**15), "memory"),
        (lambda: wq.ThreeSpin(10**6), "memory"),
        (lambda: wq.ThreeSpin().sample(10**15), "memory"),
        (lambda: wq.linearize(NET, THETA).trained(np.zeros((10**6, 2)), None, 1), "memory"),
    ],
)
def test_extreme_numbers_are_refused(call, message):
    with pytest.raises(wq.InputError, match=message):
        call()


def test_the_empirical_ntk_keeps_to_a_small_budget():
    rows = np.random.default_rng(0).normal(size=(100, 2))
    nets = [
        wq.Network(wq.circuits.brickwork(500, 2, 2), budget=b)
        for b in (wq.Budget(memory=7e5), None)
    ]
    assert_close(*(net.empirical_ntk(net.init(0), rows) for net in nets))


@pytest.mark.parametrize(
    ("line", "folder", "name"),
    [
        ("0::/slurm/job_7/step_0", "", "memory.max"),
        ("4:cpu,memory:/slurm/job_7/step_0", "memory", "memory.limit_in_bytes"),
    ],
)
def test_a_batch_jobs_limit_is_found(line, folder, name, tmp_path):
    job = tmp_path / "sys/fs/cgroup" / folder / "slurm/job_7"
    (job / "step_0").mkdir(parents=True)
    (job / name).write_text("4000000000\n")
    (job / "step_0" / name).write_text("max\n")
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(line + "\n")
    assert list(cgroup_limits(tmp_path)) == [4_000_000_000]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_the_budget_follows_ulimit():
    code = (
        "import resource, wideqnn as wq; resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9,) * 2);"
        "print(wq.Budget().bytes)"
    )
    assert 1e8 < float(subprocess.check_output([sys.executable, "-c", code])) < 2e9


def test_a_tolerance_stays_with_the_network_and_tells_runs_apart(tmp_path):
    net = wq.Network(NET.circuit, tolerance=0.01)
    derived = net.centered().normalized(X).with_noise(depolarize=0.1), net.infinite_width()
    assert [other.tolerance for other in (*derived, NET)] == [0.01, 0.01, None]
    assert np.array_equal(NET.error([THETA, THETA], X), np.zeros((2, 5)))
    wq.train(NET, X, Y, THETA, DESCENT, checkpoint=tmp_path / "run.npz")
    with pytest.raises(wq.InputError, match="another tolerance"):
        wq.train(net, X, Y, THETA, DESCENT, checkpoint=tmp_path / "run.npz")
    with pytest.raises(wq.InputError, match="below 1"):
        wq.Network(NET.circuit, tolerance=1)
