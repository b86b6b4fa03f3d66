// fft 16777216 complex64
// variant=stockham schedule=16x16x16+16x16x16 columns=4 rows=1 points=16 lag=0 twiddles=computed spare=16 padding=8
// staged=0
// for NVIDIA H100 80GB HBM3
//
// pass0: 1024 blocks of 1024 threads, 131712 bytes of shared memory
//   first=0 items=1
// pass1: 1024 blocks of 1024 threads, 131712 bytes of shared memory
//   first=0 items=1
// workspace work: 134217728 bytes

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

// Columns of 4096 points as 16x16x16, from x to work.
INLINE void pass0_tile(
    const line_t tile, const line_t lines, GLOBAL const real2* source, GLOBAL real2* target,
    SHARED point* held, const real sign, const real scale) {
  enum { LENGTH = 4096, LINES = 4, PITCH = 4116, THREADS = 1024 };
  const offset_t INNER = 1, SIBLINGS = 4096, AXIS = 16777216;
  const offset_t COLUMNS = 4096;

  // Radix 16.
  UNROLL for (uint round = 0; round < 1; round++) {
    enum { RADIX = 16, COUNT = 256, STRIDE = 257 };
    const uint item = round * THREADS + (uint)THREAD % THREADS;
    const uint line = item % LINES, j = item / LINES;
    const line_t id = tile * LINES + line, sibling = (id / INNER % SIBLINGS);
    const offset_t column = sibling % COLUMNS;
    SHARED point* const at = held + line * PITCH + j;
    point v[RADIX];
    {
      GLOBAL const real2* const from = source + (offset_t)(id / (INNER * SIBLINGS) * (16777216 * INNER) + id % INNER);
      const offset_t start = sibling + (offset_t)j * 4096;
      UNROLL for (int t = 0; t < RADIX; t++) {
        const offset_t on = (offset_t)t * COUNT * 4096, n = start + on;
        real2 z = *(from + start * INNER + on * INNER);
        z.y *= sign;
        v[t] = z;
      }
    }
    dft16(v);
    {
      point w[RADIX], seeds[RADIX];
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) seeds[1 << bit] = unit_root(j % 256 << bit, RADIX * 256);
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = t == (t & -t) ? seeds[t] : times(w[t & (t - 1)], seeds[t & -t]);
      UNROLL for (int t = 1; t < RADIX; t++) v[t] = times(v[t], w[t]);
    }
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // Radix 16.
  UNROLL for (uint round = 0; round < 1; round++) {
    enum { RADIX = 16, COUNT = 256, STRIDE = 16 };
    const uint item = round * THREADS + (uint)THREAD % THREADS;
    const uint line = item % LINES, j = item / LINES;
    const line_t id = tile * LINES + line, sibling = (id / INNER % SIBLINGS);
    SHARED point* const at = held + line * PITCH + j % 16 + j / 16 * 257;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    dft16(v);
    {
      point w[RADIX], seeds[RADIX];
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) seeds[1 << bit] = unit_root(j % 16 << bit, RADIX * 16);
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = t == (t & -t) ? seeds[t] : times(w[t & (t - 1)], seeds[t & -t]);
      UNROLL for (int t = 1; t < RADIX; t++) v[t] = times(v[t], w[t]);
    }
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // Radix 16.
  UNROLL for (uint round = 0; round < 1; round++) {
    enum { RADIX = 16, COUNT = 256, STRIDE = 1 };
    const uint item = round * THREADS + (uint)THREAD % THREADS;
    const uint line = item % LINES, j = item / LINES;
    const line_t id = tile * LINES + line, sibling = (id / INNER % SIBLINGS);
    const offset_t column = sibling % COLUMNS;
    SHARED point* const at = held + line * PITCH + j % 16 * 257 + j / 16 * 16;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    dft16(v);
    {
      point w[RADIX], seeds[RADIX];
      w[0] = unit_root(column * j, LENGTH * COLUMNS);
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) seeds[1 << bit] = unit_root(column * (COUNT << bit), LENGTH * COLUMNS);
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = times(w[t & (t - 1)], seeds[t & -t]);
      UNROLL for (int t = 0; t < RADIX; t++) v[t] = times(v[t], w[t]);
    }
    GLOBAL real2* const to = target + (offset_t)(id / (INNER * SIBLINGS) * (16777216 * INNER) + id % INNER);
    const offset_t start = sibling + (offset_t)j * 4096;
    UNROLL for (int t = 0; t < RADIX; t++) {
      const offset_t on = (offset_t)t * COUNT * 4096, n = start + on;
      real2 z = v[t];
      WRITE(to + start * INNER + on * INNER, z);
    }
  }
}

