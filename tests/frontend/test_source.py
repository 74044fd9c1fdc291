"""A kernel gives one result however its source is kept."""

import linecache
import os
import runpy
import subprocess
import sys

import numpy as np
import pytest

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
