"""W11: one term's value and gradient at 16 points, beside monoprop at equal measured error, on one core.

    python -m benchmarks.compile.tolerance_speed

Each of ten seeds has a new network. Its second call is timed, on new points, and so are twenty later ones.
No exact value is in reach, so errors are measured against this library at a quarter of the tolerance.
"""

import pickle
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import wideqnn as wq
from benchmarks.helpers.environments import python_for, use_one_core
from benchmarks.helpers.families import hex_ansatz, network
from benchmarks.helpers.timing import seconds_of

GATES = hex_ansatz(9, "ZZ")
QUBIT = 62
SPREAD = 0.27  # of the angles
TOLERANCE = 0.004
POINTS = 16
SEEDS = 10
LATER_CALLS = 20


def batches_of(seed):
    return np.random.default_rng(seed).normal(0, SPREAD, (2 + LATER_CALLS, POINTS, GATES.weights))


def net_at(tolerance):
    return network(*GATES, f"Z{QUBIT}", tolerance=tolerance)


def ours(seed):
    """The time of each call."""
    call = net_at(TOLERANCE).value_and_jacobian
    return [seconds_of(call, theta, clock=time.process_time) for theta in batches_of(seed)]


def theirs(*problem):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "problem")
        file.write_bytes(pickle.dumps(problem))
        command = [python_for("monoprop"), "-m", "benchmarks.compile.tolerance_peer", file]
        subprocess.run(command, check=True)
        return pickle.loads(file.read_bytes())


def main():
    use_one_core()
    wq.set_threads(1)
    theta = batches_of(0)[1]
    truth = net_at(TOLERANCE / 4)(theta)[:, 0]
    values = net_at(TOLERANCE).value_and_jacobian(theta)[0][:, 0]
    error = np.sqrt(np.mean((values - truth) ** 2))
    times = np.array([ours(seed) for seed in range(SEEDS)])
    peers = theirs(GATES.qubits, GATES.gates, QUBIT, SPREAD, theta, truth, error)
    for way, (peer_error, built, each) in peers.items():
        print(
            f"monoprop with {way}: error {peer_error:.5f}, built in {built:.2f} s, "
            f"{1e3 * POINTS * each:.0f} ms a call"
        )
    peer = POINTS * min(each for _, _, each in peers.values())
    print(f"wideqnn: error {error:.5f}, first call {1e3 * np.median(times[:, 0]):.0f} ms")
    figures = {
        "The second call, at worst": times[:, 1].max(),
        "The second call, median": np.median(times[:, 1]),
        "Later calls, mean": times[:, 2:].mean(),
        "Later calls, median": np.median(times[:, 2:]),
    }
    for name, seconds in figures.items():
        print(f"{name}: {1e3 * seconds:.3g} ms, {peer / seconds:.3g}×")


if __name__ == "__main__":
    main()
