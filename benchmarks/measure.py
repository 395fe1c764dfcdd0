"""Time one workload in one tool, in this process: measure.py WORKLOAD TOOL RESULT.npz"""

import importlib
import resource
import statistics
import sys
import time

import numpy as np


def main(workload, tool, path):
    importlib.import_module("quimb.tensor" if tool == "quimb" else tool)
    if tool == "wideqnn":
        start = getattr(importlib.import_module("ours"), workload.lower())()
    else:
        start = getattr(importlib.import_module("peers"), f"{workload.lower()}_{tool}")
    began = time.perf_counter()
    call = start()
    value, derivative = call()
    first, times = time.perf_counter() - began, []
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    while len(times) < 5 or sum(times) < 1:
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    np.savez(
        path,
        value=value,
        derivative=derivative,
        first=first,
        steady=statistics.median(times),
        megabytes=megabytes,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
