/* libcute_dsl_runtime, which CuteDSLRuntime.h declares. */
#include <elf.h>
#include <errno.h>

#include "CuteDSLRuntime.h"
#include "interpreter.h"

struct CuteDSLRT_Function_t {
  CuteDSLRT_Function_t *next;
  Archive *archive;
  Module *loaded;
};

struct CuteDSLRT_Module_t {
  CuteDSLRT_Function_t *functions;
  pthread_mutex_t lock; /* Over each function's `loaded`. */
};

static CuteDSLRT_Error_t error_of(int status) {
  switch (status) {
  case 0: return CuteDSLRT_Error_Success;
  case INVALID_VALUE: return CuteDSLRT_Error_InvalidArguments;
  case INVALID_IMAGE:
  case NO_BINARY_FOR_GPU: return CuteDSLRT_Error_InvalidBinary;
  case NOT_FOUND: return CuteDSLRT_Error_FunctionNotFound;
  default: return CuteDSLRT_Error_CudaError;
  }
}

static int add_archives(CuteDSLRT_Module_t *module, const unsigned char *bytes, uint64_t size,
                        const char *what) {
  while (size) {
    Archive header = {0};
    memcpy(&header, bytes, size < sizeof header ? size : sizeof header);
    uint64_t own = header.size >= sizeof header && header.size < size ? header.size : size;
    CuteDSLRT_Function_t *function = calloc(1, sizeof *function);
    if (!function) return out_of_memory();
    function->next = module->functions;
    module->functions = function;
    if (!(function->archive = malloc(own))) return out_of_memory();
    TRY(check_archive(memcpy(function->archive, bytes, own), own, what));
    bytes += own, size -= own;
  }
  return 0;
}

static int is_inside(uint64_t start, uint64_t bytes, uint64_t size) {
  return start <= size && bytes <= size - start;
}

static int add_file(CuteDSLRT_Module_t *module, const unsigned char *bytes, size_t size,
                    const char *what) {
  static const char wanted[] = ".warploom";
  Elf64_Ehdr header;
  Elf64_Shdr names, section;
  if (size < sizeof header || memcmp(bytes, ELFMAG, SELFMAG))
    return fail(INVALID_IMAGE, "%s is no object file or shared library, or is damaged", what);
  memcpy(&header, bytes, sizeof header);
  if (!is_inside(header.e_shoff, header.e_shnum * sizeof section, size) ||
      header.e_shstrndx >= header.e_shnum)
    return fail(INVALID_IMAGE, "%s is damaged: its sections are not all there", what);
  const unsigned char *table = bytes + header.e_shoff;
  memcpy(&names, table + header.e_shstrndx * sizeof names, sizeof names);
  for (size_t at = 0; at < header.e_shnum; at++) {
    memcpy(&section, table + at * sizeof section, sizeof section);
    uint64_t name = names.sh_offset + section.sh_name;
    if (!is_inside(name, sizeof wanted, size) || memcmp(bytes + name, wanted, sizeof wanted))
      continue;
    if (!is_inside(section.sh_offset, section.sh_size, size))
      return fail(INVALID_IMAGE, "%s is damaged: its sections are not all there", what);
    TRY(add_archives(module, bytes + section.sh_offset, section.sh_size, what));
  }
  return 0;
}

static int add_path(CuteDSLRT_Module_t *module, const char *path) {
  if (!path) return fail(INVALID_VALUE, "a path is null");
  FILE *file = fopen(path, "rb");
  long size = file && !fseek(file, 0, SEEK_END) ? ftell(file) : -1;
  unsigned char *bytes = size < 0 ? NULL : malloc((size_t)size + 1);
  int status;
  if (bytes && !fseek(file, 0, SEEK_SET) && fread(bytes, 1, (size_t)size, file) == (size_t)size)
    status = add_file(module, bytes, (size_t)size, path);
  else status = fail(INVALID_IMAGE, "%s can't be read: %s", path, strerror(errno));
  free(bytes);
  if (file) fclose(file);
  return status;
}

CuteDSLRT_Error_t CuteDSLRT_Module_Create_From_Bytes(CuteDSLRT_Module_t **made,
                                                     const unsigned char *bytes, size_t size,
                                                     const char **paths, size_t path_count) {
  if (!made || (path_count && !paths)) return error_of(fail(INVALID_VALUE, "an argument is null"));
  CuteDSLRT_Module_t *module = *made = calloc(1, sizeof *module);
  if (!module) return error_of(out_of_memory());
  pthread_mutex_init(&module->lock, NULL);
  int status = bytes ? add_file(module, bytes, size, "the file in memory") : 0;
  for (size_t at = 0; !status && at < path_count; at++) status = add_path(module, paths[at]);
  if (!status && !module->functions)
    status = fail(INVALID_IMAGE, "%s holds no function that warploom exported",
                  path_count ? paths[0] : "the file in memory");
  if (status) {
    CuteDSLRT_Module_Destroy(module);
    *made = NULL;
  }
  return error_of(status);
}

CuteDSLRT_Error_t CuteDSLRT_Module_Load(CuteDSLRT_Module_t **module, const char *path) {
  return CuteDSLRT_Module_Create_From_Bytes(module, NULL, 0, &path, 1);
}

CuteDSLRT_Error_t CuteDSLRT_Module_Get_Function(CuteDSLRT_Function_t **found,
                                                CuteDSLRT_Module_t *module, const char *name) {
  if (!found || !module || !name) return error_of(fail(INVALID_VALUE, "an argument is null"));
  *found = NULL;
  for (CuteDSLRT_Function_t *each = module->functions; each; each = each->next) {
    size_t length = each->archive->part_sizes[NAME];
    if (length != strlen(name) || memcmp(part_of(each->archive, NAME), name, length)) continue;
    pthread_mutex_lock(&module->lock);
    int status = each->loaded ? 0 : open_module(&each->loaded, each->archive);
    pthread_mutex_unlock(&module->lock);
    if (!status) *found = each;
    return error_of(status);
  }
  return error_of(fail(NOT_FOUND, "the module has no function `%s`", name));
}

CuteDSLRT_Error_t CuteDSLRT_Function_Run(CuteDSLRT_Function_t *function, void **arguments,
                                         size_t count) {
  if (!function || !arguments) return error_of(fail(INVALID_VALUE, "an argument is null"));
  const Program *program = function->loaded->program;
  size_t own = (size_t)program->argument_count;
  int has_stream = count == own + 2 && program->takes_default_stream;
  if ((count != own + 1 && !has_stream) || !arguments[own] || !arguments[count - 1])
    return error_of(fail(INVALID_VALUE,
                         "%s takes %zu addresses, the last for its result, but got %zu",
                         TEXT(program, program->name), own + 1, count));
  int32_t status =
      call_module(function->loaded, arguments, has_stream ? *(void **)arguments[own] : NULL);
  memcpy(arguments[count - 1], &status, sizeof status);
  return error_of(status);
}

CuteDSLRT_Error_t CuteDSLRT_Module_Destroy(CuteDSLRT_Module_t *module) {
  if (!module) return CuteDSLRT_Error_Success;
  for (CuteDSLRT_Function_t *each = module->functions, *next; each; each = next) {
    next = each->next;
    close_module(each->loaded);
    free(each->archive);
    free(each);
  }
  pthread_mutex_destroy(&module->lock);
  free(module);
  return CuteDSLRT_Error_Success;
}

const char *CuteDSLRT_Last_Error(void) { return last_error; }
