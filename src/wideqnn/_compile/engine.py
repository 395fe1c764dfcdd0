"""What the planner asks of an engine, and what an engine gives it for each shape."""

from typing import NamedTuple, Protocol

import numpy as np

from wideqnn._arrays import Array

# Factor number `part` of the shape's operation `op`, for the copy `side` of the circuit.
SLOT = np.dtype([(name, np.int32) for name in ("op", "part", "side", "source")])


class EngineRecipe(Protocol):
    """How to compute one shape. A back end runs it with the executor that it has for `engine`."""

    @property
    def engine(self) -> str: ...

    @property
    def order(self) -> str:
        """A few words on the method, for `Network.plan`."""

    @property
    def slots(self) -> Array:
        """The factors that it reads. Those with derivatives come first."""

    @property
    def differentiated(self) -> int:
        """How many slots have derivatives."""

    @property
    def sign(self) -> int:
        """0 if the shape's value is zero at all angles."""

    @property
    def operations(self) -> int: ...

    @property
    def nbytes(self) -> int:
        """The memory that it holds, for the cache's bound."""


class Priced(NamedTuple):
    """A recipe, and its cost in operations on one back end."""

    recipe: EngineRecipe
    cost: float


class Needs(NamedTuple):
    """What a shape would take, for the message that refuses it."""

    memory: float
    operations: float


class Engine(Protocol):
    """One way to compute shapes. It is made as `Engine(budget, strategy, costs)` for each program."""

    def sure_cost(self, shape: Array) -> float:
        """A cost that it can reach, if it knows one without compiling, and else infinity."""

    def compile(self, shape: Array, limit: float) -> Priced | None:
        """Its cheapest recipe. None if it has none within the budget, or only far above `limit`."""

    def needs(self, shape: Array) -> Needs | None:
        """For a shape that it did not compile. None if no budget would help."""
