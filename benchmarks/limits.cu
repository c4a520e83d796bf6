// The most that a kernel can do which touches one random 32-byte sector per super-k-mer.
using u64 = unsigned long long;

__device__ u64 scattered(u64 index, u64 sectors) {
  index = (index + 1) * 0x9E3779B97F4A7C15ULL;
  return __umul64hi((index ^ index >> 32) * 0xD6E8FEB86659FD93ULL, sectors);
}

extern "C" __global__ void read_sectors(ulonglong2* halves, u64 sectors) {
  const u64 at = 2 * scattered(blockIdx.x * (u64)blockDim.x + threadIdx.x, sectors);
  const ulonglong2 low = __ldg(halves + at), high = __ldg(halves + at + 1);
  if (low.x + low.y + high.x + high.y == ~0ULL) halves[at] = high;  // keeps the loads
}

// Four threads share a sector.
extern "C" __global__ void update_sectors(u64* words, u64 sectors) {
  const u64 thread = blockIdx.x * (u64)blockDim.x + threadIdx.x;
  atomicOr(words + 4 * scattered(thread / 4, sectors) + thread % 4, 1ULL << thread % 61);
}
