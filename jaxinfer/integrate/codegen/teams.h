// A lane in a GPU's shared memory, for a TEAM of threads with one tangent each (see teams.py).
// A block is one warp of as many teams as fit, or the warps of one team.

#define TEAMS (THREADS / TEAM)
#define MEMBER (threadIdx.x % TEAM)
#define WHICH (threadIdx.x / TEAM)
#if TEAM > 32
#define SYNC __syncthreads()
#else
#define SYNC __syncwarp(~0u >> (32 - TEAM) << WHICH * TEAM)
#endif

// A function reads `row`, leaves its results in `next`, and passes values through `slot`.
// Unless they are volatile, a member may miss what another wrote before a barrier.
struct Cold {
  volatile real row[HEIGHT][TEAMS], next[HEIGHT][TEAMS];
  volatile double slot[SLOTS][TEAMS];
};
#define ROW(rows, i) cold.rows[i][WHICH]
#define SLOT(type, i) *(volatile type*)&cold.slot[i][WHICH]
#define KEEP(first, count) \
  _Pragma("unroll") for (int i = 0; i < count; i += TEAM) \
    if (i + MEMBER < count) ROW(row, first + i + MEMBER) = ROW(next, first + i + MEMBER)

// The tangents lie transposed, so that neighbouring members read neighbouring banks.
#define OWN(rows, i) ROW(rows, i + MEMBER)
INLINE int turned(int row) {
  const int i = row - TANGENTS;
  return i < 0 || i >= TEAM * SIZE ? row : TANGENTS + i % SIZE * TEAM + i / SIZE;
}
#define EACH_ROW(DO) \
  SYNC; \
  ROLLED for (int i = MEMBER; i < HEIGHT; i += TEAM) DO(ROW(row, turned(i)), i) \
  SYNC;
