"""Training by the thousand, and growth with the number of qubits and experts, on one core."""

import os
import time
import tracemalloc

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

import wideqnn as wq
from benchmarks.helpers.timing import least_seconds, seconds_of
from benchmarks.helpers.workloads import chain
from benchmarks.workloads.ours import layered


def peak_megabytes(call, *arguments):
    tracemalloc.start()
    call(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def training(rng):
    X, y = rng.uniform(-1, 1, (16, 8)), rng.uniform(-1, 1, 16)
    net = wq.Network(layered(256, chain(256, 4))).centered().normalized(X)
    theta, rate = net.init(0, size=1000), wq.Forecast(net, X, y).max_learning_rate / 4
    engine = 100 * np.median([seconds_of(net.loss_and_gradient, theta, X, y) for _ in range(20)])
    whole = seconds_of(wq.train, net, X, y, theta, wq.GradientDescent(rate, 100))
    print(
        f"1,000 networks of chain(256, 4), 100 steps on 16 points: {whole:.1f} s; the loop adds "
        f"{whole / engine - 1:.0%}"
    )


def experts(rng):
    X, y = rng.uniform(-1, 1, (128, 5)), rng.uniform(-1, 1, 128)
    for count in (1000, 10_000, 100_000):
        mixture = wq.Mixture(wq.Network(wq.circuits.thesis(5), wq.Projector("00000")), count)
        call = (mixture.loss_and_gradient, mixture.init(0), X, y)
        seconds = least_seconds(*call, calls=4)
        print(
            f"{count:,} experts: {seconds / count * 1e6:.2f} µs and "
            f"{peak_megabytes(*call) / count * 1e3:.1f} kB each"
        )


def qubits(rng):
    X, y = rng.uniform(-1, 1, (16, 8)), rng.uniform(-1, 1, 16)
    for count in (10_000, 100_000, 1_000_000):
        began = time.perf_counter()
        net = wq.Network(wq.circuits.brickwork(count, 4, 8))
        theta = net.init(0)
        net.loss_and_gradient(theta, X, y)
        first = time.perf_counter() - began
        later = least_seconds(net.loss_and_gradient, theta, X, y, calls=3)
        print(
            f"{count:,} qubits: first gradient after {first:.2g} s, then {later:.2g} s "
            f"({later / count * 1e6:.2f} µs a qubit)"
        )
        cones = seconds_of(lambda net: net.light_cones().degree, net)
        kernels = seconds_of(net.kernels, X)
        print(f"  light cones in {cones:.2g} s, the first exact kernels in {kernels:.2g} s")


if __name__ == "__main__":
    wq.set_threads(1)
    for benchmark in (training, experts, qubits):
        benchmark(np.random.default_rng(0))
