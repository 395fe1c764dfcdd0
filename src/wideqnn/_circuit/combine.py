"""One circuit after another, and a circuit's inverse."""

from collections.abc import Sequence
from math import pi
from typing import Literal, NamedTuple

import numpy as np

from wideqnn._arrays import Array, Ints, owners_of
from wideqnn._circuit.blocks import is_unitary
from wideqnn._circuit.expressions import CONSTANT, transformed
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.gates import GATES, Gate
from wideqnn._circuit.notes import MEASUREMENTS, Note, kind_of, note
from wideqnn._circuit.packing import graph_of, packed
from wideqnn._circuit.unitaries import inverse_gate, is_matrix
from wideqnn._errors import InputError, UnsupportedError

Sharing = Literal["shared", "new"]


class _Inverse(NamedTuple):
    """How a gate is undone. By default, by itself with its angles negated."""

    name: str = ""
    repeats: int = 1
    angles: Sequence[tuple[int, float, float]] = ()  # each is (old angle, scale, offset)


_EULER = ((0, -1, 0), (2, -1, 0), (1, -1, 0))
_FIRST_ANGLE = ((0, -1, 0), (1, 1, 0))
_INVERSES = {
    **{name: _Inverse(name + "dg") for name in ("s", "t", "sx", "cs")},
    **{name + "dg": _Inverse(name) for name in ("s", "t", "sx", "cs")},
    **dict.fromkeys(("u", "u3", "cu3"), _Inverse(angles=_EULER)),
    **dict.fromkeys(("r", "xx_plus_yy", "xx_minus_yy"), _Inverse(angles=_FIRST_ANGLE)),
    **dict.fromkeys(("iswap", "csx", "c3sx", "rcccx"), _Inverse(repeats=3)),
    "dcx": _Inverse(repeats=2),
    "cu": _Inverse(angles=(*_EULER, (3, -1, 0))),
    "u2": _Inverse(angles=((1, -1, -pi), (0, -1, pi))),
}


def inverse_of(circuit: FrozenCircuit) -> FrozenCircuit:
    inverse = _reversed(circuit)
    if (source := circuit.source) is None:
        return inverse
    kinds = set(map(kind_of, source.definitions))
    if not kinds.isdisjoint([*MEASUREMENTS, Note.IF]):
        reason = note(Note.NO_NOISE, (), "it is the inverse of one that measures")
        return inverse._replace(
            source=inverse.followed_by(packed(circuit, graph_of(circuit), [reason]))
        )
    # Since the gates have an inverse, these channels are resets at the start, which change nothing.
    is_channel = np.array([gate.is_channel for gate in source.definitions], bool)
    source = source.take(np.flatnonzero(~is_channel[source.gates]))
    definitions = tuple(GATES["id"] if gate.is_channel else gate for gate in source.definitions)
    return inverse._replace(source=_reversed(source._replace(definitions=definitions)))


def _reversed(circuit: FrozenCircuit) -> FrozenCircuit:
    rules = [_INVERSES.get(gate.name, _Inverse()) for gate in circuit.definitions]
    repeats = np.array([rule.repeats for rule in rules], int)[circuit.gates]
    backward = circuit.take(np.repeat(np.arange(len(circuit.gates)), repeats)[::-1])
    parameters = transformed(backward.parameters, -1.0)
    starts = backward.parameter_starts()[:-1]
    for index, rule in enumerate(rules):
        firsts = starts[backward.gates == index] if rule.angles else starts[:0]
        for place, (old, scale, offset) in enumerate(rule.angles):
            parameters[firsts + place] = transformed(
                backward.parameters[firsts + old], scale, offset
            )
    definitions = tuple(map(_undoing_gate, circuit.definitions, rules))
    return backward._replace(definitions=definitions, parameters=parameters, seamless=None)


def _undoing_gate(gate: Gate, rule: _Inverse) -> Gate:
    if not is_unitary(gate):
        raise UnsupportedError(f"The circuit has no inverse, because {gate.name} is not unitary.")
    return inverse_gate(gate) if is_matrix(gate) else GATES.get(rule.name, gate)


