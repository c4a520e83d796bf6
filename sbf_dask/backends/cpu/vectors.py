"""Vector steps between arrays and words of bits, which the compiler does not find by itself.

They are plain LLVM vectors, so they compile for any processor, in as many registers as it needs.
"""

from typing import Any

from llvmlite import ir
from numba import types

from sbf_dask.backends.cpu.intrinsics import element, intrinsic

DIGEST_LANES = 16

_WORD = ir.IntType(64)


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any, vector: Any) -> Any:
    return builder.bitcast(element(context, builder, kind, array, index), vector.as_pointer())


def _load(context: Any, builder: Any, kind: Any, array: Any, index: Any, lanes: int) -> Any:
    vector = ir.VectorType(context.get_data_type(kind.dtype), lanes)
    return builder.load(_address(context, builder, kind, array, index, vector), align=1)


def _spread(builder: Any, value: Any, lanes: int) -> Any:
    vector = ir.VectorType(value.type, lanes)
    first = builder.insert_element(vector(None), value, _WORD(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes)(None))


def _mask(builder: Any, flags: Any) -> Any:
    bits = builder.bitcast(flags, ir.IntType(flags.type.count))
    return builder.zext(bits, _WORD)


@intrinsic
def bytes_with(_: Any, array: Any, index: Any, bits: Any) -> Any:
    """Bit i: the byte `array[index + i]` has one of `bits` set, for 64 bytes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = _load(context, builder, signature.args[0], arguments[0], arguments[1], 64)
        chosen = builder.and_(values, _spread(builder, arguments[2], 64))
        return _mask(builder, builder.icmp_unsigned("!=", chosen, values.type(None)))

    return types.uint64(array, types.int64, types.uint8), generate


def _slider(own_shift: str, next_shift: str) -> Any:
    @intrinsic
    def slide(_: Any, array: Any, index: Any, own: Any, following: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            vector = ir.VectorType(_WORD, 32)
            first, second = (_spread(builder, word, 32) for word in arguments[2:])
            # In two steps, as a shift by all 64 bits is undefined.
            second = getattr(builder, next_shift)(second, vector([1] * 32))
            second = getattr(builder, next_shift)(second, vector(list(range(63, 0, -2))))
            first = getattr(builder, own_shift)(first, vector(list(range(0, 64, 2))))
            address = _address(
                context, builder, signature.args[0], arguments[0], arguments[1], vector
            )
            builder.store(builder.or_(first, second), address, align=1)

        return types.void(array, types.int64, types.uint64, types.uint64), generate

    return slide


# `slide(array, index, own, following)` stores 32 words from `index`: `own`, and then `own` moved
# by one base more each time, with the bases of `following` coming in behind.
slide_down, slide_up = _slider("lshr", "shl"), _slider("shl", "lshr")


@intrinsic
def changes(_: Any, array: Any, index: Any) -> Any:
    """Bit i: `array[index + i]` differs from the next item, for 64 items."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind, (items, at) = signature.args[0], arguments
        own = _load(context, builder, kind, items, at, 64)
        following = _load(context, builder, kind, items, builder.add(at, _WORD(1)), 64)
        return _mask(builder, builder.icmp_unsigned("!=", own, following))

    return types.uint64(array, types.int64), generate


@intrinsic
def digests_missed(_: Any, words: Any, at: Any, digests: Any, index: Any) -> Any:
    """Bit i: the shard at `words[at]` lacks a bit of `digests[index + i]`, for `DIGEST_LANES`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        shard = _load(context, builder, signature.args[0], arguments[0], arguments[1], 4)
        places = _load(
            context, builder, signature.args[2], arguments[2], arguments[3], DIGEST_LANES
        )

        def each(value: Any) -> Any:
            return _spread(builder, value, DIGEST_LANES)

        held = each(_WORD(1))
        for word in range(4):
            place = builder.and_(builder.lshr(places, each(_WORD(8 * word))), each(_WORD(63)))
            bits = each(builder.extract_element(shard, _WORD(word)))
            held = builder.and_(held, builder.lshr(bits, place))
        return _mask(builder, builder.icmp_unsigned("==", held, held.type(None)))

    return types.uint64(words, types.int64, digests, types.int64), generate
