"""Angle expressions: arrays of symbolic numbers that build a flat graph.

A symbolic number is `scale * node + offset`, so shifts and multiples add no node. Nodes are the
weights, then the inputs, then one node for each nonlinear operation or sum.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from wideqnn._arrays import Array
from wideqnn._checks import real_array
from wideqnn._errors import InputError

CONSTANT = -1
TERM = np.dtype([("node", np.int64), ("scale", np.float64), ("offset", np.float64)])
NODE = np.dtype([("operation", np.int64), ("left", TERM), ("right", TERM)])


class Operation(NamedTuple):
    function: np.ufunc
    partials: Callable[[Array, Array, Array], tuple[Any, Any]]  # of (left, right, result)


def _unary(function: np.ufunc, derivative: Callable[[Array, Array], Any]) -> Operation:
    return Operation(function, lambda a, _, result: (derivative(a, result), 0.0))


def _power_partials(a: Array, b: Array, result: Array) -> tuple[Array, Array]:
    return np.where(b == 0, 0, b * a ** (b - 1)), np.where(result == 0, 0, result * np.log(a))


OPERATIONS = (
    Operation(np.add, lambda a, b, r: (1.0, 1.0)),
    Operation(np.multiply, lambda a, b, r: (b, a)),
    Operation(np.divide, lambda a, b, r: (1 / b, -r / b)),
    Operation(np.power, _power_partials),
    Operation(np.arctan2, lambda a, b, r: (b / (a * a + b * b), -a / (a * a + b * b))),
    Operation(np.hypot, lambda a, b, r: (a / r, b / r)),
    Operation(np.maximum, lambda a, b, r: (a >= b, a < b)),
    Operation(np.minimum, lambda a, b, r: (a <= b, a > b)),
    Operation(np.remainder, lambda a, b, r: (1.0, -np.floor_divide(a, b))),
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
)
CODES: dict[np.ufunc, int] = {entry.function: code for code, entry in enumerate(OPERATIONS)}
ADD = CODES[np.add]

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
    np.log2: lambda a: np.log(a) / np.log(2),
    np.log10: lambda a: np.log(a) / np.log(10),
    np.deg2rad: lambda a: a * (np.pi / 180),
    np.radians: lambda a: a * (np.pi / 180),
    np.matmul: lambda a, b: a._matmul(b),
}


def make_terms(node: Any, scale: Any = 1.0, offset: Any = 0.0) -> Array:
    terms = np.empty(np.broadcast(node, scale, offset).shape, TERM)
    terms["node"], terms["scale"], terms["offset"] = node, scale, offset
    return terms


def transformed(terms: Array, scale: Any, offset: Any = 0.0) -> Array:
    """`scale * terms + offset`."""
    product = terms["scale"] * scale
    node = np.where(product == 0, CONSTANT, terms["node"])
    return make_terms(node, product, terms["offset"] * scale + offset)


class Graph:
    """The nodes behind one circuit's expressions. It only ever grows."""

    def __init__(self, num_weights: int, num_inputs: int) -> None:
        self.num_weights, self.num_inputs = num_weights, num_inputs
        self.num_leaves = num_weights + num_inputs
        self._records = bytearray()

    def nodes(self) -> Array:
        """The derived nodes; row i is node `num_leaves + i`."""
        return np.frombuffer(bytes(self._records), NODE)

    def extend(self, nodes: Array) -> None:
        self._records += nodes.tobytes()

    def terms_of(self, value: Any, name: str = "An angle") -> Array:
        """An expression, a number, or a nested sequence of either, as an array of TERM."""
        if isinstance(value, Expression):
            if value._graph is not self:
                raise InputError(
                    f"{name} uses another circuit's inputs or weights. "
                    "Take them from this circuit's .inputs and .weights."
                )
            return value._terms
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

    def apply(self, function: np.ufunc, left: Array, right: Array) -> Array:
        """The terms of `function(left, right)`, folding what is affine."""
        if left.shape != right.shape:
            try:
                left, right = np.broadcast_arrays(left, right)
            except ValueError:
                raise InputError(
                    f"Cannot combine expressions of shapes {left.shape} and {right.shape}."
                ) from None
        left_fixed, right_fixed = left["node"] == CONSTANT, right["node"] == CONSTANT
        with np.errstate(all="ignore"):
            if function is np.add:
                folded = left_fixed | right_fixed | (left["node"] == right["node"])
                node = np.maximum(left["node"], right["node"])
                scale, offset = left["scale"] + right["scale"], left["offset"] + right["offset"]
                result = transformed(make_terms(node), scale, offset)
            elif function is np.multiply:
                folded = left_fixed | right_fixed
                factor = np.where(left_fixed, left["offset"], right["offset"])
                result = transformed(np.where(left_fixed, right, left), factor)
            elif function is np.divide:
                folded, result = right_fixed, transformed(left, 1 / right["offset"])
            else:
                folded = left_fixed & right_fixed
                value = function(*(left["offset"], right["offset"])[: function.nin])
                result = make_terms(CONSTANT, 0.0, value)
        if not folded.all():
            result[~folded] = self._append(function, left[~folded], right[~folded])
        if not np.isfinite(result["scale"] + result["offset"]).all():
            raise InputError(f"{function.__name__} makes an angle infinite or NaN.")
        return result

    def _append(self, function: np.ufunc, left: Array, right: Array) -> Array:
        records = np.empty(len(left), NODE)
        records["operation"], records["left"], records["right"] = CODES[function], left, right
        first = self.num_leaves + len(self._records) // NODE.itemsize
        self.extend(records)
        return make_terms(np.arange(first, first + len(records)))


