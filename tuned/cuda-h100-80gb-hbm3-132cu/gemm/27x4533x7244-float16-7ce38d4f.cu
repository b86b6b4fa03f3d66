// gemm 27x4533x7244 float16
// variant=shifted tile_m=32 warp_m=32 tile_n=192 warp_n=64 slices=2 tile_k=64 resident=1 stages=3 short_mma=0
// split_k=1024 stream_k=0 band=8 early_start=0
// for NVIDIA H100 80GB HBM3
//
// gemm: 120 blocks of 192 threads, 90624 bytes of shared memory
//   lda=7244 stride_a=195588 ldb=4533 stride_b=32837052 ldc=4533 stride_c=122391 m=27 n=4533 k=7244 tiles_m=1 tiles_n=24 k_iters=114 whole_tiles=0 range_iters=23 padded_iters=115 split_iters=2760 band=8 early_start=0
// reduce_partials: 144 blocks of 256 threads, 4096 bytes of shared memory
//   ldc=4533 stride_c=122391 m=27 n=4533 k=7244 tiles_m=1 tiles_n=24 k_iters=114 whole_tiles=0 range_iters=23 padded_iters=115 split_iters=2760 band=8 early_start=0 tile_m=32 tile_n=192 groups=1 blocks_per_tile=6
// workspace partials: 3538944 bytes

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

// `element` stores a float32; arithmetic and accumulators are `real`.
typedef float element, element1;
typedef float2 element2;
typedef float4 element4;
typedef float real, real1;
typedef float2 real2;
typedef float4 real4;
#define widen(x) (x)
#define narrow(x) (x)

INLINE float from_float16(ushort x) { float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
INLINE ushort to_float16(float x) { ushort y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }

// A block computes a TILE_M x TILE_N tile of C, and a warp WARP_M x WARP_N of it with `mma.sync`. The mainloop is
// pipelined at two levels: `cp.async` fills later stages while this one is multiplied, and the fragments in registers
// are double-buffered over the K_STEPS instructions of an iteration.
// Sliced-K: each of SLICES groups of warps takes SLICE_K of an iteration, and their accumulators are added in
// shared memory.

typedef uint word;  // a register of a fragment

// acc (16 x 8) += x (16 x 16) * y (16 x 8), each spread over the warp.
INLINE void mma(real* acc, const word* x, const word* y) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
      : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
}

