// fft 48000 complex64 batch 699
// variant=stockham schedule=10x20+15x16 columns=32 rows=1 points=24 lag=8 twiddles=table spare=64 padding=8 staged=0
// for NVIDIA H100 80GB HBM3
//
// clear: 1 blocks of 256 threads
//   counters=700
// passes: 10108 blocks of 320 threads, 61696 bytes of shared memory
//   batch=699
// workspace work: 16896000 bytes
// workspace done: 2800 bytes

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

typedef int offset_t;  // of an element
typedef uint index_t;  // of a sub-FFT or a tile
#define TABLE(table, index) __ldg((table) + (index))
#define WRITE(address, value) __stwb(address, value)
#define NO_UNROLL _Pragma("unroll 1")
INLINE real2 make_real2(real x, real y) { real2 z; z.x = x; z.y = y; return z; }
INLINE real2 cmul_real2(real2 a, real2 b) { return make_real2(fma(a.x, b.x, -a.y * b.y), fma(a.x, b.y, a.y * b.x)); }
typedef real2 point;
#define make_point make_real2
#define cmul cmul_real2
#define broadcast(z) (z)
#define BY_COLUMN(table, row) TABLE(table + column, (offset_t)(row) * COLUMNS)
#define BY_SUB_FFT(table, index) TABLE(table + (offset_t)sub_fft * LENGTH, index)
INLINE point cadd(point a, point b) { return make_point(a.x + b.x, a.y + b.y); }
INLINE point csub(point a, point b) { return make_point(a.x - b.x, a.y - b.y); }
INLINE point conjugate(point a) { return make_point(a.x, -a.y); }
INLINE point mul_neg_i(point a) { return make_point(a.y, -a.x); }
INLINE point cscale(point a, real c) { return make_point(a.x * c, a.y * c); }
INLINE point cfma(point sum, point a, real c) { return make_point(fma(a.x, (real)c, sum.x), fma(a.y, (real)c, sum.y)); }

// exp(-2 pi i exponent / order)
INLINE real2 unit_root(offset_t exponent, offset_t order) {
  const real half_turns = (real)(2 * exponent > order ? order - exponent : -exponent) * ((real)2 / order);
  real2 z;
  sincospif(half_turns, &z.y, &z.x);
  return z;
}

INLINE void dft2(point* v) {
  const point sum = cadd(v[0], v[1]);
  v[1] = csub(v[0], v[1]);
  v[0] = sum;
}

INLINE void dft3(point* v) {
  const real cosines[3] = { 1.0f, -0.5f, -0.5f };
  const real sines[3] = { 0.0f, -0.8660254f, 0.8660254f };
  const point x0 = v[0];
  point sums[2], differences[2];
  UNROLL for (int j = 1; j <= 1; j++) {
    sums[j] = cadd(v[j], v[3 - j]);
    differences[j] = csub(v[j], v[3 - j]);
    v[0] = cadd(v[0], sums[j]);
  }
  UNROLL for (int k = 1; k <= 1; k++) {
    point even = cfma(x0, sums[1], cosines[k]), odd = cscale(differences[1], sines[k]);
    UNROLL for (int j = 2; j <= 1; j++) {
      even = cfma(even, sums[j], cosines[j * k % 3]);
      odd = cfma(odd, differences[j], sines[j * k % 3]);
    }
    v[k] = csub(even, mul_neg_i(odd));
    v[3 - k] = cadd(even, mul_neg_i(odd));
  }
}

INLINE void dft4(point* v) {
  point a[2][2], b[2];
  UNROLL for (int j = 0; j < 2; j++) {
    UNROLL for (int i = 0; i < 2; i++) a[j][i] = v[(2 * i + 1 * j) % 4];
    dft2(a[j]);
  }
  a[1][1] = mul_neg_i(a[1][1]);
  UNROLL for (int i = 0; i < 2; i++) {
    UNROLL for (int j = 0; j < 2; j++) b[j] = a[j][i];
    dft2(b);
    UNROLL for (int j = 0; j < 2; j++) v[(1 * i + 2 * j) % 4] = b[j];
  }
}

