"""A program's instructions as they were written, which decide where noise goes."""

from collections.abc import Collection, Iterable, Mapping

from wideqnn._circuit import notes
from wideqnn._circuit.blocks import Block
from wideqnn._circuit.notes import Note, kind_of
from wideqnn._interop.outcomes import Outcome

SHARED_RESULT = (
    "an output reads a measurement that has no qubit of its own, since without noise it gives 0 "
    "or repeats another"
)
_PERFECT = (0.0, 0.0)  # the chances of misreading a bit


class Transcript:
    """Measurements are numbered in order, as are the records of an `Outcome`."""

    def __init__(self) -> None:
        self.block: Block = []
        self._measurements: list[int] = []  # the place of each in the block
        self._conditions: dict[int, Outcome] = {}  # by place
        self._collapsing: set[int] = set()

    def measure(self, qubit: int, collapses: bool) -> None:
        if collapses:
            self._collapsing.add(len(self._measurements))
        self._measurements.append(len(self.block))
        self.block.append(notes.note(Note.MEASURE, [qubit], *_PERFECT))

    def begin(self, condition: Outcome) -> None:
        self._conditions[len(self.block)] = condition
        self.block.append(notes.note(Note.IF))

    def end(self) -> None:
        self.block.append(notes.note(Note.END_IF))

    def finished(
        self, holders: Mapping[int, int], outputs: Collection[int], auxiliary: Iterable[int]
    ) -> Block:
        """The instructions, without the final readout.

        `holders` gives the qubit of each measurement whose result has one, and `outputs` are the
        measurements that the network's outputs read there.
        """
        record_at = {place: record for record, place in enumerate(self._measurements)}
        deciding = {record for item in self._conditions.values() for record in item.records}
        qubit_of = [self.block[place].qubits[0] for place in self._measurements]
        in_place = {record for record in outputs if holders.get(record) == qubit_of[record]}
        copied = {record for record, holder in holders.items() if holder != qubit_of[record]}
        ends = self._ends(record_at, deciding | self._collapsing | copied, in_place)
        block = [notes.note(Note.AUXILIARY, [qubit]) for qubit in auxiliary]
        numbers: dict[int, int] = {}  # of the measurements that are kept
        for place, entry in enumerate(self.block):
            record = record_at.get(place)
            end = ends.get(entry.qubits[0], place + 1) if ends and entry.qubits else place + 1
            if place in self._conditions:
                condition = self._conditions[place]
                distances = [len(numbers) - numbers[item] for item in condition.records]
                block.append(notes.condition(distances, condition.table.ravel(order="F")))
            elif record is None:
                if place < end or kind_of(entry.gate) != Note.DELAY:
                    block.append(entry)
            elif place < end or record in deciding:
                numbers[record] = len(numbers)
                qubits = [*entry.qubits, holders[record]] if record in copied else entry.qubits
                kind = Note.MEASURE if place < end else Note.LAST_MEASURE
                block.append(notes.note(kind, qubits, *_PERFECT))
        if any(ends.get(qubit_of[record]) != self._measurements[record] for record in in_place):
            block.append(notes.note(Note.NO_DEVICE_NOISE, (), SHARED_RESULT))
        return block

    def _ends(
        self, record_at: Mapping[int, int], needed: set[int], in_place: set[int]
    ) -> dict[int, int]:
        """The place of each qubit's final readout, after which nothing matters to it."""
        ends: dict[int, int] = {}
        busy: set[int] = set()
        for place in reversed(range(self._measurements[0], len(self.block)) if record_at else ()):
            entry = self.block[place]
            record = record_at.get(place)
            if record is None:
                busy.update(() if kind_of(entry.gate) else entry.qubits)
                continue
            (qubit,) = entry.qubits
            if qubit not in busy and (record in in_place or record not in needed):
                ends[qubit] = place
            if record in needed or record in in_place:
                busy.add(qubit)
        return ends
