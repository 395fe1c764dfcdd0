"""W17: MMD² and its gradient on all pairs of 250 qubits, beside a peer, on one core.

taskset -c 0 python -m benchmarks.training.generative_peers phox|iqpopt [SAMPLES]

The peer's whole step is compiled, in single precision, with the published 1,000 samples unless told
otherwise. Ours is in double precision. Noise is the gradient's variance, summed over the weights.
"""

import sys
import time
from itertools import combinations

import jax
import numpy as np

import wideqnn as wq
from benchmarks.helpers.bit_strings import noisy_copies

QUBITS, MASKS, ROUNDS, OURS_EACH_ROUND = 250, 1000, 3, 20
WIDTHS = [float(np.sqrt(-0.5 / np.log(1 - 2 * weight / QUBITS))) for weight in (2, 3.5, 17)]
GATES = [[list(each)] for size in (1, 2) for each in combinations(range(QUBITS), size)]


def phox(bits, samples):
    from pennylane.labs.phox import CircuitConfig
    from pennylane.labs.phox.mmd_loss import MMDConfig, mmd_loss

    observables = np.zeros((1, QUBITS), int)
    circuit = CircuitConfig(dict(enumerate(GATES)), observables, samples, jax.random.key(0), QUBITS)
    return lambda theta, key: mmd_loss(theta, circuit, MMDConfig(WIDTHS, MASKS), bits, key)


def iqpopt(bits, samples):
    from iqpopt import IqpSimulator
    from iqpopt.gen_qml import mmd_loss_iqp

    jax.config.update("jax_enable_x64", False)
    circuit = IqpSimulator(QUBITS, GATES)
    circuit.generators = circuit.generators.astype("float32")  # BLAS multiplies no integers.
    return lambda theta, key: mmd_loss_iqp(theta, circuit, bits, WIDTHS, MASKS, samples, key)


def main(name, samples=1000):
    wq.set_threads(1)
    bits = noisy_copies(QUBITS, 5000)
    net, loss = wq.Network(wq.circuits.iqp(QUBITS)), wq.MMD(bits, WIDTHS, MASKS)
    start = loss.start(net)
    trained = wq.train(net, None, None, start, wq.Adam(1e-3, 200), loss=loss, seed=0).theta
    make = {"phox": phox, "iqpopt": iqpopt}[name]
    peer = jax.jit(jax.value_and_grad(make(bits.astype("float32"), int(samples))))
    jax.block_until_ready(peer(start, jax.random.key(0)))

    for place, theta in (("At the start", start), ("After 200 steps", trained)):
        calls = {
            name: (1, lambda seed, t=theta: jax.device_get(peer(t, jax.random.key(seed)))),
            "ours": (OURS_EACH_ROUND, lambda seed, t=theta: loss.value_and_gradient(net, t, seed)),
        }
        seconds, results = ({side: [] for side in calls} for _ in range(2))
        for _ in range(ROUNDS):
            for side, (count, call) in calls.items():
                for _ in range(count):
                    began = time.process_time()
                    results[side].append(np.append(*call(len(results[side]))))
                    seconds[side].append(time.process_time() - began)
        print(f"{place}: {np.median(seconds[name]) / np.median(seconds['ours']):.0f}×")
        for side, found in results.items():
            print(
                f"  {side}: {np.median(seconds[side]):.4f} s, MMD² {np.mean(found, axis=0)[0]:.5f}, "
                f"noise {np.var(found, axis=0, ddof=1)[1:].sum():.2e}"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
