"""Texts packed at a few bits a symbol, so that comparing words compares suffixes."""

from dataclasses import dataclass

import numpy as np

from sbf_dask.backends.base import Array
from sbf_dask.backends.interface import Backend

PADDING_WORDS = 2  # a 64-bit window may start at the very end of the text


@dataclass(frozen=True)
class PackedText:
    """`length` symbols of `bits` bits each, earliest in the highest bits, followed by zeros.

    No symbol is 0, so a suffix sorts before every longer suffix that it begins.
    """

    words: Array
    length: int
    bits: int

    def on(self, device: Backend) -> "PackedText":
        return PackedText(device.upload(self.words), self.length, self.bits)


def word_count(length: int, bits: int) -> int:
    """The words that hold `length` symbols, without padding."""
    return -(-length * bits // 64)


def position_dtype(length: int) -> np.dtype:
    """The narrower of the two types that holds every position of a text."""
    return np.dtype(np.uint32 if length <= 1 << 32 else np.uint64)


def pack_into(device: Backend, words: Array, letters: Array, codes: Array, bits: int) -> None:
    """Pack `codes[letter]` for each byte of `letters`. All arrays are on the device."""
    count = word_count(len(letters), bits)
    device.launch("sort.pack_symbols", count, letters, len(letters), codes, bits, words)


def byte_codes(device: Backend, letters: np.ndarray, slab_bytes: int) -> np.ndarray:
    """Number the byte values that occur in `letters` from 1, in their own order."""
    present = device.xp.zeros(256, np.uint8)
    for start in range(0, len(letters), slab_bytes):
        slab = device.upload(letters[start : start + slab_bytes])
        device.launch("sort.note_letters", len(slab), slab, present)
    return np.cumsum(device.download(present), dtype=np.uint16)


def pack_in_slabs(
    device: Backend, letters: np.ndarray, codes: np.ndarray, bits: int, slab_bytes: int
) -> PackedText:
    """Pack a host array of any size. `slab_bytes` is a multiple of 64, so slabs end on words."""
    words = device.xp.zeros(word_count(len(letters), bits) + PADDING_WORDS, np.uint64)
    device_codes = device.upload(codes)
    for start in range(0, len(letters), slab_bytes):
        slab = device.upload(letters[start : start + slab_bytes])
        pack_into(device, words[word_count(start, bits) :], slab, device_codes, bits)
    return PackedText(words, len(letters), bits)
