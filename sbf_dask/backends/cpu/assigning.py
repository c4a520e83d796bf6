"""Each fragment's best references, and its marks: kernels/collection/assign.cu on the CPU."""

from collections.abc import Sequence

import numpy as np

from sbf_dask.backends import assigning as layout
from sbf_dask.backends.assigning import Calls, Fragments, HashTable, JoinedReads, Traces
from sbf_dask.backends.collection import (
    CELL,
    FLANK_BITS,
    REFERENCE_BITS,
    REFERENCE_MASK,
    SHAPE_BITS,
    WORTH_STEPS,
)
from sbf_dask.backends.cpu.fragments import (
    ENTRY,
    FIRST_MATE_HITS,
    HEAD,
    HITS,
    MATE,
    MERIT,
    NEXT,
    ORIGIN,
    REFERENCE,
    SEED,
    STEPS,
    WINDOWS,
    Scratch,
    agreeing,
    highest_bit,
    i64,
    is_long,
    is_rival,
    new_scratch,
    room_of,
    score,
)
from sbf_dask.backends.cpu.intrinsics import (
    atomic_add,
    atomic_or,
    inlined,
    multiply_high,
    take_if_zero,
    trailing_zeros,
)
from sbf_dask.backends.cpu.kernels import _spread
from sbf_dask.backends.cpu.scheme import mix, u64
from sbf_dask.backends.cpu.seeds import shared_windows
from sbf_dask.backends.sums import LENGTH_BINS
from sbf_dask.config import Config
from sbf_dask.system.compiling import compiled

_SEEDS_AT_A_TIME = 1 << 16
_COVERED, _TOUCHED, _OWNED, _SPANNED = (1 << 16 * plane for plane in range(4))


