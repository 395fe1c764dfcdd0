"""A network as a Fourier series in one input (Schuld, Sweke and Meyer, 2021)."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._analysis.arguments import read_circuit, read_one_row, read_one_theta
from wideqnn._arrays import Array, Floats
from wideqnn._checks import Seed, random_generator, whole_number
from wideqnn._circuit.circuit import Circuit
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._kernels.sampled import refuse_rare_draws
from wideqnn._models.model import function_of
from wideqnn._models.network import Network
from wideqnn._models.network_function import NetworkFunction
from wideqnn._states.steps import steps_of

_LARGEST_DENOMINATOR = 1000  # of the ratio between two gates' frequencies
_MOST_FREQUENCIES = 1 << 20
_NEGLIGIBLE = 1e-13  # a coefficient, relative to the largest
_PROBES = (0.0, 1.0, -0.613, 2.47, -7.9)  # values of the input at which the angles must be linear


class FourierSpectrum(NamedTuple):
    """f(x) = Σ c·exp(iωx), over the frequencies ω and their negatives, whose c are conjugate.

    With several outputs, each array but the first has a last axis for them.

    Parameters
    ----------
    frequencies : ndarray of shape (K,)
        Equally spaced ω, from 0 to the highest that occurs.
    coefficients : complex ndarray of shape (K,), or (samples, K)
        c at the given weights, or for each set of weights that was drawn.
    power : ndarray of shape (K,)
        |c|², as a mean over the draws if there were any.
    stderr : ndarray of shape (K,)
        The standard error of that mean. It is zero at given weights.
    """

    frequencies: Floats
    coefficients: Array
    power: Floats
    stderr: Floats


def fourier_spectrum(
    circuit: Circuit | Network,
    theta: ArrayLike | None = None,
    *,
    feature: int | str = 0,
    x: ArrayLike | None = None,
    samples: int = 100,
    seed: Seed = 0,
) -> FourierSpectrum:
    """Compute a network's Fourier coefficients in one input, at any width.

    The input must enter the angles linearly, with factors whose ratios are simple fractions.

    Parameters
    ----------
    circuit : Circuit or Network
        The network. A circuit is measured by the sum of Z over its qubits.
    theta : array_like of shape (P,), optional
        The weights. By default they are drawn, as by `init`.
    feature : int or str
        The input that varies, by its number or name.
    x : array_like of shape (d,), optional
        The values at which the other inputs are held. By default they are 0.
    samples : int
        How many sets of weights to draw, if none are given.
    seed : int or numpy.random.Generator
        For those draws.

    Returns
    -------
    FourierSpectrum
        The frequencies, their coefficients and their power.

    Examples
    --------
    >>> import wideqnn as wq
    >>> circuit = wq.Circuit(1, inputs=1)
    >>> circuit.rx(3 * circuit.inputs[0], 0)
    >>> spectrum = wq.analysis.fourier_spectrum(circuit)
    >>> spectrum.frequencies, spectrum.power.round(6)
    (array([0., 3.]), array([0.  , 0.25]))
    """
    function = function_of(circuit) if isinstance(circuit, Network) else read_circuit(circuit)
    names = function.shapes.input_names
    column = names.index(feature) if feature in names else feature
    if isinstance(column, str) or whole_number(column, "feature") >= len(names):
        raise InputError(f"The circuit's {len(names)} inputs do not include {feature!r:.80}.")
    held = read_one_row(function, np.zeros(len(names)) if x is None else x)
    is_drawn = theta is None and function.num_weights > 0
    if is_drawn:
        weights = function.draw(random_generator(seed), whole_number(samples, "samples", minimum=2))
    else:
        weights = read_one_theta(function, theta)

    def rows_at(values: ArrayLike) -> Floats:
        rows = np.repeat(held, np.size(values), axis=0)
        rows[:, column] = values
        return rows

    def coefficients_up_to(degree: int, members: Floats) -> Array:
        size = 2 * degree + 1
        function.budget.check_memory(8.0 * size * len(names), "The grid", "Use fewer inputs")
        values = function.values(members, rows_at(2 * np.pi / unit * np.arange(size) / size))
        return np.fft.rfft(values, axis=1) / size

    unit, degree = _frequencies(function, weights[:2], rows_at(_PROBES))
    # Light cones keep the true degree far below that bound, and two draws show where it is.
    coefficients = coefficients_up_to(degree, weights[:2])
    sizes = np.abs(coefficients).max(axis=(0, 2))
    degree = int(np.flatnonzero(sizes > _NEGLIGIBLE * sizes.max()).max(initial=0))
    coefficients = (
        coefficients_up_to(degree, weights) if is_drawn else coefficients[:, : degree + 1]
    )
    coefficients = function.shapes.for_user(coefficients, single=False)
    if is_drawn:
        sizes = np.abs(coefficients).reshape(*coefficients.shape[:2], -1).max(axis=1)
        for of_output in sizes.T:
            refuse_rare_draws(of_output, "The mean power")
    power = np.abs(coefficients) ** 2
    return FourierSpectrum(
        unit * np.arange(degree + 1, dtype=np.float64),
        coefficients if is_drawn else coefficients[0],
        power.mean(axis=0),
        power.std(axis=0) / math.sqrt(max(len(power) - 1, 1)),
    )


def _frequencies(function: NetworkFunction, theta: Floats, probes: Floats) -> tuple[float, int]:
    """A frequency of which all are whole multiples, and a bound on that multiple."""
    steps = steps_of(function.circuit, None)
    refusal = UnsupportedError(
        "The network is not a Fourier series in this input, which must enter only the angles of "
        "gates, and those linearly."
    )
    try:
        values = steps.evaluate(theta, probes).reshape(len(theta), len(probes), -1)
    except InputError:
        raise refusal from None
    values = values - values[:, :1]
    values[..., np.flatnonzero(np.diff(steps.starts) == 0)] = 0  # Global phases have no effect.
    slopes = values[:, 1]
    is_linear = np.allclose(values, np.array(_PROBES)[:, None] * slopes[:, None], 1e-9, 1e-12)
    if not is_linear or slopes[:, len(steps.kinds) :].any():
        raise refusal
    if not np.allclose(slopes, slopes[0], 1e-9, 1e-12):
        raise UnsupportedError(
            "A weight multiplies this input, so the frequencies depend on it. Give theta."
        )
    rates = np.abs(slopes[0][np.abs(slopes[0]) > 1e-12])
    if not len(rates):
        return 1.0, 0
    ratios = np.unique((rates / rates.min()).round(10)).tolist()
    fractions = [Fraction(ratio).limit_denominator(_LARGEST_DENOMINATOR) for ratio in ratios]
    multiple = min(math.lcm(*(fraction.denominator for fraction in fractions)), _MOST_FREQUENCIES)
    unit = float(f"{rates.min() / multiple:.13g}")
    multiples = rates / unit
    if (
        not np.allclose(multiples, multiples.round(), 1e-11, 1e-9)
        or multiples.sum() >= _MOST_FREQUENCIES
    ):
        raise UnsupportedError(
            "The factors with which this input enters are not simple multiples of one frequency, so "
            "the network has no period of a workable length."
        )
    return unit, int(multiples.round().sum())
