"""The stand-in for an array that a QNode is run on.

It is NumPy's and PyTorch's kind of array at once, through their protocols for array-like classes,
and it may be complex. All that the importer assumes of how PennyLane treats such an array is in the
places that call `_is_asked_by_pennylane`.
"""

import inspect
import math
import operator
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from typing import Any, cast

import numpy as np

from wideqnn._arrays import Array
from wideqnn._circuit.expressions import (
    CONSTANT,
    Expression,
    ExpressionGraph,
    make_terms,
    masked,
    operated,
    unpack,
)
from wideqnn._errors import UnsupportedError
from wideqnn._interop.pennylane.functions import (
    COMPLEX_UFUNCS,
    LOGICAL_UFUNCS,
    NUMPY_FUNCTIONS,
    ON_TRUTH_VALUES,
    REAL_UFUNCS,
    TORCH_FUNCTIONS,
    is_true,
    reduced,
)

# The modules through which a call passes on its way from the code that makes it.
_CARRIERS = ("wideqnn.", "numpy.", "autoray.", "autograd.", "pennylane.math", "pennylane.numpy")
# The methods that mean one thing to NumPy and another to PyTorch.
_AMBIGUOUS_METHODS = "std var max min repeat transpose take".split()
_ON_OPERATORS = {np.multiply: operator.mul, np.power: operator.pow}


@dataclass
class Dialect:
    """Whose arrays the symbols stand for, and whether the QNode has shown that it expects tensors."""

    is_torch: bool
    saw_torch: bool = False
    unit_lengths: list[Array] = field(
        default_factory=list
    )  # the terms that PennyLane needs to be 1


DIALECT: ContextVar[Dialect] = ContextVar("dialect")


class NoValueError(UnsupportedError):
    """The QNode needs the value of an input or weight, or a function that angles cannot use."""

    place = ""  # the line at fault, where the traceback does not pass through it


