"""Does a tolerance hold, and does `net.error` cover the true error?

Run `python -m benchmarks.compile.tolerance` with one of these:

    coverage [CIRCUITS [FIRST]]     against exact values and gradients
    structured [CIRCUITS [FIRST]]   the same, where paths add up in step
    drift                           training a 16-qubit energy
    train [STEPS]                   training a 127-qubit energy
"""

import sys
import time
from collections import defaultdict

import numpy as np

import wideqnn as wq
from benchmarks.compile.tolerance_cases import case, ising
from benchmarks.compile.tolerance_structured import FAMILIES, structured_case
from benchmarks.helpers.families import efficient, grid_matchings, heavy_hex, hex_ansatz, network

TRUNCATED = wq.Strategy(engine="truncated")
TOLERANCES = (0.05, 0.02, 0.005)
ROUNDING = 1e-12


def compare(make_case, number, tolerance):
    """The family, and for each value: its error, the stated one, and its own and its gradient's
    error as shares of their bounds. The last is None if the network refuses."""
    family, (circuit, observable, theta, X) = make_case(number)
    exact = wq.Network(circuit, observable, strategy=wq.Strategy(engine="dense"))
    net = wq.Network(circuit, observable, tolerance=tolerance, strategy=TRUNCATED)
    try:
        values, jacobian = net.value_and_jacobian(theta, X)
    except wq.TooCostlyError:
        return family, None
    true_values, true_jacobian = exact.value_and_jacobian(theta, X)
    sizes = [sum(map(abs, terms.values())) for terms in exact.observable]
    errors = np.abs(values - true_values)
    gradient_errors = np.linalg.norm(jacobian - true_jacobian, axis=-1)
    columns = (errors, net.error(theta, X), errors / tolerance / sizes)
    return family, np.stack([*columns, gradient_errors / (10 * tolerance) / sizes]).reshape(4, -1)


def coverage(circuits=200, first=0):
    numbers = range(first, first + circuits)
    print_table(compare(case, number, TOLERANCES[number % 3]) for number in numbers)


def structured(circuits=720, first=0):
    """Every family meets every tolerance."""
    print_table(
        compare(structured_case, number, TOLERANCES[number // len(FAMILIES) % 3])
        for number in range(first, first + circuits)
    )


def print_table(comparisons):
    results = defaultdict(list)
    for family, result in comparisons:
        results[family].append(result)
    results["all"] = [result for each in results.values() for result in each]
    print(
        "| Family | Circuits | Refused | Values | Covered | Stated over true error, median ", end=""
    )
    print("| RMS error over tolerance | Gradients within their bound |\n" + "|---" * 8 + "|")
    for family, each in results.items():
        answered = [result for result in each if result is not None]
        if not answered:
            print(f"| {family} | {len(each)} | {len(each)} |")
            continue
        errors, stated, of_tolerance, of_bound = np.hstack(answered)
        is_off = errors > ROUNDING
        print(
            f"| {family} | {len(each)} | {len(each) - len(answered)} | {len(errors)} "
            f"| {np.mean(errors <= stated + ROUNDING):.1%} "
            f"| {np.median(stated[is_off] / errors[is_off]):.1f} "
            f"| {np.sqrt(np.mean(of_tolerance**2)):.2f} | {np.mean(of_bound <= 1):.1%} |"
        )


def drift(steps=120):
    qubits, matchings = grid_matchings(4)
    gates = efficient(qubits, matchings, 12, "ZZ")
    energy = ising(qubits, matchings, 2.0)
    exact = network(*gates, energy)
    net = network(*gates, energy, tolerance=0.02, strategy=TRUNCATED)
    start = np.random.default_rng(0).normal(0, 0.1, gates.weights)
    options = {"record_weights": True, "record_every": 30}
    run = wq.train(net, None, None, start, wq.Adam(0.02, steps), **options)
    print(run)
    for step, theta in zip(run.recorded, run.weights, strict=True):
        stated = f"{run.loss[step]:.4f} ± {net.error(theta)[0]:.4f}"
        print(f"step {step}: energy {stated}, exactly {exact(theta)[0]:.4f}")


def train(steps=100):
    qubits, edges = heavy_hex()
    energy = ising(qubits, [edges], 2.0)
    began = time.perf_counter()
    net = network(*hex_ansatz(10, "ZZ"), energy, init=wq.Normal(0, 0.1), tolerance=0.02)

    def report(state):
        if state.step % 10 == 0:
            times = f"{time.perf_counter() - began:.0f} s, {time.process_time():.0f} s of processor time"
            print(f"step {state.step}: energy {state.loss:.3f} after {times}", flush=True)

    run = wq.train(net, None, None, net.init(seed=0), wq.Adam(0.02, steps), callback=report)
    print(f"{run}, ± {net.error(run.theta)[0]:.3f}, on {wq.get_threads()} threads")


if __name__ == "__main__":
    commands = {command.__name__: command for command in (coverage, structured, drift, train)}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](*map(int, sys.argv[2:]))
