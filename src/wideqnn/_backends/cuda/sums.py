"""Sums of a batch's rows on the GPU, where the buffer is laid out as [row, point]."""

import math

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._backends.cuda.runtime import BLOCK, Kernel, constants, cupy, upload
from wideqnn._backends.protocol import Batch, RowSums

_SIDE = 32  # a block sums this many targets at this many points
_LONG = 16  # items in a sum, from which several warps share it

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

_COLLECT_LONG = Kernel(
    "collect_long",
    constants(SIDE=_SIDE)
    + """
// A block takes one sum at SIDE points, and each of its warps a share of the items.
extern "C" __global__ void collect_long(const Int* targets, const Int* starts, const unsigned* rows,
        const double* rates, const unsigned* outputs, Int size, const double* buffer, Int points,
        const double* cotangent, Int weighted, double scale, double* out, Int columns) {
    __shared__ double shares[SIDE][SIDE];
    Int across = (points + SIDE - 1) / SIDE, lane = threadIdx.x % SIDE, warp = threadIdx.x / SIDE;
    Int point = min(blockIdx.x % across * SIDE + lane, points - 1), target = blockIdx.x / across;
    int warps = blockDim.x / SIDE;
    double sum = 0;
    #pragma unroll 4
    for (Int item = starts[target] + warp; item < starts[target + 1]; item += warps)
        sum += rates[item] * buffer[rows[item] * points + point]
            * (weighted ? cotangent[point * weighted + outputs[item]] : 1.0);
    shares[warp][lane] = sum;
    __syncthreads();
    if (warp) return;
    for (int other = 1; other < warps; other++) sum += shares[other][lane];
    out[point * columns + targets[target]] = scale * sum;
}
""",
)


class CudaCollector:
    """No sum is atomic, so a result is the same on every run."""

    def __init__(self, sums: RowSums) -> None:
        self.size = len(sums.targets)
        self._targets, *self._items = map(upload, sums)
        self._places = cupy().arange(self.size, dtype="int64")
        self._has_every_target = self.size > 0 and sums.targets[-1] == self.size - 1
        # With one long sum among short ones, the short kernel would wait for it.
        longest = int(np.diff(sums.starts).max(initial=0))
        is_long = longest >= _LONG and longest * _SIDE**2 >= self.size
        self._warps = min(1 << (longest // 4).bit_length(), _SIDE) if is_long else 0

    def collect(
        self,
        batch: Batch,
        out: Floats,
        scale: float,
        cotangent: Floats | None = None,
        per_member: bool = False,
    ) -> None:
        points = batch.points
        targets = self._places if per_member else self._targets
        by_point = cupy().empty((points, self.size)) if per_member else out
        weights = (batch.buffer, 0) if cotangent is None else (cotangent, cotangent.shape[1])
        arguments = (
            *(targets, *self._items, self.size, batch.buffer, points),
            *(*weights, float(scale), by_point, by_point.shape[1]),
        )
        across = math.ceil(points / _SIDE)
        if self._warps:
            block = self._warps * _SIDE
            _COLLECT_LONG(across * self.size * block, *arguments, block=block)
        else:
            _COLLECT(across * math.ceil(self.size / _SIDE) * BLOCK, *arguments)
        if per_member:
            by_member = by_point.reshape(batch.members, batch.inputs, self.size).sum(axis=1)
            out[:, slice(self.size) if self._has_every_target else self._targets] += by_member