class Expression(np.lib.mixins.NDArrayOperatorsMixin):
    """A symbolic number or array. It indexes, broadcasts and computes like a NumPy array."""

    __slots__ = ("_graph", "_terms")

    def __init__(self, graph: Graph, terms: Array) -> None:
        self._graph, self._terms = graph, np.asarray(terms)

    def _like(self, terms: Array) -> "Expression":
        return Expression(self._graph, terms)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._terms.shape

    @property
    def ndim(self) -> int:
        return self._terms.ndim

    @property
    def size(self) -> int:
        return self._terms.size

    @property
    def T(self) -> "Expression":
        return self._like(self._terms.T)

    def reshape(self, *shape: Any, **options: Any) -> "Expression":
        return self._like(self._terms.reshape(*shape, **options))

    def ravel(self) -> "Expression":
        return self.reshape(-1)

    def sum(self, axis: int | None = None, out: None = None) -> "Expression":
        return self._reduce(np.add, axis)

    def prod(self, axis: int | None = None, out: None = None) -> "Expression":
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

    def _matmul(self, other: "Expression") -> "Expression":
        if other.ndim == 1:
            return (self * other).sum(-1)
        return (self[..., None] * (other if self.ndim == 1 else other[..., None, :, :])).sum(-2)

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

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """An object array of scalars, so that the rest of NumPy can rearrange expressions."""
        items = np.empty(self.size, object)
        for index, term in enumerate(self._terms.flat):
            items[index] = self._like(term)
        return items.reshape(self.shape).astype(dtype or object)

    def __array_ufunc__(
        self, function: np.ufunc, method: str, *operands: Any, **options: Any
    ) -> Any:
        options.pop("out", None)  # `a += b` rebinds a
        if method != "__call__" or options or not (function in CODES or function in _REWRITES):
            raise InputError(
                f"An angle cannot use {function.__name__}: it takes arithmetic and NumPy's "
                "elementary functions, with no comparisons or branches."
            )
        terms = [self._graph.terms_of(operand) for operand in operands]
        if function in _REWRITES:
            return _REWRITES[function](*map(self._like, terms))
        right = terms[1] if function.nin == 2 else make_terms(np.full(self.shape, CONSTANT), 0.0)
        return self._like(self._graph.apply(function, terms[0], right))

    def __float__(self) -> float:
        raise InputError(
            "An input or weight has no value while the circuit is being built. Use NumPy's "
            "functions (np.sin, not math.sin), and do not branch on it."
        )

    def __bool__(self) -> bool:
        return bool(float(self))

    def __repr__(self) -> str:
        return f"<Expression of shape {self.shape}>"


class _SymbolIndexError(InputError, IndexError):
    pass


def _as_method(function: np.ufunc) -> Callable[..., Expression]:
    return lambda *operands: function(*operands)


# On object arrays NumPy looks for a method named after the function.
for _function in (*CODES, *_REWRITES):
    setattr(Expression, _function.__name__, _as_method(_function))
