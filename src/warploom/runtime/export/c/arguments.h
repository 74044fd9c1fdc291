/* One call, and the checks of its arguments. They are those of cute/passing.py. */
#pragma once
#include <inttypes.h>

#include "arithmetic.h"
#include "module.h"

/* Memory that lasts as long as the call. */
typedef struct Block {
  struct Block *previous;
  uint64_t words[];
} Block;

typedef struct {
  Module *module;
  const Program *program;
  uint64_t *slots;
  const Size **symbols; /* The first size that had each. */
  char *arrays;
  int device; /* -1 until an argument says. */
  void *stream; /* For the launches that name none. */
  Block *blocks;
  struct Queued *first, **last;
} Call;

static void *allocate(Call *call, size_t bytes) {
  Block *block = calloc(1, sizeof *block + bytes);
  if (!block) return NULL;
  block->previous = call->blocks;
  call->blocks = block;
  return block->words;
}

static int begin_call(Call *call, Module *module) {
  const Program *program = module->program;
  *call = (Call){.module = module, .program = program, .device = -1, .last = &call->first};
  size_t words = (size_t)(program->slot_count + program->symbol_count);
  if (!(call->slots = allocate(call, 8 * words + (size_t)program->array_bytes)))
    return out_of_memory();
  memcpy(call->slots, AT(Word, program, program->slots), 8 * (size_t)program->slot_count);
  call->symbols = (const Size **)(call->slots + program->slot_count);
  call->arrays = (char *)(call->slots + words);
  return 0;
}

static void end_call(Call *call) {
  for (Block *block = call->blocks, *previous; block; block = previous) {
    previous = block->previous;
    free(block);
  }
}

static int bind_size(Call *call, const Size *size, int64_t number) {
  const char *name = TEXT(call->program, size->name);
  if (size->slot < 0) {
    if (number == size->value) return 0;
    return fail(INVALID_VALUE, "%s was compiled in as %" PRId64 ", but is %" PRId64, name,
                size->value, number);
  }
  if (number % size->divisibility)
    return fail(INVALID_VALUE, "%s is %" PRId64 ", but must be a multiple of %" PRId64, name,
                number, size->divisibility);
  if (wrapped(size->width | SIGNED, (uint64_t)number) != (uint64_t)number)
    return fail(INVALID_VALUE, "%s is %" PRId64 ", which does not fit in Int%d", name, number,
                (int)size->width);
  call->slots[size->slot] = (uint64_t)number;
  if (size->symbol < 0) return 0;
  if (!call->symbols[size->symbol]) call->symbols[size->symbol] = size;
  const Size *first = call->symbols[size->symbol];
  if (call->slots[first->slot] == (uint64_t)number) return 0;
  return fail(INVALID_VALUE, "%s is %" PRId64 ", but must equal %s, which is %" PRId64, name,
              number, TEXT(call->program, first->name), (int64_t)call->slots[first->slot]);
}

/* The data chooses the device. Pinned memory of the host suits any, and so does a null pointer. */
static int bind_address(Call *call, const Argument *argument, uint64_t address) {
  const char *name = TEXT(call->program, argument->name);
  if (address % (uint64_t)argument->alignment)
    return fail(INVALID_VALUE, "`%s` must be aligned to %d bytes, but its address is %d modulo %d",
                name, (int)argument->alignment, (int)(address % (uint64_t)argument->alignment),
                (int)argument->alignment);
  call->slots[argument->slot] = address;
  if (!address) return 0;
  const Driver *driver = &call->module->driver;
  int memory = 0, device = -1;
  const int wanted[] = {MEMORY_TYPE, DEVICE_ORDINAL};
  void *found[] = {&memory, &device};
  TRY(checked(driver, driver->cuPointerGetAttributes(2, wanted, found, address), "looking up ",
              name));
  if (memory == HOST_MEMORY) return 0;
  if (!memory || device < 0 || device >= call->module->device_count)
    return fail(INVALID_VALUE, "`%s` is at 0x%" PRIx64 ", which is not memory of a GPU", name,
                address);
  if (call->device >= 0 && device != call->device)
    return fail(INVALID_VALUE,
                "the tensors of a call must be on one device, but `%s` is on cuda:%d "
                "and an earlier one is on cuda:%d",
                name, device, call->device);
  call->device = device;
  return 0;
}

/* `layout` has every extent, and then every stride. */
static int bind_tensor(Call *call, const Argument *argument, uint64_t address,
                       const int64_t *layout) {
  const Size *sizes = AT(Size, call->program, argument->sizes);
  Word rank = argument->rank;
  int is_empty = 0;
  for (Word mode = 0; mode < rank; mode++) is_empty |= !layout[mode];
  TRY(bind_address(call, argument, is_empty ? 0 : address));
  for (Word mode = 0; mode < rank; mode++) {
    if (layout[mode] < 0)
      return fail(INVALID_VALUE, "%s is %" PRId64 ", which is negative",
                  TEXT(call->program, sizes[mode].name), layout[mode]);
    TRY(bind_size(call, sizes + mode, layout[mode]));
  }
  for (Word mode = 0; mode < rank; mode++) {
    const Size *size = sizes + rank + mode;
    int64_t stride = layout[rank + mode];
    if (is_empty || layout[mode] == 1) /* The stride is never used. */
      stride = size->slot < 0 ? size->value : stride % size->divisibility ? 0 : stride;
    TRY(bind_size(call, size, stride));
  }
  return 0;
}

static int bind_scalar(Call *call, const Argument *argument, uint64_t bits) {
  if (argument->sizes)
    return bind_size(call, AT(Size, call->program, argument->sizes), (int64_t)bits);
  call->slots[argument->slot] = bits;
  return 0;
}

static inline uint64_t read_number(Word type, const void *from) {
  uint64_t bits = 0;
  memcpy(&bits, from, (size_t)((type & WIDTH) + 7) / 8);
  return (type & WIDTH) == 1 ? bits != 0 : wrapped(type, bits);
}

/* A tensor's struct has its address, its dynamic extents, and its dynamic strides. */
static int bind_struct(Call *call, const Argument *argument, const char *given) {
  const Size *sizes = AT(Size, call->program, argument->sizes);
  int64_t layout[2 * argument->rank + 1];
  Word offset = 8;
  for (Word at = 0; at < 2 * argument->rank; at++) {
    layout[at] = sizes[at].value;
    if (sizes[at].slot < 0) continue;
    Word bytes = at < argument->rank ? argument->shape_bytes : argument->stride_bytes;
    offset = (offset + bytes - 1) / bytes * bytes;
    layout[at] = (int64_t)read_number(8 * bytes | SIGNED, given + offset);
    offset += bytes;
  }
  return bind_tensor(call, argument, read_number(64, given), layout);
}

/* `given` has the address of each argument: of a tensor's struct, or of a value. */
static inline int bind_all(Call *call, void *const *given) {
  const Program *program = call->program;
  for (Word at = 0; at < program->argument_count; at++) {
    const Argument *argument = AT(Argument, program, program->arguments) + at;
    if (!given[at]) return fail(INVALID_VALUE, "`%s` is null", TEXT(program, argument->name));
    if (argument->kind == TENSOR) TRY(bind_struct(call, argument, given[at]));
    else if (argument->kind == POINTER)
      TRY(bind_address(call, argument, read_number(64, given[at])));
    else TRY(bind_scalar(call, argument, read_number(argument->type, given[at])));
  }
  return 0;
}
