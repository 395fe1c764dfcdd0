"""Sampled kernels and finite shots: the stated errors and variances are the true ones."""

import numpy as np
import pytest

import wideqnn as wq
from tests.helpers.checks import ROWS
from tests.helpers.circuits import correlated_ring
from tests.helpers.reference import Case, assert_close, equally_spaced, gauss_hermite
from wideqnn._kernels.sampled import Sampling
from wideqnn._models.model import function_of


def shared(c, x, w):
    for layer in range(2):
        c.ry(w[0] + x[layer], range(3))
        c.rzz(w[1], [0, 1], [1, 2])


def product(c, x, w):
    c.ry(w * x, range(2))
    c.cx(0, 1)


INEXACT = {
    "shared": (Case(shared, 3, 2, 2), None, equally_spaced(2 * np.pi, 15)),
    "product": (Case(product, 2, 2, 2), wq.Normal(0.5, 1), gauss_hermite(0.5, 1, 40)),
}


@pytest.mark.parametrize("name", INEXACT)
def test_the_stated_error_is_the_true_one(name):
    case, init, rule = INEXACT[name]
    net = case.network(init=init)
    _, covariance, ntk, _ = case.moments(ROWS, [rule] * 2, net)
    runs = [net.kernels(ROWS, rtol=0.05, seed=seed) for seed in range(150)]
    assert not runs[0].exact
    assert all(k.ntk_stderr.max() <= 0.05 * k.ntk.max() for k in runs)
    assert all(k.covariance_stderr.max() <= 0.05 * k.covariance.max() for k in runs)
    for scores in (
        [(k.ntk - ntk) / k.ntk_stderr for k in runs],
        [(k.covariance - covariance) / k.covariance_stderr for k in runs],
    ):
        assert 0.8 < np.sqrt(np.mean(np.square(scores))) < 1.25
    assert np.array_equal(runs[0].ntk, net.kernels(ROWS, rtol=0.05).ntk)


@pytest.mark.parametrize("name", INEXACT)
def test_sampled_means_and_variances_say_so(name):
    case, init, rule = INEXACT[name]
    net = case.network(init=init)
    mean, covariance, _, variance = case.moments(ROWS, [rule] * 2, net)
    with pytest.warns(wq.SampledWarning):
        assert_close(net.mean(ROWS), mean, 0.05 * covariance.max() ** 0.5)
    assert_close(net.gradient_variance(ROWS, method="sample"), variance, 0.08 * variance.max())
    assert net.normalized(ROWS).norm ** 2 == pytest.approx(covariance.max(), rel=0.06)
    with pytest.raises(wq.UnsupportedError, match=r"shared by 6|product of a weight"):
        net.kernels(ROWS, method="exact")


def test_a_doubled_tape_that_is_too_large_is_sampled():
    net = wq.Network(wq.circuits.brickwork(10, 24, 2))
    kernels = net.kernels(ROWS, ROWS[:2], rtol=0.1)
    assert (kernels.exact, kernels.ntk.shape) == (False, (3, 2))


def test_a_forecast_from_sampled_kernels_knows_its_error():
    net, y = correlated_ring(6).network().centered(), [1.0, -1.0, 0.5]
    exact = wq.Forecast(net, ROWS, y).predict(-ROWS, time=0.5)
    runs = [
        wq.Forecast(net, ROWS, y, method="sample", rtol=0.05, seed=seed).predict(-ROWS, time=0.5)
        for seed in range(60)
    ]
    ratio = np.sqrt(
        np.mean([(g.mean - exact.mean) ** 2 for g in runs])
        / np.mean([g.kernel_error**2 for g in runs])
    )
    assert 0.75 < ratio < 1.3
    assert_close(np.mean([g.std for g in runs], axis=0), exact.std, 0.02)
    # Interpolation is exact only if test rows see the same networks as training rows.
    sampled = wq.Forecast(wq.Network(wq.circuits.brickwork(4, 2, 2)), ROWS, y, method="sample")
    assert_close(sampled.predict(ROWS[::-1], time=np.inf).mean, y[::-1], 1e-8)


def entangled(qubits):
    def build(c, x, w):
        c.ry(w[0] + x[0], range(0, qubits, 2))
        c.cx(range(0, qubits, 2), range(1, qubits, 2))
        c.rx(w[1], range(qubits))
        c.depolarize(0.2, 1)

    return build


