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
from wideqnn._circuit import channels
from wideqnn._circuit.blocks import Applied, Block, conditioned, is_unitary, standard
from wideqnn._circuit.circuit import Circuit, assembled
from wideqnn._circuit.observables import Term, TermSum, read_observables, terms_of
from wideqnn._circuit.synthesis import MAX_QUBITS, unitary_block
from wideqnn._errors import UnsupportedError
from wideqnn._interop.outcomes import Outcome, combined, constant
from wideqnn._interop.pauli_sums import terms_of_diagonal

_ALWAYS = constant(True)


class Deferral:
    """Collects a program's gates. Fresh qubits are numbered on from the program's own."""

    def __init__(self, num_qubits: int) -> None:
        self.num_qubits = num_qubits
        self._num_own_qubits = num_qubits
        self.block: Block = []
        self._touched: set[int] = set()
        self._holders: list[int] = []  # the qubit that holds each record
        self._measured: dict[int, int] = {}  # the record of each qubit that still holds its own
        self._collapsing: set[int] = set()  # the records that are not merely a final readout
        self._condition = _ALWAYS

    @property
    def num_controls(self) -> int:
        """How many measurements the present condition depends on."""
        return len(self._condition.records)

    def is_fresh(self, qubits: Iterable[int]) -> bool:
        """Whether the qubits are still in |0⟩, as no gate has acted on them."""
        return self._touched.isdisjoint(qubits)

    def apply(self, block: Block) -> None:
        qubits = set(chain.from_iterable(map(attrgetter("qubits"), block)))
        if self._condition is not _ALWAYS and not self._condition.table.any():
            return
        for qubit in sorted(qubits & self._measured.keys()) if self._measured else ():
            self._copy_record(qubit)
        self._touched |= qubits
        if not self._condition.records:
            self.block += block
            return
        for applied in block:
            if is_unitary(applied.gate):
                self.block += self._conditioned([applied])
            else:
                self._apply_elsewhere(applied)

    def measure(self, qubit: int, *, collapses: bool = False) -> Outcome:
        """Measure in the Z basis.

        Unless it `collapses`, a measurement whose bit and qubit are never used again is taken for
        the final readout, and the observable refers to the state before it.
        """
        if self.is_fresh([qubit]) or not self._condition.table.any():
            return constant(0)
        if qubit in self._measured:
            record = self._measured[qubit]
        else:
            record = len(self._holders)
            if self._condition.records:
                self._holders += self._fresh(1)
                self.block += self._conditioned(standard("cx", qubit, self._holders[record]))
            else:
                self._holders.append(qubit)
                self._measured[qubit] = record
        if collapses or self._condition.records:
            self._collapsing.add(record)
        return Outcome((record,), np.arange(2))

    def reset(self, qubit: int) -> None:
        if self.is_fresh([qubit]):
            return
        if qubit in self._measured:  # the result tells which way to flip, so the state stays pure
            with self.when(self.measure(qubit)):
                self.apply(standard("x", qubit))
        elif self._condition.records:
            self.apply(standard("swap", qubit, *self._fresh(1)))
        else:
            self.apply(channels.reset(qubit))

    def initialize(self, prepare: Callable[[list[int]], Block], qubits: Sequence[int]) -> None:
        """Replace the qubits' state by the one that `prepare` makes on fresh qubits."""
        if self.is_fresh(qubits) and not self._condition.records:
            self.apply(prepare(list(qubits)))
            return
        fresh = self._fresh(len(qubits))
        self.block += prepare(fresh)
        self.apply(_swaps(qubits, fresh))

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
        self.apply(unitary_block(channels.dilation(operators), [*qubits, *self._fresh(extra)]))

    @contextmanager
    def when(self, condition: Outcome) -> Iterator[None]:
        """Within this, all is done only where the condition is not zero."""
        outer = self._condition
        self._condition = combined(np.logical_and, outer, condition)
        self._collapsing.update(self._condition.records)
        yield
        self._condition = outer

    def assigned(self, old: Outcome, new: Outcome) -> Outcome:
        """What a variable holds after an assignment, which the present condition may skip."""
        return new if self._condition is _ALWAYS else combined(np.where, self._condition, new, old)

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

    def terms_of(self, value: Outcome) -> list[Term]:
        """The observable whose expectation is the mean of a value. The program must be closed."""
        qubits = [self._holders[record] for record in value.records]
        return terms_of_diagonal(value.table.ravel(order="F").astype(float), qubits)

    def circuit(self, symbols: Circuit) -> Circuit:
        return assembled(symbols, self.num_qubits, self.block)

    def _fresh(self, count: int) -> list[int]:
        self.num_qubits += count
        return list(range(self.num_qubits - count, self.num_qubits))

    def _copy_record(self, qubit: int) -> None:
        record = self._measured.pop(qubit)
        (self._holders[record],) = self._fresh(1)
        self.block += standard("cx", qubit, self._holders[record])

    def _conditioned(self, block: Block) -> Block:
        controls = [self._holders[record] for record in self._condition.records]
        return conditioned(block, controls, self._condition.table.ravel(order="F"))

    def _apply_elsewhere(self, channel: Applied) -> None:
        """A channel takes no controls, so it acts on fresh qubits, which the condition swaps in."""
        fresh = self._fresh(len(channel.qubits))
        swaps = self._conditioned(_swaps(channel.qubits, fresh))
        self.block += [*swaps, channel._replace(qubits=fresh), *swaps]


def turned_qubits(terms: Iterable[Term]) -> set[int]:
    """The qubits on which some term has X or Y."""
    return {
        qubit
        for term in terms
        for qubit, letter in zip(term.qubits, term.letters, strict=True)
        if letter in "XY"
    }


def _swaps(first: Sequence[int], second: Sequence[int]) -> Block:
    return [swap for pair in zip(first, second, strict=True) for swap in standard("swap", *pair)]
