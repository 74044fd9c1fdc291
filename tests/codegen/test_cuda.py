import os
import subprocess
import sys

import numpy as np

from warploom import cute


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
