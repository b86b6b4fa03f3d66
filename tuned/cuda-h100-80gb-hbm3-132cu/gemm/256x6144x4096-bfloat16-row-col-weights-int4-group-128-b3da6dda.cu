// gemm 256x6144x4096 bfloat16 row,col weights int4 group 128
// variant=weight_only_wgmma tile_n=64 tile_m=192 cluster=1 tile_k=128 stages=4 prefetch=2 row_threads=256
// for NVIDIA H100 80GB HBM3
//
// gemm: 128 blocks of 512 threads, 114848 bytes of shared memory
//   b_scale_batch_stride=0 b_scale_row_stride=1 b_scale_column_stride=32 last_block=31 last_matrix_a=0 last_matrix_b=0 ldc=6144 stride_c=1572864 m=256 n=6144 tiles_m=4 tiles_n=32 k_iters=32 band=8 prefetch=2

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

// A CLUSTER of blocks computes a tile from quantized weights, each with a part of K. In a block, one thread issues TMA
// loads into a ring of STAGES buffers. Each of GROUPS warpgroups decodes 64 columns of weights into registers, which
// are the instruction's first operand, so it computes the tile's transpose. The warpgroups take turns at the tensor
// cores, GROUP_K of K at a time, so that one decodes while another multiplies.
// Each group of weights that share a scale is summed on its own, and then scaled and added in float32.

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

INLINE void tma_load_b(uint to, const TensorMap& map, uint barrier, int x, int y, int matrix) {
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %4, %5}], [%2];"
      :: "r"(to), "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(matrix) : "memory");
}

INLINE void tma_load_a(uint to, const TensorMap& map, uint barrier, int x, int y, int matrix) {
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %4, %5}], [%2];"
      :: "r"(to), "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(matrix) : "memory");
}

// Starts acc (64 x 64) = x (64 x 16) * y (16 x 64), plus the old acc if `add`. Addresses count 16 bytes.
INLINE void wgmma(real (&acc)[32], const uint (&x)[4], uint y, int add) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %37, 0; wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
      "{%32, %33, %34, %35}, %36, p, 1, 1, 0; }"
      : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3]), "+f"(acc[4]), "+f"(acc[5]), "+f"(acc[6]), "+f"(acc[7])
      , "+f"(acc[8]), "+f"(acc[9]), "+f"(acc[10]), "+f"(acc[11]), "+f"(acc[12]), "+f"(acc[13]), "+f"(acc[14]), "+f"(acc[15])
      , "+f"(acc[16]), "+f"(acc[17]), "+f"(acc[18]), "+f"(acc[19]), "+f"(acc[20]), "+f"(acc[21]), "+f"(acc[22]), "+f"(acc[23])
      , "+f"(acc[24]), "+f"(acc[25]), "+f"(acc[26]), "+f"(acc[27]), "+f"(acc[28]), "+f"(acc[29]), "+f"(acc[30]), "+f"(acc[31])
      : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "l"(0x4000004000000000ull | y + 0x10000), "r"(add) : "memory");
}

INLINE void tma_prefetch(const TensorMap& map, int x, int y, int matrix) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" :: "l"(&map), "r"(x), "r"(y), "r"(matrix) : "memory");
}

INLINE uint fma_pair(uint x, uint y, uint z) { asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(y), "r"(z)); return x; }
// (x & mask) ^ bits in one instruction, where compilers would take two for the two constants.
INLINE uint masked(uint x, uint mask, uint bits) { asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(x) : "r"(mask), "r"(bits)); return x; }
// What `decode` adds to a pair of values that have this zero point.
INLINE uint offset_for(int zero) { return 0x10001u * to_bfloat16(-128 - zero); }
// Decodes the two values that are in the low bits of the halves of `x`.
INLINE uint decode(uint x, uint offset) {
  return fma_pair(masked(x, 0x000f000f, 0x43004300), 0x3f803f80, offset);
}

// Each lane gives the address of 16 bytes, and gets word `lane % 4` of those of lanes `lane / 4 + 8 * i`.
INLINE void ldmatrix(uint* w, uint from) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "r"(from) : "memory");
}

