// gemm 1000x1000x1000 float64
// variant=cpu micro_m=6 micro_vectors=3 pack_a=0 tile_k=192 block_kib=128 job_rows=4096 cut_k=0
// for AMD EPYC
//
// gemm: 14 blocks of 1 threads
//   lda=1000 step_a=1000000 ldb=1000 step_b=1000000 ldc=1000 step_c=1000000 m=1000 n=1000 k=1000 batch=1 tiles_m=1 tiles_n=14 cuts=1 tile_k=192
// sum_parts: 0 blocks of 1 threads
//   ldc=1000 step_c=1000000 m=1000 n=1000 k=1000 batch=1 cuts=1
// workspace parts: 0 bytes

#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define GLOBAL __global
#define SHARED __local
#define INLINE static inline __attribute__((always_inline))
#define THREAD ((int)get_local_id(0))
#define BLOCK ((int)get_group_id(0))
#define BLOCKS ((int)get_num_groups(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
typedef long int64;
#define UNROLL _Pragma("unroll")

// Arrays hold `element`s (float64); arithmetic is done in `real`.
typedef double element, element1;
typedef double2 element2;
typedef double real, real1;
typedef double2 real2;
#define widen(x) (x)
#define narrow(x) (x)

// One work-item takes a tile of C and walks K in blocks. A block of B is packed into panels, [panel][k][MICRO_N], that
// stay in the second-level cache. A strip of MICRO_M rows of A meets each panel in turn, and the MICRO_M x MICRO_N sums
// of one meeting stay in registers. The next strip and C are prefetched meanwhile, a little at a time.
typedef double8 lanes;
enum { LANES = 8, LINE = 8 };  // reals in a vector, elements in a cache line
#define VECTOR(address) (*(SHARED lanes*)(address))
#define LOAD(address) vload8(0, address)
#if 1 && defined __clang__
#define PREFETCH(address) __builtin_prefetch((const void*)(size_t)(address))
#else
#define PREFETCH(address)
#endif
#define ROLLED _Pragma("nounroll")

enum { MICRO_M = 6, SHORT_M = 3, MICRO_N = 24, TURN = 4 };
enum { ROOM = 32624, STRIP = 6, PITCH = 520 };

// Where share `i` of `shares` starts, when `size` is dealt evenly in whole `grain`s.
INLINE int64 border(int i, int shares, int64 size, int grain) {
  return i == 0 ? 0 : i == shares ? size : min(size, (size + grain - 1) / grain * i / shares * grain);
}

INLINE void update(GLOBAL real* to, double8 sum, real scale, real keep) {
  vstore8(keep == 0 ? scale * sum : scale * sum + keep * vload8(0, to), 0, to);
}
INLINE void update4(GLOBAL real* to, double4 sum, real scale, real keep) {
  vstore4(keep == 0 ? scale * sum : scale * sum + keep * vload4(0, to), 0, to);
}
INLINE void update2(GLOBAL real* to, double2 sum, real scale, real keep) {
  vstore2(keep == 0 ? scale * sum : scale * sum + keep * vload2(0, to), 0, to);
}
INLINE void update1(GLOBAL real* to, real sum, real scale, real keep) {
  *to = keep == 0 ? scale * sum : scale * sum + keep * *to;
}

__attribute__((noinline)) void update_block(
    GLOBAL real* to, int64 ld, SHARED const real* sums, int pitch, int rows, int columns, real scale, real keep) {
  ROLLED for (int i = 0; i < rows; i++, to += ld, sums += pitch) {
    int j = 0;
    ROLLED for (; j + LANES <= columns; j += LANES) update(to + j, VECTOR(sums + j), scale, keep);
    if (columns & 4) update4(to + j, vload4(0, sums + j), scale, keep), j += 4;
    if (columns & 2) update2(to + j, vload2(0, sums + j), scale, keep), j += 2;
    if (columns & 1) update1(to + j, sums[j], scale, keep);
  }
}

