// From the probe's bit planes to counts per record. Bits are counted per word, summed along each
// plane, and a record's count is a difference of two sums: so record lengths do not matter.
#include "common.cuh"

using namespace sbf;

constexpr int MEASURES = 5;  // k-mers, hits, covered symbols, hit shards, sparse hits

// `measures` gets one plane per measure, and `counts` the number of bits in each of its words.
extern "C" __global__ void measure(const u32* planes, u64 plane_words, u32 k, u32* measures,
                                   u32* counts) {
  const u64 word = thread_index();
  if (word >= plane_words) return;
  const auto read = [&](int plane, u64 back) -> u64 {
    return word >= back ? planes[plane * plane_words + word - back] : 0;
  };
  const u32 hits = read(2, 0);

  // A symbol is covered by a hit in any of the k windows that hold it.
  u64 covered = hits;
  for (u32 span = 1; span < k; span *= 2) covered |= covered << min(span, k - span);
  if (const u64 earlier = read(2, 1) << 32 | read(2, 2))
    covered |= low_bits(max((int)k - 1 - __clzll(earlier), 0));

  // A hit counts as a new shard unless its super-k-mer had one within the last min(k - 1, 32)
  // windows. The bound keeps the count the same wherever a long record is cut.
  const u64 goes_on = ~(read(1, 0) << 32 | read(1, 1));
  u64 reach = (u64)hits << 32 | read(2, 1), followers = 0;
  for (u32 step = 0; step < min(k - 1, 32u) && reach; step++) {
    reach = (reach & goes_on) << 1;
    followers |= reach;
  }

  const u32 bits[MEASURES] = {(u32)read(0, 0), hits, (u32)covered, hits & ~(u32)(followers >> 32),
                              (u32)read(3, 0)};
#pragma unroll
  for (int m = 0; m < MEASURES; m++) {
    measures[m * plane_words + word] = bits[m];
    counts[m * plane_words + word] = __popc(bits[m]);
  }
}

// `table` has a row of lengths and one per measure, in items of `item_bytes`. The first `lead`
// positions of the first record and the last `trail` of the last one are other chunks' to count.
// `sums` may wrap around: only differences are used.
extern "C" __global__ void tally(const u32* measures, const u32* sums, u64 plane_words,
                                 const i64* starts, const i64* lengths, u64 records, i64 lead,
                                 i64 trail, u32 symbol_width, void* table, u32 item_bytes) {
  const u64 record = thread_index();
  if (record >= records) return;
  const auto store = [&](int row, u64 value) {
    const u64 at = row * records + record;
    if (item_bytes == 1) ((u8*)table)[at] = value;
    if (item_bytes == 2) ((u16*)table)[at] = value;
    if (item_bytes == 4) ((u32*)table)[at] = value;
  };
  const i64 from = starts[record] + (record == 0 ? lead : 0);
  const i64 to = max(starts[record + 1] - 1 - (record == records - 1 ? trail : 0), from);
  store(0, lengths[record]);
#pragma unroll
  for (int m = 0; m < MEASURES; m++) {
    const auto before = [&](i64 position) -> u32 {
      const u64 word = m * plane_words + position / 32;
      return sums[word] - __popc(measures[word] >> position % 32);
    };
    store(1 + m, (before(to) - before(from)) * (m == 2 ? symbol_width : 1));
  }
}

// The per-read call on a tally: `Call.matched` in sbf_dask/bloom/calling.py. Division and square
// root are correctly rounded in double precision, here as on the host.
extern "C" __global__ void call(const void* table, u32 item_bytes, u64 records, u32 by_shards,
                                u64 min_hits, u64 min_covered, double min_fraction, u8* matched) {
  const u64 record = thread_index();
  if (record >= records) return;
  const auto load = [&](int row) -> u64 {
    const u64 at = row * records + record;
    if (item_bytes == 1) return ((const u8*)table)[at];
    if (item_bytes == 2) return ((const u16*)table)[at];
    return item_bytes == 4 ? ((const u32*)table)[at] : ((const u64*)table)[at];
  };
  const u64 kmers = load(1), hits = load(2);
  bool is_matched = hits >= min_hits && load(3) >= min_covered;
  if (is_matched && min_fraction > 0) is_matched = (double)hits / (double)kmers >= min_fraction;
  if (is_matched && by_shards && hits < kmers) {
    const u64 more = (u64)sqrt((double)(kmers / 160)) + kmers / 4000;
    is_matched = load(4) >= 3 + more || load(5) >= more + 4 + (kmers >= 64);
  }
  matched[record] = is_matched;
}
