"""How far real networks are from their Gaussian process, width by width."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from wideqnn._arrays import Floats
from wideqnn._checks import whole_number
from wideqnn._circuit.observables import Projector
from wideqnn._forecast.forecast import Forecast
from wideqnn._models.network import Network
from wideqnn._studies.depth import FAMILY, depth_exponents, depth_figure, depth_units
from wideqnn._studies.figures import curves, panels
from wideqnn._studies.runner import (
    Rows,
    Study,
    StudyUnit,
    exponents_of,
    mean_and_error,
    run_units,
    write_study,
)
from wideqnn._theory.bounds import bounds
from wideqnn._theory.cumulants import cumulant_distance
from wideqnn._theory.wasserstein import wasserstein
from wideqnn._training.flow import GradientFlow
from wideqnn._training.linear import laziness
from wideqnn._training.train import train
from wideqnn.circuits import brickwork, lattice

if TYPE_CHECKING:
    from distributed import Client

_FEATURES = 4
_TRAINING_ROWS = 4
_TEST_ROWS = 2
_STAGES = ("start", "early", "middle", "infinite")
_E_FOLDS = 20  # of the slowest mode, which stands for infinite time
_LAZY_MEMBERS = 32
_BOUNDS = ("5.1", "several outputs", "Ross", "BKR", "7.1 move", "7.1 gap", "5.2")
# (width, networks): the widest are dear, and their distances are far below any floor anyway.
_WIDE = ((16, 1000), (64, 1000), (256, 1000), (1024, 300), (4096, 100))
_ENSEMBLES = {
    "chain": _WIDE,
    "lattice": _WIDE[:4],
    "log depth": _WIDE[:4],
    "global": tuple((qubits, 1000) for qubits in (4, 6, 8, 12, 16)),
}
_UNFITTED = ("bound", "trivial", "floor", "W1 joint")


def study_gaussian(
    folder: str | os.PathLike[str],
    *,
    quick: bool = False,
    seed: int = 0,
    client: "Client | None" = None,
) -> Study:
    """Train ensembles over a range of widths, and measure how far they are from their forecast.

    For lattices of growing depth, which are too deep to train, it measures the kernels, the norm
    N(m) and the light cones instead.

    Parameters
    ----------
    folder : path
        Where the tables and plots are written. Run again on the same folder, the study resumes.
    quick : bool
        Whether to take fewer and narrower models.
    seed : int
        For the data and the initial weights.
    client : distributed.Client, optional
        The study's parts then run on its Dask cluster.

    Returns
    -------
    Study
        The measurements and the fitted exponents.
    """
    units = []
    for family, ensembles in _ENSEMBLES.items():
        for qubits, members in ensembles[: 3 if quick else None]:
            units.append(StudyUnit(_training, (family, qubits, 40 if quick else members, seed)))
    for family in ("chain", "lattice", "log depth", "skewed chain"):
        for qubits, _ in _WIDE[: 3 if quick else None]:
            units.append(
                StudyUnit(_initialisation, (family, qubits, 2000 if quick else 20_000, seed))
            )
    settings = {"study": "gaussian", "quick": quick, "seed": whole_number(seed, "seed")}
    table = run_units(Path(folder), settings, units + depth_units(quick, seed), client)
    by_depth = table[table["family"] == FAMILY]
    by_width = table[table["family"] != FAMILY]
    exponents = pd.concat([_exponents(by_width), depth_exponents(by_depth)], ignore_index=True)
    figures = [*_figures(by_width), ("depth", depth_figure(by_depth))]
    return write_study(Path(folder), Study(table, exponents), figures)


def _task(seed: int) -> tuple[Floats, Floats, Floats]:
    """Rows far enough apart for the kernel to be well conditioned, with labels ±1."""
    rows = np.random.default_rng(seed).uniform(-2, 2, (_TRAINING_ROWS + _TEST_ROWS, _FEATURES))
    return rows[:_TRAINING_ROWS], np.resize([1.0, -1.0], _TRAINING_ROWS), rows[_TRAINING_ROWS:]


def _network(family: str, qubits: int, rows: Floats) -> tuple[Network, int]:
    layers = {"log depth": round(math.log(qubits, 4)), "global": 2, "skewed chain": 2}.get(
        family, 4
    )
    side = math.isqrt(qubits)
    circuit = (
        lattice(side, side, layers, _FEATURES)
        if family == "lattice"
        else brickwork(qubits, layers, _FEATURES)
    )
    if family == "skewed chain":  # fixed gates after the last weights break the symmetry f → -f
        circuit.ry(0.9, range(qubits))
        circuit.rzz(1.0, range(0, qubits, 2), range(1, qubits, 2))
        circuit.rx(0.9, range(qubits))
    network = Network(circuit, Projector("0" * qubits) if family == "global" else None)
    return network.centered().normalized(rows), layers


def _initialisation(
    rng: np.random.Generator, family: str, qubits: int, samples: int, seed: int
) -> Rows:
    X, _, X_test = _task(seed)
    network, layers = _network(family, qubits, np.vstack([X, X_test]))
    distance = cumulant_distance(network, X_test[0], samples=samples, seed=rng)
    place = {"family": family, "qubits": qubits, "layers": layers, "stage": "start", "time": 0.0}
    return [
        place
        | {"quantity": "W1 from cumulants", "value": distance.value, "stderr": distance.stderr}
    ]


def _training(rng: np.random.Generator, family: str, qubits: int, members: int, seed: int) -> Rows:
    X, y, X_test = _task(seed)
    network, layers = _network(family, qubits, np.vstack([X, X_test]))
    forecast = Forecast(network, X, y)
    theta = network.init(rng, size=members)
    slowest, fastest = forecast.eigenvalues[[0, -1]]
    times = [0.0, 0.5 / fastest, 2 / slowest, _E_FOLDS / slowest]
    flow = GradientFlow(times, tolerance=1e-5)
    rows = []
    run = train(network, X, y, theta, flow, record=X_test, progress=False).completed()

    def add(stage: str, quantity: str, value: float, stderr: float = math.nan) -> None:
        place = {
            "family": family,
            "qubits": qubits,
            "layers": layers,
            "stage": stage,
            "time": times[_STAGES.index(stage)],
        }
        rows.append(place | {"quantity": quantity, "value": value, "stderr": stderr})

    assert run.predictions is not None
    for stage, time, values in zip(_STAGES, times, run.predictions.swapaxes(0, 1), strict=True):
        g = forecast.predict(X_test, time)
        followed = forecast.follow(theta, X_test, time)
        one = wasserstein(values[:, 0], (g.mean[0], g.std[0] ** 2), seed=rng)
        joint = wasserstein(values, g, truncation=1.0, seed=rng)
        for name, distance in (("W1", one), ("W1 joint", joint)):
            add(stage, name, distance.value)
            add(stage, f"floor of {name}", distance.floor, distance.floor_std)
        if time:
            add(
                stage,
                "coupling mismatch",
                **mean_and_error(np.minimum(np.linalg.norm(values - followed, axis=1), 1)),
            )
            add(stage, "moment gap", *_moment_gap(values, followed))
    lazy = laziness(
        train(network, X, y, theta[:_LAZY_MEMBERS], flow, progress=False).completed(), X_test
    )
    for name, values in vars(lazy).items():
        add("infinite", name.replace("_", " "), **mean_and_error(values))
    report = bounds(network, X, y, X_test, periodic=False)
    for name in _BOUNDS:
        bound = report[name]
        stage = "start" if "initialisation" in report[name].quantity else "infinite"
        add(stage, f"bound {name}", bound.value)
        rows[-1]["status"] = bound.status
        add(stage, f"trivial {name}", bound.trivial)
    return rows


def _moment_gap(values: Floats, followed: Floats) -> tuple[float, float]:
    """W₂ between Gaussians fitted to each test row's real and forecast values, as a root mean square.

    Both come from the same initial weights, so most of the sampling error cancels. What remains is
    the standard error.
    """
    spread = followed.std(axis=0)
    squares = np.square(values - values.mean(axis=0)) - np.square(followed - followed.mean(axis=0))
    differences = np.stack([values - followed, squares / (values.std(axis=0) + spread)])
    gap = np.square(differences.mean(axis=1))
    noise = differences.var(axis=1, ddof=1) / len(values)
    return math.sqrt(gap.sum(axis=0).mean()), math.sqrt(noise.sum(axis=0).mean())


def _exponents(table: Any) -> Any:
    """A sampled distance is fitted only at the widths where it stands clear of its own noise."""
    keys = ["family", "stage", "qubits"]
    floors = table[table["quantity"] == "floor of W1"][[*keys, "value"]].rename(
        columns={"value": "floor"}
    )
    table = table.merge(floors, how="left", on=keys)
    clear = np.where(
        table["quantity"] == "W1",
        table["value"] > 2 * table["floor"],
        table["value"] > 2 * table["stderr"],
    )
    return exponents_of(
        table[clear & ~table["quantity"].str.startswith(_UNFITTED)],
        ["family", "quantity", "stage"],
        "qubits",
    )


def _figures(table: Any) -> Iterator[tuple[str, Any]]:
    def chosen(quantity: str, stage: str) -> Any:
        return table[(table["quantity"] == quantity) & (table["stage"] == stage)]

    figure, (start, end, paired) = panels(3)
    curves(
        start,
        chosen("W1 from cumulants", "start"),
        "qubits",
        "family",
        "Distance from a Gaussian, before training",
        ylabel="Wasserstein distance W₁, from cumulants",
    )
    curves(
        end,
        chosen("W1", "infinite"),
        "qubits",
        "family",
        "Distance from the forecast, after training",
    )
    curves(
        end,
        chosen("floor of W1", "infinite").query("family == 'chain'"),
        "qubits",
        "family",
        end.get_title(),
        label="sampling noise alone",
        ylabel="Wasserstein distance W₁, from samples",
        color="grey",
        linestyle=":",
    )
    curves(
        paired,
        chosen("coupling mismatch", "infinite"),
        "qubits",
        "family",
        "Each trained network against its forecast",
        ylabel="gap in output (coupling mismatch)",
    )
    yield "distance", figure

    figure, axes = panels(3)
    titles = {
        "linear gap": "Gap from the linearised model",
        "kernel drift": "Relative change of the kernel",
        "weight move": "Largest change of a weight",
    }
    for axis, (name, title) in zip(axes, titles.items(), strict=True):
        curves(
            axis,
            chosen(name, "infinite"),
            "qubits",
            "family",
            title,
            ylabel=f"{name}, after training",
        )
    yield "laziness", figure

    figure, (initial, trained) = panels(2)
    chain = table[table["family"] == "chain"]
    for axis, stage, names in (
        (
            initial,
            "start",
            ["bound 5.1", "bound BKR", "bound Ross", "trivial Ross", "W1 from cumulants"],
        ),
        (trained, "infinite", ["bound 5.2", "trivial 5.2", "coupling mismatch"]),
    ):
        rows = chain[
            chain["quantity"].isin(names) & (chain["stage"] == stage) & np.isfinite(chain["value"])
        ]
        title = (
            "Bounds on a chain, before training"
            if stage == "start"
            else "After training (5.2's hypotheses fail)"
        )
        curves(axis, rows, "qubits", "quantity", title, ylabel="distance: bounded and measured")
    yield "bounds", figure
