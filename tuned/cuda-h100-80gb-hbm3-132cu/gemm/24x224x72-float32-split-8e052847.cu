// gemm 24x224x72 float32 split
// variant=tiled tile_m=4 thread_m=1 tile_n=8 thread_n=4 slices=8 tile_k=32 resident=8 transpose=1 async_copy=1
// stages=4 vector=4 pad=1 thin_edges=1 split_k=1 stream_k=0 band=8 early_start=1
// for NVIDIA H100 80GB HBM3
//
// gemm: 168 blocks of 64 threads, 8192 bytes of shared memory
//   lda=72 stride_a=1728 ldb=224 stride_b=16128 ldc=224 stride_c=5376 m=24 n=224 k=72 tiles_m=6 tiles_n=28 k_iters=3 whole_tiles=168 range_iters=3 padded_iters=3 split_iters=0 band=8 early_start=1
// reduce_partials: 0 blocks of 256 threads, 4096 bytes of shared memory
//   ldc=224 stride_c=5376 m=24 n=224 k=72 tiles_m=6 tiles_n=28 k_iters=3 whole_tiles=168 range_iters=3 padded_iters=3 split_iters=0 band=8 early_start=1 tile_m=4 tile_n=8 groups=1 blocks_per_tile=1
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

extern "C" __global__ void __launch_bounds__(64, 8)
gemm(
    const float* a, const int64 lda, const int64 stride_a, const float* b,
    const int64 ldb, const int64 stride_b, float* c, const int64 ldc,
    const int64 stride_c, const real alpha, const real beta, real* partials,
    const int64 m, const int64 n, const int64 k, const int tiles_m,
    const int tiles_n, const int k_iters, const int whole_tiles, const int range_iters,
    const int padded_iters, const int split_iters, const int band, const int early_start) {
  enum { TILE_M = 4, TILE_N = 8, TILE_K = 32, SLICES = 8, SLICE_K = 4 };
  enum { THREAD_M = 1, THREAD_N = 4, RUN_M = 1, RUN_N = 4 };
  enum { THREADS = 64, THREADS_M = 4, THREADS_N = 2 };
  enum { STAGES = 4, A_SIZE = 256, STAGE_SIZE = 512 };
  enum { STAGING_ROWS = 1, STAGING_LD = 12 };
  extern __shared__ __align__(1024) char shared_memory[];
  real* const tiles = (real*)shared_memory;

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
    const int a_y = THREAD / 16, a_x = THREAD % 16 * 1, a_inside = rows - a_y;
    const int64 a_iter_bytes = TILE_K * 4, a_row_bytes = 16 * lda;  // bytes to the next iteration, and to the thread's next row
    GLOBAL const char* a_from = (GLOBAL const char*)(a + matrix * stride_a + (row + a_y) * lda + a_x) + first_iter * a_iter_bytes;
    SHARED real* a_to = tiles + a_x * 8 + a_y;
    const int b_y = THREAD / 2, b_x = THREAD % 2 * 4, b_inside = columns - b_x;
    const int64 b_iter_bytes = TILE_K * 4 * ldb, b_row_bytes = 128 * ldb;  // bytes to the next iteration, and to the thread's next row
    GLOBAL const char* b_from = (GLOBAL const char*)(b + matrix * stride_b + b_y * ldb + column + b_x) + first_iter * b_iter_bytes;
    SHARED real* b_to = tiles + A_SIZE + b_y * 8 + b_x;
    asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.
    if (early_start) asm volatile("griddepcontrol.launch_dependents;");

    uint a_stage = __cvta_generic_to_shared(a_to), b_stage = __cvta_generic_to_shared(b_to);
    UNROLL for (int y = 0, i = 0; y < 4; y += 4) {
      UNROLL for (int x = 0; x < 32; x += 16, i += 1) {
        GLOBAL const float* const from = (GLOBAL const float*)(a_from + (iters - 1) * a_iter_bytes + y / 4 * a_row_bytes + x * 4);
        const int remaining = y < a_inside ? last_k - a_x - x : 0;
        const uint to = a_stage + (x * 8 + y) * 4;
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;"
            :: "r"(to), "l"(remaining > 0 ? (const void*)from : a), "r"(max(0, min(1, remaining)) * 4) : "memory");
      }
    }
    UNROLL for (int y = 0, i = 0; y < 32; y += 32) {
      UNROLL for (int x = 0; x < 8; x += 8, i += 4) {
        GLOBAL const float* const from = (GLOBAL const float*)(b_from + (iters - 1) * b_iter_bytes + y / 32 * b_row_bytes + x * 4);
        const int remaining = b_y + y < last_k ? b_inside - x : 0;
        const uint to = b_stage + (y * 8 + x) * 4;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
            :: "r"(to), "l"(remaining > 0 ? (const void*)from : b), "r"(max(0, min(4, remaining)) * 4) : "memory");
      }
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
    _Pragma("unroll 1") for (int ahead = 1; ahead < STAGES - 1; ahead++) {
      const bool more = ahead < iters;
      a_stage += STAGE_SIZE * 4, b_stage += STAGE_SIZE * 4;
      UNROLL for (int y = 0, i = 0; y < 4; y += 4) {
        UNROLL for (int x = 0; x < 32; x += 16, i += 1) {
          GLOBAL const char* const from = a_from + y / 4 * a_row_bytes + x * 4;
          const bool valid = more && y < a_inside;
          const uint to = a_stage + (x * 8 + y) * 4;
          asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.ca.shared.global.L2::128B [%0], [%1], 4; }"
              :: "r"(to), "l"(from), "r"((int)valid) : "memory");
        }
      }
      a_from += a_iter_bytes;
      UNROLL for (int y = 0, i = 0; y < 32; y += 32) {
        UNROLL for (int x = 0; x < 8; x += 8, i += 4) {
          GLOBAL const char* const from = b_from + y / 32 * b_row_bytes + x * 4;
          const bool valid = more && x < b_inside;
          const uint to = b_stage + (y * 8 + x) * 4;
          asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16; }"
              :: "r"(to), "l"(from), "r"((int)valid) : "memory");
        }
      }
      b_from += b_iter_bytes;
      asm volatile("cp.async.commit_group;" ::: "memory");
    }
    asm volatile("cp.async.wait_group %0;" :: "n"(STAGES - 2) : "memory");
    BARRIER();

    SHARED const real* a_smem = tiles + slice * SLICE_K * 8 + thread_m * RUN_M;
    SHARED const real* b_smem = tiles + A_SIZE + slice * SLICE_K * 8 + thread_n * RUN_N;
    real a_frag[2][THREAD_M], b_frag[2][THREAD_N], acc[THREAD_M][THREAD_N];
    UNROLL for (int i = 0; i < THREAD_M * THREAD_N; i++) acc[i / THREAD_N][i % THREAD_N] = 0;
    {
      const int next = 0;
      UNROLL for (int i = 0; i < THREAD_M; i += RUN_M) { const real v = *(SHARED const real*)(a_smem + (next * 8 + i * THREADS_M)); a_frag[next % 2][i] = v; }
      UNROLL for (int i = 0; i < THREAD_N; i += RUN_N) { const real4 v = *(SHARED const real4*)(b_smem + (next * 8 + i * THREADS_N)); b_frag[next % 2][i] = v.x; b_frag[next % 2][i + 1] = v.y; b_frag[next % 2][i + 2] = v.z; b_frag[next % 2][i + 3] = v.w; }
    }
    // An edge tile that is covered by the threads' first sub-tiles skips the others.
    if (rows <= THREADS_M * RUN_M) {
      _Pragma("unroll 1") for (int iter = 0, stage = 0; iter < iters; iter++) {
        UNROLL for (int now = 0; now < SLICE_K; now++) {
          const int next = (now + 1) % SLICE_K;
          if (next == 0) {
            asm volatile("cp.async.wait_group %0;" :: "n"(STAGES - 2) : "memory");
            stage = stage == STAGES - 1 ? 0 : stage + 1;
            const int hop = (stage == 0 ? 1 - STAGES : 1) * STAGE_SIZE;
            a_smem += hop, b_smem += hop;
            BARRIER();
          }
          UNROLL for (int i = 0; i < RUN_M; i += RUN_M) { const real v = *(SHARED const real*)(a_smem + (next * 8 + i * THREADS_M)); a_frag[next % 2][i] = v; }
          UNROLL for (int i = 0; i < THREAD_N; i += RUN_N) { const real4 v = *(SHARED const real4*)(b_smem + (next * 8 + i * THREADS_N)); b_frag[next % 2][i] = v.x; b_frag[next % 2][i + 1] = v.y; b_frag[next % 2][i + 2] = v.z; b_frag[next % 2][i + 3] = v.w; }
          if (now == 0) {
            const bool more = iter + STAGES - 1 < iters;
            a_stage += (stage == 1 ? 1 - STAGES : 1) * STAGE_SIZE * 4, b_stage += (stage == 1 ? 1 - STAGES : 1) * STAGE_SIZE * 4;
            UNROLL for (int y = 0, i = 0; y < 4; y += 4) {
              UNROLL for (int x = 0; x < 32; x += 16, i += 1) {
                GLOBAL const char* const from = a_from + y / 4 * a_row_bytes + x * 4;
                const bool valid = more && y < a_inside;
                const uint to = a_stage + (x * 8 + y) * 4;
                asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.ca.shared.global.L2::128B [%0], [%1], 4; }"
                    :: "r"(to), "l"(from), "r"((int)valid) : "memory");
              }
            }
            a_from += a_iter_bytes;
            UNROLL for (int y = 0, i = 0; y < 32; y += 32) {
              UNROLL for (int x = 0; x < 8; x += 8, i += 4) {
                GLOBAL const char* const from = b_from + y / 32 * b_row_bytes + x * 4;
                const bool valid = more && x < b_inside;
                const uint to = b_stage + (y * 8 + x) * 4;
                asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16; }"
                    :: "r"(to), "l"(from), "r"((int)valid) : "memory");
              }
            }
            b_from += b_iter_bytes;
            asm volatile("cp.async.commit_group;" ::: "memory");
          }
          UNROLL for (int i = 0; i < RUN_M; i++) {
            UNROLL for (int zigzag = 0; zigzag < THREAD_N; zigzag++) {
              const int j = i % 2 ? THREAD_N - 1 - zigzag : zigzag;  // Consecutive multiply-adds share an operand.
              acc[i][j] = fma(a_frag[now % 2][i], b_frag[now % 2][j], acc[i][j]);
            }
          }
        }
      }
    } else if (columns <= THREADS_N * RUN_N) {
      _Pragma("unroll 1") for (int iter = 0, stage = 0; iter < iters; iter++) {
        UNROLL for (int now = 0; now < SLICE_K; now++) {
          const int next = (now + 1) % SLICE_K;
          if (next == 0) {
            asm volatile("cp.async.wait_group %0;" :: "n"(STAGES - 2) : "memory");
            stage = stage == STAGES - 1 ? 0 : stage + 1;
            const int hop = (stage == 0 ? 1 - STAGES : 1) * STAGE_SIZE;
            a_smem += hop, b_smem += hop;
            BARRIER();
          }
          UNROLL for (int i = 0; i < THREAD_M; i += RUN_M) { const real v = *(SHARED const real*)(a_smem + (next * 8 + i * THREADS_M)); a_frag[next % 2][i] = v; }
          UNROLL for (int i = 0; i < RUN_N; i += RUN_N) { const real4 v = *(SHARED const real4*)(b_smem + (next * 8 + i * THREADS_N)); b_frag[next % 2][i] = v.x; b_frag[next % 2][i + 1] = v.y; b_frag[next % 2][i + 2] = v.z; b_frag[next % 2][i + 3] = v.w; }
          if (now == 0) {
            const bool more = iter + STAGES - 1 < iters;
            a_stage += (stage == 1 ? 1 - STAGES : 1) * STAGE_SIZE * 4, b_stage += (stage == 1 ? 1 - STAGES : 1) * STAGE_SIZE * 4;
            UNROLL for (int y = 0, i = 0; y < 4; y += 4) {
              UNROLL for (int x = 0; x < 32; x += 16, i += 1) {
                GLOBAL const char* const from = a_from + y / 4 * a_row_bytes + x * 4;
                const bool valid = more && y < a_inside;
                const uint to = a_stage + (x * 8 + y) * 4;
                asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.ca.shared.global.L2::128B [%0], [%1], 4; }"
                    :: "r"(to), "l"(from), "r"((int)valid) : "memory");
              }
            }
            a_from += a_iter_bytes;
            UNROLL for (int y = 0, i = 0; y < 32; y += 32) {
              UNROLL for (int x = 0; x < 8; x += 8, i += 4) {
                GLOBAL const char* const from = b_from + y / 32 * b_row_bytes + x * 4;
                const bool valid = more && x < b_inside;
                const uint to = b_stage + (y * 8 + x) * 4;
                asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16; }"
                    :: "r"(to), "l"(from), "r"((int)valid) : "memory");
              }
            }
            b_from += b_iter_bytes;
            asm volatile("cp.async.commit_group;" ::: "memory");
          }
          UNROLL for (int i = 0; i < THREAD_M; i++) {
            UNROLL for (int zigzag = 0; zigzag < RUN_N; zigzag++) {
              const int j = i % 2 ? RUN_N - 1 - zigzag : zigzag;  // Consecutive multiply-adds share an operand.
              acc[i][j] = fma(a_frag[now % 2][i], b_frag[now % 2][j], acc[i][j]);
            }
          }
        }
      }
    } else {
      _Pragma("unroll 1") for (int iter = 0, stage = 0; iter < iters; iter++) {
        UNROLL for (int now = 0; now < SLICE_K; now++) {
          const int next = (now + 1) % SLICE_K;
          if (next == 0) {
            asm volatile("cp.async.wait_group %0;" :: "n"(STAGES - 2) : "memory");
            stage = stage == STAGES - 1 ? 0 : stage + 1;
            const int hop = (stage == 0 ? 1 - STAGES : 1) * STAGE_SIZE;
            a_smem += hop, b_smem += hop;
            BARRIER();
          }
          UNROLL for (int i = 0; i < THREAD_M; i += RUN_M) { const real v = *(SHARED const real*)(a_smem + (next * 8 + i * THREADS_M)); a_frag[next % 2][i] = v; }
          UNROLL for (int i = 0; i < THREAD_N; i += RUN_N) { const real4 v = *(SHARED const real4*)(b_smem + (next * 8 + i * THREADS_N)); b_frag[next % 2][i] = v.x; b_frag[next % 2][i + 1] = v.y; b_frag[next % 2][i + 2] = v.z; b_frag[next % 2][i + 3] = v.w; }
          if (now == 0) {
            const bool more = iter + STAGES - 1 < iters;
            a_stage += (stage == 1 ? 1 - STAGES : 1) * STAGE_SIZE * 4, b_stage += (stage == 1 ? 1 - STAGES : 1) * STAGE_SIZE * 4;
            UNROLL for (int y = 0, i = 0; y < 4; y += 4) {
              UNROLL for (int x = 0; x < 32; x += 16, i += 1) {
                GLOBAL const char* const from = a_from + y / 4 * a_row_bytes + x * 4;
                const bool valid = more && y < a_inside;
                const uint to = a_stage + (x * 8 + y) * 4;
                asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.ca.shared.global.L2::128B [%0], [%1], 4; }"
                    :: "r"(to), "l"(from), "r"((int)valid) : "memory");
              }
            }
            a_from += a_iter_bytes;
            UNROLL for (int y = 0, i = 0; y < 32; y += 32) {
              UNROLL for (int x = 0; x < 8; x += 8, i += 4) {
                GLOBAL const char* const from = b_from + y / 32 * b_row_bytes + x * 4;
                const bool valid = more && x < b_inside;
                const uint to = b_stage + (y * 8 + x) * 4;
                asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16; }"
                    :: "r"(to), "l"(from), "r"((int)valid) : "memory");
              }
            }
            b_from += b_iter_bytes;
            asm volatile("cp.async.commit_group;" ::: "memory");
          }
          UNROLL for (int i = 0; i < THREAD_M; i++) {
            UNROLL for (int zigzag = 0; zigzag < THREAD_N; zigzag++) {
              const int j = i % 2 ? THREAD_N - 1 - zigzag : zigzag;  // Consecutive multiply-adds share an operand.
              acc[i][j] = fma(a_frag[now % 2][i], b_frag[now % 2][j], acc[i][j]);
            }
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
        UNROLL for (int s = 0; s < 8; s++) {
          { const real4 v = *(SHARED const real4*)(staging + (s * STAGING_ROWS * THREADS_M + i) * STAGING_LD + x); slice_acc[0] = v.x; slice_acc[1] = v.y; slice_acc[2] = v.z; slice_acc[3] = v.w; }
          UNROLL for (int e = 0; e < 4; e++) total[e] = s ? total[e] + slice_acc[e ^ SWAP] : slice_acc[e ^ SWAP];
        }
        if (is_split) {
          { real4 v; v.x = total[0]; v.y = total[1]; v.z = total[2]; v.w = total[3]; __stwb((real4*)(partials + (int64)slot * TILE_M * TILE_N + (y * TILE_N + x)), v); }
        } else {
          GLOBAL float* const to = c + (matrix * stride_c + row * ldc + column) + y * ldc + x;
          if (beta == 0 && x + 4 <= columns) {
            UNROLL for (int e = 0; e < 4; e++) total[e] = alpha * total[e];
            { float4 v; v.x = total[0]; v.y = total[1]; v.z = total[2]; v.w = total[3]; __stwb((float4*)(to), v); }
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
extern "C" __global__ void __launch_bounds__(256)
reduce_partials(
    float* c, const int64 ldc, const int64 stride_c, const real alpha,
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
    GLOBAL float* const to = c + (matrix * stride_c + row * ldc + column) + y * ldc + x;
    if (beta == 0 && x + 4 <= columns) {
      UNROLL for (int e = 0; e < 4; e++) total[e] = alpha * total[e];
      { float4 v; v.x = total[0]; v.y = total[1]; v.z = total[2]; v.w = total[3]; __stwb((float4*)(to), v); }
    } else {
      UNROLL for (int e = 0; e < 4; e++) {
        if (x + e < columns) to[e] = (beta == 0 ? alpha * total[e] : fma(beta, (real)(*(to + e)), alpha * total[e]));
      }
    }
  }
}
