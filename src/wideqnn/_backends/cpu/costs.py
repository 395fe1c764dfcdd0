"""What work costs on one core of a processor with AVX-512. benchmarks/compile/planner.py checks these."""

from wideqnn._backends.cpu.vector import REGISTER_LANES
from wideqnn._compile.costs import Costs, DenseCosts, TapeCosts, TensorCosts

COSTS = Costs(
    seconds_per_operation=2.5e-9 / 16,
    tape=TapeCosts(twin=0.6, segment=1.2, slot=1.0, tile=8.0, longest_short=1e5, long_factor=1.4),
    dense=DenseCosts(
        rotation=2.0,
        diagonal=2.6,
        channel=4.0,
        copy=6.0,
        term_factor=0.5,
        gate=50.0,
        small_gate=10.0,
        call=1e5,
        small_bits=7,  # up to here 8 states and their adjoints fit the first-level cache
        block_bits=14,  # a block and its adjoint take 512 kB
        run_bits=6,  # 1 kB
        exchange=25.0,
        matrix=40.0,
        matrix_entry=1.5,
    ),
    tensor=TensorCosts(
        product=3.0,
        entry=40.0,
        matrix=1500.0,
        step=5000.0,
        small_product=50.0,
        small_bits=7,
        least_sought=6e6,
        chunk_bytes=1 << 24,
        ample_bytes=1 << 28,
    ),
    seconds_per_kernel_sum=1.5e-10,
    seconds_per_kernel_product=4e-11,
)

# Only `plan()` counts these, so that a seed leads to the same choices on every machine. They are how
# much slower our loops are on this processor, and what a point costs outside the engines.
SLOWNESS = {8: 1.0, 4: 2.6, 2: 4.0}[REGISTER_LANES]
SECONDS_PER_POINT = 5e-9

# What Python adds to a call that reads its outputs from one whole state.
SECONDS_PER_STATE_CALL = 6e-5
# About what planning takes: at least, and for each step of the circuit and each term.
SECONDS_PER_PLAN = 5e-3
SECONDS_PER_PLANNED_STEP = 1e-4

# Up to this many qubits, a register's lanes are several points, if there are enough. The states then
# leave the first-level cache, which costs less than AVX2's permutations of lanes but not AVX-512's.
MOST_BITS_SIDE_BY_SIDE = 7 if REGISTER_LANES == 8 else 11

# These decide only how work is shared among threads.
SECONDS_PER_ANGLE = 1.5e-9
SECONDS_PER_FORMULA_NODE = 4e-9
SECONDS_PER_LOSS_TERM = 4e-9
SECONDS_PER_UPDATE = 3e-9  # of one weight, in a step of training
SECONDS_PER_ROW = 6e-9  # of the buffer, to collect it for one block of points
SECONDS_PER_MATRIX_PRODUCT = 3e-11  # for each multiply-add
VALUE_SHARE_OF_TAPE = 0.4  # of the time, when no derivatives are wanted
VALUE_SHARE_OF_DENSE = 0.3
