/* Loads exported functions at run time, from object files or shared libraries.
 *
 * Link with -lcute_dsl_runtime. Only the data of a file is read: none of its host code is run.
 */
#ifndef CUTE_DSL_RUNTIME_H
#define CUTE_DSL_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  CuteDSLRT_Error_Success = 0,
  CuteDSLRT_Error_InvalidArguments = 1,
  CuteDSLRT_Error_InvalidBinary =
      2, /* Unreadable, damaged, of a later version or another target. */
  CuteDSLRT_Error_FunctionNotFound = 3,
  CuteDSLRT_Error_CudaError = 4
} CuteDSLRT_Error_t;

typedef struct CuteDSLRT_Module_t CuteDSLRT_Module_t;
typedef struct CuteDSLRT_Function_t CuteDSLRT_Function_t;

/* Read the functions in a file. */
CuteDSLRT_Error_t CuteDSLRT_Module_Load(CuteDSLRT_Module_t **module, const char *path);

/* Read the functions in the bytes of a file, which may be NULL, and those in the files at some
 * paths. The bytes are copied. */
CuteDSLRT_Error_t CuteDSLRT_Module_Create_From_Bytes(CuteDSLRT_Module_t **module,
                                                     const unsigned char *bytes, size_t size,
                                                     const char **paths, size_t path_count);

/* Find a function by its prefix, and load its kernels. It lasts as long as its module. */
CuteDSLRT_Error_t CuteDSLRT_Module_Get_Function(CuteDSLRT_Function_t **function,
                                                CuteDSLRT_Module_t *module, const char *name);

/* `arguments` has the address of each of the wrapper's arguments after the module, and then that
 * of an int32_t, which receives the CUresult. Before that one may come the address of the stream
 * that the header's `_on_stream` function takes. */
CuteDSLRT_Error_t CuteDSLRT_Function_Run(CuteDSLRT_Function_t *function, void **arguments,
                                         size_t count);

CuteDSLRT_Error_t CuteDSLRT_Module_Destroy(CuteDSLRT_Module_t *module);

/* Why this thread's latest failed call failed. */
const char *CuteDSLRT_Last_Error(void);

#ifdef __cplusplus
}
#endif

#endif
