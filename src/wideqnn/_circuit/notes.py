"""Notes: entries among a circuit's gates that apply nothing, but decide where noise goes.

They stand only in a circuit's `source`, which no engine reads. A note's `detail` holds its kind,
its number of qubits and its values.
"""

from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from itertools import takewhile
from typing import Any

import numpy as np

from wideqnn._arrays import Array
from wideqnn._circuit.blocks import Applied, Block
from wideqnn._circuit.gates import Gate

NAME = "note"


class Note(StrEnum):
    """The kinds of note. The comments name their values."""

    # Two equal notes of these kinds enclose some gates, so they hold in an inverse too.
    INSTRUCTION = "instruction"  # name, label: the gates are one instruction of Aer
    NOISELESS = "noiseless"  # the gates stand for a channel

    IF = "if"  # a truth table in 0 and 1, then how many measurements ago each of its bits was read
    END_IF = "end_if"
    # A second qubit, if there is one, takes the result.
    MEASURE = "measure"  # the chances of reading 1 for 0, and 0 for 1
    LAST_MEASURE = "last_measure"  # the same; the qubit itself is left with the result
    DELAY = "delay"  # duration or None, unit, label
    COMPOSITE = "composite"  # the label of a gate that Aer cannot run without taking it apart
    AUXILIARY = "auxiliary"  # the qubit is none of the source's, and so none of a device's
    NO_NOISE = "no_noise"  # why no noise can be placed
    NO_DEVICE_NOISE = "no_device_noise"  # why a device's noise cannot be placed


MEASUREMENTS = (Note.MEASURE, Note.LAST_MEASURE)
BRACKETS = (Note.INSTRUCTION, Note.NOISELESS)


def note_gate(kind: str, width: int, *values: Any) -> Gate:
    return Gate(NAME, width, (), (), (Note(kind).value, width, *values))


def note(kind: Note, qubits: Sequence[int] = (), *values: Any) -> Applied:
    return Applied(note_gate(kind, len(qubits), *values), (), list(qubits))


def kind_of(gate: Gate) -> str | None:
    """The kind of a note, or None for a gate or a channel."""
    return gate.detail[0] if gate.name == NAME else None


def values_of(gate: Gate) -> tuple[Any, ...]:
    return gate.detail[2:]


def without_notes(block: Block) -> Block:
    return [applied for applied in block if applied.gate.name != NAME]


def delay(duration: float | None, unit: str, qubit: int, label: str | None = None) -> Block:
    """A wait, in "dt" or in a unit of time such as "ns". Its duration is None if it is not fixed."""
    return [note(Note.DELAY, [qubit], duration, unit, label)]


def instruction(name: str, label: str | None, qubits: Sequence[int], block: Block) -> Block:
    """Gates that a noise model takes for one instruction."""
    bracket = note(Note.INSTRUCTION, qubits, name, label)
    return [bracket, *without_notes(block), bracket]


def noiseless(block: Block) -> Block:
    """A channel's gates, which get no noise of their own."""
    if all(applied.gate.is_channel for applied in block):
        return block
    return [note(Note.NOISELESS), *block, note(Note.NOISELESS)]


def condition(distances: Sequence[int], table: Array) -> Applied:
    """Opens what is done only where `table[i]` is true. The first measurement is the low bit of i."""
    return note(Note.IF, (), "".join("01"[bool(entry)] for entry in table), *distances)


def condition_of(gate: Gate) -> tuple[list[int], Array]:
    table, *distances = values_of(gate)
    return distances, np.array([entry == "1" for entry in table])


def grouped(block: Iterable[Applied]) -> Iterator[tuple[Applied, Block]]:
    """Each entry, with all that it encloses if it is the first of two brackets."""
    entries = iter(block)
    for entry in entries:
        yield entry, _enclosed(entry, entries) if kind_of(entry.gate) in BRACKETS else []


def _enclosed(bracket: Applied, entries: Iterator[Applied]) -> Block:
    def is_inside(entry: Applied) -> bool:
        return entry.gate.name != NAME or entry.gate != bracket.gate

    return list(takewhile(is_inside, entries))
