"""The entries of each piece's tensor, in the Heisenberg picture.

A tensor has four legs: the wire above (later) and below it, and the bonds to the piece of the same
operation before and after it. A wire's label is `left + 4 * right`, a Pauli for each copy of the
circuit; a plain network leaves the right one at I.
"""

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Ints
from wideqnn._circuit.gates import Kind
from wideqnn._circuit.observables import PROJECTOR
from wideqnn._compile.cones import Side
from wideqnn._compile.paulis import POWERS_OF_I, Z

# Coefficients. Those from FIRST_SLOT_ROW on are the numbers of the operation's own factors, two a factor.
ONE = 0
ZERO = 1
HALF = 2
QUARTER = 3
FIRST_SLOT_ROW = 4
COS = FIRST_SLOT_ROW
SIN = FIRST_SLOT_ROW + 1
FIXED_ROWS = (1.0, 0.0, 0.5, 0.25)

AUXILIARY = 6  # in place of a Pauli: the piece on a tile's flag wire, or on a weight's wire

# What averaging sees of a weight's rotations is a monomial: (power of cos, power of sin).
# cos² is rewritten as 1 - sin², so that two copies' monomials fit in one label.
MONOMIALS = ((0, 0), (1, 0), (0, 1), (1, 1), (0, 2), (1, 2), (0, 3))
MOST_JOINT_ROTATIONS = 3
_CHOICES = {ONE: 0, COS: 1, SIN: 2}  # as indices into MONOMIALS

_TURNS = {
    Kind.QUARTER_TURN: {ONE: 1, COS: 0, SIN: 1},
    Kind.HALF_TURN: {ONE: 1, COS: -1, SIN: 0},
    Kind.THREE_QUARTER_TURN: {ONE: 1, COS: 0, SIN: -1},
}


class Entry(NamedTuple):
    above: int
    below: int
    before: int = 0
    after: int = 0
    coefficient: int = ONE
    sign: int = 1


class Role(NamedTuple):
    """All that a piece's tensor depends on."""

    kind: int
    pauli: int
    side: int
    first: int  # whether it begins its operation's chain of bonds
    last: int  # whether it ends that chain; for a piece on a weight's wire, that wire
    has_factor: int


def _anticommutes(a: int, b: int) -> int:
    return int(POWERS_OF_I[a, b] & 1)


def _sign(a: int, b: int) -> int:
    """The sign of the product ab, leaving out a factor i."""
    return int(1 - (POWERS_OF_I[a, b] & 2))


def _rotation(axis: int, first: int, last: int) -> Iterator[Entry]:
    """P → P if it commutes with G, else cos·P + sin·iGP. The bond is parity + 2 * branch."""
    for label, parity, branch in product(range(4), (0,) if first else (0, 1), (0, 1)):
        odd = _anticommutes(axis, label)
        below = label ^ axis if branch else label
        sign = _sign(axis, label) * (-1) ** (parity & odd) if branch else 1
        before = 0 if first else parity + 2 * branch
        if not last:
            yield Entry(label, below, before, (parity ^ odd) + 2 * branch, ONE, sign)
        elif parity ^ odd:
            yield Entry(label, below, before, 0, SIN if branch else COS, -sign if branch else 1)
        elif not branch:
            yield Entry(label, below, before)


def _control(pauli: int, first: int) -> Iterator[Entry]:
    """A label picks up its own wire's Pauli if the other anticommutes. The bond holds both facts."""
    for label, other in product(range(4), (0, 1)):
        odd = _anticommutes(pauli, label)
        below = label ^ pauli if other else label
        if first:
            yield Entry(label, below, 0, odd + 2 * other, ONE, _sign(label, pauli) if other else 1)
        else:
            sign = _sign(pauli, label) * (-1) ** odd if other else 1
            yield Entry(label, below, other + 2 * odd, 0, ONE, sign)


def _channel(kind: int, pauli: int) -> Iterator[Entry]:
    for label in range(4):
        shrinks = label != 0 if kind == Kind.DEPOLARIZE else label == pauli
        yield Entry(label, label, coefficient=COS if shrinks else ONE)
    if kind == Kind.DAMP:
        yield Entry(pauli, 0, coefficient=SIN)


