"""Memory goes with its owner, Ctrl-C ends long calls, and threads work in any company."""

import gc
import signal
import subprocess
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import CancelledError
from contextlib import suppress
from contextvars import copy_context

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import wideqnn as wq
from wideqnn._backends import threads
from wideqnn._backends.cpu import native
from wideqnn._compile.cache import by_shape
from wideqnn._states import tangents


@pytest.fixture
def thread_count():
    before = wq.get_threads()
    yield wq.set_threads
    wq.set_threads(before)


def dense_network(qubits, **options):
    circuit = wq.Circuit(qubits, weights=qubits)
    circuit.ry(circuit.weights, range(qubits))
    circuit.cx(range(qubits - 1), range(1, qubits))
    circuit.rx(circuit.weights, range(qubits))
    strategy = wq.Strategy(engine="dense")
    return wq.Network(circuit, wq.Projector("0" * qubits), strategy=strategy, **options)


def test_a_network_keeps_its_states_between_calls_and_frees_them():
    dense_network(17).jacobian(np.ones(17))  # Compiled code is loaded for good.
    state_bytes = 16 * 2**21
    tracemalloc.start()
    try:
        net = dense_network(21)
        net.jacobian(np.ones(21))
        assert tracemalloc.get_traced_memory()[0] > state_bytes
        del net
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < state_bytes / 10
    finally:
        tracemalloc.stop()


def test_a_workspace_keeps_no_more_than_the_budget():
    from wideqnn._backends.cpu.workspace import Workspace

    workspace = Workspace(most_bytes=10_000)
    assert workspace.array("first", 1000) is workspace.array("first", 900)
    assert workspace.array("second", 1000) is not workspace.array("second", 1000)
    assert workspace.array("second", 1000).ctypes.data % 64 == 0


def test_machine_code_goes_with_its_networks(monkeypatch):
    engines = []
    compile_source = native._compile

    def recording(source):
        engine = compile_source(source)
        engines.append(weakref.ref(engine))
        return engine

    def network(gates):
        circuit = wq.Circuit(1, inputs=gates)
        for gate in range(gates):
            (circuit.rx if gate % 2 else circuit.ry)(circuit.inputs[gate], 0)
        net = wq.Network(circuit, strategy=wq.Strategy(engine="pauli"))
        net([], np.ones((16, gates)))
        return net

    by_shape.clear()
    monkeypatch.setattr(native, "_compile", recording)
    monkeypatch.setattr(native, "POINTS_TO_REPAY", 1)
    kept = network(1)
    for gates in range(2, 22):
        network(gates)
    gc.collect()
    assert [engine() is not None for engine in engines] == [True] + [False] * 4 + [True] * 16
    assert kept([], [[0.5]]) == pytest.approx(np.cos(0.5))


@pytest.mark.parametrize("count", [1, 2])
def test_long_work_comes_in_short_pieces(count, thread_count):
    thread_count(count)
    pieces = []
    threads.split(lambda start, stop: pieces.append(range(start, stop)), 1000, seconds=100.0)
    assert sorted(index for piece in pieces for index in piece) == list(range(1000))
    assert max(map(len, pieces)) <= 5


def test_an_interrupt_ends_a_helpers_whole_batch(thread_count):
    thread_count(2)
    helper_started = threading.Event()
    pieces = []

    def piece(start, stop):
        helper_started.set()
        pieces.append(start)
        threading.Event().wait(0.01)

    def batch(_):
        if threading.current_thread() is threading.main_thread():
            helper_started.wait(60)
            raise KeyboardInterrupt
        threads.split(piece, 1000, seconds=1000.0)

    with pytest.raises(KeyboardInterrupt):
        list(threads.map_batches(batch, range(2), scratch_bytes=0))
    assert 0 < len(pieces) < 1000


def test_states_and_samples_are_the_same_in_pieces(monkeypatch):
    def results():
        small = wq.Network(wq.circuits.brickwork(5, 3, 1))
        wide = wq.Network(wq.circuits.brickwork(40, 2, 1))
        X = [[0.3], [0.8]]
        return (
            small.state(small.init(0), X),
            wq.analysis.quantum_fisher_information(small, small.init(0), X),
            wide.sample(wide.init(0), X, 5, seed=0),
        )

    whole = results()
    monkeypatch.setattr("wideqnn._sampling.trajectories._SHOTS_AT_A_TIME", 2)
    monkeypatch.setattr(tangents, "COST_PER_AMPLITUDE", 1.2e7)
    np.testing.assert_equal(results(), whole)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="It sends a signal to a thread.")
def test_ctrl_c_does_not_wait_for_the_kernels_solver(monkeypatch):
    from sklearn.svm import SVC

    from wideqnn.estimators import QuantumKernelClassifier

    may_end = threading.Event()
    ended = []

    def fit(*_):
        """Like compiled code, it gives no way to Ctrl-C until it ends."""
        try:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            may_end.wait(60)
        finally:
            ended.append(True)

    monkeypatch.setattr(SVC, "fit", fit)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            QuantumKernelClassifier(C=1e5).fit(np.arange(12.0)[:, None], np.arange(12) > 5)
        assert not ended
    finally:
        may_end.set()
        signal.signal(signal.SIGINT, before)


def test_a_thread_may_outlive_the_main_one():
    script = """
import threading

def work():
    threading.main_thread().join()
    import numpy as np, wideqnn as wq
    net = wq.Network(wq.circuits.brickwork(400, 2, 3))
    values = []
    for count in (2, 1):
        wq.set_threads(count)
        values.append(net(net.init(0), np.ones((400, 3))))
    print(np.array_equal(*values))

threading.Thread(target=work).start()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.strip() == "True", done.stderr


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="It needs a timer's signal.")
def test_ctrl_c_among_pauli_paths_does_not_crash():
    script = """
import itertools, signal, wideqnn as wq

wq.set_threads(1)
net = wq.Network(wq.circuits.brickwork(16, 1, 0), wq.Projector("0" * 16))
net.gradient_variance(method="paths", rtol=0.5)
signal.signal(signal.SIGALRM, signal.default_int_handler)
seeds = itertools.count(1)
for _ in range(30):
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.01, 1.0)
        for seed in seeds:
            net.gradient_variance(method="paths", rtol=0.5, seed=seed)
    except KeyboardInterrupt:
        signal.setitimer(signal.ITIMER_REAL, 0)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_calls_that_overlap_restore_the_threads_of_blas():
    def blas_threads():
        return {each["num_threads"] for each in threads._blas().info()}

    # The first call ends before the second, as it can on two threads, and the second one fails.
    first, second = threads.serial_blas(), threads.serial_blas()
    with threadpool_limits(2, "blas"):
        before = blas_threads()  # Aer's own BLAS has no threads.
        assert 2 in before
        first.__enter__()
        with suppress(KeyboardInterrupt), second:
            first.__exit__(None, None, None)
            assert blas_threads() == {1}
            raise KeyboardInterrupt
        assert blas_threads() == before


def test_a_truncated_term_on_a_helper_thread_ends_with_its_caller():
    circuit = wq.circuits.brickwork(30, 14, 1)
    net = wq.Network(circuit, "Z5", tolerance=1e-3, strategy=wq.Strategy(engine="truncated"))
    theta = np.random.default_rng(0).normal(scale=0.2, size=net.num_weights)
    net.plan()
    helper = copy_context()
    helper.run(threads._abandoned.set, [True])
    with pytest.raises(CancelledError):
        helper.run(net, theta, [[0.1]])
