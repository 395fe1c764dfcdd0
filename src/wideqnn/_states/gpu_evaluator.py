"""Many observables read from one state on the GPU, where simulating each one's cone would cost more."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Floats, Ints, moved_like, namespace
from wideqnn._backends.cpu.states import NO_STATES
from wideqnn._circuit.observables import Observables, Term
from wideqnn._evaluate.batches import spans
from wideqnn._evaluate.cotangent import Cotangent
from wideqnn._states.gpu_states import GpuStates

_BATCH_AMPLITUDES = 1 << 16
# A factor's entry in the row of a qubit's 0 and 1. That of Y is to be multiplied by i.
_ENTRIES = {"X": (1, 1), "Y": (-1, 1), "Z": (1, -1), "0": (1, 0), "1": (0, 1)}


class _Flip(NamedTuple):
    """The terms that flip the same bits: (Oψ)[i] = phase · entries[i, output] · ψ[partners[i]]."""

    partners: Ints | None  # None if they flip no bit
    phase: complex
    outputs: Ints
    entries: Floats


class GpuStateEvaluator:
    """`values` and `gradient` as an `Evaluator` has them, but for derivatives by the inputs."""

    def __init__(self, states: GpuStates, observables: Observables, qubits: int) -> None:
        self._states = states
        self.evaluator = states.evaluator  # of the one state
        self._qubits = qubits
        self._outputs = len(observables.constants)
        self._terms: dict[tuple[int, int], dict[int, list[Term]]] = {}
        for term, output in zip(observables.terms(), observables.outputs.tolist(), strict=True):
            factors = zip(term.letters, term.qubits, strict=True)
            mask = sum(1 << qubit for letter, qubit in factors if letter in "XY")
            key = mask, term.letters.count("Y") % 4
            self._terms.setdefault(key, {}).setdefault(output, []).append(term)
        costs = states.backend.costs
        each = sum(
            costs.seconds_per_flip + costs.seconds_per_output * len(by_output)
            for by_output in self._terms.values()
        )
        self.seconds = (
            1.3 * states.seconds + each * 2**qubits
        )  # The states are copied out and back.

    def values(self, theta: Floats, X: Floats, scale: float = 1.0) -> Floats:
        values = self._allocate(theta, X)
        for _ in self._batches(theta, X, values, scale):
            pass
        return values

    def gradient(
        self, theta: Floats, X: Floats, cotangent: Cotangent, scale: float = 1.0
    ) -> tuple[Floats, Floats, Floats]:
        values = self._allocate(theta, X)
        gradient = np.zeros_like(theta)
        for members, rows, states in self._batches(theta, X, values, scale):
            weights = (
                self._states.backend.place(cotangent(values[members, rows], members, rows)) * scale
            )
            adjoints = np.zeros_like(states)
            for flip in self._flips:
                adjoints += (weights[..., flip.outputs] @ flip.entries.T) * _flipped(states, flip)
            gradient[members] += self._states.pull_back(
                theta[members], X[rows], NO_STATES, states, adjoints
            )
        return values, gradient, X[:, :0]

    def _allocate(self, theta: Floats, X: Floats) -> Floats:
        shape = (len(theta), len(X), self._outputs)
        self._states.budget.check_memory(8.0 * len(theta) * len(X) * self._outputs, "The values")
        return namespace(theta).zeros(shape)

    def _batches(
        self, theta: Floats, X: Floats, values: Floats, scale: float
    ) -> Iterator[tuple[slice, slice, Array]]:
        points = max(_BATCH_AMPLITUDES >> self._qubits, self._states.backend.fewest_points)
        for members, rows in spans(len(theta), len(X), points):
            states = self._states.states(self._states.backend.place(theta[members]), X[rows])
            block = namespace(states).zeros((*states.shape[:2], self._outputs))
            for flip in self._flips:
                other = _flipped(states, flip)
                products = states.real * other.real + states.imag * other.imag
                block[..., flip.outputs] += products @ flip.entries
            values[members, rows] = moved_like(values, scale * block)
            yield members, rows, states

    @cached_property
    def _flips(self) -> list[_Flip]:
        index = np.arange(1 << self._qubits)
        placed = self._states.backend.place
        flips = []
        for (mask, turns), by_output in self._terms.items():
            entries = np.zeros((len(index), len(by_output)))
            for column, terms in zip(entries.T, by_output.values(), strict=True):
                for coefficient, letters, qubits in terms:
                    factors = zip(letters, qubits, strict=True)
                    entries_of_qubits = [
                        np.take(_ENTRIES[letter], index >> qubit & 1) for letter, qubit in factors
                    ]
                    column += coefficient * np.prod(entries_of_qubits, axis=0)
            partners = placed(index ^ mask) if mask else None
            outputs = np.array(list(by_output))
            flips.append(_Flip(partners, 1j**turns, placed(outputs), placed(entries)))
        return flips


def _flipped(states: Array, flip: _Flip) -> Array:
    return states if flip.partners is None else states[..., flip.partners] * flip.phase
