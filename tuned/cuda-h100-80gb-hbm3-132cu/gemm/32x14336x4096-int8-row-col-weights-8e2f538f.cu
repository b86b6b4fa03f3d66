// gemm 32x14336x4096 int8 row,col weights
// variant=cluster_k tile_m=32 tile_n=112 cluster=1 tile_k=128 box=64 stages=4 prefetch=2 row_threads=256
// for NVIDIA H100 80GB HBM3
//
// gemm: 128 blocks of 160 threads, 147552 bytes of shared memory
//   last_matrix_a=0 last_matrix_b=0 ldc=14336 stride_c=458752 m=32 n=14336 tiles_m=1 tiles_n=128 k_iters=16 band=8 prefetch=2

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

INLINE float from_int8(uint x) { return (int)(x & 0x7f) - (int)(x & 0x80); }
INLINE float from_float8_e5m2(uint x) { return from_float16(x << 8); }
// E4M3 has no infinity and one NaN. Any other value is 256 times the float16 with the same sign, exponent field and mantissa.
INLINE float from_float8_e4m3fn(uint x) { return 256 * from_float16((x & 0x7f) == 0x7f ? 0x7fff : (x & 0x80) << 8 | (x & 0x7f) << 7); }
// Rounds to nearest even, and saturates.
INLINE uint to_float8_e4m3fn(float x) {
  const uint size = as_uint(x) & 0x7fffffff, normal = ((size + 0x7ffff + (size >> 20 & 1)) >> 20) - (120 << 3);
  return (as_uint(x) >> 24 & 0x80) | (x != x ? 0x7f : size < 0x3c800000 ? (uint)rint(512 * fabs(x)) : min(normal, 0x7eu));
}
// OpenCL's division may be off by 2.5 ulp. After one Newton step, a quotient that a float can hold is exact.
INLINE float quotient(float x, float y) { return x / y + fma(-(x / y), y, x) / y; }

// A CLUSTER of blocks computes a tile, each with a part of K. In a block, one thread issues TMA loads into a ring of
// STAGES buffers, and GROUPS warpgroups multiply. Each block then receives all the parts of SHARE_N columns in its
// shared memory, adds them in the order of the blocks' ranks, and stores them. So there is one launch, and no workspace.
//
// With few rows, the time is that of streaming B. A block lets the next kernel start when its last load is under way,
// and that one prefetches its own B meanwhile, so memory stays busy from one layer to the next.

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

// Starts acc (64 x 112) = x (64 x 32) * y (32 x 112), plus the old acc if `add`. Addresses count 16 bytes.
INLINE void wgmma(int (&acc)[56], uint x, uint y, int add) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %58, 0; wgmma.mma_async.sync.aligned.m64n112k32.s32.s8.s8 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
      "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
      "%48, %49, %50, %51, %52, %53, %54, %55}, "
      "%56, %57, p; }"
      : "+r"(acc[0]), "+r"(acc[1]), "+r"(acc[2]), "+r"(acc[3]), "+r"(acc[4]), "+r"(acc[5]), "+r"(acc[6]), "+r"(acc[7])
      , "+r"(acc[8]), "+r"(acc[9]), "+r"(acc[10]), "+r"(acc[11]), "+r"(acc[12]), "+r"(acc[13]), "+r"(acc[14]), "+r"(acc[15])
      , "+r"(acc[16]), "+r"(acc[17]), "+r"(acc[18]), "+r"(acc[19]), "+r"(acc[20]), "+r"(acc[21]), "+r"(acc[22]), "+r"(acc[23])
      , "+r"(acc[24]), "+r"(acc[25]), "+r"(acc[26]), "+r"(acc[27]), "+r"(acc[28]), "+r"(acc[29]), "+r"(acc[30]), "+r"(acc[31])
      , "+r"(acc[32]), "+r"(acc[33]), "+r"(acc[34]), "+r"(acc[35]), "+r"(acc[36]), "+r"(acc[37]), "+r"(acc[38]), "+r"(acc[39])
      , "+r"(acc[40]), "+r"(acc[41]), "+r"(acc[42]), "+r"(acc[43]), "+r"(acc[44]), "+r"(acc[45]), "+r"(acc[46]), "+r"(acc[47])
      , "+r"(acc[48]), "+r"(acc[49]), "+r"(acc[50]), "+r"(acc[51]), "+r"(acc[52]), "+r"(acc[53]), "+r"(acc[54]), "+r"(acc[55])
      : "l"(0x4000004000000000ull | x + 0x10000), "l"(0x4000004000000000ull | y + 0x10000), "r"(add) : "memory");
}