def test_qubits_measured_together_are_correlated():
    for qubits, method in ((2, "exact"), (40, "gaussian")):
        circuit = wq.Circuit(qubits)
        circuit.h(range(0, qubits, 2))
        circuit.cx(range(0, qubits, 2), range(1, qubits, 2))
        difference = {f"Z{qubit}": (-1.0) ** qubit for qubit in range(qubits)}
        net = wq.Network(circuit, [None, difference], norm=2)
        assert [group.method for group in net.measurements()] == [method]
        assert_close(net.shot_variance([]), [[qubits / 2, 0.0]])
        values = net([], np.empty((4000, 0)), shots=50, seed=0)
        assert values[:, 0].var() == pytest.approx(qubits / 2 / 50, rel=0.08)
        assert np.abs(values[:, 1]).max() < 1e-6


@pytest.mark.parametrize("exact", [True, False])
def test_the_covariance_of_shots_matches_the_twin(exact, monkeypatch):
    if not exact:
        monkeypatch.setattr("wideqnn._models.shots._MOST_MEASURED_QUBITS", 0)
    observables = [
        {"Z0": 1.0, "Z1 Y2": -0.7, "Y2 X3": 0.5, "I": 2.0},
        wq.Projector("10", [0, 1]),
        {"Z1": 1.0},
    ]
    case, theta, x = Case(entangled(4), 4, 1, 2, observables), [0.7, 0.9], [0.3]
    twin, net = case.twin(theta, x), case.network()
    terms = [{"Z0": 1.0, "Z1 Y2": -0.7, "Y2 X3": 0.5}, {"10 01": 1.0}, {"Z1": 1.0}]
    images = np.array(
        [sum(value * twin.image(text) for text, value in own.items()).ravel() for own in terms]
    )
    means = (images @ twin.states.conj().ravel()).real
    covariance = (images.conj() @ images.T).real - np.outer(means, means)
    assert_close(net.shot_variance(theta, [x])[0], np.diag(covariance))
    values = net(theta, [x] * 6000, shots=20, seed=0)
    assert_close(values.mean(axis=0), net(theta, [x])[0], 0.015)
    assert_close(20 * np.cov(values.T), covariance, 0.06 * covariance.max())


def test_terms_that_do_not_commute_are_measured_apart():
    net, theta = Case(entangled(2), 2, 1, 2, {"Z0": 1.0, "X0": 2.0}).network(), [0.7, 0.9]
    z, x = Case(entangled(2), 2, 1, 2, [{"Z0": 1.0}, {"X0": 1.0}]).values(theta, [[0.3]])[0]
    assert len(net.measurements()) == 2
    assert_close(net.shot_variance(theta, [[0.3]]), [1 - z**2 + 4 * (1 - x**2)])
    assert set(net(theta, [[0.3]] * 200, shots=1, seed=0)) == {-3.0, -1.0, 1.0, 3.0}


def test_shots_are_seeded_and_a_wide_projector_counts_whole_shots():
    net = wq.Network(wq.circuits.brickwork(30, 2, 2), wq.Projector("0" * 30))
    theta = np.full((2, 60), 0.05)
    values = net(theta, ROWS / 20, shots=100, seed=1)
    assert np.array_equal(values, net(theta, ROWS / 20, shots=100, seed=1))
    assert not np.array_equal(values, net(theta, ROWS / 20, shots=100, seed=2))
    assert_close(100 * values, np.rint(100 * values))
    assert_close(values, net(theta, ROWS / 20), 0.2)


@pytest.mark.parametrize("shots", [1, 3, 1000, 10**18])
@pytest.mark.parametrize("spread", [0.0, 0.03, 0.2, 3.0])
@pytest.mark.parametrize("kind", ["sum", "signs", "unequal"])
def test_shots_on_many_qubits_give_whole_counts_with_the_true_moments(
    kind, spread, shots, monkeypatch
):
    monkeypatch.setattr("wideqnn._models.shots._MOST_LETTERS", 0)
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 4, 40) if kind == "unequal" else np.ones(40, int)
    signs = rng.choice([-1, 1], 40) if kind != "sum" else np.ones(40)
    observable = {f"Z{qubit}": size for qubit, size in enumerate(sizes * signs)}
    net = wq.Network(wq.circuits.brickwork(40, 2, 0), observable)
    theta = spread * rng.normal(size=80)
    values = net(theta, np.empty((3000, 0)), shots=shots, seed=0)
    assert np.abs(values).max() <= sizes.sum()
    if shots < 10**18:
        counts = (values + sizes.sum()) * shots / 2
        assert_close(counts, np.rint(counts))
    errors = values - net(theta)
    variance = net.shot_variance(theta)[0] / shots
    assert abs(errors.mean()) <= 4 * np.sqrt(variance / 3000) + 1e-12
    allowed = 4 * np.std(errors**2) / np.sqrt(3000)
    assert abs(np.mean(errors**2) - variance) <= allowed + 1e-24


