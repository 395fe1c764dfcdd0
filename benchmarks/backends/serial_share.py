"""The share of a call that more threads cannot shorten, and the gain that this allows on 16 cores.

It is the time outside the threads' tasks, plus the time for which the interpreter lock is held. Time
that is both counts twice, so the share is a bound from above. It needs Linux and two cores.
"""

import resource
import threading
import time
from functools import partial

import numba
import numpy as np

import wideqnn as wq
from benchmarks.helpers.timing import timed
from wideqnn._backends import threads

POINTS = 4096
SECONDS = 3.0


@numba.njit(nogil=True)
def work_without_the_lock(rounds):
    total = 0.0
    for _ in range(rounds):
        total = np.cos(total)
    return total


def locked_share(call):
    """A second thread asks for the lock at odd moments. It is put to sleep whenever that is held."""
    waits = []
    finished = threading.Event()
    rng = np.random.default_rng(0)

    def probe():
        while not finished.is_set():
            rounds = int(rng.integers(2_000, 20_000))
            before = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
            work_without_the_lock(rounds)
            waits.append(resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw > before)

    work_without_the_lock(1)
    wq.set_threads(1)
    prober = threading.Thread(target=probe)
    prober.start()
    timed(call, seconds=SECONDS)
    finished.set()
    prober.join()
    return np.mean(waits)


def seconds_outside_tasks(call):
    share = threads._share  # noqa: SLF001
    inside = []

    def timed_share(*arguments):
        began = time.perf_counter()
        share(*arguments)
        inside.append(time.perf_counter() - began)

    wq.set_threads(2)
    threads._share = timed_share  # noqa: SLF001
    outside = []
    for _ in range(9):
        inside.clear()
        began = time.perf_counter()
        call()
        outside.append(time.perf_counter() - began - sum(inside))
    threads._share = share  # noqa: SLF001
    return np.median(outside)


def calls():
    X = np.random.default_rng(0).uniform(-1, 1, (POINTS, 8))
    net = wq.Network(wq.circuits.brickwork(1000, 4, 8)).normalized(X)
    yield "Gradient", partial(net.loss_and_gradient, net.init(0), X, X[:, 0])
    yield "Jacobian", partial(net.jacobian, net.init(0), X)
    for members in (16, 256):
        rows = X[: POINTS // members]
        training = (rows, rows[:, 0], net.init(0, members), wq.Adam(1e-3, 10))
        yield f"10 Adam steps of {members} members", partial(wq.train, net, *training)


if __name__ == "__main__":
    print("| Work | One thread | Two give | Outside tasks | Lock held | Allows on 16 cores |")
    print("|---" * 6 + "|")
    for name, call in calls():
        wq.set_threads(1)
        one = timed(call, seconds=SECONDS)[2]
        wq.set_threads(2)
        two = timed(call)[2]
        outside = seconds_outside_tasks(call) / one
        locked = locked_share(call)
        serial = outside + locked
        print(
            f"| {name} | {one * 1e3:.3g} ms | {one / two:.2f}× | {outside:.1%} | {locked:.1%} "
            f"| {1 / (serial + (1 - serial) / 16):.1f}× |",
            flush=True,
        )