INLINE void tma_prefetch(const TensorMap& map, int x, int y, int matrix) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" :: "l"(&map), "r"(x), "r"(y), "r"(matrix) : "memory");
}

extern "C" __global__ void __launch_bounds__(160, 1)
gemm(
    const __grid_constant__ TensorMap a_map, const __grid_constant__ TensorMap b_map, const int last_matrix_a, const int last_matrix_b,
    int* c, const int64 ldc, const int64 stride_c, const real alpha,
    const real beta, const int64 m, const int64 n, const int tiles_m,
    const int tiles_n, const int k_iters, const int band, const int prefetch) {
  enum { TILE_M = 32, TILE_N = 112, TILE_K = 256, MMA_N = 112, CLUSTER = 1, GROUPS = 1 };
  enum { STAGES = 4, A_BYTES = 8192, STAGE_BYTES = 36864, STAGING_LD = 40 };
  enum { SHARE_N = 112, SHARE = 56 };  // a block's columns, and a thread's accumulators for them
  extern __shared__ __align__(1024) char shared_memory[];
  char* const memory = (char*)shared_memory;
  const uint ring = __cvta_generic_to_shared(memory), full = ring + 147456, empty = full + 8 * STAGES;
  const int warp = __shfl_sync(~0u, THREAD / 32, 0), lane = THREAD % 32, rank = (uint)BLOCK % CLUSTER, tile = (uint)BLOCK / CLUSTER;
  const int first_iter = (uint)(rank * k_iters) / CLUSTER, iters = (uint)((rank + 1) * k_iters) / CLUSTER - first_iter;
  // Tiles are rasterized down bands of rows, so that blocks that run together share operands in L2.
  const uint matrix = tile < tiles_m * tiles_n ? 0 : tile / (uint)(tiles_m * tiles_n), index = tile - matrix * tiles_m * tiles_n;
  const uint band_top = index / (uint)(band * tiles_n) * band, band_rows = min((uint)band, tiles_m - band_top), in_band = index - band_top * tiles_n;
  const int64 row = (int64)(band_top + in_band % band_rows) * TILE_M, column = (int64)(in_band / band_rows) * TILE_N;
  const int rows = min(m - row, (int64)TILE_M), columns = min(n - column, (int64)TILE_N);
  if (THREAD < 4) asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.mbarrier_init.release.cluster;" :: "r"(empty + 8 * (STAGES + THREAD)) : "memory");
  if (THREAD < STAGES) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(full + 8 * THREAD) : "memory");
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(empty + 8 * THREAD), "n"(1) : "memory");
    asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory");
  } else if (THREAD == 32) {
    asm volatile("prefetch.tensormap [%0];" :: "l"(&a_map) : "memory");
    asm volatile("prefetch.tensormap [%0];" :: "l"(&b_map) : "memory");
  }
  BARRIER();
  uint stage = 0, phase = 0;
  const auto advance = [&] { if (++stage == STAGES) stage = 0, phase ^= 1; };

  if (warp == 4 * GROUPS) {  // the producer
    if (lane == 0) {
      // The preceding kernel may still be writing B, so nothing is loaded yet. A prefetch to L2 is safe.
      _Pragma("unroll 1") for (int k0 = first_iter * TILE_K; k0 < (first_iter + min(iters, prefetch)) * TILE_K; k0 += TILE_K) {
        UNROLL for (int box = 0; box < 2; box++) {
          tma_prefetch(b_map, k0 + box * 128, column, min((int)matrix, last_matrix_b));
        }
      }
      asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.

      _Pragma("unroll 1") for (int k0 = first_iter * TILE_K; k0 < (first_iter + iters) * TILE_K; k0 += TILE_K, advance()) {
        mbarrier_wait(empty + 8 * stage, phase ^ 1);
        mbarrier_expect(full + 8 * stage, STAGE_BYTES);
        UNROLL for (int box = 0; box < 2; box++) {
          tma_load_a(ring + stage * STAGE_BYTES + box * 4096, a_map, full + 8 * stage, k0 + box * 128, row, min((int)matrix, last_matrix_a));
        }
        UNROLL for (int box = 0; box < 2; box++) {
          tma_load_b(ring + stage * STAGE_BYTES + A_BYTES + box * 14336, b_map, full + 8 * stage, k0 + box * 128, column, min((int)matrix, last_matrix_b));
        }

      }
      asm volatile("griddepcontrol.launch_dependents;");
    }

  } else {  // the consumers
    const auto release = [&](uint done) { if (THREAD % 128 == 0) mbarrier_arrive(empty + 8 * done, 0); };
    // A wgmma descriptor holds the low 18 bits of an address, in units of 16 bytes.
    const uint a_start = (ring % 0x40000 + warp / 4 * 8192) / 16, b_start = (ring % 0x40000 + A_BYTES) / 16;
    const int top = 16 * warp, left = rank * SHARE_N;
    asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.

    int sums[1][MMA_N / 2];
    uint previous;
    _Pragma("unroll 1") for (int iter = 0; iter < iters; iter++, previous = stage, advance()) {
      const uint a_tile = a_start + stage * (STAGE_BYTES / 16), b_tile = b_start + stage * (STAGE_BYTES / 16);
      mbarrier_wait(full + 8 * stage, phase);
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
      wgmma(sums[0], a_tile + 0, b_tile + 0, iter);
      wgmma(sums[0], a_tile + 2, b_tile + 2, 1);
      wgmma(sums[0], a_tile + 4, b_tile + 4, 1);
      wgmma(sums[0], a_tile + 6, b_tile + 6, 1);
      wgmma(sums[0], a_tile + 256, b_tile + 896, 1);
      wgmma(sums[0], a_tile + 258, b_tile + 898, 1);
      wgmma(sums[0], a_tile + 260, b_tile + 900, 1);
      wgmma(sums[0], a_tile + 262, b_tile + 902, 1);
      asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
      asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
      if (iter) release(previous);
    }

    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    release(previous);
    UNROLL for (int i = 0; i < 1 * MMA_N / 2; i++) asm volatile("" : "+r"(sums[i % 1][i / 1]) :: "memory");
    real acc[1][MMA_N / 2];
    UNROLL for (int i = 0; i < 1 * MMA_N / 2; i++) acc[i % 1][i / 1] = as_float(sums[i % 1][i / 1]);

    // The reduction and the epilogue reuse the ring's memory, so they wait until all warps have left the mainloop.
    asm volatile("bar.sync 1, %0;" :: "n"(128 * GROUPS) : "memory");

    if (top >= rows) return;

    real* const staging = (real*)(memory + 0) + warp * 8 * STAGING_LD;
    if (beta == 0 && n % 2 == 0) {
      int* const first_pair = c + (matrix * stride_c + row * ldc + column) + (top + lane / 4) * ldc + (left + lane % 4 * 2);
      UNROLL for (int i = 0; i < SHARE_N / 2; i += 2) {
        int* const to = first_pair + i % 4 * 4 * ldc + i / 4 * 8;
        if (i % 4 * 4 < rows - top - lane / 4 && i / 4 * 8 < columns - left - lane % 4 * 2) {
          const real pair[2] = { __float_as_int(acc[0][i]), __float_as_int(acc[0][i + 1]) };
          { int2 v; v.x = pair[0]; v.y = pair[1]; __stwb((int2*)(to), v); }
        }
      }
    } else {
      UNROLL for (int i = 0; i < (SHARE_N + 31) / 32 * 2; i++) {
        const int y = top + i % 2 * 8, x = i / 2 * 32;
        __syncwarp();
        UNROLL for (int j = 0; j < 32; j += 8) {
          if (x + j < SHARE_N) { real2 v; v.x = acc[0][(x + j) / 2 + i % 2 * 2]; v.y = acc[0][(x + j) / 2 + i % 2 * 2 + 1]; *(SHARED real2*)(staging + lane / 4 * STAGING_LD + j + lane % 4 * 2) = v; }
        }
        __syncwarp();
        const int inside = x + lane < min(SHARE_N, columns - left) ? min(8, rows - y) : 0;
        int* to = c + (matrix * stride_c + (row + y) * ldc + column) + (left + x + lane);
        if (beta == 0) {
          real staged[8];
          UNROLL for (int r = 0; r < 8; r++) staged[r] = staging[r * STAGING_LD + lane];
          UNROLL for (int r = 0; r < 8; r++, to += ldc) if (r < inside) *to = (__float_as_int(staged[r]));
        }
      }
    }
  }
}
