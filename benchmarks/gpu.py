"""Values and Jacobian of 1,000-qubit chains on the GPU, beside JAX on light cones cut by hand.

It needs CuPy, and JAX with its CUDA plugin. Exits with 1 if a number differs from the CPU's.
"""

import os
import sys

os.environ |= {"JAX_ENABLE_X64": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}

import cupy
import jax
import jax.numpy as jnp
import numpy as np
from ours import layered
from peers import cut_cones, fuse, z_sum
from timing import timed
from workloads import chain

import wideqnn as wq

QUBITS, ROWS, AGREEMENT = 1000, 4096, 1e-10
JAX_ROWS = {4: 1024, 6: 64, 8: 4}  # by layers: about what its states leave room for


def jax_jacobian(layers):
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


def compare(depth):
    layers, rng = chain(QUBITS, depth), np.random.default_rng(depth)
    theta, X = rng.uniform(0, np.pi, QUBITS * depth), rng.uniform(-1, 1, (ROWS, 8))
    on_cpu = wq.Network(layered(QUBITS, layers))
    on_gpu, expected = on_cpu.on("cuda"), on_cpu.value_and_jacobian(theta, X)
    resident, peer = (cupy.asarray(theta[None]), cupy.asarray(X)), jax_jacobian(layers)
    some = jnp.asarray(theta), jnp.asarray(X[: JAX_ROWS[depth]])

    def on_device():
        on_gpu._jacobian(*resident)  # as training calls it: nothing is copied to the host
        cupy.cuda.Device().synchronize()

    _, first, steady = timed(on_device)
    ours, _, with_copies = timed(lambda: on_gpu.value_and_jacobian(theta, X))
    theirs, _, in_jax = timed(lambda: jax.block_until_ready(peer(*some)))
    gap = max(
        np.abs(np.asarray(found) - right[: len(found)]).max()
        for results in (ours, theirs)
        for found, right in zip(results, expected, strict=True)
    )
    print(
        f"| {depth} | {steady / ROWS * 1e6:.3g} | {with_copies / ROWS * 1e6:.3g} | {first:.2g} s "
        f"| {in_jax / len(some[1]) * 1e6:.3g} | {gap:.0e} |"
    )
    return gap < AGREEMENT


if __name__ == "__main__":
    print(
        "| layers | µs an input | with copies to the host | first call | JAX | largest difference |"
    )
    print("|---" * 6 + "|")
    agreed = [compare(depth) for depth in JAX_ROWS]
    sys.exit(0 if all(agreed) else 1)
