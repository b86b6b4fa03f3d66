// fft 10007 complex64 batch 3353
// variant=stockham schedule=bluestein10007:15x14x12x8 columns=16 rows=1 points=8 lag=0 twiddles=products spare=48
// padding=8 staged=0
// for NVIDIA H100 80GB HBM3
//
// pass0: 3353 blocks of 1024 threads, 161400 bytes of shared memory
//   first=0 items=3353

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

INLINE void dft12(point* v) {
  point a[3][4], b[3];
  UNROLL for (int j = 0; j < 3; j++) {
    UNROLL for (int i = 0; i < 4; i++) a[j][i] = v[(3 * i + 4 * j) % 12];
    dft4(a[j]);
  }
  UNROLL for (int i = 0; i < 4; i++) {
    UNROLL for (int j = 0; j < 3; j++) b[j] = a[j][i];
    dft3(b);
    UNROLL for (int j = 0; j < 3; j++) v[(9 * i + 4 * j) % 12] = b[j];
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

// Rows of 10007 points as bluestein10007:15x14x12x8, from x to out.
INLINE void pass0_tile(
    const line_t tile, const line_t lines, GLOBAL const real2* source, GLOBAL real2* target,
    GLOBAL const real2* roots15x1344, GLOBAL const real2* roots14x96, GLOBAL const real2* roots12x8,
    GLOBAL const real2* chirp, GLOBAL const real2* filter,
    SHARED point* held, const real sign, const real scale) {
  enum { LENGTH = 10007, LINES = 1, PITCH = 20175, THREADS = 1024 };
  const offset_t INNER = 1, SIBLINGS = 1, AXIS = 10007;

  // Radix 15.
  UNROLL for (uint round = 0; round < 2; round++) {
    enum { RADIX = 15, COUNT = 1344, STRIDE = 1345 };
    const uint item = round * THREADS + (uint)THREAD % THREADS;
    if (round == 1 && item >= LINES * COUNT) break;
    const uint line = item / COUNT, j = item % COUNT;
    const line_t id = tile * LINES + line, sibling = (id / INNER % SIBLINGS);
    SHARED point* const at = held + line * PITCH + j;
    point v[RADIX];
    {
      GLOBAL const real2* const from = source + (offset_t)(id / (INNER * SIBLINGS) * (10007 * INNER) + id % INNER);
      const offset_t start = 0 + (offset_t)j * 1;
      UNROLL for (int t = 0; t < RADIX; t++) {
        const offset_t on = (offset_t)t * COUNT * 1, n = start + on;
        real2 z = t * COUNT < LENGTH && j + t * COUNT < LENGTH ? *(from + start * INNER + on * INNER) : pair(0, 0);
        z.y *= sign;
        v[t] = z;
      }
    }
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = t * COUNT < LENGTH && j + t * COUNT < LENGTH ? times(v[t], uniform(TABLE(chirp + j, t * COUNT))) : uniform(pair(0, 0));
    dft15(v);
    {
      point w[RADIX], seeds[RADIX];
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) seeds[1 << bit] = uniform(TABLE(roots15x1344 + j % 1344, bit * 1344));
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = t == (t & -t) ? seeds[t] : times(w[t & (t - 1)], seeds[t & -t]);
      UNROLL for (int t = 1; t < RADIX; t++) v[t] = times(v[t], w[t]);
    }
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // Radix 14.
  UNROLL for (uint round = 0; round < 2; round++) {
    enum { RADIX = 14, COUNT = 1440, STRIDE = 96 };
    const uint item = round * THREADS + (uint)THREAD % THREADS;
    if (round == 1 && item >= LINES * COUNT) break;
    const uint line = item / COUNT, j = item % COUNT;
    SHARED point* const at = held + line * PITCH + j % 96 + j / 96 * 1345;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    dft14(v);
    {
      point w[RADIX], seeds[RADIX];
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) seeds[1 << bit] = uniform(TABLE(roots14x96 + j % 96, bit * 96));
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = t == (t & -t) ? seeds[t] : times(w[t & (t - 1)], seeds[t & -t]);
      UNROLL for (int t = 1; t < RADIX; t++) v[t] = times(v[t], w[t]);
    }
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // Radix 12.
  UNROLL for (uint round = 0; round < 2; round++) {
    enum { RADIX = 12, COUNT = 1680, STRIDE = 8 };
    const uint item = round * THREADS + (uint)THREAD % THREADS;
    if (round == 1 && item >= LINES * COUNT) break;
    const uint line = item / COUNT, j = item % COUNT;
    SHARED point* const at = held + line * PITCH + j % 8 + j / 8 % 14 * 96 + j / 112 * 1345;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    dft12(v);
    {
      point w[RADIX], seeds[RADIX];
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) seeds[1 << bit] = uniform(TABLE(roots12x8 + j % 8, bit * 8));
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = t == (t & -t) ? seeds[t] : times(w[t & (t - 1)], seeds[t & -t]);
      UNROLL for (int t = 1; t < RADIX; t++) v[t] = times(v[t], w[t]);
    }
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // Radix 8, the filter, and back.
  UNROLL for (uint round = 0; round < 3; round++) {
    enum { RADIX = 8, COUNT = 2520, STRIDE = 1 };
    const uint item = round * THREADS + (uint)THREAD % THREADS;
    if (round == 2 && item >= LINES * COUNT) break;
    const uint line = item / COUNT, j = item % COUNT;
    SHARED point* const at = held + line * PITCH + j % 15 * 1345 + j / 15 % 14 * 96 + j / 210 * 8;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    dft8(v);
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = times(v[t], uniform(TABLE(filter + j, t * COUNT)));
    dft8(v);
    UNROLL for (int t = 1; 2 * t < RADIX; t++) { const point z = v[t]; v[t] = v[RADIX - t]; v[RADIX - t] = z; }
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // Radix 12, backward.
  UNROLL for (uint round = 0; round < 2; round++) {
    enum { RADIX = 12, COUNT = 1680, STRIDE = 8 };
    const uint item = round * THREADS + (uint)THREAD % THREADS;
    if (round == 1 && item >= LINES * COUNT) break;
    const uint line = item / COUNT, j = item % COUNT;
    SHARED point* const at = held + line * PITCH + j % 8 + j / 8 % 14 * 96 + j / 112 * 1345;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    {
      point w[RADIX], seeds[RADIX];
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) seeds[1 << bit] = uniform(TABLE(roots12x8 + j % 8, bit * 8));
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = t == (t & -t) ? seeds[t] : times(w[t & (t - 1)], seeds[t & -t]);
      UNROLL for (int t = 1; t < RADIX; t++) v[t] = times(v[t], conjugate(w[t]));
    }
    dft12(v);
    UNROLL for (int t = 1; 2 * t < RADIX; t++) { const point z = v[t]; v[t] = v[RADIX - t]; v[RADIX - t] = z; }
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // Radix 14, backward.
  UNROLL for (uint round = 0; round < 2; round++) {
    enum { RADIX = 14, COUNT = 1440, STRIDE = 96 };
    const uint item = round * THREADS + (uint)THREAD % THREADS;
    if (round == 1 && item >= LINES * COUNT) break;
    const uint line = item / COUNT, j = item % COUNT;
    SHARED point* const at = held + line * PITCH + j % 96 + j / 96 * 1345;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    {
      point w[RADIX], seeds[RADIX];
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) seeds[1 << bit] = uniform(TABLE(roots14x96 + j % 96, bit * 96));
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = t == (t & -t) ? seeds[t] : times(w[t & (t - 1)], seeds[t & -t]);
      UNROLL for (int t = 1; t < RADIX; t++) v[t] = times(v[t], conjugate(w[t]));
    }
    dft14(v);
    UNROLL for (int t = 1; 2 * t < RADIX; t++) { const point z = v[t]; v[t] = v[RADIX - t]; v[RADIX - t] = z; }
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // Radix 15, backward.
  UNROLL for (uint round = 0; round < 2; round++) {
    enum { RADIX = 15, COUNT = 1344, STRIDE = 1345 };
    const uint item = round * THREADS + (uint)THREAD % THREADS;
    if (round == 1 && item >= LINES * COUNT) break;
    const uint line = item / COUNT, j = item % COUNT;
    const line_t id = tile * LINES + line, sibling = (id / INNER % SIBLINGS);
    SHARED point* const at = held + line * PITCH + j;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    {
      point w[RADIX], seeds[RADIX];
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) seeds[1 << bit] = uniform(TABLE(roots15x1344 + j % 1344, bit * 1344));
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = t == (t & -t) ? seeds[t] : times(w[t & (t - 1)], seeds[t & -t]);
      UNROLL for (int t = 1; t < RADIX; t++) v[t] = times(v[t], conjugate(w[t]));
    }
    dft15(v);
    UNROLL for (int t = 1; 2 * t < RADIX; t++) { const point z = v[t]; v[t] = v[RADIX - t]; v[RADIX - t] = z; }
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = t * COUNT < LENGTH && j + t * COUNT < LENGTH ? times(v[t], uniform(TABLE(chirp + j, t * COUNT))) : uniform(pair(0, 0));
    GLOBAL real2* const to = target + (offset_t)(id / (INNER * SIBLINGS) * (10007 * INNER) + id % INNER);
    const offset_t start = 0 + (offset_t)j * 1;
    UNROLL for (int t = 0; t < RADIX; t++) {
      const offset_t on = (offset_t)t * COUNT * 1, n = start + on;
      real2 z = v[t];
      if (t * COUNT < LENGTH && j + t * COUNT < LENGTH) WRITE(to + start * INNER + on * INNER, pair(z.x * scale, z.y * (scale * sign)));
    }
  }
}

extern "C" __global__ void __launch_bounds__(1024, 1)
pass0(
    const real2* x, real2* out, const real2* roots15x1344, const real2* roots14x96,
    const real2* roots12x8, const real2* chirp, const real2* filter, const int64 first,
    const int items, const real sign, const real scale) {
  asm volatile("griddepcontrol.wait;" ::: "memory");  // for the kernel before this one
  extern __shared__ __align__(1024) char shared_memory[];
  point* const held = (point*)shared_memory;
  pass0_tile(
      BLOCK, (line_t)items * 1,
      x + first * 10007,
      out + first * 10007,
      roots15x1344, roots14x96, roots12x8, chirp, filter, held, sign, scale);
}
