"""The Qiskit sampler, against exact distributions from Qiskit and Aer.

`python -m tests.interop.test_qiskit_sampler circuits 0 1000` tries a range of seeds. The other
families are `models`, with random noise models, and `devices`, with IBM's fake backends.
"""

import re
import sys
import warnings
from collections import Counter

import numpy as np
import pytest
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister, transpile
from qiskit.circuit import Parameter
from qiskit.circuit.classical import expr
from qiskit.circuit.library import real_amplitudes
from qiskit.primitives import StatevectorSampler
from qiskit.quantum_info import Statevector
from qiskit.transpiler import CouplingMap, TranspilerError
from qiskit_aer import noise
from qiskit_ibm_runtime.fake_provider import FakeLimaV2
from scipy.stats import kstest

import wideqnn as wq
from tests.helpers import random_noise, random_qiskit
from tests.helpers.distributions import p_value
from wideqnn.qiskit import Sampler


def numbers(array):
    """Each shot of a BitArray of up to 16 bits as a number."""
    return array.array.astype(int) @ 256 ** np.arange(array.array.shape[-1])[::-1]


def data_of(pub, **options):
    return Sampler(seed=0, **options).run([pub]).result()[0].data


def circuit_case(seed):
    """A pub, no noise, and the chances of the register "c" and then of the register "meas"."""
    draw = random_qiskit.Draw(seed, is_bound=seed % 4 == 0)
    style = draw.pick(["plain", "transpiled", "dynamic", "dynamic", "open"])
    kinds = ["gate"] * 5 + ["idle"]
    kinds += ["measure", "if", "if", "switch", "for", "reset"] * (style == "dynamic")
    kinds += ["channel", "reset", "initialize"] * (style == "open")
    width = int(draw.rng.integers(3, 8))
    circuit, steps, _ = random_qiskit.random_circuit(draw, width, kinds)
    values = {parameter: draw.rng.uniform(-1, 1) for parameter in circuit.parameters}
    branches = random_qiskit.run(steps, [(Statevector.from_int(0, 2**width), 0)], values)
    qubits = draw.rng.permutation(width)[: draw.rng.integers(1, width + 1)].tolist()
    if style == "transpiled":  # The transpiler may approximate a gate, so its output is the source.
        circuit = transpile(
            circuit,
            basis_gates=["rz", "sx", "x", "cz"],
            coupling_map=CouplingMap.from_line(width + 1),
            optimization_level=1,
            seed_transpiler=seed,
        )
        values = {parameter: values[parameter] for parameter in circuit.parameters}
        qubits = [circuit.layout.final_index_layout()[qubit] for qubit in qubits]
        branches = [(Statevector(circuit.assign_parameters(values)), 0)]
    circuit.add_register(register := ClassicalRegister(len(qubits), "meas"))
    circuit.measure(qubits, register)
    chances = np.zeros((2 ** len(qubits), 8))
    for state, bits in branches:
        chances[:, bits] += state.probabilities(qubits)
    return (circuit, [values[parameter] for parameter in circuit.parameters]), None, chances.ravel()


