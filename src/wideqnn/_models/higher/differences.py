"""A circuit's derivatives along any directions, as stencils over its values and first derivatives."""

import copy
import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Floats, moved_like, namespace
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._circuit.packing import with_differentiable_states
from wideqnn._errors import UnsupportedError
from wideqnn._models.empirical import push_forward
from wideqnn._models.function import INPUTS, WEIGHTS, Direction, Function
from wideqnn._models.higher.derived import Derived
from wideqnn._models.higher.frequencies import Rotations
from wideqnn._models.higher.motions import Curved, Speeds, Steady, moving_nodes
from wideqnn._models.higher.stencils import Stencil, least_error, stencil_within

# Errors are in units of the results' size, times the rate of the fastest angle in each direction.
_WANTED_ERRORS = {1: 1e-11, 2: 1e-9}  # by the stencil's order
_WANTED_ERROR_OF_HIGHER_ORDERS = 1e-8
# Where angles curve, large terms may cancel, as they do in cos(arccos(x)).
_WANTED_ERROR_IF_CURVED = 1e-12
_LARGEST_ERROR = 1e-3
_HIGHEST_ORDER = (
    24  # No stencil meets the largest error there, and its points would take long to list.
)
_EPSILON = float(np.finfo(float).eps)
_PARALLEL = 8 * _EPSILON
_CHUNK_DOUBLES = 1 << 22


class CircuitFunction(Function):
    """A function whose results are those of a circuit, which gives it derivatives of any order."""

    circuit: FrozenCircuit
    _motions: "Motions | None" = None

    @abstractmethod
    def with_circuit(self, circuit: FrozenCircuit) -> Function:
        """The same results of another circuit on the same qubits."""

    def rotations_in(self, circuit: FrozenCircuit) -> Rotations:
        """Those that the results depend on, in this circuit or one that equals it."""
        return Rotations.of_whole_state(circuit)

    def along(self, directions: Sequence[Direction]) -> Function:
        return Difference(self, directions)

    def for_stencils(self) -> "CircuitFunction":
        """An equal function whose results are exact but for rounding. It must not be this object."""
        return copy.copy(self)

    @property
    def motions(self) -> "Motions":
        if self._motions is None:
            self._motions = Motions(self.for_stencils())
        return self._motions


class Motions:
    """A function's motions, each built when its pattern of directions is first met."""

    def __init__(self, function: CircuitFunction) -> None:
        self._function = function
        self._rotations: dict[bool, tuple[Rotations, FrozenCircuit]] = {}
        self._found: dict[Any, Steady | Curved] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Motions, (self._function,)

    def of(self, arguments: tuple[int, ...], orders: tuple[int, ...]) -> Steady | Curved:
        if (arguments, orders) not in self._found:
            self._found[arguments, orders] = self._build(arguments, orders)
        return self._found[arguments, orders]

    def _build(self, arguments: tuple[int, ...], orders: tuple[int, ...]) -> Steady | Curved:
        function = self._function
        by_inputs = INPUTS in arguments
        if by_inputs not in self._rotations:
            circuit = function.circuit
            circuit = with_differentiable_states(circuit) if by_inputs else circuit
            self._rotations[by_inputs] = function.rotations_in(circuit), circuit
        rotations, circuit = self._rotations[by_inputs]
        nodes = rotations.angles["node"]
        formulas = nodes[nodes >= circuit.num_weights + circuit.num_inputs]
        if moving_nodes(circuit, arguments)[formulas].any():
            return Curved(function, function.with_circuit, rotations, circuit, arguments, orders)
        return Steady(function, rotations, circuit)


class _Points(NamedTuple):
    """Some of a stencil's points, as more members or more rows of one call."""

    theta: Floats
    X: Floats
    weights: Floats  # (points,)
    argument: int  # Each of its members or rows has become one for each point.

    def combined(self, results: Floats, shape: tuple[int, ...]) -> Floats:
        """The weighted sum over the points, of results (members, rows, …), in the given shape."""
        leading = math.prod(shape[: 1 + self.argument])
        size = math.prod(shape[1 + self.argument :])
        return (self.weights @ results.reshape(leading, len(self.weights), size)).reshape(shape)

    def spread(self, cotangent: Floats) -> Floats:
        """The transpose of `combined`."""
        leading = math.prod(cotangent.shape[: 1 + self.argument])
        each = cotangent.reshape(leading, 1, -1) * self.weights[:, None]
        return each.reshape(len(self.theta), len(self.X), -1)


