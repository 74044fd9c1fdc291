/* An exported function that has been loaded. Any thread may call it, on any device. */
#pragma once
#include <pthread.h>
#include <stdlib.h>

#include "bytecode.h"
#include "driver.h"

enum { DEFAULT_SHARED_LIMIT = 48 * 1024, MAX_PORTABLE_CLUSTER = 8 };

/* What a kernel has opted in to on one device. */
typedef struct {
  int shared_bytes, has_large_clusters, has_carveout;
} Allowance;

typedef struct {
  int capability, sm_count, is_retained;
} Device;

typedef struct {
  void *library, *handle;
  Allowance *allowances; /* One for each device. */
} LoadedKernel;

typedef struct {
  const Program *program;
  Driver driver;
  int device_count;
  Device *devices;
  LoadedKernel *kernels;
  void *libm;
  pthread_mutex_t lock; /* Over the allowances, `is_retained` and `libm`. */
} Module;

static inline int out_of_memory(void) { return fail(OUT_OF_MEMORY, "the host is out of memory"); }

/* `room` is the most bytes that the archive can have. */
static int check_archive(const Archive *archive, uint64_t room, const char *what) {
  if (room < sizeof *archive || memcmp(archive->magic, "warploom export", sizeof archive->magic))
    return fail(INVALID_IMAGE, "%s is damaged: a function in it lacks its header", what);
  if (archive->version > ARCHIVE_VERSION)
    return fail(INVALID_IMAGE, "%s has format version %u, and this runtime reads up to version %d",
                what, archive->version, ARCHIVE_VERSION);
  if (!archive->version || archive->size < sizeof *archive || archive->size > room ||
      checksum_of(archive) != archive->checksum)
    return fail(INVALID_IMAGE, "%s is damaged: its checksum does not match", what);
  return 0;
}

static int check_target(const Module *module, int device) {
  const Program *program = module->program;
  int own = module->devices[device].capability, wanted = (int)program->capability;
  int is_later = !program->is_exact && own / 10 == wanted / 10 && own > wanted;
  if (program->kernel_count && own != wanted && !is_later)
    return fail(NO_BINARY_FOR_GPU, "%s was compiled for %s, and can't run on cuda:%d (sm_%d)",
                TEXT(program, program->name), TEXT(program, program->target), device, own);
  if (module->devices[device].sm_count < program->least_sm_count)
    return fail(NO_BINARY_FOR_GPU, "%s was exported for %d SMs, but cuda:%d has %d",
                TEXT(program, program->name), (int)program->least_sm_count, device,
                module->devices[device].sm_count);
  return 0;
}

/* Fails unless the function can run on one of the devices at least. */
static int find_devices(Module *module) {
  const Driver *driver = &module->driver;
  TRY(checked(driver, driver->cuDeviceGetCount(&module->device_count), "cuDeviceGetCount", ""));
  if (!module->device_count) return fail(NO_DEVICE, "there is no CUDA device");
  if (!(module->devices = calloc((size_t)module->device_count, sizeof(Device))))
    return out_of_memory();
  int refusal = NO_BINARY_FOR_GPU;
  for (int device = 0; device < module->device_count; device++) {
    int major = 0, minor = 0;
    int status = driver->cuDeviceGetAttribute(&major, CAPABILITY_MAJOR, device);
    if (!status) status = driver->cuDeviceGetAttribute(&minor, CAPABILITY_MINOR, device);
    if (!status)
      status = driver->cuDeviceGetAttribute(&module->devices[device].sm_count, SM_COUNT, device);
    TRY(checked(driver, status, "cuDeviceGetAttribute", ""));
    module->devices[device].capability = 10 * major + minor;
    if (refusal) refusal = check_target(module, device);
  }
  return refusal;
}

/* A library belongs to no context: the driver loads it into each that launches from it. */
static int load_kernel(Module *module, const Kernel *kernel, const char *plan, LoadedKernel *made) {
  const Driver *driver = &module->driver;
  if (!(made->allowances = calloc((size_t)module->device_count, sizeof(Allowance))))
    return out_of_memory();
  void *cubin = malloc((size_t)kernel->cubin_bytes); /* For its alignment. */
  if (!cubin) return out_of_memory();
  memcpy(cubin, plan + kernel->cubin_start, (size_t)kernel->cubin_bytes);
  int mode = CAPTURE_MODE_RELAXED;
  driver->cuThreadExchangeStreamCaptureMode(&mode);
  int status = driver->cuLibraryLoadData(&made->library, cubin, NULL, NULL, 0, NULL, NULL, 0);
  if (!status)
    status = driver->cuLibraryGetKernel(&made->handle, made->library,
                                        TEXT(module->program, kernel->symbol));
  driver->cuThreadExchangeStreamCaptureMode(&mode);
  free(cubin);
  return checked(driver, status, "loading the kernel ", TEXT(module->program, kernel->name));
}

