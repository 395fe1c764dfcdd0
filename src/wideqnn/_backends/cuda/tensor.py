"""The GPU's part in running a tensor recipe: transpositions."""

from wideqnn._arrays import Array, Ints
from wideqnn._backends.cuda.runtime import Kernel
from wideqnn._backends.tensor import TensorTools

# CuPy would divide once for each of a tensor's many axes, where a shift does.
_TRANSPOSE = Kernel(
    "transpose",
    """
struct alignas(16) Entry { double real, imaginary; };

extern "C" __global__ void transpose(Entry* arena, Int source, Int target, Int count, Int rank,
        const int* moves) {
    if (THREAD >= count) return;
    Int old = THREAD >> rank << rank;
    for (int bit = 0; bit < rank; bit++) old |= (THREAD >> bit & 1) << moves[bit];
    arena[target + THREAD] = arena[source + old];
}
""",
)


def _transpose(arena: Array, source: int, target: int, runs: int, size: int, moves: Ints) -> None:
    _TRANSPOSE(runs * size, arena, source, target, runs * size, size.bit_length() - 1, moves)


CUDA_TENSOR_TOOLS = TensorTools(_transpose, lambda work, tasks, _: list(map(work, tasks)))
