"""Fidelity kernels: W12 beside hand-tuned JAX, and a chain of 165 qubits pair by pair.

W12 runs on one core, and the chain on all. Exits with 1 if W12's kernels differ or it misses its target.
"""

import argparse
import subprocess
import sys
import time

import numpy as np

import wideqnn as wq
from benchmarks.helpers.environments import AGREEMENT, use_one_core
from benchmarks.helpers.timing import timed

_QUBITS, _TARGET = 12, 2.0


def zz_kernel_in_jax(qubits):
    """Both repetitions of the map are Hadamards and then the same diagonal of phases.

    So a state is those phases, a Walsh-Hadamard transform as two real matrices, and the phases again.
    """
    import jax
    import jax.numpy as jnp
    from scipy.linalg import hadamard

    bits = np.arange(2**qubits) >> np.arange(qubits)[:, None] & 1
    first, second = np.triu_indices(qubits, 1)
    table = 2.0 * np.vstack([bits, bits[first] ^ bits[second]])
    high, low = (hadamard(2**own) / 2**own for own in (qubits // 2, qubits - qubits // 2))

    def transformed(part):
        return (high @ part.reshape(-1, len(high), len(low)) @ low).reshape(part.shape)

    @jax.jit
    def kernel(X):
        angles = jnp.hstack([X, (np.pi - X[:, first]) * (np.pi - X[:, second])]) @ table
        cosines, sines = jnp.cos(angles), jnp.sin(angles)
        states = (cosines + 1j * sines) * (transformed(cosines) + 1j * transformed(sines))
        overlaps = states @ states.conj().T
        return overlaps.real**2 + overlaps.imag**2

    return lambda X: np.asarray(kernel(X))


def w12(rows):
    from qiskit.circuit.library import zz_feature_map

    X = np.random.default_rng(0).uniform(0, 2, (rows, _QUBITS))
    circuit = zz_feature_map(_QUBITS)
    net, peer = wq.from_qiskit(circuit, inputs=circuit.parameters), zz_kernel_in_jax(_QUBITS)
    kernel, _, ours = timed(lambda: wq.fidelity_kernel(net, X))
    expected, _, theirs = timed(lambda: peer(X))
    gap = np.abs(kernel - expected).max()
    print(
        f"W12, zz_feature_map({_QUBITS}), {rows:,} rows: {ours:.3f} s, JAX {theirs:.3f} s, "
        f"{theirs / ours:.1f}× (target {_TARGET:g}×), largest difference {gap:.0e}"
    )
    return int(not gap <= AGREEMENT or theirs < _TARGET * ours)


def chain(qubits):
    """Two layers of RZ and nearest-neighbour RXX on |+…+⟩."""
    circuit = wq.Circuit(qubits, inputs=qubits)
    x = circuit.inputs
    circuit.h(range(qubits))
    for _ in range(2):
        circuit.rz(0.2 * x, range(qubits))
        for start in (0, 1):
            left = np.arange(start, qubits - 1, 2)
            circuit.rxx(0.03 * (1 - x[left]) * (1 - x[left + 1]), left, left + 1)
    return circuit


def wide(rows):
    circuit, X = chain(165), np.random.default_rng(0).uniform(0, 2, (rows, 165))
    wq.fidelity_kernel(circuit, X[:2])
    wall, cpu = time.perf_counter(), time.process_time()
    kernel = wq.fidelity_kernel(circuit, X)
    print(
        f"chain(165), {rows:,} rows: {time.perf_counter() - wall:.2f} s "
        f"({time.process_time() - cpu:.2f} s of CPU time), median entry {np.median(kernel):.2g}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs=2, default=[1000, 400], metavar=("W12", "CHAIN"))
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.here:
        return w12(arguments.rows[0])
    command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--here"]
    use_one_core()
    status = subprocess.run(command, check=False).returncode
    wide(arguments.rows[1])
    return status


if __name__ == "__main__":
    sys.exit(main())
