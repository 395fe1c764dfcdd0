"""The state as a product of one-qubit states, which tells what a string may be worth.

A string's expectation is guessed as the product of its letters' Bloch components. The purity that
a qubit has lost has gone into correlations, so it adds to the mean square of every letter.
"""

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._circuit.gates import Kind
from wideqnn._compile.paulis import POWERS_OF_I, X, Z, is_channel, sine_of_turn, turned_sign
from wideqnn._compile.truncated.steps import TermSteps
from wideqnn._jit import compiled

_SHARE_OF_LOST_PURITY = 0.4  # for each letter; a third would be right for a random pure state
_BY_DERIVATIVE = 0.01  # A derivative can turn a letter even where every angle is zero.


@compiled
def letter_worths(steps: TermSteps, rows: Floats) -> Floats:
    """For each letter, the guessed mean square of its expectation, (pieces + wires, 4).

    There is an entry for each piece's wire just before its step, and then for each wire at the end.
    The mean square is zero only for an X or Y on a wire that nothing has moved from |0⟩.
    """
    pieces = len(steps.wires)
    worths = np.ones((pieces + steps.num_wires, 4))
    before = np.ones((pieces, 4))  # the Bloch vector of each piece's wire
    bloch = np.zeros((steps.num_wires, 4))
    has_moved = np.zeros(steps.num_wires, np.bool_)
    for wire in range(steps.num_wires):
        bloch[wire, 0] = bloch[wire, Z] = 1.0
    for step in range(len(steps.kinds) - 1, -1, -1):
        first = steps.starts[step]
        last = steps.starts[step + 1]
        for piece in range(first, last):
            wire = steps.wires[piece]
            _write(bloch[wire], has_moved[wire], worths[piece])
            for letter in range(1, 4):
                before[piece, letter] = bloch[wire, letter]
        kind = steps.kinds[step]
        cos = rows[steps.rows[step]]
        sin = rows[steps.rows[step] + 1]
        if is_channel(kind):
            wire = steps.wires[first]
            for letter in range(1, 4):
                if kind == Kind.DEPOLARIZE or letter == steps.paulis[first]:
                    bloch[wire, letter] = cos * bloch[wire, letter] + sin * (kind == Kind.DAMP)
            continue
        if kind != Kind.ROTATION:
            sin = float(sine_of_turn(kind))
            cos = abs(sin) - 1.0
        for piece in range(first, last):
            wire = steps.wires[piece]
            axis = steps.paulis[piece]
            field = sin
            for other in range(first, last):
                if other != piece:
                    field *= before[other, steps.paulis[other]]
            for letter in range(1, 4):
                if letter != axis:
                    sign = turned_sign(POWERS_OF_I[axis, letter])
                    turned = sign * field * before[piece, axis ^ letter]
                    bloch[wire, letter] = cos * before[piece, letter] + turned
            has_moved[wire] |= (axis & X) != 0
    for wire in range(steps.num_wires):
        _write(bloch[wire], has_moved[wire], worths[pieces + wire])
    return worths


@compiled
def _write(bloch: Floats, has_moved: bool, worth: Floats) -> None:
    lost = max(1.0 - bloch[1] ** 2 - bloch[2] ** 2 - bloch[3] ** 2, 0.0)
    for letter in range(1, 4):
        square = bloch[letter] ** 2 + _SHARE_OF_LOST_PURITY * lost + _BY_DERIVATIVE
        worth[letter] = min(square, 1.0) if has_moved or letter == Z else 0.0
