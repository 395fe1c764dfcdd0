"""Qiskit's estimator and gradient beside ours: W16, single calls, and VQE on 100 qubits.

Run with `python -m benchmarks.interop.primitives`. It prints CPU time, the best of warm calls.
"""

import time

import numpy as np
from qiskit import transpile
from qiskit.circuit.library import efficient_su2, real_amplitudes, zz_feature_map
from qiskit.circuit.random import random_circuit
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer import AerSimulator
from qiskit_aer.primitives import EstimatorV2
from qiskit_algorithms import VQE
from qiskit_algorithms.optimizers import L_BFGS_B
from qiskit_machine_learning.neural_networks import EstimatorQNN

import wideqnn as wq
from benchmarks.helpers.timing import least_seconds
from wideqnn.qiskit import Estimator, EstimatorGradient


def aer():
    return EstimatorV2(options={"backend_options": {"max_parallel_threads": 1}})


def seconds(work, *arguments):
    return least_seconds(work, *arguments, calls=2, seconds=0.5, clock=time.process_time)


def report(name, ours, **peers):
    times = ", ".join(f"{peer} {value * 1e3:,.2f} ms" for peer, value in peers.items())
    ratio = min(peers.values()) / ours
    print(f"{name}: ours {ours * 1e3:,.2f} ms, {times}; {ratio:,.1f} times as fast", flush=True)


def model(qubits):
    encoding = zz_feature_map(qubits, reps=1, entanglement="linear")
    return encoding, real_amplitudes(qubits, reps=3)


def network(qubits, rows):
    encoding, ansatz = model(qubits)
    rng = np.random.default_rng(0)
    X, theta = rng.normal(size=(rows, qubits)), rng.normal(size=ansatz.num_parameters)
    gradients = []

    def step(**options):
        qnn = EstimatorQNN(
            circuit=encoding.compose(ansatz),
            input_params=encoding.parameters,
            weight_params=ansatz.parameters,
            default_precision=0,
            **options,
        )
        return seconds(lambda: (qnn.forward(X, theta), gradients.append(qnn.backward(X, theta)[1])))

    peers = {"Qiskit": step(), "Aer": step(estimator=aer())}
    name = f"EstimatorQNN, {qubits} qubits, {rows} rows"
    report(name, step(estimator=Estimator(), gradient=EstimatorGradient()), **peers)
    report(f"{name}, by parameter shifts", step(estimator=Estimator()), **peers)
    assert np.abs(np.array(gradients) - gradients[0]).max() < 1e-9


def runs(name, make_pubs):
    """`make_pubs` gives the pubs of a call, and its own time is left out."""

    def time_of(estimator):
        times = []
        while len(times) < 3 or (sum(times) < 0.5 and len(times) < 100):
            pubs = make_pubs()
            began = time.process_time()
            estimator.run(pubs).result()
            times.append(time.process_time() - began)
        return min(times)

    report(name, time_of(Estimator()), Qiskit=time_of(StatevectorEstimator()), Aer=time_of(aer()))


def estimator_alone(qubits):
    encoding, ansatz = model(qubits)
    circuit, observable = encoding.compose(ansatz), SparsePauliOp("Z" * qubits)
    rng = np.random.default_rng(0)

    def values(*shape):
        return rng.normal(size=(*shape, circuit.num_parameters))

    def unseen():
        drawn = random_circuit(qubits, 10, max_operands=2, seed=int(rng.integers(1 << 30)))
        return transpile(drawn, AerSimulator(), optimization_level=0)  # Aer lacks some gates.

    runs(f"{qubits} qubits, 1,000 rows", lambda: [(circuit, observable, values(1000))])
    runs(f"{qubits} qubits, one row", lambda: [(circuit, observable, values())])
    runs(
        f"{qubits} qubits, bound anew", lambda: [(circuit.assign_parameters(values()), observable)]
    )
    runs(f"{qubits} qubits, a circuit never seen", lambda: [(unseen(), observable)])


def wide_vqe(qubits=100):
    """The critical Ising chain, whose ground energy has a closed form (Pfeuty, 1970)."""
    terms = [("ZZ", [k, k + 1], -1) for k in range(qubits - 1)]
    terms += [("X", [k], -1) for k in range(qubits)]
    ansatz = efficient_su2(qubits, ["ry"], entanglement="pairwise", reps=2)
    start = np.random.default_rng(0).normal(0.3, 0.05, ansatz.num_parameters)
    optimizer = L_BFGS_B(maxiter=200)
    vqe = VQE(Estimator(), ansatz, optimizer, gradient=EstimatorGradient(), initial_point=start)
    began = time.process_time()
    result = vqe.compute_minimum_eigenvalue(SparsePauliOp.from_sparse_list(terms, qubits))
    print(
        f"VQE, {qubits} qubits: energy {result.eigenvalue:.2f} against the exact "
        f"{1 - 1 / np.sin(np.pi / (4 * qubits + 2)):.2f}, after {result.cost_function_evals} "
        f"evaluations in {time.process_time() - began:.1f} s"
    )


if __name__ == "__main__":
    wq.set_threads(1)
    network(4, 32)
    network(10, 16)
    estimator_alone(4)
    estimator_alone(10)
    wide_vqe()