INLINE void dft5(point* v) {
  const real cosines[5] = { 1.0f, 0.309017f, -0.809017f, -0.809017f, 0.309017f };
  const real sines[5] = { 0.0f, -0.95105654f, -0.58778524f, 0.58778524f, 0.95105654f };
  const point x0 = v[0];
  point sums[3], differences[3];
  UNROLL for (int j = 1; j <= 2; j++) {
    sums[j] = cadd(v[j], v[5 - j]);
    differences[j] = csub(v[j], v[5 - j]);
    v[0] = cadd(v[0], sums[j]);
  }
  UNROLL for (int k = 1; k <= 2; k++) {
    point even = cfma(x0, sums[1], cosines[k]), odd = cscale(differences[1], sines[k]);
    UNROLL for (int j = 2; j <= 2; j++) {
      even = cfma(even, sums[j], cosines[j * k % 5]);
      odd = cfma(odd, differences[j], sines[j * k % 5]);
    }
    v[k] = csub(even, mul_neg_i(odd));
    v[5 - k] = cadd(even, mul_neg_i(odd));
  }
}

INLINE void dft10(point* v) {
  point a[5][2], b[5];
  UNROLL for (int j = 0; j < 5; j++) {
    UNROLL for (int i = 0; i < 2; i++) a[j][i] = v[(5 * i + 2 * j) % 10];
    dft2(a[j]);
  }
  UNROLL for (int i = 0; i < 2; i++) {
    UNROLL for (int j = 0; j < 5; j++) b[j] = a[j][i];
    dft5(b);
    UNROLL for (int j = 0; j < 5; j++) v[(5 * i + 6 * j) % 10] = b[j];
  }
}

INLINE void dft15(point* v) {
  point a[5][3], b[5];
  UNROLL for (int j = 0; j < 5; j++) {
    UNROLL for (int i = 0; i < 3; i++) a[j][i] = v[(5 * i + 3 * j) % 15];
    dft3(a[j]);
  }
  UNROLL for (int i = 0; i < 3; i++) {
    UNROLL for (int j = 0; j < 5; j++) b[j] = a[j][i];
    dft5(b);
    UNROLL for (int j = 0; j < 5; j++) v[(10 * i + 6 * j) % 15] = b[j];
  }
}

INLINE void dft16(point* v) {
  point a[4][4], b[4];
  UNROLL for (int j = 0; j < 4; j++) {
    UNROLL for (int i = 0; i < 4; i++) a[j][i] = v[(4 * i + 1 * j) % 16];
    dft4(a[j]);
  }
  a[1][1] = cmul(a[1][1], broadcast(make_real2(0.9238795f, -0.38268343f)));
  a[1][2] = cscale(cadd(a[1][2], mul_neg_i(a[1][2])), 0.70710677f);
  a[1][3] = cmul(a[1][3], broadcast(make_real2(0.38268343f, -0.9238795f)));
  a[2][1] = cscale(cadd(a[2][1], mul_neg_i(a[2][1])), 0.70710677f);
  a[2][2] = mul_neg_i(a[2][2]);
  a[2][3] = cscale(csub(a[2][3], mul_neg_i(a[2][3])), -0.70710677f);
  a[3][1] = cmul(a[3][1], broadcast(make_real2(0.38268343f, -0.9238795f)));
  a[3][2] = cscale(csub(a[3][2], mul_neg_i(a[3][2])), -0.70710677f);
  a[3][3] = cmul(a[3][3], broadcast(make_real2(-0.9238795f, 0.38268343f)));
  UNROLL for (int i = 0; i < 4; i++) {
    UNROLL for (int j = 0; j < 4; j++) b[j] = a[j][i];
    dft4(b);
    UNROLL for (int j = 0; j < 4; j++) v[(1 * i + 4 * j) % 16] = b[j];
  }
}

INLINE void dft20(point* v) {
  point a[5][4], b[5];
  UNROLL for (int j = 0; j < 5; j++) {
    UNROLL for (int i = 0; i < 4; i++) a[j][i] = v[(5 * i + 4 * j) % 20];
    dft4(a[j]);
  }
  UNROLL for (int i = 0; i < 4; i++) {
    UNROLL for (int j = 0; j < 5; j++) b[j] = a[j][i];
    dft5(b);
    UNROLL for (int j = 0; j < 5; j++) v[(5 * i + 16 * j) % 20] = b[j];
  }
}

// Zeroes the counters in which the fused kernel counts each pass's finished tiles.
extern "C" __global__ void __launch_bounds__(256)
clear(
    uint* done, const int counters) {
  asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.
  for (int i = THREAD; i < counters; i += 256) done[i] = 0;
}

// All passes in one kernel, so that what one pass writes is still in the L2 cache when the next reads it.
//
// The batch is split into groups, and the grid into steps. A step holds the tiles of each pass p for group
// `step - p * LAG`. A block spins until the previous pass has finished its group. That cannot deadlock, because NVIDIA's
// GPUs start blocks in order. CUDA does not promise this, but CUB's scans rely on it too.
// Each workspace is a ring buffer of SLOTS groups; the first pass waits until the last has released the slot.
// The input and output are streamed (evict-first), and the data that blocks exchange bypasses L1.

