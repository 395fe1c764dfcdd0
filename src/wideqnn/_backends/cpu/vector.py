"""A vector of LANES doubles for Numba, on LLVM's portable vector type.

LLVM maps it to whatever the processor has: two AVX-512 registers, four AVX2 ones, and so on.
Offsets count doubles, and nothing is bounds-checked.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_HALF = ir.VectorType(ir.DoubleType(), LANES // 2)
_INDEX = ir.IntType(32)


class VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="wideqnn.Vector")


_VECTOR = VectorType()


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: Any) -> None:
        super().__init__(manager, vector_type, _DOUBLES)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    offset = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [offset]), _DOUBLES.as_pointer())


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(
        vector, vector, ir.Constant(ir.VectorType(_INDEX, len(lanes)), lanes)
    )


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=8)

    return _VECTOR(array, offset), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)

    return types.void(array, offset, _VECTOR), generate


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """The same value in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(ir.Constant(_DOUBLES, ir.Undefined), arguments[0], _INDEX(0))
        return _shuffle(builder, first, [0] * LANES)

    return _VECTOR(types.float64), generate


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum over lanes, in a fixed order."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = arguments[0]
        width = LANES
        while width > 1:
            width //= 2
            low = list(range(width))
            high = list(range(width, 2 * width))
            value = builder.fadd(_shuffle(builder, value, low), _shuffle(builder, value, high))
        return builder.extract_element(value, _INDEX(0))

    return types.float64(_VECTOR), generate


def _define(symbol: Any, instruction: str) -> None:
    @type_callable(symbol)
    def result_type(_: Any) -> Any:
        return lambda left, right: _VECTOR if left == right == _VECTOR else None

    @lower_builtin(symbol, VectorType, VectorType)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments, flags=["contract"])


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


@intrinsic
def load_twice(_: Any, array: Any, offset: Any) -> Any:
    """Half a vector from memory, in both halves."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(
            _address(context, builder, signature, arguments), _HALF.as_pointer()
        )
        return _shuffle(builder, builder.load(address, align=8), [*range(LANES // 2)] * 2)

    return _VECTOR(array, offset), generate


@intrinsic
def times_i(_: Any, vector: Any) -> Any:
    """i times the complex numbers whose real parts are the first half of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        real, imaginary = _halves(builder, arguments[0])
        return _join(builder, builder.fneg(imaginary), real)

    return _VECTOR(_VECTOR), generate


def _halves(builder: Any, vector: Any) -> list[Any]:
    return [
        _shuffle(builder, vector, [*range(start, start + LANES // 2)]) for start in (0, LANES // 2)
    ]


def _join(builder: Any, low: Any, high: Any) -> Any:
    return builder.shuffle_vector(
        low, high, ir.Constant(ir.VectorType(_INDEX, LANES), [*range(LANES)])
    )


def _flip_half(context: Any, builder: Any, half: Any, mask: Any) -> Any:
    """Lane l takes lane l XOR mask. AVX-512 does that in one instruction."""
    size = LANES // 2
    if "+avx512f" in context.codegen().magic_tuple()[2]:
        indices = ir.VectorType(mask.type, size)
        first = builder.insert_element(ir.Constant(indices, ir.Undefined), mask, _INDEX(0))
        lanes = builder.xor(
            _shuffle(builder, first, [0] * size), ir.Constant(indices, [*range(size)])
        )
        signature = ir.FunctionType(_HALF, [_HALF, indices])
        permute = cgutils.get_or_insert_function(
            builder.module, signature, "llvm.x86.avx512.permvar.df.512"
        )
        return builder.call(permute, [half, lanes])
    for bit in (1, 2, 4):
        is_set = builder.icmp_unsigned("!=", builder.and_(mask, mask.type(bit)), mask.type(0))
        half = builder.select(
            is_set, _shuffle(builder, half, [lane ^ bit for lane in range(size)]), half
        )
    return half


def _half_addresses(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """The two halves of a vector in memory, exchanged if the mask's top bit is set."""
    halves = builder.bitcast(_address(context, builder, signature, arguments), _HALF.as_pointer())
    top = builder.lshr(arguments[2], arguments[2].type(3))
    return [builder.gep(halves, [builder.xor(top, top.type(half))]) for half in (0, 1)]


@intrinsic
def load_flipped(_: Any, array: Any, offset: Any, mask: Any) -> Any:
    """A vector whose lane l is the stored one's lane l XOR mask."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        halves = [
            builder.load(half, align=8)
            for half in _half_addresses(context, builder, signature, arguments)
        ]
        return _join(
            builder, *(_flip_half(context, builder, half, arguments[2]) for half in halves)
        )

    return _VECTOR(array, offset, types.int64), generate


@intrinsic
def store_flipped(_: Any, array: Any, offset: Any, mask: Any, vector: Any) -> Any:
    """The inverse of `load_flipped`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        addresses = _half_addresses(context, builder, signature, arguments)
        for half, address in zip(_halves(builder, arguments[3]), addresses, strict=True):
            builder.store(_flip_half(context, builder, half, arguments[2]), address, align=8)

    return types.void(array, offset, types.int64, _VECTOR), generate
