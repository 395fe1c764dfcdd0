"""The dense engine's large states, density matrices and start states, and Clifford rewrites."""

import itertools
import pickle

import numpy as np
import pytest

import wideqnn as wq
from tests.helpers.checks import check_values
from tests.helpers.reference import (
    Case,
    assert_close,
    differentiate,
    in_turn,
    random_case,
    random_gate,
    random_observable,
)
from wideqnn._models.model import function_of

DENSE = wq.Strategy(engine="dense", tile_size=100)
OBSERVABLES = [None, {"X0 Y5 Z7": 0.5, "Y6": 1.0}, wq.Projector("011", [1, 7, 3])]
THETA, X = np.array([0.4, -1.3, 0.8]), np.array([[0.7, -0.2]])


def deep_case(seed, qubits, gates, noisy):
    rng = np.random.default_rng(seed)
    steps = [lambda c, x, w: c.ry(w[0] + np.arange(qubits), range(qubits))]
    steps += [random_gate(rng, qubits, 2, 3, noisy=noisy) for _ in range(gates)]
    return Case(in_turn(steps), qubits, 2, 3, OBSERVABLES)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("qubits", "gates", "noisy"), [(9, 60, False), (16, 100, False), (8, 40, True), (9, 40, True)]
)
def test_states_in_one_block_and_in_many(seed, qubits, gates, noisy):
    case = deep_case(seed, qubits, gates, noisy)
    net = case.network(strategy=DENSE)
    values, jacobian = net.value_and_jacobian(THETA, X)
    assert_close(values, case.values(THETA, X))
    assert_close(jacobian, differentiate(net, THETA, X, 2.0**-9))


def test_threads_that_share_a_state_give_the_same_bits():
    net, before, runs = deep_case(0, 20, 80, False).network(strategy=DENSE), wq.get_threads(), []
    try:
        for threads in (1, 3):
            wq.set_threads(threads)
            runs.append(net.jacobian(THETA, X))
    finally:
        wq.set_threads(before)
    assert np.array_equal(*runs)


@pytest.mark.parametrize("seed", range(100, 160))
def test_both_engines_agree(seed):
    case, rows = (
        random_case(seed, noisy=seed % 2 == 0, most_gates=25),
        np.random.default_rng(seed).normal(size=(seed % 20 + 1, 2)),
    )
    dense, pauli = (
        case.network(strategy=wq.Strategy(engine=e)).value_and_jacobian(THETA, rows)
        for e in ("dense", "pauli")
    )
    assert_close(dense[0], pauli[0])
    assert_close(dense[1], pauli[1])


@pytest.mark.parametrize("strength", [0.3, 0.999999, 1.0])
def test_gradients_through_noise_that_cannot_be_undone(strength):
    def build(c, x, w):
        for layer in range(12):
            c.ry(w + x[0] * layer, range(3))
            c.cx([0, 1], [1, 2])
            c.amplitude_damp(strength, 0)
            c.depolarize(strength if layer % 4 == 0 else 0.1, 2)

    check_values(Case(build, 3, 1, 3), 0, [DENSE], rows=1)


@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize("rows", [1, 11])
def test_start_states(noisy, rows):
    fixed = np.random.default_rng(0).normal(size=(8, 2)) @ [1, 1j]

    def build(c, x, w):
        c.prepare_state(np.tanh(x[:3]), [5, 1], imag=x[1:], normalize=True)
        c.prepare_state(fixed, [4, 0, 2], normalize=True)
        c.prepare_state(fixed[:2], [3], normalize=True)
        c.ry(w[[0, 1, 0, 1, 0, 1]], range(6))
        c.cx([0, 1, 5, 2], [1, 2, 3, 4])
        if noisy:
            c.amplitude_damp(0.2, 2)

    check_values(Case(build, 6, 4, 2, [None, {"Y1 X5": 1.0, "X3": 1.0}]), 0, [None], rows)


def test_an_input_that_is_no_state_is_refused():
    circuit = wq.Circuit(1, inputs=2)
    circuit.prepare_state(circuit.inputs)
    assert_close(wq.Network(circuit)([], [[0.6, 0.8]]), [-0.28])
    for row, message in (([1, 1], "normalize=True"), ([0, 0], "all zero")):
        with pytest.raises(wq.InputError, match=message):
            wq.Network(circuit)([], [row])


def test_a_noise_model_follows_each_chosen_gate():
    def build(c, x, w, noisy=False):
        c.ry(w, range(3))
        for pair in ([0, 1], [2, 1]):
            c.rzz(x[0], *pair)
            for qubit in pair * noisy:
                c.depolarize(0.1, qubit)
                c.pauli_channel(0.1, 0.0, 0.2, qubit)
                c.amplitude_damp(0.3, qubit)

    observable = {"X1": 1.0, "Z0 Y2": 1.0, "Z2": 1.0}
    expected = Case(lambda *arguments: build(*arguments, noisy=True), 3, 2, 3, observable).values(
        THETA, X
    )
    for after in (2, "rzz", ["cx", "rzz"]):
        net = Case(build, 3, 2, 3, observable).network()
        assert_close(
            net.with_noise(depolarize=0.1, pauli=(0.1, 0, 0.2), amplitude_damp=0.3, after=after)(
                THETA, X
            ),
            expected,
        )


