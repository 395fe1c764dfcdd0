"""Angle expressions: arrays of symbolic numbers that build a flat graph.

A symbolic number is `scale * node + offset`, so shifts and multiples add no node. Nodes are the
weights, then the inputs, then one node for each nonlinear operation or sum.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from wideqnn._arrays import Array, Bools, Floats, Ints
from wideqnn._checks import real_array
from wideqnn._errors import InputError

CONSTANT = -1
TERM = np.dtype([("node", np.int64), ("scale", np.float64), ("offset", np.float64)])
NODE = np.dtype([("operation", np.int64), ("left", TERM), ("right", TERM)])
_Built = TypeVar("_Built")


class Operation(NamedTuple):
    function: Callable[..., Any]
    partials: Callable[[Array, Array, Array], tuple[Any, Any]]  # of (left, right, result)
    arity: int = 2


def _unary(function: Callable[..., Any], derivative: Callable[[Array, Array], Any]) -> Operation:
    return Operation(function, lambda a, _, result: (derivative(a, result), 0.0), arity=1)


def where(condition: Any, chosen: Any, other: Any) -> Any:
    """`np.where`, under a name that compiled code can give a version for plain numbers."""
    return np.where(condition, chosen, other)


def masked(keep: Array, value: Array) -> Array:
    """The value where `keep` is not zero, and elsewhere zero, even if the value is undefined."""
    return where(keep != 0, value, 0.0)


def stop_gradient(value: Array) -> Array:
    """The value itself, which derivatives take for a constant."""
    return value


def _power_partials(a: Array, b: Array, result: Array) -> tuple[Array, Array]:
    """The comparisons avoid 0 · ∞ at a = 0. They change nothing elsewhere, nor any derivative there."""
    return b * a ** (b - 1 + (b == 0) * (a == 0)), result * np.log(a + (a == 0))


_ELEMENTARY = (
    Operation(np.add, lambda a, b, r: (1.0, 1.0)),
    Operation(np.multiply, lambda a, b, r: (b, a)),
    Operation(np.divide, lambda a, b, r: (1 / b, -r / b)),
    Operation(np.power, _power_partials),
    Operation(np.arctan2, lambda a, b, r: (b / (a * a + b * b), -a / (a * a + b * b))),
    Operation(np.hypot, lambda a, b, r: (a / r, b / r)),
    Operation(np.maximum, lambda a, b, r: (a >= b, a < b)),
    Operation(np.minimum, lambda a, b, r: (a <= b, a > b)),
    Operation(np.remainder, lambda a, b, r: (1.0, np.rint((r - a) / b))),
    _unary(np.sin, lambda a, r: np.cos(a)),
    _unary(np.cos, lambda a, r: -np.sin(a)),
    _unary(np.tan, lambda a, r: 1 + r * r),
    _unary(np.arcsin, lambda a, r: 1 / np.sqrt(1 - a * a)),
    _unary(np.arccos, lambda a, r: -1 / np.sqrt(1 - a * a)),
    _unary(np.arctan, lambda a, r: 1 / (1 + a * a)),
    _unary(np.sinh, lambda a, r: np.cosh(a)),
    _unary(np.cosh, lambda a, r: np.sinh(a)),
    _unary(np.tanh, lambda a, r: 1 - r * r),
    _unary(np.arcsinh, lambda a, r: 1 / np.hypot(a, 1)),
    _unary(np.arccosh, lambda a, r: 1 / np.sqrt(a * a - 1)),
    _unary(np.arctanh, lambda a, r: 1 / (1 - a * a)),
    _unary(np.exp, lambda a, r: r),
    _unary(np.expm1, lambda a, r: r + 1),
    _unary(np.log, lambda a, r: 1 / a),
    _unary(np.log1p, lambda a, r: 1 / (1 + a)),
    _unary(np.sqrt, lambda a, r: 0.5 / r),
    _unary(np.cbrt, lambda a, r: 1 / (3 * r * r)),
    _unary(np.absolute, lambda a, r: np.sign(a)),
    _unary(np.sign, lambda a, r: 0.0),
    _unary(np.log2, lambda a, r: 1 / (a * math.log(2))),
    _unary(np.log10, lambda a, r: 1 / (a * math.log(10))),
)
_COMPARISONS = (np.greater, np.greater_equal, np.equal)  # Each gives 0 or 1.
# Only importers apply the operations that follow the elementary ones, through `operated`.
OPERATIONS = (
    *_ELEMENTARY,
    *(Operation(comparison, lambda a, b, r: (0.0, 0.0)) for comparison in _COMPARISONS),
    *(_unary(function, lambda a, r: 0.0) for function in (np.floor, np.rint, stop_gradient)),
    Operation(masked, lambda keep, value, r: (0.0, keep != 0)),
)
CODES = {entry.function: code for code, entry in enumerate(OPERATIONS)}
ADD = CODES[np.add]
SELECTIONS = (np.maximum, np.minimum, masked)  # Each passes one operand on, or none.
_STEPS = [CODES[step] for step in (*_COMPARISONS, np.floor, np.rint, np.sign, np.remainder)]

_REWRITES: dict[np.ufunc, Callable[..., "Expression"]] = {
    np.subtract: lambda a, b: a + -1.0 * b,
    np.negative: lambda a: -1.0 * a,
    np.positive: lambda a: a,
    np.conjugate: lambda a: a,
    np.square: lambda a: a * a,
    np.reciprocal: lambda a: 1.0 / a,
    np.fabs: lambda a: abs(a),
    np.float_power: lambda a, b: a**b,
    np.exp2: lambda a: 2.0**a,
    np.deg2rad: lambda a: a * (np.pi / 180),
    np.radians: lambda a: a * (np.pi / 180),
    np.matmul: lambda a, b: _matmul(a, b),
}
_UFUNCS: frozenset[Any] = frozenset([*(entry.function for entry in _ELEMENTARY), *_REWRITES])


def make_terms(node: Any, scale: Any = 1.0, offset: Any = 0.0) -> Array:
    terms = np.empty(np.broadcast(node, scale, offset).shape, TERM)
    terms["node"] = node
    terms["scale"] = scale
    terms["offset"] = offset
    return terms


def transformed(terms: Array, scale: Any, offset: Any = 0.0) -> Array:
    """`scale * terms + offset`."""
    product = terms["scale"] * scale
    node = np.where(product == 0, CONSTANT, terms["node"])
    return make_terms(node, product, terms["offset"] * scale + offset)


def nodes_below(nodes: Array, num_leaves: int, roots: Ints) -> Ints:
    """The nodes that the roots are computed from, themselves included, in order."""
    reached = np.zeros(num_leaves + len(nodes) + 1, bool)
    reached[CONSTANT] = True
    frontier = np.ravel(roots)
    while len(frontier := np.unique(frontier[~reached[frontier]])):
        reached[frontier] = True
        derived = nodes[frontier[frontier >= num_leaves] - num_leaves]
        frontier = np.concatenate([derived["left"]["node"], derived["right"]["node"]])
    return np.flatnonzero(reached[:-1])


def node_values(nodes: Array, leaves: Floats) -> Floats:
    """The value of every node, and a last 0 for CONSTANT. Some may be infinite or NaN."""
    values = np.concatenate([leaves, np.zeros(len(nodes) + 1)])
    # A run of nodes that apply one function to nodes before the run takes one call.
    latest = np.maximum(nodes["left"]["node"], nodes["right"]["node"]) - len(leaves)
    operations = nodes["operation"].tolist()
    starts: list[int] = []
    for index, operand in enumerate(latest.tolist()):
        if not starts or operand >= starts[-1] or operations[index] != operations[index - 1]:
            starts.append(index)
    with np.errstate(all="ignore"):
        for start, stop in pairwise([*starts, len(nodes)]):
            function, _, arity = OPERATIONS[operations[start]]
            sides = ("left", "right")[:arity]
            result = function(*(term_values(nodes[side][start:stop], values) for side in sides))
            values[len(leaves) + start : len(leaves) + stop] = result
    return values


def term_values(terms: Array, values: Floats) -> Floats:
    """The terms as numbers, given the values of the nodes."""
    return values[terms["node"]] * terms["scale"] + terms["offset"]


class ExpressionGraph:
    """The nodes behind one circuit's expressions. It only ever grows."""

    def __init__(self, num_weights: int, num_inputs: int) -> None:
        self.num_weights = num_weights
        self.num_inputs = num_inputs
        self.num_leaves = num_weights + num_inputs
        self._records = bytearray()
        # Arithmetic on these nodes is rounded operation by operation, as it is written. Folding
        # x / 0.1 into 10 * x changes the last bit, which a step such as floor would magnify.
        self.unfolded: set[int] = set()

    def nodes(self, first: int = 0) -> Array:
        """The derived nodes; row i is node `num_leaves + first + i`."""
        return np.frombuffer(bytes(self._records[first * NODE.itemsize :]), NODE)

    def leaves_below(self, terms: Array) -> Ints:
        """The weights and inputs that the terms depend on."""
        below = nodes_below(np.frombuffer(self._records, NODE), self.num_leaves, terms["node"])
        return below[below < self.num_leaves]

    def leaves_below_steps(self) -> Ints:
        """The weights and inputs that reach a comparison, a rounding or another function that jumps."""
        steps = np.flatnonzero(np.isin(self.nodes()["operation"], _STEPS))
        return self.leaves_below(make_terms(self.num_leaves + steps))

    def rounded_as_written(self, build: Callable[[], _Built]) -> _Built:
        """Run `build`, and if it made steps, run it again with the arithmetic below them unfolded."""
        built = build()
        if len(leaves := self.leaves_below_steps()):
            self.unfolded.update(leaves.tolist())
            built = build()
            self.unfolded.clear()
        return built

    def extend(self, nodes: Array) -> None:
        self._records += nodes.tobytes()

    def terms_of(self, value: Any, name: str = "An angle") -> Array:
        """An expression, a number, or a nested sequence of either, as an array of TERM."""
        if isinstance(value, Expression):
            graph, terms = unpack(value)
            if graph is not self:
                raise InputError(
                    f"{name} uses another circuit's inputs or weights. "
                    "Take them from this circuit's .inputs and .weights."
                )
            return terms
        if isinstance(value, float) and math.isfinite(value):
            return np.array((CONSTANT, 0.0, value), TERM)
        if not isinstance(value, float | int):
            try:
                value = np.asarray(value)
            except ValueError:
                raise InputError(f"{name} is a ragged sequence. Give a flat one.") from None
            if value.dtype == object and any(isinstance(item, Expression) for item in value.flat):
                items = [self.terms_of(item, name).item() for item in value.flat]
                return np.array(items, TERM).reshape(value.shape)
        return make_terms(CONSTANT, 0.0, real_array(value, name))

    def terms_in(self, values: Iterable[Any]) -> Array:
        """The entries of several numbers or expressions, end to end."""
        return np.frombuffer(b"".join(self.terms_of(value).tobytes() for value in values), TERM)

    def apply(self, function: Callable[..., Any], left: Array, right: Array) -> Array:
        """The terms of `function(left, right)`, folding what is affine."""
        if left.shape != right.shape:
            try:
                left, right = np.broadcast_arrays(left, right)
            except ValueError:
                raise InputError(
                    f"Cannot combine expressions of shapes {left.shape} and {right.shape}."
                ) from None
        left_fixed = left["node"] == CONSTANT
        right_fixed = right["node"] == CONSTANT
        with np.errstate(all="ignore"):
            if function is np.add:
                folded = left_fixed | right_fixed | (left["node"] == right["node"])
                node = np.maximum(left["node"], right["node"])
                scale = left["scale"] + right["scale"]
                offset = left["offset"] + right["offset"]
                result = transformed(make_terms(node), scale, offset)
            elif function is np.multiply:
                folded = left_fixed | right_fixed
                factor = np.where(left_fixed, left["offset"], right["offset"])
                result = transformed(np.where(left_fixed, right, left), factor)
            elif function is np.divide:
                folded = right_fixed
                result = transformed(left, 1 / right["offset"])
            elif function is masked:
                folded = left_fixed | (right_fixed & (right["offset"] == 0))
                result = transformed(right, left["offset"] != 0)
            else:
                folded = left_fixed & right_fixed
                operands = (left["offset"], right["offset"])[: OPERATIONS[CODES[function]].arity]
                result = make_terms(CONSTANT, 0.0, function(*operands))
            if self.unfolded:
                is_unfolded = self._is_unfolded(left) & self._is_unfolded(right)
                is_exact = np.isin(result["scale"], (0, 1, -1)) & (result["offset"] == 0)
                folded = folded & (~is_unfolded | is_exact | (left_fixed & right_fixed))
                if function is np.divide:  # of two constants
                    result["offset"] = left["offset"] / right["offset"]
        if not folded.all():
            result[~folded] = self._append(function, left[~folded], right[~folded])
            if self.unfolded:
                self.unfolded.update(result["node"][~folded & is_unfolded].tolist())
        if not np.isfinite(result["scale"] + result["offset"]).all():
            raise InputError(f"{function.__name__} makes an angle infinite or NaN.")
        return result

    def _is_unfolded(self, terms: Array) -> Bools:
        nodes = terms["node"].ravel().tolist()
        found = [node == CONSTANT or node in self.unfolded for node in nodes]
        return np.array(found, bool).reshape(terms.shape)

    def _append(self, function: Callable[..., Any], left: Array, right: Array) -> Array:
        records = np.empty(len(left), NODE)
        records["operation"] = CODES[function]
        records["left"] = left
        records["right"] = right
        first = self.num_leaves + len(self._records) // NODE.itemsize
        self.extend(records)
        return make_terms(np.arange(first, first + len(records)))


