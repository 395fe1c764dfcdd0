"""The planner's choice against every one forced by hand, on 30 varied circuits and one core."""

import math
import time

import networkx
import numpy as np
from qiskit.circuit import library
from qiskit.quantum_info import SparsePauliOp
from qiskit.transpiler import CouplingMap

import wideqnn as wq
from benchmarks.helpers.timing import least_seconds
from benchmarks.helpers.workloads import chain, grid
from benchmarks.workloads.ours import efficient_su2, layered, strongly_entangling

ROWS = 16
MANY_SECONDS = 0.005  # The estimate is for one row among many, so it is checked on this much work.
LONGEST = 3.0  # seconds; a forced plan that estimates more is not run
FORCED = [
    wq.Strategy(engine=engine, order=order, tile_size=size)
    for engine, order in (("pauli", "worldline"), ("pauli", "gate"), ("dense", None))
    for size in (1, 4, 16, 10**6)
]


def qaoa(qubits, reps):
    edges = networkx.random_regular_graph(3, qubits, seed=0).edges
    cost = SparsePauliOp.from_sparse_list([("ZZ", edge, 1.0) for edge in edges], qubits)
    observable = {f"Z{a} Z{b}": 1.0 for a, b in edges}
    return wq.from_qiskit(library.qaoa_ansatz(cost, reps=reps)).circuit, observable


def qiskit(circuit):
    return wq.from_qiskit(circuit).circuit


def circuits():
    entangling = {
        size: strongly_entangling(*size)().circuit
        for size in [(2, 8), (4, 3), (4, 12), (6, 4), (8, 2), (10, 5), (14, 1), (16, 3)]
    }
    yield from (
        (f"strongly entangling {size}", circuit, None) for size, circuit in entangling.items()
    )
    for size in [(500, 2), (200, 6), (60, 10), (12, 12), (20, 12)]:
        yield f"chain {size}", layered(size[0], chain(*size)), None
    for size in [(4, 4, 8), (10, 10, 5), (8, 8, 6)]:
        yield f"grid {size}", layered(size[0] * size[1], grid(*size)), None
    yield "heavy hex", wq.circuits.on_graph(CouplingMap.from_heavy_hex(7), 8, 5), None
    yield (
        "random graph",
        wq.circuits.on_graph(networkx.random_regular_graph(3, 100, seed=0), 6, 5),
        None,
    )
    yield "abedi", wq.circuits.abedi(64, 4), None
    yield "su2 ladder", efficient_su2(50, "linear", zz=False)().circuit, None
    yield "su2 full", efficient_su2(12, "full", zz=True)().circuit, None
    yield "su2 circular", qiskit(library.efficient_su2(14, reps=2, entanglement="circular")), None
    yield (
        "zz map, all pairs",
        qiskit(library.zz_feature_map(10).compose(library.real_amplitudes(10))),
        None,
    )
    yield (
        "excitations",
        qiskit(library.z_feature_map(8, reps=1).compose(library.excitation_preserving(8, reps=1))),
        None,
    )
    yield "qaoa, 12 qubits", *qaoa(12, 4)
    yield "qaoa, 60 qubits", *qaoa(60, 1)
    yield "global projector", wq.circuits.brickwork(16, 4, 3), wq.Projector("0" * 16)
    yield "noisy", entangling[6, 4].with_noise(depolarize=0.01, after=2), None
    yield "damped chain", layered(40, chain(40, 6)).with_noise(amplitude_damp=0.02), None
    yield "two-design", qiskit(library.pauli_two_design(24, reps=5, seed=0)), None


def seconds(network, rows=ROWS):
    """For the values and Jacobian; infinite if the plan is refused or hopeless."""
    try:
        if network.plan().seconds * ROWS > LONGEST:
            return np.inf
    except wq.TooCostlyError:
        return np.inf
    rng = np.random.default_rng(0)
    theta, X = rng.normal(size=network.num_weights), rng.normal(size=(rows, network.num_inputs))
    return least_seconds(network.value_and_jacobian, theta, X, calls=2, seconds=0.05)


def irregular():
    print("\nFirst Jacobian of 4 layers on a random 3-regular graph:")
    for qubits in (1000, 10_000, 100_000):
        circuit = wq.circuits.on_graph(networkx.random_regular_graph(3, qubits, seed=0), 4, 8)
        began = time.perf_counter()
        network = wq.Network(circuit)
        network.jacobian(network.init(0), np.ones((ROWS, 8)))
        print(f"{qubits:,} qubits: {time.perf_counter() - began:.2f} s")


if __name__ == "__main__":
    wq.set_threads(1)
    print(
        "| circuit | choice | planning | time | over the estimate | best forced | ratio |\n"
        + "|---" * 7
        + "|"
    )
    for name, circuit, observable in circuits():
        began = time.perf_counter()
        network = wq.Network(circuit, observable)
        plan, planning, chosen = network.plan(), time.perf_counter() - began, seconds(network)
        many = ROWS * math.ceil(MANY_SECONDS / plan.seconds / ROWS)
        budget = wq.Budget(memory=2e9)
        forced = {
            s: seconds(wq.Network(circuit, observable, strategy=s, budget=budget)) for s in FORCED
        }
        best = min(forced, key=forced.get)
        print(
            f"| {name} | {plan.engine}, {plan.parts[0].order}, {plan.parts[0].terms} terms | "
            f"{planning:.2f} s "
            f"| {chosen * 1e3:.3g} ms | {seconds(network, many) / (many * plan.seconds):.2f} "
            f"| {best.engine}, {best.order}, {best.tile_size} | {chosen / forced[best]:.2f} |",
            flush=True,
        )
    irregular()
