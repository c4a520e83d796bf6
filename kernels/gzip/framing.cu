// What surrounds deflate data in gzip: checksums, and the headers and trailers of BGZF blocks.
#include "format.cuh"

using namespace sbf;

// The product of two polynomials, modulo the CRC's. The highest bit stands for 1.
__device__ constexpr u32 crc_product(u32 a, u32 b) {
  u32 product = 0;
  for (int bit = 31; bit >= 0; bit--, b = crc_shift(b)) product ^= a >> bit & 1 ? b : 0;
  return product;
}

// Item n multiplies a CRC as 2^n zero bytes would.
struct Zeros {
  u32 factors[40] = {1u << 23};
  __device__ constexpr Zeros() {
    for (int n = 1; n < 40; n++) factors[n] = crc_product(factors[n - 1], factors[n - 1]);
  }
};
__device__ constexpr Zeros ZEROS;

// Zeroed `crcs` get the CRC-32 of each `text[bounds[i]:bounds[i + 1]]`; the first, unless it is
// empty, goes on from `earlier`. A CRC is linear, so each thread adds its own piece's part.
extern "C" __global__ __launch_bounds__(256) void checksum(const u8* text, const i64* bounds,
                                                           u64 ranges, u32 piece_bytes, u32 earlier,
                                                           u32* crcs) {
  __shared__ u32 tables[4][256];  // [n][b]: byte b, followed by n zeros
  u32 entry = threadIdx.x;
  for (int n = 0; n < 4; n++) {
    for (int bit = 0; bit < 8; bit++) entry = crc_shift(entry);
    tables[n][threadIdx.x] = entry;
  }
  __syncthreads();
  const auto add_word = [&](u32 crc, u32 word) {
    crc ^= word;
    return tables[3][crc & 255] ^ tables[2][crc >> 8 & 255] ^ tables[1][crc >> 16 & 255] ^
           tables[0][crc >> 24];
  };
  const auto add_words = [&](u32 crc, uint4 words) {
    return add_word(add_word(add_word(add_word(crc, words.x), words.y), words.z), words.w);
  };
  i64 at = thread_index() * piece_bytes;
  for (const i64 end = min(at + piece_bytes, bounds[ranges]); at < end;) {
    const u64 range = last_at_most(bounds, ranges, at);
    const i64 stop = min(end, bounds[range + 1]);
    u32 crc = at > bounds[range] ? 0 : range ? ~0u : ~earlier;
    while (at < stop) {
      const u64 address = (u64)(text + at);
      if (address % 128 == 0 && at + 128 <= stop) {  // a cache line would not last until its next use
        uint4 line[8];
#pragma unroll
        for (int i = 0; i < 8; i++) line[i] = __ldg((const uint4*)address + i);
#pragma unroll
        for (int i = 0; i < 8; i++) crc = add_words(crc, line[i]);
        at += 128;
      } else if (address % 16 == 0 && at + 16 <= stop) {
        crc = add_words(crc, __ldg((const uint4*)address));
        at += 16;
      } else {
        crc = crc >> 8 ^ tables[0][(crc ^ text[at++]) & 255];
      }
    }
    const u64 after = bounds[range + 1] - stop;
    for (u64 rest = after; rest; rest &= rest - 1)
      crc = crc_product(crc, ZEROS.factors[__ffsll(rest) - 1]);
    atomicXor(crcs + range, after ? crc : ~crc);
  }
}

// A CUDA block writes BGZF block i at `targets[i]`. Its deflate data is in slot i, unless that
// would be no shorter than the text in a stored block, which always fits.
extern "C" __global__ void frame_blocks(const u8* text, const i64* bounds, const u8* slots,
                                        u64 slot_bytes, const u32* crcs, const i64* targets,
                                        u8* out) {
  constexpr int HEADER = 18, TRAILER = 8, STORED_HEADER = 5;
  const u64 block = blockIdx.x, plain = bounds[block + 1] - bounds[block];
  const u32 size = targets[block + 1] - targets[block];
  const bool is_stored = size == HEADER + STORED_HEADER + plain + TRAILER;
  u8* const own = out + targets[block];
  const auto put = [&](u32 at, u64 value, int bytes) {
    if (threadIdx.x < bytes) own[at + threadIdx.x] = value >> 8 * threadIdx.x;
  };
  put(0, 0x04088B1FULL, 8);
  put(8, 0x000243420006FF00ULL, 8);  // an extra field of 6 bytes: "BC", with 2 bytes of size
  put(16, size - 1, 2);
  if (is_stored) put(HEADER, 1 | plain << 8 | (plain ^ 0xFFFF) << 24, STORED_HEADER);
  put(size - TRAILER, plain << 32 | crcs[block], TRAILER);
  const u8* const source = is_stored ? text + bounds[block] : slots + block * slot_bytes;
  const u32 first = HEADER + is_stored * STORED_HEADER;
  for (u32 at = first + threadIdx.x; at < size - TRAILER; at += blockDim.x)
    own[at] = source[at - first];
}
