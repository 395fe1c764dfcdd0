"""Doubled tapes on the GPU, a thread for each pair of rows."""

from collections.abc import Sequence

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._backends.cpu.grid import CALL, Grid
from wideqnn._backends.cpu.vector import LANES
from wideqnn._backends.cuda.evaluator import check_against_cpu
from wideqnn._backends.cuda.factors import CudaFactors
from wideqnn._backends.cuda.runtime import Kernel, constants, cupy, struct, upload
from wideqnn._backends.cuda.tapes import scratch_threads
from wideqnn._compile.factors import Source
from wideqnn._compile.pauli.folding import SUM
from wideqnn._compile.planner import Group
from wideqnn._compile.program import Program
from wideqnn._progress import task

_CHUNK_ENTRIES, _CHUNK_SECONDS = 1 << 25, 30.0  # the latter of one core's time

_GRID = Kernel(
    "grid",
    struct("Call", CALL)
    + struct("Sum", SUM)
    + constants(LANES=LANES)
    + """
#define AT(array, offset) array[(offset) / LANES * THREADS]

// `factors` holds each coefficient pair's factor, times two, plus one if it is the right row's.
extern "C" __global__ void grid(const Call* calls, const Sum* all_sums, const unsigned* all_products,
        const double* all_constants, const Int* factors, Int call_count,
        const double* left, Int left_half, Int left_base, Int rows,
        const double* right, Int right_half, Int right_base, Int columns,
        Int first, Int count, Int symmetric, Int outputs, double scale,
        double* scratch, Int most_products, double* moment, double* ntk) {
    double *products = scratch + THREAD, *values = products + most_products * THREADS;
    AT(products, 0) = 1;
    for (Int pair = THREAD; pair < count * columns; pair += THREADS) {
        Int i = first + pair / columns, j = pair % columns;
        if (symmetric && j < i) continue;
        for (Int index = 0; index < call_count; index++) {
            Call call = calls[index];
            const unsigned* chain = all_products + 2 * call.first_product;
            for (Int n = 0; n < call.products; n++) {
                Int row = chain[2 * n + 1] / LANES, part = row % 2, factor = factors[row / 2];
                AT(products, (n + 1) * LANES) = AT(products, chain[2 * n]) * (factor % 2
                    ? right[right_base + factor / 2 * columns + j + part * right_half]
                    : left[left_base + factor / 2 * rows + i + part * left_half]);
            }
            const double* constants = all_constants + call.first_constant;
            double value = 0, tangent = 0;
            AT(values, 0) = 1, AT(values, LANES) = 0;
            for (Int n = 0; n < call.sums; n++) {
                Sum op = all_sums[call.first_sum + n];
                double p = AT(products, op.p), q = op.sign * AT(products, op.q);
                double u = p * AT(values, op.i), v = q * AT(values, op.j);
                const double *a = constants + 2 * op.a, *b = constants + 2 * op.b;
                value = a[0] * u + b[0] * v;
                tangent = a[1] * u + b[1] * v
                    + a[0] * p * AT(values, op.i + LANES) + b[0] * q * AT(values, op.j + LANES);
                AT(values, op.k) = value, AT(values, op.k + LANES) = tangent;
            }
            Int line = (i - first) * outputs + call.label / outputs;
            Int place = (line * columns + j) * outputs + call.label % outputs;
            moment[place] += scale * call.weight * value;
            ntk[place] += scale * call.weight * tangent;
        }
    }
}
""",
)


class CudaGrid(Grid):
    def __init__(self, program: Program, groups: Sequence[Group]) -> None:
        super().__init__(program, groups)
        factors = np.empty(self._sizes["rows"] // 2, np.int64)
        for side, slots in enumerate(self._slots):
            factors[slots[:, 1] // (2 * LANES)] = 2 * slots[:, 0] + side
        self._arrays = [upload(array) for array in (*self._plan, factors)]
        self._factors = CudaFactors.of(program.factors)

    def _fill(self, X: Floats, X2: Floats | None, scale: float, kernels: Sequence[Floats]) -> None:
        xp = cupy()
        other = X if X2 is None else X2
        tables = []
        for rows in (X, other):
            table = self._factors.table(xp.empty((1, 0)), upload(rows))
            tables += [table.pairs, table.half, table.base[Source.INPUT], len(rows)]
        doubles = self._sizes["slopes"] + self._sizes["values"]
        outputs = self._program.num_outputs
        pairs = min(_CHUNK_ENTRIES / outputs**2, _CHUNK_SECONDS / self.seconds)
        step = max(int(pairs / len(other)), 1)
        threads = scratch_threads(min(step, len(X)) * len(other), doubles)
        scratch = xp.empty(threads * doubles)
        with task("Kernels") as report:
            for first in range(0, len(X), step):
                parts = [kernel[first : first + step] for kernel in kernels]
                blocks = [xp.zeros(part.shape) for part in parts]
                _GRID(
                    threads,
                    *(*self._arrays, len(self._plan[0]), *tables, first, len(parts[0])),
                    *(X2 is None, outputs, float(scale), scratch, self._sizes["slopes"], *blocks),
                )
                for part, block in zip(parts, blocks, strict=True):
                    part[...] = block.get()
                report(min(first + step, len(X)) / len(X))
        expected = np.zeros((2, 1, outputs, 1, outputs))
        super()._fill(X[:1], other[-1:], scale, list(expected))
        check_against_cpu(np.stack([kernel[:1, :, -1:] for kernel in kernels]), expected)
