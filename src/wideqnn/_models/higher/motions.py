"""How a circuit's angles move along some directions: steadily, or along Taylor polynomials.

Each motion measures the directions, so that a stencil can take steps of the right length, and gives
the arguments at the stencil's points.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple, TypeVar

import numpy as np

from wideqnn._arrays import Floats, namespace
from wideqnn._circuit.frozen import FrozenCircuit
from wideqnn._compile.formulas import ON_INPUTS, ON_WEIGHTS, Formula, carry_adjoints, dependence
from wideqnn._models.function import INPUTS, WEIGHTS, Direction, Function
from wideqnn._models.higher.frequencies import Frequencies, Rotations
from wideqnn._models.higher.taylor import taylor_circuit

# A curved angle makes high derivatives grow faster than a wave's. This margin covers those that
# a stencil's error depends on.
_CURVATURE_MARGIN = 4.0
_CHUNK_DOUBLES = 1 << 22
_Size = TypeVar("_Size", float, Floats)
Rebuild = Callable[[FrozenCircuit], Function]


class Speeds(NamedTuple):
    """What a motion finds out about each direction, and about the angles."""

    highest: list[Floats]  # bounds on the frequencies, for each member or row
    fastest: list[float]  # the largest rate of any one angle
    largest_formula: float  # the largest of the angles that move, if formulas give them


class Steady:
    """Every angle that moves is a multiple of a weight or an input, so these are simply shifted."""

    is_curved = False

    def __init__(
        self,
        function: Function,
        rotations: Rotations,
        circuit: FrozenCircuit,
        arguments: Sequence[int],
    ) -> None:
        self.function = function
        self._parts = {}
        nodes = np.arange(circuit.num_weights + circuit.num_inputs + len(circuit.nodes) + 1)
        for argument in set(arguments):
            first = 0 if argument == WEIGHTS else circuit.num_weights
            size = circuit.num_weights if argument == WEIGHTS else circuit.num_inputs
            is_chosen = (first <= nodes) & (nodes < first + size)
            frequencies = Frequencies(rotations, is_chosen, function.device.place)
            self._parts[argument] = frequencies, function.device.place(frequencies.nodes - first)

    def measure(self, point: Sequence[Floats], directions: Sequence[Direction]) -> Speeds:
        highest = []
        fastest = []
        for argument, change in directions:
            frequencies, columns = self._parts[argument]
            if not len(columns):
                highest.append(namespace(change).zeros(len(change)))
                fastest.append(0.0)
                continue
            rates = np.abs(change.T[columns])
            highest.append(frequencies.highest(rates))
            fastest.append(frequencies.fastest(rates))
        return Speeds(highest, fastest, 0.0)

    def largest_plain_angle(self, point: Sequence[Floats]) -> float:
        """Among those that move."""
        return max(
            frequencies.fastest(np.abs(point[argument].T[columns])) + frequencies.largest_offset
            for argument, (frequencies, columns) in self._parts.items()
        )

    def moved(self, start: Floats, steps: Sequence[Floats]) -> Floats:
        """An argument (rows, size) after each direction's steps, (points, rows, size)."""
        return sum(steps, start)