class Expression(np.lib.mixins.NDArrayOperatorsMixin):
    """A symbolic number or array, which indexes, broadcasts and computes like a NumPy array.

    Expressions come from a circuit's `inputs` and `weights`, and serve as its angles. They take
    ``+ - * / ** % @`` and NumPy's elementary functions, each of which is also a method. They have
    no value while the circuit is built, so comparisons and branches are refused.

    Parameters
    ----------
    graph : ExpressionGraph
        The circuit's record of operations. Only a circuit makes expressions.
    terms : ndarray
        A node of the graph, a scale and an offset for each entry.

    Examples
    --------
    >>> import numpy as np, wideqnn as wq
    >>> c = wq.Circuit(2, inputs=3, weights=6)
    >>> np.tanh(c.weights.reshape(2, 3) @ c.inputs)
    <Expression of shape (2,)>
    """

    __slots__ = ("_graph", "_terms")

    def __init__(self, graph: ExpressionGraph, terms: Array) -> None:
        self._graph = graph
        self._terms = np.asarray(terms)

    def _like(self, terms: Array) -> "Expression":
        return Expression(self._graph, terms)

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self._terms.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._terms.ndim

    @property
    def size(self) -> int:
        """The number of entries."""
        return self._terms.size

    @property
    def T(self) -> "Expression":
        """The expression with its axes reversed."""
        return self._like(self._terms.T)

    def reshape(self, *shape: int | Sequence[int], order: Literal["C", "F"] = "C") -> "Expression":
        """Give the entries another shape.

        Parameters
        ----------
        *shape : int or tuple of int
            The new lengths. One of them may be -1, for whatever is left.
        order : {"C", "F"}, default "C"
            Whether the last or the first axis changes fastest.

        Returns
        -------
        Expression
            The same entries in the new shape.
        """
        lengths: Any = shape[0] if len(shape) == 1 else shape
        return self._like(self._terms.reshape(lengths, order=order))

    def ravel(self) -> "Expression":
        """Lay the entries out in one row.

        Returns
        -------
        Expression of shape (size,)
            The entries in C order.
        """
        return self.reshape(-1)

    def sum(self, axis: int | None = None, out: None = None) -> "Expression":
        """Add the entries up.

        Parameters
        ----------
        axis : int, optional
            The axis to add along. By default all entries are added.
        out : None
            Ignored; `numpy.sum` passes it.

        Returns
        -------
        Expression
            The sums, without that axis.
        """
        return self._reduce(np.add, axis)

    def prod(self, axis: int | None = None, out: None = None) -> "Expression":
        """Multiply the entries together.

        Parameters
        ----------
        axis : int, optional
            The axis to multiply along. By default all entries are multiplied.
        out : None
            Ignored; `numpy.prod` passes it.

        Returns
        -------
        Expression
            The products, without that axis.
        """
        return self._reduce(np.multiply, axis)

    def _reduce(self, function: np.ufunc, axis: int | None) -> "Expression":
        terms = self._terms.ravel() if axis is None else np.moveaxis(self._terms, axis, 0)
        if not len(terms):
            identity = np.full(terms.shape[1:], function.identity)
            return self._like(make_terms(CONSTANT, 0.0, identity))
        while len(terms) > 1:  # a balanced tree keeps the graph shallow
            half = len(terms) // 2
            joined = self._graph.apply(function, terms[:half], terms[half : 2 * half])
            terms = np.concatenate([joined, terms[2 * half :]])
        return self._like(terms[0])

    def __len__(self) -> int:
        return len(self._terms)

    def __iter__(self) -> Iterator["Expression"]:
        return map(self._like, self._terms)

    def __getitem__(self, index: Any) -> "Expression":
        try:
            return self._like(self._terms[index])
        except IndexError as error:
            raise _SymbolIndexError(
                f"{error}. Declare enough with Circuit(qubits, inputs=..., weights=...)."
            ) from None

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        """An object array of scalars, so that the rest of NumPy can rearrange expressions."""
        items = np.empty(self.size, object)
        for index, term in enumerate(self._terms.flat):
            items[index] = self._like(term)
        return items.reshape(self.shape).astype(dtype or object)

    def __array_ufunc__(
        self, function: np.ufunc, method: str, *operands: Any, **options: Any
    ) -> Any:
        options.pop("out", None)  # `a += b` rebinds a
        if method != "__call__" or options or function not in _UFUNCS:
            raise InputError(
                f"An angle cannot use {function.__name__}: it takes arithmetic and NumPy's "
                "elementary functions, with no comparisons or branches."
            )
        expressions = [self._like(self._graph.terms_of(operand)) for operand in operands]
        if function in _REWRITES:
            return _REWRITES[function](*expressions)
        return operated(function, *expressions)

    def __float__(self) -> float:
        raise InputError(
            "An input or weight has no value while the circuit is being built. Use NumPy's "
            "functions (np.sin, not math.sin), and do not branch on it."
        )

    def __bool__(self) -> bool:
        return bool(float(self))

    def __repr__(self) -> str:
        return f"<Expression of shape {self.shape}>"


