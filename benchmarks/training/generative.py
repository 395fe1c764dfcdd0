"""Generative models on one core: python -m benchmarks.training.generative step|shallow|ising [FOLDER]

`ising` needs a folder with three files of XanaduAI/scaling-gqml: ising_4_4_T_3_train.csv,
ising_4_4_T_3_test.csv and params_IqpSimulator_2D_ising.pkl. The pickle is read, and never loaded.
Times are the processor's.
"""

import os
import pickletools
import resource
import sys
import time
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

import wideqnn as wq
from benchmarks.helpers.bit_strings import noisy_copies


def timed_training(net, theta, optimizer, loss):
    began = time.process_time()
    run = wq.train(net, None, None, theta, optimizer, loss=loss, seed=0)
    return run, time.process_time() - began


def step():
    bits = noisy_copies(1000, 5000)
    began = time.process_time()
    net, loss = wq.Network(wq.circuits.iqp(1000)), wq.MMD(bits, [11.2, 8.3, 3.8])
    start = loss.start(net)
    print(f"Building, planning and the start: {time.process_time() - began:.1f} s")
    for name, theta in (("the data's start", start), ("random weights", net.init(seed=0))):
        run, seconds = timed_training(net, theta, wq.Adam(1e-4, 20), loss)
        print(f"From {name}: {seconds / 20:.3f} s a step, {run}")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


def shallow():
    net = wq.Network(wq.circuits.brickwork(1000, 4, 0))
    truth = net.init(seed=0)
    bits = net.sample(truth, None, 100_000, seed=0)[0]
    began = time.process_time()
    loss = wq.MMD(bits, 6.4, masks=0)
    adam = wq.Adam(lambda step: 0.2 * 0.999**step, 3000, beta2=0.99)
    run, _ = timed_training(net, net.init(seed=1), adam, loss)
    seconds = time.process_time() - began

    means = net.correlators(truth, np.eye(1000))[0]
    chance = (1 - np.exp(-0.5 / 6.4**2)) / 2
    rng = np.random.default_rng(0)
    squares = []
    for _ in range(20):
        masks = rng.random((10_000, 1000)) < chance
        exact, learnt = net.correlators(np.stack([truth, run.theta]), masks)[0]
        independent = [means[mask].prod() for mask in masks]
        squares.append(np.square([learnt - exact, independent - exact]).mean(axis=1))
    ours, theirs = np.mean(squares, axis=0)
    error = np.std(np.array(squares) @ [1, -ours / theirs], ddof=1) / np.sqrt(20) / theirs
    print(
        f"After {seconds:.0f} s, MMD² to the exact correlators is {ours:.2e}. That is "
        f"{ours / theirs:.3f} ± {error:.3f} of the {theirs:.2e} of independent bits."
    )


def ising(folder):
    train, test = (
        np.loadtxt(Path(folder, f"ising_4_4_T_3_{part}.csv"), delimiter=",")
        for part in ("train", "test")
    )
    stream = Path(folder, "params_IqpSimulator_2D_ising.pkl").read_bytes()
    (raw,) = (value for code, value, _ in pickletools.genops(stream) if code.name == "BINBYTES")
    circuit, score = wq.circuits.iqp(16, 4), wq.MMD(test, 1.738)
    symmetric = wq.Circuit(16)  # The published model starts from |0…0⟩ + |1…1⟩.
    symmetric.h(0)
    symmetric.cx(0, range(1, 16))
    published = score(wq.Network(symmetric.compose(circuit)), np.frombuffer(raw, "<f8"))

    began = time.process_time()
    # That start builds in the symmetry under flipping every spin. Here the data has it.
    net, loss = wq.Network(circuit), wq.MMD(np.vstack([train, 1 - train]), [0.6, 1.3])
    run, _ = timed_training(net, loss.start(net), wq.Adam(0.003, 1000), loss)
    seconds = time.process_time() - began
    print(
        f"MMD² on the test set is {score(net, run.theta):.6f} after {seconds:.0f} s. The published "
        f"parameters give {published:.6f}."
    )


if __name__ == "__main__":
    wq.set_threads(1)
    {"step": step, "shallow": shallow, "ising": ising}[sys.argv[1]](*sys.argv[2:])
