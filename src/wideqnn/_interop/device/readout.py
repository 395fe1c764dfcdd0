"""How a device reads its wires."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pennylane as qml


class Readout(NamedTuple):
    is_mixed: bool = False  # whether `qml.state()` is a density matrix
    error: float = 0.0  # the chance of misreading a bit

    def flips(self, wires: Sequence[Any]) -> list[Any]:
        """The channels that end a circuit whose wires are then read in the computational basis."""
        return [qml.BitFlip(self.error, wire) for wire in wires] if self.error else []