Angle: TypeAlias = ArrayLike | Expression | Sequence[float | Expression]


class _SymbolIndexError(InputError, IndexError):
    pass


def unpack(expression: Expression) -> tuple[ExpressionGraph, Array]:
    """The graph that an expression belongs to, and its terms."""
    return expression._graph, expression._terms  # noqa: SLF001


def operated(function: Callable[..., Any], left: Expression, right: Any = None) -> Expression:
    """Apply one of `OPERATIONS`, of one operand or of two."""
    graph, terms = unpack(left)
    others = make_terms(np.full(left.shape, CONSTANT), 0.0) if right is None else unpack(right)[1]
    return Expression(graph, graph.apply(function, terms, others))


def _matmul(left: Expression, right: Expression) -> Expression:
    if right.ndim == 1:
        return (left * right).sum(-1)
    return (left[..., None] * (right if left.ndim == 1 else right[..., None, :, :])).sum(-2)


_OTHER_OPERAND = """
Parameters
----------
other : array_like or Expression
    The second operand.
"""
_METHOD_DOCSTRING = """Apply `numpy.{name}` to this expression.
{parameters}
Returns
-------
Expression
    The result.
"""


def _as_method(function: np.ufunc) -> Callable[..., Expression]:
    def unary(self: Expression) -> Expression:
        return cast(Expression, function(self))

    def binary(self: Expression, other: Angle) -> Expression:
        return cast(Expression, function(self, other))

    method: Callable[..., Expression] = unary if function.nin == 1 else binary
    method.__name__ = function.__name__
    method.__qualname__ = f"Expression.{function.__name__}"
    method.__doc__ = _METHOD_DOCSTRING.format(
        name=function.__name__, parameters="" if function.nin == 1 else _OTHER_OPERAND
    )
    return method


# On object arrays NumPy looks for a method named after the function.
for _function in _UFUNCS:
    setattr(Expression, _function.__name__, _as_method(_function))
