"""Sums of a batch's rows on the GPU, where the buffer is laid out as [row, point]."""

import math

from wideqnn._arrays import Floats
from wideqnn._backends.cuda.runtime import BLOCK, Kernel, constants, cupy, upload
from wideqnn._backends.protocol import Batch, RowSums

_SIDE = 32  # a block sums this many targets at this many points

_COLLECT = Kernel(
    "collect",
    constants(SIDE=_SIDE, EACH=_SIDE * _SIDE // BLOCK)
    + """
extern "C" __global__ void collect(const Int* targets, const Int* starts, const unsigned* rows,
        const double* rates, const unsigned* outputs, Int size, const double* buffer, Int points,
        const double* cotangent, Int weighted, double scale, double* out, Int columns) {
    // Reads run along points and writes along targets, so the square turns in shared memory.
    __shared__ double square[SIDE][SIDE + 1];
    Int across = (points + SIDE - 1) / SIDE, lane = threadIdx.x % SIDE;
    Int first_point = blockIdx.x % across * SIDE, first_target = blockIdx.x / across * SIDE;
    // A thread takes its targets side by side, so that their loads are in flight together.
    Int point = min(first_point + lane, points - 1), item[EACH], stop[EACH], most = 0;
    double sum[EACH];
    #pragma unroll
    for (int n = 0; n < EACH; n++) {
        Int target = first_target + threadIdx.x / SIDE * EACH + n;
        item[n] = starts[min(target, size)], stop[n] = starts[min(target + 1, size)], sum[n] = 0;
        most = max(most, stop[n] - item[n]);
    }
    for (Int round = 0; round < most; round++) {
        #pragma unroll
        for (int n = 0; n < EACH; n++) {
            Int at = min(item[n] + round, starts[size] - 1);
            double term = rates[at] * buffer[rows[at] * points + point]
                * (weighted ? cotangent[point * weighted + outputs[at]] : 1.0);
            sum[n] += item[n] + round < stop[n] ? term : 0;
        }
    }
    #pragma unroll
    for (int n = 0; n < EACH; n++) square[threadIdx.x / SIDE * EACH + n][lane] = scale * sum[n];
    __syncthreads();
    for (Int line = threadIdx.x / SIDE; line < SIDE; line += BLOCK / SIDE) {
        Int target = first_target + lane, point = first_point + line;
        if (target < size && point < points)
            out[point * columns + targets[target]] = square[lane][line];
    }
}
""",
)


class CudaCollector:
    """No sum is atomic, so a result is the same on every run."""

    def __init__(self, sums: RowSums) -> None:
        self.size = len(sums.targets)
        self._targets, *self._items = map(upload, sums)

    def collect(
        self,
        batch: Batch,
        out: Floats,
        scale: float,
        cotangent: Floats | None = None,
        per_member: bool = False,
    ) -> None:
        points = batch.points
        xp = cupy()
        targets = xp.arange(self.size, dtype="int64") if per_member else self._targets
        by_point = xp.empty((points, self.size)) if per_member else out
        weights = (batch.buffer, 0) if cotangent is None else (cotangent, cotangent.shape[1])
        _COLLECT(
            math.ceil(points / _SIDE) * math.ceil(self.size / _SIDE) * BLOCK,
            *(targets, *self._items, self.size, batch.buffer, points),
            *(*weights, float(scale), by_point, by_point.shape[1]),
        )
        if per_member:
            by_member = by_point.reshape(batch.members, batch.inputs, self.size)
            out[:, self._targets] += by_member.sum(axis=1)
