// Packing text, sorting ties and ranking the sample. sbf_dask/exact/order.py drives these kernels.
#include "order.cuh"

constexpr i64 MERGE_TILE = 8;

// Flags each byte value that occurs. An item is a letter.
extern "C" __global__ void note_letters(i64 items, const u8* letters, u8* present) {
  FOR_EACH_ITEM(item, items) {
    if (!present[letters[item]]) present[letters[item]] = 1;
  }
}

// An item is an output word. A symbol may straddle two of them.
extern "C" __global__ void pack_symbols(i64 items, const u8* letters, i64 length, const u16* codes,
                                        i64 bits, u64* words) {
  FOR_EACH_ITEM(item, items) {
    const i64 stop = smaller(length, (64 * item + 63) / bits + 1);
    u64 word = 0;
    for (i64 position = 64 * item / bits; position < stop; ++position) {
      const u64 code = codes[letters[position]];
      const i64 spare = 64 * (item + 1) - (position + 1) * bits;
      word |= spare >= 0 ? code << spare : code >> -spare;
    }
    words[item] = word;
  }
}

extern "C" __global__ void read_keys(i64 items, const u64* text, i64 bits, const i64* positions,
                                     u64* keys) {
  FOR_EACH_ITEM(item, items) keys[item] = key_at(text, bits, positions[item]);
}

// Writes places `first` to `last` of the merge of source[start, middle) and source[middle, end).
// A binary search along the merge path finds where those places begin in each run.
__device__ void merge_pair(const Order& order, const i64* source, i64* target, i64 start,
                           i64 middle, i64 end, i64 first, i64 last) {
  const i64 done = first - start;
  i64 low = larger(0, done - (end - middle)), high = smaller(done, middle - start);
  while (low < high) {
    const i64 taken = (low + high) >> 1;
    if (order.precedes(source[middle + done - 1 - taken], source[start + taken])) {
      high = taken;
    } else {
      low = taken + 1;
    }
  }
  i64 left = start + low, right = middle + done - low;
  for (i64 place = first; place < last; ++place) {
    const bool from_right =
        right < end && (left == middle || order.precedes(source[right], source[left]));
    target[place] = source[from_right ? right++ : left++];
  }
}

// One merge-sort pass over all tied groups, whose runs of `width` suffixes are sorted. Group g
// begins at starts[g], and `ends` is the running total of group sizes. An item is MERGE_TILE
// outputs of that total, so one huge group spreads over the device as well as many small ones.
extern "C" __global__ void merge_runs(i64 items, const u64* text, i64 bits, const i32* cover,
                                      const u32* ranks, i64 rank_count, const i64* starts,
                                      const i64* ends, i64 groups, i64 width, const i64* source,
                                      i64* target) {
  const Order order(text, bits, cover, ranks, rank_count);
  FOR_EACH_ITEM(item, items) {
    i64 done = item * MERGE_TILE;
    const i64 stop = smaller(done + MERGE_TILE, ends[groups - 1]);
    i64 group = 0, high = groups - 1;
    while (group < high) {
      const i64 middle = (group + high) >> 1;
      if (ends[middle] <= done) {
        group = middle + 1;
      } else {
        high = middle;
      }
    }
    while (done < stop) {
      const i64 before = group ? ends[group - 1] : 0;
      const i64 place = starts[group] + done - before;
      const i64 start = place - ((done - before) & (2 * width - 1));
      const i64 end = smaller(start + 2 * width, starts[group] + ends[group] - before);
      const i64 count = smaller(end - place, stop - done);
      merge_pair(order, source, target, start, smaller(start + width, end), end, place,
                 place + count);
      done += count;
      group += done == ends[group];
    }
  }
}

// Turns the sorted sample's positions into sample indices, and clears the head flag of each
// suffix that agrees with the one before it for a whole period.
extern "C" __global__ void name_sample(i64 items, const u64* text, i64 bits, const i32* cover,
                                       const u32* ranks, i64 rank_count, const i64* positions,
                                       i64* indices, u8* heads) {
  const Order order(text, bits, cover, ranks, rank_count);
  FOR_EACH_ITEM(item, items) {
    const i64 position = positions[item];
    indices[item] = order.sample_index(position);
    if (item && key_at(text, bits, positions[item - 1]) == key_at(text, bits, position)) {
      heads[item] = order.precedes(positions[item - 1], position);
    }
  }
}

// Gives each sampled suffix the row of its group's head. Groups are numbered from 1.
extern "C" __global__ void assign_ranks(i64 items, const i64* indices, const i32* groups,
                                        const u32* head_rows, u32* ranks) {
  FOR_EACH_ITEM(item, items) ranks[indices[item]] = head_rows[groups[item] - 1];
}

// The keys of one doubling round: a suffix's own rank, then the rank `step` samples further on.
extern "C" __global__ void read_rank_pairs(i64 items, const i64* indices, const u32* ranks,
                                           i64 size, i64 step, u64* keys) {
  FOR_EACH_ITEM(item, items) {
    const i64 index = indices[item];
    keys[item] = u64(ranks[index]) << 32 | ranks[smaller(index + step, size)];
  }
}
