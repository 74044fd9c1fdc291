import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from runtime.programs import Ptx, element, empty, host, kernel, scale

from warploom import ir
from warploom.errors import CompileError, PerformanceWarning
from warploom.hw.spaces import Space
from warploom.ir import F32, U64
from warploom.isa.arithmetic import Add, Mul
from warploom.isa.memory import Load, Store
from warploom.runtime import CompileOptions, nvrtc


@pytest.fixture
def compilations(monkeypatch):
    """The flags of each run of NVRTC."""
    runs, run = [], nvrtc._run_nvrtc
    monkeypatch.setattr(nvrtc, "_run_nvrtc", lambda *given: runs.append(given[1]) or run(*given))
    return runs


def cubin(_=None, **settings):
    return scale(**settings).kernels[0].cubin


@pytest.mark.parametrize("name", ["sm_80", "sm_90a", "sm_100a"])
def test_a_kernel_can_be_inspected_for_any_target_without_a_gpu(no_gpu, name):
    (compiled,) = scale(target=ir.Target.parse(name)).kernels
    assert compiled.ir.startswith(f"kernel {compiled.name}(")
    assert "__global__" in compiled.cuda
    assert f".target {name}\n" in compiled.ptx
    assert compiled.cubin.startswith(b"\x7fELF")
    assert 4 <= compiled.registers <= 32
    assert (compiled.spill_bytes, compiled.shared_bytes, compiled.notes) == (0, 0, ())


def test_a_summary_does_without_nvrtc(monkeypatch):
    with_it, without = scale().kernels[0], scale().kernels[0]
    assert f"registers: {with_it.registers} a thread, 0 bytes spilled" in with_it.summary
    monkeypatch.setitem(sys.modules, "cuda.bindings.nvrtc", None)
    assert "registers: not known" in without.summary
    assert without.summary.endswith("shared memory: 0 of 232,448 bytes")


def test_the_cache_is_hit_only_by_the_same_everything(compilations, monkeypatch):
    assert cubin() == cubin()
    assert len(compilations) == 1
    cubin(target=ir.SM_90)
    cubin(options=CompileOptions(opt_level=1))
    empty().kernels[0].compile()
    monkeypatch.setattr(nvrtc, "nvrtc_identity", lambda: "another NVRTC")
    cubin()
    assert len(compilations) == 5


@pytest.mark.parametrize("kept", [0, 100])
def test_an_entry_that_is_empty_or_cut_short_is_rebuilt(cache_folder, compilations, kept):
    first = cubin()
    (entry,) = cache_folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:kept])
    assert cubin() == cubin() == first
    assert len(compilations) == 2


def test_eight_threads_compile_on_a_cold_cache(cache_folder):
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(cubin, range(8)))) == 1
    assert len(list(cache_folder.iterdir())) == 1


def compile_together(barrier):
    barrier.wait(60)
    assert cubin().startswith(b"\x7fELF")


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_sixteen_processes_compile_on_a_cold_cache(cache_folder):
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(16)
    processes = [
        context.Process(target=compile_together, args=(barrier,), daemon=True) for _ in range(16)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join(60)
    assert [process.exitcode for process in processes] == [0] * 16
    assert len(list(cache_folder.iterdir())) == 1


def test_nvrtc_fuses_no_product_that_the_ir_keeps_apart():
    def body(address, a, b):
        with kernel():
            Store(Space.GLOBAL, F32)(address, Add(F32)(Mul(F32)(a, b), a))

    assert "fma.rn" not in host([U64, F32, F32], body).kernels[0].ptx


def test_options_reach_the_compiler_and_files_are_kept(tmp_path, compilations):
    options = CompileOptions(1, True, "-v --warn-on-spills", True, True, tmp_path / "dump")
    (compiled,) = scale(options=options).kernels
    assert "programs.py" in compiled.ptx
    assert {"--ptxas-options=-O1", "--ptxas-options=--warn-on-spills"} < set(compilations[0])
    kept = {path.suffix: path.read_bytes() for path in (tmp_path / "dump").iterdir()}
    assert kept == {".ptx": compiled.ptx.encode(), ".cubin": compiled.cubin}
    with pytest.raises(ValueError, match="opt_level"):
        CompileOptions(opt_level=4)


def spilling():
    def body(base):
        with kernel(block=(1024, 1, 1)):
            addresses = [element(base, ir.Constant(ir.S32, index)) for index in range(80)]
            values = [Load(Space.GLOBAL, F32, order="volatile")(at) for at in addresses]
            for address, value in zip(addresses, values):
                Store(Space.GLOBAL, F32, order="volatile")(address, value)

    return host([U64], body)


def ignoring_setmaxnreg():
    def body():
        with kernel():
            Ptx("setmaxnreg.dec.sync.aligned.u32 40;")()

    return host([], body)


@pytest.mark.parametrize(
    ("program", "complaint"), [(spilling, "spill"), (ignoring_setmaxnreg, "Performance Loss")]
)
def test_slow_code_is_warned_of_even_from_the_cache(compilations, program, complaint):
    for _ in range(2):
        (compiled,) = program().kernels
        with pytest.warns(PerformanceWarning, match=complaint) as caught:
            compiled.compile()
        assert caught[0].filename.endswith("programs.py")
        assert compiled.spill_bytes or compiled.notes
    assert len(compilations) == 1


def test_bad_ptx_is_a_compile_error_at_its_line():
    def body():
        with kernel():
            Ptx("membar.gl;")()
            Ptx("frobnicate.u32 1;")()
            Ptx("membar.cta;")()

    with pytest.raises(CompileError, match=r"(?s)ptxas.*in the PTX: frobnicate") as caught:
        host([], body).kernels[0].compile()
    assert "frobnicate" in caught.value.location.text


def test_a_bad_assembler_option_is_a_compile_error():
    with pytest.raises(CompileError, match="no-such-option"):
        cubin(options=CompileOptions(ptxas_options=["--no-such-option"]))
