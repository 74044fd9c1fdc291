/* Launches and tensor maps. The rules are those of runtime/checks.py and hw/tensor_map.py.
 *
 * Every launch is queued before any is made, so that a refusal leaves nothing half done.
 */
#pragma once
#include "arguments.h"

enum {
  GRID = 0,
  BLOCK = 3,
  CLUSTER_SHAPE = 6,
  SHARED_BYTES = 9,
  LAUNCH_STREAM = 10,
  PARAMETERS = 11
};
enum { MAX_THREADS = 1024, MAX_CLUSTER = 16, MAP_BYTES = 128, MAP_ALIGNMENT = 64 };
/* Drivers up to 13.1 can set a bit that must be clear for a small tensor. */
enum { LAST_MISMARKING_DRIVER = 13019, LARGE_TENSOR_BYTES = 256 * 1024 };
enum { LARGE_TENSOR_BYTE = 10, LARGE_TENSOR_BIT = 1 << 5 };

/* What the slot of a tensor map points to. It is encoded only if a launch needs it. */
typedef struct {
  const MapFormat *format;
  uint64_t address;
  /* The extents, the strides but the first, two corners, and traversal strides. */
  int64_t numbers[];
} MapRequest;

typedef struct Queued {
  struct Queued *next;
  Word kernel; /* -1 to record `event`. */
  void *event;
  LaunchConfig config;
  LaunchAttribute attributes[4];
  void *parameters[];
} Queued;

static int request_map(Call *call, const Step *step) {
  const Word *operands = AT(Word, call->program, step->b);
  MapRequest *request = allocate(call, sizeof *request + 8 * (size_t)step->c);
  if (!request) return out_of_memory();
  request->format = AT(MapFormat, call->program, call->program->maps) + step->a;
  request->address = call->slots[operands[0]];
  for (Word at = 1; at < step->c; at++)
    request->numbers[at - 1] = (int64_t)call->slots[operands[at]];
  call->slots[step->result] = (uintptr_t)request;
  return 0;
}

static int check_map(const MapRequest *request, const char *where) {
#define REQUIRE(holds, rule, ...) \
  if (!(holds)) return fail(INVALID_VALUE, "invalid tensor map: " rule "%s", __VA_ARGS__, where)
  const MapFormat *format = request->format;
  Word rank = format->rank, spatial = format->spatial_rank;
  int unit = (int)format->alignment;
  const int64_t *dims = request->numbers, *strides = dims + rank, *lower = strides + rank - 1;
  REQUIRE(request->address % (uint64_t)unit == 0,
          "the tensor's address must be a multiple of %d bytes, but got 0x%" PRIx64, unit,
          request->address);
  for (Word mode = 0; mode < rank; mode++)
    REQUIRE(dims[mode] >= 1 && dims[mode] <= 1ll << 32,
            "each dimension must be from 1 to 2^32, but got %" PRId64, dims[mode]);
  for (Word mode = 0; mode < rank - 1; mode++)
    REQUIRE(strides[mode] >= 0 && strides[mode] < 1ll << 40 && strides[mode] % unit == 0,
            "each stride but the innermost must be a multiple of %d bytes, from 0 to 2^40, but got "
            "%" PRId64,
            unit, strides[mode]);
  for (Word mode = 0; mode < spatial; mode++) {
    int64_t low = lower[mode], high = lower[spatial + mode], step = lower[2 * spatial + mode];
    int limit = 1 << (16 / spatial - 1);
    REQUIRE(step >= 1 && step <= 8, "each element stride must be from 1 to 8, but got %" PRId64,
            step);
    REQUIRE(low >= -limit && low < limit && high >= -limit && high < limit,
            "at rank %d the corners must be from %d to %d, but got %" PRId64 " and %" PRId64,
            (int)rank, -limit, limit - 1, low, high);
    REQUIRE(dims[1 + mode] + high > low,
            "the box between the corners must not be empty, but got %" PRId64 " and %" PRId64, low,
            high);
  }
  REQUIRE(dims[0] % format->inner_unit == 0,
          "the innermost dimension must be a multiple of %d, but got %" PRId64,
          (int)format->inner_unit, dims[0]);
  return 0;
#undef REQUIRE
}

