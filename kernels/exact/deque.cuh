// Per-read queues of seed hits, and the sum tree that draws among them, in one pooled arena.
#pragma once

#include "text.cuh"

// Returns `words` of the arena that no other read has, or null if the whole slice does not fit.
__device__ inline i64* claim(i64* arena, i64 arena_words, u64* used, i64 words) {
  const u64 start = atomicAdd(used, u64(words));
  return start + words <= u64(arena_words) ? arena + start : nullptr;
}

constexpr i64 MAX_RANGE = (1 << 30) - 1;  // no search visits this many rows, so sizes saturate

// A range of suffix-array rows. `key` is size << 33 | read offset << 1 | strand, so that it orders
// hits from rarest to commonest and no two hits of a read are equal.
struct Hit {
  i64 key, row;

  __device__ i64 size() const { return key >> 33; }
  __device__ i64 offset() const { return key >> 1 & 0xFFFFFFFF; }
  __device__ i64 strand() const { return key & 1; }
};

__device__ inline Hit make_hit(i64 row, i64 size, i64 offset, i64 strand) {
  return {smaller(size, MAX_RANGE) << 33 | offset << 1 | strand, row};
}

enum End { RAREST, COMMONEST };

// An interval heap: even slots form a min-heap, odd slots a max-heap, and each pair is in order.
struct HitDeque {
  Hit* slots;
  i32 count, capacity;

  __device__ static bool beyond(i64 key, i64 other, i32 end) {
    return end == COMMONEST ? key > other : key < other;
  }

  // The slot that holds a node's `end`. The last node may have one hit, which is both its ends.
  __device__ i32 slot_of(i32 node, i32 end) const {
    return i32(smaller(2 * node + end, count - 1));
  }

  __device__ void push(Hit hit) {
    i32 slot = count++, end = COMMONEST;
    if (slot & 1) {
      if (hit.key < slots[slot - 1].key) {
        slots[slot] = slots[slot - 1];
        --slot;
        end = RAREST;
      }
    } else if (slot && hit.key < slots[(slot - 2) / 4 * 2].key) {
      end = RAREST;
    }
    while (slot > 1) {
      const i32 above = (slot - 2) / 4 * 2 + end;
      if (!beyond(hit.key, slots[above].key, end)) break;
      slots[slot] = slots[above];
      slot = above;
    }
    slots[slot] = hit;
  }

  __device__ Hit pop(i32 end) {
    i32 slot = slot_of(0, end);
    const Hit taken = slots[slot];
    Hit hit = slots[--count];
    if (slot == count) return taken;
    while (true) {
      if ((slot ^ 1) < count && beyond(slots[slot ^ 1].key, hit.key, end)) {
        const Hit partner = slots[slot ^ 1];
        slots[slot ^ 1] = hit;
        hit = partner;
      }
      const i32 child = (slot & ~1) + 1;
      if (2 * child >= count) break;
      i32 below = slot_of(child, end);
      if (2 * child + 2 < count) {
        const i32 other = slot_of(child + 1, end);
        if (beyond(slots[other].key, slots[below].key, end)) below = other;
      }
      if (!beyond(slots[below].key, hit.key, end)) break;
      slots[slot] = slots[below];
      slot = below;
    }
    slots[slot] = hit;
    return taken;
  }

  // Keeps the `capacity` rarest of all hits offered.
  __device__ void offer(Hit hit) {
    if (count == capacity) {
      if (hit.key >= slots[slot_of(0, COMMONEST)].key) return;
      pop(COMMONEST);
    }
    push(hit);
  }
};

// SplitMix64's output function.
__device__ inline u64 scramble(u64 state) {
  state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9ULL;
  state = (state ^ state >> 27) * 0x94D049BB133111EBULL;
  return state ^ state >> 31;
}

// Draws rows from `count` hits, choosing a hit with weight 1 / size^2 until it is empty. Node n is
// the sum of nodes 2n and 2n + 1, and the leaves start at `count`. Integers keep every back end's
// draws the same.
struct SumTree {
  i64* nodes;
  Hit* hits;
  i32 count;

  __device__ void build() {
    for (i32 leaf = 0; leaf < count; ++leaf) {
      const i64 size = hits[leaf].size();
      nodes[count + leaf] = larger((i64(1) << 48) / (size * size), 1);
    }
    for (i32 node = count - 1; node > 0; --node)
      nodes[node] = nodes[2 * node] + nodes[2 * node + 1];
  }

  // Returns the chosen hit as it was; its first row is the one drawn. Some hit must have rows left.
  __device__ Hit draw(u64 random) {
    i64 point = i64(random % u64(nodes[1]));
    i32 node = 1;
    while (node < count) {
      node *= 2;
      if (point >= nodes[node]) point -= nodes[node++];
    }
    const Hit hit = hits[node - count];
    hits[node - count] = {hit.key - (i64(1) << 33), hit.row + 1};
    if (hit.size() == 1) {
      for (const i64 weight = nodes[node]; node; node /= 2) nodes[node] -= weight;
    }
    return hit;
  }
};
