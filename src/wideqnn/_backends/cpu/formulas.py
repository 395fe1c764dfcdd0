"""Angle formulas as stages. The operations are those of `OPERATIONS`, each compiled on first use."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from wideqnn._backends.cpu.arguments import RULE_OPTIONS, Region, Rule, apply, unpack
from wideqnn._backends.cpu.costs import SECONDS_PER_FORMULA_NODE
from wideqnn._backends.cpu.executable import Refusal, Stage, unfused_loop
from wideqnn._circuit.expressions import Operation, where
from wideqnn._compile.formulas import NO_FINITE_DERIVATIVE, Formula, carry_adjoints

_UNDEFINED = "An angle is not finite. Rescale the inputs or weights, or change the expression."
_NO_PARTIALS = np.empty((2, 0, 0))
# Numba's cube root is a power, which is not exact at whole cubes.
_REPLACED = {np.cbrt: types.ExternalFunction("cbrt", types.float64(types.float64))}


@overload(where, jit_options=RULE_OPTIONS, strict=False)
def _where_for_numbers(condition: Any, chosen: Any, other: Any) -> Callable[..., Any]:
    return lambda condition, chosen, other: chosen if condition else other


def formula_stages(
    formula: Formula, theta: Region, X: Region, values: Region, partials: Region | None
) -> list[Stage]:
    """As `Formula.evaluate`. They fill `values[row, point]`."""
    stages = [Stage(_read_leaves, (theta, X, formula.weights, formula.inputs, values))]
    if not formula.levels:
        return stages
    nodes = (formula.operand_rows, formula.scales, formula.offsets, len(formula.leaves))
    results = (values, partials or _NO_PARTIALS)
    for operation, level in formula.levels:
        size = int(level.stop - level.start)
        seconds = SECONDS_PER_FORMULA_NODE * size * values.shape[1]
        arguments = (*_rules_of(operation), nodes, level.start, results)
        stages.append(Stage(_apply_operation, arguments, size, seconds))
    refusal = Refusal(_UNDEFINED, lambda arrays: formula.refuse_undefined_roots(values.of(arrays)))
    roots = formula.root_rows[formula.root_rows >= len(formula.leaves)]
    return [*stages, Stage(_check_finite, (values, roots), len(roots), refusal=refusal)]


def pull_back_stage(
    formula: Formula,
    partials: Region,
    adjoints: Region,
    results: tuple[Region, Region],
    rows: int | None,
) -> Stage:
    """Carry `adjoints[point, output, row]` down, and add them to the derivatives in `results`.

    Those by the weights and by the inputs are both [point, output, column]. Given the batch's number
    of `rows`, they are summed instead: the first for each member, and the second for each row.
    """
    inputs = formula.inputs if results[1].shape[2] else formula.inputs[:0]
    leaves = (formula.weights, inputs, len(formula.leaves))
    arguments = (formula.operand_rows, leaves, partials, adjoints, results, rows or 0)
    seconds = SECONDS_PER_FORMULA_NODE * math.prod(adjoints.shape)
    return Stage(_pull_back, arguments, 1, seconds, refusal=Refusal(NO_FINITE_DERIVATIVE))


@cache
def _rules_of(operation: Operation) -> tuple[Rule, Rule]:
    function = _REPLACED.get(operation.function, operation.function)  # type: ignore[call-overload]
    if operation.arity == 1:
        return Rule(lambda left, right: function(left)), Rule(operation.partials)
    return Rule(lambda left, right: function(left, right)), Rule(operation.partials)


@unfused_loop
def _read_leaves(packed: Any, addresses: int, start: int, stop: int) -> int:
    theta, X, weights, inputs, values = unpack(packed, addresses)
    rows = len(X)
    for member in range(len(theta)):
        for leaf in range(len(weights)):
            for row in range(rows):
                values[leaf, member * rows + row] = theta[member, weights[leaf]]
        for leaf in range(len(inputs)):
            for row in range(rows):
                values[len(weights) + leaf, member * rows + row] = X[row, inputs[leaf]]
    for point in range(values.shape[1]):
        values[-1, point] = 0.0
    return 0


@unfused_loop
def _apply_operation(packed: Any, addresses: int, start: int, stop: int) -> int:
    function, derivatives, nodes, first, (values, partials) = unpack(packed, addresses)
    operand_rows, scales, offsets, first_derived = nodes
    for node in range(first + start, first + stop):
        lefts = values[operand_rows[node, 0]]
        rights = values[operand_rows[node, 1]]
        results = values[first_derived + node]
        left_scale, right_scale = scales[0, node, 0], scales[1, node, 0]
        left_offset, right_offset = offsets[0, node, 0], offsets[1, node, 0]
        for point in range(len(results)):
            left = lefts[point] * left_scale + left_offset
            right = rights[point] * right_scale + right_offset
            results[point] = apply(function, (left, right))
            if partials.size:
                by_left, by_right = apply(derivatives, (left, right, results[point]))
                partials[0, node, point] = by_left * left_scale
                partials[1, node, point] = by_right * right_scale
    return 0


@unfused_loop
def _check_finite(packed: Any, addresses: int, start: int, stop: int) -> int:
    values, roots = unpack(packed, addresses)
    is_finite = True
    for root in range(start, stop):
        for point in range(values.shape[1]):
            is_finite &= math.isfinite(values[roots[root], point])
    return 0 if is_finite else 1


@unfused_loop
def _pull_back(packed: Any, addresses: int, start: int, stop: int) -> int:
    operand_rows, leaves, partials, adjoints, results, rows = unpack(packed, addresses)
    weights, inputs, first_derived = leaves
    by_weights, by_inputs = results
    carry_adjoints(operand_rows, partials, adjoints, first_derived)
    is_finite = True
    for point in range(len(adjoints)):
        member, row = divmod(point, rows) if rows else (point, point)
        for output in range(adjoints.shape[1]):
            of_leaves = adjoints[point, output]
            for leaf in range(len(weights)):
                is_finite &= math.isfinite(of_leaves[leaf])
                by_weights[member, output, weights[leaf]] += of_leaves[leaf]
            for leaf in range(len(inputs)):
                is_finite &= math.isfinite(of_leaves[len(weights) + leaf])
                by_inputs[row, output, inputs[leaf]] += of_leaves[len(weights) + leaf]
    return 0 if is_finite else 1
