// gemm 4096x4096x4096 complex64 split
// variant=wgmma tile_m=128 groups=2 pingpong=0 tile_n=128 tile_k=128 resident=1 cluster=1 box=64 stages=3
// row_threads=256 split_k=1024 stream_k=1 band=8 early_start=0
// for NVIDIA H100 80GB HBM3
//
// complex_embed: 16384 blocks of 256 threads
//   early_start=0 ldb=4096 stride_b=16777216 real_b_ld=8192 runs_b=4194304 ldc=4096 stride_c=16777216 m=4096 n=4096 k=4096 batch=1 conjugate_a=0 conjugate_b=0
// amax: 1280 blocks of 256 threads
//   k=8192 early_start=0 ldb=8192 stride_b=0 extent_b=8192 matrices_b=1 packed_ld_b=8192 blocks_b=1280 k_parts_b=5
// split: 20480 blocks of 256 threads
//   k=8192 early_start=0 ldb=8192 stride_b=0 extent_b=8192 matrices_b=1 packed_ld_b=8192 blocks_b=16384 k_parts_b=5 lda=8192 stride_a=33554432 extent_a=4096 matrices_a=1 packed_ld_a=16384 blocks_a=4096 k_parts_a=0
// gemm: 132 blocks of 384 threads, 206896 bytes of shared memory
//   last_matrix_a=0 last_matrix_b=0 work_items=2112 stride_exponents_a=0 stride_exponents_b=0 ldc=8192 stride_c=33554432 m=4096 n=8192 k=8192 tiles_m=32 tiles_n=64 k_iters=128 whole_tiles=1980 range_iters=66 padded_iters=128 split_iters=8704 band=8 early_start=0
// reduce_partials: 1088 blocks of 256 threads, 4096 bytes of shared memory
//   ldc=8192 stride_c=33554432 m=4096 n=8192 k=8192 tiles_m=32 tiles_n=64 k_iters=128 whole_tiles=1980 range_iters=66 padded_iters=128 split_iters=8704 band=8 early_start=0 tile_m=128 tile_n=128 groups=1 blocks_per_tile=16
// workspace real_b: 268435456 bytes
// workspace packed_a: 134217728 bytes
// workspace exponents_a: 16384 bytes
// workspace amax_a: 0 bytes
// workspace packed_b: 268435456 bytes
// workspace exponents_b: 32768 bytes
// workspace amax_b: 163840 bytes
// workspace partials: 13107200 bytes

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
      values[r] = *(GLOBAL const real2*)(from);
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
      const real2 old = times(*(GLOBAL const real2*)(to), beta_real, beta_imag);
      z.x += old.x, z.y += old.y;
    }
    __stwb((real2*)(to), z);
  }
}

// For an operand that is not K-major, finds the largest magnitude of each row of A or column of B in each of `k_parts`
// parts of K. A block takes one part of 32 rows or columns.
extern "C" __global__ void __launch_bounds__(256)
amax(
    const int k, const int early_start, const float* b, const int64 ldb,
    const int64 stride_b, ushort* packed_b, int* exponents_b, uint* amax_b,
    const int extent_b, const int matrices_b, const int packed_ld_b, const int blocks_b,
    const int k_parts_b) {
  asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.
  if (early_start) asm volatile("griddepcontrol.launch_dependents;");
  enum { WARPS = 8 };
  __shared__ uint warp_max[WARPS][32];
  const int warp = THREAD / 32, lane = THREAD % 32;
  uint block = BLOCK;
  if (block < blocks_b) {
    const uint strips = (extent_b + 31) / 32, part = block / strips % k_parts_b, matrix = block / strips / k_parts_b;
    const int x = block % strips * 32 + lane, part_k = (k - 1) / k_parts_b + 1, end = min(k, (int)(part + 1) * part_k);
    const float* const from = b + matrix * stride_b + min(x, extent_b - 1);
    uint largest = 0;
    _Pragma("unroll 16") for (int y = part * part_k + warp; y < end; y += WARPS) largest = max(largest, isfinite(from[y * ldb]) ? as_uint(fabsf(from[y * ldb])) : 0);
    warp_max[warp][lane] = largest;
    BARRIER();
    UNROLL for (int other = 0; other < WARPS; other++) largest = max(largest, warp_max[other][lane]);
    if (warp == 0 && x < extent_b) amax_b[((int64)matrix * k_parts_b + part) * extent_b + x] = largest;
    return;
  }
}

