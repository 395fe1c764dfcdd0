"""Random programs must each be imported with their source's value, or refused.

`python -m tests.interop.test_random_imports qiskit 0 5000` tries a range of seeds, and counts the
refusals by their cause. Even seeds have 3 wires and odd ones 14.
"""

import inspect
import re
import sys
import traceback
import warnings
from collections import Counter

import numpy as np
import pennylane as qml
import pytest
from qiskit.circuit import Gate, library

import wideqnn as wq
from tests.helpers import random_pennylane, random_qasm, random_qiskit

IMPORTERS = {"pennylane": random_pennylane, "qiskit": random_qiskit, "qasm": random_qasm}
INVALID = "the source cannot build or run it"
# PennyLane cannot decompose a symbolic gate with two controls for a device that adds noise.
KNOWN_REFUSALS = {"pennylane": {14}, "qiskit": set(), "qasm": set()}


def outcome(importer, seed):
    """None for an equal import, or else why there is none. A wrong number or a crash raises."""
    with warnings.catch_warnings(action="ignore"):
        try:
            load, source, (theta, x) = IMPORTERS[importer].program(seed, 14 if seed % 2 else 3)
        except Exception:
            return INVALID
        try:
            expected = np.ravel(source(theta, x))
        except Exception:
            expected = None
        try:
            net = load()
            values = None if expected is None else net(theta, [x]).ravel()
        except wq.InputError as error:
            return INVALID if expected is None else str(error)
    if expected is None:
        return INVALID
    np.testing.assert_allclose(values, expected, rtol=0, atol=2e-7)
    return None


@pytest.mark.parametrize("importer", IMPORTERS)
def test_random_programs(importer):
    outcomes = {seed: outcome(importer, seed) for seed in range(24)}
    refused = {seed: text for seed, text in outcomes.items() if text not in (None, INVALID)}
    assert refused.keys() == KNOWN_REFUSALS[importer], refused
    assert list(outcomes.values()).count(None) >= 18


def test_the_programs_cover_every_gate_of_qiskit():
    gates = {
        name
        for name, kind in vars(library).items()
        if inspect.isclass(kind) and issubclass(kind, Gate)
    }
    assert gates <= set(random_qiskit.UNITARIES)


def test_the_programs_cover_every_operation_of_pennylane():
    tables = ("UNITARIES", "STARTS", "MARKERS", "CHANNELS")
    drawn = {name for table in tables for name in getattr(random_pennylane, table)}
    modules = ("qubit", "channel", "identity", "meta", "op_math.controlled_ops")
    operations = {
        kind.__name__
        for kind in vars(qml.ops).values()
        if inspect.isclass(kind) and issubclass(kind, qml.operation.Operation)
        if kind.__module__.removeprefix("pennylane.ops.").startswith(modules)
    }
    assert len(operations) > 60
    assert operations - drawn <= {"Projector"}


def main(importer, first, stop):
    causes = Counter()
    examples = {}
    failures = []
    for seed in range(first, stop):
        try:
            text = outcome(importer, seed)
        except Exception:
            failures.append(seed)
            print(f"FAILED, seed {seed}:\n{traceback.format_exc(limit=-4)}", flush=True)
            continue
        cause = "equal" if text is None else re.sub(r"[0-9]+|`.*`|\[.*\]| at /\S+", "#", text)[:130]
        causes[cause] += 1
        examples.setdefault(cause, seed)
    for cause, count in causes.most_common():
        print(f"{count:5}  (such as seed {examples[cause]})  {cause}")
    print(f"{len(failures):5}  wrong or crashed: {failures}")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
