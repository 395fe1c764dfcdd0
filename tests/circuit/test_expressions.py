import math

import numpy as np
import pytest

import wideqnn as wq
from tests.helpers.reference import Case, assert_close

MATRIX = np.array([[0.5, -1.0], [2.0, 0.25]])
UNARY = """sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh exp expm1 exp2 log log1p
log2 log10 sqrt cbrt square reciprocal negative absolute sign deg2rad"""
FORMULAS = {
    **{
        name: lambda x, w, name=name: getattr(np, name)(w[0] * x[0] + 0.3) for name in UNARY.split()
    },
    "arccosh": lambda x, w: np.arccosh(2 + w[0]),
    "arctan2": lambda x, w: np.arctan2(w[0], w[1] + x[0]),
    "hypot": lambda x, w: np.hypot(w[0], w[1]),
    "extremes": lambda x, w: np.maximum(w[0], 2 * w[1]) + np.minimum(w[0], -w[1]),
    "remainder": lambda x, w: (3 * w[0] + 4) % (w[1] + 2.5),
    "powers": lambda x, w: (-w[0]) ** 2 + 2 ** w[1] + (w[0] + 1) ** w[1],
    "quotients": lambda x, w: x[0] / (w[0] + 1) + 1 / (w[1] + 1) - w[1] / 4,
    "cancelling": lambda x, w: w[0] - w[0] + 0 * w[1] + x[0],
    "dot": lambda x, w: x @ w + np.dot(w, w),
    "matrix": lambda x, w: (MATRIX @ w)[0] * (x @ MATRIX)[1],
    "reductions": lambda x, w: np.sum(w * x) + np.prod(w) + sum(x) + np.tile(w, 4).sum(),
    "rearranged": lambda x, w: np.cos(np.concatenate([x, np.roll(w, 1)]))[2],
}


@pytest.mark.parametrize("name", FORMULAS)
def test_an_expression_and_its_derivative_match_numpy(name):
    case = Case(lambda c, x, w: c.ry(FORMULAS[name](x, w), 0), 1, 2, 2, {"Z0": 1.0, "X0": 0.5})
    theta = np.array([0.4, 0.7])
    X = np.array([[0.3, -0.8], [0.6, 0.2]])
    values, jacobian = case.network().value_and_jacobian(theta, X)
    assert_close(values, case.values(theta, X))
    assert_close(jacobian, case.jacobian(theta, X, step=2.0**-9))


@pytest.mark.parametrize(
    ("build", "period"),
    [
        (lambda c, x, w: c.ry(2 * w, 0), np.pi),
        (lambda c, x, w: c.ry(1 - w + np.tanh(x), 0), 2 * np.pi),
        (lambda c, x, w: c.crx(w, 0, 1), 4 * np.pi),
        (lambda c, x, w: c.cp(w, 0, 1), 2 * np.pi),
        (lambda c, x, w: (c.rx(2 * w, 0), c.rx(3 * w, 1)), 2 * np.pi),
        (lambda c, x, w: c.rx(np.sin(4 * w), 0), np.pi / 2),
        (lambda c, x, w: None, 2 * np.pi),
    ],
)
def test_default_weights_fill_their_period(build, period):
    theta = Case(build, 2, 1, 1).network().init(seed=0, size=4000)
    assert 0 <= theta.min() < 0.01 * period
    assert 0.99 * period < theta.max() < period


@pytest.mark.parametrize(
    "build",
    [
        lambda c, x, w: c.ry(w * x, 0),
        lambda c, x, w: c.ry(np.tanh(w + x), 0),
        lambda c, x, w: (c.rx(w, 0), c.rx(math.sqrt(2) * w, 1)),
    ],
)
def test_a_weight_with_no_period_asks_for_init(build):
    net = Case(build, 2, 1, 1).network()
    assert net.jacobian([0.1], [[0.2]]).shape == (1, 1)
    for call in (net.init, net.centered, lambda: net.kernels([[0.2]]), lambda: net.mean([[0.2]])):
        with pytest.raises(wq.InputError, match=r"w\[0\] has no period.*init"):
            call()
