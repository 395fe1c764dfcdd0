"""Which method computes a circuit's correlators, and what users get from it."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._checks import Seed, random_generator, real_array, whole_number
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._models.correlators.commuting import CommutingGates
from wideqnn._models.correlators.masks import Draws, Masks, Method, check_width, read_bits
from wideqnn._models.correlators.pairs import PairGates
from wideqnn._models.correlators.planned import PlannedTerms, cones_of
from wideqnn._models.correlators.products import Products
from wideqnn._models.correlators.sampled import SampledGates
from wideqnn._models.correlators.whole_state import CommutingState, SimulatedState
from wideqnn._models.network_function import NetworkFunction

CorrelatorMethod = Literal["auto", "state", "commuting", "cones"]

_FEW_QUBITS = 16  # A state this small is quicker than any other method.
_SOME_QUBITS = 20  # A state this small is quicker than planning, and better than sampling.
_MOST_STATE_QUBITS = 26
_SMALL_TABLE = 1 << 23  # pairs of qubits
_PAIRS_PER_GATE = 64  # A larger table may hold this many.
# With chance 95%, m samples meet any event that has a probability over this / m.
_RULE_OF_THREE = 3


class Correlators:
    """The methods of one network, each made when it is first needed."""

    def __init__(self, function: NetworkFunction) -> None:
        if function.num_inputs:
            raise InputError(
                f"Correlators need a circuit with no inputs, but this one has "
                f"{function.num_inputs:,}. Give a ready-made circuit inputs=0."
            )
        self._function = function
        self._circuit = function.circuit
        self._methods: dict[str, Method] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Correlators, (self._function,)

    @cached_property
    def commuting_gates(self) -> CommutingGates | None:
        return CommutingGates.of(self._circuit)

    def method(self, name: str = "auto") -> Method:
        read_method(name)
        if name == "auto":
            name = self._best
        if name not in self._methods:
            self._methods[name] = self._make(name)
        return self._methods[name]

    @cached_property
    def _cones(self) -> Masks:
        gates = self.commuting_gates
        return cones_of(self._circuit) if gates is None else gates.cones

    @cached_property
    def _best(self) -> str:
        qubits = self._circuit.num_qubits
        has_noise = any(gate.is_channel for gate in self._circuit.definitions)
        size = 2 * qubits if has_noise else qubits  # A density matrix is a state on twice as many.
        gates = self.commuting_gates
        if size <= _FEW_QUBITS:
            return "state"
        if gates is not None and gates.most_qubits <= 2:
            most_pairs = max(_SMALL_TABLE, _PAIRS_PER_GATE * gates.generators.number)
            return "commuting" if qubits**2 <= most_pairs else "cones"
        if size <= _SOME_QUBITS:
            return "state"
        if gates is not None:
            return "commuting"
        is_deep = size <= _MOST_STATE_QUBITS and 2 * self._cones.sizes.mean() > qubits
        return "state" if is_deep else "cones"

    def _make(self, name: str) -> Method:
        circuit, budget, gates = self._circuit, self._function.budget, self.commuting_gates
        if name == "state":
            return (
                SimulatedState(circuit, budget) if gates is None else CommutingState(gates, budget)
            )
        if name == "cones":
            strategy = self._function.computation.strategy
            return Products(PlannedTerms(circuit, budget, strategy), self._cones)
        if gates is None:
            raise UnsupportedError(
                "This circuit is not one of commuting gates: those are rotations about products of "
                'X, or diagonal gates between two layers of Hadamards. Leave out method="commuting".'
            )
        clusters = PairGates(gates, budget) if gates.most_qubits <= 2 else SampledGates(gates)
        return Products(clusters, self._cones)

    def values(
        self, theta: Any, masks: Any, method: str, draws: int, seed: Seed
    ) -> tuple[Floats, Floats]:
        """`Network.correlators`."""
        from scipy.special import stdtrit

        weights, single = self._function.shapes.read_weights(theta)
        chosen = self._read_masks(masks)
        values, errors = np.empty((2, len(weights), chosen.number))
        for member, part, found in self._draws(weights, chosen, method, draws, seed):
            unseen = _RULE_OF_THREE / (draws * self.method(method).samples_per_draw)
            spread = stdtrit(draws - 1, 0.975) * np.sqrt(found.variance)
            values[member, part] = found.mean
            errors[member, part] = found.is_sampled * (spread + unseen)
        return (values[0], errors[0]) if single else (values, errors)

    def vjp(
        self, theta: Any, masks: Any, cotangent: Any, method: str, draws: int, seed: Seed
    ) -> Floats:
        """`Network.correlators_vjp`."""
        weights, single = self._function.shapes.read_weights(theta)
        chosen = self._read_masks(masks)
        factors = real_array(cotangent, "cotangent")
        shape = (len(weights), chosen.number)
        if factors.shape not in (shape[1:], shape[single:]):
            raise InputError(
                f"cotangent has shape {factors.shape}, but the correlators have {shape[single:]}."
            )
        factors = np.broadcast_to(factors, shape)
        gradient = np.zeros(weights.shape)
        for member, part, found in self._draws(weights, chosen, method, draws, seed):
            shares = factors[member, part] / len(found.values)
            gradient[member] += found.pull_back(np.tile(shares, (len(found.values), 1)))
        return gradient[0] if single else gradient

    def _read_masks(self, masks: Any) -> Masks:
        bits = read_bits(masks, "masks")
        check_width(bits.shape[1], self._circuit.num_qubits, "masks")
        return Masks.of_places(np.flatnonzero(bits), *bits.shape)

    def _draws(
        self, weights: Floats, masks: Masks, method: str, draws: int, seed: Seed
    ) -> Iterator[tuple[int, slice, Draws]]:
        count = whole_number(draws, "draws", minimum=2)
        self._function.budget.check_memory(1e3 * count, "The draws", "Use fewer draws")
        chosen = self.method(method)
        rng = random_generator(seed)
        for member, theta in enumerate(weights):
            for part, found in chosen.in_batches(theta, masks, count, rng):
                yield member, part, found


def read_method(name: Any) -> str:
    if not isinstance(name, str) or name not in get_args(CorrelatorMethod):
        known = ", ".join(get_args(CorrelatorMethod))
        raise InputError(f"method must be one of {known}, not {name!r:.80}.")
    return name
