// Packed runs (see exchange.cu) as one stream of symbols, in which each overlaps the one before.
//
// Neighbouring runs share up to k - 1 symbols, which are most of a run. Each run has a byte, its
// mark: its length, and the windows skipped since the run before, or `steps` if they share nothing.
#include "common.cuh"

using namespace sbf;

constexpr int K = SBF_K, SYMBOL_BITS = SBF_SYMBOL_BITS;

__device__ inline u32 steps_of(u32 longest) { return min(256 / longest - 1, (u32)K - 1); }

// The bits of a run's word `w` that belong to its own symbols.
__device__ inline u32 own_bits(u32 length, u32 w) {
  return low_bits(max((int)((length + K - 1) * SYMBOL_BITS) - (int)(32 * w), 0));
}

__device__ inline u64 first_bit(u32 end, u32 length) {
  return (u64)(end - (length + K - 1)) * SYMBOL_BITS;
}

extern "C" __global__ void mark_runs(const u32* runs, const u32* positions, u64 count, u32 words,
                                     u32 longest, u8* marks) {
  const u64 i = thread_index();
  if (i >= count) return;
  u32 skipped = steps_of(longest);
  if (i && positions[i] > positions[i - 1])
    skipped = min(skipped, positions[i] - positions[i - 1] - (runs[i * words - 1] >> 27));
  marks[i] = skipped * longest + (runs[(i + 1) * words - 1] >> 27) - 1;
}

// The symbols that each run adds to the stream. Their running sum gives `ends`.
extern "C" __global__ void measure_runs(const u8* marks, u64 count, u32 longest, u32* added) {
  const u64 i = thread_index();
  if (i >= count) return;
  const u32 skipped = marks[i] / longest;
  added[i] = marks[i] % longest + 1 + (skipped < steps_of(longest) ? skipped : K - 1);
}

// `stream` starts as zeros, and has `words` to spare. Where runs overlap, they set the same bits.
extern "C" __global__ void join_runs(const u32* runs, const u32* ends, u64 count, u32 words,
                                     u32* stream) {
  const u64 i = thread_index();
  if (i >= count) return;
  const u32 length = runs[(i + 1) * words - 1] >> 27;
  const u64 bit = first_bit(ends[i], length);
  u64 pending = 0;
  for (u32 w = 0; w <= words; w++, pending >>= 32) {
    if (w < words) pending |= (u64)(runs[i * words + w] & own_bits(length, w)) << bit % 32;
    if ((u32)pending) atomicOr(stream + bit / 32 + w, (u32)pending);
  }
}

extern "C" __global__ void split_runs(const u32* stream, const u8* marks, const u32* ends,
                                      u64 count, u32 words, u32 longest, u32* runs) {
  const u64 i = thread_index();
  if (i >= count) return;
  const u32 length = marks[i] % longest + 1;
  const u64 bit = first_bit(ends[i], length);
  for (u32 w = 0; w < words; w++) {
    const u32* from = stream + bit / 32 + w;
    const u32 symbols = __funnelshift_r(from[0], from[1], bit % 32) & own_bits(length, w);
    runs[i * words + w] = symbols | (w == words - 1 ? length << 27 : 0);
  }
}
