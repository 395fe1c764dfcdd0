"""The arguments of a compiled loop as a flat list of words, so that compiled code can call it.

`pack` writes nested tuples of numbers and arrays as 64-bit words, and `unpack` reads them back inside
the loop. An array that differs from call to call is written as a `Region` of one of the call's arrays.
"""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_jitable, register_model

from wideqnn._arrays import Array, Floats
from wideqnn._jit import array_at

_NO_SLOT = -1  # The array is the same in every call, and its offset is its address.
_DOUBLE = np.dtype(np.float64)


@dataclass(slots=True)
class Region:
    """Stands for an array that begins `offset` bytes into the call's array in `slot`."""

    slot: int
    shape: tuple[int, ...]
    offset: int = 0
    dtype: np.dtype = _DOUBLE

    def of(self, arrays: Sequence[Floats]) -> Array:
        """The array itself, given the call's arrays."""
        return np.ndarray(self.shape, self.dtype, arrays[self.slot], self.offset)

    def reshape(self, *shape: int) -> "Region":
        return Region(self.slot, shape, self.offset, self.dtype)

    def ravel(self) -> "Region":
        return self.reshape(math.prod(self.shape))

    def __getitem__(self, rest: slice) -> "Region":
        """A flat region from `rest.start` on."""
        offset = self.offset + rest.start * self.dtype.itemsize
        return Region(self.slot, (self.shape[0] - rest.start,), offset, self.dtype)


class Rule:
    """A Python function of numbers, as an argument. A loop is compiled once for each rule.

    Written with NumPy's ufuncs, the same function also serves for whole arrays, on any device.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = _name_of(function)
        _RULES.setdefault(self.name, function)


_RULES: dict[str, Callable[..., Any]] = {}


@cache
def _name_of(function: Any) -> str:
    """It is the key in the disk cache, so it changes whenever the function's code does."""
    if not isinstance(function, FunctionType):
        return str(getattr(function, "__name__", function))
    code = function.__code__
    checksum = zlib.crc32(repr((code.co_code, code.co_consts, code.co_names)).encode())
    enclosed = [_name_of(cell.cell_contents) for cell in function.__closure__ or ()]
    return " ".join([function.__qualname__, str(checksum), *enclosed])


def pack(value: Any, words: list[int], kept: list[Array]) -> Any:
    """Append the value's words, and the arrays that they point to. Return a key for its type."""
    if type(value) is int:
        words.append(value)
        return int
    if isinstance(value, Region):
        words += (value.slot, value.offset, *value.shape)
        return value.dtype, len(value.shape)
    if isinstance(value, tuple):
        return tuple([pack(item, words, kept) for item in value])
    if isinstance(value, np.ndarray):
        kept.append(array := np.ascontiguousarray(value))
        words += (_NO_SLOT, array.ctypes.data, *array.shape)
        return array.dtype, array.ndim
    if isinstance(value, Rule):
        return value.name
    if isinstance(value, float):
        words.append(int(np.float64(value).view(np.int64)))
        return float
    words.append(int(value))
    return bool if isinstance(value, bool) else int


class Packed(types.Opaque):
    """The type of a pointer to the words of a value that has this key."""

    def __init__(self, key: Any) -> None:
        self.contents = _type_of(key)
        super().__init__(f"Packed({self.contents})")


class _RuleType(types.Opaque):
    pass


register_model(Packed)(models.OpaqueModel)
register_model(_RuleType)(models.OpaqueModel)


def _type_of(key: Any) -> types.Type:
    if isinstance(key, str):
        return _RuleType(key)
    if not isinstance(key, tuple):
        return {int: types.int64, float: types.float64, bool: types.boolean}[key]
    if isinstance(key[0], np.dtype):
        return types.Array(from_dtype(key[0]), key[1], "C")
    return types.BaseTuple.from_types([_type_of(item) for item in key])


@intrinsic
def unpack(_: Any, packed: Any, addresses: Any) -> Any:
    """The value that was packed. `addresses` points to the address of the array in each slot."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = context.get_value_type(types.int64)
        words = builder.bitcast(arguments[0], word.as_pointer())
        slots = builder.inttoptr(arguments[1], word.as_pointer())
        count = 0

        def next_word() -> Any:
            nonlocal count
            count += 1
            return builder.load(builder.gep(words, [word(count - 1)]))

        def read_array(kind: Any) -> Any:
            slot = next_word()
            has_slot = builder.icmp_signed("!=", slot, word(_NO_SLOT))
            start = builder.load(builder.gep(slots, [builder.select(has_slot, slot, word(0))]))
            address = builder.add(builder.select(has_slot, start, word(0)), next_word())
            shape = [next_word() for _ in range(kind.ndim)]
            data = builder.inttoptr(address, context.get_data_type(kind.dtype).as_pointer())
            return array_at(context, builder, kind, data, shape)

        def read(kind: Any) -> Any:
            if isinstance(kind, types.BaseTuple):
                return context.make_tuple(builder, kind, [read(item) for item in kind])
            if isinstance(kind, types.Array):
                return read_array(kind)
            if isinstance(kind, _RuleType):
                return context.get_dummy_value()
            if kind == types.boolean:
                return cgutils.is_true(builder, next_word())
            return builder.bitcast(next_word(), context.get_value_type(kind))

        return read(packed.contents)

    return packed.contents(packed, types.int64), generate


def apply(rule: Rule, arguments: tuple[Any, ...]) -> Any:
    """Call a rule from a compiled loop."""
    return _RULES[rule.name](*arguments)


# With no fused multiply-adds, a rule rounds as it does in NumPy.
RULE_OPTIONS = {"error_model": "numpy", "fastmath": False, "forceinline": True, "_nrt": False}


@overload(apply, jit_options=RULE_OPTIONS, strict=False)
def _compiled_apply(rule: Any, arguments: Any) -> Callable[..., Any]:
    function = _RULES[rule.name]
    _make_compilable(function)
    return lambda rule, arguments: function(*arguments)


@cache
def _make_compilable(function: Any) -> None:
    if isinstance(function, FunctionType):
        register_jitable(**RULE_OPTIONS)(function)
        for cell in function.__closure__ or ():
            _make_compilable(cell.cell_contents)
