"""Exact rewrites that leave fewer entangling gates, and so narrower cones and cuts."""

from functools import lru_cache
from itertools import pairwise

import numpy as np

from wideqnn._arrays import Bools, Ints, starts_of
from wideqnn._circuit.expressions import CONSTANT, make_terms, transformed
from wideqnn._circuit.gates import Kind
from wideqnn._compile.ops import Ops, join, link_wires
from wideqnn._compile.paulis import CONTROL_SIGNS, X, Z

_MOST_ROUNDS = 64
_WIDEST_BLOCK = 1024


def simplify(ops: Ops, num_wires: int) -> Ops:
    for _ in range(_MOST_ROUNDS):
        shorter = _absorb_controls(ops, num_wires)
        if shorter is ops:
            break
        ops = shorter
    return _resynthesise_cx_blocks(ops)


def _absorb_controls(ops: Ops, num_wires: int) -> Ops:
    """Two equal controlled Paulis around at most one rotation become one rotation: cx·rz·cx = rzz."""
    closers = np.flatnonzero(ops.kinds == Kind.CONTROL)
    earlier, _ = link_wires(ops, num_wires)
    before = earlier[ops.starts[closers, None] + [0, 1]]
    middles = before.max(axis=1)
    openers = before.min(axis=1)
    # On a rotation of both wires the opener is not yet known; the loop below looks behind it.
    spans_both = (middles == openers) & (ops.kinds[middles] == Kind.ROTATION)
    likely = (openers >= 0) & (spans_both | (ops.kinds[openers] == Kind.CONTROL))
    likely &= (middles == openers) | (ops.kinds[middles] == Kind.ROTATION)
    ends = np.stack([closers, np.where(likely & ~spans_both, openers, closers)])
    likely &= np.equal(*np.sort(ops.wires[ops.starts[ends, None] + [0, 1]])).all(axis=1)

    def paulis_of(op: int) -> dict[int, int]:
        pieces = slice(ops.starts[op], ops.starts[op + 1])
        return dict(zip(ops.wires[pieces].tolist(), ops.paulis[pieces].tolist(), strict=True))

    keep = np.ones(len(ops.kinds), bool)
    rewritten = {}
    for closer, middle, opener in zip(
        *(a[likely].tolist() for a in (closers, middles, openers)), strict=True
    ):
        control = paulis_of(closer)
        has_rotation = ops.kinds[middle] == Kind.ROTATION
        if has_rotation:
            pieces = range(ops.starts[middle], ops.starts[middle + 1])
            behind = {int(earlier[piece]) for piece in pieces if ops.wires[piece] in control}
            opener = max(behind) if opener == middle else opener
            if behind != {opener}:
                continue
        if (
            opener < 0
            or ops.kinds[opener] != Kind.CONTROL
            or paulis_of(opener) != control
            or not keep[[opener, middle]].all()
        ):
            continue
        keep[[opener, middle, closer]] = False
        if has_rotation:
            rewritten[middle] = _conjugated(paulis_of(middle), control)
    if keep.all():
        return ops
    times = np.array(list(rewritten), int)
    strings = [string for string, _ in rewritten.values()]
    rotations = Ops(
        np.full(len(times), Kind.ROTATION),
        starts_of([len(string) for string in strings]),
        np.array([wire for string in strings for wire in string], int),
        np.array([pauli for string in strings for pauli in string.values()], int),
        transformed(ops.angles[times], np.array([sign for _, sign in rewritten.values()])),
    )
    return _spliced(ops, keep, rotations, times)


def _conjugated(string: dict[int, int], control: dict[int, int]) -> tuple[dict[int, int], float]:
    """C·P·C as a Pauli string and a sign. A wire gains C's Pauli if the other wire anticommutes."""
    (a, p), (b, q) = control.items()
    left = string.get(a, 0)
    right = string.get(b, 0)
    left_moves = left not in (0, p)
    right_moves = right not in (0, q)
    result = string | {a: left ^ p * right_moves, b: right ^ q * left_moves}
    sign = float(CONTROL_SIGNS[p, q, left, right])
    return {wire: pauli for wire, pauli in result.items() if pauli}, sign


def _resynthesise_cx_blocks(ops: Ops) -> Ops:
    """Replace each run of CX gates by a shorter one with the same linear map, where one is found."""
    controls = np.flatnonzero(ops.kinds == Kind.CONTROL)
    pieces = ops.starts[controls, None] + [0, 1]
    is_cx = ops.paulis[pieces[:, 0]] * ops.paulis[pieces[:, 1]] == X * Z
    gates = controls[is_cx]
    pieces = pieces[is_cx]
    pairs = ops.wires[np.where(ops.paulis[pieces[:, :1]] == Z, pieces, pieces[:, ::-1])]
    bounds = np.flatnonzero(np.diff(gates, prepend=-2, append=-2) != 1).tolist()
    keep = np.ones(len(ops.kinds), bool)
    new_pairs = []
    times = []
    for start, stop in pairwise(bounds):
        if stop - start < 3:
            continue
        wires, local = np.unique(pairs[start:stop], return_inverse=True)
        if stop - start >= len(wires) <= _WIDEST_BLOCK:
            shorter = _shorter_block(local.astype(np.int64).tobytes(), len(wires))
            if shorter is not None:
                keep[gates[start:stop]] = False
                new_pairs.append(wires[shorter])
                times.append(np.full(len(shorter), gates[start]))
    if not times:
        return ops
    count = sum(map(len, times))
    block = Ops(
        np.full(count, Kind.CONTROL),
        2 * np.arange(count + 1),
        np.concatenate(new_pairs).ravel(),
        np.tile([Z, X], count),
        make_terms(np.full(count, CONSTANT), 0.0),
    )
    return _spliced(ops, keep, block, np.concatenate(times))


@lru_cache(maxsize=16)
def _shorter_block(packed_pairs: bytes, width: int) -> Ints | None:
    """Reduce the block's matrix to the identity by the row additions that remove the most ones."""
    pairs = np.frombuffer(packed_pairs, np.int64).reshape(-1, 2)
    rows = [1 << wire for wire in range(width)]
    for control, target in pairs.tolist():
        rows[target] ^= rows[control]
    matrix = np.array([[row >> bit & 1 for bit in range(width)] for row in rows], np.float32)
    overlaps = matrix @ matrix.T
    steps = list[tuple[int, int]]()
    while len(steps) < len(pairs) - 1:
        gains = 2 * overlaps - np.diag(overlaps)[:, None]
        np.fill_diagonal(gains, 0)
        control, target = divmod(int(gains.argmax()), width)
        if gains[control, target] <= 0:
            break
        matrix[target] = np.abs(matrix[target] - matrix[control])
        overlaps[target] = overlaps[:, target] = matrix @ matrix[target]
        steps.append((control, target))
    return (
        np.array(steps[::-1], int).reshape(-1, 2) if np.array_equal(matrix, np.eye(width)) else None
    )


def _spliced(ops: Ops, keep: Bools, added: Ops, times: Ints) -> Ops:
    """The kept operations, and the added ones at the places `times`."""
    order = np.argsort(np.concatenate([np.flatnonzero(keep), times]), kind="stable")
    return join(ops.keep(keep), added).take(order)
