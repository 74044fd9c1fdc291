"""A loaded function is called as the compiled one was, and a bad file is refused by name."""

import struct
import subprocess
import sys
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from runtime.c_driver import cc, parameter_sizes, taken

import warploom
from warploom import Constexpr, Float32, Int32, cute
from warploom.cute.runtime import from_dlpack, load_module, make_fake_stream
from warploom.frontend import compiled as tracer
from warploom.runtime import kernel, stored_ir

SAMPLE = Path(__file__).parents[2] / "data" / "exported_version_1.o"
MAGIC = b"warploom export\0\1\0\0\0"


class Mode(Enum):
    ADD = 1
    SUBTRACT = 2


class Extras(NamedTuple):
    bias: cute.Tensor | None = None
    shift: Float32 | None = None
    mode: Constexpr[Mode] = Mode.ADD


@dataclass
class Settings:
    table: cute.Tensor
    width: int


@cute.kernel
def affine_kernel(x, y, factor, extras, settings):
    at = cute.arch.thread_idx()[0]
    bias = extras.bias[at] if extras.mode is Mode.ADD else -extras.bias[at]
    y[at] = x[at] * factor + bias + settings.table[0] * settings.width


@cute.jit
def affine(x, y, nothing, extras: Extras, settings, threads: Constexpr, factor=2.0, stream=None):
    affine_kernel(x, y, factor, extras, settings).launch(block=threads, stream=stream)


@cute.kernel
def scale_kernel(x, factor):
    at = cute.arch.thread_idx()[0]
    x[at] = x[at] * factor


@cute.jit
def scale(x, factor: Float32, threads: Int32):
    scale_kernel(x, factor).launch(block=threads)


def compile_scale(**options):
    return cute.compile(scale, np.zeros(4, np.float32), 1.0, 4, **options)


def reloaded(compiled, folder):
    compiled.export_to_c(object_file_path=folder / "f.o", function_name="f")
    return load_module(folder / "f.o", enable_tvm_ffi=True)["f"]


@pytest.fixture
def without_compilers(monkeypatch):
    """Call it to have tracing, NVRTC and the C compiler fail from then on."""

    def remove():
        monkeypatch.setattr(tracer, "_trace_body", None)
        monkeypatch.setattr(kernel, "compile_cuda", None)
        monkeypatch.setenv("PATH", "")

    return remove


def test_it_takes_the_arguments_that_the_compiled_function_took(device, tmp_path):
    x, y, bias, table = (device.put(np.arange(4, dtype=np.float32) + at) for at in range(4))
    stream = make_fake_stream(use_tvm_ffi_env_stream=True)
    extras, settings = Extras(bias, mode=Mode.SUBTRACT), Settings(table, 10)
    compiled = cute.compile(affine, x, y, None, extras, settings, 4, stream=stream)
    function = reloaded(compiled, tmp_path)
    for call, factor in [
        (lambda: function(x, y, extras, settings), 2),
        (lambda: function(x, y, None, Extras(bias, None, None), settings, factor=3), 3),
        (lambda: function(x, y, None, extras, settings, 4, 0.5), 0.5),
        (lambda: function(from_dlpack(x), y, extras=extras, settings=settings, factor=4.0), 4),
    ] * 2:
        call()
        assert device.get(y).tolist() == [at * factor - (at + 2) + 30 for at in range(4)]
    for arguments, error, cause in [
        ((x, y, x, extras, settings, 1.0), ValueError, "`nothing` was compiled in as None"),
        (
            (x, y, None, Extras(bias), settings, 1.0),
            ValueError,
            "in as Mode.SUBTRACT, but is now Mode.ADD",
        ),
        (
            (x, y, None, extras, Settings(table, 9), 1.0),
            ValueError,
            "`settings.width` was compiled in",
        ),
        ((x, y, None, extras, settings, 8, 1.0), ValueError, "`threads` was compiled in as 4"),
        ((x, y, None, extras, 1, 1.0), TypeError, "`settings` must be a Settings"),
        (
            (x, y, None, Extras(), settings, 1.0),
            TypeError,
            "`extras.bias` must be a tensor|NoneType",
        ),
        ((x[:, None], y, extras, settings), ValueError, "`x` must have 1 modes"),
        ((x,), TypeError, "the compiled f takes"),
    ]:
        with pytest.raises(error, match=cause):
            function(*arguments)


def test_under_the_simulator_nothing_is_compiled_and_its_checks_name_the_line(
    simulator, tmp_path, without_compilers
):
    compiled, x = compile_scale(), torch.ones(4)
    without_compilers()
    function = reloaded(compiled, tmp_path)
    function(x, 3.0, 4)
    assert x.tolist() == [3] * 4
    assert x._version > 0
    reports = []
    for each in (compiled, function):
        with pytest.raises(warploom.MemoryAccessError) as fault:
            each(x, 1.0, 5)
        reports.append(str(fault.value))
    assert reports[0] == reports[1]
    assert "x[at] = x[at] * factor" in reports[1]


