"""Lattices of growing depth, which nobody can simulate, against assumptions A5 to A8.

Once a torus is wider than a light cone, its kernels per qubit and its cones' sizes no longer change
with the width. So one lattice for each depth tells about every width.
"""

import math
from typing import Any

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._models.network import Network
from wideqnn._studies.figures import curves, panels
from wideqnn._studies.runner import Rows, StudyUnit, exponents_of
from wideqnn.circuits import lattice

FAMILY = "deep lattice"
_DEPTHS = (4, 8, 12, 16, 20)  # whole cycles of the lattice's four matchings
_QUICK_DEPTHS = (2, 4, 6)
_FEATURES = 4
_ROWS = 4
_SPAN = 0.5  # of each feature, either way
_VARIANCE = "variance per qubit"
_INPUTS = ("fixed inputs", "shrinking inputs")


def depth_units(quick: bool, seed: int) -> list[StudyUnit]:
    rtol = 0.05 if quick else 0.005
    return [
        StudyUnit(_depth, (layers, rtol, seed)) for layers in (_QUICK_DEPTHS if quick else _DEPTHS)
    ]


def _depth(rng: np.random.Generator, layers: int, rtol: float, seed: int) -> Rows:
    side = _FEATURES * math.ceil((layers + 2) / _FEATURES)
    network = Network(lattice(side, side, layers, _FEATURES), norm=side)
    fixed = np.random.default_rng(seed).uniform(-_SPAN, _SPAN, (_ROWS, _FEATURES))
    X = np.vstack([fixed, fixed * math.sqrt(_DEPTHS[0] / layers)])
    kernels = network.kernels(X, method="paths", rtol=rtol, seed=int(rng.integers(2**62)))
    variance = kernels.covariance.max()
    cones = network.light_cones()
    measured = {
        _VARIANCE: (variance, kernels.covariance_stderr.max()),
        "NTK over variance": (kernels.ntk.max() / variance, kernels.ntk_stderr.max() / variance),
        "future cone": (cones.future, 0.0),
        "past cone": (cones.past, 0.0),
    }
    for name, width in _widths(layers, variance, cones.future, cones.past).items():
        measured[f"qubits for {name}"] = (width, math.nan)
    for index, inputs in enumerate(_INPUTS):
        block = (slice(index * _ROWS, (index + 1) * _ROWS),) * 2
        for name, kernel, stderr in (
            ("covariance", kernels.covariance[block], kernels.covariance_stderr[block]),
            ("NTK", kernels.ntk[block], kernels.ntk_stderr[block]),
        ):
            error = _off_diagonal(stderr) / kernel.max()
            correlation = _off_diagonal(kernel) / kernel.max()
            measured[f"{name} correlation, {inputs}"] = (correlation, error)
        ntk = kernels.ntk[block]
        measured[f"least eigenvalue, {inputs}"] = (np.linalg.eigvalsh(ntk)[0] / ntk.max(), math.nan)
    place = {"family": FAMILY, "qubits": side**2, "layers": layers, "stage": "start", "time": 0.0}
    return [
        place | {"quantity": quantity, "value": value, "stderr": stderr}
        for quantity, (value, stderr) in measured.items()
    ]


def _off_diagonal(square: Floats) -> float:
    return float(square[np.triu_indices(len(square), 1)].mean())


def _widths(layers: int, variance: float, future: int, past: int) -> dict[str, float]:
    """The widths m at which the ratios of A6 and A7 (B.3, B.4) fall to 1, with N² = m · variance."""
    sixth = ((future * past) ** 2 / variance**1.5) ** 2
    seventh = sixth
    for _ in range(10):  # The width appears in a logarithm too, so this settles at once.
        log_norm = math.log(seventh * variance) / 2
        seventh = (layers**2 * future**6 * past**3 * log_norm / variance**2.5) ** 2
    return {"A6": sixth, "A7": seventh}


def depth_exponents(table: Any) -> Any:
    """The power of the width m with which a qubit's variance falls, at a depth of log₂ m."""
    variances = table[table["quantity"] == _VARIANCE]
    widths = variances.assign(qubits=2 ** variances["layers"])
    return exponents_of(widths, ["family", "quantity", "stage"], "qubits")


def depth_figure(table: Any) -> Any:
    figure, axes = panels(3)
    for axis, pattern, title, ylabel in zip(
        axes,
        (_VARIANCE, "qubits for", "correlation"),
        (
            "Variance of the output on a lattice",
            "Width that the paper's assumptions need",
            "How alike different rows look",
        ),
        ("variance per qubit, N(m)² / m", "qubits at which the ratio falls to 1", "correlation"),
        strict=True,
    ):
        rows = table[table["quantity"].str.contains(pattern)]
        curves(axis, rows, "layers", "quantity", title, ylabel=ylabel, log_x=False)
    axes[-1].set(yscale="linear", ylim=(0, 1))
    return figure
