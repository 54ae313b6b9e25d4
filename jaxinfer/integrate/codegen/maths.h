// The common functions without branches or tables, so that any compiler can vectorise them on any
// processor. They serve where the C library has no vector versions, and where a GPU and a core must
// agree. Single precision goes through double. A power errs by one rounding of its logarithm, and
// the others by a few of their result.

namespace own {
typedef unsigned long long word;
constexpr double ROUNDER = 0x1.8p52;  // Adding it leaves a whole number in the last bits.
constexpr double LN2 = 0x1.62e42fefa39efp-1, LN2_REST = 0x1.abc9e3b39803fp-56;
constexpr double PI = 0x1.921fb54442d18p1, PI_REST = 0x1.1a62633145c07p-53;

#if EXACT || defined(__FMA__) || defined(__aarch64__)
#define FUSES 1
#else
#define FUSES 0
#endif

// a - n b. Where that takes two roundings, b is split so that the first product is exact.
INLINE double less(double a, double n, double b, double rest) {
#if FUSES
  return FMA(-n, rest, FMA(-n, b, a));
#else
  const double high = (float)b;
  return a - n * high - n * (b - high) - n * rest;
#endif
}

template <int N>
constexpr double factorial = N * factorial<N - 1>;
template <>
constexpr double factorial<0> = 1;

// The sum over n = FIRST, FIRST + STEP, ... LAST of x^((n - FIRST) / STEP), over n! or over n.
template <int FIRST, int STEP, int LAST, bool FACTORIAL>
INLINE double series(double x) {
  constexpr double term = 1 / (FACTORIAL ? factorial<FIRST> : FIRST);
  if constexpr (FIRST == LAST) return term;
  else if constexpr (FUSES) return FMA(x, series<FIRST + STEP, STEP, LAST, FACTORIAL>(x), term);
  else return term + x * series<FIRST + STEP, STEP, LAST, FACTORIAL>(x);
}

INLINE double two_to(double whole) {
  return reinterpret<double>(reinterpret<word>(whole + (ROUNDER + 1023)) << 52);
}

// exp(x) - 1 = 2^n (rest + 1) - 1.
INLINE double reduced(double x, double& n) {
  x = x > 710 ? 710 : x < -746 ? -746 : x;
  n = x * (1 / LN2) + ROUNDER - ROUNDER;
  const double r = less(x, n, LN2, LN2_REST);
  return r * series<1, 1, 13, true>(r);
}

INLINE double exp(double x) {
  double n;
  const double rest = reduced(x, n), half = n / 2 + ROUNDER - ROUNDER;
  return (1 + rest) * two_to(half) * two_to(n - half);
}

INLINE double tanh(double x) {
  double n;
  const double size = FABS(x), rest = reduced(size > 20 ? 40 : 2 * size, n);
  const double rise = two_to(n) * rest + (two_to(n) - 1);
  return COPYSIGN(rise / (rise + 2), x);
}

INLINE double log(double x) {
  // The fraction is taken between the roots of a half and of two.
  const word bits = reinterpret<word>(x), exponent = (bits + 0x00095f619980c433ULL) >> 52;
  const double fraction = reinterpret<double>(bits - ((exponent - 1023) << 52));
  const double n = reinterpret<double>(exponent | 0x4330000000000000ULL) - (0x1p52 + 1023);
  const double s = (fraction - 1) / (fraction + 1);
  const double found = n * LN2 + (2 * s * series<1, 2, 21, false>(s * s) + n * LN2_REST);
  return (x > 0) & (x < ENDLESS) ? found : x == 0 ? -ENDLESS : x < 0 ? NOT_A_NUMBER : x;
}

INLINE double pow(double x, double y) {
  const double size = exp(y * log(FABS(x)));
  const bool whole = y + ROUNDER - ROUNDER == y, even = y / 2 + ROUNDER - ROUNDER == y / 2;
  return (y == 0) | (x == 1) ? 1 : (COPYSIGN(1.0, x) < 0) & !even & (whole | (x < 0)) ? (whole ? -size : NOT_A_NUMBER) : size;
}

// sin(x + shift π), for a shift of 0 or 1/2.
INLINE double wave(double x, double shift) {
  const double turns = x * (1 / PI) + shift + ROUNDER, r = less(x, turns - ROUNDER - shift, PI, PI_REST);
  const double found = r * series<1, 2, 21, true>(-r * r);
  const double signed_ = reinterpret<double>(reinterpret<word>(found) ^ reinterpret<word>(turns) << 63);
  return FABS(x) < 1e15 ? signed_ : x - x;  // Past that, x has no digit of its phase.
}
}  // namespace own

#define exp(x) own::exp(x)
#define log(x) own::log(x)
#define tanh(x) own::tanh(x)
#define pow(x, y) own::pow(x, y)
#define sin(x) own::wave(x, 0)
#define cos(x) own::wave(x, 0.5)
#define expf(x) (float)exp(x)
#define logf(x) (float)log(x)
#define tanhf(x) (float)tanh(x)
#define powf(x, y) (float)pow(x, y)
#define sinf(x) (float)sin(x)
#define cosf(x) (float)cos(x)
