// gemm 56x6313x85 float16
// variant=shifted tile_m=32 warp_m=32 tile_n=96 warp_n=48 slices=4 tile_k=128 resident=1 stages=3 short_mma=0
// split_k=1 stream_k=0 band=8 early_start=1
// for NVIDIA H100 80GB HBM3
//
// gemm: 132 blocks of 256 threads, 105984 bytes of shared memory
//   lda=85 step_a=4760 ldb=6313 step_b=536605 ldc=6313 step_c=353528 m=56 n=6313 k=85 tiles_m=2 tiles_n=66 steps=1 whole=132 share=1 stride=1 cut_steps=0 band=8 early_start=1
// sum_parts: 0 blocks of 256 threads, 4096 bytes of shared memory
//   ldc=6313 step_c=353528 m=56 n=6313 k=85 tiles_m=2 tiles_n=66 steps=1 whole=132 share=1 stride=1 cut_steps=0 band=8 early_start=1 tile_m=32 tile_n=96 teams=1 blocks_a_tile=3
// workspace parts: 0 bytes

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

// Arrays hold `element`s (float16); arithmetic is done in `real`.
typedef ushort element, element1;
typedef ushort2 element2;
typedef ushort4 element4;
typedef float real, real1;
typedef float2 real2;
typedef float4 real4;
INLINE real widen(element x) { real y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
INLINE element narrow(real x) { element y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }

typedef ushort fed;  // an operand's element in memory
typedef uint word;  // a register of a fragment

// sums (16 x 8) += x (16 x 16) * y (16 x 8), each spread over the warp.
INLINE void mma(real* sums, const word* x, const word* y) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
}

