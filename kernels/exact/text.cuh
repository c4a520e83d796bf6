// Packed text, and the loop that every kernel of the exact index runs.
#pragma once

#include "../common.cuh"

#define FOR_EACH_ITEM(item, items)                                          \
  for (i64 item = i64(blockIdx.x) * blockDim.x + threadIdx.x; item < items; \
       item += i64(gridDim.x) * blockDim.x)

__device__ inline i64 smaller(i64 left, i64 right) { return left < right ? left : right; }

__device__ inline i64 larger(i64 left, i64 right) { return left < right ? right : left; }

// The 64 bits that start at a symbol. Earlier symbols are in higher bits, so windows compare as
// the suffixes do. Zero words follow the text.
__device__ inline u64 window(const u64* text, i64 bits, i64 position) {
  const u64 bit = u64(position * bits);
  const u32 shift = u32(bit & 63);
  return text[bit >> 6] << shift | text[(bit >> 6) + 1] >> 1 >> (63 - shift);
}
