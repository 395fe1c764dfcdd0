"""The sparse tensor network of a shape, with its tensors in the order of absorption."""

from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Array, Ints, group_by, starts_of
from wideqnn._circuit.gates import Kind
from wideqnn._compile.cones import Side
from wideqnn._compile.factors import Source
from wideqnn._compile.pauli.tensors import AUXILIARY, FIRST_SLOT_ROW, Role, tensor
from wideqnn._jit import hot

_ANY = np.uint64(2**64 - 1)
_START = np.uint64(1 << 0 | 1 << 2 | 1 << 8 | 1 << 10)  # |0⟩ accepts I and Z on each side
_ROLE_SIZES = (16, 8, 4, 2, 2, 2)


class TensorNetwork(NamedTuple):
    legs: Ints  # (tensors, 4). Leg 0 is no leg; a leg with one end is summed over
    domains: Array  # of each leg, the labels it can carry, as a bit set
    tables: Ints  # of each tensor, an index into table_starts
    table_starts: Ints
    entries: Ints
    first_slots: Ints  # of each tensor; a slot is one factor, and two rows of coefficients
    pieces: Array  # behind the tensors


def build_network(shape: Array, sequence: Ints, upward: bool) -> TensorNetwork:
    """The network of a shape whose pieces are absorbed in `sequence`, its domains narrowed."""
    num_wires = int(shape["wire"][-1]) + 1
    doubled = bool((shape["side"] & Side.RIGHT).any())
    pieces, height = _with_sides(shape[sequence], sequence, doubled, upward)
    pieces, height = _with_auxiliaries(pieces, height, num_wires)
    count = len(pieces)

    legs = np.zeros((count, 4), np.int64)
    down = np.argsort(pieces["wire"].astype(np.int64) << 32 | height)
    wire = pieces["wire"][down]
    legs[down, 0] = 1 + np.arange(count) + np.cumsum(np.diff(wire, prepend=wire[0]) > 0)
    legs[:, 1] = legs[:, 0] + 1
    is_top = np.empty(count, bool)
    is_bottom = np.empty(count, bool)
    is_top[down] = np.diff(wire, prepend=-1) > 0
    is_bottom[down] = np.diff(wire, append=1 << 30) > 0

    along, chain_starts = group_by(pieces["op"] * 4 + pieces["side"])
    first = np.zeros(count, bool)
    last = np.zeros(count, bool)
    first[along[chain_starts[:-1]]] = last[along[chain_starts[1:] - 1]] = True
    bond = legs.max() + 1 + np.arange(count)
    legs[along, 2] = np.where(first[along], 0, bond - 1)
    legs[along, 3] = np.where(last[along], 0, bond)

    # A weight's own wire takes the choices from its rotation's last piece on a qubit.
    on_weight_wire = pieces["wire"] > num_wires
    last[np.flatnonzero(on_weight_wire) - 1] = True
    last[on_weight_wire] = is_bottom[on_weight_wire]

    domains = np.full(bond[-1] + 1, _ANY)
    domains[0] = domains[legs[is_top, 0]] = 1
    domains[legs[is_bottom & (pieces["wire"] < num_wires), 1]] = _START
    domains[legs[is_bottom & (pieces["wire"] == num_wires), 1]] = 1 << 5 if doubled else 1 << 1

    roles = (
        pieces["kind"],
        pieces["pauli"],
        pieces["side"],
        first,
        last,
        pieces["source"] != Source.NONE,
    )
    codes, tables = np.unique(np.ravel_multi_index(roles, _ROLE_SIZES), return_inverse=True)
    distinct_roles = np.transpose(np.unravel_index(codes, _ROLE_SIZES)).tolist()
    tensors = [tensor(Role(*role)) for role in distinct_roles]
    slots = np.array(
        [max(entries[:, 4].max() - FIRST_SLOT_ROW, -2) // 2 + 1 for entries in tensors]
    )
    table_starts = starts_of([len(entries) for entries in tensors])
    entries = np.concatenate(tensors)
    _narrow(
        legs,
        domains,
        tables,
        table_starts,
        entries,
        np.zeros(len(domains), np.int64),
        np.zeros(count, np.int64),
    )
    return TensorNetwork(
        legs, domains, tables, table_starts, entries, starts_of(slots[tables]), pieces
    )


def _with_sides(pieces: Array, height: Ints, doubled: bool, upward: bool) -> tuple[Array, Ints]:
    """Say which copy each piece acts on. One with numbers of its own comes once for each."""
    is_gate = pieces["kind"] != Kind.TERM
    pieces["side"][is_gate] = Side.BOTH if doubled else Side.LEFT
    if not doubled:
        return pieces, height
    twice = (pieces["kind"] < Kind.TERM) & (pieces["source"] != Source.NONE)
    left = starts_of(1 + twice)[:-1][twice]
    pieces = np.repeat(pieces, 1 + twice)
    height = np.repeat(2 * height, 1 + twice)
    pieces["side"][left] = Side.LEFT
    pieces["side"][left + 1] = Side.RIGHT
    height[left if upward else left + 1] += 1
    return pieces, height


def _with_auxiliaries(pieces: Array, height: Ints, num_wires: int) -> tuple[Array, Ints]:
    """Put a piece on the flag wire before each term, and on its weight's wire after each rotation
    that shares one. These wires run in the order of absorption."""
    terms = np.flatnonzero(pieces["kind"] == Kind.TERM)
    linked = np.flatnonzero(pieces["link"] >= 0)[::-1]
    before = terms[np.unique(pieces["op"][terms], return_index=True)[1]]
    after = linked[np.unique(pieces["op"][linked], return_index=True)[1]]
    extra = pieces[np.concatenate([before, after])]
    extra["pauli"] = AUXILIARY
    extra["wire"] = num_wires + 1 + extra["link"]
    position = np.concatenate([3 * np.arange(len(pieces)) + 1, 3 * before, 3 * after + 2])
    order = np.argsort(position)
    height = np.concatenate([height, position[len(pieces) :]])
    return np.concatenate([pieces, extra])[order], height[order]


@hot
def _narrow(
    legs: Ints,
    domains: Array,
    tables: Ints,
    starts: Ints,
    entries: Ints,
    changed_at: Ints,
    seen_at: Ints,
) -> None:
    """Drop each label that no entry at one end of its leg supports, until none is left to drop."""
    count = len(legs)
    clock = 1
    settled = False
    one = np.uint64(1)
    while not settled:
        settled = True
        for visit in range(2 * count):
            t = visit if visit < count else 2 * count - 1 - visit
            a = legs[t, 0]
            b = legs[t, 1]
            c = legs[t, 2]
            d = legs[t, 3]
            if max(changed_at[a], changed_at[b], changed_at[c], changed_at[d]) < seen_at[t]:
                continue
            found_a = found_b = found_c = found_d = np.uint64(0)
            for e in range(starts[tables[t]], starts[tables[t] + 1]):
                bit_a = one << np.uint64(entries[e, 0])
                bit_b = one << np.uint64(entries[e, 1])
                bit_c = one << np.uint64(entries[e, 2])
                bit_d = one << np.uint64(entries[e, 3])
                if (
                    domains[a] & bit_a
                    and domains[b] & bit_b
                    and domains[c] & bit_c
                    and domains[d] & bit_d
                ):
                    found_a = found_a | bit_a
                    found_b = found_b | bit_b
                    found_c = found_c | bit_c
                    found_d = found_d | bit_d
            if not found_a:
                domains[0] = 0  # the whole network vanishes
                return
            for leg, found in ((a, found_a), (b, found_b), (c, found_c), (d, found_d)):
                if domains[leg] != found:
                    domains[leg] = found
                    changed_at[leg] = clock
                    settled = False
            clock += 1
            seen_at[t] = clock
