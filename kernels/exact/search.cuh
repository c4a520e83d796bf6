// Finding the suffix-array rows that begin with a pattern. sbf_dask/backends/dna.py gives the codes.
#pragma once

#include "text.cuh"

constexpr i64 BITS = 3;
constexpr i64 SPAN = 21;                           // symbols in a window
constexpr u64 BASE_FLAGS = 0x4924924924924924ULL;  // the top bit of each of SPAN symbols

struct Range {
  i64 low, high;

  __device__ i64 size() const { return high - low; }
};

__device__ inline u64 symbols(const u64* text, i64 position, i64 count) {
  return window(text, BITS, position) >> (64 - BITS * count);
}

__device__ inline bool same_symbols(const u64* text, i64 left, i64 right, i64 length) {
  for (i64 depth = 0; depth < length; depth += SPAN) {
    const i64 count = smaller(SPAN, length - depth);
    if (symbols(text, left + depth, count) != symbols(text, right + depth, count)) return false;
  }
  return true;
}

// The first `count` bases of a window, at most 16, at two bits each.
__device__ inline i64 prefix_code(u64 bases, i64 count) {
  u64 code = bases >> 16;
  code = (code & 0x0C30C30C30C3ULL) | (code >> 1 & 0x30C30C30C30CULL);
  code = (code & 0x00F00F00F00FULL) | (code >> 2 & 0x0F00F00F00F0ULL);
  code = (code & 0x0000FF0000FFULL) | (code >> 4 & 0x00FF0000FF00ULL);
  code = (code & 0xFFFF) | (code >> 8 & 0xFFFF0000ULL);
  return i64(code >> (32 - 2 * count));
}

// All suffixes that begin with the `prefix_length` bases of code c lie in rows prefixes[c] to
// prefixes[c + 1]. The text ends with a separator, which no pattern matches, so no search reads
// past it.
struct SuffixIndex {
  const u64* text;
  const u32* rows;
  i64 wide;  // whether a position takes two words of `rows`
  const i64* prefixes;
  i64 prefix_length;

  __device__ i64 position(i64 row) const {
    return wide ? i64(rows[2 * row]) | i64(rows[2 * row + 1]) << 32 : i64(rows[row]);
  }

  // The first row whose `count` symbols from `depth` are at least `key`.
  __device__ i64 first_at_least(Range range, i64 depth, u64 key, i64 count) const {
    while (range.low < range.high) {
      const i64 middle = (range.low + range.high) >> 1;
      if (symbols(text, position(middle) + depth, count) < key) {
        range.low = middle + 1;
      } else {
        range.high = middle;
      }
    }
    return range.low;
  }

  // Of rows that agree for `depth` symbols, those that go on with the `count` symbols of `key`.
  __device__ Range narrow(Range range, i64 depth, u64 key, i64 count) const {
    if (~key & BASE_FLAGS >> BITS * (SPAN - count)) return {0, 0};
    while (range.low < range.high) {
      const i64 middle = (range.low + range.high) >> 1;
      const u64 found = symbols(text, position(middle) + depth, count);
      if (found == key) {
        return {first_at_least({range.low, middle}, depth, key, count),
                first_at_least({middle + 1, range.high}, depth, key + 1, count)};
      }
      if (found < key) {
        range.low = middle + 1;
      } else {
        range.high = middle;
      }
    }
    return range;
  }

  // The rows that begin with `length` symbols of `pattern`. The length is at least 1.
  __device__ Range find(const u64* pattern, i64 start, i64 length) const {
    const i64 known = smaller(length, prefix_length), spare = 2 * (prefix_length - known);
    const i64 code = prefix_code(window(pattern, BITS, start), known);
    Range range = {prefixes[code << spare], prefixes[(code + 1) << spare]};
    for (i64 depth = 0; depth < length && range.size(); depth += SPAN) {
      const i64 count = smaller(SPAN, length - depth);
      range = narrow(range, depth, symbols(pattern, start + depth, count), count);
    }
    return range;
  }

  // Narrows a match of `length` symbols for as long as some row goes on matching, to at most
  // `limit` symbols. Returns the new length.
  __device__ i64 lengthen(Range& range, const u64* pattern, i64 start, i64 length,
                          i64 limit) const {
    for (i64 step = SPAN; step && length < limit;) {
      const i64 count = smaller(step, limit - length);
      const Range longer = narrow(range, length, symbols(pattern, start + length, count), count);
      if (longer.size()) {
        range = longer;
        length += count;
      } else {
        step = count / 2;
      }
    }
    return length;
  }
};
