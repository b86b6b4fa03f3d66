/* A stand-in for NVIDIA's driver, which prints each launch. The variable of the environment that is named after a kernel
 * gives its arguments as letters: l for 64 bits, i for 32, f for a float, and t for a tensor map. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DONE { return CUDA_SUCCESS; }
CUresult cuInit(unsigned flags) DONE
CUresult cuCtxPushCurrent(CUcontext context) DONE
CUresult cuCtxPopCurrent(CUcontext *context) DONE
CUresult cuDeviceGet(CUdevice *device, int ordinal) DONE
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) DONE
CUresult cuDevicePrimaryCtxRelease(CUdevice device) DONE
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) DONE
CUresult cuGetErrorName(CUresult error, const char **name) DONE
CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) DONE
CUresult cuMemFree(CUdeviceptr address) DONE
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) DONE
CUresult cuModuleUnload(CUmodule module) DONE
CUresult cuStreamSynchronize(CUstream stream) DONE
CUresult cuGetExportTable(const void **table, const CUuuid *id) { return CUDA_ERROR_NOT_SUPPORTED; } /* NVRTC asks */

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
  *value = which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR   ? atoi(getenv("FAKE_MAJOR"))
           : which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? 0
           : which == CU_DEVICE_ATTRIBUTE_WARP_SIZE                ? 32
                                                                   : 227 * 1024;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) { return snprintf(name, length, "Fake"), CUDA_SUCCESS; }

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  return memcmp(image, "\177ELF", 4) ? CUDA_ERROR_INVALID_IMAGE : CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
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
  for (const char *kind = getenv((char *)function); *kind; kind++, values++) {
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