class Curved:
    """Some angle that moves is a formula, so the directions are arguments of a Taylor circuit."""

    def __init__(
        self,
        function: Function,
        rebuild: Rebuild,
        rotations: Rotations,
        circuit: FrozenCircuit,
        arguments: tuple[int, ...],
        orders: tuple[int, ...],
    ) -> None:
        place = function.device.place
        self._frequencies = Frequencies(rotations, moving_nodes(circuit, arguments), place)
        taylor = taylor_circuit(
            circuit, arguments, orders, self._frequencies.nodes, function.budget
        )
        self.function = rebuild(taylor.circuit)
        self._powers = list(taylor.derivatives)
        terms = np.stack(list(taylor.derivatives.values()))
        self.is_curved = any(
            sum(powers) > 1 and each["scale"].any() for powers, each in taylor.derivatives.items()
        )
        formula = Formula(taylor.circuit, terms["node"], dependence(taylor.circuit).depth)
        self._formula = formula.moved(place, carry_adjoints)
        self._scales, self._offsets = (
            place(terms[field][..., None].copy()) for field in ("scale", "offset")
        )

    def measure(self, point: Sequence[Floats], directions: Sequence[Direction]) -> Speeds:
        sums, largest = self._sizes_of_derivatives(point, directions)
        highest = []
        fastest = []
        for index, (argument, change) in enumerate(directions):
            # The angles may be at rest at this point while their gradients are not. So a direction
            # always counts as fast enough to change its argument by that argument's own size.
            sizes = np.maximum(np.abs(point[argument]).max(axis=0), 1.0)
            least = (np.abs(change) / sizes).max(axis=1)
            own = [powers for powers in sums if sum(powers) == powers[index] > 0]
            total = reduce(np.add, [_as_frequency(sums[powers], sum(powers)) for powers in own])
            highest.append(np.maximum(total.max(axis=1 - argument), least))
            rates = [largest[powers] ** (1 / sum(powers)) for powers in own]
            fastest.append(max(*rates, float(least.max())))
        # Products of several directions slow all of them down alike.
        slowing = 1.0
        for powers in (powers for powers in sums if max(powers) < sum(powers)):
            relative = sums[powers]
            for (argument, _), bound, power in zip(directions, highest, powers, strict=True):
                bound = np.where(bound > 0, bound, 1.0) ** power
                relative = relative / (bound[:, None] if argument == WEIGHTS else bound)
            slowing += _as_frequency(float(relative.max()), sum(powers))
        angle = largest[self._powers[0]] + self._frequencies.largest_offset
        return Speeds([slowing * each for each in highest], fastest, angle)

    def largest_plain_angle(self, point: Sequence[Floats]) -> float:
        """The formulas here give every angle that moves, so `measure` has found the largest."""
        return 0.0

    def _sizes_of_derivatives(
        self, point: Sequence[Floats], directions: Sequence[Direction]
    ) -> tuple[dict[tuple[int, ...], Floats], dict[tuple[int, ...], float]]:
        """For each derivative of the angles: its sum over the worst cone, (S, n), and its largest."""
        theta, X = (
            np.concatenate(
                [start, *(each.change for each in directions if each.argument == own)], 1
            )
            for own, start in enumerate(point)
        )
        sums = {powers: namespace(X).zeros((len(theta), len(X))) for powers in self._powers}
        largest = dict.fromkeys(self._powers, 0.0)
        step = max(_CHUNK_DOUBLES // (len(theta) * self._formula.num_rows), 1)
        for first in range(0, len(X), step):
            rows = slice(first, first + step)
            values = self._formula.evaluate(theta, X[rows])[self._formula.root_rows]
            sizes = np.abs(values * self._scales + self._offsets)
            for index, powers in enumerate(self._powers):
                in_cone = self._frequencies.highest(sizes[index])
                sums[powers][:, rows] = in_cone.reshape(len(theta), -1)
                largest[powers] = max(largest[powers], self._frequencies.fastest(sizes[index]))
        return sums, largest

    def moved(self, start: Floats, steps: Sequence[Floats]) -> Floats:
        """An argument (rows, size), followed by each direction's steps, (points, rows, size)."""
        return np.concatenate([np.broadcast_to(start, steps[0].shape), *steps], axis=2)


def moving_nodes(circuit: FrozenCircuit, arguments: Sequence[int]) -> np.ndarray:
    """Whether each node depends on these arguments."""
    mask = ON_WEIGHTS * (WEIGHTS in arguments) | ON_INPUTS * (INPUTS in arguments)
    return dependence(circuit).on & mask > 0


def _as_frequency(size: _Size, order: int) -> _Size:
    """The frequency that a derivative of the angles, of this size and order, counts as."""
    return size if order == 1 else _CURVATURE_MARGIN * size ** (1 / order)
