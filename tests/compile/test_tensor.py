"""The tensor engine against the twin, the other engines and closed forms, on the CPU and the GPU."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wideqnn as wq
from benchmarks.helpers import families
from tests.helpers.checks import check_derivatives
from tests.helpers.folders import ROOT
from tests.helpers.gpu import assert_agrees, gpu  # noqa: F401 (the fixture puts the emulator in place)
from tests.helpers.reference import Case, assert_close, random_case
from wideqnn._backends.cpu.backend import CPU_BACKEND
from wideqnn._backends.cpu.tensor import CPU_TENSOR_TOOLS
from wideqnn._backends.cuda.backend import cuda_backend
from wideqnn._compile.cache import by_shape
from wideqnn._compile.pauli import race
from wideqnn._compile.tensor import annealing

TENSOR = wq.Strategy(engine="tensor")
DENSE = wq.Strategy(engine="dense")
NO_INPUTS = np.zeros((1, 0))


def change_costs(monkeypatch, backend, **changes):
    tensor = replace(backend.costs.tensor, **changes)
    monkeypatch.setattr(backend, "costs", replace(backend.costs, tensor=tensor))


def check_case(case, seed, device="cpu"):
    net = case.network(strategy=TENSOR).on(device)
    rng = np.random.default_rng(seed)
    check_derivatives(rng, net, lambda theta, x: case.values(theta, [x])[0], case.weights)


def results(net, members=3):
    theta = np.random.default_rng(0).uniform(0, 2 * np.pi, (members, net.num_weights))
    return net.value_and_jacobian(theta, NO_INPUTS)


def assert_same_results(net, other):
    for found, expected in zip(results(net), results(other), strict=True):
        assert np.abs(expected).max() > 1e-6
        assert_close(found, expected)


def grid(observable=None, layers=10, **options):
    """A cone that takes all of a grid of 4 × 4, so that the dense engine can check it."""
    gates = families.grid_ansatz(4, layers, "ZZ")
    return families.network(*gates, observable or {"X5 Y10": 0.5}, **options)


@pytest.mark.parametrize("small_bits", [0, 3, 7])
@pytest.mark.parametrize("seed", range(6))
def test_random_circuits_by_matrices_and_by_entries(seed, small_bits, monkeypatch):
    change_costs(monkeypatch, CPU_BACKEND, small_bits=small_bits, chunk_bytes=200_000)
    seed += 10 * small_bits
    check_case(random_case(seed, noisy=seed % 3 == 0, most_qubits=5, most_gates=14), seed)


def prepared_case(noisy, observable):
    def build(c, x, w):
        c.prepare_state(np.array([0.1, 0.7, -0.3, 0.5]), [3, 0], imag=np.arange(4), normalize=True)
        c.prepare_state(x, [2], normalize=True)
        c.s(3)
        c.h(2)
        c.pauli_rotation(w[0], "XYZY", [0, 1, 2, 3])
        c.pauli_rotation(np.pi / 2, "YXX", [3, 1, 0])
        c.cx(2, 0)
        if noisy:
            c.amplitude_damp(0.2, 0)
        c.ry(w[1] * x[0], 0)
        c.rzx(w[2], 0, 3)

    return Case(build, 4, 2, 3, observable)


@pytest.mark.parametrize("noisy", [False, True])
def test_prepared_states_wide_rotations_and_projectors(noisy):
    observables = [{"Y0 X3": 0.3}, wq.Projector("0110"), wq.Projector("1", qubits=[3])]
    check_case(prepared_case(noisy, observables), 1)


@given(st.integers(0, 11).flatmap(lambda rank: st.permutations(range(rank))), st.integers(1, 3))
def test_transposition_is_numpys(moves, runs):
    rank = len(moves)
    size = 1 << rank
    arena = np.arange(2 * runs * size + 1).astype(complex)
    axes = [rank - bit for bit in reversed(moves)]
    expected = arena[1 : 1 + runs * size].reshape(runs, *[2] * rank).transpose(0, *axes).ravel()
    CPU_TENSOR_TOOLS.transpose(arena, 1, 1 + runs * size, runs, size, np.array(moves, np.int32))
    assert np.array_equal(arena[1 + runs * size :], expected)


@pytest.mark.parametrize(("observable", "layers"), [(None, 10), (wq.Projector("0110" * 4), 20)])
def test_a_small_budget_is_met_by_slices(observable, layers):
    whole = grid(observable, layers, strategy=TENSOR).plan()
    budget = wq.Budget(memory=0.8 * whole.memory)
    sliced = grid(observable, layers, strategy=TENSOR, budget=budget)
    assert whole.parts[0].order == "tree"
    assert "slices" in sliced.plan().parts[0].order
    assert sliced.plan().memory <= budget.bytes
    assert_same_results(sliced, grid(observable, layers, strategy=DENSE))


def test_the_same_bits_on_any_number_of_threads(monkeypatch):
    change_costs(monkeypatch, CPU_BACKEND, ample_bytes=1_000_000, chunk_bytes=4_000_000)
    net = grid(strategy=TENSOR)
    assert "slices" in net.plan().parts[0].order
    before = wq.get_threads()
    found = []
    try:
        for threads in (1, 3):
            wq.set_threads(threads)
            found.append(results(net, members=5))
    finally:
        wq.set_threads(before)
    assert all(map(np.array_equal, *found))


def test_deep_cones_need_no_option():
    """With the later layers' angles at zero, QAOA has the closed form of its first layer."""
    gates, (first, second) = families.qaoa(100, 4)
    net = families.network(*gates, {f"Z{first} Z{second}": 1.0})
    assert net.plan().engine == "tensor"
    gamma = 0.7
    beta = 0.4
    theta = np.array([gamma, beta, 0, 0, 0, 0, 0, 0, np.pi / 2])
    values, jacobian = net.value_and_jacobian(theta, NO_INPUTS)
    assert_close(values[0], np.sin(2 * beta) * np.sin(gamma) * np.cos(gamma) ** 2)
    assert_close(jacobian[0, 1], 2 * np.cos(2 * beta) * np.sin(gamma) * np.cos(gamma) ** 2)


