"""Losses. Values f and targets y are (S, rows, C), and a loss is a sum over rows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._checks import real_array
from wideqnn._errors import InputError
from wideqnn._evaluate.cotangent import SQUARED, LossFormula, RowLoss, log_softmax
from wideqnn._models.shapes import Shapes

LossName = Literal["squared", "logistic", "softmax", "value"]
LossFunction = Callable[[Floats, Any], Any]

_LEAST_CURVATURE = 1e-100  # It keeps a division by the curvature's root finite.
_FIRST_STEP = 1e-5  # of a finite difference, relative to the value or to 1
_MOST_SHORTENINGS = 100  # of that step, each by a factor of ten
_SLOPES_AGREE = 1e-3  # A central difference is then good to about the square of this.


def _expit(f: Floats) -> Floats:
    """SciPy's takes no arrays on the GPU."""
    return np.exp(-np.logaddexp(0, -f))


class HessianRoot(NamedTuple):
    """For each row, a matrix R such that RᵀR is the Hessian of its loss by its values.

    R multiplies by `diagonal`, (S, rows, C), after it has subtracted the mean under
    `probabilities`, if there are any.
    """

    diagonal: Floats
    probabilities: Floats | None = None

    def times(self, array: Floats, rows: slice = slice(None)) -> Floats:
        """R @ array, for an array (S, rows, C, k), which is overwritten."""
        if self.probabilities is not None:
            array -= (self.probabilities[:, rows, :, None] * array).sum(axis=2, keepdims=True)
        array *= self.diagonal[:, rows, :, None]
        return array

    def transposed_times(self, array: Floats) -> Floats:
        """Rᵀ @ array, for an array (S, rows, C)."""
        scaled = self.diagonal * array
        if self.probabilities is None:
            return scaled
        return scaled - self.probabilities * scaled.sum(axis=2, keepdims=True)


class Loss:
    formula: LossFormula  # Every loss that goes by row has one.
    by_row = True  # whether a row's derivative needs that row alone
    by_output = True  # whether a value's derivative needs that value alone
    may_be_negative = False  # whether it is an estimate that may fall below zero by chance

    @property
    def identity(self) -> Any:
        """What a checkpoint keeps of it, as JSON."""
        return type(self).__name__

    def read_targets(self, shapes: Shapes, y: Any, rows: int, members: int | None) -> Floats:
        """y as this loss takes it, (S or 1, rows, …)."""
        if y is None:
            raise InputError('y is missing. To minimise the values themselves, pass loss="value".')
        return shapes.read_targets(y, rows, "y", members)

    def derivative(self, f: Floats, y: Floats) -> Floats:
        """The derivative by each value."""
        return self.formula.derivative(f, y)

    def value(self, f: Floats, y: Floats, row_weights: Floats | None) -> Floats:
        """The loss of each member, (S,). The rows' weights are (rows, 1)."""
        return RowLoss(self.formula, y, weights=row_weights).total(f)


class ConvexLoss(Loss, ABC):
    """A loss that has a Gauss-Newton matrix."""

    @abstractmethod
    def hessian_root(self, f: Floats) -> HessianRoot:
        """The root of the Hessian at these values."""


class Squared(ConvexLoss):
    formula = SQUARED

    def hessian_root(self, f: Floats) -> HessianRoot:
        return HessianRoot(np.ones_like(f))


class Logistic(ConvexLoss):
    """The values are logits. The labels are ±1, or 0 and 1."""

    formula = LossFormula(
        term=lambda f, y: np.logaddexp(0.0, -y * f),
        slope=lambda f, y: -y * np.exp(-np.logaddexp(0.0, y * f)),
    )

    def read_targets(self, shapes: Shapes, y: Any, rows: int, members: int | None) -> Floats:
        labels = super().read_targets(shapes, y, rows, members)
        if not (np.isin(labels, (0, 1)).all() or np.isin(labels, (-1, 1)).all()):
            raise InputError(
                f"The logistic loss needs labels ±1, or 0 and 1, not {np.unique(labels)[:5]}."
            )
        return np.where(labels > 0, 1.0, -1.0)

    def hessian_root(self, f: Floats) -> HessianRoot:
        return HessianRoot(np.sqrt(_expit(f) * _expit(-f) + _LEAST_CURVATURE))


class Softmax(ConvexLoss):
    """The cross-entropy. y holds class numbers (n,) or probabilities (n, C)."""

    formula = LossFormula(
        term=lambda f, y: -y * f, slope=lambda f, y: np.exp(f) - y, takes_log_softmax=True
    )
    by_output = False

    def read_targets(self, shapes: Shapes, y: Any, rows: int, members: int | None) -> Floats:
        if shapes.num_outputs < 2:
            raise InputError(
                "The softmax loss needs one output for each class. Use wq.Copies(net, classes)."
            )
        if np.shape(y) == (rows,):
            y = real_array(y, "y")[:, None] == np.arange(shapes.num_outputs)
        probabilities = super().read_targets(shapes, y, rows, members)
        if (probabilities < 0).any() or not np.allclose(probabilities.sum(axis=2), 1):
            raise InputError(
                f"The softmax loss needs class numbers from 0 to {shapes.num_outputs - 1}, or "
                "rows of probabilities."
            )
        return probabilities / probabilities.sum(axis=2, keepdims=True)

    def hessian_root(self, f: Floats) -> HessianRoot:
        probabilities = np.exp(log_softmax(f))
        return HessianRoot(np.sqrt(probabilities + _LEAST_CURVATURE), probabilities)


