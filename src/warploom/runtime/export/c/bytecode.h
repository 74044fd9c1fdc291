/* A launch plan as bytecode.py writes it, and the archive that holds it. Both are stored formats.
 *
 * Every field is a word. One that is an `At` gives the position, in words from the start of the
 * program, of a table or of text that ends with a zero.
 */
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef int64_t Word, At;

/* A type is its width and these flags. A slot holds an integer extended by its own sign, or the
 * bits of a float. */
enum { WIDTH = 0xff, SIGNED = 0x100, FLOAT = 0x200, BFLOAT = 0x400 };

enum Kind { TENSOR, POINTER, SCALAR, STREAM };

enum Op {
  END,
  JUMP,
  JUMP_UNLESS,
  FOR,
  NEXT,
  REFUSE,
  TRAP,
  ASSUME,
  TENSOR_MAP,
  LAUNCH,
  RECORD,
  CLEAR,
  LOAD,
  STORE,
  MOVE,
  SELECT,
  CONVERT,
  ADD,
  SUB,
  MUL,
  DIV,
  REM,
  MUL_HIGH,
  NEG,
  ABS,
  MIN,
  MAX,
  AND,
  OR,
  XOR,
  NOT,
  SHL,
  SHR,
  EQ,
  NE,
  LT,
  LE,
  GT,
  GE,
  POPC,
  CLZ,
  CALL,
  FMAF
};

typedef struct {
  Word op, type, source; /* The types of the result and of the first operand. */
  Word result, a, b, c; /* Slots, unless the op says otherwise. */
  At text;
} Step;

/* An extent, a stride or a symbolic integer. Without a slot it is compiled in as `value`. */
typedef struct {
  Word slot, value, width, divisibility, symbol;
  At name;
} Size;

typedef struct {
  Word kind, slot, type, alignment, rank;
  Word shape_bytes, stride_bytes; /* Of one item of the arrays in a tensor's struct. */
  Word dlpack_code, dlpack_bits;
  At name, dtype;
  At sizes; /* The extents and then the strides; for a scalar, one or none. */
} Argument;

typedef struct {
  At name, where, symbol;
  Word cubin_start, cubin_bytes; /* Within the archive's plan. */
  Word shared_bytes, max_threads, has_stream, has_dynamic_cluster, cooperative, programmatic;
  Word has_carveout, carveout, has_fallback, fallback[3], parameter_count;
  At is_tensor_map; /* A word for each parameter. */
} Kernel;

typedef struct {
  Word data_type, rank, spatial_rank, interleave, swizzle, l2_promotion, oob_fill;
  Word bits, alignment, inner_unit, box[5], element_strides[5];
  At where;
} MapFormat;

typedef struct {
  At name, target;
  Word capability, is_exact, shared_capacity, takes_default_stream;
  Word least_sm_count; /* CTAs that wait for each other must all be resident. */
  Word slot_count, array_bytes, symbol_count, argument_count, kernel_count;
  At slots, arguments, kernels, maps, steps;
  At signature; /* How TVM-FFI passes the arguments. */
} Program;

#define AT(Type, program, at) ((const Type *)((const Word *)(program) + (at)))
#define TEXT(program, at) AT(char, program, at)

enum { ARCHIVE_VERSION = 1 };
enum Part { NAME, DESCRIPTION, PLAN, IR, BYTECODE, PART_COUNT };

typedef struct {
  char magic[16];
  uint32_t version, checksum;
  uint64_t size, part_sizes[PART_COUNT], padding;
} Archive;

static inline const char *part_of(const Archive *archive, enum Part part) {
  const char *start = (const char *)(archive + 1);
  for (int each = 0; each < (int)part; each++) start += (archive->part_sizes[each] + 15) / 16 * 16;
  return start;
}

static inline uint32_t checksum_of(const Archive *archive) {
  uint32_t table[256], sum = ~0u;
  for (uint32_t byte = 0; byte < 256; byte++) {
    table[byte] = byte;
    for (int bit = 0; bit < 8; bit++)
      table[byte] = table[byte] >> 1 ^ (table[byte] & 1) * 0xedb88320u;
  }
  for (uint64_t at = offsetof(Archive, size); at < archive->size; at++)
    sum = sum >> 8 ^ table[(sum ^ ((const uint8_t *)archive)[at]) & 0xff];
  return ~sum;
}
