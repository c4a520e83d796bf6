// Enough of CUDA C++ to run the kernels under g++. Blocks run one after another; the threads of a
// block are coroutines that switch at barriers and warp collectives.
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <type_traits>
#include <utility>

#define __device__
#define __host__
#define __global__
#define __constant__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __shared__ thread_local

struct Index { unsigned x = 0, y = 0, z = 0; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(16) ulonglong2 { unsigned long long x, y; };
inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }
static Index threadIdx, blockIdx, blockDim, gridDim;
thread_local uint4 dynamic_shared[228 * 64];

namespace emulation {

using Value = unsigned long long;
using Place = void* [5];  // of __builtin_setjmp, which saves far less than the library's
struct Meeting { Meeting* next; unsigned mask, arrived, round; Value values[2][32]; };
struct Thread { Place place; const unsigned* awaited; unsigned round; bool started, done; };

static Thread threads[1024];
static Place scheduler;
static Meeting* meetings[32][256];  // lists, by warp and by a hash of the lane mask
static unsigned running, at_barrier, barrier_round;
static bool progressed;
static void (*body)();
static void (*launched)();
static void** launched_with;

// `swapcontext` makes a system call each time, so contexts only give each thread its stack.
__attribute__((noinline)) inline void resume(Place place) { __builtin_longjmp(place, 1); }
__attribute__((noinline)) inline void swap(Place from, Place to) {
  if (!__builtin_setjmp(from)) resume(to);
}
inline void pause() { swap(threads[threadIdx.x].place, scheduler); }

// The scheduler passes over this thread for as long as `counter` stays at `round`.
inline void wait_for_next(const unsigned& counter, unsigned round) {
  if (counter != round) return;
  Thread& thread = threads[threadIdx.x];
  thread.awaited = &counter;
  thread.round = round;
  pause();
  thread.awaited = nullptr;
}

inline Meeting& meeting_of(unsigned mask) {
  Meeting*& first = meetings[threadIdx.x / 32][mask * 0x9E3779B1 >> 24];
  for (Meeting* each = first; each; each = each->next)
    if (each->mask == mask) return *each;
  return *(first = new Meeting{first, mask});
}

// Wait for every lane in `mask`, and return the value that each brought.
__attribute__((noinline)) inline const Value* meet(unsigned mask, Value value) {
  if (!(mask >> threadIdx.x % 32 & 1)) { fputs("a lane is outside its mask\n", stderr); abort(); }
  Meeting& meeting = meeting_of(mask);
  const unsigned round = meeting.round;
  meeting.values[round & 1][threadIdx.x % 32] = value;
  progressed = true;
  if (++meeting.arrived == __builtin_popcount(mask)) { meeting.arrived = 0; meeting.round++; }
  wait_for_next(meeting.round, round);
  return meeting.values[round & 1];
}

// Not inlined: a stack outlives the Python thread, and so must not keep addresses of its locals.
__attribute__((noinline)) inline void run_body() {
  body();
  threads[threadIdx.x].done = progressed = true;
  running--;
}

inline void run_thread() {
  for (;; run_body()) pause();
}

__attribute__((noinline)) inline void start_thread(Thread& thread) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {new char[1 << 17], 0, 1 << 17};
  makecontext(&context, run_thread, 0);
  thread.started = true;
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

inline void run_block() {
  running = blockDim.x;
  for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++) {
    if (!threads[threadIdx.x].started) start_thread(threads[threadIdx.x]);
    threads[threadIdx.x].done = false;
  }
  while (running) {
    progressed = false;
    for (unsigned t = 0; t < blockDim.x; t++) {
      threadIdx.x = blockIdx.x % 2 ? blockDim.x - 1 - t : t;  // both orders expose missing barriers
      Thread& thread = threads[threadIdx.x];
      const bool waits = thread.awaited && *thread.awaited == thread.round;
      if (!thread.done && !waits) swap(scheduler, thread.place);
    }
    if (running && at_barrier == running) { at_barrier = 0; barrier_round++; progressed = true; }
    if (!progressed) { fputs("deadlock: a collective lacks some threads\n", stderr); abort(); }
  }
}

template <class... Parameters, size_t... I>
void call(void (*kernel)(Parameters...), void** arguments, std::index_sequence<I...>) {
  kernel(*static_cast<Parameters*>(arguments[I])...);
}

template <class... Parameters>
void launch(void (*kernel)(Parameters...), unsigned blocks, unsigned size, unsigned shared_bytes,
            void** arguments) {
  gridDim.x = blocks;
  blockDim.x = size;
  launched = reinterpret_cast<void (*)()>(kernel);
  launched_with = arguments;
  body = [] {
    call(reinterpret_cast<void (*)(Parameters...)>(launched), launched_with,
         std::index_sequence_for<Parameters...>{});
  };
  char* shared = reinterpret_cast<char*>(dynamic_shared);
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
    memset(shared, 0xA5, shared_bytes + 64);
    run_block();
    for (unsigned i = 0; i < 64; i++)
      if (shared[shared_bytes + i] != '\xA5') { fputs("shared memory overrun\n", stderr); abort(); }
  }
}