class Value(Loss):
    """The sum of the values: an energy to minimise."""

    formula = LossFormula(term=lambda f, y: f, slope=lambda f, y: f**0)  # 1, in the shape of f

    def read_targets(self, shapes: Shapes, y: Any, rows: int, members: int | None) -> Floats:
        if y is not None:
            raise InputError('loss="value" minimises the values themselves, so y must be None.')
        return np.empty((1, rows, 0))


class Custom(Loss):
    """A user's function of one model's values and y. It returns the loss, or (loss, derivative)."""

    by_row = False
    by_output = False

    def __init__(self, function: LossFunction, shapes: Shapes) -> None:
        self._function = function
        self._shapes = shapes
        self._has_y = False

    def read_targets(self, shapes: Shapes, y: Any, rows: int, members: int | None) -> Floats:
        self._has_y = y is not None
        labels = np.asarray(y) if self._has_y else np.zeros(rows)
        if labels.shape[:1] != (rows,):
            raise InputError(f"y has shape {labels.shape}, but X has {rows} rows.")
        return labels[None]

    def _call(self, f: Floats, y: Floats) -> tuple[float, Any]:
        values = f.reshape(self._shapes.of_values(len(f))).copy()
        result = self._function(values, y[0] if self._has_y else None)
        value, derivative = result if isinstance(result, tuple) else (result, None)
        if np.size(value) != 1 or (derivative is not None and np.size(derivative) != f.size):
            raise InputError(
                "A loss function must return one number, or a pair of that number and its "
                f"derivative by each of the model's {f.size} values."
            )
        return np.asarray(value, float).item(), derivative

    def value(self, f: Floats, y: Floats, row_weights: Floats | None) -> Floats:
        """Only a batch has weights here, and they are all equal."""
        losses = np.array([self._call(member, y)[0] for member in f])
        return losses if row_weights is None else losses * row_weights[0]

    def derivative(self, f: Floats, y: Floats) -> Floats:
        return np.array([self._derivative_of_member(member, y) for member in f]).reshape(f.shape)

    def _derivative_of_member(self, f: Floats, y: Floats) -> Floats:
        """It is the function's own if it gives one, and else found by central differences."""
        loss, given = self._call(f, y)
        if given is not None:
            return np.asarray(given, float).reshape(f.shape)

        def loss_with(index: tuple[int, ...], value: float) -> float:
            changed = f.copy()
            changed[index] = value
            try:
                return self._call(changed, y)[0]
            except (ValueError, ArithmeticError):  # as math.log raises outside its domain
                return math.nan

        slopes = [_slope(partial(loss_with, at), float(f[at]), loss) for at in np.ndindex(f.shape)]
        return np.reshape(slopes, f.shape)


def _slope(function: Callable[[float], float], x: float, value: float) -> float:
    """The derivative at x, where the function has this value, and is NaN outside its domain.

    Near a pole or the edge of the domain, the slopes to the left and to the right differ. The step
    is then shortened until they agree, or until the result changes by no more than its rounding.
    """
    if not math.isfinite(value):
        return math.nan
    step = _FIRST_STEP * max(abs(x), 1)
    central = one_sided = math.nan
    for _ in range(_MOST_SHORTENINGS):
        step = (x + step) - x  # This one is exact in floating point.
        if step == 0:
            break
        left = (value - function(x - step)) / step
        right = (function(x + step) - value) / step
        if math.isfinite(left + right):
            if abs((left + right) / 2 - central) <= 4 * math.ulp(value) / step:
                break
            central = (left + right) / 2
            if abs(right - left) <= _SLOPES_AGREE * abs(central):
                break
        elif not math.isfinite(one_sided):
            one_sided = left if math.isfinite(left) else right
        step /= 10
    return one_sided if math.isnan(central) else central  # x may be on the very edge.


_NAMED: dict[str, Callable[[], Loss]] = {
    "squared": Squared,
    "logistic": Logistic,
    "softmax": Softmax,
    "value": Value,
}


def read_loss(loss: Any, shapes: Shapes) -> Loss:
    if callable(loss):
        return Custom(loss, shapes)
    if not isinstance(loss, str) or loss not in _NAMED:
        raise InputError(
            f"loss must be a function, a wq.MMD or one of {', '.join(_NAMED)}, not {loss!r:.80}."
        )
    return _NAMED[loss]()
