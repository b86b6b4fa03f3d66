// gemm 1x4608x3584 bfloat16 row,col weights int4 group 128
// variant=weight_only_mma tile_m=8 thread_n=2 warps=8 stages=1 prefetch=512 early_start=1
// for NVIDIA H100 80GB HBM3
//
// gemm: 288 blocks of 256 threads, 8192 bytes of shared memory
//   lda=3584 stride_a=3584 ldb=3584 stride_b=0 b_scale_batch_stride=0 b_scale_row_stride=1 b_scale_column_stride=28 ldc=4608 stride_c=4608 m=1 n=4608 k=3584 tiles_m=1 tiles_n=288 early_start=1 prefetch=512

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

// A block computes TILE_M rows of C from TILE_N columns of quantized weights. SLICES warps take the columns' K in turn,
// in blocks of 128. Each copies them to its own ring of STAGES buffers, so the mainloop has no barrier. A lane decodes
// four runs of eight, 32 apart, from each of its THREAD_N columns. A group's scale is applied to its sum, not to each
// weight. The warps' partial sums are then reduced through shared memory, in a fixed order.

INLINE uint fma_pair(uint x, uint y, uint z) { asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(y), "r"(z)); return x; }
// (x & mask) ^ bits in one instruction, where compilers would take two for the two constants.
INLINE uint masked(uint x, uint mask, uint bits) { asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(x) : "r"(mask), "r"(bits)); return x; }
// What `decode` adds to a pair of values that have this zero point.
INLINE uint offset_for(int zero) { return 0x10001u * to_bfloat16(-128 - zero); }
// Decodes the two values that are in the low bits of the halves of `x`.
INLINE uint decode(uint x, uint offset) {
  return fma_pair(masked(x, 0x000f000f, 0x43004300), 0x3f803f80, offset);
}

// Decodes pair `w` of a column's run of eight weights.
INLINE uint pair(const uint* words, int run, int w, uint offset) {
  return decode(words[w] >> 4 * run, offset);
}

// Computes the transposed product: 16 columns of B are the instruction's first operand, `tall`, and 8 rows of A its second,
// `narrow`. K may be permuted if both are permuted alike, so each lane supplies consecutive elements of K. A lane receives
// two rows of C for each of its two columns.
INLINE void mma(real* first, real* second, const uint* tall, const uint* narrow) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(first[0]), "+f"(first[1]), "+f"(second[0]), "+f"(second[1])
      : "r"(tall[0]), "r"(tall[1]), "r"(tall[2]), "r"(tall[3]), "r"(narrow[0]), "r"(narrow[1]));
}

