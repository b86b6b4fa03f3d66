// gemm 240x192x5232 float16 row,col
// variant=wgmma tile_m=64 groups=1 tile_n=64 tile_k=64 resident=1 cluster=1 box=64 stages=8 split_k=1024 stream_k=0
// band=8 early_start=1
// for NVIDIA H100 80GB HBM3
//
// gemm: 132 blocks of 256 threads, 147584 bytes of shared memory
//   last_a=0 last_b=0 jobs=132 ldc=192 step_c=46080 m=240 n=192 k=5232 tiles_m=4 tiles_n=3 steps=82 whole=0 share=8 stride=88 cut_steps=1056 band=8 early_start=1
// sum_parts: 192 blocks of 256 threads, 4096 bytes of shared memory
//   ldc=192 step_c=46080 m=240 n=192 k=5232 tiles_m=4 tiles_n=3 steps=82 whole=0 share=8 stride=88 cut_steps=1056 band=8 early_start=1 tile_m=64 tile_n=64 teams=4 blocks_a_tile=16
// workspace parts: 2359296 bytes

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

// Arrays hold `element`s (float16); arithmetic is done in `real`.
typedef ushort element, element1;
typedef ushort2 element2;
typedef ushort4 element4;
typedef float real, real1;
typedef float2 real2;
typedef float4 real4;
INLINE real widen(element x) { real y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
INLINE element narrow(real x) { element y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }

struct __align__(64) TensorMap { int64 opaque[16]; };
INLINE void await(uint barrier, uint phase) {
  asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again; }"
      :: "r"(barrier), "r"(phase) : "memory");
}
INLINE void expect(uint barrier, uint bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(barrier), "r"(bytes) : "memory");
}
// Arrives at `barrier` in the cluster's block `rank`.
INLINE void arrive(uint barrier, uint rank) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(barrier) : "memory");
}

INLINE void fetch_a(uint to, const TensorMap& map, uint barrier, int x, int y, int matrix) {
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %4, %5}], [%2];"
      :: "r"(to), "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(matrix) : "memory");
}

INLINE void fetch_b(uint to, const TensorMap& map, uint barrier, int x, int y, int matrix) {
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %4, %5}], [%2];"
      :: "r"(to), "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(matrix) : "memory");
}

// Puts 16 x 16 sums, times alpha, in shared memory; a lane gives the address of one row's half.
INLINE void put(uint to, const real* sums, real alpha) {
  uint w[4];
  UNROLL for (int i = 0; i < 4; i++) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(w[i]) : "f"(alpha * sums[2 * i + 1]), "f"(alpha * sums[2 * i]));
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" :: "r"(to), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]) : "memory");
}
// Has the copy engine write a box, as far as it is inside the array. It writes whole 16-byte units.
INLINE void send(const TensorMap& map, uint from, int x, int y, int matrix) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2, %3, %4}], [%1]; cp.async.bulk.commit_group;"
      :: "l"(&map), "r"(from), "r"(x), "r"(y), "r"(matrix) : "memory");
}

// Starts sums (64 x 64) = x (64 x 16) * y (16 x 64), plus the old sums if `add`. x and y count 16 bytes.
INLINE void wgmma(real (&sums)[32], uint x, uint y, int add) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %34, 0; wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
      "%32, %33, p, 1, 1, 0, 0; }"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]), "+f"(sums[4]), "+f"(sums[5]), "+f"(sums[6]), "+f"(sums[7])
      , "+f"(sums[8]), "+f"(sums[9]), "+f"(sums[10]), "+f"(sums[11]), "+f"(sums[12]), "+f"(sums[13]), "+f"(sums[14]), "+f"(sums[15])
      , "+f"(sums[16]), "+f"(sums[17]), "+f"(sums[18]), "+f"(sums[19]), "+f"(sums[20]), "+f"(sums[21]), "+f"(sums[22]), "+f"(sums[23])
      , "+f"(sums[24]), "+f"(sums[25]), "+f"(sums[26]), "+f"(sums[27]), "+f"(sums[28]), "+f"(sums[29]), "+f"(sums[30]), "+f"(sums[31])
      : "l"(0x4000004000000000ull | x + 0x10000), "l"(0x4000004000000000ull | y + 0x10000), "r"(add) : "memory");
}

