"""What the values at two trial points cannot show of a QNode's angles: steps, and derivatives."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from wideqnn._arrays import Array, Floats
from wideqnn._circuit.circuit import freeze
from wideqnn._circuit.expressions import ExpressionGraph, node_values, term_values, unpack
from wideqnn._compile.formulas import Formula, dependence
from wideqnn._errors import InputError, UnsupportedError
from wideqnn._interop.pennylane.symbols import as_symbols, is_symbolic
from wideqnn._interop.pennylane.tracing import Tracer, parameters_of
from wideqnn._interop.verify import points_across_steps

_MOST_FURTHER_POINTS = 16
_GRADIENT_TOLERANCE = 1e-3  # A derivative that is stopped or replaced differs by far more.


def check_formulas(
    tracer: Tracer, parameters: Sequence[list[Any]], points: Sequence[Floats], tolerance: float
) -> None:
    """`parameters` are those of the symbolic tape and then of each point's, before any transform."""
    symbolic, *twins = parameters
    graph, _ = unpack(tracer.symbols.weights)
    angles = {}
    for place, value in enumerate(symbolic):
        if is_symbolic(value) and (symbols := as_symbols(value, graph)).imaginary_part is None:
            angles[place] = unpack(symbols.real_part)[1].ravel()
    # Some parameters are others on numbers, such as amplitudes, which PennyLane normalises at once.
    for point, twin in zip(points, twins, strict=True):
        for place in _differing(graph, angles, point, twin, tolerance):
            del angles[place]
    if angles:
        _check_steps(tracer, angles, points[0], tolerance)
    if angles and tracer.num_differentiated:
        _check_gradient(tracer, angles, points[0])


def _check_steps(tracer: Tracer, angles: dict[int, Array], start: Floats, tolerance: float) -> None:
    graph, _ = unpack(tracer.symbols.weights)
    for point in islice(points_across_steps(graph, start), _MOST_FURTHER_POINTS):
        try:
            twin = tracer.numeric_tape(point)
        except UnsupportedError:
            continue  # The QNode does not take this point.
        if places := _differing(graph, angles, point, parameters_of(twin), tolerance):
            names = [op.name for op in twin.operations for _ in op.data]
            raise UnsupportedError(
                f"The import differs from its source at {names[places[0]]}, on one side of a "
                "comparison or rounding. Turn truth values and whole numbers into floats before "
                "you compute with them, as in 1.0 * (x > 0), or choose angles with where."
            )


def _check_gradient(tracer: Tracer, angles: dict[int, Array], point: Floats) -> None:
    shares = np.random.default_rng(0).uniform(0.5, 1.5, len(angles))
    expected = tracer.gradient(point, dict(zip(angles, shares.tolist(), strict=True)))
    if expected is None:
        return
    terms = np.concatenate(list(angles.values()))
    factors = terms["scale"] * np.repeat(shares, [len(part) for part in angles.values()])
    named = freeze(tracer.symbols)
    count = tracer.num_differentiated
    circuit = named._replace(num_weights=count, num_inputs=len(point) - count)
    formula = Formula(circuit, terms["node"], dependence(circuit).depth)
    partials = np.empty((2, formula.num_derived, 1))
    adjoints = np.bincount(formula.root_rows, factors, formula.num_rows).astype(float)
    theta, x = np.split(point[None], [circuit.num_weights], axis=1)
    found = np.zeros(circuit.num_weights)
    try:
        formula.evaluate(theta, x, partials)
        found[formula.weights] = formula.pull_back(partials, adjoints[None, None])[0].ravel()
    except InputError:
        return  # There is no derivative at this point.
    for weight in np.flatnonzero(np.abs(found - expected) > _GRADIENT_TOLERANCE * (1 + abs(found))):
        raise UnsupportedError(
            f"The QNode changes the derivative by {named.name_of(int(weight))} in a way that the import "
            "cannot follow, as qml.math.detach, torch.no_grad and custom rules do. Use a tensor's "
            "detach() or jax.lax.stop_gradient, or give a fixed weight in arguments."
        )


def _differing(
    graph: ExpressionGraph,
    angles: dict[int, Array],
    point: Floats,
    twin: list[Any],
    tolerance: float,
) -> list[int]:
    """The places of the parameters that the twin has otherwise, by more than rounding explains."""
    if not angles:
        return []
    terms = np.concatenate(list(angles.values()))
    places = np.repeat(list(angles), [len(part) for part in angles.values()])
    theirs = np.concatenate([np.ravel(twin[place]) for place in angles])
    with np.errstate(all="ignore"):
        below, ours, above = (
            term_values(terms, node_values(graph.nodes(), point * (1 + change)))
            for change in (-tolerance, 0, tolerance)
        )
        allowed = tolerance * (1 + abs(ours)) + abs(above - ours) + abs(below - ours)
        return list(
            np.unique(places[np.isfinite(theirs) & (abs(ours - theirs) > allowed)]).tolist()
        )
