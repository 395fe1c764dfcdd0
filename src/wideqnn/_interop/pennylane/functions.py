"""NumPy's and PyTorch's functions on symbols, written with those that expressions have.

A comparison gives 0 or 1, so that a choice between angles needs no branch.
"""

from collections.abc import Callable
from functools import partial, reduce
from operator import methodcaller
from typing import Any

import numpy as np

from wideqnn._circuit.expressions import operated, stop_gradient
from wideqnn._errors import UnsupportedError

_Complex = tuple[Any, Any]  # a real and an imaginary part
_Functions = dict[Any, Callable[..., Any]]
_LEAST_PAIRWISE = 8  # NumPy adds fewer numbers than this from left to right.


_greater = partial(operated, np.greater)
_at_least = partial(operated, np.greater_equal)
_equal = partial(operated, np.equal)
_floor = partial(operated, np.floor)


def is_true(a: Any) -> Any:
    return 1 - _equal(a, 0 * a)


# These give truth values.
LOGICAL_UFUNCS: _Functions = {
    np.greater: _greater,
    np.less: lambda a, b: _greater(b, a),
    np.greater_equal: _at_least,
    np.less_equal: lambda a, b: _at_least(b, a),
    np.equal: _equal,
    np.not_equal: lambda a, b: 1 - _equal(a, b),
    np.logical_and: lambda a, b: is_true(a) * is_true(b),
    np.logical_or: lambda a, b: np.maximum(is_true(a), is_true(b)),
    np.logical_xor: lambda a, b: 1 - _equal(is_true(a), is_true(b)),
    np.logical_not: lambda a: 1 - is_true(a),
}
# What these mean if all their operands are truth values: True + True is True.
ON_TRUTH_VALUES: dict[np.ufunc, np.ufunc] = {
    **dict.fromkeys((np.add, np.maximum, np.bitwise_or), np.logical_or),
    **dict.fromkeys((np.multiply, np.minimum, np.bitwise_and), np.logical_and),
    **dict.fromkeys((np.subtract, np.bitwise_xor), np.logical_xor),  # only np.diff subtracts them
    np.invert: np.logical_not,
}
REAL_UFUNCS: _Functions = {
    **LOGICAL_UFUNCS,
    np.floor: _floor,
    np.ceil: lambda a: -_floor(-a),
    np.trunc: lambda a: np.sign(a) * _floor(abs(a)),
    np.rint: partial(operated, np.rint),
    # This is not floor(a / b): 1.0 // 0.1 is 9, as the float 0.1 is a little above a tenth.
    np.floor_divide: lambda a, b: operated(np.rint, (a - a % b) / b),
    np.fmod: lambda a, b: np.sign(a) * (abs(a) % abs(b)),
    np.fmax: np.maximum,
    np.fmin: np.minimum,
    np.rad2deg: lambda a: a * (180 / np.pi),
    np.degrees: lambda a: a * (180 / np.pi),
    np.logaddexp: lambda a, b: np.maximum(a, b) + np.log1p(np.exp(-abs(a - b))),
}


def _product(multiply: Any) -> Callable[[_Complex, _Complex], _Complex]:
    return lambda a, b: (
        multiply(a[0], b[0]) - multiply(a[1], b[1]),
        multiply(a[0], b[1]) + multiply(a[1], b[0]),
    )


def _quotient(a: _Complex, b: _Complex) -> _Complex:
    square = b[0] * b[0] + b[1] * b[1]
    return _product(np.multiply)(a, (b[0] / square, -b[1] / square))


COMPLEX_UFUNCS: _Functions = {
    np.add: lambda a, b: (a[0] + b[0], a[1] + b[1]),
    np.subtract: lambda a, b: (a[0] - b[0], a[1] - b[1]),
    np.multiply: _product(np.multiply),
    np.matmul: _product(np.matmul),
    np.divide: _quotient,
    np.negative: lambda a: (-a[0], -a[1]),
    np.positive: lambda a: a,
    np.conjugate: lambda a: (a[0], -a[1]),
    np.absolute: lambda a: (np.hypot(*a),),
    np.exp: lambda a: (np.exp(a[0]) * np.cos(a[1]), np.exp(a[0]) * np.sin(a[1])),
}


