"""Averages from Pauli paths: their cost where nothing else works, and their errors where much does.

    python -m benchmarks.kernels.deep_averages [forecast] [gradients] [errors]

The times include finding that exact averages and values are out of reach. Run it twice after an
install, as the first run compiles.
"""

import argparse
import resource
import time
import warnings

import numpy as np

import wideqnn as wq
from benchmarks.helpers.families import hex_ansatz, network

SEEDS = 10


def report(name, start, detail):
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{name}: {time.perf_counter() - start:.1f} s, {gigabytes:.2f} GB at the peak; {detail}")


def forecast():
    X = np.random.default_rng(0).normal(scale=0.3, size=(400, 8))
    y = np.sin(2 * X[:, 0]) + X[:, 1] + 2 * X[:, 2] * X[:, 3]
    start = time.perf_counter()
    net = wq.Network(wq.circuits.lattice(32, 32, 12, 8)).normalized(X[:300])
    gaussian = wq.Forecast(net, X[:300], y[:300]).predict(X[300:])
    r2 = 1 - np.mean(np.square(gaussian.mean - y[300:])) / y[300:].var()
    detail = f"R² of the mean {r2:.3f}, kernel error {gaussian.kernel_error.mean():.2g}"
    report("Forecast of lattice(32, 32, 12, 8) on 300 rows", start, detail)


def gradients():
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=wq.SampledWarning):
        variances = network(*hex_ansatz(20), "Z62").gradient_variance()
    report("Gradient variances of hex_ansatz(20)", start, f"the largest is {variances.max():.3g}")


def errors():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8, 3)) * np.repeat([0.2, 1.5], 4)[:, None]
    networks = {
        "chain": wq.Network(wq.circuits.brickwork(8, 8, 3)),
        "lattice": wq.Network(wq.circuits.lattice(2, 4, 7, 3)),
        "projector": wq.Network(wq.circuits.brickwork(6, 6, 3), wq.Projector("0" * 6)),
        "small angles": wq.Network(wq.circuits.thesis(3, 6), init=wq.Normal(0, 0.4)),
        "noise": wq.Network(wq.circuits.brickwork(8, 6, 3)).with_noise(depolarize=0.02),
    }
    for name, net in networks.items():
        exact = net.kernels(X, method="exact")
        scores = []
        for seed in range(SEEDS):
            found = net.kernels(X, method="paths", seed=seed)
            scores.append((found.ntk - exact.ntk) / (found.ntk_stderr + 1e-12))
            scores.append((found.covariance - exact.covariance) / (found.covariance_stderr + 1e-12))
        sizes = np.abs(scores)
        print(
            f"{name}: {np.mean(sizes < 2):.1%} of entries within 2 standard errors, "
            f"and the worst is {sizes.max():.1f} off"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (gradients, forecast, errors)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    for name in parser.parse_args().parts:
        parts[name]()
