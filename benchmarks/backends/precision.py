"""What float32 gains on dense states, on one core, and how far its results are from float64's."""

from functools import partial

import numpy as np

import wideqnn as wq
from benchmarks.backends.gpu_jobs import entangling
from benchmarks.helpers.timing import timed

SIZES = [(8, 5, 256), (10, 5, 256), (14, 5, 16), (14, 50, 4), (18, 6, 4), (22, 4, 1)]

if __name__ == "__main__":
    wq.set_threads(1)
    print("| Qubits × layers, rows | float64 | Gain | Largest error: value, derivative |")
    print("|---" * 4 + "|")
    for qubits, layers, rows in SIZES:
        double = entangling(qubits, layers)
        single = double.on("cpu", dtype="float32")
        given = double.init(0), np.random.default_rng(0).normal(size=(rows, qubits))
        exact, _, slow = timed(partial(double.value_and_jacobian, *given), calls=3)
        rough, _, fast = timed(partial(single.value_and_jacobian, *given), calls=3)
        errors = [np.abs(a - b).max() for a, b in zip(exact, rough, strict=True)]
        print(
            f"| {qubits} × {layers}, {rows} | {slow * 1e3:.3g} ms | {slow / fast:.2f}× "
            f"| {errors[0]:.0e}, {errors[1]:.0e} |",
            flush=True,
        )
