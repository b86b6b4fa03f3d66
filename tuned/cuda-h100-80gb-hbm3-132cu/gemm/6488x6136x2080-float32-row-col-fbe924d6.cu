// gemm 6488x6136x2080 float32 row,col
// variant=repacked tile_m=96 thread_m=12 tile_n=96 thread_n=12 slices=1 tile_k=8 resident=4 transpose=1 async_copy=1
// stages=3 vector=4 pad=1 thin_edges=0 split_k=1024 stream_k=0 band=8 early_start=0
// for NVIDIA H100 80GB HBM3
//
// turn: 25675 blocks of 128 threads
//   k=2080 early_start=0 lda=2080 step_a=13495040 side_a=6488 pitch_a=6496 blocks_a=13195 ldb=2080 step_b=12762880 side_b=6136 pitch_b=6144 blocks_b=12480
// gemm: 4736 blocks of 64 threads, 18432 bytes of shared memory
//   lda=6496 step_a=0 ldb=6144 step_b=0 ldc=6136 step_c=39810368 m=6488 n=6136 k=2080 tiles_m=68 tiles_n=64 steps=260 whole=4224 share=65 stride=260 cut_steps=33280 band=8 early_start=0
// sum_parts: 1152 blocks of 256 threads, 4096 bytes of shared memory
//   ldc=6136 step_c=39810368 m=6488 n=6136 k=2080 tiles_m=68 tiles_n=64 steps=260 whole=4224 share=65 stride=260 cut_steps=33280 band=8 early_start=0 tile_m=96 tile_n=96 teams=1 blocks_a_tile=9
// workspace parts: 23592960 bytes
// workspace packed_a: 54046720 bytes
// workspace packed_b: 51118080 bytes

#define GLOBAL
#define SHARED
#define INLINE __device__ __forceinline__
#define THREAD ((int)threadIdx.x)
#define BLOCK ((int)blockIdx.x)
#define BLOCKS ((int)gridDim.x)
#define BARRIER() __syncthreads()
#define atomic_add atomicAdd
#define as_float __uint_as_float
#define as_uint __float_as_uint
typedef unsigned short ushort;
typedef unsigned int uint;
typedef long long int64;
#define UNROLL _Pragma("unroll")

// Arrays hold `element`s (float32); arithmetic is done in `real`.
typedef float element, element1;
typedef float2 element2;
typedef float4 element4;
typedef float real, real1;
typedef float2 real2;
typedef float4 real4;
#define widen(x) (x)
#define narrow(x) (x)

// Copies operands to aligned lines that run across K. A block takes a square of SIDE x SIDE, and where the lines ran
// along K, turns it in shared memory.
extern "C" __global__ void __launch_bounds__(128)
turn(
    const int k, const int early_start, const element* a, const int64 lda,
    const int64 step_a, element* packed_a, const int side_a, const int pitch_a,
    const int blocks_a, const element* b, const int64 ldb, const int64 step_b,
    element* packed_b, const int side_b, const int pitch_b, const int blocks_b) {
  asm volatile("griddepcontrol.wait;" ::: "memory");  // for the kernel before this one
  if (early_start) asm volatile("griddepcontrol.launch_dependents;");
  enum { SIDE = 32, DOWN = 4 };
  __shared__ element square[SIDE][SIDE + 1];
  const int x = THREAD % SIDE, y = THREAD / SIDE;
  uint block = BLOCK;
  if (block < blocks_a) {
    const uint across = (k + SIDE - 1) / SIDE, down = (side_a + SIDE - 1) / SIDE, matrix = block / across / down;
    const int left = block % across * SIDE, top = block / across % down * SIDE;
    GLOBAL const element* const from = a + matrix * step_a + min(left + x, k - 1);
    element held[SIDE / DOWN];
    UNROLL for (int i = 0; i < SIDE / DOWN; i++) held[i] = from[min(top + y + i * DOWN, side_a - 1) * lda];
    UNROLL for (int i = 0; i < SIDE / DOWN; i++) square[x][y + i * DOWN] = held[i];
    BARRIER();
    UNROLL for (int i = 0; i < SIDE / DOWN; i++) held[i] = square[y + i * DOWN][x];
    const int deep = left + y, along = top + x;
    UNROLL for (int i = 0; i < SIDE / DOWN; i++) {
      if (deep + i * DOWN < k && along < side_a) packed_a[((int64)matrix * k + deep + i * DOWN) * pitch_a + along] = held[i];
    }
    return;
  }
  block -= blocks_a;
  if (block < blocks_b) {
    const uint across = (k + SIDE - 1) / SIDE, down = (side_b + SIDE - 1) / SIDE, matrix = block / across / down;
    const int left = block % across * SIDE, top = block / across % down * SIDE;
    GLOBAL const element* const from = b + matrix * step_b + min(left + x, k - 1);
    element held[SIDE / DOWN];
    UNROLL for (int i = 0; i < SIDE / DOWN; i++) held[i] = from[min(top + y + i * DOWN, side_b - 1) * ldb];
    UNROLL for (int i = 0; i < SIDE / DOWN; i++) square[x][y + i * DOWN] = held[i];
    BARRIER();
    UNROLL for (int i = 0; i < SIDE / DOWN; i++) held[i] = square[y + i * DOWN][x];
    const int deep = left + y, along = top + x;
    UNROLL for (int i = 0; i < SIDE / DOWN; i++) {
      if (deep + i * DOWN < k && along < side_b) packed_b[((int64)matrix * k + deep + i * DOWN) * pitch_b + along] = held[i];
    }
    return;
  }
}

