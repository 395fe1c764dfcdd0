"""The table of factors, and the formulas behind it, on the GPU."""

from typing import Any

from wideqnn._arrays import Floats, Ints
from wideqnn._backends.cuda.runtime import Kernel, constants, upload
from wideqnn._backends.protocol import Angles, Batch, Table
from wideqnn._compile.factors import Source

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
        const double* offsets, double* pairs, Int base, Int half, Int first, Int count, Int extent,
        Int row_stride, Int index_stride) {
    if (THREAD >= count * extent) return;
    Int factor = first + THREAD / extent, index = THREAD % extent;
    double angle = scales[factor] * values[rows[factor] * row_stride + index * index_stride]
        + offsets[factor];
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
    double* line = adjoints + THREAD * rows;
    for (Int node = nodes - 1; node >= 0; node--) {
        double adjoint = line[first_derived + node];
        for (Int side = 0; side < 2 && adjoint != 0; side++)
            line[operand_rows[2 * node + side]] +=
                adjoint * partials[(side * nodes + node) * points + THREAD / outputs];
    }
}
""",
)


def table_arguments(table: Table, batch: Batch) -> tuple[Any, ...]:
    return table.pairs, table.half, *table.base, batch.inputs, batch.points


def fill_angles(angles: Angles, table: Table, source: Source, values: Floats) -> None:
    rows, scales, offsets, first, count = angles
    extent = values.shape[1]
    # The values are most often theta or X, transposed.
    is_transposed = values.flags.f_contiguous
    strides = (1, len(values)) if is_transposed else (extent, 1)
    arrays = (values.T if is_transposed else upload(values), rows, scales, offsets, table.pairs)
    sizes = (table.base[source], table.half, first, count, extent, *strides)
    _TRIGONOMETRY(count * extent, *arrays, *sizes)


def carry_adjoints(
    operand_rows: Ints, partials: Floats, adjoints: Floats, first_derived: int
) -> None:
    points, outputs, rows = adjoints.shape
    sizes = (first_derived, len(operand_rows), points, outputs, rows)
    _PULL_BACK(points * outputs, operand_rows, partials, adjoints, *sizes)
