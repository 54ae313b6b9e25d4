// The loop of a Program (see program.py), for NVRTC and for the host's C++ compiler.
// source.py defines the sizes above this text and puts the program's functions into it.
//
// A caller holds WIDTH lanes at a time: a GPU's thread or team one, a CPU core a vector's worth. A
// lane that finishes is written back and its slot is refilled, so no lane waits for another.

typedef REAL real;

#ifdef __CUDACC__
// Without the 1, a kernel that spills much may be left only 32 registers.
#define KERNEL extern "C" __global__ __launch_bounds__(THREADS, 1)
#define INLINE static __device__ __forceinline__
#define RARE INLINE
#define LOOP INLINE
#define WIDTH 1
typedef bool flag;
#define EACH_SLOT for (int slot = 0; slot < WIDTH; ++slot)
#define ROLLED _Pragma("unroll 1")
#define ENDLESS __longlong_as_double(0x7ff0000000000000LL)
#define NOT_A_NUMBER __longlong_as_double(0x7ff8000000000000LL)
#define FMA fma
#define FMAf fmaf
#define FABS fabs
#define COPYSIGN copysign
// The other rows wait in shared memory, if they fit, while the registers are needed.
#define COLD_IS_SHARED (COLD_ROWS * THREADS * 8 <= 48 * 1024)
#else
#if __GNUC__ >= 12 && !defined(__clang__) && !LOOPS
#pragma GCC optimize("schedule-insns", "sched-pressure")  // Fewer spills of vector registers.
#endif
// GCC vectorises logic only if its values are as wide as the numbers, and stay out of branches.
typedef WHOLE flag;
#ifndef __clang__
#pragma GCC optimize("no-ipa-cp", "no-thread-jumps", "no-tree-pre", "no-tree-sink")
#endif
#define KERNEL extern "C"
#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__  // It would unroll a short loop first, and then not know its turns to be apart.
#define IN_VECTORS _Pragma("clang loop vectorize(assume_safety) interleave(disable) unroll(disable)")
#else
#define IN_VECTORS _Pragma("omp simd")
#endif
#define LOOP static __attribute__((noinline))
#define RARE LOOP __attribute__((cold))
#define EACH_SLOT _Pragma("omp simd") for (int slot = 0; slot < WIDTH; ++slot)
#define ROLLED
#define ENDLESS __builtin_inf()
#define NOT_A_NUMBER __builtin_nan("")
#define FMA __builtin_fma
#define FMAf __builtin_fmaf
#define FABS __builtin_fabs
#define COPYSIGN __builtin_copysign
#define COLD_IS_SHARED 0

#if !defined(__clang__) && __has_include(<features.h>)
#include <features.h>
#endif
// The GNU C library has vector versions of its functions on x86-64.
#if defined(__x86_64__) && !defined(__clang__) && __GLIBC__ == 2
#define VECTOR_SINCE_22 __attribute__((simd("notinbranch")))
#else
#define VECTOR_SINCE_22
#define OWN_MATHS
#endif
#if __GLIBC_MINOR__ >= 35
#define VECTOR_SINCE_35 VECTOR_SINCE_22
#else
#define VECTOR_SINCE_35
#endif
#ifdef __AVX512F__
#define BYTES 64  // Of a vector.
#elif defined(__AVX__)
#define BYTES 32
#else
#define BYTES 16
#endif
// With AVX, a second vector would only make the last few lanes of a run twice as dear.
#define SLOTS_BYTES (BYTES == 32 && !LOOPS ? 32 : 64)
// A single lane is stepped as scalars, but those functions beat the scalar ones even for it.
#if defined(__x86_64__) && !defined(__clang__) && __GLIBC_MINOR__ >= 35
#define WIDTH (ALONE && !CALLS ? 1 : (ALONE ? 32 : SLOTS_BYTES) / (int)sizeof(real))
#else
#define WIDTH (ALONE ? 1 : SLOTS_BYTES / (int)sizeof(real))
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
ONE(, sqrt) ONE(, fabs) ONE(, floor) ONE(, ceil) ONE(, round) ONE(, rint) TWO(, fmod)
#endif

