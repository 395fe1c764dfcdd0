"""Where a dense recipe stores each basis state, for callers that give or take whole states."""

from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Ints
from wideqnn._compile.dense.frame import frame_circuit
from wideqnn._compile.dense.recipe import number_bits


class StoredBasis(NamedTuple):
    """Each array has an entry for each basis state, with qubit 0 as the low bit of its index."""

    at_start: Ints
    at_end: Ints
    phases: Array  # of the stored amplitude at the end, over the true one


def stored_basis(shape: Array, start_wires: list[int], end_wires: list[int]) -> StoredBasis:
    """For a shape compiled with `any_start`, in which qubit q starts and ends on the given wires."""
    circuit = frame_circuit(shape)
    _, move = number_bits(circuit, every_bit=True)
    stored = np.arange(1 << circuit.qubits)
    is_zero = [
        (np.bitwise_count(stored & move(z.z)) + z.phase // 2) % 2 == 0 for z in circuit.frame.z
    ]
    at_start = np.zeros(1, int)
    at_end = np.flatnonzero(np.all(is_zero, axis=0))
    phases = np.ones(1, complex)
    for start_wire, end_wire in zip(start_wires, end_wires, strict=True):
        flip = circuit.frame.x[end_wire]
        signs = 1 - 2.0 * (np.bitwise_count(at_end & move(flip.z)) & 1)
        phases = np.concatenate([phases, phases * signs * 1j**flip.phase])
        at_start = np.concatenate([at_start, at_start | move(1 << start_wire)])
        at_end = np.concatenate([at_end, at_end ^ move(flip.x)])
    return StoredBasis(at_start, at_end, phases)
