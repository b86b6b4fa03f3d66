// fft 44100 complex64 batch 760
// variant=stockham schedule=18x14+5x35 columns=32 rows=1 points=32 lag=8 twiddles=products spare=64 padding=8 staged=0
// for NVIDIA H100 80GB HBM3
//
// clear: 1 blocks of 256 threads
//   counts=760
// passes: 10584 blocks of 224 threads, 64768 bytes of shared memory
//   items=760
// workspace work: 16934400 bytes
// workspace done: 3040 bytes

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

INLINE void dft3(point* v) {
  const real cosines[3] = { 1.0f, -0.5f, -0.5f };
  const real sines[3] = { 0.0f, -0.8660254f, 0.8660254f };
  const point zero = v[0];
  point sums[2], differences[2];
  UNROLL for (int j = 1; j <= 1; j++) {
    sums[j] = plus(v[j], v[3 - j]);
    differences[j] = minus(v[j], v[3 - j]);
    v[0] = plus(v[0], sums[j]);
  }
  UNROLL for (int k = 1; k <= 1; k++) {
    point even = plus_scaled(zero, sums[1], cosines[k]), odd = scaled(differences[1], sines[k]);
    UNROLL for (int j = 2; j <= 1; j++) {
      even = plus_scaled(even, sums[j], cosines[j * k % 3]);
      odd = plus_scaled(odd, differences[j], sines[j * k % 3]);
    }
    v[k] = minus(even, turned(odd));
    v[3 - k] = plus(even, turned(odd));
  }
}

INLINE void dft5(point* v) {
  const real cosines[5] = { 1.0f, 0.309017f, -0.809017f, -0.809017f, 0.309017f };
  const real sines[5] = { 0.0f, -0.95105654f, -0.58778524f, 0.58778524f, 0.95105654f };
  const point zero = v[0];
  point sums[3], differences[3];
  UNROLL for (int j = 1; j <= 2; j++) {
    sums[j] = plus(v[j], v[5 - j]);
    differences[j] = minus(v[j], v[5 - j]);
    v[0] = plus(v[0], sums[j]);
  }
  UNROLL for (int k = 1; k <= 2; k++) {
    point even = plus_scaled(zero, sums[1], cosines[k]), odd = scaled(differences[1], sines[k]);
    UNROLL for (int j = 2; j <= 2; j++) {
      even = plus_scaled(even, sums[j], cosines[j * k % 5]);
      odd = plus_scaled(odd, differences[j], sines[j * k % 5]);
    }
    v[k] = minus(even, turned(odd));
    v[5 - k] = plus(even, turned(odd));
  }
}

INLINE void dft7(point* v) {
  const real cosines[7] = { 1.0f, 0.6234898f, -0.22252093f, -0.90096885f, -0.90096885f, -0.22252093f, 0.6234898f };
  const real sines[7] = { 0.0f, -0.7818315f, -0.9749279f, -0.43388373f, 0.43388373f, 0.9749279f, 0.7818315f };
  const point zero = v[0];
  point sums[4], differences[4];
  UNROLL for (int j = 1; j <= 3; j++) {
    sums[j] = plus(v[j], v[7 - j]);
    differences[j] = minus(v[j], v[7 - j]);
    v[0] = plus(v[0], sums[j]);
  }
  UNROLL for (int k = 1; k <= 3; k++) {
    point even = plus_scaled(zero, sums[1], cosines[k]), odd = scaled(differences[1], sines[k]);
    UNROLL for (int j = 2; j <= 3; j++) {
      even = plus_scaled(even, sums[j], cosines[j * k % 7]);
      odd = plus_scaled(odd, differences[j], sines[j * k % 7]);
    }
    v[k] = minus(even, turned(odd));
    v[7 - k] = plus(even, turned(odd));
  }
}

INLINE void dft9(point* v) {
  point a[3][3], b[3];
  UNROLL for (int j = 0; j < 3; j++) {
    UNROLL for (int i = 0; i < 3; i++) a[j][i] = v[(3 * i + 1 * j) % 9];
    dft3(a[j]);
  }
  a[1][1] = times(a[1][1], uniform(pair(0.76604444f, -0.64278764f)));
  a[1][2] = times(a[1][2], uniform(pair(0.17364818f, -0.9848077f)));
  a[2][1] = times(a[2][1], uniform(pair(0.17364818f, -0.9848077f)));
  a[2][2] = times(a[2][2], uniform(pair(-0.9396926f, -0.34202015f)));
  UNROLL for (int i = 0; i < 3; i++) {
    UNROLL for (int j = 0; j < 3; j++) b[j] = a[j][i];
    dft3(b);
    UNROLL for (int j = 0; j < 3; j++) v[(1 * i + 3 * j) % 9] = b[j];
  }
}