class Symbols(np.lib.mixins.NDArrayOperatorsMixin):
    """An array of expressions. `imaginary` is None where it is real."""

    device = "cpu"

    def __init__(
        self, real: Expression, imaginary: Expression | None = None, *, is_boolean: bool = False
    ) -> None:
        self.graph, terms = unpack(real)
        if imaginary is not None:
            others = unpack(imaginary)[1]
            if (others["node"] == CONSTANT).all() and not others["offset"].any():
                imaginary = None
            elif others.shape != terms.shape:
                real, imaginary = (
                    Expression(self.graph, part.copy())
                    for part in np.broadcast_arrays(terms, others)
                )
        self.real_part = real
        self.imaginary_part = imaginary
        self.is_boolean = is_boolean
        self.is_length = False
        self._is_in_set = False

    @property
    def parts(self) -> list[Expression]:
        return [part for part in (self.real_part, self.imaginary_part) if part is not None]

    @property
    def numbers(self) -> Array | None:
        """The values, if no input or weight enters them."""
        terms = [unpack(part)[1] for part in self.parts]
        if any((part["node"] != CONSTANT).any() for part in terms):
            return None
        return terms[0]["offset"] + 1j * terms[1]["offset"] if terms[1:] else terms[0]["offset"]

    def rearranged(self, function: Callable[[Array], Any]) -> "Symbols":
        """The result of a function that only moves entries about."""
        parts = (Expression(self.graph, function(unpack(part)[1])) for part in self.parts)
        return Symbols(*parts, is_boolean=self.is_boolean)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.real_part.shape

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(float if self.imaginary_part is None else complex)

    @property
    def ndim(self) -> int:
        return self.real_part.ndim

    @property
    def size(self) -> int:
        return _Size(self.shape)

    @property
    def real(self) -> "Symbols":
        return Symbols(self.real_part)

    @property
    def imag(self) -> "Symbols":
        return Symbols(0 * self.real_part if self.imaginary_part is None else self.imaginary_part)

    @property
    def T(self) -> "Symbols":
        return self.rearranged(np.transpose)

    def reshape(self, *shape: Any, **options: Any) -> "Symbols":
        return self.rearranged(lambda terms: terms.reshape(*shape, **options))

    def view(self, *shape: Any) -> "Symbols":
        """To PyTorch this is a reshape. Autograd passes a class, to drop a subclass of ndarray."""
        if shape == (np.ndarray,):
            return self
        DIALECT.get(Dialect(True)).saw_torch = True
        return self.reshape(*shape)

    def copy(self) -> "Symbols":
        return self.rearranged(np.copy)

    def unwrap(self) -> Array:
        """A `pennylane.numpy.tensor` calls this on the other operand, and then needs an ndarray."""
        return np.asarray(self)

    def __deepcopy__(self, memo: object) -> "Symbols":
        return self.copy()

    def astype(self, dtype: Any, **options: Any) -> Any:
        """A cast to integers truncates, except that of BasisState, whose entries are bits."""
        kind = np.dtype(dtype).kind
        if self.is_boolean:
            return Symbols(self.copy().real_part, is_boolean=kind == "b")
        if kind not in "biu" or _is_asked_by_pennylane():
            return self
        return self != 0 if kind == "b" else np.trunc(self)

    def __len__(self) -> int:
        return len(self.real_part)

    def __iter__(self) -> Iterator["Symbols"]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> "Symbols":
        picked = self.rearranged(lambda terms: terms[_fixed(index)])
        return picked if picked.ndim else picked.copy()  # a slice is a view, as in NumPy

    def __setitem__(self, index: Any, value: Any) -> None:
        value = as_symbols(value, self.graph)
        value = value.astype(bool) if self.is_boolean else value
        if value.imaginary_part is not None or self.imaginary_part is not None:
            self.imaginary_part = self.imag.copy().real_part
            unpack(self.imaginary_part)[1][_fixed(index)] = unpack(value.imag.real_part)[1]
        unpack(self.real_part)[1][_fixed(index)] = unpack(value.real_part)[1]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """An object array of scalars, on which NumPy's other functions work entry by entry."""
        if dtype is not None and np.dtype(dtype) != object:
            return self._value().astype(dtype)
        items = np.empty(self.size, object)
        for index, item in enumerate(self.reshape(-1)):
            items[index] = item
        return items.reshape(self.shape)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        (target, *_) = options.pop("out", [None])
        if isinstance(target, Symbols) and target.ndim:  # on anything else, `a += b` rebinds a
            target[...] = self.__array_ufunc__(ufunc, method, *inputs, **options)
            return target
        options.pop("dtype", None)
        if ufunc in _ON_OPERATORS and any(hasattr(operand, "pauli_rep") for operand in inputs):
            # PennyLane's operators take a factor or a power only as an ndarray.
            scaled = inputs[1] if inputs[0] is self else inputs[0]
            if ufunc is np.multiply or inputs[1] is self:
                return _ON_OPERATORS[ufunc](scaled, np.asarray(self))
        operands = [as_symbols(operand, self.graph) for operand in inputs]
        if method == "reduce":
            return reduced(ufunc, operands[0], **{"axis": 0, **options})
        if method != "__call__" or options:
            raise NoValueError(
                f"np.{ufunc.__name__} cannot be used on inputs or weights in this way."
            )
        is_boolean = all(item.is_boolean for item in operands) and not _is_counted_by_numpy()
        ufunc = ON_TRUTH_VALUES.get(ufunc, ufunc) if is_boolean else ufunc
        if ufunc.__name__.startswith(("bitwise", "invert")):
            raise NoValueError("&, |, ^ and ~ take the results of comparisons, not whole numbers.")
        if ufunc in COMPLEX_UFUNCS and any(item.imaginary_part is not None for item in operands):
            pairs = [(item.real_part, item.imag.real_part) for item in operands]
            return Symbols(*COMPLEX_UFUNCS[ufunc](*pairs))
        if any(item.imaginary_part is not None for item in operands):
            raise NoValueError(
                f"np.{ufunc.__name__} cannot be applied to a complex function of inputs or weights."
            )
        result = Symbols(REAL_UFUNCS.get(ufunc, ufunc)(*(item.real_part for item in operands)))
        result.is_boolean = ufunc in LOGICAL_UFUNCS
        result.is_length = ufunc is np.sqrt
        return result != 0 if is_boolean and ufunc is np.matmul else result

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function is np.allclose:
            return _is_close(*(as_symbols(operand, self.graph) for operand in args[:2]))
        if function is np.where:
            return _where(*(as_symbols(operand, self.graph) for operand in args))
        if function in NUMPY_FUNCTIONS:
            return NUMPY_FUNCTIONS[function](*args, **options)
        result = function(*_as_object_arrays(args), **_as_object_arrays(options))
        if isinstance(result, list | tuple):
            return type(result)(self._wrapped(item) for item in result)
        return self._wrapped(result)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = function.__name__.strip("_")
        DIALECT.get(Dialect(True)).saw_torch = True
        if name not in TORCH_FUNCTIONS:
            raise NoValueError(f"PyTorch's {name} cannot be applied to inputs or weights.")
        return TORCH_FUNCTIONS[name](*_without_tensors(args), **_without_tensors(kwargs or {}))

    def __getattr__(self, name: str) -> Any:
        """NumPy's and PyTorch's methods. On object arrays NumPy also calls its functions so."""
        dialect = DIALECT.get(Dialect(is_torch=False))
        if name in _AMBIGUOUS_METHODS and not dialect.is_torch:
            if name == "transpose":
                return lambda *axes: self.rearranged(lambda terms: terms.transpose(*axes))
            return partial(getattr(np, name), self)
        if isinstance(ufunc := getattr(np, name, None), np.ufunc):
            return partial(ufunc, self)
        if name == "where":  # As a method, it takes the condition second.
            return lambda condition, other: np.where(condition, self, other)
        if name in TORCH_FUNCTIONS:
            dialect.saw_torch |= not hasattr(np.ndarray, name)
            return lambda *args, **kwargs: TORCH_FUNCTIONS[name](
                self, *_without_tensors(args), **_without_tensors(kwargs)
            )
        raise AttributeError(f"An array of inputs or weights has no attribute {name!r}")

    def __hash__(self) -> int:
        """BasisState checks that the set of its entries lies in {0, 1}. Each passes for 0."""
        if self.ndim or not _is_asked_by_pennylane():
            raise NoValueError("An input or weight cannot be looked up in a set or a dict.")
        self._is_in_set = True
        return hash(0)

    def __eq__(self, other: Any) -> Any:
        if self._is_in_set:
            return isinstance(other, Symbols) or (type(other) is int and other == 0)
        return other is not None and not isinstance(other, str) and super().__eq__(other)

    def __bool__(self) -> bool:
        if self.numbers is None:
            raise NoValueError(
                "The QNode branches on an input or weight, but a network is one fixed list of "
                "gates. Choose the angle with np.where instead, and give bits to qml.BasisEmbedding."
            )
        return bool(self.numbers)

    def __float__(self) -> float:
        return float(self._value())

    def __int__(self) -> int:
        return int(self._value())

    def __complex__(self) -> complex:
        return complex(self._value())

    def __repr__(self) -> str:
        """Unequal symbols print differently, since PennyLane hashes an operation by this text."""
        return f"Symbols({[unpack(part)[1].tolist() for part in self.parts]})"

    def _value(self) -> Array:
        if (numbers := self.numbers) is None:
            raise NoValueError(
                "This needs the value of an input or weight, which has none while the QNode is "
                "imported. Write np.sin or torch.sin, not math.sin; leave out float() and .item(); "
                "and collect angles with np.stack or torch.stack, not in an array of floats."
            )
        return numbers

    def _wrapped(self, result: Any) -> Any:
        is_objects = isinstance(result, np.ndarray) and result.dtype == object
        return as_symbols(result, self.graph) if is_objects else result


