"""A circuit as flat arrays: what everything below the builder reads."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Array, Ints, starts_of, take_rows
from wideqnn._circuit.gates import Gate, identity_of


class FrozenCircuit(NamedTuple):
    """A circuit as flat arrays, unaffected by later changes to its builder."""

    num_qubits: int
    num_inputs: int
    num_weights: int
    definitions: tuple[Gate, ...]
    gates: Ints  # an index into `definitions` for each gate
    qubits: Ints  # every gate's qubits in turn
    parameters: Array  # every gate's parameters in turn, as TERM
    nodes: Array  # the expression graph's derived nodes
    input_names: Sequence[str] | None
    weight_names: Sequence[str] | None
    seamless: Callable[[], Any] | None  # builds a ring of a periodic circuit's whole periods
    # The instructions that were imported, with notes, where they are not just these gates. They
    # decide where noise goes, and have the same qubits, inputs, weights and nodes.
    source: "FrozenCircuit | None" = None

    @property
    def has_noise(self) -> bool:
        channels = (index for index, gate in enumerate(self.definitions) if gate.is_channel)
        return any(index in self.gates for index in channels)

    def as_written(self) -> "FrozenCircuit":
        return self if self.source is None else self.source

    def qubit_starts(self) -> Ints:
        return starts_of(np.array([gate.num_qubits for gate in self.definitions], int)[self.gates])

    def parameter_starts(self) -> Ints:
        return starts_of(
            np.array([len(gate.periods) for gate in self.definitions], int)[self.gates]
        )

    def take(self, gates: Ints) -> "FrozenCircuit":
        """These gates, in this order."""
        return self._replace(
            gates=self.gates[gates],
            qubits=self.qubits[take_rows(self.qubit_starts(), gates)[1]],
            parameters=self.parameters[take_rows(self.parameter_starts(), gates)[1]],
            source=None,
        )

    def followed_by(self, other: "FrozenCircuit") -> "FrozenCircuit":
        """These gates, then the other's, whose angles must use this circuit's nodes."""
        definitions = {identity_of(gate): gate for gate in self.definitions + other.definitions}
        place_of = {key: place for place, key in enumerate(definitions)}
        gates = [
            np.array([place_of[identity_of(gate)] for gate in part.definitions], np.int32)[
                part.gates
            ]
            for part in (self, other)
        ]
        return self._replace(
            definitions=tuple(definitions.values()),
            gates=np.concatenate(gates),
            qubits=np.concatenate([self.qubits, other.qubits]),
            parameters=np.concatenate([self.parameters, other.parameters]),
            seamless=None,
            source=None,
        )

    def name_of(self, leaf: int) -> str:
        """The name of a weight or, counting on after the weights, an input."""
        if leaf < self.num_weights:
            return self.weight_names[leaf] if self.weight_names else f"w[{leaf}]"
        leaf -= self.num_weights
        return self.input_names[leaf] if self.input_names else f"x[{leaf}]"
