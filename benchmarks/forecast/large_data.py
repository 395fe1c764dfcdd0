"""`wideqnn forecast` on many rows of 10 features, and the low-rank forecast against the full one."""

import json
import os
import subprocess
import sys
import tempfile
import time

import numpy as np

import wideqnn as wq


def data(rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 10))
    return X, np.sign(X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + 0.3 * rng.normal(size=rows))


def command(rows):
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        np.savetxt(file.name, np.column_stack(data(rows)), delimiter=",", fmt="%.8g")
        began = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "wideqnn", "forecast", file.name, "--json"],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        report, usage = json.loads(process.stdout.read()), os.wait4(process.pid, 0)[2]
    print(
        f"{rows:,} rows: {time.perf_counter() - began:.0f} s, {usage.ru_maxrss / 1e6:.1f} GB; accuracy "
        f"{report['test_accuracy']:.3f} (RBF {report['rbf_accuracy']:.3f}), outputs "
        f"±{report['kernel_error']:.2g}"
    )


def against_full_rank():
    X, y = data(5000)
    X, X_test, y = 0.5 * X[:4000], 0.5 * X[4000:], y[:4000]
    net = wq.Network(wq.circuits.brickwork(1000, 4, 10)).normalized(X)
    g = wq.Forecast(net, X, y).predict(X_test)
    errors = np.abs(g.mean - wq.Forecast(net, X, y, rank=4000).predict(X_test, g.time).mean)
    print(
        f"4,000 rows: true error {errors.mean():.2g}, reported {g.kernel_error.mean():.2g}, "
        f"worst ratio {(errors / g.kernel_error).max():.2g}"
    )


if __name__ == "__main__":
    command(12_000)
    command(100_000)
    against_full_rank()
