"""Assumptions A5 to A8, which are about a sequence of widths, and power laws fitted over widths."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._errors import InputError
from wideqnn._models.model import function_of, shapes_of
from wideqnn._models.network import Network
from wideqnn._theory.bounds import bounds

if TYPE_CHECKING:
    import pandas as pd

_CONVERGED = 1e-12


class Exponent(NamedTuple):
    """The slope of log value against log width, with its 95% confidence interval."""

    value: float
    low: float
    high: float


def fit_exponent(widths: Any, values: Any) -> Exponent:
    """By least squares; the interval comes from the residuals, so it also covers curvature."""
    from scipy import stats

    fit = stats.linregress(np.log(widths), np.log(values))
    margin = stats.t.ppf(0.975, len(widths) - 2) * fit.stderr if len(widths) > 2 else math.inf
    return Exponent(float(fit.slope), float(fit.slope - margin), float(fit.slope + margin))


def width_trends(
    family: Callable[[int], Network], widths: Sequence[int], X: ArrayLike | None
) -> "pd.DataFrame":
    """Check the assumptions A5 to A8 of Melchor Hernandez et al. (B.1 to B.5) over several widths.

    They are about a limit, so the result is evidence, and not proof.

    Parameters
    ----------
    family : callable
        It takes a width and returns a `Network`.
    widths : sequence of int
        At least three different widths.
    X : array_like of shape (n, d)
        The training rows.

    Returns
    -------
    pandas.DataFrame
        A row for each assumption. It has the quantity that must tend to zero, at each width; its fitted
        `exponent`; and `holds`, if it falls over these widths or is already zero. For A5 and A8 the
        quantity is the kernel's largest change from the width before.
    """
    import pandas as pd

    widths = sorted(set(widths))
    if len(widths) < 3:
        raise InputError(f"A trend needs at least three different widths, not {widths}.")
    covariances = []
    ntks = []
    sixth = []
    seventh = []
    for width in widths:
        network = family(width)
        shapes = shapes_of(network)
        inputs = shapes.read_inputs(X)
        report = bounds(network, inputs, np.zeros(shapes.of_values(len(inputs))), periodic=False)
        v = report.inputs
        kernels = function_of(network).kernels(inputs)
        covariances.append(kernels.covariance / kernels.covariance.max())
        ntks.append(kernels.ntk / kernels.ntk.max())
        sixth.append(float(v.m * (v.M * v.Q) ** 2 / v.N**3))
        seventh.append(float(v.L**2 * v.m**2 * v.M**6 * v.Q**3 / v.N**5) * abs(math.log(v.N)))

    def changes(kernels: list[Any]) -> list[float]:
        return [
            math.nan,
            *np.abs(np.diff(kernels, axis=0)).reshape(len(widths) - 1, -1).max(axis=1),
        ]

    table = pd.DataFrame(
        [changes(covariances), sixth, seventh, changes(ntks)], ["A5", "A6", "A7", "A8"], widths
    )
    rows = [row.dropna() for _, row in table.iterrows()]
    exponents = [
        fit_exponent(row.index, row).value if row.min() > _CONVERGED else math.nan for row in rows
    ]
    regular = [v.variance_min > 0, True, True, report["A3"].holds]
    holds = [
        bool(ok and (row.iloc[-1] <= _CONVERGED or slope < 0))
        for ok, row, slope in zip(regular, rows, exponents, strict=True)
    ]
    return table.assign(exponent=exponents, holds=holds)
