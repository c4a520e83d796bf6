// Scans of the text for the members of blocks. sbf_dask/exact/blocks.py drives these kernels.
#include "order.cuh"

constexpr int MAX_BOUNDS = 1024;

// Which of the 64 positions of one word are to be sorted.
__device__ inline u64 wanted_bits(i64 length, const u64* chosen, i64 chosen_words, i64 word) {
  return chosen_words ? chosen[word] : ~u64(0) >> (64 - smaller(64, length - 64 * word));
}

__device__ inline i32 lowest_bit(u64 mask) { return __popcll((mask - 1) & ~mask); }

// Adds each wanted suffix to counts[number of bounds that it has reached]. An item is 64 positions.
extern "C" __global__ void count_buckets(i64 items, const u64* text, i64 bits, const i32* cover,
                                         const u32* ranks, i64 rank_count, i64 length,
                                         const u64* chosen, i64 chosen_words, const u64* bound_keys,
                                         const i64* bound_positions, i64 bounds, u64* counts) {
  __shared__ u32 tally[MAX_BOUNDS + 1];
  for (i32 bucket = threadIdx.x; bucket <= bounds; bucket += blockDim.x) tally[bucket] = 0;
  __syncthreads();
  const Order order(text, bits, cover, ranks, rank_count);
  FOR_EACH_ITEM(word, items) {
    for (u64 rest = wanted_bits(length, chosen, chosen_words, word); rest; rest &= rest - 1) {
      const i64 position = 64 * word + lowest_bit(rest);
      const u64 key = key_at(text, bits, position);
      i32 low = 0, high = i32(bounds);
      while (low < high) {
        const i32 middle = (low + high) >> 1;
        if (order.reaches(position, key, bound_positions[middle], bound_keys[middle])) {
          low = middle + 1;
        } else {
          high = middle;
        }
      }
      atomicAdd(&tally[low], 1u);
    }
  }
  __syncthreads();
  for (i32 bucket = threadIdx.x; bucket <= bounds; bucket += blockDim.x) {
    if (tally[bucket]) atomicAdd(&counts[bucket], u64(tally[bucket]));
  }
}

// Marks and counts the wanted suffixes between two bounds. An item is 64 positions.
extern "C" __global__ void mark_members(i64 items, const u64* text, i64 bits, const i32* cover,
                                        const u32* ranks, i64 rank_count, i64 length,
                                        const u64* chosen, i64 chosen_words, const u64* bound_keys,
                                        const i64* bound_positions, i64 first_word, u64* masks,
                                        i64* counts) {
  const Order order(text, bits, cover, ranks, rank_count);
  const u64 low_key = bound_keys[0], high_key = bound_keys[1];
  const i64 low = bound_positions[0], high = bound_positions[1];
  FOR_EACH_ITEM(item, items) {
    const i64 word = first_word + item;
    const i32 stop = i32(smaller(64, length - 64 * word));
    u64 mask = 0;
    for (i32 bit = 0; bit < stop; ++bit) {
      const i64 position = 64 * word + bit;
      const u64 key = key_at(text, bits, position);
      const bool inside = order.reaches(position, key, low, low_key) &&
                          !order.reaches(position, key, high, high_key);
      mask |= u64(inside) << bit;
    }
    mask &= wanted_bits(length, chosen, chosen_words, word);
    masks[item] = mask;
    counts[item] = __popcll(mask);
  }
}

// Lists every `step`-th marked position. `found` members came before this slab of words, and
// `ends` is the running total within it.
extern "C" __global__ void list_members(i64 items, const u64* masks, const i64* ends,
                                        i64 first_word, i64 found, i64 step, i64* positions) {
  FOR_EACH_ITEM(item, items) {
    u64 mask = masks[item];
    i64 ordinal = found + ends[item] - __popcll(mask);
    i64 place = (ordinal + step - 1) / step;
    for (; mask; mask &= mask - 1, ++ordinal) {
      if (ordinal == place * step) {
        positions[place++] = 64 * (first_word + item) + lowest_bit(mask);
      }
    }
  }
}
