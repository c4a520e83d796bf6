// Look-ups in the suffix array. sbf_dask/exact/searcher.py drives these kernels.
//
// `strands` holds a batch's packed reads and then their reverse complement: the base at position p
// pairs with the one at `mirror - p`.
#include "deque.cuh"
#include "search.cuh"

// Makes the table of prefixes one base longer than those of `prefixes`. An item is an entry.
extern "C" __global__ void refine_prefixes(i64 items, const u64* text, const u32* rows, i64 wide,
                                           const i64* prefixes, i64 prefix_length, i64* refined) {
  const SuffixIndex index = {text, rows, wide, prefixes, prefix_length};
  FOR_EACH_ITEM(item, items) {
    i64 row = prefixes[item >> 2];
    if (item & 3) {
      u64 key = 0;
      for (i64 base = prefix_length; base >= 0; --base)
        key = key << BITS | 4 | (item >> 2 * base & 3);
      row = index.first_at_least({row, prefixes[(item >> 2) + 1]}, 0, key, prefix_length + 1);
    }
    refined[item] = row;
  }
}

// Flags the k-mers of `strands` that are worth a look-up. An item is `stride` neighbouring k-mers,
// which share their last one's first k - stride + 1 bases: if the text lacks those, it lacks them
// all. If `filtered`, a k-mer also needs a flag in `passed` on its forward strand.
extern "C" __global__ void flag_kmers(i64 items, const u64* text, const u32* rows, i64 wide,
                                      const i64* prefixes, i64 prefix_length, const u64* strands,
                                      i64 mirror, i64 k, const u8* passed, i64 filtered, i64 stride,
                                      u32* flags) {
  const SuffixIndex index = {text, rows, wide, prefixes, prefix_length};
  FOR_EACH_ITEM(item, items) {
    const i64 first = item * stride, last = smaller(first + stride, mirror - k + 2);
    const auto passes = [&](i64 at) {
      return !filtered || passed[smaller(at, mirror - at - k + 1)];
    };
    bool wanted = false;
    for (i64 at = first; at < last && !wanted; ++at) wanted = passes(at);
    if (wanted && (stride == 1 || index.find(strands, first + stride - 1, k - stride + 1).size())) {
      for (i64 at = first; at < last; ++at) flags[at] = passes(at);
    }
  }
}

// Looks up each k-mer that is flagged in `range_sizes`. An item is a position. Sizes saturate.
extern "C" __global__ void find_kmers(i64 items, const u64* text, const u32* rows, i64 wide,
                                      const i64* prefixes, i64 prefix_length, const u64* strands,
                                      i64 k, i64* range_rows, u32* range_sizes) {
  const SuffixIndex index = {text, rows, wide, prefixes, prefix_length};
  FOR_EACH_ITEM(item, items) {
    if (!range_sizes[item]) continue;
    const Range range = index.find(strands, item, k);
    range_rows[item] = range.low;
    range_sizes[item] = u32(smaller(range.size(), MAX_RANGE));
  }
}

// Looks up whole queries. Item 2q is query q, and item 2q + 1 is its reverse complement, which
// finds nothing if it is the same sequence.
extern "C" __global__ void find_queries(i64 items, const u64* text, const u32* rows, i64 wide,
                                        const i64* prefixes, i64 prefix_length, const u64* strands,
                                        i64 mirror, i64 k, const u8* passed, i64 filtered,
                                        const i64* starts, const i64* lengths, i64* range_rows,
                                        i64* range_sizes) {
  const SuffixIndex index = {text, rows, wide, prefixes, prefix_length};
  FOR_EACH_ITEM(item, items) {
    const i64 forward = starts[item >> 1], length = lengths[item >> 1];
    const i64 reverse = mirror - forward - length + 1;
    const bool rejected = filtered && length >= k && !passed[forward];
    const bool repeated = (item & 1) && same_symbols(strands, forward, reverse, length);
    Range range = {0, 0};
    if (length && !rejected && !repeated)
      range = index.find(strands, item & 1 ? reverse : forward, length);
    range_rows[item] = range.low;
    range_sizes[item] = range.size();
  }
}

// Spells out packed text, with N for a separator. An item is a letter.
extern "C" __global__ void spell_text(i64 items, const u64* text, u8* letters) {
  FOR_EACH_ITEM(item, items) letters[item] = "NNNNACGT"[symbols(text, item, 1)];
}
