"""Functions that are derivatives of others, and the product rule that joins them."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from wideqnn._arrays import Floats
from wideqnn._evaluate.cotangent import Cotangent
from wideqnn._models.function import WEIGHTS, Direction, Function


class Derived(Function):
    """It has the shapes of `original`. Its directions fix the numbers of members and rows."""

    def __init__(self, original: Function) -> None:
        super().__init__(original.shapes, original.budget, original.device)
        self.original = original

    def draw(self, rng: np.random.Generator, size: int) -> Floats:
        return self.original.draw(rng, size)

    def gradient(self, theta: Floats, X: Floats, cotangent: Cotangent) -> tuple[Floats, Floats]:
        values = self.values(theta, X)
        factors = cotangent(values, slice(None), slice(None))
        return values, self.pull_back(theta, X, factors, False)[0]

    @abstractmethod
    def pull_back(
        self, theta: Floats, X: Floats, cotangent: Floats, by_inputs: bool
    ) -> tuple[Floats, Floats]: ...

    @abstractmethod
    def jacobians(
        self, theta: Floats, X: Floats, by_inputs: bool
    ) -> tuple[Floats, Floats, Floats]: ...

    def jacobian(self, theta: Floats, X: Floats) -> tuple[Floats, Floats]:
        return self.jacobians(theta, X, False)[:2]


class Sum(Derived):
    """Functions of the same shapes, added up."""

    def __init__(self, terms: Sequence[Function]) -> None:
        super().__init__(terms[0])
        self._terms = terms

    def values(self, theta: Floats, X: Floats) -> Floats:
        return _added([(term.values(theta, X),) for term in self._terms])[0]

    def pull_back(
        self, theta: Floats, X: Floats, cotangent: Floats, by_inputs: bool
    ) -> tuple[Floats, Floats]:
        return _added([term.pull_back(theta, X, cotangent, by_inputs) for term in self._terms])

    def jacobians(self, theta: Floats, X: Floats, by_inputs: bool) -> tuple[Floats, Floats, Floats]:
        return _added([term.jacobians(theta, X, by_inputs) for term in self._terms])


def _added(results: Sequence[tuple[Floats, ...]]) -> tuple:
    return tuple(sum(others, first) for first, *others in zip(*results, strict=True))


class Held(Derived):
    """A function whose last `count` weights have the values `held`, whatever theta says."""

    def __init__(self, original: Function, count: int, held: Floats | float) -> None:
        super().__init__(original)
        self._held = held
        self._free = original.num_weights - count

    def _with_held(self, theta: Floats) -> Floats:
        theta = theta.copy()
        theta[:, self._free :] = self._held
        return theta

    def values(self, theta: Floats, X: Floats) -> Floats:
        return self.original.values(self._with_held(theta), X)

    def pull_back(
        self, theta: Floats, X: Floats, cotangent: Floats, by_inputs: bool
    ) -> tuple[Floats, Floats]:
        gradients = self.original.pull_back(self._with_held(theta), X, cotangent, by_inputs)
        gradients[0][:, self._free :] = 0.0
        return gradients

    def jacobians(self, theta: Floats, X: Floats, by_inputs: bool) -> tuple[Floats, Floats, Floats]:
        results = self.original.jacobians(self._with_held(theta), X, by_inputs)
        results[1][..., self._free :] = 0.0
        return results


def by_product_rule(
    along_others: Callable[[Sequence[Direction]], Function],
    first_linear: int,
    directions: Sequence[Direction],
) -> Function:
    """The derivative of a function that is linear in its weights from `first_linear` on.

    `along_others` differentiates it as if the directions, which may be none, left those alone.
    """
    terms = [along_others(directions)]
    for index, (argument, change) in enumerate(directions):
        if argument == WEIGHTS:
            others = [*directions[:index], *directions[index + 1 :]]
            linear = change[:, first_linear:]
            terms.append(Held(along_others(others), linear.shape[1], linear))
    return Sum(terms)
