"""Random circuits under random engines, orders, tile sizes and shapes, against the twin.

As a script it takes any range of seeds: python -m tests.evaluate.test_differential FIRST END
"""

import sys
import traceback
from collections import Counter

import numpy as np
import pytest

import wideqnn as wq
from tests.helpers.checks import check_derivatives, check_kernels, pick
from tests.helpers.reference import (
    ANGLES,
    Case,
    Twin,
    assert_close,
    equally_spaced,
    gauss_hermite,
    gauss_legendre,
    random_averaged_case,
    random_case,
    random_gate,
    random_observable,
    random_whole_case,
)
from wideqnn._models.model import function_of

BUDGET = wq.Budget(memory=3e8)  # a forced order that does not suit a circuit is refused early


def random_strategy(rng):
    engine, order = pick(
        rng,
        (None, None),
        ("dense", None),
        ("tensor", None),
        ("pauli", None),
        ("pauli", "gate"),
        ("pauli", "worldline"),
    )
    return wq.Strategy(engine=engine, order=order, tile_size=pick(rng, None, 1, 2, 100))


def narrow(rng, seed):
    case = random_case(seed, noisy=rng.random() < 0.3, most_qubits=5, most_gates=14)
    net = case.network(strategy=random_strategy(rng), budget=BUDGET)
    check_derivatives(rng, net, lambda theta, x: case.values(theta, [x])[0], case.weights)


def huge_angles(rng, seed):
    case = random_case(seed, most_qubits=4, most_gates=10, angles=(*ANGLES[:2], ANGLES[3]))
    size = 10.0 ** rng.integers(-300, 5)
    theta, X = size * rng.normal(size=3), size * rng.normal(size=(2, 2))
    assert_close(
        case.network(strategy=random_strategy(rng), budget=BUDGET)(theta, X), case.values(theta, X)
    )


def degenerate(rng, seed):
    """With no weights, no inputs or neither: the gates read fixed numbers in their place."""
    full = random_case(seed, noisy=rng.random() < 0.3, most_qubits=3, most_gates=pick(rng, 1, 8))
    fixed_x, fixed_w, (inputs, weights) = (
        rng.normal(size=2),
        rng.normal(size=3),
        pick(rng, (0, 0), (2, 0), (0, 3)),
    )

    def build(c, x, w):
        full.build(c, x if inputs else fixed_x, w if weights else fixed_w)

    case = Case(build, full.qubits, inputs, weights, pick(rng, full.observable, {"I": 0.7}))
    net = case.network(strategy=random_strategy(rng), budget=BUDGET)
    theta, X = rng.normal(size=weights), rng.normal(size=(pick(rng, 1, 3), inputs))
    values, jacobian = net.value_and_jacobian(theta, X)
    assert_close(values, case.values(theta, X))
    assert_close(net(theta, X), values)
    assert_close(
        jacobian, case.jacobian(theta, X, 2.0**-8) if weights else np.empty((*values.shape, 0))
    )
    assert_close(net.vjp(theta, X, values), np.tensordot(values, jacobian, values.ndim))


def many_observables(rng, seed):
    """They often share one state."""
    case = random_case(seed, most_qubits=4, most_gates=25)
    drawn = [random_observable(rng, case.qubits) for _ in range(12)]
    case.observable = [own[0] if isinstance(own, list) else own for own in drawn]
    net = case.network(
        strategy=wq.Strategy(engine=pick(rng, None, "dense", "tensor")), budget=BUDGET
    )
    check_derivatives(rng, net, lambda theta, x: case.values(theta, [x])[0], case.weights)


def whole_state(rng, seed):
    """Matrices under controls, and start states that read anything, with no plan or with one."""
    case = random_whole_case(seed)
    net = case.network(strategy=random_strategy(rng) if seed % 4 == 3 else None, budget=BUDGET)
    if seed % 4 < 2:
        function_of(net).computation._seconds_to_plan = np.inf
        function_of(net).computation.defer_planning()
    check_derivatives(rng, net, lambda theta, x: case.values(theta, [x])[0], case.weights)


def averaged(rng, seed):
    gates = ("crx", "cry", "crz", "cp", "xx_plus_yy", "ry", "rx", "rz", "rzz", "rzx", "p", "u")
    case = random_averaged_case(seed, weights=3, noisy=rng.random() < 0.4, gates=gates)
    low, std = rng.uniform(-1, 1), rng.uniform(0, 0.7)
    init, rule = pick(
        rng,
        (None, equally_spaced(4 * np.pi, 9)),
        (wq.Uniform(low, 1.2), gauss_legendre(low, 1.2)),
        (wq.Normal(low, std), gauss_hermite(low, std)),
    )
    X, dense = rng.normal(size=(3, 2)), case.network(strategy=wq.Strategy(engine="dense"))
    net = case.network(init=init, strategy=wq.Strategy(tile_size=pick(rng, None, 1, 100)))
    net.kernels(X, method="exact")  # raises where they would have to be sampled
    check_kernels(net, case.moments(X, [rule] * 3, dense), X)


