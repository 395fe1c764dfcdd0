"""Graphs as straight-line CUDA C, for one thread at one tile and point.

Node n is vn, and its adjoint gn. The reverse pass computes each stretch of nodes again, as wn, from
coefficients that it reads again: to keep them all would overflow the registers into slow memory.
"""

from collections.abc import Iterator, Sequence

from wideqnn._backends.cuda.tables import READ_TABLE
from wideqnn._compile.pauli.graph import FIXED, Graph, Product
from wideqnn._compile.pauli.tensors import FIRST_SLOT_ROW, FIXED_ROWS

_STRETCH = 96  # nodes
# Each row of `tiles` has a tile's graph, its first factor, and its rows of the buffer.
_KERNEL = """
extern "C" __global__ void printed(TABLE, const Int* tiles, Int count, const int* all_factors,
        double* buffer) {{
    if (THREAD >= count * points) return;
    const Int* tile = tiles + THREAD / points * 4;
    Int point = THREAD % points;
    Reader read = READER(point);
    const int* factors = all_factors + tile[1];
    double *value = buffer + tile[2] * points + point, *slopes = buffer + tile[3] * points + point;
    switch (tile[0]) {{
{cases}    }}
}}
"""


_Statements = Iterator[tuple[list[Product], str]]  # each with the products whose rows it reads


def print_graphs(graphs: Sequence[Graph], derivatives: bool) -> str:
    """The source of a kernel `printed`. The compiler allocates the registers."""
    cases = ""
    for index, graph in enumerate(graphs):
        body = "".join(f"        {line}\n" for line in _lines(graph, derivatives))
        cases += f"    case {index}: {{\n{body}    }} break;\n"
    return READ_TABLE + _KERNEL.format(cases=cases)


def _lines(graph: Graph, derivatives: bool) -> Iterator[str]:
    nodes = [[], *map(graph.products, range(1, len(graph.nodes)))]
    yield "const double v0 = 1;"
    yield from _with_coefficients(graph, "c", _forward(nodes, range(1, len(nodes)), "c", "v"))
    yield f"*value = {graph.sign} * v{graph.result};"
    if derivatives:
        yield from _with_coefficients(graph, "d", _reverse(graph, nodes))


def _forward(nodes: list[list[Product]], stretch: range, rows: str, name: str) -> _Statements:
    for node in stretch:
        yield nodes[node], f"const double {name}{node} = {_sum(nodes[node], rows, name, stretch)};"


def _reverse(graph: Graph, nodes: list[list[Product]]) -> _Statements:
    slots = graph.slots_of(graph.nodes).tolist()
    users: list[list[Product]] = [[] for _ in nodes]
    first_of = {slot: node for node, slot in reversed(list(enumerate(slots)))}
    yield [], " ".join(f"double s{slot} = 0;" for slot in range(graph.differentiated))
    for stop in range(len(nodes), 1, -_STRETCH):
        stretch = range(max(stop - _STRETCH, 1), stop)
        yield from _forward(nodes, stretch, "d", "w")
        for node in reversed(stretch):
            from_users = _sum(users[node], "d", "g", range(len(nodes)))
            adjoint = graph.sign if node == graph.result else from_users
            yield users[node], f"const double g{node} = {adjoint};"
            for product in nodes[node]:
                users[product.node].append(product._replace(node=node))
            if (slot := slots[node]) != FIXED:
                derivative = [
                    Product(sign if row & 1 else -sign, row ^ 1, operand)
                    for sign, row, operand in nodes[node]
                    if row >= FIRST_SLOT_ROW
                ]
                yield derivative, f"s{slot} += g{node} * ({_sum(derivative, 'd', 'w', stretch)});"
                if first_of[slot] == node:
                    yield [], f"slopes[{slot} * points] = s{slot};"
    for slot in sorted(set(range(graph.differentiated)) - set(first_of)):
        yield [], f"slopes[{slot} * points] = 0;"


def _sum(products: list[Product], rows: str, name: str, named: range) -> str:
    """Nodes outside `named` are those of the forward pass."""
    parts = []
    for sign, row, node in products:
        coefficient = f"{rows}{row}" if row >= FIRST_SLOT_ROW else FIXED_ROWS[row]
        operand = f"{name if node in named else 'v'}{node}"
        parts.append(f"{'+' if sign > 0 else '-'} {coefficient} * {operand}")
    return " ".join(parts) or "0"


def _with_coefficients(graph: Graph, name: str, statements: _Statements) -> Iterator[str]:
    """The statements, with each coefficient read just before its first use."""
    known = set(range(FIRST_SLOT_ROW))
    sources = graph.slots["source"].tolist()
    for products, statement in statements:
        for row in sorted({product.row for product in products} - known):
            slot, part = divmod(row - FIRST_SLOT_ROW, 2)
            yield f"const double {name}{row} = read({sources[slot]}, factors[{slot}], {part});"
            known.add(row)
        yield statement
