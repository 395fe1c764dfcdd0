"""The bounds against a separate evaluation of each formula, and against exact distances."""

import math

import numpy as np
import pytest
from scipy.special import j0, ndtr

import wideqnn as wq
from tests.helpers.circuits import correlated_ring
from tests.helpers.reference import Case
from wideqnn._theory.formulas import FORMULAS

X = np.array([[0.3, -1.2], [1.9, 0.4]])
Y, X_TEST = np.array([1.0, -1.0]), np.array([[-1.5, 2.2]])


def by_hand(m, L, M, Q, D, Dt, T, N, n, d, lam, Ks, lam0, K0, trace, var, Y, delta, s, eps):
    kappa, tau, log, root = math.sqrt(K0) / lam0, math.sqrt(trace), math.log, math.sqrt

    def omega(d, x):
        c = 2**1.5 * (2 + 1 / d) * math.gamma((d + 1) / 2) / math.gamma(d / 2)
        return x * (c - 2 * log(x)) if x <= 1 else c

    def printed(d):
        return root(d) * kappa * root(Dt * (2 * d * D) ** 2 / N**4) + D * m * d / N**2 * omega(
            d, D / N
        )

    proved = 2 * kappa * d**1.5 * D * root(m * Dt) / N**2 + kappa * m * D * d / N**2 * omega(
        d, D * root(d / lam0) / N
    )
    R = Y + root(2 * n / delta)
    gap = lam - 16 * n * root(L * m) * M * M * Q * root(log(2 * n * n / delta)) / N**2
    a, b = 16 * n * L * m * M * M * Q / N**2, 2 * root(n) * R * M / N
    rate = max(np.roots([1, -gap, a * b]))
    Z = L**2 * m**2 * M**5 * Q**2 * (1 + log(N)) / N**5
    u = math.exp(-eps * eps * N**4 / (256 * L * m * M**4 * Q * Q))
    B1 = 132 * n * n * root(d) * (Y + root(2 * n * root(N))) ** 2 * (
        1 + 27 / lam**3
    ) * Z + s / root(N)
    r, e = root(n + Y * Y), N**-0.5
    B2 = (1 + Ks / lam) * (proved + e * r / (lam - e))
    B2 += 2 * s * d * n * math.exp(-e * e * N**4 / (128 * d * n * L * m * M**4 * Q * Q))
    C = (
        96 * s * d
        + 8 * kappa * root(d) * (d + 4 * n * n)
        + 2 * (root(n) + Y) * (1 / lam + 6 * root(d * n) / lam**2)
    )
    C += 132 * n * n * root(d) * (2 * Y * Y + 4 * n) * (1 + 27 / lam**3)
    B = T * d**1.5 / (lam0 * N**3)
    return {
        "5.1": d**1.5 * (2 * kappa + 6) * m * (M * Q) ** 3.5 * (1 + log(N)) / N**3,
        "6.15 printed": printed(d),
        "6.15": proved,
        "several outputs": B * (0.5 + log(2 * tau / B)),
        "Ross": D * D * m / N**3 / var + root(28 / math.pi) * D**1.5 * root(m / N**4) / root(var),
        "BKR": 2 * T / (var * N**3),
        "7.1 loss": R * R / 2 * math.exp(-2 * rate / lam),
        "7.1 move printed": 2 * root(n * R) * M / N / (lam / 3),
        "7.1 move": b / rate,
        "7.1 gap printed": 132 * n * n * R * R * (1 + 27 / lam**3) * Z * log(N) / (1 + log(N)),
        "7.1 gap": 132 * n * n * R * R * (1 + rate**-3) * Z,
        "7.2 printed": u,
        "7.2 tail": min(1, 2 * u * u),
        "Lemma 7.1 printed": B1,
        "Lemma 7.1": B1,
        "Lemma 7.2 printed": printed(d)
        + Ks * printed(n) / lam
        + 2 / root(N) * (1 / lam + 6 * root(d * n) * L * m * M * M / (lam * N) ** 2) * r
        + s * math.exp(-(N**3) / (256 * L * m * M * M * d)),
        "Lemma 7.2": B2,
        "5.2 printed": C * L * L * m**2.25 * M**5.5 * Q**4.5 * (1 + log(N)) / N**5,
        "5.2": B1 + B2,
    }