// A block computes a TILE_M x TILE_N tile of C, and a warp WARP_M x WARP_N of it on its tensor core. While one step of
// TILE_K is multiplied from shared memory, later ones are on their way there; while one of its CHUNKS is multiplied
// from registers, the next is being read.
// Each of SLICES groups of warps takes SLICE_K of a step, and their sums meet in shared memory.
extern "C" __global__ void __launch_bounds__(256, 1)
gemm(
    const fed* a, const int64 lda, const int64 step_a, const fed* b,
    const int64 ldb, const int64 step_b, element* c, const int64 ldc,
    const int64 step_c, const real alpha, const real beta, real* parts,
    const int64 m, const int64 n, const int64 k, const int tiles_m,
    const int tiles_n, const int steps, const int whole, const int share,
    const int stride, const int cut_steps, const int band, const int early_start) {
  enum { TILE_M = 32, TILE_N = 96, TILE_K = 128, WARP_M = 32, WARP_N = 48 };
  enum { MMA_K = 16, PLANES = 1, CHUNKS = 2, A_WORDS = 4, B_WORDS = 2 };
  enum { STAGES = 3, A_SIZE = 4352, STAGE_SIZE = 17664, STAGED_PITCH = 40 };
  extern __shared__ __align__(1024) char shared_memory[];
  fed* const tiles = (fed*)shared_memory;
  enum { SLICES = 4, SLICE_K = 32, THREADS = 256, SWAP = 0 };
  const int slice = THREAD / (THREADS / SLICES), warp = THREAD % (THREADS / SLICES) / 32, lane = THREAD % 32;
  const int warp_top = warp % (TILE_M / WARP_M) * WARP_M, left = warp / (TILE_M / WARP_M) * WARP_N;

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
    const int a_y = THREAD / 17, a_x = THREAD % 17 * 8, a_inside = rows - a_y;
    const int64 a_advance = TILE_K * 2, a_skip = 30 * lda;  // bytes to the next step, and to this thread's next line
    GLOBAL const char* a_from = (GLOBAL const char*)(a + matrix * step_a + (row + a_y) * lda + a_x) + first * a_advance;
    SHARED fed* a_to = tiles + a_y * 136 + a_x;
    const uint a_first = (int64)a_from;  // later steps are as far from a boundary as the first
    const int b_y = THREAD / 13, b_x = THREAD % 13 * 8, b_inside = columns - b_x;
    const int64 b_advance = TILE_K * 2 * ldb, b_skip = 38 * ldb;  // bytes to the next step, and to this thread's next line
    GLOBAL const char* b_from = (GLOBAL const char*)(b + matrix * step_b + b_y * ldb + column + b_x) + first * b_advance;
    SHARED fed* b_to = tiles + A_SIZE + b_y * 104 + b_x;
    const uint b_first = (int64)b_from;  // later steps are as far from a boundary as the first
    asm volatile("griddepcontrol.wait;" ::: "memory");  // for the kernel before this one
    if (early_start) asm volatile("griddepcontrol.launch_dependents;");

    uint a_stage = __cvta_generic_to_shared(a_to), b_stage = __cvta_generic_to_shared(b_to);
    UNROLL for (int y = 0, i = 0; y < 45; y += 15) {
      UNROLL for (int x = 0; x < 136; x += 136, i += 8) {
        if (a_y >= min(15, 32 - y)) continue;
        const int64 from = (int64)a_from + (count - 1) * a_advance + y / 15 * a_skip + 2 * x;
        const int shift = (a_first + y / 15 * (uint)a_skip) % 16;
        const int bytes = y < a_inside ? max(0, min(16, 2 * (last_depth - a_x - x) + shift)) : 0;
        const uint to = a_stage + (y * 136 + x) * 2;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(to), "l"((bytes ? from : (int64)a) & ~15), "r"(bytes) : "memory");
      }
    }
    UNROLL for (int y = 0, i = 0; y < 133; y += 19) {
      UNROLL for (int x = 0; x < 104; x += 104, i += 8) {
        if (b_y >= min(19, 128 - y)) continue;
        const int64 from = (int64)b_from + (count - 1) * b_advance + y / 19 * b_skip + 2 * x;
        const int shift = (b_first + y / 19 * (uint)b_skip) % 16;
        const int bytes = b_y + y < last_depth ? max(0, min(16, 2 * (b_inside - x) + shift)) : 0;
        const uint to = b_stage + (y * 104 + x) * 2;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(to), "l"((bytes ? from : (int64)b) & ~15), "r"(bytes) : "memory");
      }
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
    _Pragma("unroll 1") for (int ahead = 1; ahead < STAGES - 1; ahead++) {
      const bool more = ahead < count;
      a_stage += STAGE_SIZE * 2, b_stage += STAGE_SIZE * 2;
      UNROLL for (int y = 0, i = 0; y < 45; y += 15) {
        UNROLL for (int x = 0; x < 136; x += 136, i += 8) {
          if (a_y >= min(15, 32 - y)) continue;
          const int64 from = (int64)a_from + y / 15 * a_skip + 2 * x;
          const int shift = (a_first + y / 15 * (uint)a_skip) % 16;
          const int bytes = y < a_inside ? max(0, min(16, 2 * (TILE_K - a_x - x) + shift)) : 0;
          const uint to = a_stage + (y * 136 + x) * 2;
          asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2; }"
              :: "r"(to), "l"(from & ~15), "r"(bytes), "r"((int)(more && bytes)) : "memory");
        }
      }
      a_from += a_advance;
      UNROLL for (int y = 0, i = 0; y < 133; y += 19) {
        UNROLL for (int x = 0; x < 104; x += 104, i += 8) {
          if (b_y >= min(19, 128 - y)) continue;
          const int64 from = (int64)b_from + y / 19 * b_skip + 2 * x;
          const int shift = (b_first + y / 19 * (uint)b_skip) % 16;
          const int bytes = b_y + y < TILE_K ? max(0, min(16, 2 * (b_inside - x) + shift)) : 0;
          const uint to = b_stage + (y * 104 + x) * 2;
          asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2; }"
              :: "r"(to), "l"(from & ~15), "r"(bytes), "r"((int)(more && bytes)) : "memory");
        }
      }
      b_from += b_advance;
      asm volatile("cp.async.commit_group;" ::: "memory");
    }
    asm volatile("cp.async.wait_group %0;" :: "n"(STAGES - 2) : "memory");
    BARRIER();

    const fed* a_mine = tiles + (0) * 136 + slice * SLICE_K + (warp_top + lane / 4) * 136 + lane % 4 * 2 + ((uint)(int64)(a + matrix * step_a + (lane / 4) * lda) / 2 % 8);
    const fed* b_mine = tiles + A_SIZE + (slice * SLICE_K) * 104 + 0 + (lane % 4 * 2) * 104 + left + lane / 4 + ((uint)(int64)(b + matrix * step_b + (lane % 4 * 2) * ldb) / 2 % 8);
    const int b_apart = 104 + ((uint)(int64)(b + matrix * step_b + (lane % 4 * 2 + 1) * ldb) / 2 % 8) - ((uint)(int64)(b + matrix * step_b + (lane % 4 * 2) * ldb) / 2 % 8);
    word a_now[2][PLANES][WARP_M / 16 * A_WORDS], b_now[2][PLANES][WARP_N / 8 * B_WORDS];
    real sums[WARP_M / 16][WARP_N / 2] = {};
    {
      const int next = 0;
      UNROLL for (int i = 0; i < WARP_M / 4; i++) {
        const fed* const pair = a_mine + (i / 4 * 16 + i % 2 * 8) * 136 + next * MMA_K + i / 2 % 2 * 8;
        a_now[next % 2][0][i] = __byte_perm(pair[0], pair[1], 0x5410);
      }
      UNROLL for (int i = 0; i < WARP_N / 4; i++) {
        const fed* const pair = b_mine + (next * MMA_K + i % 2 * 8) * 104 + i / 4 * 16 + i / 2 % 2 * 8;
        b_now[next % 2][0][i] = __byte_perm(pair[0], pair[b_apart], 0x5410);
      }
    }
    _Pragma("unroll 1") for (int step = 0, stage = 0; step < count; step++) {
      UNROLL for (int now = 0; now < CHUNKS; now++) {
        const int next = (now + 1) % CHUNKS;
        if (next == 0) {
          asm volatile("cp.async.wait_group %0;" :: "n"(STAGES - 2) : "memory");
          stage = stage == STAGES - 1 ? 0 : stage + 1;
          const int hop = (stage == 0 ? 1 - STAGES : 1) * STAGE_SIZE;
          a_mine += hop, b_mine += hop;
          BARRIER();
        }
        UNROLL for (int i = 0; i < WARP_M / 4; i++) {
          const fed* const pair = a_mine + (i / 4 * 16 + i % 2 * 8) * 136 + next * MMA_K + i / 2 % 2 * 8;
          a_now[next % 2][0][i] = __byte_perm(pair[0], pair[1], 0x5410);
        }
        UNROLL for (int i = 0; i < WARP_N / 4; i++) {
          const fed* const pair = b_mine + (next * MMA_K + i % 2 * 8) * 104 + i / 4 * 16 + i / 2 % 2 * 8;
          b_now[next % 2][0][i] = __byte_perm(pair[0], pair[b_apart], 0x5410);
        }
        if (now == 0) {
          const bool more = step + STAGES - 1 < count;
          a_stage += (stage == 1 ? 1 - STAGES : 1) * STAGE_SIZE * 2, b_stage += (stage == 1 ? 1 - STAGES : 1) * STAGE_SIZE * 2;
          UNROLL for (int y = 0, i = 0; y < 45; y += 15) {
            UNROLL for (int x = 0; x < 136; x += 136, i += 8) {
              if (a_y >= min(15, 32 - y)) continue;
              const int64 from = (int64)a_from + y / 15 * a_skip + 2 * x;
              const int shift = (a_first + y / 15 * (uint)a_skip) % 16;
              const int bytes = y < a_inside ? max(0, min(16, 2 * (TILE_K - a_x - x) + shift)) : 0;
              const uint to = a_stage + (y * 136 + x) * 2;
              asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2; }"
                  :: "r"(to), "l"(from & ~15), "r"(bytes), "r"((int)(more && bytes)) : "memory");
            }
          }
          a_from += a_advance;
          UNROLL for (int y = 0, i = 0; y < 133; y += 19) {
            UNROLL for (int x = 0; x < 104; x += 104, i += 8) {
              if (b_y >= min(19, 128 - y)) continue;
              const int64 from = (int64)b_from + y / 19 * b_skip + 2 * x;
              const int shift = (b_first + y / 19 * (uint)b_skip) % 16;
              const int bytes = b_y + y < TILE_K ? max(0, min(16, 2 * (b_inside - x) + shift)) : 0;
              const uint to = b_stage + (y * 104 + x) * 2;
              asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2; }"
                  :: "r"(to), "l"(from & ~15), "r"(bytes), "r"((int)(more && bytes)) : "memory");
            }
          }
          b_from += b_advance;
          asm volatile("cp.async.commit_group;" ::: "memory");
        }
        UNROLL for (int i = 0; i < WARP_M / 16; i++) {
          UNROLL for (int turn = 0; turn < WARP_N / 8; turn++) {
            const int j = i % 2 ? WARP_N / 8 - 1 - turn : turn;
            mma(sums[i] + 4 * j, a_now[now % 2][0] + i * A_WORDS, b_now[now % 2][0] + j * B_WORDS);
          }
        }
      }
    }

    BARRIER();
    real* const staged = (real*)tiles;
    UNROLL for (int strip = 0; strip < WARP_M / 16; strip++) {
      const int top = warp_top + 16 * strip;
      real* const mine = staged + slice * TILE_M * (TILE_N + 8) + (top + lane / 4) * (TILE_N + 8) + (left + lane % 4 * 2);
      UNROLL for (int i = 0; i < WARP_N / 2; i += 2) {
        real* const to = mine + i % 4 * 4 * (TILE_N + 8) + i / 4 * 8;
        if (i % 4 * 4 < rows - top - lane / 4 && i / 4 * 8 < columns - left - lane % 4 * 2) {
          { real2 v; v.x = sums[strip][i]; v.y = sums[strip][i + 1]; *(SHARED real2*)(to) = v; }
        }
      }
    }
    BARRIER();
    if (cut) _Pragma("unroll 1") for (uint i = THREAD; i < TILE_M * (TILE_N / 4); i += THREADS) {
      const int line = i / (TILE_N / 4), y = 0 + line, x = i % (TILE_N / 4) * 4;
      if (y >= rows || x >= columns) continue;
      real total[4], more[4];
      UNROLL for (int from = 0; from < 4; from++) {
        { const real4 v = *(SHARED const real4*)(staged + (from * TILE_M + line) * (TILE_N + 8) + x); more[0] = v.x; more[1] = v.y; more[2] = v.z; more[3] = v.w; }
        UNROLL for (int e = 0; e < 4; e++) total[e] = from ? total[e] + more[e ^ SWAP] : more[e ^ SWAP];
      }
      { real4 v; v.x = total[0]; v.y = total[1]; v.z = total[2]; v.w = total[3]; __stwb((real4*)(parts + (int64)part * TILE_M * TILE_N + (y * TILE_N + x)), v); }
    }
    // C takes no vectors, so 32 threads go along a row together, at constant distances from one address.
    if (!cut && THREAD < THREADS / 32 * 32) {
      const int x = THREAD % 32, lines = min((int)(TILE_M), rows - 0);
      _Pragma("unroll 1") for (int line = THREAD / 32; line < lines; line += THREADS / 32) {
        GLOBAL element* const to = c + (matrix * step_c + (row + 0 + line) * ldc + column + x);
        real held[TILE_N / 32];
        UNROLL for (int j = 0; j < TILE_N; j += 32) {
          real total[1], more[1];
          UNROLL for (int from = 0; from < 4; from++) {
            { const real1 v = *(SHARED const real1*)(staged + (from * TILE_M + line) * (TILE_N + 8) + (x ^ SWAP) + j); more[0] = v; }
            UNROLL for (int e = 0; e < 1; e++) total[e] = from ? total[e] + more[e] : more[e];
          }
          held[j / 32] = alpha * total[0];
        }
        if (beta != 0) UNROLL for (int j = 0; j < TILE_N; j += 32) {
          if (j < columns - x) held[j / 32] = fma(beta, widen(to[j]), held[j / 32]);
        }
        UNROLL for (int j = 0; j < TILE_N; j += 32) if (j < columns - x) to[j] = narrow(held[j / 32]);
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
    UNROLL for (int e = 0; e < 4; e++) {
      if (x + e < columns) to[e] = narrow(beta == 0 ? alpha * total[e] : fma(beta, widen(to[e]), alpha * total[e]));
    }
  }
}
