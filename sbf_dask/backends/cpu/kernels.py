"""`Kernels` on the CPU: the Numba loops, spread over the cores."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from sbf_dask.backends.base import (
    COUNTS,
    SKETCH_INDEX_BITS,
    TILE,
    UNCUT,
    CallRule,
    Cut,
    Routes,
    RunFormat,
    ShardRange,
    Symbols,
    narrowest_dtype,
    plane_count,
    plane_words,
    tally_dtype,
)
from sbf_dask.backends.cpu import loops, tally
from sbf_dask.backends.cpu.scheme import Scheme
from sbf_dask.config import Config
from sbf_dask.reads.chunk import Records
from sbf_dask.reads.parser import frozen
from sbf_dask.system.threads import parallel_map

_SLICE = 1024 * TILE  # whole tiles, so that no two threads write one word of a plane
_PIECE = 1 << 14  # positions of a long record that are tallied at a time
_NO_PLANE = np.empty(0, np.uint32)

T = TypeVar("T")


def _spread(loop: Callable[..., T], count: int, *arguments: object, step: int = _SLICE) -> list[T]:
    starts = range(0, count, step)
    return parallel_map(lambda start: loop(start, min(start + step, count), *arguments), starts)


def _text(symbols: Symbols) -> loops.Text:
    letters = np.empty(0, np.uint8) if symbols.is_packed else symbols.data
    packed = symbols.data if symbols.is_packed else np.empty(0, np.uint64)
    return frozen(letters), frozen(packed), symbols.count


def _range(shards: ShardRange) -> loops.Range:
    return shards.words, shards.total, shards.first


def _pieces(records: Records, cut: Cut) -> np.ndarray:
    """Rows of record, start and stop. Long records are cut, so that threads can share them."""
    pieces = np.stack([np.arange(len(records)), records.starts[:-1], records.starts[1:]])
    pieces[1, 0] += cut.lead
    pieces[2, -1] = max(pieces[2, -1] - cut.trail, pieces[1, -1])
    if records.longest < _PIECE:
        return pieces
    counts = (pieces[2] - pieces[1]) // _PIECE + 1
    pieces = np.repeat(pieces, counts, axis=1)
    pieces[1] += _PIECE * (np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts))
    pieces[2] = np.minimum(pieces[2], pieces[1] + _PIECE)
    return pieces


class CpuKernels:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._scheme = Scheme.of(config)
        self._format = RunFormat.of(config)

    def _over(self, loop: Callable[..., T], symbols: Symbols, *arguments: object) -> list[T]:
        return _spread(loop, symbols.count, self._scheme, _text(symbols), *arguments)

    def insert(
        self, shards: ShardRange, symbols: Symbols, skipped: np.ndarray | None
    ) -> np.ndarray:
        skipped = _NO_PLANE if skipped is None else skipped
        return np.array(sum(self._over(loops.insert, symbols, _range(shards), skipped)))

    def probe(self, shards: ShardRange, symbols: Symbols) -> np.ndarray:
        planes = np.empty((plane_count(self._config), plane_words(symbols.count)), np.uint32)
        self._over(loops.probe, symbols, _range(shards), planes.view(np.uint64))
        return planes

    def tally(
        self, planes: np.ndarray, records: Records, shards: int, cut: Cut = UNCUT
    ) -> np.ndarray:
        table = np.empty((len(COUNTS), len(records)), tally_dtype(self._config, records.longest))
        if not len(records):
            return table
        scales, words = tally.Scales.of(self._config, shards), planes.view(np.uint64)
        novel = np.empty(words.shape[1], np.uint64)
        _spread(tally.find_novel, novel.size, words, scales.symbol_bits, novel, step=_SLICE // 16)
        pieces, lengths = _pieces(records, cut), frozen(records.lengths)
        count, sums = pieces.shape[1], np.empty((len(COUNTS), pieces.shape[1]), np.uint32)
        parts = np.empty(0, np.uint64) if cut.parts is None else cut.parts.reshape(-1)
        arguments = (scales, words, novel, pieces, frozen(records.starts), lengths, parts, sums)
        _spread(tally.sum_pieces, count, *arguments, step=4 * _SLICE * count // records.symbols + 1)
        tally.join_pieces(scales, sums, pieces[0], lengths, table)
        return table

    def call(self, counts: np.ndarray, call: CallRule) -> np.ndarray:
        return call.matched(counts).view(np.uint8)

    def route(
        self,
        symbols: Symbols,
        skipped: np.ndarray | None,
        bounds: np.ndarray,
        own: int,
        allocate: Callable[[int], np.ndarray],
    ) -> Routes:
        skipped = _NO_PLANE if skipped is None else skipped
        parts = self._over(loops.pack_runs, symbols, skipped, bounds, own, self._format.words)
        rows = np.concatenate([np.empty((0, 2 + self._format.words), np.uint32), *parts])
        owners = rows[:, 0].astype(narrowest_dtype(len(bounds)))  # narrow keys sort by radix
        rows = rows.take(np.argsort(owners, kind="stable"), axis=0)
        runs = allocate(len(rows))
        runs[:] = rows[:, 2:]
        sizes = np.bincount(owners, minlength=len(bounds) - 1)
        return Routes(runs, rows[:, 1].copy(), np.concatenate([[0], np.cumsum(sizes)]))

    def serve(self, shards: ShardRange, runs: np.ndarray, replies: np.ndarray | None) -> int:
        replies = np.empty(0, self._format.reply_dtype) if replies is None else replies
        aligned = frozen(np.require(runs, None, ["C", "A"]))
        arguments = (self._scheme, aligned, _range(shards), replies)
        return sum(_spread(loops.serve, len(runs), *arguments, step=_SLICE // 8))

    def apply_replies(self, planes: np.ndarray, positions: np.ndarray, replies: np.ndarray) -> None:
        loops.apply_replies(planes, positions, replies)

    def sketch(self, symbols: Symbols, skipped: np.ndarray | None = None) -> np.ndarray:
        skipped = _NO_PLANE if skipped is None else skipped
        empty = np.zeros(1 << SKETCH_INDEX_BITS, np.uint32)
        return np.max([empty, *self._over(loops.sketch, symbols, skipped)], axis=0)

    def list_kmers(self, symbols: Symbols) -> np.ndarray:
        """Every valid window's k-mer, as `mask` compares them."""
        return np.concatenate([np.empty(0, np.uint64), *self._over(loops.list_kmers, symbols)])

    def list_shards(self, symbols: Symbols, total: int) -> np.ndarray:
        """For each packed word, the shard of the k-mer that begins it, in a filter of `total`."""
        listed = self._over(loops.list_shards, symbols, total)
        return np.concatenate([np.empty(0, np.uint64), *listed]).astype(np.int64)

    def mask(self, symbols: Symbols, excluded: np.ndarray, low_complexity: bool) -> np.ndarray:
        skipped = np.zeros(plane_words(symbols.count), np.uint32)
        self._over(loops.mask, symbols, frozen(excluded), low_complexity, skipped)
        return skipped

    def pack(self, letters: np.ndarray) -> tuple[np.ndarray, int]:
        alphabet = self._config.alphabet
        count = len(letters) // alphabet.symbol_width
        words = np.zeros(-(-count // alphabet.symbols_per_word), np.uint64)
        return words, loops.pack(self._scheme, frozen(letters), words)