def test_a_few_shots_on_many_qubits_keep_the_relations_between_terms():
    cat = wq.Circuit(20)
    cat.h(0)
    cat.cx(range(19), range(1, 20))
    values = wq.Network(cat)([], np.empty((200, 0)), shots=4, seed=0)
    assert set(values) == {-20, -10, 0, 10, 20}
    pairs = {f"X{qubit} X{(qubit + 1) % 30}": 1.0 for qubit in range(30)}
    ring = wq.Network(wq.circuits.brickwork(30, 2, 0), [pairs, wq.Projector("1", [0])])
    values = ring(ring.init(0), np.empty((1000, 0)), shots=1, seed=0)
    assert not ((values[:, 0] - 30) % 4).any()
    assert_close(values.mean(axis=0), ring(ring.init(0))[0], 0.5)
    assert values.var(axis=0) == pytest.approx(ring.shot_variance(ring.init(0))[0], rel=0.15)


def test_sampled_averages_carry_their_error():
    case, init, rule = INEXACT["product"]
    net = case.network(init=init)
    mean, covariance, _, variance = case.moments(ROWS, [rule] * 2, net)
    function = function_of(net)
    for average, expected in [
        (function.mean, mean),
        (function.variance, np.diag(covariance)),
        (function.gradient_variance, variance),
    ]:
        runs = [average(ROWS, "auto", Sampling(0.1, seed)) for seed in range(60)]
        assert {run.method for run in runs} == {"sample"}
        errors = [run.value[:, 0] - expected for run in runs]
        assert 0.7 < np.std(errors) / np.sqrt(np.mean([run.error**2 for run in runs])) < 1.3
    exact = function_of(correlated_ring(4).network()).variance(ROWS)
    assert (exact.method, exact.error.any()) == ("exact", False)


def repeated_rotations(qubits, observable):
    """Each qubit has ry(4w) as four gates, which is too many for an exact average."""
    circuit = wq.Circuit(qubits, weights=qubits)
    for _ in range(4):
        circuit.ry(circuit.weights, range(qubits))
    return wq.Network(circuit, observable)


@pytest.mark.parametrize("qubits", [30, 250])  # On 250, the values' fourth powers are zero.
@pytest.mark.parametrize("beside_local_output", [False, True])
def test_an_average_that_rare_draws_carry_is_refused(qubits, beside_local_output):
    projector = wq.Projector("0" * qubits)
    net = repeated_rotations(qubits, ["Z0", projector] if beside_local_output else projector)
    for average in (net.mean, net.gradient_variance, net.kernels):
        with pytest.raises(wq.TooCostlyError, match=r"rare weights|After .* draws"):
            average(rtol=0.3)


def test_other_sampled_figures_refuse_rare_draws_too():
    net = repeated_rotations(40, wq.Projector("0" * 40))
    with pytest.raises(wq.TooCostlyError, match="rare weights"):
        net.normalized()
    with pytest.raises(wq.TooCostlyError, match="carry it all"):
        wq.cumulant_distance(net, samples=2000)
    wide = wq.Network(wq.circuits.brickwork(40, 1, 1), wq.Projector("0" * 40))
    with pytest.raises(wq.TooCostlyError, match="carry it all"):
        wq.analysis.fourier_spectrum(wide)
    # Centring needs the mean only beside the values' spread.
    assert net.centered()(np.zeros(40)) == pytest.approx(1)


@pytest.mark.parametrize("qubits", [6, 10])
def test_more_networks_are_drawn_where_few_carry_the_average(qubits):
    net = repeated_rotations(qubits, wq.Projector("0" * qubits))
    for seed in range(5):
        variances = net.gradient_variance(method="sample", seed=seed)
        assert variances == pytest.approx(2 * (3 / 8) ** (qubits - 1), rel=0.3)
    assert net.normalized().norm ** 2 == pytest.approx((3 / 8) ** qubits - 4.0**-qubits, rel=0.3)


@pytest.mark.parametrize("rtol", [1e-6, 1e-300])
def test_drawn_networks_count_toward_the_budget(rtol):
    net = wq.Network(wq.circuits.brickwork(8, 2, 1))
    for average in (net.mean, net.gradient_variance, net.kernels):
        with pytest.raises(wq.TooCostlyError, match="over the budget"):
            average([[0.0]], method="sample", rtol=rtol)


