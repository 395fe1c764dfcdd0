"""Time one workload in one tool, in this process.

python -m benchmarks.workloads.measure WORKLOAD TOOL RESULT.npz
"""

import importlib
import resource
import sys
import time

import numpy as np

from benchmarks.helpers.timing import timed

STEADY_SECONDS = 3.0  # Short tapes are compiled to machine code within the first of these.


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main(workload, tool, path):
    importlib.import_module("quimb.tensor" if tool == "quimb" else tool)
    if tool == "wideqnn":
        # As for the peers, imports are not timed. Ours would otherwise happen on first use.
        for name in ("Network", "Mixture", "from_qiskit", "from_pennylane"):
            getattr(sys.modules[tool], name)
        start = getattr(importlib.import_module("benchmarks.workloads.ours"), workload.lower())()
    else:
        peers = importlib.import_module("benchmarks.workloads.peers")
        start = getattr(peers, f"{workload.lower()}_{tool}")
    before, began = peak_megabytes(), time.perf_counter()
    call = start()
    made = time.perf_counter() - began
    (value, derivative), first, early = timed(call, calls=3, seconds=0)
    steady = timed(call, seconds=STEADY_SECONDS)[2]
    np.savez(
        path,
        value=value,
        derivative=derivative,
        first=made + first,
        early=early,
        steady=steady,
        megabytes=peak_megabytes(),
        megabytes_before=before,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
