"""The GEMM as tasks costs nothing over the one written by hand."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from protocols import protocol

from warploom import cute
from warploom.cute.runtime import from_dlpack
from warploom.kernels.gemm.sm90 import Sm90Config, Sm90Gemm

PATH = Path(__file__).parents[2] / "examples" / "hopper_gemm.py"
EXAMPLE = runpy.run_path(str(PATH))


def protocol_of(gemm):
    a, b, c = (
        from_dlpack(np.zeros((256, 256), np.float16), 16)
        .mark_compact_shape_dynamic(0)
        .mark_compact_shape_dynamic(1, divisibility=8)
        for _ in range(3)
    )
    return protocol(cute.compile(gemm, a, b, c, 1).kernels[0].ptx)


@pytest.mark.parametrize("config", [Sm90Config(), Sm90Config(256, 128, 1, 1)], ids=str)
@pytest.mark.sampled(1)
def test_both_have_the_same_instructions_in_the_same_order(config):
    (loading, multiplying), _ = bare = protocol_of(EXAMPLE["BareGemm"](config))
    assert sum(name.startswith("cp.async.bulk.tensor") for name in loading) == 2
    assert sum(name.startswith("wgmma.mma_async") for name in multiplying) >= 4
    assert any(name.startswith("mbarrier.arrive") for name in multiplying)
    assert protocol_of(Sm90Gemm(config)) == bare


def test_the_example_checks_itself(simulator, capsys):
    EXAMPLE["main"]()
    assert capsys.readouterr().out == "The product is right.\n"


def test_the_parts_answer_to_their_other_names(simulator, tmp_path, capsys):
    source = PATH.read_text()
    for name, other in {
        "config.split_k": "config.splits",
        "parts.mainloop": "parts.multiplier",
        ".mmas_in_flight": ".lag",
        "parts.scheduler": "parts.tiles",
        ".store_deferred": ".store_held_piece",
    }.items():
        assert name in source
        source = source.replace(name, other)
    (tmp_path / "gemm.py").write_text(source)
    runpy.run_path(str(tmp_path / "gemm.py"))["main"]()
    assert capsys.readouterr().out == "The product is right.\n"