def test_the_shots_of_a_wide_circuit_count_toward_the_budget():
    net = wq.Network(wq.circuits.brickwork(60, 2, 0), budget=wq.Budget(operations=1e6))
    assert net.sample(net.init(0), None, 2).shape == (1, 2, 60)
    with pytest.raises(wq.TooCostlyError, match="10,000 shots"):
        net.sample(net.init(0), None, 10_000)


@pytest.mark.parametrize("penalty", [1000.0, 1000 * np.pi])
@pytest.mark.parametrize(("shots", "angle"), [(1, 0.1), (3, 0.3), (1000, 0.02), (1000, np.pi / 2)])
def test_a_large_coefficient_does_not_hide_the_noise_of_small_ones(penalty, shots, angle):
    """A Bell pair's Z0 − Z1 is always 0. The noise on it rules out drawing true outcomes."""
    circuit = wq.Circuit(18)
    circuit.h(0)
    circuit.cx(0, 1)
    circuit.pauli_channel(0.0, 0.0, 0.1, 0)
    circuit.ry(angle, range(2, 18))
    observable = {f"Z{qubit}": 1.0 for qubit in range(2, 18)} | {"Z0": penalty, "Z1": -penalty}
    values = wq.Network(circuit, observable)([], np.empty((3000, 0)), shots=shots, seed=0)
    errors = values - 16 * np.cos(angle)
    variance = 16 * np.sin(angle) ** 2 / shots
    assert abs(errors.mean()) < 4 * np.sqrt(variance / 3000)
    assert abs(np.mean(errors**2) - variance) < 4 * np.std(errors**2) / np.sqrt(3000)
    assert np.abs(errors).max() < 8 * np.sqrt(variance) + 2 / shots


def test_true_outcomes_are_drawn_where_the_moments_would_take_longer(monkeypatch):
    """At zero weights the circuit leaves a cat state, whose qubits all agree."""
    monkeypatch.setattr("wideqnn._models.shots._TRUE_OUTCOME_COST", 0.0)
    monkeypatch.setattr("wideqnn._models.shots._MOST_MEASURED_QUBITS", 0)
    circuit = wq.Circuit(10, weights=20)
    circuit.h(0)
    circuit.cx(range(9), range(1, 10))
    for weights in (circuit.weights[:10], circuit.weights[10:]):
        circuit.rxx(weights, range(10), np.roll(np.arange(10), 3))
        circuit.ry(weights, range(10))
    net = wq.Network(
        circuit, [f"Z{qubit}" for qubit in range(10)] + [None], strategy=wq.Strategy(engine="dense")
    )
    values = net(np.zeros(20), np.empty((50, 0)), shots=2, seed=0)
    assert set(values[:, -1]) == {-10, 0, 10}
    assert_close(values[:, :-1].sum(axis=1), values[:, -1])


def test_no_seed_gives_fresh_outcomes():
    net = wq.Network(wq.circuits.brickwork(4, 2, 2))
    theta = net.init(0)
    for measure in (
        lambda: net.sample(theta, ROWS, 50),
        lambda: net(theta, ROWS, shots=10**9),
        lambda: wq.fidelity_kernel(net, ROWS, theta=theta, shots=10**9),
        lambda: wq.projected_kernel(net, ROWS, theta=theta, shots=10**9),
    ):
        assert not np.array_equal(measure(), measure())


def test_paths_take_over_from_cheap_networks_when_rare_ones_carry_the_average(monkeypatch):
    net = wq.Network(wq.circuits.brickwork(16, 1, 0), wq.Projector("0" * 16))
    exact = net.gradient_variance(method="exact")
    monkeypatch.setattr(function_of(net).computation, "refusal", lambda _: wq.TooCostlyError())
    with pytest.warns(wq.SampledWarning, match="from Pauli paths"):
        assert_close(net.gradient_variance(rtol=0.1) / exact.max(), exact / exact.max(), 0.4)


def test_paths_find_an_output_that_is_far_smaller_than_another():
    observables = ["Z0", wq.Projector("0" * 16)]
    net = wq.Network(wq.circuits.brickwork(16, 1, 0), observables)
    exact = net.gradient_variance(method="exact")[0, 1]
    for seed in range(3):
        found = net.gradient_variance(method="paths", rtol=0.1, seed=seed)[0, 1]
        assert found.mean() == pytest.approx(exact.mean(), rel=0.4)
