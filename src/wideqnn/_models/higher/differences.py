"""A circuit's derivatives along any directions, as stencils over its values and first derivatives."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from wideqnn._arrays import Floats, moved_like, namespace
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._errors import UnsupportedError
from wideqnn._models.empirical import push_forward
from wideqnn._models.function import INPUTS, WEIGHTS, Direction, Function
from wideqnn._models.higher.derived import Derived
from wideqnn._models.higher.frequencies import Rotations, with_unit_amplitudes
from wideqnn._models.higher.motions import Curved, Steady, moving_nodes
from wideqnn._models.higher.stencils import Stencil, least_error, stencil_within

# An error is a share of the size that the derivative would have if all its waves were in phase, or
# if it were that of the fastest rotation alone.
_USUAL_ERROR = 1e-8
_SMALL_ERROR = 1e-11
_LARGEST_ERROR = 1e-3
_FEW_POINTS = 32  # Up to about here, a call's overhead outweighs a larger stencil.
_HIGHEST_ORDER = 16  # Beyond it, even the error of a stencil takes long to find.
_MOST_KEPT_SCALINGS = 16
_MOST_KEPT_DOUBLES = 1 << 14  # in the directions of one of them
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
        circuit = with_unit_amplitudes(function.circuit)
        self._rotations = function.rotations_in(circuit), circuit
        self._found: dict[Any, Steady | Curved] = {}
        self._scalings: dict[Any, _Scaling] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # A copy builds its own.

    def scaling(self, point: Sequence[Floats], directions: Sequence[Direction]) -> "_Scaling":
        """A differential equation asks for the same directions at every step, so some are kept."""
        is_small = all(
            isinstance(change, np.ndarray) and change.size <= _MOST_KEPT_DOUBLES
            for _, change in directions
        )
        key = is_small and tuple((each.argument, each.change.tobytes()) for each in directions)
        if (scaling := self._scalings.get(key)) is None:
            scaling = self._scale(point, directions)
            if key and isinstance(scaling.motion, Steady):  # Its speeds are the same at any point.
                if len(self._scalings) >= _MOST_KEPT_SCALINGS:
                    self._scalings.clear()
                self._scalings[key] = scaling
        return scaling

    def _scale(self, point: Sequence[Floats], given: Sequence[Direction]) -> "_Scaling":
        if len(given) > _HIGHEST_ORDER:
            _refuse_order(len(given))
        units, orders, factor = _merged(given)
        motion = self._motion(tuple(unit.argument for unit in units), orders)
        speeds = motion.measure(point, units)
        directions = []
        growth = 1.0
        for (argument, unit), order, highest, fastest in zip(
            units, orders, *speeds[:2], strict=True
        ):
            directions.append(
                Direction(argument, unit / np.where(highest > 0, highest, 1.0)[:, None])
            )
            factor = factor * _for_points(argument, highest**order)
            growth *= (float(highest.max()) / fastest) ** order if fastest else 1.0
        return _Scaling(
            motion, directions, orders, factor[..., None], growth, speeds.largest_formula
        )

    def _motion(self, arguments: tuple[int, ...], orders: tuple[int, ...]) -> Steady | Curved:
        if (arguments, orders) not in self._found:
            self._found[arguments, orders] = self._build(arguments, orders)
        return self._found[arguments, orders]

    def _build(self, arguments: tuple[int, ...], orders: tuple[int, ...]) -> Steady | Curved:
        function = self._function
        rotations, circuit = self._rotations
        nodes = rotations.angles["node"]
        formulas = nodes[nodes >= circuit.num_weights + circuit.num_inputs]
        if moving_nodes(circuit, arguments)[formulas].any():
            return Curved(function, function.with_circuit, rotations, circuit, arguments, orders)
        return Steady(function, rotations, circuit, arguments)


class _Scaling(NamedTuple):
    """The derivative is `factor` times that along these directions, whose frequencies are at most 1."""

    motion: Steady | Curved
    directions: list[Direction]
    orders: tuple[int, ...]
    factor: Floats  # It broadcasts to (S, n, 1).
    growth: float  # of rounding errors, as the steps are shorter than the fastest rotation needs
    largest_formula: float


class _Points(NamedTuple):
    """Some of a stencil's points, as more members or more rows of one call."""

    function: Function
    theta: Floats
    X: Floats
    argument: int  # It has all its members or rows at the first point, then at the next, and so on.
    weights: Floats  # (points,)
    factor: Floats  # It broadcasts to (S, n, 1).

    def combined(self, results: Floats) -> Floats:
        """The weighted sum over the points, from (members, rows, C, …) to (S, n, C, …)."""
        count = len(self.weights)
        shape = list(results.shape)
        shape[self.argument] //= count
        if not results.size:
            return results.reshape(shape)
        sums = self.weights @ results.reshape(math.prod(shape[: self.argument]), count, -1)
        sums = sums.reshape(*shape[:2], -1)
        sums *= self.factor
        return sums.reshape(shape)

    def spread(self, cotangent: Floats) -> Floats:
        """The transpose of `combined`."""
        leading = math.prod(cotangent.shape[: self.argument])
        by_point = self.weights[:, None] * (self.factor * cotangent).reshape(leading, 1, -1)
        return by_point.reshape(len(self.theta), len(self.X), -1)


