"""The time to import a long circuit, and the cost of a device's noise.

Run with `python -m benchmarks.interop.imports`. It prints CPU seconds, the best of several runs.
"""

import time

import numpy as np
import pennylane as qml
from qiskit import QuantumCircuit, qasm2, transpile
from qiskit.circuit.library import efficient_su2, zz_feature_map
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.transpiler import CouplingMap

import wideqnn as wq
from benchmarks.helpers.timing import least_seconds


def seconds(work, repeats=5):
    return least_seconds(work, calls=repeats, clock=time.process_time)


def openqasm():
    rng = np.random.default_rng(0)
    circuit = QuantumCircuit(100)
    for qubit in rng.integers(99, size=10_000).tolist():
        circuit.h(qubit)
        circuit.rz(rng.normal(), qubit)
        circuit.cx(qubit, qubit + 1)
        circuit.u(*rng.normal(size=3), qubit)
        circuit.rx(np.pi / 2, qubit + 1)
    text = qasm2.dumps(circuit)
    ours = seconds(lambda: wq.from_qasm(text))
    theirs = seconds(lambda: QuantumCircuit.from_qasm_str(text))
    print(f"50,000 gates of OpenQASM 2: {ours:.3f} s, Qiskit {theirs:.3f} s, {ours / theirs:.2f}x")


def frameworks():
    circuit = zz_feature_map(500, entanglement="linear").compose(efficient_su2(500))
    took = seconds(lambda: wq.from_qiskit(circuit, "x"), 2)
    print(f"{circuit.size():,} gates from Qiskit: {took:.2f} s")

    @qml.qnode(qml.device("default.qubit"))
    def node(x, w):
        qml.AngleEmbedding(x, range(500))
        qml.StronglyEntanglingLayers(w, range(500))
        return qml.expval(qml.Z(0))

    took = seconds(lambda: wq.from_pennylane(node, {"x": 500}, {"w": (5, 500, 3)}), 2)
    print(f"10,500 gates from PennyLane's templates: {took:.2f} s")

    @qml.qnode(qml.device("default.qubit"))
    def gate_by_gate(x, w):
        for layer in range(7):
            for wire in range(500):
                qml.RY(w[layer, wire, 0] + x[wire % 4], wire)
                qml.RZ(w[layer, wire, 1], wire)
            for wire in range(500):
                qml.CZ([wire, (wire + 1) % 500])
        return qml.expval(qml.Z(0))

    took = seconds(lambda: wq.from_pennylane(gate_by_gate, {"x": 4}, {"w": (7, 500, 2)}), 2)
    print(f"10,500 gates from PennyLane, one by one: {took:.2f} s")


def device_noise():
    # Heavy hexagons on 115 qubits, and a tail that makes them 127.
    edges = [*CouplingMap.from_heavy_hex(7), *((qubit, qubit + 1) for qubit in range(114, 126))]
    circuit = wq.circuits.on_graph(edges, layers=4, inputs=8)
    X = np.random.default_rng(0).uniform(size=(256, 8))

    def gradient_seconds(circuit):
        net = wq.Network(circuit)
        theta = net.init(seed=0)
        net.jacobian(theta, X)
        return seconds(lambda: net.jacobian(theta, X), 20)

    for basis in (["rx", "ry", "rz", "cz"], ["rz", "sx", "x", "cz"], ["rz", "sx", "x", "ecr"]):
        backend = GenericBackendV2(127, basis, coupling_map=[list(edge) for edge in edges], seed=0)
        native = transpile(
            circuit.to_qiskit(), backend, initial_layout=range(127), seed_transpiler=0
        )
        transpiled = wq.from_qiskit(native, "x").circuit
        for name, clean in (("as built", circuit), ("transpiled", transpiled)):
            ratio = gradient_seconds(clean.with_noise(model=backend)) / gradient_seconds(clean)
            print(f"127 qubits, 4 layers, {name}, on {' '.join(basis)}: noise costs {ratio:.1f}x")


if __name__ == "__main__":
    openqasm()
    frameworks()
    device_noise()
