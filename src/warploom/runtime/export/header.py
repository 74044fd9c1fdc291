"""The C header of an exported function. Of a user's text it has only identifiers."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from ...ir import F32, F64, PRED, Type
from ..plan import TYPES, Argument, LaunchPlan, Size
from .bytecode import item_bytes, takes_default_stream

_STREAM = "struct CUstream_st *"  # Both cudaStream_t and CUstream are this.
_HEADER = """\
/* {prefix}, exported by warploom for {target}. Link its object file; it needs only the CUDA driver.
 *
 * A function that returns int32_t gives 0, or else a CUresult, which is 1 if an argument is
 * refused. {prefix}_last_error then says why, to the same thread. A call that is refused launches
 * nothing. Any thread may call a loaded module, and the data chooses the device.
 */
#ifndef WARPLOOM_EXPORTED_{prefix}_H
#define WARPLOOM_EXPORTED_{prefix}_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h> /* Programs that were written for NVIDIA's header count on it. */

#ifdef __cplusplus
extern "C" {{
#endif

struct CUstream_st;
{constants}
typedef struct {{
  void *handle;
}} {prefix}_Kernel_Module_t;
{structs}
const char *{prefix}_last_error(void);
int32_t {prefix}_warploom_load(void **handle);
void {prefix}_warploom_unload(void *handle);
int32_t {prefix}_warploom_call(void *handle, void *const *arguments, void *stream);

static inline int32_t {prefix}_Kernel_Module_Load({prefix}_Kernel_Module_t *module) {{
  return {prefix}_warploom_load(&module->handle);
}}

static inline void {prefix}_Kernel_Module_Unload({prefix}_Kernel_Module_t *module) {{
  {prefix}_warploom_unload(module->handle);
  module->handle = 0;
}}
{wrappers}
#ifdef __cplusplus
}}
#endif

#endif
"""


def to_header(plan: LaunchPlan, prefix: str, constants: Mapping[str, int]) -> str:
    """Return the header. Each of `constants` becomes a macro whose name starts with the prefix."""
    names = _identifiers(plan.arguments)
    slots = [at for at, parameter in enumerate(plan.parameters) if not parameter.is_size]
    structs, parameters, addresses = [], [], []
    for argument, name, slot in zip(plan.arguments, names, slots):
        own = f"arg_{name}"  # So that it is no keyword, and no macro.
        if argument.kind == "tensor":
            struct = f"{prefix}_Tensor_{name}_t"
            structs.append(_struct(argument, struct))
            parameters.append(f"const {struct} *{own}")
            addresses.append(f"(void *){own}")
        else:
            parameters.append(_parameter(argument, TYPES[plan.program.types[slot]], own))
            addresses.append(f"&{own}")
    wrappers = [_wrapper(prefix, "wrapper", parameters, addresses, "0")]
    if takes_default_stream(plan):
        wrappers[0] = f"\n/* Launches that name no stream go to the default one. */{wrappers[0]}"
        with_stream = [*parameters, f"{_STREAM}stream"]
        wrappers.append(_wrapper(prefix, "on_stream", with_stream, addresses, "stream"))
    return _HEADER.format(
        prefix=prefix,
        target=plan.target,
        constants="".join(f"\n#define {prefix}_{x} {n:d}\n" for x, n in constants.items()),
        structs="".join(structs),
        wrappers="".join(wrappers),
    )


def _identifiers(arguments: Sequence[Argument]) -> list[str]:
    found: list[str] = []
    for argument in arguments:
        name = re.sub("[^A-Za-z0-9_]+", "_", argument.name.removesuffix("]"))
        while name in found:
            name += "_"
        found.append(name)
    return found


def _parameter(argument: Argument, type: Type, name: str) -> str:
    if argument.kind == "stream":
        return _STREAM + name
    if argument.kind == "pointer":
        return f"void *{name} /* {_elements(argument)} */"
    if type in (PRED, F32, F64):
        return f"{'bool' if type is PRED else 'float' if type is F32 else 'double'} {name}"
    note = f" /* The bits of a {_word(argument.dtype)} */" if type.is_float else ""
    return f"{'' if type.is_signed else 'u'}int{type.bits}_t {name}{note}"


def _word(text: str) -> str:
    return re.sub(r"\W", "_", text, flags=re.ASCII)


def _elements(argument: Argument) -> str:
    return f"{_word(argument.dtype)}, aligned to {argument.alignment:d} bytes"


def _struct(tensor: Argument, name: str) -> str:
    layout = ":".join(f"({','.join(map(_size, x))})" for x in (tensor.shape, tensor.strides))
    fields = ["void *data;"]
    for field, sizes in ("dynamic_shapes", tensor.shape), ("dynamic_strides", tensor.strides):
        if count := sum(isinstance(size, Size) for size in sizes):
            fields.append(f"int{8 * item_bytes(sizes)}_t {field}[{count}];")
    body = "".join(f"  {field}\n" for field in fields)
    return f"\n/* {_elements(tensor)}: {layout} */\ntypedef struct {{\n{body}}} {name};\n"


def _size(size: int | Size) -> str:
    if isinstance(size, int):
        return f"{size:d}"
    return f"?{{div={size.divisibility:d}}}" if size.divisibility > 1 else "?"


def _wrapper(
    prefix: str, suffix: str, parameters: list[str], addresses: list[str], stream: str
) -> str:
    listed = ",\n    ".join([f"const {prefix}_Kernel_Module_t *module", *parameters])
    return (
        f"\nstatic inline int32_t cute_dsl_{prefix}_{suffix}(\n    {listed}) {{\n"
        f"  void *arguments[] = {{{', '.join(addresses) or '0'}}};\n"
        f"  return {prefix}_warploom_call(module->handle, arguments, {stream});\n}}\n"
    )
