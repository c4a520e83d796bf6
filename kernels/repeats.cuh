// Which k-mers `--mask-low-complexity` leaves out. A k-mer has its earliest symbol lowest.
#pragma once
#include "scheme.cuh"

namespace sbf {

constexpr int LONGEST_MASKED_PERIOD = 7;

// The highest bit of each symbol that equals the one `distance` later.
__device__ inline u64 echoes(u64 kmer, int distance) {
  constexpr u64 lowest = low_bits(K * SYMBOL_BITS) / low_bits(SYMBOL_BITS);
  constexpr u64 highest = lowest << (SYMBOL_BITS - 1), others = highest - lowest;
  const u64 differs = kmer ^ kmer >> distance * SYMBOL_BITS;
  return ~(((differs & others) + others) | differs) & highest >> distance * SYMBOL_BITS;
}

// DUST's score: pairs of equal 3-symbol words.
__device__ inline int dust_pairs(u64 kmer) {
  int pairs = 0;
#pragma unroll
  for (int distance = 1; distance < K - 2; distance++) {
    const u64 same = echoes(kmer, distance);
    pairs += __popcll(same & same >> SYMBOL_BITS & same >> 2 * SYMBOL_BITS);
  }
  return pairs;
}

// Whether an s-mer of it repeats a short unit, with under one break in ten symbols. Were only
// whole k-mers judged, those at a repeat's ends would still insert every s-mer of the repeat.
// Where an s-mer is too short to tell a repeat from chance, a longer span is judged, or none.
__device__ inline bool has_tandem_repeat(u64 kmer) {
  bool found = false;
#pragma unroll
  for (int period = 1; period <= LONGEST_MASKED_PERIOD; period++) {
    const int span = min(K, max(S, period + (20 + SYMBOL_BITS - 1) / SYMBOL_BITS));
    const int compared = span - period;
    if (compared * SYMBOL_BITS < 14) continue;
    const u64 same = echoes(kmer, period);
#pragma unroll
    for (int first = 0; first <= K - span; first++)
      found |= __popcll(same >> first * SYMBOL_BITS & low_bits(compared * SYMBOL_BITS)) >=
               compared - (compared - 1) / 10;
  }
  return found;
}

__device__ inline bool is_low_complexity(u64 kmer) {
  return (K > 3 && dust_pairs(kmer) > 2 * (K - 3)) || has_tandem_repeat(kmer);
}

}  // namespace sbf