// Columns of 200 points as 10x20, from x to work.
INLINE void pass0(
    const index_t tile, const index_t fft_count, GLOBAL const real2* source, GLOBAL real2* target,
    GLOBAL const real2* twiddles10x20, GLOBAL const real2* pass_twiddles,
    SHARED point* smem, const real sign, const real scale) {
  enum { LENGTH = 200, FFTS = 32, FFT_STRIDE = 201, THREADS = 320 };
  const offset_t INNER = 1, SUB_FFTS = 240, N = 48000;
  const offset_t COLUMNS = 240;

  // Radix 10.
  UNROLL for (uint round = 0; round < 2; round++) {
    enum { RADIX = 10, BUTTERFLIES = 20, STRIDE = 20 };
    const uint butterfly = round * THREADS + (uint)THREAD;
    const uint fft = butterfly % FFTS, j = butterfly / FFTS;
    const index_t id = min(tile * FFTS + fft, fft_count - 1), sub_fft = (id / INNER % SUB_FFTS);
    const offset_t column = sub_fft % COLUMNS;
    SHARED point* const at = smem + fft * FFT_STRIDE + j;
    point v[RADIX];
    {
      GLOBAL const real2* const from = source + (offset_t)(id / (INNER * SUB_FFTS) * (48000 * INNER) + id % INNER);
      const offset_t start = sub_fft + (offset_t)j * 240;
      UNROLL for (int t = 0; t < RADIX; t++) {
        const offset_t delta = (offset_t)t * BUTTERFLIES * 240, n = start + delta;
        real2 z = __ldcs(from + start * INNER + delta * INNER);
        z.y *= sign;
        v[t] = z;
      }
    }
    dft10(v);
    UNROLL for (int t = 1; t < RADIX; t++) v[t] = cmul(v[t], (broadcast(TABLE(twiddles10x20 + j % 20, (t - 1) * 20))));
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // Radix 20.
  UNROLL for (uint round = 0; round < 1; round++) {
    enum { RADIX = 20, BUTTERFLIES = 10, STRIDE = 1 };
    const uint butterfly = round * THREADS + (uint)THREAD;
    const uint fft = butterfly % FFTS, j = butterfly / FFTS;
    if (tile * FFTS + fft >= fft_count) continue;
    const index_t id = tile * FFTS + fft, sub_fft = (id / INNER % SUB_FFTS);
    const offset_t column = sub_fft % COLUMNS;
    SHARED point* const at = smem + fft * FFT_STRIDE + j * 20;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    dft20(v);
    {
      point w[RADIX], powers[RADIX];
      w[0] = BY_COLUMN(pass_twiddles, j);
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) powers[1 << bit] = BY_COLUMN(pass_twiddles, BUTTERFLIES + bit);
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = cmul(w[t & (t - 1)], powers[t & -t]);
      UNROLL for (int t = 0; t < RADIX; t++) v[t] = cmul(v[t], w[t]);
    }
    GLOBAL real2* const to = target + (offset_t)(id / (INNER * SUB_FFTS) * (48000 * INNER) + id % INNER);
    const offset_t start = sub_fft + (offset_t)j * 240;
    UNROLL for (int t = 0; t < RADIX; t++) {
      const offset_t delta = (offset_t)t * BUTTERFLIES * 240, n = start + delta;
      real2 z = v[t];
      __stcg(to + start * INNER + delta * INNER, z);
    }
  }
}

