"""Does a mixture's error fall as 1/n? Cohen's (2024) chapter 3, and an experiment that can tell."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from wideqnn._arrays import Floats
from wideqnn._checks import whole_number
from wideqnn._circuit.circuit import Circuit
from wideqnn._circuit.laws import Uniform
from wideqnn._circuit.observables import Projector
from wideqnn._meanfield.limits import encoding_floor
from wideqnn._meanfield.mixture import Mixture
from wideqnn._meanfield.three_spin import ThreeSpin
from wideqnn._models.network import Network
from wideqnn._studies.figures import add_legend, curves, panels
from wideqnn._studies.runner import (
    Rows,
    Study,
    StudyUnit,
    exponents_of,
    mean_and_error,
    run_units,
    write_study,
)
from wideqnn._training.flow import GradientFlow
from wideqnn._training.linear import laziness
from wideqnn._training.optimizers import Adam
from wideqnn._training.train import train
from wideqnn.circuits import brickwork, thesis

if TYPE_CHECKING:
    from distributed import Client

_THESIS_DIMENSION = 5
_THESIS_ROWS = 48
_THESIS_STEPS = 200
_THESIS_RATE = 0.01
_CURVE_WIDTH = 4  # of the thesis's figure 3.3
_TIMES = (1.0, 10.0, 100.0)
_LATE_TIME = 1000.0
_FEWEST_FITTED = 16  # experts; fewer steepen the fit at later times
_ENCODING_SHARE = 0.5  # of the thesis's range of angles, at which the floor is a few per cent
_SPHERE_ROWS = 1000
_REGIME_ROWS = 24
_REGIME_TIME = 300.0


def study_meanfield(
    folder: str | os.PathLike[str],
    *,
    quick: bool = False,
    seed: int = 0,
    client: "Client | None" = None,
) -> Study:
    """Measure how a mixture's error falls with its experts, and repeat Cohen's chapter 3.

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
    units = [StudyUnit(_chapter_three, (width, 1, _THESIS_STEPS, seed)) for width in range(1, 11)]
    for width in (1, 2, 4) if quick else (1, 2, 3, 4, 6, 8, 10, 12, 16):
        units.append(StudyUnit(_chapter_three, (width, *((3, 600) if quick else (8, 4000)), seed)))
    for qubits in (3,) if quick else (3, 4, 5):
        for power in range(1, 5 if quick else 7):
            units.append(
                StudyUnit(_scaling, (qubits, 4**power, 16 if quick else 32, _TIMES[-1], seed))
            )
        # By then the flow is stiff, and a run takes twenty times as many gradients.
        units += [
            StudyUnit(_scaling, (qubits, 4**power, 4, _LATE_TIME, seed))
            for power in range(1, 5)
            if not quick
        ]
    units += [StudyUnit(_regimes, (4**power, seed)) for power in range(2, 5 if quick else 7)]
    settings = {"study": "meanfield", "quick": quick, "seed": whole_number(seed, "seed")}
    table = run_units(Path(folder), settings, units, client)
    return write_study(Path(folder), Study(table, _exponents(table)), _figures(table))