extern "C" __global__ void __launch_bounds__(256)
gemm(
    const ushort* a, const int64 lda, const int64 stride_a, const unsigned char* b,
    const int64 ldb, const int64 stride_b, const float* b_scale, const int64 b_scale_batch_stride,
    const int64 b_scale_row_stride, const int64 b_scale_column_stride, ushort* c, const int64 ldc,
    const int64 stride_c, const real alpha, const real beta, const int64 m,
    const int64 n, const int64 k, const int tiles_m, const int tiles_n,
    const int early_start, const int prefetch) {
  enum { TILE_M = 8, TILE_N = 16, RESULT_N = 16, THREAD_M = 1, THREAD_N = 2, RESULTS = 2 };
  enum { THREADS = 256, SLICES = 8, SLICE_SIZE = 160, STAGES = 1, LINE = 64, WORDS = 4, GROUPS = 1 };
  extern __shared__ __align__(1024) char shared_memory[];
  real* const partials = (real*)shared_memory;
  const int slice = __shfl_sync(~0u, THREAD / 32, 0), group = THREAD % 32 / 4, in_group = THREAD % 4;
  const int whole_blocks = (uint)k / 128, blocks = ((uint)k + 127) / 128;
  char* const lines = (char*)partials + (slice * STAGES * THREAD_N * 8 + group) * LINE;
  // Consecutive blocks read the same columns of B.
  const uint panel = (uint)BLOCK / tiles_m, matrix = panel / tiles_n;
  const int64 row = (int64)(BLOCK - panel * tiles_m) * TILE_M, column = (int64)(panel - matrix * tiles_n) * RESULT_N;
  const int rows = min(m - row, (int64)TILE_M), columns = min(n - column, (int64)RESULT_N);

  // Rows and columns outside C repeat the last one inside.
  const ushort* a_from[THREAD_M];
  UNROLL for (int y = 0; y < THREAD_M; y++) a_from[y] = a + matrix * stride_a + (row + min(8 * y + group, rows - 1)) * lda;
  int64 own[THREAD_N];
  UNROLL for (int j = 0; j < THREAD_N; j++) own[j] = (column) + min(group + j % RESULTS * 8, columns - 1);
  const float* scales_from[THREAD_N];
  UNROLL for (int j = 0; j < THREAD_N; j++) scales_from[j] = (b_scale) + own[j] * b_scale_column_stride;

  const unsigned char* b_from[THREAD_N];
  UNROLL for (int j = 0; j < THREAD_N; j++) b_from[j] = (b) + own[j] * (ldb >> 1) + 16 * in_group;

  // The preceding kernel may still be writing B, so nothing is loaded yet. A prefetch to L2 is safe.
  UNROLL for (int j = 0; j < THREAD_N; j++) {
    if (j % SLICES == slice && in_group == 0 && prefetch) {
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(b_from[j]), "r"(min(prefetch / 128, blocks) * 16 * WORDS));
    }
  }
  _Pragma("unroll 1") for (int at = 8 * (4 * slice + in_group); at < blocks * GROUPS; at += 32 * SLICES) {
    UNROLL for (int j = 0; j < THREAD_N; j++) asm volatile("prefetch.global.L2 [%0];" :: "l"(scales_from[j] + at));
  }
  asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.
  if (early_start) asm volatile("griddepcontrol.launch_dependents;");

  real acc[THREAD_N][2 * THREAD_M] = {};
  UNROLL for (int stage = 0; stage < STAGES; stage++) {
    if (slice + stage * SLICES < blocks) UNROLL for (int j = 0; j < THREAD_N; j++) {
      UNROLL for (int at = 0; at < 16 * WORDS; at += 64) {
        const uint to = __cvta_generic_to_shared(lines + (stage * THREAD_N + j) * 8 * LINE + at + 16 * in_group);
        asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16;" :: "r"(to), "l"(b_from[j] + (slice + stage * SLICES) * 16 * WORDS + at) : "memory");
      }
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  }
  _Pragma("unroll 1") for (int block = slice, stage = 0; block < blocks; block += SLICES, stage = stage + 1 < STAGES ? stage + 1 : 0) {
    real scales[THREAD_N][GROUPS];
    int zeros[THREAD_N][GROUPS];
    uint runs[THREAD_M][4][4];
    UNROLL for (int i = 0; i < THREAD_N * GROUPS; i++) {
      const int j = i / GROUPS, g = i % GROUPS;
      scales[j][g] = scales_from[j][block * GROUPS + g], zeros[j][g] = 8;
    }
    const int first = block * 128 + 8 * in_group;
    if (block < whole_blocks) {
      UNROLL for (int i = 0; i < 4 * THREAD_M; i++) { const uint4 v = *(GLOBAL const uint4*)(a_from[i / 4] + first + i % 4 * 32); runs[i / 4][i % 4][0] = v.x; runs[i / 4][i % 4][1] = v.y; runs[i / 4][i % 4][2] = v.z; runs[i / 4][i % 4][3] = v.w; }
    } else UNROLL for (int i = 0; i < 32 * THREAD_M; i++) {
      const int y = i / 32, run = i / 8 % 4, e = i % 8, at = first + 32 * run + e;
      const uint bits = at < (int)k ? a_from[y][at] : 0;
      runs[y][run][e / 2] = e % 2 ? runs[y][run][e / 2] | bits << 16 : bits;
    }
    asm volatile("cp.async.wait_group %0;" :: "n"(STAGES - 1) : "memory");
    uint weights[THREAD_N][WORDS];
    UNROLL for (int j = 0; j < THREAD_N; j++) { const uint4 v = *(SHARED const uint4*)(lines + (stage * THREAD_N + j) * 8 * LINE + 16 * in_group); weights[j][0] = v.x; weights[j][1] = v.y; weights[j][2] = v.z; weights[j][3] = v.w; }
    if (block + STAGES * SLICES < blocks) UNROLL for (int j = 0; j < THREAD_N; j++) {
      UNROLL for (int at = 0; at < 16 * WORDS; at += 64) {
        const uint to = __cvta_generic_to_shared(lines + (stage * THREAD_N + j) * 8 * LINE + at + 16 * in_group);
        asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16;" :: "r"(to), "l"(b_from[j] + (block + STAGES * SLICES) * 16 * WORDS + at) : "memory");
      }
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
    UNROLL for (int i = 0; i < GROUPS * THREAD_N; i += 2) {
      const int g = i / THREAD_N, j = i % THREAD_N;
      real sums[2][2 * THREAD_M] = {};
      UNROLL for (int step = 0; step < 8 / GROUPS; step++) {
        const int run = g * 4 / GROUPS + step / 2, w = step % 2 * 2;
        uint tall[4];
        UNROLL for (int e = 0; e < 4; e++) tall[e] = pair(weights[j + e % 2], run, w + e / 2, offset_for(zeros[j + e % 2][g]));
        UNROLL for (int y = 0; y < THREAD_M; y++) mma(sums[0] + 2 * y, sums[1] + 2 * y, tall, runs[y][run] + w);
      }
      UNROLL for (int e = 0; e < 4 * THREAD_M; e++) acc[j + e % 2][e / 2] += sums[e % 2][e / 2] * scales[j + e % 2][g];
    }
  }

  BARRIER();  // `partials` reuses the rings' memory, so every warp must have finished with its ring.
  UNROLL for (int i = 0; i < 2 * THREAD_M * THREAD_N; i++) {
    const int j = i % THREAD_N, y = i / THREAD_N;
    partials[slice * SLICE_SIZE + (y / 2 * 8 + 2 * in_group + y % 2) * (TILE_N + 4) + j / RESULTS * RESULT_N + group + j % RESULTS * 8] = acc[j][y];
  }
  BARRIER();
  for (int i = THREAD; i < rows * RESULT_N; i += THREADS) {
    const int y = i / RESULT_N, x = i % RESULT_N;
    if (x >= columns) continue;
    real total = 0;
    _Pragma("unroll 8") for (int s = 0; s < SLICES; s++) {
      SHARED const real* const part = partials + s * SLICE_SIZE + y * (TILE_N + 4) + x;
      total += *part;
    }
    GLOBAL ushort* const to = c + matrix * stride_c + (row + y) * ldc + column + x;
    *to = to_bfloat16(beta == 0 ? alpha * total : fma(beta, from_bfloat16(*(to)), alpha * total));
  }
}
