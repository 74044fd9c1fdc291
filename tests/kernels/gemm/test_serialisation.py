import pytest
from problems import kind_of

from warploom import Float8E4M3FN
from warploom.kernels.common.convolution import Convolution
from warploom.kernels.gemm.problem import GemmKind, GemmProblem
from warploom.kernels.gemm.serialisation import from_json, to_json
from warploom.kernels.gemm.sm80 import Sm80Config
from warploom.kernels.gemm.sm90 import Sm90Config
from warploom.kernels.gemm.sm100 import Sm100Config

FULL = kind_of(Float8E4M3FN, block_scales=True, grouped=True, epilogue="gated")


@pytest.mark.parametrize(
    "value",
    [
        GemmProblem(FULL, 5, 64, 128, groups=3, a_pitch=256, fast_accumulation=True, max_sms=8),
        kind_of()._replace(convolution=Convolution((1, 2), (0, 1), (1, 1)), window=(3, 3)),
        Sm80Config(),
        Sm90Config(64, 48, 1, 1, ping_pong=True, split_k=4, stages=3, swap_ab=True),
        Sm100Config(128, (4, 1), use_clc=True, fallback=(2, 1)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_comes_back_with_its_types(value):
    again = from_json(type(value), to_json(value))
    assert (again, repr(again), hash(again)) == (value, repr(value), hash(value))


@pytest.mark.parametrize("text", ["", "7", "[]", to_json(Sm90Config()), to_json(FULL)[:-1] + ",1]"])
def test_other_text_is_refused(text):
    with pytest.raises(ValueError, match="not the JSON of a GemmKind"):
        from_json(GemmKind, text)
