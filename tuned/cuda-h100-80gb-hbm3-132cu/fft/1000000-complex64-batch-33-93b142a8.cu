// fft 1000000 complex64 batch 33
// variant=stockham schedule=20x25+20x20x5 columns=8 rows=1 points=32 lag=6 twiddles=products spare=16 padding=8
// staged=0
// for NVIDIA H100 80GB HBM3
//
// clear: 1 blocks of 256 threads
//   counters=66
// passes: 4284 blocks of 416 threads, 129408 bytes of shared memory
//   batch=33
// workspace work: 24000000 bytes
// workspace done: 264 bytes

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

INLINE void dft25(point* v) {
  point a[5][5], b[5];
  UNROLL for (int j = 0; j < 5; j++) {
    UNROLL for (int i = 0; i < 5; i++) a[j][i] = v[(5 * i + 1 * j) % 25];
    dft5(a[j]);
  }
  a[1][1] = cmul(a[1][1], broadcast(make_real2(0.96858317f, -0.24868989f)));
  a[1][2] = cmul(a[1][2], broadcast(make_real2(0.87630665f, -0.48175368f)));
  a[1][3] = cmul(a[1][3], broadcast(make_real2(0.7289686f, -0.6845471f)));
  a[1][4] = cmul(a[1][4], broadcast(make_real2(0.5358268f, -0.8443279f)));
  a[2][1] = cmul(a[2][1], broadcast(make_real2(0.87630665f, -0.48175368f)));
  a[2][2] = cmul(a[2][2], broadcast(make_real2(0.5358268f, -0.8443279f)));
  a[2][3] = cmul(a[2][3], broadcast(make_real2(0.06279052f, -0.9980267f)));
  a[2][4] = cmul(a[2][4], broadcast(make_real2(-0.42577928f, -0.90482706f)));
  a[3][1] = cmul(a[3][1], broadcast(make_real2(0.7289686f, -0.6845471f)));
  a[3][2] = cmul(a[3][2], broadcast(make_real2(0.06279052f, -0.9980267f)));
  a[3][3] = cmul(a[3][3], broadcast(make_real2(-0.637424f, -0.77051324f)));
  a[3][4] = cmul(a[3][4], broadcast(make_real2(-0.9921147f, -0.12533323f)));
  a[4][1] = cmul(a[4][1], broadcast(make_real2(0.5358268f, -0.8443279f)));
  a[4][2] = cmul(a[4][2], broadcast(make_real2(-0.42577928f, -0.90482706f)));
  a[4][3] = cmul(a[4][3], broadcast(make_real2(-0.9921147f, -0.12533323f)));
  a[4][4] = cmul(a[4][4], broadcast(make_real2(-0.637424f, 0.77051324f)));
  UNROLL for (int i = 0; i < 5; i++) {
    UNROLL for (int j = 0; j < 5; j++) b[j] = a[j][i];
    dft5(b);
    UNROLL for (int j = 0; j < 5; j++) v[(1 * i + 5 * j) % 25] = b[j];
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

// Columns of 500 points as 20x25, from x to work.
INLINE void pass0(
    const index_t tile, const index_t fft_count, GLOBAL const real2* source, GLOBAL real2* target,
    GLOBAL const real2* twiddles20x25, GLOBAL const real2* pass_twiddles,
    SHARED point* smem, const real sign, const real scale) {
  enum { LENGTH = 500, FFTS = 32, FFT_STRIDE = 501, THREADS = 416 };
  const offset_t INNER = 1, SUB_FFTS = 2000, N = 1000000;
  const offset_t COLUMNS = 2000;

  // Radix 20.
  UNROLL for (uint round = 0; round < 2; round++) {
    enum { RADIX = 20, BUTTERFLIES = 25, STRIDE = 25 };
    const uint butterfly = round * THREADS + (uint)THREAD;
    if (round == 1 && butterfly >= FFTS * BUTTERFLIES) break;
    const uint fft = butterfly % FFTS, j = butterfly / FFTS;
    const index_t id = min(tile * FFTS + fft, fft_count - 1), sub_fft = (id / INNER % SUB_FFTS);
    const offset_t column = sub_fft % COLUMNS;
    SHARED point* const at = smem + fft * FFT_STRIDE + j;
    point v[RADIX];
    {
      GLOBAL const real2* const from = source + (offset_t)(id / (INNER * SUB_FFTS) * (1000000 * INNER) + id % INNER);
      const offset_t start = sub_fft + (offset_t)j * 2000;
      UNROLL for (int t = 0; t < RADIX; t++) {
        const offset_t delta = (offset_t)t * BUTTERFLIES * 2000, n = start + delta;
        real2 z = __ldcs(from + start * INNER + delta * INNER);
        z.y *= sign;
        v[t] = z;
      }
    }
    dft20(v);
    {
      point w[RADIX], powers[RADIX];
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) powers[1 << bit] = broadcast(TABLE(twiddles20x25 + j % 25, bit * 25));
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = t == (t & -t) ? powers[t] : cmul(w[t & (t - 1)], powers[t & -t]);
      UNROLL for (int t = 1; t < RADIX; t++) v[t] = cmul(v[t], w[t]);
    }
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // Radix 25.
  NO_UNROLL for (uint round = 0; round < 2; round++) {
    enum { RADIX = 25, BUTTERFLIES = 20, STRIDE = 1 };
    const uint butterfly = round * THREADS + (uint)THREAD;
    if (round == 1 && butterfly >= FFTS * BUTTERFLIES) break;
    const uint fft = butterfly % FFTS, j = butterfly / FFTS;
    if (tile * FFTS + fft >= fft_count) continue;
    const index_t id = tile * FFTS + fft, sub_fft = (id / INNER % SUB_FFTS);
    const offset_t column = sub_fft % COLUMNS;
    SHARED point* const at = smem + fft * FFT_STRIDE + j * 25;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    dft25(v);
    {
      point w[RADIX], powers[RADIX];
      w[0] = BY_COLUMN(pass_twiddles, j);
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) powers[1 << bit] = BY_COLUMN(pass_twiddles, BUTTERFLIES + bit);
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = cmul(w[t & (t - 1)], powers[t & -t]);
      UNROLL for (int t = 0; t < RADIX; t++) v[t] = cmul(v[t], w[t]);
    }
    GLOBAL real2* const to = target + (offset_t)(id / (INNER * SUB_FFTS) * (1000000 * INNER) + id % INNER);
    const offset_t start = sub_fft + (offset_t)j * 2000;
    UNROLL for (int t = 0; t < RADIX; t++) {
      const offset_t delta = (offset_t)t * BUTTERFLIES * 2000, n = start + delta;
      real2 z = v[t];
      __stcg(to + start * INNER + delta * INNER, z);
    }
  }
}

// Rows of 2000 points as 20x20x5, from work to out.
INLINE void pass1(
    const index_t tile, const index_t fft_count, GLOBAL const real2* source, GLOBAL real2* target,
    GLOBAL const real2* twiddles20x100, GLOBAL const real2* twiddles20x5,
    SHARED point* smem, const real sign, const real scale) {
  enum { LENGTH = 2000, FFTS = 8, FFT_STRIDE = 2022, THREADS = 416 };
  const offset_t INNER = 1, SUB_FFTS = 500, N = 1000000;

  // Radix 20.
  UNROLL for (uint round = 0; round < 2; round++) {
    enum { RADIX = 20, BUTTERFLIES = 100, STRIDE = 101 };
    const uint butterfly = round * THREADS + (uint)THREAD;
    if (round == 1 && butterfly >= FFTS * BUTTERFLIES) break;
    const uint fft = butterfly / BUTTERFLIES, j = butterfly % BUTTERFLIES;
    const index_t id = min(tile * FFTS + fft, fft_count - 1), sub_fft = (id / INNER % SUB_FFTS);
    SHARED point* const at = smem + fft * FFT_STRIDE + j;
    point v[RADIX];
    {
      GLOBAL const real2* const from = source + (offset_t)(id / (INNER * SUB_FFTS) * (1000000 * INNER) + id % INNER);
      const offset_t start = sub_fft * 2000 + (offset_t)j * 1;
      UNROLL for (int t = 0; t < RADIX; t++) {
        const offset_t delta = (offset_t)t * BUTTERFLIES * 1, n = start + delta;
        real2 z = __ldcg(from + start * INNER + delta * INNER);
        v[t] = z;
      }
    }
    dft20(v);
    {
      point w[RADIX], powers[RADIX];
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) powers[1 << bit] = broadcast(TABLE(twiddles20x100 + j % 100, bit * 100));
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = t == (t & -t) ? powers[t] : cmul(w[t & (t - 1)], powers[t & -t]);
      UNROLL for (int t = 1; t < RADIX; t++) v[t] = cmul(v[t], w[t]);
    }
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // Radix 20.
  NO_UNROLL for (uint round = 0; round < 2; round++) {
    enum { RADIX = 20, BUTTERFLIES = 100, STRIDE = 5 };
    const uint butterfly = round * THREADS + (uint)THREAD;
    if (round == 1 && butterfly >= FFTS * BUTTERFLIES) break;
    const uint fft = butterfly / BUTTERFLIES, j = butterfly % BUTTERFLIES;
    SHARED point* const at = smem + fft * FFT_STRIDE + j % 5 + j / 5 * 101;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    dft20(v);
    {
      point w[RADIX], powers[RADIX];
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) powers[1 << bit] = broadcast(TABLE(twiddles20x5 + j % 5, bit * 5));
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = t == (t & -t) ? powers[t] : cmul(w[t & (t - 1)], powers[t & -t]);
      UNROLL for (int t = 1; t < RADIX; t++) v[t] = cmul(v[t], w[t]);
    }
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // Radix 5.
  NO_UNROLL for (uint round = 0; round < 8; round++) {
    enum { RADIX = 5, BUTTERFLIES = 400, STRIDE = 1 };
    const uint butterfly = round * THREADS + (uint)THREAD;
    if (round == 7 && butterfly >= FFTS * BUTTERFLIES) break;
    const uint fft = butterfly % FFTS, j = butterfly / FFTS;
    if (tile * FFTS + fft >= fft_count) continue;
    const index_t id = tile * FFTS + fft, sub_fft = (id / INNER % SUB_FFTS);
    SHARED point* const at = smem + fft * FFT_STRIDE + j % 20 * 101 + j / 20 * 5;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    dft5(v);
    GLOBAL real2* const to = target + (offset_t)(id / (INNER * SUB_FFTS) * (1000000 * INNER) + id % INNER);
    const offset_t start = sub_fft + (offset_t)j * 500;
    UNROLL for (int t = 0; t < RADIX; t++) {
      const offset_t delta = (offset_t)t * BUTTERFLIES * 500, n = start + delta;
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

extern "C" __global__ void __launch_bounds__(416, 1)
passes(
    real2* x, real2* out, real2* work, uint* done,
    const real2* twiddles20x25_0, const real2* pass_twiddles_0, const real2* twiddles20x100_1, const real2* twiddles20x5_1,
    const int64 batch, const real sign, const real scale) {
  asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.
  enum { PASSES = 2, GROUP_SIZE = 1, LAG = 1, SLOTS = 3, STEP_BLOCKS = 126 };
  extern __shared__ __align__(1024) char shared_memory[];
  point* const smem = (point*)shared_memory;
  const int step = (uint)BLOCK / STEP_BLOCKS, block_in_step = (uint)BLOCK % STEP_BLOCKS;
  if (block_in_step < 63) {
    const int group = step - 0 * LAG, tile = block_in_step - 0;
    const int64 batch_start = (int64)group * GROUP_SIZE;
    if (group < 0 || batch_start >= batch) return;
    const uint fft_count = min(batch - batch_start, (int64)GROUP_SIZE) * 2000;
    if (group >= SLOTS) wait_for_tiles(done + (group - SLOTS + 1) * PASSES - 1, 63);
    if (tile * 32 < fft_count) {
      pass0(
          tile, fft_count,
          (real2*)x + batch_start * 1000000,
          (real2*)work + group % SLOTS * 1000000ll,
          twiddles20x25_0, pass_twiddles_0, smem, sign, scale);
    }
    signal_tile_done(done + group * PASSES + 0);
  } else {
    const int group = step - 1 * LAG, tile = block_in_step - 63;
    const int64 batch_start = (int64)group * GROUP_SIZE;
    if (group < 0 || batch_start >= batch) return;
    const uint fft_count = min(batch - batch_start, (int64)GROUP_SIZE) * 500;
    wait_for_tiles(done + group * PASSES + 0, 63);
    if (tile * 8 < fft_count) {
      pass1(
          tile, fft_count,
          (real2*)work + group % SLOTS * 1000000ll,
          (real2*)out + batch_start * 1000000,
          twiddles20x100_1, twiddles20x5_1, smem, sign, scale);
    }
    signal_tile_done(done + group * PASSES + 1);
  }
}
