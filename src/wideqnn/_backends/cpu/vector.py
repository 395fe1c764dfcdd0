"""A vector of LANES doubles for Numba, on LLVM's portable vector type.

A vector is two of the processor's registers with AVX2 or AVX-512, so that a loop can hold eight
vectors without spilling. Where registers are narrower, LLVM splits it further.
Offsets count doubles, and nothing is bounds-checked.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from wideqnn._jit import CPU_FEATURES

REGISTER_LANES = 8 if "+avx512f" in CPU_FEATURES else 4 if "+avx2" in CPU_FEATURES else 2
LANES = max(2 * REGISTER_LANES, 8)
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


@type_callable(operator.neg)
def _negated_type(_: Any) -> Any:
    return lambda vector: _VECTOR if vector == _VECTOR else None


@lower_builtin(operator.neg, VectorType)
def _negate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.fneg(arguments[0])


@intrinsic
def multiply_add(_: Any, first: Any, second: Any, addend: Any) -> Any:
    """first·second + addend, rounded once where the processor can. No other product is fused."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_DOUBLES, [_DOUBLES] * 3)
        name = f"llvm.fmuladd.v{LANES}f64"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)

    return _VECTOR(_VECTOR, _VECTOR, _VECTOR), generate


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
        real, imaginary = _cut(builder, arguments[0], LANES // 2)
        return _join(builder, [builder.fneg(imaginary), real])

    return _VECTOR(_VECTOR), generate


def _cut(builder: Any, vector: Any, size: int) -> list[Any]:
    """The vector in parts of this many lanes."""
    return [
        _shuffle(builder, vector, [*range(start, start + size)]) for start in range(0, LANES, size)
    ]


def _join(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        size = 2 * parts[0].type.count
        lanes = ir.Constant(ir.VectorType(_INDEX, size), [*range(size)])
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [builder.shuffle_vector(low, high, lanes) for low, high in pairs]
    return parts[0]


def _flip_register(builder: Any, part: Any, mask: Any) -> Any:
    """Lane l takes lane l XOR mask, for the bits of the mask that number a register's lanes."""
    size = part.type.count
    mask = builder.and_(mask, mask.type(size - 1))
    if size == 2:
        is_set = builder.icmp_unsigned("!=", mask, mask.type(0))
        return builder.select(is_set, _shuffle(builder, part, [1, 0]), part)
    if size == 8:
        name = "llvm.x86.avx512.permvar.df.512"
        elements = part.type
    else:  # AVX2 can permute only floats by a variable, so a double goes as two
        name = "llvm.x86.avx2.permps"
        elements = ir.VectorType(ir.FloatType(), 8)
        mask = builder.shl(builder.trunc(mask, _INDEX), _INDEX(1))
    indices = ir.VectorType(mask.type, 8)
    first = builder.insert_element(ir.Constant(indices, ir.Undefined), mask, _INDEX(0))
    sources = builder.xor(_shuffle(builder, first, [0] * 8), ir.Constant(indices, [*range(8)]))
    signature = ir.FunctionType(elements, [elements, indices])
    permute = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.bitcast(
        builder.call(permute, [builder.bitcast(part, elements), sources]), part.type
    )


def _flipped_addresses(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """A vector's registers in memory, exchanged as the mask's higher bits say."""
    size = REGISTER_LANES
    pointer = ir.VectorType(ir.DoubleType(), size).as_pointer()
    first = builder.bitcast(_address(context, builder, signature, arguments), pointer)
    high = builder.lshr(arguments[2], arguments[2].type(size.bit_length() - 1))
    return [
        builder.gep(first, [builder.xor(high, high.type(part))]) for part in range(LANES // size)
    ]


@intrinsic
def load_flipped(_: Any, array: Any, offset: Any, mask: Any) -> Any:
    """A vector whose lane l is the stored one's lane l XOR mask."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        addresses = _flipped_addresses(context, builder, signature, arguments)
        parts = [builder.load(address, align=8) for address in addresses]
        return _join(builder, [_flip_register(builder, part, arguments[2]) for part in parts])

    return _VECTOR(array, offset, types.int64), generate


@intrinsic
def store_flipped(_: Any, array: Any, offset: Any, mask: Any, vector: Any) -> Any:
    """The inverse of `load_flipped`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        addresses = _flipped_addresses(context, builder, signature, arguments)
        parts = _cut(builder, arguments[3], REGISTER_LANES)
        for part, address in zip(parts, addresses, strict=True):
            builder.store(_flip_register(builder, part, arguments[2]), address, align=8)

    return types.void(array, offset, types.int64, _VECTOR), generate
