/* The part of the CUDA driver that a launch uses. It is found at run time, so that building and
 * linking need neither the toolkit nor libcuda. */
#pragma once
#include <dlfcn.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>

/* The CUresults that stand for failures of our own. */
enum {
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  NO_DEVICE = 100,
  INVALID_IMAGE = 200,
  NO_BINARY_FOR_GPU = 209,
  SHARED_OBJECT_SYMBOL_NOT_FOUND = 302,
  NOT_FOUND = 500,
  ASSERT = 710
};
enum { SM_COUNT = 16, CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 };
enum { MEMORY_TYPE = 2, DEVICE_ORDINAL = 9, HOST_MEMORY = 1 };
enum { MAX_DYNAMIC_SHARED_BYTES = 8, SHARED_CARVEOUT = 9, NON_PORTABLE_CLUSTER_SIZE = 14 };
enum { COOPERATIVE = 2, CLUSTER = 4, PROGRAMMATIC = 6, PREFERRED_CLUSTER = 11 };
enum { CAPTURE_MODE_RELAXED = 2 };

typedef struct {
  uint32_t id, padding, value[16];
} LaunchAttribute;

typedef struct {
  uint32_t grid[3], block[3], shared_bytes;
  void *stream;
  LaunchAttribute *attributes;
  uint32_t attribute_count;
} LaunchConfig;

#define DRIVER_FUNCTIONS(X)                                                                       \
  X(cuInit, (unsigned))                                                                           \
  X(cuDriverGetVersion, (int *))                                                                  \
  X(cuGetErrorName, (int, const char **))                                                         \
  X(cuDeviceGetCount, (int *))                                                                    \
  X(cuDeviceGetAttribute, (int *, int, int))                                                      \
  X(cuDevicePrimaryCtxRetain, (void **, int))                                                     \
  X(cuDevicePrimaryCtxRelease_v2, (int))                                                          \
  X(cuCtxGetDevice, (int *))                                                                      \
  X(cuCtxPushCurrent_v2, (void *))                                                                \
  X(cuCtxPopCurrent_v2, (void **))                                                                \
  X(cuPointerGetAttributes, (unsigned, const int *, void **, uint64_t))                           \
  X(cuThreadExchangeStreamCaptureMode, (int *))                                                   \
  X(cuLibraryLoadData,                                                                            \
    (void **, const void *, void *, void *, unsigned, void *, void *, unsigned))                  \
  X(cuLibraryGetKernel, (void **, void *, const char *))                                          \
  X(cuLibraryUnload, (void *))                                                                    \
  X(cuKernelSetAttribute, (int, int, void *, int))                                                \
  X(cuLaunchKernelEx, (const LaunchConfig *, void *, void **, void **))                           \
  X(cuEventRecord, (void *, void *))                                                              \
  X(cuTensorMapEncodeTiled, (void *, int, uint32_t, uint64_t, const uint64_t *, const uint64_t *, \
                             const uint32_t *, const uint32_t *, int, int, int, int))             \
  X(cuTensorMapEncodeIm2col,                                                                      \
    (void *, int, uint32_t, uint64_t, const uint64_t *, const uint64_t *, const int *,            \
     const int *, uint32_t, uint32_t, const uint32_t *, int, int, int, int))

typedef struct {
#define DECLARE(name, parameters) int(*name) parameters;
  DRIVER_FUNCTIONS(DECLARE)
#undef DECLARE
  int version;
} Driver;

/* Why this thread's latest failed call failed. */
static __thread char last_error[1024];

__attribute__((format(printf, 2, 3))) static int fail(int status, const char *format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(last_error, sizeof last_error, format, values);
  va_end(values);
  return status;
}

#define TRY(call)                \
  do {                           \
    int status_ = (call);        \
    if (status_) return status_; \
  } while (0)

/* Pass on the driver's status, and say what was being done if it is an error. */
static int checked(const Driver *driver, int status, const char *doing, const char *detail) {
  const char *name = NULL;
  if (!status) return 0;
  driver->cuGetErrorName(status, &name);
  return fail(status, "%s (%d), in %s%s", name ? name : "an unknown error", status, doing, detail);
}

static int open_driver(Driver *driver) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library) return fail(NO_DEVICE, "the CUDA driver could not be loaded: %s", dlerror());
#define FIND(name, parameters)                                    \
  if (!(driver->name = (int(*) parameters)dlsym(library, #name))) \
    return fail(SHARED_OBJECT_SYMBOL_NOT_FOUND, "the CUDA driver is too old: it has no %s", #name);
  DRIVER_FUNCTIONS(FIND)
#undef FIND
  TRY(checked(driver, driver->cuInit(0), "starting the CUDA driver", ""));
  return checked(driver, driver->cuDriverGetVersion(&driver->version), "cuDriverGetVersion", "");
}
