"""Findings from the variances of the gradients."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from wideqnn._arrays import Bools, Floats
from wideqnn._diagnosis.findings import Finding
from wideqnn._errors import InputError, TooCostlyError
from wideqnn._kernels.sampled import Sampling
from wideqnn._models.network import Network

ROWS, _MOST_ROWS = 8, 64  # on which variances are averaged
_ROUGH = Sampling(rtol=0.1)
_VANISHING = 1e-3
_DEAD = 1e-14  # of the largest variance: rounding error
_MOST_SHOTS = 1e5
_FASTEST_POWER = -2.0  # a fall steeper than this counts as exponential


def weight_variances(network: Network, X: Floats) -> Floats:
    """Of each weight's gradient, (P,), as a mean over some rows and the largest over outputs."""
    moments = network._core.moments("auto", _ROUGH)
    return moments.gradient_variance(_telling_rows(X), 1 / network.norm).mean(axis=0).max(axis=0)


def _telling_rows(X: Floats) -> Floats:
    """A few random rows, and more until each feature that varies does so among them."""
    chosen = np.random.default_rng(0).permutation(len(X))[:ROWS].tolist()
    for column in X.T:
        if len(chosen) < _MOST_ROWS and not np.ptp(column[chosen]) and np.ptp(column):
            chosen.append(int(np.argmax(column != column[chosen[0]])))
    return X[chosen]


def are_dead(variances: Floats) -> Bools:
    return variances <= _DEAD * variances.max(initial=0)


def _in_plain_units(network: Network, variances: Floats) -> float:
    """The largest variance, for an observable whose largest coefficient is 1, per radian²."""
    core = network._core
    rates, unit = (
        np.abs(core.program.rate[core.program.column >= 0]),
        np.abs(core.observables.coefficients),
    )
    if not len(rates) or not len(unit):
        return 0.0
    return float(variances.max() * (network.norm / unit.max() / np.median(rates)) ** 2)


def gradient_trend(family: Callable[[int], Network], sizes: Sequence[int], X: Any = None) -> Any:
    """How gradients shrink over networks `family(size)`, where size is a width or a depth.

    Returns a DataFrame by size with `variance`, the largest of any weight's gradient for unit
    coefficients; `exact`; and `power`, the slope on logarithmic axes from the size before. A power
    that keeps steepening is a barren plateau. X may be a function of the size.
    """
    import pandas as pd

    if len(sizes := sorted(set(sizes))) < 2:
        raise InputError(f"A trend needs at least two different sizes, not {sizes}.")
    networks = {size: family(size) for size in sizes}
    variances = [
        _in_plain_units(
            network, weight_variances(network, network._inputs(X(size) if callable(X) else X))
        )
        for size, network in networks.items()
    ]
    powers = np.diff(np.log(np.maximum(variances, 1e-300))) / np.diff(np.log(sizes))
    exact = [network._core.refusal() is None for network in networks.values()]
    return pd.DataFrame(
        {"variance": variances, "exact": exact, "power": [np.nan, *powers]},
        pd.Index(sizes, name="size"),
    )


def vanishing_gradients(network: Network, variances: Floats, trend: Any) -> Finding:
    size = _in_plain_units(network, variances)
    message, fired = (
        f"The largest gradient has variance {size:.2g}, for unit coefficients and angles.",
        size < _VANISHING,
    )
    if trend is not None:
        power, sizes = trend["power"].iloc[-1], trend.index[-2:]
        fired = fired or power < _FASTEST_POWER
        message += f" From size {sizes[0]} to {sizes[1]} it goes as size^{power:.1f}."
    return Finding(
        "vanishing gradients",
        bool(fired),
        size,
        message,
        "Use fewer layers, or a sum of local terms as the observable.",
    )


def dead_weights(network: Network, variances: Floats) -> Finding:
    dead = np.flatnonzero(are_dead(variances))
    names = ", ".join(network._core.circuit.name_of(weight) for weight in dead[:5]) + ", …" * (
        len(dead) > 5
    )
    message = f"{len(dead):,} of {network.num_weights:,} weights have no gradient" + (
        f": {names}." if len(dead) else "."
    )
    remedy = (
        "Remove them, or turn their axes: a first or last RZ does nothing, nor does a gate "
        "outside every light cone."
    )
    return Finding("dead weights", len(dead) > 0, float(len(dead)), message, remedy)


def shots_needed(network: Network, X: Floats, variance: float, shots: int | None) -> Finding:
    remedy = "Use more shots, fewer layers, or a more local observable."
    try:
        noise = float(network.shot_variance(network.init(0, size=4), X[:4]).mean())
    except TooCostlyError:
        return Finding(
            "shots", False, np.nan, "The variance of one shot is too costly to compute.", remedy
        )
    needed = 100 * noise / variance
    message = (
        f"On hardware, a value needs {needed:,.0f} shots for its noise to be a tenth of its "
        "spread over the weights."
    )
    return Finding("shots", needed > (shots or _MOST_SHOTS), needed, message, remedy)
