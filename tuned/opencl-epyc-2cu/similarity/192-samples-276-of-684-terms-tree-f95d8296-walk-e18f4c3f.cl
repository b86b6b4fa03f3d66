// similarity 192 samples, 276 of 684 terms, tree f95d8296, walk
// variant=walk block=16 shared_rows=2048 pairs=8
// for AMD EPYC
//
// clear_rows: 0 blocks of 128 threads
//   count=87808
// pack_rows: 0 blocks of 128 threads
//   depth=343
// clear_columns: 86 blocks of 128 threads
//   count=87808
// pack_columns: 192 blocks of 128 threads
//   depth=343
// walk: 288 blocks of 16 threads, 16384 bytes of shared memory
//   leaves=343 steps=684 rows=192 columns=192 pitch=192 symmetric=1
// mirror: 12 blocks of 128 threads
//   rows=192 pitch=192
// workspace row_panels: 0 bytes
// workspace column_panels: 351232 bytes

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

// Sets a dense array to zero.
__kernel __attribute__((reqd_work_group_size(128, 1, 1))) void
clear_rows(
    GLOBAL uint* restrict target, ulong target_offset, const int64 count) {
  target += target_offset / sizeof *target;
  enum { THREADS = 128, RUN = 8 * THREADS };
  for (int64 first = (int64)BLOCK * RUN; first < count; first += (int64)BLOCKS * RUN) {
    for (int64 i = first + THREAD; i < min(first + RUN, count); i += THREADS) target[i] = 0;
  }
}

// Spreads one sample a block into zeroed panels of 128 samples, with a row of the panel for each index.
__kernel __attribute__((reqd_work_group_size(128, 1, 1))) void
pack_rows(
    GLOBAL const uint* starts, ulong starts_offset, GLOBAL const uint2* entries, ulong entries_offset, GLOBAL uint* restrict panels, ulong panels_offset, const int depth) {
  starts += starts_offset / sizeof *starts;
  entries += entries_offset / sizeof *entries;
  panels += panels_offset / sizeof *panels;
  enum { WIDTH = 128 };
  GLOBAL uint* const column = panels + (int64)(BLOCK / WIDTH) * depth * WIDTH + BLOCK % WIDTH;
  for (uint i = starts[BLOCK] + THREAD; i < starts[BLOCK + 1]; i += 128) {
    const uint2 entry = entries[i];
    column[(int64)entry.x * WIDTH] = entry.y;
  }
}

// Sets a dense array to zero.
__kernel __attribute__((reqd_work_group_size(128, 1, 1))) void
clear_columns(
    GLOBAL uint* restrict target, ulong target_offset, const int64 count) {
  target += target_offset / sizeof *target;
  enum { THREADS = 128, RUN = 8 * THREADS };
  for (int64 first = (int64)BLOCK * RUN; first < count; first += (int64)BLOCKS * RUN) {
    for (int64 i = first + THREAD; i < min(first + RUN, count); i += THREADS) target[i] = 0;
  }
}

// Spreads one sample a block into zeroed panels of 128 samples, with a row of the panel for each index.
__kernel __attribute__((reqd_work_group_size(128, 1, 1))) void
pack_columns(
    GLOBAL const uint* starts, ulong starts_offset, GLOBAL const uint2* entries, ulong entries_offset, GLOBAL uint* restrict panels, ulong panels_offset, const int depth) {
  starts += starts_offset / sizeof *starts;
  entries += entries_offset / sizeof *entries;
  panels += panels_offset / sizeof *panels;
  enum { WIDTH = 128 };
  GLOBAL uint* const column = panels + (int64)(BLOCK / WIDTH) * depth * WIDTH + BLOCK % WIDTH;
  for (uint i = starts[BLOCK] + THREAD; i < starts[BLOCK + 1]; i += 128) {
    const uint2 entry = entries[i];
    column[(int64)entry.x * WIDTH] = entry.y;
  }
}

