/* Runs the host program of a call whose arguments are bound. */
#pragma once
#include "launches.h"

/* `a` is the offset's slot, `b` where the array starts, and `c` the bytes that hold elements. */
static int access_array(Call *call, const Step *step) {
  int64_t offset = (int64_t)call->slots[step->a];
  if (offset < 0 || offset >= step->c)
    return fail(INVALID_VALUE, "byte %" PRId64 " is outside a register tensor of %" PRId64 " bytes",
                offset, step->c);
  char *element = call->arrays + step->b + offset;
  if (step->op == LOAD) call->slots[step->result] = read_number(step->type, element);
  else memcpy(element, call->slots + step->result, (size_t)((step->type & WIDTH) + 7) / 8);
  return 0;
}

/* `b` is where the divisor and the two bounds are. */
static int check_assumption(Call *call, const Step *step) {
  const uint64_t *promise = AT(uint64_t, call->program, step->b), bits = call->slots[step->a];
  __int128 number = whole(step->type, bits);
  uint64_t size = number < 0 ? -bits : bits;
  call->slots[step->result] = bits;
  if (size % promise[0] == 0 && number >= whole(step->type, promise[1]) &&
      number <= whole(step->type, promise[2]))
    return 0;
  return fail(INVALID_VALUE, "%s%" PRIu64 " %s", number < 0 ? "-" : "", size,
              TEXT(call->program, step->text));
}

/* A function of the maths library. For CALL, `source` is how many doubles it takes. */
static int call_libm(Call *call, const Step *step) {
  void *function;
  TRY(find_in_libm(call->module, TEXT(call->program, step->text), &function));
  uint64_t *slots = call->slots;
  double a = real(step->type, slots[step->a]), b = real(step->type, slots[step->b]);
  double c = real(step->type, slots[step->c]), result;
  if (step->op == FMAF)
    result = ((float (*)(float, float, float))function)((float)a, (float)b, (float)c);
  else if (step->source == 1) result = ((double (*)(double))function)(a);
  else if (step->source == 2) result = ((double (*)(double, double))function)(a, b);
  else result = ((double (*)(double, double, double))function)(a, b, c);
  slots[step->result] = rounded(step->type, result);
  return 0;
}

/* Where a step jumps, `c` is the number of the step to go to. */
static int interpret(Call *call) {
  const Program *program = call->program;
  const Step *steps = AT(Step, program, program->steps);
  uint64_t *slots = call->slots;
  for (Word at = 0;;) {
    const Step *step = steps + at++;
    Word type = step->type;
    switch (step->op) {
    case END: return 0;
    case JUMP: at = step->c; break;
    case JUMP_UNLESS: at = slots[step->a] ? at : step->c; break;
    case FOR:
    case NEXT: {
      __int128 stride = whole(type, slots[step->b]), counter = whole(type, slots[step->result]);
      counter += step->op == NEXT ? stride : 0;
      int goes_on = is_in_range(counter, whole(type, slots[step->a]), stride);
      if (goes_on) slots[step->result] = (uint64_t)counter;
      if (goes_on == (step->op == NEXT)) at = step->c;
      break;
    }
    case REFUSE: return fail(INVALID_VALUE, "%s", TEXT(program, step->text));
    case TRAP: return fail(ASSERT, "%s", TEXT(program, step->text));
    case ASSUME: TRY(check_assumption(call, step)); break;
    case TENSOR_MAP: TRY(request_map(call, step)); break;
    case LAUNCH: TRY(queue_launch(call, step)); break;
    case RECORD: TRY(queue_record(call, step)); break;
    case CLEAR: memset(call->arrays + step->b, 0, (size_t)step->c); break;
    case LOAD:
    case STORE: TRY(access_array(call, step)); break;
    case CALL:
    case FMAF: TRY(call_libm(call, step)); break;
    case MOVE: slots[step->result] = wrapped(type, slots[step->a]); break;
    case SELECT: slots[step->result] = slots[slots[step->a] ? step->b : step->c]; break;
    case CONVERT: slots[step->result] = converted(type, step->source, slots[step->a]); break;
    default: {
      uint64_t a = slots[step->a], b = slots[step->b];
      if (step->source & FLOAT) slots[step->result] = on_floats(step, a, b);
      else if (b || (step->op != DIV && step->op != REM))
        slots[step->result] = wrapped(type, on_integers(step, a, b));
      else return fail(INVALID_VALUE, "%s", TEXT(program, step->text));
    }
    }
  }
}

/* Without data, a call goes to the current device. */
static inline int device_of(Call *call) {
  if (call->device < 0 && call->module->driver.cuCtxGetDevice(&call->device)) call->device = 0;
  return call->device;
}

/* It launches in the thread's own context if that is on the device, and else in the primary one. */
static int run(Call *call) {
  const Driver *driver = &call->module->driver;
  int device = device_of(call), current;
  TRY(check_target(call->module, device));
  int is_elsewhere = driver->cuCtxGetDevice(&current) || current != device;
  if (is_elsewhere) TRY(push_primary_context(call->module, device));
  int status = interpret(call);
  if (!status) status = send_queued(call);
  void *left;
  if (is_elsewhere) driver->cuCtxPopCurrent_v2(&left);
  return status;
}

static inline int call_module(Module *module, void *const *arguments, void *stream) {
  Call call;
  int status = begin_call(&call, module);
  call.stream = stream;
  if (!status) status = bind_all(&call, arguments);
  if (!status) status = run(&call);
  end_call(&call);
  return status;
}
