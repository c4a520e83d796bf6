// Comparing two suffixes through the difference cover.
#pragma once

#include "text.cuh"

__device__ inline u64 key_at(const u64* text, i64 bits, i64 position) {
  return window(text, bits, position) >> 1;
}

// Compares suffixes whose keys are equal. `Cover.table` gives the layout of `cover`.
struct Order {
  const u64* text;
  const i32* cover;
  const u32* ranks;
  i32 bits, span, period_bits, residue_count;
  bool ranked;

  __device__ Order(const u64* text, i64 bits, const i32* cover, const u32* ranks, i64 rank_count)
      : text(text),
        cover(cover),
        ranks(ranks),
        bits(i32(bits)),
        span(63 / i32(bits)),
        period_bits(cover[0]),
        residue_count(cover[1]),
        ranked(rank_count > 0) {}

  __device__ i64 sample_index(i64 position) const {
    const i32 period = 1 << period_bits;
    return (position >> period_bits) * residue_count +
           cover[2 + period + (position & (period - 1))];
  }

  // Reads less than a period of text, then two ranks. Without ranks, it reads a whole period and
  // calls the suffixes equal. It stops at the end of the text, where the two must differ.
  __device__ bool precedes(i64 left, i64 right) const {
    if (left == right) return false;
    const i32 mask = (1 << period_bits) - 1;
    const i32 shift = ranked ? i32((cover[2 + ((right - left) & mask)] - left) & mask) : mask + 1;
    for (i32 depth = span; depth < shift; depth += span) {
      const u64 ours = window(text, bits, left + depth);
      const u64 theirs = window(text, bits, right + depth);
      if (ours != theirs) return ours < theirs;
    }
    return ranked && ranks[sample_index(left + shift)] < ranks[sample_index(right + shift)];
  }

  // Whether a suffix is at or past a bound. A bound at -1 is the least suffix with its key.
  __device__ bool reaches(i64 position, u64 key, i64 bound, u64 bound_key) const {
    if (key != bound_key) return key > bound_key;
    return bound < 0 || !precedes(position, bound);
  }
};
