"""Random QNodes on one device object, against PennyLane's own simulators.

`python -m tests.interop.test_random_qnodes 0 3000` runs more seeds. Frameworks may follow them.
"""

import sys
import warnings

import jax
import numpy as np
import pennylane as qml
import pytest
import torch

from tests.helpers.random_qnodes import RandomQNode
from wideqnn.pennylane import MixedDevice, QubitDevice

DEVICES = {False: QubitDevice(), True: MixedDevice()}
FRAMEWORKS = ("autograd", "torch", "jax")


def loss_of(results):
    """A fixed random sum of all the real and imaginary parts."""
    total = 0
    for place, result in enumerate(results):
        shares = np.random.default_rng(place).normal(size=(2, *qml.math.shape(result)))
        shares = qml.math.convert_like(shares[0] + 1j * shares[1], result)
        total = total + qml.math.sum(qml.math.real(result * shares))
    return total


def values_and_gradients(node, case, framework):
    def loss(w, x):
        results = node(w, x)
        return loss_of(results), results

    if framework == "jax":
        with jax.enable_x64():
            find = jax.jit(jax.grad(loss, (0, 1), has_aux=True))
            gradients, results = find(case.weights, case.inputs)
        return [*results, *gradients]
    if framework == "torch":
        arguments = [torch.tensor(each, requires_grad=True) for each in (case.weights, case.inputs)]
        total, results = loss(*arguments)
        gradients = torch.autograd.grad(total, arguments, materialize_grads=True)
        return [each.detach().numpy() for each in (*results, *gradients)]
    arguments = [qml.numpy.array(each) for each in (case.weights, case.inputs)]
    return [*node(*arguments), *qml.grad(lambda w, x: loss(w, x)[0])(*arguments)]


def check(seed, frameworks=FRAMEWORKS):
    case = RandomQNode(seed)
    theirs = qml.device("default.mixed" if case.is_noisy else "default.qubit")
    expected = values_and_gradients(qml.QNode(case, theirs), case, "autograd")
    device = DEVICES[case.is_noisy]
    fallbacks = device.fallbacks
    for framework in frameworks:
        found = values_and_gradients(qml.QNode(case, device), case, framework)
        for ours, right in zip(found, expected, strict=True):
            assert np.shape(ours) == np.shape(right), framework
            np.testing.assert_allclose(ours, right, rtol=0, atol=1e-8, err_msg=framework)
    assert device.fallbacks == fallbacks, device.last_fallback


@pytest.mark.parametrize("seed", range(12))
def test_random_qnode(seed):
    check(seed, FRAMEWORKS if seed % 6 == 0 else FRAMEWORKS[:2])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    failures = 0
    seeds = range(int(sys.argv[1]), int(sys.argv[2]))
    for seed in seeds:
        try:
            check(seed, sys.argv[3:] or FRAMEWORKS)
        except Exception as error:
            failures += 1
            print(seed, type(error).__name__, " ".join(str(error).split())[:300], flush=True)
        if seed % 100 == 99:
            jax.clear_caches()
            print(f"up to seed {seed}: {failures} failed", flush=True)
    print(f"{len(seeds) - failures} of {len(seeds)} QNodes agree")
