// similarity 5000 samples, 276 of 684 terms, tree f95d8296
// variant=cpu tile_columns=32 shifts=4
// for AMD EPYC
//
// cpu: 8 blocks of 1 threads
//   rows=5000 columns=5000 pitch=5000 symmetric=1 whole=1000000000 terms=736 positive=704
// mirror: 6280 blocks of 128 threads
//   rows=5000 pitch=5000
// workspace panels: 753664 bytes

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

__kernel __attribute__((vec_type_hint(uint16))) __attribute__((reqd_work_group_size(1, 1, 1))) void
cpu(
    GLOBAL const uint* row_starts, ulong row_starts_offset, GLOBAL const uint2* row_entries, ulong row_entries_offset, GLOBAL const uint* row_offsets, ulong row_offsets_offset, GLOBAL const uint* column_starts, ulong column_starts_offset,
    GLOBAL const uint2* column_entries, ulong column_entries_offset, GLOBAL const uint* column_offsets, ulong column_offsets_offset, GLOBAL uint* restrict panels, ulong panels_offset, GLOBAL float* restrict out, ulong out_offset,
    const int rows, const int columns, const int pitch, const int symmetric,
    const int whole, const int terms, const int positive) {
  row_starts += row_starts_offset / sizeof *row_starts;
  row_entries += row_entries_offset / sizeof *row_entries;
  row_offsets += row_offsets_offset / sizeof *row_offsets;
  column_starts += column_starts_offset / sizeof *column_starts;
  column_entries += column_entries_offset / sizeof *column_entries;
  column_offsets += column_offsets_offset / sizeof *column_offsets;
  panels += panels_offset / sizeof *panels;
  out += out_offset / sizeof *out;
  enum { WIDTH = 32, VECTORS = 2 };
  GLOBAL uint* const panel = panels + (int64)BLOCK * terms * WIDTH;
  for (uint i = 0; i < (uint)terms * VECTORS; i++) vstore16((uint16)0, i, panel);

  // Panels are dealt out back and forth, because in a triangle the later ones have more rows.
  for (int round = 0; round * BLOCKS * WIDTH < columns; round++) {
    const int first = (round * BLOCKS + (round % 2 ? BLOCKS - 1 - BLOCK : BLOCK)) * WIDTH;
    if (first >= columns) break;
    for (int column = first; column < min(first + WIDTH, columns); column++) {
      for (uint i = column_starts[column]; i < column_starts[column + 1]; i++) panel[column_entries[i].x * WIDTH + column - first] = column_entries[i].y;
    }
    for (int row = 0; row < (symmetric ? min(first + WIDTH, rows) : rows); row++) {
      uint16 sums[VECTORS] = {0};
      GLOBAL const uint *entry = (GLOBAL const uint*)(row_entries + row_starts[row]), *end = (GLOBAL const uint*)(row_entries + row_starts[row + 1]);
      for (; entry < end && end[-2] >= positive; end -= 2) {
        UNROLL for (int j = 0; j < VECTORS; j++) sums[j] -= min(vload16(j, panel + end[-2] * WIDTH), (uint16)end[-1]);
      }
      _Pragma("unroll 2") for (; entry < end; entry += 2) {
        UNROLL for (int j = 0; j < VECTORS; j++) sums[j] += min(vload16(j, panel + entry[0] * WIDTH), (uint16)entry[1]);
      }
      uint each[WIDTH];
      UNROLL for (int j = 0; j < VECTORS; j++) vstore16(sums[j], j, each);
      for (int column = first; column < first + WIDTH; column++) {
        if (row < rows && column < columns) {
          const int shared = each[column - first] - row_offsets[row] - column_offsets[column];
          out[(int64)row * pitch + column] = shared <= 0 ? 1 : shared >= whole ? 0 : min(1.0f, (whole - shared) * (1.0f / whole));
        }
      }
    }
    for (int column = first; column < min(first + WIDTH, columns); column++) {
      for (uint i = column_starts[column]; i < column_starts[column + 1]; i++) panel[column_entries[i].x * WIDTH + column - first] = 0;
    }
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
