/* A stand-in for NVIDIA's driver, which prints each launch. The variable of the environment that is named after a kernel
 * gives its arguments as letters: l for 64 bits, i for 32, f for a float, and t for a tensor map. Its memory is
 * the host's, and starts as ones in float32. It refuses a copy with no context, out of bounds, or of pageable memory.
 * With FAKE_EMPTY_MODULES set, it finds no kernel in a module. A caller may read how many `modules` are loaded. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DONE { return CUDA_SUCCESS; }
CUresult cuInit(unsigned flags) DONE
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) DONE
CUresult cuDevicePrimaryCtxRelease(CUdevice device) DONE
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) DONE
CUresult cuGetErrorName(CUresult error, const char **name) DONE
CUresult cuMemFree(CUdeviceptr address) DONE
CUresult cuStreamSynchronize(CUstream stream) DONE
CUresult cuGetExportTable(const void **table, const CUuuid *id) { return CUDA_ERROR_NOT_SUPPORTED; } /* NVRTC asks */

static __thread int contexts;
static struct { size_t start, bytes; int pinned; } blocks[256];
static int block_count;

CUresult cuCtxPushCurrent(CUcontext context) { return contexts++, CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext *context) { return contexts--, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return *device = 0, ordinal ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS; }

static CUresult in_context(void) { return contexts == 1 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT; }
CUresult cuStreamCreate(CUstream *stream, unsigned flags) { return *stream = malloc(1), in_context(); }
CUresult cuMemGetInfo(size_t *free, size_t *total) { return *free = *total = 1 << 30, in_context(); }

static void *allocate(size_t bytes, int pinned) {
  float *const block = aligned_alloc(256, bytes + 256 - bytes % 256);
  for (size_t i = 0; i < bytes / sizeof *block; i++) block[i] = 1;
  blocks[block_count].start = (size_t)block, blocks[block_count].bytes = bytes, blocks[block_count++].pinned = pinned;
  return block;
}

static int is_allocated(size_t start, size_t bytes, int pinned) {
  for (int i = 0; i < block_count; i++) {
    if (blocks[i].pinned == pinned && start >= blocks[i].start && start + bytes <= blocks[i].start + blocks[i].bytes) return 1;
  }
  return 0;
}

static CUresult copy(void *to, const void *from, size_t bytes, int to_host) {
  if (!is_allocated((size_t)to, bytes, to_host) || !is_allocated((size_t)from, bytes, !to_host)) return CUDA_ERROR_INVALID_VALUE;
  return memcpy(to, from, bytes), in_context();
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) { return *address = (size_t)allocate(bytes, 0), in_context(); }
CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags) { return *address = allocate(bytes, 1), in_context(); }
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) { return copy((void *)to, from, bytes, 0); }
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) { return copy(to, (void *)from, bytes, 1); }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
  *value = which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR   ? atoi(getenv("FAKE_MAJOR"))
           : which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? 0
           : which == CU_DEVICE_ATTRIBUTE_WARP_SIZE                ? 32
                                                                   : 227 * 1024;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) { return snprintf(name, length, "Fake"), CUDA_SUCCESS; }

int modules;

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  if (memcmp(image, "\177ELF", 4)) return CUDA_ERROR_INVALID_IMAGE;
  return *module = malloc(1), modules++, in_context();
}

CUresult cuModuleUnload(CUmodule module) { return free(module), modules--, in_context(); }

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  if (getenv("FAKE_EMPTY_MODULES")) return CUDA_ERROR_NOT_FOUND;
  *function = (CUfunction)strdup(name);
  return CUDA_SUCCESS;
}

CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *bytes, CUmodule module, const char *name) {
  return *address = strlen(name), CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  return printf("set %llu %d %zu\n", to, value, bytes), CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return printf("copy %llu %llu %zu\n", to, from, bytes), CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                const cuuint64_t *sides, const cuuint64_t *strides, const cuuint32_t *box,
                                const cuuint32_t *steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  snprintf((char *)map, sizeof *map, "%zu %zu %zu %zu %zu %zu %u %u %u", (size_t)address, sides[0], sides[1], sides[2],
           strides[0], strides[1], box[0], box[1], box[2]);
  const unsigned itemsize = type == CU_TENSOR_MAP_DATA_TYPE_UINT8 ? 1 : type == CU_TENSOR_MAP_DATA_TYPE_UINT16 ? 2 : 4;
  return (size_t)map % 128 || 16 << swizzle != itemsize * box[0] ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

static CUresult print_arguments(CUfunction function, void **values) {
  for (const char *kind = getenv((char *)function); kind && *kind; kind++, values++) {
    if (*kind == 't') printf(" %s", (char *)*values);
    if (*kind == 'f') printf(" %g", *(float *)*values);
    if (*kind == 'i') printf(" %d", *(int *)*values);
    if (*kind == 'l') printf(" %ld", *(long *)*values);
  }
  return puts(""), fflush(stdout), CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **values, void **extra) {
  printf("%s %u %u %u", (char *)function, config->gridDimX, config->blockDimX, config->sharedMemBytes);
  return print_arguments(function, values);
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned down,
                        unsigned deep, unsigned shared, CUstream stream, void **values, void **extra) {
  printf("%s %u %u %u %u %u %u %u", (char *)function, x, y, z, threads, down, deep, shared);
  return print_arguments(function, values);
}
