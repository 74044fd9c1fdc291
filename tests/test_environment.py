import os
import warnings
from pathlib import Path

import numpy as np
import pytest

import warploom
from warploom import PerformanceWarning, cute, environment, errors, locations, runtime
from warploom.runtime import cache


@pytest.fixture(autouse=True)
def _fresh_warnings():
    errors.warn_ignored.cache_clear()


def filling(loop=None, **launch):
    @cute.kernel
    def kernel(out):
        for i in warploom.range(4, **(loop or {})):
            out[i] = i

    return cute.jit(preprocessor=False)(lambda out: kernel(out).launch(**launch))


def compiled(options="", **keywords):
    return cute.compile(filling(**keywords), np.zeros(4, np.int32), options=options)


def test_the_architecture_yields_to_an_option_and_to_a_simulation(monkeypatch):
    monkeypatch.setenv("CUTE_DSL_ARCH", "sm_100a")
    assert str(compiled().target) == str(runtime.choose_device([None]).target) == "sm_100a"
    assert str(compiled("--gpu-arch sm_88").target) == "sm_88"
    assert str(compiled("--gpu-arch sm_101a").target) == "sm_110a"
    with warploom.simulate("sm_80"):
        assert str(compiled().target) == "sm_80"


@pytest.mark.parametrize(
    ("name", "value"), [("ARCH", "sm_7"), ("KEEP", "ptx,llvm"), ("LINEINFO", "perhaps")]
)
def test_a_bad_value_names_its_variable(monkeypatch, name, value):
    monkeypatch.setenv(f"CUTE_DSL_{name}", value)
    with pytest.raises(ValueError, match=f"CUTE_DSL_{name}"):
        compiled()


def test_files_are_kept_of_a_direct_call(monkeypatch, tmp_path, capsys):
    folder = tmp_path / "a b"
    settings = {"KEEP": "ir, ptx", "KEEP_CUBIN": "True", "PRINT_IR": "1", "DEBUG": "1"}
    for name, value in (settings | {"DUMP_DIR": str(folder)}).items():
        monkeypatch.setenv(f"CUTE_DSL_{name}", value)
    filling()(np.zeros(4, np.int32))
    files = {path.suffix: path for path in folder.iterdir()}
    assert sorted(files) == [".cubin", ".ir", ".ptx"]
    assert files[".ir"].read_text() + "\n" == capsys.readouterr().out
    assert ".loc\t" in files[".ptx"].read_text()
    assert locations.wants_full_traceback()
    monkeypatch.setenv("CUTE_DSL_LINEINFO", "0")
    assert ".loc\t" not in compiled().ptx


@pytest.mark.skipif(os.name != "posix", reason="the stand-in for nvdisasm is a shell script")
def test_sass_comes_from_nvdisasm(monkeypatch, tmp_path):
    program = tmp_path / "bin" / "nvdisasm"
    program.parent.mkdir()
    program.write_text('#!/bin/sh\n[ "$1" = -c ] && head -c 4 "$2" | tail -c 3 || exit 1\n')
    program.chmod(0o755)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    options = cute.KeepSASS, cute.NvdisasmOptions("-c"), cute.DumpDir(tmp_path), cute.FrontendNext
    function = cute.compile[options](filling(), np.zeros(4, np.int32))
    assert function.__sass__ == next(tmp_path.glob("*.sass")).read_text() == "ELF"
    assert function.__mlir__ == function.ir
    with pytest.raises(warploom.CompileError, match="nvdisasm failed"):
        compiled(f"--keep-sass --nvdisasm-options '-g' --dump-dir {tmp_path}")


def test_the_cache_is_moved_or_left_alone(monkeypatch, tmp_path):
    monkeypatch.delenv("WARPLOOM_CACHE_DIR")
    monkeypatch.setenv("CUTE_DSL_CACHE_DIR", str(tmp_path))
    first, second = cache.make_key("1"), cache.make_key("2")
    cache.store(first, [b"kept"])
    monkeypatch.setenv("CUTE_DSL_DISABLE_FILE_CACHING", "True")
    cache.store(second, [b"dropped"])
    assert os.listdir(tmp_path / "warploom") == [first]
    assert (cache.load(first), cache.contains(first)) == (None, False)


def test_what_would_change_a_measurement_warns_once(monkeypatch):
    monkeypatch.setenv("CUTE_DSL_PTXAS_PATH", "/opt/ptxas")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            compiled("iket", loop={"prefetch_stages": 2, "vectorize": True})
        assert len(caught) == 3
        compiled("--gpu-arch sm_100a", loop={"vectorize": True})
    named = [str(warning.message).split(" is ignored")[0] for warning in caught]
    assert named == ["CUTE_DSL_PTXAS_PATH", 'options="iket"', "`prefetch_stages`", "`vectorize`"]
    assert {(w.category, w.filename) for w in caught} == {(PerformanceWarning, __file__)}


@pytest.mark.parametrize(
    ("launch", "percent"),
    [
        ({"min_blocks_per_mp": 1}, None),
        ({"min_blocks_per_mp": 2}, 50),
        ({"min_blocks_per_mp": 8}, 100),
        ({"min_blocks_per_mp": 2, "preferred_smem_carveout": 70}, 70),
    ],
)
def test_the_carveout_follows_from_the_blocks_that_must_fit(launch, percent):
    plan = compiled("--gpu-arch sm_90a", smem=56 * 1024, **launch).plan
    assert plan.kernels[0].carveout == percent


def test_the_manual_lists_the_variables_that_are_ignored():
    manual = Path(__file__).parents[1].joinpath("docs", "compatibility.md").read_text("utf-8")
    table = manual.partition("## Options that are ignored")[2].partition("\n## ")[0]
    assert [name for name in environment.IGNORED if f"`{name}`" not in table] == []


def test_an_unknown_option_of_a_loop_is_ignored_with_a_warning():
    with pytest.warns(PerformanceWarning, match="`unrol` is ignored"):
        compiled("", loop={"unrol": 2})
