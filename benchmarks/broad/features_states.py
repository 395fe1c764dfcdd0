"""States, samples, and the measures of a circuit."""

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
from qiskit_aer import AerSimulator
from scipy.special import logsumexp, rel_entr

import wideqnn as wq
from benchmarks.broad.features_setting import JAX, squared

_SHOTS, _PAIRS, _BINS, _DRAWS, _FEW_DRAWS, _DATA_SIZE = 10_000, 5000, 75, 1000, 100, 100_000


def state(s):
    node = s.node(qml.state, "lightning.qubit")
    simulator = AerSimulator(method="statevector", max_parallel_threads=1)
    circuits = [s.net.circuit.to_qiskit(s.theta, x) for x in s.X]
    for circuit in circuits:
        circuit.save_statevector()

    def aer():
        return np.array([own.data.statevector for own in simulator.run(circuits).result().results])

    return lambda: s.net.state(s.theta, s.X), {
        JAX: s.compiled(s.states),
        "lightning": lambda: np.array([node(s.theta, x) for x in s.X]),
        "aer": aer,
    }


def sample(s):
    """Each gives the share of ones for each row and qubit."""
    wires, probabilities = range(s.qubits), s.compiled(s.probabilities)
    node = qml.set_shots(s.node(lambda: qml.sample(wires=wires), "lightning.qubit"), _SHOTS)
    rng, bits = np.random.default_rng(1), (s.signs < 0).astype(np.int8)

    def shares(samples):
        return np.ones(_SHOTS, np.float32) @ np.asarray(samples, np.float32) / _SHOTS

    def drawn():
        return [bits.take(rng.choice(len(own), _SHOTS, p=own), 0) for own in probabilities()]

    return lambda: shares(s.net.sample(s.theta, s.X, _SHOTS, seed=0)), {
        JAX: lambda: shares(drawn()),
        "lightning": lambda: shares([node(s.theta, x) for x in s.X]),
    }


def _over_draws(s, function, count, batch, X=None):
    """A compiled call of `function(theta, X)` for each draw, in batches that suit the cache."""

    def each(draws, X):
        return jax.lax.map(lambda theta: function(theta, X), draws, batch_size=batch)

    return s.compiled(each, s.draws(count), X)


def expressibility(s):
    drawn = _over_draws(s, s.states, 2 * _PAIRS, 100)
    haar = -np.diff((1 - np.linspace(0, 1, _BINS + 1)) ** (2**s.qubits - 1))

    def peer():
        states = drawn()[:, 0]
        counts, _ = np.histogram(squared(np.vecdot(states[::2], states[1::2])), _BINS, (0, 1))
        return rel_entr(counts / _PAIRS, haar).sum()

    return lambda: wq.analysis.expressibility(s.net, s.X, samples=_PAIRS, bins=_BINS), {JAX: peer}


def entangling_capability(s):
    vectors = _over_draws(s, s.bloch_vectors, _DRAWS, 50)
    peers = {JAX: lambda: 1 - 3 * np.mean(vectors() ** 2)}
    return lambda: wq.analysis.entangling_capability(s.net, s.X, samples=_DRAWS), peers


def classical_fisher(s):
    def peer(theta, X):
        roots = jax.jacfwd(lambda own: jnp.sqrt(s.probabilities(own, X)).ravel())(theta)
        return 4 * roots.T @ roots / len(X)

    return lambda: wq.analysis.fisher_information(s.net, s.theta, s.X), {JAX: s.compiled(peer)}


def quantum_fisher(s):
    peers = {JAX: s.compiled(lambda theta, X: 4 * s.metric(theta, X))}
    return lambda: wq.analysis.quantum_fisher_information(s.net, s.theta, s.X), peers


def effective_dimension(s):
    kappa = _DATA_SIZE / (2 * np.pi * np.log(_DATA_SIZE))
    parity = jax.value_and_grad(
        lambda theta, x: s.probabilities(theta, x[None])[0] @ s.signs.prod(1)
    )

    def information(theta, X):
        means, slopes = jax.vmap(parity, (None, 0))(theta, X)
        return slopes.T / (1 - means**2) @ slopes / len(X)

    drawn = _over_draws(s, information, _FEW_DRAWS, 10)

    def peer():
        matrices = drawn()
        scale = kappa * len(s.theta) / np.trace(matrices.mean(axis=0))
        halves = np.linalg.slogdet(np.eye(len(s.theta)) + scale * matrices)[1] / 2
        return 2 * logsumexp(halves, b=1 / _FEW_DRAWS) / np.log(kappa)

    options = {"outcomes": "parity", "samples": _FEW_DRAWS}
    return lambda: wq.analysis.effective_dimension(s.net, s.X, _DATA_SIZE, **options), {JAX: peer}


def fourier_spectrum(s):
    size = 2 * sum(gate[2:] == ("e", 0) for gate in s.case.gates) + 1
    grid = np.repeat(s.X, size, axis=0)
    grid[:, 0] = 2 * np.pi * np.arange(size) / size
    values = _over_draws(s, s.values, _FEW_DRAWS, 10, grid)
    peers = {JAX: lambda: squared(np.fft.rfft(values()) / size).mean(axis=0)}
    return lambda: wq.analysis.fourier_spectrum(s.net, x=s.X, samples=_FEW_DRAWS).power, peers
