"""Quantum kernels, their estimators, and what is asked of a kernel."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import eigh
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

import wideqnn as wq
from benchmarks.broad.features_setting import JAX, squared
from wideqnn.estimators import QuantumKernelClassifier, QuantumKernelRegressor

_SHOTS, _GAMMA, _RIDGE = 10_000, 0.5, 0.01
_BANDWIDTH = 0.3  # of the estimators' inputs


def _kernel(s):
    def kernel(theta, X):
        states = s.states(theta, X)
        return squared(states @ states.conj().T)

    return kernel


def fidelity(s):
    return lambda: wq.fidelity_kernel(s.net, s.X, theta=s.theta), {JAX: s.compiled(_kernel(s))}


def fidelity_with_shots(s):
    exact = s.compiled(_kernel(s))

    def peer():
        measured = np.random.default_rng(1).binomial(_SHOTS, np.triu(exact(), 1)) / _SHOTS
        return measured + measured.T + np.eye(len(measured))

    return lambda: wq.fidelity_kernel(s.net, s.X, None, s.theta, shots=_SHOTS, seed=0), {JAX: peer}


def projected(s):
    def peer(theta, X):
        vectors = s.bloch_vectors(theta, X)
        halves = (vectors**2).sum(axis=1) / 2
        return jnp.exp(_GAMMA * (vectors @ vectors.T - halves[:, None] - halves))

    return lambda: wq.projected_kernel(s.net, s.X, None, s.theta, _GAMMA), {JAX: s.compiled(peer)}


def alignment_gradient(s):
    def aligned(theta, X):
        kernel = _kernel(s)(theta, X)
        return s.y @ kernel @ s.y / (jnp.linalg.norm(kernel) * (s.y @ s.y))

    peers = {JAX: s.compiled(jax.grad(aligned))}
    return lambda: wq.analysis.alignment_and_gradient(s.net, s.X, s.y, s.theta)[1], peers


def _estimators(s, estimator, y, search, penalties):
    """Each cross-validates the same penalties, refits and predicts the training rows.

    Their folds differ, so the peer refits with the penalty that ours chose, to be comparable.
    """
    X = _BANDWIDTH * s.X
    ours, exact = estimator(s.net, theta=s.theta, rescale=False), s.compiled(_kernel(s), X=X)
    search.set_params(refit=lambda _: penalties.index(ours.C_))

    def peer():
        kernel = exact()
        return search.fit(kernel, y).predict(kernel)

    return lambda: ours.fit(X, y).predict(X), {JAX: peer}


def classifier(s):
    penalties = [1, 10, 100]
    search = GridSearchCV(SVC(kernel="precomputed"), {"C": penalties})
    return _estimators(s, QuantumKernelClassifier, np.sign(s.X[:, 0]), search, penalties)


def regressor(s):
    y, penalties = s.X[:, 0] - s.X[:, 0].mean(), [0.3, 3, 30, 1e3, 1e5]
    search = GridSearchCV(KernelRidge(kernel="precomputed"), {"alpha": 1 / np.array(penalties)})
    return _estimators(s, QuantumKernelRegressor, y, search, penalties)


def alignment(s):
    kernel = wq.fidelity_kernel(s.net, s.X, theta=s.theta)

    def peer():
        return s.y @ kernel @ s.y / (np.linalg.norm(kernel) * (s.y @ s.y))

    return lambda: wq.analysis.kernel_alignment(kernel, s.y), {"numpy": peer}


def geometric_difference(s):
    classical, quantum = rbf_kernel(s.X), wq.fidelity_kernel(s.net, s.X, theta=s.theta)

    def of_matrix(function, matrix):
        values, vectors = eigh(matrix, driver="evd")
        return vectors * function(np.maximum(values, 0)) @ vectors.T

    def peer():
        root = of_matrix(np.sqrt, quantum)
        middle = of_matrix(lambda values: values / (values + _RIDGE) ** 2, classical)
        return np.sqrt(np.linalg.eigvalsh(root @ middle @ root)[-1])

    return lambda: wq.analysis.geometric_difference(classical, quantum, _RIDGE), {"scipy": peer}
