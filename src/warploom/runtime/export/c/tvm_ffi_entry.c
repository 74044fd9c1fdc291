/* The function by TVM-FFI's calling convention. It loads itself at its first call.
 *
 * TVM-FFI's library is referred to weakly, so that a program which only loads the object in
 * Python does not need it.
 */
#include "embedded.h"

enum {
  FFI_NONE = 0,
  FFI_INT = 1,
  FFI_BOOL = 2,
  FFI_FLOAT = 3,
  FFI_POINTER = 4,
  FFI_DLTENSOR = 7,
  FFI_FIRST_OBJECT = 64,
  FFI_SHAPE = 69,
  FFI_TENSOR = 70,
  FFI_ARRAY = 71
};
enum {
  OBJECT_HEADER_BYTES = 24,
  DL_CUDA = 2,
  DL_CUDA_MANAGED = 13,
  DL_UINT = 1,
  DL_FIRST_FLOAT8 = 7
};
/* An item of a signature is an argument's number, or one of these. A count and items follow a
 * SEQUENCE. Our own errors are ValueErrors, but for WRONG_TYPE. */
enum { CONSTANT = -1, SEQUENCE = -2, UNSUPPORTED = -3, WRONG_TYPE = -1 };

typedef struct {
  int32_t type;
  uint32_t padding;
  union {
    int64_t integer;
    double real;
    void *pointer;
  };
} Any;

typedef struct {
  char *data;
  int32_t device_type, device, rank;
  uint8_t code, bits;
  uint16_t lanes;
  const int64_t *shape, *strides;
  uint64_t byte_offset;
} DLTensor;

typedef struct {
  const void *data;
  size_t size;
} Span;

#pragma weak TVMFFIErrorSetRaisedFromCStr
#pragma weak TVMFFIEnvGetStream
#pragma weak TVMFFIFunctionGetGlobal
#pragma weak TVMFFIFunctionCall
#pragma weak TVMFFIObjectDecRef
void TVMFFIErrorSetRaisedFromCStr(const char *kind, const char *message);
void *TVMFFIEnvGetStream(int32_t device_type, int32_t device);
int TVMFFIFunctionGetGlobal(const Span *name, void **function);
int TVMFFIFunctionCall(void *function, Any *arguments, int32_t count, Any *result);
int TVMFFIObjectDecRef(void *object);

static int wrong_type(Call *call, const Argument *argument, const char *wanted) {
  return fail(WRONG_TYPE, "`%s` must be %s", TEXT(call->program, argument->name), wanted);
}

static int bind_dltensor(Call *call, const Argument *argument, const Any *given) {
  const char *name = TEXT(call->program, argument->name);
  const DLTensor *tensor =
      (const DLTensor *)((char *)given->pointer +
                         (given->type == FFI_TENSOR ? OBJECT_HEADER_BYTES : 0));
  /* Frameworks keep the types that they lack in bytes. */
  int in_bytes = argument->dlpack_code >= DL_FIRST_FLOAT8 && tensor->code <= DL_UINT;
  if (tensor->lanes != 1 || tensor->bits != argument->dlpack_bits ||
      (tensor->code != argument->dlpack_code && !in_bytes))
    return fail(WRONG_TYPE,
                "`%s` was compiled for %s, but holds %d x %d bits of DLPack's type code %d", name,
                TEXT(call->program, argument->dtype), tensor->lanes, tensor->bits, tensor->code);
  if (tensor->device_type != DL_CUDA && tensor->device_type != DL_CUDA_MANAGED)
    return fail(INVALID_VALUE, "`%s` must be on a GPU", name);
  uint64_t address = (uintptr_t)tensor->data + tensor->byte_offset;
  if (argument->kind == POINTER) return bind_address(call, argument, address);
  Word rank = argument->rank;
  if (tensor->rank != rank)
    return fail(INVALID_VALUE, "`%s` must have %d modes, not %d", name, (int)rank, tensor->rank);
  int64_t layout[2 * rank + 1];
  uint64_t compact = 1;
  for (Word mode = rank - 1; mode >= 0; mode--) {
    layout[mode] = tensor->shape[mode];
    layout[rank + mode] = tensor->strides ? tensor->strides[mode] : (int64_t)compact;
    compact *= (uint64_t)layout[mode];
  }
  return bind_tensor(call, argument, address, layout);
}

static int bind_number(Call *call, const Argument *argument, const Any *given) {
  const char *name = TEXT(call->program, argument->name),
             *dtype = TEXT(call->program, argument->dtype);
  Word type = argument->type;
  int is_whole = given->type == FFI_INT || given->type == FFI_BOOL;
  if (type & FLOAT && (type & WIDTH) < 16)
    return fail(WRONG_TYPE, "`%s` is a %s, which TVM-FFI can't pass", name, dtype);
  if (type & FLOAT && (is_whole || given->type == FFI_FLOAT))
    return bind_scalar(call, argument,
                       rounded(type, is_whole ? (double)given->integer : given->real));
  if (!is_whole) return wrong_type(call, argument, dtype);
  uint64_t bits = (type & WIDTH) == 1 ? given->integer != 0 : (uint64_t)given->integer;
  if (wrapped(type, bits) != bits)
    return fail(INVALID_VALUE, "`%s` is %" PRId64 ", which does not fit in %s", name,
                given->integer, dtype);
  return bind_scalar(call, argument, bits);
}