static int encode_map(Call *call, const MapRequest *request, unsigned char *map) {
  const Driver *driver = &call->module->driver;
  const MapFormat *format = request->format;
  const char *where = TEXT(call->program, format->where);
  TRY(check_map(request, where));
  uint32_t rank = (uint32_t)format->rank, box[5], steps[5];
  const uint64_t *dims = (const uint64_t *)request->numbers, *strides = dims + rank;
  const int64_t *corners = request->numbers + 2 * rank - 1;
  Word spatial = format->spatial_rank;
  int lower[3], upper[3], status;
  for (int mode = 0; mode < 5; mode++) {
    box[mode] = (uint32_t)format->box[mode];
    steps[mode] = (uint32_t)format->element_strides[mode];
  }
  for (Word mode = 0; mode < spatial; mode++) {
    lower[mode] = (int)corners[mode];
    upper[mode] = (int)corners[spatial + mode];
    steps[1 + mode] = (uint32_t)corners[2 * spatial + mode];
  }
  int type = (int)format->data_type, interleave = (int)format->interleave;
  int swizzle = (int)format->swizzle, l2 = (int)format->l2_promotion, fill = (int)format->oob_fill;
  /* A map for ragged rows may start below zero, and TMA's addresses wrap at 57 bits. */
  uint64_t address = request->address % ((uint64_t)1 << 57);
  if (spatial)
    status = driver->cuTensorMapEncodeIm2col(map, type, rank, address, dims, strides,
                                             lower, upper, box[0], box[1], steps, interleave,
                                             swizzle, l2, fill);
  else
    status = driver->cuTensorMapEncodeTiled(map, type, rank, address, dims, strides, box,
                                            steps, interleave, swizzle, l2, fill);
  TRY(checked(driver, status, "encoding a tensor map", where));
  uint64_t reach = dims[0] * (uint64_t)format->bits / 8; /* Strides may wrap around. */
  for (uint32_t mode = 1; mode < rank; mode++)
    reach += (uint64_t)(dims[mode] - 1) * strides[mode - 1];
  if (driver->version <= LAST_MISMARKING_DRIVER && reach < LARGE_TENSOR_BYTES)
    map[LARGE_TENSOR_BYTE] &= (unsigned char)~LARGE_TENSOR_BIT;
  return 0;
}

static inline int least_of(const int *shape) {
  int least = shape[0] < shape[1] ? shape[0] : shape[1];
  return least < shape[2] ? least : shape[2];
}

/* The product of positive extents. A double holds each that is near a limit. */
static inline double size_of(const int *shape) { return (double)shape[0] * shape[1] * shape[2]; }

static int check_geometry(const Program *program, const Kernel *kernel, const int *numbers) {
#define REQUIRE(holds, rule, ...)                                                         \
  if (!(holds))                                                                           \
  return fail(INVALID_VALUE, "cannot launch %s: " rule "%s", TEXT(program, kernel->name), \
              __VA_ARGS__, TEXT(program, kernel->where))
#define SHAPE "(%d, %d, %d)"
#define OF(shape) (int)(shape)[0], (int)(shape)[1], (int)(shape)[2]
  const int *grid = numbers + GRID, *block = numbers + BLOCK, *cluster = numbers + CLUSTER_SHAPE;
  const Word *fallback = kernel->fallback;
  int given = numbers[SHARED_BYTES], allocated = (int)kernel->shared_bytes;
  int needed = given > allocated ? given : allocated;
  REQUIRE(least_of(block) >= 1, "each extent of the block " SHAPE " must be at least 1", OF(block));
  REQUIRE(size_of(block) <= MAX_THREADS,
          "the block " SHAPE " has %.0f threads, and the limit is %d", OF(block), size_of(block),
          MAX_THREADS);
  REQUIRE(block[2] <= 64, "the block " SHAPE " is larger than the limit, (1024, 1024, 64)",
          OF(block));
  REQUIRE(!kernel->max_threads || size_of(block) <= (double)kernel->max_threads,
          "the block " SHAPE " has more than the kernel's %d threads at most", OF(block),
          (int)kernel->max_threads);
  REQUIRE(least_of(grid) >= 0, "the grid " SHAPE " has a negative extent", OF(grid));
  REQUIRE(grid[1] <= 65535 && grid[2] <= 65535,
          "the grid " SHAPE " is larger than the limit, (2147483647, 65535, 65535)", OF(grid));
  REQUIRE(program->capability >= 90 || (least_of(cluster) == 1 && size_of(cluster) == 1),
          "clusters need sm_90 or later, but the target is %s", TEXT(program, program->target));
  REQUIRE(least_of(cluster) >= 1, "each extent of the cluster " SHAPE " must be at least 1",
          OF(cluster));
  REQUIRE(size_of(cluster) <= MAX_CLUSTER,
          "the cluster " SHAPE " has %.0f CTAs, and the limit is %d", OF(cluster),
          size_of(cluster), MAX_CLUSTER);
  for (int axis = 0; axis < 3; axis++) {
    REQUIRE(grid[axis] % cluster[axis] == 0,
            "the grid " SHAPE " is not divisible by the cluster " SHAPE, OF(grid), OF(cluster));
    REQUIRE(!kernel->has_fallback || cluster[axis] % fallback[axis] == 0,
            "the cluster " SHAPE " is not divisible by the fallback cluster " SHAPE, OF(cluster),
            OF(fallback));
  }
  REQUIRE(!kernel->has_fallback || cluster[2] == fallback[2],
          "the cluster " SHAPE " and the fallback cluster " SHAPE " differ along z", OF(cluster),
          OF(fallback));
  REQUIRE(needed <= program->shared_capacity,
          "it needs %d bytes of shared memory, and a CTA on %s can have %d", needed,
          TEXT(program, program->target), (int)program->shared_capacity);
  REQUIRE(given >= allocated, "it allocates %d bytes of shared memory, but is given %d", allocated,
          given);
  return 0;
#undef OF
#undef SHAPE
#undef REQUIRE
}

