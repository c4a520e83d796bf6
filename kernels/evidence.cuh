// What a stretch of consecutive hits says about a read's origin. docs/accuracy.md gives the rule,
// and sbf_dask/backends/evidence.py the same constants. Sums are in quarters of a bit.
#pragma once
#include "planes.cuh"

namespace sbf {

constexpr u32 HEAD_WINDOWS = 128;  // of a stretch, weighed together; later ones count one by one
constexpr int SYMBOL_WORTH = SBF_SYMBOL_WORTH;
constexpr int COMMON_BASE_WORTH = 6, RARE_BASE_WORTH = 11;  // where A and T, or C and G, prevail
constexpr int CROWDED_SHARD_WORTH = 12;

constexpr int SHORT_PERIOD = 4, LONGEST_PERIOD = 20;

// How many symbols in a row must echo those one period earlier for the last to be predictable.
__device__ constexpr int echoes_needed(int period) {
  return ((period <= SHORT_PERIOD ? 8 : 12) + SYMBOL_BITS - 1) / SYMBOL_BITS;
}

// The word's symbols that do not continue a tandem repeat. No repeat crosses an invalid symbol.
__device__ inline u32 novel_symbols(const Planes& planes, i64 word) {
  u64 symbols[SYMBOL_BITS];
#pragma unroll
  for (int bit = 0; bit < SYMBOL_BITS; bit++) symbols[bit] = planes.pair(SYMBOL + bit, word);
  const u64 invalid = planes.pair(INVALID_SYMBOL, word, ~0u);
  u64 broken = invalid, novel = ~0ULL;
#pragma unroll
  for (int period = 1; period <= LONGEST_PERIOD; period++) {
    u64 differs = broken |= invalid << period;
#pragma unroll
    for (int bit = 0; bit < SYMBOL_BITS; bit++) differs |= symbols[bit] ^ symbols[bit] << period;
#pragma unroll
    for (int span = 1; span < echoes_needed(period); span *= 2)
      differs |= differs << min(span, echoes_needed(period) - span);
    novel &= differs;
  }
  return novel >> 32;
}

struct Weight {
  u32 bits;
  bool is_repeat;
};

// Positions count from the start of `planes` and `novel`, which may point into a chunk's.
struct Scales {
  Planes planes;
  const u32* novel;
  int reference_worth;

  // The stretch of the windows [start, stop), before the read's length is allowed for.
  __device__ Weight head(u32 start, u32 stop) const {
    int grades = 0, opening_grades = 0, crowded_shards = 0, unsure_symbols = 0;
    for (u32 at = start, opens = 1; at < stop; at += 32) {
      const u32 own = first_bits(stop - at), last = bits_at(planes[LAST_WINDOW], at);
      const u32 opening = (last << 1 | opens) & own;
      u32 crowded = own;
      opens = last >> 31;
#pragma unroll
      for (int bit = 0; bit < GRADE_PLANES; bit++) {
        const u32 graded = bits_at(planes[GRADE + bit], at) & own;
        grades += __popc(graded) << bit;
        opening_grades += __popc(graded & opening) << bit;
        if (bit >= 2) crowded &= ~graded;
      }
      crowded_shards += __popc(crowded & opening);
      unsure_symbols += __popc(crowded & bits_at(novel, at + K - 1));
    }
    // A grade is two bits for a whole k-mer. A window that stays in a shard tests one s-mer more.
    const int by_filter =
        8 * (grades + (SMERS - 1) * opening_grades) / SMERS + CROWDED_SHARD_WORTH * crowded_shards;
    const int worth = sequence_worth(start, stop + K - 1);
    const int by_sequence = worth - unsure_symbols * (SYMBOL_WORTH / 2) - reference_worth;
    return {(u32)max(min(by_filter, by_sequence), 0) / 4,
            3 * worth < 2 * SYMBOL_WORTH * (int)(stop + K - 1 - start)};
  }

  // The bits of the windows [start, stop), which follow a head.
  __device__ u32 tail(u32 start, u32 stop) const {
    u32 symbols = 0;
    for (u32 at = start; at < stop; at += 32) {
      const u32 sure = bits_at(planes[GRADE + 2], at) | bits_at(planes[GRADE + 3], at);
      symbols += __popc(sure & bits_at(novel, at + K - 1) & first_bits(stop - at));
    }
    return symbols * (SYMBOL_WORTH / 4);
  }

 private:
  __device__ int sequence_worth(u32 start, u32 stop) const {
    int symbols = 0, strong = 0;
    for (u32 at = start; at < stop; at += 32) {
      const u32 counted = bits_at(novel, at) & first_bits(stop - at);
      symbols += __popc(counted);
#pragma unroll
      for (int base = 0; base < SBF_IS_NUCLEOTIDE * SBF_SYMBOL_WIDTH; base++)
        strong += __popc(counted & bits_at(planes[SYMBOL + 2 * base], at));  // C and G are odd
    }
    if (!SBF_IS_NUCLEOTIDE) return SYMBOL_WORTH * symbols;
    const int bases = symbols * SBF_SYMBOL_WIDTH, rare = min(strong, bases - strong);
    return min(SYMBOL_WORTH * symbols, COMMON_BASE_WORTH * (bases - rare) + RARE_BASE_WORTH * rare);
  }
};

}  // namespace sbf
