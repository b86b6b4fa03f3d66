// gemm 1x4096x4096 float64
// variant=mma tile_m=16 warp_m=16 tile_n=32 warp_n=32 slices=4 tile_k=64 resident=2 stages=4 short_mma=0 split_k=1
// stream_k=0 band=8 early_start=0
// for NVIDIA H100 80GB HBM3
//
// gemm: 128 blocks of 128 threads, 108544 bytes of shared memory
//   lda=4096 stride_a=4096 ldb=4096 stride_b=16777216 ldc=4096 stride_c=4096 m=1 n=4096 k=4096 tiles_m=1 tiles_n=128 k_iters=64 whole_tiles=128 range_iters=64 padded_iters=64 split_iters=0 band=8 early_start=0
// reduce_partials: 0 blocks of 256 threads, 4096 bytes of shared memory
//   ldc=4096 stride_c=4096 m=1 n=4096 k=4096 tiles_m=1 tiles_n=128 k_iters=64 whole_tiles=128 range_iters=64 padded_iters=64 split_iters=0 band=8 early_start=0 tile_m=16 tile_n=32 groups=1 blocks_per_tile=1
// workspace partials: 0 bytes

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

// `element` stores a float64; arithmetic and accumulators are `real`.
typedef double element, element1;
typedef double2 element2;
typedef double real, real1;
typedef double2 real2;
#define widen(x) (x)
#define narrow(x) (x)

// A block computes a TILE_M x TILE_N tile of C, and a warp WARP_M x WARP_N of it with `mma.sync`. The mainloop is
// pipelined at two levels: `cp.async` fills later stages while this one is multiplied, and the fragments in registers
// are double-buffered over the K_STEPS instructions of an iteration.
// Sliced-K: each of SLICES groups of warps takes SLICE_K of an iteration, and their accumulators are added in
// shared memory.

typedef double word;  // a register of a fragment

// acc (16 x 8) += x (16 x 8) * y (8 x 8), each spread over the warp.
INLINE void mma(real* acc, const word* x, const word* y) {
  asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+d"(acc[0]), "+d"(acc[1]), "+d"(acc[2]), "+d"(acc[3])
      : "d"(x[0]), "d"(x[1]), "d"(x[2]), "d"(x[3]), "d"(y[0]), "d"(y[1]));
}

