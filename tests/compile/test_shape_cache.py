"""Compiled shapes are shared between networks, within a bound, and change no result."""

import numpy as np
import pytest

import wideqnn as wq
from wideqnn._compile import cache
from wideqnn._compile.pauli import race

X = np.random.default_rng(0).normal(size=(3, 2))


@pytest.fixture
def contractions(monkeypatch):
    """The trial contractions that are run, from an empty cache on."""
    cache.by_shape.clear()
    calls, contract = [], race.contract
    monkeypatch.setattr(race, "contract", lambda *given: calls.append(1) or contract(*given))
    return calls


def jacobian(qubits, layers, **options):
    net = wq.Network(wq.circuits.brickwork(qubits, layers, 2), **options)
    return net.jacobian(net.init(0), X)


def test_a_second_network_of_the_same_shapes_contracts_nothing(contractions):
    jacobian(512, 4)
    assert contractions
    contractions.clear()
    jacobian(512, 4)
    jacobian(1024, 4)
    assert not contractions


def test_results_do_not_depend_on_what_was_planned_before(contractions):
    alone = jacobian(40, 6)
    cache.by_shape.clear()
    jacobian(40, 6, strategy=wq.Strategy(order="gate"))
    jacobian(400, 6)
    jacobian(40, 6, budget=wq.Budget(memory=1e8))
    assert np.array_equal(jacobian(40, 6), alone)


def test_a_cached_plan_reads_its_own_angles_and_coefficients():
    for scale, coefficient in [(1.0, 0.5), (3.0, -2.0)]:
        circuit = wq.Circuit(1, weights=1)
        circuit.ry(scale * circuit.weights[0] + 0.1, 0)
        value = wq.Network(circuit, {"Z0": coefficient})([0.2])
        assert value == pytest.approx(coefficient * np.cos(scale * 0.2 + 0.1))


def test_a_smaller_budget_still_refuses_a_cached_shape():
    jacobian(40, 6)
    with pytest.raises(wq.TooCostlyError):
        jacobian(40, 6, budget=wq.Budget(operations=10))


def test_the_cache_keeps_its_bound(contractions, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 100_000)
    for layers in (2, 3, 4, 5, 6):
        jacobian(64, layers)
        assert 0 < cache.by_shape.nbytes <= 100_000
    contractions.clear()
    jacobian(64, 2)
    assert contractions
