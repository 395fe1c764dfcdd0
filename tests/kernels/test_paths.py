"""Averages from Pauli paths: against the dense twin, against exact ones, and where only they exist."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wideqnn as wq
from tests.helpers.reference import assert_close, equally_spaced, random_averaged_case
from wideqnn._kernels.sampled import Sampling
from wideqnn._models.model import function_of

ROWS = np.random.default_rng(0).normal(size=(3, 2))
MIXED_ROWS = np.vstack([0.2 * ROWS[:2], 1.5 * ROWS[1:], [[0, np.pi / 2]]])
INITS = [wq.Normal(0, 0.3), wq.Normal(0.7, 0.5), wq.Uniform(0, 1), wq.Normal(np.pi / 2, 1e-5)]


def unthinned(net):
    """The averages with so much room that no path is dropped, in the order of `Case.moments`."""
    function = function_of(net)
    options = ("paths", Sampling(samples=(1 << 14, 1 << 14)))
    kernels = function.kernels(ROWS, None, *options)
    assert not kernels.ntk_stderr.any()
    assert_close(function.kernels(ROWS[:2], ROWS, *options).ntk, kernels.ntk[:2])
    assert_close(function.variance(ROWS, *options).value, np.einsum("iaia->ia", kernels.covariance))
    gradients = function.gradient_variance(ROWS, *options).value
    return function.mean(ROWS, *options).value, kernels.covariance, kernels.ntk, gradients


@settings(max_examples=10)
@given(st.integers(0, 2**32), st.booleans())
def test_all_the_paths_add_up_to_the_quadrature(seed, noisy):
    case = random_averaged_case(seed, weights=4, noisy=noisy)
    net = case.network(norm=1.5)
    expected = case.moments(ROWS, [equally_spaced(2 * np.pi)] * 4, net)
    for actual, wanted in zip(unthinned(net), expected, strict=True):
        assert_close(actual.ravel(), wanted.ravel())


@settings(max_examples=10)
@given(st.integers(0, 2**32), st.booleans(), st.sampled_from(INITS))
def test_all_the_paths_add_up_to_the_exact_averages_for_any_init(seed, noisy, init):
    net = random_averaged_case(seed, weights=5, noisy=noisy).network(init=init)
    kernels = net.kernels(ROWS, method="exact")
    expected = (net.mean(ROWS), kernels.covariance, kernels.ntk, net.gradient_variance(ROWS))
    for actual, wanted in zip(unthinned(net), expected, strict=True):
        assert_close(actual.ravel(), wanted.ravel())


def layered(qubits, layers, axes, reads):
    """`reads` lists the layers that begin with the inputs."""
    circuit = wq.Circuit(qubits, 2, qubits * layers * len(axes))
    each = np.arange(qubits)
    for layer, weights in enumerate(circuit.weights.reshape(layers, len(axes), qubits)):
        if layer in reads:
            circuit.rx(circuit.inputs[(each + layer) % 2], each)
        for axis, angles in zip(axes, weights, strict=True):
            getattr(circuit, f"r{axis}")(angles, each)
        circuit.cz(each[layer % 2 : -1 : 2], each[layer % 2 + 1 :: 2])
    return circuit


THINNED = {
    "lattice": lambda: wq.Network(wq.circuits.lattice(2, 4, 6, 2)),
    "data between weights": lambda: wq.Network(
        layered(6, 6, "yz", range(6)), ["Z2", {"Z2": 1, "X3": 2}]
    ),
    "small angles": lambda: wq.Network(layered(5, 6, "yz", [0]), init=wq.Normal(0, 0.4)),
}


@pytest.mark.parametrize("name", THINNED)
def test_the_stated_errors_cover_the_true_ones(name):
    function = function_of(THINNED[name]())
    exact = function.kernels(MIXED_ROWS, None, "exact")
    gradients = function.gradient_variance(MIXED_ROWS, "exact").value
    scores = []
    for seed in range(3):
        sampling = Sampling(rtol=0.04, seed=seed)
        kernels = function.kernels(MIXED_ROWS, None, "paths", sampling)
        assert (kernels.exact, kernels.method) == (False, "paths")
        assert 1e-6 < kernels.ntk_stderr.max() / kernels.ntk.max() <= 0.04
        variances = function.gradient_variance(MIXED_ROWS, "paths", sampling)
        for actual, error, expected in (
            (kernels.ntk, kernels.ntk_stderr, exact.ntk),
            (kernels.covariance, kernels.covariance_stderr, exact.covariance),
            (variances.value, variances.error, gradients),
        ):
            scores.append(np.abs(actual - expected).ravel() / (error.ravel() + 1e-14))
    assert max(score.max() for score in scores) < 5
    assert 0.3 < np.sqrt(np.mean([np.mean(score**2) for score in scores])) < 1.5


def test_a_thinned_mean_is_within_its_error_and_the_same_in_any_batch():
    net = wq.Network(layered(6, 6, "yz", [0, 3]), "Z3", init=wq.Normal(0.5, 0.2))
    mean = function_of(net).mean(ROWS, "paths", Sampling(rtol=0.2))
    assert mean.error.all()
    assert (np.abs(mean.value[:, 0] - net.mean(ROWS, method="exact")) < 4 * mean.error[:, 0]).all()
    assert_close(net.mean(ROWS[1:2], method="paths", rtol=0.2), mean.value[1])


def test_kernels_of_close_rows_are_semidefinite_and_fit_together():
    function = function_of(THINNED["lattice"]())
    X = 0.05 * np.random.default_rng(1).normal(size=(30, 2))
    sampling = Sampling(rtol=0.05).matching(function.kernels(X[:20], None, "paths"))
    halves = (X[:20], X[20:])
    blocks = [[function.kernels(a, b, "auto", sampling) for b in halves] for a in halves]
    for name in ("ntk", "covariance"):
        joint = np.block([[getattr(each, name)[:, 0, :, 0] for each in row] for row in blocks])
        assert_close(joint, joint.T)
        eigenvalues = np.linalg.eigvalsh(joint)
        assert abs(eigenvalues[0]) < 1e-12 * eigenvalues[-1]


def test_a_seed_gives_the_same_kernels_whatever_came_before_and_on_any_threads():
    used = THINNED["lattice"]()
    other = used.kernels(ROWS[:1], method="paths", rtol=0.1, seed=1).ntk
    first = used.kernels(ROWS, method="paths", rtol=0.1).ntk
    threads = wq.get_threads()
    wq.set_threads(1 if threads > 1 else 3)
    try:
        again = THINNED["lattice"]().kernels(ROWS, method="paths", rtol=0.1).ntk
    finally:
        wq.set_threads(threads)
    assert np.array_equal(first, again)
    assert first[0, 0] != other[0, 0]


def test_units_that_are_left_to_chance_are_weighed_up():
    X = np.random.default_rng(0).normal(size=(3, 7))
    net = wq.Network(wq.circuits.brickwork(40, 2, 7), {f"Z{q}": 1 + q for q in range(40)})
    kernels = net.kernels(X, method="paths", rtol=0.2)
    assert kernels.ntk_stderr.max() > 1e-4 * kernels.ntk.max()
    assert (np.abs(kernels.ntk - net.kernels(X).ntk) < 4 * kernels.ntk_stderr).all()


def test_a_forecast_from_paths_is_within_its_stated_error_of_the_exact_one():
    X = np.random.default_rng(0).uniform(-1, 1, (40, 2))
    y = np.sin(2 * X[:, 0]) + X[:, 1]
    net = THINNED["lattice"]().normalized(X)
    exact = wq.Forecast(net, X[:30], y[:30]).predict(X[30:], time=3)
    estimate = wq.Forecast(net, X[:30], y[:30], method="paths").predict(X[30:], time=3)
    assert 0 < estimate.kernel_error.max() < 0.02
    assert (np.abs(estimate.mean - exact.mean) < 5 * estimate.kernel_error).all()
    np.testing.assert_allclose(estimate.std, exact.std, rtol=0.15)


def test_the_expected_move_is_near_that_of_drawn_networks():
    X = np.random.default_rng(0).uniform(-1, 1, (20, 2))
    moves = []
    for has_only_averages in (False, True):
        net = wq.Network(wq.circuits.brickwork(400, 4, 2)).normalized(X)
        function_of(net).computation.has_only_averages = has_only_averages
        moves.append(wq.Forecast(net, X, np.sin(2 * X[:, 0])).angle_move(3.0))
    assert 0.5 < moves[1] / moves[0] < 2


# These put a lattice of modest size out of reach, which keeps the tests quick.
LIMITED = {
    "budget": wq.Budget(memory=2e7, operations=2e10),
    "strategy": wq.Strategy(engine="pauli"),
}


@pytest.fixture(scope="module")
def deep():
    return wq.Network(wq.circuits.lattice(8, 8, 8, 2), **LIMITED)


def test_paths_are_the_default_where_no_value_can_be_computed(deep):
    with pytest.raises(wq.TooCostlyError):
        deep(deep.init(0), ROWS)
    assert repr(deep.kernels(ROWS, rtol=0.05)) == "<Kernels of shape (3, 3), from Pauli paths>"
    with pytest.warns(wq.SampledWarning, match='method="paths"'):
        assert deep.gradient_variance(ROWS, rtol=0.2).shape == (3, 512)


def test_the_forecast_alone_answers_where_no_value_can_be_computed(deep):
    X = np.random.default_rng(0).uniform(-1, 1, (40, 2))
    y = np.sin(2 * X[:, 0]) + X[:, 1]
    answer = wq.assess(deep, X, y, input_scale=0.2)
    assert answer.score == answer.forecast_score > 0.8
    assert answer.trained_score is None
    assert "nothing confirms" in answer.verdict.reasons[0]
    assert f"As written     {answer.as_written:.3f}" in str(answer)
    assert answer.diagnosis["cost"].value == np.inf
    with pytest.raises(wq.TooCostlyError):
        wq.assess(wq.Network(deep.circuit, "Z0", **LIMITED), X, y)


def test_a_weight_that_the_paths_miss_is_not_called_dead(deep):
    net = wq.Network(deep.circuit, "Z0", **LIMITED)
    missed = np.count_nonzero(
        net.gradient_variance(ROWS, method="paths", rtol=0.1).max(axis=0) == 0
    )
    dead = wq.diagnose(net, ROWS)["dead weights"]
    assert dead.message.startswith("At least")
    assert net.num_weights - net.light_cones().past <= dead.value < missed


def test_shared_weights_are_refused_with_the_cause(deep):
    circuit = deep.circuit
    circuit.ry(2 * circuit.weights[0], 1)
    net = wq.Network(circuit, **LIMITED)
    with pytest.raises(wq.UnsupportedError, match="shared by"):
        net.kernels(ROWS, method="paths")
    with pytest.raises(wq.TooCostlyError, match=r"shared by.*Nor can it be estimated"):
        net.kernels(ROWS)


def test_an_error_that_will_not_fall_within_the_budget_is_refused(deep):
    net = wq.Network(deep.circuit, budget=wq.Budget(operations=1e10))
    with pytest.raises(wq.TooCostlyError, match=r"relative error is still.*Raise rtol"):
        net.kernels(ROWS, method="paths", rtol=1e-5)


def test_no_rows_and_no_weights():
    net = THINNED["lattice"]()
    assert net.kernels(ROWS[:0], ROWS, method="paths").ntk.shape == (0, 3)
    assert net.gradient_variance(ROWS[:0], method="paths").shape == (0, 48)
    fixed = wq.Circuit(1, 1)
    fixed.ry(fixed.inputs[0], 0)
    assert_close(wq.Network(fixed).mean(ROWS[:, :1], method="paths"), np.cos(ROWS[:, 0]))
    assert not wq.Network(fixed).kernels(ROWS[:, :1], method="paths").ntk.any()
