"""Classical values that depend on measurements, as tables over the measured bits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wideqnn._arrays import Array
from wideqnn._errors import UnsupportedError

MOST_RECORDS = 20


@dataclass(frozen=True, eq=False)
class Outcome:
    """A value for each result of some measurements. A record is one measurement's number."""

    records: tuple[int, ...]
    table: Array  # with one axis of length 2 for each record


def constant(value: Any) -> Outcome:
    return Outcome((), np.asarray(value))


def combined(function: Callable[..., Any], *operands: Outcome) -> Outcome:
    """An elementwise function of outcomes, over just the records that it depends on."""
    records = sorted({record for operand in operands for record in operand.records})
    if len(records) > MOST_RECORDS:
        raise UnsupportedError(
            f"A classical value depends on {len(records)} measurements; at most {MOST_RECORDS} "
            "are supported."
        )
    tables = [
        operand.table.reshape([1 + (record in operand.records) for record in records])
        for operand in operands
    ]
    table = np.broadcast_to(function(*tables), [2] * len(records))
    for axis in reversed(range(len(records))):
        if np.array_equal(table.take(0, axis), table.take(1, axis)):
            table = table.take(0, axis)
            del records[axis]
    return Outcome(tuple(records), np.asarray(table))


def as_integer(bits: Sequence[Outcome]) -> Outcome:
    """The number that some bits spell, with the first as the low bit."""
    kind = int if len(bits) < 63 else object
    value = constant(np.zeros((), kind))
    for place, bit in enumerate(bits):
        if bit.records or bit.table:
            weight = np.array(1 << place, kind)
            value = combined(
                lambda sum, bit, weight=weight: sum + bit.astype(kind) * weight, value, bit
            )
    return value


def bit_of(value: Outcome, place: int) -> Outcome:
    return combined(lambda number: number.astype(int) >> place & 1, value)
