// gemm 2049x2049x2049 complex64
// variant=repacked tile_m=48 thread_m=12 tile_n=80 thread_n=10 slices=1 tile_k=8 resident=8 transpose=1 async_copy=1
// stages=4 vector=4 pad=1 thin_edges=0 split_k=1024 stream_k=0 band=8 early_start=0
// for NVIDIA H100 80GB HBM3
//
// complex_embed: 4107 blocks of 256 threads
//   early_start=0 ldb=2049 stride_b=4198401 real_b_ld=4128 runs_b=1051137 ldc=2049 stride_c=4198401 m=2049 n=2049 k=2049 batch=1 conjugate_a=0 conjugate_b=0
// transpose: 8385 blocks of 128 threads
//   k=4098 early_start=0 lda=4098 stride_a=8396802 extent_a=2049 packed_ld_a=2080 blocks_a=8385
// gemm: 3104 blocks of 32 threads, 16384 bytes of shared memory
//   lda=2080 stride_a=0 ldb=4128 stride_b=0 ldc=4098 stride_c=8396802 m=2049 n=4098 k=4098 tiles_m=43 tiles_n=52 k_iters=513 whole_tiles=2112 range_iters=65 padded_iters=520 split_iters=64480 band=8 early_start=0
// reduce_partials: 496 blocks of 256 threads, 4096 bytes of shared memory
//   ldc=4098 stride_c=8396802 m=2049 n=4098 k=4098 tiles_m=43 tiles_n=52 k_iters=513 whole_tiles=2112 range_iters=65 padded_iters=520 split_iters=64480 band=8 early_start=0 tile_m=48 tile_n=80 groups=1 blocks_per_tile=4
// workspace real_b: 67666176 bytes
// workspace packed_a: 34095360 bytes
// workspace partials: 17141760 bytes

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

INLINE real2 pair(real re, real im) {
  real2 z;
  z.x = re, z.y = im;
  return z;
}

// A real factor scales the parts separately, so that Inf in one does not make NaN of the other.
INLINE real2 times(real2 z, real re, real im) {
  return im == 0 ? pair(re * z.x, re * z.y) : pair(fma(re, z.x, -im * z.y), fma(re, z.y, im * z.x));
}

// Packs the operands of a complex product for the real product that computes it: one may be expanded to 2 x 2 real
// blocks, and either may be transposed. A thread takes one element from each of RUN rows of a packed operand. So the
// stores are coalesced, and in a transposition a thread's loads fill a 32-byte sector.
extern "C" __global__ void __launch_bounds__(256)
complex_embed(
    const int early_start, const float* b, const int64 ldb, const int64 stride_b,
    real* real_b, const int64 real_b_ld, const int64 runs_b, float* c,
    const int64 ldc, const int64 stride_c, const real alpha_real, const real alpha_imag,
    const real beta_real, const real beta_imag, const int64 m, const int64 n,
    const int64 k, const int64 batch, const int conjugate_a, const int conjugate_b) {
  asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.
  if (early_start) asm volatile("griddepcontrol.launch_dependents;");
  enum { RUN = 4 };
  for (int64 i = (int64)BLOCK * 256 + THREAD; i < runs_b; i += (int64)BLOCKS * 256) {
    const int64 bands = (k + RUN - 1) / RUN, x = i % n, top = i / n % bands * RUN, matrix = i / n / bands;
    real2 values[RUN];
    UNROLL for (int r = 0; r < RUN; r++) {
      const int64 y = top + r < k ? top + r : top;
      GLOBAL const real* const from = b + 2 * (matrix * stride_b + y * ldb + x);
      values[r] = pair((from)[0], (from)[1]);
    }
    UNROLL for (int r = 0; r < RUN; r++) if (top + r < k) {
      GLOBAL real* const to = real_b + 2 * (matrix * k + top + r) * real_b_ld + 2 * x;
      // The other factor's real part multiplies z, and its imaginary part w, which is i * z, or -i * z if it is conjugated.
      const real2 given = pair(values[r].x, conjugate_b ? -values[r].y : values[r].y);
      const real2 z = times(given, alpha_real, alpha_imag);
      const real2 w = conjugate_a ? pair(z.y, -z.x) : pair(-z.y, z.x);
      __stwb((real2*)(to), z);
      __stwb((real2*)(to + real_b_ld), w);
    }
  }
  // The real product can add only a real multiple of C, so a complex beta and any bias or residual are applied to C here.
  if (beta_real == 1 && beta_imag == 0) return;
  for (int64 i = (int64)BLOCK * 256 + THREAD; i < batch * m * n; i += (int64)BLOCKS * 256) {
    const int64 x = i % n, y = i / n % m, matrix = i / n / m;
    real2 z = pair(0, 0);
    GLOBAL real* const to = c + 2 * (matrix * stride_c + y * ldc + x);
    if (beta_real != 0 || beta_imag != 0) {
      const real2 old = times(pair((to)[0], (to)[1]), beta_real, beta_imag);
      z.x += old.x, z.y += old.y;
    }
    (to)[0] = z.x, (to)[1] = z.y;
  }
}