// A block computes a TILE_M x TILE_N tile of C, and a thread THREAD_M x THREAD_N of it, in runs of RUN_M x RUN_N
// that are spread over the tile. While one step of TILE_K is multiplied from shared memory, later ones are on their
// way there; while one K is multiplied from registers, the next is being read. SLICES groups of threads each take
// DEPTH of a step, and their sums are added on the way out.
extern "C" __global__ void __launch_bounds__(64, 4)
gemm(
    const element* a, const int64 lda, const int64 step_a, const element* b,
    const int64 ldb, const int64 step_b, element* c, const int64 ldc,
    const int64 step_c, const real alpha, const real beta, real* parts,
    const int64 m, const int64 n, const int64 k, const int tiles_m,
    const int tiles_n, const int steps, const int whole, const int share,
    const int stride, const int cut_steps, const int band, const int early_start) {
  enum { TILE_M = 96, TILE_N = 96, TILE_K = 8, SLICES = 1, DEPTH = 8 };
  enum { THREAD_M = 12, THREAD_N = 12, RUN_M = 4, RUN_N = 4 };
  enum { THREADS = 64, THREADS_M = 8, THREADS_N = 8 };
  enum { STAGES = 3, A_SIZE = 768, STAGE_SIZE = 1536 };
  enum { STAGED_ROWS = 4, STAGED_PITCH = 100 };
  extern __shared__ __align__(1024) char shared_memory[];
  real* const tiles = (real*)shared_memory;

  const int slice = 0, member = THREAD - slice * THREADS_M * THREADS_N;
  // Neighbouring threads pair up in M, so that a vector read of either operand is a broadcast.
  const int my_m = member / (2 * THREADS_N) * 2 + member % 2, my_n = member / 2 % THREADS_N;

  const bool cut = BLOCK >= whole;
  const int end = cut ? min((BLOCK - whole + 1) * share, cut_steps) : steps;
  for (int at = cut ? (BLOCK - whole) * share : 0, next; at < end; at = next) {
    const int skipped = cut ? (uint)at / stride : 0, tile = min(BLOCK, whole) + skipped, part = BLOCK - whole + skipped;
    next = min(end, (skipped + 1) * stride);
    const int first = at - skipped * stride, count = min(next - at, steps - first);
    // Tiles are numbered down bands of rows, so that blocks that run together share operands in the cache.
    const uint matrix = tile < tiles_m * tiles_n ? 0 : tile / (uint)(tiles_m * tiles_n), place = tile - matrix * tiles_m * tiles_n;
    const uint top = place / (uint)(band * tiles_n) * band, height = min((uint)band, tiles_m - top), within = place - top * tiles_n;
    const int64 row = (int64)(top + within % height) * TILE_M, column = (int64)(within / height) * TILE_N;
    const int rows = min(m - row, (int64)TILE_M), columns = min(n - column, (int64)TILE_N);

    const int last_depth = min(k - (int64)(first + count - 1) * TILE_K, (int64)TILE_K);
    const int a_y = THREAD / 8, a_x = THREAD % 8 * 4, a_inside = rows - a_x;
    const int64 a_advance = TILE_K * 4 * lda, a_skip = 32 * lda;  // bytes to the next step, and to this thread's next line
    GLOBAL const char* a_from = (GLOBAL const char*)(a + matrix * step_a + a_y * lda + row + a_x) + first * a_advance;
    SHARED real* a_to = tiles + a_y * 96 + a_x;
    const int b_y = THREAD / 8, b_x = THREAD % 8 * 4, b_inside = columns - b_x;
    const int64 b_advance = TILE_K * 4 * ldb, b_skip = 32 * ldb;  // bytes to the next step, and to this thread's next line
    GLOBAL const char* b_from = (GLOBAL const char*)(b + matrix * step_b + b_y * ldb + column + b_x) + first * b_advance;
    SHARED real* b_to = tiles + A_SIZE + b_y * 96 + b_x;
    asm volatile("griddepcontrol.wait;" ::: "memory");  // for the kernel before this one
    if (early_start) asm volatile("griddepcontrol.launch_dependents;");

    uint a_stage = __cvta_generic_to_shared(a_to), b_stage = __cvta_generic_to_shared(b_to);
    UNROLL for (int y = 0, i = 0; y < 8; y += 8) {
      UNROLL for (int x = 0; x < 96; x += 32, i += 4) {
        GLOBAL const element* const from = (GLOBAL const element*)(a_from + (count - 1) * a_advance + y / 8 * a_skip + x * 4);
        const int existing = a_y + y < last_depth ? a_inside - x : 0;
        const uint to = a_stage + (y * 96 + x) * 4;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
            :: "r"(to), "l"(existing > 0 ? (const void*)from : a), "r"(max(0, min(4, existing)) * 4) : "memory");
      }
    }
    UNROLL for (int y = 0, i = 0; y < 8; y += 8) {
      UNROLL for (int x = 0; x < 96; x += 32, i += 4) {
        GLOBAL const element* const from = (GLOBAL const element*)(b_from + (count - 1) * b_advance + y / 8 * b_skip + x * 4);
        const int existing = b_y + y < last_depth ? b_inside - x : 0;
        const uint to = b_stage + (y * 96 + x) * 4;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
            :: "r"(to), "l"(existing > 0 ? (const void*)from : b), "r"(max(0, min(4, existing)) * 4) : "memory");
      }
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
    _Pragma("unroll 1") for (int ahead = 1; ahead < STAGES - 1; ahead++) {
      const bool more = ahead < count;
      a_stage += STAGE_SIZE * 4, b_stage += STAGE_SIZE * 4;
      UNROLL for (int y = 0, i = 0; y < 8; y += 8) {
        UNROLL for (int x = 0; x < 96; x += 32, i += 4) {
          GLOBAL const char* const from = a_from + y / 8 * a_skip + x * 4;
          const bool wanted = more && x < a_inside;
          const uint to = a_stage + (y * 96 + x) * 4;
          asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16; }"
              :: "r"(to), "l"(from), "r"((int)wanted) : "memory");
        }
      }
      a_from += a_advance;
      UNROLL for (int y = 0, i = 0; y < 8; y += 8) {
        UNROLL for (int x = 0; x < 96; x += 32, i += 4) {
          GLOBAL const char* const from = b_from + y / 8 * b_skip + x * 4;
          const bool wanted = more && x < b_inside;
          const uint to = b_stage + (y * 96 + x) * 4;
          asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16; }"
              :: "r"(to), "l"(from), "r"((int)wanted) : "memory");
        }
      }
      b_from += b_advance;
      asm volatile("cp.async.commit_group;" ::: "memory");
    }
    asm volatile("cp.async.wait_group %0;" :: "n"(STAGES - 2) : "memory");
    BARRIER();

    SHARED const real* a_mine = tiles + slice * DEPTH * 96 + my_m * RUN_M;
    SHARED const real* b_mine = tiles + A_SIZE + slice * DEPTH * 96 + my_n * RUN_N;
    real a_now[2][THREAD_M], b_now[2][THREAD_N], sums[THREAD_M][THREAD_N];
    UNROLL for (int i = 0; i < THREAD_M * THREAD_N; i++) sums[i / THREAD_N][i % THREAD_N] = 0;
    {
      const int next = 0;
      UNROLL for (int i = 0; i < THREAD_M; i += RUN_M) { const real4 v = *(SHARED const real4*)(a_mine + (next * 96 + i * THREADS_M)); a_now[next % 2][i] = v.x; a_now[next % 2][i + 1] = v.y; a_now[next % 2][i + 2] = v.z; a_now[next % 2][i + 3] = v.w; }
      UNROLL for (int i = 0; i < THREAD_N; i += RUN_N) { const real4 v = *(SHARED const real4*)(b_mine + (next * 96 + i * THREADS_N)); b_now[next % 2][i] = v.x; b_now[next % 2][i + 1] = v.y; b_now[next % 2][i + 2] = v.z; b_now[next % 2][i + 3] = v.w; }
    }
    _Pragma("unroll 1") for (int step = 0, stage = 0; step < count; step++) {
      UNROLL for (int now = 0; now < DEPTH; now++) {
        const int next = (now + 1) % DEPTH;
        if (next == 0) {
          asm volatile("cp.async.wait_group %0;" :: "n"(STAGES - 2) : "memory");
          stage = stage == STAGES - 1 ? 0 : stage + 1;
          const int hop = (stage == 0 ? 1 - STAGES : 1) * STAGE_SIZE;
          a_mine += hop, b_mine += hop;
          BARRIER();
        }
        UNROLL for (int i = 0; i < THREAD_M; i += RUN_M) { const real4 v = *(SHARED const real4*)(a_mine + (next * 96 + i * THREADS_M)); a_now[next % 2][i] = v.x; a_now[next % 2][i + 1] = v.y; a_now[next % 2][i + 2] = v.z; a_now[next % 2][i + 3] = v.w; }
        UNROLL for (int i = 0; i < THREAD_N; i += RUN_N) { const real4 v = *(SHARED const real4*)(b_mine + (next * 96 + i * THREADS_N)); b_now[next % 2][i] = v.x; b_now[next % 2][i + 1] = v.y; b_now[next % 2][i + 2] = v.z; b_now[next % 2][i + 3] = v.w; }
        if (now == 0) {
          const bool more = step + STAGES - 1 < count;
          a_stage += (stage == 1 ? 1 - STAGES : 1) * STAGE_SIZE * 4, b_stage += (stage == 1 ? 1 - STAGES : 1) * STAGE_SIZE * 4;
          UNROLL for (int y = 0, i = 0; y < 8; y += 8) {
            UNROLL for (int x = 0; x < 96; x += 32, i += 4) {
              GLOBAL const char* const from = a_from + y / 8 * a_skip + x * 4;
              const bool wanted = more && x < a_inside;
              const uint to = a_stage + (y * 96 + x) * 4;
              asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16; }"
                  :: "r"(to), "l"(from), "r"((int)wanted) : "memory");
            }
          }
          a_from += a_advance;
          UNROLL for (int y = 0, i = 0; y < 8; y += 8) {
            UNROLL for (int x = 0; x < 96; x += 32, i += 4) {
              GLOBAL const char* const from = b_from + y / 8 * b_skip + x * 4;
              const bool wanted = more && x < b_inside;
              const uint to = b_stage + (y * 96 + x) * 4;
              asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16; }"
                  :: "r"(to), "l"(from), "r"((int)wanted) : "memory");
            }
          }
          b_from += b_advance;
          asm volatile("cp.async.commit_group;" ::: "memory");
        }
        UNROLL for (int i = 0; i < THREAD_M; i++) {
          UNROLL for (int turn = 0; turn < THREAD_N; turn++) {
            const int j = i % 2 ? THREAD_N - 1 - turn : turn;  // back and forth, so that each product reuses an operand
            sums[i][j] = fma(a_now[now % 2][i], b_now[now % 2][j], sums[i][j]);
          }
        }
      }
    }

    // Vector reads put B's even columns in even registers, and vector writes would do the same to their sums, so that
    // each multiply-add read two operands from one bank of registers. Writing neighbours swapped parts them.
    enum { SWAP = 1 };
    SHARED real* const staged = tiles;
    UNROLL for (int done = 0; done < THREAD_M; done += STAGED_ROWS) {
      BARRIER();
      UNROLL for (int i = 0; i < STAGED_ROWS; i++) {
        const int line = (slice * STAGED_ROWS + i / RUN_M * RUN_M) * THREADS_M + my_m * RUN_M + i % RUN_M;
        real line_sums[THREAD_N];
        UNROLL for (int j = 0; j < THREAD_N; j++) line_sums[j] = sums[done + i][j ^ SWAP];
        UNROLL for (int j = 0; j < THREAD_N; j += RUN_N) { real4 v; v.x = line_sums[j]; v.y = line_sums[j + 1]; v.z = line_sums[j + 2]; v.w = line_sums[j + 3]; *(SHARED real4*)(staged + line * STAGED_PITCH + j * THREADS_N + my_n * RUN_N) = v; }
      }
      BARRIER();
      _Pragma("unroll 1") for (uint i = THREAD; i < STAGED_ROWS * THREADS_M * (TILE_N / 4); i += THREADS) {
        const int line = i / (TILE_N / 4), y = done * THREADS_M + line, x = i % (TILE_N / 4) * 4;
        if (y >= rows || x >= columns) continue;
        real total[4], more[4];
        UNROLL for (int from = 0; from < 1; from++) {
          { const real4 v = *(SHARED const real4*)(staged + (from * STAGED_ROWS * THREADS_M + line) * STAGED_PITCH + x); more[0] = v.x; more[1] = v.y; more[2] = v.z; more[3] = v.w; }
          UNROLL for (int e = 0; e < 4; e++) total[e] = from ? total[e] + more[e ^ SWAP] : more[e ^ SWAP];
        }
        if (cut) {
          { real4 v; v.x = total[0]; v.y = total[1]; v.z = total[2]; v.w = total[3]; __stwb((real4*)(parts + (int64)part * TILE_M * TILE_N + (y * TILE_N + x)), v); }
        } else {
          GLOBAL element* const to = c + (matrix * step_c + row * ldc + column) + y * ldc + x;
          if (beta == 0 && x + 4 <= columns) {
            UNROLL for (int e = 0; e < 4; e++) total[e] *= alpha;
            { element4 v; v.x = narrow(total[0]); v.y = narrow(total[1]); v.z = narrow(total[2]); v.w = narrow(total[3]); __stwb((element4*)(to), v); }
          } else {
            UNROLL for (int e = 0; e < 4; e++) {
              if (x + e < columns) to[e] = narrow(beta == 0 ? alpha * total[e] : fma(beta, widen(to[e]), alpha * total[e]));
            }
          }
        }
      }
    }
    BARRIER();
  }
}