extern "C" __global__ void __launch_bounds__(128, 2)
gemm(
    const double* a, const int64 lda, const int64 stride_a, const double* b,
    const int64 ldb, const int64 stride_b, double* c, const int64 ldc,
    const int64 stride_c, const real alpha, const real beta, real* partials,
    const int64 m, const int64 n, const int64 k, const int tiles_m,
    const int tiles_n, const int k_iters, const int whole_tiles, const int range_iters,
    const int padded_iters, const int split_iters, const int band, const int early_start) {
  enum { TILE_M = 16, TILE_N = 32, TILE_K = 64, WARP_M = 16, WARP_N = 32 };
  enum { MMA_K = 8, PLANES = 1, K_STEPS = 2, A_WORDS = 4, B_WORDS = 2 };
  enum { STAGES = 4, A_SIZE = 1088, STAGE_SIZE = 3392, STAGING_LD = 40 };
  extern __shared__ __align__(1024) char shared_memory[];
  double* const tiles = (double*)shared_memory;
  enum { SLICES = 4, SLICE_K = 16, THREADS = 128, SWAP = 0 };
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
    const int a_y = THREAD / 32, a_x = THREAD % 32 * 2, a_inside = rows - a_y;
    const int64 a_iter_bytes = TILE_K * 8, a_row_bytes = 32 * lda;  // bytes to the next iteration, and to the thread's next row
    GLOBAL const char* a_from = (GLOBAL const char*)(a + matrix * stride_a + (row + a_y) * lda + a_x) + first_iter * a_iter_bytes;
    SHARED double* a_to = tiles + a_y * 68 + a_x;
    const int b_y = THREAD / 16, b_x = THREAD % 16 * 2, b_inside = columns - b_x;
    const int64 b_iter_bytes = TILE_K * 8 * ldb, b_row_bytes = 64 * ldb;  // bytes to the next iteration, and to the thread's next row
    GLOBAL const char* b_from = (GLOBAL const char*)(b + matrix * stride_b + b_y * ldb + column + b_x) + first_iter * b_iter_bytes;
    SHARED double* b_to = tiles + A_SIZE + b_y * 36 + b_x;
    asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.
    if (early_start) asm volatile("griddepcontrol.launch_dependents;");

    uint a_stage = __cvta_generic_to_shared(a_to), b_stage = __cvta_generic_to_shared(b_to);
    UNROLL for (int y = 0, i = 0; y < 16; y += 4) {
      UNROLL for (int x = 0; x < 64; x += 64, i += 2) {
        GLOBAL const double* const from = (GLOBAL const double*)(a_from + (iters - 1) * a_iter_bytes + y / 4 * a_row_bytes + x * 8);
        const int remaining = y < a_inside ? last_k - a_x - x : 0;
        const uint to = a_stage + (y * 68 + x) * 8;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
            :: "r"(to), "l"(remaining > 0 ? (const void*)from : a), "r"(max(0, min(2, remaining)) * 8) : "memory");
      }
    }
    UNROLL for (int y = 0, i = 0; y < 64; y += 8) {
      UNROLL for (int x = 0; x < 32; x += 32, i += 2) {
        GLOBAL const double* const from = (GLOBAL const double*)(b_from + (iters - 1) * b_iter_bytes + y / 8 * b_row_bytes + x * 8);
        const int remaining = b_y + y < last_k ? b_inside - x : 0;
        const uint to = b_stage + (y * 36 + x) * 8;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
            :: "r"(to), "l"(remaining > 0 ? (const void*)from : b), "r"(max(0, min(2, remaining)) * 8) : "memory");
      }
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
    _Pragma("unroll 1") for (int ahead = 1; ahead < STAGES - 1; ahead++) {
      const bool more = ahead < iters;
      a_stage += STAGE_SIZE * 8, b_stage += STAGE_SIZE * 8;
      UNROLL for (int y = 0, i = 0; y < 16; y += 4) {
        UNROLL for (int x = 0; x < 64; x += 64, i += 2) {
          GLOBAL const char* const from = a_from + y / 4 * a_row_bytes + x * 8;
          const bool valid = more && y < a_inside;
          const uint to = a_stage + (y * 68 + x) * 8;
          asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16; }"
              :: "r"(to), "l"(from), "r"((int)valid) : "memory");
        }
      }
      a_from += a_iter_bytes;
      UNROLL for (int y = 0, i = 0; y < 64; y += 8) {
        UNROLL for (int x = 0; x < 32; x += 32, i += 2) {
          GLOBAL const char* const from = b_from + y / 8 * b_row_bytes + x * 8;
          const bool valid = more && x < b_inside;
          const uint to = b_stage + (y * 36 + x) * 8;
          asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16; }"
              :: "r"(to), "l"(from), "r"((int)valid) : "memory");
        }
      }
      b_from += b_iter_bytes;
      asm volatile("cp.async.commit_group;" ::: "memory");
    }
    asm volatile("cp.async.wait_group %0;" :: "n"(STAGES - 2) : "memory");
    BARRIER();

    const double* a_smem = tiles + (0) * 68 + slice * SLICE_K + (warp_top + lane / 4) * 68 + lane % 4;
    const double* b_smem = tiles + A_SIZE + (slice * SLICE_K) * 36 + 0 + (lane % 4) * 36 + left + lane / 4;
    word a_frag[2][PLANES][WARP_M / 16 * A_WORDS], b_frag[2][PLANES][WARP_N / 8 * B_WORDS];
    real acc[WARP_M / 16][WARP_N / 2] = {};
    {
      const int next = 0;
      UNROLL for (int i = 0; i < WARP_M * MMA_K / 32; i++) {
        a_frag[next % 2][0][i] = (a_smem[(i / A_WORDS * 16 + i % 2 * 8) * 68 + next * MMA_K + i % A_WORDS / 2 * 4]);
      }
      UNROLL for (int i = 0; i < WARP_N * MMA_K / 32; i++) {
        b_frag[next % 2][0][i] = (b_smem[(next * MMA_K + i % B_WORDS * 4) * 36 + i / B_WORDS * 8]);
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
        UNROLL for (int i = 0; i < WARP_M * MMA_K / 32; i++) {
          a_frag[next % 2][0][i] = (a_smem[(i / A_WORDS * 16 + i % 2 * 8) * 68 + next * MMA_K + i % A_WORDS / 2 * 4]);
        }
        UNROLL for (int i = 0; i < WARP_N * MMA_K / 32; i++) {
          b_frag[next % 2][0][i] = (b_smem[(next * MMA_K + i % B_WORDS * 4) * 36 + i / B_WORDS * 8]);
        }
        if (now == 0) {
          const bool more = iter + STAGES - 1 < iters;
          a_stage += (stage == 1 ? 1 - STAGES : 1) * STAGE_SIZE * 8, b_stage += (stage == 1 ? 1 - STAGES : 1) * STAGE_SIZE * 8;
          UNROLL for (int y = 0, i = 0; y < 16; y += 4) {
            UNROLL for (int x = 0; x < 64; x += 64, i += 2) {
              GLOBAL const char* const from = a_from + y / 4 * a_row_bytes + x * 8;
              const bool valid = more && y < a_inside;
              const uint to = a_stage + (y * 68 + x) * 8;
              asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16; }"
                  :: "r"(to), "l"(from), "r"((int)valid) : "memory");
            }
          }
          a_from += a_iter_bytes;
          UNROLL for (int y = 0, i = 0; y < 64; y += 8) {
            UNROLL for (int x = 0; x < 32; x += 32, i += 2) {
              GLOBAL const char* const from = b_from + y / 8 * b_row_bytes + x * 8;
              const bool valid = more && x < b_inside;
              const uint to = b_stage + (y * 36 + x) * 8;
              asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16; }"
                  :: "r"(to), "l"(from), "r"((int)valid) : "memory");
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
    _Pragma("unroll 1") for (uint vector = THREAD; vector < TILE_M * (TILE_N / 2); vector += THREADS) {
      const int i = vector / (TILE_N / 2), y = 0 + i, x = vector % (TILE_N / 2) * 2;
      if (y >= rows || x >= columns) continue;
      real total[2], slice_acc[2];
      UNROLL for (int s = 0; s < 4; s++) {
        { const real2 v = *(SHARED const real2*)(staging + (s * TILE_M + i) * (TILE_N + 8) + x); slice_acc[0] = v.x; slice_acc[1] = v.y; }
        UNROLL for (int e = 0; e < 2; e++) total[e] = s ? total[e] + slice_acc[e ^ SWAP] : slice_acc[e ^ SWAP];
      }
      if (is_split) {
        { real2 v; v.x = total[0]; v.y = total[1]; __stwb((real2*)(partials + (int64)slot * TILE_M * TILE_N + (y * TILE_N + x)), v); }
      } else {
        GLOBAL double* const to = c + (matrix * stride_c + row * ldc + column) + y * ldc + x;
        if (beta == 0 && x + 2 <= columns) {
          UNROLL for (int e = 0; e < 2; e++) total[e] = alpha * total[e];
          { double2 v; v.x = total[0]; v.y = total[1]; __stwb((double2*)(to), v); }
        } else {
          UNROLL for (int e = 0; e < 2; e++) {
            if (x + e < columns) to[e] = (beta == 0 ? alpha * total[e] : fma(beta, (real)(*(to + e)), alpha * total[e]));
          }
        }
      }
    }

    BARRIER();
  }
}

