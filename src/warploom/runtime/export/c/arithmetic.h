/* The steps that only compute. Each means what runtime/expressions.py makes it mean in Python:
 * integers wrap, and a shift may have any count. None of it is undefined in C. */
#pragma once
#include "bytecode.h"

static inline uint64_t wrapped(Word type, uint64_t bits) {
  int spare = 64 - (int)(type & WIDTH);
  bits <<= spare;
  return type & SIGNED ? (uint64_t)((int64_t)bits >> spare) : bits >> spare;
}

static inline __int128 whole(Word type, uint64_t bits) {
  return type & SIGNED ? (__int128)(int64_t)bits : (__int128)bits;
}

static inline double double_of(uint64_t bits) {
  double number;
  memcpy(&number, &bits, 8);
  return number;
}

static inline uint64_t bits_of_double(double number) {
  uint64_t bits;
  memcpy(&bits, &number, 8);
  return bits;
}

static inline uint64_t bits_of_float(float number) {
  uint32_t bits;
  memcpy(&bits, &number, 4);
  return bits;
}

/* The value of a float of 16 bits or more. */
static double real(Word type, uint64_t bits) {
  if ((type & WIDTH) == 64) return double_of(bits);
  if ((type & WIDTH) == 32 || type & BFLOAT) {
    uint32_t narrow = (uint32_t)(type & BFLOAT ? bits << 16 : bits);
    float number;
    memcpy(&number, &narrow, 4);
    return number;
  }
  uint64_t exponent = bits >> 10 & 31, fraction = bits & 1023;
  uint64_t magnitude = exponent ? (exponent == 31 ? 2047 : exponent + 1008) << 52 | fraction << 42
                                : bits_of_double((double)fraction * 0x1p-24);
  return double_of(bits >> 15 << 63 | magnitude);
}

/* The nearest float of 16 bits or more, with ties to even. */
static uint64_t rounded(Word type, double number) {
  if ((type & WIDTH) == 64) return bits_of_double(number);
  if ((type & WIDTH) == 32) return bits_of_float((float)number);
  int kept = type & BFLOAT ? 7 : 10, bias = type & BFLOAT ? 127 : 15;
  uint64_t bits = bits_of_double(number), sign = bits >> 63 << 15;
  uint64_t infinity = (uint64_t)(2 * bias + 1) << kept;
  if (number != number) return sign | infinity | 1u << (kept - 1);
  int exponent = (int)(bits >> 52 & 2047) - 1023 + bias;
  int dropped = 52 - kept + (exponent < 1 ? 1 - exponent : 0);
  if (dropped > 54) return sign;
  uint64_t digits = (bits & ((1ull << 52) - 1)) | 1ull << 52;
  digits = (digits + (1ull << (dropped - 1)) - 1 + (digits >> dropped & 1)) >> dropped;
  digits += (uint64_t)(exponent < 1 ? 0 : exponent - 1) << kept;
  return sign | (digits < infinity ? digits : infinity);
}

/* As PTX's cvt: from a float to an integer it truncates and saturates. */
static uint64_t converted(Word type, Word source, uint64_t a) {
  int width = (int)(type & WIDTH);
  if (!(source & FLOAT)) {
    if (!(type & FLOAT)) return wrapped(type, a);
    if (width == 32) return bits_of_float(source & SIGNED ? (float)(int64_t)a : (float)a);
    return rounded(type, source & SIGNED ? (double)(int64_t)a : (double)a);
  }
  double number = real(source, a);
  if (type & FLOAT) return rounded(type, number);
  uint64_t top = 1ull << (width - 1), high = type & SIGNED ? top - 1 : top - 1 + top;
  if (number != number) return width == 64 || (source & WIDTH) == 64 ? wrapped(type, top) : 0;
  if (number >= (double)high) return high;
  if (type & SIGNED) return number <= -(double)top ? wrapped(type, top) : (uint64_t)(int64_t)number;
  return number <= 0 ? 0 : (uint64_t)number;
}

static uint64_t on_floats(const Step *step, uint64_t a, uint64_t b) {
  Word type = step->source;
  uint64_t sign = 1ull << ((type & WIDTH) - 1);
  double x = real(type, a), y = real(type, b);
  switch (step->op) {
  case ADD: return rounded(type, x + y);
  case SUB: return rounded(type, x - y);
  case MUL: return rounded(type, x * y);
  case DIV: return rounded(type, x / y);
  case NEG: return a ^ sign;
  case ABS: return a & ~sign;
  case MIN: return x < y || (x == y && !(b & sign)) || y != y ? a : b;
  case MAX: return x > y || (x == y && b & sign) || y != y ? a : b;
  case EQ: return x == y;
  case NE: return x != y;
  case LT: return x < y;
  case LE: return x <= y;
  case GT: return x > y;
  default: return x >= y;
  }
}

/* A divisor is not zero. The result is still to be wrapped. */
static uint64_t on_integers(const Step *step, uint64_t a, uint64_t b) {
  Word type = step->source;
  uint64_t width = (uint64_t)(type & WIDTH), unextended = wrapped(type & WIDTH, a);
  __int128 x = whole(type, a), y = whole(type, b);
  uint64_t size_a = x < 0 ? -a : a, size_b = y < 0 ? -b : b;
  switch (step->op) {
  case ADD: return a + b;
  case SUB: return a - b;
  case MUL: return a * b;
  case DIV: return (x < 0) == (y < 0) ? size_a / size_b : -(size_a / size_b);
  case REM: return x < 0 ? -(size_a % size_b) : size_a % size_b;
  case MUL_HIGH: return (uint64_t)((unsigned __int128)x * (unsigned __int128)y >> width);
  case MIN: return x < y ? a : b;
  case MAX: return x > y ? a : b;
  case AND: return a & b;
  case OR: return a | b;
  case XOR: return a ^ b;
  case NOT: return ~a;
  case SHL: return b < width ? a << b : 0;
  case SHR: return (uint64_t)(x >> (b < width ? b : width));
  case POPC: {
    uint64_t count = 0;
    for (; unextended; unextended &= unextended - 1) count++;
    return count;
  }
  case CLZ: return unextended ? (uint64_t)__builtin_clzll(unextended) - (64 - width) : width;
  case EQ: return x == y;
  case NE: return x != y;
  case LT: return x < y;
  case LE: return x <= y;
  case GT: return x > y;
  default: return x >= y;
  }
}

/* Whether Python's range goes on to `counter`. */
static inline int is_in_range(__int128 counter, __int128 stop, __int128 step) {
  return step > 0 ? counter < stop : step < 0 && counter > stop;
}
