// Statistics over a range of shards.
#include "common.cuh"

using namespace sbf;

// Adds to `histogram[b]` the number of shards with b bits set.
extern "C" __global__ void count_bits(const u64* words, u64 shards, u64* histogram) {
  __shared__ u32 counts[257];
  for (int b = threadIdx.x; b < 257; b += blockDim.x) counts[b] = 0;
  __syncthreads();
  for (u64 shard = thread_index(); shard < shards; shard += thread_count()) {
    const ulonglong2* halves = (const ulonglong2*)words + 2 * shard;
    const ulonglong2 low = halves[0], high = halves[1];
    atomicAdd(counts + __popcll(low.x) + __popcll(low.y) + __popcll(high.x) + __popcll(high.y), 1);
  }
  __syncthreads();
  for (int b = threadIdx.x; b < 257; b += blockDim.x)
    if (counts[b]) atomicAdd(histogram + b, (u64)counts[b]);
}

extern "C" __global__ void unite(u64* words, const u64* others, u64 count) {
  if (thread_index() < count) atomicOr(words + thread_index(), others[thread_index()]);
}
