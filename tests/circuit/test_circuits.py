"""The ready-made circuits and the paper's light cones."""

import numpy as np
import pytest
from qiskit.transpiler import CouplingMap

import wideqnn as wq
from tests.helpers.reference import assert_close, random_case

FAMILIES = {
    "brickwork": lambda layers, inputs: wq.circuits.brickwork(12, layers, inputs),
    "odd ring": lambda layers, inputs: wq.circuits.brickwork(5, layers, inputs),
    "one qubit": lambda layers, inputs: wq.circuits.brickwork(1, layers, inputs),
    "lattice": lambda layers, inputs: wq.circuits.lattice(4, 4, layers, inputs),
    "odd lattice": lambda layers, inputs: wq.circuits.lattice(3, 2, layers, inputs),
    "heavy hex": lambda layers, inputs: wq.circuits.on_graph(
        CouplingMap.from_heavy_hex(3), layers, inputs
    ),
    "star": lambda layers, inputs: wq.circuits.on_graph(
        [(0, 1), (0, 2), (3, 0)], layers, inputs, qubits=5
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("layers", [1, 2, 4])
@pytest.mark.parametrize("inputs", [1, 3, 7, 30])
def test_every_term_has_no_mean_and_every_feature_is_read_without_symmetry(family, layers, inputs):
    circuit = FAMILIES[family](layers, inputs)
    net = wq.Network(circuit)
    x = np.random.default_rng(0).uniform(0.2, 1, inputs) * (-1) ** np.arange(inputs)
    assert net.num_weights == layers * net.num_qubits
    assert net.init(0, size=50).max() < np.pi
    each = wq.Network(circuit, [{f"Z{qubit}": 1.0} for qubit in range(net.num_qubits)])
    assert_close(each.mean([x]), np.zeros((1, net.num_qubits)))
    flips = x * (1 - 2 * np.eye(inputs))
    others = np.array(
        [-x, *flips, *([np.roll(x, 1), x + np.eye(inputs)[0] - np.eye(inputs)[-1]] * (inputs > 1))]
    )
    theta = net.init(0, size=4)
    assert np.abs(net(theta, others) - net(theta, [x])).max(axis=0).min() > 1e-7


@pytest.mark.parametrize("layers", [1, 2, 3, 4, 6])
def test_the_cones_of_a_ring(layers):
    cones = wq.Network(wq.circuits.brickwork(200, layers, 3)).light_cones()
    assert (cones.future, cones.past) == (2 * layers, layers * (layers + 1))
    assert (cones.degree, cones.degree_tilde) == (4 * layers - 2, 16 * layers - 14)


def test_the_sets_follow_the_papers_recursion():
    qubits = 20
    layers = 3
    cones = wq.Network(wq.circuits.brickwork(qubits, layers, 2)).light_cones()
    past = []
    for term in range(qubits):
        wires = {term}
        weights = set()
        for layer in reversed(range(layers)):
            wires |= {(wire + (1 if wire % 2 == layer % 2 else -1)) % qubits for wire in wires}
            weights |= {layer * qubits + wire for wire in wires}
        past.append(weights)
    for term, weights in enumerate(past):
        overlapping = [other for other in range(qubits) if past[other] & weights]
        assert cones.past_of(term).tolist() == sorted(weights)
        assert cones.neighbours_of(term).tolist() == overlapping
        assert np.flatnonzero(cones.graph.toarray()[term]).tolist() == overlapping
    for weight in range(qubits * layers):
        assert cones.future_of(weight).tolist() == [k for k in range(qubits) if weight in past[k]]


@pytest.mark.parametrize("seed", range(20))
def test_no_weight_outside_a_cone_has_any_effect(seed):
    case = random_case(seed, most_gates=6)
    case.observable = [{f"X{qubit} ": 1.0} for qubit in range(case.qubits)] + [{"Z0": 1.0}]
    net = case.network()
    effect = np.abs(net.jacobian([0.3, 0.8, -0.4], [[0.5, 0.9]])[0]) > 1e-12
    assert not (effect & ~net.light_cones().incidence.toarray()).any()


def test_a_graph_uses_each_edge_given_enough_layers():
    edges = [(0, 1), (1, 0), (1, 2), (2, 0), (2, 3)]
    assert wq.circuits.on_graph(edges, layers=3, inputs=0).num_gates == 3 * 4 + 4


@pytest.mark.parametrize(
    "build",
    [
        lambda: wq.circuits.brickwork(10**12),
        lambda: wq.circuits.lattice(10**4, 10**4),
        lambda: wq.circuits.on_graph([(0, 1)], layers=10**9),
        lambda: wq.circuits.thesis(10**5, inputs=10**5),
    ],
)
def test_a_huge_circuit_is_refused_before_it_is_built(build):
    with pytest.raises(wq.InputError, match=r"at most|memory"):
        build()
