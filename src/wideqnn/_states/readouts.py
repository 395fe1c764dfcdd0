"""Real numbers that are read from whole states, and the adjoints that carry their cotangents back.

States are (points, amplitudes), and a density matrix lies flat. The adjoint a of a state ψ is such
that Σ cotangent·values changes by 2·Re⟨a|dψ⟩. That of a density matrix is Hermitian, and the sum
changes by Re⟨a|dρ⟩.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from wideqnn._arrays import Array, Floats
from wideqnn._backends import threads
from wideqnn._backends.cpu.dense_layout import lane_signs
from wideqnn._backends.cpu.dense_matrices import POWERS_OF_I
from wideqnn._backends.cpu.registers import filled, flipped, lane_bits, read, write
from wideqnn._backends.cpu.vector import LANES, total
from wideqnn._circuit.observables import FACTORS, Observables
from wideqnn._compile.bits import parity
from wideqnn._jit import hot, inlined

_SECONDS_PER_AMPLITUDE = 1.5e-9  # for a pass in NumPy or in single numbers, there and back
_SECONDS_PER_REGISTER = 2e-9  # of a term, there and back
_SECONDS_PER_TERM = 2e-8
_LEAST_AMPLITUDES = LANES // 4  # which fill a register

# (Pψ)[i] = i^phase · (-1)^(z·i) · ψ[i XOR x] where the bits `fixed` of i are `ones`, and else 0.
_TERM = np.dtype(
    [(name, np.int64) for name in ("x", "z", "phase", "fixed", "ones", "output")]
    + [("coefficient", np.float64)]
)
_OF_FACTOR = {"x": "XY", "z": "ZY", "fixed": "01", "ones": "1"}
_HAS_BIT = np.array([[letter in each for each in _OF_FACTOR.values()] for letter in FACTORS])


class Readout(Protocol):
    order: list[int]  # all the qubits, from the low bit of a state's index to the high one
    outputs: int
    sees_phase: bool  # whether the global phase changes the values
    seconds: float  # for one point's values and adjoint

    def values(self, states: Array) -> Floats:
        """(points, outputs)."""

    def adjoints(self, states: Array, cotangent: Floats) -> Array:
        """Those of the states, for a cotangent (points, outputs)."""


class Amplitudes:
    """A pure state's real and imaginary parts in turn."""

    sees_phase = True

    def __init__(self, order: Sequence[int], is_density: bool) -> None:
        assert not is_density
        self.order = list(order)
        self.outputs = 2 << len(order)
        self.seconds = _SECONDS_PER_AMPLITUDE * 2 ** len(order)

    def values(self, states: Array) -> Floats:
        return states.view(float)

    def adjoints(self, states: Array, cotangent: Floats) -> Array:
        return (cotangent / 2).view(complex)


