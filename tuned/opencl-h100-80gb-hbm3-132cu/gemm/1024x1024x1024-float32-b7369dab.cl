// gemm 1024x1024x1024 float32
// variant=tiled tile_m=32 thread_m=16 tile_n=256 thread_n=8 slices=2 tile_k=16 resident=2 transpose=1 async_copy=0
// stages=2 vector=4 pad=1 thin_edges=0 split_k=1 stream_k=0 band=8 early_start=0
// for NVIDIA H100 80GB HBM3
//
// gemm: 128 blocks of 128 threads, 37376 bytes of shared memory
//   lda=1024 stride_a=1048576 ldb=1024 stride_b=1048576 ldc=1024 stride_c=1048576 m=1024 n=1024 k=1024 tiles_m=32 tiles_n=4 k_iters=64 whole_tiles=128 range_iters=64 padded_iters=64 split_iters=0 band=8
// reduce_partials: 0 blocks of 256 threads, 4096 bytes of shared memory
//   ldc=1024 stride_c=1048576 m=1024 n=1024 k=1024 tiles_m=32 tiles_n=4 k_iters=64 whole_tiles=128 range_iters=64 padded_iters=64 split_iters=0 band=8 tile_m=32 tile_n=256 groups=1 blocks_per_tile=8
// workspace partials: 0 bytes

#define GLOBAL __global
#define SHARED __local
#define INLINE static inline __attribute__((always_inline))
#define THREAD ((int)get_local_id(0))
#define BLOCK ((int)get_group_id(0))
#define BLOCKS ((int)get_num_groups(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
typedef long int64;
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

// A block computes a TILE_M x TILE_N tile of C, and a thread THREAD_M x THREAD_N of it, as sub-tiles of RUN_M x RUN_N
// that are spread over the tile. The mainloop is pipelined at two levels: later iterations' tiles are copied to shared
// memory during this iteration, and the fragments in registers are double-buffered along K. With sliced-K, each of
// SLICES groups of threads takes SLICE_K of an iteration, and their accumulators are added before the epilogue.

