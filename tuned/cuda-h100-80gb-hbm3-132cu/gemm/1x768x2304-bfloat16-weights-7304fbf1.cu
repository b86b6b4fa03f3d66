// gemm 1x768x2304 bfloat16 weights
// variant=cluster_k tile_m=8 tile_n=64 cluster=4 tile_k=128 box=64 stages=6 prefetch=2 row_threads=256
// for NVIDIA H100 80GB HBM3
//
// gemm: 48 blocks of 160 threads, 110720 bytes of shared memory
//   last_matrix_a=0 last_matrix_b=0 ldc=768 stride_c=768 m=1 n=768 tiles_m=1 tiles_n=12 k_iters=18 band=8 prefetch=2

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

INLINE float from_bfloat16(ushort x) { return as_float((uint)x << 16); }
INLINE ushort to_bfloat16(float x) { ushort y; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }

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

// Starts acc (64 x 64) = x (64 x 16) * y (16 x 64), plus the old acc if `add`. Addresses count 16 bytes.
INLINE void wgmma(real (&acc)[32], uint x, uint y, int add) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %34, 0; wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
      "%32, %33, p, 1, 1, 0, 1; }"
      : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3]), "+f"(acc[4]), "+f"(acc[5]), "+f"(acc[6]), "+f"(acc[7])
      , "+f"(acc[8]), "+f"(acc[9]), "+f"(acc[10]), "+f"(acc[11]), "+f"(acc[12]), "+f"(acc[13]), "+f"(acc[14]), "+f"(acc[15])
      , "+f"(acc[16]), "+f"(acc[17]), "+f"(acc[18]), "+f"(acc[19]), "+f"(acc[20]), "+f"(acc[21]), "+f"(acc[22]), "+f"(acc[23])
      , "+f"(acc[24]), "+f"(acc[25]), "+f"(acc[26]), "+f"(acc[27]), "+f"(acc[28]), "+f"(acc[29]), "+f"(acc[30]), "+f"(acc[31])
      : "l"(0x4000004000000000ull | x + 0x10000), "l"(0x4000004000000000ull | y + 0x4000000), "r"(add) : "memory");
}

INLINE void tma_prefetch(const TensorMap& map, int x, int y, int matrix) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" :: "l"(&map), "r"(x), "r"(y), "r"(matrix) : "memory");
}

// Stores four accumulators in the cluster's block `rank`, whose `barrier` counts their bytes.
INLINE void send(uint to, uint barrier, uint rank, const real* acc) {
  asm volatile("{ .reg .b32 to, barrier; mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 barrier, %1, %2; "
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [to], {%3, %4, %5, %6}, [barrier]; }"
      :: "r"(to), "r"(barrier), "r"(rank), "f"(acc[0]), "f"(acc[1]), "f"(acc[2]), "f"(acc[3]) : "memory");
}