// Scales each row of A and column of B by a power of two, and splits each float32 into a high and a low float16. Runs of
// 16 high and 16 low parts alternate along K, which is padded with zeros to a whole run.

// Gives the power of two to divide by, which brings the largest magnitude to between 2^14 and 2^15.
INLINE int exponent_for(uint largest) { return max((int)(largest >> 23) - 127 - 14, -126); }

// Splits x / 2^exponent into a high and a low float16. The product is high*high + high*low + low*high, so Inf and NaN go in the
// low part: there they meet only the other side's high part, which has that side's sign and is zero only if it is.
INLINE ushort2 halves(float x, int exponent) {
  const float scaled = x * as_float(127 - exponent << 23);
  const float nonzero = isfinite(x) ? fmaxf(fabsf(scaled), x == 0 ? 0 : 0x1p-24f) : 1;
  ushort2 parts;
  float high;
  asm("cvt.rn.f16.f32 %0, %2; cvt.f32.f16 %1, %0;" : "=h"(parts.x), "=f"(high) : "f"(copysignf(nonzero, x)));
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(parts.y) : "f"(scaled - high));
  return parts;
}

// The high parts of two adjacent elements go to `to`, and their low parts `low_offset` further on.
INLINE void store_pair(ushort* to, int64 low_offset, ushort2 first, ushort2 second) {
  *(uint*)to = first.x | (uint)second.x << 16;
  *(uint*)(to + low_offset) = first.y | (uint)second.y << 16;
}

extern "C" __global__ void __launch_bounds__(256)
split(
    const int k, const int early_start, const float* b, const int64 ldb,
    const int64 stride_b, ushort* packed_b, int* exponents_b, uint* amax_b,
    const int extent_b, const int matrices_b, const int packed_ld_b, const int blocks_b,
    const int k_parts_b, const float* a, const int64 lda, const int64 stride_a,
    ushort* packed_a, int* exponents_a, uint* amax_a, const int extent_a,
    const int matrices_a, const int packed_ld_a, const int blocks_a, const int k_parts_a) {
  asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.
  if (early_start) asm volatile("griddepcontrol.launch_dependents;");
  enum { THREADS = 256, WARPS = THREADS / 32, TILE_K = 64 };
  const int warp = THREAD / 32, lane = THREAD % 32, padded_k = (k + 15) / 16 * 16;
  uint block = BLOCK;
  if (block < blocks_b) {
    // A block takes 64 rows of A or columns of B by TILE_K of K. Blocks start at the end of K, which the pass that
    // found the largest magnitudes may have left in L2.
    const uint strips = (extent_b + 63) / 64, k_tiles = (k + TILE_K - 1) / TILE_K, matrix = block / strips / k_tiles;
    const int x = block % strips * 64 + 2 * lane, top = (k_tiles - 1 - block / strips % k_tiles) * TILE_K + warp;
    if (x >= extent_b) return;
    float values[TILE_K / WARPS][2];
    int exponents[2];
    UNROLL for (int e = 0; e < 2; e++) {
      const int mn = min(x + e, extent_b - 1);
      UNROLL for (int i = 0, y = top; i < TILE_K / WARPS; i++, y += WARPS) values[i][e] = y < k ? b[matrix * stride_b + y * ldb + mn] : 0;
      uint largest = 0;
      for (int part = 0; part < k_parts_b; part++) largest = max(largest, amax_b[((int64)matrix * k_parts_b + part) * extent_b + mn]);
      exponents[e] = exponent_for(largest);
    }
    UNROLL for (int e = 0; e < 2; e++) {
      if (top == 0 && x + e < extent_b) exponents_b[(int64)matrix * extent_b + x + e] = exponents[e];
    }
    UNROLL for (int i = 0, y = top; i < TILE_K / WARPS; i++, y += WARPS) {
      ushort* const to = packed_b + ((int64)matrix * 2 * padded_k + y + y / 16 * 16) * packed_ld_b + x;
      if (y < padded_k) store_pair(to, 16 * (int64)packed_ld_b, halves(values[i][0], exponents[0]), halves(values[i][1], exponents[1]));
    }
    return;
  }
  block -= blocks_b;
  if (block < blocks_a) {
    // A block takes one row in memory, and reads it twice: for its largest magnitude, then from the cache.
    __shared__ uint warp_max[WARPS];
    const float* const from = a + block / extent_a * stride_a + block % extent_a * lda;
    uint largest = 0;
    _Pragma("unroll 8") for (int x = THREAD; x < k; x += THREADS) largest = max(largest, isfinite(from[x]) ? as_uint(fabsf(from[x])) : 0);
    largest = __reduce_max_sync(~0u, largest);
    if (lane == 0) warp_max[warp] = largest;
    BARRIER();
    const int exponent = exponent_for(__reduce_max_sync(~0u, warp_max[lane % WARPS]));
    if (THREAD == 0) exponents_a[block] = exponent;
    for (int first = 2 * THREAD; first < padded_k; first += 8 * THREADS) {
      float values[4][2];
      UNROLL for (int i = 0; i < 8; i++) {
        const int x = first + i / 2 * 2 * THREADS + i % 2;
        values[i / 2][i % 2] = x < k ? from[x] : 0;
      }
      UNROLL for (int i = 0, x = first; i < 4; i++, x += 2 * THREADS) {
        if (x < padded_k) store_pair(packed_a + (int64)block * packed_ld_a + (x + x / 16 * 16), 16, halves(values[i][0], exponent), halves(values[i][1], exponent));
      }
    }
    return;
  }
}

