"""Half vectors of float64 or float32, for the dense engine. Each is one of the processor's registers.

A register takes its type from an array. Offsets count numbers, and nothing is bounds-checked.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from wideqnn._backends.cpu.vector import (
    INDEX,
    LANES,
    REGISTER_LANES,
    VectorType,
    address_of,
    broadcast,
    shuffle,
)

# The instructions that permute a register's floats by a variable, for each width of register.
_PERMUTATIONS = {4: "llvm.x86.avx2.permps", 8: "llvm.x86.avx512.permvar.sf.512"}


def lane_bits_of(dtype: type[np.floating]) -> int:
    """A register holds two to this power numbers."""
    return (LANES * 4 // np.dtype(dtype).itemsize).bit_length() - 1


def _register_for(array: Any) -> VectorType:
    return VectorType(array.dtype, 1 << lane_bits_of(np.dtype(array.dtype.name).type))


@intrinsic
def lane_bits(_: Any, array: Any) -> Any:
    """`lane_bits_of` for compiled code, where it is a constant."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_constant(types.int64, _register_for(array).lanes.bit_length() - 1)

    return types.int64(array), generate


@intrinsic
def read(_: Any, array: Any, offset: Any) -> Any:
    register = _register_for(array)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = address_of(context, builder, array, arguments[0], arguments[1], register.in_llvm)
        return builder.load(address, align=4)

    return register(array, types.int64), generate


@intrinsic
def read_for(_: Any, like: Any, doubles: Any, offset: Any) -> Any:
    """As `read`, from an array of doubles into a register for the array `like`."""
    register = _register_for(like)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.VectorType(ir.DoubleType(), register.lanes)
        address = address_of(context, builder, doubles, arguments[1], arguments[2], kind)
        return builder.fptrunc(builder.load(address, align=8), register.in_llvm)

    return register(like, doubles, types.int64), generate


@intrinsic
def write(_: Any, array: Any, offset: Any, value: Any) -> Any:
    register = _register_for(array)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = address_of(context, builder, array, arguments[0], arguments[1], register.in_llvm)
        builder.store(arguments[2], address, align=4)

    return types.void(array, types.int64, register), generate


@intrinsic
def filled(_: Any, like: Any, value: Any) -> Any:
    """A register for the array `like`, with this value in every lane."""
    register = _register_for(like)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return broadcast(builder, arguments[1], register.lanes)

    return register(like, like.dtype), generate


def _is_near_zero(builder: Any, value: Any, bounds: Any) -> Any:
    is_below = builder.fcmp_ordered("<", value, bounds)
    return builder.and_(is_below, builder.fcmp_ordered("<", builder.fneg(value), bounds))


@intrinsic
def any_near_zero(_: Any, register: Any, bound: Any) -> Any:
    """Whether any lane's size is below the bound."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bounds = broadcast(builder, arguments[1], register.lanes)
        flags = _is_near_zero(builder, arguments[0], bounds)
        bits = builder.bitcast(flags, ir.IntType(register.lanes))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(register, register.number), generate


@intrinsic
def away_from_zero(_: Any, register: Any, bound: Any) -> Any:
    """The register, with the bound in place of every lane whose size is below it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bounds = broadcast(builder, arguments[1], register.lanes)
        return builder.select(_is_near_zero(builder, arguments[0], bounds), bounds, arguments[0])

    return register(register, register.number), generate


@intrinsic
def flipped(_: Any, register: Any, mask: Any) -> Any:
    """Lane l takes lane l XOR mask."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flip = _flip_by_permuting if REGISTER_LANES in _PERMUTATIONS else _flip_bit_by_bit
        return flip(builder, arguments[0], builder.trunc(arguments[1], INDEX))

    return register(register, types.int64), generate


def _flip_bit_by_bit(builder: Any, value: Any, mask: Any) -> Any:
    lanes = value.type.count
    for bit in (1 << power for power in range(lanes.bit_length() - 1)):
        is_set = builder.icmp_unsigned("!=", builder.and_(mask, INDEX(bit)), INDEX(0))
        exchanged = shuffle(builder, value, [lane ^ bit for lane in range(lanes)])
        value = builder.select(is_set, exchanged, value)
    return value


def _flip_by_permuting(builder: Any, value: Any, mask: Any) -> Any:
    count = 2 * REGISTER_LANES  # A double goes as two floats.
    floats = ir.VectorType(ir.FloatType(), count)
    indices = ir.VectorType(INDEX, count)
    masks = broadcast(builder, builder.mul(mask, INDEX(count // value.type.count)), count)
    sources = builder.xor(masks, ir.Constant(indices, [*range(count)]))
    signature = ir.FunctionType(floats, [floats, indices])
    name = _PERMUTATIONS[REGISTER_LANES]
    permute = cgutils.get_or_insert_function(builder.module, signature, name)
    permuted = builder.call(permute, [builder.bitcast(value, floats), sources])
    return builder.bitcast(permuted, value.type)
