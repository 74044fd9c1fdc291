"""A program means in a kernel, and in host code, what it means in Python."""

import runpy

import numpy as np
import pytest
from random_programs import RESULT_COUNT, generate

from warploom import cute

INPUTS = np.random.default_rng(0).integers(-30, 30, (40, 2), dtype=np.int32)


def load(seed, folder):
    """Return the program under `jit`, and what it gives for each input in plain Python."""
    path = folder / "program.py"
    path.write_text(generate(seed))
    plain = runpy.run_path(str(path), {"jit": lambda function: function})["program"]
    expected = [list(plain(int(x), int(y))) for x, y in INPUTS]
    return runpy.run_path(str(path), {"jit": cute.jit})["program"], expected


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.sampled(10)
def test_host_code(seed, tmp_path):
    program, expected = load(seed, tmp_path)
    compiled = cute.compile(program, 0, 0)
    assert [list(map(int, compiled(int(x), int(y)))) for x, y in INPUTS] == expected


@pytest.mark.parametrize("seed", range(100, 124))
@pytest.mark.sampled(6)
def test_kernel(device, seed, tmp_path):
    program, expected = load(seed, tmp_path)

    @cute.kernel
    def kernel(inputs, results):
        thread, _, _ = cute.arch.thread_idx()
        for column, value in enumerate(program(inputs[thread, 0], inputs[thread, 1])):
            results[thread, column] = value

    @cute.jit
    def launch(inputs, results):
        kernel(inputs, results).launch(block=len(INPUTS))

    results = np.zeros((len(INPUTS), RESULT_COUNT), np.int32)
    device.run(launch, INPUTS.copy(), results)
    assert results.tolist() == expected
