// fft 4093 complex64 batch 8198
// variant=stockham schedule=bluestein4093:32x16x16 columns=16 rows=1 points=64 lag=0 twiddles=products spare=16
// padding=8 staged=0
// for NVIDIA H100 80GB HBM3
//
// pass0: 8198 blocks of 128 threads, 65792 bytes of shared memory
//   first=0 items=8198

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

// Rows of 4093 points as bluestein4093:32x16x16, from x to out.
INLINE void pass0_tile(
    const line_t tile, const line_t lines, GLOBAL const real2* source, GLOBAL real2* target,
    GLOBAL const real2* roots32x256, GLOBAL const real2* roots16x16, GLOBAL const real2* chirp,
    GLOBAL const real2* filter,
    SHARED point* held, const real sign, const real scale) {
  enum { LENGTH = 4093, LINES = 1, PITCH = 8224, THREADS = 128 };
  const offset_t INNER = 1, SIBLINGS = 1, AXIS = 4093;

  // Radix 32.
  UNROLL for (uint round = 0; round < 2; round++) {
    enum { RADIX = 32, COUNT = 256, STRIDE = 257 };
    const uint item = round * THREADS + (uint)THREAD % THREADS;
    const uint line = item / COUNT, j = item % COUNT;
    const line_t id = tile * LINES + line, sibling = (id / INNER % SIBLINGS);
    SHARED point* const at = held + line * PITCH + j;
    point v[RADIX];
    {
      GLOBAL const real2* const from = source + (offset_t)(id / (INNER * SIBLINGS) * (4093 * INNER) + id % INNER);
      const offset_t start = 0 + (offset_t)j * 1;
      UNROLL for (int t = 0; t < RADIX; t++) {
        const offset_t on = (offset_t)t * COUNT * 1, n = start + on;
        real2 z = t * COUNT < LENGTH && j + t * COUNT < LENGTH ? *(from + start * INNER + on * INNER) : pair(0, 0);
        z.y *= sign;
        v[t] = z;
      }
    }
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = t * COUNT < LENGTH && j + t * COUNT < LENGTH ? times(v[t], uniform(TABLE(chirp + j, t * COUNT))) : uniform(pair(0, 0));
    dft32(v);
    {
      point w[RADIX], seeds[RADIX];
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) seeds[1 << bit] = uniform(TABLE(roots32x256 + j % 256, bit * 256));
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = t == (t & -t) ? seeds[t] : times(w[t & (t - 1)], seeds[t & -t]);
      UNROLL for (int t = 1; t < RADIX; t++) v[t] = times(v[t], w[t]);
    }
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // Radix 16.
  ROLLED for (uint round = 0; round < 4; round++) {
    enum { RADIX = 16, COUNT = 512, STRIDE = 16 };
    const uint item = round * THREADS + (uint)THREAD % THREADS;
    const uint line = item / COUNT, j = item % COUNT;
    SHARED point* const at = held + line * PITCH + j % 16 + j / 16 * 257;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    dft16(v);
    {
      point w[RADIX], seeds[RADIX];
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) seeds[1 << bit] = uniform(TABLE(roots16x16 + j % 16, bit * 16));
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = t == (t & -t) ? seeds[t] : times(w[t & (t - 1)], seeds[t & -t]);
      UNROLL for (int t = 1; t < RADIX; t++) v[t] = times(v[t], w[t]);
    }
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // Radix 16, the filter, and back.
  ROLLED for (uint round = 0; round < 4; round++) {
    enum { RADIX = 16, COUNT = 512, STRIDE = 1 };
    const uint item = round * THREADS + (uint)THREAD % THREADS;
    const uint line = item / COUNT, j = item % COUNT;
    SHARED point* const at = held + line * PITCH + j % 32 * 257 + j / 32 * 16;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    dft16(v);
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = times(v[t], uniform(TABLE(filter + j, t * COUNT)));
    dft16(v);
    UNROLL for (int t = 1; 2 * t < RADIX; t++) { const point z = v[t]; v[t] = v[RADIX - t]; v[RADIX - t] = z; }
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // Radix 16, backward.
  ROLLED for (uint round = 0; round < 4; round++) {
    enum { RADIX = 16, COUNT = 512, STRIDE = 16 };
    const uint item = round * THREADS + (uint)THREAD % THREADS;
    const uint line = item / COUNT, j = item % COUNT;
    SHARED point* const at = held + line * PITCH + j % 16 + j / 16 * 257;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    {
      point w[RADIX], seeds[RADIX];
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) seeds[1 << bit] = uniform(TABLE(roots16x16 + j % 16, bit * 16));
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = t == (t & -t) ? seeds[t] : times(w[t & (t - 1)], seeds[t & -t]);
      UNROLL for (int t = 1; t < RADIX; t++) v[t] = times(v[t], conjugate(w[t]));
    }
    dft16(v);
    UNROLL for (int t = 1; 2 * t < RADIX; t++) { const point z = v[t]; v[t] = v[RADIX - t]; v[RADIX - t] = z; }
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // Radix 32, backward.
  ROLLED for (uint round = 0; round < 2; round++) {
    enum { RADIX = 32, COUNT = 256, STRIDE = 257 };
    const uint item = round * THREADS + (uint)THREAD % THREADS;
    const uint line = item / COUNT, j = item % COUNT;
    const line_t id = tile * LINES + line, sibling = (id / INNER % SIBLINGS);
    SHARED point* const at = held + line * PITCH + j;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    {
      point w[RADIX], seeds[RADIX];
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) seeds[1 << bit] = uniform(TABLE(roots32x256 + j % 256, bit * 256));
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = t == (t & -t) ? seeds[t] : times(w[t & (t - 1)], seeds[t & -t]);
      UNROLL for (int t = 1; t < RADIX; t++) v[t] = times(v[t], conjugate(w[t]));
    }
    dft32(v);
    UNROLL for (int t = 1; 2 * t < RADIX; t++) { const point z = v[t]; v[t] = v[RADIX - t]; v[RADIX - t] = z; }
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = t * COUNT < LENGTH && j + t * COUNT < LENGTH ? times(v[t], uniform(TABLE(chirp + j, t * COUNT))) : uniform(pair(0, 0));
    GLOBAL real2* const to = target + (offset_t)(id / (INNER * SIBLINGS) * (4093 * INNER) + id % INNER);
    const offset_t start = 0 + (offset_t)j * 1;
    UNROLL for (int t = 0; t < RADIX; t++) {
      const offset_t on = (offset_t)t * COUNT * 1, n = start + on;
      real2 z = v[t];
      if (t * COUNT < LENGTH && j + t * COUNT < LENGTH) WRITE(to + start * INNER + on * INNER, pair(z.x * scale, z.y * (scale * sign)));
    }
  }
}

extern "C" __global__ void __launch_bounds__(128, 3)
pass0(
    const real2* x, real2* out, const real2* roots32x256, const real2* roots16x16,
    const real2* chirp, const real2* filter, const int64 first, const int items,
    const real sign, const real scale) {
  asm volatile("griddepcontrol.wait;" ::: "memory");  // for the kernel before this one
  extern __shared__ __align__(1024) char shared_memory[];
  point* const held = (point*)shared_memory;
  pass0_tile(
      BLOCK, (line_t)items * 1,
      x + first * 4093,
      out + first * 4093,
      roots32x256, roots16x16, chirp, filter, held, sign, scale);
}
