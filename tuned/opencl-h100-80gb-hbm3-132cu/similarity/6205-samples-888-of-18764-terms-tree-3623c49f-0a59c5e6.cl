// similarity 6205 samples, 888 of 18764 terms, tree 3623c49f
// variant=dense tile=32 thread_rows=4 thread_columns=4 depth=8 adding=differences words=128 band=64
// for NVIDIA H100 80GB HBM3
//
// clear_rows: 0 blocks of 128 threads
//   count=116923800
// pack_rows: 0 blocks of 128 threads
//   depth=18816
// clear_columns: 33792 blocks of 128 threads
//   count=116923800
// pack_columns: 6205 blocks of 128 threads
//   depth=18816
// dense: 37636 blocks of 64 threads, 10256 bytes of shared memory
//   rows=6205 columns=6205 pitch=6205 symmetric=1 whole=1000000000 terms=18816 positive=18784 band=64 one=1
// mirror: 9506 blocks of 128 threads
//   rows=6205 pitch=6205
// workspace row_panels: 0 bytes
// workspace column_panels: 467695200 bytes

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

// Spreads one sample a block into zeroed panels of 32 samples, with a row of the panel for each index.
// After the panels come their masks, with a bit for each row that is not all zero.
__kernel __attribute__((reqd_work_group_size(128, 1, 1))) void
pack_rows(
    GLOBAL const uint* starts, ulong starts_offset, GLOBAL const uint2* entries, ulong entries_offset, GLOBAL uint* restrict panels, ulong panels_offset, const int depth) {
  starts += starts_offset / sizeof *starts;
  entries += entries_offset / sizeof *entries;
  panels += panels_offset / sizeof *panels;
  enum { WIDTH = 32 };
  GLOBAL uint* const column = panels + (int64)(BLOCK / WIDTH) * depth * WIDTH + BLOCK % WIDTH;
  GLOBAL uint* const mask = panels + (int64)((BLOCKS + WIDTH - 1) / WIDTH) * depth * WIDTH + BLOCK / WIDTH * (depth / 32);
  for (uint i = starts[BLOCK] + THREAD; i < starts[BLOCK + 1]; i += 128) {
    const uint2 entry = entries[i];
    column[(int64)entry.x * WIDTH] = entry.y;
    if (i == starts[BLOCK] || entries[i - 1].x / 32 < entry.x / 32) {  // the first entry of a word speaks for all
      uint bits = 0;
      for (uint j = i; j < starts[BLOCK + 1] && entries[j].x / 32 == entry.x / 32; j++) bits |= 1u << entries[j].x % 32;
      atomic_or(mask + entry.x / 32, bits);
    }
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

// Spreads one sample a block into zeroed panels of 32 samples, with a row of the panel for each index.
// After the panels come their masks, with a bit for each row that is not all zero.
__kernel __attribute__((reqd_work_group_size(128, 1, 1))) void
pack_columns(
    GLOBAL const uint* starts, ulong starts_offset, GLOBAL const uint2* entries, ulong entries_offset, GLOBAL uint* restrict panels, ulong panels_offset, const int depth) {
  starts += starts_offset / sizeof *starts;
  entries += entries_offset / sizeof *entries;
  panels += panels_offset / sizeof *panels;
  enum { WIDTH = 32 };
  GLOBAL uint* const column = panels + (int64)(BLOCK / WIDTH) * depth * WIDTH + BLOCK % WIDTH;
  GLOBAL uint* const mask = panels + (int64)((BLOCKS + WIDTH - 1) / WIDTH) * depth * WIDTH + BLOCK / WIDTH * (depth / 32);
  for (uint i = starts[BLOCK] + THREAD; i < starts[BLOCK + 1]; i += 128) {
    const uint2 entry = entries[i];
    column[(int64)entry.x * WIDTH] = entry.y;
    if (i == starts[BLOCK] || entries[i - 1].x / 32 < entry.x / 32) {  // the first entry of a word speaks for all
      uint bits = 0;
      for (uint j = i; j < starts[BLOCK + 1] && entries[j].x / 32 == entry.x / 32; j++) bits |= 1u << entries[j].x % 32;
      atomic_or(mask + entry.x / 32, bits);
    }
  }
}

INLINE uint plus_difference(uint sum, uint x, uint y) {
  asm("sad.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(x), "r"(y));
  return sum;
}

__kernel __attribute__((reqd_work_group_size(64, 1, 1))) void
dense(
    GLOBAL const uint* row_panels, ulong row_panels_offset, GLOBAL const uint* column_panels, ulong column_panels_offset, GLOBAL float* restrict out, ulong out_offset, const int rows,
    const int columns, const int pitch, const int symmetric, GLOBAL const uint* row_offsets, ulong row_offsets_offset,
    GLOBAL const uint* column_offsets, ulong column_offsets_offset, const int whole, const int terms, const int positive,
    const int band, const int one) {
  row_panels += row_panels_offset / sizeof *row_panels;
  column_panels += column_panels_offset / sizeof *column_panels;
  out += out_offset / sizeof *out;
  row_offsets += row_offsets_offset / sizeof *row_offsets;
  column_offsets += column_offsets_offset / sizeof *column_offsets;
  enum { TILE = 32, THREADS = 64, DEPTH = 8, COPIES = 1, WORDS = 128 };
  enum { QUADS = 8, MY_ROWS = 4, MY_COLUMNS = 4, ACROSS = 8, DOWN = 8 };
  SHARED uint4 held_x[641] __attribute__((aligned(16)));
  SHARED uint4* const held_y = held_x + DEPTH * QUADS;
  SHARED ushort* const list = (SHARED ushort*)(held_y + DEPTH * QUADS);
  SHARED int* const listed = (SHARED int*)(list + 32 * WORDS);

  const int tiles_down = (rows + TILE - 1) / TILE, tiles_across = (columns + TILE - 1) / TILE;
  // Blocks go along a band of rows together, and share the columns' panels in the L2 cache.
  const int top = BLOCK / (band * tiles_across) * band, height = min(band, tiles_down - top);
  const int tile_row = top + (BLOCK - top * tiles_across) % height, tile_column = (BLOCK - top * tiles_across) / height;
  if (symmetric && tile_column < tile_row) return;
  GLOBAL const uint* const left = symmetric ? column_panels : row_panels;
  GLOBAL const uint4* const xs = (GLOBAL const uint4*)(left + (int64)tile_row * terms * TILE);
  GLOBAL const uint4* const ys = (GLOBAL const uint4*)(column_panels + (int64)tile_column * terms * TILE);
  GLOBAL const uint* const x_mask = left + (int64)tiles_down * terms * TILE + tile_row * (terms / 32);
  GLOBAL const uint* const y_mask = column_panels + (int64)tiles_across * terms * TILE + tile_column * (terms / 32);

  uint sums[MY_ROWS][MY_COLUMNS] = { {0} };
  uint carried[2][4] = { {0} };  // the sums of the x and the y that this thread copies
  for (int subtracted = 0; subtracted < 2; subtracted++) {
    const int end = (subtracted ? terms : positive) / 32;
    for (int first = subtracted * positive / 32; first < end; first += WORDS) {
      BARRIER();
      if (THREAD == 0) *listed = 0;
      BARRIER();
      for (int word = THREAD; word < min(end - first, (int)WORDS); word += THREADS) {
        uint both = x_mask[first + word] & y_mask[first + word];
        for (int place = atomic_add(listed, popcount(both)); both; both &= both - 1) {
          list[place++] = word * 32 + 31 - clz(both & -both);
        }
      }
      BARRIER();

      const int count = *listed;
      uint4 next_x[COPIES], next_y[COPIES];
      UNROLL for (int c = 0; c < COPIES; c++) {
        const int place = 0 + (c * THREADS + THREAD) / QUADS;
        const uint at = (place < count ? first * 32 + list[place] : terms - 1) * QUADS + THREAD % QUADS;  // the last term is zero
        next_x[c] = xs[at], next_y[c] = ys[at];
      }
      for (int step = 0; step < count; step += DEPTH) {
        BARRIER();
        UNROLL for (int c = 0; c < COPIES; c++) held_x[c * THREADS + THREAD] = next_x[c], held_y[c * THREADS + THREAD] = next_y[c];
        UNROLL for (int c = 0; c < COPIES; c++) {
          carried[0][0] += next_x[c].x, carried[0][1] += next_x[c].y, carried[0][2] += next_x[c].z, carried[0][3] += next_x[c].w;
          carried[1][0] += next_y[c].x, carried[1][1] += next_y[c].y, carried[1][2] += next_y[c].z, carried[1][3] += next_y[c].w;
        }
        BARRIER();
        UNROLL for (int c = 0; c < COPIES; c++) {
          const int place = step + DEPTH + (c * THREADS + THREAD) / QUADS;
          const uint at = (place < count ? first * 32 + list[place] : terms - 1) * QUADS + THREAD % QUADS;  // the last term is zero
          next_x[c] = xs[at], next_y[c] = ys[at];
        }
        _Pragma("unroll 8") for (int k = 0; k < DEPTH; k++) {
          uint x[MY_ROWS], y[MY_COLUMNS];
          UNROLL for (int i = 0; i < MY_ROWS / 4; i++) {
            const uint4 q = held_x[k * QUADS + i * DOWN + THREAD / ACROSS];
            x[4 * i + 0] = q.x, x[4 * i + 1] = q.y, x[4 * i + 2] = q.z, x[4 * i + 3] = q.w;
          }
          UNROLL for (int i = 0; i < MY_COLUMNS / 4; i++) {
            const uint4 q = held_y[k * QUADS + i * ACROSS + THREAD % ACROSS];
            y[4 * i + 0] = q.x, y[4 * i + 1] = q.y, y[4 * i + 2] = q.z, y[4 * i + 3] = q.w;
          }
          UNROLL for (int i = 0; i < MY_ROWS; i++) {
            UNROLL for (int j = 0; j < MY_COLUMNS; j++) sums[i][j] = plus_difference(sums[i][j], x[i], y[j]);
          }
        }
      }
    }
    // After both turns, that leaves the first terms added and the others subtracted.
    UNROLL for (int i = 0; i < MY_ROWS; i++) {
      UNROLL for (int j = 0; j < MY_COLUMNS; j++) sums[i][j] = -sums[i][j];
    }
    UNROLL for (int i = 0; i < 8; i++) carried[i / 4][i % 4] = -carried[i / 4][i % 4];
  }

  SHARED uint* const totals = (SHARED uint*)held_x;
  BARRIER();
  for (int i = THREAD; i < 2 * TILE; i += THREADS) totals[i] = 0;
  BARRIER();
  UNROLL for (int i = 0; i < 8; i++) atomic_add(totals + i / 4 * TILE + THREAD % QUADS * 4 + i % 4, carried[i / 4][i % 4]);
  BARRIER();

  UNROLL for (int i = 0; i < MY_ROWS; i++) {
    UNROLL for (int j = 0; j < MY_COLUMNS; j++) {
      const int row = tile_row * TILE + (i / 4 * DOWN + THREAD / ACROSS) * 4 + i % 4;
      const int column = tile_column * TILE + (j / 4 * ACROSS + THREAD % ACROSS) * 4 + j % 4;
      if (row < rows && column < columns) {
        const int shared = (int)(totals[row % TILE] + totals[TILE + column % TILE] - sums[i][j]) / 2 - row_offsets[row] - column_offsets[column];
        out[(int64)row * pitch + column] = shared <= 0 ? 1 : shared >= whole ? 0 : min(1.0f, (whole - shared) * (1.0f / whole));
      }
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
