// From a read's k-mer ranges to its best locus: keep the rarest, vote, and check against the text.
// search.cu describes `strands` and fills the ranges.
#include "deque.cuh"
#include "search.cuh"

constexpr i64 REPETITIVE = 4;  // a seed with more rows than this is lengthened
constexpr i64 MISMATCH_COST = 2;
constexpr i64 CHECKED_PER_ROW = 256;  // bases: of a longer read, only the leaders are checked
constexpr i64 MIN_CHECKS = 4;

// Results are a column for each field. SCORE stays 0 for a read with no hit.
enum Field { DONE, KMERS, HITS, TRUNCATED, TIED, SCORE, STRAND, SEGMENT, OFFSET, POSITION, LENGTH };

struct Read {
  const u64* strands;
  i64 forward, reverse, length, seed_length;

  __device__ i64 start(i64 strand) const { return strand ? reverse : forward; }
  __device__ i64 seeds() const { return length - seed_length + 1; }

  __device__ i64 valid_kmers(i64 k) const {
    i64 count = 0, run = 0;
    for (i64 offset = 0; offset < length; ++offset) {
      run = symbols(strands, forward + offset, 1) & 4 ? run + 1 : 0;
      count += run >= k;
    }
    return count;
  }

  __device__ u64 hash() const {
    u64 state = 0;
    for (i64 offset = 0; offset < length; offset += SPAN) {
      state = scramble(state + symbols(strands, forward + offset, smaller(SPAN, length - offset)));
    }
    return state;
  }
};

// Offers the seeds of one strand. A repetitive seed is lengthened for as long as the text matches
// it, and those within a match that is already lengthened are left out: they only add worse loci.
__device__ void offer_seeds(const SuffixIndex& index, const Read& read, i64 strand,
                            const i64* range_rows, const u32* range_sizes, HitDeque& deque) {
  const i64 start = read.start(strand);
  const auto range_at = [&](i64 offset) {
    return Range{range_rows[start + offset],
                 range_rows[start + offset] + range_sizes[start + offset]};
  };
  const auto lengthen = [&](Range& range, i64 offset) {
    return offset + index.lengthen(range, read.strands, start + offset, read.seed_length,
                                   read.length - offset);
  };
  i64 reach = 0;
  for (i64 offset = 0; offset < read.seeds(); ++offset) {
    if (!range_sizes[start + offset]) continue;
    Range range = range_at(offset);
    if (range.size() > REPETITIVE) {
      const i64 end = offset + read.seed_length;
      const i64 before = offset ? range_sizes[start + offset - 1] : 0;
      if (end > reach && before && before <= REPETITIVE) {
        Range rare = range_at(offset - 1);
        reach = lengthen(rare, offset - 1);
      }
      if (end <= reach) continue;
      reach = lengthen(range, offset);
    }
    deque.offer(make_hit(range.low, range.size(), offset, strand));
  }
}

// A way to lay the read on one segment. `tally` is votes << 33 | segment << 1 | strand.
struct Candidate {
  i64 diagonal, tally;

  __device__ i64 votes() const { return tally >> 33; }
  __device__ i64 segment() const { return tally >> 1 & 0xFFFFFFFF; }
  __device__ i64 strand() const { return tally & 1; }

  __device__ bool leads(const Candidate& other) const {
    if (votes() != other.votes()) return votes() > other.votes();
    return diagonal != other.diagonal ? diagonal < other.diagonal : tally < other.tally;
  }
};

// Segment s is the bases from segments[s] up to the separator just before segments[s + 1].
struct Ballot {
  Candidate* candidates;
  i32 count;
  const i64* segments;
  i64 segment_count;

  __device__ void vote(i64 position, Hit hit) {
    const i64 diagonal = position - hit.offset();
    for (i32 number = count - 1; number >= 0; --number) {
      Candidate& known = candidates[number];
      if (known.diagonal == diagonal && known.strand() == hit.strand() &&
          segments[known.segment()] <= position && position < segments[known.segment() + 1]) {
        known.tally += i64(1) << 33;
        return;
      }
    }
    const i64 segment = sbf::last_at_most(segments, segment_count, position);
    candidates[count++] = {diagonal, i64(1) << 33 | segment << 1 | hit.strand()};
  }

  __device__ Candidate take_leader() {
    i32 best = 0;
    for (i32 number = 1; number < count; ++number) {
      if (candidates[number].leads(candidates[best])) best = number;
    }
    const Candidate leader = candidates[best];
    candidates[best] = candidates[--count];
    return leader;
  }
};

// Casts a vote for each row of the kept hits, or for `budget` of them. Returns whether it left any.
__device__ bool visit_rows(const SuffixIndex& index, const Read& read, HitDeque& deque,
                           i64* tree_nodes, i64 budget, Ballot& ballot) {
  const auto visit = [&](Hit hit) {
    for (i64 row = 0; row < hit.size(); ++row) ballot.vote(index.position(hit.row + row), hit);
  };
  i64 rows = 0;
  for (i32 slot = 0; slot < deque.count; ++slot) rows += deque.slots[slot].size();
  if (rows <= budget) {
    for (i32 slot = 0; slot < deque.count; ++slot) visit(deque.slots[slot]);
    return false;
  }
  // The rarest hits are visited whole while each leaves half the budget for the draws.
  while (2 * deque.slots[0].size() <= budget) {
    const Hit hit = deque.pop(RAREST);
    visit(hit);
    budget -= hit.size();
  }
  SumTree tree = {tree_nodes, deque.slots, deque.count};
  tree.build();
  for (const u64 seed = read.hash(); budget; --budget) {
    const Hit hit = tree.draw(scramble(seed + u64(budget) * 0x9E3779B97F4A7C15ULL));
    ballot.vote(index.position(hit.row), hit);
  }
  return true;
}

