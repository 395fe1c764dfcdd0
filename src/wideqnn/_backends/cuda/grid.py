"""Doubled graphs on the GPU, with a thread for each pair of rows."""

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._backends.cuda.runtime import (
    BLOCK,
    Kernel,
    constants,
    cupy,
    free_bytes,
    hardware,
    struct,
    upload,
)
from wideqnn._backends.protocol import Table
from wideqnn._compile.factors import Source
from wideqnn._compile.grid import CALL, GridPlan
from wideqnn._compile.pauli.folding import SUM

_MOST_THREADS = 1 << 18  # about what a large GPU runs at once

_SOURCE = (
    struct("Call", CALL)
    + struct("Sum", SUM)
    + """
// `factors` holds each coefficient pair's factor, times two, plus one if it is the right row's.
extern "C" __global__ void grid(const Call* calls, const Sum* all_sums, const unsigned* all_products,
        const double* all_constants, const Int* factors, Int call_count,
        const double* left, Int left_half, Int left_base, Int rows,
        const double* right, Int right_half, Int right_base, Int columns,
        Int first, Int count, Int symmetric, Int outputs, double scale,
        double* scratch, Int most_products, double* moment, double* ntk) {
    extern __shared__ double memory[];
    #define AT(array, index) array[(index) * (IN_SHARED ? BLOCK : THREADS)]
    double* products = IN_SHARED ? memory + threadIdx.x : scratch + THREAD;
    double* values = &AT(products, most_products);
    AT(products, 0) = 1;
    for (Int pair = THREAD; pair < count * columns; pair += THREADS) {
        Int i = first + pair / columns, j = pair % columns;
        if (symmetric && j < i) continue;
        double total_value = 0, total_tangent = 0;
        for (Int index = 0; index < call_count; index++) {
            Call call = calls[index];
            const unsigned* chain = all_products + 2 * call.first_product;
            for (int n = 0; n < call.products; n++) {
                Int row = chain[2 * n + 1], part = row % 2, factor = factors[row / 2];
                AT(products, n + 1) = AT(products, chain[2 * n]) * (factor % 2
                    ? right[right_base + factor / 2 * columns + j + part * right_half]
                    : left[left_base + factor / 2 * rows + i + part * left_half]);
            }
            const double* constants = all_constants + call.first_constant;
            double value = 0, tangent = 0;
            AT(values, 0) = 1, AT(values, 1) = 0;
            for (int n = 0; n < call.sums; n++) {
                Sum op = all_sums[call.first_sum + n];
                double p = AT(products, op.p), q = op.sign * AT(products, op.q);
                double u = p * AT(values, 2 * op.i), v = q * AT(values, 2 * op.j);
                const double *a = constants + 2 * op.a, *b = constants + 2 * op.b;
                value = a[0] * u + b[0] * v;
                tangent = a[1] * u + b[1] * v
                    + a[0] * p * AT(values, 2 * op.i + 1) + b[0] * q * AT(values, 2 * op.j + 1);
                AT(values, 2 * op.k) = value, AT(values, 2 * op.k + 1) = tangent;
            }
            total_value += call.weight * value, total_tangent += call.weight * tangent;
            if (index + 1 < call_count && calls[index + 1].label == call.label) continue;
            Int place = ((i * outputs + call.label / outputs) * columns + j) * outputs + call.label % outputs;
            moment[place] = scale * total_value, ntk[place] = scale * total_tangent;
            total_value = total_tangent = 0;
        }
    }
}
"""
)
_IN_SHARED = Kernel("grid", constants(IN_SHARED=True) + _SOURCE)
_IN_GLOBAL = Kernel("grid", constants(IN_SHARED=False) + _SOURCE)

_MIRROR = Kernel(
    "mirror",
    """
extern "C" __global__ void mirror(double* matrix, Int side) {
    Int i = THREAD / side, j = THREAD % side;
    if (j < i && i < side) matrix[THREAD] = matrix[j * side + i];
}
""",
)


def mirror(matrix: Floats) -> None:
    _MIRROR(matrix.size, matrix, len(matrix))


class CudaGrid:
    def __init__(self, plan: GridPlan) -> None:
        factors = (2 * plan.factors + plan.on_right).astype(np.int64)
        self._plan = plan
        self._arrays = list(
            map(upload, (plan.calls, plan.sums, plan.products, plan.constants, factors))
        )
        self._doubles = plan.most_products + 2 * plan.registers  # for each thread
        # With fewer than three blocks on a processor, too few threads would hide the waits.
        self._in_shared = 3 * 8 * BLOCK * self._doubles <= hardware().shared_bytes

    def run(
        self,
        left: Table,
        right: Table,
        rows: slice,
        symmetric: bool,
        scale: float,
        out: list[Floats],
    ) -> None:
        plan = self._plan
        tables = [
            part
            for table in (left, right)
            for part in (
                table.pairs,
                table.half,
                table.base[Source.INPUT],
                table.extent[Source.INPUT],
            )
        ]
        count = rows.stop - rows.start
        threads = count * out[0].shape[2]
        if not self._in_shared:
            threads = min(threads, _MOST_THREADS, free_bytes() // (32 * self._doubles))
        threads = max(-(-threads // BLOCK), 1) * BLOCK
        scratch = cupy().empty(0 if self._in_shared else threads * self._doubles)
        kernel = _IN_SHARED if self._in_shared else _IN_GLOBAL
        kernel(
            threads,
            *(*self._arrays, len(plan.calls), *tables, rows.start, count, symmetric, plan.outputs),
            *(float(scale), scratch, plan.most_products, *out),
            shared_bytes=8 * BLOCK * self._doubles * self._in_shared,
        )