extern "C" __global__ void __launch_bounds__(192, 1)
gemm(
    const ushort* a, const int64 lda, const int64 stride_a, const ushort* b,
    const int64 ldb, const int64 stride_b, ushort* c, const int64 ldc,
    const int64 stride_c, const real alpha, const real beta, real* partials,
    const int64 m, const int64 n, const int64 k, const int tiles_m,
    const int tiles_n, const int k_iters, const int whole_tiles, const int range_iters,
    const int padded_iters, const int split_iters, const int band, const int early_start) {
  enum { TILE_M = 32, TILE_N = 192, TILE_K = 64, WARP_M = 32, WARP_N = 64 };
  enum { MMA_K = 16, PLANES = 1, K_STEPS = 2, A_WORDS = 4, B_WORDS = 2 };
  enum { STAGES = 3, A_SIZE = 2304, STAGE_SIZE = 15104, STAGING_LD = 40 };
  extern __shared__ __align__(1024) char shared_memory[];
  ushort* const tiles = (ushort*)shared_memory;
  enum { SLICES = 2, SLICE_K = 32, THREADS = 192, SWAP = 0 };
  const int slice = THREAD / (THREADS / SLICES), warp = THREAD % (THREADS / SLICES) / 32, lane = THREAD % 32;
  const int warp_top = warp % (TILE_M / WARP_M) * WARP_M, left = warp / (TILE_M / WARP_M) * WARP_N;

  const bool is_split = BLOCK >= whole_tiles;
  const int end = is_split ? min((BLOCK - whole_tiles + 1) * range_iters, split_iters) : k_iters;
  for (int begin = is_split ? (BLOCK - whole_tiles) * range_iters : 0, next; begin < end; begin = next) {
    const int split_tile = is_split ? (uint)begin / padded_iters : 0, tile = min(BLOCK, whole_tiles) + split_tile, slot = BLOCK - whole_tiles + split_tile;
    next = min(end, (split_tile + 1) * padded_iters);
    const int first_iter = begin - split_tile * padded_iters, iters = min(next - begin, k_iters - first_iter);
    // Tiles are rasterized down bands of rows, so that blocks that run together share operands in L2.
    const uint matrix = tile < tiles_m * tiles_n ? 0 : tile / (uint)(tiles_m * tiles_n), index = tile - matrix * tiles_m * tiles_n;
    const uint band_top = index / (uint)(band * tiles_n) * band, band_rows = min((uint)band, tiles_m - band_top), in_band = index - band_top * tiles_n;
    const int64 row = (int64)(band_top + in_band % band_rows) * TILE_M, column = (int64)(in_band / band_rows) * TILE_N;
    const int rows = min(m - row, (int64)TILE_M), columns = min(n - column, (int64)TILE_N);

    const int last_k = min(k - (int64)(first_iter + iters - 1) * TILE_K, (int64)TILE_K);
    const int a_y = THREAD / 9, a_x = THREAD % 9 * 8, a_inside = rows - a_y;
    const int64 a_iter_bytes = TILE_K * 2, a_row_bytes = 42 * lda;  // bytes to the next iteration, and to the thread's next row
    GLOBAL const char* a_from = (GLOBAL const char*)(a + matrix * stride_a + (row + a_y) * lda + a_x) + first_iter * a_iter_bytes;
    SHARED ushort* a_to = tiles + a_y * 72 + a_x;
    const uint a_first = (int64)a_from;  // All iterations are equally misaligned.
    const int b_y = THREAD / 25, b_x = THREAD % 25 * 8, b_inside = columns - b_x;
    const int64 b_iter_bytes = TILE_K * 2 * ldb, b_row_bytes = 14 * ldb;  // bytes to the next iteration, and to the thread's next row
    GLOBAL const char* b_from = (GLOBAL const char*)(b + matrix * stride_b + b_y * ldb + column + b_x) + first_iter * b_iter_bytes;
    SHARED ushort* b_to = tiles + A_SIZE + b_y * 200 + b_x;
    const uint b_first = (int64)b_from;  // All iterations are equally misaligned.
    asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.
    if (early_start) asm volatile("griddepcontrol.launch_dependents;");

    uint a_stage = __cvta_generic_to_shared(a_to), b_stage = __cvta_generic_to_shared(b_to);
    UNROLL for (int y = 0, i = 0; y < 42; y += 21) {
      UNROLL for (int x = 0; x < 72; x += 72, i += 8) {
        if (a_y >= min(21, 32 - y)) continue;
        const int64 from = (int64)a_from + (iters - 1) * a_iter_bytes + y / 21 * a_row_bytes + 2 * x;
        const int shift = (a_first + y / 21 * (uint)a_row_bytes) % 16;
        const int bytes = y < a_inside ? max(0, min(16, 2 * (last_k - a_x - x) + shift)) : 0;
        const uint to = a_stage + (y * 72 + x) * 2;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(to), "l"((bytes ? from : (int64)a) & ~15), "r"(bytes) : "memory");
      }
    }
    UNROLL for (int y = 0, i = 0; y < 70; y += 7) {
      UNROLL for (int x = 0; x < 200; x += 200, i += 8) {
        if (b_y >= min(7, 64 - y)) continue;
        const int64 from = (int64)b_from + (iters - 1) * b_iter_bytes + y / 7 * b_row_bytes + 2 * x;
        const int shift = (b_first + y / 7 * (uint)b_row_bytes) % 16;
        const int bytes = b_y + y < last_k ? max(0, min(16, 2 * (b_inside - x) + shift)) : 0;
        const uint to = b_stage + (y * 200 + x) * 2;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(to), "l"((bytes ? from : (int64)b) & ~15), "r"(bytes) : "memory");
      }
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
    _Pragma("unroll 1") for (int ahead = 1; ahead < STAGES - 1; ahead++) {
      const bool more = ahead < iters;
      a_stage += STAGE_SIZE * 2, b_stage += STAGE_SIZE * 2;
      UNROLL for (int y = 0, i = 0; y < 42; y += 21) {
        UNROLL for (int x = 0; x < 72; x += 72, i += 8) {
          if (a_y >= min(21, 32 - y)) continue;
          const int64 from = (int64)a_from + y / 21 * a_row_bytes + 2 * x;
          const int shift = (a_first + y / 21 * (uint)a_row_bytes) % 16;
          const int bytes = y < a_inside ? max(0, min(16, 2 * (TILE_K - a_x - x) + shift)) : 0;
          const uint to = a_stage + (y * 72 + x) * 2;
          asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2; }"
              :: "r"(to), "l"(from & ~15), "r"(bytes), "r"((int)(more && bytes)) : "memory");
        }
      }
      a_from += a_iter_bytes;
      UNROLL for (int y = 0, i = 0; y < 70; y += 7) {
        UNROLL for (int x = 0; x < 200; x += 200, i += 8) {
          if (b_y >= min(7, 64 - y)) continue;
          const int64 from = (int64)b_from + y / 7 * b_row_bytes + 2 * x;
          const int shift = (b_first + y / 7 * (uint)b_row_bytes) % 16;
          const int bytes = b_y + y < TILE_K ? max(0, min(16, 2 * (b_inside - x) + shift)) : 0;
          const uint to = b_stage + (y * 200 + x) * 2;
          asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2; }"
              :: "r"(to), "l"(from & ~15), "r"(bytes), "r"((int)(more && bytes)) : "memory");
        }
      }
      b_from += b_iter_bytes;
      asm volatile("cp.async.commit_group;" ::: "memory");
    }
    asm volatile("cp.async.wait_group %0;" :: "n"(STAGES - 2) : "memory");
    BARRIER();

    const ushort* a_smem = tiles + (0) * 72 + slice * SLICE_K + (warp_top + lane / 4) * 72 + lane % 4 * 2 + ((uint)(int64)(a + matrix * stride_a + (lane / 4) * lda) / 2 % 8);
    const ushort* b_smem = tiles + A_SIZE + (slice * SLICE_K) * 200 + 0 + (lane % 4 * 2) * 200 + left + lane / 4 + ((uint)(int64)(b + matrix * stride_b + (lane % 4 * 2) * ldb) / 2 % 8);
    const int b_next_k = 200 + ((uint)(int64)(b + matrix * stride_b + (lane % 4 * 2 + 1) * ldb) / 2 % 8) - ((uint)(int64)(b + matrix * stride_b + (lane % 4 * 2) * ldb) / 2 % 8);
    word a_frag[2][PLANES][WARP_M / 16 * A_WORDS], b_frag[2][PLANES][WARP_N / 8 * B_WORDS];
    real acc[WARP_M / 16][WARP_N / 2] = {};
    {
      const int next = 0;
      UNROLL for (int i = 0; i < WARP_M / 4; i++) {
        const ushort* const pair = a_smem + (i / 4 * 16 + i % 2 * 8) * 72 + next * MMA_K + i / 2 % 2 * 8;
        a_frag[next % 2][0][i] = __byte_perm(pair[0], pair[1], 0x5410);
      }
      UNROLL for (int i = 0; i < WARP_N / 4; i++) {
        const ushort* const pair = b_smem + (next * MMA_K + i % 2 * 8) * 200 + i / 4 * 16 + i / 2 % 2 * 8;
        b_frag[next % 2][0][i] = __byte_perm(pair[0], pair[b_next_k], 0x5410);
      }
    }
    _Pragma("unroll 1") for (int iter = 0, stage = 0; iter < iters; iter++) {
      UNROLL for (int now = 0; now < K_STEPS; now++) {
        const int next = (now + 1) % K_STEPS;
        if (next == 0) {
          asm volatile("cp.async.wait_group %0;" :: "n"(STAGES - 2) : "memory");
          stage = stage == STAGES - 1 ? 0 : stage + 1;
          const int hop = (stage == 0 ? 1 - STAGES : 1) * STAGE_SIZE;
          a_smem += hop, b_smem += hop;
          BARRIER();
        }
        UNROLL for (int i = 0; i < WARP_M / 4; i++) {
          const ushort* const pair = a_smem + (i / 4 * 16 + i % 2 * 8) * 72 + next * MMA_K + i / 2 % 2 * 8;
          a_frag[next % 2][0][i] = __byte_perm(pair[0], pair[1], 0x5410);
        }
        UNROLL for (int i = 0; i < WARP_N / 4; i++) {
          const ushort* const pair = b_smem + (next * MMA_K + i % 2 * 8) * 200 + i / 4 * 16 + i / 2 % 2 * 8;
          b_frag[next % 2][0][i] = __byte_perm(pair[0], pair[b_next_k], 0x5410);
        }
        if (now == 0) {
          const bool more = iter + STAGES - 1 < iters;
          a_stage += (stage == 1 ? 1 - STAGES : 1) * STAGE_SIZE * 2, b_stage += (stage == 1 ? 1 - STAGES : 1) * STAGE_SIZE * 2;
          UNROLL for (int y = 0, i = 0; y < 42; y += 21) {
            UNROLL for (int x = 0; x < 72; x += 72, i += 8) {
              if (a_y >= min(21, 32 - y)) continue;
              const int64 from = (int64)a_from + y / 21 * a_row_bytes + 2 * x;
              const int shift = (a_first + y / 21 * (uint)a_row_bytes) % 16;
              const int bytes = y < a_inside ? max(0, min(16, 2 * (TILE_K - a_x - x) + shift)) : 0;
              const uint to = a_stage + (y * 72 + x) * 2;
              asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2; }"
                  :: "r"(to), "l"(from & ~15), "r"(bytes), "r"((int)(more && bytes)) : "memory");
            }
          }
          a_from += a_iter_bytes;
          UNROLL for (int y = 0, i = 0; y < 70; y += 7) {
            UNROLL for (int x = 0; x < 200; x += 200, i += 8) {
              if (b_y >= min(7, 64 - y)) continue;
              const int64 from = (int64)b_from + y / 7 * b_row_bytes + 2 * x;
              const int shift = (b_first + y / 7 * (uint)b_row_bytes) % 16;
              const int bytes = b_y + y < TILE_K ? max(0, min(16, 2 * (b_inside - x) + shift)) : 0;
              const uint to = b_stage + (y * 200 + x) * 2;
              asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2; }"
                  :: "r"(to), "l"(from & ~15), "r"(bytes), "r"((int)(more && bytes)) : "memory");
            }
          }
          b_from += b_iter_bytes;
          asm volatile("cp.async.commit_group;" ::: "memory");
        }
        UNROLL for (int i = 0; i < WARP_M / 16; i++) {
          UNROLL for (int zigzag = 0; zigzag < WARP_N / 8; zigzag++) {
            const int j = i % 2 ? WARP_N / 8 - 1 - zigzag : zigzag;
            mma(acc[i] + 4 * j, a_frag[now % 2][0] + i * A_WORDS, b_frag[now % 2][0] + j * B_WORDS);
          }
        }
      }
    }

    BARRIER();
    real* const staging = (real*)tiles;
    UNROLL for (int strip = 0; strip < WARP_M / 16; strip++) {
      const int top = warp_top + 16 * strip;
      real* const first_pair = staging + slice * TILE_M * (TILE_N + 8) + (top + lane / 4) * (TILE_N + 8) + (left + lane % 4 * 2);
      UNROLL for (int i = 0; i < WARP_N / 2; i += 2) {
        real* const to = first_pair + i % 4 * 4 * (TILE_N + 8) + i / 4 * 8;
        if (i % 4 * 4 < rows - top - lane / 4 && i / 4 * 8 < columns - left - lane % 4 * 2) {
          { real2 v; v.x = acc[strip][i]; v.y = acc[strip][i + 1]; *(SHARED real2*)(to) = v; }
        }
      }
    }
    BARRIER();
    if (is_split) _Pragma("unroll 1") for (uint vector = THREAD; vector < TILE_M * (TILE_N / 4); vector += THREADS) {
      const int i = vector / (TILE_N / 4), y = 0 + i, x = vector % (TILE_N / 4) * 4;
      if (y >= rows || x >= columns) continue;
      real total[4], slice_acc[4];
      UNROLL for (int s = 0; s < 2; s++) {
        { const real4 v = *(SHARED const real4*)(staging + (s * TILE_M + i) * (TILE_N + 8) + x); slice_acc[0] = v.x; slice_acc[1] = v.y; slice_acc[2] = v.z; slice_acc[3] = v.w; }
        UNROLL for (int e = 0; e < 4; e++) total[e] = s ? total[e] + slice_acc[e ^ SWAP] : slice_acc[e ^ SWAP];
      }
      { real4 v; v.x = total[0]; v.y = total[1]; v.z = total[2]; v.w = total[3]; __stwb((real4*)(partials + (int64)slot * TILE_M * TILE_N + (y * TILE_N + x)), v); }
    }
    // C is misaligned, so 32 threads store a row element by element, at constant offsets from one address.
    if (!is_split && THREAD < THREADS / 32 * 32) {
      const int x = THREAD % 32, inside = min((int)(TILE_M), rows - 0);
      _Pragma("unroll 1") for (int i = THREAD / 32; i < inside; i += THREADS / 32) {
        GLOBAL ushort* const to = c + (matrix * stride_c + (row + 0 + i) * ldc + column + x);
        real linear[TILE_N / 32];  // All loads of C come before the stores, so that they overlap.
        UNROLL for (int j = 0; j < TILE_N; j += 32) {
          real total[1], slice_acc[1];
          UNROLL for (int s = 0; s < 2; s++) {
            { const real v = *(SHARED const real*)(staging + (s * TILE_M + i) * (TILE_N + 8) + (x ^ SWAP) + j); slice_acc[0] = v; }
            UNROLL for (int e = 0; e < 1; e++) total[e] = s ? total[e] + slice_acc[e] : slice_acc[e];
          }
          linear[j / 32] = alpha * total[0];
        }
        if (beta != 0) UNROLL for (int j = 0; j < TILE_N; j += 32) {
          if (j < columns - x) linear[j / 32] = fma(beta, from_float16(*(to + j)), linear[j / 32]);
        }
        UNROLL for (int j = 0; j < TILE_N; j += 32) if (j < columns - x) to[j] = to_float16(linear[j / 32]);
      }
    }

    BARRIER();
  }
}