class _Plan(NamedTuple):
    """The derivative is `factor` times the stencil's sum, along the scaled directions."""

    motion: Steady | Curved
    stencil: Stencil
    directions: list[Direction]
    factor: Floats  # It broadcasts to (S, n).


class Difference(Derived):
    """A mixed derivative. Its gradients are the same stencil over the engine's exact ones."""

    def __init__(self, original: CircuitFunction, directions: Sequence[Direction]) -> None:
        super().__init__(original)
        self._circuit_function = original
        self._directions = directions

    def values(self, theta: Floats, X: Floats) -> Floats:
        total = namespace(theta).zeros((len(theta), len(X), self.num_outputs))
        if (plan := self._plan(theta, X)) is None:
            return total
        for points in self._points(plan, theta, X, self.num_outputs):
            values = plan.motion.function.values(points.theta, points.X)
            total += moved_like(total, points.combined(values, total.shape))
        return total * moved_like(total, plan.factor)[..., None]

    def jacobians(self, theta: Floats, X: Floats, by_inputs: bool) -> tuple[Floats, Floats, Floats]:
        shape = (len(theta), len(X), self.num_outputs)
        widths = (self.num_weights, self.num_inputs * by_inputs)
        self.budget.check_memory(24.0 * math.prod(shape) * sum(widths), "The Jacobian")
        totals = [namespace(theta).zeros((*shape, width)) for width in (1, *widths)]
        if (plan := self._plan(theta, X)) is not None:
            factor = moved_like(theta, plan.factor)[..., None, None]
            for points in self._points(plan, theta, X, self.num_outputs * sum(widths)):
                values, *jacobians = plan.motion.function.jacobians(*points[:2], by_inputs)
                for total, results in zip(totals, (values[..., None], *jacobians), strict=True):
                    if total.size:
                        whole = points.combined(results, (*shape, results.shape[3]))
                        total += factor * moved_like(total, whole[..., : total.shape[3]])
        return totals[0][..., 0], totals[1], totals[2]

    def pull_back(
        self, theta: Floats, X: Floats, cotangent: Floats, by_inputs: bool
    ) -> tuple[Floats, Floats]:
        zeros = namespace(theta).zeros
        totals = zeros(theta.shape), zeros((len(X), self.num_inputs * by_inputs))
        if (plan := self._plan(theta, X)) is None:
            return totals
        cotangent = self.device.place(cotangent) * plan.factor[..., None]
        for points in self._points(plan, theta, X, self.num_outputs):
            spread = points.spread(cotangent)
            gradients = plan.motion.function.pull_back(points.theta, points.X, spread, by_inputs)
            for total, gradient in zip(totals, gradients, strict=True):
                if total.size:
                    by_point = gradient.reshape(len(total), -1, gradient.shape[1])
                    total += moved_like(total, by_point.sum(axis=1)[:, : total.shape[1]])
        return totals

    def _plan(self, theta: Floats, X: Floats) -> _Plan | None:
        """None if the derivative has no entries, or a direction has none."""
        if not (len(theta) * len(X) and all(each.change.size for each in self._directions)):
            return None
        place = self.device.place
        directions, orders, factor = _merged(
            [Direction(argument, place(change)) for argument, change in self._directions]
        )
        arguments = tuple(direction.argument for direction in directions)
        motion = self._circuit_function.motions.of(arguments, orders)
        speeds = motion.measure((place(theta), place(X)), directions)
        scaled = []
        for (argument, change), order, highest in zip(
            directions, orders, speeds.highest, strict=True
        ):
            scaled.append(
                Direction(argument, change / np.where(highest > 0, highest, 1.0)[:, None])
            )
            factor = factor * _for_points(argument, highest**order)
        return _Plan(motion, _choose_stencil(orders, speeds, motion.is_curved), scaled, factor)

    def _points(self, plan: _Plan, theta: Floats, X: Floats, doubles: int) -> Iterator[_Points]:
        """`doubles` is the size of one member's results on one row."""
        place = self.device.place
        starts = place(theta), place(X)
        offsets, weights = place(plan.stencil.offsets), place(plan.stencil.weights)
        arguments = {direction.argument for direction in plan.directions}
        size = len(theta) * len(X) * doubles + theta.size + X.size
        # A call pairs each member with each row, so only one of the two can grow.
        together = max(_CHUNK_DOUBLES // size, 1) if len(arguments) == 1 else 1
        for first in range(0, len(weights), together):
            chosen = slice(first, first + together)
            moved = list(starts)
            for argument in arguments:
                steps = [
                    offsets[chosen, index, None] * direction.change[:, None]
                    for index, direction in enumerate(plan.directions)
                    if direction.argument == argument
                ]
                at_points = plan.motion.moved(starts[argument][:, None], steps)
                moved[argument] = at_points.reshape(-1, at_points.shape[2])
            yield _Points(moved[WEIGHTS], moved[INPUTS], weights[chosen], max(arguments))


class Slope(Derived):
    """A first derivative, whose values are exact: they are the Jacobian times the direction."""

    def __init__(self, difference: Difference, original: Function, direction: Direction) -> None:
        super().__init__(original)
        self._difference = difference
        self._direction = direction

    def values(self, theta: Floats, X: Floats) -> Floats:
        return push_forward(self.original, theta, X, self._direction)

    def jacobians(self, theta: Floats, X: Floats, by_inputs: bool) -> tuple[Floats, Floats, Floats]:
        return self._difference.jacobians(theta, X, by_inputs)

    def pull_back(
        self, theta: Floats, X: Floats, cotangent: Floats, by_inputs: bool
    ) -> tuple[Floats, Floats]:
        return self._difference.pull_back(theta, X, cotangent, by_inputs)


def _merged(directions: Sequence[Direction]) -> tuple[list[Direction], tuple[int, ...], Floats]:
    """Directions of size 1 of which no two are parallel, the order along each, and a factor.

    Parallel directions need one line of points between them, and not one for each combination.
    """
    units: list[Direction] = []
    orders: list[int] = []
    factor: Any = 1.0
    for argument, change in sorted(directions, key=lambda direction: direction.argument):
        sizes = np.abs(change).max(axis=1)
        # A direction that is not finite reaches the result through the factor, and not the engine.
        is_usable = ((sizes > 0) & (sizes < np.inf))[:, None]
        unit = np.where(is_usable, change, 0.0) / np.where(is_usable, sizes[:, None], 1.0)
        for index, earlier in enumerate(units):
            if earlier.argument == argument and (signs := _signs(earlier.change, unit)) is not None:
                orders[index] += 1
                sizes = sizes * signs
                break
        else:
            units.append(Direction(argument, unit))
            orders.append(1)
        factor = factor * _for_points(argument, sizes)
    return units, tuple(orders), factor


def _signs(first: Floats, second: Floats) -> Floats | None:
    """If each row of the second is that of the first but for a sign, or one is zero: those signs."""
    signs = np.sign((first * second).sum(axis=1))
    gaps = np.abs(second - signs[:, None] * first) - _PARALLEL * np.abs(second)
    return signs if (gaps.max(axis=1) * np.abs(first).max(axis=1) <= 0).all() else None


def _for_points(argument: int, numbers: Floats) -> Floats:
    """One number for each member or for each row, shaped to broadcast to (S, n)."""
    return numbers[:, None] if argument == WEIGHTS else numbers[None]


def _choose_stencil(orders: tuple[int, ...], speeds: Speeds, is_curved: bool) -> Stencil:
    order = sum(orders)
    # A power of two keeps the number of different stencils small.
    noise = _EPSILON * 2.0 ** math.ceil(math.log2(2 + speeds.largest_angle))
    growth = math.prod(
        (float(highest.max()) / fastest) ** count
        for highest, fastest, count in zip(speeds.highest, speeds.fastest, orders, strict=True)
        if fastest
    )
    if order > _HIGHEST_ORDER or growth * least_error(orders, noise) > _LARGEST_ERROR:
        raise UnsupportedError(
            f"A derivative that takes differences of order {order} could be off by over "
            f"{_LARGEST_ERROR:g} of its scale in this circuit. Use a lower order, fewer rotations by "
            "the same weights or inputs, or smaller angles."
        )
    wanted = _WANTED_ERRORS.get(order, _WANTED_ERROR_OF_HIGHER_ORDERS)
    return stencil_within(
        orders, noise, (_WANTED_ERROR_IF_CURVED if is_curved else wanted) / growth
    )
