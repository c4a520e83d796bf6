// A filter as seen from your own CUDA kernel. Compile with `DeviceView.options`, declare a
// parameter of type sbf::View, and pass `DeviceView.argument` for it.
#pragma once
#include "scheme.cuh"

namespace sbf {

// Read the k-mer spelled at `letters` into `kmer`; false if a letter is not in the alphabet.
__device__ inline bool encode_kmer(const u8* letters, u64& kmer) {
  bool valid = true;
  kmer = 0;
  for (int i = 0; i < K; i++) {
    u32 code;
    valid &= encode_symbol(letters + i * SBF_SYMBOL_WIDTH, code);
    kmer |= (u64)code << i * SYMBOL_BITS;
  }
  return valid;
}

// Does not own its memory: it is valid until the filter is closed or dropped.
struct View {
  u64* words;
  u64 shards;

  __device__ bool contains(u64 kmer) const {
    // Read past L1, so that a kernel sees what it has inserted itself.
    const ulonglong2* halves = (const ulonglong2*)words + 2 * shard_of(minimizer_of(kmer), shards);
    const ulonglong2 low = __ldcg(halves), high = __ldcg(halves + 1);
    const Shard shard = {{low.x, low.y, high.x, high.y}};
    u32 all = 1;
    for (int i = 0; i < SMERS; i++)
      all &= shard.test(digest_of(canonical<S>(kmer >> i * SYMBOL_BITS)));
    return all;
  }

  __device__ void insert(u64 kmer) const {
    Shard bits = {};
    for (int i = 0; i < SMERS; i++) bits.add(digest_of(canonical<S>(kmer >> i * SYMBOL_BITS)));
    u64* shard = words + 4 * shard_of(minimizer_of(kmer), shards);
    for (int w = 0; w < 4; w++) atomicOr(shard + w, bits.words[w]);
  }
};

}  // namespace sbf