def composed(
    first: FrozenCircuit, second: FrozenCircuit, qubits: Ints, inputs: Sharing, weights: Sharing
) -> FrozenCircuit:
    """`first`, then `second` with its qubit k on `qubits[k]`."""
    is_state = np.array([gate.name == "prepare_state" for gate in second.definitions], bool)
    prepared = second.qubits[is_state[second.gates[owners_of(second.qubit_starts())]]]
    check_untouched(qubits[prepared], first.qubits)
    both = _joined(first, second, qubits, inputs, weights)
    if first.source is None and second.source is None:
        return both
    return both._replace(
        source=_joined(first.as_written(), second.as_written(), qubits, inputs, weights)
    )


def _joined(
    first: FrozenCircuit, second: FrozenCircuit, qubits: Ints, inputs: Sharing, weights: Sharing
) -> FrozenCircuit:
    weight_names, weight_places = _merged(first, second, "weights", weights)
    input_names, input_places = _merged(first, second, "inputs", inputs)
    if both := set(weight_names) & set(input_names):
        raise InputError(
            f"{min(both)} is an input of one circuit and a weight of the other. Rename one of them."
        )
    leaves = len(weight_names) + len(input_names)
    first = _renumbered(
        first,
        np.arange(first.num_weights),
        len(weight_names) + np.arange(first.num_inputs),
        leaves,
    )
    second = _renumbered(
        second, weight_places, len(weight_names) + input_places, leaves + len(first.nodes)
    )
    second = second._replace(qubits=qubits[second.qubits])
    return first.followed_by(second)._replace(
        num_inputs=len(input_names),
        num_weights=len(weight_names),
        nodes=np.concatenate([first.nodes, second.nodes]),
        input_names=None if input_names == _numbered("x", len(input_names)) else input_names,
        weight_names=None if weight_names == _numbered("w", len(weight_names)) else weight_names,
    )


def check_untouched(prepared: Ints, used: Ints) -> None:
    if (late := np.isin(prepared, used)).any():
        raise InputError(
            f"prepare_state must come first, but qubit {prepared[late][0]} already has a gate."
        )


def _merged(
    first: FrozenCircuit, second: FrozenCircuit, role: str, sharing: Sharing
) -> tuple[tuple[str, ...], Ints]:
    """The names of both circuits' inputs or weights, and the place of each of the second's."""
    if sharing not in ("shared", "new"):
        raise InputError(f'{role} must be "shared" or "new", not {sharing!r:.80}.')
    letter = "w" if role == "weights" else "x"
    names, added = (
        (circuit.weight_names or _numbered(letter, circuit.num_weights))
        if role == "weights"
        else (circuit.input_names or _numbered(letter, circuit.num_inputs))
        for circuit in (first, second)
    )
    if sharing == "new" and added == _numbered(letter, len(added)):
        added = _numbered(letter, len(names) + len(added))[len(names) :]
    place_of = {name: place for place, name in enumerate(names)}
    places = []
    for name in added:
        while sharing == "new" and name in place_of:
            name += "'"
        places.append(place_of.setdefault(name, len(place_of)))
    return tuple(place_of), np.array(places, int)


def _numbered(letter: str, count: int) -> tuple[str, ...]:
    return tuple(f"{letter}[{index}]" for index in range(count))


def _renumbered(
    circuit: FrozenCircuit, weights: Ints, inputs: Ints, first_node: int
) -> FrozenCircuit:
    """The circuit with new numbers for its weights, inputs and derived nodes."""
    derived = first_node + np.arange(len(circuit.nodes))
    number_of: Array = np.concatenate([weights, inputs, derived, [CONSTANT]])
    parameters = circuit.parameters.copy()
    nodes = circuit.nodes.copy()
    for terms in (parameters, nodes["left"], nodes["right"]):
        terms["node"] = number_of[terms["node"]]
    return circuit._replace(parameters=parameters, nodes=nodes)
