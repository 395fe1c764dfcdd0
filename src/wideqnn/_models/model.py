"""What every model offers its users. The internal interface is in `function.py`."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._arrays import Floats, namespace
from wideqnn._checks import Seed, random_generator, read_shots, real_array, whole_number
from wideqnn._errors import InputError
from wideqnn._evaluate.cotangent import SQUARED, RowLoss, fixed
from wideqnn._gpu_arrays import first_on_gpu
from wideqnn._models.empirical import empirical_ntk, push_forward
from wideqnn._models.function import INPUTS, WEIGHTS, Direction, Function
from wideqnn._models.higher.hessians import hessians
from wideqnn._models.shapes import Shapes

Input = int | str  # an input's number or name


class Model:
    """A function f(theta, X): the base of `Network`, `Copies`, `Mixture` and `LinearModel`.

    Shapes are given for one model with one output. Arrays are float64.

    - theta is (P,) for one model, or (S, P) for an ensemble, whose axis then comes first in every
      result.
    - X is (n, d). With no inputs it may be left out, which counts as one row. A DataFrame is read
      by name if its columns are `input_names`, or those of the call's first DataFrame. If only some
      names match, that is an error, and if none do, it is read by position.
    - A model with a list of C outputs has an axis of length C after each row axis.

    Parameters
    ----------
    function : Function
        The internal object that computes the model. The subclasses make it.

    Attributes
    ----------
    num_weights, num_inputs, num_outputs : int
        P, d and C.
    budget : Budget
        What the model may spend.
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

    @property
    def imported_weights(self) -> Floats | None:
        """The weights that an imported `TorchLayer` or `TorchConnector` held, or else None."""
        source = self._function.source
        return None if source is None or source.weights is None else source.weights.copy()

    def init(self, seed: Seed = None, size: int | None = None) -> Floats:
        """Draw initial weights.

        Parameters
        ----------
        seed : int or numpy.random.Generator, optional
            By default each call draws other weights.
        size : int, optional
            The number of members, for an ensemble.

        Returns
        -------
        ndarray of shape (P,) or (size, P)
            The weights.
        """
        members = 1 if size is None else whole_number(size, "size")
        theta = self._function.draw(random_generator(seed), members)
        return theta[0] if size is None else theta

    def __call__(
        self,
        theta: ArrayLike,
        X: ArrayLike | None = None,
        *,
        shots: int | None = None,
        seed: Seed = None,
    ) -> Floats:
        """Compute the values, exactly or as finite shots would estimate them.

        Parameters
        ----------
        theta : array_like of shape (P,) or (S, P)
            The weights.
        X : array_like of shape (n, d), optional
            The inputs.
        shots : int, optional
            The shots for each group of terms that are measured together. By default the values are
            exact.
        seed : int or numpy.random.Generator, optional
            For the shots. By default each call gives fresh outcomes.

        Returns
        -------
        ndarray of shape (n,)
            The values.
        """
        shapes = self._shapes_for(theta, X) if shots is None else self._shapes
        weights, single = shapes.read_weights(theta)
        rows = shapes.read_inputs(X)
        if shots is None:
            values = self._function.values(weights, rows)
        else:
            rng = random_generator(seed)
            values = self._function.measured_values(weights, rows, read_shots(shots), rng)
        return shapes.for_user(values, single)

    def jacobian(self, theta: ArrayLike, X: ArrayLike | None = None) -> Floats:
        """Compute the derivative of each value by each weight.

        Parameters
        ----------
        theta : array_like of shape (P,) or (S, P)
            The weights.
        X : array_like of shape (n, d), optional
            The inputs.

        Returns
        -------
        ndarray of shape (n, P)
            The Jacobian.
        """
        return self.value_and_jacobian(theta, X)[1]

    def value_and_jacobian(
        self, theta: ArrayLike, X: ArrayLike | None = None
    ) -> tuple[Floats, Floats]:
        """Compute the values and the Jacobian in one pass.

        Parameters
        ----------
        theta : array_like of shape (P,) or (S, P)
            The weights.
        X : array_like of shape (n, d), optional
            The inputs.

        Returns
        -------
        values : ndarray of shape (n,)
            The values.
        jacobian : ndarray of shape (n, P)
            Their derivatives by the weights.
        """
        shapes = self._shapes_for(theta, X)
        weights, single = shapes.read_weights(theta)
        values, jacobian = self._function.jacobian(weights, shapes.read_inputs(X))
        return shapes.for_user(values, single), shapes.for_user(jacobian, single)

    def derivative(self, theta: ArrayLike, X: ArrayLike, by: Input | Sequence[Input]) -> Floats:
        """Compute a derivative of any order by the inputs.

        The manual's page on derivatives states the accuracy.

        Parameters
        ----------
        theta : array_like of shape (P,) or (S, P)
            The weights.
        X : array_like of shape (n, d)
            The inputs.
        by : int or str, or a sequence of them
            The inputs to differentiate by, as numbers or names. (0, 0, 1) gives ∂³f/∂x₀²∂x₁.

        Returns
        -------
        ndarray of shape (n,)
            The derivative of each value by its own row's inputs.

        Examples
        --------
        >>> import wideqnn as wq
        >>> c = wq.Circuit(1, inputs=1, weights=1)
        >>> _ = c.ry(2 * c.inputs[0] + c.weights[0], 0)  # f = cos(2x + θ)
        >>> wq.Network(c).derivative([0.0], [[0.0]], by=(0, 0)).round(6)
        array([-4.])
        """
        shapes = self._shapes_for(theta, X)
        weights, single = shapes.read_weights(theta)
        rows = shapes.read_inputs(X)
        directions = []
        for column in _read_columns(by, shapes.input_names):
            change = namespace(rows).zeros(rows.shape)
            change[:, column] = 1.0
            directions.append(Direction(INPUTS, change))
        function = self._function.along(directions) if directions else self._function
        return shapes.for_user(function.values(weights, rows), single)

    def hessian(self, theta: ArrayLike, X: ArrayLike | None = None) -> Floats:
        """Compute the second derivatives of each value by the weights.

        It takes about 4 P Jacobians. For a wide network, use `hessian_product`.

        Parameters
        ----------
        theta : array_like of shape (P,) or (S, P)
            The weights.
        X : array_like of shape (n, d), optional
            The inputs.

        Returns
        -------
        ndarray of shape (n, P, P)
            One symmetric matrix for each value.
        """
        shapes = self._shapes_for(theta, X)
        weights, single = shapes.read_weights(theta)
        return shapes.for_user(hessians(self._function, weights, shapes.read_inputs(X)), single)

    def hessian_product(self, theta: ArrayLike, X: ArrayLike | None, vector: ArrayLike) -> Floats:
        """Compute `hessian(theta, X) @ vector` in the time of a few Jacobians.

        Parameters
        ----------
        theta : array_like of shape (P,) or (S, P)
            The weights.
        X : array_like of shape (n, d), or None
            The inputs.
        vector : array_like of shape (P,)
            A change of the weights. An ensemble's members may also each have one, as (S, P).

        Returns
        -------
        ndarray of shape (n, P)
            The Jacobian's derivative along the vector.
        """
        shapes = self._shapes_for(theta, X, vector)
        weights, single = shapes.read_weights(theta)
        change = shapes.read_array(vector, "vector")
        if change.shape not in (weights.shape[1:], weights.shape[single:]):
            raise InputError(
                f"vector has shape {change.shape}, but must be shaped like the weights, "
                f"{weights.shape[single:]}."
            )
        slope = self._function.along([Direction(WEIGHTS, np.broadcast_to(change, weights.shape))])
        return shapes.for_user(slope.jacobian(weights, shapes.read_inputs(X))[1], single)

    def vjp(self, theta: ArrayLike, X: ArrayLike | None, cotangent: ArrayLike) -> Floats:
        """Compute `cotangent @ jacobian` without forming the Jacobian.

        Parameters
        ----------
        theta : array_like of shape (P,) or (S, P)
            The weights.
        X : array_like of shape (n, d), or None
            The inputs.
        cotangent : array_like of shape (n,)
            It is shaped like the values. An ensemble's members may also share one.

        Returns
        -------
        ndarray of shape (P,)
            The gradient of the sum of cotangent × values.
        """
        shapes = self._shapes_for(theta, X, cotangent)
        weights, single = shapes.read_weights(theta)
        rows = shapes.read_inputs(X)
        members = None if single else len(weights)
        factors = shapes.read_targets(cotangent, len(rows), "cotangent", members)
        gradient = self._function.gradient(weights, rows, fixed(factors))[1]
        return shapes.export(gradient[0] if single else gradient)

    def loss_and_gradient(
        self, theta: ArrayLike, X: ArrayLike | None, y: ArrayLike
    ) -> tuple[Any, Floats]:
        """Compute the squared loss and its gradient in one pass.

        Parameters
        ----------
        theta : array_like of shape (P,) or (S, P)
            The weights.
        X : array_like of shape (n, d), or None
            The inputs.
        y : array_like of shape (n,)
            The targets, shaped like the values. An ensemble's members may also share them.

        Returns
        -------
        loss : float
            ½‖f(X) − y‖², which is a sum over the rows.
        gradient : ndarray of shape (P,)
            Its derivatives by the weights.
        """
        shapes = self._shapes_for(theta, X, y)
        weights, single = shapes.read_weights(theta)
        rows = shapes.read_inputs(X)
        targets = shapes.read_targets(y, len(rows), "y", None if single else len(weights))
        losses, gradient = self._function.loss_and_gradient(
            weights, rows, RowLoss(SQUARED, targets)
        )
        chosen = 0 if single else slice(None)
        return shapes.export(losses[chosen]), shapes.export(gradient[chosen])

    def empirical_ntk(
        self, theta: ArrayLike, X: ArrayLike | None = None, X2: ArrayLike | None = None
    ) -> Floats:
        """Compute the neural tangent kernel at these weights.

        Parameters
        ----------
        theta : array_like of shape (P,) or (S, P)
            The weights.
        X : array_like of shape (n, d), optional
            The rows x.
        X2 : array_like of shape (n2, d), optional
            The rows x′. By default they are X.

        Returns
        -------
        ndarray of shape (n, n2)
            ∇f(x)·∇f(x′) (Melchor Hernandez et al., 2.39).
        """
        weights, single = self._shapes.read_weights(theta)
        rows, other = self._shapes.read_input_pair(X, X2)
        kernel = empirical_ntk(self._function, weights, rows, other)
        kernel = kernel.reshape(len(weights), *self._shapes.of_kernel(rows, other))
        return kernel[0] if single else kernel

    def empirical_ntk_product(
        self,
        theta: ArrayLike,
        X: ArrayLike | None,
        vector: ArrayLike,
        X2: ArrayLike | None = None,
    ) -> Floats:
        """Compute `empirical_ntk(theta, X, X2) @ vector` without the kernel or a whole Jacobian.

        Parameters
        ----------
        theta : array_like of shape (P,) or (S, P)
            The weights.
        X : array_like of shape (n, d), or None
            The rows x.
        vector : array_like of shape (n2,)
            It is shaped like the values on X2.
        X2 : array_like of shape (n2, d), optional
            The rows x′. By default they are X.

        Returns
        -------
        ndarray of shape (n,)
            The product.
        """
        weights, single = self._shapes.read_weights(theta)
        rows, other = self._shapes.read_input_pair(X, X2)
        pulled = self.vjp(theta, rows if other is None else other, vector)
        direction = np.atleast_2d(real_array(pulled, "The gradient"))
        product = push_forward(self._function, weights, rows, Direction(WEIGHTS, direction))
        return self._shapes.for_user(product, single)

    def _shapes_for(self, *arguments: object) -> Shapes:
        """If the model and any of these are on the GPU, the whole call stays there."""
        device = self._function.device
        if device.name == "cpu" or (example := first_on_gpu(*arguments)) is None:
            return self._shapes
        return self._shapes.on_gpu(example, device.place)


def _read_columns(by: Any, names: Sequence[Any]) -> list[int]:
    """The column of each input that is given by its number or its name."""
    columns = []
    for each in by if np.iterable(by) and not isinstance(by, str) else [by]:
        if isinstance(each, str) and each in names:
            columns.append(names.index(each))
        elif (
            isinstance(each, Integral)
            and not isinstance(each, bool)
            and 0 <= int(each) < len(names)
        ):
            columns.append(int(each))
        else:
            raise InputError(
                f"by holds {each!r:.80}, but the model has {len(names)} inputs. Give their numbers "
                f"from 0, or their names: {list(names)!s:.200}."
            )
    return columns


_Kind_co = TypeVar("_Kind_co", bound=Function, covariant=True)


class _HoldsFunction(Protocol[_Kind_co]):
    @property
    def _function(self) -> _Kind_co: ...


def function_of(model: _HoldsFunction[_Kind_co]) -> _Kind_co:
    """The object that computes a model on fixed shapes: a `NetworkFunction` for a `Network`."""
    return model._function  # noqa: SLF001


def shapes_of(model: Model) -> Shapes:
    """The object that validates a model's arguments and shapes its results."""
    return function_of(model).shapes
