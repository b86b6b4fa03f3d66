// fft 256 complex64 batch 131072
// variant=stockham schedule=8x32 columns=16 rows=2 points=8 lag=0 twiddles=table spare=32 padding=8 staged=2
// for NVIDIA H100 80GB HBM3
//
// pass0: 65536 blocks of 64 threads, 4368 bytes of shared memory
//   first=0 items=131072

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

// Rows of 256 points as 8x32, from x to out.
INLINE void pass0_tile(
    const line_t tile, const line_t lines, GLOBAL const real2* source, GLOBAL real2* target,
    GLOBAL const real2* roots8x32,
    SHARED point* held, const real sign, const real scale) {
  enum { LENGTH = 256, LINES = 2, PITCH = 273, THREADS = 64 };
  const offset_t INNER = 1, SIBLINGS = 1, AXIS = 256;

  // A copy.
  {
    enum { ROUNDS = 8, AT_ONCE = 8 };
    const offset_t start = tile * LINES * LENGTH + THREAD;
    const int left = min(lines - tile * LINES, (line_t)LINES) * LENGTH - THREAD;
    ROLLED for (int first = 0; first < ROUNDS; first += AT_ONCE) {
      point v[AT_ONCE];
      uint at[AT_ONCE];
      UNROLL for (int i = 0; i < AT_ONCE; i++) {
        const uint on = (first + i) * THREADS;
        at[i] = (int)on < left ? (on + THREAD) / LENGTH * PITCH + ((on + THREAD) % LENGTH) % 32 + ((on + THREAD) % LENGTH) / 32 * 34 : 0;
        v[i] = (int)on < left ? *(source + start + first * THREADS + i * THREADS) : pair(0, 0);
      }
      UNROLL for (int i = 0; i < AT_ONCE; i++) {
        if ((first + i) * THREADS < left) held[at[i]] = pair(v[i].x, v[i].y * sign);
      }
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);  // the target may be the source

  // Radix 8.
  UNROLL for (uint round = 0; round < 1; round++) {
    enum { RADIX = 8, COUNT = 32, STRIDE = 34 };
    const uint item = round * THREADS + (uint)THREAD % THREADS;
    const uint line = item / COUNT, j = item % COUNT;
    SHARED point* const at = held + line * PITCH + j;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    dft8(v);
    UNROLL for (int t = 1; t < RADIX; t++) v[t] = times(v[t], (uniform(TABLE(roots8x32 + j % 32, (t - 1) * 32))));
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // Radix 32.
  UNROLL for (uint round = 0; round < 1; round++) {
    enum { RADIX = 32, COUNT = 8, STRIDE = 1 };
    const uint item = round * THREADS + (uint)THREAD % THREADS;
    if (round == 0 && item >= LINES * COUNT) break;
    const uint line = item / COUNT, j = item % COUNT;
    SHARED point* const at = held + line * PITCH + j * 34;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    dft32(v);
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // A copy.
  {
    enum { ROUNDS = 8, AT_ONCE = 8 };
    const offset_t start = tile * LINES * LENGTH + THREAD;
    const int left = min(lines - tile * LINES, (line_t)LINES) * LENGTH - THREAD;
    ROLLED for (int first = 0; first < ROUNDS; first += AT_ONCE) {
      point v[AT_ONCE];
      uint at[AT_ONCE];
      UNROLL for (int i = 0; i < AT_ONCE; i++) {
        const uint on = (first + i) * THREADS;
        at[i] = (int)on < left ? (on + THREAD) / LENGTH * PITCH + ((on + THREAD) % LENGTH) % 8 * 34 + ((on + THREAD) % LENGTH) / 8 : 0;
        v[i] = held[at[i]];
      }
      UNROLL for (int i = 0; i < AT_ONCE; i++) {
        if ((first + i) * THREADS < left) WRITE(target + start + first * THREADS + i * THREADS, pair(v[i].x * scale, v[i].y * (scale * sign)));
      }
    }
  }
}

__kernel __attribute__((reqd_work_group_size(64, 1, 1))) void
pass0(
    GLOBAL const real2* x, ulong x_offset, GLOBAL real2* out, ulong out_offset, GLOBAL const real2* restrict roots8x32, ulong roots8x32_offset, const int64 first,
    const int items, const real sign, const real scale) {
  x += x_offset / sizeof *x;
  out += out_offset / sizeof *out;
  roots8x32 += roots8x32_offset / sizeof *roots8x32;
  SHARED point held[546] __attribute__((aligned(16)));
  pass0_tile(
      BLOCK, (line_t)items * 1,
      x + first * 256,
      out + first * 256,
      roots8x32, held, sign, scale);
}
