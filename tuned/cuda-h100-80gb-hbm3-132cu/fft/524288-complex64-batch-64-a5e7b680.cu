// fft 524288 complex64 batch 64
// variant=stockham schedule=16x32+32x32 columns=8 rows=1 points=32 lag=12 twiddles=products spare=32 padding=8
// staged=0
// for NVIDIA H100 80GB HBM3
//
// clear: 1 blocks of 256 threads
//   counts=128
// passes: 8576 blocks of 256 threads, 67712 bytes of shared memory
//   items=64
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

// Arrays hold `element`s (float32); arithmetic is done in `real`.
typedef float element, element1;
typedef float2 element2;
typedef float4 element4;
typedef float real, real1;
typedef float2 real2;
typedef float4 real4;
#define widen(x) (x)
#define narrow(x) (x)

typedef int offset_t;
typedef uint line_t;
#define TABLE(table, index) __ldg((table) + (index))
#define WRITE(address, value) __stwb(address, value)
#define ROLLED _Pragma("unroll 1")
INLINE real2 pair(real x, real y) { real2 z; z.x = x; z.y = y; return z; }
INLINE real2 product(real2 a, real2 b) { return pair(fma(a.x, b.x, -a.y * b.y), fma(a.x, b.y, a.y * b.x)); }
typedef real2 point;
#define make pair
#define times product
#define uniform(z) (z)
#define BY_COLUMN(table, row) TABLE(table + column, (offset_t)(row) * COLUMNS)
#define BY_SIBLING(table, index) TABLE(table + (offset_t)sibling * LENGTH, index)
INLINE point plus(point a, point b) { return make(a.x + b.x, a.y + b.y); }
INLINE point minus(point a, point b) { return make(a.x - b.x, a.y - b.y); }
INLINE point conjugate(point a) { return make(a.x, -a.y); }
INLINE point turned(point a) { return make(a.y, -a.x); }  // times -i
INLINE point scaled(point a, real c) { return make(a.x * c, a.y * c); }
INLINE point plus_scaled(point sum, point a, real c) { return make(fma(a.x, (real)c, sum.x), fma(a.y, (real)c, sum.y)); }

// exp(-2 pi i exponent / order)
INLINE real2 unit_root(offset_t exponent, offset_t order) {
  const real half_turns = (real)(2 * exponent > order ? order - exponent : -exponent) * ((real)2 / order);
  real2 z;
  sincospif(half_turns, &z.y, &z.x);
  return z;
}

INLINE void dft2(point* v) {
  const point sum = plus(v[0], v[1]);
  v[1] = minus(v[0], v[1]);
  v[0] = sum;
}

INLINE void dft4(point* v) {
  point a[2][2], b[2];
  UNROLL for (int j = 0; j < 2; j++) {
    UNROLL for (int i = 0; i < 2; i++) a[j][i] = v[(2 * i + 1 * j) % 4];
    dft2(a[j]);
  }
  a[1][1] = turned(a[1][1]);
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
  a[1][1] = scaled(plus(a[1][1], turned(a[1][1])), 0.70710677f);
  a[2][1] = turned(a[2][1]);
  a[3][1] = scaled(minus(a[3][1], turned(a[3][1])), -0.70710677f);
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
  a[1][1] = times(a[1][1], uniform(pair(0.9238795f, -0.38268343f)));
  a[1][2] = scaled(plus(a[1][2], turned(a[1][2])), 0.70710677f);
  a[1][3] = times(a[1][3], uniform(pair(0.38268343f, -0.9238795f)));
  a[2][1] = scaled(plus(a[2][1], turned(a[2][1])), 0.70710677f);
  a[2][2] = turned(a[2][2]);
  a[2][3] = scaled(minus(a[2][3], turned(a[2][3])), -0.70710677f);
  a[3][1] = times(a[3][1], uniform(pair(0.38268343f, -0.9238795f)));
  a[3][2] = scaled(minus(a[3][2], turned(a[3][2])), -0.70710677f);
  a[3][3] = times(a[3][3], uniform(pair(-0.9238795f, 0.38268343f)));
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
  a[1][1] = times(a[1][1], uniform(pair(0.98078525f, -0.19509032f)));
  a[1][2] = times(a[1][2], uniform(pair(0.9238795f, -0.38268343f)));
  a[1][3] = times(a[1][3], uniform(pair(0.8314696f, -0.55557024f)));
  a[2][1] = times(a[2][1], uniform(pair(0.9238795f, -0.38268343f)));
  a[2][2] = scaled(plus(a[2][2], turned(a[2][2])), 0.70710677f);
  a[2][3] = times(a[2][3], uniform(pair(0.38268343f, -0.9238795f)));
  a[3][1] = times(a[3][1], uniform(pair(0.8314696f, -0.55557024f)));
  a[3][2] = times(a[3][2], uniform(pair(0.38268343f, -0.9238795f)));
  a[3][3] = times(a[3][3], uniform(pair(-0.19509032f, -0.98078525f)));
  a[4][1] = scaled(plus(a[4][1], turned(a[4][1])), 0.70710677f);
  a[4][2] = turned(a[4][2]);
  a[4][3] = scaled(minus(a[4][3], turned(a[4][3])), -0.70710677f);
  a[5][1] = times(a[5][1], uniform(pair(0.55557024f, -0.8314696f)));
  a[5][2] = times(a[5][2], uniform(pair(-0.38268343f, -0.9238795f)));
  a[5][3] = times(a[5][3], uniform(pair(-0.98078525f, -0.19509032f)));
  a[6][1] = times(a[6][1], uniform(pair(0.38268343f, -0.9238795f)));
  a[6][2] = scaled(minus(a[6][2], turned(a[6][2])), -0.70710677f);
  a[6][3] = times(a[6][3], uniform(pair(-0.9238795f, 0.38268343f)));
  a[7][1] = times(a[7][1], uniform(pair(0.19509032f, -0.98078525f)));
  a[7][2] = times(a[7][2], uniform(pair(-0.9238795f, -0.38268343f)));
  a[7][3] = times(a[7][3], uniform(pair(-0.55557024f, 0.8314696f)));
  UNROLL for (int i = 0; i < 4; i++) {
    UNROLL for (int j = 0; j < 8; j++) b[j] = a[j][i];
    dft8(b);
    UNROLL for (int j = 0; j < 8; j++) v[(1 * i + 4 * j) % 32] = b[j];
  }
}

