/* What an object file has besides its entry points: one archive, in a section of its own.
 *
 * The file is compiled once. For each function, elf.py then puts in the archive, and the
 * function's name in place of WARPLOOM_NAME.
 */
#pragma once
#include "interpreter.h"

__asm__(".pushsection .warploom, \"a\"\n.balign 16\nembedded_archive:\n.zero 16\n.popsection");
extern const Archive embedded_archive[] __attribute__((visibility("hidden")));

static int open_embedded(Module **module) {
  *module = NULL;
  TRY(check_archive(embedded_archive, embedded_archive->size, "the linked function"));
  return open_module(module, embedded_archive);
}
