// fft 1024 complex64 batch 4096
// variant=lanes schedule=8x8x16 lanes=8 padding=1 prefetch=1 twiddles=products
// for AMD EPYC
//
// pass0: 256 blocks of 1 threads, 66048 bytes of shared memory
//   first=0 items=4096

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

// Rows of 1024 points as 8x8x16, from x to out.
INLINE void pass0_tile(
    const line_t tile, const line_t lines, GLOBAL const real2* source, GLOBAL real2* target,
    GLOBAL const real2* roots8x128, GLOBAL const real2* roots8x16,
    SHARED point* held, const real sign, const real scale) {
  enum { LENGTH = 1024, PITCH = 1032, LINES = 16 };
  const offset_t INNER = 1, SIBLINGS = 1, AXIS = 1024;
  const offset_t COLUMNS = 1;
  ROLLED for (line_t first = tile * LINES; first < min((tile + 1) * LINES, lines); first += LANES) {
    offset_t sources[LANES], targets[LANES], columns[LANES], filters[LANES];
    for (int lane = 0; lane < LANES; lane++) {
      const line_t id = min(first + lane, lines - 1), sibling = (id / INNER % SIBLINGS);
      sources[lane] = (offset_t)(id / (INNER * SIBLINGS) * (1024 * INNER) + id % INNER) + (0) * INNER;
      targets[lane] = (offset_t)(id / (INNER * SIBLINGS) * (1024 * INNER) + id % INNER) + (0) * INNER;
      columns[lane] = sibling % COLUMNS, filters[lane] = sibling * LENGTH;
    }
    const bool columns_adjacent = adjacent(columns);

    uint j = 0;
    ROLLED for (; j + LANES / 2 <= LENGTH; j += LANES / 2) {
      lanes rows[LANES];
      UNROLL for (int lane = 0; lane < LANES; lane++) rows[lane] = LOAD(source + sources[lane] + j);
      transpose(rows);
      UNROLL for (uint i = 0; i < LANES / 2; i++) held[(j + i) % 128 + (j + i) / 128 * 129] = make(rows[2 * i], rows[2 * i + 1] * sign);
    }
    ROLLED for (; j < LENGTH; j++) {
      SHARED point* const at = held + j % 128 + j / 128 * 129;
      ROLLED for (int lane = 0; lane < LANES; lane++) {
        const line_t id = min(first + lane, lines - 1), sibling = (id / INNER % SIBLINGS);
        GLOBAL const real2* const from = source + (offset_t)(id / (INNER * SIBLINGS) * (1024 * INNER) + id % INNER);
        const offset_t start = 0 + (offset_t)j * 1, on = 0, n = start;
        real2 z = *(from + start * INNER + on * INNER);
        z.y *= sign;
        LANE(at->x, lane) = z.x, LANE(at->y, lane) = z.y;
      }
    }

    // Radix 8.
    ROLLED for (j = 0; j < 128; j++) {
      enum { RADIX = 8, COUNT = 128, STRIDE = 129 };
      SHARED point* const at = held + j;
      point v[RADIX];
      UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
      UNROLL for (int i = 0; i < RADIX * LANES; i += LINE) PREFETCH(target + targets[0] + j * RADIX * LANES + i);
      dft8(v);
      {
        point w[RADIX], seeds[RADIX];
        UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) seeds[1 << bit] = uniform(TABLE(roots8x128 + j % 128, bit * 128));
        UNROLL for (int t = 1; t < RADIX; t++) w[t] = t == (t & -t) ? seeds[t] : times(w[t & (t - 1)], seeds[t & -t]);
        UNROLL for (int t = 1; t < RADIX; t++) v[t] = times(v[t], w[t]);
      }
      UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
    }

    // Radix 8.
    ROLLED for (j = 0; j < 128; j++) {
      enum { RADIX = 8, COUNT = 128, STRIDE = 16 };
      SHARED point* const at = held + j % 16 + j / 16 * 129;
      point v[RADIX];
      UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
      dft8(v);
      {
        point w[RADIX], seeds[RADIX];
        UNROLL for (int bit = 0; 1 << bit < RADIX; bit++) seeds[1 << bit] = uniform(TABLE(roots8x16 + j % 16, bit * 16));
        UNROLL for (int t = 1; t < RADIX; t++) w[t] = t == (t & -t) ? seeds[t] : times(w[t & (t - 1)], seeds[t & -t]);
        UNROLL for (int t = 1; t < RADIX; t++) v[t] = times(v[t], w[t]);
      }
      UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
    }

    // Radix 16.
    ROLLED for (j = 0; j < 64; j++) {
      enum { RADIX = 16, COUNT = 64, STRIDE = 1 };
      SHARED point* const at = held + j % 8 * 129 + j / 8 * 16;
      point v[RADIX];
      UNROLL for (int t = 0; t < RADIX; t++) v[t] = at[t * STRIDE];
      UNROLL for (int i = 0; i < RADIX * LANES; i += LINE) PREFETCH(source + sources[0] + (LENGTH + j * RADIX) * LANES + i);
      dft16(v);
      UNROLL for (int t = 0; t < RADIX; t++) at[t * STRIDE] = v[t];
    }

    enum { BINS = 1024 };
    j = 0;
    ROLLED while (j + LANES / 2 <= BINS) {
      lanes rows[LANES];
      UNROLL for (uint i = 0; i < LANES / 2; i++, j++) {
        const point bin = held[j % 8 * 129 + j / 8 % 8 * 16 + j / 64], z = make(bin.x * scale, bin.y * (scale * sign));
        rows[2 * i] = z.x, rows[2 * i + 1] = z.y;
      }
      transpose(rows);
      UNROLL for (int lane = 0; lane < LANES; lane++) STORE(target + targets[lane] + j - LANES / 2, rows[lane]);
    }
    ROLLED for (; j < BINS; j++) {
      SHARED point* const at = held + (j % 8 * 129 + j / 8 % 8 * 16 + j / 64);
      ROLLED for (int lane = 0; lane < LANES && first + lane < lines; lane++) {
        const line_t id = first + lane, sibling = (id / INNER % SIBLINGS);
        GLOBAL real2* const to = target + (offset_t)(id / (INNER * SIBLINGS) * (1024 * INNER) + id % INNER);
        const offset_t start = 0 + (offset_t)j * 1, on = 0, n = start;
        real2 z = pair(LANE(at->x, lane), LANE(at->y, lane));
        WRITE(to + start * INNER + on * INNER, pair(z.x * scale, z.y * (scale * sign)));
      }
    }
  }
}

__kernel __attribute__((reqd_work_group_size(1, 1, 1))) void
pass0(
    GLOBAL const real2* x, ulong x_offset, GLOBAL real2* out, ulong out_offset, GLOBAL const real2* restrict roots8x128, ulong roots8x128_offset, GLOBAL const real2* restrict roots8x16, ulong roots8x16_offset,
    const int64 first, const int items, const real sign, const real scale) {
  x += x_offset / sizeof *x;
  out += out_offset / sizeof *out;
  roots8x128 += roots8x128_offset / sizeof *roots8x128;
  roots8x16 += roots8x16_offset / sizeof *roots8x16;
  SHARED point held[1032];
  pass0_tile(
      BLOCK, (line_t)items * 1,
      x + first * 1024,
      out + first * 1024,
      roots8x128, roots8x16, held, sign, scale);
}
