"""The internal interface of a model.

Users hold a `Model`, which validates their arguments and shapes their results. The work is done by
its `Function`, which the rest of the library gets from `function_of(model)`. A function validates
nothing, and its arrays always have every axis:

    theta      (S, P)         S members of an ensemble, P weights
    X          (n, d)         n rows, d inputs
    values     (S, n, C)      C outputs
    Jacobian   (S, n, C, P)

`function.shapes` turns a user's arguments into these, and results back.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from wideqnn._arrays import Floats, Ints
from wideqnn._backends.cpu.executable import Executable
from wideqnn._budget import Budget
from wideqnn._errors import UnsupportedError
from wideqnn._evaluate.batches import Kind
from wideqnn._evaluate.cotangent import Cotangent, RowLoss, fixed
from wideqnn._models.devices import CPU, Device
from wideqnn._models.shapes import Shapes

WEIGHTS = 0  # the places of theta and X among a function's arguments
INPUTS = 1


class Direction(NamedTuple):
    """A change of the weights or of the inputs, shaped like theta or like X."""

    argument: int  # WEIGHTS or INPUTS
    change: Floats


class ImportSource(NamedTuple):
    """What a model keeps of the layer or neural network that it was imported from."""

    kind: str  # "TorchLayer", "EstimatorQNN" or "SamplerQNN"
    weights: Floats | None  # (P,), if the source held values for them


class Function(ABC):
    """f(theta, X) on fixed shapes.

    `values`, `jacobian` and `gradient` take NumPy arrays or arrays on `device`, and answer in kind.
    """

    kind = "model"  # what messages call it
    source: ImportSource | None = None

    def __init__(self, shapes: Shapes, budget: Budget, device: Device = CPU) -> None:
        self.shapes = shapes
        self.budget = budget
        self.device = device
        self.num_weights = shapes.num_weights
        self.num_inputs = len(shapes.input_names)
        self.num_outputs = shapes.num_outputs

    @property
    def tolerance(self) -> float | None:
        """That of the network inside, if its values may be approximated."""
        return None

    @abstractmethod
    def draw(self, rng: np.random.Generator, size: int) -> Floats:
        """Initial weights, (S, P)."""

    @abstractmethod
    def values(self, theta: Floats, X: Floats) -> Floats:
        """The values, (S, n, C)."""

    @abstractmethod
    def jacobian(self, theta: Floats, X: Floats) -> tuple[Floats, Floats]:
        """The values, and their derivatives by the weights, (S, n, C, P)."""

    def jacobians(self, theta: Floats, X: Floats, by_inputs: bool) -> tuple[Floats, Floats, Floats]:
        """The values, and their derivatives by the weights and, if asked, the inputs (S, n, C, d)."""
        if by_inputs:
            raise UnsupportedError(f"A {self.kind} has no Jacobian by its inputs.")
        values, jacobian = self.jacobian(theta, X)
        return values, jacobian, jacobian[..., :0]

    @abstractmethod
    def gradient(self, theta: Floats, X: Floats, cotangent: Cotangent) -> tuple[Floats, Floats]:
        """The values, and the gradient (S, P) of Σ cotangent·values."""

    def loss_and_gradient(self, theta: Floats, X: Floats, loss: RowLoss) -> tuple[Floats, Floats]:
        """The loss (S,), and its gradient (S, P)."""
        values, gradient = self.gradient(theta, X, loss)
        return loss.total(values), gradient

    def pull_back(
        self, theta: Floats, X: Floats, cotangent: Floats, by_inputs: bool
    ) -> tuple[Floats, Floats]:
        """The gradients of Σ cotangent·values by the weights (S, P) and, if asked, the inputs (n, d)."""
        if by_inputs:
            raise UnsupportedError(f"A {self.kind} has no derivatives by its inputs.")
        return self.gradient(theta, X, fixed(cotangent))[1], np.empty((len(X), 0))

    def along(self, directions: Sequence[Direction]) -> "Function":
        """The mixed derivative along one or more directions, as a function of theta and X."""
        raise UnsupportedError(f"A {self.kind} has only first derivatives, in reverse mode.")

    def executable(
        self, kind: Kind, members: int, rows: int, by_inputs: bool = False
    ) -> Executable | None:
        """One that compiled code can run on arrays of this size, or None if the call needs Python.

        Its values leave out a network's `added_constant`.
        """
        return None

    def with_shots(self, shots: int, generator: Callable[[], np.random.Generator]) -> "Function":
        """The function as measured on hardware. It asks `generator` for one at each call."""
        raise UnsupportedError(f"A {self.kind} cannot be measured with shots.")

    def measured_values(
        self, theta: Floats, X: Floats, shots: int, rng: np.random.Generator
    ) -> Floats:
        """The values as estimated from finite shots."""
        return self.with_shots(shots, lambda: rng).values(theta, X)

    def measured_gradient(
        self, theta: Floats, X: Floats, cotangent: Floats, shots: int, rng: np.random.Generator
    ) -> Floats:
        """The gradient as estimated by the parameter-shift rule."""
        return self.with_shots(shots, lambda: rng).pull_back(theta, X, cotangent, False)[0]

    def gradient_seconds(self, rows: int) -> float:
        """The rough time of one member's gradient. This default suits a matrix product."""
        return 5e-10 * rows * self.num_outputs * self.num_weights

    def split_offset(self, X: Floats) -> tuple["Function", Floats]:
        """A function and a fixed (n, C) that add up to this one, so that training finds that once."""
        return self, np.zeros((len(X), self.num_outputs))

    def for_members(self, members: slice | Ints) -> "Function":
        """The function that serves this part of an ensemble."""
        return self