__kernel __attribute__((reqd_work_group_size(16, 1, 1))) void
walk(
    GLOBAL const float* row_panels, ulong row_panels_offset, GLOBAL const float* column_panels, ulong column_panels_offset, GLOBAL const uint2* restrict program, ulong program_offset, const int leaves,
    const int steps, GLOBAL float* restrict out, ulong out_offset, const int rows, const int columns,
    const int pitch, const int symmetric) {
  row_panels += row_panels_offset / sizeof *row_panels;
  column_panels += column_panels_offset / sizeof *column_panels;
  program += program_offset / sizeof *program;
  out += out_offset / sizeof *out;
  enum { THREADS = 16, HELD = 2048, PAIRS = 8, WIDTH = 128, STACK = 26, RUN = 64 };
  SHARED uint2 held[2048] __attribute__((aligned(16)));
  const int across = (columns + THREADS - 1) / THREADS;
  const int first_row = BLOCK / across * PAIRS, first_column = BLOCK % across * THREADS;
  if (symmetric && first_column + THREADS <= first_row) return;
  const int column = min(first_column + THREAD, columns - 1);  // spare threads still reach the barriers
  GLOBAL const float* const xs = (symmetric ? column_panels : row_panels) + (int64)(first_row / WIDTH) * leaves * WIDTH + first_row % WIDTH;
  GLOBAL const float* const ys = column_panels + (int64)(column / WIDTH) * leaves * WIDTH + column % WIDTH;

  float left[PAIRS] = {0}, right[PAIRS] = {0}, total[PAIRS] = {0}, lost[PAIRS] = {0}, stack[STACK][2][PAIRS];
  int depth = 0;
  for (int first = 0; first < steps; first += HELD) {
    const int count = min(steps - first, (int)HELD);
    BARRIER();
    for (int i = THREAD; i < count; i += THREADS) held[i] = program[first + i];
    BARRIER();
    for (int run = 0; run < count; run += RUN) {
      float sum[PAIRS] = {0};
      for (int i = run; i < min(run + RUN, count); i++) {
        const uint2 step = held[i];
        const bool is_first_child = step.x & 1;
        float x[PAIRS], y[PAIRS];
        if (step.x >> 1) {  // a leaf
          const uint leaf = ((step.x >> 1) - 1) * WIDTH;
          UNROLL for (int p = 0; p < PAIRS; p++) x[p] = (xs + leaf)[p], y[p] = ys[leaf];
          if (is_first_child) {
            UNROLL for (int p = 0; p < PAIRS; p++) stack[depth][0][p] = left[p], stack[depth][1][p] = right[p], left[p] = right[p] = 0;
            depth++;
          }
        } else {
          UNROLL for (int p = 0; p < PAIRS; p++) x[p] = left[p], y[p] = right[p], left[p] = right[p] = 0;
          if (!is_first_child) {
            depth--;
            UNROLL for (int p = 0; p < PAIRS; p++) left[p] = stack[depth][0][p], right[p] = stack[depth][1][p];
          }
        }
        UNROLL for (int p = 0; p < PAIRS; p++) {
          const float common = fmin(x[p], y[p]);
          sum[p] += common;
          left[p] += (x[p] - common) * as_float(step.y);
          right[p] += (y[p] - common) * as_float(step.y);
        }
      }
      // Kahan's sum, so that a million small terms are not lost against the total.
      UNROLL for (int p = 0; p < PAIRS; p++) {
        const float more = sum[p] + lost[p], new_total = total[p] + more;
        lost[p] = more - (new_total - total[p]);
        total[p] = new_total;
      }
    }
  }
  UNROLL for (int p = 0; p < PAIRS; p++) {
    if (first_row + p < rows && first_column + THREAD < columns) out[(int64)(first_row + p) * pitch + column] = 1 - fmin(fmax(total[p], 0.0f), 1.0f);
  }
}

// Fills the lower triangle from the upper. A thread reads a run of one row, and neighbours write side by side.
__kernel __attribute__((reqd_work_group_size(128, 1, 1))) void
mirror(
    GLOBAL float* restrict out, ulong out_offset, const int rows, const int pitch) {
  out += out_offset / sizeof *out;
  enum { THREADS = 128, RUN = 32 };
  const int across = (rows + THREADS - 1) / THREADS, column = BLOCK % across * THREADS + THREAD, first = BLOCK / across * RUN;
  for (int row = max(first, column + 1); row < min(first + RUN, rows); row++) {
    out[(int64)row * pitch + column] = out[(int64)column * pitch + row];
  }
}