static void add_attribute(LaunchConfig *config, uint32_t id, Word x, Word y, Word z) {
  config->attributes[config->attribute_count++] =
      (LaunchAttribute){.id = id, .value = {(uint32_t)x, (uint32_t)y, (uint32_t)z}};
}

static void configure(Queued *launch, const Kernel *kernel, const int *numbers) {
  LaunchConfig *config = &launch->config;
  const int *cluster = numbers + CLUSTER_SHAPE;
  const Word *fallback = kernel->fallback;
  memcpy(config->grid, numbers + GRID, sizeof config->grid);
  memcpy(config->block, numbers + BLOCK, sizeof config->block);
  config->shared_bytes = (uint32_t)numbers[SHARED_BYTES];
  config->attributes = launch->attributes;
  if (kernel->has_dynamic_cluster && kernel->has_fallback)
    add_attribute(config, CLUSTER, fallback[0], fallback[1], fallback[2]);
  else if (kernel->has_dynamic_cluster)
    add_attribute(config, CLUSTER, cluster[0], cluster[1], cluster[2]);
  if (kernel->has_fallback)
    add_attribute(config, PREFERRED_CLUSTER, cluster[0], cluster[1], cluster[2]);
  if (kernel->cooperative) add_attribute(config, COOPERATIVE, 1, 0, 0);
  if (kernel->programmatic) add_attribute(config, PROGRAMMATIC, 1, 0, 0);
}

static Queued *enqueue(Call *call, Word kernel, Word has_stream, uint64_t stream,
                       size_t more_bytes) {
  Queued *queued = allocate(call, sizeof *queued + more_bytes);
  if (!queued) return NULL;
  queued->kernel = kernel;
  queued->config.stream = has_stream ? (void *)(uintptr_t)stream : call->stream;
  *call->last = queued;
  call->last = &queued->next;
  return queued;
}

static int queue_record(Call *call, const Step *step) {
  Queued *queued = enqueue(call, -1, step->c, call->slots[step->b], 0);
  if (!queued) return out_of_memory();
  queued->event = (void *)(uintptr_t)call->slots[step->a];
  return 0;
}

static int queue_launch(Call *call, const Step *step) {
  const Program *program = call->program;
  const Kernel *kernel = AT(Kernel, program, program->kernels) + step->a;
  const Word *operands = AT(Word, program, step->b),
             *is_map = AT(Word, program, kernel->is_tensor_map);
  int numbers[LAUNCH_STREAM];
  for (int at = 0; at < LAUNCH_STREAM; at++) numbers[at] = (int)call->slots[operands[at]];
  TRY(check_geometry(program, kernel, numbers));
  if (!least_of(numbers + GRID)) return 0;
  TRY(allow(call->module, step->a, call->device, numbers[SHARED_BYTES],
            (Word)size_of(numbers + CLUSTER_SHAPE)));

  size_t count = (size_t)kernel->parameter_count, bytes = 16 * count;
  for (size_t at = 0; at < count; at++) bytes += is_map[at] ? MAP_BYTES + MAP_ALIGNMENT : 0;
  Queued *launch =
      enqueue(call, step->a, kernel->has_stream, call->slots[operands[LAUNCH_STREAM]], bytes);
  if (!launch) return out_of_memory();
  configure(launch, kernel, numbers);
  unsigned char *value = (unsigned char *)(launch->parameters + count);
  for (size_t at = 0; at < count; at++) {
    uint64_t bits = call->slots[operands[PARAMETERS + at]];
    if (is_map[at]) {
      value += -(uintptr_t)value % MAP_ALIGNMENT;
      TRY(encode_map(call, (const MapRequest *)(uintptr_t)bits, value));
    } else {
      memcpy(value, &bits, 8);
    }
    launch->parameters[at] = value;
    value += is_map[at] ? MAP_BYTES : 8;
  }
  return 0;
}

static int send_queued(Call *call) {
  const Driver *driver = &call->module->driver;
  const Program *program = call->program;
  for (Queued *each = call->first; each; each = each->next) {
    if (each->kernel < 0) {
      TRY(checked(driver, driver->cuEventRecord(each->event, each->config.stream), "cuEventRecord",
                  ""));
      continue;
    }
    const Kernel *kernel = AT(Kernel, program, program->kernels) + each->kernel;
    int status = driver->cuLaunchKernelEx(&each->config, call->module->kernels[each->kernel].handle,
                                          kernel->parameter_count ? each->parameters : NULL, NULL);
    TRY(checked(driver, status, "the launch of ", TEXT(program, kernel->name)));
  }
  return 0;
}
