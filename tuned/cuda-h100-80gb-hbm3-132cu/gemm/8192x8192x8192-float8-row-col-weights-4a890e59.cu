// gemm 8192x8192x8192 float8 row,col weights
// variant=wgmma tile_m=128 groups=2 pingpong=0 tile_n=176 tile_k=64 resident=1 cluster=2 box=64 stages=5
// row_threads=256 split_k=1 stream_k=0 band=8 early_start=1
// for NVIDIA H100 80GB HBM3
//
// gemm: 132 blocks of 384 threads, 227408 bytes of shared memory
//   last_matrix_a=0 last_matrix_b=0 work_items=1504 ldc=8192 stride_c=67108864 m=8192 n=8192 k=8192 tiles_m=32 tiles_n=47 k_iters=64 whole_tiles=1504 range_iters=64 padded_iters=64 split_iters=0 band=8 early_start=1
// reduce_partials: 0 blocks of 256 threads, 4096 bytes of shared memory
//   ldc=8192 stride_c=67108864 m=8192 n=8192 k=8192 tiles_m=32 tiles_n=47 k_iters=64 whole_tiles=1504 range_iters=64 padded_iters=64 split_iters=0 band=8 early_start=1 tile_m=256 tile_n=176 groups=1 blocks_per_tile=44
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

INLINE float from_bfloat16(ushort x) { return as_float((uint)x << 16); }
INLINE ushort to_bfloat16(float x) { ushort y; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }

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
  asm volatile("{ .reg .b32 far; mapa.shared::cluster.u32 far, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [far]; }"
      :: "r"(barrier), "r"(rank) : "memory");
}

INLINE void tma_load_a(uint to, const TensorMap& map, uint barrier, int x, int y, int matrix) {
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %4, %5}], [%2];"
      :: "r"(to), "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(matrix) : "memory");
}

INLINE void tma_load_b(uint to, const TensorMap& map, uint barrier, int x, int y, int matrix) {
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
      "[%0], [%1, {%3, %4, %5}], [%2], %6;"
      :: "r"(to), "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(matrix), "h"((ushort)3) : "memory");
}

// Starts acc (64 x 176) = x (64 x 32) * y (32 x 176), plus the old acc if `add`. Addresses count 16 bytes.
INLINE void wgmma(real (&acc)[88], uint x, uint y, int add) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %90, 0; wgmma.mma_async.sync.aligned.m64n176k32.f32.e4m3.e4m3 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
      "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
      "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, "
      "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, "
      "%80, %81, %82, %83, %84, %85, %86, %87}, "
      "%88, %89, p, 1, 1; }"
      : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3]), "+f"(acc[4]), "+f"(acc[5]), "+f"(acc[6]), "+f"(acc[7])
      , "+f"(acc[8]), "+f"(acc[9]), "+f"(acc[10]), "+f"(acc[11]), "+f"(acc[12]), "+f"(acc[13]), "+f"(acc[14]), "+f"(acc[15])
      , "+f"(acc[16]), "+f"(acc[17]), "+f"(acc[18]), "+f"(acc[19]), "+f"(acc[20]), "+f"(acc[21]), "+f"(acc[22]), "+f"(acc[23])
      , "+f"(acc[24]), "+f"(acc[25]), "+f"(acc[26]), "+f"(acc[27]), "+f"(acc[28]), "+f"(acc[29]), "+f"(acc[30]), "+f"(acc[31])
      , "+f"(acc[32]), "+f"(acc[33]), "+f"(acc[34]), "+f"(acc[35]), "+f"(acc[36]), "+f"(acc[37]), "+f"(acc[38]), "+f"(acc[39])
      , "+f"(acc[40]), "+f"(acc[41]), "+f"(acc[42]), "+f"(acc[43]), "+f"(acc[44]), "+f"(acc[45]), "+f"(acc[46]), "+f"(acc[47])
      , "+f"(acc[48]), "+f"(acc[49]), "+f"(acc[50]), "+f"(acc[51]), "+f"(acc[52]), "+f"(acc[53]), "+f"(acc[54]), "+f"(acc[55])
      , "+f"(acc[56]), "+f"(acc[57]), "+f"(acc[58]), "+f"(acc[59]), "+f"(acc[60]), "+f"(acc[61]), "+f"(acc[62]), "+f"(acc[63])
      , "+f"(acc[64]), "+f"(acc[65]), "+f"(acc[66]), "+f"(acc[67]), "+f"(acc[68]), "+f"(acc[69]), "+f"(acc[70]), "+f"(acc[71])
      , "+f"(acc[72]), "+f"(acc[73]), "+f"(acc[74]), "+f"(acc[75]), "+f"(acc[76]), "+f"(acc[77]), "+f"(acc[78]), "+f"(acc[79])
      , "+f"(acc[80]), "+f"(acc[81]), "+f"(acc[82]), "+f"(acc[83]), "+f"(acc[84]), "+f"(acc[85]), "+f"(acc[86]), "+f"(acc[87])
      : "l"(0x4000004000000000ull | x + 0x10000), "l"(0x4000004000000000ull | y + 0x10000), "r"(add) : "memory");
}

