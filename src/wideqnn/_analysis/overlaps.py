"""Fidelities |⟨ψ′|ψ⟩|², from whole states or, for a wide circuit, from U′†U and its light cones."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from wideqnn._analysis.arguments import planned, refuse_noise
from wideqnn._analysis.gram import own_fidelities, own_overlaps
from wideqnn._arrays import Array, Floats
from wideqnn._backends.cpu.states import NO_STATES
from wideqnn._circuit.combine import Sharing, composed, inverse_of
from wideqnn._circuit.observables import Projector, read_observables
from wideqnn._compile.costs import OPERATIONS_PER_SECOND
from wideqnn._errors import TooCostlyError, UnsupportedError
from wideqnn._evaluate.cotangent import fixed
from wideqnn._models.devices import CPU
from wideqnn._models.network_function import NetworkFunction
from wideqnn._progress import task
from wideqnn._states.gpu_states import MOST_STATE_QUBITS

_BLOCK_AMPLITUDES = 1 << 26
_BLOCK_DOUBLES = 1 << 21  # of the pairs' inputs or weights
_COST_PER_PRODUCT = 0.6  # operations, for two amplitudes within a matrix product


class Overlaps:
    def __init__(self, function: NetworkFunction, purpose: str) -> None:
        refuse_noise(function, purpose)
        self._function = function
        self._qubits = function.circuit.num_qubits
        room = min(_BLOCK_AMPLITUDES, int(function.budget.bytes / 64))
        self._block_rows = max(room >> min(self._qubits, 62), 1)

    @cached_property
    def _engine(self) -> Any:
        function = self._function
        device = function.device if self._qubits <= MOST_STATE_QUBITS else CPU
        return planned(
            function, "states", partial(device.states, function.circuit, function.budget)
        )

    def _states(self, theta: Floats, X: Floats) -> Array:
        return np.asarray(self._engine.states(theta, X)).reshape(len(theta) * len(X), -1)

    def _doubled(self, inputs: Sharing, weights: Sharing) -> NetworkFunction:
        """The probability of |0…0⟩ after the circuit and its inverse, which is the fidelity."""
        make = partial(self._new_doubled, inputs, weights)
        return planned(self._function, "doubled", make, (inputs, weights))

    def _new_doubled(self, inputs: Sharing, weights: Sharing) -> NetworkFunction:
        circuit = self._function.circuit._replace(input_names=None, weight_names=None)
        doubled = composed(circuit, inverse_of(circuit), np.arange(self._qubits), inputs, weights)
        projector = read_observables(Projector("0" * self._qubits), self._qubits)
        return self._function.rebuilt(circuit=doubled, observables=projector)

    def _doubled_if_cheaper(
        self, inputs: Sharing, weights: Sharing, states: int, pairs: int
    ) -> NetworkFunction | None:
        if self._qubits <= MOST_STATE_QUBITS:
            return None
        try:
            products = _COST_PER_PRODUCT * pairs * 2.0 ** min(self._qubits, 900)
            dense_seconds = (states * self._engine.cost + products) / OPERATIONS_PER_SECOND
        except TooCostlyError:
            return self._doubled(inputs, weights)
        try:
            doubled = self._doubled(inputs, weights) if dense_seconds > 1 else None
            return (
                doubled if doubled and doubled.gradient_seconds(pairs) < 3 * dense_seconds else None
            )
        except (TooCostlyError, UnsupportedError):
            return None

    def kernel(self, theta: Floats, X: Floats, X2: Floats | None) -> Floats:
        """The fidelity of each row of X with each of X2, (n, n2)."""
        other = X if X2 is None else X2
        self._function.budget.check_memory(32.0 * len(X) * len(other), "The kernel")
        size = len(X) * len(other)
        if not size:
            return np.zeros((len(X), len(other)))
        pairs = size // (2 if X2 is None else 1)
        doubled = self._doubled_if_cheaper("new", "shared", len(X) + len(other), pairs)
        if doubled is None:
            return self._kernel_from_states(theta, X, X2)
        kernel = np.zeros((len(X), len(other)))
        for rows, columns, inputs in _pairs(X, X2):
            kernel[rows, columns] = doubled.values(theta, inputs)[0, :, 0]
        if X2 is None:
            kernel += kernel.T + np.eye(len(X))
        return np.clip(kernel, 0, 1, out=kernel)

    def _kernel_from_states(self, theta: Floats, X: Floats, X2: Floats | None) -> Floats:
        step = self._block_rows
        if X2 is None and len(X) <= step:
            return own_fidelities(self._states(theta, X))
        other = X if X2 is None else X2
        kernel = np.empty((len(X), len(other)))
        for i in range(0, len(X), step):
            rows = slice(i, i + step)
            left = self._states(theta, X[rows])
            if X2 is None:
                kernel[rows, rows] = own_fidelities(left)
            for j in range(i + step if X2 is None else 0, len(other), step):
                columns = slice(j, j + step)
                overlaps = left @ self._states(theta, other[columns]).conj().T
                kernel[rows, columns] = np.minimum(overlaps.real**2 + overlaps.imag**2, 1)
                if X2 is None:
                    kernel[columns, rows] = kernel[rows, columns].T
        return kernel

    def kernel_and_pull_back(
        self, theta: Floats, X: Floats
    ) -> tuple[Floats, Callable[[Floats], Floats]]:
        """The kernel, and a function from a symmetric cotangent to the gradient of Σ cotangent·kernel."""
        if self._qubits > MOST_STATE_QUBITS or len(X) > self._block_rows:
            return self.kernel(theta, X, None), partial(self._pull_back_by_pairs, theta, X)
        self._function.budget.check_memory(32.0 * len(X) ** 2, "The kernel")
        states = self._states(theta, X)
        overlaps = own_overlaps(states)

        def pull_back(cotangent: Floats) -> Floats:
            adjoints = (2 * cotangent * overlaps) @ states
            return np.asarray(
                self._engine.pull_back(theta, X, NO_STATES, states[None], adjoints[None])[0]
            )

        return overlaps.real**2 + overlaps.imag**2, pull_back

    def _pull_back_by_pairs(self, theta: Floats, X: Floats, cotangent: Floats) -> Floats:
        doubled = self._doubled("new", "shared")
        gradient = np.zeros(theta.shape[1])
        for rows, columns, inputs in _pairs(X, None):
            factors = 2 * cotangent[rows, columns][None, :, None]
            gradient += doubled.gradient(theta, inputs, fixed(factors))[1][0]
        return gradient

    def of_drawn_pairs(self, draw: Callable[[int], Floats], x: Floats, count: int) -> Floats:
        """The fidelities (count,) of pairs of weights from `draw`, at one row x, (1, d)."""
        doubled = self._doubled_if_cheaper("shared", "new", 2 * count, count)
        step = _BLOCK_DOUBLES // (self._function.num_weights + 1) + 1
        step = step if doubled else min(step, max(self._block_rows // 16, 1))
        found = []
        for start in range(0, count, step):
            size = min(step, count - start)
            theta = draw(2 * size)
            if doubled:
                found.append(doubled.values(theta.reshape(size, -1), x).ravel())
            else:
                states = self._states(theta, x)
                found.append(np.abs(np.vecdot(states[::2], states[1::2])) ** 2)
        return np.clip(np.concatenate(found), 0, 1)


def _pairs(X: Floats, X2: Floats | None) -> Iterator[tuple[Array, Array, Floats]]:
    """Blocks of pairs: their rows, their columns and both inputs. Without X2, those above the diagonal."""
    other = X if X2 is None else X2
    is_wanted = np.ones((len(X), len(other)), bool)
    rows, columns = np.nonzero(np.triu(is_wanted, 1) if X2 is None else is_wanted)
    step = min(_BLOCK_DOUBLES // (2 * X.shape[1] + 1) + 1, 4096)
    with task("Fidelities") as report:
        for start in range(0, len(rows), step):
            block = slice(start, start + step)
            yield rows[block], columns[block], np.hstack([X[rows[block]], other[columns[block]]])
            report(min(start + step, len(rows)) / len(rows))
