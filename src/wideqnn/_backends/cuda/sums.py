"""Sums of a batch's rows on the GPU, where the buffer is laid out as [row, point]."""

import math

from wideqnn._arrays import Floats, Ints
from wideqnn._backends.cpu.batch import Batch, Sums
from wideqnn._backends.cuda.runtime import BLOCK, Kernel, constants, cupy, upload

_SIDE = 32  # a block sums this many targets at this many points

_COLLECT = Kernel(
    "collect",
    constants(SIDE=_SIDE)
    + """
extern "C" __global__ void collect(const Int* targets, const Int* starts, const unsigned* rows,
        const double* rates, const unsigned* outputs, Int size, const double* buffer, Int points,
        const double* cotangent, Int weighted, double scale, double* out, Int columns) {
    // Reads run along points and writes along targets, so the square turns in shared memory.
    __shared__ double square[SIDE][SIDE + 1];
    Int across = (points + SIDE - 1) / SIDE, lane = threadIdx.x % SIDE;
    Int first_point = blockIdx.x % across * SIDE, first_target = blockIdx.x / across * SIDE;
    for (Int line = threadIdx.x / SIDE; line < SIDE; line += BLOCK / SIDE) {
        Int target = first_target + line, point = first_point + lane;
        if (target >= size || point >= points) continue;
        double sum = 0;
        for (Int item = starts[target]; item < starts[target + 1]; item++)
            sum += rates[item] * buffer[rows[item] * points + point]
                * (weighted ? cotangent[point * weighted + outputs[item]] : 1.0);
        square[line][lane] = scale * sum;
    }
    __syncthreads();
    for (Int line = threadIdx.x / SIDE; line < SIDE; line += BLOCK / SIDE) {
        Int target = first_target + lane, point = first_point + line;
        if (target < size && point < points)
            out[point * columns + targets[target]] = square[lane][line];
    }
}
""",
)


class CudaSums(Sums):
    """No sum is atomic, so a result is the same on every run."""

    def __init__(self, targets: Ints, rows: Ints, rates: Floats | Ints, outputs: Ints) -> None:
        super().__init__(targets, rows, rates, outputs)
        self._targets, *self._items = map(upload, self._arrays)

    def collect(
        self,
        batch: Batch,
        out: Floats,
        scale: float,
        cotangent: Floats | None = None,
        per_member: bool = False,
    ) -> None:
        points = batch.members * batch.inputs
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
            out[:, self._targets] += by_point.reshape(batch.members, batch.inputs, self.size).sum(
                axis=1
            )