class _Size(int):
    """NumPy's `size`, which is a number, and PyTorch's, which is a method."""

    shape: tuple[int, ...]

    def __new__(cls, shape: tuple[int, ...]) -> "_Size":
        size = super().__new__(cls, math.prod(shape))
        size.shape = shape
        return size

    def __call__(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]


def is_symbolic(value: Any) -> bool:
    """Whether this is an array of symbols, or one of NumPy's that may hold some."""
    return isinstance(value, Symbols) or getattr(value, "dtype", None) == np.dtype(object)


def as_symbols(value: Any, graph: ExpressionGraph) -> Any:
    """Symbols, numbers of any framework, or a nested sequence of these, as one array."""
    if isinstance(value, Symbols):
        return value
    array = np.asarray(_without_tensors(value))
    if array.dtype != object:
        parts = [array.real, array.imag] if array.dtype.kind == "c" else [array]
        expressions = (Expression(graph, graph.terms_of(part)) for part in parts)
        return Symbols(*expressions, is_boolean=array.dtype == bool)
    terms = make_terms(np.full((2, array.size), CONSTANT), 0.0)
    is_boolean = True
    for index, item in enumerate(array.flat):
        if not is_symbolic(item) and np.asarray(_without_tensors(item)).dtype == object:
            raise NoValueError(f"{item!r:.80} is not a number.")
        symbols = as_symbols(item, graph)
        is_boolean &= symbols.is_boolean
        for row, part in enumerate(symbols.parts):
            terms[row, index] = unpack(part)[1]
    expressions = (Expression(graph, row.reshape(array.shape)) for row in terms)
    return Symbols(*expressions, is_boolean=is_boolean)