class Difference(Derived):
    """A mixed derivative. Its gradients are the same stencil over the engine's exact ones."""

    def __init__(self, original: CircuitFunction, directions: Sequence[Direction]) -> None:
        super().__init__(original)
        self._circuit_function = original
        self._directions = directions

    def values(self, theta: Floats, X: Floats) -> Floats:
        def of_points(points: _Points) -> list[Floats]:
            return [points.combined(points.function.values(points.theta, points.X))]

        return self._sum(of_points, theta, X, [(len(theta), len(X), self.num_outputs)])[0]

    def jacobians(self, theta: Floats, X: Floats, by_inputs: bool) -> tuple[Floats, Floats, Floats]:
        shape = (len(theta), len(X), self.num_outputs)
        weights, inputs = self.num_weights, self.num_inputs * by_inputs
        self.budget.check_memory(24.0 * math.prod(shape) * (weights + inputs), "The Jacobian")

        def of_points(points: _Points) -> list[Floats]:
            values, of_weights, of_inputs = points.function.jacobians(
                points.theta, points.X, by_inputs
            )
            own = values, of_weights[..., :weights], of_inputs[..., :inputs]
            return list(map(points.combined, own))

        return self._sum(of_points, theta, X, [shape, (*shape, weights), (*shape, inputs)])

    def pull_back(
        self, theta: Floats, X: Floats, cotangent: Floats, by_inputs: bool
    ) -> tuple[Floats, Floats]:
        shapes = [theta.shape, (len(X), self.num_inputs * by_inputs)]
        cotangent = self.device.place(cotangent)

        def of_points(points: _Points) -> list[Floats]:
            spread = points.spread(cotangent)
            gradients = points.function.pull_back(points.theta, points.X, spread, by_inputs)
            return [
                gradient[:, :size].reshape(len(gradient) // count, count, size).sum(axis=0)
                for gradient, (count, size) in zip(gradients, shapes, strict=True)
            ]

        return self._sum(of_points, theta, X, shapes)

    def _sum(
        self,
        of_points: Callable[[_Points], list[Floats]],
        theta: Floats,
        X: Floats,
        shapes: Sequence[tuple[int, ...]],
    ) -> Any:
        """Results of these shapes, added up over the stencil, and left where theta is."""
        if not (len(theta) * len(X) and all(each.change.size for each in self._directions)):
            return tuple(map(namespace(theta).zeros, shapes))
        parts = map(of_points, self._points(theta, X, sum(map(math.prod, shapes))))
        totals = next(parts)
        for part in parts:
            for total, addend in zip(totals, part, strict=True):
                total += addend
        return tuple(moved_like(theta, total) for total in totals)

    def _points(self, theta: Floats, X: Floats, doubles: int) -> Iterator[_Points]:
        """`doubles` is the size of the results at one point of the stencil."""
        place = self.device.place
        point = place(theta), place(X)
        given = [Direction(argument, place(change)) for argument, change in self._directions]
        scaling = self._circuit_function.motions.scaling(point, given)
        stencil = _choose_stencil(scaling, point)
        offsets, weights = place(stencil.offsets), place(stencil.weights)
        arguments = {direction.argument for direction in scaling.directions}
        doubles += theta.size + X.size + len(theta) * len(X) * self.num_outputs
        # A call pairs each member with each row, so only one of the two can grow.
        together = max(_CHUNK_DOUBLES // doubles, 1) if len(arguments) == 1 else 1
        for first in range(0, len(weights), together):
            chosen = slice(first, first + together)
            moved = list(point)
            for argument in arguments:
                steps = [
                    offsets[chosen, index, None, None] * direction.change
                    for index, direction in enumerate(scaling.directions)
                    if direction.argument == argument
                ]
                at_points = scaling.motion.moved(point[argument], steps)
                moved[argument] = at_points.reshape(-1, at_points.shape[2])
            function = scaling.motion.function
            theta, X = moved
            yield _Points(function, theta, X, max(arguments), weights[chosen], scaling.factor)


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


def _choose_stencil(scaling: _Scaling, point: Sequence[Floats]) -> Stencil:
    orders = scaling.orders
    # An angle's rounding error is in proportion to its size, and differs from point to point.
    angle = scaling.largest_formula + scaling.motion.largest_plain_angle(point)
    noise = min(_EPSILON * (2 + angle) * scaling.growth, 1.0)
    noise = 2.0 ** math.ceil(math.log2(noise))  # This keeps the number of different stencils small.
    if least_error(orders, noise) > _LARGEST_ERROR:
        _refuse_order(sum(orders))
    # Where angles curve, large terms may cancel, as they do in cos(arccos(x)).
    is_tight = scaling.motion.is_curved or len(point[WEIGHTS]) * len(point[INPUTS]) < _FEW_POINTS
    return stencil_within(orders, noise, _SMALL_ERROR if is_tight else _USUAL_ERROR)


def _refuse_order(order: int) -> NoReturn:
    raise UnsupportedError(
        f"A derivative of order {order} or more could be off by over {_LARGEST_ERROR:g} of its scale "
        "in this circuit. Use a lower order, fewer rotations by the same weights or inputs, or "
        "smaller angles."
    )