struct Match {
  i64 score, offset, length;
};

// The best-scoring stretch of the read on a candidate's diagonal, within its segment.
__device__ Match check(const SuffixIndex& index, const Read& read, const i64* segments,
                       Candidate candidate) {
  const i64 first = larger(0, segments[candidate.segment()] - candidate.diagonal);
  const i64 last = smaller(read.length, segments[candidate.segment() + 1] - 1 - candidate.diagonal);
  Match best = {0, 0, 0};
  i64 score = 0, from = first;
  for (i64 offset = first; offset < last;) {
    const i64 count = smaller(SPAN, last - offset);
    const u64 differences = symbols(read.strands, read.start(candidate.strand()) + offset, count) ^
                            symbols(index.text, candidate.diagonal + offset, count);
    const i64 equal = count - (64 - __clzll(differences) + BITS - 1) / BITS;
    score += equal;
    offset += equal;
    if (equal && score >= best.score) best = {score, from, offset - from};
    if (equal < count) {
      score -= MISMATCH_COST;
      ++offset;
      if (score < 0) {
        score = 0;
        from = offset;
      }
    }
  }
  return best;
}

// An item is a read. One that is not DONE on return found the arena full and must be run again.
extern "C" __global__ void place_reads(i64 items, const u64* text, const u32* rows, i64 wide,
                                       const i64* prefixes, i64 prefix_length, const i64* segments,
                                       i64 segment_count, const u64* strands, i64 mirror, i64 k,
                                       const i64* starts, const i64* lengths, i64* range_rows,
                                       u32* range_sizes, i64 max_hits, i64 max_rows, i64* arena,
                                       i64 arena_words, u64* arena_used, i64 reads, i64* results) {
  const SuffixIndex index = {text, rows, wide, prefixes, prefix_length};
  FOR_EACH_ITEM(item, items) {
    const auto result = [&](Field field) -> i64& { return results[field * reads + item]; };
    if (result(DONE)) continue;
    const i64 length = lengths[item];
    const Read read = {strands, starts[item], mirror - starts[item] - length + 1, length,
                       larger(1, smaller(k, length))};
    if (length && length < k) {  // the whole read is its one seed
      for (i64 strand = 0; strand < 2; ++strand) {
        const Range range = index.find(strands, read.start(strand), length);
        range_rows[read.start(strand)] = range.low;
        range_sizes[read.start(strand)] = u32(smaller(range.size(), MAX_RANGE));
      }
    }

    i64 hits = 0, ranges = 0, all_rows = 0;
    for (i64 offset = 0; offset < read.seeds(); ++offset) {
      const i64 forward = range_sizes[read.forward + offset];
      const i64 reverse = range_sizes[read.reverse + read.seeds() - 1 - offset];
      hits += forward || reverse;
      ranges += (forward > 0) + (reverse > 0);
      all_rows += forward + reverse;
    }
    if (ranges) {
      const i64 capacity = smaller(ranges, max_hits), room = smaller(all_rows, max_rows);
      const i64 words = 2 * capacity + 2 * room + (all_rows > max_rows ? 2 * capacity : 0);
      i64* slice = claim(arena, arena_words, arena_used, words);
      if (!slice) continue;

      HitDeque deque = {reinterpret_cast<Hit*>(slice), 0, i32(capacity)};
      const i64 distinct_strands =
          same_symbols(strands, read.forward, read.reverse, length) ? 1 : 2;
      for (i64 strand = 0; strand < distinct_strands; ++strand) {
        offer_seeds(index, read, strand, range_rows, range_sizes, deque);
      }
      Ballot ballot = {reinterpret_cast<Candidate*>(slice + 2 * capacity), 0, segments,
                       segment_count};
      bool truncated =
          visit_rows(index, read, deque, slice + 2 * capacity + 2 * room, max_rows, ballot);

      Candidate winner = {0, 0};
      Match best = {0, 0, 0};
      bool tied = false;
      i64 checks = larger(MIN_CHECKS, CHECKED_PER_ROW * max_rows / length);
      for (; checks && ballot.count; --checks) {
        const Candidate candidate =
            ballot.count > checks ? ballot.take_leader() : ballot.candidates[--ballot.count];
        const Match match = check(index, read, segments, candidate);
        if (match.score >= best.score) tied = match.score == best.score;
        if (match.score > best.score || (match.score == best.score && candidate.leads(winner))) {
          best = match;
          winner = candidate;
        }
      }
      truncated |= ballot.count && ballot.take_leader().votes() == winner.votes();

      result(TRUNCATED) = truncated;
      result(TIED) = tied;
      result(SCORE) = best.score;
      result(STRAND) = winner.strand();
      result(SEGMENT) = winner.segment();
      result(OFFSET) = best.offset;
      result(POSITION) = winner.diagonal + best.offset;
      result(LENGTH) = best.length;
    }
    result(KMERS) = read.valid_kmers(k);
    result(HITS) = length < k ? 0 : hits;
    result(DONE) = 1;
  }
}