@pytest.mark.parametrize("m", [3e16, 1e40])
def test_each_formula(m):
    names = (
        "m L M Q D D_tilde T N n d ntk_min ntk_norm covariance_min covariance_norm covariance_trace"
    )
    names += " variance_min Y delta s epsilon"
    values = (
        m,
        2,
        4,
        6,
        6,
        18,
        70 * m,
        (0.4 * m) ** 0.5,
        3,
        5,
        2.5,
        7.0,
        0.3,
        2.2,
        4.1,
        0.7,
        1.9,
        0.2,
        0.8,
        9e3 / m**0.5,
    )
    inputs, expected = (
        wq.BoundInputs(**dict(zip(names.split(), values, strict=True))),
        by_hand(*values),
    )
    assert set(expected) == set(FORMULAS)
    for name, value in expected.items():
        assert inputs.value(name) == pytest.approx(value, rel=1e-9), name


# The widths from which each says something, on a ring in the most favourable setting.
COLUMNS = (
    "5.1",
    "6.15 printed",
    "6.15",
    "several outputs",
    "2.43",
    "H at δ = N^-½",
    "5.2 printed",
    "5.2",
)
THRESHOLDS = {
    (1, 2): (5e9, 5e4, 2e5, 3e3, 6e8, 7e8, 3e38, 2e32),
    (1, 3): (1e10, 8e4, 4e5, 5e3, 1e9, 6e9, 9e40, 7e34),
    (1, 4): (2e10, 1e5, 7e5, 7e3, 2e9, 3e10, 5e42, 4e36),
    (2, 2): (4e15, 6e6, 2e7, 4e5, 3e12, 2e13, 6e56, 1e45),
    (2, 3): (7e15, 9e6, 4e7, 6e5, 5e12, 2e14, 2e59, 4e47),
    (2, 4): (1e16, 1e7, 7e7, 1e6, 9e12, 7e14, 8e60, 2e49),
    (4, 2): (4e21, 2e8, 6e8, 1e7, 2e16, 7e17, 5e75, 2e58),
    (4, 3): (7e21, 3e8, 1e9, 2e7, 4e16, 6e18, 1e78, 4e60),
    (4, 4): (1e22, 4e8, 2e9, 3e7, 7e16, 3e19, 7e79, 2e62),
}


@pytest.mark.parametrize(("layers", "n"), THRESHOLDS)
def test_the_widths_from_which_the_bounds_say_anything(layers, n):
    ring = wq.bounds(wq.Network(wq.circuits.brickwork(200, layers, 2)), X, Y, periodic=False).inputs
    assert (layers, {1: 6, 2: 70, 4: 390}[layers]) == (ring.L, ring.T / 200)
    cones = {name: getattr(ring, name) for name in ("m", "L", "M", "Q", "D", "D_tilde", "T")}
    unit = dict.fromkeys(("covariance_min", "covariance_norm", "variance_min"), 1)
    inputs = wq.BoundInputs(
        **cones, **unit, N=10, n=n, d=n + 1, ntk_min=4, ntk_norm=4, covariance_trace=n + 1, Y=n**0.5
    )
    for name, expected in zip(COLUMNS, THRESHOLDS[layers, n], strict=True):
        # The table has one figure; a few widths lie within 3% below where it would round up.
        width = inputs.width_for(name)
        assert expected in (float(f"{width:.0e}"), float(f"{1.03 * width:.0e}")), name


def exact_distance(qubits):
    """One layer gives Σ cos(uniform) / √(m/2), whose characteristic function is a power of J₀."""
    t, z = np.linspace(0, 12, 3001)[1:], np.linspace(-8, 8, 1601)
    difference = (j0(t / math.sqrt(qubits / 2)) ** qubits - np.exp(-t * t / 2)) / t
    return np.trapezoid(np.abs(np.sin(np.outer(z, t)) @ difference) * t[0] / np.pi, z)


@pytest.mark.parametrize("qubits", [1000, 10_000])
def test_the_sharper_bounds_lie_above_the_exact_distance(qubits):
    report = wq.bounds(wq.Network(wq.circuits.brickwork(qubits, 1, 2)).normalized(X), X[:1], Y[:1])
    for name in ("Ross", "BKR", "several outputs"):
        assert report[name].status == "guaranteed"
        assert exact_distance(qubits) < report[name].guarantee < report[name].trivial
    assert (round(report["Ross"].width, -1), round(report["BKR"].width)) == (400, 576)