static int load_kernels(Module *module, const char *plan) {
  const Program *program = module->program;
  if (!(module->kernels = calloc((size_t)program->kernel_count + 1, sizeof(LoadedKernel))))
    return out_of_memory();
  for (Word at = 0; at < program->kernel_count; at++)
    TRY(load_kernel(module, AT(Kernel, program, program->kernels) + at, plan,
                    module->kernels + at));
  return 0;
}

static void close_module(Module *module) {
  if (!module) return;
  for (Word at = 0; module->kernels && at < module->program->kernel_count; at++) {
    if (module->kernels[at].library) module->driver.cuLibraryUnload(module->kernels[at].library);
    free(module->kernels[at].allowances);
  }
  if (module->libm) dlclose(module->libm);
  pthread_mutex_destroy(&module->lock);
  free(module->kernels);
  free(module->devices);
  free(module);
}

/* The archive has been checked, and outlives the module. */
static int open_module(Module **opened, const Archive *archive) {
  *opened = NULL;
  if (!archive->part_sizes[BYTECODE])
    return fail(INVALID_IMAGE, "%.*s was exported under the simulator, and has no machine code",
                (int)archive->part_sizes[NAME], part_of(archive, NAME));
  Module *module = calloc(1, sizeof *module);
  if (!module) return out_of_memory();
  module->program = (const Program *)part_of(archive, BYTECODE);
  pthread_mutex_init(&module->lock, NULL);
  int status = open_driver(&module->driver);
  if (!status) status = find_devices(module);
  if (!status) status = load_kernels(module, part_of(archive, PLAN));
  if (status) close_module(module);
  else *opened = module;
  return status;
}

/* Opt in to what a launch needs beyond the defaults. Earlier launches stay valid. */
static int allow(Module *module, Word at, int device, int shared_bytes, Word cluster_size) {
  const Kernel *kernel = AT(Kernel, module->program, module->program->kernels) + at;
  int (*set)(int, int, void *, int) = module->driver.cuKernelSetAttribute;
  void *handle = module->kernels[at].handle;
  Allowance *has = module->kernels[at].allowances + device;
  int status = 0;
  pthread_mutex_lock(&module->lock);
  if (shared_bytes > DEFAULT_SHARED_LIMIT && shared_bytes > has->shared_bytes) {
    status = set(MAX_DYNAMIC_SHARED_BYTES, shared_bytes, handle, device);
    if (!status) has->shared_bytes = shared_bytes;
  }
  if (!status && cluster_size > MAX_PORTABLE_CLUSTER && !has->has_large_clusters) {
    status = set(NON_PORTABLE_CLUSTER_SIZE, 1, handle, device);
    has->has_large_clusters = !status;
  }
  if (!status && kernel->has_carveout && !has->has_carveout) {
    status = set(SHARED_CARVEOUT, (int)kernel->carveout, handle, device);
    has->has_carveout = !status;
  }
  pthread_mutex_unlock(&module->lock);
  return checked(&module->driver, status, "setting an attribute of ",
                 TEXT(module->program, kernel->name));
}

/* One reference to the primary context is never released, since launches may still be running. */
static int push_primary_context(Module *module, int device) {
  const Driver *driver = &module->driver;
  void *context;
  TRY(checked(driver, driver->cuDevicePrimaryCtxRetain(&context, device), "finding a context", ""));
  pthread_mutex_lock(&module->lock);
  if (module->devices[device].is_retained) driver->cuDevicePrimaryCtxRelease_v2(device);
  module->devices[device].is_retained = 1;
  pthread_mutex_unlock(&module->lock);
  return checked(driver, driver->cuCtxPushCurrent_v2(context), "entering a context", "");
}

/* The maths library is opened only if it is used, so that no program has to link it. */
static int find_in_libm(Module *module, const char *name, void **function) {
  pthread_mutex_lock(&module->lock);
  if (!module->libm) module->libm = dlopen("libm.so.6", RTLD_NOW);
  *function = module->libm ? dlsym(module->libm, name) : NULL;
  pthread_mutex_unlock(&module->lock);
  return *function ? 0 : fail(SHARED_OBJECT_SYMBOL_NOT_FOUND, "libm.so.6 has no %s", name);
}
