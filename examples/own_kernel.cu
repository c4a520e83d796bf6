// Inserts the k-mers that a filter lacks, and counts them.
#include "view.cuh"

extern "C" __global__ void add_new(sbf::View filter, const u8* letters, u64 windows, u32* added) {
  const u64 window = blockIdx.x * (u64)blockDim.x + threadIdx.x;
  u64 kmer;
  if (window >= windows || !sbf::encode_kmer(letters + window, kmer)) return;
  if (filter.contains(kmer)) return;
  filter.insert(kmer);
  atomicAdd(added, 1);
}
