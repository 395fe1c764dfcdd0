"""Everything measured on a GPU, in one command.

`python -m benchmarks.backends.gpu [WORD ...]` runs the rows that hold a word.

The first table is the Jacobian of 1,000-qubit chains, beside JAX on light cones cut by hand. The
second is what a user gains over all the CPU's threads, and the third has deep circuits ("trees").
It needs CuPy, and JAX with its CUDA plugin.
It exits with 1 if a number differs from the CPU's.
"""

import os
import sys

os.environ |= {"JAX_ENABLE_X64": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}

import cupy
import numpy as np

import wideqnn as wq
from benchmarks.backends.gpu_jobs import JOBS
from benchmarks.backends.gpu_trees import compare_trees
from benchmarks.helpers.timing import timed
from benchmarks.helpers.workloads import chain
from benchmarks.workloads.ours import layered
from wideqnn._models.model import function_of

QUBITS = 1000
ROWS = 4096
AGREEMENT = 1e-10
JAX_ROWS = {4: 1024, 6: 64, 8: 4}  # by layers: about what its states leave room for


def jax_jacobian(layers):
    import jax
    import jax.numpy as jnp

    from benchmarks.workloads.peers import cut_cones, fuse, z_sum

    ops, qubits, weights, inputs = cut_cones(layers, layers[-2])

    def cone(theta, x):
        state = jnp.zeros((2,) * qubits, complex).at[(0,) * qubits].set(1)
        for gate, wires in fuse(ops, 2 * theta, x):
            if len(wires) == 1:
                state = jnp.moveaxis(jnp.tensordot(gate, state, (1, wires[0])), 0, wires[0])
            else:
                shape = [2 if wire in wires else 1 for wire in range(qubits)]
                state = state * np.array([1, 1, 1, -1]).reshape(shape)
        return z_sum(state, qubits, 2)

    def row(theta, x):
        values, slopes = jax.vmap(jax.value_and_grad(cone))(theta[weights], x[inputs])
        return values.sum(), jnp.zeros_like(theta).at[weights].add(slopes)

    return jax.jit(jax.vmap(row, (None, 0)))


def largest_gap(results, expected):
    return max(
        np.abs(np.asarray(found) - right[: len(found)]).max()
        for found, right in zip(results, expected, strict=True)
    )


def compare_chain(depth, with_jax):
    layers = chain(QUBITS, depth)
    rng = np.random.default_rng(depth)
    theta = rng.uniform(0, np.pi, QUBITS * depth)
    X = rng.uniform(-1, 1, (ROWS, 8))
    on_cpu = wq.Network(layered(QUBITS, layers))
    on_gpu = on_cpu.on("cuda")
    expected = on_cpu.value_and_jacobian(theta, X)
    resident = (cupy.asarray(theta[None]), cupy.asarray(X))

    def on_device():
        function_of(on_gpu).jacobian(*resident)  # as training calls it
        cupy.cuda.Device().synchronize()

    _, first, steady = timed(on_device)
    ours, _, with_copies = timed(lambda: on_gpu.value_and_jacobian(theta, X))
    gap = largest_gap(ours, expected)
    in_jax = float("nan")
    if with_jax:
        import jax

        peer = jax_jacobian(layers)
        some = jax.device_put((theta, X[: JAX_ROWS[depth]]))
        theirs, _, in_jax = timed(lambda: jax.block_until_ready(peer(*some)), calls=3)
        gap = max(gap, largest_gap(theirs, expected))
    print(
        f"| {depth} | {steady / ROWS * 1e6:.3g} | {with_copies / ROWS * 1e6:.3g} | {first:.2g} s "
        f"| {in_jax / JAX_ROWS[depth] * 1e6:.3g} | {gap:.0e} |",
        flush=True,
    )
    return gap < AGREEMENT


def compare_job(name):
    network, call = JOBS[name]()
    on_gpu = network.on("cuda")
    threads = wq.get_threads()
    expected, _, many = timed(lambda: call(network), calls=2, seconds=0.3)
    one = float("nan")
    if many < 0.15:
        wq.set_threads(1)
        one = timed(lambda: call(network), calls=1, seconds=0.1)[2]
        wq.set_threads(threads)
    found, first, gpu = timed(lambda: call(on_gpu), calls=3, seconds=0.3)
    gap = np.abs(found - expected).max() / np.abs(expected).max()
    print(
        f"| {name} | {many * 1e3:.3g} | {one / many:.1f} | {gpu * 1e3:.3g} | {many / gpu:.1f} "
        f"| {first:.2g} s | {gap:.0e} |",
        flush=True,
    )
    return gap < 1e-7  # training and solving amplify rounding errors


def is_chosen(name):
    return not sys.argv[1:] or any(word in name for word in sys.argv[1:])


if __name__ == "__main__":
    agreed = []
    if is_chosen("chains"):
        print("| layers | µs an input | with copies | first call | JAX | largest difference |")
        print("|---" * 6 + "|")
        agreed += [compare_chain(depth, is_chosen("jax")) for depth in JAX_ROWS]
    print(
        f"\n| work | {wq.get_threads()} threads, ms | over 1 thread | GPU, ms | over the threads",
        end="",
    )
    print(" | first call | difference |\n" + "|---" * 7 + "|")
    agreed += [compare_job(name) for name in JOBS if is_chosen(name)]
    if is_chosen("trees"):
        agreed.append(compare_trees())
    sys.exit(0 if all(agreed) else 1)