extern "C" __global__ void __launch_bounds__(1024, 1)
pass0(
    const real2* x, real2* work, const int64 first, const int items,
    const real sign, const real scale) {
  asm volatile("griddepcontrol.wait;" ::: "memory");  // for the kernel before this one
  extern __shared__ __align__(1024) char shared_memory[];
  point* const held = (point*)shared_memory;
  pass0_tile(
      BLOCK, (line_t)items * 4096,
      x + first * 16777216,
      work,
      held, sign, scale);
}

// Rows of 4096 points as 16x16x16, from work to out.
INLINE void pass1_tile(
    const line_t tile, const line_t lines, GLOBAL const real2* source, GLOBAL real2* target,
    SHARED point* held, const real sign, const real scale) {
  enum { LENGTH = 4096, LINES = 4, PITCH = 4116, THREADS = 1024 };
  const offset_t INNER = 1, SIBLINGS = 4096, AXIS = 16777216;

  // Radix 16.
  UNROLL for (uint round = 0; round < 1; round++) {
    enum { RADIX = 16, COUNT = 256, STRIDE = 257 };
    const uint item = round * THREADS + (uint)THREAD % THREADS;
    const uint line = item / COUNT, j = item % COUNT;
    const line_t id = tile * LINES + line, sibling = (id / INNER % SIBLINGS);
    SHARED point* const at = held + line * PITCH + j;
    point v[RADIX];
    {
      GLOBAL const real2* const from = source + (offset_t)(id / (INNER * SIBLINGS) * (16777216 * INNER) + id % INNER);
      const offset_t start = sibling * 4096 + (offset_t)j * 1;
      UNROLL for (int t = 0; t < RADIX; t++) {
        const offset_t on = (offset_t)t * COUNT * 1, n = start + on;
        real2 z = *(from + start * INNER + on * INNER);
        v[t] = z;
      }
    }
    dft16(v);
    {
      point w[RADIX], seeds[RADIX];
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) seeds[1 << bit] = unit_root(j % 256 << bit, RADIX * 256);
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = t == (t & -t) ? seeds[t] : times(w[t & (t - 1)], seeds[t & -t]);
      UNROLL for (int t = 1; t < RADIX; t++) v[t] = times(v[t], w[t]);
    }
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // Radix 16.
  UNROLL for (uint round = 0; round < 1; round++) {
    enum { RADIX = 16, COUNT = 256, STRIDE = 16 };
    const uint item = round * THREADS + (uint)THREAD % THREADS;
    const uint line = item / COUNT, j = item % COUNT;
    SHARED point* const at = held + line * PITCH + j % 16 + j / 16 * 257;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    dft16(v);
    {
      point w[RADIX], seeds[RADIX];
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) seeds[1 << bit] = unit_root(j % 16 << bit, RADIX * 16);
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = t == (t & -t) ? seeds[t] : times(w[t & (t - 1)], seeds[t & -t]);
      UNROLL for (int t = 1; t < RADIX; t++) v[t] = times(v[t], w[t]);
    }
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // Radix 16.
  UNROLL for (uint round = 0; round < 1; round++) {
    enum { RADIX = 16, COUNT = 256, STRIDE = 1 };
    const uint item = round * THREADS + (uint)THREAD % THREADS;
    const uint line = item % LINES, j = item / LINES;
    const line_t id = tile * LINES + line, sibling = (id / INNER % SIBLINGS);
    SHARED point* const at = held + line * PITCH + j % 16 * 257 + j / 16 * 16;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    dft16(v);
    GLOBAL real2* const to = target + (offset_t)(id / (INNER * SIBLINGS) * (16777216 * INNER) + id % INNER);
    const offset_t start = sibling + (offset_t)j * 4096;
    UNROLL for (int t = 0; t < RADIX; t++) {
      const offset_t on = (offset_t)t * COUNT * 4096, n = start + on;
      real2 z = v[t];
      WRITE(to + start * INNER + on * INNER, pair(z.x * scale, z.y * (scale * sign)));
    }
  }
}

extern "C" __global__ void __launch_bounds__(1024, 1)
pass1(
    const real2* work, real2* out, const int64 first, const int items,
    const real sign, const real scale) {
  asm volatile("griddepcontrol.wait;" ::: "memory");  // for the kernel before this one
  extern __shared__ __align__(1024) char shared_memory[];
  point* const held = (point*)shared_memory;
  pass1_tile(
      BLOCK, (line_t)items * 4096,
      work,
      out + first * 16777216,
      held, sign, scale);
}
