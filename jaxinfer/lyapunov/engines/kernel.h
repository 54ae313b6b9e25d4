// The loop of a Program (see program.py), for NVRTC and for the host's C++ compiler.
// source.py defines the sizes above this text and puts the program's functions into it.
//
// A caller holds WIDTH lanes at a time: a GPU thread one, a CPU core a vector's worth. A lane
// that finishes is written back and its slot is refilled, so no lane waits for another.

typedef REAL real;

#ifdef __CUDACC__
#define KERNEL extern "C" __global__ __launch_bounds__(THREADS)
#define INLINE static __device__ __forceinline__
#define WIDTH 1
#define THREADS 64
#define EACH_SLOT for (int slot = 0; slot < WIDTH; ++slot)
#define ROLLED _Pragma("unroll 1")
#define ENDLESS __longlong_as_double(0x7ff0000000000000LL)
#define NOT_A_NUMBER __longlong_as_double(0x7ff8000000000000LL)
// Rows that no step touches wait in shared memory, if they fit, and leave the registers free.
#define COLD_IS_SHARED (COLD_ROWS * THREADS * 8 <= 48 * 1024)
#else
#if __GNUC__ >= 12 && !defined(__clang__)
#pragma GCC optimize("schedule-insns", "sched-pressure")  // Fewer spills of vector registers.
#endif
#define KERNEL extern "C"
#define INLINE static inline __attribute__((always_inline))
#define WIDTH (64 / (int)sizeof(real))
#define EACH_SLOT _Pragma("omp simd") for (int slot = 0; slot < WIDTH; ++slot)
#define ROLLED
#define ENDLESS __builtin_inf()
#define NOT_A_NUMBER __builtin_nan("")
#define COLD_IS_SHARED 0

#if __has_include(<features.h>)
#include <features.h>
#endif
// The GNU C library has vector versions of its functions on x86-64.
#if defined(__x86_64__) && !defined(__clang__) && __GLIBC__ == 2
#define VECTOR_SINCE_22 __attribute__((simd("notinbranch")))
#else
#define VECTOR_SINCE_22
#endif
#if __GLIBC_MINOR__ >= 35
#define VECTOR_SINCE_35 VECTOR_SINCE_22
#else
#define VECTOR_SINCE_35
#endif
#define DECLARE(vector, signature) extern "C" vector __attribute__((const, nothrow)) signature;
#define ONE(vector, name) DECLARE(vector, double name(double)) DECLARE(vector, float name##f(float))
#define TWO(vector, name) \
  DECLARE(vector, double name(double, double)) DECLARE(vector, float name##f(float, float))
#define OLD(name) ONE(VECTOR_SINCE_22, name)
#define NEW(name) ONE(VECTOR_SINCE_35, name)
OLD(sin) OLD(cos) OLD(exp) OLD(log) TWO(VECTOR_SINCE_22, pow) TWO(VECTOR_SINCE_35, atan2)
NEW(tan) NEW(asin) NEW(acos) NEW(atan) NEW(sinh) NEW(cosh) NEW(tanh) NEW(asinh) NEW(acosh)
NEW(atanh) NEW(exp2) NEW(expm1) NEW(log2) NEW(log1p) NEW(erf) NEW(erfc) NEW(cbrt)
ONE(, sqrt) ONE(, fabs) ONE(, floor) ONE(, ceil) TWO(, fmod)
INLINE double rsqrt(double x) { return 1 / sqrt(x); }
INLINE float rsqrtf(float x) { return 1 / sqrtf(x); }
#endif

template <class To, class From>
INLINE To reinterpret(From from) {
  union {
    From from;
    To to;
  } both = {from};
  return both.to;
}

struct Hot {
  real row[HOT_ROWS][WIDTH];
};
#define HOT(i) hot.row[i][slot]
#if COLD_IS_SHARED
struct Cold {
  volatile real row[COLD_ROWS][THREADS];
};
#define COLD(i) cold.row[i][threadIdx.x]
#else
struct Cold {
  real row[COLD_ROWS][WIDTH];
};
#define COLD(i) cold.row[i][slot]
#endif
#define LANE Hot& __restrict__ hot, Cold& __restrict__ cold, const real* __restrict__ shared, int slot
#define THIS_LANE hot, cold, shared, slot

// PROGRAM

#define READ(place, row) place = state[row * lanes + lane];
#define WRITE(place, row) state[row * lanes + lane] = place;
INLINE void load(LANE, const real* state, long long lanes, long long lane) { EACH_ROW(READ) }
INLINE void store(LANE, real* state, long long lanes, long long lane) { EACH_ROW(WRITE) }

// Advance the lanes from `next` up to `end` by at most `quota` groups. `state` is rows x lanes
// and `table` is blocks x RECORD x lanes. `progress` holds how many blocks each lane has finished,
// or -1 before it has begun.
INLINE void advance(real* state, const real* __restrict__ shared, real* table, int* progress,
                    long long lanes, long long next, long long end, int blocks, int quota) {
  alignas(64) Hot hot;
#if COLD_IS_SHARED
  __shared__ Cold cold;
#else
  alignas(64) Cold cold;
#endif
  alignas(64) real running[WIDTH];
  long long held[WIDTH];
  int block[WIDTH];
  for (int slot = 0; slot < WIDTH; ++slot) {
    held[slot] = -1;
    // An idle slot computes too, and NaNs would send the library's functions down a slow path.
    if (WIDTH > 1) load(THIS_LANE, state, lanes, next), begin(THIS_LANE, 0);
  }
  for (;; --quota) {
    bool busy = false;
    for (int slot = 0; slot < WIDTH; ++slot) {
      for (; held[slot] < 0 && next < end; ++next) {
        if (progress[next] == blocks) continue;
        held[slot] = next;
        load(THIS_LANE, state, lanes, next);
        block[slot] = progress[next];
        if (block[slot] < 0) begin(THIS_LANE, block[slot] = 0);
      }
      busy |= held[slot] >= 0;
    }
    if (!busy) return;
    if (quota == 0) break;
    ROLLED for (int i = 0; i < GROUP; ++i) { EACH_SLOT step(THIS_LANE); }
    EACH_SLOT tally(THIS_LANE, running[slot]);
    for (int slot = 0; slot < WIDTH; ++slot) {
      if (held[slot] < 0 || running[slot]) continue;
      record(THIS_LANE, table + block[slot] * lanes * RECORD + held[slot], lanes);
      if (++block[slot] < blocks) {
        begin(THIS_LANE, block[slot]);
      } else {
        store(THIS_LANE, state, lanes, held[slot]);
        progress[held[slot]] = blocks;
        held[slot] = -1;
      }
    }
  }
  for (int slot = 0; slot < WIDTH; ++slot) {
    if (held[slot] < 0) continue;
    store(THIS_LANE, state, lanes, held[slot]);
    progress[held[slot]] = block[slot];
  }
}

KERNEL void run(real* state, const real* shared, real* table, int* progress, long long lanes,
                long long first, long long end, int blocks, int quota) {
#ifdef __CUDACC__
  first += blockIdx.x * (long long)THREADS + threadIdx.x;
  if (first >= end) return;
  end = first + 1;
#elif defined(__x86_64__)
  // Orbits that decay reach subnormal numbers, which are slow. Flush them, as XLA does.
  const unsigned mode = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(mode | 0x8040);
#endif
  advance(state, shared, table, progress, lanes, first, end, blocks, quota);
#if !defined(__CUDACC__) && defined(__x86_64__)
  __builtin_ia32_ldmxcsr(mode);
#endif
}