def _chapter_three(rng: np.random.Generator, width: int, seeds: int, steps: int, seed: int) -> Rows:
    """The thesis leaves open the depth, observable, data and rate; docs/mean-field.md gives ours."""
    X, y = ThreeSpin(_THESIS_DIMENSION, seed).sample(_THESIS_ROWS, seed, curve=True)
    circuit = thesis(width, inputs=_THESIS_DIMENSION)
    reach = 1 / math.sqrt(_THESIS_DIMENSION)
    linear = np.arange(circuit.num_weights) >= circuit.num_weights - width * (_THESIS_DIMENSION + 1)
    network = Network(
        circuit,
        norm=width,
        init=Uniform(np.where(linear, -reach, 0), np.where(linear, reach, 2 * np.pi)),
    )
    optimizer = Adam(_THESIS_RATE, steps)
    run = train(
        network,
        X,
        y / np.abs(y).max(),
        network.init(rng, size=seeds),
        optimizer,
        progress=False,
    ).completed()
    errors = 2 * run.loss / len(X)
    place = {
        "experiment": "thesis" if seeds == 1 else "thesis, longer",
        "qubits": width,
        "width": width,
    }
    # Adam's loss jitters on its plateau, and differs between seeds by orders of magnitude.
    final = errors[:, -1] if seeds == 1 else np.median(errors[:, -steps // 10 :], axis=1)
    rows = [
        place | {"time": steps, "quantity": "final error", "seed": index, "value": error}
        for index, error in enumerate(final)
    ]
    if width == _CURVE_WIDTH:
        curve = np.median(errors, axis=0)
        rows += [
            place | {"time": step, "quantity": "error", "value": curve[step]}
            for step in range(0, steps + 1, steps // 100)
        ]
    return rows


def _sphere(qubits: int, rows: int, seed: int) -> tuple[Floats, Floats]:
    X, y = ThreeSpin(qubits, [seed, qubits]).sample(rows, seed)
    return _ENCODING_SHARE * np.pi * X / math.sqrt(qubits), y / math.sqrt(np.mean(y**2))


def _expert(qubits: int) -> Network:
    circuit = Circuit(qubits, qubits, 4 * qubits)
    each = np.arange(qubits)
    circuit.ry(2 * circuit.inputs, each)
    for layer, weights in enumerate(circuit.weights.reshape(4, qubits)):
        if layer:
            circuit.cz(each[:-1], each[1:])
        circuit.ry(weights, each)
    return Network(circuit, Projector("0" * qubits))


def _scaling(
    rng: np.random.Generator, qubits: int, experts: int, seeds: int, end: float, seed: int
) -> Rows:
    (X, y) = _sphere(qubits, _SPHERE_ROWS, seed)
    mixture = Mixture(_expert(qubits), experts)
    times = _TIMES if end in _TIMES else (end,)
    size = _SPHERE_ROWS
    theta = mixture.init(rng, size=seeds)
    run = mixture.flow(X, y, theta, times, tolerance=1e-4, record=X, progress=False).completed()
    floor = encoding_floor(mixture.network, X, y) / size
    rows = []
    assert run.predictions is not None
    for index, time in enumerate(times, start=1):
        values = run.predictions[:, index]
        losses = run.loss[:, index] / size
        spreads = np.square(values - values.mean(axis=0)).mean(axis=1) * seeds / (seeds - 1)
        place = {"experiment": "mixture", "qubits": qubits, "width": experts, "time": time}
        for quantity, each in (
            ("variance", spreads),
            ("loss", losses),
            ("loss above floor", losses - floor),
        ):
            if quantity != "variance" or time in _TIMES:  # the late runs have too few seeds for it
                rows.append(place | {"quantity": quantity} | mean_and_error(each))
    return rows


def _regimes(rng: np.random.Generator, width: int, seed: int) -> Rows:
    """A mixture and a wide network learn the same rows, the network until its loss is as low."""
    (X, y) = _sphere(3, _REGIME_ROWS, seed)
    mixture = Mixture(_expert(3), width)
    run = mixture.flow(
        X, y, mixture.init(rng, size=4), [_REGIME_TIME], tolerance=1e-5, progress=False
    ).completed()
    before, after = (mixture.kernel(theta, X) for theta in (run.initial_theta, run.theta))
    drift = np.linalg.norm(after - before, axis=(1, 2)) / np.linalg.norm(before, axis=(1, 2))
    network = Network(brickwork(width, 4, 3)).normalized(X)
    goal = run.loss[:, -1].mean()
    flow = GradientFlow(np.geomspace(1e-3, 1e3, 61), tolerance=1e-5)
    wide = train(
        network,
        X,
        y,
        network.init(rng, size=4),
        flow,
        callback=lambda state: state.loss.mean() <= goal,
        progress=False,
    ).completed()
    return [
        {"experiment": "regimes", "qubits": 3, "width": width, "quantity": quantity}
        | mean_and_error(values)
        for quantity, values in (
            ("drift of M", drift),
            ("drift of the NTK", laziness(wide).kernel_drift),
        )
    ]


def _exponents(table: Any) -> Any:
    """Each target alone, and all together: their logarithms are averaged at each width."""
    fitted = table[
        (table["quantity"] != "error")
        & ((table["experiment"] != "mixture") | (table["width"] >= _FEWEST_FITTED))
    ]
    mixture = fitted[fitted["experiment"] == "mixture"]
    keys = ["experiment", "quantity", "time"]
    pooled = (
        mixture.groupby([*keys, "width"], sort=False)["value"]
        .agg(lambda values: np.exp(np.log(values).mean()))
        .reset_index()
    )
    each = fitted.assign(
        target=[
            f"{qubits} qubits" if name == "mixture" else ""
            for name, qubits in fitted[["experiment", "qubits"]].to_numpy()
        ]
    )
    return exponents_of(pd.concat([each, pooled.assign(target="all")]), [*keys, "target"], "width")


def _figures(table: Any) -> Iterator[tuple[str, Any]]:
    def chosen(experiment: str, quantity: str) -> Any:
        return table[
            table["experiment"].str.startswith(experiment) & (table["quantity"] == quantity)
        ]

    figure, (final, curve) = panels(2)
    ends = chosen("thesis", "final error")
    medians = ends.groupby(["experiment", "width"])[["value", "stderr"]].median().reset_index()
    curves(final, medians, "width", "experiment", "Mean squared error after training", log_x=False)
    seeds = ends[ends["experiment"] != "thesis"]
    final.plot(seeds["width"], seeds["value"], ".", color="C1", alpha=0.3)
    steps = chosen("thesis", "error").rename(columns={"time": "step"})
    curves(
        curve,
        steps,
        "step",
        "experiment",
        f"Mean squared error at width {_CURVE_WIDTH}",
        log_x=False,
        marker="",
    )
    yield "thesis", figure

    figure, (variance, loss, regimes) = panels(3)
    for axis, quantity, title in (
        (variance, "variance", "Variance between seeds"),
        (loss, "loss above floor", "Loss above the floor"),
    ):
        rows = chosen("mixture", quantity).rename(columns={"width": "experts"})
        curves(axis, rows, "experts", "time", title, label="t = {:g}")
    experts = rows["experts"].unique()
    variance.plot(experts, 2 / experts, ":", color="grey", label="1/n")
    add_legend(variance)
    curves(
        regimes,
        table[table["experiment"] == "regimes"],
        "width",
        "quantity",
        "Mixture (experts) and network (qubits)",
    )
    yield "scaling", figure
