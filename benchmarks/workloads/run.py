"""Time wideqnn beside its peers on one core, and check that the numbers agree.

The peers are installed into two environments of their own on first use, because PennyLane and
quimb need different versions of autoray. Exits with 1 if a number differs or a target is missed.
"""

import argparse
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.helpers.environments import AGREEMENT, python_for, run_warm, use_one_core
from benchmarks.helpers.workloads import WORKLOADS


@cache
def measure(workload, tool):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "result.npz"
        command = [python_for(tool), "-m", "benchmarks.workloads.measure", workload, tool, path]
        run_warm(command, stdout=subprocess.DEVNULL)
        return dict(np.load(path))


def difference(first, second):
    return max(np.abs(first[key] - second[key]).max() for key in ("value", "derivative"))


def compare(name, every_peer):
    workload, ours = WORKLOADS[name], measure(name, "wideqnn")
    peers = {peer: measure(name, peer) for peer in workload.peers[: None if every_peer else 1]}
    fastest = min(peers, key=lambda peer: peers[peer]["steady"])
    peer, gap = peers[fastest], max(difference(ours, result) for result in peers.values())
    ratio = peer["steady"] / ours["steady"]
    print(
        f"| {name} | {fastest} | {peer['steady'] * 1e3:.3g} ms | {ours['steady'] * 1e3:.3g} ms "
        f"({ours['early'] * 1e3:.3g} in the first calls) "
        f"| {ratio:.3g}× | {workload.must_reach}× | {workload.aim}× | {peer['first']:.2g} s "
        f"| {ours['first']:.2g} s, {ours['megabytes']:.0f} MB ({ours['megabytes_before']:.0f} "
        f"before) | {gap:.0e} |"
    )
    return ratio >= workload.must_reach and gap < AGREEMENT


def compare_kernels():
    """No peer has exact kernels, so the yardstick is the peer's time on W1."""
    narrow, wide = measure("W9", "wideqnn"), measure("W9_wide", "wideqnn")
    share = narrow["steady"] / measure("W1", "tensorcircuit")["steady"]
    growth, gap = wide["steady"] / narrow["steady"], difference(narrow, wide)
    print(
        f"\nW9: {narrow['steady'] * 1e3:.3g} ms, {share:.2f} of the peer's W1 (at most 2). At 100,000 "
        f"qubits {growth:.2f} of that (at most 1.5), after {wide['first']:.2g} s for the first answer. "
        f"Per qubit the two differ by {gap:.0e}."
    )
    return share <= 2 and growth <= 1.5 and gap < AGREEMENT


def main():
    names = [*WORKLOADS, "W9"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(names)}; by default all"
    )
    parser.add_argument("--every-peer", action="store_true", help="not only the fastest known")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(names):
        parser.error(f"unknown workloads: {', '.join(sorted(unknown))}")
    use_one_core()
    chosen = arguments.workloads or names
    print(
        "| | peer | its time | ours | ratio | must reach | aim | its first answer | ours | "
        "largest difference |"
    )
    print("|---" * 10 + "|")
    met = [compare(name, arguments.every_peer) for name in chosen if name != "W9"]
    if "W9" in chosen:
        met.append(compare_kernels())
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
