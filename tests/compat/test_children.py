"""The processes that a program starts under `warploom run`."""

import json
import os
import subprocess
import sys

import pytest

FAMILY = """
import multiprocessing, os, subprocess, sys

def describe():
    import cuda.bindings.driver as cu
    import cutlass
    import numpy as np
    from cutlass import cute
    from warploom import runtime

    @cute.kernel
    def kernel(data):
        data[cute.arch.thread_idx()[0] * 8] = 1

    cute.jit(lambda data: kernel(data).launch(block=32))(np.zeros(256, np.int32))
    target, options = runtime.simulation()
    return f"{cutlass.__name__} {target} {options.seed} {cu.cuDeviceGetCount()[1]}"

if __name__ == "__main__":
    for method in sys.argv[1:]:
        if method == "subprocess":
            environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
            command = [sys.executable, "-c", "import family; print(family.describe())"]
            subprocess.run(command, env=environment)
        else:
            with multiprocessing.get_context(method).Pool(1) as pool:
                print(pool.apply(describe), flush=True)
"""

BYSTANDERS = """
import os, subprocess, sys

ask = '''
import importlib.util, sys
print(
    getattr(sys.modules.get("sitecustomize"), "OWNER", None),
    any(entry.endswith("startup") for entry in sys.path),
    importlib.util.find_spec("cutlass") is not None,
    "warploom" in sys.modules,
)
'''
subprocess.run([sys.executable, "-c", ask])
subprocess.run([sys.executable, "-c", ask], env={**os.environ, "PYTHONPATH": "site"})
subprocess.run([sys.argv[1], "-c", ask], env={**os.environ, "PYTHONPATH": "site"})
"""


def run(folder, *words):
    command = [sys.executable, "-m", "warploom", "run", *words]
    path = os.pathsep.join(filter(None, sys.path))
    environment = {**os.environ, "PYTHONPATH": path}
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=200
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    return done.stdout.splitlines()


@pytest.mark.skipif(sys.platform == "win32", reason="it forks")
def test_every_kind_of_child_has_the_alias_and_the_options(tmp_path):
    (tmp_path / "family.py").write_text(FAMILY)
    options = ["--simulate", "--arch", "sm_80", "--seed", "5", "--perf", "--trace", "trace.json"]
    lines = run(tmp_path, *options, "family.py", "fork", "spawn", "forkserver", "subprocess")
    assert lines[:4] == ["warploom sm_80 5 1"] * 4
    assert sum("family.py:13: 28 uncoalesced sectors" in line for line in lines) == 4
    traces = [json.loads(path.read_text()) for path in tmp_path.glob("trace.*.json")]
    assert len(traces) == 4 and all(trace["traceEvents"] for trace in traces)


def test_the_workers_of_pytest_have_the_alias_without_the_simulator(tmp_path):
    pytest.importorskip("xdist")
    (tmp_path / "test_alias.py").write_text(
        "import cutlass\ndef test(): assert cutlass.runtime.simulation() is None"
    )
    assert "1 passed" in run(tmp_path, "-m", "pytest", "-q", "-n", "1")[-1]


@pytest.mark.skipif(sys.platform == "win32", reason="a venv is laid out otherwise")
def test_a_child_loads_nothing_and_keeps_its_own_sitecustomize(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "other"], check=True)
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("OWNER = 'user'")
    (tmp_path / "bystanders.py").write_text(BYSTANDERS)
    assert run(tmp_path, "--simulate", "bystanders.py", "other/bin/python") == [
        "None False True False",
        "user False True False",
        "user False False False",
    ]
