"""The tensor engine on a GPU beside the CPU: the time for a value and gradient, and their agreement."""

import numpy as np

import wideqnn as wq
from benchmarks.helpers.families import grid_ansatz, hex_ansatz, network, qaoa
from benchmarks.helpers.timing import result_and_seconds

TREES = wq.Strategy(engine="tensor")


def noisy_encoder():
    """Prepared states, inputs, a mixed angle, noise and a projector, on 24 qubits."""
    circuit = wq.Circuit(24, inputs=4, weights=96)
    for first in range(0, 24, 2):
        circuit.prepare_state(circuit.inputs, [first, first + 1], normalize=True)
    for layer in range(4):
        angles = circuit.weights[24 * layer : 24 * (layer + 1)]
        circuit.ry(angles * circuit.inputs[layer] if layer == 1 else angles, range(24))
        circuit.cx(range(layer % 2, 23, 2), range(layer % 2 + 1, 24, 2))
    noisy = circuit.with_noise(depolarize=0.01, amplitude_damp=0.02)
    return wq.Network(noisy, [{"X11 Z12": 0.5}, wq.Projector("01", [3, 4])], strategy=TREES)


def cases():
    """Each is a name, a network and a number of points."""
    yield "noise and prepared states", noisy_encoder(), 64
    for layers, points in ((6, 16), (6, 1024), (7, 16), (8, 1)):
        yield f"hex_ansatz({layers})", network(*hex_ansatz(layers), {"Z62": 1.0}), points
    small = wq.Budget(memory=3e7)
    yield "hex_ansatz(7) in 30 MB", network(*hex_ansatz(7), {"Z62": 1.0}, budget=small), 2
    yield "grid_ansatz(10, 10)", network(*grid_ansatz(10, 10), {"Z55": 1.0}), 8
    gates, (first, second) = qaoa(100, 4)
    yield "qaoa(100, 4)", network(*gates, {f"Z{first} Z{second}": 1.0}), 1024


def seconds_a_point(model, theta, X):
    """The first call plans, and on the GPU it is checked against the CPU."""
    model.value_and_jacobian(theta, X)
    results, seconds = result_and_seconds(model.value_and_jacobian, theta, X)
    return seconds / len(theta), results


def compare_trees():
    print(
        f"\n| Circuit | Points | GPU's plan | CPU, {wq.get_threads()} threads | GPU | Planned | Gap |"
    )
    print("|---|---|---|---|---|---|---|")
    worst = 0.0
    for name, net, points in cases():
        rng = np.random.default_rng(0)
        theta = rng.uniform(0, 2 * np.pi, (points, net.num_weights))
        X = rng.normal(size=(1, net.num_inputs))
        on_gpu = net.on("cuda")
        cpu_seconds, expected = seconds_a_point(net, theta, X)
        gpu_seconds, found = seconds_a_point(on_gpu, theta, X)
        gap = np.max([np.abs(a - b).max() for a, b in zip(found, expected, strict=True)])
        worst = np.maximum(worst, gap)
        plan = on_gpu.plan()
        times = " | ".join(f"{1e3 * s:.3g} ms" for s in (cpu_seconds, gpu_seconds, plan.seconds))
        method = f"{plan.engine}, {plan.parts[0].order}"
        print(f"| {name} | {points} | {method} | {times} | {gap:.0e} |", flush=True)
    return worst < 1e-10
