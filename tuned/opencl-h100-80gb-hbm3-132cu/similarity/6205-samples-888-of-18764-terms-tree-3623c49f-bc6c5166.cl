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
//   rows=6205 columns=6205 pitch=6205 symmetric=1 scale=1000000000 terms=18816 positive=18784 band=64 one=1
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

// `element` stores a float32; arithmetic and accumulators are `real`.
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

// Each block scatters one CSR sample into a zeroed dense panel, which is laid out as [depth][32 samples].
// The panels are followed by their masks, with a bit for each row of a panel that has a nonzero.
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
    if (i == starts[BLOCK] || entries[i - 1].x / 32 < entry.x / 32) {  // the first entry in a mask word sets all its bits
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

// Each block scatters one CSR sample into a zeroed dense panel, which is laid out as [depth][32 samples].
// The panels are followed by their masks, with a bit for each row of a panel that has a nonzero.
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
    if (i == starts[BLOCK] || entries[i - 1].x / 32 < entry.x / 32) {  // the first entry in a mask word sets all its bits
      uint bits = 0;
      for (uint j = i; j < starts[BLOCK + 1] && entries[j].x / 32 == entry.x / 32; j++) bits |= 1u << entries[j].x % 32;
      atomic_or(mask + entry.x / 32, bits);
    }
  }
}

// A block computes a square tile of pairs like a GEMM, from two [terms][TILE] panels. It ANDs their masks and compacts
// the common terms into a list, in any order since integer sums are exact. Each K iteration stages DEPTH of those terms
// in shared memory, and prefetches the next ones into registers.
// It accumulates |x - y| in one instruction (SAD), and uses min(x, y) = (x + y - |x - y|) / 2.