// The split-K reduction: adds the parts of each split tile, always in the same order, and applies the epilogue.
// If there are many parts, `groups` groups of threads each add some of them, and combine their sums in shared memory.
extern "C" __global__ void __launch_bounds__(256)
reduce_partials(
    double* c, const int64 ldc, const int64 stride_c, const real alpha,
    const real beta, real* partials, const int64 m, const int64 n,
    const int64 k, const int tiles_m, const int tiles_n, const int k_iters,
    const int whole_tiles, const int range_iters, const int padded_iters, const int split_iters,
    const int band, const int early_start, const int tile_m, const int tile_n,
    const int groups, const int blocks_per_tile) {
  enum { THREADS = 256, WIDTH = 2 };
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
      { const real2 v = *(GLOBAL const real2*)(partials + (int64)slot * tile_m * tile_n + i); part[0] = v.x; part[1] = v.y; }
      UNROLL for (int e = 0; e < WIDTH; e++) total[e] += part[e];
    }
  }
  UNROLL for (int e = 0; e < WIDTH; e++) group_sums[e * THREADS + THREAD] = total[e];
  BARRIER();
  if (inside && group == 0) {
    for (int other = 1; other < groups; other++) {
      UNROLL for (int e = 0; e < WIDTH; e++) total[e] += group_sums[e * THREADS + other * group_size + THREAD];
    }
    GLOBAL double* const to = c + (matrix * stride_c + row * ldc + column) + y * ldc + x;
    if (beta == 0 && x + 2 <= columns) {
      UNROLL for (int e = 0; e < 2; e++) total[e] = alpha * total[e];
      { double2 v; v.x = total[0]; v.y = total[1]; __stwb((double2*)(to), v); }
    } else {
      UNROLL for (int e = 0; e < 2; e++) {
        if (x + e < columns) to[e] = (beta == 0 ? alpha * total[e] : fma(beta, (real)(*(to + e)), alpha * total[e]));
      }
    }
  }
}
