"""Class probabilities from a network's outputs, fitted on rows that it was not trained on."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, softmax

from wideqnn._arrays import Floats, Ints
from wideqnn._estimators.weights import LEAST_WEIGHT

# From outputs that tell nothing to classes that are parted by a thousandth of the outputs' size.
_SLOPES = (1e-3, 1e3)
_CHANCE_GAIN = 2.0  # Chance alone seldom raises the log-likelihood by more.


@dataclass(frozen=True, eq=False)
class Calibration:
    """Probabilities are softmax(slope · (outputs + shift)), with one shift for each class.

    The shifts are one multiple of the logarithms of the classes' shares. So only two numbers are
    fitted, however many classes there are, and classes of equal size keep the network's own order.
    Outputs that tell nothing get a slope near zero, which leaves the shares as the probabilities.
    """

    slope: float
    shift: Floats

    @classmethod
    def fit(
        cls,
        outputs: Floats,
        classes: Ints,
        shares: Floats,
        weights: Floats | None = None,
        *,
        independent: int | None = None,
        shifts: bool = True,
    ) -> "Calibration":
        """Fit to held-out `outputs` (m, columns) of rows with these `classes` (m,).

        `shares` is each class's share of all the training rows; the held-out ones may lack a class.
        `independent` counts the groups among the rows, if they come in groups. Without `shifts`,
        only the slope is fitted.
        """
        outputs = _for_each_class(outputs)
        wanted, held_count = _weighted_labels(classes, shares, weights, independent or len(classes))
        log_shares = np.log(np.maximum(shares, LEAST_WEIGHT))
        log_shares -= log_shares.mean()

        def loss_and_gradient(point: Floats) -> tuple[float, Floats]:
            slope, prior_weight = point
            logarithms = log_softmax(slope * outputs + prior_weight * log_shares, axis=1)
            excess = wanted.sum(axis=1, keepdims=True) * np.exp(logarithms) - wanted
            gradient = [np.sum(excess * outputs), np.sum(excess * log_shares)]
            return -np.sum(wanted * logarithms), np.array(gradient)

        def best(*bounds: tuple[float, float]) -> Floats:
            return minimize(loss_and_gradient, [1.0, 0.0], jac=True, bounds=bounds).x

        # With one class held out, nothing tells where classes part, so the network's choice stands.
        if held_count < 2 or not shifts:
            return cls(float(best(_SLOPES, (0.0, 0.0))[0]), np.zeros(len(shares)))
        # A few rows of a rare class can line up by chance, so the slope is scaled down by the
        # probability that the outputs tell anything at all.
        prior_weights = (
            -2.0,
            2.0,
        )  # Bayes's rule has 1, and the outputs hold some of that already.
        point = best(_SLOPES, prior_weights)
        gain = loss_and_gradient(np.array([0.0, 1.0]))[0] - loss_and_gradient(point)[0]
        slope = max(float(point[0] * expit(2 * (gain - _CHANCE_GAIN))), _SLOPES[0])
        prior_weight = best((slope, slope), prior_weights)[1]
        return cls(slope, prior_weight * log_shares / slope)

    def scores(self, outputs: Floats) -> Floats:
        """For outputs (…, columns), a score (…, classes) that is largest for the likeliest class."""
        return _for_each_class(outputs) + self.shift

    def probabilities(self, outputs: Floats) -> Floats:
        """For outputs (…, columns), each class's probability, (…, classes)."""
        return softmax(self.slope * self.scores(outputs), axis=-1)


def _weighted_labels(
    classes: Ints, shares: Floats, weights: Floats | None, count: int
) -> tuple[Floats, int]:
    """How much each row counts for each class, (m, classes), and how many classes the rows have.

    Each class gets its share of `count`. That of a class with no row is spread over all rows.
    """
    labels = (classes[:, None] == np.arange(len(shares))).astype(float)
    labels *= 1.0 if weights is None else weights[:, None]
    is_held = labels.any(axis=0)
    labels[:, ~is_held] = 1
    labels *= count * shares / labels.sum(axis=0)
    # One more row of unknown class is imagined, so that few rows never give certainty
    # (after Platt, "Probabilistic outputs for support vector machines", 1999).
    unknown = labels.sum(axis=1, keepdims=True) * shares
    return (count * labels + unknown) / (count + 1), is_held.sum()


def _for_each_class(outputs: Floats) -> Floats:
    """One column stands for the second of two classes. Two such scores differ by that column."""
    if outputs.shape[-1] == 1:
        return np.concatenate([-outputs, outputs], axis=-1) / 2
    return outputs / 2 if outputs.shape[-1] == 2 else outputs
