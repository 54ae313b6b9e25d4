// Linear algebra within loops. Sizes and strides are known when it is compiled. For a lane that is
// alone, vectors lie along the rows of a result, which are padded to whole multiples of 64 bytes.

#define SPAN (BYTES / (int)sizeof(real))
#define UNROLLED _Pragma("GCC unroll 8")
typedef real vector __attribute__((vector_size(BYTES), aligned(sizeof(real)), may_alias));

// ROWS x VECTORS of a product, summed in registers. Strides count single numbers here.
#define STRIDES int A_DOWN, int A_ACROSS, int B_DOWN, int B_ACROSS, int C_DOWN, int C_ACROSS
#define SAME_STRIDES A_DOWN, A_ACROSS, B_DOWN, B_ACROSS, C_DOWN, C_ACROSS
template <int ROWS, int VECTORS, int DEPTH, STRIDES>
INLINE void tile(const real* a, const real* b, real* c) {
  vector sum[ROWS + !ROWS][VECTORS + !VECTORS] = {};
  for (int k = 0; k < DEPTH; ++k) {
    UNROLLED for (int i = 0; i < ROWS; ++i) {
#if ALONE
      const real factor = a[i * A_DOWN + k * A_ACROSS];
#else
      const vector factor = *(const vector*)(a + i * A_DOWN + k * A_ACROSS);
#endif
      UNROLLED for (int j = 0; j < VECTORS; ++j)
        sum[i][j] += factor * *(const vector*)(b + k * B_DOWN + j * B_ACROSS);
    }
  }
  UNROLLED for (int i = 0; i < ROWS; ++i) {
    UNROLLED for (int j = 0; j < VECTORS; ++j)
      *(vector*)(c + i * C_DOWN + j * C_ACROSS) = sum[i][j];
  }
}

template <int ROWS, int VECTORS, int DEPTH, STRIDES>
INLINE void strip(const real* a, const real* b, real* c) {
  constexpr int TALL = BYTES == 64 ? 5 : 3, END = ROWS / TALL * TALL;
  for (int i = 0; i < END; i += TALL)
    tile<TALL, VECTORS, DEPTH, SAME_STRIDES>(a + i * A_DOWN, b, c + i * C_DOWN);
  tile<ROWS - END, VECTORS, DEPTH, SAME_STRIDES>(a + END * A_DOWN, b, c + END * C_DOWN);
}

template <int ROWS, int VECTORS, int DEPTH, STRIDES>
INLINE void strips(const real* a, const real* b, real* c) {
  constexpr int WIDE = ROWS == 1 ? 8 : BYTES == 64 ? 4 : 3, END = VECTORS / WIDE * WIDE;
  for (int j = 0; j < END; j += WIDE)
    strip<ROWS, WIDE, DEPTH, SAME_STRIDES>(a, b + j * B_ACROSS, c + j * C_ACROSS);
  strip<ROWS, VECTORS - END, DEPTH, SAME_STRIDES>(a, b + END * B_ACROSS, c + END * C_ACROSS);
}

// c = a b.
template <int ROWS, int DEPTH, int COLUMNS, int A_DOWN, int A_ACROSS, int B_DOWN, int B_ACROSS,
          int C_DOWN>
LOOP void product(const real* a, const real* b, real* c) {
#if ALONE
  constexpr int VECTORS = (COLUMNS + SPAN - 1) / SPAN;
  strips<ROWS, VECTORS, DEPTH, A_DOWN, A_ACROSS, B_DOWN, SPAN, C_DOWN, SPAN>(a, b, c);
#else
  for (int slot = 0; slot < WIDTH; slot += SPAN)
    strips<ROWS, COLUMNS, DEPTH, A_DOWN * WIDTH, A_ACROSS * WIDTH, B_DOWN * WIDTH,
           B_ACROSS * WIDTH, C_DOWN * WIDTH, WIDTH>(a + slot, b + slot, c + slot);
#endif
}

// Modified Gram-Schmidt in place, on COUNT rows whose entries are STRIDE apart. After its SIZE
// entries, each row gains the inverse of its former length.
template <int COUNT, int SIZE, int STRIDE>
LOOP void orthonormal_rows(real* rows) {
  real *const inverses = rows + SIZE * STRIDE, row[SIZE];
  for (int i = 0; i < COUNT; ++i) {
    real square = 0;
    _Pragma("omp simd reduction(+: square)") for (int j = 0; j < SIZE; ++j) {
      row[j] = rows[j * STRIDE + i];
      square += row[j] * row[j];
    }
    inverses[i] = 1 / sqrt(square);
    for (int first = (i + 1) / SPAN * SPAN; first < COUNT; first += SPAN) {
      vector sums[4] = {};
      for (int j = 0; j < SIZE; j += 4) {
        UNROLLED for (int k = 0; k < 4; ++k)
          if (j + k < SIZE) sums[k] += row[j + k] * *(vector*)(rows + (j + k) * STRIDE + first);
      }
      vector shares = (sums[0] + sums[1] + (sums[2] + sums[3])) * (1 / square);
      for (int k = 0; k <= i - first; ++k) shares[k] = 0;
      for (int j = 0; j < SIZE; ++j) *(vector*)(rows + j * STRIDE + first) -= row[j] * shares;
    }
  }
  for (int j = 0; j < SIZE; ++j) {
    for (int first = 0; first < COUNT; first += SPAN)
      *(vector*)(rows + j * STRIDE + first) *= *(vector*)(inverses + first);
  }
}

// Gauss-Jordan elimination in place, which skips zeros. Each pivot is the largest entry of its row,
// so a matrix of lower triangular blocks, as of a state and its tangents, keeps that form.
template <int SIZE, int, int STRIDE>
LOOP void inverted(real* a) {
  int pivots[SIZE];
  const auto swap = [](real& x, real& y) { const real was = x; x = y, y = was; };
  for (int i = 0; i < SIZE; ++i) {
    real* const row = a + i * STRIDE;
    int end = SIZE, &pivot = pivots[i] = i;
    while (end > i + 1 && row[end - 1] == 0) --end;
    for (int j = i + 1; j < end; ++j)
      if (fabs(row[j]) > fabs(row[pivot])) pivot = j;
    if (pivot != i)
      for (int k = 0; k < SIZE; ++k) swap(a[k * STRIDE + i], a[k * STRIDE + pivot]);
    const real inverse = 1 / row[i];
    row[i] = 1;
    for (int j = 0; j < end; j += SPAN) *(vector*)(row + j) *= inverse;
    for (real* other = a; other < a + SIZE * STRIDE; other += STRIDE) {
      const real share = other[i];
      if (other == row || share == 0) continue;
      for (int j = 0; j < end; j += SPAN) *(vector*)(other + j) -= share * *(vector*)(row + j);
      other[i] = -share * inverse;
    }
  }
  for (int i = SIZE - 1; i >= 0; --i) {
    if (pivots[i] != i)
      for (int j = 0; j < SIZE; ++j) swap(a[i * STRIDE + j], a[pivots[i] * STRIDE + j]);
  }
}
