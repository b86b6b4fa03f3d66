// fft 4096 complex64 batch 1024
// variant=lanes schedule=8x8x8x8 lanes=8 padding=0 prefetch=0 twiddles=table
// for AMD EPYC
//
// pass0: 128 blocks of 1 threads, 262144 bytes of shared memory
//   first=0 items=1024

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
typedef float8 lanes;
typedef struct { lanes x, y; } point;
INLINE point make(lanes x, lanes y) { point z; z.x = x; z.y = y; return z; }
INLINE point times(point a, point b) { return make(fma(a.x, b.x, -a.y * b.y), fma(a.x, b.y, a.y * b.x)); }
INLINE point uniform(real2 z) { return make((lanes)z.x, (lanes)z.y); }
INLINE point plus(point a, point b) { return make(a.x + b.x, a.y + b.y); }
INLINE point minus(point a, point b) { return make(a.x - b.x, a.y - b.y); }
INLINE point conjugate(point a) { return make(a.x, -a.y); }
INLINE point turned(point a) { return make(a.y, -a.x); }  // times -i
INLINE point scaled(point a, real c) { return make(a.x * c, a.y * c); }
INLINE point plus_scaled(point sum, point a, real c) { return make(fma(a.x, (lanes)c, sum.x), fma(a.y, (lanes)c, sum.y)); }

// exp(-2 pi i exponent / order)
INLINE real2 unit_root(offset_t exponent, offset_t order) {
  const real half_turns = (real)(2 * exponent > order ? order - exponent : -exponent) * ((real)2 / order);
  return pair(cospi(half_turns), sinpi(half_turns));
}

enum { LANES = 8, LINE = 64 / sizeof(real2) };  // lines in a vector, points in a cache line
#define LOAD(address) vload8(0, (GLOBAL const real*)(address))
#define STORE(address, value) vstore8(value, 0, (GLOBAL real*)(address))
#define LANE(vector, lane) ((SHARED real*)&(vector))[lane]
#define BY_COLUMN(table, row) gather(table + (offset_t)(row) * COLUMNS, columns, columns_adjacent)
#define BY_SIBLING(table, index) gather(table + (index), filters, false)
#if 1 && defined __clang__
#define PREFETCH(address) __builtin_prefetch((const void*)(size_t)(address), 0, 2)
#else
#define PREFETCH(address)
#endif
INLINE point unzip(lanes a, lanes b) { return make((lanes)(a.even, b.even), (lanes)(a.odd, b.odd)); }
INLINE point zip(lanes a, lanes b) {
  point z;
  z.x.even = a.lo, z.x.odd = b.lo, z.y.even = a.hi, z.y.odd = b.hi;
  return z;
}

INLINE void transpose(lanes* rows) {
  UNROLL for (int round = 1; round < LANES; round *= 2) {
    point halves[LANES / 2];
    UNROLL for (int i = 0; i < LANES / 2; i++) halves[i] = unzip(rows[2 * i], rows[2 * i + 1]);
    UNROLL for (int i = 0; i < LANES / 2; i++) rows[i] = halves[i].x, rows[i + LANES / 2] = halves[i].y;
  }
}

INLINE bool adjacent(const offset_t* offsets) {
  bool all_are = true;
  UNROLL for (int lane = 1; lane < LANES; lane++) all_are &= offsets[lane] == offsets[0] + lane;
  return all_are;
}