INLINE uint pack_pair(real high, real low) {
  uint pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
// Puts 16 x 16 elements in shared memory. Each lane has four pairs, and gives the address of half a row.
INLINE void stmatrix(uint to, const uint* w) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" :: "r"(to), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]) : "memory");
}
// Stores a box, as far as it is inside the array, in whole units of 16 bytes.
INLINE void tma_store(const TensorMap& map, uint from, int x, int y, int matrix) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2, %3, %4}], [%1]; cp.async.bulk.commit_group;"
      :: "l"(&map), "r"(from), "r"(x), "r"(y), "r"(matrix) : "memory");
}

extern "C" __global__ void __cluster_dims__(2, 1, 1) __launch_bounds__(384, 1)
gemm(
    const __grid_constant__ TensorMap a_map, const __grid_constant__ TensorMap b_map, const __grid_constant__ TensorMap c_map, const int last_matrix_a,
    const int last_matrix_b, const int work_items, ushort* c, const int64 ldc,
    const int64 stride_c, const real alpha, const real beta, real* partials,
    const int64 m, const int64 n, const int64 k, const int tiles_m,
    const int tiles_n, const int k_iters, const int whole_tiles, const int range_iters,
    const int padded_iters, const int split_iters, const int band, const int early_start) {
  enum { TILE_M = 256, TILE_N = 176, TILE_K = 128, BLOCK_M = 128, MMA_N = 176 };
  enum { CLUSTER = 2, GROUPS = 2, STRIPS = 1, STAGES = 5, A_BYTES = 16384, STAGE_BYTES = 38912 };
  enum { STAGING_BYTES = 4096, STORE_BOX = 16, STAGING_LD = 40 };
  extern __shared__ __align__(1024) char shared_memory[];
  char* const memory = (char*)shared_memory;
  const uint ring = __cvta_generic_to_shared(memory), staging_start = ring + STAGES * STAGE_BYTES;
  const uint full = staging_start + 4 * GROUPS * STAGING_BYTES, empty = full + 8 * STAGES;
  const int warp = __shfl_sync(~0u, THREAD / 32, 0), lane = THREAD % 32, rank = (uint)BLOCK % CLUSTER;
  if (THREAD < STAGES) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(full + 8 * THREAD) : "memory");
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(empty + 8 * THREAD), "n"(4) : "memory");
    asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory");
  } else if (THREAD == 32) {
    asm volatile("prefetch.tensormap [%0];" :: "l"(&a_map) : "memory");
    asm volatile("prefetch.tensormap [%0];" :: "l"(&b_map) : "memory");
    asm volatile("prefetch.tensormap [%0];" :: "l"(&c_map) : "memory");
  }
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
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
          UNROLL for (int box = 0; box < 1; box++) {
            tma_load_a(ring + stage * STAGE_BYTES + box * 16384, a_map, full + 8 * stage, k0 + box * 128, row + rank * BLOCK_M, min((int)matrix, last_matrix_a));
          }
          UNROLL for (int box = 0; box < 1; box++) {
            tma_load_b(ring + stage * STAGE_BYTES + A_BYTES + box * 22528 + rank * 11264, b_map, full + 8 * stage, k0 + box * 128, column + rank * 88, min((int)matrix, last_matrix_b));
          }

        }
      }
    }
    for (int i = 0; i < STAGES; i++, advance()) mbarrier_wait(empty + 8 * stage, phase ^ 1);  // The other block still arrives at these.
  } else {  // the consumers
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    const auto release = [&](uint done) { if (THREAD % 128 < CLUSTER) mbarrier_arrive(empty + 8 * done, THREAD % 128); };
    // A wgmma descriptor holds the low 18 bits of an address, in units of 16 bytes.
    const uint a_start = (ring % 0x40000 + warp / 4 * 8192) / 16, b_start = (ring % 0x40000 + A_BYTES) / 16;
    real* const staging = (real*)(memory + STAGES * STAGE_BYTES + warp * STAGING_BYTES);
    const uint tma_staging = staging_start + warp * STAGING_BYTES;
    uint buffer = 0;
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

        // Each 128 of K is summed on its own and then added in float32, while another warpgroup has the tensor cores.
        real acc[1][MMA_N / 2] = {};
        real sums[MMA_N / 2];
        _Pragma("unroll 1") for (int iter = 0; iter < iters; iter++, advance()) {
          const uint a_tile = a_start + stage * (STAGE_BYTES / 16), b_tile = b_start + stage * (STAGE_BYTES / 16);
          mbarrier_wait(full + 8 * stage, phase);
          asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
          wgmma(sums, a_tile + 0, b_tile + 0, 0);
          wgmma(sums, a_tile + 2, b_tile + 2, 1);
          wgmma(sums, a_tile + 4, b_tile + 4, 1);
          wgmma(sums, a_tile + 6, b_tile + 6, 1);
          asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
          asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
          release(stage);
          UNROLL for (int i = 0; i < MMA_N / 2; i++) {
            asm volatile("" : "+f"(sums[i]) :: "memory");
            acc[0][i] += sums[i];
          }
        }

        UNROLL for (int strip = 0; strip < STRIPS; strip++) {
          const int top = rank * BLOCK_M + (warp / 4 * STRIPS + strip) * 64 + warp % 4 * 16;
          if (top >= rows) continue;
          if (is_split) {
            real* const first_pair = partials + (int64)slot * TILE_M * TILE_N + (top + lane / 4) * TILE_N + (left + lane % 4 * 2);
            UNROLL for (int i = 0; i < TILE_N / 2; i += 2) {
              real* const to = first_pair + i % 4 * 4 * TILE_N + i / 4 * 8;
              if (i % 4 * 4 < rows - top - lane / 4 && i / 4 * 8 < columns - left - lane % 4 * 2) {
                { real2 v; v.x = acc[strip][i]; v.y = acc[strip][i + 1]; __stwb((real2*)(to), v); }
              }
            }
          } else if (beta == 0 && n % 8 == 0) {
            UNROLL for (int x = 0; x < TILE_N; x += STORE_BOX, buffer ^= STAGING_BYTES / 2) {
              if (lane == 0) asm volatile("cp.async.bulk.wait_group.read 1;" ::: "memory");
              __syncwarp();
              UNROLL for (int j = 0; j < STORE_BOX; j += 16) {
                const uint offset = 2 * (lane % 16 * STORE_BOX + j + lane / 16 * 8);
                const uint swizzled = tma_staging + buffer + (offset ^ offset / 128 % (STORE_BOX / 8) * 16);
                uint pairs[4];
                const real* const fragment = acc[strip] + (x + j) / 2;
                UNROLL for (int e = 0; e < 4; e++) pairs[e] = pack_pair(alpha * fragment[2 * e + 1], alpha * fragment[2 * e]);
                stmatrix(swizzled, pairs);
              }
              asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
              __syncwarp();
              if (lane == 0) tma_store(c_map, tma_staging + buffer, column + x, row + top, matrix);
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
    }
    if (lane == 0) asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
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
    if (beta == 0 && x + 4 <= columns) {
      UNROLL for (int e = 0; e < 4; e++) total[e] = alpha * total[e];
      { ushort4 v; v.x = to_bfloat16(total[0]); v.y = to_bfloat16(total[1]); v.z = to_bfloat16(total[2]); v.w = to_bfloat16(total[3]); __stwb((ushort4*)(to), v); }
    } else {
      UNROLL for (int e = 0; e < 4; e++) {
        if (x + e < columns) to[e] = to_bfloat16(beta == 0 ? alpha * total[e] : fma(beta, from_bfloat16(*(to + e)), alpha * total[e]));
      }
    }
  }
}