INLINE uint sad_accumulate(uint sum, uint x, uint y) {
  asm("sad.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(x), "r"(y));
  return sum;
}

__kernel __attribute__((reqd_work_group_size(64, 1, 1))) void
dense(
    GLOBAL const uint* row_panels, ulong row_panels_offset, GLOBAL const uint* column_panels, ulong column_panels_offset, GLOBAL float* restrict out, ulong out_offset, const int rows,
    const int columns, const int pitch, const int symmetric, GLOBAL const uint* row_offsets, ulong row_offsets_offset,
    GLOBAL const uint* column_offsets, ulong column_offsets_offset, const int scale, const int terms, const int positive,
    const int band, const int one) {
  row_panels += row_panels_offset / sizeof *row_panels;
  column_panels += column_panels_offset / sizeof *column_panels;
  out += out_offset / sizeof *out;
  row_offsets += row_offsets_offset / sizeof *row_offsets;
  column_offsets += column_offsets_offset / sizeof *column_offsets;
  enum { TILE = 32, THREADS = 64, DEPTH = 8, COPIES = 1, WORDS = 128 };
  enum { VECTORS = 8, THREAD_ROWS = 4, THREAD_COLUMNS = 4, THREADS_X = 8, THREADS_Y = 8 };
  SHARED uint4 smem_x[641] __attribute__((aligned(16)));
  SHARED uint4* const smem_y = smem_x + DEPTH * VECTORS;
  SHARED ushort* const list = (SHARED ushort*)(smem_y + DEPTH * VECTORS);
  SHARED int* const list_size = (SHARED int*)(list + 32 * WORDS);

  const int tiles_y = (rows + TILE - 1) / TILE, tiles_x = (columns + TILE - 1) / TILE;
  // Grouped block order: consecutive blocks cover `band` rows of tiles, so they reuse a column panel in L2.
  const int top = BLOCK / (band * tiles_x) * band, height = min(band, tiles_y - top);
  const int tile_row = top + (BLOCK - top * tiles_x) % height, tile_column = (BLOCK - top * tiles_x) / height;
  if (symmetric && tile_column < tile_row) return;
  GLOBAL const uint* const x_panels = symmetric ? column_panels : row_panels;
  GLOBAL const uint4* const x_panel = (GLOBAL const uint4*)(x_panels + (int64)tile_row * terms * TILE);
  GLOBAL const uint4* const y_panel = (GLOBAL const uint4*)(column_panels + (int64)tile_column * terms * TILE);
  GLOBAL const uint* const x_mask = x_panels + (int64)tiles_y * terms * TILE + tile_row * (terms / 32);
  GLOBAL const uint* const y_mask = column_panels + (int64)tiles_x * terms * TILE + tile_column * (terms / 32);

  uint acc[THREAD_ROWS][THREAD_COLUMNS] = { {0} };
  uint operand_sums[2][4] = { {0} };  // totals of the x and y values that this thread copies
  for (int subtracted = 0; subtracted < 2; subtracted++) {
    const int end = (subtracted ? terms : positive) / 32;
    for (int first = subtracted * positive / 32; first < end; first += WORDS) {
      BARRIER();
      if (THREAD == 0) *list_size = 0;
      BARRIER();
      for (int word = THREAD; word < min(end - first, (int)WORDS); word += THREADS) {
        uint both = x_mask[first + word] & y_mask[first + word];
        for (int slot = atomic_add(list_size, popcount(both)); both; both &= both - 1) {
          list[slot++] = word * 32 + 31 - clz(both & -both);
        }
      }
      BARRIER();

      const int count = *list_size;
      uint4 next_x[COPIES], next_y[COPIES];
      UNROLL for (int c = 0; c < COPIES; c++) {
        const int slot = 0 + (c * THREADS + THREAD) / VECTORS;
        const uint offset = (slot < count ? first * 32 + list[slot] : terms - 1) * VECTORS + THREAD % VECTORS;  // the last term is zero
        next_x[c] = x_panel[offset], next_y[c] = y_panel[offset];
      }
      for (int k0 = 0; k0 < count; k0 += DEPTH) {
        BARRIER();
        UNROLL for (int c = 0; c < COPIES; c++) smem_x[c * THREADS + THREAD] = next_x[c], smem_y[c * THREADS + THREAD] = next_y[c];
        UNROLL for (int c = 0; c < COPIES; c++) {
          operand_sums[0][0] += next_x[c].x, operand_sums[0][1] += next_x[c].y, operand_sums[0][2] += next_x[c].z, operand_sums[0][3] += next_x[c].w;
          operand_sums[1][0] += next_y[c].x, operand_sums[1][1] += next_y[c].y, operand_sums[1][2] += next_y[c].z, operand_sums[1][3] += next_y[c].w;
        }
        BARRIER();
        UNROLL for (int c = 0; c < COPIES; c++) {
          const int slot = k0 + DEPTH + (c * THREADS + THREAD) / VECTORS;
          const uint offset = (slot < count ? first * 32 + list[slot] : terms - 1) * VECTORS + THREAD % VECTORS;  // the last term is zero
          next_x[c] = x_panel[offset], next_y[c] = y_panel[offset];
        }
        _Pragma("unroll 8") for (int k = 0; k < DEPTH; k++) {
          uint x[THREAD_ROWS], y[THREAD_COLUMNS];
          UNROLL for (int i = 0; i < THREAD_ROWS / 4; i++) {
            const uint4 q = smem_x[k * VECTORS + i * THREADS_Y + THREAD / THREADS_X];
            x[4 * i + 0] = q.x, x[4 * i + 1] = q.y, x[4 * i + 2] = q.z, x[4 * i + 3] = q.w;
          }
          UNROLL for (int i = 0; i < THREAD_COLUMNS / 4; i++) {
            const uint4 q = smem_y[k * VECTORS + i * THREADS_X + THREAD % THREADS_X];
            y[4 * i + 0] = q.x, y[4 * i + 1] = q.y, y[4 * i + 2] = q.z, y[4 * i + 3] = q.w;
          }
          UNROLL for (int i = 0; i < THREAD_ROWS; i++) {
            UNROLL for (int j = 0; j < THREAD_COLUMNS; j++) acc[i][j] = sad_accumulate(acc[i][j], x[i], y[j]);
          }
        }
      }
    }
    // Negating after each of the two passes leaves the first pass's terms added, and the second's subtracted.
    UNROLL for (int i = 0; i < THREAD_ROWS; i++) {
      UNROLL for (int j = 0; j < THREAD_COLUMNS; j++) acc[i][j] = -acc[i][j];
    }
    UNROLL for (int i = 0; i < 8; i++) operand_sums[i / 4][i % 4] = -operand_sums[i / 4][i % 4];
  }

  SHARED uint* const totals = (SHARED uint*)smem_x;
  BARRIER();
  for (int i = THREAD; i < 2 * TILE; i += THREADS) totals[i] = 0;
  BARRIER();
  UNROLL for (int i = 0; i < 8; i++) atomic_add(totals + i / 4 * TILE + THREAD % VECTORS * 4 + i % 4, operand_sums[i / 4][i % 4]);
  BARRIER();

  UNROLL for (int i = 0; i < THREAD_ROWS; i++) {
    UNROLL for (int j = 0; j < THREAD_COLUMNS; j++) {
      const int row = tile_row * TILE + (i / 4 * THREADS_Y + THREAD / THREADS_X) * 4 + i % 4;
      const int column = tile_column * TILE + (j / 4 * THREADS_X + THREAD % THREADS_X) * 4 + j % 4;
      if (row < rows && column < columns) {
        const int similarity = (int)(totals[row % TILE] + totals[TILE + column % TILE] - acc[i][j]) / 2 - row_offsets[row] - column_offsets[column];
        out[(int64)row * pitch + column] = similarity <= 0 ? 1 : similarity >= scale ? 0 : min(1.0f, (scale - similarity) * (1.0f / scale));
      }
    }
  }
}

// Fills the lower triangle from the upper. A thread reads consecutive elements of one row, and writes are coalesced.
__kernel __attribute__((reqd_work_group_size(128, 1, 1))) void
mirror(
    GLOBAL float* restrict out, ulong out_offset, const int rows, const int pitch) {
  out += out_offset / sizeof *out;
  enum { THREADS = 128, ROWS_PER_THREAD = 32 };
  const int blocks_x = (rows + THREADS - 1) / THREADS, column = BLOCK % blocks_x * THREADS + THREAD, first = BLOCK / blocks_x * ROWS_PER_THREAD;
  for (int row = max(first, column + 1); row < min(first + ROWS_PER_THREAD, rows); row++) {
    out[(int64)row * pitch + column] = out[(int64)column * pitch + row];
  }
}
