"""One call's operations, as a structure and the arguments that fill it."""

import math
from collections.abc import Callable, Hashable, Iterable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml

from wideqnn._arrays import Bools, Floats
from wideqnn._errors import UnsupportedError
from wideqnn._interop.device.kinds import Kind, kind_of, parts_of
from wideqnn._interop.device.tensors import fixed_value, joined_columns, joined_entries, shape_of

STATE = "state"  # the start of the key of a prepared state's kind
_STATES = (qml.StatePrep, qml.AmplitudeEmbedding, qml.MottonenStatePreparation)
_BITS = (qml.BasisState, qml.BasisEmbedding)


class Role(IntEnum):
    """Where an argument goes. Weights and then inputs are laid out in this order."""

    LIVE_NUMBER = 0  # Live tensors are those that a framework may differentiate or trace.
    LIVE_ARRAY = 1
    ANGLES = 2
    LIVE_INPUTS = 3
    INPUTS = 4


class Slot(NamedTuple):
    """An operation's argument is `scale` times its next entries in a role, for one row."""

    role: Role
    shape: tuple[int, ...] = ()
    scale: float = 1.0


_LIVE_NUMBER = Slot(Role.LIVE_NUMBER)
_ANGLE = Slot(Role.ANGLES)


class GateList:
    """`structure` has the key of a kind, the wires and the slots for each of `operations`."""

    def __init__(self, operations: Iterable[Any], has_own_matrix: Callable[[Any], bool]) -> None:
        self.operations: list[Any] = []
        self.structure: list[tuple[Hashable, tuple[Any, ...], tuple[Slot, ...]]] = []
        self.batch_size: int | None = None
        self.start_state: Any = None  # the amplitudes of the first operation, if it has any
        self._has_own_matrix = has_own_matrix
        self._values: list[list[Any]] = [[] for _ in Role]
        self._entries = 0  # in the operations' arrays, for one row
        self._add(operations)
        self.angles = np.array(self._values[Role.ANGLES], float)

    @property
    def is_live(self) -> bool:
        roles = (Role.LIVE_NUMBER, Role.LIVE_ARRAY, Role.LIVE_INPUTS)
        return any(self._values[role] for role in roles)

    @property
    def size(self) -> int:
        """A rough number of gates. A template has about one for each entry of its arguments."""
        return len(self.operations) + self._entries

    def arguments(self, free: Bools) -> tuple[Any, Any]:
        """theta (P,) and X (n, d), for a circuit that has the other angles built in."""
        numbers, arrays, _, live_inputs, inputs = self._values
        theta = joined_entries(numbers, arrays, self.angles[free])
        rows = self.batch_size or 1
        fixed = np.concatenate([np.empty((rows, 0)), *(_rows(part, rows) for part in inputs)], 1)
        return theta, joined_columns(live_inputs, fixed)

    def _add(self, operations: Iterable[Any]) -> None:
        for op in operations:
            kind = kind_of(op)
            if kind is None and type(op) in _STATES and self._are_fresh(op.wires):
                self._add_state(op)
            elif kind is None or (kind.has_angles and any(map(_is_list, op.data))):
                self._add(parts_of(op, self._has_own_matrix))
            else:
                self.operations.append(op)
                self.structure.append((kind.key, op.wires.labels, self._slots(op, kind)))

    def _slots(self, op: Any, kind: Kind) -> tuple[Slot, ...]:
        if not op.data:
            return ()
        if not kind.has_angles:
            self._entries += math.prod(np.shape(op.data[0]))
            return ()
        return tuple([self._slot(op, place, value) for place, value in enumerate(op.data)])

    def _slot(self, op: Any, place: int, value: Any) -> Slot:
        if isinstance(value, float):
            self._values[Role.ANGLES].append(value)
            return _ANGLE
        numbers = fixed_value(value)
        if numbers is not None and numbers.dtype.kind == "c":
            raise UnsupportedError(f"An angle of {op.name} is complex.")
        shape = shape_of(value if numbers is None else numbers)
        if shape and len(shape) > op.ndim_params[place]:
            self._note_batch(shape[0])
            return self._input(value, numbers, shape[1:])
        self._entries += math.prod(shape) if shape else 0
        if numbers is None:
            self._values[Role.LIVE_ARRAY if shape else Role.LIVE_NUMBER].append(value)
            return Slot(Role.LIVE_ARRAY, shape) if shape else _LIVE_NUMBER
        # As angles, bits stay constants until they change.
        unit = np.pi if type(op) in _BITS else 1.0
        self._values[Role.ANGLES] += (unit * numbers.astype(float)).ravel().tolist()
        return Slot(Role.ANGLES, shape, 1 / unit)

    def _input(self, value: Any, numbers: Floats | None, shape: tuple[int, ...]) -> Slot:
        self._entries += math.prod(shape)
        role = Role.LIVE_INPUTS if numbers is None else Role.INPUTS
        self._values[role].append(value if numbers is None else numbers)
        return Slot(role, shape)

    def _add_state(self, op: Any) -> None:
        state = op.data[0].toarray().ravel() if getattr(op, "is_sparse", False) else op.data[0]
        state = qml.math.stack(list(state)) if _is_list(state) else state
        numbers = fixed_value(state)
        state = state if numbers is None else numbers
        if state.ndim == 2:
            self._note_batch(state.shape[0])
        if not self.operations and isinstance(op, qml.StatePrep):
            self.start_state = state
        is_complex = "complex" in str(state.dtype)
        size = state.shape[-1]
        rows = qml.math.reshape(state, (-1, size))
        parts = [qml.math.real(rows), qml.math.imag(rows)] if is_complex else [rows]
        slots = [self._input(part, None if numbers is None else part, (size,)) for part in parts]
        self.operations.append(op)
        self.structure.append((STATE, op.wires.labels, tuple(slots)))

    def _are_fresh(self, wires: Iterable[Any]) -> bool:
        labels = set(wires)
        return all(labels.isdisjoint(used) for _, used, _ in self.structure)

    def _note_batch(self, size: int) -> None:
        if self.batch_size not in (None, size) or not size:
            raise UnsupportedError("The operations' batches are empty, or differ in size.")
        self.batch_size = size


def _is_list(value: Any) -> bool:
    """PennyLane keeps a list of Autograd's live numbers as an array of objects."""
    return type(value) is np.ndarray and value.dtype.hasobject


def _rows(part: Floats, rows: int) -> Floats:
    flat = part.reshape(len(part), -1)
    return flat if len(flat) == rows else np.broadcast_to(flat, (rows, flat.shape[1]))
