// fft 64 complex64 batch 524288
// variant=stockham schedule=4x16 columns=16 rows=16 points=4 lag=0 twiddles=computed spare=32 padding=8 staged=2
// for NVIDIA H100 80GB HBM3
//
// pass0: 32768 blocks of 256 threads, 10368 bytes of shared memory
//   first=0 items=524288

#define GLOBAL __global
#define SHARED __local
#define INLINE static inline __attribute__((always_inline))
#define THREAD ((int)get_local_id(0))
#define BLOCK ((int)get_group_id(0))
#define BLOCKS ((int)get_num_groups(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
typedef long int64;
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
#define TABLE(table, index) (table)[index]
#define WRITE(address, value) (*(address) = (value))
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
  return pair(cospi(half_turns), sinpi(half_turns));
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

// Rows of 64 points as 4x16, from x to out.
INLINE void pass0_tile(
    const line_t tile, const line_t lines, GLOBAL const real2* source, GLOBAL real2* target,
    SHARED point* held, const real sign, const real scale) {
  enum { LENGTH = 64, LINES = 16, PITCH = 81, THREADS = 256 };
  const offset_t INNER = 1, SIBLINGS = 1, AXIS = 64;

  // A copy.
  {
    enum { ROUNDS = 4, AT_ONCE = 4 };
    const offset_t start = tile * LINES * LENGTH + THREAD;
    const int left = min(lines - tile * LINES, (line_t)LINES) * LENGTH - THREAD;
    ROLLED for (int first = 0; first < ROUNDS; first += AT_ONCE) {
      point v[AT_ONCE];
      uint at[AT_ONCE];
      UNROLL for (int i = 0; i < AT_ONCE; i++) {
        const uint on = (first + i) * THREADS;
        at[i] = (int)on < left ? (on + THREAD) / LENGTH * PITCH + ((on + THREAD) % LENGTH) % 16 + ((on + THREAD) % LENGTH) / 16 * 20 : 0;
        v[i] = (int)on < left ? *(source + start + first * THREADS + i * THREADS) : pair(0, 0);
      }
      UNROLL for (int i = 0; i < AT_ONCE; i++) {
        if ((first + i) * THREADS < left) held[at[i]] = pair(v[i].x, v[i].y * sign);
      }
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);  // the target may be the source

  // Radix 4.
  UNROLL for (uint round = 0; round < 1; round++) {
    enum { RADIX = 4, COUNT = 16, STRIDE = 20 };
    const uint item = round * THREADS + (uint)THREAD % THREADS;
    const uint line = item / COUNT, j = item % COUNT;
    SHARED point* const at = held + line * PITCH + j;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    dft4(v);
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
    enum { RADIX = 16, COUNT = 4, STRIDE = 1 };
    const uint item = round * THREADS + (uint)THREAD % THREADS;
    if (round == 0 && item >= LINES * COUNT) break;
    const uint line = item / COUNT, j = item % COUNT;
    SHARED point* const at = held + line * PITCH + j * 20;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    dft16(v);
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // A copy.
  {
    enum { ROUNDS = 4, AT_ONCE = 4 };
    const offset_t start = tile * LINES * LENGTH + THREAD;
    const int left = min(lines - tile * LINES, (line_t)LINES) * LENGTH - THREAD;
    ROLLED for (int first = 0; first < ROUNDS; first += AT_ONCE) {
      point v[AT_ONCE];
      uint at[AT_ONCE];
      UNROLL for (int i = 0; i < AT_ONCE; i++) {
        const uint on = (first + i) * THREADS;
        at[i] = (int)on < left ? (on + THREAD) / LENGTH * PITCH + ((on + THREAD) % LENGTH) % 4 * 20 + ((on + THREAD) % LENGTH) / 4 : 0;
        v[i] = held[at[i]];
      }
      UNROLL for (int i = 0; i < AT_ONCE; i++) {
        if ((first + i) * THREADS < left) WRITE(target + start + first * THREADS + i * THREADS, pair(v[i].x * scale, v[i].y * (scale * sign)));
      }
    }
  }
}

__kernel __attribute__((reqd_work_group_size(256, 1, 1))) void
pass0(
    GLOBAL const real2* x, ulong x_offset, GLOBAL real2* out, ulong out_offset, const int64 first, const int items,
    const real sign, const real scale) {
  x += x_offset / sizeof *x;
  out += out_offset / sizeof *out;
  SHARED point held[1296] __attribute__((aligned(16)));
  pass0_tile(
      BLOCK, (line_t)items * 1,
      x + first * 64,
      out + first * 64,
      held, sign, scale);
}