// A persistent, warp-specialised kernel. One thread of the producer warpgroup issues TMA loads into a ring of STAGES
// buffers, each with a `full` and an `empty` mbarrier. GROUPS consumer warpgroups each multiply STRIPS times 64 rows by
// MMA_N columns, and run a tile's epilogue while the next one loads. The blocks of a CLUSTER each take BLOCK_M of a
// tile's rows, and multicast its B.

struct __align__(64) TensorMap { int64 opaque[16]; };
INLINE void mbarrier_wait(uint barrier, uint phase) {
  asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again; }"
      :: "r"(barrier), "r"(phase) : "memory");
}
INLINE void mbarrier_expect(uint barrier, uint bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(barrier), "r"(bytes) : "memory");
}
// Arrives at `barrier` in the cluster's block `rank`.
INLINE void mbarrier_arrive(uint barrier, uint rank) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(barrier) : "memory");
}

INLINE void tma_load_a(uint to, const TensorMap& map, uint barrier, int x, int y, int matrix) {
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %4, %5}], [%2];"
      :: "r"(to), "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(matrix) : "memory");
}

INLINE void tma_load_b(uint to, const TensorMap& map, uint barrier, int x, int y, int matrix) {
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %4, %5}], [%2];"
      :: "r"(to), "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(matrix) : "memory");
}

// Starts acc (64 x 128) = x (64 x 16) * y (16 x 128), plus the old acc if `add`. Addresses count 16 bytes.
INLINE void wgmma(real (&acc)[64], uint x, uint y, int add) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %66, 0; wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
      "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
      "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "
      "%64, %65, p, 1, 1, 0, 1; }"
      : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3]), "+f"(acc[4]), "+f"(acc[5]), "+f"(acc[6]), "+f"(acc[7])
      , "+f"(acc[8]), "+f"(acc[9]), "+f"(acc[10]), "+f"(acc[11]), "+f"(acc[12]), "+f"(acc[13]), "+f"(acc[14]), "+f"(acc[15])
      , "+f"(acc[16]), "+f"(acc[17]), "+f"(acc[18]), "+f"(acc[19]), "+f"(acc[20]), "+f"(acc[21]), "+f"(acc[22]), "+f"(acc[23])
      , "+f"(acc[24]), "+f"(acc[25]), "+f"(acc[26]), "+f"(acc[27]), "+f"(acc[28]), "+f"(acc[29]), "+f"(acc[30]), "+f"(acc[31])
      , "+f"(acc[32]), "+f"(acc[33]), "+f"(acc[34]), "+f"(acc[35]), "+f"(acc[36]), "+f"(acc[37]), "+f"(acc[38]), "+f"(acc[39])
      , "+f"(acc[40]), "+f"(acc[41]), "+f"(acc[42]), "+f"(acc[43]), "+f"(acc[44]), "+f"(acc[45]), "+f"(acc[46]), "+f"(acc[47])
      , "+f"(acc[48]), "+f"(acc[49]), "+f"(acc[50]), "+f"(acc[51]), "+f"(acc[52]), "+f"(acc[53]), "+f"(acc[54]), "+f"(acc[55])
      , "+f"(acc[56]), "+f"(acc[57]), "+f"(acc[58]), "+f"(acc[59]), "+f"(acc[60]), "+f"(acc[61]), "+f"(acc[62]), "+f"(acc[63])
      : "l"(0x4000004000000000ull | x + 0x10000), "l"(0x4000004000000000ull | y + 0x4000000), "r"(add) : "memory");
}

