"""What every model offers, built on a few calls with fixed shapes."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._backends.cpu.products import inner_products
from wideqnn._budget import Budget
from wideqnn._checks import in_order, real_array, whole_number
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._evaluate.cotangent import Cotangent, fixed
from wideqnn._models.devices import CPU, Device

_JACOBIAN_DOUBLES = 1 << 25  # the empirical NTK holds blocks of the Jacobian of about this size


class Model(ABC):
    """A function f(theta, X) with `num_weights` weights, P, and `num_inputs` inputs, d.

    `theta` is (P,) for one model or (S, P) for an ensemble, whose axis then comes first in every
    result. `X` is (n, d); with no inputs it may be left out, which counts as one row. A model
    with a list of C outputs has an axis of length C after each row axis.

    `_values`, `_jacobian` and `_gradient` take NumPy arrays or arrays on `_device`, and answer in kind.
    """

    num_weights: int
    num_inputs: int
    num_outputs: int
    budget: Budget
    _listed: bool

    @abstractmethod
    def _draw(self, rng: np.random.Generator, size: int) -> Floats:
        """Initial weights, (S, P)."""

    @abstractmethod
    def _values(self, theta: Floats, X: Floats) -> Floats:
        """(S, n, C)."""

    @abstractmethod
    def _jacobian(self, theta: Floats, X: Floats) -> tuple[Floats, Floats]:
        """The values, and (S, n, C, P)."""

    @abstractmethod
    def _gradient(self, theta: Floats, X: Floats, cotangent: Cotangent) -> tuple[Floats, Floats]:
        """The values, and (S, P)."""

    @property
    @abstractmethod
    def input_names(self) -> list[str]:
        """The name of each column of X."""

    @property
    def _device(self) -> Device:
        return CPU

    @property
    def device(self) -> str:
        """Where the model is computed: "cpu" or "cuda"."""
        return self._device.name

    def _measured(self, theta: Floats, X: Floats, shots: int, rng: np.random.Generator) -> Floats:
        """The values as estimated from finite shots."""
        raise UnsupportedError(f"A {type(self).__name__} cannot be measured with shots.")

    def _measured_gradient(
        self, theta: Floats, X: Floats, cotangent: Floats, shots: int, rng: np.random.Generator
    ) -> Floats:
        """The gradient as estimated by the parameter-shift rule."""
        raise UnsupportedError(
            f"A {type(self).__name__} has no parameter-shift gradient. Train it without shots."
        )

    def _pull_back(
        self, theta: Floats, X: Floats, cotangent: Floats, by_inputs: bool
    ) -> tuple[Floats, Floats]:
        """The gradients of Σ cotangent·values by the weights (S, P) and, if asked, the inputs (n, d)."""
        if by_inputs:
            raise UnsupportedError(f"A {type(self).__name__} has no derivatives by its inputs.")
        return self._gradient(theta, X, fixed(cotangent))[1], np.empty((len(X), 0))

    def _seconds(self, rows: int) -> float:
        """Roughly, for one model's gradient. This default suits one that is a matrix product."""
        return 5e-10 * rows * self.num_outputs * self.num_weights

    def _without_offset(self, X: Floats) -> tuple["Model", Floats]:
        """A model and a fixed (n, C) that add up to this one, so that training finds that once."""
        return self, np.zeros((len(X), self.num_outputs))

    def _for_members(self, members: slice) -> "Model":
        """The model for a part of an ensemble."""
        return self

    def init(self, seed: Any = None, size: int | None = None) -> Floats:
        """Draw initial weights: (P,), or (size, P) for an ensemble."""
        theta = self._draw(
            random_generator(seed), 1 if size is None else whole_number(size, "size")
        )
        return theta[0] if size is None else theta

    def __call__(
        self, theta: Any, X: Any = None, *, shots: int | None = None, seed: Any = None
    ) -> Floats:
        """The values, (n,): exact, or estimated from `shots` for each group of commuting terms."""
        (weights, single), X = self._weights(theta), self._inputs(X)
        if shots is None:
            return self._shaped(self._values(weights, X), single)
        shots = whole_number(shots, "shots", minimum=1)
        return self._shaped(self._measured(weights, X, shots, random_generator(seed)), single)

    def jacobian(self, theta: Any, X: Any = None) -> Floats:
        """The derivative of each value by each weight, (n, P)."""
        return self.value_and_jacobian(theta, X)[1]

    def value_and_jacobian(self, theta: Any, X: Any = None) -> tuple[Floats, Floats]:
        """The values (n,) and the Jacobian (n, P), in one pass."""
        weights, single = self._weights(theta)
        values, jacobian = self._jacobian(weights, self._inputs(X))
        return self._shaped(values, single), self._shaped(jacobian, single)

    def vjp(self, theta: Any, X: Any, cotangent: Any) -> Floats:
        """`cotangent @ jacobian`, (P,), without forming the Jacobian.

        The cotangent has the shape of the values; an ensemble may share one of shape (n,).
        """
        (weights, single), X = self._weights(theta), self._inputs(X)
        full = self._targets(cotangent, len(X), "cotangent", None if single else len(weights))
        gradient = self._gradient(weights, X, fixed(full))[1]
        return gradient[0] if single else gradient

    def loss_and_gradient(self, theta: Any, X: Any, y: Any) -> tuple[Any, Floats]:
        """The loss ½‖f(X) − y‖², a sum over rows, and its gradient (P,), in one pass."""
        (weights, single), X = self._weights(theta), self._inputs(X)
        y = self._targets(y, len(X), "y", None if single else len(weights))
        values, gradient = self._gradient(weights, X, lambda f, members, rows: f - y[members, rows])
        loss = 0.5 * np.square(values - y).sum(axis=(1, 2))
        return (loss[0], gradient[0]) if single else (loss, gradient)

    def empirical_ntk(self, theta: Any, X: Any = None, X2: Any = None) -> Floats:
        """∇f(x)·∇f(x′) at these weights (Melchor Hernandez et al., 2.39), (n, n2)."""
        (weights, single), X = self._weights(theta), self._inputs(X)
        other = X if X2 is None else self._inputs(X2, "X2")
        outputs = self.num_outputs
        self.budget.check_memory(
            8.0 * len(weights) * len(X) * len(other) * outputs**2, "The kernel"
        )
        kernel = np.empty((len(weights), len(X) * outputs, len(other) * outputs))
        step = max(_JACOBIAN_DOUBLES // (outputs * self.num_weights + 1), 16)
        members, place = max(step // max(len(X), len(other), 1), 1), self._device.place

        def block(first: int, rows: Floats) -> Floats:
            own = slice(first, first + members)
            jacobian = self._for_members(own)._jacobian(place(weights[own]), place(rows))[1]
            return jacobian.reshape(len(jacobian), len(rows) * outputs, self.num_weights)

        for first in range(0, len(weights), members):
            part = kernel[first : first + members]
            for i in range(0, len(X), step):
                left, rows = block(first, X[i : i + step]), slice(i * outputs, (i + step) * outputs)
                for j in range(i if X2 is None else 0, len(other), step):
                    right = left if X2 is None and j == i else block(first, other[j : j + step])
                    columns = slice(j * outputs, (j + step) * outputs)
                    part[:, rows, columns] = inner_products(left, right)
                    if X2 is None and j > i:
                        part[:, columns, rows] = part[:, rows, columns].transpose(0, 2, 1)
        kernel = kernel.reshape(len(weights), *self._shape(len(X)), *self._shape(len(other)))
        return kernel[0] if single else kernel

    def empirical_ntk_product(self, theta: Any, X: Any, vector: Any, X2: Any = None) -> Floats:
        """`empirical_ntk(theta, X, X2) @ vector`, (n,), without the kernel or a whole Jacobian."""
        (weights, single), X = self._weights(theta), self._inputs(X)
        direction = np.atleast_2d(self.vjp(theta, X if X2 is None else X2, vector))
        product = np.empty((len(weights), len(X), self.num_outputs))
        step = max(_JACOBIAN_DOUBLES // (weights.size * self.num_outputs + 1), 1)
        for start in range(0, len(X), step):
            jacobian = self._jacobian(weights, X[start : start + step])[1]
            product[:, start : start + step] = np.einsum("sncp,sp->snc", jacobian, direction)
        return self._shaped(product, single)

    def _shape(self, rows: int) -> tuple[int, ...]:
        """The shape of one model's values."""
        return (rows, self.num_outputs) if self._listed else (rows,)

    def _shaped(self, array: Floats, single: bool) -> Floats:
        """An array (S, n, C, …) without the axes that the caller did not ask for."""
        array = array if self._listed else array[:, :, 0]
        return array[0] if single else array

    def _weights(self, theta: Any) -> tuple[Floats, bool]:
        """theta as (S, P), and whether it was one model's."""
        weights = real_array(theta, "theta")
        if weights.ndim not in (1, 2) or weights.shape[-1] != self.num_weights:
            raise InputError(
                f"theta has shape {weights.shape}, but the model has {self.num_weights} weights. "
                f"Give ({self.num_weights},) for one model or (S, {self.num_weights}) for an ensemble."
            )
        return (weights[None], True) if weights.ndim == 1 else (weights, False)

    def _inputs(self, X: Any, name: str = "X") -> Floats:
        if X is None:
            if self.num_inputs:
                raise InputError(f"{name} is missing, but the model has {self.num_inputs} inputs.")
            return np.empty((1, 0))
        rows = real_array(in_order(X, self.input_names) if hasattr(X, "columns") else X, name)
        if rows.ndim != 2 or rows.shape[1] != self.num_inputs:
            one_row = " For one row, pass x[None, :]." if rows.shape == (self.num_inputs,) else ""
            raise InputError(
                f"{name} has shape {rows.shape}, but the model has {self.num_inputs} inputs, so it "
                f"must have shape (rows, {self.num_inputs}).{one_row}"
            )
        return rows

    def _targets(self, y: Any, rows: int, name: str = "y", members: int | None = None) -> Floats:
        """An array shaped like the values, as (S, n, C). An ensemble's may be shared."""
        targets, shape = real_array(y, name), self._shape(rows)
        if targets.shape == shape:
            whole = targets.reshape(1, rows, self.num_outputs)
            return whole if members is None else np.broadcast_to(whole, (members, *whole.shape[1:]))
        if members is None or targets.shape != (members, *shape):
            raise InputError(
                f"{name} has shape {targets.shape}, but the model's values on these {rows} rows "
                f"have shape {shape}. For several outputs, use a list of observables or wq.Copies."
            )
        return targets.reshape(members, rows, self.num_outputs)


def random_generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise InputError(
            f"seed must be a non-negative whole number or a Generator, not {seed!r}."
        ) from None