def _one_copy(role: Role) -> list[Entry]:
    if role.kind == Kind.CONTROL:
        return list(_control(role.pauli, role.first))
    if role.kind in (Kind.DEPOLARIZE, Kind.SHRINK, Kind.DAMP):
        return list(_channel(role.kind, role.pauli))
    entries = list(_rotation(role.pauli, role.first, role.last))
    if role.kind in _TURNS:
        values = _TURNS[Kind(role.kind)]
        return [
            entry._replace(coefficient=ONE, sign=entry.sign * values[entry.coefficient])
            for entry in entries
            if values[entry.coefficient]
        ]
    return entries


def _term(role: Role) -> Iterator[Entry]:
    """The bond says whether this term is the one placed; the flag wire, whether any has been."""
    on_left = role.side & Side.LEFT
    on_right = role.side & Side.RIGHT
    both = role.side == Side.BOTH
    if role.pauli == AUXILIARY:
        placed = [(1, 1)]
        coefficient = (SIN if both else COS) if role.has_factor else ONE
    elif role.pauli >= PROJECTOR:
        placed = [(0, 1), (Z, (-1) ** (role.pauli - PROJECTOR))]
        coefficient = QUARTER if both else HALF
    else:
        placed = [(role.pauli, 1)]
        coefficient = ONE
    for left, right in product(range(4), repeat=2):
        label = left + 4 * right
        yield Entry(label, label)
        if not (on_left and left) and not (on_right and right):
            lefts = placed if on_left else [(left, 1)]
            rights = placed if on_right else [(right, 1)]
            for (a, a_sign), (b, b_sign) in product(lefts, rights):
                yield Entry(
                    label, a + 4 * b, 1 - role.first, 1 - role.last, coefficient, a_sign * b_sign
                )


def _times(monomial: int, choice: int) -> list[tuple[int, int]]:
    """A monomial times 1, cos or sin, as (monomial, sign) pairs."""
    cos, sin = np.add(MONOMIALS[monomial], MONOMIALS[choice])
    terms = [((0, sin), 1), ((0, sin + 2), -1)] if cos == 2 else [((cos, sin), 1)]
    return [(MONOMIALS.index(term), sign) for term, sign in terms if term in MONOMIALS]


def _moment(left: int, right: int) -> int:
    """The coefficient that is the average of two monomials' product."""
    return FIRST_SLOT_ROW + 2 * (left * len(MONOMIALS) + right) if left or right else ONE


def _weight_wire(role: Role) -> Iterator[Entry]:
    """Multiply the monomials so far by this rotation's choices; at the wire's end, average."""
    count = len(MONOMIALS)
    for left, right, left_choice, right_choice in product(
        range(count), range(count), range(3), range(3)
    ):
        sines = (left_choice == _CHOICES[SIN]) + (right_choice == _CHOICES[SIN])
        flip = (-1) ** sines if role.kind == Kind.NEGATED_JOINT_AVERAGE else 1
        above = left + count * right
        before = left_choice + 4 * right_choice
        for (a, a_sign), (b, b_sign) in product(
            _times(left, left_choice), _times(right, right_choice)
        ):
            below, coefficient = (0, _moment(a, b)) if role.last else (a + count * b, ONE)
            yield Entry(above, below, before, 0, coefficient, flip * a_sign * b_sign)


def _two_copies(role: Role) -> Iterator[Entry]:
    entries = _one_copy(role)
    idle = [Entry(label, label) for label in range(4)]
    lefts, rights = (entries if role.side & side else idle for side in (Side.LEFT, Side.RIGHT))
    for left, right in product(lefts, rights):
        legs = [a + 4 * b for a, b in zip(left[:4], right[:4], strict=True)]
        choices = _CHOICES[left.coefficient], _CHOICES[right.coefficient]
        if role.kind < Kind.AVERAGE or not role.last:
            coefficient = max(left.coefficient, right.coefficient)
        elif role.kind == Kind.AVERAGE:
            coefficient = _moment(*choices)
        elif role.kind != Kind.FULL_AVERAGE:
            legs[3] = choices[0] + 4 * choices[1]
            coefficient = ONE
        elif choices[0] == choices[1]:  # E cos² = E sin²: one coefficient lets equal nodes merge
            coefficient = _moment(1, 1) if choices[0] else ONE
        else:
            continue
        yield Entry._make([*legs, coefficient, left.sign * right.sign])


@cache
def tensor(role: Role) -> Ints:
    """The entries of a piece, one row each, with the columns of `Entry`."""
    if role.kind == Kind.TERM:
        entries = _term(role)
    elif role.pauli == AUXILIARY:
        entries = _weight_wire(role)
    else:
        entries = _two_copies(role)
    return np.array(list(entries), np.int32)
