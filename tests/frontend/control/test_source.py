"""A kernel gives one result however its source is kept."""

import importlib.util
import linecache
import os
import runpy
import subprocess
import sys

import numpy as np
import pytest

from warploom import CompileError, cute

PROGRAM = '''\
import warploom
from warploom import cute

class Filler:
    @cute.kernel
    def kernel(self, out: cute.Tensor, scale: warploom.Constexpr[int]):
        thread, _, _ = cute.arch.thread_idx()
        note = """a string
that is not indented"""
        total = 0
        for i in range(thread):
            if i % 2 == 0:
                total += i * warploom.const_expr(scale)
        out[thread] = total + len(note)

@cute.jit
def fill(out: cute.Tensor, scale: warploom.Constexpr[int]):
    Filler().kernel(out, scale).launch(block=6)
'''
EXPECTED = [29, 29, 29, 35, 35, 47]
SAVED_AS = {
    "plain": PROGRAM.encode(),
    "crlf": PROGRAM.replace("\n", "\r\n").encode(),
    "bom": PROGRAM.encode("utf-8-sig"),
    "tabs": PROGRAM.replace("    ", "\t").encode(),
    "form feed": PROGRAM.replace("\n\n", "\n\f\n").encode(),
    "non-ascii": PROGRAM.replace("total", "合計")
    .replace("def kernel", "def noyau_é")
    .replace(").kernel", ").noyau_é")
    .encode(),
    "latin-1": f"# coding: latin-1\n{PROGRAM.replace('total', 'café')}".encode("latin-1"),
    "postponed annotations": f"from __future__ import annotations\n{PROGRAM}".encode(),
}


def result_of(device, namespace):
    out = np.zeros(6, np.int32)
    device.run(namespace["fill"], out, 3)
    return out.tolist()


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it(device, form, tmp_path):
    path = tmp_path / 'a "kernel" \\ é.py'
    path.write_bytes(SAVED_AS[form])
    assert result_of(device, runpy.run_path(str(path))) == EXPECTED


def test_a_notebook_cell(device, monkeypatch):
    name, namespace = "<ipython-input-1-0123>", {"__name__": "__main__"}
    monkeypatch.setitem(linecache.cache, name, (len(PROGRAM), None, PROGRAM.splitlines(True), name))
    exec(compile(PROGRAM, name, "exec"), namespace)
    assert result_of(device, namespace) == EXPECTED


def test_a_file_that_is_edited_after_it_is_imported(device, tmp_path):
    path = tmp_path / "kernel.py"
    path.write_text(PROGRAM)
    namespace = runpy.run_path(str(path))
    path.write_text(PROGRAM.replace("total += i", "total -= 2 * i"))
    linecache.checkcache()
    assert result_of(device, namespace) == EXPECTED


FACTORY = """from warploom import cute
def make():
    @cute.jit
    def host(n):
        return 1.0 if n > 0 else 0.0
    return host
"""


@pytest.fixture(params=["imported", "run"])
def factory(request, tmp_path):
    """A function that makes a `jit` function, and a way to edit its file."""
    path = tmp_path / "factory.py"
    path.write_text(FACTORY)
    if request.param == "run":
        namespace = {"__file__": str(path), "__name__": "factory"}
        exec(compile(FACTORY, str(path), "exec"), namespace)
        return namespace["make"], path.write_text
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.make, path.write_text


@pytest.mark.parametrize("edit", [("1.0", "22.0"), ("n > 0", "n >= 0"), ("host", "h"), ("):", "")])
def test_a_factory_does_not_run_text_that_was_never_imported(factory, edit):
    make, write = factory
    write(FACTORY.replace(*edit))
    with pytest.raises(CompileError, match="has been edited since it was imported"):
        make()(1)


def test_a_factory_runs_the_text_that_it_has_read_before(factory):
    make, write = factory
    make()
    write(FACTORY.replace("1.0", "22.0"))
    assert make()(1) == 1


def test_a_factory_whose_lines_have_only_moved(factory):
    make, write = factory
    write(f"import math\n\n{FACTORY}")
    assert [make()(1), make()(0)] == [1, 0]


def test_an_undecorated_helper_runs_as_it_was_imported(tmp_path):
    path = tmp_path / "helper.py"
    path.write_text("def gain(x):\n    return 1 if x is None else 0\n")
    gain = runpy.run_path(str(path))["gain"]
    path.write_text("def gain(x):\n    return 22 if x is None else 0\n")

    @cute.jit
    def host():
        return gain(None)

    assert host() == 1


def test_a_helper_or_global_that_changes_between_processes(device, tmp_path):
    (tmp_path / "main.py").write_text(
        "import sys, numpy, devices, helper\n"
        "from warploom import cute\n"
        "@cute.kernel\n"
        "def kernel(out):\n"
        "    out[0] = helper.value()\n"
        "out = numpy.zeros(1, numpy.int32)\n"
        "getattr(devices, sys.argv[1])().run(cute.jit(lambda out: kernel(out).launch()), out)\n"
        "print(out[0])\n"
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-B", tmp_path / "main.py", type(device).__name__]

    def run(base, body):
        (tmp_path / "helper.py").write_text(f"BASE = {base}\ndef value():\n    return {body}\n")
        return int(subprocess.check_output(command, env=environment))

    assert [run(1, "BASE"), run(2, "BASE"), run(2, "BASE * 5")] == [1, 2, 10]
