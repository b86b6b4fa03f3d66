// similarity 2048 samples, 276 of 684 terms, tree f95d8296, walk
// variant=walk block=64 shared_rows=256 pairs=8
// for NVIDIA H100 80GB HBM3
//
// clear_rows: 0 blocks of 128 threads
//   count=702464
// pack_rows: 0 blocks of 128 threads
//   depth=343
// clear_columns: 686 blocks of 128 threads
//   count=702464
// pack_columns: 2048 blocks of 128 threads
//   depth=343
// walk: 8192 blocks of 64 threads, 2048 bytes of shared memory
//   leaves=343 steps=684 rows=2048 columns=2048 pitch=2048 symmetric=1
// mirror: 1024 blocks of 128 threads
//   rows=2048 pitch=2048
// workspace row_panels: 0 bytes
// workspace column_panels: 2809856 bytes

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

// Each block scatters one CSR sample into a zeroed dense panel, which is laid out as [depth][128 samples].
extern "C" __global__ void __launch_bounds__(128)
pack_rows(
    const uint* starts, const uint2* entries, uint* panels, const int depth) {
  asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.
  enum { WIDTH = 128 };
  GLOBAL uint* const column = panels + (int64)(BLOCK / WIDTH) * depth * WIDTH + BLOCK % WIDTH;
  for (uint i = starts[BLOCK] + THREAD; i < starts[BLOCK + 1]; i += 128) {
    const uint2 entry = entries[i];
    column[(int64)entry.x * WIDTH] = entry.y;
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

// Each block scatters one CSR sample into a zeroed dense panel, which is laid out as [depth][128 samples].
extern "C" __global__ void __launch_bounds__(128)
pack_columns(
    const uint* starts, const uint2* entries, uint* panels, const int depth) {
  asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.
  enum { WIDTH = 128 };
  GLOBAL uint* const column = panels + (int64)(BLOCK / WIDTH) * depth * WIDTH + BLOCK % WIDTH;
  for (uint i = starts[BLOCK] + THREAD; i < starts[BLOCK + 1]; i += 128) {
    const uint2 entry = entries[i];
    column[(int64)entry.x * WIDTH] = entry.y;
  }
}

// A thread walks the tree in post-order for one column and PAIRS rows. Both samples' unmatched mass under the current
// node is in registers, and that of its unfinished ancestors on a stack. All threads take the same steps, so none diverges.
extern "C" __global__ void __launch_bounds__(64)
walk(
    const float* row_panels, const float* column_panels, const uint2* traversal, const int leaves,
    const int steps, float* out, const int rows, const int columns,
    const int pitch, const int symmetric) {
  asm volatile("griddepcontrol.wait;" ::: "memory");  // PDL: wait for the preceding kernel.
  enum { THREADS = 64, SMEM_STEPS = 256, PAIRS = 8, WIDTH = 128, STACK = 26, BATCH = 64 };
  extern __shared__ __align__(1024) char shared_memory[];
  uint2* const smem = (uint2*)shared_memory;
  const int blocks_x = (columns + THREADS - 1) / THREADS;
  const int first_row = BLOCK / blocks_x * PAIRS, first_column = BLOCK % blocks_x * THREADS;
  if (symmetric && first_column + THREADS <= first_row) return;
  const int column = min(first_column + THREAD, columns - 1);  // out-of-range threads must still reach the barriers
  GLOBAL const float* const xs = (symmetric ? column_panels : row_panels) + (int64)(first_row / WIDTH) * leaves * WIDTH + first_row % WIDTH;
  GLOBAL const float* const ys = column_panels + (int64)(column / WIDTH) * leaves * WIDTH + column % WIDTH;

  float residual_x[PAIRS] = {0}, residual_y[PAIRS] = {0}, total[PAIRS] = {0}, compensation[PAIRS] = {0}, stack[STACK][2][PAIRS];
  int depth = 0;
  for (int first = 0; first < steps; first += SMEM_STEPS) {
    const int count = min(steps - first, (int)SMEM_STEPS);
    BARRIER();
    for (int i = THREAD; i < count; i += THREADS) smem[i] = traversal[first + i];
    BARRIER();
    for (int batch = 0; batch < count; batch += BATCH) {
      float sum[PAIRS] = {0};
      for (int i = batch; i < min(batch + BATCH, count); i++) {
        const uint2 step = smem[i];
        const bool is_first_child = step.x & 1;
        float x[PAIRS], y[PAIRS];
        if (step.x >> 1) {  // a leaf
          const uint leaf = ((step.x >> 1) - 1) * WIDTH;
          UNROLL for (int p = 0; p < PAIRS; p++) x[p] = (xs + leaf)[p], y[p] = ys[leaf];
          if (is_first_child) {
            UNROLL for (int p = 0; p < PAIRS; p++) stack[depth][0][p] = residual_x[p], stack[depth][1][p] = residual_y[p], residual_x[p] = residual_y[p] = 0;
            depth++;
          }
        } else {
          UNROLL for (int p = 0; p < PAIRS; p++) x[p] = residual_x[p], y[p] = residual_y[p], residual_x[p] = residual_y[p] = 0;
          if (!is_first_child) {
            depth--;
            UNROLL for (int p = 0; p < PAIRS; p++) residual_x[p] = stack[depth][0][p], residual_y[p] = stack[depth][1][p];
          }
        }
        UNROLL for (int p = 0; p < PAIRS; p++) {
          const float common = fmin(x[p], y[p]);
          sum[p] += common;
          residual_x[p] += (x[p] - common) * as_float(step.y);
          residual_y[p] += (y[p] - common) * as_float(step.y);
        }
      }
      // Kahan summation, so that a million small terms are not lost against the total.
      UNROLL for (int p = 0; p < PAIRS; p++) {
        const float addend = sum[p] + compensation[p], new_total = total[p] + addend;
        compensation[p] = addend - (new_total - total[p]);
        total[p] = new_total;
      }
    }
  }
  UNROLL for (int p = 0; p < PAIRS; p++) {
    if (first_row + p < rows && first_column + THREAD < columns) out[(int64)(first_row + p) * pitch + column] = 1 - fmin(fmax(total[p], 0.0f), 1.0f);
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
