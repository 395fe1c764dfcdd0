"""Independent copies of one network, one for each output."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from wideqnn._arrays import Floats, namespace
from wideqnn._checks import whole_number
from wideqnn._errors import InputError
from wideqnn._evaluate.cotangent import Cotangent, fixed
from wideqnn._kernels.result import Kernels, map_kernels
from wideqnn._models.function import WEIGHTS, Direction, Function
from wideqnn._models.light_cones import LightCones
from wideqnn._models.model import Model, function_of
from wideqnn._models.network import DeviceName, Network
from wideqnn._models.network_function import NetworkFunction


class CopiesFunction(Function):
    """The copies are computed as an ensemble of `network` that is C times as large."""

    kind = "Copies"

    def __init__(self, network: NetworkFunction, copies: int) -> None:
        shapes = network.shapes._replace(
            num_weights=copies * network.num_weights, num_outputs=copies, has_output_axis=True
        )
        super().__init__(shapes, network.budget, network.device)
        self.network = network

    @property
    def tolerance(self) -> float | None:
        return self.network.tolerance

    def split(self, theta: Floats) -> Floats:
        return theta.reshape(len(theta) * self.num_outputs, self.network.num_weights)

    def _gathered(self, values: Floats) -> Floats:
        by_copy = values.reshape(len(values) // self.num_outputs, self.num_outputs, values.shape[1])
        return by_copy.transpose(0, 2, 1).copy()

    def by_copy(self, values: Floats) -> Floats:
        return values.transpose(0, 2, 1).reshape(len(values) * self.num_outputs, values.shape[1], 1)

    def block_diagonal(self, blocks: Floats) -> Floats:
        """(S, C, n, P) as (S, n, C, C·P)."""
        members, copies, rows, weights = blocks.shape
        self.budget.check_memory(8.0 * blocks.size * copies, "The Jacobian")
        whole = namespace(blocks).zeros((members, rows, copies, copies, weights))
        for copy in range(copies):
            whole[:, :, copy, copy] = blocks[:, copy]
        return whole.reshape(members, rows, copies, self.num_weights)

    def draw(self, rng: np.random.Generator, size: int) -> Floats:
        return self.network.draw(rng, size * self.num_outputs).reshape(size, self.num_weights)

    def values(self, theta: Floats, X: Floats) -> Floats:
        return self._gathered(self.network.values(self.split(theta), X))

    def with_shots(self, shots: int, generator: Callable[[], np.random.Generator]) -> Function:
        return self._of(self.network.with_shots(shots, generator))

    def pull_back(
        self, theta: Floats, X: Floats, cotangent: Floats, by_inputs: bool
    ) -> tuple[Floats, Floats]:
        gradient, of_inputs = self.network.pull_back(
            self.split(theta), X, self.by_copy(cotangent), by_inputs
        )
        return gradient.reshape(theta.shape), of_inputs

    def along(self, directions: Sequence[Direction]) -> "CopiesFunction":
        by_copy = [
            Direction(argument, self.split(change) if argument == WEIGHTS else change)
            for argument, change in directions
        ]
        return self._of(self.network.along(by_copy))

    def _of(self, derived: Function) -> "CopiesFunction":
        """Copies of a function made from the network. They serve only for values and derivatives."""
        return CopiesFunction(cast(NetworkFunction, derived), self.num_outputs)

    def gradient_seconds(self, rows: int) -> float:
        return self.num_outputs * self.network.gradient_seconds(rows)

    def split_offset(self, X: Floats) -> tuple["CopiesFunction", Floats]:
        network, offset = self.network.split_offset(X)
        return CopiesFunction(network, self.num_outputs), np.repeat(
            offset, self.num_outputs, axis=1
        )

    def jacobian_by_copy(self, theta: Floats, X: Floats) -> tuple[Floats, Floats]:
        """The values, and each copy's derivatives by its own weights, (S, C, n, P)."""
        values, blocks = self.network.jacobian(self.split(theta), X)
        shape = (len(theta), self.num_outputs, len(X), self.network.num_weights)
        return self._gathered(values), blocks.reshape(shape)

    def jacobian(self, theta: Floats, X: Floats) -> tuple[Floats, Floats]:
        values, blocks = self.jacobian_by_copy(theta, X)
        return values, self.block_diagonal(blocks)

    def gradient(self, theta: Floats, X: Floats, cotangent: Cotangent) -> tuple[Floats, Floats]:
        # A loss may couple the copies, so all their values come before any gradient.
        values = self.values(theta, X)
        weights = self.by_copy(cotangent(values, slice(None), slice(None)))
        gradient = self.network.gradient(self.split(theta), X, fixed(weights))[1]
        return values, gradient.reshape(theta.shape)


