"""A trainable linear map and bias on a model's outputs."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._arrays import Floats, Ints, namespace
from wideqnn._checks import whole_number
from wideqnn._compile.costs import OPERATIONS_PER_SECOND
from wideqnn._errors import InputError
from wideqnn._evaluate.cotangent import Cotangent
from wideqnn._models.function import WEIGHTS, Direction, Function
from wideqnn._models.higher.derived import Held, by_product_rule
from wideqnn._models.model import Model, function_of
from wideqnn._models.network import DeviceName
from wideqnn._models.shapes import Shapes

_COST_PER_ENTRY = 12  # operations, for one row and one entry of the matrix


class HeadWeights(NamedTuple):
    """The parts of a head's theta. Each has an ensemble's axis first, if there is one."""

    model: Floats  # (P,)
    matrix: Floats  # (K, C)
    bias: Floats  # (K,)


class HeadFunction(Function):
    """matrix @ body + bias, for a body with C outputs and a head with K."""

    kind = "Head"

    def __init__(self, body: Function, shapes: Shapes) -> None:
        super().__init__(shapes, body.budget, body.device)
        self.body = body

    @property
    def tolerance(self) -> float | None:
        return self.body.tolerance

    def split(self, theta: Floats) -> HeadWeights:
        first = self.body.num_weights
        last = self.num_weights - self.num_outputs
        matrix = theta[:, first:last].reshape(len(theta), self.num_outputs, self.body.num_outputs)
        return HeadWeights(theta[:, :first].copy(), matrix, theta[:, last:])

    def _joined(self, body_gradient: Floats, features: Floats, cotangent: Floats) -> Floats:
        by_matrix = cotangent.transpose(0, 2, 1) @ features
        by_matrix = by_matrix.reshape(len(features), self.num_outputs * self.body.num_outputs)
        return np.concatenate([body_gradient, by_matrix, cotangent.sum(axis=1)], axis=1)

    def draw(self, rng: np.random.Generator, size: int) -> Floats:
        size_in_bytes = 8.0 * min(size, 1e200) * self.num_weights
        self.budget.check_memory(size_in_bytes, "The weights", "Use a smaller ensemble")
        body = self.body.draw(rng, size)
        features = self.body.num_outputs
        if self.num_outputs == features:
            matrix = np.tile(np.eye(features).ravel(), (size, 1))
        else:
            matrix = rng.standard_normal((size, self.num_outputs * features)) / math.sqrt(features)
        return np.hstack([body, matrix, np.zeros((size, self.num_outputs))])

    def values(self, theta: Floats, X: Floats) -> Floats:
        parts = self.split(theta)
        return _mapped(parts, self.body.values(parts.model, X))

    def jacobian(self, theta: Floats, X: Floats) -> tuple[Floats, Floats]:
        parts = self.split(theta)
        shape = (len(theta), len(X), self.num_outputs, self.num_weights)
        self.budget.check_memory(8.0 * math.prod(shape), "The Jacobian")
        features, body_jacobian = self.body.jacobian(parts.model, X)
        jacobian = namespace(theta).zeros(shape)
        jacobian[..., : self.body.num_weights] = parts.matrix[:, None] @ body_jacobian
        for output in range(self.num_outputs):
            first = self.body.num_weights + output * self.body.num_outputs
            jacobian[:, :, output, first : first + self.body.num_outputs] = features
            jacobian[:, :, output, output - self.num_outputs] = 1
        return _mapped(parts, features), jacobian

    def gradient(self, theta: Floats, X: Floats, cotangent: Cotangent) -> tuple[Floats, Floats]:
        parts = self.split(theta)

        def of_features(features: Floats, members: slice, rows: slice) -> Floats:
            chosen = HeadWeights(*(part[members] for part in parts))
            return cotangent(_mapped(chosen, features), members, rows) @ chosen.matrix

        features, body_gradient = self.body.gradient(parts.model, X, of_features)
        values = _mapped(parts, features)
        factors = cotangent(values, slice(None), slice(None))
        return values, self._joined(body_gradient, features, factors)

    def pull_back(
        self, theta: Floats, X: Floats, cotangent: Floats, by_inputs: bool
    ) -> tuple[Floats, Floats]:
        if not by_inputs:
            return super().pull_back(theta, X, cotangent, by_inputs)
        parts = self.split(theta)
        gradient, of_inputs = self.body.pull_back(parts.model, X, cotangent @ parts.matrix, True)
        return self._joined(gradient, self.body.values(parts.model, X), cotangent), of_inputs

    def along(self, directions: Sequence[Direction]) -> Function:
        return by_product_rule(self._with_body_along, self.body.num_weights, directions)

    def _with_body_along(self, directions: Sequence[Direction]) -> Function:
        if not directions:
            return self
        of_body = [
            Direction(argument, self.split(change).model if argument == WEIGHTS else change)
            for argument, change in directions
        ]
        return Held(HeadFunction(self.body.along(of_body), self.shapes), self.num_outputs, 0.0)

    def with_shots(self, shots: int, generator: Callable[[], np.random.Generator]) -> Function:
        # The matrix's gradient takes fresh shots, which are independent of those in the cotangent.
        return HeadFunction(self.body.with_shots(shots, generator), self.shapes)

    def gradient_seconds(self, rows: int) -> float:
        size = rows * self.num_outputs * self.body.num_outputs
        return self.body.gradient_seconds(rows) + _COST_PER_ENTRY * size / OPERATIONS_PER_SECOND

    def for_members(self, members: slice | Ints) -> "HeadFunction":
        return HeadFunction(self.body.for_members(members), self.shapes)


def _mapped(parts: HeadWeights, features: Floats) -> Floats:
    return features @ parts.matrix.transpose(0, 2, 1) + parts.bias[:, None]


class Head(Model):
    """A model followed by a trainable linear map and bias: f = matrix @ model(θ, x) + bias.

    theta holds the model's P weights, then the matrix (K, C) row by row, and then the bias (K,).
    `init` sets the bias to zero. It sets the matrix to the identity if it is square, so that the
    head starts as the model itself, and else draws it from N(0, 1 / C).

    Parameters
    ----------
    model : Model
        A model with C outputs. It is kept as the attribute `model`.
    outputs : int, optional
        K. The values are (n, K), or (n,) if K is 1. By default they have the model's shape. It is
        kept as the attribute `outputs`.

    Examples
    --------
    >>> import numpy as np, wideqnn as wq
    >>> net = wq.Network(wq.circuits.brickwork(4, 2, 2), ["Z0", "Z1", "Z2", "Z3"])
    >>> head = wq.Head(net, outputs=3)
    >>> head.num_weights, head(head.init(seed=0), np.zeros((5, 2))).shape
    (23, (5, 3))
    """

    _function: HeadFunction

    def __init__(self, model: Model, outputs: int | None = None) -> None:
        if not isinstance(model, Model):
            raise InputError(f"Head needs a model such as a Network, not {model!r:.80}.")
        body = function_of(model)
        shapes = body.shapes
        if outputs is not None:
            outputs = whole_number(outputs, "outputs", minimum=1)
            shapes = shapes._replace(num_outputs=outputs, has_output_axis=outputs > 1)
        added = shapes.num_outputs * (body.num_outputs + 1)
        super().__init__(HeadFunction(body, shapes._replace(num_weights=body.num_weights + added)))
        self.model = model
        self.outputs = outputs

    def split(self, theta: ArrayLike) -> HeadWeights:
        """Split theta into its parts.

        Parameters
        ----------
        theta : array_like of shape (P + K·C + K,), or an ensemble of them
            The weights.

        Returns
        -------
        tuple
            The named parts `model` (P,), `matrix` (K, C) and `bias` (K,).
        """
        weights, single = self._shapes.read_weights(theta)
        parts = self._function.split(weights.copy())
        return HeadWeights(*(part[0] for part in parts)) if single else parts

    def on(self, device: DeviceName) -> "Head":
        """Move the computation to a device.

        Parameters
        ----------
        device : {"cpu", "cuda"}
            Where to compute.

        Returns
        -------
        Head
            The same head on `model.on(device)`.
        """
        model: Any = self.model
        if not hasattr(model, "on"):
            raise InputError(f"A {type(model).__name__} is computed on the CPU only.")
        return Head(model.on(device), self.outputs)

    def __repr__(self) -> str:
        return f"<Head with {self.num_outputs:,} output{'s' * (self.num_outputs > 1)} on {self.model!r}>"