// Packs operands as aligned rows that run along M or N. A block copies a square of SIDE x SIDE, and transposes it in
// shared memory if the operand's rows run the other way.
extern "C" __global__ void __launch_bounds__(128)
transpose(
    const int k, const int early_start, const float* a, const int64 lda,
    const int64 stride_a, float* packed_a, const int extent_a, const int packed_ld_a,
    const int blocks_a) {
  asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.
  if (early_start) asm volatile("griddepcontrol.launch_dependents;");
  enum { SIDE = 32, THREADS_Y = 4 };
  __shared__ float square_float[SIDE][SIDE + 1];
  const int x = THREAD % SIDE, y = THREAD / SIDE;
  uint block = BLOCK;
  if (block < blocks_a) {
    const uint squares_x = (k + SIDE - 1) / SIDE, squares_y = (extent_a + SIDE - 1) / SIDE, matrix = block / squares_x / squares_y;
    const int left = block % squares_x * SIDE, top = block / squares_x % squares_y * SIDE;
    GLOBAL const float* const from = a + matrix * stride_a + min(left + x, k - 1);
    float values[SIDE / THREADS_Y];
    UNROLL for (int i = 0; i < SIDE / THREADS_Y; i++) values[i] = from[min(top + y + i * THREADS_Y, extent_a - 1) * lda];
    UNROLL for (int i = 0; i < SIDE / THREADS_Y; i++) square_float[x][y + i * THREADS_Y] = values[i];
    BARRIER();
    UNROLL for (int i = 0; i < SIDE / THREADS_Y; i++) values[i] = square_float[y + i * THREADS_Y][x];
    const int to_y = left + y, to_x = top + x;
    UNROLL for (int i = 0; i < SIDE / THREADS_Y; i++) {
      if (to_y + i * THREADS_Y < k && to_x < extent_a) packed_a[((int64)matrix * k + to_y + i * THREADS_Y) * packed_ld_a + to_x] = values[i];
    }
    return;
  }
}

// A block computes a TILE_M x TILE_N tile of C, and a thread THREAD_M x THREAD_N of it, as sub-tiles of RUN_M x RUN_N
// that are spread over the tile. The mainloop is pipelined at two levels: later iterations' tiles are copied to shared
// memory during this iteration, and the fragments in registers are double-buffered along K. With sliced-K, each of
// SLICES groups of threads takes SLICE_K of an iteration, and their accumulators are added before the epilogue.

