// gemm 1x2304x768 bfloat16 row,col weights
// variant=few_rows tile_m=8 tile_n=16 thread_n=2 threads=256 vectors=2 early_start=1 prefetch=1024
// for NVIDIA H100 80GB HBM3
//
// gemm: 144 blocks of 256 threads, 4384 bytes of shared memory
//   lda=768 stride_a=768 ldb=768 stride_b=1769472 ldc=2304 stride_c=2304 m=1 n=2304 k=768 tiles_m=1 tiles_n=144 early_start=1 prefetch=1024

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

// A block computes TILE_M rows of C from TILE_N columns of B, and its threads divide those columns and K among them. In
// an iteration, each loads VECTORS 16-byte vectors of K for each of its rows and columns straight to registers, and then
// multiplies them. The mainloop has no barrier, so other warps hide the loads' latency. The SLICES partial sums of each
// element are then reduced through shared memory, in a fixed order.

// A word holds two elements. `set` ORs an element in, so its place must still be zero.
INLINE real get(const uint* words, int i) { return from_bfloat16((ushort)(words[i / 2] >> i % 2 * 16)); }
INLINE void set(uint* words, int i, ushort x) { words[i / 2] |= (uint)x << i % 2 * 16; }

// Pair `w` along K of a thread's column `j`.
INLINE uint pair(const uint* words, int j, int w) {
  return words[j * 4 + w];
}

// Computes the transposed product: 16 columns of B are the instruction's first operand, `tall`, and 8 rows of A its second,
// `narrow`. K may be permuted if both are permuted alike, so each lane supplies consecutive elements of K. A lane receives
// two rows of C for each of its two columns.
INLINE void mma(real* upper, real* lower, const uint* tall, const uint* narrow) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(upper[0]), "+f"(lower[0]), "+f"(upper[1]), "+f"(lower[1])
      : "r"(tall[0]), "r"(tall[1]), "r"(tall[2]), "r"(tall[3]), "r"(narrow[0]), "r"(narrow[1]));
}

