"""Time every kind of work beside what a user would otherwise take, on one core.

Arguments choose the cases whose names contain them, and "features" chooses all those of
features.py. Exits with 1 if a number differs.
"""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.broad.cases import CASES
from benchmarks.broad.features import FEATURES
from benchmarks.helpers.environments import python_for, use_one_core
from benchmarks.helpers.timing import timed

AGREEMENT = 1e-8  # relative
_GATES = 50_000


def measure_here(name, tool, path):
    if tool == "wideqnn":
        from benchmarks.broad.cases_ours import prepare
    else:
        from benchmarks.broad import cases_peers

        prepare = getattr(cases_peers, tool)
    result, first, steady = timed(prepare(CASES[name]), calls=3, seconds=0.5)
    np.savez(path, result=np.ravel(result), first=first, steady=steady)


def measure(name, tool):
    # PyTorch is in this environment only.
    python = python_for("wideqnn" if tool in ("wideqnn", "pennylane_torch") else "peers")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "result.npz"
        command = [python, "-m", __spec__.name, "--here", name, tool, path]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return dict(np.load(path))


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def report(name, ours, peer="", theirs=None):
    against = (
        "| |" if theirs is None else f"{duration(theirs)} | {float(f'{theirs / ours:.2g}'):g}× |"
    )
    print(f"| {name} | {duration(ours)} | {peer} | {against}", flush=True)


def compare(name):
    from benchmarks.broad.cases_peers import peers_of

    case, ours = CASES[name], measure(name, "wideqnn")
    peers = {peer: measure(name, peer) for peer in peers_of(case)}
    fastest = min(peers, key=lambda peer: peers[peer]["steady"])
    report(name, ours["steady"], fastest, peers[fastest]["steady"])
    # Shots and draws are random, and an estimator scales its data and draws its own weights.
    allowed = {"shots": 0.5, "kernels": 0.15}.get(case.work, AGREEMENT)
    results = [peer["result"] for peer in peers.values()]
    return case.interface == "estimator" or agree(name, ours["result"], results, allowed)


def agree(name, ours, others, allowed):
    gap = max(np.abs(np.ravel(other) - np.ravel(ours)).max() for other in others)
    agrees = gap <= allowed * max(np.abs(ours).max(), 1)
    if not agrees:
        print(f"{name}: the results differ by {gap:.1e}", file=sys.stderr)
    return agrees


def compare_feature(name):
    """All features share one process, as the peers' imports would outlast most of them."""
    feature = FEATURES[name]
    ours, peers = feature.prepare()
    result, _, steady = timed(ours, calls=3, seconds=0.3)
    found = {peer: timed(call, calls=3, seconds=0.3) for peer, call in peers.items()}
    fastest = min(found, key=lambda peer: found[peer][2])
    report(name, steady, fastest, found[fastest][2])
    return agree(name, result, [own[0] for own in found.values()], feature.allowed or AGREEMENT)


def importing():
    import qiskit

    import wideqnn as wq

    circuit, rng = qiskit.QuantumCircuit(100), np.random.default_rng(0)
    for index in range(_GATES // 2):
        circuit.ry(rng.random(), index % 100)
        circuit.cz(index % 100, (index + 1) % 100)
    second, third = qiskit.qasm2.dumps(circuit), qiskit.qasm3.dumps(circuit)
    for name, ours, peer, theirs in [
        ("OpenQASM 2", (wq.from_qasm, second), "qiskit", (qiskit.qasm2.loads, second)),
        ("OpenQASM 3", (wq.from_qasm, third), "qiskit", (qiskit.qasm3.loads, third)),
        ("Qiskit", (wq.from_qiskit, circuit), "", None),
    ]:
        times = [call and timed(partial(*call))[2] for call in (ours, theirs)]
        report(f"importing {_GATES:,} gates of {name}", times[0], peer, times[1])


def processes():
    def seconds(*arguments):
        call = partial(
            subprocess.run, [sys.executable, *arguments], check=True, capture_output=True
        )
        return timed(call, calls=3)[2]

    peer = "pennylane", seconds("-c", "import pennylane")
    report("import wideqnn", seconds("-c", "import wideqnn"), *peer)
    report("from wideqnn import Network", seconds("-c", "from wideqnn import Network"), *peer)
    with tempfile.TemporaryDirectory() as folder:
        model = f"{folder}/model"
        for command in [
            "--help",
            "forecast wine",
            "diagnose wine",
            "train wine --out {}",
            "predict {} wine",
        ]:
            name = f"wideqnn {command.format('MODEL')}"
            report(name, seconds("-m", "wideqnn", *command.format(model).split()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[""], metavar="NAME")
    parser.add_argument("--here", nargs=3, help=argparse.SUPPRESS)
    parser.add_argument("--features", nargs="+", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.here:
        return measure_here(*arguments.here)
    if arguments.features:
        return list(map(compare_feature, arguments.features)).count(False)
    use_one_core()
    print("| Case | Ours | Fastest peer | Its time | Ratio |\n" + "|---" * 5 + "|", flush=True)
    agreed = [compare(name) for name in CASES if any(part in name for part in arguments.parts)]
    if names := [
        name for name in FEATURES if any(part in f"features: {name}" for part in arguments.parts)
    ]:
        command = [sys.executable, "-m", __spec__.name, "--features", *names]
        agreed.append(subprocess.run(command, check=False).returncode == 0)
    for others in (importing, processes):
        if any(part in others.__name__ for part in arguments.parts):
            others()
    return int(not all(agreed))


if __name__ == "__main__":
    sys.exit(main())