__kernel __attribute__((reqd_work_group_size(128, 1, 1))) void
gemm(
    GLOBAL const float* restrict a, ulong a_offset, const int64 lda, const int64 stride_a, GLOBAL const float* restrict b, ulong b_offset,
    const int64 ldb, const int64 stride_b, GLOBAL float* restrict c, ulong c_offset, const int64 ldc,
    const int64 stride_c, const real alpha, const real beta, GLOBAL real* restrict partials, ulong partials_offset,
    const int64 m, const int64 n, const int64 k, const int tiles_m,
    const int tiles_n, const int k_iters, const int whole_tiles, const int range_iters,
    const int padded_iters, const int split_iters, const int band) {
  a += a_offset / sizeof *a;
  b += b_offset / sizeof *b;
  c += c_offset / sizeof *c;
  partials += partials_offset / sizeof *partials;
  enum { TILE_M = 32, TILE_N = 256, TILE_K = 16, SLICES = 2, SLICE_K = 8 };
  enum { THREAD_M = 16, THREAD_N = 8, RUN_M = 4, RUN_N = 4 };
  enum { THREADS = 128, THREADS_M = 2, THREADS_N = 32 };
  enum { STAGES = 2, A_SIZE = 576, STAGE_SIZE = 4672 };
  enum { STAGING_ROWS = 8, STAGING_LD = 260 };
  SHARED real tiles[9344] __attribute__((aligned(16)));

  const int slice = THREAD / (THREADS_M * THREADS_N), in_slice = THREAD - slice * THREADS_M * THREADS_N;
  // Neighbouring threads pair up in M, so that a vector read of either operand is a broadcast.
  const int thread_m = in_slice / (2 * THREADS_N) * 2 + in_slice % 2, thread_n = in_slice / 2 % THREADS_N;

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
    const int a_y = THREAD / 4, a_x = THREAD % 4 * 4, a_inside = rows - a_y;
    const int64 a_iter_bytes = TILE_K * 4, a_row_bytes = 128 * lda;  // bytes to the next iteration, and to the thread's next row
    GLOBAL const char* a_from = (GLOBAL const char*)(a + matrix * stride_a + (row + a_y) * lda + a_x) + first_iter * a_iter_bytes;
    SHARED real* a_to = tiles + a_x * 36 + a_y;
    const int b_y = THREAD / 64, b_x = THREAD % 64 * 4, b_inside = columns - b_x;
    const int64 b_iter_bytes = TILE_K * 4 * ldb, b_row_bytes = 8 * ldb;  // bytes to the next iteration, and to the thread's next row
    GLOBAL const char* b_from = (GLOBAL const char*)(b + matrix * stride_b + b_y * ldb + column + b_x) + first_iter * b_iter_bytes;
    SHARED real* b_to = tiles + A_SIZE + b_y * 256 + b_x;

    float a_prefetch[4];
    float b_prefetch[32];
    UNROLL for (int y = 0, i = 0; y < 32; y += 32) {
      UNROLL for (int x = 0; x < 16; x += 16, i += 4) {
        GLOBAL const float* const from = (GLOBAL const float*)(a_from + (iters - 1) * a_iter_bytes + y / 32 * a_row_bytes + x * 4);
        const int remaining = y < a_inside ? last_k - a_x - x : 0;
        if (remaining >= 4) { const float4 v = *(GLOBAL const float4*)(from); a_prefetch[i] = v.x; a_prefetch[i + 1] = v.y; a_prefetch[i + 2] = v.z; a_prefetch[i + 3] = v.w; }
        else UNROLL for (int e = 0; e < 4; e++) a_prefetch[i + e] = e < remaining ? from[e] : 0;
      }
    }
    UNROLL for (int y = 0, i = 0; y < 16; y += 2) {
      UNROLL for (int x = 0; x < 256; x += 256, i += 4) {
        GLOBAL const float* const from = (GLOBAL const float*)(b_from + (iters - 1) * b_iter_bytes + y / 2 * b_row_bytes + x * 4);
        const int remaining = b_y + y < last_k ? b_inside - x : 0;
        if (remaining >= 4) { const float4 v = *(GLOBAL const float4*)(from); b_prefetch[i] = v.x; b_prefetch[i + 1] = v.y; b_prefetch[i + 2] = v.z; b_prefetch[i + 3] = v.w; }
        else UNROLL for (int e = 0; e < 4; e++) b_prefetch[i + e] = e < remaining ? from[e] : 0;
      }
    }
    UNROLL for (int y = 0, i = 0; y < 32; y += 32) {
      UNROLL for (int x = 0; x < 16; x += 16, i += 4) {
        UNROLL for (int e = 0; e < 4; e++) a_to[(x + e) * 36 + y] = (a_prefetch[i + e]);
      }
    }
    UNROLL for (int y = 0, i = 0; y < 16; y += 2) {
      UNROLL for (int x = 0; x < 256; x += 256, i += 4) {
        { real4 v; v.x = b_prefetch[i]; v.y = b_prefetch[i + 1]; v.z = b_prefetch[i + 2]; v.w = b_prefetch[i + 3]; *(SHARED real4*)(b_to + (y * 256 + x)) = v; }
      }
    }
    BARRIER();

    SHARED const real* a_smem = tiles + slice * SLICE_K * 36 + thread_m * RUN_M;
    SHARED const real* b_smem = tiles + A_SIZE + slice * SLICE_K * 256 + thread_n * RUN_N;
    real a_frag[2][THREAD_M], b_frag[2][THREAD_N], acc[THREAD_M][THREAD_N];
    UNROLL for (int i = 0; i < THREAD_M * THREAD_N; i++) acc[i / THREAD_N][i % THREAD_N] = 0;
    {
      const int next = 0;
      UNROLL for (int i = 0; i < THREAD_M; i += RUN_M) { const real4 v = *(SHARED const real4*)(a_smem + (next * 36 + i * THREADS_M)); a_frag[next % 2][i] = v.x; a_frag[next % 2][i + 1] = v.y; a_frag[next % 2][i + 2] = v.z; a_frag[next % 2][i + 3] = v.w; }
      UNROLL for (int i = 0; i < THREAD_N; i += RUN_N) { const real4 v = *(SHARED const real4*)(b_smem + (next * 256 + i * THREADS_N)); b_frag[next % 2][i] = v.x; b_frag[next % 2][i + 1] = v.y; b_frag[next % 2][i + 2] = v.z; b_frag[next % 2][i + 3] = v.w; }
    }
    _Pragma("unroll 1") for (int iter = 0, stage = 0; iter < iters; iter++) {
      UNROLL for (int now = 0; now < SLICE_K; now++) {
        const int next = (now + 1) % SLICE_K;
        if (next == 0) {
          stage = stage == STAGES - 1 ? 0 : stage + 1;
          const int hop = (stage == 0 ? 1 - STAGES : 1) * STAGE_SIZE;
          a_smem += hop, b_smem += hop, a_to += hop, b_to += hop;
          UNROLL for (int y = 0, i = 0; y < 32; y += 32) {
            UNROLL for (int x = 0; x < 16; x += 16, i += 4) {
              UNROLL for (int e = 0; e < 4; e++) a_to[(x + e) * 36 + y] = (a_prefetch[i + e]);
            }
          }
          UNROLL for (int y = 0, i = 0; y < 16; y += 2) {
            UNROLL for (int x = 0; x < 256; x += 256, i += 4) {
              { real4 v; v.x = b_prefetch[i]; v.y = b_prefetch[i + 1]; v.z = b_prefetch[i + 2]; v.w = b_prefetch[i + 3]; *(SHARED real4*)(b_to + (y * 256 + x)) = v; }
            }
          }
          BARRIER();
        }
        UNROLL for (int i = 0; i < THREAD_M; i += RUN_M) { const real4 v = *(SHARED const real4*)(a_smem + (next * 36 + i * THREADS_M)); a_frag[next % 2][i] = v.x; a_frag[next % 2][i + 1] = v.y; a_frag[next % 2][i + 2] = v.z; a_frag[next % 2][i + 3] = v.w; }
        UNROLL for (int i = 0; i < THREAD_N; i += RUN_N) { const real4 v = *(SHARED const real4*)(b_smem + (next * 256 + i * THREADS_N)); b_frag[next % 2][i] = v.x; b_frag[next % 2][i + 1] = v.y; b_frag[next % 2][i + 2] = v.z; b_frag[next % 2][i + 3] = v.w; }
        if (now == 0) {
          const bool more = iter + 1 < iters;
          UNROLL for (int y = 0, i = 0; y < 32; y += 32) {
            UNROLL for (int x = 0; x < 16; x += 16, i += 4) {
              GLOBAL const char* const from = a_from + y / 32 * a_row_bytes + x * 4;
              const bool valid = more && y < a_inside;
              if (valid) { const float4 v = *(GLOBAL const float4*)(from); a_prefetch[i] = v.x; a_prefetch[i + 1] = v.y; a_prefetch[i + 2] = v.z; a_prefetch[i + 3] = v.w; }
            }
          }
          a_from += a_iter_bytes;
          UNROLL for (int y = 0, i = 0; y < 16; y += 2) {
            UNROLL for (int x = 0; x < 256; x += 256, i += 4) {
              GLOBAL const char* const from = b_from + y / 2 * b_row_bytes + x * 4;
              const bool valid = more && x < b_inside;
              if (valid) { const float4 v = *(GLOBAL const float4*)(from); b_prefetch[i] = v.x; b_prefetch[i + 1] = v.y; b_prefetch[i + 2] = v.z; b_prefetch[i + 3] = v.w; }
            }
          }
          b_from += b_iter_bytes;
        }
        UNROLL for (int i = 0; i < THREAD_M; i++) {
          UNROLL for (int zigzag = 0; zigzag < THREAD_N; zigzag++) {
            const int j = i % 2 ? THREAD_N - 1 - zigzag : zigzag;  // Consecutive multiply-adds share an operand.
            acc[i][j] = fma(a_frag[now % 2][i], b_frag[now % 2][j], acc[i][j]);
          }
        }
      }
    }

    // Vector reads put B's even columns in even registers, and vector writes would do the same to their accumulators.
    // Every multiply-add would then have a register bank conflict. Swapping each pair as it is staged avoids that.
    enum { SWAP = 1 };
    SHARED real* const staging = tiles;
    UNROLL for (int done = 0; done < THREAD_M; done += STAGING_ROWS) {
      BARRIER();
      UNROLL for (int i = 0; i < STAGING_ROWS; i++) {
        const int staged_row = (slice * STAGING_ROWS + i / RUN_M * RUN_M) * THREADS_M + thread_m * RUN_M + i % RUN_M;
        real row_acc[THREAD_N];
        UNROLL for (int j = 0; j < THREAD_N; j++) row_acc[j] = acc[done + i][j ^ SWAP];
        UNROLL for (int j = 0; j < THREAD_N; j += RUN_N) { real4 v; v.x = row_acc[j]; v.y = row_acc[j + 1]; v.z = row_acc[j + 2]; v.w = row_acc[j + 3]; *(SHARED real4*)(staging + staged_row * STAGING_LD + j * THREADS_N + thread_n * RUN_N) = v; }
      }
      BARRIER();
      _Pragma("unroll 1") for (uint vector = THREAD; vector < STAGING_ROWS * THREADS_M * (TILE_N / 4); vector += THREADS) {
        const int i = vector / (TILE_N / 4), y = done * THREADS_M + i, x = vector % (TILE_N / 4) * 4;
        if (y >= rows || x >= columns) continue;
        real total[4], slice_acc[4];
        UNROLL for (int s = 0; s < 2; s++) {
          { const real4 v = *(SHARED const real4*)(staging + (s * STAGING_ROWS * THREADS_M + i) * STAGING_LD + x); slice_acc[0] = v.x; slice_acc[1] = v.y; slice_acc[2] = v.z; slice_acc[3] = v.w; }
          UNROLL for (int e = 0; e < 4; e++) total[e] = s ? total[e] + slice_acc[e ^ SWAP] : slice_acc[e ^ SWAP];
        }
        if (is_split) {
          { real4 v; v.x = total[0]; v.y = total[1]; v.z = total[2]; v.w = total[3]; *(GLOBAL real4*)(partials + (int64)slot * TILE_M * TILE_N + (y * TILE_N + x)) = v; }
        } else {
          GLOBAL float* const to = c + (matrix * stride_c + row * ldc + column) + y * ldc + x;
          if (beta == 0 && x + 4 <= columns) {
            UNROLL for (int e = 0; e < 4; e++) total[e] = alpha * total[e];
            { float4 v; v.x = total[0]; v.y = total[1]; v.z = total[2]; v.w = total[3]; *(GLOBAL float4*)(to) = v; }
          } else {
            UNROLL for (int e = 0; e < 4; e++) {
              if (x + e < columns) to[e] = (beta == 0 ? alpha * total[e] : fma(beta, (real)(*(to + e)), alpha * total[e]));
            }
          }
        }
      }

    }
    BARRIER();
  }
}

