"""The form of a back end's cost table, which is all that the planner knows of the hardware."""

from dataclasses import dataclass

# About what one core does. It turns counts of operations into seconds, and is never measured.
OPERATIONS_PER_SECOND = 6e9


@dataclass(frozen=True, kw_only=True)
class TapeCosts:
    """What a graph of the Pauli engine costs, beside one operation for each node."""

    twin: float  # for a node that completes a plane rotation, in place of a whole operation
    segment: float
    slot: float
    tile: float
    longest_short: float = float("inf")  # in nodes
    long_factor: float = 1.0  # by which a graph that is longer than that is slower


@dataclass(frozen=True, kw_only=True)
class DenseCosts:
    """What a dense state costs, and the blocks in which the back end works on it."""

    # For each amplitude:
    rotation: float
    diagonal: float  # a whole group of diagonal rotations
    channel: float
    copy: float  # of a block into fast memory and back
    term_factor: float
    # Whatever the state's size:
    gate: float
    small_gate: float  # on a state of at most `small_bits`, of which several run side by side
    call: float  # for each pass that is started from Python

    small_bits: int
    block_bits: int  # a block and its adjoint fit in fast memory
    run_bits: int  # the low bits that every block holds, so that it is copied in long runs

    # For each amplitude of a whole circuit's state:
    exchange: float = 0.0  # to copy it out, and back with its adjoint
    matrix: float = 0.0
    matrix_entry: float = 0.0  # in each row of a matrix


@dataclass(frozen=True, kw_only=True)
class TensorCosts:
    """What a tree of contractions costs, and the portions in which the back end works on it."""

    # A contraction that is done as a stack of matrix products:
    product: float  # for each complex multiply-add
    entry: float  # of its result
    matrix: float  # in the stack
    step: float  # whatever its size
    # One of at most 2^small_bits multiply-adds is done entry by entry, together with many others.
    small_product: float
    small_bits: int

    least_sought: float  # no tree is sought for a shape that another engine does for less
    chunk_bytes: int  # of the points that go through a tree together
    ample_bytes: int  # a tree is sliced down to this, as far as that costs little


@dataclass(frozen=True, kw_only=True)
class Costs:
    """One back end's costs. Those not named in seconds count operations.

    An operation is one node of a graph, a·u + b·v, at one point and with its derivative.
    """

    seconds_per_operation: float
    tape: TapeCosts
    dense: DenseCosts
    tensor: TensorCosts
    # For each amplitude, to read many observables from one state with whole arrays:
    seconds_per_flip: float = 0.0
    seconds_per_output: float = 0.0
    # For each pair of rows of an exact kernel:
    seconds_per_kernel_sum: float
    seconds_per_kernel_product: float