def test_a_cone_too_wide_for_a_state_agrees_with_its_tape():
    gates = families.hex_ansatz(4, "ZZ")
    observable = {"Z62": 1.0, "X20": -0.5}
    tape = families.network(*gates, observable, strategy=wq.Strategy(engine="pauli"))
    assert_same_results(families.network(*gates, observable, strategy=TENSOR), tape)


def test_trees_are_the_same_in_another_process_and_after_other_work():
    """The other process has another hash seed, and finds an accelerator that must not be used."""
    script = """
import importlib.machinery, sys, types
import numpy as np, wideqnn as wq
from benchmarks.helpers import families
wq.Network(wq.circuits.brickwork(200, 6, 2)).plan()
wq.Network(wq.circuits.brickwork(12, 12, 2)).plan()
assert "cotengra" not in sys.modules
sys.modules["cotengrust"] = types.ModuleType("cotengrust")
sys.modules["cotengrust"].__spec__ = importlib.machinery.ModuleSpec("cotengrust", None)
sys.modules["cotengrust"].__getattr__ = lambda name: None
net = families.network(*families.hex_ansatz(7), {"Z62": 1.0}, budget=wq.Budget(memory=3e7))
print(net(np.arange(net.num_weights), np.zeros((1, 0))).item().hex(), net.plan().operations)
"""
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, env=environment, capture_output=True
    )
    gates = families.hex_ansatz(7)
    with pytest.raises(wq.TooCostlyError):
        families.network(*gates, {"Z62": 1.0}, budget=wq.Budget(operations=1e8)).plan()
    net = families.network(*gates, {"Z62": 1.0}, budget=wq.Budget(memory=3e7))
    value = net(np.arange(net.num_weights), NO_INPUTS).item()
    assert run.stdout.decode().split() == [value.hex(), str(net.plan().operations)], run.stderr


def test_circuits_that_other_engines_do_well_seek_no_tree(monkeypatch):
    monkeypatch.setattr("wideqnn._compile.tensor.engine.build_network", None)
    by_shape.clear()
    assert wq.Network(wq.circuits.brickwork(300, 8, 2)).plan().engine == "pauli"
    assert wq.Network(wq.circuits.lattice(8, 8, 4, 2)).plan().engine == "pauli"
    assert wq.Network(wq.circuits.brickwork(12, 20, 2)).plan().engine == "dense"


def test_a_hopeless_circuit_is_refused_after_little_work(monkeypatch):
    edges = []
    contract = race.contract
    monkeypatch.setattr(race, "contract", lambda *given: edges.append(given[2]) or contract(*given))
    monkeypatch.setattr(annealing, "_anneal", None)
    by_shape.clear()
    with pytest.raises(wq.TooCostlyError, match=r"estimated.*tolerance=.*operations=\.\.\."):
        families.network(*families.hex_ansatz(12), {"Z62": 1.0}).plan()
    assert 0 < sum(edges) < 2e7
    with pytest.raises(wq.TooCostlyError, match='drop engine="tensor"'):
        families.network(*families.hex_ansatz(12), {"Z62": 1.0}, strategy=TENSOR).plan()


def test_a_sum_over_the_operation_budget_names_the_tolerance():
    net = wq.Network(wq.circuits.brickwork(100, 4, 2), budget=wq.Budget(operations=1000))
    with pytest.raises(wq.TooCostlyError, match=r"tolerance=.*Budget\(operations"):
        net.plan()


@pytest.mark.parametrize("seed", range(20, 24))
def test_random_circuits_on_the_gpu(seed, monkeypatch):
    change_costs(monkeypatch, cuda_backend(), small_bits=seed % 4 * 2)
    check_case(random_case(seed, noisy=seed % 2, most_qubits=4, most_gates=10), seed, "cuda")


def test_prepared_states_on_the_gpu():
    check_case(prepared_case(False, wq.Projector("0110")), 2, "cuda")


def test_slices_and_like_tiles_on_the_gpu(monkeypatch):
    change_costs(monkeypatch, cuda_backend(), ample_bytes=1_000_000, small_bits=5)
    net = grid(strategy=TENSOR)
    assert "slices" in net.on("cuda").plan().parts[0].order
    assert_agrees(net, NO_INPUTS, members=2)
    ring = wq.Network(wq.circuits.brickwork(12, 3, 2), strategy=TENSOR)
    assert ring.plan().parts[0].tiles > 1
    assert_agrees(ring)