extern "C" __global__ void __launch_bounds__(32, 8)
gemm(
    const float* a, const int64 lda, const int64 stride_a, const float* b,
    const int64 ldb, const int64 stride_b, float* c, const int64 ldc,
    const int64 stride_c, const real alpha, const real beta, real* partials,
    const int64 m, const int64 n, const int64 k, const int tiles_m,
    const int tiles_n, const int k_iters, const int whole_tiles, const int range_iters,
    const int padded_iters, const int split_iters, const int band, const int early_start) {
  enum { TILE_M = 48, TILE_N = 80, TILE_K = 8, SLICES = 1, SLICE_K = 8 };
  enum { THREAD_M = 12, THREAD_N = 10, RUN_M = 4, RUN_N = 2 };
  enum { THREADS = 32, THREADS_M = 4, THREADS_N = 8 };
  enum { STAGES = 4, A_SIZE = 384, STAGE_SIZE = 1024 };
  enum { STAGING_ROWS = 12, STAGING_LD = 84 };
  extern __shared__ __align__(1024) char shared_memory[];
  real* const tiles = (real*)shared_memory;

  const int slice = 0, in_slice = THREAD - slice * THREADS_M * THREADS_N;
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
    const int a_y = THREAD / 4, a_x = THREAD % 4 * 4, a_inside = rows - a_x;
    const int64 a_iter_bytes = TILE_K * 4 * lda, a_row_bytes = 32 * lda;  // bytes to the next iteration, and to the thread's next row
    GLOBAL const char* a_from = (GLOBAL const char*)(a + matrix * stride_a + a_y * lda + row + a_x) + first_iter * a_iter_bytes;
    SHARED real* a_to = tiles + a_y * 48 + a_x;
    const int b_y = THREAD / 4, b_x = THREAD % 4 * 4, b_inside = columns - b_x;
    const int64 b_iter_bytes = TILE_K * 4 * ldb, b_row_bytes = 32 * ldb;  // bytes to the next iteration, and to the thread's next row
    GLOBAL const char* b_from = (GLOBAL const char*)(b + matrix * stride_b + b_y * ldb + column + b_x) + first_iter * b_iter_bytes;
    SHARED real* b_to = tiles + A_SIZE + b_y * 80 + b_x;
    asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.
    if (early_start) asm volatile("griddepcontrol.launch_dependents;");

    uint a_stage = __cvta_generic_to_shared(a_to), b_stage = __cvta_generic_to_shared(b_to);
    UNROLL for (int y = 0, i = 0; y < 8; y += 8) {
      UNROLL for (int x = 0; x < 48; x += 16, i += 4) {
        GLOBAL const float* const from = (GLOBAL const float*)(a_from + (iters - 1) * a_iter_bytes + y / 8 * a_row_bytes + x * 4);
        const int remaining = a_y + y < last_k ? a_inside - x : 0;
        const uint to = a_stage + (y * 48 + x) * 4;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
            :: "r"(to), "l"(remaining > 0 ? (const void*)from : a), "r"(max(0, min(4, remaining)) * 4) : "memory");
      }
    }
    UNROLL for (int y = 0, i = 0; y < 8; y += 8) {
      UNROLL for (int x = 0; x < 80; x += 16, i += 4) {
        GLOBAL const float* const from = (GLOBAL const float*)(b_from + (iters - 1) * b_iter_bytes + y / 8 * b_row_bytes + x * 4);
        const int remaining = b_y + y < last_k ? b_inside - x : 0;
        const uint to = b_stage + (y * 80 + x) * 4;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
            :: "r"(to), "l"(remaining > 0 ? (const void*)from : b), "r"(max(0, min(4, remaining)) * 4) : "memory");
      }
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
    _Pragma("unroll 1") for (int ahead = 1; ahead < STAGES - 1; ahead++) {
      const bool more = ahead < iters;
      a_stage += STAGE_SIZE * 4, b_stage += STAGE_SIZE * 4;
      UNROLL for (int y = 0, i = 0; y < 8; y += 8) {
        UNROLL for (int x = 0; x < 48; x += 16, i += 4) {
          GLOBAL const char* const from = a_from + y / 8 * a_row_bytes + x * 4;
          const bool valid = more && x < a_inside;
          const uint to = a_stage + (y * 48 + x) * 4;
          asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16; }"
              :: "r"(to), "l"(from), "r"((int)valid) : "memory");
        }
      }
      a_from += a_iter_bytes;
      UNROLL for (int y = 0, i = 0; y < 8; y += 8) {
        UNROLL for (int x = 0; x < 80; x += 16, i += 4) {
          GLOBAL const char* const from = b_from + y / 8 * b_row_bytes + x * 4;
          const bool valid = more && x < b_inside;
          const uint to = b_stage + (y * 80 + x) * 4;
          asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16; }"
              :: "r"(to), "l"(from), "r"((int)valid) : "memory");
        }
      }
      b_from += b_iter_bytes;
      asm volatile("cp.async.commit_group;" ::: "memory");
    }
    asm volatile("cp.async.wait_group %0;" :: "n"(STAGES - 2) : "memory");
    BARRIER();

    SHARED const real* a_smem = tiles + slice * SLICE_K * 48 + thread_m * RUN_M;
    SHARED const real* b_smem = tiles + A_SIZE + slice * SLICE_K * 80 + thread_n * RUN_N;
    real a_frag[2][THREAD_M], b_frag[2][THREAD_N], acc[THREAD_M][THREAD_N];
    UNROLL for (int i = 0; i < THREAD_M * THREAD_N; i++) acc[i / THREAD_N][i % THREAD_N] = 0;
    {
      const int next = 0;
      UNROLL for (int i = 0; i < THREAD_M; i += RUN_M) { const real4 v = *(SHARED const real4*)(a_smem + (next * 48 + i * THREADS_M)); a_frag[next % 2][i] = v.x; a_frag[next % 2][i + 1] = v.y; a_frag[next % 2][i + 2] = v.z; a_frag[next % 2][i + 3] = v.w; }
      UNROLL for (int i = 0; i < THREAD_N; i += RUN_N) { const real2 v = *(SHARED const real2*)(b_smem + (next * 80 + i * THREADS_N)); b_frag[next % 2][i] = v.x; b_frag[next % 2][i + 1] = v.y; }
    }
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
        UNROLL for (int i = 0; i < THREAD_M; i += RUN_M) { const real4 v = *(SHARED const real4*)(a_smem + (next * 48 + i * THREADS_M)); a_frag[next % 2][i] = v.x; a_frag[next % 2][i + 1] = v.y; a_frag[next % 2][i + 2] = v.z; a_frag[next % 2][i + 3] = v.w; }
        UNROLL for (int i = 0; i < THREAD_N; i += RUN_N) { const real2 v = *(SHARED const real2*)(b_smem + (next * 80 + i * THREADS_N)); b_frag[next % 2][i] = v.x; b_frag[next % 2][i + 1] = v.y; }
        if (now == 0) {
          const bool more = iter + STAGES - 1 < iters;
          a_stage += (stage == 1 ? 1 - STAGES : 1) * STAGE_SIZE * 4, b_stage += (stage == 1 ? 1 - STAGES : 1) * STAGE_SIZE * 4;
          UNROLL for (int y = 0, i = 0; y < 8; y += 8) {
            UNROLL for (int x = 0; x < 48; x += 16, i += 4) {
              GLOBAL const char* const from = a_from + y / 8 * a_row_bytes + x * 4;
              const bool valid = more && x < a_inside;
              const uint to = a_stage + (y * 48 + x) * 4;
              asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16; }"
                  :: "r"(to), "l"(from), "r"((int)valid) : "memory");
            }
          }
          a_from += a_iter_bytes;
          UNROLL for (int y = 0, i = 0; y < 8; y += 8) {
            UNROLL for (int x = 0; x < 80; x += 16, i += 4) {
              GLOBAL const char* const from = b_from + y / 8 * b_row_bytes + x * 4;
              const bool valid = more && x < b_inside;
              const uint to = b_stage + (y * 80 + x) * 4;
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
        UNROLL for (int j = 0; j < THREAD_N; j += RUN_N) { real2 v; v.x = row_acc[j]; v.y = row_acc[j + 1]; *(SHARED real2*)(staging + staged_row * STAGING_LD + j * THREADS_N + thread_n * RUN_N) = v; }
      }
      BARRIER();
      if (is_split) _Pragma("unroll 1") for (uint vector = THREAD; vector < STAGING_ROWS * THREADS_M * (TILE_N / 4); vector += THREADS) {
        const int i = vector / (TILE_N / 4), y = done * THREADS_M + i, x = vector % (TILE_N / 4) * 4;
        if (y >= rows || x >= columns) continue;
        real total[4], slice_acc[4];
        UNROLL for (int s = 0; s < 1; s++) {
          { const real4 v = *(SHARED const real4*)(staging + (s * STAGING_ROWS * THREADS_M + i) * STAGING_LD + x); slice_acc[0] = v.x; slice_acc[1] = v.y; slice_acc[2] = v.z; slice_acc[3] = v.w; }
          UNROLL for (int e = 0; e < 4; e++) total[e] = s ? total[e] + slice_acc[e ^ SWAP] : slice_acc[e ^ SWAP];
        }
        { real4 v; v.x = total[0]; v.y = total[1]; v.z = total[2]; v.w = total[3]; __stwb((real4*)(partials + (int64)slot * TILE_M * TILE_N + (y * TILE_N + x)), v); }
      }
      // C is misaligned, so 16 threads store a row element by element, at constant offsets from one address.
      if (!is_split && THREAD < THREADS / 16 * 16) {
        const int x = THREAD % 16, inside = min((int)(STAGING_ROWS * THREADS_M), rows - done * THREADS_M);
        _Pragma("unroll 1") for (int i = THREAD / 16; i < inside; i += THREADS / 16) {
          GLOBAL float* const to = c + (matrix * stride_c + (row + done * THREADS_M + i) * ldc + column + x);
          real linear[TILE_N / 16];  // All loads of C come before the stores, so that they overlap.
          UNROLL for (int j = 0; j < TILE_N; j += 16) {
            real total[1], slice_acc[1];
            UNROLL for (int s = 0; s < 1; s++) {
              { const real v = *(SHARED const real*)(staging + (s * STAGING_ROWS * THREADS_M + i) * STAGING_LD + (x ^ SWAP) + j); slice_acc[0] = v; }
              UNROLL for (int e = 0; e < 1; e++) total[e] = s ? total[e] + slice_acc[e] : slice_acc[e];
            }
            linear[j / 16] = alpha * total[0];
          }
          if (beta != 0) UNROLL for (int j = 0; j < TILE_N; j += 16) {
            if (j < columns - x) linear[j / 16] = fma(beta, (real)(*(to + j)), linear[j / 16]);
          }
          UNROLL for (int j = 0; j < TILE_N; j += 16) if (j < columns - x) to[j] = (linear[j / 16]);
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
    UNROLL for (int e = 0; e < 4; e++) {
      if (x + e < columns) to[e] = (beta == 0 ? alpha * total[e] : fma(beta, (real)(*(to + e)), alpha * total[e]));
    }
  }
}
