"""Plots of the standard measures, and of a whole circuit. `wideqnn.plots` exports them."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._analysis.arguments import read_circuit
from wideqnn._analysis.expressibility import drawn_fidelities, log_haar_shares
from wideqnn._analysis.fisher import Outcomes, dimension_of, fisher_spectra, resolution
from wideqnn._analysis.fourier import FourierSpectrum
from wideqnn._checks import Seed, real_array, whole_number
from wideqnn._circuit.circuit import Circuit, thaw
from wideqnn._circuit.drawing import axis_or_current
from wideqnn._errors import InputError
from wideqnn._models.network import Network
from wideqnn._plots.drawing import FORECAST_COLOUR, REAL_COLOUR

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_RESOLUTION = 1e-13  # relative to the largest value; smaller ones are rounding errors


def circuit(circuit: Circuit | Network, ax: "Axes | None" = None) -> "Axes":
    """Draw a circuit, as `Circuit.draw` does.

    Parameters
    ----------
    circuit : Circuit or Network
        What to draw.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default the current axis.

    Returns
    -------
    matplotlib.axes.Axes
        The axis that was drawn on.
    """
    return thaw(read_circuit(circuit).circuit).draw(ax)


def expressibility(
    circuit: Circuit | Network,
    x: ArrayLike | None = None,
    ax: "Axes | None" = None,
    *,
    samples: int = 5000,
    bins: int = 75,
    seed: Seed = 0,
) -> "Axes":
    """Draw the histogram of fidelities between a circuit's states, beside that of Haar-random ones.

    Parameters
    ----------
    circuit : Circuit or Network
        As in `wq.analysis.expressibility`.
    x : array_like of shape (d,), optional
        The input, if the circuit has inputs.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default the current axis.
    samples : int
        The number of pairs of states.
    bins : int
        The number of equal bins from 0 to 1.
    seed : int or numpy.random.Generator
        For the weights.

    Returns
    -------
    matplotlib.axes.Axes
        The axis that was drawn on.
    """
    function = read_circuit(circuit)
    edges = np.linspace(0, 1, whole_number(bins, "bins", minimum=2) + 1)
    shares = np.histogram(drawn_fidelities(function, x, samples, seed), edges)[0] / samples
    haar = np.exp(log_haar_shares(function.circuit.num_qubits, bins))
    ax = axis_or_current(ax)
    ax.stairs(shares, edges, fill=True, color=REAL_COLOUR, alpha=0.6, label="the circuit")
    ax.stairs(haar, edges, color=FORECAST_COLOUR, label="Haar-random states")
    ax.set(xlabel="fidelity", ylabel="share of pairs")
    ax.legend(fontsize=8)
    return ax


def fisher_spectrum(information: ArrayLike, ax: "Axes | None" = None) -> "Axes":
    """Draw the eigenvalues of a classical or quantum Fisher information, and give its rank.

    Parameters
    ----------
    information : array_like of shape (P, P)
        The matrix.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default the current axis.

    Returns
    -------
    matplotlib.axes.Axes
        The axis that was drawn on.
    """
    matrix = real_array(information, "The Fisher information")
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"This needs one square matrix, not the shape {matrix.shape}.")
    values = np.linalg.eigvalsh(matrix)[::-1]
    values = values[values > _RESOLUTION * values.max(initial=0)]
    ax = axis_or_current(ax)
    ax.semilogy(np.arange(1, len(values) + 1), values, ".-", color=FORECAST_COLOUR)
    ax.set(xlabel="rank", ylabel="eigenvalue", title=f"Rank {len(values):,} of {len(matrix):,}")
    return ax


def effective_dimension(
    circuit: Circuit | Network,
    X: ArrayLike | None = None,
    ax: "Axes | None" = None,
    *,
    outcomes: Outcomes = None,
    samples: int = 100,
    seed: Seed = 0,
    label: str | None = None,
) -> "Axes":
    """Draw the effective dimension, as a share of the weights, against the number of data points.

    Parameters
    ----------
    circuit : Circuit or Network
        As in `wq.analysis.effective_dimension`.
    X : array_like of shape (rows, d), optional
        The inputs to average over, if the circuit has inputs.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default the current axis.
    outcomes : {"bits", "parity"}, optional
        What is measured, as in `wq.analysis.fisher_information`.
    samples : int
        How many sets of weights to draw.
    seed : int or numpy.random.Generator
        For the weights.
    label : str, optional
        The curve's name in the legend, to compare several circuits.

    Returns
    -------
    matplotlib.axes.Axes
        The axis that was drawn on.
    """
    spectra = fisher_spectra(read_circuit(circuit), X, None, outcomes, samples, seed)
    sizes = np.geomspace(1e3, 1e7, 13)
    found = [dimension_of(spectra, resolution(size, 1.0)) for size in sizes]
    shares, errors = np.transpose([(d.value, d.stderr) for d in found]) / max(spectra.shape[1], 1)
    ax = axis_or_current(ax)
    ax.errorbar(sizes, shares, errors, marker=".", label=label)
    ax.set(xscale="log", xlabel="data points", ylabel="effective dimension / weights")
    if label:
        ax.legend(fontsize=8)
    return ax


def fourier_spectrum(spectrum: FourierSpectrum, ax: "Axes | None" = None) -> "Axes":
    """Draw the power of each frequency, with its standard error.

    Parameters
    ----------
    spectrum : FourierSpectrum
        What `wq.analysis.fourier_spectrum` returned. Several outputs each get their own marks.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default the current axis.

    Returns
    -------
    matplotlib.axes.Axes
        The axis that was drawn on.
    """
    if not isinstance(spectrum, FourierSpectrum):
        raise InputError(f"This needs the result of fourier_spectrum, not {spectrum!r:.80}.")
    count = len(spectrum.frequencies)
    ax = axis_or_current(ax)
    for power, error in zip(
        spectrum.power.reshape(count, -1).T, spectrum.stderr.reshape(count, -1).T, strict=True
    ):
        occurs = power > _RESOLUTION**2 * power.max()
        ax.errorbar(spectrum.frequencies[occurs], power[occurs], error[occurs], fmt="o")
    ax.set(yscale="log", xlabel="frequency", ylabel="|coefficient|²")
    return ax


def gradient_trend(
    trend: "pd.DataFrame", ax: "Axes | None" = None, *, label: str | None = None
) -> "Axes":
    """Draw the gradients' variance against the size. A barren plateau is a falling straight line.

    Parameters
    ----------
    trend : pandas.DataFrame
        What `wq.gradient_trend` returned.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default the current axis.
    label : str, optional
        The curve's name in the legend, to compare several families.

    Returns
    -------
    matplotlib.axes.Axes
        The axis that was drawn on.
    """
    if "variance" not in getattr(trend, "columns", ()):
        raise InputError(f"This needs the result of gradient_trend, not {trend!r:.80}.")
    ax = axis_or_current(ax)
    ax.semilogy(trend.index, trend["variance"], "o-", label=label)
    ax.set(xlabel="size", ylabel="largest variance of a gradient")
    if label:
        ax.legend(fontsize=8)
    return ax
