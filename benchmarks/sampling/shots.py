"""Our Qiskit sampler beside Aer's on 30 seeded circuits, and samples of shallow lattices.

Run with `python -m benchmarks.sampling.shots [first seed]`. It prints CPU time on one thread, the
best of warm calls of 1,024 shots. Aer runs each noisy shot of over 10 qubits alone, so where it would
take more than two seconds, it is timed on 2 and 6 shots and extrapolated. `--full` turns that off.
"""

import sys
import time

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import library
from qiskit.circuit.random import random_circuit
from qiskit_aer import noise
from qiskit_aer.primitives import SamplerV2

import wideqnn as wq
from benchmarks.helpers.timing import least_seconds, seconds_of
from wideqnn.qiskit import Sampler

SHOTS = 1024
LONGEST = 2.0


def su2(qubits, rng):
    return library.efficient_su2(qubits, reps=3, entanglement="circular")


def classifier(qubits, rng):
    encoding = library.zz_feature_map(qubits, reps=1, entanglement="linear")
    return encoding.compose(library.real_amplitudes(qubits, reps=2))


def qaoa(qubits, rng):
    circuit = QuantumCircuit(qubits)
    circuit.h(range(qubits))
    edges = [rng.permutation(qubits)[:2].tolist() for _ in range(3 * qubits // 2)]
    for gamma, beta in rng.uniform(0, 3, (2, 2)):
        for edge in edges:
            circuit.rzz(gamma, *edge)
        circuit.rx(beta, range(qubits))
    return circuit


def unstructured(qubits, rng):
    return random_circuit(qubits, 6, max_operands=min(qubits, 3), seed=int(rng.integers(10**9)))


def volume(qubits, rng):
    return library.quantum_volume(qubits, 4, seed=int(rng.integers(10**9)))


def feedback(qubits, rng):
    circuit = QuantumCircuit(qubits, 1)
    for _ in range(3):
        circuit.compose(
            library.real_amplitudes(qubits, reps=1).assign_parameters(
                rng.uniform(0, 3, 2 * qubits)
            ),
            inplace=True,
        )
        measured, target = rng.permutation(qubits)[:2].tolist()
        circuit.measure(measured, 0)
        with circuit.if_test((0, 1)):
            circuit.ry(0.7, target)
    return circuit


def noise_model(kind):
    model = noise.NoiseModel()
    if kind == "depolarizing":
        one, two = noise.depolarizing_error(1e-3, 1), noise.depolarizing_error(1e-2, 2)
    else:
        one = noise.thermal_relaxation_error(100, 130, 0.05)
        idle = noise.thermal_relaxation_error(100, 130, 0.4)
        two = noise.depolarizing_error(5e-3, 2).compose(idle.expand(idle))
    model.add_all_qubit_quantum_error(one, ["sx", "x"])
    model.add_all_qubit_quantum_error(two, "cx")
    model.add_all_qubit_readout_error([[0.99, 0.01], [0.03, 0.97]])
    return model


def case(seed):
    """Seeds 0 to 14 and 15 to 29 each go from 2 to 20 qubits, without noise and with it."""
    rng = np.random.default_rng(seed)
    qubits = round(2 + 18 * (seed % 15) / 14)
    families = [su2, classifier, qaoa, unstructured, volume, feedback]
    family = families[rng.integers(len(families))]
    kind = rng.choice(["depolarizing", "relaxation"]) if seed % 30 >= 15 else None
    circuit = family(qubits, rng)
    circuit.measure_all()
    basis = ["rz", "sx", "x", "cx"] if kind else ["u", "ry", "rz", "rx", "rzz", "cx", "h", "p"]
    circuit = transpile(circuit, basis_gates=[*basis, "if_else"], optimization_level=1)
    pub = (circuit, rng.uniform(0, 3, circuit.num_parameters))
    name = f"{family.__name__}, {qubits} qubits, {circuit.size()} gates, {kind or 'no'} noise"
    return name, pub, kind and noise_model(kind)


def seconds(sampler, pub, shots=SHOTS):
    def call():
        sampler.run([pub], shots=shots).result()

    first = seconds_of(call, clock=time.process_time)
    if first > LONGEST / 4:
        return first
    return least_seconds(call, calls=2, seconds=0.05, clock=time.process_time)


def beside_aer(seed, is_full):
    name, pub, model = case(seed)
    options = {"max_parallel_threads": 1, "noise_model": model}
    aer = SamplerV2(options={"backend_options": options})
    sampler = Sampler(noise=model)
    sampler.run([pub], shots=1).result()
    ours = seconds(sampler, pub)
    theirs = 0.0
    if not is_full and pub[0].num_qubits > 10 and (model or "if_else" in pub[0].count_ops()):
        few, more = (seconds(aer, pub, shots) for shots in (2, 6))
        theirs = few + (more - few) * (SHOTS - 2) / 4
    is_extrapolated = theirs > LONGEST
    theirs = theirs if is_extrapolated else seconds(aer, pub)
    print(
        f"{seed:3} {name}: ours {ours * 1e3:,.2f} ms, Aer {'about ' * is_extrapolated}"
        f"{theirs * 1e3:,.1f} ms; {theirs / ours:,.1f} times as fast",
        flush=True,
    )
    return theirs / ours


def lattice(name, circuit, samples=1000):
    """The time with planning, and the largest error of ⟨Z⟩ and of near ⟨ZZ⟩ in standard errors."""
    qubits = circuit.num_qubits
    side = round(qubits**0.5)
    pairs = [(q, (q + step) % qubits) for q in range(qubits) for step in (1, side, side + 1)]
    words = [f"Z{q}" for q in range(qubits)] + [f"Z{a} Z{b}" for a, b in pairs]
    net = wq.Network(circuit, words)
    theta, X = net.init(0), [[0.3]]
    began = time.process_time()
    signs = 1 - 2.0 * net.sample(theta, X, samples, seed=0)[0]
    taken = time.process_time() - began
    found = np.hstack([signs, signs[:, pairs].prod(axis=2)]).mean(axis=0)
    exact = net(theta, X)[0]
    scores = (found - exact) / np.sqrt((1 - exact**2) / samples)
    print(
        f"{name}: {samples:,} samples in {taken:.3f} s. Its {len(words)} correlators are off by "
        f"{np.sqrt(np.mean(scores**2)):.2f} standard errors in the mean square, and "
        f"{np.abs(scores).max():.1f} at most.",
        flush=True,
    )


def main(first, is_full):
    wq.set_threads(1)
    wq.Network(wq.circuits.brickwork(50, 2, 0)).sample(np.ones(100), None, 10)  # loads the code
    lattice("lattice(10, 10, 4)", wq.circuits.lattice(10, 10, 4))
    noisy = wq.circuits.lattice(10, 10, 4).with_noise(depolarize=0.002, amplitude_damp=0.002)
    lattice("The same with noise", noisy)
    lattice("lattice(9, 9, 5)", wq.circuits.lattice(9, 9, 5))
    ratios = np.array([beside_aer(seed, is_full) for seed in range(first, first + 30)])
    print(f"Least {ratios.min():.1f}, median {np.median(ratios):.1f}, most {ratios.max():,.0f}")


if __name__ == "__main__":
    numbers = [int(word) for word in sys.argv[1:] if word != "--full"]
    main(numbers[0] if numbers else 0, "--full" in sys.argv)