extern "C" __global__ void __launch_bounds__(256)
gemm(
    const ushort* a, const int64 lda, const int64 stride_a, const ushort* b,
    const int64 ldb, const int64 stride_b, ushort* c, const int64 ldc,
    const int64 stride_c, const real alpha, const real beta, const int64 m,
    const int64 n, const int64 k, const int tiles_m, const int tiles_n,
    const int early_start, const int prefetch) {
  enum { TILE_M = 8, TILE_N = 16, TILE_K = 512, RESULT_N = 16, THREAD_M = 1, THREAD_N = 2 };
  enum { THREADS = 256, THREADS_N = 8, THREADS_K = 32, SLICES = 8, SLICE_SIZE = 137 };
  enum { VECTORS = 2, VECTOR = 8, WORDS = 4, B_POINTERS = 2 };
  enum { VECTOR_STRIDE = 32, ACC_ROWS = 2 };
  extern __shared__ __align__(1024) char shared_memory[];
  real* const partials = (real*)shared_memory;

  const int warp = THREAD / 32, group = THREAD % 32 / 4, in_group = THREAD % 4;
  const int slice = warp / (THREADS_N / 8), thread_k = 4 * slice + in_group, thread_n = warp % (THREADS_N / 8) * 8 + group;
  const int first_k = (4 * slice * VECTORS + in_group) * VECTOR;

  // Consecutive blocks read the same columns of B.
  const uint panel = (uint)BLOCK / tiles_m, matrix = panel / tiles_n;
  const int64 row = (int64)(BLOCK - panel * tiles_m) * TILE_M, column = (int64)(panel - matrix * tiles_n) * RESULT_N;
  const int rows = min(m - row, (int64)TILE_M), columns = min(n - column, (int64)RESULT_N);
  const int b_first = thread_n * THREAD_N % RESULT_N;
  GLOBAL const ushort* const a_tile = a + matrix * stride_a + row * lda;
  GLOBAL const ushort* const b_tile = matrix * stride_b + (b + column * ldb);
  const int whole_k = (int)(k) & -VECTOR;
  GLOBAL const ushort *a_from[THREAD_M], *b_from[B_POINTERS];
  UNROLL for (int j = 0; j < THREAD_M; j++) a_from[j] = a_tile + min(8 * j + group, rows - 1) * lda + first_k;
  UNROLL for (int j = 0; j < B_POINTERS; j++) b_from[j] = b_tile + min(b_first + j, columns - 1) * ldb + first_k;

  // The preceding kernel may still be writing B, so nothing is loaded yet. A prefetch to L2 is safe.
  const int ahead = min(prefetch, whole_k);
  for (int j = thread_k; j < THREAD_N && ahead; j += THREADS_K) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(b_tile + min(b_first + j, columns - 1) * ldb + 0), "r"(ahead * 2));
  }
  asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.
  if (early_start) asm volatile("griddepcontrol.launch_dependents;");

  real acc[ACC_ROWS][THREAD_N];
  UNROLL for (int i = 0; i < ACC_ROWS * THREAD_N; i++) acc[i / THREAD_N][i % THREAD_N] = 0;
  uint a_words[VECTORS][THREAD_M * WORDS], b_words[VECTORS][THREAD_N * WORDS];
  int left = whole_k;
  UNROLL for (int i = 0; i < VECTORS; i++) {
    UNROLL for (int w = 0; w < THREAD_M * WORDS; w++) a_words[i][w] = 0;
    UNROLL for (int w = 0; w < THREAD_N * WORDS; w++) b_words[i][w] = 0;
    if (first_k + i * VECTOR_STRIDE < left) {
      UNROLL for (int j = 0; j < THREAD_N; j++) {
        asm volatile("ld.global.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
            : "=r"(b_words[i][j * WORDS + 0]), "=r"(b_words[i][j * WORDS + 1]), "=r"(b_words[i][j * WORDS + 2]), "=r"(b_words[i][j * WORDS + 3]) : "l"(b_from[j] + i * VECTOR_STRIDE));
      }
      UNROLL for (int j = 0; j < THREAD_M; j++) {
        { const uint4 v = *(GLOBAL const uint4*)(a_from[j] + i * VECTOR_STRIDE); a_words[i][j * WORDS] = v.x; a_words[i][j * WORDS + 1] = v.y; a_words[i][j * WORDS + 2] = v.z; a_words[i][j * WORDS + 3] = v.w; }
      }
    }
  }
  _Pragma("unroll 1") while (left > 0) {
    UNROLL for (int i = 0; i < VECTORS; i++) {
      UNROLL for (int j = 0; j < THREAD_N; j += 2) {
        UNROLL for (int w = 0; w < WORDS; w += 2) {
          const uint tall[] = { pair(b_words[i], j, w), pair(b_words[i], j + 1, w), pair(b_words[i], j, w + 1), pair(b_words[i], j + 1, w + 1) };
          UNROLL for (int y = 0; y < THREAD_M; y++) mma(acc[2 * y] + j, acc[2 * y + 1] + j, tall, a_words[i] + y * WORDS + w);
        }
      }
    }
    left -= TILE_K;
    UNROLL for (int j = 0; j < THREAD_M; j++) a_from[j] += TILE_K;
    UNROLL for (int j = 0; j < B_POINTERS; j++) b_from[j] += TILE_K;
    UNROLL for (int i = 0; i < VECTORS; i++) {
      UNROLL for (int w = 0; w < THREAD_M * WORDS; w++) a_words[i][w] = 0;
      UNROLL for (int w = 0; w < THREAD_N * WORDS; w++) b_words[i][w] = 0;
      if (first_k + i * VECTOR_STRIDE < left) {
        UNROLL for (int j = 0; j < THREAD_N; j++) {
          asm volatile("ld.global.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
              : "=r"(b_words[i][j * WORDS + 0]), "=r"(b_words[i][j * WORDS + 1]), "=r"(b_words[i][j * WORDS + 2]), "=r"(b_words[i][j * WORDS + 3]) : "l"(b_from[j] + i * VECTOR_STRIDE));
        }
        UNROLL for (int j = 0; j < THREAD_M; j++) {
          { const uint4 v = *(GLOBAL const uint4*)(a_from[j] + i * VECTOR_STRIDE); a_words[i][j * WORDS] = v.x; a_words[i][j * WORDS + 1] = v.y; a_words[i][j * WORDS + 2] = v.z; a_words[i][j * WORDS + 3] = v.w; }
        }
      }
    }
  }

  // The remainder of K is at most one vector.
  _Pragma("unroll 1") for (int at = whole_k + slice; at < k; at += SLICES) {
    real from_a[ACC_ROWS], from_b[THREAD_N];
    UNROLL for (int y = 0; y < ACC_ROWS; y++) from_a[y] = from_bfloat16(*(a_tile + min(y / 2 * 8 + 2 * in_group + y % 2, rows - 1) * lda + at));
    UNROLL for (int j = 0; j < THREAD_N; j++) from_b[j] = from_bfloat16(*(b_tile + min(b_first + j, columns - 1) * ldb + at));
    UNROLL for (int y = 0; y < ACC_ROWS; y++) {
      UNROLL for (int j = 0; j < THREAD_N; j++) acc[y][j] = fma(from_a[y], from_b[j], acc[y][j]);
    }
  }

  UNROLL for (int y = 0; y < ACC_ROWS; y++) {
    UNROLL for (int j = 0; j < THREAD_N; j++) partials[slice * SLICE_SIZE + (y / 2 * 8 + 2 * in_group + y % 2) * (TILE_N + 1) + thread_n * THREAD_N + j] = acc[y][j];
  }
  BARRIER();
  for (int i = THREAD; i < rows * RESULT_N; i += THREADS) {
    const int y = i / RESULT_N, x = i % RESULT_N;
    if (x >= columns) continue;
    real total = 0;
    _Pragma("unroll 8") for (int s = 0; s < SLICES; s++) {
      SHARED const real* const part = partials + s * SLICE_SIZE + y * (TILE_N + 1) + x;
      total += *part;
    }
    GLOBAL ushort* const to = c + matrix * stride_c + (row + y) * ldc + column + x;
    *to = to_bfloat16(beta == 0 ? alpha * total : fma(beta, from_bfloat16(*(to)), alpha * total));
  }
}
