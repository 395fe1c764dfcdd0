"""The table of factors, and the formulas behind it, on the GPU."""

from typing import Any

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._backends.cpu.batch import Batch
from wideqnn._backends.cuda.runtime import Kernel, constants, cupy, upload
from wideqnn._compile.factors import Factors, Source, Table
from wideqnn._compile.formulas import Formula

# For kernels that read a table. TABLE declares what `table_arguments` gives.
READ_TABLE = (
    constants(**{source.name: source for source in Source})
    + """
#define TABLE const double* pairs, Int half, Int base0, Int base1, Int base2, Int base3, \\
    Int inputs, Int points
#define READER(point) Reader{pairs, half, base0 + (point) / inputs, base1 + (point), \\
    base2 + (point) % inputs, base3, points / inputs, points, inputs}

struct Reader {  // of one point's factors
    const double* pairs;
    Int half, weight, mixed, input, constant, members, points, inputs;

    __device__ double operator()(Int source, Int factor, Int part) const {
        Int place = source == WEIGHT ? weight + factor * members
            : source == MIXED ? mixed + factor * points
            : source == INPUT ? input + factor * inputs : constant + factor;
        return pairs[place + part * half];
    }
};
"""
)

_TRIGONOMETRY = Kernel(
    "trigonometry",
    """
extern "C" __global__ void trigonometry(const double* values, const Int* rows, const double* scales,
        const double* offsets, double* pairs, Int base, Int half, Int first, Int count, Int extent) {
    if (THREAD >= count * extent) return;
    Int factor = first + THREAD / extent, index = THREAD % extent;
    double angle = scales[factor] * values[rows[factor] * extent + index] + offsets[factor];
    double* pair = pairs + (base + factor * extent + index);
    sincos(angle, pair + half, pair);
}
""",
)

_PULL_BACK = Kernel(
    "pull_back",
    """
extern "C" __global__ void pull_back(const Int* operand_rows, const double* partials,
        double* adjoints, Int first_derived, Int nodes, Int points, Int outputs, Int rows) {
    if (THREAD >= points * outputs) return;
    double* own = adjoints + THREAD * rows;
    for (Int node = nodes - 1; node >= 0; node--) {
        double adjoint = own[first_derived + node];
        for (Int side = 0; side < 2 && adjoint != 0; side++)
            own[operand_rows[2 * node + side]] +=
                adjoint * partials[(side * nodes + node) * points + THREAD / outputs];
    }
}
""",
)


def table_arguments(table: Table, batch: Batch) -> tuple[Any, ...]:
    return table.pairs, table.half, *table.base, batch.inputs, batch.members * batch.inputs


class CudaFormula(Formula):
    def __init__(self, formula: Formula) -> None:
        for name, value in vars(formula).items():
            setattr(self, name, upload(value) if isinstance(value, np.ndarray) else value)

    def _carry(self, partials: Floats, adjoints: Floats) -> None:
        points, outputs, rows = adjoints.shape
        sizes = (len(self.leaves), self.num_derived, points, outputs, rows)
        _PULL_BACK(points * outputs, self._operand_rows, partials, adjoints, *sizes)


class CudaFactors(Factors):
    @classmethod
    def of(cls, factors: Factors) -> "CudaFactors":
        arrays = (factors.rows.astype(np.int64), factors.scales, factors.offsets, factors.constants)
        rows, scales, offsets, fixed = map(upload, arrays)
        mixed = CudaFormula(factors.mixed)
        inputs = CudaFormula(factors.inputs)
        return cls(factors.bounds, rows, scales, offsets, fixed, mixed, inputs, factors.encodings)

    def _scratch(self, name: str, size: int) -> Floats:
        return cupy().empty(size)

    def _fill(self, table: Table, source: Source, values: Floats) -> None:
        first, count = self._angles_of(source)
        arrays = (upload(values), self.rows, self.scales, self.offsets, table.pairs)
        extent = values.shape[1]
        _TRIGONOMETRY(count * extent, *arrays, table.base[source], table.half, first, count, extent)
