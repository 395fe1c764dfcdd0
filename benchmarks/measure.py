"""Time one workload in one tool, in this process: measure.py WORKLOAD TOOL RESULT.npz"""

import importlib
import resource
import sys
import time

import numpy as np
from timing import timed


def main(workload, tool, path):
    importlib.import_module("quimb.tensor" if tool == "quimb" else tool)
    if tool == "wideqnn":
        start = getattr(importlib.import_module("ours"), workload.lower())()
    else:
        start = getattr(importlib.import_module("peers"), f"{workload.lower()}_{tool}")
    began = time.perf_counter()
    call = start()
    made = time.perf_counter() - began
    (value, derivative), first, steady = timed(call)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    np.savez(
        path,
        value=value,
        derivative=derivative,
        first=made + first,
        steady=steady,
        megabytes=megabytes,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
