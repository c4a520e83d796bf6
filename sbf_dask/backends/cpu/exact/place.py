"""From a read's k-mer ranges to its best locus. `kernels/exact/place.cu` describes each step.

A candidate is a `(diagonal, tally)` pair, stored as a hit is.
"""

import numpy as np
from numpy import ndarray

from sbf_dask.backends.cpu.exact.deque import (
    MAX_RANGE,
    RAREST,
    Hit,
    build_tree,
    claim,
    draw,
    load,
    make_hit,
    offer,
    pop,
    scramble,
    size_of,
    store,
)
from sbf_dask.backends.cpu.exact.primitives import bit_length, i64, inlined, routine, u64
from sbf_dask.backends.cpu.exact.search import (
    BITS,
    SPAN,
    Batch,
    Index,
    Pair,
    find,
    lengthen,
    position_of,
    same_symbols,
    symbols,
)
from sbf_dask.backends.cpu.intrinsics import prefetch
from sbf_dask.backends.dna import MISMATCH_COST, Field

REPETITIVE = 4
CHECKED_PER_ROW = 256
MIN_CHECKS = 4

# strands, (forward start, reverse start), length, seed length
Read = tuple[ndarray, tuple[int, int], int, int]
Candidate = tuple[int, int]


@inlined
def valid_kmers(read: Read, k: int) -> int:
    count = run = 0
    for offset in range(read[2]):
        run = run + 1 if symbols(read[0], read[1][0] + offset, 1) & u64(4) else 0
        count += run >= k
    return count


@inlined
def hash_of(read: Read) -> np.uint64:
    strands, starts, length, _ = read
    state = u64(0)
    for offset in range(0, length, SPAN):
        state = scramble(state + symbols(strands, starts[0] + offset, min(SPAN, length - offset)))
    return state


@routine
def offer_seeds(
    index: Index,
    read: Read,
    strand: int,
    range_rows: ndarray,
    range_sizes: ndarray,
    slots: ndarray,
    count: int,
) -> int:
    strands, starts, length, seed_length = read
    reach = 0
    for offset in range(length - seed_length + 1):
        at = starts[strand] + offset
        if not range_sizes[u64(at)]:
            continue
        low = range_rows[u64(at)]
        high = low + range_sizes[u64(at)]
        if high - low > REPETITIVE:
            end = offset + seed_length
            if end > reach and offset and 0 < range_sizes[at - 1] <= REPETITIVE:
                rare = (range_rows[at - 1], range_rows[at - 1] + range_sizes[at - 1])
                limit = length - offset + 1
                longer = lengthen(index, rare[0], rare[1], strands, at - 1, seed_length, limit)
                reach = offset - 1 + longer[2]
            if end <= reach:
                continue
            low, high, reach = lengthen(index, low, high, strands, at, seed_length, length - offset)
            reach += offset
        prefetch(index[1], low << index[2])
        count = offer(slots, count, make_hit(low, high - low, offset, strand))
    return count


@inlined
def segment_of(candidate: Candidate) -> int:
    return candidate[1] >> 1 & 0xFFFFFFFF


@inlined
def leads(candidate: Candidate, other: Candidate) -> bool:
    margin = (candidate[1] >> 33) - (other[1] >> 33)
    return margin > 0 or (margin == 0 and candidate < other)


@inlined
def vote(candidates: ndarray, count: int, segments: ndarray, position: int, hit: Hit) -> int:
    diagonal, strand = position - (hit[0] >> 1 & 0xFFFFFFFF), hit[0] & 1
    for number in range(count - 1, -1, -1):
        known = load(candidates, number)
        if known[0] == diagonal and known[1] & 1 == strand:
            segment = segment_of(known)
            if segments[segment] <= position < segments[segment + 1]:
                store(candidates, number, (diagonal, known[1] + (1 << 33)))
                return count
    segment, size = 0, len(segments) - 1
    while size > 1:
        half = size >> 1
        segment += half * (segments[segment + half] <= position)
        size -= half
    store(candidates, count, (diagonal, 1 << 33 | segment << 1 | strand))
    return count + 1


@routine
def visit(index: Index, candidates: ndarray, count: int, segments: ndarray, hit: Hit) -> int:
    for row in range(hit[1], hit[1] + size_of(hit)):
        count = vote(candidates, count, segments, position_of(index, row), hit)
    return count


@routine
def take_leader(candidates: ndarray, count: int) -> Candidate:
    best, leader = 0, load(candidates, 0)
    for number in range(1, count):
        other = load(candidates, number)
        if leads(other, leader):
            best, leader = number, other
    store(candidates, best, load(candidates, count - 1))
    return leader