INLINE void pack_b(SHARED real* to, int panel_size, GLOBAL const element* b, int64 ldb, int columns, int depth) {
  ROLLED for (int p = 0; p < depth; p++, b += ldb, to += MICRO_N) {
    SHARED real* panel = to;
    int j = 0;
    ROLLED for (; j + MICRO_N <= columns; j += MICRO_N, panel += panel_size) {
      UNROLL for (int e = 0; e < MICRO_N; e += LINE) PREFETCH(b + 4 * ldb + j + e);
      UNROLL for (int e = 0; e < MICRO_N; e += LANES) VECTOR(panel + e) = LOAD(b + j + e);
    }
    if (j < columns) {
      UNROLL for (int e = 0; e < MICRO_N; e += LANES) VECTOR(panel + e) = j + e + LANES <= columns ? LOAD(b + j + e) : 0;
      ROLLED for (int e = (columns - j) & -LANES; e < columns - j; e++) panel[e] = widen(b[j + e]);
    }
  }
}

__kernel __attribute__((vec_type_hint(lanes))) __attribute__((reqd_work_group_size(1, 1, 1))) void
gemm(
    GLOBAL const element* restrict a, ulong a_offset, const int64 lda, const int64 step_a, GLOBAL const element* restrict b, ulong b_offset,
    const int64 ldb, const int64 step_b, GLOBAL real* restrict parts, ulong parts_offset, GLOBAL element* restrict c, ulong c_offset,
    const int64 ldc, const int64 step_c, const real alpha, const real beta,
    const int64 m, const int64 n, const int64 k, const int64 batch,
    const int tiles_m, const int tiles_n, const int cuts, const int tile_k) {
  a += a_offset / sizeof *a;
  b += b_offset / sizeof *b;
  parts += parts_offset / sizeof *parts;
  c += c_offset / sizeof *c;
  SHARED lanes room[ROOM / LANES], edge[MICRO_M * MICRO_N / LANES];
  SHARED real* const packed_b = (SHARED real*)room;
  int tile_m = 0, tile_n = 0, cut = 0, matrix = BLOCK;
  if (tiles_n > 1) tile_n = matrix % tiles_n, matrix /= tiles_n;  // a tiny matrix costs less than these divisions
  if (tiles_m > 1) tile_m = matrix % tiles_m, matrix /= tiles_m;
  if (cuts > 1) cut = matrix % cuts, matrix /= cuts;
  const int64 top = border(tile_m, tiles_m, m, MICRO_M), left = border(tile_n, tiles_n, n, MICRO_N);
  const int rows = border(tile_m + 1, tiles_m, m, MICRO_M) - top;
  const int columns = border(tile_n + 1, tiles_n, n, MICRO_N) - left;
  const int64 first = border(cut, cuts, k, LANES), last = border(cut + 1, cuts, k, LANES);
  a += matrix * step_a + top * lda;
  b += matrix * step_b + left;
  GLOBAL real* out = cuts > 1 ? parts + (matrix * cuts + cut) * m * n : c + matrix * step_c;
  const int64 ldo = cuts > 1 ? n : ldc;
  const real scale = cuts > 1 ? 1 : alpha, keep = cuts > 1 ? 0 : beta;
  out += top * ldo + left;

  const int panels = (columns + MICRO_N - 1) / MICRO_N;
  const int panel_size = tile_k * MICRO_N + 8;  // the spare line keeps panels in different cache sets

  const int64 blocks = (last - first + tile_k - 1) / tile_k;
  for (int block = 0; block < blocks; block++) {
    const int64 start = first + border(block, blocks, last - first, LANES);
    const int depth = first + border(block + 1, blocks, last - first, LANES) - start;
    const int stint = (depth + MICRO_M * TURN - 1) / (MICRO_M * TURN) * TURN;  // steps between prefetches
    const int share = (depth + panels * LINE) / panels & -LINE;  // of each row of the next strip, for one meeting
    const real kept = block ? 1 : keep;
    pack_b(packed_b, panel_size, b + start * ldb, ldb, columns, depth);
    for (int i = 0; i < rows; i += MICRO_M) {
      const int height = min(rows - i, (int)MICRO_M);
      GLOBAL const element* const from = a + i * lda + start;
      GLOBAL const element* next = from + MICRO_M * lda;
      GLOBAL const real* const row0 = from + min(0, height - 1) * lda;
      GLOBAL const real* const row1 = from + min(1, height - 1) * lda;
      GLOBAL const real* const row2 = from + min(2, height - 1) * lda;
      GLOBAL const real* const row3 = from + min(3, height - 1) * lda;
      GLOBAL const real* const row4 = from + min(4, height - 1) * lda;
      GLOBAL const real* const row5 = from + min(5, height - 1) * lda;
      ROLLED for (int j = 0; j < columns; j += MICRO_N, next += share) {
        SHARED const real* const panel = packed_b + j / MICRO_N * panel_size;
        GLOBAL real* const to = out + i * ldo + j;
        const int width = min(columns - j, (int)MICRO_N);
        if (width <= 1 * LANES) {
          lanes sum0_0 = 0;
          lanes sum1_0 = 0;
          lanes sum2_0 = 0;
          lanes sum3_0 = 0;
          lanes sum4_0 = 0;
          lanes sum5_0 = 0;
          lanes x, y0;
          int64 p = 0;
          ROLLED for (int r = 0; r < MICRO_M; r++) {
            UNROLL for (int e = 0; e < 1 * LANES + 8; e += 8) PREFETCH(to + r * ldo + e);
            ROLLED for (int e = 0; e < share; e += LINE) PREFETCH(next + r * lda + e);
            ROLLED for (const int64 stop = min(p + stint, (int64)depth); p + 1 <= stop; p += 1) {
              y0 = VECTOR(panel + p * MICRO_N + 0 * LANES);
              x = row0[p]; sum0_0 = fma(x, y0, sum0_0);
              x = row1[p]; sum1_0 = fma(x, y0, sum1_0);
              x = row2[p]; sum2_0 = fma(x, y0, sum2_0);
              x = row3[p]; sum3_0 = fma(x, y0, sum3_0);
              x = row4[p]; sum4_0 = fma(x, y0, sum4_0);
              x = row5[p]; sum5_0 = fma(x, y0, sum5_0);
            }
          }
          edge[0] = sum0_0;
          edge[3] = sum1_0;
          edge[6] = sum2_0;
          edge[9] = sum3_0;
          edge[12] = sum4_0;
          edge[15] = sum5_0;

        } else if (width <= 2 * LANES) {
          lanes sum0_0 = 0, sum0_1 = 0;
          lanes sum1_0 = 0, sum1_1 = 0;
          lanes sum2_0 = 0, sum2_1 = 0;
          lanes sum3_0 = 0, sum3_1 = 0;
          lanes sum4_0 = 0, sum4_1 = 0;
          lanes sum5_0 = 0, sum5_1 = 0;
          lanes x, y0, y1;
          int64 p = 0;
          ROLLED for (int r = 0; r < MICRO_M; r++) {
            UNROLL for (int e = 0; e < 2 * LANES + 8; e += 8) PREFETCH(to + r * ldo + e);
            ROLLED for (int e = 0; e < share; e += LINE) PREFETCH(next + r * lda + e);
            ROLLED for (const int64 stop = min(p + stint, (int64)depth); p + 1 <= stop; p += 1) {
              y0 = VECTOR(panel + p * MICRO_N + 0 * LANES); y1 = VECTOR(panel + p * MICRO_N + 1 * LANES);
              x = row0[p]; sum0_0 = fma(x, y0, sum0_0); sum0_1 = fma(x, y1, sum0_1);
              x = row1[p]; sum1_0 = fma(x, y0, sum1_0); sum1_1 = fma(x, y1, sum1_1);
              x = row2[p]; sum2_0 = fma(x, y0, sum2_0); sum2_1 = fma(x, y1, sum2_1);
              x = row3[p]; sum3_0 = fma(x, y0, sum3_0); sum3_1 = fma(x, y1, sum3_1);
              x = row4[p]; sum4_0 = fma(x, y0, sum4_0); sum4_1 = fma(x, y1, sum4_1);
              x = row5[p]; sum5_0 = fma(x, y0, sum5_0); sum5_1 = fma(x, y1, sum5_1);
            }
          }
          edge[0] = sum0_0; edge[1] = sum0_1;
          edge[3] = sum1_0; edge[4] = sum1_1;
          edge[6] = sum2_0; edge[7] = sum2_1;
          edge[9] = sum3_0; edge[10] = sum3_1;
          edge[12] = sum4_0; edge[13] = sum4_1;
          edge[15] = sum5_0; edge[16] = sum5_1;

        } else if (height <= SHORT_M) {
          lanes sum0_0 = 0, sum0_1 = 0, sum0_2 = 0;
          lanes sum1_0 = 0, sum1_1 = 0, sum1_2 = 0;
          lanes sum2_0 = 0, sum2_1 = 0, sum2_2 = 0;
          lanes x, y0, y1, y2;
          int64 p = 0;
          ROLLED for (int r = 0; r < MICRO_M; r++) {
            UNROLL for (int e = 0; e < 3 * LANES + 8; e += 8) PREFETCH(to + r * ldo + e);
            ROLLED for (int e = 0; e < share; e += LINE) PREFETCH(next + r * lda + e);
            ROLLED for (const int64 stop = min(p + stint, (int64)depth); p + 1 <= stop; p += 1) {
              y0 = VECTOR(panel + p * MICRO_N + 0 * LANES); y1 = VECTOR(panel + p * MICRO_N + 1 * LANES); y2 = VECTOR(panel + p * MICRO_N + 2 * LANES);
              x = row0[p]; sum0_0 = fma(x, y0, sum0_0); sum0_1 = fma(x, y1, sum0_1); sum0_2 = fma(x, y2, sum0_2);
              x = row1[p]; sum1_0 = fma(x, y0, sum1_0); sum1_1 = fma(x, y1, sum1_1); sum1_2 = fma(x, y2, sum1_2);
              x = row2[p]; sum2_0 = fma(x, y0, sum2_0); sum2_1 = fma(x, y1, sum2_1); sum2_2 = fma(x, y2, sum2_2);
            }
          }
          edge[0] = sum0_0; edge[1] = sum0_1; edge[2] = sum0_2;
          edge[3] = sum1_0; edge[4] = sum1_1; edge[5] = sum1_2;
          edge[6] = sum2_0; edge[7] = sum2_1; edge[8] = sum2_2;

        } else {
          lanes sum0_0 = 0, sum0_1 = 0, sum0_2 = 0;
          lanes sum1_0 = 0, sum1_1 = 0, sum1_2 = 0;
          lanes sum2_0 = 0, sum2_1 = 0, sum2_2 = 0;
          lanes sum3_0 = 0, sum3_1 = 0, sum3_2 = 0;
          lanes sum4_0 = 0, sum4_1 = 0, sum4_2 = 0;
          lanes sum5_0 = 0, sum5_1 = 0, sum5_2 = 0;
          lanes x, y0, y1, y2;
          int64 p = 0;
          ROLLED for (int r = 0; r < MICRO_M; r++) {
            UNROLL for (int e = 0; e < 3 * LANES + 8; e += 8) PREFETCH(to + r * ldo + e);
            ROLLED for (int e = 0; e < share; e += LINE) PREFETCH(next + r * lda + e);
            ROLLED for (const int64 stop = min(p + stint, (int64)depth); p + 4 <= stop; p += 4) {
              y0 = VECTOR(panel + p * MICRO_N + 0 * LANES); y1 = VECTOR(panel + p * MICRO_N + 1 * LANES); y2 = VECTOR(panel + p * MICRO_N + 2 * LANES);
              x = row0[p]; sum0_0 = fma(x, y0, sum0_0); sum0_1 = fma(x, y1, sum0_1); sum0_2 = fma(x, y2, sum0_2);
              x = row1[p]; sum1_0 = fma(x, y0, sum1_0); sum1_1 = fma(x, y1, sum1_1); sum1_2 = fma(x, y2, sum1_2);
              x = row2[p]; sum2_0 = fma(x, y0, sum2_0); sum2_1 = fma(x, y1, sum2_1); sum2_2 = fma(x, y2, sum2_2);
              x = row3[p]; sum3_0 = fma(x, y0, sum3_0); sum3_1 = fma(x, y1, sum3_1); sum3_2 = fma(x, y2, sum3_2);
              x = row4[p]; sum4_0 = fma(x, y0, sum4_0); sum4_1 = fma(x, y1, sum4_1); sum4_2 = fma(x, y2, sum4_2);
              x = row5[p]; sum5_0 = fma(x, y0, sum5_0); sum5_1 = fma(x, y1, sum5_1); sum5_2 = fma(x, y2, sum5_2);
              y0 = VECTOR(panel + (p + 1) * MICRO_N + 0 * LANES); y1 = VECTOR(panel + (p + 1) * MICRO_N + 1 * LANES); y2 = VECTOR(panel + (p + 1) * MICRO_N + 2 * LANES);
              x = row0[(p + 1)]; sum0_0 = fma(x, y0, sum0_0); sum0_1 = fma(x, y1, sum0_1); sum0_2 = fma(x, y2, sum0_2);
              x = row1[(p + 1)]; sum1_0 = fma(x, y0, sum1_0); sum1_1 = fma(x, y1, sum1_1); sum1_2 = fma(x, y2, sum1_2);
              x = row2[(p + 1)]; sum2_0 = fma(x, y0, sum2_0); sum2_1 = fma(x, y1, sum2_1); sum2_2 = fma(x, y2, sum2_2);
              x = row3[(p + 1)]; sum3_0 = fma(x, y0, sum3_0); sum3_1 = fma(x, y1, sum3_1); sum3_2 = fma(x, y2, sum3_2);
              x = row4[(p + 1)]; sum4_0 = fma(x, y0, sum4_0); sum4_1 = fma(x, y1, sum4_1); sum4_2 = fma(x, y2, sum4_2);
              x = row5[(p + 1)]; sum5_0 = fma(x, y0, sum5_0); sum5_1 = fma(x, y1, sum5_1); sum5_2 = fma(x, y2, sum5_2);
              y0 = VECTOR(panel + (p + 2) * MICRO_N + 0 * LANES); y1 = VECTOR(panel + (p + 2) * MICRO_N + 1 * LANES); y2 = VECTOR(panel + (p + 2) * MICRO_N + 2 * LANES);
              x = row0[(p + 2)]; sum0_0 = fma(x, y0, sum0_0); sum0_1 = fma(x, y1, sum0_1); sum0_2 = fma(x, y2, sum0_2);
              x = row1[(p + 2)]; sum1_0 = fma(x, y0, sum1_0); sum1_1 = fma(x, y1, sum1_1); sum1_2 = fma(x, y2, sum1_2);
              x = row2[(p + 2)]; sum2_0 = fma(x, y0, sum2_0); sum2_1 = fma(x, y1, sum2_1); sum2_2 = fma(x, y2, sum2_2);
              x = row3[(p + 2)]; sum3_0 = fma(x, y0, sum3_0); sum3_1 = fma(x, y1, sum3_1); sum3_2 = fma(x, y2, sum3_2);
              x = row4[(p + 2)]; sum4_0 = fma(x, y0, sum4_0); sum4_1 = fma(x, y1, sum4_1); sum4_2 = fma(x, y2, sum4_2);
              x = row5[(p + 2)]; sum5_0 = fma(x, y0, sum5_0); sum5_1 = fma(x, y1, sum5_1); sum5_2 = fma(x, y2, sum5_2);
              y0 = VECTOR(panel + (p + 3) * MICRO_N + 0 * LANES); y1 = VECTOR(panel + (p + 3) * MICRO_N + 1 * LANES); y2 = VECTOR(panel + (p + 3) * MICRO_N + 2 * LANES);
              x = row0[(p + 3)]; sum0_0 = fma(x, y0, sum0_0); sum0_1 = fma(x, y1, sum0_1); sum0_2 = fma(x, y2, sum0_2);
              x = row1[(p + 3)]; sum1_0 = fma(x, y0, sum1_0); sum1_1 = fma(x, y1, sum1_1); sum1_2 = fma(x, y2, sum1_2);
              x = row2[(p + 3)]; sum2_0 = fma(x, y0, sum2_0); sum2_1 = fma(x, y1, sum2_1); sum2_2 = fma(x, y2, sum2_2);
              x = row3[(p + 3)]; sum3_0 = fma(x, y0, sum3_0); sum3_1 = fma(x, y1, sum3_1); sum3_2 = fma(x, y2, sum3_2);
              x = row4[(p + 3)]; sum4_0 = fma(x, y0, sum4_0); sum4_1 = fma(x, y1, sum4_1); sum4_2 = fma(x, y2, sum4_2);
              x = row5[(p + 3)]; sum5_0 = fma(x, y0, sum5_0); sum5_1 = fma(x, y1, sum5_1); sum5_2 = fma(x, y2, sum5_2);
            }
          }
          ROLLED for (; p < depth; p++) {
            y0 = VECTOR(panel + p * MICRO_N + 0 * LANES); y1 = VECTOR(panel + p * MICRO_N + 1 * LANES); y2 = VECTOR(panel + p * MICRO_N + 2 * LANES);
            x = row0[p]; sum0_0 = fma(x, y0, sum0_0); sum0_1 = fma(x, y1, sum0_1); sum0_2 = fma(x, y2, sum0_2);
            x = row1[p]; sum1_0 = fma(x, y0, sum1_0); sum1_1 = fma(x, y1, sum1_1); sum1_2 = fma(x, y2, sum1_2);
            x = row2[p]; sum2_0 = fma(x, y0, sum2_0); sum2_1 = fma(x, y1, sum2_1); sum2_2 = fma(x, y2, sum2_2);
            x = row3[p]; sum3_0 = fma(x, y0, sum3_0); sum3_1 = fma(x, y1, sum3_1); sum3_2 = fma(x, y2, sum3_2);
            x = row4[p]; sum4_0 = fma(x, y0, sum4_0); sum4_1 = fma(x, y1, sum4_1); sum4_2 = fma(x, y2, sum4_2);
            x = row5[p]; sum5_0 = fma(x, y0, sum5_0); sum5_1 = fma(x, y1, sum5_1); sum5_2 = fma(x, y2, sum5_2);
          }
          if (height == MICRO_M && width == MICRO_N) {
            if (kept == 0) {
              update(to + 0 * ldo + 0 * LANES, sum0_0, scale, 0); update(to + 0 * ldo + 1 * LANES, sum0_1, scale, 0); update(to + 0 * ldo + 2 * LANES, sum0_2, scale, 0);
              update(to + 1 * ldo + 0 * LANES, sum1_0, scale, 0); update(to + 1 * ldo + 1 * LANES, sum1_1, scale, 0); update(to + 1 * ldo + 2 * LANES, sum1_2, scale, 0);
              update(to + 2 * ldo + 0 * LANES, sum2_0, scale, 0); update(to + 2 * ldo + 1 * LANES, sum2_1, scale, 0); update(to + 2 * ldo + 2 * LANES, sum2_2, scale, 0);
              update(to + 3 * ldo + 0 * LANES, sum3_0, scale, 0); update(to + 3 * ldo + 1 * LANES, sum3_1, scale, 0); update(to + 3 * ldo + 2 * LANES, sum3_2, scale, 0);
              update(to + 4 * ldo + 0 * LANES, sum4_0, scale, 0); update(to + 4 * ldo + 1 * LANES, sum4_1, scale, 0); update(to + 4 * ldo + 2 * LANES, sum4_2, scale, 0);
              update(to + 5 * ldo + 0 * LANES, sum5_0, scale, 0); update(to + 5 * ldo + 1 * LANES, sum5_1, scale, 0); update(to + 5 * ldo + 2 * LANES, sum5_2, scale, 0);
            } else {
              update(to + 0 * ldo + 0 * LANES, sum0_0, scale, kept); update(to + 0 * ldo + 1 * LANES, sum0_1, scale, kept); update(to + 0 * ldo + 2 * LANES, sum0_2, scale, kept);
              update(to + 1 * ldo + 0 * LANES, sum1_0, scale, kept); update(to + 1 * ldo + 1 * LANES, sum1_1, scale, kept); update(to + 1 * ldo + 2 * LANES, sum1_2, scale, kept);
              update(to + 2 * ldo + 0 * LANES, sum2_0, scale, kept); update(to + 2 * ldo + 1 * LANES, sum2_1, scale, kept); update(to + 2 * ldo + 2 * LANES, sum2_2, scale, kept);
              update(to + 3 * ldo + 0 * LANES, sum3_0, scale, kept); update(to + 3 * ldo + 1 * LANES, sum3_1, scale, kept); update(to + 3 * ldo + 2 * LANES, sum3_2, scale, kept);
              update(to + 4 * ldo + 0 * LANES, sum4_0, scale, kept); update(to + 4 * ldo + 1 * LANES, sum4_1, scale, kept); update(to + 4 * ldo + 2 * LANES, sum4_2, scale, kept);
              update(to + 5 * ldo + 0 * LANES, sum5_0, scale, kept); update(to + 5 * ldo + 1 * LANES, sum5_1, scale, kept); update(to + 5 * ldo + 2 * LANES, sum5_2, scale, kept);
            }
            continue;
          }
          edge[0] = sum0_0; edge[1] = sum0_1; edge[2] = sum0_2;
          edge[3] = sum1_0; edge[4] = sum1_1; edge[5] = sum1_2;
          edge[6] = sum2_0; edge[7] = sum2_1; edge[8] = sum2_2;
          edge[9] = sum3_0; edge[10] = sum3_1; edge[11] = sum3_2;
          edge[12] = sum4_0; edge[13] = sum4_1; edge[14] = sum4_2;
          edge[15] = sum5_0; edge[16] = sum5_1; edge[17] = sum5_2;

        }
        update_block(to, ldo, (SHARED real*)edge, MICRO_N, height, width, scale, kept);
      }
    }
  }
}

