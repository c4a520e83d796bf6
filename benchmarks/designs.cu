// Three ways to ask which references hold a read's k-mers. Each query counts its hits, over all
// references, so the count of the exact one tells how many of the others' are false.
#include "../kernels/collection/entries.cuh"

using namespace sbf;

constexpr int INTERLEAVED_HASHES = 3, COUNTERS = 1024;

__device__ inline void count(u64* counters, u32 hits) {
  hits = warp_prefix_sum(hits);
  if (lane_index() == 31) atomicAdd(counters + thread_index() / 32 % COUNTERS, (u64)hits);
}

__device__ inline u64 symbols_at(const u64* packed, u64 position) {
  const int shift = position % 32 * 2;
  return packed[position / 32] >> shift | packed[position / 32 + 1] << 1 << (63 - shift);
}

// The product's entries: the flanks are compared.
extern "C" __global__ void query_exact(const u64* shapes, const i64* begins, const u32* sizes,
                                       u64 seeds, const u64* entries, u64* counters) {
  const u64 seed = thread_index();
  u32 hits = 0;
  for (u32 at = 0; seed < seeds && at < sizes[seed]; at++)
    hits += __popc(shared_windows({shapes[seed]}, {entries[2 * (begins[seed] + at) + 1]}));
  count(counters, hits);
}

// A directory from minimizer to references, in front of Super Bloom shards salted with those.
struct SaltedRun {
  static constexpr int DIGESTS = MMERS + SMERS - 1;
  u32 digests[DIGESTS];
  int length;

  __device__ SaltedRun(const u64* packed, Shape shape, u32 position) {
    length = shape.last_window() - shape.first_window() + 1;
#pragma unroll
    for (int j = 0; j < DIGESTS; j++)
      digests[j] =
          digest_of(canonical<S>(symbols_at(packed, position - FLANK + shape.first_window() + j)));
  }

  __device__ static u64 place(u64 key, u64 reference, u64 shards) {
    return 4 * shard_of(key << 16 | reference, shards);
  }
};

extern "C" __global__ void insert_salted(const u64* packed, const u64* keys, const u64* shapes,
                                         const u32* positions, u64 seeds, u32 span, u64* words,
                                         u64 shards) {
  const u64 seed = thread_index();
  if (seed >= seeds) return;
  const SaltedRun run(packed, {shapes[seed]}, positions[seed]);
  Shard bits = {};
  for (int j = 0; j < run.length + SMERS - 1; j++) bits.add(run.digests[j]);
  u64* shard = words + SaltedRun::place(keys[seed], positions[seed] / span, shards);
  for (int w = 0; w < 4; w++) atomicOr(shard + w, bits.words[w]);
}

extern "C" __global__ void query_salted(const u64* packed, const u64* keys, const u64* shapes,
                                        const u32* positions, const i64* begins, const u32* sizes,
                                        u64 seeds, const u64* entries, const u64* words, u64 shards,
                                        u64* counters) {
  const u64 seed = thread_index();
  u32 hits = 0;
  if (seed < seeds && sizes[seed]) {
    const SaltedRun run(packed, {shapes[seed]}, positions[seed]);
    for (u32 at = 0, before = ~0u; at < sizes[seed]; at++) {
      const u32 reference = Shape{entries[2 * (begins[seed] + at) + 1]}.reference();
      if (reference == before) continue;
      const Shard shard =
          load_shard(words + SaltedRun::place(keys[seed], before = reference, shards));
      u32 held = 0, windows = low_bits(run.length);
#pragma unroll
      for (int j = 0; j < run.DIGESTS; j++) held |= (shard.test(run.digests[j]) & 1) << j;
#pragma unroll
      for (int j = 0; j < SMERS; j++) windows &= held >> j;
      hits += __popc(windows);
    }
  }
  count(counters, hits);
}

// An interleaved Bloom filter: a k-mer picks rows, which have a bit for each reference. A thread
// takes one word of one k-mer's rows. Records are `span` - 1 long, and hold only bases.
template <class Visit>
__device__ inline bool each_row(const u64* packed, u64 position, u32 span, u64 rows, Visit visit) {
  if ((u32)position % span + K >= span) return false;
  const u64 kmer = canonical<K>(symbols_at(packed, position));
#pragma unroll
  for (u64 hash = 0; hash < INTERLEAVED_HASHES; hash++) visit(shard_of(kmer + (hash << 62), rows));
  return true;
}

extern "C" __global__ void insert_interleaved(const u64* packed, u64 symbols, u32 span, u32* words,
                                              u64 rows, u32 width) {
  const u32 reference = thread_index() / span;
  if (thread_index() < symbols)
    each_row(packed, thread_index(), span, rows, [&](u64 row) {
      atomicOr(words + row * width + reference / 32, 1u << reference % 32);
    });
}

extern "C" __global__ void query_interleaved(const u64* packed, u64 symbols, u32 span,
                                             const u32* words, u64 rows, u32 width, u32 lanes,
                                             u64* counters) {
  u64 picked[INTERLEAVED_HASHES];
  u32 hits = 0, found = 0;
  const u64 position = thread_index() >> __ffs(lanes) - 1;
  if (position < symbols &&
      each_row(packed, position, span, rows, [&](u64 row) { picked[found++] = row; }))
    for (u32 word = threadIdx.x & lanes - 1; word < width; word += lanes) {
      u32 all = ~0u;
#pragma unroll
      for (int hash = 0; hash < INTERLEAVED_HASHES; hash++)
        all &= __ldg(words + picked[hash] * width + word);
      hits += __popc(all);
    }
  count(counters, hits);
}
