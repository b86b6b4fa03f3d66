// gemm 8192x8192x8192 int8 row,col weights
// variant=wgmma tile_m=128 groups=2 pingpong=0 tile_n=256 tile_k=64 resident=1 cluster=2 box=64 stages=4
// row_threads=256 split_k=1 stream_k=0 band=8 early_start=0
// for NVIDIA H100 80GB HBM3
//
// gemm: 132 blocks of 384 threads, 206912 bytes of shared memory
//   last_matrix_a=0 last_matrix_b=0 work_items=1024 ldc=8192 stride_c=67108864 m=8192 n=8192 k=8192 tiles_m=32 tiles_n=32 k_iters=64 whole_tiles=1024 range_iters=64 padded_iters=64 split_iters=0 band=8 early_start=0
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

// Starts acc (64 x 256) = x (64 x 32) * y (32 x 256), plus the old acc if `add`. Addresses count 16 bytes.
INLINE void wgmma(int (&acc)[128], uint x, uint y, int add) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %130, 0; wgmma.mma_async.sync.aligned.m64n256k32.s32.s8.s8 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
      "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
      "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, "
      "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, "
      "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, "
      "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, "
      "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127}, "
      "%128, %129, p; }"
      : "+r"(acc[0]), "+r"(acc[1]), "+r"(acc[2]), "+r"(acc[3]), "+r"(acc[4]), "+r"(acc[5]), "+r"(acc[6]), "+r"(acc[7])
      , "+r"(acc[8]), "+r"(acc[9]), "+r"(acc[10]), "+r"(acc[11]), "+r"(acc[12]), "+r"(acc[13]), "+r"(acc[14]), "+r"(acc[15])
      , "+r"(acc[16]), "+r"(acc[17]), "+r"(acc[18]), "+r"(acc[19]), "+r"(acc[20]), "+r"(acc[21]), "+r"(acc[22]), "+r"(acc[23])
      , "+r"(acc[24]), "+r"(acc[25]), "+r"(acc[26]), "+r"(acc[27]), "+r"(acc[28]), "+r"(acc[29]), "+r"(acc[30]), "+r"(acc[31])
      , "+r"(acc[32]), "+r"(acc[33]), "+r"(acc[34]), "+r"(acc[35]), "+r"(acc[36]), "+r"(acc[37]), "+r"(acc[38]), "+r"(acc[39])
      , "+r"(acc[40]), "+r"(acc[41]), "+r"(acc[42]), "+r"(acc[43]), "+r"(acc[44]), "+r"(acc[45]), "+r"(acc[46]), "+r"(acc[47])
      , "+r"(acc[48]), "+r"(acc[49]), "+r"(acc[50]), "+r"(acc[51]), "+r"(acc[52]), "+r"(acc[53]), "+r"(acc[54]), "+r"(acc[55])
      , "+r"(acc[56]), "+r"(acc[57]), "+r"(acc[58]), "+r"(acc[59]), "+r"(acc[60]), "+r"(acc[61]), "+r"(acc[62]), "+r"(acc[63])
      , "+r"(acc[64]), "+r"(acc[65]), "+r"(acc[66]), "+r"(acc[67]), "+r"(acc[68]), "+r"(acc[69]), "+r"(acc[70]), "+r"(acc[71])
      , "+r"(acc[72]), "+r"(acc[73]), "+r"(acc[74]), "+r"(acc[75]), "+r"(acc[76]), "+r"(acc[77]), "+r"(acc[78]), "+r"(acc[79])
      , "+r"(acc[80]), "+r"(acc[81]), "+r"(acc[82]), "+r"(acc[83]), "+r"(acc[84]), "+r"(acc[85]), "+r"(acc[86]), "+r"(acc[87])
      , "+r"(acc[88]), "+r"(acc[89]), "+r"(acc[90]), "+r"(acc[91]), "+r"(acc[92]), "+r"(acc[93]), "+r"(acc[94]), "+r"(acc[95])
      , "+r"(acc[96]), "+r"(acc[97]), "+r"(acc[98]), "+r"(acc[99]), "+r"(acc[100]), "+r"(acc[101]), "+r"(acc[102]), "+r"(acc[103])
      , "+r"(acc[104]), "+r"(acc[105]), "+r"(acc[106]), "+r"(acc[107]), "+r"(acc[108]), "+r"(acc[109]), "+r"(acc[110]), "+r"(acc[111])
      , "+r"(acc[112]), "+r"(acc[113]), "+r"(acc[114]), "+r"(acc[115]), "+r"(acc[116]), "+r"(acc[117]), "+r"(acc[118]), "+r"(acc[119])
      , "+r"(acc[120]), "+r"(acc[121]), "+r"(acc[122]), "+r"(acc[123]), "+r"(acc[124]), "+r"(acc[125]), "+r"(acc[126]), "+r"(acc[127])
      : "l"(0x4000004000000000ull | x + 0x10000), "l"(0x4000004000000000ull | y + 0x10000), "r"(add) : "memory");
}

extern "C" __global__ void __cluster_dims__(2, 1, 1) __launch_bounds__(384, 1)
gemm(
    const __grid_constant__ TensorMap a_map, const __grid_constant__ TensorMap b_map, const int last_matrix_a, const int last_matrix_b,
    const int work_items, int* c, const int64 ldc, const int64 stride_c,
    const real alpha, const real beta, real* partials, const int64 m,
    const int64 n, const int64 k, const int tiles_m, const int tiles_n,
    const int k_iters, const int whole_tiles, const int range_iters, const int padded_iters,
    const int split_iters, const int band, const int early_start) {
  enum { TILE_M = 256, TILE_N = 256, TILE_K = 128, BLOCK_M = 128, MMA_N = 256 };
  enum { CLUSTER = 2, GROUPS = 2, STRIPS = 1, STAGES = 4, A_BYTES = 16384, STAGE_BYTES = 49152 };
  enum { STAGING_BYTES = 1280, STORE_BOX = 64, STAGING_LD = 40 };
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
            tma_load_b(ring + stage * STAGE_BYTES + A_BYTES + box * 32768 + rank * 16384, b_map, full + 8 * stage, k0 + box * 128, column + rank * 128, min((int)matrix, last_matrix_b));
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
          asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
          asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
          if (iter) release(previous);
        }

        asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
        release(previous);
        UNROLL for (int i = 0; i < 1 * MMA_N / 2; i++) asm volatile("" : "+r"(sums[i % 1][i / 1]) :: "memory");
        real acc[1][MMA_N / 2];
        UNROLL for (int i = 0; i < 1 * MMA_N / 2; i++) acc[i % 1][i / 1] = as_float(sums[i % 1][i / 1]);

        UNROLL for (int strip = 0; strip < STRIPS; strip++) {
          const int top = rank * BLOCK_M + (warp / 4 * STRIPS + strip) * 64 + warp % 4 * 16;
          if (top >= rows) continue;
          if (beta == 0 && n % 2 == 0) {
            int* const first_pair = c + (matrix * stride_c + row * ldc + column) + (top + lane / 4) * ldc + (left + lane % 4 * 2);
            UNROLL for (int i = 0; i < TILE_N / 2; i += 2) {
              int* const to = first_pair + i % 4 * 4 * ldc + i / 4 * 8;
              if (i % 4 * 4 < rows - top - lane / 4 && i / 4 * 8 < columns - left - lane % 4 * 2) {
                const real pair[2] = { __float_as_int(acc[strip][i]), __float_as_int(acc[strip][i + 1]) };
                { int2 v; v.x = pair[0]; v.y = pair[1]; __stwb((int2*)(to), v); }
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
    }
  }
}
