"""What a device can ask of one circuit: expectation values, probabilities, states and shots."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml

from wideqnn._arrays import Array, Bools, Floats
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.matrices import pauli_matrix
from wideqnn._errors import UnsupportedError
from wideqnn._interop.device.assembly import assemble
from wideqnn._interop.device.gate_list import GateList
from wideqnn._interop.device.kinds import is_noise
from wideqnn._interop.device.observables import (
    Observable,
    on_qubits,
    product_observable,
    projected,
)
from wideqnn._interop.device.tensors import (
    LiveFunction,
    as_complex,
    in_one_framework,
    nonnegative,
)
from wideqnn._interop.plans import FunctionMaker, PlanCache
from wideqnn._models.sampler import BitSampler
from wideqnn._models.state_function import density_matrix_of, probabilities_of, state_of

# Each probability, and each Pauli of a density matrix, can be an observable with a cone of its own.
_FEW_OBSERVABLES = 16
_MOST_OBSERVABLES = 1024
_SMALL_STATE_QUBITS = 16
_LEAST_POSTSELECTED = 1e-7  # Dividing by a smaller chance would magnify rounding errors too much.
_Build = Callable[[FrozenCircuit, dict[Any, int]], Any]


class Setup(NamedTuple):
    """What a device keeps between calls."""

    wires: Any  # None if it takes any
    has_own_matrix: Callable[[Any], bool]
    plans: PlanCache[tuple[Any, Bools]]
    make_function: FunctionMaker
    rng: np.random.Generator


class Postselection(NamedTuple):
    """The bits that some wires, which nothing else reads, must end in."""

    bits: str = ""
    wires: tuple[Any, ...] = ()


class Simulation:
    """Results have a first axis for the rows, of length 1 if the operations have no batch.

    They are tensors of the framework whose live tensors the operations hold, or else NumPy's.
    """

    def __init__(
        self, setup: Setup, operations: Sequence[Any], wires: Sequence[Any], kept: Postselection
    ) -> None:
        self._setup = setup
        self._operations = operations
        self._measured_wires = tuple(wires)
        self._kept = kept

    @cached_property
    def gates(self) -> GateList:
        return GateList(self._operations, self._setup.has_own_matrix)

    def followed_by(self, operations: Sequence[Any]) -> "Simulation":
        if not operations:
            return self
        return Simulation(
            self._setup, [*self._operations, *operations], self._measured_wires, self._kept
        )

    def expectations(self, observables: Sequence[Observable]) -> Any:
        """(n, C)."""
        if not self._kept.bits:
            return self._with_length(_called(*self._sums(observables)))
        everything = [*observables, product_observable("", ())]
        values = _called(*self._sums([projected(item, *self._kept) for item in everything]))
        chances = values[:, -1:]
        if not qml.math.is_abstract(chances) and qml.math.any(chances < _LEAST_POSTSELECTED):
            raise UnsupportedError("The postselected outcomes are too rare.")
        return values[:, :-1] / chances

    def probabilities(self, wires: Sequence[Any]) -> Any:
        """(n, 2^k), with the first wire as the high bit."""
        if self._prefers_observables(2 ** len(wires)):
            outcomes = map("".join, product("01", repeat=len(wires)))
            values = self.expectations([product_observable(bits, wires) for bits in outcomes])
            return nonnegative(values)
        return self._read_state(probabilities_of, wires)

    def density_matrix(self, wires: Sequence[Any]) -> Any:
        """(n, 2^k, 2^k)."""
        size = 2 ** len(wires)
        if self._prefers_observables(size**2):
            words, basis = _pauli_basis(len(wires))
            values = self.expectations([product_observable(word, wires) for word in words])
            entries = qml.math.matmul(*in_one_framework(values, basis))
        else:
            entries = self._read_state(density_matrix_of, wires)
        return qml.math.reshape(as_complex(entries), (-1, size, size))

    def state(self, wires: Sequence[Any]) -> Any:
        """(n, 2^q). The wires must include all that the operations use."""
        if self._is_noisy or self._kept.bits or not self._used_wires <= set(wires):
            raise UnsupportedError("These wires have no state vector.")

        def build(circuit: FrozenCircuit, qubit_of: dict[Any, int]) -> Any:
            qubits = [qubit_of[wire] for wire in reversed(wires)]
            return LiveFunction(state_of(circuit, qubits, self._setup.make_function.budget))

        values = _called(*self._planned((state_of, tuple(wires)), build, with_phase=True))
        return as_complex(self._with_length(values, power=0.5))

    def all_wires(self) -> list[Any]:
        return list(self._qubit_of())

    def estimates(self, observables: Sequence[Observable], shots: Sequence[int]) -> list[Floats]:
        """(n, C) for each number of shots."""
        self._check_measurable()
        plan, theta, X = self._sums(observables)
        measure = plan.function.measured_values
        return [measure(theta[None], X, count, self._setup.rng)[0] for count in shots]

    def bits(self, wires: Sequence[Any], shots: int) -> Array:
        """(n, shots, k)."""
        self._check_measurable()

        def build(circuit: FrozenCircuit, qubit_of: dict[Any, int]) -> BitSampler:
            qubits = [qubit_of[wire] for wire in wires]
            return BitSampler(circuit, qubits, self._setup.make_function.budget)

        sampler, theta, X = self._planned((BitSampler, tuple(wires)), build)
        return sampler.bits(theta[None], X, shots, self._setup.rng)[0].astype(np.int64)

    def _sums(self, observables: Sequence[Observable]) -> tuple[Any, Any, Any]:
        def build(circuit: FrozenCircuit, qubit_of: dict[Any, int]) -> Any:
            terms = on_qubits(observables, qubit_of, circuit.num_qubits)
            return LiveFunction(self._setup.make_function(circuit, terms))

        return self._planned(tuple([item.key for item in observables]), build)

    def _read_state(self, reader: Callable[..., Any], wires: Sequence[Any]) -> Any:
        if self._kept.bits:
            raise UnsupportedError("Too many wires are read after a postselection.")

        def build(circuit: FrozenCircuit, qubit_of: dict[Any, int]) -> Any:
            qubits = [qubit_of[wire] for wire in reversed(wires)]
            return LiveFunction(reader(circuit, qubits, self._setup.make_function.budget))

        return self._with_length(_called(*self._planned((reader, tuple(wires)), build)))

    def _planned(
        self, request: Hashable, build: _Build, with_phase: bool = False
    ) -> tuple[Any, Any, Any]:
        """What `build` makes of the circuit, and this call's theta and X for it."""
        gates = self.gates

        def make(free: Bools) -> tuple[Any, Bools]:
            qubit_of = self._qubit_of()
            assembly = assemble(gates, free, qubit_of, with_phase)
            return build(assembly.circuit, qubit_of), assembly.free

        key = (tuple(gates.structure), self._measured_wires, request)
        (plan, free), _ = self._setup.plans.get(key, gates.angles, make, gates.size)
        return plan, *gates.arguments(free)

    def _qubit_of(self) -> dict[Any, int]:
        """Wires keep the device's order, since neighbours in it are often neighbours in the circuit."""
        used = dict.fromkeys(wire for _, wires, _ in self.gates.structure for wire in wires)
        used |= dict.fromkeys(self._measured_wires)
        numbers = sorted(wire for wire in used if isinstance(wire, int | np.integer))
        order = dict.fromkeys([*(self._setup.wires or numbers), *used])
        return {wire: qubit for qubit, wire in enumerate(wire for wire in order if wire in used)}

    @cached_property
    def _used_wires(self) -> set[Any]:
        return {wire for _, wires, _ in self.gates.structure for wire in wires}

    @cached_property
    def _is_noisy(self) -> bool:
        return any(map(is_noise, self.gates.operations))

    def _prefers_observables(self, count: int) -> bool:
        if not _FEW_OBSERVABLES < count <= _MOST_OBSERVABLES:
            return count <= _FEW_OBSERVABLES
        qubits = len(self._used_wires) * (1 + self._is_noisy)
        return qubits > _SMALL_STATE_QUBITS or bool(self._kept.bits)

    def _with_length(self, values: Any, power: float = 1.0) -> Any:
        """The engines normalise a start state. PennyLane does not, and differentiates its length."""
        if (state := self.gates.start_state) is None:
            return values
        squares = qml.math.real(state * qml.math.conj(state))
        lengths = qml.math.reshape(qml.math.sum(squares, axis=-1), (-1, 1))
        values, lengths = in_one_framework(values, lengths)
        return values * lengths**power

    def _check_measurable(self) -> None:
        if self.gates.is_live or self._kept.bits:
            raise UnsupportedError("Shots need numbers, and no postselection.")
        if (state := self.gates.start_state) is not None:
            lengths = np.linalg.norm(state, axis=-1)
            if not np.allclose(lengths, 1, rtol=0, atol=1e-6):
                raise UnsupportedError("The start state is not normalised.")


def _called(function: LiveFunction, theta: Any, X: Any) -> Any:
    return function(theta, X)


@cache
def _pauli_basis(width: int) -> tuple[list[str], Floats]:
    """The Pauli words, and each one's share of a density matrix, as real and imaginary parts."""
    words = list(map("".join, product("IXYZ", repeat=width)))
    matrices = np.array([pauli_matrix(word[::-1]) for word in words], complex) / 2**width
    return words, matrices.reshape(len(words), -1).view(float)