@routine
def visit_rows(
    index: Index,
    read: Read,
    slots: ndarray,
    hits: int,
    nodes: ndarray,
    budget: int,
    candidates: ndarray,
    segments: ndarray,
) -> tuple[int, bool]:
    """Returns the number of candidates, and whether rows were left."""
    count = rows = i64(0)
    for slot in range(hits):
        rows += size_of(load(slots, slot))
    if rows <= budget:
        for slot in range(hits):
            count = visit(index, candidates, count, segments, load(slots, slot))
        return count, False
    while 2 * size_of(load(slots, 0)) <= budget:
        hit = pop(slots, hits, i64(RAREST))
        hits -= 1
        count = visit(index, candidates, count, segments, hit)
        budget -= size_of(hit)
    build_tree(nodes, slots, hits)
    seed = hash_of(read)
    for left in range(budget, 0, -1):
        hit = draw(nodes, slots, hits, scramble(seed + u64(left) * u64(0x9E3779B97F4A7C15)))
        count = vote(candidates, count, segments, position_of(index, hit[1]), hit)
    return count, True


@routine
def check(
    text: ndarray, read: Read, segments: ndarray, candidate: Candidate
) -> tuple[int, int, int]:
    """Returns the score, offset and length of the best stretch."""
    diagonal, start, segment = candidate[0], read[1][candidate[1] & 1], segment_of(candidate)
    offset = since = max(0, segments[segment] - diagonal)
    last = min(read[2], segments[segment + 1] - 1 - diagonal)
    best, score = (0, 0, 0), 0
    while offset < last:
        count = min(SPAN, last - offset)
        ours = symbols(read[0], start + offset, count)
        differences = ours ^ symbols(text, diagonal + offset, count)
        equal = count - (bit_length(differences) + BITS - 1) // BITS
        score += equal
        offset += equal
        if equal and score >= best[0]:
            best = (score, since, offset - since)
        if equal < count:
            score -= MISMATCH_COST
            offset += 1
            if score < 0:
                score, since = 0, offset
    return best


@routine
def choose(
    text: ndarray,
    read: Read,
    segments: ndarray,
    candidates: ndarray,
    count: int,
    most: int,
    result: ndarray,
) -> None:
    """Check `most` of the candidates at most, and record the best."""
    winner, best = (0, 0), (0, 0, 0)
    for checks in range(min(count, most), 0, -1):
        candidate = (
            take_leader(candidates, count) if count > checks else load(candidates, count - 1)
        )
        count -= 1
        match = check(text, read, segments, candidate)
        if match[0] >= best[0]:
            result[Field.TIED.value] = match[0] == best[0]
        if match[0] > best[0] or (match[0] == best[0] and leads(candidate, winner)):
            winner, best = candidate, match
    if count and take_leader(candidates, count)[1] >> 33 == winner[1] >> 33:
        result[Field.TRUNCATED.value] = 1
    result[Field.SCORE.value] = best[0]
    result[Field.STRAND.value] = winner[1] & 1
    result[Field.SEGMENT.value] = segment_of(winner)
    result[Field.OFFSET.value] = best[1]
    result[Field.POSITION.value] = winner[0] + best[1]
    result[Field.LENGTH.value] = best[2]


@routine
def place_reads(
    first: int,
    last: int,
    index: Index,
    segments: ndarray,
    segment_count: int,
    batch: Batch,
    extents: Pair,
    kmer_ranges: Pair,
    max_hits: int,
    max_rows: int,
    arena: ndarray,
    arena_words: int,
    arena_used: ndarray,
    reads: int,
    results: ndarray,
) -> None:
    (strands, mirror, k), (starts, lengths), (range_rows, range_sizes) = batch, extents, kmer_ranges
    for item in range(first, last):
        result = results[:, item]
        if result[Field.DONE.value]:
            continue
        length = lengths[item]
        forward, reverse = starts[item], mirror - starts[item] - length + 1
        read = (strands, (forward, reverse), length, max(1, min(k, length)))
        if 0 < length < k:
            for start in (forward, reverse):
                low, high = find(index, strands, start, length)
                range_rows[start], range_sizes[start] = low, min(high - low, MAX_RANGE)

        seeds = length - read[3] + 1
        hits = ranges = all_rows = 0
        for offset in range(seeds):
            ours = i64(range_sizes[u64(forward + offset)])
            theirs = i64(range_sizes[u64(reverse + seeds - 1 - offset)])
            hits += ours + theirs > 0
            ranges += (ours > 0) + (theirs > 0)
            all_rows += ours + theirs
        if ranges:
            queue_words, ballot_words = 2 * min(ranges, max_hits), 2 * min(all_rows, max_rows)
            words = queue_words + ballot_words + (queue_words if all_rows > max_rows else 0)
            start = claim(arena_words, arena_used, words)
            if start < 0:
                continue
            slots, rest = arena[start : start + queue_words], arena[start + queue_words :]
            kept = i64(0)
            for strand in range(1 if same_symbols(strands, forward, reverse, length) else 2):
                kept = offer_seeds(index, read, strand, range_rows, range_sizes, slots, kept)
            nodes = rest[ballot_words:]
            count, truncated = visit_rows(index, read, slots, kept, nodes, max_rows, rest, segments)
            result[Field.TRUNCATED.value] = truncated
            checks = max(MIN_CHECKS, CHECKED_PER_ROW * max_rows // length)
            choose(index[0], read, segments, rest, count, checks, result)
        result[Field.KMERS.value] = valid_kmers(read, k)
        result[Field.HITS.value] = hits if length >= k else 0
        result[Field.DONE.value] = 1
