"""Fidelity kernels: 12 qubits from states, and a chain of 165 qubits pair by pair.

python benchmarks/quantum_kernels.py
"""

import time

import numpy as np

import wideqnn as wq


def zz_feature_map(qubits):
    """Qiskit's, with two repetitions and all pairs."""
    circuit = wq.Circuit(qubits, inputs=qubits)
    x = circuit.inputs
    first, second = np.triu_indices(qubits, 1)
    for _ in range(2):
        circuit.h(range(qubits))
        circuit.rz(2 * x, range(qubits))
        circuit.rzz(2 * (np.pi - x[first]) * (np.pi - x[second]), first, second)
    return circuit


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


if __name__ == "__main__":
    for name, circuit, rows in [
        ("zz_feature_map(12)", zz_feature_map(12), 1000),
        ("chain(165)", chain(165), 400),
    ]:
        X = np.random.default_rng(0).uniform(0, 2, (rows, circuit.num_inputs))
        wq.fidelity_kernel(circuit, X[:2])
        wall, cpu = time.perf_counter(), time.process_time()
        kernel = wq.fidelity_kernel(circuit, X)
        print(
            f"{name}, {rows:,} rows: {time.perf_counter() - wall:.2f} s "
            f"({time.process_time() - cpu:.2f} s of CPU time), median entry {np.median(kernel):.2g}"
        )
