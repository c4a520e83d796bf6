// From marked tokens to bytes. Segment i is `symbols[offsets[i]:offsets[i + 1]]`.
//
// Each segment first copies its own matches. A byte that comes from before the segment is left as
// UNKNOWN, with its place in the window there. Only a segment's *tail*, its last WINDOW bytes, can
// be referred to, so only tails are settled in order: within groups of segments, and then across
// the groups. All other bytes then follow at once.
#pragma once
#include "decode.cuh"

constexpr u16 UNKNOWN = 0x8000;

// A warp for each segment. It takes several steps of 32 bytes on one wait for memory, since a batch
// lasts as long as its longest segment.
extern "C" __global__ void copy_matches(u16* symbols, const i64* offsets, u64 links) {
  constexpr int STEPS = 4;
  const u64 link = thread_index() / 32;
  if (link >= links) return;
  u16* const own = symbols + offsets[link];
  const int size = offsets[link + 1] - offsets[link], lane = lane_index();
  const auto mark_at = [&](int at) -> u32 { return at < size ? own[at] : LITERAL; };
  u32 marks[STEPS], running = 0;
#pragma unroll
  for (int step = 0; step < STEPS; step++) marks[step] = mark_at(32 * step + lane);
  for (int base = 0; base < size; base += 32 * STEPS) {
    int sources[STEPS];  // from `base`; a symbol that has its value is its own source
    u32 values[STEPS];
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
      const u32 begun = __ballot_sync(ALL_LANES, marks[step] != 0) & low_bits(lane + 1);
      const u32 nearest = __shfl_sync(ALL_LANES, marks[step], 31 - __clz(begun | 1));
      const u32 token = begun ? nearest : running;
      running = __shfl_sync(ALL_LANES, token, 31);
      sources[step] = 32 * step + lane - (token & MATCH ? (int)(token - MATCH) + 1 : 0);
      values[step] = token & 255;
    }
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
      const int from = base + sources[step];
      if (from < 0) values[step] = UNKNOWN | (from + WINDOW);
      if ((from >= 0) & (from < base)) values[step] = own[from];
      if (from < base) sources[step] = 32 * step + lane;
      marks[step] = mark_at(base + 32 * (STEPS + step) + lane);
    }
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
#pragma unroll
      for (int earlier = 0; earlier < step; earlier++) {
        const u32 value = __shfl_sync(ALL_LANES, values[earlier], sources[step] % 32);
        if (sources[step] / 32 == earlier) values[step] = value;
      }
      int source = sources[step] / 32 == step ? sources[step] % 32 : lane;
      if (__ballot_sync(ALL_LANES, source != lane)) {  // matches within these 32 bytes
#pragma unroll
        for (int doubling = 0; doubling < 5; doubling++)
          source = __shfl_sync(ALL_LANES, source, source);
        values[step] = __shfl_sync(ALL_LANES, values[step], source);
      }
      if (base + 32 * step + lane < size) own[base + 32 * step + lane] = values[step];
    }
    __syncwarp();
  }
}

// Calls `store(at, settle(symbols[at]))` over the tail of [start, stop), with loads side by side.
template <class Settle, class Store>
__device__ inline void settle_tail(const u16* symbols, i64 start, i64 stop, Settle settle,
                                   Store store) {
  constexpr int AT_ONCE = 8;
  const int step = blockDim.x;
  for (i64 at = max(start, stop - WINDOW) + threadIdx.x; at < stop; at += AT_ONCE * step) {
    u16 values[AT_ONCE];
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++) values[i] = at + i * step < stop ? symbols[at + i * step] : 0;
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++) values[i] = settle(values[i]);
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++)
      if (at + i * step < stop) store(at + i * step, values[i]);
  }
  __syncthreads();
}

// A symbol that refers to the window before `start`, as one that refers to that before its group.
__device__ inline u16 for_group(u16 symbol, const u16* symbols, i64 start, i64 group_start) {
  const i64 source = start - WINDOW + (symbol - UNKNOWN);
  u16 result = symbol & UNKNOWN ? UNKNOWN | (source - group_start + WINDOW) : symbol;
  if ((symbol >= UNKNOWN) & (source >= group_start)) result = symbols[source];  // with no branch
  return result;
}

// `window` is the WINDOW bytes before the symbol's group.
__device__ inline u8 as_byte(u16 symbol, const u8* window) {
  return symbol & UNKNOWN ? window[symbol - UNKNOWN] : symbol;
}

// A block for each group of `group` segments.
extern "C" __global__ __launch_bounds__(1024) void settle_segments(u16* symbols, const i64* offsets,
                                                                   u64 links, u64 group) {
  const u64 first = blockIdx.x * group;
  for (u64 link = first + 1; link < min(first + group, links); link++) {
    const i64 start = offsets[link], group_start = offsets[first];
    settle_tail(
        symbols, start, offsets[link + 1],
        [&](u16 symbol) { return for_group(symbol, symbols, start, group_start); },
        [&](i64 at, u16 symbol) { symbols[at] = symbol; });
  }
}

// One block. `text` starts with the WINDOW bytes that came before the batch.
extern "C" __global__ __launch_bounds__(1024) void settle_groups(const u16* symbols,
                                                                 const i64* offsets, u64 links,
                                                                 u64 group, u8* text) {
  for (u64 first = 0; first + group < links; first += group) {
    const i64 start = offsets[first];
    settle_tail(
        symbols, start, offsets[first + group],
        [&](u16 symbol) { return as_byte(symbol, text + start); },
        [&](i64 at, u16 byte) { text[WINDOW + at] = byte; });
  }
}

// A thread writes 8 bytes, so `symbols` and `text` are padded to a multiple of 8 items. The groups'
// tails are written again while others read them, with the values that they have already.
extern "C" __global__ void settle_bytes(const u16* symbols, const i64* offsets, u64 links,
                                        u32 group, u8* text) {
  const i64 first = 8 * thread_index(), size = offsets[links];
  if (first >= size) return;
  const uint4 loaded = ((const uint4*)symbols)[thread_index()];
  const u32 pairs[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
  u32 link = last_at_most_near(offsets, links, first, size);
  i64 start = offsets[link], stop = offsets[link + 1], group_start = offsets[link - link % group];
  u16 own[8];
  u64 bytes = 0;
#pragma unroll
  for (int i = 0; i < 8; i++) own[i] = first + i < size ? pairs[i / 2] >> 16 * (i % 2) : 0;
  if (first + 8 <= stop) {  // in one segment, as nearly always: the loads go side by side
#pragma unroll
    for (int i = 0; i < 8; i++)
      if (first + i < stop - WINDOW) own[i] = for_group(own[i], symbols, start, group_start);
#pragma unroll
    for (int i = 0; i < 8; i++) own[i] = as_byte(own[i], text + group_start);
  } else {
#pragma unroll
    for (int i = 0; i < 8; i++) {
      if (!(own[i] & UNKNOWN)) continue;
      link = last_at_most(offsets, links, first + i);
      start = offsets[link], stop = offsets[link + 1], group_start = offsets[link - link % group];
      if (first + i < stop - WINDOW) own[i] = for_group(own[i], symbols, start, group_start);
      own[i] = as_byte(own[i], text + group_start);
    }
  }
#pragma unroll
  for (int i = 0; i < 8; i++) bytes |= (u64)own[i] << 8 * i;
  ((u64*)(text + WINDOW))[thread_index()] = bytes;
}