extern "C" __global__ void __launch_bounds__(512, 1)
gemm(
    const __grid_constant__ TensorMap b_map, const __grid_constant__ TensorMap a_map, const float* b_scale, const int64 b_scale_batch_stride,
    const int64 b_scale_row_stride, const int64 b_scale_column_stride, const int last_block, const int last_matrix_a,
    const int last_matrix_b, ushort* c, const int64 ldc, const int64 stride_c,
    const real alpha, const real beta, const int64 m, const int64 n,
    const int tiles_m, const int tiles_n, const int k_iters, const int band,
    const int prefetch) {
  enum { TILE_M = 64, TILE_N = 192, TILE_K = 128, GROUP_K = 128, CLUSTER = 1, GROUPS = 3 };
  enum { STAGES = 4, A_BYTES = 12288, STAGE_BYTES = 28672, BOX = 64 };
  extern __shared__ __align__(1024) char shared_memory[];
  char* const memory = (char*)shared_memory;
  const uint ring = __cvta_generic_to_shared(memory), full = ring + 114688, empty = full + 8 * STAGES;
  const int warp = __shfl_sync(~0u, THREAD / 32, 0), lane = THREAD % 32, rank = (uint)BLOCK % CLUSTER, tile = (uint)BLOCK / CLUSTER;
  const int first_iter = (uint)(rank * k_iters) / CLUSTER, iters = (uint)((rank + 1) * k_iters) / CLUSTER - first_iter;
  // Tiles are rasterized down bands of rows, so that blocks that run together share operands in L2.
  const uint matrix = tile < tiles_m * tiles_n ? 0 : tile / (uint)(tiles_m * tiles_n), index = tile - matrix * tiles_m * tiles_n;
  const uint band_top = index / (uint)(band * tiles_n) * band, band_rows = min((uint)band, tiles_m - band_top), in_band = index - band_top * tiles_n;
  const int64 row = (int64)(band_top + in_band % band_rows) * TILE_M, column = (int64)(in_band / band_rows) * TILE_N;
  const int rows = min(m - row, (int64)TILE_M), columns = min(n - column, (int64)TILE_N);
  if (THREAD < 12) asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.mbarrier_init.release.cluster;" :: "r"(empty + 8 * (STAGES + THREAD)) : "memory");
  if (THREAD < STAGES) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(full + 8 * THREAD) : "memory");
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(empty + 8 * THREAD), "n"(3) : "memory");
    asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory");
  } else if (THREAD == 32) {
    asm volatile("prefetch.tensormap [%0];" :: "l"(&b_map) : "memory");
    asm volatile("prefetch.tensormap [%0];" :: "l"(&a_map) : "memory");
  }
  BARRIER();
  uint stage = 0, phase = 0;
  const auto advance = [&] { if (++stage == STAGES) stage = 0, phase ^= 1; };

  if (warp >= 4 * GROUPS) {  // the producer
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (warp > 4 * GROUPS) return;
    if (lane == 0) {
      // The preceding kernel may still be writing B, so nothing is loaded yet. A prefetch to L2 is safe.
      _Pragma("unroll 1") for (int k0 = first_iter * TILE_K; k0 < (first_iter + min(iters, prefetch)) * TILE_K; k0 += TILE_K) {
        UNROLL for (int box = 0; box < 1; box++) {
          tma_prefetch(b_map, k0 / 2 + box * 64, column, min((int)matrix, last_matrix_b));
        }
      }
      asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.

      _Pragma("unroll 1") for (int k0 = first_iter * TILE_K; k0 < (first_iter + iters) * TILE_K; k0 += TILE_K, advance()) {
        mbarrier_wait(empty + 8 * stage, phase ^ 1);
        mbarrier_expect(full + 8 * stage, STAGE_BYTES);
        UNROLL for (int box = 0; box < 1; box++) {
          tma_load_b(ring + stage * STAGE_BYTES + box * 12288, b_map, full + 8 * stage, k0 / 2 + box * 64, column, min((int)matrix, last_matrix_b));
        }
        UNROLL for (int box = 0; box < 2; box++) {
          tma_load_a(ring + stage * STAGE_BYTES + A_BYTES + box * 8192, a_map, full + 8 * stage, k0 + box * 64, row, min((int)matrix, last_matrix_a));
        }

      }
      asm volatile("griddepcontrol.launch_dependents;");
    }

  } else {  // the consumers
    asm volatile("setmaxnreg.inc.sync.aligned.u32 152;");
    const int x = 16 * warp + lane / 4 * 2;
    uint lines[2];  // where the lane starts to read each of its columns in a swizzled box
    UNROLL for (int j = 0; j < 2; j++) {
      const uint y = lane % 8, line = 16 * warp + 2 * y + j;
      lines[j] = (line * BOX + lane / 8 * 16) ^ line * BOX / 128 % (BOX / 16) * 16;
    }
    int64 own[2];
    UNROLL for (int j = 0; j < 2; j++) own[j] = (column) + min(x + j, columns - 1);
    const float* scales_from[2];
    UNROLL for (int j = 0; j < 2; j++) scales_from[j] = (b_scale) + own[j] * b_scale_column_stride;

    const int last_group = (last_block + 1) * (128 / GROUP_K) - 1;
    int group = min(first_iter * (TILE_K / GROUP_K), last_group);
    UNROLL for (int j = 0; j < 2; j++) {
      _Pragma("unroll 1") for (int at = group + lane % 4 * 8; at <= min(group + iters * (TILE_K / GROUP_K), last_group); at += 32) {
        asm volatile("prefetch.global.L2 [%0];" :: "l"(scales_from[j] + at));
      }
    }
    asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.

    if (warp / 4 == GROUPS - 1) asm volatile("bar.arrive %0, 256;" :: "r"(2 + (warp / 4 + 1) % GROUPS) : "memory");
    real acc[TILE_M / 2] = {}, scales[2];
    int zeros[2];
    UNROLL for (int j = 0; j < 2; j++) scales[j] = scales_from[j][group], zeros[j] = 8;
    _Pragma("unroll 1") for (int iter = 0; iter < iters; iter++, advance()) {
      const uint rows_tile = (ring % 0x40000 + A_BYTES) / 16 + stage * (STAGE_BYTES / 16);
      uint words[2][4], fragments[GROUP_K / 16][4];
      mbarrier_wait(full + 8 * stage, phase);
      {
        UNROLL for (int j = 0; j < 2; j++) {
          const uint offset = offset_for(zeros[j]);
          ldmatrix(words[j], ring + stage * STAGE_BYTES + 0 + (lines[j] ^ 0));
          UNROLL for (int h = 0; h < 2; h++) fragments[0][2 * h + j] = decode(words[j][0 + h] >> 0, offset);
          UNROLL for (int h = 0; h < 2; h++) fragments[1][2 * h + j] = decode(words[j][2 + h] >> 0, offset);
          UNROLL for (int h = 0; h < 2; h++) fragments[2][2 * h + j] = decode(words[j][0 + h] >> 4, offset);
          UNROLL for (int h = 0; h < 2; h++) fragments[3][2 * h + j] = decode(words[j][2 + h] >> 4, offset);
          UNROLL for (int h = 0; h < 2; h++) fragments[4][2 * h + j] = decode(words[j][0 + h] >> 8, offset);
          UNROLL for (int h = 0; h < 2; h++) fragments[5][2 * h + j] = decode(words[j][2 + h] >> 8, offset);
          UNROLL for (int h = 0; h < 2; h++) fragments[6][2 * h + j] = decode(words[j][0 + h] >> 12, offset);
          UNROLL for (int h = 0; h < 2; h++) fragments[7][2 * h + j] = decode(words[j][2 + h] >> 12, offset);
        }
        UNROLL for (int i = 0; i < GROUP_K / 4; i++) asm volatile("" : "+r"(fragments[i / 4][i % 4]) :: "memory");
        real sums[TILE_M / 2], factors[] = { scales[0], scales[1] };
        asm volatile("bar.sync %0, 256;" :: "r"(2 + warp / 4) : "memory");  // Waits for its turn.
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
        wgmma(sums, fragments[0], rows_tile + 0, 0);
        wgmma(sums, fragments[1], rows_tile + 2, 1);
        wgmma(sums, fragments[2], rows_tile + 4, 1);
        wgmma(sums, fragments[3], rows_tile + 6, 1);
        wgmma(sums, fragments[4], rows_tile + 512, 1);
        wgmma(sums, fragments[5], rows_tile + 514, 1);
        wgmma(sums, fragments[6], rows_tile + 516, 1);
        wgmma(sums, fragments[7], rows_tile + 518, 1);
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
        asm volatile("bar.arrive %0, 256;" :: "r"(2 + (warp / 4 + 1) % GROUPS) : "memory");
        group = min(group + 1, last_group);
        UNROLL for (int j = 0; j < 2; j++) scales[j] = scales_from[j][group], zeros[j] = 8;
        asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
        if (THREAD % 128 == 0) mbarrier_arrive(empty + 8 * stage, 0);
        UNROLL for (int i = 0; i < TILE_M / 2; i++) {
          asm volatile("" : "+f"(sums[i]) :: "memory");
          acc[i] += sums[i] * factors[i / 2 % 2];
        }

      }
    }

    if (x >= columns) return;
    if (beta == 0 && n % 2 == 0) {
      ushort* to = c + (matrix * stride_c + row * ldc + column) + (lane % 4 * 2 * ldc + x);
      UNROLL for (int i = 0; i < TILE_M / 4; to += i % 2 ? 7 * ldc : ldc, i++) {
        const int y = i / 2 * 8 + i % 2 + lane % 4 * 2;
        real pair[2] = { acc[2 * i - i % 2], acc[2 * i - i % 2 + 2] };
        if (i / 2 * 8 + i % 2 < rows - lane % 4 * 2) {
          UNROLL for (int e = 0; e < 2; e++) pair[e] = alpha * pair[e];
          { ushort2 v; v.x = to_bfloat16(pair[0]); v.y = to_bfloat16(pair[1]); __stwb((ushort2*)(to), v); }
        }
      }
    } else {
      ushort* to = c + (matrix * stride_c + row * ldc + column) + (lane % 4 * 2 * ldc + x);
      UNROLL for (int i = 0; i < TILE_M / 4; to += i % 2 ? 7 * ldc : ldc, i++) {
        const int y = i / 2 * 8 + i % 2 + lane % 4 * 2;
        real pair[2] = { acc[2 * i - i % 2], acc[2 * i - i % 2 + 2] };
        if (i / 2 * 8 + i % 2 < rows - lane % 4 * 2) {
          UNROLL for (int e = 0; e < 2; e++) if (x + e < columns) to[e] = to_bfloat16(beta == 0 ? alpha * pair[e] : fma(beta, from_bfloat16(*(to + e)), alpha * pair[e]));
        }
      }
    }
  }
}
