"""Random circuits under a device's noise must each equal Aer's density matrix, or be refused.

`python -m tests.circuit.test_random_noise devices 0 680` tries a range of seeds, and counts the
refusals by their cause. With `devices`, ten seeds in a row share one of IBM's fake backends, and 680
seeds meet each of 68. With `models`, each seed has a random noise model.

Aer samples mid-circuit measurements. For exact numbers, it gives the channel of each stretch between
them, and `branches` follows every result. One test compares that with Aer's own shots.
"""

import pickle
import re
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.primitives import StatevectorSampler
from qiskit.quantum_info import pauli_basis
from qiskit.transpiler import TranspilerError
from qiskit_aer import AerSimulator, noise
from qiskit_machine_learning.neural_networks import SamplerQNN

import wideqnn as wq
from tests.helpers.random_noise import (
    BACKENDS,
    Oracle,
    device,
    path_on,
    random_circuit,
    random_model,
)

SEEDS_PER_BACKEND = 10
INVALID = "Qiskit cannot run it"


def stored(circuit):
    with tempfile.TemporaryDirectory() as folder:
        wq.save(circuit, Path(folder, "circuit.wqnn"))
        return wq.load(Path(folder, "circuit.wqnn"))


COPIES = (
    lambda circuit: circuit.copy(),
    lambda circuit: pickle.loads(pickle.dumps(circuit)),
    lambda circuit: wq.Circuit(circuit.num_qubits).compose(circuit),
    stored,
)


def state_case(rng, oracle, circuit, given):
    """Aer's values of products of Paulis, and a function that gives ours."""
    qubits = oracle.qubits
    readout = bool(rng.integers(2))
    paulis = pauli_basis(len(qubits))[1:]
    if circuit.count_ops().get("if_else"):  # each product then has a wide cone of its own
        paulis = paulis[rng.permutation(len(paulis))[:8]]
    state = sum(oracle.branches(circuit).values())
    expected = [oracle.value(state, pauli, readout) for pauli in paulis]
    for qubit in qubits if rng.integers(2) else ():  # the final readout, padded as by a schedule
        circuit.measure(qubit, 0)
        circuit.delay(16_000, qubit)
    observables = [
        " ".join(f"{letter}{q}" for q, letter in zip(qubits, pauli.to_label()[::-1], strict=True))
        for pauli in paulis
    ]
    copied = COPIES[rng.integers(len(COPIES))]

    def ours():
        imported = copied(wq.from_qiskit(circuit, observable=observables).circuit)
        noisy = imported.with_noise(model=given, readout=readout)
        return wq.Network(copied(noisy), observables)([])

    return expected, ours


def sampler_case(rng, oracle, circuit, given):
    """Aer's probabilities of the classical bits, and a function that gives ours."""
    for qubit in rng.permutation(3)[: rng.integers(1, 4)].tolist():
        circuit.measure(qubit, qubit)
    states = oracle.branches(circuit)
    expected = [np.trace(states[bits]).real if bits in states else 0.0 for bits in range(8)]
    qnn = SamplerQNN(circuit=circuit, sampler=StatevectorSampler())
    return expected, lambda: wq.from_qiskit(qnn).with_noise(model=given)([])


def case(family, seed):
    rng = np.random.default_rng(seed)
    measures = int(rng.choice([0, 0, 1, 2, 3]))
    if family == "devices":
        backend, simulator, model = device(BACKENDS[seed // SEEDS_PER_BACKEND % len(BACKENDS)])
        qubits = path_on(backend, rng)
        circuit = random_circuit(rng, qubits, backend, measures)
        # The model of a large backend takes seconds to build again.
        forms = [simulator, model, backend][: 2 + (backend.num_qubits < 30)]
        return state_case(rng, Oracle(model, qubits, backend), circuit, forms[seed % len(forms)])
    model, noisy = random_model(rng)
    circuit = random_circuit(rng, [0, 1, 2], None, measures, noisy)
    given = AerSimulator(noise_model=model) if seed % 2 else model
    kind = sampler_case if seed % 5 == 0 else state_case
    return kind(rng, Oracle(model, [0, 1, 2]), circuit, given)


def outcome(family, seed):
    """None for equal numbers, or else why there are none. A wrong number or a crash raises."""
    with warnings.catch_warnings(action="ignore"):
        try:
            expected, ours = case(family, seed)
        except (TranspilerError, noise.noiseerror.NoiseError):
            return INVALID
        try:
            values = ours().ravel()
        except wq.InputError as error:
            return str(error)
    # Aer drops the parts of an error whose probability is below 1e-10, and so loses some trace.
    np.testing.assert_allclose(values, expected, rtol=0, atol=1e-7)
    return None


@pytest.mark.parametrize("name", ["FakeCairoV2", "FakeFractionalBackend", "FakeLimaV2"])
def test_fake_backends(name):
    first = BACKENDS.index(name) * SEEDS_PER_BACKEND
    outcomes = [outcome("devices", seed) for seed in range(first, first + 4)]
    assert set(outcomes) <= {None, INVALID}
    assert outcomes.count(None) >= 3


def test_random_models():
    assert [outcome("models", seed) for seed in range(10)] == [None] * 10


def test_the_oracle_agrees_with_the_shots_of_aer():
    rng = np.random.default_rng(3)
    model = noise.NoiseModel()
    model.add_all_qubit_quantum_error(noise.amplitude_damping_error(0.4), ["measure", "x"])
    model.add_all_qubit_readout_error([[0.9, 0.1], [0.3, 0.7]])
    circuit = QuantumCircuit(3, 3)
    circuit.ry(rng.uniform(1, 2.5), range(3))
    circuit.measure(0, 0)
    with circuit.if_test((0, 1)):
        circuit.x(1)
    circuit.measure([1, 0], [1, 2])
    states = Oracle(model, [0, 1, 2]).branches(circuit)
    result = AerSimulator(noise_model=model).run(circuit, shots=10_000, seed_simulator=0).result()
    shares = [result.get_counts().get(f"{bits:03b}", 0) / 10_000 for bits in range(8)]
    assert shares == pytest.approx([np.trace(states[bits]).real for bits in range(8)], abs=0.02)


def main(family, first, stop):
    causes = Counter()
    examples = {}
    failures = []
    for seed in range(first, stop):
        try:
            text = outcome(family, seed)
        except Exception:
            failures.append(seed)
            print(f"FAILED, seed {seed}:\n{traceback.format_exc(limit=-4)}", flush=True)
            continue
        cause = "equal" if text is None else re.sub(r"[0-9]+|\[.*\]", "#", text)[:130]
        causes[cause] += 1
        examples.setdefault(cause, seed)
    for cause, count in causes.most_common():
        print(f"{count:5}  (such as seed {examples[cause]})  {cause}")
    print(f"{len(failures):5}  wrong or crashed: {failures}")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