// Blocks stay, and take one job after another. One thread has the copy engine keep a ring of STAGES full; GROUPS
// warpgroups multiply from it, each STRIPS times 64 rows by TILE_N columns. A stage has two barriers, `full` and `empty`.
// While they store one tile, the next one's first steps arrive. A CLUSTER of blocks shares a tile's rows and its B.
extern "C" __global__ void __launch_bounds__(256, 1)
gemm(
    const __grid_constant__ TensorMap a_map, const __grid_constant__ TensorMap b_map, const __grid_constant__ TensorMap c_map, const int last_a,
    const int last_b, const int jobs, element* c, const int64 ldc,
    const int64 step_c, const real alpha, const real beta, real* parts,
    const int64 m, const int64 n, const int64 k, const int tiles_m,
    const int tiles_n, const int steps, const int whole, const int share,
    const int stride, const int cut_steps, const int band, const int early_start) {
  enum { TILE_M = 64, TILE_N = 64, TILE_K = 64, CLUSTER = 1, GROUPS = 1, STRIPS = 1 };
  enum { STAGES = 8, A_BYTES = 8192, STAGE_BYTES = 16384 };
  enum { OUTBOX_BYTES = 4096, OUT_WIDTH = 64, STAGED_PITCH = 40 };
  extern __shared__ __align__(1024) char shared_memory[];
  char* const memory = (char*)shared_memory;
  const uint ring = __cvta_generic_to_shared(memory), outboxes = ring + STAGES * STAGE_BYTES;
  const uint full = outboxes + 4 * GROUPS * OUTBOX_BYTES, empty = full + 8 * STAGES;
  const int warp = __shfl_sync(~0u, THREAD / 32, 0), lane = THREAD % 32, rank = (uint)BLOCK % CLUSTER;

  if (THREAD < STAGES) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(full + 8 * THREAD) : "memory");
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(empty + 8 * THREAD), "n"(GROUPS * CLUSTER) : "memory");
    asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory");
  } else if (THREAD == 32) {
    asm volatile("prefetch.tensormap [%0];" :: "l"(&a_map) : "memory");
    asm volatile("prefetch.tensormap [%0];" :: "l"(&b_map) : "memory");
    asm volatile("prefetch.tensormap [%0];" :: "l"(&c_map) : "memory");
  }
  BARRIER();
  uint stage = 0, phase = 0;
  const auto advance = [&] { if (++stage == STAGES) stage = 0, phase ^= 1; };

  if (warp >= 4 * GROUPS) {
    if (THREAD != 128 * GROUPS) return;
    for (int job = BLOCK / CLUSTER; job < jobs; job += BLOCKS / CLUSTER) {
      const bool cut = job >= whole;
      const int end = cut ? min((job - whole + 1) * share, cut_steps) : steps;
      for (int at = cut ? (job - whole) * share : 0, next; at < end; at = next) {
        const int skipped = cut ? (uint)at / stride : 0, tile = min(job, whole) + skipped, part = job - whole + skipped;
        next = min(end, (skipped + 1) * stride);
        const int first = at - skipped * stride, count = min(next - at, steps - first);
        // Tiles are numbered down bands of rows, so that blocks that run together share operands in the cache.
        const uint matrix = tile < tiles_m * tiles_n ? 0 : tile / (uint)(tiles_m * tiles_n), place = tile - matrix * tiles_m * tiles_n;
        const uint top = place / (uint)(band * tiles_n) * band, height = min((uint)band, tiles_m - top), within = place - top * tiles_n;
        const int64 row = (int64)(top + within % height) * TILE_M, column = (int64)(within / height) * TILE_N;
        const int rows = min(m - row, (int64)TILE_M), columns = min(n - column, (int64)TILE_N);

        asm volatile("griddepcontrol.wait;" ::: "memory");  // for the kernel before this one
        if (early_start) asm volatile("griddepcontrol.launch_dependents;");

        _Pragma("unroll 1") for (int deep = first * TILE_K; deep < (first + count) * TILE_K; deep += TILE_K, advance()) {
          await(empty + 8 * stage, phase ^ 1);
          expect(full + 8 * stage, STAGE_BYTES);
          UNROLL for (int box = 0; box < 1; box++) {
            fetch_a(ring + stage * STAGE_BYTES + box * 8192, a_map, full + 8 * stage,
                deep + box * 64, row + rank * (TILE_M / CLUSTER), min((int)matrix, last_a));
          }
          UNROLL for (int box = 0; box < 1; box++) {
            fetch_b(ring + stage * STAGE_BYTES + A_BYTES + box * 8192, b_map, full + 8 * stage,
                deep + box * 64, column, min((int)matrix, last_b));
          }
        }
      }
    }
  } else {
    const auto release = [&](uint done) { if (THREAD % 128 < CLUSTER) arrive(empty + 8 * done, THREAD % 128); };
    const uint first_x = (ring % 0x40000 + warp / 4 * 8192) / 16, first_y = (ring % 0x40000 + A_BYTES) / 16;
    real* const staged = (real*)(memory + STAGES * STAGE_BYTES + warp * OUTBOX_BYTES);
    const uint outbox = outboxes + warp * OUTBOX_BYTES;
    uint half = 0;
    for (int job = BLOCK / CLUSTER; job < jobs; job += BLOCKS / CLUSTER) {
      const bool cut = job >= whole;
      const int end = cut ? min((job - whole + 1) * share, cut_steps) : steps;
      for (int at = cut ? (job - whole) * share : 0, next; at < end; at = next) {
        const int skipped = cut ? (uint)at / stride : 0, tile = min(job, whole) + skipped, part = job - whole + skipped;
        next = min(end, (skipped + 1) * stride);
        const int first = at - skipped * stride, count = min(next - at, steps - first);
        // Tiles are numbered down bands of rows, so that blocks that run together share operands in the cache.
        const uint matrix = tile < tiles_m * tiles_n ? 0 : tile / (uint)(tiles_m * tiles_n), place = tile - matrix * tiles_m * tiles_n;
        const uint top = place / (uint)(band * tiles_n) * band, height = min((uint)band, tiles_m - top), within = place - top * tiles_n;
        const int64 row = (int64)(top + within % height) * TILE_M, column = (int64)(within / height) * TILE_N;
        const int rows = min(m - row, (int64)TILE_M), columns = min(n - column, (int64)TILE_N);

        asm volatile("griddepcontrol.wait;" ::: "memory");  // for the kernel before this one
        if (early_start) asm volatile("griddepcontrol.launch_dependents;");

        real sums[STRIPS][TILE_N / 2];
        uint previous;
        _Pragma("unroll 1") for (int step = 0; step < count; step++, previous = stage, advance()) {
          const uint x = first_x + stage * (STAGE_BYTES / 16), y = first_y + stage * (STAGE_BYTES / 16);
          await(full + 8 * stage, phase);
          asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
          wgmma(sums[0], x + 0, y + 0, step);
          wgmma(sums[0], x + 2, y + 2, 1);
          wgmma(sums[0], x + 4, y + 4, 1);
          wgmma(sums[0], x + 6, y + 6, 1);
          asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
          asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
          if (step) release(previous);
        }
        asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
        release(previous);
        UNROLL for (int i = 0; i < STRIPS * TILE_N / 2; i++) asm volatile("" : "+f"(sums[i % STRIPS][i / STRIPS]) :: "memory");

        UNROLL for (int strip = 0; strip < STRIPS; strip++) {
          const int top = rank * (TILE_M / CLUSTER) + (warp / 4 * STRIPS + strip) * 64 + warp % 4 * 16, left = 0;
          if (top >= rows) continue;
          if (cut) {
            real* const mine = parts + (int64)part * TILE_M * TILE_N + (top + lane / 4) * TILE_N + (left + lane % 4 * 2);
            UNROLL for (int i = 0; i < TILE_N / 2; i += 2) {
              real* const to = mine + i % 4 * 4 * TILE_N + i / 4 * 8;
              if (i % 4 * 4 < rows - top - lane / 4 && i / 4 * 8 < columns - left - lane % 4 * 2) {
                { real2 v; v.x = sums[strip][i]; v.y = sums[strip][i + 1]; __stwb((real2*)(to), v); }
              }
            }
          } else if (beta == 0 && n % 8 == 0) {
            UNROLL for (int x = 0; x < TILE_N; x += OUT_WIDTH, half ^= OUTBOX_BYTES / 2) {
              if (lane == 0) asm volatile("cp.async.bulk.wait_group.read 1;" ::: "memory");
              __syncwarp();
              UNROLL for (int j = 0; j < OUT_WIDTH; j += 16) {
                const uint place = 2 * (lane % 16 * OUT_WIDTH + j + lane / 16 * 8);
                put(outbox + half + (place ^ place / 128 % (OUT_WIDTH / 8) * 16), sums[strip] + (x + j) / 2, alpha);
              }
              asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
              __syncwarp();
              if (lane == 0) send(c_map, outbox + half, column + x, row + top, matrix);
            }
          } else {
            UNROLL for (int i = 0; i < (TILE_N + 31) / 32 * 2; i++) {
              const int y = top + i % 2 * 8, x = i / 2 * 32;
              __syncwarp();
              UNROLL for (int j = 0; j < 32; j += 8) {
                if (x + j < TILE_N) { real2 v; v.x = sums[strip][(x + j) / 2 + i % 2 * 2]; v.y = sums[strip][(x + j) / 2 + i % 2 * 2 + 1]; *(SHARED real2*)(staged + lane / 4 * STAGED_PITCH + j + lane % 4 * 2) = v; }
              }
              __syncwarp();
              const int lines = x + lane < min(TILE_N, columns - left) ? min(8, rows - y) : 0;
              element* to = c + (matrix * step_c + (row + y) * ldc + column) + (left + x + lane);
              if (beta == 0) {
                real held[8];
                UNROLL for (int line = 0; line < 8; line++) held[line] = staged[line * STAGED_PITCH + lane];
                UNROLL for (int line = 0; line < 8; line++, to += ldc) if (line < lines) *to = narrow(alpha * held[line]);
              } else {
                _Pragma("unroll 1") for (int line = 0; line < lines; line++, to += ldc) {
                  *to = narrow(fma(beta, widen(*to), alpha * staged[line * STAGED_PITCH + lane]));
                }
              }
            }
          }
        }
      }
    }
    if (lane == 0) asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
  }
}