def wide(rng, _):
    """A ring that repeats a few two-qubit blocks. Each term goes to the twin on its own cone."""
    qubits, noisy, blocks = 2 * int(rng.integers(8, 60)), rng.random() < 0.3, []
    for layer in range(pick(rng, 1, 2, 2, 3 - noisy)):
        kinds = [
            [random_gate(rng, 2, 2, 2, noisy=noisy) for _ in range(2)]
            for _ in range(pick(rng, 1, 2, 5))
        ]
        for pair, first in enumerate(range(layer % 2, qubits, 2)):
            blocks.append(
                (kinds[pair % len(kinds)], [first, (first + 1) % qubits], 2 * len(blocks))
            )

    def build(c, x, w, chosen=blocks, place=range(qubits)):
        for gates, wires, start in chosen:
            for gate in gates:
                gate(c, x, w[start : start + 2], [place[wire] for wire in wires])

    letter, checked = pick(rng, *"XYZ"), rng.integers(qubits, size=2)
    cones = []
    for term in checked:
        reached, chosen = {term}, []
        for block in reversed(blocks):
            if reached & set(block[1]):
                reached, chosen = reached | set(block[1]), [block, *chosen]
        cones.append((term, chosen, {qubit: index for index, qubit in enumerate(reached)}))

    def values_of(theta, x):
        twins = [Twin(len(place)) for *_, place in cones]
        for twin, (_, chosen, place) in zip(twins, cones, strict=True):
            build(twin, x, theta, chosen, place)
        return np.array(
            [
                t.expectation({f"{letter}{p[k]}": 1})
                for t, (k, _, p) in zip(twins, cones, strict=True)
            ]
        )

    weights, options = 2 * len(blocks), {"strategy": random_strategy(rng), "budget": BUDGET}
    terms = [{f"{letter}{qubit}": 1.0} for qubit in range(qubits)]
    circuit = Case(build, qubits, 2, weights).circuit()
    check_derivatives(
        rng, wq.Network(circuit, [terms[k] for k in checked], **options), values_of, weights
    )
    # The whole sum shares tiles and tapes, which single terms do not.
    theta, X, factors = rng.normal(size=weights), rng.normal(size=(3, 2)), rng.normal(size=qubits)
    each = wq.Network(
        circuit, terms, strategy=wq.Strategy(engine="dense", tile_size=1)
    ).value_and_jacobian(theta, X)
    assert_close(each[0][0, checked], values_of(theta, X[0]))
    whole = wq.Network(circuit, {f"{letter}{k}": own for k, own in enumerate(factors)}, **options)
    for result, parts in zip(whole.value_and_jacobian(theta, X), each, strict=True):
        assert_close(result, np.tensordot(parts, factors, (1, 0)))


def truncated(rng, seed):
    """With so small a tolerance, the fourth engine must be as good as exact."""
    case = random_case(seed, noisy=rng.random() < 0.3, most_qubits=5, most_gates=14)
    net = case.network(tolerance=1e-12, strategy=wq.Strategy(engine="truncated"), budget=BUDGET)
    check_derivatives(rng, net, lambda theta, x: case.values(theta, [x])[0], case.weights)


KINDS = (*[narrow] * 4, degenerate, many_observables, huge_angles, averaged, averaged, wide)


def run(seed):
    """A refusal for cost is no wrong number, but it checks nothing."""
    try:
        KINDS[seed % len(KINDS)](np.random.default_rng([seed, 1]), seed)
        if seed % 3 == 0:
            whole_state(np.random.default_rng([seed, 3]), seed)
        if seed % 10 == 0:
            truncated(np.random.default_rng([seed, 2]), seed)
    except wq.TooCostlyError:
        return "refused"
    return "agreed"


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_a_slice(first):
    assert Counter(map(run, range(first, first + 20))) == {"agreed": 20}


def test_a_matrix_gate_whose_observables_are_all_constant():
    circuit = wq.Circuit(2, weights=1)
    circuit.rx(circuit.weights[0], 0)
    circuit.unitary(np.eye(4)[[1, 2, 3, 0]], [0, 1])
    assert wq.Network(circuit, {"I": 2.0})([0.3]).tolist() == [2.0]


if __name__ == "__main__":
    outcomes = Counter()
    for seed in range(*map(int, sys.argv[1:])):
        try:
            outcomes[run(seed)] += 1
        except Exception:
            outcomes["failed"] += 1
            print(f"Seed {seed}:\n{traceback.format_exc(limit=-2)}", flush=True)
    print(dict(outcomes))
    sys.exit(outcomes["failed"] > 0)
