// gemm 12000x24x3000 float32
// variant=cpu_direct micro_m=8 micro_vectors=3 tile_k=256 prefetch=1 flip=0 narrowing=2 cut_k=0
// for AMD EPYC
//
// gemm: 6 blocks of 1 threads
//   lda=3000 step_a=36000000 ldb=24 step_b=72000 ldc=24 step_c=288000 m=12000 n=24 k=3000 batch=1 tiles_m=6 tiles_n=1 cuts=1 tile_k=256
// sum_parts: 0 blocks of 1 threads
//   ldc=24 step_c=288000 m=12000 n=24 k=3000 batch=1 cuts=1
// workspace parts: 0 bytes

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

// Nothing is packed. One work-item keeps the sums of a tile of C in local memory, and sweeps `tile_k` rows of B at a
// time from left to right, so that B is read as a few long streams. Elements of A are broadcast from where they lie.
typedef float8 lanes;
enum { LANES = 8, LINE = 16 };  // reals in a vector, elements in a cache line
#define VECTOR(address) (*(SHARED lanes*)(address))
#define LOAD(address) vload8(0, address)
#if 1 && defined __clang__
#define PREFETCH(address) __builtin_prefetch((const void*)(size_t)(address))
#else
#define PREFETCH(address)
#endif
#define ROLLED _Pragma("nounroll")

enum { MICRO_M = 8, MICRO_N = 24, ROOM = 65536 };

// Where share `i` of `shares` starts, when `size` is dealt evenly in whole `grain`s.
INLINE int64 border(int i, int shares, int64 size, int grain) {
  return i == 0 ? 0 : i == shares ? size : min(size, (size + grain - 1) / grain * i / shares * grain);
}

