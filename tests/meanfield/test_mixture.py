"""Mixtures against a plain loop over experts, and the thesis's equations against each other."""

import itertools
import pickle

import numpy as np
import pytest

import wideqnn as wq
from tests.helpers.reference import (
    FIXED_ANGLES,
    Case,
    assert_close,
    differentiate,
    in_turn,
    random_gate,
    random_observable,
)
from wideqnn._models.model import function_of

X, Y = wq.ThreeSpin(3).sample(12, seed=0)
X = 0.5 * np.pi * X / np.sqrt(3)
EXPERT = wq.Network(wq.circuits.thesis(3, 2), wq.Projector("000"))


def check(mixture, networks, rows):
    theta, count = mixture.init(0, size=2), mixture.experts
    size = mixture.network.num_weights

    def loop(theta, rows):
        experts = zip(
            itertools.cycle(networks), theta[:-count].reshape(count, size), theta[-count:]
        )
        return sum(c * net(weights, rows) for net, weights, c in experts) / count

    values, jacobian = (
        np.array([loop(own, rows) for own in theta]),
        differentiate(loop, theta[1], rows),
    )
    cotangent = np.random.default_rng(0).normal(size=values.shape)
    assert_close(mixture(theta, rows), values)
    assert_close(mixture.jacobian(theta, rows)[1], jacobian)
    assert_close(
        mixture.vjp(theta, rows, cotangent)[1],
        np.tensordot(cotangent[1], jacobian, cotangent.ndim - 1),
    )


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("factored", [True, False])
def test_random_experts(seed, factored, monkeypatch):
    monkeypatch.setattr("wideqnn._meanfield.experts.Experts.is_factored", lambda *_: factored)
    monkeypatch.setattr("wideqnn._meanfield.experts._CHUNK_DOUBLES", 100)
    rng = np.random.default_rng(seed)
    qubits = int(rng.choice([1, 2, 3, 4, 8]))
    forms = [lambda x, w, v, a: 2 * w, lambda x, w, v, a: np.sin(w) * v, FIXED_ANGLES[3]]
    steps = [lambda c, x, w: c.prepare_state(x, [0], normalize=True)] * (seed % 5 == 0)
    steps += [
        random_gate(rng, qubits, 2, 3, angles) for angles in (FIXED_ANGLES, forms) for _ in range(8)
    ]
    net = Case(in_turn(steps), qubits, 2, 3, random_observable(rng, qubits)).network(
        norm=2.0, init=wq.Normal(0, 1)
    )
    mixture = wq.Mixture(net, 5)
    assert (function_of(mixture).kinds[0][1].factored is not None) == (net.num_outputs == 1)
    check(mixture, [net], X[: seed % 12 + 1, :2])


def test_one_projector_each():
    bits = ["00", "10", "01", "11"]
    networks = [wq.Network(wq.circuits.thesis(2, 1), wq.Projector(own)) for own in bits]
    check(wq.Mixture(networks[0], 6, observables="each"), networks, X[:, :2])


def test_it_factors_by_itself_only_where_inputs_come_first():
    assert wq.Mixture(EXPERT, 64).is_factored(128)
    reuploading = wq.Network(wq.circuits.brickwork(3, 2, 3)).centered()
    assert not wq.Mixture(reuploading, 64).is_factored(128)
    check(wq.Mixture(reuploading, 3), [reuploading], X)
    check(pickle.loads(pickle.dumps(wq.Mixture(EXPERT.centered(), 3))), [EXPERT.centered()], X)


def test_the_loss_from_f_and_k_is_the_loss():
    mixture = wq.Mixture(EXPERT, 7)
    theta = mixture.init(0, size=2)
    assert_close(
        mixture.particle_loss(theta, X, Y), 0.5 * np.mean((mixture(theta, X) - Y) ** 2, axis=1)
    )
    particles = mixture.particles(theta[0])
    features = EXPERT(particles.theta, X)
    assert_close(mixture.potential(theta[0], X, Y), features @ Y / 12)
    assert_close(mixture.interaction(theta[0], X), features @ features.T / 12)


def test_the_flow_follows_the_gradient_of_experts_times_the_loss():
    mixture = wq.Mixture(EXPERT, 4)
    run = mixture.flow(
        X, Y, mixture.init(0), [0.9999, 1.0, 1.0001], tolerance=1e-12, record_weights=True
    )
    assert_close(run.times, [0, 0.9999, 1.0, 1.0001])
    slope = differentiate(
        lambda theta, rows: 4 * mixture.particle_loss(theta, rows, Y), run.weights[2], X
    )
    assert_close((run.weights[3] - run.weights[1]) / 2e-4, -slope, 1e-7)