INLINE point gather(GLOBAL const real2* from, const offset_t* offsets, bool are_adjacent) {
  if (are_adjacent) return unzip(LOAD(from + offsets[0]), LOAD(from + offsets[0] + LANES / 2));
  return unzip((lanes)(from[offsets[0]], from[offsets[1]], from[offsets[2]], from[offsets[3]]), (lanes)(from[offsets[4]], from[offsets[5]], from[offsets[6]], from[offsets[7]]));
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

// Rows of 4096 points as 8x8x8x8, from x to out.
INLINE void pass0_tile(
    const line_t tile, const line_t lines, GLOBAL const real2* source, GLOBAL real2* target,
    GLOBAL const real2* roots8x512, GLOBAL const real2* roots8x64, GLOBAL const real2* roots8x8,
    SHARED point* held, const real sign, const real scale) {
  enum { LENGTH = 4096, PITCH = 4096, LINES = 8 };
  const offset_t INNER = 1, SIBLINGS = 1, AXIS = 4096;
  const offset_t COLUMNS = 1;
  ROLLED for (line_t first = tile * LINES; first < min((tile + 1) * LINES, lines); first += LANES) {
    offset_t sources[LANES], targets[LANES], columns[LANES], filters[LANES];
    for (int lane = 0; lane < LANES; lane++) {
      const line_t id = min(first + lane, lines - 1), sibling = (id / INNER % SIBLINGS);
      sources[lane] = (offset_t)(id / (INNER * SIBLINGS) * (4096 * INNER) + id % INNER) + (0) * INNER;
      targets[lane] = (offset_t)(id / (INNER * SIBLINGS) * (4096 * INNER) + id % INNER) + (0) * INNER;
      columns[lane] = sibling % COLUMNS, filters[lane] = sibling * LENGTH;
    }
    const bool columns_adjacent = adjacent(columns);

    uint j = 0;
    ROLLED for (; j + LANES / 2 <= LENGTH; j += LANES / 2) {
      lanes rows[LANES];
      UNROLL for (int lane = 0; lane < LANES; lane++) rows[lane] = LOAD(source + sources[lane] + j);
      transpose(rows);
      UNROLL for (uint i = 0; i < LANES / 2; i++) held[(j + i)] = make(rows[2 * i], rows[2 * i + 1] * sign);
    }
    ROLLED for (; j < LENGTH; j++) {
      SHARED point* const at = held + j;
      ROLLED for (int lane = 0; lane < LANES; lane++) {
        const line_t id = min(first + lane, lines - 1), sibling = (id / INNER % SIBLINGS);
        GLOBAL const real2* const from = source + (offset_t)(id / (INNER * SIBLINGS) * (4096 * INNER) + id % INNER);
        const offset_t start = 0 + (offset_t)j * 1, on = 0, n = start;
        real2 z = *(from + start * INNER + on * INNER);
        z.y *= sign;
        LANE(at->x, lane) = z.x, LANE(at->y, lane) = z.y;
      }
    }

    // Radix 8.
    ROLLED for (j = 0; j < 512; j++) {
      enum { RADIX = 8, COUNT = 512, STRIDE = 512 };
      SHARED point* const at = held + j;
      point v[RADIX];
      UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
      dft8(v);
      UNROLL for (int t = 1; t < RADIX; t++) v[t] = times(v[t], (uniform(TABLE(roots8x512 + j % 512, (t - 1) * 512))));
      UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
    }

    // Radix 8.
    ROLLED for (j = 0; j < 512; j++) {
      enum { RADIX = 8, COUNT = 512, STRIDE = 64 };
      SHARED point* const at = held + j % 64 + j / 64 * 512;
      point v[RADIX];
      UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
      dft8(v);
      UNROLL for (int t = 1; t < RADIX; t++) v[t] = times(v[t], (uniform(TABLE(roots8x64 + j % 64, (t - 1) * 64))));
      UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
    }

    // Radix 8.
    ROLLED for (j = 0; j < 512; j++) {
      enum { RADIX = 8, COUNT = 512, STRIDE = 8 };
      SHARED point* const at = held + j % 8 + j / 8 * 64;
      point v[RADIX];
      UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
      dft8(v);
      UNROLL for (int t = 1; t < RADIX; t++) v[t] = times(v[t], (uniform(TABLE(roots8x8 + j % 8, (t - 1) * 8))));
      UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
    }

    // Radix 8.
    ROLLED for (j = 0; j < 512; j++) {
      enum { RADIX = 8, COUNT = 512, STRIDE = 1 };
      SHARED point* const at = held + j % 8 * 512 + j / 8 % 8 * 64 + j / 64 * 8;
      point v[RADIX];
      UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
      dft8(v);
      UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
    }

    enum { BINS = 4096 };
    j = 0;
    ROLLED while (j + LANES / 2 <= BINS) {
      lanes rows[LANES];
      UNROLL for (uint i = 0; i < LANES / 2; i++, j++) {
        const point bin = held[j % 8 * 512 + j / 8 % 8 * 64 + j / 64 % 8 * 8 + j / 512], z = make(bin.x * scale, bin.y * (scale * sign));
        rows[2 * i] = z.x, rows[2 * i + 1] = z.y;
      }
      transpose(rows);
      UNROLL for (int lane = 0; lane < LANES; lane++) STORE(target + targets[lane] + j - LANES / 2, rows[lane]);
    }
    ROLLED for (; j < BINS; j++) {
      SHARED point* const at = held + (j % 8 * 512 + j / 8 % 8 * 64 + j / 64 % 8 * 8 + j / 512);
      ROLLED for (int lane = 0; lane < LANES && first + lane < lines; lane++) {
        const line_t id = first + lane, sibling = (id / INNER % SIBLINGS);
        GLOBAL real2* const to = target + (offset_t)(id / (INNER * SIBLINGS) * (4096 * INNER) + id % INNER);
        const offset_t start = 0 + (offset_t)j * 1, on = 0, n = start;
        real2 z = pair(LANE(at->x, lane), LANE(at->y, lane));
        WRITE(to + start * INNER + on * INNER, pair(z.x * scale, z.y * (scale * sign)));
      }
    }
  }
}

__kernel __attribute__((reqd_work_group_size(1, 1, 1))) void
pass0(
    GLOBAL const real2* x, ulong x_offset, GLOBAL real2* out, ulong out_offset, GLOBAL const real2* restrict roots8x512, ulong roots8x512_offset, GLOBAL const real2* restrict roots8x64, ulong roots8x64_offset,
    GLOBAL const real2* restrict roots8x8, ulong roots8x8_offset, const int64 first, const int items, const real sign,
    const real scale) {
  x += x_offset / sizeof *x;
  out += out_offset / sizeof *out;
  roots8x512 += roots8x512_offset / sizeof *roots8x512;
  roots8x64 += roots8x64_offset / sizeof *roots8x64;
  roots8x8 += roots8x8_offset / sizeof *roots8x8;
  SHARED point held[4096];
  pass0_tile(
      BLOCK, (line_t)items * 1,
      x + first * 4096,
      out + first * 4096,
      roots8x512, roots8x64, roots8x8, held, sign, scale);
}
