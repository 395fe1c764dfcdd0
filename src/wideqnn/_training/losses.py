"""Losses. Values f and targets y are (S, rows, C), and a loss is a sum over rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._checks import real_array
from wideqnn._errors import InputError
from wideqnn._models.function import Function


# SciPy's own take no arrays on the GPU.
def _expit(f: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -f))


def _log_softmax(f: Floats) -> Floats:
    shifted = f - f.max(axis=2, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=2, keepdims=True))


class Loss(ABC):
    by_row = True  # whether a row's derivative needs that row alone

    def targets(self, model: Function, y: Any, rows: int, members: int | None) -> Floats:
        if y is None:
            raise InputError('y is missing. To minimise the values themselves, pass loss="value".')
        return model.shapes.read_targets(y, rows, "y", members)

    @abstractmethod
    def value(self, f: Floats, y: Floats) -> Floats:
        """(S,)."""

    @abstractmethod
    def derivative(self, f: Floats, y: Floats) -> Floats:
        """By each value."""

    def weigh(self, f: Floats, jacobian: Floats) -> Floats | None:
        """A with AᵀA = Jᵀ·∇²loss·J, the Gauss-Newton matrix; None if that is unknown or zero."""
        return None


class Squared(Loss):
    def value(self, f: Floats, y: Floats) -> Floats:
        return 0.5 * np.square(f - y).sum(axis=(1, 2))

    def derivative(self, f: Floats, y: Floats) -> Floats:
        return f - y

    def weigh(self, f: Floats, jacobian: Floats) -> Floats:
        return jacobian


class Logistic(Loss):
    """The values are logits; labels are ±1, or 0 and 1."""

    def targets(self, model: Function, y: Any, rows: int, members: int | None) -> Floats:
        labels = super().targets(model, y, rows, members)
        if not (np.isin(labels, (0, 1)).all() or np.isin(labels, (-1, 1)).all()):
            raise InputError(
                f"The logistic loss needs labels ±1, or 0 and 1, not {np.unique(labels)[:5]}."
            )
        return np.where(labels > 0, 1.0, -1.0)

    def value(self, f: Floats, y: Floats) -> Floats:
        return np.logaddexp(0, -y * f).sum(axis=(1, 2))

    def derivative(self, f: Floats, y: Floats) -> Floats:
        return -y * _expit(-y * f)

    def weigh(self, f: Floats, jacobian: Floats) -> Floats:
        return np.sqrt(_expit(f) * _expit(-f))[..., None] * jacobian


class Softmax(Loss):
    """The cross-entropy; y holds class numbers (n,) or probabilities (n, C)."""

    def targets(self, model: Function, y: Any, rows: int, members: int | None) -> Floats:
        if model.num_outputs < 2:
            raise InputError(
                "The softmax loss needs one output a class. Use wq.Copies(net, classes)."
            )
        if np.shape(y) == (rows,):
            y = real_array(y, "y")[:, None] == np.arange(model.num_outputs)
        chances = super().targets(model, y, rows, members)
        if (chances < 0).any() or not np.allclose(chances.sum(axis=2), 1):
            raise InputError(
                f"The softmax loss needs class numbers from 0 to {model.num_outputs - 1}, or "
                "rows of probabilities."
            )
        return chances

    def value(self, f: Floats, y: Floats) -> Floats:
        return -(y * _log_softmax(f)).sum(axis=(1, 2))

    def derivative(self, f: Floats, y: Floats) -> Floats:
        return np.exp(_log_softmax(f)) - y

    def weigh(self, f: Floats, jacobian: Floats) -> Floats:
        chances = np.exp(_log_softmax(f))[..., None]
        return np.sqrt(chances) * (jacobian - (chances * jacobian).sum(axis=2, keepdims=True))


class Value(Loss):
    """The sum of the values: an energy to minimise."""

    def targets(self, model: Function, y: Any, rows: int, members: int | None) -> Floats:
        if y is not None:
            raise InputError('loss="value" minimises the values themselves, so y must be None.')
        return np.empty((1, rows, 0))

    def value(self, f: Floats, y: Floats) -> Floats:
        return f.sum(axis=(1, 2))

    def derivative(self, f: Floats, y: Floats) -> Floats:
        return np.ones_like(f)


class Custom(Loss):
    """A user's function of one model's values and y. It returns the loss, or (loss, derivative)."""

    by_row = False
    _STEP = 1e-5

    def __init__(self, function: Callable[[Floats, Any], Any], model: Function) -> None:
        self._function, self._model, self._has_y = function, model, False

    def targets(self, model: Function, y: Any, rows: int, members: int | None) -> Floats:
        self._has_y = y is not None
        labels = np.asarray(y) if self._has_y else np.empty(rows)
        if labels.shape[:1] != (rows,):
            raise InputError(f"y has shape {labels.shape}, but X has {rows} rows.")
        return labels[None]

    def _call(self, f: Floats, y: Floats) -> tuple[float, Any]:
        result = self._function(
            f.reshape(self._model.shapes.of_values(len(f))).copy(), y[0] if self._has_y else None
        )
        value, derivative = result if isinstance(result, tuple) else (result, None)
        if np.size(value) != 1 or (derivative is not None and np.size(derivative) != f.size):
            raise InputError(
                "A loss function returns one number, or that and its derivative by each value."
            )
        return np.asarray(value, float).item(), derivative

    def value(self, f: Floats, y: Floats) -> Floats:
        return np.array([self._call(member, y)[0] for member in f])

    def derivative(self, f: Floats, y: Floats) -> Floats:
        result = np.empty(f.shape)
        for member, own in zip(f, result, strict=True):
            if (derivative := self._call(member, y)[1]) is not None:
                own[:] = np.reshape(derivative, own.shape)
                continue
            for index in np.ndindex(own.shape):
                step = np.zeros(own.shape)
                step[index] = self._STEP * max(abs(member[index]), 1)
                own[index] = (self._call(member + step, y)[0] - self._call(member - step, y)[0]) / (
                    2 * step[index]
                )
        return result


_NAMED: dict[str, Callable[[], Loss]] = {
    "squared": Squared,
    "logistic": Logistic,
    "softmax": Softmax,
    "value": Value,
}


def read_loss(loss: Any, model: Function) -> Loss:
    if callable(loss):
        return Custom(loss, model)
    if not isinstance(loss, str) or loss not in _NAMED:
        raise InputError(
            f"loss must be a function or one of {', '.join(_NAMED)}, not {loss!r:.80}."
        )
    return _NAMED[loss]()
