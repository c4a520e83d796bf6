"""An index loaded on one device, and the look-up of batches of reads in it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sbf_dask.backends.base import Array
from sbf_dask.errors import ResourceError, size_text
from sbf_dask.exact import dna
from sbf_dask.exact.device import CpuDevice, Device
from sbf_dask.exact.placement import Field, SearchOptions
from sbf_dask.exact.text import PADDING_WORDS, PackedText, pack_into, word_count
from sbf_dask.threads import parallel_map

MAX_PREFIX_LENGTH = 13  # a table of 512 MiB

# A batch takes 25 bytes a base for its ranges, and the arena takes as much again. On the CPU they
# should stay in cache; a GPU needs enough reads to fill it.
BATCH_BASES = {"cpu": 1 << 16, "gpu": 1 << 23}
ARENA_WORDS_PER_BASE = 3


@dataclass(frozen=True)
class Reads:
    """Sequences on the device. Each is followed by a byte that is no base."""

    letters: Array
    starts: np.ndarray  # on the host, with one more for the end
    passed: Array | None = None  # for each letter, whether a filter passed the k-mer there

    def batches(self, bases: int) -> Iterator["Reads"]:
        """Whole reads, about `bases` letters at a time."""
        marks = np.searchsorted(self.starts, np.arange(0, self.starts[-1], bases))
        cuts = np.unique([*marks, len(self.starts) - 1]).tolist()
        for first, last in pairwise(cuts):
            span = slice(int(self.starts[first]), int(self.starts[last]))
            passed = None if self.passed is None else self.passed[span]
            yield Reads(self.letters[span], self.starts[first : last + 1] - span.start, passed)


class Searcher:
    """`segments` lists where each run of bases starts in `text`, and then the text's length."""

    def __init__(
        self,
        device: Device,
        text: PackedText,
        suffixes: np.ndarray,
        segments: np.ndarray,
        options: SearchOptions,
        *,
        prefix_length: int | None = None,
    ) -> None:
        self.options = options
        self.batch_bases = BATCH_BASES[device.name]
        self.arena_words = max(ARENA_WORDS_PER_BASE * self.batch_bases, options.claim_words)
        if prefix_length is None:
            prefix_length = min(len(suffixes).bit_length() // 2, MAX_PREFIX_LENGTH, options.k)

        self.text = text.on(device)
        stored = (self.text.words, device.upload(suffixes.view(np.uint32)), suffixes.itemsize == 8)
        prefixes = device.upload(np.array([0, len(suffixes)], np.int64))
        for length in range(prefix_length):
            refined = device.xp.empty(4 ** (length + 1) + 1, np.int64)
            device.launch(
                "search.refine_prefixes", len(refined), *stored, prefixes, length, refined
            )
            prefixes = refined
        self._index = (*stored, prefixes, prefix_length)
        self._segments = (device.upload(segments), len(segments) - 1)
        self._codes = device.upload(dna.CODES), device.upload(dna.COMPLEMENT_CODES)
        # From here on, CPU threads share out whole batches instead of single kernels.
        self._device = CpuDevice(threads=1) if device.name == "cpu" else device

    def place(self, reads: Reads) -> np.ndarray:
        """A row for each `Field` and a column for each read."""
        return self._in_batches(self._place, reads, len(Field))

    def find(self, reads: Reads) -> np.ndarray:
        """The first row and the size of each whole read's range; a column for each strand of each."""
        return self._in_batches(self._find, reads, 2)

    def spell(self, start: int, stop: int) -> Array:
        """Part of the text as letters on the device, with N for a separator."""
        letters = self._device.xp.empty(stop - start, np.uint8)
        self._device.launch("search.spell_text", len(letters), self.text.words, start, letters)
        return letters

    def _in_batches(
        self, search: Callable[[Reads], np.ndarray], reads: Reads, rows: int
    ) -> np.ndarray:
        spread = parallel_map if self._device.name == "cpu" else map
        found = spread(search, reads.batches(self.batch_bases))
        return np.concatenate([np.empty((rows, 0), np.int64), *found], axis=1)

    def _place(self, reads: Reads) -> np.ndarray:
        device, xp, options = self._device, self._device.xp, self.options
        strands, passed, extents = self._prepare(reads)
        positions = strands[1] + 1
        ranges = xp.empty(positions, np.int64), xp.zeros(positions, np.uint32)
        kmers = max(positions - options.k + 1, 0)
        device.launch("search.find_kmers", kmers, *self._index, *strands, *passed, *ranges)

        count = len(reads.starts) - 1
        results = xp.zeros((len(Field), count), np.int64)
        arena = xp.empty(min(self.arena_words, count * options.claim_words), np.int64)
        arguments = (*self._index, *self._segments, *strands, *extents, *ranges)
        arguments += (options.max_hits, options.max_rows, arena, len(arena))
        done = 0
        while done < count:
            # Reads that find the arena full stay unfinished, and go again once it is emptied.
            used = xp.zeros(1, np.uint64)
            device.launch("place.place_reads", count, *arguments, used, count, results)
            before, done = done, int(results[Field.DONE.value].sum())
            if done == before:
                raise ResourceError(
                    f"a read's seed hits do not fit an empty arena of {size_text(arena.nbytes)}"
                )
        return device.download(results)

    def _find(self, reads: Reads) -> np.ndarray:
        strands, passed, extents = self._prepare(reads)
        items = 2 * (len(reads.starts) - 1)
        ranges = self._device.xp.empty((2, items), np.int64)
        arguments = (*self._index, *strands, *passed, *extents, ranges[0], ranges[1])
        self._device.launch("search.find_queries", items, *arguments)
        return self._device.download(ranges)

    def _prepare(self, reads: Reads) -> tuple[tuple, tuple, tuple]:
        """Kernel arguments: both strands packed; the filter's flags; each read's start and length."""
        device, xp = self._device, self._device.xp
        size = len(reads.letters)
        second = -(-size // 64) * 64  # the reverse strand starts on a word
        strands = xp.zeros(word_count(second + size, dna.SYMBOL_BITS) + PADDING_WORDS, np.uint64)
        pack_into(device, strands, reads.letters, self._codes[0], dna.SYMBOL_BITS)
        reverse = strands[word_count(second, dna.SYMBOL_BITS) :]
        pack_into(device, reverse, reads.letters[::-1].copy(), self._codes[1], dna.SYMBOL_BITS)

        passed = xp.zeros(0 if reads.passed is None else second, np.uint8)
        if reads.passed is not None:
            passed[: len(reads.passed)] = reads.passed
        extents = device.upload(reads.starts[:-1]), device.upload(np.diff(reads.starts) - 1)
        return (strands, second + size - 1, self.options.k), (passed, len(passed) > 0), extents