def test_host_code_that_prints_and_returns_is_loaded_but_has_no_header(device, tmp_path, capsys):
    @cute.jit
    def halves(count: Int32):
        cute.printf("of {}", count)
        return count // 2, [Float32(count) / 2, "halves"]

    compiled = cute.compile(halves, 1)
    assert reloaded(compiled, tmp_path)(5) == (2, [2.5, "halves"])
    assert capsys.readouterr().out == "of 5\n"
    with pytest.raises(ValueError, match="has no launch plan"):
        compiled.export_to_c(tmp_path / "c", "halves")


def test_a_library_of_several_launches_as_they_did(gpu, tmp_path, without_compilers):
    x = gpu.array(np.zeros(4, np.float32))
    compiled = cute.compile(scale, x, 1.0, 4)
    compiled.export_to_c(tmp_path, "one", "first")
    compiled.export_to_c(str(tmp_path / "two.o"), function_name="second")
    compile_scale(options="--gpu-arch sm_80").export_to_c(tmp_path, "ampere")
    cc("-shared", "-s", "-Wl,--gc-sections", *tmp_path.glob("*.o"), "-o", tmp_path / "lib.so")
    gpu.parameter_sizes = parameter_sizes(compiled.plan)
    compiled(x, 2.0, 3)
    expected = taken(gpu)
    without_compilers()
    module = load_module(tmp_path / "lib.so")
    assert sorted(module) == ["ampere", "first", "second"]
    for function in (module.first, module["second"], module.first):
        function(x, 2.0, 3)
        assert taken(gpu) == expected
    with pytest.raises(AttributeError, match=r"lib\.so has no function `third`"):
        module.third  # noqa: B018
    for refused in (lambda: module.ampere(x, 2.0, 3), lambda: load_module(tmp_path / "ampere.o")):
        with pytest.raises(ValueError, match=r"`ampere` in .* for sm_80, and can't run on cuda:0"):
            refused()


def test_what_the_simulator_exported_runs_on_a_gpu(gpu, tmp_path):
    with warploom.simulate():
        compile_scale().export_to_c(str(tmp_path / "f.o"), "f")
    cc("-shared", tmp_path / "f.o", "-Wl,--fatal-warnings", "-o", tmp_path / "f.so")
    load_module(tmp_path / "f.so").f(gpu.array(np.zeros(4, np.float32)), 1.0, 4)
    assert gpu.launches[0].function.image == compile_scale().kernels[0].cubin
    with warploom.simulate("sm_100a"), pytest.raises(ValueError, match="compiled for sm_90a"):
        load_module(tmp_path / "f.o")


def test_ir_of_other_source_is_refused_but_its_machine_code_runs(gpu, tmp_path, monkeypatch):
    compile_scale().export_to_c(tmp_path, "f")
    monkeypatch.setattr(stored_ir, "source_identity", lambda: "0" * 64)
    cause = r"`f` in .*f\.o can't be simulated, since it was written by another version"
    with warploom.simulate(), pytest.raises(ValueError, match=cause):
        load_module(tmp_path / "f.o")
    function = load_module(tmp_path / "f.o").f
    function(gpu.array(np.zeros(4, np.float32)), 1.0, 4)
    assert len(gpu.launches) == 1
    with pytest.raises(ValueError, match=cause):
        function(np.zeros(4, np.float32), 1.0, 4)


def test_version_1_still_loads(gpu):
    gpu.parameter_sizes = (8, 4)
    x = gpu.array(np.zeros(4, np.float32))
    load_module(SAMPLE).scale(x, 1.5, threads=3)
    (launch,) = gpu.launches
    assert launch.block == (3, 1, 1)
    assert launch.arguments == [struct.pack("Q", x.address), struct.pack("f", 1.5)]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: b"", "is no object file"),
        (lambda data: data[:100], "is damaged: its sections"),
        (lambda data: data[: data.index(MAGIC) + 999], "is damaged: its sections"),
        (lambda data: data.replace(b"threads", b"thready"), "is damaged: its checksum"),
        (lambda data: data.replace(MAGIC, bytes(20)), "is damaged: a function in it lacks"),
        (lambda data: data.replace(MAGIC, MAGIC[:16] + b"\2\0\0\0"), "has format version 2"),
        (lambda data: data.replace(b".warploom", b".otherone"), "holds no function"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, change, cause):
    (tmp_path / "bad.o").write_bytes(change(SAMPLE.read_bytes()))
    with pytest.raises(ValueError, match=rf"bad\.o {cause}"):
        load_module(tmp_path / "bad.o")


def test_another_process_simulates_it_without_the_source_of_the_kernel(simulator, tmp_path):
    reloaded(compile_scale(), tmp_path)
    script = (
        "import sys, numpy as np; from warploom import cute; x = np.ones(4, 'f4');"
        "cute.runtime.load_module(sys.argv[1]).f(x, 2.0, 3); print(x)"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "f.o"], capture_output=True)
    assert done.stdout == b"[2. 2. 2. 1.]\n", done.stderr
