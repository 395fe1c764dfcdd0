"""monoprop's side of tolerance_speed.py. It runs in an environment that has monoprop==0.9.2."""

import os
import pickle
import sys
import time

for name in ("monoprop_NUM_THREADS", "OMP_NUM_THREADS"):
    os.environ[name] = "1"
os.environ["monoprop_PARTITIONS"] = "off"  # noqa: SIM112
os.environ["monoprop_PARTITION_PINNING"] = "0"  # noqa: SIM112

import monoprop  # noqa: E402
import numpy as np  # noqa: E402

CUTS = 10.0 ** -np.arange(2, 9, 0.25)
LONGEST = 60.0  # seconds for one cut, after which no finer one is tried


def rotations(qubits, gates):
    """monoprop has no CZ, so each is moved to the start, where it leaves |0…0⟩ alone.

    On its way it gives a Y rotation on one of its qubits a Z on the other.
    """
    partners = [set() for _ in range(qubits)]
    moved = []
    for letters, wires, weight in reversed(gates):
        if letters == "CZ":
            partners[wires[0]] ^= {wires[1]}
            partners[wires[1]] ^= {wires[0]}
            continue
        added = sorted(partners[wires[0]]) if letters == "Y" else []
        pauli = monoprop.Pauli(letters + "Z" * len(added), (*wires, *added))
        moved.append(monoprop.ExpGate(monoprop.PauliOperator({pauli: -0.5}, qubits), index=weight))
    return moved[::-1]


def compare(qubits, gates, qubit, spread, theta, truth, target):
    """For each way to use it, the time a point at the coarsest cut that reaches the target."""
    moved = rotations(qubits, gates)
    observable = monoprop.PauliOperator({monoprop.Pauli("Z", (qubit,)): 1.0}, qubits)

    def build(angles, cut):
        propagator = monoprop.PauliPropagator(observable, [], cutoff=qubits, lower_atol=cut)
        propagator.build_graph(monoprop.Circuit(moved, qubits, angles.tolist()))
        return propagator.expectation_value_and_gradient_functional(1e-14)

    # Its graph follows the coefficients at given angles, so these have the typical size.
    typical = spread * np.random.default_rng(1).choice([-1.0, 1.0], theta.shape[1])
    results = {}
    for way in ("one graph", "a graph for each point"):
        for cut in CUTS:
            began = time.process_time()
            shared = build(typical, cut) if way == "one graph" else None
            built = time.process_time()
            values = [(shared or build(point, cut))(point.tolist())[0] for point in theta]
            ended = time.process_time()
            error = float(np.sqrt(np.mean((np.array(values) - truth) ** 2)))
            results[way] = (error, built - began, (ended - built) / len(theta))
            if error <= target or ended - began > LONGEST:
                break
    return results


if __name__ == "__main__":
    with open(sys.argv[1], "rb") as given:
        problem = pickle.load(given)
    with open(sys.argv[1], "wb") as answer:
        pickle.dump(compare(*problem), answer)
