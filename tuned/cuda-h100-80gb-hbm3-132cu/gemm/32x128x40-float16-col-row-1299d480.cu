// gemm 32x128x40 float16 col,row
// variant=shifted tile_m=16 warp_m=16 tile_n=32 warp_n=16 slices=1 tile_k=32 resident=1 stages=6 short_mma=0 split_k=1
// stream_k=0 band=8 early_start=1
// for NVIDIA H100 80GB HBM3
//
// gemm: 8 blocks of 64 threads, 24576 bytes of shared memory
//   lda=32 step_a=1280 ldb=128 step_b=5120 ldc=128 step_c=4096 m=32 n=128 k=40 tiles_m=2 tiles_n=4 steps=2 whole=8 share=2 stride=2 cut_steps=0 band=8 early_start=1
// sum_parts: 0 blocks of 256 threads, 4096 bytes of shared memory
//   ldc=128 step_c=4096 m=32 n=128 k=40 tiles_m=2 tiles_n=4 steps=2 whole=8 share=2 stride=2 cut_steps=0 band=8 early_start=1 tile_m=16 tile_n=32 teams=1 blocks_a_tile=1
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
extern "C" __global__ void __launch_bounds__(64, 1)
gemm(
    const fed* a, const int64 lda, const int64 step_a, const fed* b,
    const int64 ldb, const int64 step_b, element* c, const int64 ldc,
    const int64 step_c, const real alpha, const real beta, real* parts,
    const int64 m, const int64 n, const int64 k, const int tiles_m,
    const int tiles_n, const int steps, const int whole, const int share,
    const int stride, const int cut_steps, const int band, const int early_start) {
  enum { TILE_M = 16, TILE_N = 32, TILE_K = 32, WARP_M = 16, WARP_N = 16 };
  enum { MMA_K = 16, PLANES = 1, CHUNKS = 2, A_WORDS = 4, B_WORDS = 2 };
  enum { STAGES = 6, A_SIZE = 768, STAGE_SIZE = 2048, STAGED_PITCH = 40 };
  extern __shared__ __align__(1024) char shared_memory[];
  fed* const tiles = (fed*)shared_memory;
  const int warp = THREAD / 32, lane = THREAD % 32;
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
    const int a_y = THREAD / 2, a_x = THREAD % 2 * 8, a_inside = rows - a_x;
    const int64 a_advance = TILE_K * 2 * lda, a_skip = 64 * lda;  // bytes to the next step, and to this thread's next line
    GLOBAL const char* a_from = (GLOBAL const char*)(a + matrix * step_a + a_y * lda + row + a_x) + first * a_advance;
    SHARED fed* a_to = tiles + a_y * 24 + a_x;
    const int b_y = THREAD / 4, b_x = THREAD % 4 * 8, b_inside = columns - b_x;
    const int64 b_advance = TILE_K * 2 * ldb, b_skip = 32 * ldb;  // bytes to the next step, and to this thread's next line
    GLOBAL const char* b_from = (GLOBAL const char*)(b + matrix * step_b + b_y * ldb + column + b_x) + first * b_advance;
    SHARED fed* b_to = tiles + A_SIZE + b_y * 40 + b_x;
    asm volatile("griddepcontrol.wait;" ::: "memory");  // for the kernel before this one
    if (early_start) asm volatile("griddepcontrol.launch_dependents;");

    uint a_stage = __cvta_generic_to_shared(a_to), b_stage = __cvta_generic_to_shared(b_to);
    UNROLL for (int y = 0, i = 0; y < 32; y += 32) {
      UNROLL for (int x = 0; x < 16; x += 16, i += 8) {
        GLOBAL const element* const from = (GLOBAL const element*)(a_from + (count - 1) * a_advance + y / 32 * a_skip + x * 2);
        const int existing = a_y + y < last_depth ? a_inside - x : 0;
        const uint to = a_stage + (y * 24 + x) * 2;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
            :: "r"(to), "l"(existing > 0 ? (const void*)from : a), "r"(max(0, min(8, existing)) * 2) : "memory");
      }
    }
    UNROLL for (int y = 0, i = 0; y < 32; y += 16) {
      UNROLL for (int x = 0; x < 32; x += 32, i += 8) {
        GLOBAL const element* const from = (GLOBAL const element*)(b_from + (count - 1) * b_advance + y / 16 * b_skip + x * 2);
        const int existing = b_y + y < last_depth ? b_inside - x : 0;
        const uint to = b_stage + (y * 40 + x) * 2;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
            :: "r"(to), "l"(existing > 0 ? (const void*)from : b), "r"(max(0, min(8, existing)) * 2) : "memory");
      }
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
    _Pragma("unroll 1") for (int ahead = 1; ahead < STAGES - 1; ahead++) {
      const bool more = ahead < count;
      a_stage += STAGE_SIZE * 2, b_stage += STAGE_SIZE * 2;
      UNROLL for (int y = 0, i = 0; y < 32; y += 32) {
        UNROLL for (int x = 0; x < 16; x += 16, i += 8) {
          GLOBAL const char* const from = a_from + y / 32 * a_skip + x * 2;
          const bool wanted = more && x < a_inside;
          const uint to = a_stage + (y * 24 + x) * 2;
          asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16; }"
              :: "r"(to), "l"(from), "r"((int)wanted) : "memory");
        }
      }
      a_from += a_advance;
      UNROLL for (int y = 0, i = 0; y < 32; y += 16) {
        UNROLL for (int x = 0; x < 32; x += 32, i += 8) {
          GLOBAL const char* const from = b_from + y / 16 * b_skip + x * 2;
          const bool wanted = more && x < b_inside;
          const uint to = b_stage + (y * 40 + x) * 2;
          asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16; }"
              :: "r"(to), "l"(from), "r"((int)wanted) : "memory");
        }
      }
      b_from += b_advance;
      asm volatile("cp.async.commit_group;" ::: "memory");
    }
    asm volatile("cp.async.wait_group %0;" :: "n"(STAGES - 2) : "memory");
    BARRIER();

    const fed* a_mine = tiles + (lane % 8 + lane / 16 * 8) * 24 + warp_top + lane / 8 % 2 * 8;
    const fed* b_mine = tiles + A_SIZE + (lane % 8 + lane / 8 % 2 * 8) * 40 + left + lane / 16 * 8;
    word a_now[2][PLANES][WARP_M / 16 * A_WORDS], b_now[2][PLANES][WARP_N / 8 * B_WORDS];
    real sums[WARP_M / 16][WARP_N / 2] = {};
    {
      const int next = 0;
      UNROLL for (int plane = 0; plane < PLANES; plane++) {
        UNROLL for (int i = 0; i < WARP_M; i += 16) {
          word* const to = a_now[next % 2][plane] + i / 4;
          asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
              : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
              : "r"((uint)__cvta_generic_to_shared(a_mine + ((next * PLANES + plane) * MMA_K) * 24 + i)) : "memory");
        }
      }
      UNROLL for (int plane = 0; plane < PLANES; plane++) {
        UNROLL for (int i = 0; i < WARP_N; i += 16) {
          word* const to = b_now[next % 2][plane] + i / 4;
          asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
              : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
              : "r"((uint)__cvta_generic_to_shared(b_mine + ((next * PLANES + plane) * MMA_K) * 40 + i)) : "memory");
        }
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
        UNROLL for (int plane = 0; plane < PLANES; plane++) {
          UNROLL for (int i = 0; i < WARP_M; i += 16) {
            word* const to = a_now[next % 2][plane] + i / 4;
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                : "r"((uint)__cvta_generic_to_shared(a_mine + ((next * PLANES + plane) * MMA_K) * 24 + i)) : "memory");
          }
        }
        UNROLL for (int plane = 0; plane < PLANES; plane++) {
          UNROLL for (int i = 0; i < WARP_N; i += 16) {
            word* const to = b_now[next % 2][plane] + i / 4;
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                : "r"((uint)__cvta_generic_to_shared(b_mine + ((next * PLANES + plane) * MMA_K) * 40 + i)) : "memory");
          }
        }
        if (now == 0) {
          const bool more = step + STAGES - 1 < count;
          a_stage += (stage == 1 ? 1 - STAGES : 1) * STAGE_SIZE * 2, b_stage += (stage == 1 ? 1 - STAGES : 1) * STAGE_SIZE * 2;
          UNROLL for (int y = 0, i = 0; y < 32; y += 32) {
            UNROLL for (int x = 0; x < 16; x += 16, i += 8) {
              GLOBAL const char* const from = a_from + y / 32 * a_skip + x * 2;
              const bool wanted = more && x < a_inside;
              const uint to = a_stage + (y * 24 + x) * 2;
              asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16; }"
                  :: "r"(to), "l"(from), "r"((int)wanted) : "memory");
            }
          }
          a_from += a_advance;
          UNROLL for (int y = 0, i = 0; y < 32; y += 16) {
            UNROLL for (int x = 0; x < 32; x += 32, i += 8) {
              GLOBAL const char* const from = b_from + y / 16 * b_skip + x * 2;
              const bool wanted = more && x < b_inside;
              const uint to = b_stage + (y * 40 + x) * 2;
              asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16; }"
                  :: "r"(to), "l"(from), "r"((int)wanted) : "memory");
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
    real* const staged = (real*)tiles + warp * 8 * STAGED_PITCH;
    UNROLL for (int strip = 0; strip < WARP_M / 16; strip++) {
      const int top = warp_top + 16 * strip;
      if (cut) {
        real* const mine = parts + (int64)part * TILE_M * TILE_N + (top + lane / 4) * TILE_N + (left + lane % 4 * 2);
        UNROLL for (int i = 0; i < WARP_N / 2; i += 2) {
          real* const to = mine + i % 4 * 4 * TILE_N + i / 4 * 8;
          if (i % 4 * 4 < rows - top - lane / 4 && i / 4 * 8 < columns - left - lane % 4 * 2) {
            { real2 v; v.x = sums[strip][i]; v.y = sums[strip][i + 1]; __stwb((real2*)(to), v); }
          }
        }
      } else if (beta == 0 && n % 2 == 0) {
        element* const mine = c + (matrix * step_c + row * ldc + column) + (top + lane / 4) * ldc + (left + lane % 4 * 2);
        UNROLL for (int i = 0; i < WARP_N / 2; i += 2) {
          element* const to = mine + i % 4 * 4 * ldc + i / 4 * 8;
          if (i % 4 * 4 < rows - top - lane / 4 && i / 4 * 8 < columns - left - lane % 4 * 2) {
            const real pair[2] = {alpha * sums[strip][i], alpha * sums[strip][i + 1]};
            { element2 v; v.x = narrow(pair[0]); v.y = narrow(pair[1]); __stwb((element2*)(to), v); }
          }
        }
      } else {
        UNROLL for (int i = 0; i < (WARP_N + 31) / 32 * 2; i++) {
          const int y = top + i % 2 * 8, x = i / 2 * 32;
          __syncwarp();
          UNROLL for (int j = 0; j < 32; j += 8) {
            if (x + j < WARP_N) { real2 v; v.x = sums[strip][(x + j) / 2 + i % 2 * 2]; v.y = sums[strip][(x + j) / 2 + i % 2 * 2 + 1]; *(SHARED real2*)(staged + lane / 4 * STAGED_PITCH + j + lane % 4 * 2) = v; }
          }
          __syncwarp();
          const int lines = x + lane < min(WARP_N, columns - left) ? min(8, rows - y) : 0;
          element* to = c + (matrix * step_c + (row + y) * ldc + column) + (left + x + lane);
          if (beta == 0) {
            real held[8];
            UNROLL for (int line = 0; line < 8; line++) held[line] = staged[line * STAGED_PITCH + lane];
            UNROLL for (int line = 0; line < 8; line++, to += ldc) if (line < lines) *to = narrow(alpha * held[line]);
          } else {
            _Pragma("unroll 1") for (int line = 0; line < lines; line++, to += ldc) {
              *to = narrow(fma(beta, widen(*to), alpha * staged[line * STAGED_PITCH + lane]));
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