// Adds the parts of each cut tile, always in the same order, and writes C.
// Where parts are many, `teams` of threads take every so-manyth one and then meet in shared memory.
extern "C" __global__ void __launch_bounds__(256)
sum_parts(
    element* c, const int64 ldc, const int64 step_c, const real alpha,
    const real beta, real* parts, const int64 m, const int64 n,
    const int64 k, const int tiles_m, const int tiles_n, const int steps,
    const int whole, const int share, const int stride, const int cut_steps,
    const int band, const int early_start, const int tile_m, const int tile_n,
    const int teams, const int blocks_a_tile) {
  enum { THREADS = 256, WIDTH = 4 };
  extern __shared__ __align__(1024) char shared_memory[];
  real* const meeting = (real*)shared_memory;
  const int skipped = BLOCK / blocks_a_tile, tile = whole + skipped;
  // Tiles are numbered down bands of rows, so that blocks that run together share operands in the cache.
  const uint matrix = tile < tiles_m * tiles_n ? 0 : tile / (uint)(tiles_m * tiles_n), place = tile - matrix * tiles_m * tiles_n;
  const uint top = place / (uint)(band * tiles_n) * band, height = min((uint)band, tiles_m - top), within = place - top * tiles_n;
  const int64 row = (int64)(top + within % height) * tile_m, column = (int64)(within / height) * tile_n;
  const int rows = min(m - row, (int64)tile_m), columns = min(n - column, (int64)tile_n);
  const int members = THREADS / teams, team = THREAD / members;
  const int i = (BLOCK % blocks_a_tile * members + THREAD % members) * WIDTH, y = i / tile_n, x = i % tile_n;
  const bool inside = y < rows && x < columns;
  const int first = skipped * stride / share + skipped, last = (skipped * stride + steps - 1) / share + skipped;
  asm volatile("griddepcontrol.wait;" ::: "memory");  // for the kernel before this one
  if (early_start) asm volatile("griddepcontrol.launch_dependents;");

  real total[WIDTH] = {0};
  if (inside) {
    _Pragma("unroll 4") for (int part = first + team; part <= last; part += teams) {
      real more[WIDTH];
      { const real4 v = *(GLOBAL const real4*)(parts + (int64)part * tile_m * tile_n + i); more[0] = v.x; more[1] = v.y; more[2] = v.z; more[3] = v.w; }
      UNROLL for (int e = 0; e < WIDTH; e++) total[e] += more[e];
    }
  }
  UNROLL for (int e = 0; e < WIDTH; e++) meeting[e * THREADS + THREAD] = total[e];
  BARRIER();
  if (inside && team == 0) {
    for (int other = 1; other < teams; other++) {
      UNROLL for (int e = 0; e < WIDTH; e++) total[e] += meeting[e * THREADS + other * members + THREAD];
    }
    GLOBAL element* const to = c + (matrix * step_c + row * ldc + column) + y * ldc + x;
    if (beta == 0 && x + 4 <= columns) {
      UNROLL for (int e = 0; e < 4; e++) total[e] *= alpha;
      { element4 v; v.x = narrow(total[0]); v.y = narrow(total[1]); v.z = narrow(total[2]); v.w = narrow(total[3]); __stwb((element4*)(to), v); }
    } else {
      UNROLL for (int e = 0; e < 4; e++) {
        if (x + e < columns) to[e] = narrow(beta == 0 ? alpha * total[e] : fma(beta, widen(to[e]), alpha * total[e]));
      }
    }
  }
}
