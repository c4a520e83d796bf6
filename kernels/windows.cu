// Work on whole k-mers, off the hot path: sizing, masking and packing. Blocks have 256 threads.
#include "repeats.cuh"
#include "text.cuh"

using namespace sbf;

// Calls `visit(kmer, is_valid, turn)` in all lanes for the warp's tile: in each of 32 turns the
// lanes have 32 consecutive windows. The k-mer is canonical.
template <class Visit>
__device__ inline void each_window(const Symbols& symbols, Visit visit) {
  __shared__ Text texts[8];
  const u64 first = thread_index() / 32 * TILE;
  if (first >= symbols.count) return;
  Text& text = texts[threadIdx.x / 32];
  text.load(symbols, first);
  const u32 valid = text.valid_windows();
  for (int turn = 0; turn < 32; turn++) {
    const int position = 32 * turn + lane_index();
    const u64 kmer = canonical<K>((u64)text.word_at(position, 1) << 32 | text.word_at(position, 0));
    visit(kmer, __shfl_sync(ALL_LANES, valid, turn) >> lane_index() & 1, turn);
  }
}

// HyperLogLog with 2^index_bits registers, of the windows that are not in `skipped`, if given.
extern "C" __global__ void sketch(const void* data, u64 count, u32 packed, const u32* skipped,
                                  u32* registers, u32 index_bits) {
  each_window({data, count, packed != 0}, [&](u64 kmer, bool is_valid, int turn) {
    if (skipped && skipped[thread_index() / 32 * 32 + turn] >> lane_index() & 1) return;
    const u64 hash = mix(kmer + 0x9E3779B97F4A7C15ULL);
    const u32 rank = __clzll(hash << index_bits | 1) + 1;
    u32* slot = registers + (hash >> (64 - index_bits));
    if (is_valid && rank > __ldcg(slot)) atomicMax(slot, rank);
  });
}

// A bit plane of the windows to leave out. `excluded` is sorted.
extern "C" __global__ void mask_windows(const void* data, u64 count, u32 packed,
                                        const u64* excluded, u64 excluded_count,
                                        u32 low_complexity, u32* skipped) {
  each_window({data, count, packed != 0}, [&](u64 kmer, bool is_valid, int turn) {
    const bool skip =
        is_valid &&
        ((low_complexity && is_low_complexity(kmer)) ||
         (excluded_count && excluded[last_at_most(excluded, excluded_count, kmer)] == kmer));
    const u32 bits = __ballot_sync(ALL_LANES, skip);
    if (lane_index() == turn) skipped[thread_index()] = bits;
  });
}

// Lowers `first_invalid` to the first symbol that has no code.
extern "C" __global__ void pack(const u8* letters, u64 count, u64* words, u64* first_invalid) {
  const u64 first = thread_index() * SYMBOLS_PER_WORD;
  if (first >= count) return;
  u64 word = 0;
  for (int i = 0; i < SYMBOLS_PER_WORD && first + i < count; i++) {
    u32 code;
    if (!encode_symbol(letters + (first + i) * SBF_SYMBOL_WIDTH, code))
      atomicMin(first_invalid, first + i);
    word |= (u64)code << i * SYMBOL_BITS;
  }
  words[thread_index()] = word;
}