class CpuAssigningKernels:
    def __init__(self, config: Config) -> None:
        self._k, self._flank = config.k, config.k - config.m

    def list_reads(
        self, reads: JoinedReads, positions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        starts, lengths, kmers = (
            each.reshape(reads.sides, -1).T.reshape(-1).astype(np.int64)
            for each in (reads.starts[:-1], reads.lengths, reads.kmers)
        )
        seeds = (positions.searchsorted(at.astype(np.uint32)) for at in (starts, starts + lengths))
        unjudged = np.bincount(np.minimum(lengths[kmers == 0], LENGTH_BINS - 1), None, LENGTH_BINS)
        totals = [len(starts), lengths.sum(), kmers.sum(), *unjudged]
        return np.column_stack([*seeds, starts, lengths, kmers]), np.array(totals, np.uint64)

    def pack(self, tables: Sequence[HashTable]) -> list[np.ndarray | None]:
        def packed(keys: np.ndarray, rows: np.ndarray) -> np.ndarray:
            slots = np.flatnonzero(keys != 0)
            return np.column_stack([keys.take(slots), rows.take(slots, axis=0)])

        return [None if keys[-1] else packed(keys, rows) for keys, rows in tables]

    def assign(self, fragments: Fragments, calls: Calls, marks: Traces) -> None:
        most_hits, step = _sizes(fragments)

        def run(start: int, stop: int) -> None:
            scratch = new_scratch(len(fragments.references), most_hits, self._k, self._flank)
            _assign(start, stop, fragments, scratch, calls, marks)

        _spread(run, len(calls.classes), step=step)

    def list_members(
        self,
        fragments: Fragments,
        calls: Calls,
        chosen: np.ndarray,
        firsts: np.ndarray,
        members: np.ndarray,
    ) -> None:
        most_hits, step = _sizes(fragments)

        def run(start: int, stop: int) -> None:
            scratch = new_scratch(len(fragments.references), most_hits, self._k, self._flank)
            own = chosen[start:stop], firsts[start : stop + 1]
            _list_members(fragments, scratch, calls.calls, own, members)

        _spread(run, len(chosen), step=step)
        above = np.repeat(np.arange(len(chosen), dtype=np.int64) << 32, np.diff(firsts))
        members[:] = np.sort(above | members).astype(np.uint32)


def _sizes(fragments: Fragments) -> tuple[int, int]:
    """The most hits that one fragment can have, and how many fragments a thread takes at a time."""
    reads = fragments.reads
    before = np.concatenate([[0], np.cumsum(fragments.found.sizes, dtype=np.int64)])
    most_hits = fragments.mates * int((before[reads[:, 1]] - before[reads[:, 0]]).max(initial=0))
    seeds = max(int((reads[:, 1] - reads[:, 0]).sum()), 1)
    return most_hits, max(_SEEDS_AT_A_TIME * len(reads) // fragments.mates // seeds, 1)


@compiled(_nrt=False)
def _slot(keys: np.ndarray, key: int) -> int:
    whole, capacity = u64(key) | u64(layout.TAKEN), len(keys) - 1
    slot = i64(multiply_high(mix(whole), u64(capacity)))
    for _ in range(layout.MOST_TRIES):
        held = keys[slot]
        if not held:
            held = take_if_zero(keys, slot, whole)
        if not held or held == whole:
            return slot
        slot = slot + 1 if slot + 1 < capacity else 0
    keys[capacity] = layout.TAKEN
    return capacity


@inlined
def _add(table: HashTable, key: int, values: tuple[int, ...]) -> int:
    slot = _slot(table.keys, key)
    for column in range(len(values)):
        if values[column]:
            atomic_add(table.rows, slot * table.rows.shape[1] + column, u64(values[column]))
    return slot


@compiled(_nrt=False)
def _set(blocks: HashTable, reference: int, cell: int, planes: int) -> None:
    slot, word = _slot(blocks.keys, reference << 4 | cell >> 8), cell >> 4 & 15
    if ~i64(blocks.rows[slot, word]) & planes << (cell & 15):
        atomic_or(blocks.rows, 16 * slot + word, u64(planes << (cell & 15)))


@inlined
def _trials(seed: int, entry: int, side: int, flank: int) -> tuple[int, int, int, int]:
    """The least and most bases of a flank in the k-mers that hit, its trials, and its variant."""
    windows = shared_windows(seed, entry, flank)
    least, most = trailing_zeros(u64(windows)), highest_bit(windows)
    if side == seed >> 2 * FLANK_BITS & 1:
        least, most = flank - most, flank - least
    room = room_of(seed, entry, side)
    has_failed = (most < room) & (agreeing(seed, entry, side) == most)
    rest = (seed ^ entry) >> side * FLANK_BITS + 2 * most
    variant = rest & 3 | layout.LONE * ((most + 3 <= flank) & (rest & 60 == 0))
    return least, most, min(most + 1, room) - least, variant * has_failed


@compiled(_nrt=False)
def _cover(
    fragments: Fragments,
    scratch: Scratch,
    blocks: HashTable,
    hit: int,
    bases: tuple[int, int],
    planes: int,
) -> None:
    """The read's `bases`, the last included, lie along the reference as this hit does."""
    hits, own = scratch.hits, fragments.references
    first, word = (
        fragments.found.entries[hits[hit, ENTRY], 0],
        fragments.found.entries[hits[hit, ENTRY], 1],
    )
    reference, place = i64(first) & REFERENCE_MASK, i64(word >> u64(SHAPE_BITS))
    cell, is_sampled = (
        place >> own[reference, layout.CELL_BITS],
        own[reference, layout.SAMPLING] > 1,
    )
    if planes or is_sampled:
        _set(blocks, reference, cell, planes | _COVERED * is_sampled)
    if is_sampled:
        return
    stride, points = (
        min(i64(own[reference, layout.STRIDE]), 2 * CELL),
        own[reference, layout.POINTS],
    )
    centre = hits[hit, ORIGIN] + scratch.flank + (scratch.k - scratch.flank) // 2
    direction = 1 - 2 * (i64(fragments.shapes[hits[hit, SEED]] ^ word) >> 2 * FLANK_BITS & 1)
    nearest = centre - direction * (place % CELL - CELL // 2)
    low, high = max(bases[0], centre - layout.REACH), min(bases[1], centre + layout.REACH)
    step = 0
    while nearest + step * stride >= low:
        step -= 1
    while nearest + step * stride <= high:
        if nearest + step * stride >= low and 0 <= cell + direction * step < points:
            _set(blocks, reference, cell + direction * step, _COVERED)
        step += 1


@compiled(_nrt=False)
def _mark(
    fragments: Fragments, number: int, scratch: Scratch, slot: int, blocks: HashTable, planes: int
) -> tuple[int, int]:
    """Cover one match. Returns its trials and failures, if the fragment is of its kindred.

    In a long fragment each hit answers for the bases since the one before. In others a mate's
    first hit answers for all, with its last if they are too many.
    """
    _, scores, hits, k, flank = scratch
    at, mates = scores[slot, HEAD], fragments.mates
    by_hit, trials, failures = is_long(fragments.reads, number, mates), 0, 0
    for mate in range(mates):
        length, start, last = fragments.reads[number * mates + mate, 3], 0, i64(-1)
        while at >= 0 and hits[at, MATE] == mate:
            hit, at = at, hits[at, NEXT]
            low, high = start, hits[hit, ORIGIN] + highest_bit(hits[hit, WINDOWS]) + k // 2
            start = max(high + 1, 0)
            seed, entry = (
                i64(fragments.shapes[hits[hit, SEED]]),
                i64(fragments.found.entries[hits[hit, ENTRY], 1]),
            )
            if not entry:
                continue
            if planes & _OWNED:
                left, right = _trials(seed, entry, 0, flank), _trials(seed, entry, 1, flank)
                trials += left[2] + right[2]
                failures += (left[3] > 0) + (right[3] > 0)
            if not by_hit:
                low, high = 0, length - 1
            elif at < 0 or hits[at, MATE] != mate:
                high = max(high, length - 1)
            if by_hit or last < 0:
                _cover(fragments, scratch, blocks, hit, (low, high), planes)
            last = hit
        if last >= 0 and not by_hit and length > layout.REACH:
            _cover(fragments, scratch, blocks, last, (i64(0), length - 1), planes)
    return trials, failures


@compiled(_nrt=False)
def _leave(
    fragments: Fragments, gaps: HashTable, seeds: tuple[int, int], bases: tuple[int, int], kin: int
) -> None:
    (first, last), (start, end) = seeds, bases
    while first < last:
        following = min(first + layout.MOST_GAP_SEEDS, last)
        stop = (
            min(max(i64(fragments.positions[following]), start), end) if following < last else end
        )
        slot = _slot(gaps.keys, first)
        gaps.rows[slot, 0], gaps.rows[slot, 1], gaps.rows[slot, 2] = following, start, stop - start
        gaps.rows[slot, 3] = kin
        first, start = following, stop


@compiled(_nrt=False)
def _claim(
    fragments: Fragments, number: int, scratch: Scratch, slot: int, gaps: HashTable, leaves: bool
) -> int:
    """The fragment's bases that are the reference's. It `leaves` its gaps for the next round."""
    _, scores, hits, k, flank = scratch
    own, reference, at = fragments.references, scores[slot, REFERENCE], scores[slot, HEAD]
    stride, span = i64(own[reference, layout.STRIDE]), i64(own[reference, layout.SPAN])
    sampling, reads, bases = i64(own[reference, layout.SAMPLING]), fragments.reads, 0
    reach = min(layout.CLAIM * sampling, 1 << 29)
    for mate in range(fragments.mates):
        read = number * fragments.mates + mate
        next_seed, start, length, end = reads[read, 0], reads[read, 2], reads[read, 3], 0
        has_hit = at >= 0 and hits[at, MATE] == mate
        spare = layout.CLAIM if not has_hit and span >= layout.SHORT_REFERENCE else 0
        while next_seed >= 0:
            has_hit = at >= 0 and hits[at, MATE] == mate
            seed, first, stop, before, after = reads[read, 1], length, length, 0, 0
            if has_hit:
                seed, origin, windows = hits[at, SEED], hits[at, ORIGIN], hits[at, WINDOWS]
                first, stop = (
                    origin + trailing_zeros(u64(windows)),
                    origin + highest_bit(windows) + k,
                )
                word, before, after = fragments.found.entries[hits[at, ENTRY], 1], reach, reach
                if word:
                    place, centre = i64(word >> u64(SHAPE_BITS)), origin + flank + (k - flank) // 2
                    before = place // CELL * stride + stride // 2 + place % CELL - CELL // 2
                    before = place * stride // CELL if sampling > 1 else before
                    after = span - 2 - before
                    if (i64(fragments.shapes[seed]) ^ i64(word)) >> 2 * FLANK_BITS & 1:
                        before, after = after, before
                    before = min(max(before - centre + first, 0), reach)
                    after = min(max(after - stop + 1 + centre, 0), reach)
                at, stop = hits[at, NEXT], min(stop, length)
            size, room = first - end, spare + before
            bases += max(min(size, room), 0) + max(stop - max(first, end), 0)
            if leaves and size >= k and (size >= layout.LEAST_GAP or size > room):
                kin = (own[reference, layout.KIN] + 1) * (size <= room)
                _leave(fragments, gaps, (next_seed, seed), (start + end, start + first), kin)
            next_seed, end, spare = seed + 1 if has_hit else -1, stop, after
    return bases


@inlined
def _quality(fragments: Fragments, read: int, at: int) -> int:
    if not len(fragments.qualities):
        return 255
    at = min(max(at, 0), fragments.reads[read, 3] - 1)
    return i64(fragments.qualities[fragments.reads[read, 2] + at])


@compiled(_nrt=False)
def _compare(
    fragments: Fragments, number: int, scratch: Scratch, slot: int, sightings: HashTable, key: int
) -> tuple[int, int, int, int, int]:
    """The sums from TRIALS on. `key` is that of the fragment's class."""
    _, scores, hits, k, flank = scratch
    own, reference, at = fragments.references, scores[slot, REFERENCE], scores[slot, HEAD]
    entries, mates, skipped = (
        fragments.found.entries,
        fragments.mates,
        own[reference, layout.SKIPPED_BITS],
    )
    kept = 3 * scores[slot, HITS] * own[reference, layout.SAMPLING]
    if is_long(fragments.reads, number, mates) and kept < 2 * fragments.reads[number * mates, 3]:
        skipped = max(skipped - layout.NOISY_BITS, 0)
    kin = i64(mix(u64(own[reference, layout.KIN] + 1)) >> u64(55)) << layout.KIN_SHIFT
    identity = i64(u64(key) >> u64(layout.CLASS_ID_SHIFT))
    letters, tag = fragments.letters, 0
    for read in range(number * mates, number * mates + mates):
        if fragments.reads[read, layout.LENGTH] > layout.TAG_PLACE + 1:
            place = fragments.reads[read, layout.START] + layout.TAG_PLACE
            tag += i64(letters[place]) >> 1 & 3 | (i64(letters[place + 1]) & 6) << 1
    tag = (tag & 15) << layout.TAG_SHIFT
    trials = failures = sure_trials = sure_failures = foretold = 0
    while at >= 0:
        mate, origin, row = hits[at, MATE], hits[at, ORIGIN], hits[at, ENTRY]
        seed, entry = i64(fragments.shapes[hits[at, SEED]]), i64(entries[row, 1])
        first, read = origin + trailing_zeros(u64(hits[at, WINDOWS])), number * mates + mate
        at = hits[at, NEXT]
        if not entry:
            continue
        gauge, outcome = _quality(fragments, read, first + k), 0
        phred = min(max(gauge - 33, 0), 27)
        for side in range(2):
            least, most, count, variant = _trials(seed, entry, side, flank)
            trials += count
            sure_trials += count * (gauge >= layout.SURE_QUALITY)
            foretold += count * ((256, 203, 161)[phred % 3] >> phred // 3)
            outcome |= variant << layout.VARIANT_SHIFTS[side]
            outcome |= side * (least << layout.LEAST_SHIFT | most << layout.MOST_SHIFT)
            if variant:
                is_after = side != seed >> 2 * FLANK_BITS & 1
                wrong = origin + (k + most if is_after else flank - 1 - most)
                failures += 1
                sure_failures += _quality(fragments, read, wrong) >= layout.SURE_QUALITY
        minimizer = i64(entries[row, 0] >> u64(REFERENCE_BITS))
        is_whole = room_of(seed, entry, 0) + room_of(seed, entry, 1) == 2 * flank
        if is_whole and not minimizer >> 22 & (1 << skipped) - 1:
            site = kin | (minimizer & (1 << 22) - 1) << layout.SITE_SHIFT
            _add(sightings, site | tag | outcome | identity & 0x3FFF, (i64(1), identity))
    return trials, failures, sure_trials, sure_failures, foretold & 0xFFFFFFFF


@compiled(nogil=True, _nrt=False)
def _assign(
    start: int,
    stop: int,
    fragments: Fragments,
    scratch: Scratch,
    results: Calls,
    marks: Traces,
) -> None:
    scores, k, own, mates = scratch.scores, scratch.k, fragments.references, fragments.mates
    for number in range(start, stop):
        candidates, best, merit = score(fragments, number, scratch), i64(-1), 0
        for slot in range(candidates):
            is_equal = merit > 0 and scores[slot, MERIT] == merit
            if scores[slot, MERIT] > merit or (
                is_equal and scores[slot, REFERENCE] < scores[best, REFERENCE]
            ):
                best, merit = slot, scores[slot, MERIT]
        if not merit:
            continue
        first, hits, is_proven = scores[best, REFERENCE], scores[best, HITS], merit >= layout.PROVEN
        span, sampling = own[first, layout.SPAN], own[first, layout.SAMPLING]
        if fragments.is_later:
            is_clear = hits > k or 2 * hits * sampling + k > span
            claimant = fragments.reads[number, layout.KMERS]
            if (
                not is_proven
                or (claimant and not is_clear)
                or claimant == own[first, layout.KIN] + 1
            ):
                continue

        is_short = not is_long(fragments.reads, number, mates)
        lowest = highest = i64(own[first, layout.SPECIES])
        ties, digest, kin = 0, u64(0), i64(own[first, layout.KIN])
        for slot in range(candidates):
            if scores[slot, MERIT] == merit and (is_short or is_rival(scratch, slot, best)):
                reference = scores[slot, REFERENCE]
                ties, digest = ties + 1, digest + mix(u64(reference + 1))
                lowest = min(lowest, own[reference, layout.SPECIES])
                highest = max(highest, own[reference, layout.SPECIES])
                kin = kin if own[reference, layout.KIN] == kin else -1
        flags = layout.WIDE_CLASS * (ties > layout.MOST_TIES and kin >= 0)
        digest = mix(mix(~u64(lowest << 32 | highest)) + u64(kin)) if flags else digest
        length = (
            fragments.reads[number * mates, 3]
            + (mates - 1) * fragments.reads[number * mates + mates - 1, 3]
        )
        if not is_short:
            digest += mix(u64(highest_bit(length // hits) + 1 << 32))
        key = i64(digest << u64(layout.CLASS_FLAG_BITS) | u64(layout.TAKEN))

        bases, sums = 0, (0, 0, 0, 0, 0)
        if is_proven:
            leaves = not is_short or (span < layout.SHORT_REFERENCE and ties == 1)
            bases = _claim(fragments, number, scratch, best, marks.gaps, leaves)
            sums = _compare(fragments, number, scratch, best, marks.sightings, key)

        nearest, is_unique = 0, True
        spanned = _SPANNED * (not is_short and not fragments.is_later and 4 * bases >= 3 * length)
        for slot in range(candidates):
            if not scores[slot, MERIT]:
                continue
            reference, own_hits = scores[slot, REFERENCE], scores[slot, HITS]
            is_near = is_short or is_rival(scratch, slot, best)
            is_tied = is_near and scores[slot, MERIT] == merit
            is_behind = is_near and not is_tied
            nearest = max(nearest, own_hits * is_behind)
            is_unique &= not is_near or own[reference, layout.LABEL] == own[first, layout.LABEL]
            is_kin, is_best = (
                i64(is_proven and is_near and own[reference, layout.KIN] == kin),
                i64(is_proven and is_tied),
            )
            planes = _TOUCHED * (is_kin | is_best) | (_OWNED | spanned) * is_kin
            trials, failures = _mark(fragments, number, scratch, slot, marks.blocks, planes)
            is_close = i64(is_proven and is_behind and own_hits + k >= hits)
            counts = i64(not fragments.is_later) | is_close << 32, is_best | is_kin << 32
            kindred = (bases | own_hits << 32) * is_kin, trials | failures << 32
            _add(marks.tallies, reference, (*counts, *kindred))

        lacking = (bases - (k - 1) * mates) // sampling - hits
        flags |= layout.FAINT_CLASS * (hits <= k) | layout.UNIQUE_CLASS * is_unique
        flags |= layout.LATER_CLASS * fragments.is_later
        if not is_proven:
            flags |= layout.UNPROVEN_CLASS
        elif nearest and nearest + k >= hits:
            flags |= layout.CONTESTED_CLASS
        elif nearest + max(lacking, layout.DECISIVE_BASES * k) <= hits:
            flags |= layout.DECISIVE_CLASS
        row = _add(marks.classes, key | flags, (i64(1), bases, hits, *sums, length))
        traits = first, lowest, highest, ties, number
        for column in range(len(traits)):
            marks.classes.rows[row, layout.SUMS + column] = traits[column]
        results.classes[number] = u64(key | flags)
        evidence, first_hits = scores[best, STEPS] // WORTH_STEPS, scores[best, FIRST_MATE_HITS]
        call = merit, evidence, ties, first, lowest, highest, first_hits, hits - first_hits
        for column in range(layout.CALL_WIDTH):
            results.calls[number, column] = call[column]


@compiled(nogil=True, _nrt=False)
def _list_members(
    fragments: Fragments,
    scratch: Scratch,
    calls: np.ndarray,
    wanted: tuple[np.ndarray, np.ndarray],
    members: np.ndarray,
) -> None:
    """Each fragment's members are in no order."""
    (chosen, firsts), scores = wanted, scratch.scores
    for index in range(len(chosen)):
        number, at = chosen[index], firsts[index]
        if firsts[index + 1] - at == 1:
            members[at] = calls[number, layout.FIRST]
        if firsts[index + 1] - at <= 1:
            continue
        candidates = score(fragments, number, scratch)
        best = i64(scratch.slots[calls[number, layout.FIRST]])
        is_short = not is_long(fragments.reads, number, fragments.mates)
        for slot in range(candidates):
            is_equal = scores[slot, MERIT] == scores[best, MERIT]
            if is_equal and (is_short or is_rival(scratch, slot, best)):
                members[at] = scores[slot, REFERENCE]
                at += 1
