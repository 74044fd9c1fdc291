"""The files of an exported function, as C and C++ programs and TVM-FFI see them."""

import ctypes
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from runtime.c_driver import cc, parameter_sizes, taken

from warploom import Boolean, Constexpr, Float16, Float32, Int32, Int64, cute
from warploom.cute.export import aot_config
from warploom.cute.runtime import make_fake_stream, make_fake_tensor, nullptr
from warploom.runtime.export import toolchain
from warploom.runtime.export.toolchain import SOURCES, HostTarget, ToolchainError


class Pair(NamedTuple):
    int: Int32
    größe: Int64


@cute.kernel
def store(a, where, pair, pair_int, half, flag):
    if flag:
        a[0, 0] = where[0] + pair.int + pair.größe + pair_int + half + a.stride[0]


@cute.jit
def awkward(a, NULL, module: Pair, module_int: Int32, half: Float16, linux: Boolean, stream):
    where = cute.make_tensor(NULL, 1)
    store(a, where, module, module_int, half, linux).launch(block=a.shape[1], stream=stream)


@cute.jit
def plain(a, width: Constexpr, nothing, count: Int32):
    store(a, a, Pair(count, count), count, 1.0, True).launch(block=width)


def matrix():
    return make_fake_tensor(Float32, (2, cute.sym_int()), (cute.sym_int64(), 1))


def compile_plain(**options):
    return cute.compile(plain, matrix(), 32, None, 1, **options)


CALLER = """
#include "awkward.h"
#include "awkward.h"
#include "plain.h"
#ifdef __cplusplus
extern "C"
#endif
int call(void *data) {
  awkward_Kernel_Module_t first;
  plain_Kernel_Module_t second;
  awkward_Tensor_a_t a = {data, {3}, {5}};
  plain_Tensor_a_t b = {data, {3}, {5}};
  int status = awkward_Kernel_Module_Load(&first) || plain_Kernel_Module_Load(&second) ||
    cute_dsl_awkward_wrapper(&first, &a, data, 1, 2, 3, 0x3c00, true, (struct CUstream_st *)7) ||
    cute_dsl_plain_on_stream(&second, &b, 4, (struct CUstream_st *)8);
  awkward_Kernel_Module_Unload(&first);
  return status;
}
"""


@pytest.mark.parametrize("language", ["-xc -std=c99", "-xc++ -std=c++11"])
def test_headers_suit_both_languages_whatever_the_names(gpu, c, tmp_path, language):
    examples = (
        matrix(),
        nullptr(Float32),
        Pair(Int32(0), Int64(0)),
        0,
        0.0,
        True,
        make_fake_stream(),
    )
    compiled = cute.compile(awkward, *examples)
    compiled.export_to_c(tmp_path, "awkward")
    compile_plain().export_to_c(file_path=str(tmp_path), file_name="plain")
    (tmp_path / "caller").write_text(CALLER)
    strict = "-Wall", "-Wextra", "-pedantic", "-Werror", "-fPIC"
    cc(*language.split(), *strict, "-c", tmp_path / "caller", "-o", tmp_path / "caller.o")
    a = gpu.array(np.zeros((2, 5), np.float32)[:, :3])
    gpu.parameter_sizes = parameter_sizes(compiled.plan)[:2]
    assert c.link(*tmp_path.glob("*.o")).call(ctypes.c_void_p(a.address)) == 0
    in_c = taken(gpu)
    compiled(a, a, (1, 2), 3, 1.0, True, 7)
    assert taken(gpu) == in_c[:1]
    assert (in_c[1]["stream"], in_c[1]["block"]) == (8, (32, 1, 1))


def test_the_interpreter_compiles_without_a_warning():
    for source in SOURCES.glob("*.c"):
        cc("-std=gnu11", "-fsyntax-only", "-Wall", "-Wextra", "-Wconversion", "-Werror", source)


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"file_name": "a-b"}, ValueError, "function_prefix must be an identifier"),
        ({"file_name": "a", "function_prefix": "x; */"}, ValueError, "must be an identifier"),
        ({"file_name": "../a", "function_prefix": "a"}, ValueError, "with no folder"),
        ({"file_name": "a", "function_name": "a"}, TypeError, "export_to_c takes"),
        ({}, TypeError, "export_to_c takes"),
        ({"file_name": "folder"}, IsADirectoryError, "folder.h"),
    ],
)
def test_a_failure_writes_nothing(tmp_path, arguments, error, cause):
    (tmp_path / "folder.h").mkdir()
    with pytest.raises(error, match=cause):
        compile_plain().export_to_c(tmp_path, **arguments)
    assert [path.name for path in tmp_path.iterdir()] == ["folder.h"]


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("PATH", "", "needs a C compiler .* none of cc, gcc, clang was found"),
        ("CC", "no-such-cc", "CC is 'no-such-cc', which was not found"),
        ("CC", "cc --no-such-flag", "(?s)the C compiler failed.*no-such-flag"),
    ],
)
def test_the_lack_of_a_compiler_is_named(tmp_path, monkeypatch, variable, value, cause):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv(variable, value)
    with pytest.raises(ToolchainError, match=cause):
        compile_plain().export_to_c(tmp_path / "new", "f")
    assert not list(tmp_path.iterdir())


def test_a_host_target_is_checked_when_compiling_and_picks_the_compiler(tmp_path, monkeypatch):
    long = "llvm -mtriple=aarch64-unknown-linux-gnu -mcpu=neoverse-n1 -mattr=+lse"
    assert HostTarget.parse(long) == (toolchain.AARCH64, "neoverse-n1")
    for bad in ("linux-riscv", "llvm", "llvm -mtriple=riscv64", "llvm -mtriple= -x"):
        with pytest.raises(ValueError, match=r"host.target"):
            compile_plain(options=f"--host-target '{bad}'")
    monkeypatch.setattr(toolchain.platform, "machine", lambda: "x86_64")
    monkeypatch.setenv("WARPLOOM_CROSS_CC", "no-such-cc")
    with pytest.raises(ToolchainError, match="a C compiler for aarch64"):
        compile_plain(options="--host-target linux-aarch64").export_to_c(tmp_path, "f")


