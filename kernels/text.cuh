// A tile: the 1024 windows that one warp handles, with their symbols packed in shared memory.
#pragma once
#include "scheme.cuh"

namespace sbf {

constexpr int TILE = 1024;
constexpr int SYMBOLS_PER_WORD = 64 / SYMBOL_BITS;

__device__ constexpr u32 power(u32 base, int exponent) {
  return exponent ? base * power(base, exponent - 1) : 1;
}
constexpr u32 SYMBOL_COUNT = power(SBF_LETTER_COUNT, SBF_SYMBOL_WIDTH);

// `count` symbols: letters, or dense words if `packed`.
struct Symbols {
  const void* data;
  u64 count;
  bool packed;

  __device__ bool read(u64 index, u32& code) const {
    if (!packed) return encode_symbol((const u8*)data + index * SBF_SYMBOL_WIDTH, code);
    const u64 word = ((const u64*)data)[index / SYMBOLS_PER_WORD];
    code = word >> index % SYMBOLS_PER_WORD * SYMBOL_BITS & low_bits(SYMBOL_BITS);
    return code < SYMBOL_COUNT;
  }
};

// The 2-bit codes of four ASCII bases: bits 1 and 2 of each byte, with U and T both giving 2.
__device__ inline u32 pack_four_bases(u32 letters) {
  return (letters >> 1 & 0x03030303u) * 0x01041040u >> 24;
}

// Non-zero in each byte that is not one of ACGTU, in either case. The low three bits tell those
// five apart, so they pick the one letter that the byte must then be.
__device__ inline u32 wrong_bases(u32 letters) {
  const u32 low = letters & 0x07070707u;
  const u32 selectors = __byte_perm(low | low >> 4, 0, 0x4420);
  return __byte_perm(0x43FF41FFu, 0x47FF5554u, selectors) ^ (letters & 0xDFDFDFDFu);
}

__device__ inline u32 nonzero_bytes(u32 bytes) {
  return (((bytes | ((bytes & 0x7F7F7F7Fu) + 0x7F7F7F7Fu)) >> 7 & 0x01010101u) * 0x01020408u) >> 24;
}

// Set each bit if any of the SPAN bits from it upward is set. The last word is only read.
template <int SPAN, int WORDS>
__device__ inline void spread_down(u32 (&bits)[WORDS]) {
#pragma unroll
  for (int done = 1; done < SPAN; done *= 2)
#pragma unroll
    for (int w = 0; w < WORDS - 1; w++)
      bits[w] |= __funnelshift_rc(bits[w], bits[w + 1], min(done, SPAN - done));
}

struct Text {
  // Pieces of 16 symbols. One window past the tile is included, to see where super-k-mers end.
  static constexpr int PIECES = (TILE + K + 15) / 16;
  // Strands reads whole words beyond the last piece; they only reach mers that nothing uses.
  u32 codes[(TILE + 192) * SYMBOL_BITS / 32 + 4];
  u32 invalid[TILE / 32 + 4];

  __device__ void load(const Symbols& symbols, u64 first) {
    constexpr int TURNS = (PIECES + 31) / 32;
    const bool inside = first + 16 * PIECES <= symbols.count;
    if (SBF_IS_DNA && inside && !symbols.packed && (u64)symbols.data % 16 == 0) {
      const uint4* source = (const uint4*)((const u8*)symbols.data + first) + lane_index();
      uint4 letters[TURNS];
#pragma unroll
      for (int turn = 0; turn < TURNS; turn++)
        if (32 * turn + lane_index() < PIECES) letters[turn] = __ldcs(source + 32 * turn);
#pragma unroll
      for (int turn = 0; turn < TURNS; turn++)
        if (32 * turn + lane_index() < PIECES) store_bases(32 * turn + lane_index(), letters[turn]);
    } else if (64 % SYMBOL_BITS == 0 && SYMBOL_COUNT == 1u << SYMBOL_BITS && inside &&
               symbols.packed && SYMBOL_BITS > 1) {
      const u32* source = (const u32*)symbols.data + first / 32 * SYMBOL_BITS;
#pragma unroll
      for (int word = 0; word < PIECES * SYMBOL_BITS / 2; word += 32)
        if (word + lane_index() < PIECES * SYMBOL_BITS / 2)
          codes[word + lane_index()] = __ldcs(source + word + lane_index());
      for (int word = lane_index(); word < TILE / 32 + 4; word += 32) invalid[word] = 0;
    } else {
      for (int piece = lane_index(); piece < PIECES; piece += 32) load_piece(symbols, first, piece);
    }
    __syncwarp();
  }

