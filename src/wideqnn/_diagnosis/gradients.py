"""Findings from the variances of the gradients."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._arrays import Bools, Floats
from wideqnn._diagnosis.findings import Finding, some_of
from wideqnn._errors import InputError, TooCostlyError
from wideqnn._kernels.result import Average
from wideqnn._kernels.sampled import Sampling
from wideqnn._models.model import function_of, shapes_of
from wideqnn._models.network import Network

if TYPE_CHECKING:
    import pandas as pd

_ROWS = 8  # on which variances are averaged, as they differ far more between weights than rows
ROUGH = Sampling(rtol=0.1)  # The findings turn on orders of magnitude.
_VANISHING = 1e-3  # Such a gradient needs 10⁵ shots to be measured to a tenth.
_MOST_SHOTS = 1e5  # about what one job on a device allows


def weight_variances(network: Network, X: Floats, tries_exact: bool = True) -> Floats:
    """The variance of each weight's gradient, (P,): a mean over rows, the largest over outputs."""
    return average_variances(network, X, tries_exact).value


def average_variances(network: Network, X: Floats, tries_exact: bool = True) -> Average:
    """`weight_variances` with their errors and method."""
    average = (_telling_rows(X), "auto", rough_sampling(tries_exact))
    value, error, used = function_of(network).gradient_variance(*average)
    return Average(value.mean(axis=0).max(axis=0), error.mean(axis=0).max(axis=0), used)


def rough_sampling(tries_exact: bool) -> Sampling:
    """Planning exact averages can take longer than drawing a few hundred cheap networks."""
    return ROUGH._replace(draws_first=not tries_exact)


def _telling_rows(X: Floats) -> Floats:
    """A few random rows, and more until each feature that varies does so among them."""
    chosen = np.random.default_rng(0).permutation(len(X))[:_ROWS].tolist()
    for column in X.T:
        if len(chosen) < 8 * _ROWS and not np.ptp(column[chosen]) and np.ptp(column):
            chosen.append(int(np.argmax(column != column[chosen[0]])))
    return X[chosen]


def are_dead(variances: Floats) -> Bools:
    return variances <= 1e-14 * variances.max(initial=0)  # Below this is rounding error.


def _in_plain_units(network: Network, variances: Floats) -> float:
    """The largest variance, for an observable whose largest coefficient is 1, per radian²."""
    function = function_of(network)
    program = function.computation.program
    rates = np.abs(program.rate[program.column >= 0])
    coefficients = np.abs(function.observables.coefficients)
    if not len(rates) or not len(coefficients):
        return 0.0
    return float(variances.max() * (network.norm / coefficients.max() / np.median(rates)) ** 2)


def gradient_trend(
    family: Callable[[int], Network],
    sizes: Sequence[int],
    X: ArrayLike | Callable[[int], ArrayLike] | None = None,
) -> "pd.DataFrame":
    """Measure how gradients shrink over a family of networks, to find a barren plateau.

    It needs no value of any network, and so works at depths that cannot be simulated.

    Parameters
    ----------
    family : callable
        Returns the network of a size, which may be a width or a depth.
    sizes : sequence of int
        At least two different sizes.
    X : array_like of shape (n, d), or callable, optional
        The inputs, or a function of the size that returns them.

    Returns
    -------
    DataFrame
        By size: `variance`, the largest of any weight's gradient for unit coefficients; `exact`;
        `power`, the slope on logarithmic axes from the size before; and `stderr`, the largest
        standard error of a variance that is not exact. A power that keeps steepening is a barren
        plateau.

    Examples
    --------
    >>> import wideqnn as wq
    >>> def family(qubits):
    ...     return wq.Network(wq.circuits.brickwork(qubits, 2, 0), wq.Projector("0" * qubits))
    >>> bool(wq.gradient_trend(family, [4, 8, 16])["power"][16] < -2)
    True
    """
    import pandas as pd

    if len(sizes := sorted(set(sizes))) < 2:
        raise InputError(f"A trend needs at least two different sizes, not {sizes}.")
    variances = []
    errors = []
    exact = []
    for size in sizes:
        network = family(size)
        rows = shapes_of(network).read_inputs(X(size) if callable(X) else X)
        average = average_variances(network, rows)
        variances.append(_in_plain_units(network, average.value))
        errors.append(_in_plain_units(network, average.error))
        exact.append(average.is_exact)
    powers = np.diff(np.log(np.maximum(variances, 1e-300))) / np.diff(np.log(sizes))
    columns = {"variance": variances, "exact": exact, "power": [np.nan, *powers], "stderr": errors}
    return pd.DataFrame(columns, pd.Index(sizes, name="size"))