// The split-K reduction: adds the parts of each split tile, always in the same order, and applies the epilogue.
// If there are many parts, `groups` groups of threads each add some of them, and combine their sums in shared memory.
__kernel __attribute__((reqd_work_group_size(256, 1, 1))) void
reduce_partials(
    GLOBAL float* restrict c, ulong c_offset, const int64 ldc, const int64 stride_c, const real alpha,
    const real beta, GLOBAL real* restrict partials, ulong partials_offset, const int64 m, const int64 n,
    const int64 k, const int tiles_m, const int tiles_n, const int k_iters,
    const int whole_tiles, const int range_iters, const int padded_iters, const int split_iters,
    const int band, const int tile_m, const int tile_n, const int groups,
    const int blocks_per_tile) {
  c += c_offset / sizeof *c;
  partials += partials_offset / sizeof *partials;
  enum { THREADS = 256, WIDTH = 4 };
  SHARED real group_sums[1024] __attribute__((aligned(16)));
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
    GLOBAL float* const to = c + (matrix * stride_c + row * ldc + column) + y * ldc + x;
    if (beta == 0 && x + 4 <= columns) {
      UNROLL for (int e = 0; e < 4; e++) total[e] = alpha * total[e];
      { float4 v; v.x = total[0]; v.y = total[1]; v.z = total[2]; v.w = total[3]; *(GLOBAL float4*)(to) = v; }
    } else {
      UNROLL for (int e = 0; e < 4; e++) {
        if (x + e < columns) to[e] = (beta == 0 ? alpha * total[e] : fma(beta, (real)(*(to + e)), alpha * total[e]));
      }
    }
  }
}
