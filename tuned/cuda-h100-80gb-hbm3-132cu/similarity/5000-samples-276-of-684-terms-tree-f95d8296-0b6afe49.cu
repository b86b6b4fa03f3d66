// similarity 5000 samples, 276 of 684 terms, tree f95d8296
// variant=dense tile=32 thread_rows=4 thread_columns=4 depth=8 adding=differences words=64 band=4
// for NVIDIA H100 80GB HBM3
//
// clear_rows: 0 blocks of 128 threads
//   count=3701275
// pack_rows: 0 blocks of 128 threads
//   depth=736
// clear_columns: 3615 blocks of 128 threads
//   count=3701275
// pack_columns: 5000 blocks of 128 threads
//   depth=736
// dense: 24649 blocks of 64 threads, 6160 bytes of shared memory
//   rows=5000 columns=5000 pitch=5000 symmetric=1 scale=1000000000 terms=736 positive=704 band=4 one=1
// mirror: 6280 blocks of 128 threads
//   rows=5000 pitch=5000
// workspace row_panels: 0 bytes
// workspace column_panels: 14805100 bytes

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
extern "C" __global__ void __launch_bounds__(128)
clear_rows(
    uint* target, const int64 count) {
  asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.
  enum { THREADS = 128, RUN = 8 * THREADS };
  for (int64 first = (int64)BLOCK * RUN; first < count; first += (int64)BLOCKS * RUN) {
    for (int64 i = first + THREAD; i < min(first + RUN, count); i += THREADS) target[i] = 0;
  }
}

// Each block scatters one CSR sample into a zeroed dense panel, which is laid out as [depth][32 samples].
// The panels are followed by their masks, with a bit for each row of a panel that has a nonzero.
extern "C" __global__ void __launch_bounds__(128)
pack_rows(
    const uint* starts, const uint2* entries, uint* panels, const int depth) {
  asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.
  enum { WIDTH = 32 };
  GLOBAL uint* const column = panels + (int64)(BLOCK / WIDTH) * depth * WIDTH + BLOCK % WIDTH;
  GLOBAL uint* const mask = panels + (int64)((BLOCKS + WIDTH - 1) / WIDTH) * depth * WIDTH + BLOCK / WIDTH * (depth / 32);
  for (uint i = starts[BLOCK] + THREAD; i < starts[BLOCK + 1]; i += 128) {
    const uint2 entry = entries[i];
    column[(int64)entry.x * WIDTH] = entry.y;
    if (i == starts[BLOCK] || entries[i - 1].x / 32 < entry.x / 32) {  // the first entry in a mask word sets all its bits
      uint bits = 0;
      for (uint j = i; j < starts[BLOCK + 1] && entries[j].x / 32 == entry.x / 32; j++) bits |= 1u << entries[j].x % 32;
      atomicOr(mask + entry.x / 32, bits);
    }
  }
}

// Sets a dense array to zero.
extern "C" __global__ void __launch_bounds__(128)
clear_columns(
    uint* target, const int64 count) {
  asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.
  enum { THREADS = 128, RUN = 8 * THREADS };
  for (int64 first = (int64)BLOCK * RUN; first < count; first += (int64)BLOCKS * RUN) {
    for (int64 i = first + THREAD; i < min(first + RUN, count); i += THREADS) target[i] = 0;
  }
}

// Each block scatters one CSR sample into a zeroed dense panel, which is laid out as [depth][32 samples].
// The panels are followed by their masks, with a bit for each row of a panel that has a nonzero.
extern "C" __global__ void __launch_bounds__(128)
pack_columns(
    const uint* starts, const uint2* entries, uint* panels, const int depth) {
  asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.
  enum { WIDTH = 32 };
  GLOBAL uint* const column = panels + (int64)(BLOCK / WIDTH) * depth * WIDTH + BLOCK % WIDTH;
  GLOBAL uint* const mask = panels + (int64)((BLOCKS + WIDTH - 1) / WIDTH) * depth * WIDTH + BLOCK / WIDTH * (depth / 32);
  for (uint i = starts[BLOCK] + THREAD; i < starts[BLOCK + 1]; i += 128) {
    const uint2 entry = entries[i];
    column[(int64)entry.x * WIDTH] = entry.y;
    if (i == starts[BLOCK] || entries[i - 1].x / 32 < entry.x / 32) {  // the first entry in a mask word sets all its bits
      uint bits = 0;
      for (uint j = i; j < starts[BLOCK + 1] && entries[j].x / 32 == entry.x / 32; j++) bits |= 1u << entries[j].x % 32;
      atomicOr(mask + entry.x / 32, bits);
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

extern "C" __global__ void __launch_bounds__(64)
dense(
    const uint* row_panels, const uint* column_panels, float* out, const int rows,
    const int columns, const int pitch, const int symmetric, const uint* row_offsets,
    const uint* column_offsets, const int scale, const int terms, const int positive,
    const int band, const int one) {
  asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.
  enum { TILE = 32, THREADS = 64, DEPTH = 8, COPIES = 1, WORDS = 64 };
  enum { VECTORS = 8, THREAD_ROWS = 4, THREAD_COLUMNS = 4, THREADS_X = 8, THREADS_Y = 8 };
  extern __shared__ __align__(1024) char shared_memory[];
  uint4* const smem_x = (uint4*)shared_memory;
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
        for (int slot = atomic_add(list_size, __popc(both)); both; both &= both - 1) {
          list[slot++] = word * 32 + 31 - __clz(both & -both);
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
extern "C" __global__ void __launch_bounds__(128)
mirror(
    float* out, const int rows, const int pitch) {
  asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.
  enum { THREADS = 128, ROWS_PER_THREAD = 32 };
  const int blocks_x = (rows + THREADS - 1) / THREADS, column = BLOCK % blocks_x * THREADS + THREAD, first = BLOCK / blocks_x * ROWS_PER_THREAD;
  for (int row = max(first, column + 1); row < min(first + ROWS_PER_THREAD, rows); row++) {
    out[(int64)row * pitch + column] = out[(int64)column * pitch + row];
  }
}