class Copies(Model):
    """C independent copies of a network, with one output each.

    theta has C·P entries, and copy c owns `theta[c * P : (c + 1) * P]`. The copies share one
    kernel, so a forecast for C classes costs about as much as for one.

    Parameters
    ----------
    network : Network
        A network with one output. It is kept as the attribute `network`.
    copies : int
        C.

    Examples
    --------
    >>> import numpy as np, wideqnn as wq
    >>> model = wq.Copies(wq.Network(wq.circuits.brickwork(50, 2, 4)), 3)
    >>> model(model.init(seed=0), np.zeros((5, 4))).shape
    (5, 3)
    """

    _function: CopiesFunction

    def __init__(self, network: Network, copies: int) -> None:
        if not isinstance(network, Network) or network.num_outputs != 1:
            raise InputError(f"Copies needs a Network with one output, not {network!r:.100}.")
        count = whole_number(copies, "copies", minimum=1)
        super().__init__(CopiesFunction(function_of(network), count))
        self.network = network

    @property
    def weight_names(self) -> list[str]:
        """The name of each entry of theta."""
        names = self.network.weight_names
        return [f"{name} of copy {copy}" for copy in range(self.num_outputs) for name in names]

    def light_cones(self) -> LightCones:
        """Find which weights each term of the observable depends on.

        Returns
        -------
        LightCones
            Those of one copy.
        """
        return self.network.light_cones()

    def normalized(self, X: ArrayLike | None = None) -> "Copies":
        """Choose the norm so that the largest variance over the initial weights is 1.

        Parameters
        ----------
        X : array_like of shape (n, d), optional
            The rows among which the variance is largest.

        Returns
        -------
        Copies
            Copies of `network.normalized(X)`.
        """
        return Copies(self.network.normalized(X), self.num_outputs)

    def centered(self) -> "Copies":
        """Subtract the mean over the initial weights.

        Returns
        -------
        Copies
            Copies of `network.centered()`.
        """
        return Copies(self.network.centered(), self.num_outputs)

    def on(self, device: DeviceName) -> "Copies":
        """Move the computation to a device.

        Parameters
        ----------
        device : {"cpu", "cuda"}
            Where to compute.

        Returns
        -------
        Copies
            Copies of `network.on(device)`.
        """
        return Copies(self.network.on(device), self.num_outputs)

    def mean(self, X: ArrayLike | None = None, **options: Any) -> Floats:
        """Compute the mean of the values over the initial weights.

        Parameters
        ----------
        X : array_like of shape (n, d), optional
            The inputs.
        **options
            Those of `Network.mean`.

        Returns
        -------
        ndarray of shape (n, C)
            E f.
        """
        return np.repeat(self.network.mean(X, **options).reshape(-1, 1), self.num_outputs, axis=1)

    def gradient_variance(self, X: ArrayLike | None = None, **options: Any) -> Floats:
        """Compute the variance of each derivative over the initial weights.

        Parameters
        ----------
        X : array_like of shape (n, d), optional
            The inputs.
        **options
            Those of `Network.gradient_variance`.

        Returns
        -------
        ndarray of shape (n, C, C·P)
            The variances. They are zero for another copy's weights.
        """
        variance = self.network.gradient_variance(X, **options)
        shape = (1, self.num_outputs, len(variance), self.network.num_weights)
        return self._function.block_diagonal(np.broadcast_to(variance.reshape(shape[2:]), shape))[0]

    def kernels(
        self, X: ArrayLike | None = None, X2: ArrayLike | None = None, **options: Any
    ) -> Kernels:
        """Compute the analytic NTK and the covariance, as averages over the initial weights.

        Parameters
        ----------
        X : array_like of shape (n, d), optional
            The rows x.
        X2 : array_like of shape (n2, d), optional
            The rows x′. By default they are X.
        **options
            Those of `Network.kernels`.

        Returns
        -------
        Kernels
            Both kernels, each (n, C, n2, C). They are zero between different copies.
        """
        rows, other = self._shapes.read_input_pair(X, X2)
        shape = (len(rows), len(rows if other is None else other))
        self.budget.check_memory(32.0 * shape[0] * shape[1] * self.num_outputs**2, "The kernels")
        kernels = self.network.kernels(rows, other, **options)
        return map_kernels(
            kernels, lambda array: for_each_copy(array.reshape(shape), self.num_outputs)
        )

    def __repr__(self) -> str:
        return f"<{self.num_outputs} Copies of {self.network!r}>"


def for_each_copy(kernel: Floats, copies: int) -> Floats:
    """A kernel (n, n2) as that of independent copies, (n, C, n2, C)."""
    return kernel[:, None, :, None] * np.eye(copies)[:, None, :]