def test_the_kernel_m_drives_the_values_and_the_loss_never_rises():
    mixture, test = wq.Mixture(EXPERT, 16), X[:5] + 0.3
    times = [time + step for time in (1, 10, 300) for step in (-1e-3, 0, 1e-3)]
    run = mixture.flow(
        X, Y, mixture.init(0), times, tolerance=1e-11, record=test, record_weights=True
    )
    for index in (2, 5, 8):
        theta = run.weights[index]
        velocity = (run.predictions[index + 1] - run.predictions[index - 1]) / 2e-3
        assert_close(velocity, -mixture.kernel(theta, test, X) @ (mixture(theta, X) - Y) / 12, 1e-6)
    (weights, c), spectra = mixture.particles(theta), mixture.spectrum(run.weights, X)
    values, slopes = EXPERT.value_and_jacobian(weights, X)
    assert_close(
        mixture.kernel(theta, X),
        (np.einsum("e,eip,ejp->ij", c**2, slopes, slopes) + values.T @ values) / 16,
    )
    assert spectra.shape == (10, 12)
    assert spectra.min() > -1e-12
    assert (np.diff(mixture.flow(X, Y, mixture.init(1, size=3), 1e4).loss) < 1e-9).all()


def test_fresh_samples_follow_the_flow_on_many_fixed_ones():
    def draw(rng, rows=400):
        inputs, y = wq.ThreeSpin(3).sample(rows, rng)
        return 0.9 * inputs, y

    mixture = wq.Mixture(EXPERT, 8)
    theta = mixture.init(0)
    fresh, fixed = (
        mixture.flow(draw, None, theta, 5.0, step=0.05, seed=0),
        mixture.flow(*draw(0, 40_000), theta, 5.0),
    )
    assert np.abs(fresh.theta - fixed.theta).max() < 0.1 * np.abs(theta - fixed.theta).max()
    assert fresh.times[-1] == pytest.approx(5.0)


def test_the_limit_agrees_with_a_far_wider_run_within_its_error():
    limit, wider = (
        wq.mean_field_limit(EXPERT, X, Y, X[:6], 5.0, experts=128, runs=16),
        wq.Mixture(EXPERT, 40_000),
    )
    scores = (
        wider(wider.flow(X, Y, wider.init(1), [5.0], tolerance=1e-4).theta, X[:6]) - limit.values
    ) / limit.stderr
    assert 0.2 < np.abs(scores).max() < 3.5


def test_the_floor_is_least_squares_on_the_encodings_functions():
    rows, y = wq.ThreeSpin(3).sample(500, seed=1)
    u = np.pi * rows / np.sqrt(3)
    each = np.stack([np.ones_like(u), np.cos(2 * u), np.sin(2 * u)], axis=2)
    basis = np.einsum("na,nb,nc->nabc", *each.transpose(1, 0, 2)).reshape(500, 27)
    floor = wq.encoding_floor(EXPERT, u, y)
    assert floor == pytest.approx(0.5 * np.linalg.lstsq(basis, y)[1][0])
    mixture = wq.Mixture(EXPERT, 32)
    assert (
        floor < wq.train(mixture, u, y, mixture.init(0), wq.Adam(0.3, 600)).loss[-1] < 1.1 * floor
    )
    with pytest.raises(wq.UnsupportedError, match="before its weights"):
        wq.encoding_floor(wq.Network(wq.circuits.brickwork(3, 2, 3)), u, y)


def test_the_three_spin_target():
    target = wq.ThreeSpin(5, seed=3)
    rows, y = target.sample(60, seed=0)
    assert_close(np.square(rows).sum(axis=1), np.full(60, 5.0))
    x = rows[0]
    assert_close(
        y[0],
        sum(target.couplings[p, q, r] * x[p] * x[q] * x[r] for p, q, r in np.ndindex(5, 5, 5)) / 5,
    )
    curve = target.sample(60, seed=0, curve=True)[0]
    assert (
        np.linalg.matrix_rank(np.einsum("np,nq,nr->npqr", curve, curve, curve).reshape(60, -1)) == 4
    )


def test_the_linear_layer_feeds_the_encoding():
    plain, layered = (
        wq.Network(wq.circuits.thesis(2, 1)),
        wq.Network(wq.circuits.thesis(2, 1, inputs=3)),
    )
    theta = np.random.default_rng(0).normal(size=12)
    assert_close(layered(theta, X), plain(theta[:4], X @ theta[4:10].reshape(2, 3).T + theta[10:]))