static int bind_any(Call *call, const Argument *argument, const Any *given) {
  int is_tensor = given->type == FFI_TENSOR || given->type == FFI_DLTENSOR;
  int is_address = given->type == FFI_POINTER || given->type == FFI_INT || given->type == FFI_NONE;
  uint64_t address = given->type == FFI_NONE ? 0 : (uint64_t)given->integer;
  switch (argument->kind) {
  case SCALAR: return bind_number(call, argument, given);
  case STREAM:
    return is_address ? bind_scalar(call, argument, address)
                      : wrong_type(call, argument, "a stream");
  case POINTER:
    if (is_address) return bind_address(call, argument, address);
    return is_tensor ? bind_dltensor(call, argument, given)
                     : wrong_type(call, argument, "a pointer");
  default:
    return is_tensor ? bind_dltensor(call, argument, given)
                     : wrong_type(call, argument, "a tensor");
  }
}

/* The layout of an array is not part of the stable interface, but these two functions are. */
static int ask_of_array(const char *name, const Any *array, int32_t count, Word index,
                        Any *answer) {
  Any arguments[] = {*array, {.type = FFI_INT, .integer = index}};
  void *function = NULL;
  *answer = (Any){.type = FFI_NONE};
  int status = TVMFFIFunctionGetGlobal(&(Span){name, strlen(name)}, &function) || !function ||
               TVMFFIFunctionCall(function, arguments, count, answer);
  if (function) TVMFFIObjectDecRef(function);
  return status ? fail(WRONG_TYPE, "%s failed", name) : 0;
}

static int bind_item(Call *call, const Word **signature, const Any *given) {
  Word item = *(*signature)++;
  if (item == CONSTANT) return 0;
  if (item == UNSUPPORTED) return fail(WRONG_TYPE, "TVM-FFI can't pass an object's fields");
  if (item != SEQUENCE)
    return bind_any(call, AT(Argument, call->program, call->program->arguments) + item, given);
  Word count = *(*signature)++;
  const Span *shape = (const Span *)((char *)given->pointer + OBJECT_HEADER_BYTES);
  Any part = {.integer = given->type == FFI_SHAPE ? (int64_t)shape->size : -1};
  if (given->type == FFI_ARRAY) TRY(ask_of_array("ffi.ArraySize", given, 1, 0, &part));
  if (part.integer != count) return fail(WRONG_TYPE, "expected a sequence of %d items", (int)count);
  for (Word at = 0; at < count; at++) {
    if (given->type == FFI_ARRAY) TRY(ask_of_array("ffi.ArrayGetItem", given, 2, at, &part));
    else part = (Any){.type = FFI_INT, .integer = ((const int64_t *)shape->data)[at]};
    int status = bind_item(call, signature, &part);
    if (part.type >= FFI_FIRST_OBJECT) TVMFFIObjectDecRef(part.pointer);
    TRY(status);
  }
  return 0;
}

static int bind_and_run(Call *call, const Any *arguments, int32_t count) {
  const Word *signature = AT(Word, call->program, call->program->signature);
  Word wanted = *signature++;
  if (count != wanted)
    return fail(WRONG_TYPE, "%s takes %d arguments, but got %d",
                TEXT(call->program, call->program->name), (int)wanted, count);
  for (int32_t at = 0; at < count; at++) TRY(bind_item(call, &signature, arguments + at));
  call->stream = TVMFFIEnvGetStream ? TVMFFIEnvGetStream(DL_CUDA, device_of(call)) : NULL;
  return run(call);
}

int __tvm_ffi_WARPLOOM_NAME(void *self, const Any *arguments, int32_t count, Any *result) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static Module *module;
  (void)self, (void)result;
  pthread_mutex_lock(&lock);
  int status = module ? 0 : open_embedded(&module);
  pthread_mutex_unlock(&lock);
  if (!status) {
    Call call;
    status = begin_call(&call, module);
    if (!status) status = bind_and_run(&call, arguments, count);
    end_call(&call);
  }
  if (!status) return 0;
  const char *kind = status == WRONG_TYPE      ? "TypeError"
                     : status == INVALID_VALUE ? "ValueError"
                     : status == ASSERT        ? "AssertionError"
                                               : "RuntimeError";
  if (TVMFFIErrorSetRaisedFromCStr) TVMFFIErrorSetRaisedFromCStr(kind, last_error);
  else fprintf(stderr, "%s: %s\n", kind, last_error);
  return -1;
}