extern "C" __global__ void __launch_bounds__(384, 1)
gemm(
    const __grid_constant__ TensorMap a_map, const __grid_constant__ TensorMap b_map, const int last_matrix_a, const int last_matrix_b,
    const int work_items, const int* exponents_a, const int stride_exponents_a, const int* exponents_b,
    const int stride_exponents_b, float* c, const int64 ldc, const int64 stride_c,
    const real alpha, const real beta, real* partials, const int64 m,
    const int64 n, const int64 k, const int tiles_m, const int tiles_n,
    const int k_iters, const int whole_tiles, const int range_iters, const int padded_iters,
    const int split_iters, const int band, const int early_start) {
  enum { TILE_M = 128, TILE_N = 128, TILE_K = 128, BLOCK_M = 128, MMA_N = 128 };
  enum { CLUSTER = 1, GROUPS = 2, STRIPS = 1, STAGES = 3, A_BYTES = 32768, STAGE_BYTES = 65536 };
  enum { STAGING_BYTES = 1280, STORE_BOX = 64, STAGING_LD = 40 };
  extern __shared__ __align__(1024) char shared_memory[];
  char* const memory = (char*)shared_memory;
  const uint ring = __cvta_generic_to_shared(memory), staging_start = ring + STAGES * STAGE_BYTES;
  const uint full = staging_start + 4 * GROUPS * STAGING_BYTES, empty = full + 8 * STAGES;
  const int warp = __shfl_sync(~0u, THREAD / 32, 0), lane = THREAD % 32, rank = (uint)BLOCK % CLUSTER;
  if (THREAD < STAGES) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(full + 8 * THREAD) : "memory");
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(empty + 8 * THREAD), "n"(2) : "memory");
    asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory");
  } else if (THREAD == 32) {
    asm volatile("prefetch.tensormap [%0];" :: "l"(&a_map) : "memory");
    asm volatile("prefetch.tensormap [%0];" :: "l"(&b_map) : "memory");
  }
  BARRIER();
  uint stage = 0, phase = 0;
  const auto advance = [&] { if (++stage == STAGES) stage = 0, phase ^= 1; };

  if (warp >= 4 * GROUPS) {  // the producer
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (THREAD != 128 * GROUPS) return;
    for (int work = BLOCK / CLUSTER; work < work_items; work += BLOCKS / CLUSTER) {
      const bool is_split = work >= whole_tiles;
      const int end = is_split ? min((work - whole_tiles + 1) * range_iters, split_iters) : k_iters;
      for (int begin = is_split ? (work - whole_tiles) * range_iters : 0, next; begin < end; begin = next) {
        const int split_tile = is_split ? (uint)begin / padded_iters : 0, tile = min(work, whole_tiles) + split_tile, slot = work - whole_tiles + split_tile;
        next = min(end, (split_tile + 1) * padded_iters);
        const int first_iter = begin - split_tile * padded_iters, iters = min(next - begin, k_iters - first_iter);
        // Tiles are rasterized down bands of rows, so that blocks that run together share operands in L2.
        const uint matrix = tile < tiles_m * tiles_n ? 0 : tile / (uint)(tiles_m * tiles_n), index = tile - matrix * tiles_m * tiles_n;
        const uint band_top = index / (uint)(band * tiles_n) * band, band_rows = min((uint)band, tiles_m - band_top), in_band = index - band_top * tiles_n;
        const int64 row = (int64)(band_top + in_band % band_rows) * TILE_M, column = (int64)(in_band / band_rows) * TILE_N;
        const int rows = min(m - row, (int64)TILE_M), columns = min(n - column, (int64)TILE_N);

        asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.
        if (early_start) asm volatile("griddepcontrol.launch_dependents;");

        _Pragma("unroll 1") for (int k0 = first_iter * TILE_K; k0 < (first_iter + iters) * TILE_K; k0 += TILE_K, advance()) {
          mbarrier_wait(empty + 8 * stage, phase ^ 1);
          mbarrier_expect(full + 8 * stage, STAGE_BYTES);
          UNROLL for (int box = 0; box < 2; box++) {
            tma_load_a(ring + stage * STAGE_BYTES + box * 16384, a_map, full + 8 * stage, k0 + box * 64, row + rank * BLOCK_M, min((int)matrix, last_matrix_a));
          }
          UNROLL for (int box = 0; box < 2; box++) {
            tma_load_b(ring + stage * STAGE_BYTES + A_BYTES + box * 16384, b_map, full + 8 * stage, column + box * 64, k0, min((int)matrix, last_matrix_b));
          }

        }
      }
    }
  } else {  // the consumers
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    const auto release = [&](uint done) { if (THREAD % 128 < CLUSTER) mbarrier_arrive(empty + 8 * done, THREAD % 128); };
    // A wgmma descriptor holds the low 18 bits of an address, in units of 16 bytes.
    const uint a_start = (ring % 0x40000 + warp / 4 * 8192) / 16, b_start = (ring % 0x40000 + A_BYTES) / 16;
    real* const staging = (real*)(memory + STAGES * STAGE_BYTES + warp * STAGING_BYTES);
    for (int work = BLOCK / CLUSTER; work < work_items; work += BLOCKS / CLUSTER) {
      const bool is_split = work >= whole_tiles;
      const int end = is_split ? min((work - whole_tiles + 1) * range_iters, split_iters) : k_iters;
      for (int begin = is_split ? (work - whole_tiles) * range_iters : 0, next; begin < end; begin = next) {
        const int split_tile = is_split ? (uint)begin / padded_iters : 0, tile = min(work, whole_tiles) + split_tile, slot = work - whole_tiles + split_tile;
        next = min(end, (split_tile + 1) * padded_iters);
        const int first_iter = begin - split_tile * padded_iters, iters = min(next - begin, k_iters - first_iter);
        // Tiles are rasterized down bands of rows, so that blocks that run together share operands in L2.
        const uint matrix = tile < tiles_m * tiles_n ? 0 : tile / (uint)(tiles_m * tiles_n), index = tile - matrix * tiles_m * tiles_n;
        const uint band_top = index / (uint)(band * tiles_n) * band, band_rows = min((uint)band, tiles_m - band_top), in_band = index - band_top * tiles_n;
        const int64 row = (int64)(band_top + in_band % band_rows) * TILE_M, column = (int64)(in_band / band_rows) * TILE_N;
        const int rows = min(m - row, (int64)TILE_M), columns = min(n - column, (int64)TILE_N);

        asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.
        if (early_start) asm volatile("griddepcontrol.launch_dependents;");

        const int left = 0;

        real acc[STRIPS][MMA_N / 2] = {}, iteration_acc[STRIPS][MMA_N / 2];
        _Pragma("unroll 1") for (int iter = 0; iter < iters; iter++, advance()) {
          const uint a_tile = a_start + stage * (STAGE_BYTES / 16), b_tile = b_start + stage * (STAGE_BYTES / 16);
          mbarrier_wait(full + 8 * stage, phase);
          asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
          wgmma(iteration_acc[0], a_tile + 0, b_tile + 128, 0);
          wgmma(iteration_acc[0], a_tile + 4, b_tile + 384, 1);
          wgmma(iteration_acc[0], a_tile + 1024, b_tile + 640, 1);
          wgmma(iteration_acc[0], a_tile + 1028, b_tile + 896, 1);
          wgmma(iteration_acc[0], a_tile + 2, b_tile + 0, 1);
          wgmma(iteration_acc[0], a_tile + 6, b_tile + 256, 1);
          wgmma(iteration_acc[0], a_tile + 1026, b_tile + 512, 1);
          wgmma(iteration_acc[0], a_tile + 1030, b_tile + 768, 1);
          wgmma(iteration_acc[0], a_tile + 0, b_tile + 0, 1);
          wgmma(iteration_acc[0], a_tile + 4, b_tile + 256, 1);
          wgmma(iteration_acc[0], a_tile + 1024, b_tile + 512, 1);
          wgmma(iteration_acc[0], a_tile + 1028, b_tile + 768, 1);
          asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
          asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
          release(stage);
          UNROLL for (int i = 0; i < STRIPS * MMA_N / 2; i++) {
            asm volatile("" : "+f"(iteration_acc[i % STRIPS][i / STRIPS]) :: "memory");
            acc[i % STRIPS][i / STRIPS] += iteration_acc[i % STRIPS][i / STRIPS];
          }
        }

        UNROLL for (int strip = 0; strip < STRIPS; strip++) {
          const int top = rank * BLOCK_M + (warp / 4 * STRIPS + strip) * 64 + warp % 4 * 16;
          if (top >= rows) continue;
          UNROLL for (int i = 0; i < TILE_N / 2; i++) {
            const int y = min(top + lane / 4 + i / 2 % 2 * 8, rows - 1), x = min(left + i / 4 * 8 + lane % 4 * 2 + i % 2, columns - 1);
            const int exponent = exponents_a[(int64)matrix * stride_exponents_a + row + y] + exponents_b[(int64)matrix * stride_exponents_b + column + x];
            acc[strip][i] = acc[strip][i] * as_float(127 + exponent / 2 << 23) * as_float(127 + exponent - exponent / 2 << 23);
          }
          if (is_split) {
            real* const first_pair = partials + (int64)slot * TILE_M * TILE_N + (top + lane / 4) * TILE_N + (left + lane % 4 * 2);
            UNROLL for (int i = 0; i < TILE_N / 2; i += 2) {
              real* const to = first_pair + i % 4 * 4 * TILE_N + i / 4 * 8;
              if (i % 4 * 4 < rows - top - lane / 4 && i / 4 * 8 < columns - left - lane % 4 * 2) {
                { real2 v; v.x = acc[strip][i]; v.y = acc[strip][i + 1]; __stwb((real2*)(to), v); }
              }
            }
          } else if (beta == 0 && n % 2 == 0) {
            float* const first_pair = c + (matrix * stride_c + row * ldc + column) + (top + lane / 4) * ldc + (left + lane % 4 * 2);
            UNROLL for (int i = 0; i < TILE_N / 2; i += 2) {
              float* const to = first_pair + i % 4 * 4 * ldc + i / 4 * 8;
              if (i % 4 * 4 < rows - top - lane / 4 && i / 4 * 8 < columns - left - lane % 4 * 2) {
                const real pair[2] = { alpha * acc[strip][i], alpha * acc[strip][i + 1] };
                { float2 v; v.x = pair[0]; v.y = pair[1]; __stwb((float2*)(to), v); }
              }
            }
          } else {
            UNROLL for (int i = 0; i < (TILE_N + 31) / 32 * 2; i++) {
              const int y = top + i % 2 * 8, x = i / 2 * 32;
              __syncwarp();
              UNROLL for (int j = 0; j < 32; j += 8) {
                if (x + j < TILE_N) { real2 v; v.x = acc[strip][(x + j) / 2 + i % 2 * 2]; v.y = acc[strip][(x + j) / 2 + i % 2 * 2 + 1]; *(SHARED real2*)(staging + lane / 4 * STAGING_LD + j + lane % 4 * 2) = v; }
              }
              __syncwarp();
              const int inside = x + lane < min(TILE_N, columns - left) ? min(8, rows - y) : 0;
              float* to = c + (matrix * stride_c + (row + y) * ldc + column) + (left + x + lane);
              if (beta == 0) {
                real staged[8];
                UNROLL for (int r = 0; r < 8; r++) staged[r] = staging[r * STAGING_LD + lane];
                UNROLL for (int r = 0; r < 8; r++, to += ldc) if (r < inside) *to = (alpha * staged[r]);
              } else {
                _Pragma("unroll 1") for (int r = 0; r < inside; r++, to += ldc) {
                  *to = (fma(beta, (real)(*(to)), alpha * staging[r * STAGING_LD + lane]));
                }
              }
            }
          }
        }
      }
    }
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
