"""The descriptors of Sim, Johnson and Aspuru-Guzik (2019), over a circuit's initial weights."""

import math
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._analysis.arguments import (
    read_circuit,
    read_one_row,
    read_some_inputs,
    refuse_noise,
    with_bloch_vectors,
)
from wideqnn._analysis.overlaps import Overlaps
from wideqnn._arrays import Floats
from wideqnn._checks import Seed, random_generator, whole_number
from wideqnn._circuit.circuit import Circuit
from wideqnn._estimate import Estimate, mean_of
from wideqnn._evaluate.batches import spans
from wideqnn._models.network import Network
from wideqnn._models.network_function import NetworkFunction

_BLOCK_DOUBLES = 1 << 22
_BINS = 75  # as in Sim et al.
_MOST_RESOLVED_QUBITS = 8  # On more, 99.9% of Haar-random fidelities fall in the first of those.


def expressibility(
    circuit: Circuit | Network,
    x: ArrayLike | None = None,
    *,
    samples: int = 5000,
    bins: int | None = None,
    seed: Seed = 0,
) -> Estimate:
    """Estimate how far a circuit's states are from uniformly random ones. Lower is more expressive.

    It is the Kullback-Leibler divergence of a histogram of the fidelities between pairs of the
    circuit's states from that of Haar-random states. Sampling alone adds about (filled bins − 1) /
    (2·samples).

    Parameters
    ----------
    circuit : Circuit or Network
        It must have no noise. Each weight is uniform over its period, unless a network gives another
        `init`. Sim et al. take every weight from 0 to 2π, which is half a controlled rotation's
        period.
    x : array_like of shape (d,), optional
        The input, if the circuit has inputs.
    samples : int
        The number of pairs of states.
    bins : int, optional
        The number of equal bins from 0 to 1. By default there are 75. On over eight qubits, where
        nearly all Haar-random fidelities fall in the first, it is then split into 75 that they fill
        equally.
    seed : int or numpy.random.Generator
        For the weights.

    Returns
    -------
    Estimate
        The divergence in nats, with its standard error.

    Examples
    --------
    >>> import wideqnn as wq
    >>> shallow, deep = wq.circuits.thesis(3, layers=1), wq.circuits.thesis(3, layers=4)
    >>> wq.analysis.expressibility(shallow, [0, 0, 0]) > wq.analysis.expressibility(deep, [0, 0, 0])
    True
    """
    function = read_circuit(circuit)
    qubits = function.circuit.num_qubits
    splits_first_bin = bins is None and qubits > _MOST_RESOLVED_QUBITS
    bins = _BINS if bins is None else whole_number(bins, "bins", minimum=2)
    function.budget.check_memory(40.0 * min(bins, 1e200), "The histogram", "Use fewer bins")
    fidelities = drawn_fidelities(function, x, samples, seed)
    places = np.minimum((fidelities * bins).astype(int), bins - 1)
    log_haar = log_haar_shares(qubits, bins)
    if splits_first_bin:
        is_first = places == 0
        quantiles = -np.expm1(_log_haar_tails(qubits, fidelities[is_first])) / np.exp(log_haar[0])
        places[is_first] = bins + np.minimum((quantiles * _BINS).astype(int), _BINS - 1)
        log_haar = np.append(log_haar, np.full(_BINS, log_haar[0] - math.log(_BINS)))
    shares = np.bincount(places)[places] / samples
    return mean_of(np.log(shares) - log_haar[places])


def drawn_fidelities(
    function: NetworkFunction, x: ArrayLike | None, samples: int, seed: Seed
) -> Floats:
    samples = whole_number(samples, "samples", minimum=2)
    function.budget.check_memory(40.0 * min(samples, 1e200), "The fidelities", "Use fewer samples")
    draw = partial(function.draw, random_generator(seed))
    overlaps = Overlaps(function, "Expressibility")
    return overlaps.of_drawn_pairs(draw, read_one_row(function, x), samples)


def _log_haar_tails(qubits: int, fidelities: Floats) -> Floats:
    """A Haar-random fidelity exceeds F with the probability (1 − F)^(2^qubits − 1)."""
    with np.errstate(divide="ignore"):
        return (2.0 ** min(qubits, 500) - 1) * np.log1p(-fidelities)


def log_haar_shares(qubits: int, bins: int) -> Floats:
    log_tails = _log_haar_tails(qubits, np.arange(bins + 1) / bins)
    return log_tails[:-1] + np.log(-np.expm1(np.diff(log_tails)))


def entangling_capability(
    circuit: Circuit | Network, X: ArrayLike | None = None, *, samples: int = 1000, seed: Seed = 0
) -> Estimate:
    """Estimate the mean Meyer-Wallach entanglement of a circuit's states.

    A state's entanglement is 2·(1 − the mean purity of its qubits). It needs only light cones, so
    the circuit may have any width.

    Parameters
    ----------
    circuit : Circuit or Network
        It must have no noise. Each weight is uniform over its period, unless a network gives another
        `init`.
    X : array_like of shape (n, d) or (d,), optional
        The inputs to average over, if the circuit has inputs.
    samples : int
        How many sets of weights to draw.
    seed : int or numpy.random.Generator
        For the weights.

    Returns
    -------
    Estimate
        A number from 0, for product states, to 1, with its standard error.

    Examples
    --------
    >>> import wideqnn as wq
    >>> bell = wq.Circuit(2)
    >>> bell.h(0)
    >>> bell.cx(0, 1)
    >>> round(wq.analysis.entangling_capability(bell), 6)
    1.0
    """
    function = read_circuit(circuit)
    refuse_noise(function, "Entangling capability")
    rows = read_some_inputs(function, X)
    samples = whole_number(samples, "samples", minimum=2)
    function.budget.check_memory(8.0 * min(samples, 1e200), "The samples", "Use fewer samples")
    bloch = with_bloch_vectors(function)
    rng = random_generator(seed)
    totals = np.zeros(samples)
    points = math.ceil(_BLOCK_DOUBLES / (bloch.num_outputs + function.num_weights))
    for members, part in spans(samples, len(rows), points):
        if part.start == 0:
            theta = function.draw(rng, len(totals[members]))
        totals[members] += np.square(bloch.values(theta, rows[part])).sum(axis=(1, 2))
    return mean_of(np.clip(1 - totals / (len(rows) * function.circuit.num_qubits), 0, 1))
