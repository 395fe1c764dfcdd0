"""Fisher information, and the effective dimension that follows from it."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._analysis.arguments import (
    measuring,
    planned,
    read_circuit,
    read_one_theta,
    read_some_inputs,
)
from wideqnn._arrays import Floats
from wideqnn._checks import Seed, positive_number, random_generator, whole_number
from wideqnn._circuit.circuit import Circuit, qubit_array
from wideqnn._circuit.observables import Projector
from wideqnn._errors import InputError, TooCostlyError
from wideqnn._estimate import Estimate
from wideqnn._evaluate.batches import spans
from wideqnn._models.network import Network
from wideqnn._models.network_function import NetworkFunction
from wideqnn._states.metric import Metric
from wideqnn._states.simulation import state_bytes
from wideqnn._states.steps import has_noise
from wideqnn._states.tangents import Tangents

Outcomes = Literal["bits", "parity"] | None

_MOST_PROJECTED_QUBITS = 10
_IMPOSSIBLE = 1e-15  # A smaller probability is rounding error.
_BLOCK_DOUBLES = 1 << 22


def quantum_fisher_information(
    circuit: Circuit | Network, theta: ArrayLike, X: ArrayLike | None = None
) -> Floats:
    """Compute the quantum Fisher information of a circuit's state, exactly.

    It is four times the Fubini-Study metric. It comes from the rotations' light cones, so a shallow
    circuit may have any width.

    Parameters
    ----------
    circuit : Circuit or Network
        It must have no noise.
    theta : array_like of shape (P,)
        The weights.
    X : array_like of shape (n, d), optional
        The inputs to average over, if the circuit has inputs.

    Returns
    -------
    ndarray of shape (P, P)
        4·Re(⟨∂ᵢψ|∂ⱼψ⟩ − ⟨∂ᵢψ|ψ⟩⟨ψ|∂ⱼψ⟩), as a mean over the rows.

    Examples
    --------
    >>> import wideqnn as wq
    >>> circuit = wq.Circuit(1, weights=1)
    >>> circuit.ry(circuit.weights[0], 0)
    >>> wq.analysis.quantum_fisher_information(circuit, [0.3]).round(6)
    array([[1.]])
    """
    function = read_circuit(circuit)
    rows = read_some_inputs(function, X)
    metric = planned(function, "metric", lambda: Metric(function.circuit, function.budget))
    return 4 * metric.mean(read_one_theta(function, theta), rows)[0]


def fisher_information(
    circuit: Circuit | Network,
    theta: ArrayLike,
    X: ArrayLike | None = None,
    *,
    qubits: Sequence[int] | None = None,
    outcomes: Outcomes = None,
) -> Floats:
    """Compute the classical Fisher information of a measurement in the computational basis, exactly.

    Outcomes that cannot occur at these weights are left out.

    Parameters
    ----------
    circuit : Circuit or Network
        The circuit. A network's observable is not used, unless it was imported from one of Qiskit's
        neural networks and neither `qubits` nor `outcomes` is given. The outcomes are then those of
        Qiskit's `EffectiveDimension`: a `SamplerQNN`'s outputs, or (1 ± ⟨O⟩) / 2 for each
        observable of an `EstimatorQNN`.
    theta : array_like of shape (P,)
        The weights.
    X : array_like of shape (n, d), optional
        The inputs to average over, if the circuit has inputs.
    qubits : sequence of int, optional
        The qubits that are measured, by default all. Up to 10 of them need only their light cone,
        so the circuit may then have any width, and noise.
    outcomes : {"bits", "parity"}, optional
        Whether an outcome is the string of bits, which is the default, or only their parity, as in
        a binary classifier.

    Returns
    -------
    ndarray of shape (P, P)
        The sum over outcomes of ∂ᵢp·∂ⱼp / p, as a mean over the rows.
    """
    function = read_circuit(circuit)
    information = _information(function, read_some_inputs(function, X), qubits, outcomes)
    return information(read_one_theta(function, theta))[0]


def effective_dimension(
    circuit: Circuit | Network,
    X: ArrayLike | None = None,
    data_size: float = 100_000,
    *,
    gamma: float = 1.0,
    qubits: Sequence[int] | None = None,
    outcomes: Outcomes = None,
    samples: int = 100,
    seed: Seed = 0,
) -> Estimate:
    """Estimate how many of a circuit's weights are of use (Abbas et al., 2021).

    It is 2·log(E √det(1 + κF̂)) / log κ, with κ = γn / (2π log n). F̂ is the Fisher information,
    scaled so that its trace is P on average over the weights.

    Parameters
    ----------
    circuit : Circuit or Network
        Each weight is uniform over its period, unless a network gives another `init`. The
        outcomes are as in `fisher_information`.
    X : array_like of shape (rows, d), optional
        The inputs to average over, if the circuit has inputs.
    data_size : float
        n, the number of data points that sets the resolution.
    gamma : float
        γ, above 0 and at most 1.
    qubits : sequence of int, optional
        As in `fisher_information`.
    outcomes : {"bits", "parity"}, optional
        As in `fisher_information`. Abbas et al. use the parity.
    samples : int
        How many sets of weights to draw.
    seed : int or numpy.random.Generator
        For the weights.

    Returns
    -------
    Estimate
        The dimension, with its standard error by the jackknife. Divide it by P to normalise it. With
        many weights a few draws dominate the mean, and the estimate tends to be low.
    """
    kappa = resolution(data_size, gamma)
    spectra = fisher_spectra(read_circuit(circuit), X, qubits, outcomes, samples, seed)
    return dimension_of(spectra, kappa)


def resolution(data_size: float, gamma: float) -> float:
    """κ."""
    size = positive_number(data_size, "data_size")
    if not positive_number(gamma, "gamma") <= 1:
        raise InputError(f"gamma must be at most 1, not {gamma}.")
    if size < 3 or not (kappa := gamma * size / (2 * math.pi * math.log(size))) > 1:
        raise InputError(
            f"data_size={data_size} is too small: gamma × data_size must exceed 2π log(data_size)."
        )
    return kappa


def fisher_spectra(
    function: NetworkFunction,
    X: ArrayLike | None,
    qubits: Sequence[int] | None,
    outcomes: Outcomes,
    samples: int,
    seed: Seed,
) -> Floats:
    """The Fisher information's eigenvalues at drawn weights, (samples, P)."""
    information = _information(function, read_some_inputs(function, X), qubits, outcomes)
    theta = function.draw(random_generator(seed), whole_number(samples, "samples", minimum=2))
    step = max(_BLOCK_DOUBLES // (8 * function.num_weights**2 + 1), 1)
    blocks = (information(theta[start : start + step]) for start in range(0, len(theta), step))
    return np.maximum(np.concatenate([np.linalg.eigvalsh(block) for block in blocks]), 0)


def dimension_of(spectra: Floats, kappa: float) -> Estimate:
    """The error comes from leaving out each of up to 50 groups of draws."""
    groups = np.array_split(np.arange(len(spectra)), min(len(spectra), 50))
    left_out = [
        _dimension(np.concatenate([spectra[: group[0]], spectra[group[-1] + 1 :]]), kappa)
        for group in groups
    ]
    return Estimate(_dimension(spectra, kappa), np.std(left_out) * math.sqrt(len(groups) - 1))


def _dimension(spectra: Floats, kappa: float) -> float:
    if not (total := spectra.sum()) > 1e-20:
        return 0.0
    logarithms = np.log1p(kappa * spectra.size / total * spectra).sum(axis=1) / 2
    return float(2 * (np.logaddexp.reduce(logarithms) - math.log(len(spectra))) / math.log(kappa))


# For each batch, its members and their ∂p/√p, (S, rows · outcomes, P).
_Scores = Iterator[tuple[slice, Floats]]


def _information(
    function: NetworkFunction, X: Floats, qubits: Sequence[int] | None, outcomes: Outcomes
) -> Callable[[Floats], Floats]:
    """A function from the weights (S, P) to the Fisher information (S, P, P)."""
    weights = function.num_weights
    function.budget.check_memory(24.0 * weights**2, "The Fisher information", "Use fewer weights")
    kind = function.source.kind if function.source and qubits is None and outcomes is None else None
    scores: Callable[[Floats, Floats], _Scores]
    if kind in ("EstimatorQNN", "SamplerQNN"):
        scores = partial(_scores_by_light_cones, function, are_signs=kind == "EstimatorQNN")
    else:
        scores = _scores_of_qubits(function, qubits, "bits" if outcomes is None else outcomes)

    def information(theta: Floats) -> Floats:
        total = np.zeros((len(theta), weights, weights))
        for members, block in scores(theta, X):
            total[members] += block.transpose(0, 2, 1) @ block
        return total / len(X)

    return information


def _scores_of_qubits(
    function: NetworkFunction, qubits: Sequence[int] | None, outcomes: str
) -> Callable[[Floats, Floats], _Scores]:
    width = function.circuit.num_qubits
    chosen = range(width) if qubits is None else qubits
    measured = qubit_array(chosen, width, "fisher_information").ravel().tolist()
    if not 0 < len(set(measured)) == len(measured):
        raise InputError(f"qubits must list distinct qubits, not {qubits!r:.80}.")
    if outcomes not in ("bits", "parity"):
        raise InputError(f'outcomes must be "bits" or "parity", not {outcomes!r:.80}.')
    is_whole = outcomes == "bits" and len(measured) == width and not has_noise(function.circuit)
    # A state that is too large is refused below, with the remedies that apply here.
    if is_whole and state_bytes(function.circuit) <= function.budget.bytes:
        tangents = Tangents(function.circuit, function.budget, "The Fisher information")
        return partial(_scores_by_states, tangents)
    if outcomes == "parity" or len(measured) <= _MOST_PROJECTED_QUBITS:
        make = partial(_projectors, function, measured, outcomes)
        projectors = planned(function, "projectors", make, (outcomes, *measured))
        return partial(_scores_by_light_cones, projectors)
    raise TooCostlyError(
        f"The bits of {len(measured):,} qubits have too many outcomes. List at most "
        f'{_MOST_PROJECTED_QUBITS} qubits, or take outcomes="parity".'
    )


def _projectors(function: NetworkFunction, measured: list[int], outcomes: str) -> NetworkFunction:
    """The circuit with each outcome's probability as an output."""
    if outcomes == "parity":
        word = " ".join(f"Z{qubit}" for qubit in measured)
        return measuring(function, [{"I": 0.5, word: sign} for sign in (0.5, -0.5)])
    strings = (f"{state:0{len(measured)}b}" for state in range(1 << len(measured)))
    return measuring(function, [Projector(string, measured) for string in strings])


def _scores_by_light_cones(
    function: NetworkFunction, theta: Floats, X: Floats, are_signs: bool = False
) -> _Scores:
    """The outputs are probabilities or, with `are_signs`, the means of outcomes ±1."""
    points = max(_BLOCK_DOUBLES // (function.num_outputs * theta.shape[1] + 1), 1)
    for members, rows in spans(len(theta), len(X), points):
        values, jacobian = function.jacobian(theta[members], X[rows])
        if are_signs and np.abs(values).max() > 1 + 1e-9:
            raise InputError(
                "The EstimatorQNN gives values outside [−1, 1], so (1 ± value) / 2 are no "
                'probabilities. Scale its observable, or pass outcomes="bits" or "parity".'
            )
        # The two outcomes (1 ± f) / 2 together give ∂f·∂f / (1 − f²).
        jacobian *= _inverse_roots(1 - values**2 if are_signs else values)[..., None]
        yield members, jacobian.reshape(len(jacobian), values[0].size, theta.shape[1])


def _scores_by_states(tangents: Tangents, theta: Floats, X: Floats) -> _Scores:
    for members, states, slopes in tangents.derivatives(theta, X):
        slopes *= 2 * states.conj() * _inverse_roots(states.real**2 + states.imag**2)
        scores = slopes.imag.copy().reshape(len(slopes), len(states), states[0].size)
        yield members, scores.transpose(1, 2, 0)


def _inverse_roots(probabilities: Floats) -> Floats:
    """1/√p, but 0 for an outcome that cannot occur."""
    return (probabilities > _IMPOSSIBLE) / np.sqrt(np.maximum(probabilities, _IMPOSSIBLE))