template <class Fold>
Value fold(unsigned mask, Value value, Value result, Fold step) {
  const Value* values = meet(mask, value);
  for (int lane = 0; lane < 32; lane++)
    if (mask >> lane & 1) result = step(result, values[lane], lane);
  return result;
}

}  // namespace emulation

inline void __syncthreads() {
  using namespace emulation;
  at_barrier++;
  progressed = true;
  wait_for_next(barrier_round, barrier_round);
}
inline void __syncwarp(unsigned mask = ~0u) { emulation::meet(mask, 0); }

template <class T> T __shfl_sync(unsigned mask, T value, int lane) {
  return (T)emulation::meet(mask, (emulation::Value)value)[lane & 31];
}
template <class T> T __shfl_up_sync(unsigned mask, T value, int by) {
  const int lane = threadIdx.x % 32;
  return __shfl_sync(mask, value, lane >= by ? lane - by : lane);
}
template <class T> T __shfl_down_sync(unsigned mask, T value, int by) {
  const int lane = threadIdx.x % 32;
  return __shfl_sync(mask, value, lane + by < 32 ? lane + by : lane);
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int by) {
  return __shfl_sync(mask, value, threadIdx.x % 32 ^ by);
}
inline unsigned __ballot_sync(unsigned mask, bool vote) {
  return emulation::fold(mask, vote, 0, [](auto all, auto v, int lane) { return all | v << lane; });
}
inline unsigned __match_any_sync(unsigned mask, emulation::Value own) {
  return emulation::fold(mask, own, 0, [=](auto all, auto v, int lane) {
    return all | (emulation::Value)(v == own) << lane;
  });
}

template <class A, class B> constexpr auto min(A a, B b) { return std::min<decltype(a + b)>(a, b); }
template <class A, class B> constexpr auto max(A a, B b) { return std::max<decltype(a + b)>(a, b); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(unsigned x) { return __builtin_ffs(x); }
inline int __ffsll(unsigned long long x) { return __builtin_ffsll(x); }
inline int __clz(unsigned x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(unsigned long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __brev(unsigned x) {
  x = (x >> 1 & 0x55555555) | (x & 0x55555555) << 1;
  x = (x >> 2 & 0x33333333) | (x & 0x33333333) << 2;
  return __builtin_bswap32((x >> 4 & 0x0F0F0F0F) | (x & 0x0F0F0F0F) << 4);
}
inline unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
  for (int at = 0; at < 32; at += 8) sum += (a >> at & 255) * (b >> at & 255);
  return sum;
}
inline double __longlong_as_double(long long bits) {
  double value;
  __builtin_memcpy(&value, &bits, 8);
  return value;
}
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}
inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned by) {
  return ((unsigned long long)high << 32 | low) >> std::min(by, 32u);
}
template <class Operation>
inline unsigned on_each_byte(unsigned a, unsigned b, Operation operation) {
  unsigned result = 0;
  for (int at = 0; at < 32; at += 8) result |= (unsigned)operation(a >> at & 255, b >> at & 255) << at;
  return result;
}
inline unsigned __vseteq4(unsigned a, unsigned b) {
  return on_each_byte(a, b, [](int x, int y) { return x == y; });
}
inline unsigned __vsetgeu4(unsigned a, unsigned b) {
  return on_each_byte(a, b, [](int x, int y) { return x >= y; });
}
inline unsigned __vsubus4(unsigned a, unsigned b) {
  return on_each_byte(a, b, [](int x, int y) { return x > y ? x - y : 0; });
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) {
  return __funnelshift_rc(low, high, by & 31);
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  unsigned result = 0;
  for (int i = 0; i < 4; i++)
    result |= (((unsigned long long)high << 32 | low) >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
  return result;
}
template <class T> T __ldg(const T* from) { return *from; }
template <class T> T __ldcs(const T* from) { return *from; }
template <class T> T __ldcg(const T* from) { return *from; }
template <class T> void __stcs(T* to, T value) { *to = value; }

#define ATOMIC(name, updated)                              \
  template <class T> T name(T* at, std::common_type_t<T> value) { \
    const T old = *at;                                     \
    *at = updated;                                         \
    return old;                                            \
  }
ATOMIC(atomicAdd, old + value)
ATOMIC(atomicOr, old | value)
ATOMIC(atomicAnd, old & value)
ATOMIC(atomicXor, old ^ value)
ATOMIC(atomicMax, std::max(old, value))
ATOMIC(atomicMin, std::min(old, value))
ATOMIC(atomicExch, value)
template <class T> T atomicCAS(T* at, T expected, T value) {
  return *at == expected ? atomicExch(at, value) : *at;
}
