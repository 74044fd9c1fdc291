import os
import runpy
import subprocess
import sys

import numpy as np
import pytest

from warploom import CompileError, cute


@cute.kernel
def kernel(out, while_, goto):
    for 番号 in range(while_):
        if 番号 == goto:
            break
        out[番号] = 番号  # the store


@cute.jit
def launch(out, count, stop):
    kernel(out, count, stop).launch()


def source():
    return cute.compile(launch, np.zeros(4, np.int32), 4, 2).kernels[0].cuda


def test_names_that_cpp_would_refuse_are_harmless(device):
    out = np.zeros(4, np.int32)
    device.run(launch, out, 4, 3)
    assert out.tolist() == [0, 1, 2, 0]


def test_line_directives_lead_back_to_the_python():
    line = None
    for text in source().splitlines():
        if text.startswith("#line"):
            line = int(text.split()[1])
        elif "st.global" in text:
            break
        elif line is not None:
            line += 1
    with open(__file__, encoding="utf-8") as file:
        assert file.readlines()[line - 1].endswith("# the store\n")


def test_the_text_is_the_same_in_every_process():
    program = f"import runpy; print(runpy.run_path({__file__!r})['source'](), end='')"
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": "1"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert printed == source()


PROGRAM = """
from warploom import cute

@cute.kernel
def 核(out):
    größe = out[0]
    assert größe < 5, {text!a}
    cute.printf({text!a} + " {{}}", größe)
    {statement}

@cute.jit
def launch(out):
    核(out).launch(grid=1, block=1)
"""
PATHS = ['a"b.py', "a\\.py", "a\nb.py", "é漢😀.py", "a\udcff.py", "a??=%s.py"]
LINE_INFO = "--gpu-arch sm_90a --generate-line-info"


def program(path, text="text", statement="pass"):
    try:
        path.write_text(PROGRAM.format(text=text, statement=statement), "utf-8")
    except (OSError, UnicodeError):
        pytest.skip("the file system has no such names")
    return runpy.run_path(str(path))["launch"]


@pytest.mark.parametrize("name", PATHS, ids=ascii)
def test_any_path_can_have_line_information(tmp_path, name):
    compiled = cute.compile(program(tmp_path / name), np.zeros(1, np.float32), options=LINE_INFO)
    assert compiled.kernels[0].cubin.startswith(b"\x7fELF")


@pytest.mark.parametrize("name", PATHS, ids=ascii)
def test_the_assemblers_error_finds_its_line_in_any_path(tmp_path, name):
    launch = program(tmp_path / name, statement="cute.arch.inline_ptx('frobnicate.u32 1;')")
    with pytest.raises(CompileError, match="newer than NVRTC") as caught:
        cute.compile(launch, np.zeros(1, np.float32), options=LINE_INFO).kernels[0].compile()
    assert "frobnicate" in caught.value.location.text


@pytest.mark.parametrize(
    ("text", "shown"),
    [('"); \\\n??/ */ é😀 \x011', None), ("a\0b", "a\\0b"), ("\udcff\ud800", "\\udcff\\ud800")],
    ids=["quotes", "nul", "surrogates"],
)
def test_printed_text_and_messages_stay_text(tmp_path, capsys, text, shown):
    launch, shown = program(tmp_path / "program.py", text), shown or text
    compiled = cute.compile(launch, np.zeros(1, np.float32))
    compiled(np.zeros(1, np.float32))
    assert capsys.readouterr().out == f"{shown} 0.000000\n"
    assert ", ".join(map(str, f"{shown} %f\n".encode())) in compiled.kernels[0].ptx
    with pytest.raises(AssertionError) as caught:
        compiled(np.full(1, 9, np.float32))
    assert str(caught.value).startswith(text)