INLINE void dft14(point* v) {
  point a[7][2], b[7];
  UNROLL for (int j = 0; j < 7; j++) {
    UNROLL for (int i = 0; i < 2; i++) a[j][i] = v[(7 * i + 2 * j) % 14];
    dft2(a[j]);
  }
  UNROLL for (int i = 0; i < 2; i++) {
    UNROLL for (int j = 0; j < 7; j++) b[j] = a[j][i];
    dft7(b);
    UNROLL for (int j = 0; j < 7; j++) v[(7 * i + 8 * j) % 14] = b[j];
  }
}

INLINE void dft18(point* v) {
  point a[9][2], b[9];
  UNROLL for (int j = 0; j < 9; j++) {
    UNROLL for (int i = 0; i < 2; i++) a[j][i] = v[(9 * i + 2 * j) % 18];
    dft2(a[j]);
  }
  UNROLL for (int i = 0; i < 2; i++) {
    UNROLL for (int j = 0; j < 9; j++) b[j] = a[j][i];
    dft9(b);
    UNROLL for (int j = 0; j < 9; j++) v[(9 * i + 10 * j) % 18] = b[j];
  }
}

INLINE void dft35(point* v) {
  point a[7][5], b[7];
  UNROLL for (int j = 0; j < 7; j++) {
    UNROLL for (int i = 0; i < 5; i++) a[j][i] = v[(7 * i + 5 * j) % 35];
    dft5(a[j]);
  }
  UNROLL for (int i = 0; i < 5; i++) {
    UNROLL for (int j = 0; j < 7; j++) b[j] = a[j][i];
    dft7(b);
    UNROLL for (int j = 0; j < 7; j++) v[(21 * i + 15 * j) % 35] = b[j];
  }
}

// Zeroes the counts of finished tiles.
extern "C" __global__ void __launch_bounds__(256)
clear(
    uint* done, const int counts) {
  asm volatile("griddepcontrol.wait;" ::: "memory");  // for the kernel before this one
  for (int i = THREAD; i < counts; i += 256) done[i] = 0;
}

// Columns of 252 points as 18x14, from x to work.
INLINE void pass0(
    const line_t tile, const line_t lines, GLOBAL const real2* source, GLOBAL real2* target,
    GLOBAL const real2* roots18x14, GLOBAL const real2* between,
    SHARED point* held, const real sign, const real scale) {
  enum { LENGTH = 252, LINES = 32, PITCH = 253, THREADS = 224 };
  const offset_t INNER = 1, SIBLINGS = 175, AXIS = 44100;
  const offset_t COLUMNS = 175;

  // Radix 18.
  UNROLL for (uint round = 0; round < 2; round++) {
    enum { RADIX = 18, COUNT = 14, STRIDE = 14 };
    const uint item = round * THREADS + (uint)THREAD;
    const uint line = item % LINES, j = item / LINES;
    const line_t id = min(tile * LINES + line, lines - 1), sibling = (id / INNER % SIBLINGS);
    const offset_t column = sibling % COLUMNS;
    SHARED point* const at = held + line * PITCH + j;
    point v[RADIX];
    {
      GLOBAL const real2* const from = source + (offset_t)(id / (INNER * SIBLINGS) * (44100 * INNER) + id % INNER);
      const offset_t start = sibling + (offset_t)j * 175;
      UNROLL for (int t = 0; t < RADIX; t++) {
        const offset_t on = (offset_t)t * COUNT * 175, n = start + on;
        real2 z = __ldcs(from + start * INNER + on * INNER);
        z.y *= sign;
        v[t] = z;
      }
    }
    dft18(v);
    {
      point w[RADIX], seeds[RADIX];
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) seeds[1 << bit] = uniform(TABLE(roots18x14 + j % 14, bit * 14));
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = t == (t & -t) ? seeds[t] : times(w[t & (t - 1)], seeds[t & -t]);
      UNROLL for (int t = 1; t < RADIX; t++) v[t] = times(v[t], w[t]);
    }
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // Radix 14.
  ROLLED for (uint round = 0; round < 3; round++) {
    enum { RADIX = 14, COUNT = 18, STRIDE = 1 };
    const uint item = round * THREADS + (uint)THREAD;
    if (round == 2 && item >= LINES * COUNT) break;
    const uint line = item % LINES, j = item / LINES;
    if (tile * LINES + line >= lines) continue;
    const line_t id = tile * LINES + line, sibling = (id / INNER % SIBLINGS);
    const offset_t column = sibling % COLUMNS;
    SHARED point* const at = held + line * PITCH + j * 14;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    dft14(v);
    {
      point w[RADIX], seeds[RADIX];
      w[0] = BY_COLUMN(between, j);
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) seeds[1 << bit] = BY_COLUMN(between, COUNT + bit);
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = times(w[t & (t - 1)], seeds[t & -t]);
      UNROLL for (int t = 0; t < RADIX; t++) v[t] = times(v[t], w[t]);
    }
    GLOBAL real2* const to = target + (offset_t)(id / (INNER * SIBLINGS) * (44100 * INNER) + id % INNER);
    const offset_t start = sibling + (offset_t)j * 175;
    UNROLL for (int t = 0; t < RADIX; t++) {
      const offset_t on = (offset_t)t * COUNT * 175, n = start + on;
      real2 z = v[t];
      __stcg(to + start * INNER + on * INNER, z);
    }
  }
}

