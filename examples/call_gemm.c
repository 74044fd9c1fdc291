/* Calls the GEMM that export_gemm.py exports: D = relu(alpha * A B + bias).
 *
 *     cc call_gemm.c -Ibuild build/gemm.o -l:libcuda.so.1 -ldl -o call_gemm
 *     ./call_gemm M < inputs > result
 *
 * The inputs are A (M x K halves), B's transpose (N x K halves), and the bias (N floats).
 */
#include <stdio.h>
#include <stdlib.h>

#include "gemm.h"

enum { N = 1024, K = 512, HALF = 2 };

/* From cuda.h, so that no toolkit is needed. The runtime API would serve as well. */
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxPushCurrent_v2(void *context);
int cuMemAlloc_v2(void **address, size_t bytes);
int cuMemcpyHtoD_v2(void *device, const void *host, size_t bytes);
int cuMemcpyDtoH_v2(void *host, const void *device, size_t bytes);

static void require(int holds, const char *otherwise) {
  if (holds) return;
  fprintf(stderr, "call_gemm: %s\n", otherwise);
  exit(1);
}

static void *on_gpu(size_t bytes) {
  void *address;
  require(!cuMemAlloc_v2(&address, bytes), "the GPU is out of memory");
  return address;
}

static void *read_to_gpu(FILE *inputs, size_t bytes) {
  void *host = malloc(bytes), *address = on_gpu(bytes);
  require(host && fread(host, 1, bytes, inputs) == bytes, "the inputs could not be read");
  require(!cuMemcpyHtoD_v2(address, host, bytes), "an input could not be copied");
  free(host);
  return address;
}

void multiply(int32_t m, FILE *inputs, FILE *result) {
  gemm_Kernel_Module_t module;
  void *context;
  require(!gemm_Kernel_Module_Load(&module), gemm_last_error());
  require(!cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxPushCurrent_v2(context), "no context");

  /* A struct has the sizes that are not compiled in: here M, and the pitch of each row. */
  size_t bytes = (size_t)m * N * HALF;
  gemm_Tensor_A_t a = {read_to_gpu(inputs, (size_t)m * K * HALF), {m}, {K}};
  gemm_Tensor_B_t b = {read_to_gpu(inputs, N * K * HALF)};
  gemm_Tensor_bias_t bias = {read_to_gpu(inputs, N * sizeof(float))};
  gemm_Tensor_D_t d = {on_gpu(bytes), {m}, {N}};
  require(!cute_dsl_gemm_wrapper(&module, &a, &b, &bias, &d, 0.125), gemm_last_error());

  void *host = malloc(bytes);
  require(host && !cuMemcpyDtoH_v2(host, d.data, bytes), "the result could not be copied");
  require(fwrite(host, 1, bytes, result) == bytes, "the result could not be written");
  free(host);
  gemm_Kernel_Module_Unload(&module);
}

int main(int count, char **words) {
  require(count == 2 && atoi(words[1]) > 0, "give the number of rows");
  multiply(atoi(words[1]), stdin, stdout);
  return 0;
}
