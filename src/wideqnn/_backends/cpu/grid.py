"""Doubled graphs on every pair of rows: the second moment and the tangent kernel together."""

import numpy as np

from wideqnn._arrays import Array, Floats, Ints
from wideqnn._backends import threads
from wideqnn._backends.cpu.costs import COSTS
from wideqnn._backends.cpu.vector import LANES, load, splat, store
from wideqnn._backends.cpu.workspace import Workspace
from wideqnn._backends.protocol import Table
from wideqnn._compile.factors import Source
from wideqnn._compile.grid import GridPlan
from wideqnn._jit import hot, int64

_INPUT = int64(Source.INPUT)


class CpuGrid:
    """One left row meets LANES right rows at a time."""

    def __init__(self, plan: GridPlan, workspace: Workspace) -> None:
        self._workspace = workspace
        sums = plan.sums.copy()
        for field in "kij":
            sums[field] *= 2 * LANES  # a register holds a value and its tangent
        for field in "pq":
            sums[field] *= LANES
        self._plan = (plan.calls, sums, LANES * plan.products.ravel(), plan.constants)
        slots = np.stack([plan.factors, 2 * LANES * np.arange(len(plan.factors))], axis=1)
        self._slots = (slots[plan.on_right == 0], slots[plan.on_right == 1])
        self._vectors = {
            "rows": 2 * len(slots),
            "slopes": plan.most_products,
            "values": 2 * plan.registers,
        }
        self._seconds = plan.seconds(COSTS)

    def run(
        self,
        left: Table,
        right: Table,
        rows: slice,
        symmetric: bool,
        scale: float,
        out: list[Floats],
    ) -> None:
        given = (self._plan, self._slots, (tuple(left), tuple(right)))
        count = rows.stop - rows.start
        columns = out[0].shape[2] - (rows.start if symmetric else 0)

        def work(start: int, stop: int) -> None:
            scratch = tuple(
                self._workspace.array(name, size * LANES) for name, size in self._vectors.items()
            )
            _run(*given, scratch, symmetric, scale, *out, rows.start + start, rows.start + stop)

        threads.split(work, count, self._seconds * count * (columns + LANES))


@hot
def _run(
    plan: tuple[Array, Array, Ints, Floats],
    slots: tuple[Ints, Ints],
    tables: tuple[tuple[Floats, int, Ints, Ints], ...],
    scratch: tuple[Floats, Floats, Floats],
    symmetric: bool,
    scale: float,
    moment: Floats,
    ntk: Floats,
    start: int,
    stop: int,
) -> None:
    calls, all_sums, all_products, all_constants = plan
    left, right = slots
    rows, products, values = scratch
    outputs = moment.shape[1]
    columns = moment.shape[2]
    store(products, 0, splat(1.0))
    for i in range(start, stop):
        pairs, half, base, extent = tables[0]
        for slot in range(len(left)):
            place = base[_INPUT] + left[slot, 0] * extent[_INPUT] + i
            store(rows, left[slot, 1], splat(pairs[place]))
            store(rows, left[slot, 1] + LANES, splat(pairs[place + half]))
        pairs, half, base, extent = tables[1]
        for j in range(i if symmetric else 0, columns, LANES):
            for slot in range(len(right)):
                place = base[_INPUT] + right[slot, 0] * extent[_INPUT] + j
                store(rows, right[slot, 1], load(pairs, place))
                store(rows, right[slot, 1] + LANES, load(pairs, place + half))
            total_value = total_tangent = value = tangent = splat(0.0)
            for index in range(len(calls)):
                call = calls[index]
                chain = all_products[2 * call.first_product :]
                for n in range(call.products):
                    store(
                        products,
                        (n + 1) * LANES,
                        load(products, chain[2 * n]) * load(rows, chain[2 * n + 1]),
                    )
                constants = all_constants[call.first_constant :]
                sums = all_sums[call.first_sum :]
                store(values, 0, splat(1.0))
                store(values, LANES, splat(0.0))
                for n in range(call.sums):
                    op = sums[n]
                    p = load(products, op.p)
                    q = load(products, op.q) * splat(np.float64(op.sign))
                    u = p * load(values, op.i)
                    v = q * load(values, op.j)
                    a = splat(constants[2 * op.a])
                    b = splat(constants[2 * op.b])
                    value = a * u + b * v
                    tangent = (
                        splat(constants[2 * op.a + 1]) * u + splat(constants[2 * op.b + 1]) * v
                    )
                    tangent = (
                        tangent
                        + a * p * load(values, op.i + LANES)
                        + b * q * load(values, op.j + LANES)
                    )
                    store(values, op.k, value)
                    store(values, op.k + LANES, tangent)
                total_value = total_value + splat(call.weight) * value
                total_tangent = total_tangent + splat(call.weight) * tangent
                if index + 1 == len(calls) or calls[index + 1].label != call.label:
                    store(values, 0, total_value * splat(scale))
                    store(values, LANES, total_tangent * splat(scale))
                    first = call.label // outputs
                    second = call.label % outputs
                    for lane in range(min(LANES, columns - j)):
                        moment[i, first, j + lane, second] = values[lane]
                        ntk[i, first, j + lane, second] = values[LANES + lane]
                    total_value = total_tangent = splat(0.0)


@hot
def mirror(matrix: Floats) -> None:
    """Copy the upper triangle onto the lower, in blocks that the cache holds."""
    for top in range(0, len(matrix), 32):
        for side in range(0, top + 1, 32):
            for i in range(top, min(top + 32, len(matrix))):
                for j in range(side, min(side + 32, i)):
                    matrix[i, j] = matrix[j, i]
