"""Heads and optimisers. Where JAX can, it compiles the peer's whole loop."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import minimize

import wideqnn as wq
from benchmarks.broad.features_setting import JAX

_STEPS, _COSTLY_STEPS, _RATE = 100, 10, 1e-3


def _training(s, optimizer):
    return lambda: wq.train(s.net, s.X, s.y, s.theta, optimizer, seed=0).theta


def head(s):
    model = wq.Head(wq.Network(s.net.circuit, [f"Z{q}" for q in range(s.qubits)]), outputs=3)
    theta, y = model.init(seed=0), s.X[:, :3]

    def loss(theta, X):
        weights, matrix, bias = jnp.split(theta, [len(s.theta), len(theta) - 3])
        outputs = s.probabilities(weights, X) @ s.signs @ matrix.reshape(3, -1).T + bias
        return jnp.sum((outputs - y) ** 2) / 2

    peers = {JAX: s.compiled(jax.grad(loss), theta)}
    return lambda: model.loss_and_gradient(theta, s.X, y)[1], peers


def lbfgs(s):
    both, options = jax.jit(jax.value_and_grad(s.loss)), {"maxiter": 2 * _COSTLY_STEPS}

    def peer():
        return minimize(both, s.theta, (s.X,), "L-BFGS-B", jac=True, options=options).x

    return _training(s, wq.LBFGS(options["maxiter"])), {JAX: peer}


def spsa(s):
    steps = np.arange(_STEPS)
    rates, sizes = _RATE / (1 + steps / (1 + _STEPS / 10)) ** 0.602, 0.1 / (1 + steps) ** 0.101
    rng = np.random.default_rng(np.random.default_rng(0).integers(1 << 62))  # as `train` seeds it
    signs = rng.choice([-1.0, 1.0], (_STEPS, len(s.theta)))

    def peer(theta, X):
        def step(theta, given):
            rate, size, sign = given
            sides = jnp.stack([theta + size * sign, theta - size * sign])
            above, below = jax.vmap(s.loss, (0, None))(sides, X)
            return theta - rate * (above - below) / (2 * size) * sign, None

        return jax.lax.scan(step, theta, (rates, sizes, signs))[0]

    return _training(s, wq.SPSA(_STEPS, learning_rate=_RATE)), {JAX: s.compiled(peer)}


def natural_gradient(s):
    optimizer = wq.NaturalGradient(_RATE, _COSTLY_STEPS, regularization=0.01)

    def peer(theta, X):
        def step(_, theta):
            metric = s.metric(theta, X) + optimizer.regularization * jnp.eye(len(theta))
            return theta - _RATE * jnp.linalg.solve(metric, jax.grad(s.loss)(theta, X))

        return jax.lax.fori_loop(0, _COSTLY_STEPS, step, theta)

    return _training(s, optimizer), {JAX: s.compiled(peer)}


def schedule(s):
    def rate(step, cos=np.cos):
        return 0.01 * (1 + cos(np.pi * step / _STEPS))

    def peer(theta, X):
        def step(index, carried):
            theta, mean, square = carried
            gradient = jax.grad(s.loss)(theta, X)
            mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
            spread = jnp.sqrt(square / (1 - 0.999 ** (index + 1))) + 1e-4
            move = rate(index, jnp.cos) / (1 - 0.9 ** (index + 1)) * mean / spread
            return theta - move, mean, square

        return jax.lax.fori_loop(0, _STEPS, step, (theta, 0 * theta, 0 * theta))[0]

    # The last RZs have no gradient, and a smaller epsilon would make steps of their rounding errors.
    return _training(s, wq.Adam(rate, _STEPS, epsilon=1e-4)), {JAX: s.compiled(peer)}
