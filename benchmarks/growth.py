"""How time and memory grow at ten times the width, rows, features, ensemble and experts, on one core."""

import os
import tracemalloc

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

import wideqnn as wq
from benchmarks.helpers.timing import timed

USUAL = {"qubits": 1000, "rows": 100, "features": 10, "members": 10}


def calls(qubits, rows, features, members):
    X = np.random.default_rng(0).uniform(-1, 1, (rows, features))
    circuit, y = wq.circuits.brickwork(qubits, 4, features), X[:, 0]
    net = wq.Network(circuit).normalized(X)
    theta = net.init(0, size=members)
    expert = wq.Network(wq.circuits.brickwork(4, 3, features))
    mixture = wq.Mixture(expert, 10 * members)
    return {
        "planning": lambda: wq.Network(circuit).plan(),
        "light cones": lambda: wq.Network(circuit).light_cones().degree,
        "gradient": lambda: net.loss_and_gradient(theta, X, y),
        "Jacobian": lambda: net.jacobian(theta, X),
        "exact kernels": lambda: net.kernels(X),
        "forecast": lambda: wq.Forecast(net, X, y).predict(X[:10]),
        "mixture": lambda: mixture.loss_and_gradient(mixture.init(0), X, y),
    }


def measure(call):
    seconds = timed(call, calls=3, seconds=0.2)[2]
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([seconds, peak])


if __name__ == "__main__":
    wq.set_threads(1)
    usual = {name: measure(call) for name, call in calls(**USUAL).items()}
    grown = [calls(**USUAL | {size: 10 * USUAL[size]}) for size in USUAL]
    print("| Work | Usual |", *(f"10× {size} |" for size in USUAL))
    print("|---" * (2 + len(USUAL)) + "|")
    for name, base in usual.items():
        cells = ("{:.1f}, {:.1f} |".format(*measure(own[name]) / base) for own in grown)
        print(f"| {name} | {base[0] * 1e3:.2g} ms, {base[1] / 1e6:.2g} MB |", *cells)