// An EXACT kernel is compiled without contraction, and uses only what IEEE 754 fixes to the bit.
#if EXACT || !defined(__CUDACC__)
#undef rsqrt
#undef rsqrtf
#define rsqrt(x) (1 / sqrt(x))
#define rsqrtf(x) (1 / sqrtf(x))
#endif

// One operation without a vector form would leave a whole step in scalars. GCC can keep it APART,
// in a function that takes the lanes in turn.
#if defined(__CUDACC__) || defined(OWN_MATHS) || (ALONE && !LOOPS)
#define APART INLINE
#else
#define APART static VECTOR_SINCE_22 __attribute__((const, noinline))
#endif
APART double remainder_of(double a, double b) { return fmod(a, b); }
APART float remainder_of(float a, float b) { return fmodf(a, b); }
APART long long to_wide(double a) { return a; }
APART double from_wide(long long a) { return a; }

template <class To, class From>
INLINE To reinterpret(From from) {
  union {
    From from;
    To to;
  } both = {from};
  return both.to;
}

#if EXACT || defined(OWN_MATHS)
// MATHS
#endif

struct Hot {
  real row[HOT_ROWS][WIDTH];
};
#define HOT(i) hot.row[i][slot]
#if TEAM > 1
// TEAMS
#elif COLD_IS_SHARED
struct Cold {
  real row[COLD_ROWS][THREADS];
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
#define MEMORY real* m, const real* __restrict__ shared  // What a loop is given.

// PROGRAM

// The table is blocks x RECORD x lanes, or for the many blocks of a path lanes x blocks x RECORD.
#define PLACE(block, lane) \
  (BY_LANE ? ((long long)lane * blocks + block) * RECORD : block * lanes * RECORD + lane)
#define STRIDE (BY_LANE ? 1 : lanes)

#if LOOPS
// Loops keep all that a lane has in `hot`. Tables give the address there of each number.
#define EACH(runs) \
  for (const int* run = runs; run[0] >= 0; run += 4) \
    for (int number = run[0], at = run[1]; number < run[0] + run[2]; ++number, at += run[3])
#define ONE_LANE &HOT(0), shared
RARE void load(LANE, const real* state, long long lanes, long long lane) {
  EACH(lane_at) HOT(at) = state[number * lanes + lane];
}
RARE void store(LANE, real* state, long long lanes, long long lane) {
  EACH(lane_at) state[number * lanes + lane] = HOT(at);
}
INLINE void furnish(LANE) {
  EACH(shared_at) HOT(at) = shared[number];
  for (int i = 0; constant_at[i] >= 0; ++i) HOT(constant_at[i]) = constants[i];
}
INLINE void begin(LANE, real mark) { HOT(mark_at[1]) = mark, begin(ONE_LANE); }
INLINE void check(LANE, real& running) { check(ONE_LANE), running = HOT(running_at[1]); }
INLINE void record(LANE, real* out, long long stride) {
  record(ONE_LANE);
  EACH(out_at) out[number * stride] = HOT(at);
}
#define STEP_ALL step(hot.row[0], shared)
#define TALLY_ALL \
  tally(hot.row[0], shared); \
  EACH_SLOT running[slot] = HOT(running_at[1])
#else
#define STEP_ALL EACH_SLOT step(THIS_LANE)
#define TALLY_ALL EACH_SLOT tally(THIS_LANE, running[slot])
INLINE void furnish(LANE) {}
#define READ(place, row) place = state[row * lanes + lane];
#define WRITE(place, row) state[row * lanes + lane] = place;
LOOP void load(LANE, const real* state, long long lanes, long long lane) { EACH_ROW(READ) }
LOOP void store(LANE, real* state, long long lanes, long long lane) { EACH_ROW(WRITE) }
#endif

// Advance the lanes from `next` up to `end` by at most `quota` groups and blocks. `state` is
// rows x lanes. `progress` holds how many blocks each lane has finished, or -1 before it has begun.
INLINE void advance(real* state, const real* __restrict__ shared, const real* marks, real* table,
                    int* progress, long long lanes, int next, int end, int blocks, int quota) {
#if LOOPS
  char* const heap = (char*)__builtin_calloc(sizeof(Hot) + 64, 1);
  Hot& hot = *(Hot*)(heap + (-(unsigned long long)heap & 63));
#else
  alignas(64) Hot hot;
#endif
#if COLD_IS_SHARED
  __shared__ Cold cold;
#else
  alignas(64) Cold cold;
#endif
  alignas(64) real running[WIDTH];
  bool holding[WIDTH];
  int held[WIDTH], block[WIDTH];
  for (int slot = 0; slot < WIDTH; ++slot) {
    holding[slot] = false;
    furnish(THIS_LANE);
    // An idle slot computes too, and NaNs would send the library's functions down a slow path.
    if (WIDTH > 1) load(THIS_LANE, state, lanes, next), begin(THIS_LANE, marks[0]);
  }
  for (int slots = WIDTH; slots > 0 && quota > 0;) {
    const int before = slots;
    slots = 0;
    for (int slot = 0; slot < WIDTH && slot < before; ++slot) {
      // Record each block that has ended, and take new lanes, until one has steps to take.
      while (holding[slot] ? !running[slot] && quota > 0 : next < end) {
        bool fresh = true;
        if (holding[slot]) {
          --quota;
          record(THIS_LANE, table + PLACE(block[slot], held[slot]), STRIDE);
          if (++block[slot] == blocks) {
            store(THIS_LANE, state, lanes, held[slot]);
            progress[held[slot]] = blocks;
            holding[slot] = false;
            continue;
          }
        } else {
          held[slot] = next++;
          block[slot] = progress[held[slot]];
          if (block[slot] == blocks) continue;
          load(THIS_LANE, state, lanes, held[slot]);
          holding[slot] = true;
          fresh = block[slot] < 0;
          block[slot] += fresh;
        }
        if (fresh) begin(THIS_LANE, marks[block[slot]]);
        check(THIS_LANE, running[slot]);
      }
      if (holding[slot]) slots = slot + 1;
    }
    for (bool ended = slots == 0; !ended && quota > 0; --quota) {
      ROLLED for (int i = 0; i < GROUP; ++i) { STEP_ALL; }
      TALLY_ALL;
      for (int slot = 0; slot < WIDTH && slot < slots; ++slot)
        ended |= holding[slot] & !running[slot];
    }
  }
  for (int slot = 0; slot < WIDTH; ++slot) {
    if (!holding[slot]) continue;
    store(THIS_LANE, state, lanes, held[slot]);
    progress[held[slot]] = block[slot];
  }
#if LOOPS
  __builtin_free(heap);
#endif
}

// Orbits that decay reach subnormal numbers, which are slow. A core flushes them, as XLA does,
// unless it has to match a GPU, which flushes only in single precision.
#define FLUSHES (!EXACT || sizeof(real) == 4)

#ifdef __CUDACC__
// Each thread or team takes one of the `count` lanes that are still `going`, so warps stay full.
KERNEL void run(real* state, const real* shared, const real* marks, real* table, int* progress,
                const int* going, long long lanes, int count, int blocks, int quota) {
  const long long place = blockIdx.x * (long long)(THREADS / TEAM) + threadIdx.x / TEAM;
  if (place >= count || threadIdx.x >= THREADS / TEAM * TEAM) return;
  const int lane = going[place];
  advance(state, shared, marks, table, progress, lanes, lane, lane + 1, blocks, quota);
}
#else
KERNEL void run(real* state, const real* shared, const real* marks, real* table, int* progress,
                long long lanes, long long first, long long end, int blocks, int quota) {
#if defined(__x86_64__)
  const unsigned mode = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(FLUSHES ? mode | 0x8040 : mode & ~0x8040);
#elif defined(__aarch64__)
  unsigned long long mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  asm volatile("msr fpcr, %0" : : "r"(FLUSHES ? mode | 1 << 24 : mode & ~(1 << 24)) : "memory");
#endif
  advance(state, shared, marks, table, progress, lanes, first, end, blocks, quota);
#if defined(__x86_64__)
  __builtin_ia32_ldmxcsr(mode);
#elif defined(__aarch64__)
  asm volatile("msr fpcr, %0" : : "r"(mode) : "memory");
#endif
}
#endif
