// Finding the places where decoding could start. A false one costs only time, since no true
// segment ends there; a missed one only makes the segment before it longer.
#pragma once
#include "format.cuh"

using namespace sbf;

// `list[0]` counts the items offered, also those for which there was no room.
__device__ inline void append(i64* list, u64 room, i64 item) {
  const u64 place = atomicAdd((u64*)list, 1ULL);
  if (place < room) list[1 + place] = item;
}

// Members and stored blocks go to `starts`. Bit offsets that could begin a dynamic block, other
// than a member's last, and that list a complete code for the code lengths, go to `suspects`.
extern "C" __global__ __launch_bounds__(256) void find_starts(const void* data, u64 size,
                                                              i64* suspects, u64 suspect_room,
                                                              i64* starts, u64 start_room) {
  __shared__ u8 space_of_three[512];
  for (int three = threadIdx.x; three < 512; three += blockDim.x) {
    u32 space = 0;
    for (int rest = three; rest; rest >>= 3) space += rest & 7 ? 128 >> (rest & 7) : 0;
    space_of_three[three] = space;
  }
  __syncthreads();
  const Stored in = {(const u32*)data, size};
  for (u64 word = thread_index(); 4 * word < size; word += thread_count()) {
    const u32 a = in.word(word), b = in.word(word + 1);
    const u32 c = in.word(word + 2), d = in.word(word + 3);
#pragma unroll
    for (int shift = 0; shift < 32; shift += 8) {
      const u32 bytes = __funnelshift_r(a, b, shift);
      const bool is_member = is_member_start(bytes);
      if ((is_member || is_stored_length(bytes)) && 32 * word + shift + 32 <= in.bits())
        append(starts, start_room, start_at(32 * word + shift, is_member ? MEMBER : STORED));
    }
    const auto bit = [&](int offset) { return __funnelshift_r(a, b, offset); };
    const u32 too_many =
        (bit(4) & bit(5) & bit(6) & bit(7)) | (bit(9) & bit(10) & bit(11) & bit(12));
    for (u32 offsets = ~bit(0) & ~bit(1) & bit(2) & ~too_many; offsets; offsets &= offsets - 1) {
      const int offset = __ffs(offsets) - 1;
      const u32 first = __funnelshift_r(a, b, offset), second = __funnelshift_r(b, c, offset);
      const u64 later = (u64)__funnelshift_r(c, d, offset) << 32 | second;
      const u64 listed = (later << 15 | first >> 17) & low_bits(12 + 3 * (first >> 13 & 15));
      u32 space = 0;
#pragma unroll
      for (int at = 0; at < 57; at += 9) space += space_of_three[listed >> at & 511];
      if (space == 128) append(suspects, suspect_room, 32 * word + offset);
    }
  }
}

extern "C" __global__ void confirm_starts(const void* data, u64 size, const i64* suspects,
                                          u64 suspect_room, i64* starts, u64 start_room) {
  const Stored in = {(const u32*)data, size};
  const u64 count = min((u64)suspects[0], suspect_room);
  for (u64 index = thread_index(); index < count; index += thread_count()) {
    u64 at = suspects[1 + index] + 3;
    if (read_code_lengths(in, at, nullptr) && at <= in.bits())
      append(starts, start_room, start_at(suspects[1 + index], BLOCK));
  }
}