@pytest.mark.parametrize("qubits", [64, 1024])
def test_cumulants_see_the_exact_distance_far_below_the_floor(qubits):
    estimate = wq.cumulant_distance(
        wq.Network(wq.circuits.brickwork(qubits, 1, 2)).normalized(X), X[0], samples=8000
    )
    assert estimate.value == pytest.approx(exact_distance(qubits), rel=0.04)
    assert estimate.value < 0.11 * 1.288 / math.sqrt(8000)


def test_local_cumulants_of_skewed_dependent_terms_match_quadrature():
    net, x = correlated_ring(12).network(), [0.4, 1.3]
    grid = np.stack(np.meshgrid(*[np.arange(5) * np.pi / 5] * 6), axis=-1).reshape(-1, 6)
    f = net(grid, [x])[:, 0]
    f = (f - f.mean()) / f.std()
    estimate = wq.cumulant_distance(net, x, samples=400_000)
    assert abs(np.mean(f**3)) > 0.03
    assert estimate.skewness == pytest.approx(np.mean(f**3), abs=0.01)
    assert estimate.excess_kurtosis == pytest.approx(np.mean(f**4) - 3, abs=0.02)


def scaled_ring(angle, coefficient, norm):
    def build(c, x, w):
        each = np.arange(40)
        for layer, rotate in enumerate((c.ry, c.rx)):
            rotate(angle * w[40 * layer : 40 * layer + 40] + x[(each + layer) % 2], each)
            c.cz(each[layer::2], (each[layer::2] + 1) % 40)

    return Case(build, 40, 2, 80, {f"Z{qubit}": coefficient for qubit in range(40)}).network(
        norm=norm
    )


def test_the_papers_quantities_do_not_depend_on_the_users_units():
    paper = scaled_ring(2, 1.0, 1.0).normalized(X)
    first = wq.bounds(paper, X, Y, X_TEST)
    second = wq.bounds(
        scaled_ring(1, 3.0, paper.norm / 2), X, 6 * Y, X_TEST, truncation=6, epsilon=0.9
    )
    assert float(first.inputs.N) == pytest.approx(paper.norm)
    assert float(first.inputs.ntk_min) == pytest.approx(np.linalg.eigvalsh(paper.kernels(X).ntk)[0])
    for name, value in vars(first.inputs).items():
        assert float(getattr(second.inputs, name)) == pytest.approx(float(value)), name
    assert second["5.1"].value == pytest.approx(6 * first["5.1"].value)
    assert second["7.1 move printed"].value == pytest.approx(2 * first["7.1 move printed"].value)
    assert first["5.1"].width is None


def test_a_bound_whose_hypotheses_fail_is_no_guarantee():
    report = wq.bounds(wq.Network(wq.circuits.brickwork(100, 2, 2)).normalized(X), X, Y, X_TEST)
    assert [report[name].holds for name in ("A1", "A2", "A3", "A4")] == [True, True, True, False]
    assert report["A4"].left > report["A4"].right
    assert (report["5.2"].guarantee, report["6.15 printed"].guarantee) == (None, None)
    assert report["5.1"].status == "holds, but says nothing"
    assert 1e45 < report["5.2"].width < 1e75
    assert "does not apply: needs 2.42" in str(report)
    assert not wq.bounds(wq.Network(wq.circuits.brickwork(100, 2, 2)), X[[0, 0]], Y)["A3"].holds


@pytest.mark.parametrize(
    ("network", "name", "reason"),
    [
        (lambda: correlated_ring(8).network(), "A2", "E f_k"),
        (
            lambda: wq.Network(wq.circuits.brickwork(8, 2, 2), init=wq.Normal(0, 1)),
            "A2",
            "not uniform",
        ),
        (lambda: wq.Network(wq.circuits.brickwork(8, 2, 2), {"Z0 Z1": 1.0}), "A1", "one-qubit"),
        (
            lambda: Case(lambda c, x, w: (c.rx(x[0], 0), c.crx(w[0], 0, 1)), 2, 2, 1).network(),
            "A1",
            "several rotations",
        ),
    ],
)
def test_a_circuit_outside_the_papers_form_is_told_why(network, name, reason):
    report = wq.bounds(network(), X, Y)
    assert not report[name].holds
    assert reason in report[name].statement
    assert report["5.1"].guarantee is None