// Zeroes the counts of finished tiles.
extern "C" __global__ void __launch_bounds__(256)
clear(
    uint* done, const int counts) {
  asm volatile("griddepcontrol.wait;" ::: "memory");  // for the kernel before this one
  for (int i = THREAD; i < counts; i += 256) done[i] = 0;
}

// Columns of 512 points as 16x32, from x to work.
INLINE void pass0(
    const line_t tile, const line_t lines, GLOBAL const real2* source, GLOBAL real2* target,
    GLOBAL const real2* roots16x32, GLOBAL const real2* between,
    SHARED point* held, const real sign, const real scale) {
  enum { LENGTH = 512, LINES = 16, PITCH = 513, THREADS = 256 };
  const offset_t INNER = 1, SIBLINGS = 1024, AXIS = 524288;
  const offset_t COLUMNS = 1024;

  // Radix 16.
  UNROLL for (uint round = 0; round < 2; round++) {
    enum { RADIX = 16, COUNT = 32, STRIDE = 32 };
    const uint item = round * THREADS + (uint)THREAD % THREADS;
    const uint line = item % LINES, j = item / LINES;
    const line_t id = tile * LINES + line, sibling = (id / INNER % SIBLINGS);
    const offset_t column = sibling % COLUMNS;
    SHARED point* const at = held + line * PITCH + j;
    point v[RADIX];
    {
      GLOBAL const real2* const from = source + (offset_t)(id / (INNER * SIBLINGS) * (524288 * INNER) + id % INNER);
      const offset_t start = sibling + (offset_t)j * 1024;
      UNROLL for (int t = 0; t < RADIX; t++) {
        const offset_t on = (offset_t)t * COUNT * 1024, n = start + on;
        real2 z = __ldcs(from + start * INNER + on * INNER);
        z.y *= sign;
        v[t] = z;
      }
    }
    dft16(v);
    {
      point w[RADIX], seeds[RADIX];
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) seeds[1 << bit] = uniform(TABLE(roots16x32 + j % 32, bit * 32));
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = t == (t & -t) ? seeds[t] : times(w[t & (t - 1)], seeds[t & -t]);
      UNROLL for (int t = 1; t < RADIX; t++) v[t] = times(v[t], w[t]);
    }
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // Radix 32.
  UNROLL for (uint round = 0; round < 1; round++) {
    enum { RADIX = 32, COUNT = 16, STRIDE = 1 };
    const uint item = round * THREADS + (uint)THREAD % THREADS;
    const uint line = item % LINES, j = item / LINES;
    const line_t id = tile * LINES + line, sibling = (id / INNER % SIBLINGS);
    const offset_t column = sibling % COLUMNS;
    SHARED point* const at = held + line * PITCH + j * 32;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    dft32(v);
    {
      point w[RADIX], seeds[RADIX];
      w[0] = BY_COLUMN(between, j);
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) seeds[1 << bit] = BY_COLUMN(between, COUNT + bit);
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = times(w[t & (t - 1)], seeds[t & -t]);
      UNROLL for (int t = 0; t < RADIX; t++) v[t] = times(v[t], w[t]);
    }
    GLOBAL real2* const to = target + (offset_t)(id / (INNER * SIBLINGS) * (524288 * INNER) + id % INNER);
    const offset_t start = sibling + (offset_t)j * 1024;
    UNROLL for (int t = 0; t < RADIX; t++) {
      const offset_t on = (offset_t)t * COUNT * 1024, n = start + on;
      real2 z = v[t];
      __stcg(to + start * INNER + on * INNER, z);
    }
  }
}