def noisy_case(seed, family):
    rng = np.random.default_rng(seed)
    if family == "devices":
        names = random_noise.BACKENDS
        backend, given, model = random_noise.device(names[seed // 10 % len(names)])
        qubits, gates = random_noise.path_on(backend, rng), ()
    else:
        backend, qubits = None, [0, 1, 2]
        model, gates = random_noise.random_model(rng)
        given = model
    circuit = random_noise.random_circuit(rng, qubits, backend, int(rng.integers(4)), gates)
    for _ in range(rng.integers(1, 5)):  # A qubit may be measured twice, and a bit written twice.
        circuit.measure(int(rng.choice(qubits)), int(rng.integers(3)))
    states = random_noise.Oracle(model, qubits, backend).branches(circuit)
    chances = [np.trace(states[bits]).real if bits in states else 0.0 for bits in range(8)]
    return circuit, given, np.array(chances)


def outcome(family, seed, shots):
    """A p-value, or why there is none."""
    with warnings.catch_warnings(action="ignore"):
        try:
            case = circuit_case(seed) if family == "circuits" else noisy_case(seed, family)
        except (TranspilerError, noise.noiseerror.NoiseError):
            return "Qiskit cannot run it"
        pub, given, chances = case
        try:
            data = Sampler(seed=seed, noise=given).run([pub], shots=shots).result()[0].data
        except wq.InputError as error:
            return str(error)
    return p_value(numbers(data.c) + (8 * numbers(data.meas) if "meas" in data else 0), chances)


@pytest.mark.parametrize(("family", "seeds"), [("circuits", 10), ("models", 4)])
def test_random_circuits_follow_their_distribution(family, seeds):
    assert min(outcome(family, seed, 4000) for seed in range(seeds)) > 1e-4


def test_registers_shapes_and_metadata_are_those_of_the_reference():
    """Angles of 0 and π make the outcomes certain."""
    angles = [Parameter(name) for name in "ba"]
    wide, narrow = ClassicalRegister(11, "wide"), ClassicalRegister(2, "narrow")
    circuit = QuantumCircuit(QuantumRegister(4), wide, narrow, metadata={"run": 7})
    circuit.add_register(ClassicalRegister(name="alias", bits=[narrow[1], wide[9]]))
    circuit.rx(angles[0], 0)
    circuit.ry(angles[1], 1)
    circuit.x(3)
    circuit.cx(0, 2)
    circuit.measure([0, 1, 2, 3], [wide[9], narrow[1], wide[0], wide[3]])
    values = np.pi * np.random.default_rng(0).integers(2, size=(2, 3, 2))
    pubs = [(circuit, values), (circuit, values[0, 0], 7), (circuit, values[1, 1], 7)]
    pubs.append((circuit, np.empty((0, 2))))
    ours, theirs = (each.run(pubs, shots=5).result() for each in (Sampler(), StatevectorSampler()))
    assert ours.metadata == theirs.metadata
    for found, expected in zip(ours, theirs, strict=True):
        assert (found.metadata, found.data.shape) == (expected.metadata, expected.data.shape)
        assert list(found.data.items()) == list(expected.data.items())


def test_a_seed_repeats_a_call_whatever_ran_before_and_rows_are_independent():
    def circuit(angle):
        made = QuantumCircuit(3)
        made.h(range(2))
        made.rx(angle, 2)
        made.measure_all()
        return made

    first = data_of(circuit(np.pi)).meas
    data_of(circuit(0.3))
    assert data_of(circuit(np.pi)).meas == first
    twice = Sampler(seed=0).run([circuit(0.0)] * 2).result()
    assert twice[0].data.meas != twice[1].data.meas
    for seed in (None, np.random.default_rng(0)):
        sampler = Sampler(seed=seed)
        one, two = (sampler.run([circuit(0.0)]).result()[0].data.meas for _ in range(2))
        assert one != two


def test_a_circuit_that_was_changed_in_place_is_read_again():
    circuit = QuantumCircuit(2, 2)
    circuit.measure([0, 1], [0, 1])
    assert data_of(circuit).c.get_counts() == {"00": 1024}
    circuit.x(1)
    circuit.measure(1, 0)
    assert data_of(circuit).c.get_counts() == {"01": 1024}
    circuit.store(circuit.clbits[1], expr.lift(circuit.clbits[0]))
    assert data_of(circuit).c.get_counts() == {"11": 1024}


def test_a_state_is_teleported_through_sixty_measurements():
    circuit = QuantumCircuit(3, 3)
    circuit.ry(1.0, 0)
    for hop in range(30):
        source, middle, target = np.roll([0, 1, 2], hop).tolist()
        circuit.reset([middle, target])
        circuit.h(middle)
        circuit.cx([middle, source], [target, middle])
        circuit.h(source)
        circuit.measure([source, middle], [0, 1])
        with circuit.if_test((1, 1)):
            circuit.x(target)
        with circuit.if_test((0, 1)):
            circuit.z(target)
    circuit.ry(-1.0, target)
    circuit.measure(target, 2)
    assert set(data_of(circuit).c.get_counts()) == {"000", "001", "010", "011"}


def test_a_circuit_with_a_layout_gets_the_noise_of_its_own_qubits():
    backend = FakeLimaV2()
    circuit = real_amplitudes(2, reps=1).assign_parameters([0.3, 1.1, 0.4, 2.0])
    circuit.measure_all()
    circuit = transpile(circuit, backend, initial_layout=[4, 3], seed_transpiler=0)
    oracle = random_noise.Oracle(noise.NoiseModel.from_backend(backend), [3, 4], backend)
    unfenced = circuit.copy_empty_like()
    unfenced.data = [item for item in circuit.data if item.name != "barrier"]
    states = oracle.branches(unfenced)
    found = numbers(data_of((circuit, None, 100_000), noise=backend).meas)
    assert p_value(found, [np.trace(states[bits]).real for bits in range(4)]) > 1e-4


def test_a_wide_clifford_circuit_is_refused_with_the_tools_for_it():
    rng = np.random.default_rng(0)
    circuit = QuantumCircuit(100)
    for _ in range(8):
        circuit.rx(np.pi / 2, range(100))
        circuit.cz(*rng.permutation(100).reshape(2, 50).tolist())
    circuit.measure_all()
    with pytest.raises(wq.TooCostlyError, match=r"Clifford.*Stim or Aer"):
        data_of(circuit)


def test_bad_input_is_named():
    with pytest.warns(UserWarning, match="no classical registers"):
        assert len(data_of(QuantumCircuit(1))) == 0
    circuit = QuantumCircuit(1, 1)
    circuit.rx(Parameter("a"), 0)
    circuit.measure(0, 0)
    with pytest.raises(wq.InputError, match="parameter_values"):
        data_of((circuit, [np.nan]))
    with pytest.raises(wq.TooCostlyError, match="fewer shots"):
        data_of((circuit, [0.0], 10**14))
    with circuit.while_loop((0, 1)):
        circuit.measure(0, 0)
    with pytest.raises(wq.UnsupportedError, match="while_loop"):
        data_of((circuit, [0.0]))


def main(family, first, stop):
    outcomes = {seed: outcome(family, seed, 20_000) for seed in range(first, stop)}
    values = {seed: value for seed, value in outcomes.items() if not isinstance(value, str)}
    causes = (re.sub("[0-9]+", "#", outcomes[seed])[:130] for seed in outcomes.keys() - values)
    for cause, count in Counter(causes).most_common():
        print(f"{count:5}  {cause}")
    failures = [seed for seed, value in values.items() if value < 0.01 / len(values)]
    uniformity = kstest([value for value in values.values() if value < 1], "uniform").pvalue
    print(f"{len(values):5}  sampled, of which these failed: {failures}")
    print(f"The p-values are uniform with p = {uniformity:.2g}.")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