def test_other_circuits_are_put_into_layers():
    def build(c, x, w):  # an encoding, then two weights in a row, then a ladder of two
        c.ry(x[0], range(3))
        c.rx(w[:3], range(3))
        c.ry(w[3:], range(3))
        c.cx([0, 1], [1, 2])

    report = wq.bounds(Case(build, 3, 2, 6).network(), X, Y)
    assert (report["A1"].holds, report.inputs.L) == (True, 4)


def test_trends_over_widths():
    local = wq.width_trends(
        lambda m: wq.Network(wq.circuits.brickwork(m, 2, 2)), [100, 400, 1600], X
    )
    assert local["holds"].all()
    assert local.loc["A6", "exponent"] == pytest.approx(-0.5)
    deepening = wq.width_trends(
        lambda m: wq.Network(wq.circuits.brickwork(m, m // 8, 2)), [16, 24, 32], X
    )
    assert not deepening.loc[["A6", "A7"], "holds"].any()


def test_one_dimension_is_exact():
    samples, z = np.random.default_rng(0).exponential(size=50), np.linspace(-12, 14, 2_000_001)
    area = np.trapezoid(
        np.abs(np.searchsorted(np.sort(samples), z) / 50 - ndtr((z - 0.7) / 1.3)), z
    )
    assert wq.wasserstein(samples[:, None], (0.7, 1.69)).value == pytest.approx(area, abs=1e-6)
    assert wq.wasserstein(np.zeros(2000), (0, 4)).floor == pytest.approx(
        2 * 1.288 / math.sqrt(2000), rel=0.05
    )


@pytest.mark.parametrize(
    ("size", "truncation", "floor"), [(2, None, 0.28), (3, None, 0.51), (5, None, 1.07)]
)
def test_the_floor_in_several_dimensions(size, truncation, floor):
    samples = np.random.default_rng(1).normal(size=(250, size))
    distance = wq.wasserstein(samples, (np.zeros(size), np.eye(size)), truncation)
    assert distance.floor == pytest.approx(floor, rel=0.08)
    assert abs(distance.value - distance.floor) < 4 * distance.floor_std


def test_a_shift_is_seen_in_full_and_truncated():
    samples, gaussian = (
        np.random.default_rng(0).normal(size=(400, 2)) + np.array([30, 40]),
        (np.zeros(2), np.eye(2)),
    )
    assert wq.wasserstein(samples, gaussian).value == pytest.approx(50, abs=0.2)
    assert wq.wasserstein(samples, gaussian, truncation=0.7).value == pytest.approx(0.7)


def test_w2_between_gaussians():
    from scipy.linalg import sqrtm

    a, b = (root @ root.T for root in np.random.default_rng(0).normal(size=(2, 3, 3)))
    squared = 3 + np.trace(a + b - 2 * sqrtm(sqrtm(a) @ b @ sqrtm(a)))
    assert wq.gaussian_w2((np.zeros(3), a), (np.ones(3), b)) == pytest.approx(math.sqrt(squared))
    assert wq.gaussian_w2(([0, 0], np.diag([4, 0])), ([0, 0], np.diag([0, 9]))) == pytest.approx(
        math.sqrt(13)
    )


def test_the_coupling_shrinks_with_the_width_and_follows_the_forecast():
    mismatches = []
    for qubits in (32, 512):
        net = wq.Network(wq.circuits.brickwork(qubits, 2, 2)).normalized(X)
        forecast, theta = wq.Forecast(net, X, Y), net.init(0, size=400)
        run = wq.train(net, X, Y, theta, wq.GradientDescent(0.05, 20))
        bound, g = (
            wq.coupling_bound(forecast, run, X_TEST),
            forecast.predict(X_TEST, steps=20, learning_rate=0.05),
        )
        assert bound.value > wq.wasserstein(net(run.theta, X_TEST), g, truncation=1.0).value
        assert bound.margin == pytest.approx(math.sqrt(math.log(20) / 800))
        mismatches.append(bound.mismatch)
    assert 3 < mismatches[0] / mismatches[1] < 5.5
    followed = forecast.follow(theta, X_TEST, steps=20, learning_rate=0.05)
    assert followed.std() == pytest.approx(g.std[0], rel=0.1)
