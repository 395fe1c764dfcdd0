"""Class probabilities from a network's outputs, fitted on rows that it was not trained on."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from wideqnn._arrays import Floats, Ints

_SLOPES = (1e-3, 1e3)
_PRIOR_WEIGHTS = (-1.0, 2.0)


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
        cls, outputs: Floats, classes: Ints, shares: Floats, weights: Floats | None = None
    ) -> "Calibration":
        """Fit to held-out `outputs` (m, columns) of rows with these `classes` (m,).

        `shares` is each class's share of all the training rows; the held-out ones may lack a class.
        """
        outputs = _for_each_class(outputs)
        is_class = classes[:, None] == np.arange(len(shares))
        weights = np.ones(len(classes)) if weights is None else weights / weights.mean()
        # Each class that was held out counts as much as it does among all the rows.
        held = weights @ is_class
        weights = weights * len(classes) * shares[classes] / np.maximum(held[classes], 1e-300)
        # One more row of each class is imagined, so that few rows never give certainty
        # (Platt, "Probabilistic outputs for support vector machines", 1999).
        doubts = 1 / (len(classes) + 1)
        wanted = weights[:, None] * ((1 - doubts) * is_class + doubts * shares)
        log_shares = np.log(np.maximum(shares, 1e-300))
        log_shares -= log_shares.mean()

        def loss_and_gradient(point: Floats) -> tuple[float, Floats]:
            logarithms = log_softmax(point[0] * outputs + point[1] * log_shares, axis=1)
            excess = weights[:, None] * np.exp(logarithms) - wanted
            gradient = [np.sum(excess * outputs), np.sum(excess * log_shares)]
            return -np.sum(wanted * logarithms), np.array(gradient)

        bounds = [_SLOPES, _PRIOR_WEIGHTS]
        slope, prior_weight = minimize(loss_and_gradient, [1.0, 0.0], jac=True, bounds=bounds).x
        return cls(float(slope), prior_weight * log_shares / slope)

    def scores(self, outputs: Floats) -> Floats:
        """For outputs (…, columns), a score (…, classes) that is largest for the likeliest class."""
        return _for_each_class(outputs) + self.shift

    def probabilities(self, outputs: Floats) -> Floats:
        """For outputs (…, columns), each class's probability, (…, classes)."""
        return softmax(self.slope * self.scores(outputs), axis=-1)


def _for_each_class(outputs: Floats) -> Floats:
    """One column stands for the second of two classes. Two such scores differ by that column."""
    if outputs.shape[-1] == 1:
        return np.concatenate([-outputs, outputs], axis=-1) / 2
    return outputs / 2 if outputs.shape[-1] == 2 else outputs
