// Insert and query against one range of shards. A warp takes one tile.
#include "runs.cuh"

using namespace sbf;

#ifndef SBF_PREFETCH
#define SBF_PREFETCH 1
#endif

// Start every run's shard on its way to L2, to arrive while the s-mers are hashed.
__device__ inline void prefetch_shards(const Tile& tile, int run_count, const Range& range) {
#if defined(__CUDA_ARCH__) && SBF_PREFETCH
  for (int index = lane_index(); index < run_count; index += 32)
    if (const u64* shard = range.find(tile.run(index).minimizer))
      asm volatile("prefetch.global.L2 [%0];" ::"l"(shard));
#endif
}

// Leaves the answers in `tile.found`. Runs that belong to another range stay misses.
template <bool WITH_EVIDENCE>
__device__ inline Tile::Windows look_up(Tile& tile, const Symbols& symbols, const Range& range) {
  tile.found.hits[lane_index()] = tile.found.sparse[lane_index()] = 0;
  const Tile::Windows windows = tile.find_runs(symbols, nullptr);
  prefetch_shards(tile, windows.run_count, range);
  tile.hash_smers();
  for (int index = lane_index(); index < windows.run_count; index += 32) {
    const Run run = tile.run(index);
    const u64* words = range.find(run.minimizer);
    if (!words) continue;
    const Shard shard = load_shard(words);
    const u32 hits = find_hits(shard, tile.digests + run.position, run.length);
    if (!hits) continue;
    mark(tile.found.hits, run.position, hits);
    if (WITH_EVIDENCE && shard.is_sparse()) mark(tile.found.sparse, run.position, hits);
  }
  __syncwarp();
  return windows;
}

// Adds the number of valid windows, whichever range they belong to, to `inserted`.
extern "C" __global__ __launch_bounds__(256) void insert(const void* data, u64 count, u32 packed,
                                                         u64* words, u64 total, u64 first,
                                                         u64 owned, const u32* skipped,
                                                         u64* inserted) {
  if (Tile::first_window() >= count) return;
  Tile& tile = Tile::of_this_warp();
  const Range range = {words, total, first, owned};
  const Tile::Windows windows = tile.find_runs({data, count, packed != 0}, skipped);
  tile.hash_smers();
  for (int base = 0; base < windows.run_count; base += 32) {
    u64* target = nullptr;
    Shard bits = {};
    if (base + lane_index() < windows.run_count) {
      const Run run = tile.run(base + lane_index());
      target = range.find(run.minimizer);
      bits = bits_of_run(tile.digests + run.position, run.length);
    }
    tile.writer.write(target, bits);
  }
  const u32 valid = __reduce_add_sync(ALL_LANES, __popc(windows.valid));
  if (lane_index() == 0) atomicAdd(inserted, (u64)valid);
}

// One byte per window: `flags` has count - K + 1 of them.
extern "C" __global__ __launch_bounds__(256) void contains(const void* data, u64 count, u32 packed,
                                                           u64* words, u64 total, u64 first,
                                                           u64 owned, void* flags) {
  if (Tile::first_window() + K > count) return;
  Tile& tile = Tile::of_this_warp();
  look_up<false>(tile, {data, count, packed != 0}, {words, total, first, owned});
  u8* out = (u8*)flags + Tile::first_window();
  const u64 left = count - (K - 1) - Tile::first_window();
  if (left >= TILE && (u64)out % 16 == 0) {
#pragma unroll
    for (int turn = 0; turn < 2; turn++) {
      const int piece = 32 * turn + lane_index();
      const u32 hits = ((const u16*)tile.found.hits)[piece];
      const auto bytes = [&](int at) { return (hits >> at & 15) * 0x00204081u & 0x01010101u; };
      __stcs((uint4*)out + piece, make_uint4(bytes(0), bytes(4), bytes(8), bytes(12)));
    }
  } else {
    for (int i = lane_index(); i < min(left, (u64)TILE); i += 32)
      out[i] = tile.found.hits[i / 32] >> i % 32 & 1;
  }
}

// Four bit planes of `plane_words` each: valid, last of its super-k-mer, hit, hit in a sparse shard.
extern "C" __global__ __launch_bounds__(256) void probe(const void* data, u64 count, u32 packed,
                                                        u64* words, u64 total, u64 first, u64 owned,
                                                        u32* planes, u64 plane_words) {
  if (Tile::first_window() >= count) return;
  Tile& tile = Tile::of_this_warp();
  const Tile::Windows windows =
      look_up<true>(tile, {data, count, packed != 0}, {words, total, first, owned});
  planes += thread_index();
  planes[0] = windows.valid;
  planes[plane_words] = windows.last;
  planes[2 * plane_words] = tile.found.hits[lane_index()];
  planes[3 * plane_words] = tile.found.sparse[lane_index()];
}