// Rows of 1024 points as 32x32, from work to out.
INLINE void pass1(
    const line_t tile, const line_t lines, GLOBAL const real2* source, GLOBAL real2* target,
    GLOBAL const real2* roots32x32,
    SHARED point* held, const real sign, const real scale) {
  enum { LENGTH = 1024, LINES = 8, PITCH = 1058, THREADS = 256 };
  const offset_t INNER = 1, SIBLINGS = 512, AXIS = 524288;

  // Radix 32.
  UNROLL for (uint round = 0; round < 1; round++) {
    enum { RADIX = 32, COUNT = 32, STRIDE = 33 };
    const uint item = round * THREADS + (uint)THREAD % THREADS;
    const uint line = item / COUNT, j = item % COUNT;
    const line_t id = tile * LINES + line, sibling = (id / INNER % SIBLINGS);
    SHARED point* const at = held + line * PITCH + j;
    point v[RADIX];
    {
      GLOBAL const real2* const from = source + (offset_t)(id / (INNER * SIBLINGS) * (524288 * INNER) + id % INNER);
      const offset_t start = sibling * 1024 + (offset_t)j * 1;
      UNROLL for (int t = 0; t < RADIX; t++) {
        const offset_t on = (offset_t)t * COUNT * 1, n = start + on;
        real2 z = __ldcg(from + start * INNER + on * INNER);
        v[t] = z;
      }
    }
    dft32(v);
    {
      point w[RADIX], seeds[RADIX];
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) seeds[1 << bit] = uniform(TABLE(roots32x32 + j % 32, bit * 32));
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = t == (t & -t) ? seeds[t] : times(w[t & (t - 1)], seeds[t & -t]);
      UNROLL for (int t = 1; t < RADIX; t++) v[t] = times(v[t], w[t]);
    }
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // Radix 32.
  UNROLL for (uint round = 0; round < 1; round++) {
    enum { RADIX = 32, COUNT = 32, STRIDE = 1 };
    const uint item = round * THREADS + (uint)THREAD % THREADS;
    const uint line = item % LINES, j = item / LINES;
    const line_t id = tile * LINES + line, sibling = (id / INNER % SIBLINGS);
    SHARED point* const at = held + line * PITCH + j * 33;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    dft32(v);
    GLOBAL real2* const to = target + (offset_t)(id / (INNER * SIBLINGS) * (524288 * INNER) + id % INNER);
    const offset_t start = sibling + (offset_t)j * 512;
    UNROLL for (int t = 0; t < RADIX; t++) {
      const offset_t on = (offset_t)t * COUNT * 512, n = start + on;
      real2 z = v[t];
      __stcs(to + start * INNER + on * INNER, pair(z.x * scale, z.y * (scale * sign)));
    }
  }
}

INLINE void await_tiles(const uint* done, uint wanted) {
  for (uint seen = 0; THREAD == 0 && seen < wanted;) {
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(done) : "memory");
  }
  BARRIER();
}

INLINE void count_tile(uint* done) {
  BARRIER();
  if (THREAD == 0) asm volatile("red.release.gpu.global.add.u32 [%0], 1;" :: "l"(done) : "memory");
}

extern "C" __global__ void __launch_bounds__(256, 2)
passes(
    real2* x, real2* out, real2* work, uint* done,
    const real2* roots16x32_0, const real2* between_0, const real2* roots32x32_1, const int64 items,
    const real sign, const real scale) {
  asm volatile("griddepcontrol.wait;" ::: "memory");  // for the kernel before this one
  enum { PASSES = 2, GROUP = 1, LAG = 3, SLOTS = 6, STEP = 128 };
  extern __shared__ __align__(1024) char shared_memory[];
  point* const held = (point*)shared_memory;
  const int step = (uint)BLOCK / STEP, ticket = (uint)BLOCK % STEP;
  if (ticket < 64) {
    const int group = step - 0 * LAG, tile = ticket - 0;
    const int64 first = (int64)group * GROUP;
    if (group < 0 || first >= items) return;
    const uint lines = min(items - first, (int64)GROUP) * 1024;
    if (group >= SLOTS) await_tiles(done + (group - SLOTS + 1) * PASSES - 1, 64);
    if (tile * 16 < lines) {
      pass0(
          tile, lines,
          (real2*)x + first * 524288,
          (real2*)work + group % SLOTS * 524288ll,
          roots16x32_0, between_0, held, sign, scale);
    }
    count_tile(done + group * PASSES + 0);
  } else {
    const int group = step - 1 * LAG, tile = ticket - 64;
    const int64 first = (int64)group * GROUP;
    if (group < 0 || first >= items) return;
    const uint lines = min(items - first, (int64)GROUP) * 512;
    await_tiles(done + group * PASSES + 0, 64);
    if (tile * 8 < lines) {
      pass1(
          tile, lines,
          (real2*)work + group % SLOTS * 524288ll,
          (real2*)out + first * 524288,
          roots32x32_1, held, sign, scale);
    }
    count_tile(done + group * PASSES + 1);
  }
}
