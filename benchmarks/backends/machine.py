"""How the engines use the machine: beside its limits, on two threads, with BLAS and joblib, and on AVX2."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import joblib
import numba
import numpy as np
from threadpoolctl import threadpool_limits

import wideqnn as wq
from benchmarks.helpers.timing import timed
from benchmarks.helpers.workloads import chain, data
from benchmarks.workloads import ours
from wideqnn._backends.cpu.vector import LANES, load, splat, store
from wideqnn._backends.cpu.workspace import Workspace

# Of one operation with its derivative: floating-point operations, and bytes loaded and stored.
WORK = {"pauli": (9, 56), "dense": (22, 96)}
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+popcnt,+bmi,+bmi2"}
WORKLOADS = ("w1", "w2", "w3", "w4", "w5", "w6", "w7", "w8")


@numba.njit
def multiply_adds(memory, rounds):
    a, b, c = load(memory, 0), load(memory, LANES), load(memory, 2 * LANES)
    d, e, f = a + b, a + c, b + c
    x = splat(0.5)
    for _ in range(rounds):
        a, b, c, d, e, f = a * x + x, b * x + x, c * x + x, d * x + x, e * x + x, f * x + x
    store(memory, 0, a + b + c + d + e + f)


@numba.njit
def copies(memory, size, rounds):
    for _ in range(rounds):
        for place in range(0, size, LANES):
            store(memory, place, load(memory, place) + splat(1.0))


def seconds(call):
    return timed(call, seconds=0.5)[2]


def limits():
    memory, rounds = Workspace(0).array("benchmark", 1 << 16), 10**6
    peak = 12 * LANES * rounds / seconds(partial(multiply_adds, memory, rounds)) / 1e9
    first, second = (
        16 * size * 1000 / seconds(partial(copies, memory, size, 1000)) / 1e9
        for size in (1 << 11, 1 << 16)
    )
    print(
        f"One core: {peak:.0f} GFLOP/s; loading and storing {first:.0f} GB/s in 16 kB, "
        f"{second:.0f} in 512 kB"
    )
    for name, number, network in [
        ("W1", 1, wq.Network(ours.layered(1000, chain(1000, 4)))),
        ("W2", 2, wq.Network(ours.layered(100, chain(100, 8)))),
        ("W4", 4, ours.strongly_entangling(10, 5)()),
        ("W8", 8, ours.strongly_entangling(18, 6)()),
    ]:
        plan, (theta, X, *_) = network.plan(), data(number)
        rate = plan.operations * len(X) / seconds(partial(network.jacobian, theta, X)) / 1e9
        flops, traffic = (rate * each for each in WORK[plan.engine])
        print(
            f"{name}, {plan.engine}: {flops:.0f} GFLOP/s ({flops / peak:.0%}), {traffic:.0f} GB/s"
        )


def gradient_of(model, rows, members=None):
    X = np.random.default_rng(0).uniform(-1, 1, (rows, model.num_inputs))
    return partial(model.loss_and_gradient, model.init(0, members), X, X[:, 0])


def on_threads(count, call):
    wq.set_threads(count)
    with threadpool_limits(count):
        return seconds(call)


def threads():
    wide = wq.Network(wq.circuits.brickwork(1000, 6, 8))
    X = np.random.default_rng(0).uniform(-1, 1, (1000, 8))
    net = wq.Network(wq.circuits.brickwork(1000, 4, 8)).normalized(X)
    small = wq.Network(wq.circuits.brickwork(100, 6, 8))
    descent = wq.GradientDescent(1e-4, 20)
    for name, call in {
        "tape": gradient_of(wide, 2000),
        "ensemble": gradient_of(net, 16, 1000),
        "dense, 10 qubits": gradient_of(ours.strongly_entangling(10, 5)(), 4000),
        "dense, 22 qubits": gradient_of(ours.strongly_entangling(22, 4)(), 1),
        "exact kernels": partial(net.kernels, X),
        "training": partial(wq.train, net, X, X[:, 0], net.init(0), descent),
        "empirical NTK, with BLAS": partial(wide.empirical_ntk, wide.init(0), X),
        "sampled kernels, with BLAS": partial(small.kernels, X[:200], method="sample", rtol=0.05),
        "joblib workers that each use them": lambda: joblib.Parallel(wq.get_threads(), "threading")(
            joblib.delayed(gradient_of(wide, 1000))() for _ in range(2)
        ),
    }.items():
        print(f"Two threads, {name}: {on_threads(1, call) / on_threads(2, call):.2f}×")


def workloads():
    return [seconds(getattr(ours, name)()()) for name in WORKLOADS]


def narrow_vectors():
    if LANES == 8:  # This processor has no AVX-512 to do without.
        return
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | AVX2 | {"NUMBA_CACHE_DIR": cache}
        printed = subprocess.check_output(
            [sys.executable, "-m", __spec__.name, "workloads"], env=environment
        )
    shares = np.array(workloads()) / np.array(printed.split(), float)
    print(
        "With AVX2 alone:",
        *(f"{n.upper()} {s:.0%}" for n, s in zip(WORKLOADS, shares, strict=True)),
    )


if __name__ == "__main__":
    wq.set_threads(1)
    if sys.argv[1:] == ["workloads"]:
        print(*workloads())
    else:
        limits()
        narrow_vectors()
        threads()
