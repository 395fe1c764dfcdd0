"""Seeded random QNodes, accelerated and not, in values and gradients over several steps.

`python -m tests.accelerate.test_random_qnodes 0 500` runs more seeds.
"""

import sys
from collections import Counter

import jax
import numpy as np
import pennylane as qml
import pytest
import torch

import wideqnn as wq

_FRAMEWORKS = ("autograd", "torch", "jax")
_ANGLES = (
    lambda x, w, held, fixed: w,
    lambda x, w, held, fixed: x,
    lambda x, w, held, fixed: held,
    lambda x, w, held, fixed: fixed,
    lambda x, w, held, fixed: x * held + w,
    lambda x, w, held, fixed: qml.math.tanh(w) * (np.pi - x) + fixed,
    lambda x, w, held, fixed: qml.math.arctan(x * x) - 2 * held,
)
_GATES = "RX RY RZ PhaseShift CRX CRY IsingXX IsingZZ CNOT CZ Hadamard SingleExcitation".split()


def random_qnode(seed, state):
    """Its angles come from a row, its weights, and `state`, which the caller changes."""
    width = 2 + seed % 4
    is_noisy = seed % 7 == 6

    def circuit(x, w):
        rng = np.random.default_rng(seed)

        def angle():
            first, second, third = rng.integers(3, size=3)
            formula = _ANGLES[rng.integers(len(_ANGLES))]
            return formula(x[..., first], w[second], state["held"][third], state["fixed"])

        # PennyLane's own gradient of a probability is NaN where an amplitude is zero.
        qml.AngleEmbedding(np.full(width, 0.7), range(width), rotation="Y")
        qml.AngleEmbedding(x[..., :2], [0, 1], rotation="Y")
        qml.RX(w[0] + state["held"][0], 0)
        for _ in range(state["layers"] * rng.integers(2, 6)):
            gate = getattr(qml, _GATES[rng.integers(len(_GATES))])
            wires = rng.permutation(width)[: gate.num_wires].tolist()
            gate(*[angle() for _ in range(gate.num_params)], wires=wires)
        if is_noisy:
            qml.AmplitudeDamping(0.2, 0)
        makers = (
            lambda: qml.expval(qml.Z(0)),
            lambda: qml.expval(0.5 * qml.X(0) @ qml.Y(1) - qml.Z(width - 1)),
            lambda: qml.probs([width - 1, 0]),
        )
        results = [makers[kind]() for kind in rng.integers(3, size=rng.integers(1, 4))]
        return results[0] if len(results) == 1 else (list, tuple)[seed % 2](results)

    return qml.QNode(circuit, qml.device("default.mixed" if is_noisy else "default.qubit", width))


def value_and_gradients(framework, node, state, arrays):
    def loss(x, w, held):
        state["held"] = held
        leaves = qml.pytrees.flatten(node(x, w))[0]
        return sum(qml.math.sum(qml.math.cos(leaf + k)) for k, leaf in enumerate(leaves))

    if framework == "autograd":
        differentiated = qml.grad(loss)
        gradients = differentiated(*map(qml.numpy.array, arrays))
        return np.concatenate([differentiated.forward, *gradients], axis=None)
    if framework == "torch":
        tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
        value = loss(*tensors)
        return np.concatenate([value.detach(), *torch.autograd.grad(value, tensors)], axis=None)
    with jax.enable_x64(True):
        value, gradients = jax.jit(jax.value_and_grad(loss, (0, 1, 2)))(*arrays)
    return np.concatenate([value, *gradients], axis=None)


def check(seed):
    """It returns why the last call was not traced, if it was not."""
    rng = np.random.default_rng([seed, 1])
    framework = _FRAMEWORKS[seed % 3]
    state = {"fixed": 0.5, "layers": 1}
    slow = random_qnode(seed, state)
    fast = wq.accelerate(slow)
    shape = [(3,), (1, 3), (3, 3), (5, 3)][rng.integers(4)]
    for step in range(2 if framework == "jax" else 5):
        if step == 2:
            state[str(rng.choice(["fixed", "layers"]))] *= 2
        arrays = [rng.normal(size=size) for size in (shape, 3, 3)]
        found, expected = (value_and_gradients(framework, n, state, arrays) for n in (fast, slow))
        np.testing.assert_allclose(found, expected, atol=1e-7, err_msg=f"seed {seed}, step {step}")
    return fast.why_not_traced


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")  # PennyLane's own
@pytest.mark.parametrize("seed", [0, 1, 6, 7])
def test_a_random_qnode_is_traced_and_equals_its_source(seed):
    assert check(seed) is None


if __name__ == "__main__":
    print(Counter(map(check, range(*map(int, sys.argv[1:3])))))
