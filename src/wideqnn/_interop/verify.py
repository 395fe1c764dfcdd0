"""The check of an import against its source.

No part of it depends on the circuit's width or length. At two trial points, every angle is compared
with the number that the source computes, and every distinct gate alone with the source's matrix.
A circuit small enough to simulate is also compared as a whole.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from wideqnn._arrays import Array, Floats
from wideqnn._circuit.blocks import Block
from wideqnn._circuit.circuit import Circuit
from wideqnn._circuit.expressions import (
    ExpressionGraph,
    node_values,
    nodes_below,
    term_values,
)
from wideqnn._circuit.matrices import evolve
from wideqnn._circuit.observables import Term, TermSum
from wideqnn._compile.strategy import Strategy
from wideqnn._errors import UnsupportedError
from wideqnn._models.network import Network

TOLERANCE = 1e-8
SINGLE_PRECISION_TOLERANCE = 2e-5
MOST_CHECKED_QUBITS = 8  # of a gate that is compared with its matrix
MOST_WHOLE_QUBITS = 10  # of a circuit that is compared as a whole; noise counts each twice
_MOST_WHOLE_GATES = 2000
_TRIALS = 2
_STEP_DRAWS = 100
# An input or weight is drawn from the first range, and from later ones where an angle needs that.
# The first goes beyond two turns, where a gate's root or period would show.
_RANGES = [(-14, 14), (0.1, 14), (-1, 1), (0.1, 0.9), (1.1, 3), (-3, -1.1), (-0.9, -0.1)]
_RANGES += [(0.1 * scale, scale) for scale in (1e-1, 1e-2, 1e-4, 1e-8, 1e2, 1e3, 1e6)]
_LARGEST_TRIAL_ANGLE = 1e3
_DENSE = Strategy(engine="dense", tile_size=1 << 30)

# Given the values of all nodes and a trial's number, it moves the inputs and weights among them.
Adjustment = Callable[[Floats, int], None]


def trial_points(
    graph: ExpressionGraph, angles: Array, adjust: Adjustment | None = None
) -> list[Floats]:
    """Values of the weights and inputs, as wide as they can be with every angle defined."""
    rng = np.random.default_rng(0)
    return [_trial_point(graph, angles, adjust, trial, rng) for trial in range(_TRIALS)]


def _trial_point(
    graph: ExpressionGraph,
    angles: Array,
    adjust: Adjustment | None,
    trial: int,
    rng: np.random.Generator,
) -> Floats:
    nodes = graph.nodes()
    leaves = np.zeros(graph.num_leaves)
    redrawn = np.arange(graph.num_leaves)
    defined = None
    for attempt in range(8 * len(_RANGES)):
        # The ranges are tried in turn, and then mixed, for angles that need several at once.
        count = len(redrawn)
        choice = np.full(count, attempt) if attempt < len(_RANGES) else rng.integers(7, size=count)
        leaves[redrawn] = rng.uniform(*np.array(_RANGES)[choice].T).astype(np.float32)
        values = node_values(nodes, leaves)
        if adjust is not None:
            adjust(values, trial)
            leaves = values[: graph.num_leaves].copy()
            values = node_values(nodes, leaves)
        roots = angles["node"]
        suspects = nodes_below(nodes, graph.num_leaves, roots[~np.isfinite(values[roots])])
        undefined = suspects[~np.isfinite(values[suspects])]
        large = np.abs(values[angles["node"]] * angles["scale"]) > _LARGEST_TRIAL_ANGLE
        if not len(undefined):
            defined = leaves.copy()
            if not large.any() or attempt >= len(_RANGES):
                return defined
        below = nodes_below(nodes, graph.num_leaves, np.append(undefined, angles["node"][large]))
        redrawn = below[below < graph.num_leaves]
    if defined is None:
        raise UnsupportedError(
            "The import cannot be checked, because some angle is undefined at all the inputs and "
            "weights that were tried. Shift or scale them so that values near 0 or 1 are valid."
        )
    return defined


def points_across_steps(graph: ExpressionGraph, start: Floats) -> Iterator[Floats]:
    """Further points, on the sides of comparisons and other steps that earlier ones have missed.

    The leaves below steps are drawn about the graph's constants, among which are its thresholds.
    A draw is kept if it gives the operands of some node a new pair of signs.
    """
    leaves = graph.leaves_below_steps()
    if not len(leaves):
        return
    nodes = graph.nodes()
    sides = np.stack([nodes["left"], nodes["right"]])
    sizes = np.unique(np.abs(np.append(sides["offset"], 1.0)))
    sizes = sizes[sizes > 0]
    seen = np.zeros((len(nodes), 9), bool)
    rng = np.random.default_rng(0)
    for _ in range(_STEP_DRAWS):
        point = start.copy()
        signs = np.where(rng.random(len(leaves)) < rng.choice([0, 0.5, 1]), 1, -1)
        scales = rng.choice(sizes, rng.choice([1, len(leaves)]))
        point[leaves] = np.float32(signs * scales * rng.lognormal(0.3, 1, len(leaves)))
        with np.errstate(all="ignore"):
            operands = term_values(sides, node_values(nodes, point))
        left, right = np.sign(np.nan_to_num(operands)) + 1
        pairs = np.arange(len(nodes)), (3 * left + right).astype(int)
        if not seen[pairs].all():
            seen[pairs] = True
            yield point


class ImportCheck:
    """Compares what was translated with what the source gives at each of the trial points."""

    def __init__(
        self, graph: ExpressionGraph, points: list[Floats], tolerance: float = TOLERANCE
    ) -> None:
        self._graph = graph
        self._points = points
        self.tolerance = tolerance
        self._values = [np.append(point, 0.0) for point in points]
        self._checked: set[Hashable] = set()
        self._angle_names: list[object] = []
        self._angles: list[Any] = []
        self._expected_angles: list[Sequence[float]] = []

    def is_new(self, kind: Hashable) -> bool:
        """Whether this is the first gate of a kind, all of which differ by their angles alone."""
        is_new = kind not in self._checked
        self._checked.add(kind)
        return is_new

    def angle(self, name: object, angle: Any, expected: Sequence[float]) -> None:
        """Note a number or scalar expression, which `finish` compares with the others."""
        self._angle_names.append(name)
        self._angles.append(angle)
        self._expected_angles.append(expected)

    def finish(self) -> None:
        angles = self._graph.terms_in(self._angles)
        expected = np.reshape(self._expected_angles, (len(angles), len(self._points))).T
        gaps = np.abs(self._numbers(angles) - expected) / (1 + np.abs(expected))
        for index in np.flatnonzero(~(gaps <= self.tolerance).all(axis=0)):
            raise differs(f"{self._angle_names[index]!s:.80}")

    def array(self, name: str, values: Any, expected: Sequence[Array]) -> None:
        found = self._numbers(self._graph.terms_of(values))
        for ours, theirs in zip(found, expected, strict=True):
            if ours.shape != np.shape(theirs):
                raise differs(name)
            self._compare(name, ours, theirs, 1 + np.abs(ours).max(initial=0))

    def unitary(
        self,
        name: str,
        block: Block,
        qubits: Sequence[int],
        matrices: Sequence[Array],
        *,
        with_phase: bool,
    ) -> None:
        """Compare a block with matrices, whose index has the first qubit as its low bit."""
        rng = np.random.default_rng(0)
        states = rng.normal(size=(2 ** len(qubits), 2, 2)) @ [1, 1j]
        if not {qubit for applied in block for qubit in applied.qubits} <= set(qubits):
            raise differs(name)
        angles = [angle for applied in block for angle in applied.parameters]
        terms = self._graph.terms_in(angles)
        for numbers, matrix in zip(self._numbers(terms), matrices, strict=True):
            remaining = iter(numbers.tolist())
            bound = [
                applied._replace(parameters=[next(remaining) for _ in applied.parameters])
                for applied in block
            ]
            ours = evolve(bound, qubits, states)
            theirs = matrix @ states
            if not with_phase:
                ours = ours * np.exp(1j * np.angle(np.vdot(ours, theirs)))
            self._compare(name, ours, theirs, 3 + np.abs(numbers).max(initial=0) / 3)

    def whole(self, circuit: Circuit, outputs: Sequence[Sequence[Term]], expected: Floats) -> None:
        """Compare the values of a small circuit at the first trial point, in one random sum."""
        shares = np.random.default_rng(0).normal(size=len(outputs))
        terms = [
            term._replace(coefficient=share * term.coefficient)
            for share, output in zip(shares, outputs, strict=True)
            for term in output
        ]
        theta, x = np.split(self._points[0], [circuit.num_weights])
        value = Network(circuit, TermSum(terms), strategy=_DENSE)(theta, x[None])
        scale = 10 * (1 + sum(abs(term.coefficient) for term in terms))
        if expected.shape != shares.shape:
            raise differs("its results")
        self._compare("its results", value, shares @ expected, scale)

    def _compare(self, name: str, ours: Array, theirs: Any, scale: float) -> None:
        if not np.abs(ours - theirs).max(initial=0) <= self.tolerance * scale:
            raise differs(name)

    def _numbers(self, terms: Array) -> Floats:
        """The terms at each trial point. The graph may have grown since the last call."""
        added = self._graph.nodes(first=len(self._values[0]) - 1 - self._graph.num_leaves)
        if len(added):
            self._values = [node_values(added, values[:-1]) for values in self._values]
        return np.array([term_values(terms, values) for values in self._values])


def is_small(num_qubits: int, block: Block) -> bool:
    """Whether a whole circuit can be simulated in a moment."""
    if len(block) > _MOST_WHOLE_GATES:
        return False
    is_noisy = any(applied.gate.is_channel for applied in block)
    return num_qubits * (1 + is_noisy) <= MOST_WHOLE_QUBITS


def differs(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"The import differs from its source at {name}. The source must build the same circuit at "
        "every call, so seed whatever in it is random; and a gate's decomposition must equal its "
        "matrix, so decompose any that is only approximate."
    )
