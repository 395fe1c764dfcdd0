"""Checks an import against its source, at random values.

A source too wide or long to simulate is checked on windows: the last part of a qubit's light cone,
as far as it stays narrow.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._circuit.circuit import Circuit
from wideqnn._circuit.observables import Term, TermSum
from wideqnn._compile.strategy import Strategy
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._models.network import Network

TOLERANCE = 1e-8
_WINDOW_GATES = 1000
_WINDOW_QUBITS, _NOISY_WINDOW_QUBITS = 10, 5
_WINDOWS, _PROBES = 2, 12
_DENSE = Strategy(engine="dense", tile_size=1 << 30)


class Source(NamedTuple):
    """A circuit in its own framework. A window is (its instructions' indices, their qubits)."""

    names: Sequence[str]  # of each instruction
    qubits: Sequence[Sequence[int]]
    noisy: bool
    translate: Callable[[Sequence[int], Sequence[int]], Circuit]
    # The expectation of a sum of terms on a window's qubits, renumbered from 0.
    simulate: Callable[[Sequence[int], Sequence[int], list[Term], Floats, Floats], float]


def trial_values(weights: int, inputs: int) -> tuple[Floats, Floats]:
    """Generic values inside the domain of log, sqrt and arcsin."""
    values = np.random.default_rng(0).uniform(0.1, 0.9, weights + inputs)
    return values[:weights], values[weights:]


def is_small(source: Source) -> bool:
    """Whether the whole source can be run in a moment."""
    width = len({qubit for qubits in source.qubits for qubit in qubits})
    return width <= _width(source) and len(source.qubits) <= _WINDOW_GATES


def verify(source: Source, theta: Floats, x: Floats) -> None:
    for indices, qubits in _windows(source):
        if _gap(source, indices, qubits, theta, x) > TOLERANCE:
            good, bad = 0, len(indices)
            while bad - good > 1:
                middle = (good + bad) // 2
                wrong = _gap(source, indices[:middle], qubits, theta, x) > TOLERANCE
                good, bad = (good, middle) if wrong else (middle, bad)
            raise UnsupportedError(
                f"The import differs from its source at instruction {indices[good]}, "
                f"{source.names[indices[good]]}: that gate is random, or its decomposition is only "
                "approximate. Seed it or decompose it, then import again."
            )


def check_values(network: Network, theta: Floats, x: Floats, expected: Floats) -> None:
    gap = np.abs(network(theta, x[None]).ravel() - expected).max()
    if not gap <= TOLERANCE * max(np.abs(expected).max(), 1):
        raise UnsupportedError(
            f"The import's values differ from its source's by {gap:.2g}. The source must give the "
            "same circuit at every call, and return plain expectation values or probabilities."
        )


def _width(source: Source) -> int:
    return _NOISY_WINDOW_QUBITS if source.noisy else _WINDOW_QUBITS


def _windows(source: Source) -> list[tuple[list[int], list[int]]]:
    used = sorted({qubit for qubits in source.qubits for qubit in qubits})
    if is_small(source):
        return [(list(range(len(source.qubits))), used)] if used else []
    windows = []
    for seed in np.random.default_rng(0).choice(used, _WINDOWS).tolist():
        indices, window = list[int](), {seed}
        for index in reversed(range(len(source.qubits))):
            own = source.qubits[index]
            if (
                len(indices) < _WINDOW_GATES
                and not window.isdisjoint(own)
                and len(window.union(own)) <= _width(source)
            ):
                window.update(own)
                indices.append(index)
        windows.append((indices[::-1], sorted(window)))
    return windows


def _gap(
    source: Source, indices: Sequence[int], qubits: Sequence[int], theta: Floats, x: Floats
) -> float:
    rng = np.random.default_rng(0)
    supports = [[qubit] for qubit in range(len(qubits)) for _ in "XYZ"]
    terms = [
        Term(rng.normal(), letter, support)
        for support, letter in zip(supports, "XYZ" * len(qubits), strict=True)
    ]
    for _ in range(_PROBES):
        support = rng.permutation(len(qubits))[: rng.integers(2, 11)].tolist()
        terms.append(Term(rng.normal(), "".join(rng.choice(list("XYZ"), len(support))), support))
    network = Network(source.translate(indices, qubits), TermSum(terms), strategy=_DENSE)
    try:
        ours = network(theta, x[None])[0]
    except InputError:
        return 0.0  # an angle is undefined at these values, in the source as well
    return float(abs(ours - source.simulate(indices, qubits, terms, theta, x)))
