"""Models through `wq.accelerate`, against the same models as they were.

Run `python -m benchmarks.accelerate.stand_ins [pennylane] [qiskit]`, pinned to one core. Times are
CPU times of warm calls.
"""

import sys
import time
from functools import partial

import numpy as np
import pennylane as qml
import torch
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit_aer.primitives import EstimatorV2
from qiskit_machine_learning.kernels import FidelityQuantumKernel
from qiskit_machine_learning.neural_networks import EstimatorQNN, SamplerQNN

import wideqnn as wq
from benchmarks.helpers.timing import least_seconds


def timed(call):
    """The result, the first call's time, and the least time of a call."""
    began = time.process_time()
    result = call()
    first = time.process_time() - began
    if first > 3:  # What warming saves is small beside this.
        return result, first, first
    return result, first, least_seconds(call, calls=2, seconds=0.5, clock=time.process_time)


def report(name, ours, peers):
    ours()
    found, _, seconds = timed(ours)
    ratios = []
    for peer, call in peers.items():
        expected, _, peer_seconds = timed(call)
        np.testing.assert_allclose(found, expected, atol=1e-5)
        ratios.append(f"{peer_seconds / seconds:,.0f} times as fast as {peer}")
    print(f"{name}: {1e3 * seconds:.3f} ms; {', '.join(ratios)}", flush=True)


def torch_layer(device, qubits, layers, style, outputs):
    @qml.qnode(qml.device(device, wires=qubits))
    def circuit(inputs, w):
        qml.AngleEmbedding(inputs, range(qubits))
        if style == "templates":
            qml.StronglyEntanglingLayers(w, range(qubits))
        for layer in range(layers) if style == "gate by gate" else ():
            for qubit in range(qubits):
                qml.Rot(w[layer, qubit, 0], w[layer, qubit, 1], w[layer, qubit, 2], qubit)
            for qubit in range(qubits):
                qml.CNOT([qubit, (qubit + layer + 1) % qubits])
        results = [qml.expval(qml.Z(qubit)) for qubit in range(outputs)]
        return results if outputs > 1 else results[0]

    torch.manual_seed(0)
    return qml.qnn.TorchLayer(circuit, {"w": (layers, qubits, 3)})


def layer_gradient(layer, X):
    return torch.autograd.grad(((layer(X) - 0.5) ** 2).mean(), layer.w)[0]


def pennylane_layers():
    for qubits, layers, rows in ((4, 3, 32), (10, 5, 64)):
        X = torch.randn(rows, qubits)
        for style, outputs in (("templates", 1), ("gate by gate", 1), ("templates", qubits)):
            make = partial(torch_layer, qubits=qubits, layers=layers, style=style, outputs=outputs)
            peers = {
                device: partial(layer_gradient, make(device), X)
                for device in ("default.qubit", "lightning.qubit")
            }
            ours = partial(layer_gradient, wq.accelerate(make("default.qubit")), X)
            report(f"TorchLayer, SEL({qubits}, {layers}), {style}, {outputs} out", ours, peers)


def forward_and_backward(qnn, X, theta):
    return np.append(qnn.forward(X, theta), qnn.backward(X, theta)[1])


def qiskit_models():
    rng = np.random.default_rng(0)
    for qubits, rows in ((4, 32), (10, 16)):
        encoding = zz_feature_map(qubits, reps=1, entanglement="linear")
        ansatz = real_amplitudes(qubits, reps=3)
        X, theta = rng.normal(size=(rows, qubits)), rng.normal(size=ansatz.num_parameters)
        parts = {
            "circuit": encoding.compose(ansatz),
            "input_params": encoding.parameters,
            "weight_params": ansatz.parameters,
        }
        step = partial(forward_and_backward, X=X, theta=theta)
        qnn = EstimatorQNN(**parts)
        on_aer = EstimatorQNN(**parts, estimator=EstimatorV2(), default_precision=0)
        peers = {"the default": partial(step, qnn), "Aer": partial(step, on_aer)}
        report(f"EstimatorQNN, {qubits} qubits", partial(step, wq.accelerate(qnn)), peers)
        kernel = FidelityQuantumKernel(feature_map=encoding)
        peers = {"the default": partial(kernel.evaluate, X)}
        ours = partial(wq.accelerate(kernel).evaluate, X)
        report(f"FidelityQuantumKernel, {qubits} qubits", ours, peers)
        if qubits == 4:
            qnn = SamplerQNN(**parts, interpret=lambda key: key % 2, output_shape=2)
            peers = {"the default": partial(step, qnn)}
            report(f"SamplerQNN, {qubits} qubits", partial(step, wq.accelerate(qnn)), peers)


if __name__ == "__main__":
    wq.set_threads(1)
    torch.set_num_threads(1)
    for part in sys.argv[1:] or ("pennylane", "qiskit"):
        {"pennylane": pennylane_layers, "qiskit": qiskit_models}[part]()