extern "C" __global__ void __cluster_dims__(4, 1, 1) __launch_bounds__(160, 1)
gemm(
    const __grid_constant__ TensorMap a_map, const __grid_constant__ TensorMap b_map, const int last_matrix_a, const int last_matrix_b,
    ushort* c, const int64 ldc, const int64 stride_c, const real alpha,
    const real beta, const int64 m, const int64 n, const int tiles_m,
    const int tiles_n, const int k_iters, const int band, const int prefetch) {
  enum { TILE_M = 8, TILE_N = 64, TILE_K = 128, MMA_N = 64, CLUSTER = 4, GROUPS = 1 };
  enum { STAGES = 6, A_BYTES = 2048, STAGE_BYTES = 18432, STAGING_LD = 40 };
  enum { SHARE_N = 16, SHARE = 8 };  // a block's columns, and a thread's accumulators for them
  extern __shared__ __align__(1024) char shared_memory[];
  char* const memory = (char*)shared_memory;
  const uint ring = __cvta_generic_to_shared(memory), full = ring + 110592, empty = full + 8 * STAGES;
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
        UNROLL for (int box = 0; box < 1; box++) {
          tma_prefetch(b_map, column + box * 64, k0, min((int)matrix, last_matrix_b));
        }
      }
      asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.

      _Pragma("unroll 1") for (int k0 = first_iter * TILE_K; k0 < (first_iter + iters) * TILE_K; k0 += TILE_K, advance()) {
        mbarrier_wait(empty + 8 * stage, phase ^ 1);
        mbarrier_expect(full + 8 * stage, STAGE_BYTES);
        UNROLL for (int box = 0; box < 2; box++) {
          tma_load_a(ring + stage * STAGE_BYTES + box * 1024, a_map, full + 8 * stage, k0 + box * 64, row, min((int)matrix, last_matrix_a));
        }
        UNROLL for (int box = 0; box < 1; box++) {
          tma_load_b(ring + stage * STAGE_BYTES + A_BYTES + box * 16384, b_map, full + 8 * stage, column + box * 64, k0, min((int)matrix, last_matrix_b));
        }

      }
      asm volatile("griddepcontrol.launch_dependents;");
    }
    __syncwarp();
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");

  } else {  // the consumers
    const auto release = [&](uint done) { if (THREAD % 128 == 0) mbarrier_arrive(empty + 8 * done, 0); };
    // A wgmma descriptor holds the low 18 bits of an address, in units of 16 bytes.
    const uint a_start = (ring % 0x40000 + warp / 4 * 8192) / 16, b_start = (ring % 0x40000 + A_BYTES) / 16;
    const int top = 16 * warp, left = rank * SHARE_N;
    asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.

    real acc[1][MMA_N / 2];
    uint previous;
    _Pragma("unroll 1") for (int iter = 0; iter < iters; iter++, previous = stage, advance()) {
      const uint a_tile = a_start + stage * (STAGE_BYTES / 16), b_tile = b_start + stage * (STAGE_BYTES / 16);
      mbarrier_wait(full + 8 * stage, phase);
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
      wgmma(acc[0], a_tile + 0, b_tile + 0, iter);
      wgmma(acc[0], a_tile + 2, b_tile + 128, 1);
      wgmma(acc[0], a_tile + 4, b_tile + 256, 1);
      wgmma(acc[0], a_tile + 6, b_tile + 384, 1);
      wgmma(acc[0], a_tile + 64, b_tile + 512, 1);
      wgmma(acc[0], a_tile + 66, b_tile + 640, 1);
      wgmma(acc[0], a_tile + 68, b_tile + 768, 1);
      wgmma(acc[0], a_tile + 70, b_tile + 896, 1);
      asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
      asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
      if (iter) release(previous);
    }

    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    release(previous);
    UNROLL for (int i = 0; i < 1 * MMA_N / 2; i++) asm volatile("" : "+f"(acc[i % 1][i / 1]) :: "memory");

    // The reduction and the epilogue reuse the ring's memory, so they wait until all warps have left the mainloop.
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");

    if (top >= rows) return;
    const uint inbox = (warp * MMA_N / 8 * 32 + lane) * 16, received = empty + 8 * (STAGES + warp);
    if (lane == 0) mbarrier_expect(received, 16 * MMA_N * 4);
    UNROLL for (int i = 0; i < MMA_N / 2; i += 4) {
      const int half = i / (TILE_N / 2), owner = i % (TILE_N / 2) / (SHARE_N / 2), at = half * SHARE_N / 2 + i % (SHARE_N / 2);
      send(ring + inbox + (rank * SHARE + at) * 128, received, owner, acc[0] + i);
    }
    mbarrier_wait(received, 0);
    UNROLL for (int i = 0; i < MMA_N / 2; i += 4) {
      real part[4];
      { const real4 v = *(SHARED const real4*)(memory + inbox + i * 128); part[0] = v.x; part[1] = v.y; part[2] = v.z; part[3] = v.w; }
      UNROLL for (int e = 0; e < 4; e++) acc[0][i % SHARE + e] = i < SHARE ? part[e] : acc[0][i % SHARE + e] + part[e];
    }
    real* const staging = (real*)(memory + 4096) + warp * 8 * STAGING_LD;
    if (beta == 0 && n % 2 == 0) {
      ushort* const first_pair = c + (matrix * stride_c + row * ldc + column) + (top + lane / 4) * ldc + (left + lane % 4 * 2);
      UNROLL for (int i = 0; i < SHARE_N / 2; i += 2) {
        ushort* const to = first_pair + i % 4 * 4 * ldc + i / 4 * 8;
        if (i % 4 * 4 < rows - top - lane / 4 && i / 4 * 8 < columns - left - lane % 4 * 2) {
          const real pair[2] = { alpha * acc[0][i], alpha * acc[0][i + 1] };
          { ushort2 v; v.x = to_bfloat16(pair[0]); v.y = to_bfloat16(pair[1]); __stwb((ushort2*)(to), v); }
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
        ushort* to = c + (matrix * stride_c + (row + y) * ldc + column) + (left + x + lane);
        if (beta == 0) {
          real staged[8];
          UNROLL for (int r = 0; r < 8; r++) staged[r] = staging[r * STAGING_LD + lane];
          UNROLL for (int r = 0; r < 8; r++, to += ldc) if (r < inside) *to = to_bfloat16(alpha * staged[r]);
        } else {
          _Pragma("unroll 1") for (int r = 0; r < inside; r++, to += ldc) {
            *to = to_bfloat16(fma(beta, from_bfloat16(*(to)), alpha * staging[r * STAGING_LD + lane]));
          }
        }
      }
    }
  }
}
