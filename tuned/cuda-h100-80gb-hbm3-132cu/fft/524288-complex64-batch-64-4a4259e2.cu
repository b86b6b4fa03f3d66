// fft 524288 complex64 batch 64
// variant=stockham schedule=16x32+32x32 columns=8 rows=1 points=32 lag=12 twiddles=products spare=32 padding=8
// staged=0
// for NVIDIA H100 80GB HBM3
//
// clear: 1 blocks of 256 threads
//   counters=128
// passes: 8576 blocks of 256 threads, 67712 bytes of shared memory
//   batch=64
// workspace work: 25165824 bytes
// workspace done: 512 bytes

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

INLINE void dft32(point* v) {
  point a[8][4], b[8];
  UNROLL for (int j = 0; j < 8; j++) {
    UNROLL for (int i = 0; i < 4; i++) a[j][i] = v[(8 * i + 1 * j) % 32];
    dft4(a[j]);
  }
  a[1][1] = cmul(a[1][1], broadcast(make_real2(0.98078525f, -0.19509032f)));
  a[1][2] = cmul(a[1][2], broadcast(make_real2(0.9238795f, -0.38268343f)));
  a[1][3] = cmul(a[1][3], broadcast(make_real2(0.8314696f, -0.55557024f)));
  a[2][1] = cmul(a[2][1], broadcast(make_real2(0.9238795f, -0.38268343f)));
  a[2][2] = cscale(cadd(a[2][2], mul_neg_i(a[2][2])), 0.70710677f);
  a[2][3] = cmul(a[2][3], broadcast(make_real2(0.38268343f, -0.9238795f)));
  a[3][1] = cmul(a[3][1], broadcast(make_real2(0.8314696f, -0.55557024f)));
  a[3][2] = cmul(a[3][2], broadcast(make_real2(0.38268343f, -0.9238795f)));
  a[3][3] = cmul(a[3][3], broadcast(make_real2(-0.19509032f, -0.98078525f)));
  a[4][1] = cscale(cadd(a[4][1], mul_neg_i(a[4][1])), 0.70710677f);
  a[4][2] = mul_neg_i(a[4][2]);
  a[4][3] = cscale(csub(a[4][3], mul_neg_i(a[4][3])), -0.70710677f);
  a[5][1] = cmul(a[5][1], broadcast(make_real2(0.55557024f, -0.8314696f)));
  a[5][2] = cmul(a[5][2], broadcast(make_real2(-0.38268343f, -0.9238795f)));
  a[5][3] = cmul(a[5][3], broadcast(make_real2(-0.98078525f, -0.19509032f)));
  a[6][1] = cmul(a[6][1], broadcast(make_real2(0.38268343f, -0.9238795f)));
  a[6][2] = cscale(csub(a[6][2], mul_neg_i(a[6][2])), -0.70710677f);
  a[6][3] = cmul(a[6][3], broadcast(make_real2(-0.9238795f, 0.38268343f)));
  a[7][1] = cmul(a[7][1], broadcast(make_real2(0.19509032f, -0.98078525f)));
  a[7][2] = cmul(a[7][2], broadcast(make_real2(-0.9238795f, -0.38268343f)));
  a[7][3] = cmul(a[7][3], broadcast(make_real2(-0.55557024f, 0.8314696f)));
  UNROLL for (int i = 0; i < 4; i++) {
    UNROLL for (int j = 0; j < 8; j++) b[j] = a[j][i];
    dft8(b);
    UNROLL for (int j = 0; j < 8; j++) v[(1 * i + 4 * j) % 32] = b[j];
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

// Columns of 512 points as 16x32, from x to work.
INLINE void pass0(
    const index_t tile, const index_t fft_count, GLOBAL const real2* source, GLOBAL real2* target,
    GLOBAL const real2* twiddles16x32, GLOBAL const real2* pass_twiddles,
    SHARED point* smem, const real sign, const real scale) {
  enum { LENGTH = 512, FFTS = 16, FFT_STRIDE = 513, THREADS = 256 };
  const offset_t INNER = 1, SUB_FFTS = 1024, N = 524288;
  const offset_t COLUMNS = 1024;

  // Radix 16.
  UNROLL for (uint round = 0; round < 2; round++) {
    enum { RADIX = 16, BUTTERFLIES = 32, STRIDE = 32 };
    const uint butterfly = round * THREADS + (uint)THREAD % THREADS;
    const uint fft = butterfly % FFTS, j = butterfly / FFTS;
    const index_t id = tile * FFTS + fft, sub_fft = (id / INNER % SUB_FFTS);
    const offset_t column = sub_fft % COLUMNS;
    SHARED point* const at = smem + fft * FFT_STRIDE + j;
    point v[RADIX];
    {
      GLOBAL const real2* const from = source + (offset_t)(id / (INNER * SUB_FFTS) * (524288 * INNER) + id % INNER);
      const offset_t start = sub_fft + (offset_t)j * 1024;
      UNROLL for (int t = 0; t < RADIX; t++) {
        const offset_t delta = (offset_t)t * BUTTERFLIES * 1024, n = start + delta;
        real2 z = __ldcs(from + start * INNER + delta * INNER);
        z.y *= sign;
        v[t] = z;
      }
    }
    dft16(v);
    {
      point w[RADIX], powers[RADIX];
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) powers[1 << bit] = broadcast(TABLE(twiddles16x32 + j % 32, bit * 32));
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = t == (t & -t) ? powers[t] : cmul(w[t & (t - 1)], powers[t & -t]);
      UNROLL for (int t = 1; t < RADIX; t++) v[t] = cmul(v[t], w[t]);
    }
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // Radix 32.
  UNROLL for (uint round = 0; round < 1; round++) {
    enum { RADIX = 32, BUTTERFLIES = 16, STRIDE = 1 };
    const uint butterfly = round * THREADS + (uint)THREAD % THREADS;
    const uint fft = butterfly % FFTS, j = butterfly / FFTS;
    const index_t id = tile * FFTS + fft, sub_fft = (id / INNER % SUB_FFTS);
    const offset_t column = sub_fft % COLUMNS;
    SHARED point* const at = smem + fft * FFT_STRIDE + j * 32;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    dft32(v);
    {
      point w[RADIX], powers[RADIX];
      w[0] = BY_COLUMN(pass_twiddles, j);
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) powers[1 << bit] = BY_COLUMN(pass_twiddles, BUTTERFLIES + bit);
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = cmul(w[t & (t - 1)], powers[t & -t]);
      UNROLL for (int t = 0; t < RADIX; t++) v[t] = cmul(v[t], w[t]);
    }
    GLOBAL real2* const to = target + (offset_t)(id / (INNER * SUB_FFTS) * (524288 * INNER) + id % INNER);
    const offset_t start = sub_fft + (offset_t)j * 1024;
    UNROLL for (int t = 0; t < RADIX; t++) {
      const offset_t delta = (offset_t)t * BUTTERFLIES * 1024, n = start + delta;
      real2 z = v[t];
      __stcg(to + start * INNER + delta * INNER, z);
    }
  }
}

// Rows of 1024 points as 32x32, from work to out.
INLINE void pass1(
    const index_t tile, const index_t fft_count, GLOBAL const real2* source, GLOBAL real2* target,
    GLOBAL const real2* twiddles32x32,
    SHARED point* smem, const real sign, const real scale) {
  enum { LENGTH = 1024, FFTS = 8, FFT_STRIDE = 1058, THREADS = 256 };
  const offset_t INNER = 1, SUB_FFTS = 512, N = 524288;

  // Radix 32.
  UNROLL for (uint round = 0; round < 1; round++) {
    enum { RADIX = 32, BUTTERFLIES = 32, STRIDE = 33 };
    const uint butterfly = round * THREADS + (uint)THREAD % THREADS;
    const uint fft = butterfly / BUTTERFLIES, j = butterfly % BUTTERFLIES;
    const index_t id = tile * FFTS + fft, sub_fft = (id / INNER % SUB_FFTS);
    SHARED point* const at = smem + fft * FFT_STRIDE + j;
    point v[RADIX];
    {
      GLOBAL const real2* const from = source + (offset_t)(id / (INNER * SUB_FFTS) * (524288 * INNER) + id % INNER);
      const offset_t start = sub_fft * 1024 + (offset_t)j * 1;
      UNROLL for (int t = 0; t < RADIX; t++) {
        const offset_t delta = (offset_t)t * BUTTERFLIES * 1, n = start + delta;
        real2 z = __ldcg(from + start * INNER + delta * INNER);
        v[t] = z;
      }
    }
    dft32(v);
    {
      point w[RADIX], powers[RADIX];
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) powers[1 << bit] = broadcast(TABLE(twiddles32x32 + j % 32, bit * 32));
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = t == (t & -t) ? powers[t] : cmul(w[t & (t - 1)], powers[t & -t]);
      UNROLL for (int t = 1; t < RADIX; t++) v[t] = cmul(v[t], w[t]);
    }
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // Radix 32.
  UNROLL for (uint round = 0; round < 1; round++) {
    enum { RADIX = 32, BUTTERFLIES = 32, STRIDE = 1 };
    const uint butterfly = round * THREADS + (uint)THREAD % THREADS;
    const uint fft = butterfly % FFTS, j = butterfly / FFTS;
    const index_t id = tile * FFTS + fft, sub_fft = (id / INNER % SUB_FFTS);
    SHARED point* const at = smem + fft * FFT_STRIDE + j * 33;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    dft32(v);
    GLOBAL real2* const to = target + (offset_t)(id / (INNER * SUB_FFTS) * (524288 * INNER) + id % INNER);
    const offset_t start = sub_fft + (offset_t)j * 512;
    UNROLL for (int t = 0; t < RADIX; t++) {
      const offset_t delta = (offset_t)t * BUTTERFLIES * 512, n = start + delta;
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

extern "C" __global__ void __launch_bounds__(256, 2)
passes(
    real2* x, real2* out, real2* work, uint* done,
    const real2* twiddles16x32_0, const real2* pass_twiddles_0, const real2* twiddles32x32_1, const int64 batch,
    const real sign, const real scale) {
  asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.
  enum { PASSES = 2, GROUP_SIZE = 1, LAG = 3, SLOTS = 6, STEP_BLOCKS = 128 };
  extern __shared__ __align__(1024) char shared_memory[];
  point* const smem = (point*)shared_memory;
  const int step = (uint)BLOCK / STEP_BLOCKS, block_in_step = (uint)BLOCK % STEP_BLOCKS;
  if (block_in_step < 64) {
    const int group = step - 0 * LAG, tile = block_in_step - 0;
    const int64 batch_start = (int64)group * GROUP_SIZE;
    if (group < 0 || batch_start >= batch) return;
    const uint fft_count = min(batch - batch_start, (int64)GROUP_SIZE) * 1024;
    if (group >= SLOTS) wait_for_tiles(done + (group - SLOTS + 1) * PASSES - 1, 64);
    if (tile * 16 < fft_count) {
      pass0(
          tile, fft_count,
          (real2*)x + batch_start * 524288,
          (real2*)work + group % SLOTS * 524288ll,
          twiddles16x32_0, pass_twiddles_0, smem, sign, scale);
    }
    signal_tile_done(done + group * PASSES + 0);
  } else {
    const int group = step - 1 * LAG, tile = block_in_step - 64;
    const int64 batch_start = (int64)group * GROUP_SIZE;
    if (group < 0 || batch_start >= batch) return;
    const uint fft_count = min(batch - batch_start, (int64)GROUP_SIZE) * 512;
    wait_for_tiles(done + group * PASSES + 0, 64);
    if (tile * 8 < fft_count) {
      pass1(
          tile, fft_count,
          (real2*)work + group % SLOTS * 524288ll,
          (real2*)out + batch_start * 524288,
          twiddles32x32_1, smem, sign, scale);
    }
    signal_tile_done(done + group * PASSES + 1);
  }
}