def test_the_same_function_gives_the_same_file(tmp_path):
    for folder in "ab":
        compile_plain().export_to_c(tmp_path / folder, "f")
    assert (tmp_path / "a/f.o").read_bytes() == (tmp_path / "b/f.o").read_bytes()


FFI = """
#include <stdio.h>
char raised[999];
void TVMFFIErrorSetRaisedFromCStr(const char *kind, const char *text) {
  snprintf(raised, sizeof raised, "%s: %s", kind, text);
}
long TVMFFIEnvGetStream(int kind, int device) { return 100 * kind + device; }
"""


def test_tvm_ffi_passes_dlpack_tensors_and_gets_errors(gpu, c, tmp_path):
    compiled = compile_plain()
    compiled.export_to_c(str(tmp_path / "f.o"), function_name="plain")
    (tmp_path / "ffi.c").write_text(FFI)
    library = c.link(tmp_path / "f.o", tmp_path / "ffi.c")
    a = gpu.array(np.zeros((2, 3), np.float32), device=1)

    def call(shape=(2, 3), bits=32, device=2, count=(1, 4), more=()):
        extents = np.array(shape, np.int64)
        fields = a.address - 8, device, 1, len(shape), 2, bits, 1, extents.ctypes.data, 0, 8
        tensor = np.frombuffer(struct.pack("QiiiBBHQQQ", *fields), np.uint8)
        given = [(7, tensor.ctypes.data), (0, 0), count, *more]
        packed = b"".join(struct.pack("i4xq", *each) for each in given)
        if library["__tvm_ffi_plain"](None, packed, len(given), None):
            return ctypes.string_at(library.raised).decode()
        return taken(gpu)

    gpu.parameter_sizes = parameter_sizes(compiled.plan)
    compiled(a, None, 4)
    assert [taken(gpu)[0] | {"stream": 201}] == call()
    assert call(shape=(3, 3)) == "ValueError: `a.shape[0]` was compiled in as 2, but is 3"
    assert call(shape=(6,)) == "ValueError: `a` must have 2 modes, not 1"
    assert call(bits=16).startswith("TypeError: `a` was compiled for Float32")
    assert call(device=1) == "ValueError: `a` must be on a GPU"
    assert call(count=(3, 0)) == "TypeError: `count` must be Int32"
    assert (
        call(count=(1, 2**31)) == "ValueError: `count` is 2147483648, which does not fit in Int32"
    )
    assert call(more=[(0, 0)]) == "TypeError: plain takes 3 arguments, but got 4"


def test_the_runtime_library_loads_files_and_refuses_bad_ones(gpu, c, tmp_path, capsys):
    aot_config.main(["--cflags", "--ldflags", "--libs"])
    (tmp_path / "user.c").write_text(
        '#include "CuteDSLRuntime.h"\nint main(void) { return CuteDSLRT_Module_Destroy(0); }'
    )
    cc(tmp_path / "user.c", *capsys.readouterr().out.split(), "-o", tmp_path / "user")

    runtime = c.link(SOURCES / "runtime.c")
    runtime.CuteDSLRT_Last_Error.restype = ctypes.c_char_p
    module, function, result = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_int32(-1)
    sample = Path(__file__).parents[2] / "data" / "exported_version_1.o"
    compile_plain().export_to_c(tmp_path, "plain")
    cc("-shared", tmp_path / "plain.o", "-o", tmp_path / "plain.so")

    def create(data, *paths):
        listed, size = (ctypes.c_char_p * len(paths))(*map(bytes, paths)), ctypes.c_size_t
        return runtime.CuteDSLRT_Module_Create_From_Bytes(
            ctypes.byref(module), data, size(len(data)), listed, size(len(paths))
        )

    data = sample.read_bytes()
    for bad, paths, cause in [
        (data[:200], (), b"is damaged: its sections"),
        (data.replace(b"threads", b"thready"), (), b"is damaged: its checksum"),
        (data.replace(b"export\0\1", b"export\0\2"), (), b"has format version 2"),
        (data, [tmp_path / "none.so"], b"none.so can't be read"),
    ]:
        assert create(bad, *paths) == 2
        assert cause in runtime.CuteDSLRT_Last_Error()
    assert create(data, tmp_path / "plain.so") == 0
    for name, error in (b"other", 3), (b"plain", 0), (b"scale", 0):
        assert runtime.CuteDSLRT_Module_Get_Function(ctypes.byref(function), module, name) == error

    x = (ctypes.c_uint64 * 2)(gpu.allocate(np.zeros(4, np.float32)), 4)
    held = [x, ctypes.c_float(1.5), ctypes.c_int32(3), result]
    arguments = (ctypes.c_void_p * 4)(*map(ctypes.addressof, held))
    gpu.parameter_sizes = (8, 4)
    assert runtime.CuteDSLRT_Function_Run(function, arguments, ctypes.c_size_t(3)) == 1
    assert runtime.CuteDSLRT_Function_Run(function, arguments, ctypes.c_size_t(4)) == 0
    assert result.value == 0
    assert gpu.launches[0].arguments == [struct.pack("Q", x[0]), struct.pack("f", 1.5)]
    assert runtime.CuteDSLRT_Module_Destroy(module) == 0
    assert sorted(c.unloaded) == [1, 2]
