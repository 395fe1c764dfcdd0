"""A vector of LANES doubles for Numba, on LLVM's portable vector type.

A vector is two of the processor's registers with AVX2 or AVX-512, so that a loop can hold eight
vectors without spilling. Where registers are narrower, LLVM splits it further.
Offsets count numbers, and nothing is bounds-checked.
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
INDEX = ir.IntType(32)


class VectorType(types.Type):
    def __init__(self, number: types.Float, lanes: int) -> None:
        super().__init__(name=f"wideqnn.Vector({number}, {lanes})")
        self.number = number
        self.lanes = lanes
        element = ir.DoubleType() if number == types.float64 else ir.FloatType()
        self.in_llvm = ir.VectorType(element, self.lanes)


_DOUBLES = VectorType(types.float64, LANES)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        super().__init__(manager, vector_type, vector_type.in_llvm)


def address_of(
    context: Any, builder: Any, array_type: Any, array: Any, offset: Any, kind: Any
) -> Any:
    """A pointer to a value of LLVM's type `kind`, which begins `offset` numbers into the array."""
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), kind.as_pointer())


def shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(INDEX, len(lanes)), lanes)
    return builder.shuffle_vector(vector, vector, mask)


def broadcast(builder: Any, value: Any, lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined)
    return shuffle(builder, builder.insert_element(empty, value, INDEX(0)), [0] * lanes)


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = address_of(context, builder, array, arguments[0], arguments[1], _DOUBLES.in_llvm)
        return builder.load(address, align=8)

    return _DOUBLES(array, types.int64), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = address_of(context, builder, array, arguments[0], arguments[1], _DOUBLES.in_llvm)
        builder.store(arguments[2], address, align=8)

    return types.void(array, types.int64, _DOUBLES), generate


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """The same value in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return broadcast(builder, arguments[0], LANES)

    return _DOUBLES(types.float64), generate


@intrinsic
def store_transposed(_: Any, array: Any, offset: Any, stride: Any, vectors: Any) -> Any:
    """Lane l of the REGISTER_LANES vectors at the start of `vectors` goes to offset + l·stride."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, first, step, source = arguments
        kind = ir.VectorType(ir.DoubleType(), REGISTER_LANES)
        for part in range(0, LANES, REGISTER_LANES):
            square = [
                builder.load(
                    address_of(context, builder, vectors, source, INDEX(at), kind), align=8
                )
                for at in range(part, REGISTER_LANES * LANES, LANES)
            ]
            for lane, register in enumerate(_transposed(builder, square), part):
                place = builder.add(first, builder.mul(step, step.type(lane)))
                builder.store(register, address_of(context, builder, array, target, place, kind), 8)

    return types.void(array, types.int64, types.int64, vectors), generate


def _transposed(builder: Any, square: list[Any]) -> list[Any]:
    """Each round exchanges one bit of the register's number with the same bit of the lane's."""
    size = len(square)
    for bit in (1 << power for power in range(size.bit_length() - 1)):
        masks = [
            [lane & ~bit | side | size * bool(lane & bit) for lane in range(size)]
            for side in (0, bit)
        ]
        square = [
            builder.shuffle_vector(
                square[row & ~bit],
                square[row | bit],
                ir.Constant(ir.VectorType(INDEX, size), masks[bool(row & bit)]),
            )
            for row in range(size)
        ]
    return square


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum over lanes, in a fixed order."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = arguments[0]
        width = vector.lanes
        while width > 1:
            width //= 2
            low = list(range(width))
            high = list(range(width, 2 * width))
            value = builder.fadd(shuffle(builder, value, low), shuffle(builder, value, high))
        return builder.extract_element(value, INDEX(0))

    return vector.number(vector), generate


@intrinsic
def multiply_add(_: Any, first: Any, second: Any, addend: Any) -> Any:
    """first·second + addend, rounded once where the processor can, with no choice left to LLVM."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_DOUBLES.in_llvm, [_DOUBLES.in_llvm] * 3)
        name = f"llvm.fmuladd.v{LANES}f64"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)

    return _DOUBLES(_DOUBLES, _DOUBLES, _DOUBLES), generate


def _define(symbol: Any, instruction: str) -> None:
    """The right operand is a like vector, or a number for every lane."""

    @type_callable(symbol)
    def result_type(_: Any) -> Any:
        def of(left: Any, right: Any) -> Any:
            fits = right == left or isinstance(right, types.Float | types.Integer)
            return left if isinstance(left, VectorType) and fits else None

        return of

    @lower_builtin(symbol, VectorType, VectorType)
    @lower_builtin(symbol, VectorType, types.Number)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, other = signature.args
        left, right = arguments
        if other != vector:
            number = context.cast(builder, right, other, vector.number)
            right = broadcast(builder, number, vector.lanes)
        return getattr(builder, instruction)(left, right, flags=["contract"])


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


@type_callable(operator.neg)
def _negated_type(_: Any) -> Any:
    return lambda vector: vector if isinstance(vector, VectorType) else None


@lower_builtin(operator.neg, VectorType)
def _negate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.fneg(arguments[0])
