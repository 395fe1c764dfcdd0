"""The time of the main commands, each in a process of its own.

    python -m benchmarks.cli.commands [WORD ...]

Run it on an idle machine, after one run has compiled the inner loops.
"""

import inspect
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.datasets import make_classification, make_friedman1

from benchmarks.helpers import pairs

# The command line loads a circuit file by its path, so the file holds a copy of pairs.py.
CIRCUITS = f"""{inspect.getsource(pairs)}
entangling4 = entangling(4)
qcnn8 = qcnn(8)
reuploading6 = reuploading(6)
def entangling12(features):
    return wq.Network(entangling(12, 4)(features).circuit)
"""
FOLD = """
import json
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from wideqnn.estimators import QNNClassifier
X, y = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, stratify=y, random_state=0)
print(json.dumps({"test_accuracy": QNNClassifier().fit(X, y).score(X_test, y_test)}))
"""

FIRST_TIME = ", with nothing compiled"

# Each has the seconds that it must stay under on two cores.
COMMANDS = {
    "forecast wine": 5,
    f"forecast wine{FIRST_TIME}": 15,
    "forecast breast_cancer": 6,
    "forecast digits": 40,
    "forecast small.csv --qubits 4": 15,
    "forecast small.csv --qubits 12": 15,
    "forecast small.csv --circuit circuits.py:entangling4": 15,
    "forecast small.csv --circuit circuits.py:reuploading6": 15,
    "forecast small.csv --circuit circuits.py:qcnn8": 15,
    "forecast small.csv --circuit circuits.py:entangling12": 15,
    "forecast friedman.csv": 60,
    "forecast classes.csv": 60,
    "diagnose digits": 60,
    "train friedman.csv --out model.wqnn": 60,
    "train classes.csv --out model.wqnn": 60,
    "train digits --out model.wqnn": 60,
    "QNNClassifier on a fold of digits": 30,
}


def write_inputs(folder):
    tables = {
        "small": make_classification(500, 4, n_informative=3, n_redundant=0, random_state=0),
        "friedman": make_friedman1(1999, noise=0.3, random_state=0),
        "classes": make_classification(1999, 30, n_informative=20, n_classes=5, random_state=0),
    }
    for name, (X, y) in tables.items():
        np.savetxt(folder / f"{name}.csv", np.column_stack([X, y]), delimiter=",", fmt="%.8g")
    (folder / "circuits.py").write_text(CIRCUITS)


def measure(name, folder):
    words = name.removesuffix(FIRST_TIME).split()
    is_fold = name.startswith("QNN")
    arguments = ["-c", FOLD] if is_fold else ["-m", "wideqnn", *words, "--json"]
    empty_cache = {"NUMBA_CACHE_DIR": str(folder / "cache")} if name.endswith(FIRST_TIME) else {}
    cpu_before = sum(os.times()[2:4])
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | empty_cache,
        capture_output=True,
        check=True,
    )
    seconds = time.perf_counter() - began
    cpu_seconds = sum(os.times()[2:4]) - cpu_before
    result = json.loads(done.stdout)
    score = result.get("test_accuracy", result.get("test_r2"))
    source = f"{result.get('chosen_by', '')}, {result.get('trained_seeds', '')}".strip(", ")
    print(
        f"| {name} | {seconds:.1f} s | {cpu_seconds:.1f} s | {COMMANDS[name]} s | {score:.3f} | "
        f"{source} |",
        flush=True,
    )


if __name__ == "__main__":
    print("| command | time | CPU time | target | score | chosen by, seeds |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as temporary:
        write_inputs(Path(temporary))
        for name in COMMANDS:
            if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
                measure(name, Path(temporary))
