"""The arrays of a dense recipe, as every back end reads them."""

import numpy as np

ROTATION, DIAGONAL, CHANNEL, MATRIX = range(4)  # Only whole circuits on the CPU have matrices.
MOST_DIAGONALS = 6  # in one group
VECTOR_BITS = 3  # a block is made of whole runs of this many bits, which its offsets number

# `count` records form one unit: a rotation, a group of diagonal rotations, a matrix, or a channel's
# three masks. A unit acts on the lowest `level` bits of a block. The masks x and z are in the block's
# coordinates, and the whole ones in the state's. A rotation's generator -iP is
# sign · i^imaginary · (-1)^(z·index), from the amplitude at index XOR x.
GATE = np.dtype(
    [(name, np.int64) for name in ("kind", "count", "level", "x", "z", "whole_x", "whole_z")]
    + [("imaginary", np.int64), ("sign", np.float64), ("slot", np.int64), ("varies", np.int64)]
)
PREPARATION = np.dtype([(name, np.int64) for name in ("shift", "bits", "slot", "conjugate")])
# The terms that flip the bits x weigh an amplitude by a sum of products of the factors start:stop.
TERM_GROUP = np.dtype([(name, np.int64) for name in ("x", "imaginary", "start", "stop")])
# a + b · (the slot's number) · (-1)^(z·index). The `last` one ends its product.
TERM_FACTOR = np.dtype(
    [("z", np.int64), ("a", np.float64), ("b", np.float64), ("slot", np.int64), ("last", np.int64)]
)
