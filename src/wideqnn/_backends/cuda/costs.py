"""What work costs on a whole GPU, as measured on an H100 by benchmarks/backends/gpu.py."""

from wideqnn._compile.costs import Costs, DenseCosts, TapeCosts, TensorCosts

# Compiling a printed graph takes about a millisecond a node, and more beyond a few thousand.
LONGEST_PRINTED = 1500
_BLOCK_BITS = 11  # with its adjoint 64 kB, so that three blocks share a processor


def gpu_costs(shared_bytes: int) -> Costs:
    """For a GPU that gives a block of threads this much shared memory."""
    return Costs(
        seconds_per_operation=1e-12,
        tape=TapeCosts(
            twin=1.0,
            segment=0.0,
            slot=3.0,
            tile=10.0,
            longest_short=LONGEST_PRINTED,
            long_factor=6.0,
        ),
        dense=DenseCosts(
            rotation=3.5,
            diagonal=5.0,
            channel=5.0,
            copy=30.0,
            term_factor=1.0,
            gate=200.0,
            small_gate=50.0,
            call=0.0,
            small_bits=7,
            block_bits=max(min(_BLOCK_BITS, (shared_bytes // 32).bit_length() - 1), 10),
            run_bits=3,  # 128 bytes, which is a line of the cache
        ),
        tensor=TensorCosts(  # estimated from the device's arithmetic and bandwidth
            product=2.0,
            entry=100.0,
            matrix=3000.0,
            step=3e5,
            small_product=200.0,
            small_bits=10,
            least_sought=3e7,
            chunk_bytes=1 << 31,
            ample_bytes=1 << 33,
        ),
        seconds_per_flip=5e-11,
        seconds_per_output=1e-12,
        seconds_per_kernel_sum=3e-12,
        seconds_per_kernel_product=1e-12,
    )
