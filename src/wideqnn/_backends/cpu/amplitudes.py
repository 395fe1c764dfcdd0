"""Vectors of complex numbers, for the dense engine: the real parts, then their imaginary parts.

Arrays are of float64 or float32, and an index counts whole vectors.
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
    """A vector holds two to this power complex numbers."""
    return (LANES * 4 // np.dtype(dtype).itemsize).bit_length() - 1


@intrinsic
def lane_bits(_: Any, array: Any) -> Any:
    """`lane_bits_of` for compiled code, where it is a constant."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_constant(types.int64, lane_bits_of(np.dtype(array.dtype.name).type))

    return types.int64(array), generate


def _parts_at(context: Any, builder: Any, signature: Any, arguments: Any, lanes: int) -> Any:
    """A pointer to the parts, of this many lanes each, of the vector that the arguments name."""
    vector = VectorType(signature.args[0].dtype)
    offset = builder.mul(arguments[1], arguments[1].type(vector.lanes))
    kind = ir.VectorType(vector.in_llvm.element, lanes)
    return address_of(context, builder, signature.args[0], arguments[0], offset, kind)


@intrinsic
def read(_: Any, array: Any, index: Any) -> Any:
    vector = VectorType(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _parts_at(context, builder, signature, arguments, vector.lanes)
        return builder.load(address, align=4)

    return vector(array, types.int64), generate


@intrinsic
def write(_: Any, array: Any, index: Any, value: Any) -> Any:
    vector = VectorType(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _parts_at(context, builder, signature, arguments, vector.lanes)
        builder.store(arguments[2], address, align=4)

    return types.void(array, types.int64, vector), generate


@intrinsic
def filled(_: Any, like: Any, value: Any) -> Any:
    """A vector for the array `like`, with this value in every lane."""
    vector = VectorType(like.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return broadcast(builder, arguments[1], vector.lanes)

    return vector(like, like.dtype), generate


@intrinsic
def twice(_: Any, like: Any, array: Any, offset: Any) -> Any:
    """A vector for the array `like`, whose halves both hold the numbers from `array[offset]` on."""
    vector = VectorType(like.dtype)
    half = vector.lanes // 2

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.VectorType(context.get_value_type(array.dtype), half)
        address = address_of(context, builder, array, arguments[1], arguments[2], kind)
        numbers = builder.load(address, align=4)
        if array.dtype != like.dtype:
            numbers = builder.fptrunc(numbers, ir.VectorType(vector.in_llvm.element, half))
        return shuffle(builder, numbers, [*range(half)] * 2)

    return vector(like, array, types.int64), generate


@intrinsic
def times_i(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        real, imaginary = _cut(builder, arguments[0], vector.lanes // 2)
        return _join(builder, [builder.fneg(imaginary), real])

    return vector(vector), generate


def _cut(builder: Any, vector: Any, size: int) -> list[Any]:
    """The vector in parts of this many lanes."""
    starts = range(0, vector.type.count, size)
    return [shuffle(builder, vector, [*range(start, start + size)]) for start in starts]


def _join(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        size = 2 * parts[0].type.count
        lanes = ir.Constant(ir.VectorType(INDEX, size), [*range(size)])
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [builder.shuffle_vector(low, high, lanes) for low, high in pairs]
    return parts[0]


def _flip_register(builder: Any, part: Any, mask: Any) -> Any:
    """Lane l takes lane l XOR mask, for the bits of the mask that number a register's lanes."""
    size = part.type.count
    mask = builder.and_(builder.trunc(mask, INDEX), INDEX(size - 1))
    if REGISTER_LANES not in _PERMUTATIONS:
        for bit in (1, 2)[: size // 2]:
            is_set = builder.icmp_unsigned("!=", builder.and_(mask, INDEX(bit)), INDEX(0))
            flipped = shuffle(builder, part, [lane ^ bit for lane in range(size)])
            part = builder.select(is_set, flipped, part)
        return part
    count = 2 * REGISTER_LANES  # A double goes as two floats.
    floats = ir.VectorType(ir.FloatType(), count)
    indices = ir.VectorType(INDEX, count)
    masks = broadcast(builder, builder.mul(mask, INDEX(count // size)), count)
    sources = builder.xor(masks, ir.Constant(indices, [*range(count)]))
    signature = ir.FunctionType(floats, [floats, indices])
    name = _PERMUTATIONS[REGISTER_LANES]
    permute = cgutils.get_or_insert_function(builder.module, signature, name)
    permuted = builder.call(permute, [builder.bitcast(part, floats), sources])
    return builder.bitcast(permuted, part.type)


def _flipped_addresses(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """A vector's registers in memory, exchanged as the mask's higher bits say."""
    registers = LANES // REGISTER_LANES
    size = VectorType(signature.args[0].dtype).lanes // registers
    first = _parts_at(context, builder, signature, arguments, size)
    high = builder.lshr(arguments[2], arguments[2].type(size.bit_length() - 1))
    return [builder.gep(first, [builder.xor(high, high.type(part))]) for part in range(registers)]


@intrinsic
def read_flipped(_: Any, array: Any, index: Any, mask: Any) -> Any:
    """A vector whose lane l is the stored one's lane l XOR mask."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        addresses = _flipped_addresses(context, builder, signature, arguments)
        parts = [builder.load(address, align=4) for address in addresses]
        return _join(builder, [_flip_register(builder, part, arguments[2]) for part in parts])

    return VectorType(array.dtype)(array, types.int64, types.int64), generate


@intrinsic
def write_flipped(_: Any, array: Any, index: Any, mask: Any, value: Any) -> Any:
    """The inverse of `read_flipped`."""
    vector = VectorType(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        addresses = _flipped_addresses(context, builder, signature, arguments)
        parts = _cut(builder, arguments[3], vector.lanes // len(addresses))
        for part, address in zip(parts, addresses, strict=True):
            builder.store(_flip_register(builder, part, arguments[2]), address, align=4)

    return types.void(array, types.int64, types.int64, vector), generate
