// The fields of a BAM record (SAM specification, section 4.2).
#pragma once
#include "common.cuh"

namespace sbf {

constexpr int NAME_OFFSET = 36;

struct Record {
  const u8* bytes;  // from its size field, at any alignment

  __device__ u32 half(int at) const { return bytes[at] | (u32)bytes[at + 1] << 8; }
  __device__ u32 word(int at) const { return half(at) | half(at + 2) << 16; }

  __device__ i64 size() const { return 4 + (i64)word(0); }
  __device__ bool has_place() const { return (word(4) & word(24)) != 0xFFFFFFFFu; }
  __device__ int name_bytes() const { return bytes[12]; }
  __device__ u32 flags() const { return half(18); }
  __device__ i64 letters() const { return word(20); }
  __device__ i64 sequence() const { return NAME_OFFSET + name_bytes() + 4 * half(16); }
  __device__ i64 qualities() const { return sequence() + (letters() + 1) / 2; }

  __device__ int name_length() const {  // a name ends in one NUL or more
    int length = name_bytes();
    while (length && !bytes[NAME_OFFSET + length - 1]) length--;
    return length;
  }
};

}  // namespace sbf
