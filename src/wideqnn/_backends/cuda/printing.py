"""A tape as straight-line CUDA C, for one thread at one tile and point.

Node n is vn, and its adjoint gn. The reverse pass computes each stretch of nodes again, as wn, from
coefficients that it reads again: to keep them all would overflow the registers into slow memory.
"""

from collections.abc import Iterator
from typing import NamedTuple

from wideqnn._backends.cpu.vector import LANES
from wideqnn._backends.cuda.factors import READ_TABLE
from wideqnn._compile.pauli.tape import FIXED, MIX, ROTATE, Tape
from wideqnn._compile.pauli.tensors import FIXED_ROWS, OWN

_STRETCH = 96  # nodes
_HEAD = """
extern "C" __global__ void tape(TABLE, const int* factors, Int tiles, double* buffer, Int value_row,
        Int derivative_row) {
    if (THREAD >= tiles * points) return;
    Int tile = THREAD / points, point = THREAD % points;
    Reader read = READER(point);
    factors += tile * SLOTS;
    double* slopes = buffer + (derivative_row + tile * DIFFERENTIATED) * points + point;
"""


class _Term(NamedTuple):
    """sign · coefficient row · node."""

    sign: int
    row: int
    node: int


_Statements = Iterator[tuple[list[_Term], str]]  # each after the terms whose rows it reads


def print_tape(tape: Tape, derivatives: bool) -> str:
    """The source of a kernel `tape`. The compiler allocates the registers."""
    nodes, slots, result = _unrolled(tape)
    lines = ["const double v0 = 1;"]
    lines += _with_coefficients(tape, "c", _forward(nodes, range(1, len(nodes)), "c", "v"))
    lines.append(f"buffer[(value_row + tile) * points + point] = {tape.sign} * v{result};")
    if derivatives:
        lines += _with_coefficients(tape, "d", _reverse(tape, nodes, slots, result))
    head = _HEAD.replace("SLOTS", str(len(tape.slots)))
    head = head.replace("DIFFERENTIATED", str(tape.differentiated))
    return READ_TABLE + head + "".join(f"    {line}\n" for line in lines) + "}\n"


def _unrolled(tape: Tape) -> tuple[list[list[_Term]], list[int], int]:
    """Each node's terms and slot, and the result's node. Node 0 is the number 1."""
    nodes: list[list[_Term]] = [[]]
    slots = [FIXED]
    held = {0: 0}
    for kind, start, stop, a, b, slot, sign in tape.segments.tolist():
        a = a // LANES
        b = b // LANES
        sign = int(sign)
        for first, second, i, j in tape.instructions[start:stop].tolist():
            results = {first: [_Term(1, a, held[i])]}
            if kind in (MIX, ROTATE):
                results[first].append(_Term(sign, b, held[j]))
            if kind == ROTATE:
                results[second] = [_Term(1, a, held[j]), _Term(-sign, b, held[i])]
            for register, terms in results.items():
                held[register] = len(nodes)
                nodes.append(terms)
                slots.append(slot)
    return nodes, slots, held[tape.result]


def _forward(nodes: list[list[_Term]], stretch: range, rows: str, name: str) -> _Statements:
    for node in stretch:
        yield nodes[node], f"const double {name}{node} = {_sum(nodes[node], rows, name, stretch)};"


def _reverse(tape: Tape, nodes: list[list[_Term]], slots: list[int], result: int) -> _Statements:
    users: list[list[_Term]] = [[] for _ in nodes]
    first_of = {slot: node for node, slot in reversed(list(enumerate(slots)))}
    yield [], " ".join(f"double s{slot} = 0;" for slot in range(tape.differentiated))
    for stop in range(len(nodes), 1, -_STRETCH):
        stretch = range(max(stop - _STRETCH, 1), stop)
        yield from _forward(nodes, stretch, "d", "w")
        for node in reversed(stretch):
            adjoint = (
                tape.sign if node == result else _sum(users[node], "d", "g", range(len(nodes)))
            )
            yield users[node], f"const double g{node} = {adjoint};"
            for term in nodes[node]:
                users[term.node].append(term._replace(node=node))
            if (slot := slots[node]) != FIXED:
                # The derivative of a pair's first row is minus its second, and of its second its first.
                turned = [
                    _Term(sign if row & 1 else -sign, row ^ 1, own)
                    for sign, row, own in nodes[node]
                    if row >= OWN
                ]
                yield turned, f"s{slot} += g{node} * ({_sum(turned, 'd', 'w', stretch)});"
                if first_of[slot] == node:
                    yield [], f"slopes[{slot} * points] = s{slot};"
    for slot in sorted(set(range(tape.differentiated)) - set(first_of)):
        yield [], f"slopes[{slot} * points] = 0;"


def _sum(terms: list[_Term], rows: str, name: str, named: range) -> str:
    """Nodes outside `named` are those of the forward pass."""
    return (
        " ".join(
            f"{'+' if sign > 0 else '-'} {f'{rows}{row}' if row >= OWN else FIXED_ROWS[row]}"
            f" * {name if node in named else 'v'}{node}"
            for sign, row, node in terms
        )
        or "0"
    )


def _with_coefficients(tape: Tape, name: str, statements: _Statements) -> Iterator[str]:
    """The statements, with each coefficient read just before its first use."""
    known = set(range(OWN))
    sources = tape.slots["source"].tolist()
    for terms, statement in statements:
        for row in sorted({term.row for term in terms} - known):
            slot, part = divmod(row - OWN, 2)
            yield f"const double {name}{row} = read({sources[slot]}, factors[{slot}], {part});"
            known.add(row)
        yield statement
