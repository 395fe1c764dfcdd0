"""Doubled tapes on every pair of rows: the second moment and the tangent kernel together."""

from collections.abc import Sequence

import numpy as np

from wideqnn._arrays import Array, Floats, Ints, joined, starts_of
from wideqnn._backends.cpu import threads
from wideqnn._backends.cpu.vector import LANES, load, splat, store
from wideqnn._compile.cones import Side
from wideqnn._compile.factors import Source
from wideqnn._compile.pauli.folding import SUM, constants_of, fold
from wideqnn._compile.pauli.tensors import OWN
from wideqnn._compile.planner import Group
from wideqnn._compile.program import Program
from wideqnn._jit import hot, int64
from wideqnn._progress import task

_SECONDS_PER_SUM, _SECONDS_PER_PRODUCT = 1.5e-10, 4e-11  # for one pair of rows
_CHUNK_SECONDS = 0.3  # between progress reports and chances to interrupt
_INPUT = int64(Source.INPUT)
CALL = np.dtype(
    [
        (name, np.int64)
        for name in ("label", "first_sum", "sums", "first_product", "products", "first_constant")
    ]
    + [("weight", np.float64)]
)


class Grid:
    """One row of X meets LANES rows of X2 at a time. All tiles read one table of their cosines
    and sines. A tile's label is `left output * outputs + right output`."""

    def __init__(self, program: Program, groups: Sequence[Group]) -> None:
        self._program = program
        self._registers = 1
        calls = [np.empty(0, CALL)]
        sums = [np.empty(0, SUM)]
        constants = [np.empty((0, 2))]
        parents = []
        keys = []
        first_sum = 0
        for group in groups:
            tape = group.recipe
            folded = fold(group.recipe)
            factors = group.factors(program)
            fixed = np.maximum(factors - program.factors.bounds[Source.CONSTANT], 0)
            pairs = np.append(program.factors.constants, [[0], [0]], axis=1)[:, fixed]
            constants.append(constants_of(folded, tape, pairs).reshape(-1, 2))
            slots, parts = np.divmod(folded.products[1:, 1] - OWN, 2)
            on_right = tape.slots["side"][slots] == Side.RIGHT
            keys.append((4 * factors[:, slots].astype(np.int64) + 2 * on_right + parts).ravel())
            parents.append(np.tile(folded.products[1:, 0], len(factors)))
            call = np.zeros(len(factors), CALL)
            call["label"] = group.labels
            call["weight"] = group.counts * folded.sign
            call["first_sum"] = first_sum
            call["sums"] = len(folded.sums)
            call["products"] = len(slots)
            call["first_constant"] = len(folded.constants)
            calls.append(call)
            sums.append(folded.sums)
            first_sum += len(folded.sums)
            self._registers = max(self._registers, folded.registers)
        all_calls = np.concatenate(calls)
        all_keys = joined(keys)
        all_calls["first_product"] = starts_of(all_calls["products"])[:-1]
        all_calls["first_constant"] = 2 * starts_of(all_calls["first_constant"])[:-1]
        used, slots = np.unique(all_keys // 2, return_inverse=True)
        self._slots = tuple(
            np.stack([used // 2, 2 * LANES * np.arange(len(used))], axis=1)[used % 2 == side]
            for side in (0, 1)
        )
        products = LANES * np.stack([joined(parents), 2 * slots + all_keys % 2], axis=1)
        self._plan = (
            all_calls[np.argsort(all_calls["label"], kind="stable")],
            np.concatenate(sums),
            products.astype(np.uint32).ravel(),
            np.concatenate(constants).ravel(),
        )
        self._sizes = {
            "rows": 2 * len(used),
            "slopes": all_calls["products"].max(initial=0) + 1,
            "values": 2 * self._registers,
        }
        # For one pair of rows.
        self.seconds = _SECONDS_PER_SUM * (
            all_calls["sums"].sum() + 16
        ) + _SECONDS_PER_PRODUCT * len(products)

    def run(self, X: Floats, X2: Floats | None, scale: float) -> tuple[Floats, Floats]:
        """(second moment, NTK), each (n, C, n2, C). Without X2, only the upper triangle is set."""
        outputs = self._program.num_outputs
        columns = len(X if X2 is None else X2)
        moment, ntk = (np.zeros((len(X), outputs, columns, outputs)) for _ in range(2))
        if moment.size:
            self._fill(X, X2, scale, (moment, ntk))
        return moment, ntk

    def _fill(self, X: Floats, X2: Floats | None, scale: float, kernels: Sequence[Floats]) -> None:
        (moment, ntk) = kernels
        other = X if X2 is None else X2
        no_weights = np.empty((1, 0))
        factors = self._program.factors
        done = 0
        tables = (
            tuple(factors.table(no_weights, X)),
            tuple(factors.table(no_weights, other, name="right table")),
        )

        def work(start: int, stop: int) -> None:
            scratch = tuple(
                threads.scratch(name, size * LANES) for name, size in self._sizes.items()
            )
            _run(
                self._plan,
                self._slots,
                tables,
                scratch,
                X2 is None,
                scale,
                moment,
                ntk,
                done + start,
                done + stop,
            )

        with task("Kernels") as report:
            while done < len(X):
                seconds = self.seconds * (len(other) - (done if X2 is None else 0) + LANES)
                count = min(
                    max(int(_CHUNK_SECONDS / seconds), threads.get_threads()), len(X) - done
                )
                threads.split(work, count, seconds * count)
                done += count
                report(1 - (1 - done / len(X)) ** (2 if X2 is None else 1))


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
    (left, right) = slots
    (rows, products, values) = scratch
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
