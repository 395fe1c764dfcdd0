"""Deep circuits beside quimb, on one core: workload W10, 30 varied circuits, and the time to refuse.

python -m benchmarks.compile.trees [w10] [varied] [refusals] [--python QUIMB'S PYTHON] [--batching loop]

It exits with 1 if a number differs or a target is missed.
"""

import argparse
import json
import subprocess
import sys
import time

import numpy as np

import wideqnn as wq
from benchmarks.compile.trees_cases import VARIED, W10, angles
from benchmarks.helpers.environments import AGREEMENT, python_for, run_warm, use_one_core
from benchmarks.helpers.families import cubic_graph, grid_ansatz, hex_ansatz, network, qaoa
from benchmarks.helpers.timing import timed

MUST_REACH = 2
QUICK_FOR_QUIMB = 1.0  # seconds, for a value that we may then not refuse
LONGEST_REFUSAL = 5.0  # seconds of CPU time
LONGEST_TRIED = 20.0  # planned seconds
NO_INPUTS = np.zeros((1, 0))


def ask_quimb(options, name):
    python = options.python or python_for("quimb")
    command = [python, "-m", "benchmarks.compile.trees_quimb", name, options.batching]
    run = run_warm(command, stdout=subprocess.PIPE)
    return json.loads(run.stdout.splitlines()[-1])


def network_of(gates, term):
    return network(*gates, {" ".join(f"{letter}{qubit}" for qubit, letter in term.items()): 1.0})


def w10(options):
    print(
        "| Circuit | quimb | Ours | Ratio | First answer: its, ours | Products: its, ours | Gap |"
    )
    print("|---|---|---|---|---|---|---|")
    for name, make in W10.items():
        gates, term = make()
        net = network_of(gates, term)
        theta = angles(gates)
        ours, first, seconds = timed(lambda n=net, t=theta: n.value_and_jacobian(t, NO_INPUTS))
        peer = ask_quimb(options, name)
        expected = (peer["values"], peer["gradients"])
        gap = max(np.abs(a[:, 0] - b).max() for a, b in zip(ours, expected, strict=True))
        ratio = peer["seconds"] / seconds
        print(
            f"| {name} | {1e3 * peer['seconds']:.3g} ms | {1e3 * seconds:.3g} ms | {ratio:.3g}× "
            f"| {peer['first']:.2g} s, {first:.2g} s "
            f"| {peer['products']:.1e}, {net.plan().operations / 2:.1e} | {gap:.0e} |",
            flush=True,
        )
        yield ratio >= MUST_REACH and gap < AGREEMENT


def varied(options):
    print("| Circuit | quimb's value | Our engine | Our planning | Our value | Gap |")
    print("|---|---|---|---|---|---|")
    for name, make in VARIED.items():
        gates, term = make()
        net = network_of(gates, term)
        peer = ask_quimb(options, name)
        theirs = f"{peer['seconds']:.2g} s" if "value" in peer else "not tried"
        row = f"| {name} | {theirs}, 10^{peer['products']:.1f} products"
        start = time.process_time()
        try:
            plan = net.plan()
        except wq.TooCostlyError:
            print(f"{row} | refused | {time.process_time() - start:.2g} s | | |", flush=True)
            yield peer.get("seconds", np.inf) >= QUICK_FOR_QUIMB
            continue
        row += f" | {plan.engine} | {time.process_time() - start:.2g} s"
        if plan.seconds > LONGEST_TRIED:
            print(f"{row} | not tried | |", flush=True)
            continue
        start = time.process_time()
        value = net(angles(gates)[0], NO_INPUTS).item()
        gap = abs(value - peer.get("value", np.nan))
        print(f"{row} | {time.process_time() - start:.2g} s | {gap:.0e} |", flush=True)
        yield "value" not in peer or gap < AGREEMENT


def refused_cases():
    """Each family from near its first refusal on, with one term and with the sum of all."""
    for layers in (9, 10, 20, 60):
        yield f"hex_ansatz({layers})", hex_ansatz(layers), {"Z62": 1.0}, None
    yield 'hex_ansatz(10, "ZZ")', hex_ansatz(10, "ZZ"), {"Z62": 1.0}, None
    for layers in (13, 14, 40):
        yield f"grid_ansatz(10, {layers})", grid_ansatz(10, layers), {"Z55": 1.0}, None
    for nodes, depth in ((100, 6), (300, 6), (1000, 7)):
        edges = [f"Z{first} Z{second}" for first, second in cubic_graph(nodes)]
        gates, _ = qaoa(nodes, depth)
        yield f"qaoa({nodes}, {depth})", gates, {edges[0]: 1.0}, dict.fromkeys(edges, 1.0)


def refusals(_):
    print("| Circuit | One term | All terms |\n|---|---|---|")
    network(*hex_ansatz(6), {"Z62": 1.0}).plan()  # This loads the compiled loops.
    for name, gates, *observables in refused_cases():
        cells = []
        for observable in observables:
            net = network(*gates, observable)
            start = time.process_time()
            try:
                net.plan()
                cells.append("computed")
            except wq.TooCostlyError as error:
                seconds = time.process_time() - start
                cells.append(f"{seconds:.1f} s")
                yield seconds < LONGEST_REFUSAL and "tolerance=" in str(error)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main():
    parts = {"w10": w10, "varied": varied, "refusals": refusals}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--python", help="an interpreter with requirements-quimb.txt installed")
    parser.add_argument(
        "--batching", choices=["vmap", "loop"], default="vmap", help="how JAX takes W10's points"
    )
    options = parser.parse_args()
    wq.set_threads(1)
    use_one_core()
    outcomes = [passed for part in options.parts for passed in parts[part](options)]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