def _where(condition: Symbols, a: Symbols, b: Symbols) -> Symbols:
    """The entry that is not chosen has no effect, even where it is undefined."""
    chosen = is_true(condition.real_part)
    parts = (
        operated(masked, chosen, first.real_part) + operated(masked, 1 - chosen, second.real_part)
        for first, second in ((a.real, b.real), (a.imag, b.imag))
    )
    return Symbols(*parts, is_boolean=a.is_boolean and b.is_boolean)


def _is_close(first: Symbols, second: Symbols) -> bool:
    """Answer PennyLane's tests for special values, of which symbols are taken to have none.

    The exception is a state's length, which passes for 1: the circuit normalises the state, or
    checks it, once the amplitudes are known.
    """
    if first.numbers is not None and second.numbers is not None:
        return bool(np.allclose(first.numbers, second.numbers))
    if not _is_asked_by_pennylane():
        return bool(first - second)
    if first.is_length:
        # A transform may replace the operation, and with it the sign that the length matters.
        if not _caller(_CARRIERS).f_locals.get("normalize", True):
            DIALECT.get(Dialect(False)).unit_lengths.append(unpack(first.real_part)[1])
        return second.numbers is not None and bool((second.numbers == 1).all())
    return repr(first) == repr(second)


def _is_asked_by_pennylane() -> bool:
    """Whether PennyLane's own code makes this call. The same call in the user's code is a branch."""
    return _module_of(_caller(_CARRIERS)).startswith("pennylane.")


def _is_counted_by_numpy() -> bool:
    """Whether this call is a step of np.sum or its like on an object array of single symbols."""
    return _module_of(_caller(("wideqnn.", "numpy.lib.mixins."))).startswith("numpy._core.")


def _caller(skipped: tuple[str, ...]) -> FrameType:
    """The innermost frame whose module begins with none of these names."""
    frame: Any = inspect.currentframe()
    while frame.f_back and _module_of(frame).startswith(skipped):
        frame = frame.f_back
    return cast(FrameType, frame)


def _module_of(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__', '')}."


def _fixed(index: Any) -> Any:
    if isinstance(index, tuple):
        return tuple(map(_fixed, index))
    if isinstance(index, Symbols):
        raise NoValueError("An index cannot depend on an input or weight. Use np.where instead.")
    return _without_tensors(index)


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function to the items of nested arguments."""
    if isinstance(value, dict):
        return {key: mapped(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [mapped(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return function(value)


_as_object_arrays = partial(
    mapped, lambda value: np.asarray(value) if isinstance(value, Symbols) else value
)
_without_tensors = partial(
    mapped,
    lambda value: value.numpy(force=True) if hasattr(type(value), "detach") else value,
)