@pytest.mark.parametrize("gate", ["cx", "cy", "cz"])
def test_a_rotation_between_two_controlled_paulis(gate):
    for letters in itertools.product("IXYZ", "IXYZ", "IZ"):

        def build(c, x, w, letters=letters):
            c.u(w, w[::-1], 0.3, range(3))
            getattr(c, gate)(0, 1)
            c.pauli_rotation(x[0], "".join(letters), [0, 1, 2])
            getattr(c, gate)(0, 1)
            c.u(w, 0.5, w[::-1], range(3))

        case = Case(build, 3, 2, 3)
        assert_close(case.network()(THETA, X), case.values(THETA, X))


@pytest.mark.parametrize("seed", range(30))
def test_blocks_of_cx_with_rotations_among_them(seed):
    rng = np.random.default_rng(seed)
    pairs = [rng.permutation(4)[:2].tolist() for _ in range(rng.integers(1, 9))]
    middle = rng.integers(4, size=rng.integers(3))

    def build(c, x, w):
        c.u(w[[0, 1, 2, 0]], w[[1, 2, 0, 2]], 0.3, range(4))
        c.cx(*np.transpose(pairs))
        c.ry(x[0], middle)
        c.cx(
            *np.transpose(pairs[::-1][: len(pairs) - seed % 2] + pairs[:1] * (seed % 3))
            .reshape(2, -1)
            .astype(int)
        )
        c.rx(w[[2, 1, 0, 1]], range(4))

    case = Case(build, 4, 2, 3)
    assert_close(case.network()(THETA, X), case.values(THETA, X))


def test_the_plan_picks_each_engine_where_it_is_cheaper():
    assert wq.Network(wq.circuits.brickwork(500, 4, 2)).plan().engine == "pauli"
    plan = wq.Network(wq.circuits.brickwork(10, 30, 2)).plan()
    assert (plan.engine, plan.parts[0].qubits) == ("dense", 10)
    assert plan.memory >= 32 * 2**10
    assert "state vector" in str(plan)


@pytest.mark.parametrize("seed", range(12))
def test_observables_that_share_a_state(seed, monkeypatch):
    case, rng = random_case(seed), np.random.default_rng(seed)
    case.observable = [{"Y0": 0.5, "I": 1}, wq.Projector("1"), None]
    for _ in range(4):
        own = random_observable(rng, case.qubits)
        case.observable += own if isinstance(own, list) else [own]
    net = case.network(norm=3.0)
    monkeypatch.setattr(function_of(net).computation.evaluator, "seconds", 1.0)
    monkeypatch.setattr("wideqnn._states.simulation._BATCH_AMPLITUDES", 1)
    assert type(function_of(net).computation.summing_evaluator).__name__ == "StateEvaluator"
    theta, X = rng.normal(size=(3, 3)), rng.normal(size=(1 + 18 * (seed % 2), 2))
    values, jacobian = net.value_and_jacobian(theta, X)
    assert_close(net(theta[1], X[:2]), case.values(theta[1], X[:2]) / 3)
    assert_close(net(theta, X), values)
    assert_close(net.vjp(theta, X, values), np.einsum("snc,sncp->sp", values, jacobian))


@pytest.mark.parametrize("angle", [np.pi, np.pi - 1e-9, 3.0, -np.pi / 2])
def test_rotations_whose_cosine_all_but_vanishes(angle):
    """The cosines of gates that mix a vector's lanes are multiplied up, and applied together."""

    def build(c, x, w):
        for layer in range(20):
            for qubit in range(3):
                c.ry(w[qubit] if layer % 5 else x[0], qubit)
            c.cx(0, 1)
            c.cx(1, 2)

    case = Case(build, 3, 1, 3, {"Z0": 1.0, "X1 Z2": 0.5})
    net = case.network(strategy=wq.Strategy(engine="dense"))
    theta = np.full(3, angle)
    X = np.array([[0.7]])
    assert_close(net(theta, X), case.values(theta, X))
    assert_close(net.jacobian(theta, X), case.jacobian(theta, X, 2.0**-10))


@pytest.mark.parametrize(("qubits", "gates"), [(9, 60), (16, 100)])
def test_single_precision_is_within_its_stated_error(qubits, gates):
    case = deep_case(0, qubits, gates, False)
    double = case.network(strategy=DENSE)
    single = pickle.loads(pickle.dumps(double.on("cpu", dtype=np.float32)))
    values, jacobian = single.value_and_jacobian(THETA, X)
    assert values.dtype == jacobian.dtype == np.float64
    assert 1e-12 < np.abs(values - case.values(THETA, X)).max() < 1e-5
    assert 1e-12 < np.abs(jacobian - double.jacobian(THETA, X)).max() < 1e-4
    assert np.array_equal(single.on("cpu")(THETA, X), double(THETA, X))


def test_single_precision_leaves_noise_alone_and_other_types_are_refused():
    net = deep_case(0, 8, 20, True).network(strategy=DENSE)
    assert np.array_equal(net.on("cpu", dtype="float32")(THETA, X), net(THETA, X))
    for dtype in (np.float16, "single precision"):
        with pytest.raises(wq.InputError, match="dtype must be"):
            net.on("cpu", dtype=dtype)
    with pytest.raises(wq.InputError, match="float64 only"):
        net.on("cuda", dtype="float32")