// The split-K reduction: adds the parts of each split tile, always in the same order, and applies the epilogue.
// If there are many parts, `groups` groups of threads each add some of them, and combine their sums in shared memory.
extern "C" __global__ void __launch_bounds__(256)
reduce_partials(
    ushort* c, const int64 ldc, const int64 stride_c, const real alpha,
    const real beta, real* partials, const int64 m, const int64 n,
    const int64 k, const int tiles_m, const int tiles_n, const int k_iters,
    const int whole_tiles, const int range_iters, const int padded_iters, const int split_iters,
    const int band, const int early_start, const int tile_m, const int tile_n,
    const int groups, const int blocks_per_tile) {
  enum { THREADS = 256, WIDTH = 4 };
  extern __shared__ __align__(1024) char shared_memory[];
  real* const group_sums = (real*)shared_memory;
  const int split_tile = BLOCK / blocks_per_tile, tile = whole_tiles + split_tile;
  // Tiles are rasterized down bands of rows, so that blocks that run together share operands in L2.
  const uint matrix = tile < tiles_m * tiles_n ? 0 : tile / (uint)(tiles_m * tiles_n), index = tile - matrix * tiles_m * tiles_n;
  const uint band_top = index / (uint)(band * tiles_n) * band, band_rows = min((uint)band, tiles_m - band_top), in_band = index - band_top * tiles_n;
  const int64 row = (int64)(band_top + in_band % band_rows) * tile_m, column = (int64)(in_band / band_rows) * tile_n;
  const int rows = min(m - row, (int64)tile_m), columns = min(n - column, (int64)tile_n);
  const int group_size = THREADS / groups, group = THREAD / group_size;
  const int i = (BLOCK % blocks_per_tile * group_size + THREAD % group_size) * WIDTH, y = i / tile_n, x = i % tile_n;
  const bool inside = y < rows && x < columns;
  const int first_slot = split_tile * padded_iters / range_iters + split_tile, last_slot = (split_tile * padded_iters + k_iters - 1) / range_iters + split_tile;
  asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.
  if (early_start) asm volatile("griddepcontrol.launch_dependents;");

  real total[WIDTH] = {0};
  if (inside) {
    _Pragma("unroll 4") for (int slot = first_slot + group; slot <= last_slot; slot += groups) {
      real part[WIDTH];
      { const real4 v = *(GLOBAL const real4*)(partials + (int64)slot * tile_m * tile_n + i); part[0] = v.x; part[1] = v.y; part[2] = v.z; part[3] = v.w; }
      UNROLL for (int e = 0; e < WIDTH; e++) total[e] += part[e];
    }
  }
  UNROLL for (int e = 0; e < WIDTH; e++) group_sums[e * THREADS + THREAD] = total[e];
  BARRIER();
  if (inside && group == 0) {
    for (int other = 1; other < groups; other++) {
      UNROLL for (int e = 0; e < WIDTH; e++) total[e] += group_sums[e * THREADS + other * group_size + THREAD];
    }
    GLOBAL ushort* const to = c + (matrix * stride_c + row * ldc + column) + y * ldc + x;
    UNROLL for (int e = 0; e < 4; e++) {
      if (x + e < columns) to[e] = to_float16(beta == 0 ? alpha * total[e] : fma(beta, from_float16(*(to + e)), alpha * total[e]));
    }
  }
}