  // Bit i: window 32 * lane + i has k valid symbols, for i up to 32 inclusive.
  __device__ u64 valid_windows() const {
    constexpr int WORDS = (32 + K + 31) / 32;
    u32 spoiled[WORDS + 1] = {};
#pragma unroll
    for (int w = 0; w < WORDS; w++) spoiled[w] = invalid[lane_index() + w];
    spread_down<K>(spoiled);
    return ~((u64)spoiled[1] << 32 | spoiled[0]);
  }

  // The 32 bits that start `word` words after symbol `position`.
  __device__ u32 word_at(int position, int word) const {
    const u32* from = codes + position * SYMBOL_BITS / 32 + word;
    return __funnelshift_r(from[0], from[1], position * SYMBOL_BITS);
  }

  // One bit of each of this lane's 32 symbols.
  __device__ u32 symbol_plane(int bit) const {
    const u32* own = codes + lane_index() * SYMBOL_BITS;
    if (SYMBOL_BITS == 2)
      return __byte_perm(even_bits(own[0] >> bit), even_bits(own[1] >> bit), 0x6420);
    u32 plane = 0;
#pragma unroll
    for (int i = 0; i < 32; i++) {
      const int at = i * SYMBOL_BITS + bit;
      plane |= (own[at / 32] >> at % 32 & 1) << i;
    }
    return plane;
  }

 private:
  // They come out in bytes 0 and 2.
  __device__ static u32 even_bits(u32 bits) {
    bits &= 0x55555555u;
    bits = (bits | bits >> 1) & 0x33333333u;
    bits = (bits | bits >> 2) & 0x0F0F0F0Fu;
    return bits | bits >> 4;
  }

  __device__ void store_bases(int piece, uint4 letters) {
    codes[piece] = pack_four_bases(letters.x) | pack_four_bases(letters.y) << 8 |
                   pack_four_bases(letters.z) << 16 | pack_four_bases(letters.w) << 24;
    const uint4 wrong = make_uint4(wrong_bases(letters.x), wrong_bases(letters.y),
                                   wrong_bases(letters.z), wrong_bases(letters.w));
    u32 flags = 0;
    if (wrong.x | wrong.y | wrong.z | wrong.w)
      flags = nonzero_bytes(wrong.x) | nonzero_bytes(wrong.y) << 4 | nonzero_bytes(wrong.z) << 8 |
              nonzero_bytes(wrong.w) << 12;
    ((u16*)invalid)[piece] = flags;
  }

  __device__ void load_piece(const Symbols& symbols, u64 first, int piece) {
    u16* halves = (u16*)codes + piece * SYMBOL_BITS;
    u32 pending = 0, flags = 0;
#pragma unroll
    for (int i = 0; i < 16; i++) {
      const u64 index = first + 16 * piece + i;
      u32 code;
      if (index >= symbols.count || !symbols.read(index, code)) {
        code = 0;
        flags |= 1u << i;
      }
      const int bit = i * SYMBOL_BITS;
      pending |= code << bit % 16;
      if (bit % 16 + SYMBOL_BITS >= 16) {
        halves[bit / 16] = pending;
        pending >>= 16;
      }
    }
    ((u16*)invalid)[piece] = flags;
  }
};

// Both strands of COUNT consecutive mers of LENGTH symbols, in registers. `mer` must be called with
// constants, as in an unrolled loop, or the arrays move to local memory.
template <int COUNT, int LENGTH>
struct Strands {
  static constexpr int WORDS = ((COUNT + LENGTH - 1) * SYMBOL_BITS + 31) / 32;
  u32 forward[WORDS + 2] = {}, reverse[WORDS + 2] = {};

  // `word_at(w)` gives the symbols' w-th 32 bits.
  template <class Words>
  __device__ explicit Strands(Words word_at) {
#pragma unroll
    for (int w = 0; w < WORDS; w++) {
      forward[w] = word_at(w);
      if (CANONICAL) reverse[WORDS - 1 - w] = reverse_complement(forward[w]);
    }
  }

  __device__ Mer<LENGTH> mer(int index) const {
    if (!CANONICAL) return cut(forward, index);
    const Mer<LENGTH> own = cut(forward, index), other = cut(reverse, 16 * WORDS - LENGTH - index);
    if (LENGTH <= 16 || LENGTH == 32) return min(own, other);
    // Integers below 2^62 have the same order as doubles, which an idle unit compares at once.
    return __longlong_as_double(own) < __longlong_as_double(other) ? own : other;
  }

 private:
  __device__ static Mer<LENGTH> cut(const u32* words, int index) {
    const int word = index * SYMBOL_BITS / 32, shift = index * SYMBOL_BITS % 32;
    const u64 low = __funnelshift_r(words[word], words[word + 1], shift);
    const u64 high = __funnelshift_r(words[word + 1], words[word + 2], shift);
    return (high << 32 | low) & low_bits(LENGTH * SYMBOL_BITS);
  }
};

}  // namespace sbf
