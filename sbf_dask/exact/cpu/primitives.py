"""How the CPU kernels are compiled, and the few machine operations that they share."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

kernel = njit(nogil=True, cache=True, error_model="numpy")
# Without Numba's runtime a function cannot allocate, and passes arrays with no reference counting.
routine = njit(nogil=True, cache=True, error_model="numpy", _nrt=False)
inlined = njit(nogil=True, cache=True, error_model="numpy", _nrt=False, forceinline=True)

u64 = np.uint64


@intrinsic
def atomic_add(typing_context: Any, array: Any, index: Any, amount: Any) -> Any:
    """Add to `array[index]`, a uint64, and return what it held."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = cgutils.create_struct_proxy(array)(context, builder, value=arguments[0]).data
        return builder.atomic_rmw(
            "add", builder.gep(data, [arguments[1]]), arguments[2], "monotonic"
        )

    return types.uint64(array, types.int64, types.uint64), generate


@intrinsic
def bit_count(typing_context: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.uint64), generate


@intrinsic
def bit_length(typing_context: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.sub(ir.IntType(64)(64), builder.ctlz(arguments[0], cgutils.false_bit))

    return types.int64(types.uint64), generate


@intrinsic
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]` into the cache. Any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = cgutils.create_struct_proxy(array)(context, builder, value=arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        for_reading, keep, as_data = map(cgutils.int32_t, (0, 3, 1))
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, for_reading, keep, as_data])
        return context.get_dummy_value()

    return types.none(array, types.int64), generate


@inlined
def bits_from(text: np.ndarray, bit: np.uint64) -> np.uint64:
    word, shift = bit >> u64(6), bit & u64(63)
    return (text[word] << shift) | (text[word + u64(1)] >> u64(1) >> (u64(63) - shift))


@inlined
def window(text: np.ndarray, bits: int, position: int) -> np.uint64:
    """The 64 bits of packed text that start at a symbol."""
    return bits_from(text, u64(position * bits))
