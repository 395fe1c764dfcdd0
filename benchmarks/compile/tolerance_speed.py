"""One term's value and gradient at 16 points, beside monoprop at equal measured error, on one core.

    MONOPROP_PYTHON=path/to/python python -m benchmarks.compile.tolerance_speed [hex] [grid]

That Python needs `pip install monoprop==0.9.2 numpy`. Without it, only this library is timed.
Errors are measured against this library with the target as its tolerance, where its own error is
about a quarter of the target. Every timed call has new points.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import wideqnn as wq
from benchmarks.helpers.families import grid_ansatz, hex_ansatz, network

POINTS = 16
CALLS = 100
# The circuit, the measured qubit, the angles' standard deviation, and the target RMS error.
WORKLOADS = {
    "hex": (lambda: hex_ansatz(10, "ZZ"), 62, 0.25, 0.002),
    "grid": (lambda: grid_ansatz(10, 12), 55, 0.3, 0.025),
}
TOLERANCES = (5.0, 4.0, 3.0, 2.0)  # times the target. The first that reaches it is timed.


def ours(gates, observable, batches, truth, target):
    """The tolerance, the measured error, the first call's time, and two later times for each point."""
    for share in TOLERANCES:
        began = time.process_time()
        net = network(*gates, observable, tolerance=share * target)
        values = net.value_and_jacobian(batches[0])[0][:, 0]
        first = time.process_time() - began
        error = np.sqrt(np.mean((values - truth) ** 2))
        if error <= target:
            break
    each = []
    # The first half meets most of the regions whose tapes are not yet cut.
    for half in np.split(batches[1:], 2):
        began = time.process_time()
        for theta in half:
            net.value_and_jacobian(theta)
        each.append((time.process_time() - began) / (CALLS * POINTS))
    return share * target, error, first, *each


def theirs(*problem):
    if not (python := os.environ.get("MONOPROP_PYTHON")):
        return {}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "problem")
        file.write_bytes(pickle.dumps(problem))
        subprocess.run([python, "-m", "benchmarks.compile.tolerance_peer", file], check=True)
        return pickle.loads(file.read_bytes())


def main(names):
    wq.set_threads(1)
    for name in names:
        make, qubit, spread, target = WORKLOADS[name]
        gates = make()
        batches = np.random.default_rng(0).normal(0, spread, (1 + 2 * CALLS, POINTS, gates.weights))
        truth = network(*gates, f"Z{qubit}", tolerance=target)(batches[0])[:, 0]
        tolerance, error, first, early, each = ours(gates, f"Z{qubit}", batches, truth, target)
        print(
            f"{name}: wideqnn at tolerance {tolerance:g}: error {error:.4f}, first call "
            f"{first:.2f} s, then {1e3 * early:.3f} ms a point for {CALLS} calls, "
            f"and {1e3 * each:.3f} ms for as many more",
            flush=True,
        )
        problem = (gates.qubits, gates.gates, qubit, spread, batches[0], truth, target)
        for way, (error, first, seconds) in theirs(*problem).items():
            print(
                f"{name}: monoprop with {way}: error {error:.4f}, built in {first:.2f} s, then "
                f"{1e3 * seconds:.1f} ms a point, {seconds / each:.0f} times as long",
                flush=True,
            )


if __name__ == "__main__":
    main(sys.argv[1:] or WORKLOADS)