// Rows of 175 points as 5x35, from work to out.
INLINE void pass1(
    const line_t tile, const line_t lines, GLOBAL const real2* source, GLOBAL real2* target,
    GLOBAL const real2* roots5x35,
    SHARED point* held, const real sign, const real scale) {
  enum { LENGTH = 175, LINES = 32, PITCH = 179, THREADS = 224 };
  const offset_t INNER = 1, SIBLINGS = 252, AXIS = 44100;

  // Radix 5.
  UNROLL for (uint round = 0; round < 5; round++) {
    enum { RADIX = 5, COUNT = 35, STRIDE = 35 };
    const uint item = round * THREADS + (uint)THREAD;
    const uint line = item / COUNT, j = item % COUNT;
    const line_t id = min(tile * LINES + line, lines - 1), sibling = (id / INNER % SIBLINGS);
    SHARED point* const at = held + line * PITCH + j;
    point v[RADIX];
    {
      GLOBAL const real2* const from = source + (offset_t)(id / (INNER * SIBLINGS) * (44100 * INNER) + id % INNER);
      const offset_t start = sibling * 175 + (offset_t)j * 1;
      UNROLL for (int t = 0; t < RADIX; t++) {
        const offset_t on = (offset_t)t * COUNT * 1, n = start + on;
        real2 z = __ldcg(from + start * INNER + on * INNER);
        v[t] = z;
      }
    }
    dft5(v);
    {
      point w[RADIX], seeds[RADIX];
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) seeds[1 << bit] = uniform(TABLE(roots5x35 + j % 35, bit * 35));
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = t == (t & -t) ? seeds[t] : times(w[t & (t - 1)], seeds[t & -t]);
      UNROLL for (int t = 1; t < RADIX; t++) v[t] = times(v[t], w[t]);
    }
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // Radix 35.
  UNROLL for (uint round = 0; round < 1; round++) {
    enum { RADIX = 35, COUNT = 5, STRIDE = 1 };
    const uint item = round * THREADS + (uint)THREAD;
    if (round == 0 && item >= LINES * COUNT) break;
    const uint line = item % LINES, j = item / LINES;
    if (tile * LINES + line >= lines) continue;
    const line_t id = tile * LINES + line, sibling = (id / INNER % SIBLINGS);
    SHARED point* const at = held + line * PITCH + j * 35;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    dft35(v);
    GLOBAL real2* const to = target + (offset_t)(id / (INNER * SIBLINGS) * (44100 * INNER) + id % INNER);
    const offset_t start = sibling + (offset_t)j * 252;
    UNROLL for (int t = 0; t < RADIX; t++) {
      const offset_t on = (offset_t)t * COUNT * 252, n = start + on;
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

extern "C" __global__ void __launch_bounds__(224, 1)
passes(
    real2* x, real2* out, real2* work, uint* done,
    const real2* roots18x14_0, const real2* between_0, const real2* roots5x35_1, const int64 items,
    const real sign, const real scale) {
  asm volatile("griddepcontrol.wait;" ::: "memory");  // for the kernel before this one
  enum { PASSES = 2, GROUP = 2, LAG = 12, SLOTS = 24, STEP = 27 };
  extern __shared__ __align__(1024) char shared_memory[];
  point* const held = (point*)shared_memory;
  const int step = (uint)BLOCK / STEP, ticket = (uint)BLOCK % STEP;
  if (ticket < 11) {
    const int group = step - 0 * LAG, tile = ticket - 0;
    const int64 first = (int64)group * GROUP;
    if (group < 0 || first >= items) return;
    const uint lines = min(items - first, (int64)GROUP) * 175;
    if (group >= SLOTS) await_tiles(done + (group - SLOTS + 1) * PASSES - 1, 16);
    if (tile * 32 < lines) {
      pass0(
          tile, lines,
          (real2*)x + first * 44100,
          (real2*)work + group % SLOTS * 88200ll,
          roots18x14_0, between_0, held, sign, scale);
    }
    count_tile(done + group * PASSES + 0);
  } else {
    const int group = step - 1 * LAG, tile = ticket - 11;
    const int64 first = (int64)group * GROUP;
    if (group < 0 || first >= items) return;
    const uint lines = min(items - first, (int64)GROUP) * 252;
    await_tiles(done + group * PASSES + 0, 11);
    if (tile * 32 < lines) {
      pass1(
          tile, lines,
          (real2*)work + group % SLOTS * 88200ll,
          (real2*)out + first * 44100,
          roots5x35_1, held, sign, scale);
    }
    count_tile(done + group * PASSES + 1);
  }
}
