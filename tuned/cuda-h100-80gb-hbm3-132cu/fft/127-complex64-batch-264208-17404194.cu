// fft 127 complex64 batch 264208
// variant=stockham schedule=rader127:9x14 columns=16 rows=16 points=12 lag=0 twiddles=products spare=16 padding=8
// staged=0
// for NVIDIA H100 80GB HBM3
//
// pass0: 16513 blocks of 160 threads, 20224 bytes of shared memory
//   first=0 items=264208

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

// Rows of 127 points as rader127:9x14, from x to out.
INLINE void pass0_tile(
    const line_t tile, const line_t lines, GLOBAL const real2* source, GLOBAL real2* target,
    GLOBAL const real2* roots9x14, GLOBAL const ushort* inputs, GLOBAL const ushort* results,
    GLOBAL const real2* filter,
    SHARED point* held, const real sign, const real scale) {
  enum { LENGTH = 127, LINES = 16, PITCH = 158, THREADS = 160 };
  const offset_t INNER = 1, SIBLINGS = 1, AXIS = 127;

  // A copy.
  {
    enum { ROUNDS = 13, AT_ONCE = 13 };
    const offset_t start = tile * LINES * LENGTH + THREAD;
    const int left = min(lines - tile * LINES, (line_t)LINES) * LENGTH - THREAD;
    ROLLED for (int first = 0; first < ROUNDS; first += AT_ONCE) {
      point v[AT_ONCE];
      uint at[AT_ONCE];
      UNROLL for (int i = 0; i < AT_ONCE; i++) {
        const uint on = (first + i) * THREADS;
        at[i] = (int)on < left ? TABLE(inputs + THREAD, on) : 0;
        v[i] = (int)on < left ? *(source + start + first * THREADS + i * THREADS) : pair(0, 0);
      }
      UNROLL for (int i = 0; i < AT_ONCE; i++) {
        if ((first + i) * THREADS < left) held[at[i]] = pair(v[i].x, v[i].y * sign);
      }
    }
  }
  BARRIER();

  // Radix 9.
  UNROLL for (uint round = 0; round < 2; round++) {
    enum { RADIX = 9, COUNT = 14, STRIDE = 17 };
    const uint item = round * THREADS + (uint)THREAD;
    if (round == 1 && item >= LINES * COUNT) break;
    const uint line = item / COUNT, j = item % COUNT;
    SHARED point* const at = held + line * PITCH + j;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    dft9(v);
    {
      point w[RADIX], seeds[RADIX];
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) seeds[1 << bit] = uniform(TABLE(roots9x14 + j % 14, bit * 14));
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = t == (t & -t) ? seeds[t] : times(w[t & (t - 1)], seeds[t & -t]);
      UNROLL for (int t = 1; t < RADIX; t++) v[t] = times(v[t], w[t]);
    }
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // Radix 14, the filter, and back.
  UNROLL for (uint round = 0; round < 1; round++) {
    enum { RADIX = 14, COUNT = 9, STRIDE = 1 };
    const uint item = round * THREADS + (uint)THREAD;
    if (round == 0 && item >= LINES * COUNT) break;
    const uint line = item / COUNT, j = item % COUNT;
    SHARED point* const at = held + line * PITCH + j * 17;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    dft14(v);
    // Point zero is added to every bin, and bin zero is the sum of all the points.
    point zero = uniform(pair(0, 0));
    if (j % 9 == 0) zero = at[153], at[153] = plus(zero, v[0]);
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = times(v[t], uniform(TABLE(filter + j % 9, t * 9)));
    v[0] = plus(v[0], zero);
    dft14(v);
    UNROLL for (int t = 1; 2 * t < RADIX; t++) { const point z = v[t]; v[t] = v[RADIX - t]; v[RADIX - t] = z; }
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // Radix 9, backward.
  UNROLL for (uint round = 0; round < 2; round++) {
    enum { RADIX = 9, COUNT = 14, STRIDE = 17 };
    const uint item = round * THREADS + (uint)THREAD;
    if (round == 1 && item >= LINES * COUNT) break;
    const uint line = item / COUNT, j = item % COUNT;
    SHARED point* const at = held + line * PITCH + j;
    point v[RADIX];
    UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
    {
      point w[RADIX], seeds[RADIX];
      UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) seeds[1 << bit] = uniform(TABLE(roots9x14 + j % 14, bit * 14));
      UNROLL for (int t = 1; t < RADIX; t++) w[t] = t == (t & -t) ? seeds[t] : times(w[t & (t - 1)], seeds[t & -t]);
      UNROLL for (int t = 1; t < RADIX; t++) v[t] = times(v[t], conjugate(w[t]));
    }
    dft9(v);
    UNROLL for (int t = 1; 2 * t < RADIX; t++) { const point z = v[t]; v[t] = v[RADIX - t]; v[RADIX - t] = z; }
    UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
  }
  BARRIER();

  // A copy.
  {
    enum { ROUNDS = 13, AT_ONCE = 13 };
    const offset_t start = tile * LINES * LENGTH + THREAD;
    const int left = min(lines - tile * LINES, (line_t)LINES) * LENGTH - THREAD;
    ROLLED for (int first = 0; first < ROUNDS; first += AT_ONCE) {
      point v[AT_ONCE];
      uint at[AT_ONCE];
      UNROLL for (int i = 0; i < AT_ONCE; i++) {
        const uint on = (first + i) * THREADS;
        at[i] = (int)on < left ? TABLE(results + THREAD, on) : 0;
        v[i] = held[at[i]];
      }
      UNROLL for (int i = 0; i < AT_ONCE; i++) {
        if ((first + i) * THREADS < left) WRITE(target + start + first * THREADS + i * THREADS, pair(v[i].x * scale, v[i].y * (scale * sign)));
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(160, 6)
pass0(
    const real2* x, real2* out, const real2* roots9x14, const ushort* inputs,
    const ushort* results, const real2* filter, const int64 first, const int items,
    const real sign, const real scale) {
  asm volatile("griddepcontrol.wait;" ::: "memory");  // for the kernel before this one
  extern __shared__ __align__(1024) char shared_memory[];
  point* const held = (point*)shared_memory;
  pass0_tile(
      BLOCK, (line_t)items * 1,
      x + first * 127,
      out + first * 127,
      roots9x14, inputs, results, filter, held, sign, scale);
}
