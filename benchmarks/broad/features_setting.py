"""One circuit and its data, for wideqnn and for the peers of features.py."""

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml

from benchmarks.broad.cases_ours import network
from benchmarks.broad.cases_peers import pennylane_gates

JAX = "pennylane_jax"


class Setting:
    """The methods that take theta and X are the peer's, for JAX to trace."""

    def __init__(self, case):
        self.case, self.qubits, self.net = case, case.qubits, network(case)
        (self.theta,), self.X, y = case.data()
        self.y = y[:, 0]
        self.signs = 1.0 - 2 * (np.arange(2**case.qubits)[:, None] >> np.arange(case.qubits) & 1)

    def node(self, measure, device="default.qubit"):
        """Its wires are in Qiskit's order, as are ours."""

        @qml.qnode(qml.device(device, wires=range(self.qubits)[::-1]))
        def run(theta, x):
            pennylane_gates(self.case, theta, x)
            return measure()

        return run

    def states(self, theta, X):
        return jax.vmap(self.node(qml.state), (None, 0))(theta, X)

    def probabilities(self, theta, X):
        return squared(self.states(theta, X))

    def values(self, theta, X):
        return self.probabilities(theta, X) @ self.signs.sum(axis=1)

    def loss(self, theta, X):
        return jnp.sum((self.values(theta, X) - self.y) ** 2) / 2

    def bloch_vectors(self, theta, X):
        """(rows, 3 · qubits)."""
        states, parts = self.states(theta, X), []
        for qubit in range(self.qubits):
            zero, one = jnp.moveaxis(states.reshape(len(X), -1, 2, 2**qubit), 2, 0)
            coherence = 2 * (zero.conj() * one).sum(axis=(1, 2))
            parts += [coherence.real, coherence.imag]
        return jnp.hstack([jnp.stack(parts, axis=1), squared(states) @ self.signs])

    def metric(self, theta, X):
        """By forward differentiation of the state, which is quicker than `qml.metric_tensor`."""
        slopes, states = jax.jacfwd(lambda own: (self.states(own, X),) * 2, has_aux=True)(theta)
        along = jnp.einsum("na,nap->np", states.conj(), slopes)
        return (real_gram(slopes.reshape(-1, len(theta))) - real_gram(along)) / len(X)

    def compiled(self, function, theta=None, X=None):
        """A call of `function(theta, X)` under `jax.jit`, by default on the setting's own."""
        function = jax.jit(function)
        theta = jnp.asarray(self.theta if theta is None else theta)
        X = jnp.asarray(self.X if X is None else X)
        return lambda: np.asarray(function(theta, X))

    def draws(self, count):
        """The weights that our measures draw from their default seed."""
        return np.random.default_rng(0).uniform(0, 2 * np.pi, (count, len(self.theta)))


def squared(amplitudes):
    return amplitudes.real**2 + amplitudes.imag**2


def real_gram(columns):
    return columns.real.T @ columns.real + columns.imag.T @ columns.imag