// Adds the `cuts` dense partial products of each matrix in order, and writes C. A block takes an even share of rows.
__kernel __attribute__((reqd_work_group_size(1, 1, 1))) void
sum_parts(
    GLOBAL real* restrict parts, ulong parts_offset, GLOBAL element* restrict c, ulong c_offset, const int64 ldc, const int64 step_c,
    const real alpha, const real beta, const int64 m, const int64 n,
    const int64 k, const int64 batch, const int cuts) {
  parts += parts_offset / sizeof *parts;
  c += c_offset / sizeof *c;
  const int64 share = (batch * m + BLOCKS - 1) / BLOCKS;
  for (int64 row = BLOCK * share; row < min(batch * m, (BLOCK + 1) * share); row++) {
    GLOBAL real* const sums = parts + (row / m * cuts * m + row % m) * n;
    GLOBAL element* const to = c + row / m * step_c + row % m * ldc;
    for (int64 cut = 1; cut < cuts; cut++) {
      for (int64 j = 0; j < n; j++) sums[j] += sums[cut * m * n + j];
    }
    if (beta == 0) {
      for (int64 j = 0; j < n; j++) to[j] = narrow(alpha * sums[j]);
    } else {
      for (int64 j = 0; j < n; j++) to[j] = narrow(fma(beta, widen(to[j]), alpha * sums[j]));
    }
  }
}
