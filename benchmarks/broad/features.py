"""The broad benchmark's heads, optimisers, states, kernels and measures, each at two sizes.

Each names a function from a `Setting` to our call and the peers' calls, which all return the same
numbers. The peers are PennyLane, Lightning, Qiskit, NumPy and scikit-learn, from the `test` extra.
"""

import importlib
from typing import NamedTuple

from benchmarks.broad.cases import Case, ring


class Feature(NamedTuple):
    function: str
    case: Case
    allowed: float | None  # relative difference, where rounding error is too little

    def prepare(self):
        from benchmarks.broad.features_setting import Setting

        module, name = self.function.split(".")
        module = importlib.import_module(f"benchmarks.broad.features_{module}")
        return getattr(module, name)(Setting(self.case))


# The function, then the qubits, layers and rows of either size, and then the difference allowed.
# Deeper circuits would keep JAX compiling for half a minute each.
_TABLE = {
    "head": ("training.head", (4, 2, 16), (8, 2, 1000)),
    "LBFGS": ("training.lbfgs", (4, 2, 16), (8, 2, 64), 1e-6),
    "SPSA": ("training.spsa", (4, 2, 16), (8, 2, 64)),
    "natural gradient": ("training.natural_gradient", (4, 2, 16), (8, 2, 16)),
    "Adam on a schedule": ("training.schedule", (4, 2, 16), (8, 2, 16)),
    "state": ("states.state", (4, 2, 16), (14, 2, 8)),
    "sample": ("states.sample", (4, 2, 16), (14, 2, 8), 0.04),
    "fidelity kernel": ("kernels.fidelity", (4, 2, 50), (10, 2, 1000)),
    "fidelity kernel with shots": ("kernels.fidelity_with_shots", (4, 2, 50), (10, 2, 1000), 0.04),
    "projected kernel": ("kernels.projected", (4, 2, 50), (10, 2, 1000)),
    "alignment gradient": ("kernels.alignment_gradient", (4, 2, 50), (8, 2, 300)),
    "kernel classifier": ("kernels.classifier", (4, 2, 50), (10, 2, 600)),
    "kernel regressor": ("kernels.regressor", (4, 2, 50), (10, 2, 600)),
    "kernel alignment": ("kernels.alignment", (4, 2, 50), (6, 2, 2000)),
    "geometric difference": ("kernels.geometric_difference", (4, 2, 50), (6, 2, 800)),
    "expressibility": ("states.expressibility", (4, 2, 1), (8, 2, 1)),
    "entangling capability": ("states.entangling_capability", (4, 2, 1), (10, 2, 1)),
    "classical Fisher information": ("states.classical_fisher", (4, 2, 16), (8, 2, 16)),
    "quantum Fisher information": ("states.quantum_fisher", (4, 2, 16), (8, 2, 16)),
    "effective dimension": ("states.effective_dimension", (4, 2, 16), (8, 2, 16)),
    "Fourier spectrum": ("states.fourier_spectrum", (4, 2, 1), (10, 2, 1)),
}


def _sized(name, function, small, large, allowed=None):
    for qubits, layers, rows in (small, large):
        case = Case(*ring(qubits, layers, reupload=True), rows)
        title = f"{name}, {qubits} qubits" + f", {rows:,} rows" * (rows > 1)
        yield title, Feature(function, case, allowed)


FEATURES = dict(pair for name, row in _TABLE.items() for pair in _sized(name, *row))
