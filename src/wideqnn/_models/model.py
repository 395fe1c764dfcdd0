"""What every model offers its users. The internal interface is in `function.py`."""

from typing import Any, Protocol, TypeVar

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._backends.cpu.products import inner_products
from wideqnn._checks import whole_number
from wideqnn._errors import InputError
from wideqnn._evaluate.cotangent import fixed
from wideqnn._models.function import Function
from wideqnn._models.legacy import Legacy
from wideqnn._models.shapes import Shapes

_JACOBIAN_DOUBLES = 1 << 25  # the empirical NTK holds blocks of the Jacobian of about this size


class Model(Legacy):
    """A function f(theta, X) with `num_weights` weights, P, and `num_inputs` inputs, d.

    `theta` is (P,) for one model or (S, P) for an ensemble, whose axis then comes first in every
    result. `X` is (n, d); with no inputs it may be left out, which counts as one row. A model
    with a list of C outputs has an axis of length C after each row axis.
    """

    def __init__(self, function: Function) -> None:
        self._function = function
        self._shapes = function.shapes
        self.num_weights = function.num_weights
        self.num_inputs = function.num_inputs
        self.num_outputs = function.num_outputs
        self.budget = function.budget

    @property
    def input_names(self) -> list[str]:
        """The name of each column of X."""
        return list(self._shapes.input_names)

    @property
    def device(self) -> str:
        """Where the model is computed: "cpu" or "cuda"."""
        return self._function.device.name

    def init(self, seed: Any = None, size: int | None = None) -> Floats:
        """Draw initial weights: (P,), or (size, P) for an ensemble."""
        theta = self._function.draw(
            random_generator(seed), 1 if size is None else whole_number(size, "size")
        )
        return theta[0] if size is None else theta

    def __call__(
        self, theta: Any, X: Any = None, *, shots: int | None = None, seed: Any = None
    ) -> Floats:
        """The values, (n,): exact, or estimated from `shots` for each group of commuting terms."""
        (weights, single), X = self._shapes.read_weights(theta), self._shapes.read_inputs(X)
        if shots is None:
            return self._shapes.for_user(self._function.values(weights, X), single)
        shots = whole_number(shots, "shots", minimum=1)
        return self._shapes.for_user(
            self._function.measured_values(weights, X, shots, random_generator(seed)), single
        )

    def jacobian(self, theta: Any, X: Any = None) -> Floats:
        """The derivative of each value by each weight, (n, P)."""
        return self.value_and_jacobian(theta, X)[1]

    def value_and_jacobian(self, theta: Any, X: Any = None) -> tuple[Floats, Floats]:
        """The values (n,) and the Jacobian (n, P), in one pass."""
        weights, single = self._shapes.read_weights(theta)
        values, jacobian = self._function.jacobian(weights, self._shapes.read_inputs(X))
        return self._shapes.for_user(values, single), self._shapes.for_user(jacobian, single)

    def vjp(self, theta: Any, X: Any, cotangent: Any) -> Floats:
        """`cotangent @ jacobian`, (P,), without forming the Jacobian.

        The cotangent has the shape of the values; an ensemble may share one of shape (n,).
        """
        (weights, single), X = self._shapes.read_weights(theta), self._shapes.read_inputs(X)
        full = self._shapes.read_targets(
            cotangent, len(X), "cotangent", None if single else len(weights)
        )
        gradient = self._function.gradient(weights, X, fixed(full))[1]
        return gradient[0] if single else gradient

    def loss_and_gradient(self, theta: Any, X: Any, y: Any) -> tuple[Any, Floats]:
        """The loss ½‖f(X) − y‖², a sum over rows, and its gradient (P,), in one pass."""
        (weights, single), X = self._shapes.read_weights(theta), self._shapes.read_inputs(X)
        y = self._shapes.read_targets(y, len(X), "y", None if single else len(weights))
        values, gradient = self._function.gradient(
            weights, X, lambda f, members, rows: f - y[members, rows]
        )
        loss = 0.5 * np.square(values - y).sum(axis=(1, 2))
        return (loss[0], gradient[0]) if single else (loss, gradient)

    def empirical_ntk(self, theta: Any, X: Any = None, X2: Any = None) -> Floats:
        """∇f(x)·∇f(x′) at these weights (Melchor Hernandez et al., 2.39), (n, n2)."""
        (weights, single), X = self._shapes.read_weights(theta), self._shapes.read_inputs(X)
        other = X if X2 is None else self._shapes.read_inputs(X2, "X2")
        outputs = self.num_outputs
        self.budget.check_memory(
            8.0 * len(weights) * len(X) * len(other) * outputs**2, "The kernel"
        )
        kernel = np.empty((len(weights), len(X) * outputs, len(other) * outputs))
        step = max(_JACOBIAN_DOUBLES // (outputs * self.num_weights + 1), 16)
        members, place = max(step // max(len(X), len(other), 1), 1), self._function.device.place

        def block(first: int, rows: Floats) -> Floats:
            own = slice(first, first + members)
            jacobian = self._function.for_members(own).jacobian(place(weights[own]), place(rows))[1]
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
        kernel = kernel.reshape(
            len(weights), *self._shapes.of_values(len(X)), *self._shapes.of_values(len(other))
        )
        return kernel[0] if single else kernel

    def empirical_ntk_product(self, theta: Any, X: Any, vector: Any, X2: Any = None) -> Floats:
        """`empirical_ntk(theta, X, X2) @ vector`, (n,), without the kernel or a whole Jacobian."""
        (weights, single), X = self._shapes.read_weights(theta), self._shapes.read_inputs(X)
        direction = np.atleast_2d(self.vjp(theta, X if X2 is None else X2, vector))
        product = np.empty((len(weights), len(X), self.num_outputs))
        step = max(_JACOBIAN_DOUBLES // (weights.size * self.num_outputs + 1), 1)
        for start in range(0, len(X), step):
            jacobian = self._function.jacobian(weights, X[start : start + step])[1]
            product[:, start : start + step] = np.einsum("sncp,sp->snc", jacobian, direction)
        return self._shapes.for_user(product, single)


_Kind_co = TypeVar("_Kind_co", bound=Function, covariant=True)


class _HoldsFunction(Protocol[_Kind_co]):
    @property
    def _function(self) -> _Kind_co: ...


def function_of(model: _HoldsFunction[_Kind_co]) -> _Kind_co:
    """The object that computes a model on fixed shapes: a `NetworkFunction` for a `Network`."""
    return model._function


def shapes_of(model: Model) -> Shapes:
    """The object that validates a model's arguments and shapes its results."""
    return function_of(model).shapes


def random_generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise InputError(
            f"seed must be a non-negative whole number or a Generator, not {seed!r}."
        ) from None
