"""Accuracy and time of `wideqnn forecast`.

    python -m benchmarks.assessment.accuracy [FOLDER]

It runs the bundled sets over five seeds, and each NAME_train.csv with NAME_test.csv in FOLDER.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from wideqnn._data.files.formats import BUNDLED


def report(name, runs):
    rows = []
    for arguments in runs:
        began = time.perf_counter()
        command = [sys.executable, "-m", "wideqnn", "forecast", *arguments, "--json"]
        result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        metric = "accuracy" if result["classes"] else "r2"
        scores = [result[f"{model}_{metric}"] for model in ("test", "forecast", "linear", "rbf")]
        rows.append([*scores, time.perf_counter() - began])
    *scores, seconds = np.array(rows, float).mean(axis=0)
    print(f"| {name} | " + " | ".join(f"{score:.3f}" for score in scores) + f" | {seconds:.1f} s |")


if __name__ == "__main__":
    print("| data | one network | forecast | linear | RBF | time |\n" + "|---" * 6 + "|")
    for name in BUNDLED:
        report(name, [[name, "--seed", str(seed)] for seed in range(5)])
    for train in sorted(Path(sys.argv[1]).glob("*_train.csv")) if sys.argv[1:] else []:
        name = train.name.removesuffix("_train.csv")
        report(name, [[train, "--test", train.with_name(f"{name}_test.csv")]])
