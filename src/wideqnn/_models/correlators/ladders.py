"""Ladders of CX gates around rotations about Z, which is how programs write a product of Z.

A transpiler cancels the end of one ladder against the start of the next, so no ladder need be whole.
"""

import numpy as np

from wideqnn._arrays import starts_of
from wideqnn._circuit.gates import Kind
from wideqnn._compile.ops import Ops
from wideqnn._compile.paulis import X, Z

_ROTATIONS = {Kind.ROTATION, Kind.QUARTER_TURN, Kind.HALF_TURN, Kind.THREE_QUARTER_TURN}


def without_ladders(ops: Ops) -> Ops | None:
    """The same circuit with no CX, if those gates have undone each other wherever another acts."""
    # The wires whose bit is now the parity of several, each with those several.
    parities: dict[int, set[int]] = {}
    kept = []
    strings: list[dict[int, int]] = []
    starts = ops.starts.tolist()
    for op, kind in enumerate(ops.kinds.tolist()):
        pieces = slice(starts[op], starts[op + 1])
        string = dict(zip(ops.wires[pieces].tolist(), ops.paulis[pieces].tolist(), strict=True))
        letters = set(string.values())
        if kind == Kind.CONTROL and letters == {X, Z}:
            target, control = sorted(string, key=lambda wire: string[wire] == Z)
            parity = parities.pop(target, {target}) ^ parities.get(control, {control})
            if parity != {target}:
                parities[target] = parity
            continue
        if kind in _ROTATIONS and letters == {Z}:
            parity = set()
            for wire in string:
                parity ^= parities.get(wire, {wire})
            string = dict.fromkeys(sorted(parity), Z)
        elif string.keys() & set(parities).union(*parities.values()):
            return None
        kept.append(op)
        strings.append(string)
    return Ops(
        ops.kinds[kept],
        starts_of([len(string) for string in strings]),
        np.array([wire for string in strings for wire in string], ops.wires.dtype),
        np.array([pauli for string in strings for pauli in string.values()], ops.paulis.dtype),
        ops.angles[kept],
    )
