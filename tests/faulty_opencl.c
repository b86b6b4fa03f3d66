/* Preloaded before OpenCL, it makes the device small or faulty, and prints at exit what was asked of it.
 *
 * FAULTY_MEMORY and FAULTY_ALLOCATION are the limits that the device reports, and no buffer above FAULTY_BUFFER can be
 * made. The call of kernel, write, read, launch or wait whose number is in FAULTY_write, and so on, fails. */
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define REAL(call) ((__typeof__(call) *)dlsym(RTLD_NEXT, #call))
#define ADD(total, amount) __atomic_add_fetch(&total, amount, __ATOMIC_RELAXED)
#define FAIL_IN_TURN(name) static size_t calls; if (ADD(calls, 1) == setting("FAULTY_" name)) return CL_OUT_OF_RESOURCES

static size_t contexts, sources, released, buffers, largest, written, read;

static size_t setting(const char *name) { return getenv(name) ? strtoull(getenv(name), NULL, 10) : 0; }

__attribute__((destructor)) static void report(void) {
  printf("contexts=%zu sources=%zu released=%zu buffers=%zu largest=%zu written=%zu read=%zu\n", contexts, sources, released, buffers,
         largest, written, read);
}

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info fact, size_t size, void *value, size_t *used) {
  const size_t limit = fact == CL_DEVICE_GLOBAL_MEM_SIZE ? setting("FAULTY_MEMORY") : fact == CL_DEVICE_MAX_MEM_ALLOC_SIZE ? setting("FAULTY_ALLOCATION") : 0;
  return limit ? (*(cl_ulong *)value = limit, CL_SUCCESS) : REAL(clGetDeviceInfo)(device, fact, size, value, used);
}

cl_context clCreateContext(const cl_context_properties *properties, cl_uint count, const cl_device_id *devices,
                           void (*notify)(const char *, const void *, size_t, void *), void *data, cl_int *error) {
  return contexts++, REAL(clCreateContext)(properties, count, devices, notify, data, error);
}

cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **texts, const size_t *lengths, cl_int *error) {
  return sources++, REAL(clCreateProgramWithSource)(context, count, texts, lengths, error);
}

cl_int clReleaseProgram(cl_program program) { return released++, REAL(clReleaseProgram)(program); }

cl_kernel clCreateKernel(cl_program program, const char *name, cl_int *error) {
  static size_t calls;
  if (ADD(calls, 1) == setting("FAULTY_kernel")) return *error = CL_OUT_OF_RESOURCES, NULL;
  return REAL(clCreateKernel)(program, name, error);
}

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void *host, cl_int *error) {
  if (!(flags & CL_MEM_ALLOC_HOST_PTR)) {
    if (setting("FAULTY_BUFFER") && size > setting("FAULTY_BUFFER")) return *error = CL_MEM_OBJECT_ALLOCATION_FAILURE, NULL;
    buffers++, largest = size > largest ? size : largest;
  }
  return REAL(clCreateBuffer)(context, flags, size, host, error);
}

cl_int clEnqueueWriteBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t offset, size_t size, const void *host,
                            cl_uint count, const cl_event *before, cl_event *event) {
  FAIL_IN_TURN("write");
  return ADD(written, size), REAL(clEnqueueWriteBuffer)(queue, buffer, blocks, offset, size, host, count, before, event);
}

cl_int clEnqueueReadBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t offset, size_t size, void *host,
                           cl_uint count, const cl_event *before, cl_event *event) {
  FAIL_IN_TURN("read");
  return ADD(read, size), REAL(clEnqueueReadBuffer)(queue, buffer, blocks, offset, size, host, count, before, event);
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint rank, const size_t *offset, const size_t *global,
                              const size_t *local, cl_uint count, const cl_event *before, cl_event *event) {
  FAIL_IN_TURN("launch");
  return REAL(clEnqueueNDRangeKernel)(queue, kernel, rank, offset, global, local, count, before, event);
}

cl_int clWaitForEvents(cl_uint count, const cl_event *events) {
  const cl_int error = REAL(clWaitForEvents)(count, events);
  FAIL_IN_TURN("wait");
  return error;
}
