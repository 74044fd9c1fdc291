"""The GEMM as tasks costs nothing over the one written by hand."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from warploom import cute
from warploom.cute.runtime import from_dlpack
from warploom.kernels.hopper import GemmConfig, HopperGemm

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "hopper_gemm.py"))


def protocol(gemm):
    """Return the instructions that move, multiply or wait: in each main loop, and in all."""
    a, b, c = (
        from_dlpack(np.zeros((256, 256), np.float16), 16)
        .mark_compact_shape_dynamic(0)
        .mark_compact_shape_dynamic(1, divisibility=8)
        for _ in range(3)
    )
    ptx = cute.compile(gemm, a, b, c, 1).kernels[0].ptx
    pattern = r"\b(?:wgmma|mbarrier|cp\.async|bar|fence|elect|mapa|stmatrix)\.[\w.:]+(?: \d+;)?"
    loops = re.findall(
        r'^(\$\w+):\n\s*\.pragma "nounroll";(.*?)bra(?:\.uni)?\s+\1;', ptx, re.M | re.S
    )
    return sorted(re.findall(pattern, body) for _, body in loops), sorted(re.findall(pattern, ptx))


@pytest.mark.parametrize("config", [GemmConfig(), GemmConfig(256, 128, 1, 1)], ids=str)
def test_both_have_the_same_instructions_in_the_same_order(config):
    (loading, multiplying), _ = bare = protocol(EXAMPLE["BareGemm"](config))
    assert sum(name.startswith("cp.async.bulk.tensor") for name in loading) == 2
    assert sum(name.startswith("wgmma.mma_async") for name in multiplying) >= 4
    assert any(name.startswith("mbarrier.arrive") for name in multiplying)
    assert protocol(HopperGemm(config)) == bare


def test_the_example_checks_itself(simulator, capsys):
    EXAMPLE["main"]()
    assert capsys.readouterr().out == "The product is right.\n"
