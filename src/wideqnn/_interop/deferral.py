"""Measurements, resets and classical control, as gates alone.

A measured qubit stands for its own result, and a condition on the result becomes a control on it.
If the qubit is used again, the result is first copied to a fresh qubit that nothing else changes.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np

from wideqnn._arrays import Array
from wideqnn._circuit import channels, notes
from wideqnn._circuit.blocks import Block, conditioned, is_unitary, standard
from wideqnn._circuit.circuit import Circuit, assembled
from wideqnn._circuit.notes import Note
from wideqnn._circuit.observables import Term, TermSum, read_observables, terms_of
from wideqnn._circuit.source import conditioned_channel, swaps
from wideqnn._circuit.synthesis import MAX_QUBITS, unitary_block
from wideqnn._errors import UnsupportedError
from wideqnn._interop.outcomes import Outcome, combined, constant
from wideqnn._interop.pauli_sums import terms_of_diagonal
from wideqnn._interop.transcript import SHARED_RESULT, Transcript

_ALWAYS = constant(True)


class Deferral:
    """Collects a program's gates. Fresh qubits are numbered on from the program's own.

    Each measurement has a record of its own, since noise can make any of them differ. Without
    noise some give 0 or repeat an earlier one. Those get no qubit, unless it `keeps_results`, so
    that the outputs can read any of them under noise.
    """

    def __init__(self, num_qubits: int, *, keeps_results: bool = False) -> None:
        self.num_qubits = num_qubits
        self._keeps_results = keeps_results
        self._num_own_qubits = num_qubits
        self.block: Block = []
        self._transcript = Transcript()
        self._touched: set[int] = set()
        self._results: list[Outcome] = []  # of each record, in terms of those that have a qubit
        self._holders: dict[int, int] = {}  # the qubit that holds each of those
        self._measured: dict[int, int] = {}  # the record of each qubit that still holds its own
        self._measured_fresh: dict[int, int] = {}  # the qubit of each record that found it fresh
        self._collapsing: set[int] = set()  # the records that are not merely a final readout
        self._outputs: dict[int, int] = {}  # the record that the outputs read from each qubit
        self._written_condition = _ALWAYS
        self._condition = _ALWAYS  # the same, over the records that have a qubit

    @property
    def num_controls(self) -> int:
        """How many measurements the present condition depends on."""
        return len(self._condition.records)

    def is_fresh(self, qubits: Iterable[int]) -> bool:
        """Whether the qubits are still in |0⟩, as no gate has acted on them."""
        return self._touched.isdisjoint(qubits)

    def apply(self, block: Block) -> None:
        """Apply gates and channels. Notes among them matter only to noise."""
        self._write(block)
        self._apply(notes.without_notes(block))

    def measure(self, qubit: int, *, collapses: bool = False) -> Outcome:
        """Measure in the Z basis.

        Unless it `collapses`, a measurement whose bit and qubit are never used again is taken for
        the final readout, and the observable refers to the state before it.
        """
        if not self._written_condition.table.any():
            return constant(0)
        record = len(self._results)
        self._transcript.measure(qubit, collapses or bool(self._written_condition.records))
        if self._keeps_results:
            self._use({qubit})
        if self.is_fresh([qubit]):
            self._measured_fresh[record] = qubit
            result = constant(0)
        elif not self._condition.table.any():
            result = constant(0)
        elif qubit in self._measured:
            result = _bit(self._measured[qubit])
        else:
            result = _bit(record)
            if self._condition.records:
                (self._holders[record],) = self._fresh(1)
                self.block += self._conditioned(standard("cx", qubit, self._holders[record]))
            else:
                self._holders[record] = qubit
                self._measured[qubit] = record
        self._results.append(result)
        if collapses or self._condition.records:
            self._collapsing.update(result.records)
        return _bit(record)

    def reset(self, qubit: int) -> None:
        channel = channels.reset(qubit)
        self._write(channel)
        if self.is_fresh([qubit]) or not self._condition.table.any():
            return
        if qubit in self._measured:  # the result tells which way to flip, so the state stays pure
            with self._controlled_by(_bit(self._measured[qubit])):
                self._apply(standard("x", qubit))
        elif self._condition.records:
            self._apply(standard("swap", qubit, *self._fresh(1)))
        else:
            self._apply(channel)

    def initialize(self, prepare: Callable[[list[int]], Block], qubits: Sequence[int]) -> None:
        """Replace the qubits' state by the one that `prepare` makes on fresh qubits."""
        is_first = self.is_fresh(qubits) and not self._condition.records
        if not is_first or self._written_condition.records:
            self._write([notes.note(Note.NO_NOISE, (), "it prepares a state in mid-circuit")])
        if is_first:
            self.apply(prepare(list(qubits)))
            return
        fresh = self._fresh(len(qubits))
        self.block += prepare(fresh)
        self._apply(swaps(qubits, fresh))

    def channel(self, operators: Array, qubits: Sequence[int]) -> None:
        """A channel that the engines lack is a unitary on its qubits and some fresh ones."""
        transfer = channels.checked_transfer(operators) if len(qubits) <= 2 else None
        try:
            if transfer is not None:
                self.apply(channels.channel_block(transfer, qubits))
                return
        except UnsupportedError:
            pass
        extra = (len(operators) - 1).bit_length()
        if len(qubits) + extra > MAX_QUBITS:
            raise UnsupportedError(
                f"A channel of {len(operators)} Kraus operators on {len(qubits)} qubits is too "
                "large. Write it as channels on one or two qubits."
            )
        block = unitary_block(channels.dilation(operators), [*qubits, *self._fresh(extra)])
        self.apply(notes.noiseless(block))

    def refuse_device_noise(self, reason: str) -> None:
        """Note why the circuit's qubits or gates cannot be matched with a device's."""
        self._transcript.block.append(notes.note(Note.NO_DEVICE_NOISE, (), reason))

    @contextmanager
    def when(self, condition: Outcome) -> Iterator[None]:
        """Within this, all is done only where the condition is not zero."""
        outer = self._written_condition
        self._written_condition = combined(np.logical_and, outer, condition)
        is_noted = bool(self._written_condition.records)
        if is_noted:
            self._transcript.begin(self._written_condition)
        with self._controlled_by(_substituted(condition, self._results.__getitem__)):
            yield
        if is_noted:
            self._transcript.end()
        self._written_condition = outer

    def assigned(self, old: Outcome, new: Outcome) -> Outcome:
        """What a variable holds after an assignment, which the present condition may skip."""
        condition = self._written_condition
        return new if condition is _ALWAYS else combined(np.where, condition, new, old)

    def close(self, turned: Iterable[int]) -> None:
        """End the program. The observable has X or Y on `turned`, where a collapse would show."""
        for qubit in sorted(self._measured.keys() & set(turned)):
            if self._measured[qubit] in self._collapsing:
                self._copy_record(qubit)

    def closed_for(self, observable: Any) -> Any:
        """End the program, and confine an observable of `Network` to the program's own qubits."""
        if not self._collapsing and self.num_qubits == self._num_own_qubits:
            return observable
        read = read_observables(observable, self._num_own_qubits)
        self.close(turned_qubits(read.terms()))
        items = observable if read.listed else [observable]
        sums = [TermSum(terms_of(item, self._num_own_qubits)) for item in items]
        return sums if read.listed else sums[0]

    def on_qubits(self, value: Outcome) -> Outcome:
        """A value as a table over the qubits that hold its measurements once the program has ended."""
        return _substituted(value, self._output)

    def terms_of(self, value: Outcome) -> list[Term]:
        """The observable whose expectation is the mean of a value. The program must be closed."""
        on_qubits = self.on_qubits(value)
        return terms_of_diagonal(on_qubits.table.ravel(order="F").astype(float), on_qubits.records)

    def circuit(self, symbols: Circuit) -> Circuit:
        record_on = {qubit: record for record, qubit in self._holders.items()} | self._outputs
        source = self._transcript.finished(
            {record: qubit for qubit, record in record_on.items()},
            self._outputs.values(),
            range(self._num_own_qubits, self.num_qubits),
        )
        return assembled(symbols, self.num_qubits, self.block, source)

    def _write(self, block: Block) -> None:
        if self._written_condition is _ALWAYS or self._written_condition.table.any():
            self._transcript.block += block

    def _apply(self, block: Block) -> None:
        if self._condition is not _ALWAYS and not self._condition.table.any():
            return
        self._use(set(chain.from_iterable(map(attrgetter("qubits"), block))))
        if not self._condition.records:
            self.block += block
            return
        for applied in block:
            if is_unitary(applied.gate):
                self.block += self._conditioned([applied])
            else:
                spare = self._fresh(len(applied.qubits))
                self.block += conditioned_channel(applied, spare, *self._controls())

    def _use(self, qubits: set[int]) -> None:
        for qubit in sorted(qubits & self._measured.keys()) if self._measured else ():
            self._copy_record(qubit)
        self._touched |= qubits

    @contextmanager
    def _controlled_by(self, condition: Outcome) -> Iterator[None]:
        outer = self._condition
        self._condition = combined(np.logical_and, outer, condition)
        self._collapsing.update(self._condition.records)
        yield
        self._condition = outer

    def _output(self, record: int) -> Outcome:
        """A measurement's result, as a function of the qubit from which the outputs read it."""
        held = self._results[record].records
        qubit = self._holders[held[0]] if held else self._measured_fresh.get(record)
        if qubit is None or not (held or self.is_fresh([qubit])):
            self.refuse_device_noise(SHARED_RESULT)
            return constant(0)
        if self._outputs.setdefault(qubit, record) != record:
            self.refuse_device_noise(SHARED_RESULT)
        return _bit(qubit)

    def _fresh(self, count: int) -> list[int]:
        self.num_qubits += count
        return list(range(self.num_qubits - count, self.num_qubits))

    def _copy_record(self, qubit: int) -> None:
        record = self._measured.pop(qubit)
        (self._holders[record],) = self._fresh(1)
        self.block += standard("cx", qubit, self._holders[record])

    def _controls(self) -> tuple[list[int], Array]:
        controls = [self._holders[record] for record in self._condition.records]
        return controls, self._condition.table.ravel(order="F")

    def _conditioned(self, block: Block) -> Block:
        return conditioned(block, *self._controls())


def turned_qubits(terms: Iterable[Term]) -> set[int]:
    """The qubits on which some term has X or Y."""
    return {
        qubit
        for term in terms
        for qubit, letter in zip(term.qubits, term.letters, strict=True)
        if letter in "XY"
    }


def _bit(record: int) -> Outcome:
    return Outcome((record,), np.arange(2))


def _substituted(value: Outcome, result_of: Callable[[int], Outcome]) -> Outcome:
    """The value with another bit in the place of each record."""
    if not value.records:
        return value
    return combined(lambda *bits: value.table[bits], *map(result_of, value.records))
