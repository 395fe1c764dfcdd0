"""The gates that an engine runs for a circuit's source, once noise has been placed in it.

An import keeps its source's instructions beside the deferred gates. Noise goes after those
instructions, and they are then deferred anew, so the gates that deferring adds stay exact.
"""

from collections.abc import Sequence

import numpy as np

from wideqnn._arrays import Array
from wideqnn._circuit import channels, notes
from wideqnn._circuit.arguments import check_distinct
from wideqnn._circuit.blocks import Applied, Block, conditioned, is_unitary, standard
from wideqnn._circuit.expressions import ExpressionGraph
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.notes import Note, kind_of, values_of
from wideqnn._circuit.packing import packed
from wideqnn._errors import UnsupportedError


def with_source(
    frame: FrozenCircuit, graph: ExpressionGraph, block: Block, source: Block | None
) -> FrozenCircuit:
    """The circuit of these gates, which keeps its source unless that is just the same gates."""
    circuit = packed(frame, graph, block)
    if source is None or list(map(id, source)) == list(map(id, block)):
        return circuit
    written = packed(frame, graph, source)
    return circuit._replace(nodes=written.nodes, source=written)


def deferred(frame: FrozenCircuit, graph: ExpressionGraph, source: Block) -> FrozenCircuit:
    """The circuit for a source. Further qubits that it needs follow those of `frame`."""
    builder = _Builder(frame.num_qubits, source)
    for applied in source:
        builder.add(applied)
    added = [notes.note(Note.AUXILIARY, [q]) for q in range(frame.num_qubits, builder.num_qubits)]
    return with_source(
        frame._replace(num_qubits=builder.num_qubits), graph, builder.block, source + added
    )


def conditioned_channel(
    channel: Applied, spare: Sequence[int], controls: Sequence[int], table: Array
) -> Block:
    """A channel takes no controls, so it acts on spare qubits, which the condition swaps in."""
    exchange = conditioned(swaps(channel.qubits, spare), controls, table)
    return [*exchange, channel._replace(qubits=spare), *exchange]


def swaps(first: Sequence[int], second: Sequence[int]) -> Block:
    return [swap for pair in zip(first, second, strict=True) for swap in standard("swap", *pair)]


def qubits_noted(source: Block, *kinds: Note) -> set[int]:
    return {applied.qubits[0] for applied in source if kind_of(applied.gate) in kinds}


class _Builder:
    def __init__(self, num_qubits: int, source: Block) -> None:
        self.num_qubits = num_qubits
        self.block: Block = []
        used = {
            q for entry in source if kind_of(entry.gate) != Note.AUXILIARY for q in entry.qubits
        }
        self._unused = sorted(qubits_noted(source, Note.AUXILIARY) - used, reverse=True)
        self._deciding = _deciding_measurements(source)
        self._touched: set[int] = set()
        self._holders: list[int] = []  # the qubit that holds each measurement's result
        self._spares: dict[int, int] = {}
        self._conditions: list[tuple[list[int], Array]] = []  # each includes those before it

    def add(self, applied: Applied) -> None:
        kind = kind_of(applied.gate)
        if kind is None:
            self._apply(applied)
        elif kind in notes.MEASUREMENTS:
            self._measure(applied)
        elif kind == Note.IF:
            distances, table = notes.condition_of(applied.gate)
            self._conditions.append(([self._holders[-distance] for distance in distances], table))
        elif kind == Note.END_IF:
            self._conditions.pop()
        elif kind == Note.NO_NOISE:
            raise UnsupportedError(
                f"Noise cannot be placed in this circuit: {values_of(applied.gate)[0]}. Write the "
                "channels in its source, and import that."
            )

    def _apply(self, applied: Applied) -> None:
        is_fresh = self._touched.isdisjoint(applied.qubits)
        if is_fresh and channels.is_reset(applied):
            return
        if applied.gate.name == "prepare_state" and not is_fresh:
            raise UnsupportedError(
                f"Noise acts on the qubits {list(applied.qubits)} before their state is prepared, "
                "but prepare_state must come first. Prepare the state with gates."
            )
        self._touched.update(applied.qubits)
        if not self._conditions:
            self.block.append(applied)
            return
        controls, table = self._conditions[-1]
        check_distinct("a condition", np.array([[*controls, *applied.qubits]]))  # as in a bad file
        if is_unitary(applied.gate):
            self.block += conditioned([applied], controls, table)
        else:
            spare = [self._spare_of(qubit) for qubit in applied.qubits]
            self.block += conditioned_channel(applied, spare, controls, table)

    def _measure(self, measurement: Applied) -> None:
        qubit, holder = measurement.qubits[0], measurement.qubits[-1]
        if holder == qubit and kind_of(measurement.gate) == Note.MEASURE:
            if len(self._holders) not in self._deciding:  # only the collapse is left of it
                self._holders.append(qubit)
                if qubit in self._touched:
                    self._apply(*channels.collapse(qubit))
                return
            holder = self._fresh()
        self._holders.append(holder)
        if holder != qubit and qubit in self._touched:
            self._apply(*standard("cx", qubit, holder))
        one_for_zero, zero_for_one = values_of(measurement.gate)
        self.block += channels.bit_flips(one_for_zero, zero_for_one, holder)

    def _spare_of(self, qubit: int) -> int:
        """A spare qubit's state never matters, so one serves all of a qubit's channels."""
        if qubit not in self._spares:
            self._spares[qubit] = self._fresh()
        return self._spares[qubit]

    def _fresh(self) -> int:
        if self._unused:
            return self._unused.pop()
        self.num_qubits += 1
        return self.num_qubits - 1


def _deciding_measurements(source: Block) -> set[int]:
    """The numbers of the measurements on which some condition depends."""
    count = 0
    deciding: set[int] = set()
    for applied in source:
        count += kind_of(applied.gate) in notes.MEASUREMENTS
        if kind_of(applied.gate) == Note.IF:
            deciding.update(count - distance for distance in notes.condition_of(applied.gate)[0])
    return deciding
