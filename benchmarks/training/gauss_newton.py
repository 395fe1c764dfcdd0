"""GaussNewton against plain gradient descent, at 1,000 qubits.

    python -m benchmarks.training.gauss_newton [--device cuda] [--many-rows]

For each data set it gives the distance on held-out rows from 3,000 plain steps, and how much
sooner the forecast's stopping time is reached than by plain steps at their measured time.
"""

import argparse

import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits, make_moons
from sklearn.model_selection import train_test_split

import wideqnn as wq
from benchmarks.helpers.timing import result_and_seconds
from wideqnn.estimators import InfiniteWidthRegressor

QUBITS = 1000
PLAIN_STEPS = 3000


def data_sets():
    """Each one's name, rows, and labels of two classes."""
    yield "breast_cancer", *load_breast_cancer(return_X_y=True)
    yield "two moons", *make_moons(400, noise=0.15, random_state=0)
    X, digits = load_digits(return_X_y=True)
    yield "digits, odd or even", X, digits % 2


def timed_training(net, X, y, optimizer):
    return result_and_seconds(
        lambda: wq.train(net, X, y, net.init(seed=0), optimizer, progress=False)
    )


def compare(name, X, labels, device):
    X = (X - X.mean(axis=0)) / np.maximum(X.std(axis=0), 1e-9)
    X, X_test, y, y_test = train_test_split(X, 2.0 * labels - 1, random_state=0)
    circuit = wq.circuits.brickwork(QUBITS, 4, X.shape[1])
    scale = InfiniteWidthRegressor(circuit).fit(X, y).input_scale_  # the library's own choice
    X = scale * X
    X_test = scale * X_test
    net = wq.Network(circuit).normalized(X)
    forecast = wq.Forecast(net, X, y)
    rate = forecast.max_learning_rate / 2
    net = net.on(device)
    timed_training(net, X, y, wq.GaussNewton(rate))  # This compiles the network.

    plain, plain_seconds = timed_training(net, X, y, wq.GradientDescent(rate, PLAIN_STEPS))
    large, _ = timed_training(net, X, y, wq.GaussNewton(rate * PLAIN_STEPS))
    distance = np.sqrt(np.mean((net(large.theta, X_test) - net(plain.theta, X_test)) ** 2))
    run, seconds = timed_training(net, X, y, wq.GaussNewton(forecast.best_time))
    steps = forecast.best_time / rate
    accuracy = np.mean(np.sign(net(run.theta, X_test)) == y_test)
    print(
        f"| {name} | {scale:.3g} | {distance:.4f} | {steps:,.0f} | {len(run.times) - 1} ({run.status}) | "
        f"{seconds:.2f} s | {steps * plain_seconds / PLAIN_STEPS / seconds:,.0f}× | {accuracy:.3f} |",
        flush=True,
    )


def many_rows(device):
    X = np.random.default_rng(0).uniform(-1, 1, (100_000, 8))
    y = np.sin(2 * X[:, 0]) * X[:, 1]
    net = wq.Network(wq.circuits.brickwork(256, 4, 8)).normalized(X[:1000]).on(device)
    run, seconds = timed_training(net, X, y, wq.GaussNewton(0.01))
    print(f"100,000 rows, 256 qubits: {run} in {seconds:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--many-rows", action="store_true")
    options = parser.parse_args()
    print("| Data | Scale | RMS distance | Plain steps | Steps | Time | Sooner | Accuracy |")
    print("|---|---|---|---|---|---|---|---|")
    for data_set in data_sets():
        compare(*data_set, options.device)
    if options.many_rows:
        many_rows(options.device)