INLINE void update(GLOBAL real* to, float8 sum, real scale, real keep) {
  vstore8(keep == 0 ? scale * sum : scale * sum + keep * vload8(0, to), 0, to);
}
INLINE void update4(GLOBAL real* to, float4 sum, real scale, real keep) {
  vstore4(keep == 0 ? scale * sum : scale * sum + keep * vload4(0, to), 0, to);
}
INLINE void update2(GLOBAL real* to, float2 sum, real scale, real keep) {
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
  SHARED lanes room[ROOM / LANES];
  SHARED real* const sums = (SHARED real*)room;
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

  const int padded = (columns + LANES - 1) & -LANES, pitch = padded | LANES;  // odd in vectors, to spread cache sets

  // A ragged last vector reads on into the next row, and its spare lanes are dropped. B's last rows have no next.
  const int64 remaining = max((int64)0, (batch - 1) * step_b) - matrix * step_b + n - left;
  int64 safe = last;
  while (safe > first && (k - safe) * ldb + remaining < padded) safe--;

  const bool straight = last - first <= tile_k && columns == padded;  // one sweep of whole vectors, from registers to C
  const int lead = min(2 * MICRO_N, padded);
  int64 start = first;
  do {
    const int depth = min(safe - start, (int64)tile_k);
    int j = 0;
    ROLLED for (; j + 3 * LANES <= padded; j += 3 * LANES) {
      const int64 ahead = j + lead < padded ? lead : lead - padded + depth * ldb;  // wraps to the next sweep
      ROLLED for (int i = 0; i < rows; i += MICRO_M) {
        SHARED real* const to = sums + i * pitch + j;
        GLOBAL const element* const row0 = a + start + min(i + 0, rows - 1) * lda;
        lanes sum0_0 = 0, sum0_1 = 0, sum0_2 = 0;
        GLOBAL const element* const row1 = a + start + min(i + 1, rows - 1) * lda;
        lanes sum1_0 = 0, sum1_1 = 0, sum1_2 = 0;
        GLOBAL const element* const row2 = a + start + min(i + 2, rows - 1) * lda;
        lanes sum2_0 = 0, sum2_1 = 0, sum2_2 = 0;
        GLOBAL const element* const row3 = a + start + min(i + 3, rows - 1) * lda;
        lanes sum3_0 = 0, sum3_1 = 0, sum3_2 = 0;
        GLOBAL const element* const row4 = a + start + min(i + 4, rows - 1) * lda;
        lanes sum4_0 = 0, sum4_1 = 0, sum4_2 = 0;
        GLOBAL const element* const row5 = a + start + min(i + 5, rows - 1) * lda;
        lanes sum5_0 = 0, sum5_1 = 0, sum5_2 = 0;
        GLOBAL const element* const row6 = a + start + min(i + 6, rows - 1) * lda;
        lanes sum6_0 = 0, sum6_1 = 0, sum6_2 = 0;
        GLOBAL const element* const row7 = a + start + min(i + 7, rows - 1) * lda;
        lanes sum7_0 = 0, sum7_1 = 0, sum7_2 = 0;
        GLOBAL const element* from = b + start * ldb + j;
        ROLLED for (int64 p = 0; p < depth; p++, from += ldb) {
          UNROLL for (int e = 0; e < 3 * LANES; e += LINE) PREFETCH(from + ahead + e);
          const lanes y0 = LOAD(from + 0 * LANES), y1 = LOAD(from + 1 * LANES), y2 = LOAD(from + 2 * LANES);
          lanes x;
          x = widen(row0[p]); sum0_0 = fma(x, y0, sum0_0); sum0_1 = fma(x, y1, sum0_1); sum0_2 = fma(x, y2, sum0_2);
          x = widen(row1[p]); sum1_0 = fma(x, y0, sum1_0); sum1_1 = fma(x, y1, sum1_1); sum1_2 = fma(x, y2, sum1_2);
          x = widen(row2[p]); sum2_0 = fma(x, y0, sum2_0); sum2_1 = fma(x, y1, sum2_1); sum2_2 = fma(x, y2, sum2_2);
          x = widen(row3[p]); sum3_0 = fma(x, y0, sum3_0); sum3_1 = fma(x, y1, sum3_1); sum3_2 = fma(x, y2, sum3_2);
          x = widen(row4[p]); sum4_0 = fma(x, y0, sum4_0); sum4_1 = fma(x, y1, sum4_1); sum4_2 = fma(x, y2, sum4_2);
          x = widen(row5[p]); sum5_0 = fma(x, y0, sum5_0); sum5_1 = fma(x, y1, sum5_1); sum5_2 = fma(x, y2, sum5_2);
          x = widen(row6[p]); sum6_0 = fma(x, y0, sum6_0); sum6_1 = fma(x, y1, sum6_1); sum6_2 = fma(x, y2, sum6_2);
          x = widen(row7[p]); sum7_0 = fma(x, y0, sum7_0); sum7_1 = fma(x, y1, sum7_1); sum7_2 = fma(x, y2, sum7_2);
        }
        if (straight) {
          if (i + 0 < rows) {
            update(out + (i + 0) * ldo + j + 0 * LANES, sum0_0, scale, keep); update(out + (i + 0) * ldo + j + 1 * LANES, sum0_1, scale, keep); update(out + (i + 0) * ldo + j + 2 * LANES, sum0_2, scale, keep);
          }
          if (i + 1 < rows) {
            update(out + (i + 1) * ldo + j + 0 * LANES, sum1_0, scale, keep); update(out + (i + 1) * ldo + j + 1 * LANES, sum1_1, scale, keep); update(out + (i + 1) * ldo + j + 2 * LANES, sum1_2, scale, keep);
          }
          if (i + 2 < rows) {
            update(out + (i + 2) * ldo + j + 0 * LANES, sum2_0, scale, keep); update(out + (i + 2) * ldo + j + 1 * LANES, sum2_1, scale, keep); update(out + (i + 2) * ldo + j + 2 * LANES, sum2_2, scale, keep);
          }
          if (i + 3 < rows) {
            update(out + (i + 3) * ldo + j + 0 * LANES, sum3_0, scale, keep); update(out + (i + 3) * ldo + j + 1 * LANES, sum3_1, scale, keep); update(out + (i + 3) * ldo + j + 2 * LANES, sum3_2, scale, keep);
          }
          if (i + 4 < rows) {
            update(out + (i + 4) * ldo + j + 0 * LANES, sum4_0, scale, keep); update(out + (i + 4) * ldo + j + 1 * LANES, sum4_1, scale, keep); update(out + (i + 4) * ldo + j + 2 * LANES, sum4_2, scale, keep);
          }
          if (i + 5 < rows) {
            update(out + (i + 5) * ldo + j + 0 * LANES, sum5_0, scale, keep); update(out + (i + 5) * ldo + j + 1 * LANES, sum5_1, scale, keep); update(out + (i + 5) * ldo + j + 2 * LANES, sum5_2, scale, keep);
          }
          if (i + 6 < rows) {
            update(out + (i + 6) * ldo + j + 0 * LANES, sum6_0, scale, keep); update(out + (i + 6) * ldo + j + 1 * LANES, sum6_1, scale, keep); update(out + (i + 6) * ldo + j + 2 * LANES, sum6_2, scale, keep);
          }
          if (i + 7 < rows) {
            update(out + (i + 7) * ldo + j + 0 * LANES, sum7_0, scale, keep); update(out + (i + 7) * ldo + j + 1 * LANES, sum7_1, scale, keep); update(out + (i + 7) * ldo + j + 2 * LANES, sum7_2, scale, keep);
          }
          continue;
        }
        if (start > first) {
          sum0_0 += VECTOR(to + 0 * pitch + 0 * LANES); sum0_1 += VECTOR(to + 0 * pitch + 1 * LANES); sum0_2 += VECTOR(to + 0 * pitch + 2 * LANES);
          sum1_0 += VECTOR(to + 1 * pitch + 0 * LANES); sum1_1 += VECTOR(to + 1 * pitch + 1 * LANES); sum1_2 += VECTOR(to + 1 * pitch + 2 * LANES);
          sum2_0 += VECTOR(to + 2 * pitch + 0 * LANES); sum2_1 += VECTOR(to + 2 * pitch + 1 * LANES); sum2_2 += VECTOR(to + 2 * pitch + 2 * LANES);
          sum3_0 += VECTOR(to + 3 * pitch + 0 * LANES); sum3_1 += VECTOR(to + 3 * pitch + 1 * LANES); sum3_2 += VECTOR(to + 3 * pitch + 2 * LANES);
          sum4_0 += VECTOR(to + 4 * pitch + 0 * LANES); sum4_1 += VECTOR(to + 4 * pitch + 1 * LANES); sum4_2 += VECTOR(to + 4 * pitch + 2 * LANES);
          sum5_0 += VECTOR(to + 5 * pitch + 0 * LANES); sum5_1 += VECTOR(to + 5 * pitch + 1 * LANES); sum5_2 += VECTOR(to + 5 * pitch + 2 * LANES);
          sum6_0 += VECTOR(to + 6 * pitch + 0 * LANES); sum6_1 += VECTOR(to + 6 * pitch + 1 * LANES); sum6_2 += VECTOR(to + 6 * pitch + 2 * LANES);
          sum7_0 += VECTOR(to + 7 * pitch + 0 * LANES); sum7_1 += VECTOR(to + 7 * pitch + 1 * LANES); sum7_2 += VECTOR(to + 7 * pitch + 2 * LANES);
        }
        VECTOR(to + 0 * pitch + 0 * LANES) = sum0_0; VECTOR(to + 0 * pitch + 1 * LANES) = sum0_1; VECTOR(to + 0 * pitch + 2 * LANES) = sum0_2;
        VECTOR(to + 1 * pitch + 0 * LANES) = sum1_0; VECTOR(to + 1 * pitch + 1 * LANES) = sum1_1; VECTOR(to + 1 * pitch + 2 * LANES) = sum1_2;
        VECTOR(to + 2 * pitch + 0 * LANES) = sum2_0; VECTOR(to + 2 * pitch + 1 * LANES) = sum2_1; VECTOR(to + 2 * pitch + 2 * LANES) = sum2_2;
        VECTOR(to + 3 * pitch + 0 * LANES) = sum3_0; VECTOR(to + 3 * pitch + 1 * LANES) = sum3_1; VECTOR(to + 3 * pitch + 2 * LANES) = sum3_2;
        VECTOR(to + 4 * pitch + 0 * LANES) = sum4_0; VECTOR(to + 4 * pitch + 1 * LANES) = sum4_1; VECTOR(to + 4 * pitch + 2 * LANES) = sum4_2;
        VECTOR(to + 5 * pitch + 0 * LANES) = sum5_0; VECTOR(to + 5 * pitch + 1 * LANES) = sum5_1; VECTOR(to + 5 * pitch + 2 * LANES) = sum5_2;
        VECTOR(to + 6 * pitch + 0 * LANES) = sum6_0; VECTOR(to + 6 * pitch + 1 * LANES) = sum6_1; VECTOR(to + 6 * pitch + 2 * LANES) = sum6_2;
        VECTOR(to + 7 * pitch + 0 * LANES) = sum7_0; VECTOR(to + 7 * pitch + 1 * LANES) = sum7_1; VECTOR(to + 7 * pitch + 2 * LANES) = sum7_2;
      }
    }
    ROLLED for (; j + 1 * LANES <= padded; j += 1 * LANES) {
      const int64 ahead = j + lead < padded ? lead : lead - padded + depth * ldb;  // wraps to the next sweep
      ROLLED for (int i = 0; i < rows; i += MICRO_M) {
        SHARED real* const to = sums + i * pitch + j;
        GLOBAL const element* const row0 = a + start + min(i + 0, rows - 1) * lda;
        lanes sum0_0 = 0;
        GLOBAL const element* const row1 = a + start + min(i + 1, rows - 1) * lda;
        lanes sum1_0 = 0;
        GLOBAL const element* const row2 = a + start + min(i + 2, rows - 1) * lda;
        lanes sum2_0 = 0;
        GLOBAL const element* const row3 = a + start + min(i + 3, rows - 1) * lda;
        lanes sum3_0 = 0;
        GLOBAL const element* const row4 = a + start + min(i + 4, rows - 1) * lda;
        lanes sum4_0 = 0;
        GLOBAL const element* const row5 = a + start + min(i + 5, rows - 1) * lda;
        lanes sum5_0 = 0;
        GLOBAL const element* const row6 = a + start + min(i + 6, rows - 1) * lda;
        lanes sum6_0 = 0;
        GLOBAL const element* const row7 = a + start + min(i + 7, rows - 1) * lda;
        lanes sum7_0 = 0;
        GLOBAL const element* from = b + start * ldb + j;
        ROLLED for (int64 p = 0; p < depth; p++, from += ldb) {
          UNROLL for (int e = 0; e < 1 * LANES; e += LINE) PREFETCH(from + ahead + e);
          const lanes y0 = LOAD(from + 0 * LANES);
          lanes x;
          x = widen(row0[p]); sum0_0 = fma(x, y0, sum0_0);
          x = widen(row1[p]); sum1_0 = fma(x, y0, sum1_0);
          x = widen(row2[p]); sum2_0 = fma(x, y0, sum2_0);
          x = widen(row3[p]); sum3_0 = fma(x, y0, sum3_0);
          x = widen(row4[p]); sum4_0 = fma(x, y0, sum4_0);
          x = widen(row5[p]); sum5_0 = fma(x, y0, sum5_0);
          x = widen(row6[p]); sum6_0 = fma(x, y0, sum6_0);
          x = widen(row7[p]); sum7_0 = fma(x, y0, sum7_0);
        }
        if (straight) {
          if (i + 0 < rows) {
            update(out + (i + 0) * ldo + j + 0 * LANES, sum0_0, scale, keep);
          }
          if (i + 1 < rows) {
            update(out + (i + 1) * ldo + j + 0 * LANES, sum1_0, scale, keep);
          }
          if (i + 2 < rows) {
            update(out + (i + 2) * ldo + j + 0 * LANES, sum2_0, scale, keep);
          }
          if (i + 3 < rows) {
            update(out + (i + 3) * ldo + j + 0 * LANES, sum3_0, scale, keep);
          }
          if (i + 4 < rows) {
            update(out + (i + 4) * ldo + j + 0 * LANES, sum4_0, scale, keep);
          }
          if (i + 5 < rows) {
            update(out + (i + 5) * ldo + j + 0 * LANES, sum5_0, scale, keep);
          }
          if (i + 6 < rows) {
            update(out + (i + 6) * ldo + j + 0 * LANES, sum6_0, scale, keep);
          }
          if (i + 7 < rows) {
            update(out + (i + 7) * ldo + j + 0 * LANES, sum7_0, scale, keep);
          }
          continue;
        }
        if (start > first) {
          sum0_0 += VECTOR(to + 0 * pitch + 0 * LANES);
          sum1_0 += VECTOR(to + 1 * pitch + 0 * LANES);
          sum2_0 += VECTOR(to + 2 * pitch + 0 * LANES);
          sum3_0 += VECTOR(to + 3 * pitch + 0 * LANES);
          sum4_0 += VECTOR(to + 4 * pitch + 0 * LANES);
          sum5_0 += VECTOR(to + 5 * pitch + 0 * LANES);
          sum6_0 += VECTOR(to + 6 * pitch + 0 * LANES);
          sum7_0 += VECTOR(to + 7 * pitch + 0 * LANES);
        }
        VECTOR(to + 0 * pitch + 0 * LANES) = sum0_0;
        VECTOR(to + 1 * pitch + 0 * LANES) = sum1_0;
        VECTOR(to + 2 * pitch + 0 * LANES) = sum2_0;
        VECTOR(to + 3 * pitch + 0 * LANES) = sum3_0;
        VECTOR(to + 4 * pitch + 0 * LANES) = sum4_0;
        VECTOR(to + 5 * pitch + 0 * LANES) = sum5_0;
        VECTOR(to + 6 * pitch + 0 * LANES) = sum6_0;
        VECTOR(to + 7 * pitch + 0 * LANES) = sum7_0;
      }
    }
  } while ((start += tile_k) < safe);

  ROLLED for (int64 p = safe; p < last; p++) {
    ROLLED for (int j = 0; j < columns; j += LANES) {
      union { lanes whole; real each[LANES]; } y = {0};
      ROLLED for (int e = 0; e < min(columns - j, (int)LANES); e++) y.each[e] = widen(b[p * ldb + j + e]);
      ROLLED for (int i = 0; i < rows; i++) VECTOR(sums + i * pitch + j) += widen(a[i * lda + p]) * y.whole;
    }
  }

  if (!straight) update_block(out, ldo, sums, pitch, rows, columns, scale, keep);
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