def reduced(ufunc: np.ufunc, a: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """Reduce along some axes, in a balanced tree, which keeps the graph shallow."""
    axes = np.lib.array_utils.normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)
    kept = [length for place, length in enumerate(a.shape) if place not in axes]
    rows = a.rearranged(lambda terms: np.moveaxis(terms, axes, range(len(axes))).reshape(-1, *kept))
    if not len(rows):
        return np.full(kept, float(ufunc.identity))
    if ufunc in (np.add, np.multiply) and rows.is_boolean:
        rows = rows.astype(float)  # A sum of truth values counts them.
    result = None
    if a.graph.unfolded and len(rows) < _LEAST_PAIRWISE:
        result, rows = reduce(ufunc, rows), []
    while len(rows):
        if len(rows) % 2:
            result = rows[-1] if result is None else ufunc(result, rows[-1])
        half = len(rows) // 2
        rows = ufunc(rows[:half], rows[half : 2 * half])
    ones = [1 if place in axes else length for place, length in enumerate(a.shape)]
    return result.reshape(ones) if keepdims and result is not None else result


def _reduction(ufunc: np.ufunc) -> Callable[..., Any]:
    def function(
        a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
    ) -> Any:
        return reduced(ufunc, a, axis, keepdims)

    return function


def _norm(a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord not in (None, "fro") and axis is None and a.ndim > 1:
        raise UnsupportedError(
            "The norm of a matrix of inputs or weights must be the Frobenius norm, not "
            f"ord={ord!r}."
        )
    if ord in (None, "fro", 2):
        squares = a.real * a.real + a.imag * a.imag
        return np.sqrt(np.sum(squares, axis, keepdims=keepdims))
    if ord == np.inf:
        return np.max(abs(a), axis, keepdims=keepdims)
    return np.sum(abs(a) ** ord, axis, keepdims=keepdims) ** (1 / ord)


def _mean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    total = np.sum(a, axis, keepdims=keepdims)
    return total / (a.size / total.size)


def _variance(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    deviations = a - _mean(a, axis, keepdims=True)
    total = np.sum(deviations * np.conj(deviations), axis, keepdims=keepdims).real
    return total / (a.size / total.size - ddof)


def _clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    for limit, ufunc in (
        (a_min, np.maximum),
        (min, np.maximum),
        (a_max, np.minimum),
        (max, np.minimum),
    ):
        if limit is not None and not (isinstance(limit, float) and np.isinf(limit)):
            a = ufunc(a, limit)
    return a


def matrix_exponential(a: Any) -> Any:
    """exp(A) for an anti-Hermitian A on one qubit. Any other A fails the import's check."""
    if a.shape != (2, 2):
        raise UnsupportedError(
            "The exponential of a matrix of inputs or weights must be 2 × 2, not of shape "
            f"{a.shape}. Write qml.evolve(H, time)."
        )
    middle = (a[0, 0] + a[1, 1]) / 2
    traceless = a - middle * np.eye(2)
    # The tiny term keeps the angle from zero, where it has no derivative.
    angle = np.sqrt(np.sum(traceless * np.conj(traceless)).real / 2 + 1e-40)
    return np.exp(middle) * (np.cos(angle) * np.eye(2) + np.sin(angle) / angle * traceless)


NUMPY_FUNCTIONS: _Functions = {
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: int(a.size) if axis is None else a.shape[axis],
    np.real: lambda a: a.real,
    np.imag: lambda a: a.imag,
    np.real_if_close: lambda a, tol=None: a,
    np.iscomplexobj: lambda a: a.imaginary_part is not None,
    np.angle: lambda a: np.arctan2(a.imag, a.real),
    np.reshape: lambda a, shape, **options: a.reshape(shape, **options),
    np.sum: _reduction(np.add),
    np.prod: _reduction(np.multiply),
    np.max: _reduction(np.maximum),
    np.amax: _reduction(np.maximum),
    np.min: _reduction(np.minimum),
    np.amin: _reduction(np.minimum),
    np.mean: _mean,
    np.var: _variance,
    np.std: lambda *args, **options: np.sqrt(_variance(*args, **options)),
    np.linalg.norm: _norm,
    np.clip: _clip,
    np.round: lambda a, decimals=0, out=None: np.rint(a * 10.0**decimals) / 10.0**decimals,
}


def _along(function: Callable[..., Any]) -> Callable[..., Any]:
    """A reduction that takes PyTorch's names for its arguments as well as NumPy's."""

    def along(a: Any, dim: Any = None, keepdim: bool = False, **options: Any) -> Any:
        axis = options.get("axis", dim)
        axis = tuple(axis) if isinstance(axis, list) else axis
        return function(a, axis=axis, keepdims=options.get("keepdims", keepdim))

    return along


def _torch_norm(
    a: Any, p: Any = None, dim: Any = None, keepdim: bool = False, **options: Any
) -> Any:
    order = options.get("ord", p)
    return _norm(a if dim is not None else a.reshape(-1), order, dim, keepdim)


def _softmax(a: Any, dim: int = -1, **options: Any) -> Any:
    powers = np.exp(a - np.max(a, dim, keepdims=True))
    return powers / np.sum(powers, dim, keepdims=True)


def _flatten(a: Any, start_dim: int = 0, end_dim: int = -1) -> Any:
    return a.reshape(*a.shape[:start_dim], -1, *a.shape[end_dim % max(a.ndim, 1) + 1 :])


def _squeeze(a: Any, dim: int | None = None, *, axis: int | None = None) -> Any:
    dim = axis if dim is None else dim
    return a if dim is not None and a.shape[dim] != 1 else np.squeeze(a, dim)


def _one_tuple(items: tuple[Any, ...]) -> tuple[int, ...]:
    return tuple(items[0]) if len(items) == 1 and np.ndim(items[0]) else items


def _extreme(ufunc: np.ufunc) -> Callable[..., Any]:
    """PyTorch's max or min, of all entries or of two arrays. Along an axis it also gives indices."""

    def extreme(a: Any, other: Any = None, **options: Any) -> Any:
        if options or isinstance(other, int):
            raise UnsupportedError(
                "torch.max and torch.min along an axis cannot be imported. Write torch.amax or "
                "torch.amin."
            )
        return reduced(ufunc, a) if other is None else ufunc(a, other)

    return extreme


def _pad(a: Any, pad: Any, mode: str = "constant", value: float | None = None) -> Any:
    """PyTorch lists the widths from the last axis back."""
    widths = [(0, 0)] * (a.ndim - len(pad) // 2) + np.reshape(pad, (-1, 2))[::-1].tolist()
    if mode != "constant":
        raise UnsupportedError(
            f"Inputs and weights can be padded with a constant only, not with mode={mode!r}."
        )
    return np.pad(a, widths, constant_values=value or 0.0)


def _unchanged(a: Any, *args: Any, **options: Any) -> Any:
    return a


def _cast(a: Any, *args: Any, **options: Any) -> Any:
    """PyTorch's `to` and `type`, which take a dtype, a device, or a tensor to imitate."""
    for given in (*args, *options.values()):
        name = str(getattr(given, "dtype", given)).lower()
        for word, dtype in _DTYPE_WORDS.items():
            if word in name:
                return a.astype(dtype)
    return a


def _softplus(a: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    return np.where(beta * a > threshold, a, np.logaddexp(beta * a, 0.0) / beta)


def detached(a: Any) -> Any:
    return type(a)(*(operated(stop_gradient, part) for part in a.parts), is_boolean=a.is_boolean)


def _sigmoid(a: Any) -> Any:
    return 0.5 + 0.5 * np.tanh(0.5 * a)


_DTYPE_WORDS = {"float": float, "double": float, "int": int, "long": int, "bool": bool}
_SAME_AS_NUMPY = """sin cos tan sinh cosh tanh asin acos atan atan2 asinh acosh atanh arcsin arccos
arctan arctan2 arcsinh arccosh arctanh exp exp2 expm1 log log2 log10 log1p sqrt square abs absolute
sign reciprocal negative floor ceil trunc round hypot maximum minimum remainder fmod deg2rad rad2deg
pow add subtract multiply divide true_divide matmul dot outer kron einsum where clip real imag conj
angle tile ravel hstack vstack column_stack zeros_like ones_like inner tensordot trace
moveaxis swapaxes broadcast_to atleast_1d atleast_2d logaddexp float_power floor_divide diff"""
_RENAMED: _Functions = {
    "neg": np.negative,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "truediv": np.divide,
    "mm": np.matmul,
    "mv": np.matmul,
    "clamp": np.clip,
    "gt": np.greater,
    "lt": np.less,
    "ge": np.greater_equal,
    "le": np.less_equal,
    "t": np.transpose,
}
TORCH_FUNCTIONS: _Functions = {
    **{name: getattr(np, name) for name in _SAME_AS_NUMPY.split()},
    **_RENAMED,
    **{name: _along(getattr(np, name)) for name in ("sum", "prod", "mean", "amax", "amin")},
    **dict.fromkeys(("cpu", "cuda", "contiguous"), _unchanged),
    **dict.fromkeys(("to", "type", "type_as"), _cast),
    **{word: methodcaller("astype", dtype) for word, dtype in _DTYPE_WORDS.items()},
    "detach": detached,
    **dict.fromkeys(("norm", "linalg_norm", "linalg_vector_norm"), _torch_norm),
    **dict.fromkeys(("cat", "concat"), lambda arrays, dim=0: np.concatenate(arrays, dim)),
    "reshape": lambda a, *shape: a.reshape(*shape),
    "stack": lambda arrays, dim=0: np.stack(arrays, dim),
    "unsqueeze": lambda a, dim: np.expand_dims(a, dim),
    "squeeze": _squeeze,
    "flatten": _flatten,
    "transpose": np.swapaxes,
    "permute": lambda a, *dims: np.transpose(a, _one_tuple(dims)),
    "repeat": lambda a, *counts: np.tile(a, _one_tuple(counts)),
    "repeat_interleave": lambda a, repeats, dim=None: np.repeat(a, repeats, dim),
    "roll": lambda a, shifts, dims=None: np.roll(a, shifts, dims),
    "flip": lambda a, dims: np.flip(a, dims),
    "cumsum": lambda a, dim=None, axis=None: np.cumsum(a, axis if dim is None else dim),
    "unbind": lambda a, dim=0: tuple(np.moveaxis(a, dim, 0)),
    "chunk": lambda a, chunks, dim=0: np.split(a, chunks, dim),
    "clone": lambda a: a.copy(),
    "dim": lambda a: a.ndim,
    "numel": lambda a: int(a.size),
    "tolist": lambda a: np.asarray(a).tolist(),
    "rsqrt": lambda a: a**-0.5,
    "bmm": np.matmul,
    "max": _extreme(np.maximum),
    "min": _extreme(np.minimum),
    "std": lambda a, dim=None, keepdim=False: np.std(a, dim, ddof=1, keepdims=keepdim),
    "var": lambda a, dim=None, keepdim=False: np.var(a, dim, ddof=1, keepdims=keepdim),
    "expand": lambda a, *sizes: np.broadcast_arrays(a, np.ones(np.abs(_one_tuple(sizes))))[0],
    "split": lambda a, size, dim=0: np.split(
        a, np.cumsum(size)[:-1] if np.ndim(size) else range(size, a.shape[dim], size), dim
    ),
    "pad": _pad,
    "matrix_exp": matrix_exponential,
    "linalg_matrix_exp": matrix_exponential,
    # At zero, a maximum's derivative follows its first operand, and PyTorch's the negative side.
    "elu": lambda a, alpha=1.0, inplace=False: (
        np.maximum(0.0, a) + alpha * np.expm1(np.minimum(a, 0.0))
    ),
    "sigmoid": _sigmoid,
    "silu": lambda a, inplace=False: a * _sigmoid(a),
    "relu": lambda a, inplace=False: np.maximum(0.0, a),
    "leaky_relu": lambda a, negative_slope=0.01, inplace=False: (
        np.maximum(0.0, a) + negative_slope * np.minimum(a, 0.0)
    ),
    "softplus": _softplus,
    "softmax": _softmax,
    "normalize": lambda a, p=2.0, dim=1, eps=1e-12, out=None: (
        a / np.maximum(_norm(a, p, dim, keepdims=True), eps)
    ),
    "linear": lambda a, weight, bias=None: a @ weight.T + (0.0 if bias is None else bias),
}