// Adds the parts of each cut tile, always in the same order, and writes C.
// Where parts are many, `teams` of threads take every so-manyth one and then meet in shared memory.
extern "C" __global__ void __launch_bounds__(256)
sum_parts(
    element* c, const int64 ldc, const int64 step_c, const real alpha,
    const real beta, real* parts, const int64 m, const int64 n,
    const int64 k, const int tiles_m, const int tiles_n, const int steps,
    const int whole, const int share, const int stride, const int cut_steps,
    const int band, const int early_start, const int tile_m, const int tile_n,
    const int teams, const int blocks_a_tile) {
  enum { THREADS = 256, WIDTH = 4 };
  extern __shared__ __align__(1024) char shared_memory[];
  real* const meeting = (real*)shared_memory;
  const int skipped = BLOCK / blocks_a_tile, tile = whole + skipped;
  // Tiles are numbered down bands of rows, so that blocks that run together share operands in the cache.
  const uint matrix = tile < tiles_m * tiles_n ? 0 : tile / (uint)(tiles_m * tiles_n), place = tile - matrix * tiles_m * tiles_n;
  const uint top = place / (uint)(band * tiles_n) * band, height = min((uint)band, tiles_m - top), within = place - top * tiles_n;
  const int64 row = (int64)(top + within % height) * tile_m, column = (int64)(within / height) * tile_n;
  const int rows = min(m - row, (int64)tile_m), columns = min(n - column, (int64)tile_n);
  const int members = THREADS / teams, team = THREAD / members;
  const int i = (BLOCK % blocks_a_tile * members + THREAD % members) * WIDTH, y = i / tile_n, x = i % tile_n;
  const bool inside = y < rows && x < columns;
  const int first = skipped * stride / share + skipped, last = (skipped * stride + steps - 1) / share + skipped;
  asm volatile("griddepcontrol.wait;" ::: "memory");  // for the kernel before this one
  if (early_start) asm volatile("griddepcontrol.launch_dependents;");

  real total[WIDTH] = {0};
  if (inside) {
    _Pragma("unroll 4") for (int part = first + team; part <= last; part += teams) {
      real more[WIDTH];
      { const real4 v = *(GLOBAL const real4*)(parts + (int64)part * tile_m * tile_n + i); more[0] = v.x; more[1] = v.y; more[2] = v.z; more[3] = v.w; }
      UNROLL for (int e = 0; e < WIDTH; e++) total[e] += more[e];
    }
  }
  UNROLL for (int e = 0; e < WIDTH; e++) meeting[e * THREADS + THREAD] = total[e];
  BARRIER();
  if (inside && team == 0) {
    for (int other = 1; other < teams; other++) {
      UNROLL for (int e = 0; e < WIDTH; e++) total[e] += meeting[e * THREADS + other * members + THREAD];
    }
    GLOBAL element* const to = c + (matrix * step_c + row * ldc + column) + y * ldc + x;
    if (beta == 0 && x + 4 <= columns) {
      UNROLL for (int e = 0; e < 4; e++) total[e] *= alpha;
      { element4 v; v.x = narrow(total[0]); v.y = narrow(total[1]); v.z = narrow(total[2]); v.w = narrow(total[3]); __stwb((element4*)(to), v); }
    } else {
      UNROLL for (int e = 0; e < 4; e++) {
        if (x + e < columns) to[e] = narrow(beta == 0 ? alpha * total[e] : fma(beta, widen(to[e]), alpha * total[e]));
      }
    }
  }
}
