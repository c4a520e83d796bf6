// A collection's entries, which are part of the file format: see docs/formats.md.
//
// A seed is a place where an m-mer is some k-mer's minimizer. With FLANK bases on either side it
// spells every k-mer that holds it. A reference's seed becomes an entry; a read's is looked up.
#pragma once
#include "../scheme.cuh"

namespace sbf {

constexpr int FLANK = K - M;
constexpr int KEY_BITS = 42, PLACE_BITS = 22, FLANK_BITS = 20;
constexpr u32 ANY_FLANKS = 127;  // in place of the flanks' lengths
constexpr int CELL = 1024;       // a place is a point's number and an offset from it, plus CELL / 2

// Entries are in the order of this bijection, which spreads m-mers evenly.
__device__ inline u64 key_of(u64 mmer) {
  u64 key = mmer * 0x2545F4914F7ULL & low_bits(KEY_BITS);
  key = (key ^ key >> 21) * 0x1B873593CC9ULL & low_bits(KEY_BITS);
  return key ^ key >> 21;
}

// Both flanks read away from the canonical m-mer, so the other strand only swaps them. The low 48
// bits are the same in an entry's second word and in a read's seed.
struct Shape {
  u64 bits;

  __device__ u32 flank(int side) const { return bits >> side * FLANK_BITS & low_bits(FLANK_BITS); }
  __device__ u32 is_reversed() const { return bits >> 40 & 1; }
  __device__ u32 lengths() const { return bits >> 41 & 127; }

  __device__ u32 reference() const { return bits >> 48; }  // of an entry

  // Of a read's seed: it is the minimizer of these windows, counted from FLANK before the m-mer.
  __device__ int first_window() const { return bits >> 48 & 15; }
  __device__ int last_window() const { return bits >> 52 & 15; }
  __device__ u32 worth() const { return bits >> 56; }  // of a base, in 1 / WORTH_STEPS of a bit
};
constexpr int WORTH_STEPS = 16;

// Bit j: the entry holds the seed's window j.
__device__ inline u32 shared_windows(Shape seed, Shape entry) {
  int first = seed.first_window(), last = seed.last_window();
  if (entry.lengths() != ANY_FLANKS) {
    const auto agreeing = [&](int side, int length) {
      return min((__ffs((seed.flank(side) ^ entry.flank(side)) | 1u << FLANK_BITS) - 1) / 2,
                 length);
    };
    const int before = agreeing(0, entry.lengths() / 11), after = agreeing(1, entry.lengths() % 11);
    first = max(first, FLANK - (seed.is_reversed() ? after : before));
    last = min(last, seed.is_reversed() ? before : after);
  }
  return ((2u << last) - 1) & ~((1u << first) - 1);
}

}  // namespace sbf
