/* The functions that a generated header declares. */
#include "embedded.h"

int32_t WARPLOOM_NAME_warploom_load(void **module) { return open_embedded((Module **)module); }

void WARPLOOM_NAME_warploom_unload(void *module) { close_module(module); }

int32_t WARPLOOM_NAME_warploom_call(void *module, void *const *arguments, void *stream) {
  return module ? call_module(module, arguments, stream)
                : fail(INVALID_VALUE, "the module is not loaded");
}

const char *WARPLOOM_NAME_last_error(void) { return last_error; }