// Rows of 240 points as 15x16, from work to out.
INLINE void pass1(
    const index_t tile, const index_t fft_count, GLOBAL const real2* source, GLOBAL real2* target,
    GLOBAL const real2* twiddles15x16,
    SHARED point* smem, const real sign, const real scale) {
  enum { LENGTH = 240, FFTS = 32, FFT_STRIDE = 241, THREADS = 320 };
  const offset_t INNER = 1, SUB_FFTS = 200, N = 48000;

  // Radix 15.
  UNROLL for (uint round = 0; round < 2; round++) {
    enum { RADIX = 15, BUTTERFLIES = 16, STRIDE = 16 };
    const uint butterfly = round * THREADS + (uint)THREAD;
    if (round == 1 && butterfly >= FFTS * BUTTERFLIES) break;
    const uint fft = butterfly / BUTTERFLIES, j = butterfly % BUTTERFLIES;
    const index_t id = min(tile * FFTS + fft, fft_count - 1), sub_fft = (id / INNER % SUB_FFTS);
    SHARED point* const at = smem + fft * FFT_STRIDE + j;
    point v[RADIX];
    {
      GLOBAL const real2* const from = source + (offset_t)(id / (INNER * SUB_FFTS) * (48000 * INNER) + id % INNER);
      const offset_t start = sub_fft * 240 + (offset_t)j * 1;
      UNROLL for (int t = 0; t < RADIX; t++) {
        const offset_t delta = (offset_t)t * BUTTERFLIES * 1, n = start + delta;
        real2 z = __ldcg(from + start * INNER + delta * INNER);
        v[t] = z;
      }
    }
    dft15(v);
    UNROLL for (int t = 1; t < RADIX; t++) v[t] = cmul(v[t], (broadcast(TABLE(twiddles15x16 + j % 16, (t - 1) * 16))));
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // Radix 16.
  UNROLL for (uint round = 0; round < 2; round++) {
    enum { RADIX = 16, BUTTERFLIES = 15, STRIDE = 1 };
    const uint butterfly = round * THREADS + (uint)THREAD;
    if (round == 1 && butterfly >= FFTS * BUTTERFLIES) break;
    const uint fft = butterfly % FFTS, j = butterfly / FFTS;
    if (tile * FFTS + fft >= fft_count) continue;
    const index_t id = tile * FFTS + fft, sub_fft = (id / INNER % SUB_FFTS);
    SHARED point* const at = smem + fft * FFT_STRIDE + j * 16;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    dft16(v);
    GLOBAL real2* const to = target + (offset_t)(id / (INNER * SUB_FFTS) * (48000 * INNER) + id % INNER);
    const offset_t start = sub_fft + (offset_t)j * 200;
    UNROLL for (int t = 0; t < RADIX; t++) {
      const offset_t delta = (offset_t)t * BUTTERFLIES * 200, n = start + delta;
      real2 z = v[t];
      __stcs(to + start * INNER + delta * INNER, make_real2(z.x * scale, z.y * (scale * sign)));
    }
  }
}

INLINE void wait_for_tiles(const uint* done, uint wanted) {
  for (uint seen = 0; THREAD == 0 && seen < wanted;) {
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(done) : "memory");
  }
  BARRIER();
}

INLINE void signal_tile_done(uint* done) {
  BARRIER();
  if (THREAD == 0) asm volatile("red.release.gpu.global.add.u32 [%0], 1;" :: "l"(done) : "memory");
}

extern "C" __global__ void __launch_bounds__(320, 1)
passes(
    real2* x, real2* out, real2* work, uint* done,
    const real2* twiddles10x20_0, const real2* pass_twiddles_0, const real2* twiddles15x16_1, const int64 batch,
    const real sign, const real scale) {
  asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.
  enum { PASSES = 2, GROUP_SIZE = 2, LAG = 11, SLOTS = 22, STEP_BLOCKS = 28 };
  extern __shared__ __align__(1024) char shared_memory[];
  point* const smem = (point*)shared_memory;
  const int step = (uint)BLOCK / STEP_BLOCKS, block_in_step = (uint)BLOCK % STEP_BLOCKS;
  if (block_in_step < 15) {
    const int group = step - 0 * LAG, tile = block_in_step - 0;
    const int64 batch_start = (int64)group * GROUP_SIZE;
    if (group < 0 || batch_start >= batch) return;
    const uint fft_count = min(batch - batch_start, (int64)GROUP_SIZE) * 240;
    if (group >= SLOTS) wait_for_tiles(done + (group - SLOTS + 1) * PASSES - 1, 13);
    if (tile * 32 < fft_count) {
      pass0(
          tile, fft_count,
          (real2*)x + batch_start * 48000,
          (real2*)work + group % SLOTS * 96000ll,
          twiddles10x20_0, pass_twiddles_0, smem, sign, scale);
    }
    signal_tile_done(done + group * PASSES + 0);
  } else {
    const int group = step - 1 * LAG, tile = block_in_step - 15;
    const int64 batch_start = (int64)group * GROUP_SIZE;
    if (group < 0 || batch_start >= batch) return;
    const uint fft_count = min(batch - batch_start, (int64)GROUP_SIZE) * 200;
    wait_for_tiles(done + group * PASSES + 0, 15);
    if (tile * 32 < fft_count) {
      pass1(
          tile, fft_count,
          (real2*)work + group % SLOTS * 96000ll,
          (real2*)out + batch_start * 48000,
          twiddles15x16_1, smem, sign, scale);
    }
    signal_tile_done(done + group * PASSES + 1);
  }
}
