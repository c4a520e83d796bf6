// Unaligned BAM records (SAM specification, section 4.2): finding them, and spelling them as FASTQ.
// sbf_dask/reads/bam_parser.py is the same on the host.
//
// A record says only where the next one starts. So every offset is tried as a start, and the
// launcher keeps those that the chain from the first record reaches.
#include "bam.cuh"

using namespace sbf;

constexpr u32 UNMAPPED = 0x4, REVERSED = 0x10, NOT_PRIMARY = 0x900;
constexpr int MISSING_QUALITY = 255;

// Whether a whole record that we accept lies in the `room` bytes from here.
__device__ inline bool is_record(Record record, i64 room, i64 max_read) {
  if (room < NAME_OFFSET || record.bytes[4] != 0xFF || record.has_place()) return false;
  if ((record.flags() & (UNMAPPED | NOT_PRIMARY)) != UNMAPPED) return false;
  if (record.letters() > max_read || record.size() > room ||
      record.qualities() + record.letters() > record.size())
    return false;
  const int length = record.name_length();
  for (int i = 0; i < length; i++)
    if (record.bytes[NAME_OFFSET + i] < ' ') return false;
  return length < record.name_bytes();
}

// A bit for each offset, in groups of 32: a warp tries 32 groups, one after another.
extern "C" __global__ void find_starts(const u8* data, i64 size, i64 max_read, u64 groups,
                                       u32* masks, i64* counts) {
  const u64 first_group = thread_index() - lane_index();
  if (first_group >= groups) return;
  u32 mask = 0;
  for (int turn = 0; turn < 32 && first_group + turn < groups; turn++) {
    const i64 at = 32 * (first_group + turn) + lane_index();
    const u32 found = __ballot_sync(ALL_LANES, is_record({data + at}, size - at, max_read));
    if (turn == lane_index()) mask = found;
  }
  if (thread_index() >= groups) return;
  masks[thread_index()] = mask;
  counts[thread_index()] = __popc(mask);
}

extern "C" __global__ void list_starts(const u8* data, const u32* masks, const i64* sums,
                                       u64 groups, i64* starts, i64* stops) {
  const u64 group = thread_index();
  if (group >= groups) return;
  i64 slot = sums[group] - __popc(masks[group]);
  for (u32 mask = masks[group]; mask; mask &= mask - 1, slot++) {
    starts[slot] = 32 * group + __ffs(mask) - 1;
    stops[slot] = starts[slot] + Record{data + starts[slot]}.size();
  }
}

// `sizes` has a leading zero, ready for a prefix sum.
extern "C" __global__ void fastq_sizes(const u8* data, const i64* offsets, u64 records,
                                       i64* sizes) {
  if (thread_index() >= records) return;
  const Record record = {data + offsets[thread_index()]};
  sizes[thread_index() + 1] = record.name_length() + 2 * record.letters() + 6;
}

// A record as the four lines of FASTQ, in the direction in which it was sequenced.
struct Spelling {
  const u8 *name, *sequence, *qualities;
  i64 name_length, letters;
  bool is_reversed;

  __device__ explicit Spelling(Record record)
      : name(record.bytes + NAME_OFFSET),
        sequence(record.bytes + record.sequence()),
        qualities(record.bytes + record.qualities()),
        name_length(record.name_length()),
        letters(record.letters()),
        is_reversed(record.flags() & REVERSED) {}

  __device__ i64 size() const { return name_length + 2 * letters + 6; }
  __device__ i64 stored(i64 i) const { return is_reversed ? letters - 1 - i : i; }

  __device__ u8 letter(i64 i) const {
    u32 code = sequence[i / 2] >> (i % 2 ? 0 : 4) & 15;
    if (is_reversed) code = __brev(code) >> 28;
    // "=ACMGRSV" and "TWYHKDBN", the first letter in the lowest byte.
    return (code < 8 ? 0x565352474D43413DULL : 0x4E42444B48595754ULL) >> 8 * (code % 8);
  }

  __device__ u8 quality(i64 i) const {
    return qualities[i] == MISSING_QUALITY ? 'B' : '!' + min((int)qualities[i], 93);
  }

  __device__ u8 operator[](i64 at) const {
    if (at <= name_length) return at ? name[at - 1] : '@';
    at -= name_length + 2;
    if (at >= 0 && at < letters) return letter(stored(at));
    at -= letters + 3;
    if (at >= 0 && at < letters) return quality(stored(at));
    return at == -2 ? '+' : '\n';
  }
};

// Record i goes to `targets[i]`. A thread writes 16 bytes, so `text` is padded to a multiple of 16.
extern "C" __global__ void spell_fastq(const u8* data, const i64* offsets, const i64* targets,
                                       u64 records, u8* text, i64 size) {
  const i64 first = 16 * thread_index();
  if (first >= size) return;
  u64 record = last_at_most(targets, records, first);
  Spelling spelling(Record{data + offsets[record]});
  i64 at = first - targets[record];
  u32 words[4] = {};
#pragma unroll
  for (int i = 0; i < 16; i++) {
    if (first + i >= size) break;
    if (at == spelling.size()) spelling = Spelling(Record{data + offsets[++record]}), at = 0;
    words[i / 4] |= (u32)spelling[at++] << 8 * (i % 4);
  }
  ((uint4*)text)[thread_index()] = make_uint4(words[0], words[1], words[2], words[3]);
}