class Probabilities:
    """Those of the outcomes of some qubits. The first is the low bit of an outcome."""

    sees_phase = False

    def __init__(self, qubits: Sequence[int], width: int, is_density: bool) -> None:
        self.order = [*qubits, *_others(qubits, width)]
        self.outputs = 1 << len(qubits)
        self.seconds = _SECONDS_PER_AMPLITUDE * 2**width
        self._diagonal = slice(None, None, (1 << width) + 1) if is_density else None

    def values(self, states: Array) -> Floats:
        if self._diagonal:
            diagonal = states[:, self._diagonal].real
            return diagonal.reshape(len(states), -1, self.outputs).sum(axis=1)
        probabilities = np.zeros((len(states), self.outputs))
        _add_squares(states, probabilities)
        return probabilities

    def adjoints(self, states: Array, cotangent: Floats) -> Array:
        if self._diagonal:
            adjoints = np.zeros_like(states)
            diagonal = adjoints[:, self._diagonal]
            diagonal[...] = np.tile(cotangent, diagonal.shape[1] // self.outputs)
            return adjoints
        adjoints = np.empty_like(states)
        _weigh_outcomes(states, cotangent, adjoints)
        return adjoints


class DensityMatrix:
    """That of some qubits, flat, with its real and imaginary parts in turn."""

    sees_phase = False

    def __init__(self, qubits: Sequence[int], width: int, is_density: bool) -> None:
        self.order = [*_others(qubits, width), *qubits]
        self.outputs = 2 << 2 * len(qubits)
        self._size = 1 << len(qubits)
        self._rest = 1 << width - len(qubits)
        self._is_density = is_density
        self.seconds = _SECONDS_PER_AMPLITUDE * self._size * 2**width

    def values(self, states: Array) -> Floats:
        if self._is_density:
            matrices = np.einsum("pirjr->pij", self._split(states))
        else:
            halves = states.reshape(len(states), self._size, self._rest)
            matrices = halves @ halves.conj().mT
        return np.ascontiguousarray(matrices).reshape(len(states), -1).view(float)

    def adjoints(self, states: Array, cotangent: Floats) -> Array:
        matrices = cotangent.view(complex).reshape(len(states), self._size, self._size)
        hermitian = (matrices + matrices.conj().mT) / 2
        if not self._is_density:
            halves = states.reshape(len(states), self._size, self._rest)
            return (hermitian @ halves).reshape(states.shape)
        adjoints = np.zeros_like(states)
        np.einsum("pirjr->pijr", self._split(adjoints))[...] = hermitian[..., None]
        return adjoints

    def _split(self, states: Array) -> Array:
        return states.reshape(len(states), self._size, self._rest, self._size, self._rest)


class Expectations:
    """Those of observables, without their multiples of the identity.

    A projector visits only the amplitudes that it keeps, so all the outcomes of some qubits cost
    about what one Pauli string does.
    """

    sees_phase = False

    def __init__(self, observables: Observables, width: int, is_density: bool) -> None:
        self.order = list(range(width))
        self.outputs = len(observables.constants)
        self._terms = terms = np.zeros(len(observables.outputs), _TERM)
        bits = _HAS_BIT[observables.letters] * (1 << observables.qubits.astype(np.int64))[:, None]
        for name, masks in zip(
            _OF_FACTOR, np.add.reduceat(bits, observables.starts[:-1]).T, strict=True
        ):
            terms[name] = masks
        terms["phase"] = 3 * np.bitwise_count(terms["x"] & terms["z"]) % 4  # Y = -i·Z·X
        terms["output"] = observables.outputs
        terms["coefficient"] = observables.coefficients
        self._width = width
        self._loop = _read_density if is_density else _read_state
        halvings = np.bitwise_count(terms["fixed"] & -_LEAST_AMPLITUDES)
        registers = float((0.5**halvings).sum()) * 2**width / _LEAST_AMPLITUDES
        self.seconds = _SECONDS_PER_REGISTER * registers + _SECONDS_PER_TERM * len(terms)

    def values(self, states: Array) -> Floats:
        values = np.zeros((len(states), self.outputs))
        self._run(_padded(states), values, states[:0])
        return values

    def adjoints(self, states: Array, cotangent: Floats) -> Array:
        padded = _padded(states)
        adjoints = np.zeros_like(padded)
        self._run(padded, cotangent, adjoints)
        return np.ascontiguousarray(adjoints[:, : states.shape[1]])

    def _run(self, states: Array, numbers: Floats, adjoints: Array) -> None:
        # One point's terms may be long too, and are then taken in parts, so that Ctrl-C need not wait.
        step = len(self._terms) // int(1 + self.seconds / threads.LONGEST_TASK_SECONDS) + 1

        def work(start: int, stop: int) -> None:
            part = (states[start:stop], numbers[start:stop], adjoints[start:stop])
            for first in range(0, len(self._terms), step):
                threads.stop_if_abandoned()
                self._loop(self._terms[first : first + step], self._width, *part)

        threads.split(work, len(states), self.seconds * len(states) / 2)


def _others(qubits: Sequence[int], width: int) -> list[int]:
    return [qubit for qubit in range(width) if qubit not in qubits]


def _padded(states: Array) -> Array:
    return np.hstack([states, 0 * states]) if states.shape[1] < _LEAST_AMPLITUDES else states


@hot
def _add_squares(states: Array, probabilities: Floats) -> None:
    mask = np.uint64(probabilities.shape[1] - 1)
    for point in range(len(states)):
        for index in range(np.uint64(states.shape[1])):
            amplitude = states[point, index]
            probabilities[point, index & mask] += amplitude.real**2 + amplitude.imag**2


@hot
def _weigh_outcomes(states: Array, cotangent: Floats, adjoints: Array) -> None:
    mask = np.uint64(cotangent.shape[1] - 1)
    for point in range(len(states)):
        for index in range(np.uint64(states.shape[1])):
            adjoints[point, index] = states[point, index] * cotangent[point, index & mask]


@inlined
def _lane_weights(like: Floats, z: int, fixed: int, ones: int) -> Array:
    """(-1)^(z·lane) where the lane's bits `fixed` are `ones`, and else 0."""
    weights = lane_signs(like, z & (1 << lane_bits(like)) - 1)
    for bit in range(1, lane_bits(like)):
        if fixed >> bit & 1:
            weights = weights * (lane_signs(like, 1 << bit) * (0.5 - (ones >> bit & 1)) + 0.5)
    return weights


@hot
def _read_state(terms: Array, qubits: int, states: Array, numbers: Floats, adjoints: Array) -> None:
    """Add the terms' values to `numbers` or, with adjoints, their images weighted by `numbers`.

    On a state's real numbers, a term is a signed permutation. To multiply by i is to exchange
    neighbours, with a sign.
    """
    for point in range(len(states)):
        state = states[point].view(np.float64)
        low = (1 << lane_bits(state)) - 1
        for term in terms:
            factor = term.coefficient * (1 - (term.phase + 1 & 2))
            if len(adjoints):
                factor *= numbers[point, term.output]
            if factor == 0:
                continue
            x = 2 * term.x + (term.phase & 1)
            z = 2 * term.z + (term.phase & 1)
            weights = _lane_weights(state, z, 2 * term.fixed, 2 * term.ones) * factor
            free = (len(state) - 1) & ~(2 * term.fixed) & ~low
            ones = 2 * term.ones & ~low
            value = filled(state, 0.0)
            adjoint = adjoints[point].view(np.float64) if len(adjoints) else state
            rest = 0
            while True:
                place = rest | ones
                image = flipped(read(state, place ^ x & ~low), x & low)
                image = image * (weights * (1 - 2 * parity(place & z)))
                if len(adjoints):
                    write(adjoint, place, read(adjoint, place) + image)
                else:
                    value = value + read(state, place) * image
                rest = (rest - free) & free
                if not rest:
                    break
            if not len(adjoints):
                numbers[point, term.output] += total(value)


@hot
def _read_density(
    terms: Array, qubits: int, states: Array, numbers: Floats, adjoints: Array
) -> None:
    """As `_read_state`, for density matrices. A term's image is its own matrix."""
    for point in range(len(states)):
        for term in terms:
            free = ((1 << qubits) - 1) & ~term.fixed
            rest = 0
            while True:
                row = rest | term.ones
                entry = term.coefficient * POWERS_OF_I[term.phase ^ 2 * parity(row & term.z)]
                place = row << qubits | row ^ term.x
                if len(adjoints):
                    adjoints[point, place] += entry * numbers[point, term.output]
                else:
                    numbers[point, term.output] += (entry.conjugate() * states[point, place]).real
                rest = (rest - free) & free
                if not rest:
                    break
