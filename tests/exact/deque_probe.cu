// Drives one hit queue and one sum tree from a script, for test_deque.py.
#include "../../kernels/exact/deque.cuh"

// A step offers its key if that is positive. Otherwise it pops end `-key`, if there is a hit.
extern "C" __global__ void run_script(i64 steps, const i64* script, i64 capacity, i64* slots,
                                      i64* popped) {
  HitDeque deque = {reinterpret_cast<Hit*>(slots), 0, i32(capacity)};
  for (i64 step = 0; step < steps; ++step) {
    if (script[step] > 0) {
      deque.offer({script[step], -script[step]});
    } else if (deque.count) {
      const Hit hit = deque.pop(i32(-script[step]));
      popped[2 * step] = hit.key;
      popped[2 * step + 1] = hit.row;
    }
  }
}

extern "C" __global__ void run_draws(i64 draws, const u64* randoms, i64 count, i64* slots,
                                     i64* nodes, i64* rows) {
  SumTree tree = {nodes, reinterpret_cast<Hit*>(slots), i32(count)};
  tree.build();
  for (i64 draw = 0; draw < draws; ++draw) rows[draw] = tree.draw(scramble(randoms[draw])).row;
}