def vanishing_gradients(
    network: Network, X: Floats, variances: Floats, trend: "pd.DataFrame | None"
) -> Finding:
    size = _in_plain_units(network, variances)
    message = (
        f"The largest variance of any weight's gradient is {size:.2g}, with the observable's "
        "largest coefficient taken as 1."
    )
    fired = size < _VANISHING
    if trend is not None:
        power = trend["power"].iloc[-1]
        fired = fired or power < -2  # A steeper fall counts as exponential.
        message += (
            f" From size {trend.index[-2]} to {trend.index[-1]} it scales as size^{power:.1f}."
        )
    remedy = _gradient_remedy(network, X, size) if fired else ""
    return Finding("vanishing gradients", bool(fired), size, message, remedy)


def _gradient_remedy(network: Network, X: Floats, size: float) -> str:
    """A local observable is advised only if it gives this very circuit larger gradients."""
    function = function_of(network)
    if not function.has_default_observable:
        local = Network(
            network.circuit,
            init=function.computation.init,
            tolerance=network.tolerance,
            budget=network.budget,
        )
        try:
            local_size = _in_plain_units(local, weight_variances(local, X, tries_exact=False))
        except TooCostlyError:
            local_size = 0.0
        if local_size > 4 * size:  # The gradients are then twice as large.
            return (
                f"Measure a sum of local terms: the sum of Z gives a variance of {local_size:.2g}."
            )
    return (
        "A sum of local terms does no better, so the cause lies in the gates or the noise. "
        "wq.gradient_trend over the number of layers shows whether fewer would help."
    )


def dead_weights(network: Network, variances: Average) -> Finding:
    # Paths can miss a weight whose gradient is merely small, and then say so by an error.
    is_unsure = variances.method == "paths" and variances.error.any()
    dead = np.flatnonzero(are_dead(variances.value + is_unsure * variances.error))
    message = f"{len(dead):,} of {network.num_weights:,} weights have no gradient"
    if len(dead):
        names = network.weight_names
        message += f": {some_of([names[weight] for weight in dead])}"
        message = f"At least {message}" if is_unsure else message
    elif not is_unsure:
        message = f"All {network.num_weights:,} weights have a gradient"
    else:
        message = (
            "No weight is known to have no gradient, but this estimate cannot separate a tiny "
            "gradient from zero"
        )
    remedy = (
        "Remove them, which changes no output on these rows. Common causes are an RZ that comes "
        "first or last on its qubit, and a gate that cannot affect any measured qubit."
    )
    return Finding("dead weights", len(dead) > 0, float(len(dead)), message + ".", remedy)


def shots_needed(network: Network, X: Floats, variance: float, shots: int | None) -> Finding:
    unknown = Finding(
        "shots", False, np.nan, "The number of shots needed is too costly to estimate.", ""
    )
    if function_of(network).computation.has_only_averages:
        return unknown
    try:
        noise = float(network.shot_variance(network.init(0, size=4), X[:4]).mean())
    except TooCostlyError:
        return unknown
    needed = 100 * noise / max(variance, 1e-200)
    message = (
        f"On hardware, an output needs {needed:,.0f} shots for its shot noise to be a tenth of "
        "its standard deviation over random weights."
    )
    remedy = f"Allow {math.ceil(needed):,} shots for each output."
    return Finding("shots", needed > (shots or _MOST_SHOTS), needed, message, remedy)
