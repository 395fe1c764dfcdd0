"""Trajectories against the slow twin.

`python -m tests.sampling.test_trajectories 0 500` tries a range of seeds.
"""

import sys

import numpy as np
import pytest
from scipy.stats import kstest

from tests.helpers.distributions import numbers_of, p_value
from tests.helpers.reference import Case, in_turn, random_gate
from wideqnn._circuit.circuit import freeze
from wideqnn._sampling.trajectories import Trajectories

# Gates that commute with a measurement or act on bits decide what needs a state, so draw them often.
COMMON = ["cz", "cx", "cy", "rzz", "cp", "x", "h", "ry", "rx", "ccx", "swap"]


def random_case(seed):
    """Gates among near qubits, so that early ones finish before late ones start."""
    rng = np.random.default_rng(seed)
    is_noisy = seed % 2 == 1
    qubits = int(rng.integers(3, 8 if is_noisy else 13))
    labels = rng.permutation(qubits) if rng.integers(2) else np.arange(qubits)
    steps = []
    if rng.random() < 0.3:
        real, imag = rng.normal(size=(2, 8))
        steps.append(
            lambda c, x, w: c.prepare_state(real * x[0], labels[:3], imag=imag, normalize=True)
        )
    angles = rng.uniform(0, 3, qubits) * (rng.random(qubits) < 0.85)
    steps.append(lambda c, x, w: c.ry(angles, range(qubits)))
    for _ in range(rng.integers(1, 5 * qubits)):
        near = labels[rng.integers(qubits - 2) :][:3].tolist()
        name = rng.choice(COMMON) if rng.random() < 0.6 else None
        gate = random_gate(rng, 3, 2, 3, noisy=is_noisy, name=name, widest_unitary=2)
        steps.append(lambda c, x, w, gate=gate, near=near: gate(c, x, w, near))
        if is_noisy and rng.random() < 0.2:
            gamma = rng.choice([1.0, 0.6, 0.05])
            steps.append(lambda c, x, w, gamma=gamma, q=near[0]: c.amplitude_damp(gamma, q))
    measured = rng.permutation(qubits)[: rng.choice([qubits, rng.integers(1, qubits)])]
    return Case(in_turn(steps), qubits, 2, 3), measured, rng


def drawn(circuit, qubits, theta, X, shots, seed=0):
    bits = np.empty((len(theta), len(X), shots, len(qubits)), np.int8)
    keys = np.random.default_rng(seed).integers(1 << 63, size=bits.shape[:2])
    Trajectories(freeze(circuit), np.array(qubits)).fill(bits, theta, X, keys, 1e9)
    return bits


def p_value_of(seed, shots):
    case, measured, rng = random_case(seed)
    theta, X = rng.uniform(0.1, 1, (2, 3)), rng.uniform(0.1, 1, (2, 2))
    weights = np.square(np.abs(case.twin(theta[1], X[0]).states)).sum(axis=0).ravel(order="F")
    outcomes = numbers_of(np.arange(len(weights))[:, None] >> measured & 1)
    bits = drawn(case.circuit(), measured, theta, X, shots, seed)
    return p_value(numbers_of(bits[1, 0]), np.bincount(outcomes, weights))


@pytest.mark.parametrize("seed", range(24))
def test_random_circuits_follow_the_twin(seed):
    assert p_value_of(seed, 5000) > 1e-4


def main(first, stop):
    values = np.array([p_value_of(seed, 50_000) for seed in range(first, stop)])
    failures = (first + np.flatnonzero(values < 0.01 / len(values))).tolist()
    uniformity = kstest(values[values < 1], "uniform").pvalue
    print(f"Failed: {failures}. The p-values are uniform with p = {uniformity:.2g}.")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), int(sys.argv[2])))
