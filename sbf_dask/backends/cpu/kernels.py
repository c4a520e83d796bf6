"""`Kernels` on the CPU: the Numba loops, spread over the cores."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sbf_dask.backends.base import (
    COUNTS,
    SKETCH_INDEX_BITS,
    TILE,
    Routes,
    Rule,
    RunFormat,
    ShardRange,
    Symbols,
    narrowest_dtype,
    plane_words,
)
from sbf_dask.backends.cpu import counting, loops
from sbf_dask.backends.cpu.scheme import Scheme
from sbf_dask.config import Config
from sbf_dask.reads.chunk import Records
from sbf_dask.threads import parallel_map

_SLICE = 1024 * TILE  # whole tiles, so that no two threads write one word of a plane
_COUNTED = _SLICE // 8  # words that a thread counts at a time
_NO_PLANE = np.empty(0, np.uint32)


def _spread(loop: Callable[..., Any], count: int, *arguments: Any, step: int = _SLICE) -> list[Any]:
    starts = range(0, count, step)
    return parallel_map(lambda start: loop(start, min(start + step, count), *arguments), starts)


def _frozen(array: np.ndarray) -> np.ndarray:
    """Numba would compile a loop once for writable arrays and again for read-only ones."""
    view = array.view()
    view.flags.writeable = False
    return view


def _text(symbols: Symbols) -> loops.Text:
    letters = np.empty(0, np.uint8) if symbols.is_packed else symbols.data
    packed = symbols.data if symbols.is_packed else np.empty(0, np.uint64)
    return _frozen(letters), _frozen(packed), symbols.count


def _range(shards: ShardRange) -> loops.Range:
    return shards.words, shards.total, shards.first


class CpuKernels:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._scheme = Scheme.of(config)
        self._format = RunFormat.of(config)

    def _over(self, loop: Callable[..., Any], symbols: Symbols, *arguments: Any) -> list[Any]:
        return _spread(loop, symbols.count, self._scheme, _text(symbols), *arguments)

    def insert(self, shards: ShardRange, symbols: Symbols, skipped: np.ndarray | None) -> Any:
        skipped = _NO_PLANE if skipped is None else skipped
        return np.array(sum(self._over(loops.insert, symbols, _range(shards), skipped)))

    def probe(self, shards: ShardRange, symbols: Symbols) -> np.ndarray:
        planes = np.zeros((4, plane_words(symbols.count)), np.uint32)
        self._over(loops.probe, symbols, _range(shards), planes)
        return planes

    def tally(self, planes: np.ndarray, records: Records, lead: int = 0, trail: int = 0) -> Any:
        starts, stops = records.starts[:-1].copy(), records.starts[1:] - 1
        starts[:1] += lead
        stops[-1:] = np.maximum(stops[-1:] - trail, starts[-1:])
        measures = np.empty((len(COUNTS) - 1, planes.shape[1]), np.uint32)
        _spread(counting.measure, planes.shape[1], planes, self._config.k, measures, step=_COUNTED)
        table = np.empty((len(COUNTS), len(records)), narrowest_dtype(records.longest))
        table[0] = records.lengths
        arguments = (measures, starts, stops, table[1:])
        _spread(counting.count_between, len(records), *arguments, step=_COUNTED // 8)
        table[COUNTS.index("covered")] *= self._config.alphabet.symbol_width
        return table

    def call(self, counts: np.ndarray, call: Rule) -> np.ndarray:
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
        aligned = _frozen(np.require(runs, None, ["C", "A"]))
        arguments = (self._scheme, aligned, _range(shards), replies)
        return sum(_spread(loops.serve, len(runs), *arguments, step=_SLICE // 8))

    def apply_replies(self, planes: np.ndarray, positions: np.ndarray, replies: np.ndarray) -> None:
        loops.apply_replies(planes, positions, replies)

    def sketch(self, symbols: Symbols) -> np.ndarray:
        empty = np.zeros(1 << SKETCH_INDEX_BITS, np.uint32)
        return np.max([empty, *self._over(loops.sketch, symbols)], axis=0)

    def list_kmers(self, symbols: Symbols) -> np.ndarray:
        """Every valid window's k-mer, as `mask` compares them."""
        return np.concatenate([np.empty(0, np.uint64), *self._over(loops.list_kmers, symbols)])

    def mask(self, symbols: Symbols, excluded: np.ndarray, low_complexity: bool) -> np.ndarray:
        skipped = np.zeros(plane_words(symbols.count), np.uint32)
        self._over(loops.mask, symbols, _frozen(excluded), low_complexity, skipped)
        return skipped

    def pack(self, letters: np.ndarray) -> tuple[np.ndarray, int]:
        alphabet = self._config.alphabet
        count = len(letters) // alphabet.symbol_width
        words = np.zeros(-(-count // alphabet.symbols_per_word), np.uint64)
        return words, loops.pack(self._scheme, _frozen(letters), words)
