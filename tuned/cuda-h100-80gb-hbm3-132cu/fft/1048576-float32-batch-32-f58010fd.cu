// fft 1048576 float32 batch 32
// variant=stockham schedule=8x16x16+16x16 columns=8 rows=1 points=4 lag=8 twiddles=computed spare=64 padding=8
// staged=0
// for NVIDIA H100 80GB HBM3
//
// clear: 1 blocks of 256 threads
//   counters=96
// passes: 4644 blocks of 1024 threads, 131712 bytes of shared memory
//   batch=32
// workspace work: 25165824 bytes
// workspace done: 384 bytes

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

INLINE void dft8(point* v) {
  point a[4][2], b[4];
  UNROLL for (int j = 0; j < 4; j++) {
    UNROLL for (int i = 0; i < 2; i++) a[j][i] = v[(4 * i + 1 * j) % 8];
    dft2(a[j]);
  }
  a[1][1] = cscale(cadd(a[1][1], mul_neg_i(a[1][1])), 0.70710677f);
  a[2][1] = mul_neg_i(a[2][1]);
  a[3][1] = cscale(csub(a[3][1], mul_neg_i(a[3][1])), -0.70710677f);
  UNROLL for (int i = 0; i < 2; i++) {
    UNROLL for (int j = 0; j < 4; j++) b[j] = a[j][i];
    dft4(b);
    UNROLL for (int j = 0; j < 4; j++) v[(1 * i + 2 * j) % 8] = b[j];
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

// Columns of 2048 points as 8x16x16, from x to work.
INLINE void pass0(
    const index_t tile, const index_t fft_count, GLOBAL const real2* source, GLOBAL real2* target,
    SHARED point* smem, const real sign, const real scale) {
  enum { LENGTH = 2048, FFTS = 8, FFT_STRIDE = 2058, THREADS = 1024 };
  const offset_t INNER = 1, SUB_FFTS = 256, N = 524288;
  const offset_t COLUMNS = 256;

  // Radix 8.
  UNROLL for (uint round = 0; round < 2; round++) {
    enum { RADIX = 8, BUTTERFLIES = 256, STRIDE = 257 };
    const uint butterfly = round * THREADS + (uint)THREAD % THREADS;
    const uint fft = butterfly % FFTS, j = butterfly / FFTS;
    const index_t id = tile * FFTS + fft, sub_fft = (id / INNER % SUB_FFTS);
    const offset_t column = sub_fft % COLUMNS;
    SHARED point* const at = smem + fft * FFT_STRIDE + j;
    point v[RADIX];
    {
      GLOBAL const real2* const from = source + (offset_t)(id / (INNER * SUB_FFTS) * (524288 * INNER) + id % INNER);
      const offset_t start = sub_fft + (offset_t)j * 256;
      UNROLL for (int t = 0; t < RADIX; t++) {
        const offset_t delta = (offset_t)t * BUTTERFLIES * 256, n = start + delta;
        real2 z = __ldcs(from + start * INNER + delta * INNER);
        v[t] = z;
      }
    }
    dft8(v);
    {
      point w[RADIX], powers[RADIX];
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) powers[1 << bit] = unit_root(j % 256 << bit, RADIX * 256);
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = t == (t & -t) ? powers[t] : cmul(w[t & (t - 1)], powers[t & -t]);
      UNROLL for (int t = 1; t < RADIX; t++) v[t] = cmul(v[t], w[t]);
    }
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // Radix 16.
  UNROLL for (uint round = 0; round < 1; round++) {
    enum { RADIX = 16, BUTTERFLIES = 128, STRIDE = 16 };
    const uint butterfly = round * THREADS + (uint)THREAD % THREADS;
    const uint fft = butterfly % FFTS, j = butterfly / FFTS;
    const index_t id = tile * FFTS + fft, sub_fft = (id / INNER % SUB_FFTS);
    SHARED point* const at = smem + fft * FFT_STRIDE + j % 16 + j / 16 * 257;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    dft16(v);
    {
      point w[RADIX], powers[RADIX];
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) powers[1 << bit] = unit_root(j % 16 << bit, RADIX * 16);
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = t == (t & -t) ? powers[t] : cmul(w[t & (t - 1)], powers[t & -t]);
      UNROLL for (int t = 1; t < RADIX; t++) v[t] = cmul(v[t], w[t]);
    }
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // Radix 16.
  UNROLL for (uint round = 0; round < 1; round++) {
    enum { RADIX = 16, BUTTERFLIES = 128, STRIDE = 1 };
    const uint butterfly = round * THREADS + (uint)THREAD % THREADS;
    const uint fft = butterfly % FFTS, j = butterfly / FFTS;
    const index_t id = tile * FFTS + fft, sub_fft = (id / INNER % SUB_FFTS);
    const offset_t column = sub_fft % COLUMNS;
    SHARED point* const at = smem + fft * FFT_STRIDE + j % 8 * 257 + j / 8 * 16;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    dft16(v);
    {
      point w[RADIX], powers[RADIX];
      w[0] = unit_root(column * j, LENGTH * COLUMNS);
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) powers[1 << bit] = unit_root(column * (BUTTERFLIES << bit), LENGTH * COLUMNS);
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = cmul(w[t & (t - 1)], powers[t & -t]);
      UNROLL for (int t = 0; t < RADIX; t++) v[t] = cmul(v[t], w[t]);
    }
    GLOBAL real2* const to = target + (offset_t)(id / (INNER * SUB_FFTS) * (524288 * INNER) + id % INNER);
    const offset_t start = sub_fft + (offset_t)j * 256;
    UNROLL for (int t = 0; t < RADIX; t++) {
      const offset_t delta = (offset_t)t * BUTTERFLIES * 256, n = start + delta;
      real2 z = v[t];
      __stcg(to + start * INNER + delta * INNER, z);
    }
  }
}

// Rows of 256 points as 16x16, from work to out.
INLINE void pass1(
    const index_t tile, const index_t fft_count, GLOBAL const real2* source, GLOBAL real2* target,
    SHARED point* smem, const real sign, const real scale) {
  enum { LENGTH = 256, FFTS = 64, FFT_STRIDE = 257, THREADS = 1024 };
  const offset_t INNER = 1, SUB_FFTS = 2048, N = 524288;

  // Radix 16.
  UNROLL for (uint round = 0; round < 1; round++) {
    enum { RADIX = 16, BUTTERFLIES = 16, STRIDE = 16 };
    const uint butterfly = round * THREADS + (uint)THREAD % THREADS;
    const uint fft = butterfly / BUTTERFLIES, j = butterfly % BUTTERFLIES;
    const index_t id = tile * FFTS + fft, sub_fft = (id / INNER % SUB_FFTS);
    SHARED point* const at = smem + fft * FFT_STRIDE + j;
    point v[RADIX];
    {
      GLOBAL const real2* const from = source + (offset_t)(id / (INNER * SUB_FFTS) * (524288 * INNER) + id % INNER);
      const offset_t start = sub_fft * 256 + (offset_t)j * 1;
      UNROLL for (int t = 0; t < RADIX; t++) {
        const offset_t delta = (offset_t)t * BUTTERFLIES * 1, n = start + delta;
        real2 z = __ldcg(from + start * INNER + delta * INNER);
        v[t] = z;
      }
    }
    dft16(v);
    {
      point w[RADIX], powers[RADIX];
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) powers[1 << bit] = unit_root(j % 16 << bit, RADIX * 16);
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = t == (t & -t) ? powers[t] : cmul(w[t & (t - 1)], powers[t & -t]);
      UNROLL for (int t = 1; t < RADIX; t++) v[t] = cmul(v[t], w[t]);
    }
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // Radix 16.
  UNROLL for (uint round = 0; round < 1; round++) {
    enum { RADIX = 16, BUTTERFLIES = 16, STRIDE = 1 };
    const uint butterfly = round * THREADS + (uint)THREAD % THREADS;
    const uint fft = butterfly % FFTS, j = butterfly / FFTS;
    const index_t id = tile * FFTS + fft, sub_fft = (id / INNER % SUB_FFTS);
    SHARED point* const at = smem + fft * FFT_STRIDE + j * 16;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    dft16(v);
    GLOBAL real2* const to = target + (offset_t)(id / (INNER * SUB_FFTS) * (524289 * INNER) + id % INNER);
    const offset_t start = sub_fft + (offset_t)j * 2048;
    UNROLL for (int t = 0; t < RADIX; t++) {
      const offset_t delta = (offset_t)t * BUTTERFLIES * 2048, n = start + delta;
      real2 z = v[t];
      __stcg(to + start * INNER + delta * INNER, z);
    }
  }
}

// The spectrum of 1048576 reals from that of their pairs, in out.
INLINE void pass2(
    const index_t tile, const index_t fft_count, GLOBAL const real2* source, GLOBAL real2* target,
    SHARED point* smem, const real sign, const real scale) {
  enum { FFTS = 4096, THREADS = 1024, IN_FLIGHT = 4 };
  const offset_t INNER = 1, SUB_FFTS = 262145, N = 524288;
  NO_UNROLL for (uint first = THREAD; first < FFTS; first += IN_FLIGHT * THREADS) {
    real2 lows[IN_FLIGHT], highs[IN_FLIGHT];
    UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
      const index_t id = tile * FFTS + first + i * THREADS;
      const offset_t origin = (offset_t)(id / (INNER * SUB_FFTS) * (524289 * INNER) + id % INNER), j = (id / INNER % SUB_FFTS);
      if (first + i * THREADS >= FFTS || id >= fft_count) continue;
      lows[i] = __ldcg(source + origin + j * INNER);
      highs[i] = __ldcg(source + origin + (j ? N - j : 0) * INNER);
    }
    UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
      const index_t id = tile * FFTS + first + i * THREADS;
      const offset_t origin = (offset_t)(id / (INNER * SUB_FFTS) * (524289 * INNER) + id % INNER), j = (id / INNER % SUB_FFTS);
      if (first + i * THREADS >= FFTS || id >= fft_count) continue;
      real2 low = lows[i], high = highs[i];
      low = make_real2(0.5f * low.x, 0.5f * low.y), high = make_real2(0.5f * high.x, 0.5f * high.y);
      const real2 even = make_real2(low.x + high.x, low.y - high.y);
      const real2 odd = cmul_real2(make_real2(low.y + high.y, high.x - low.x), (unit_root(j + 0, 2 * N)));
      low = make_real2(even.x + odd.x, even.y + odd.y), high = make_real2(even.x - odd.x, odd.y - even.y);

      __stcs(target + origin + j * INNER, make_real2(low.x * scale, low.y * (scale * sign)));
      __stcs(target + origin + (N - j) * INNER, make_real2(high.x * scale, high.y * (scale * sign)));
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

extern "C" __global__ void __launch_bounds__(1024, 1)
passes(
    real2* x, real2* out, real2* work, uint* done,
    const int64 batch, const real sign, const real scale) {
  asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.
  enum { PASSES = 3, GROUP_SIZE = 1, LAG = 2, SLOTS = 6, STEP_BLOCKS = 129 };
  extern __shared__ __align__(1024) char shared_memory[];
  point* const smem = (point*)shared_memory;
  const int step = (uint)BLOCK / STEP_BLOCKS, block_in_step = (uint)BLOCK % STEP_BLOCKS;
  if (block_in_step < 32) {
    const int group = step - 0 * LAG, tile = block_in_step - 0;
    const int64 batch_start = (int64)group * GROUP_SIZE;
    if (group < 0 || batch_start >= batch) return;
    const uint fft_count = min(batch - batch_start, (int64)GROUP_SIZE) * 256;
    if (group >= SLOTS) wait_for_tiles(done + (group - SLOTS + 1) * PASSES - 1, 65);
    if (tile * 8 < fft_count) {
      pass0(
          tile, fft_count,
          (real2*)x + batch_start * 524288,
          (real2*)work + group % SLOTS * 524288ll,
          smem, sign, scale);
    }
    signal_tile_done(done + group * PASSES + 0);
  } else if (block_in_step < 64) {
    const int group = step - 1 * LAG, tile = block_in_step - 32;
    const int64 batch_start = (int64)group * GROUP_SIZE;
    if (group < 0 || batch_start >= batch) return;
    const uint fft_count = min(batch - batch_start, (int64)GROUP_SIZE) * 2048;
    wait_for_tiles(done + group * PASSES + 0, 32);
    if (tile * 64 < fft_count) {
      pass1(
          tile, fft_count,
          (real2*)work + group % SLOTS * 524288ll,
          (real2*)out + batch_start * 524289,
          smem, sign, scale);
    }
    signal_tile_done(done + group * PASSES + 1);
  } else {
    const int group = step - 2 * LAG, tile = block_in_step - 64;
    const int64 batch_start = (int64)group * GROUP_SIZE;
    if (group < 0 || batch_start >= batch) return;
    const uint fft_count = min(batch - batch_start, (int64)GROUP_SIZE) * 262145;
    wait_for_tiles(done + group * PASSES + 1, 32);
    if (tile * 4096 < fft_count) {
      pass2(
          tile, fft_count,
          (real2*)out + batch_start * 524289,
          (real2*)out + batch_start * 524289,
          smem, sign, scale);
    }
    signal_tile_done(done + group * PASSES + 2);
  }
}
