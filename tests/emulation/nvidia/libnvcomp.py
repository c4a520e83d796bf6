"""A stand-in for the three calls of nvCOMP that sbf-dask makes, with zlib behind them."""

import ctypes
import zlib

import numpy as np


def _items(pointer, count, kind=ctypes.c_uint64):
    return np.ctypeslib.as_array((kind * count).from_address(pointer.value))


def _scratch(count, most):
    """As release 6.0 answers for algorithm 2."""
    return count.value * (327_696 + 5 * most.value)


class _Library:
    def nvcompBatchedDeflateCompressGetTempSize(self, count, most, options, answer, total, stream):
        answer._obj.value = _scratch(count, most)
        return 0

    def nvcompBatchedDeflateCompressGetMaxOutputChunkSize(self, most, options, answer):
        answer._obj.value = most.value * 9 // 4 + 1
        return 0

    def nvcompBatchedDeflateCompressAsync(
        self, sources, sizes, most, count, scratch, room, targets, results, options, statuses, _
    ):
        assert ctypes.sizeof(options) == 64 and room.value >= _scratch(count, most)
        plan = zip(
            *(_items(each, count.value).tolist() for each in (sources, sizes, targets)), strict=True
        )
        for index, (source, size, target) in enumerate(plan):
            assert size <= most.value and target % 8 == 0
            # Fixed codes, so that random bytes can grow, as they do with nvCOMP.
            packer = zlib.compressobj(1, wbits=-15, strategy=zlib.Z_FIXED)
            packed = packer.compress(ctypes.string_at(source, size)) + packer.flush()
            ctypes.memmove(target, packed, len(packed))
            _items(results, count.value)[index] = len(packed)
        _items(statuses, count.value, ctypes.c_int32)[:] = 0
        return 0


load_library = _Library
